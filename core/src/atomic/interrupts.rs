//! Masking interrupts, for the lock that stands in for 64-bit atomics.

/// How to keep interrupt handlers, and with them an RTOS's scheduler, off this core for a moment.
///
/// Only a target without 64-bit atomics needs it. The default suits privileged code on Cortex-M and
/// machine mode on RISC-V. In any other mode or on any other processor, [install](Self::install)
/// the system's own calls.
#[derive(Clone, Copy, Debug)]
pub struct InterruptMask {
    /// Masks this core's interrupts, and returns their earlier state.
    pub mask: unsafe extern "C" fn() -> usize,
    /// Puts back the state that `mask` returned.
    pub restore: unsafe extern "C" fn(usize),
}

/// Written only by `install`, before any use.
static mut INSTALLED: InterruptMask = InterruptMask { mask, restore };

impl InterruptMask {
    /// Replaces the default.
    ///
    /// # Safety
    /// Nothing else of aqlite's has run yet. Both functions are sound to call from wherever a
    /// signal or a queue is used, and call nothing of aqlite's.
    #[inline]
    pub unsafe fn install(self) {
        if cfg!(not(target_has_atomic = "64")) {
            // SAFETY: nothing reads the static before this call has returned.
            unsafe { INSTALLED = self };
        }
    }

    /// Runs `section` with this core's interrupts masked.
    #[cfg(any(loom, not(target_has_atomic = "64")))]
    #[inline(always)]
    pub(super) fn around<T>(section: impl FnOnce() -> T) -> T {
        // SAFETY: the static no longer changes, and its functions may be called anywhere.
        let state = unsafe { (INSTALLED.mask)() };
        let outcome = section();
        // SAFETY: `state` is what the matching `mask` returned on this core.
        unsafe { (INSTALLED.restore)(state) };
        outcome
    }
}

core::cfg_select! {
    // With 32-bit atomics and no 64-bit ones, a bare Arm core is a Cortex-M.
    all(target_os = "none", target_arch = "arm", not(target_has_atomic = "64")) => {
        extern "C" fn mask() -> usize {
            let primask: usize;
            // SAFETY: it changes only PRIMASK, which `restore` puts back.
            unsafe { core::arch::asm!("mrs {}, PRIMASK", "cpsid i", out(reg) primask, options(nostack)) };
            primask
        }

        unsafe extern "C" fn restore(primask: usize) {
            // SAFETY: interrupts come on only if they were on before `mask`.
            unsafe { core::arch::asm!("msr PRIMASK, {}", in(reg) primask, options(nostack)) };
        }
    }
    all(target_os = "none", target_arch = "riscv32") => {
        /// The bit of `mstatus` that enables interrupts.
        const MIE: usize = 8;

        extern "C" fn mask() -> usize {
            let mstatus: usize;
            // SAFETY: it changes only MIE, which `restore` puts back.
            unsafe { core::arch::asm!("csrrci {}, mstatus, {}", out(reg) mstatus, const MIE, options(nostack)) };
            mstatus & MIE
        }

        unsafe extern "C" fn restore(enabled: usize) {
            // SAFETY: interrupts come on only if they were on before `mask`.
            unsafe { core::arch::asm!("csrs mstatus, {}", in(reg) enabled, options(nostack)) };
        }
    }
    _ => {
        extern "C" fn mask() -> usize {
            0
        }

        extern "C" fn restore(_state: usize) {}
    }
}
