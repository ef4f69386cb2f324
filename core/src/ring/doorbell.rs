//! How a producer tells the consumer to look.

use core::ptr::NonNull;

/// The end of a submission. Values may repeat or arrive out of order: they are hints.
///
/// After a panic in `ring` the packets have been published. After one in `flush` they never are,
/// and the ring stops at them.
pub trait Doorbell: Sync {
    /// Says that packets up to and including `index` have been published.
    fn ring(&self, index: u64);

    /// Called now and then by a producer that waits for room. A consumer that runs on its
    /// producers' threads takes a turn here, in case the thread that it relies on is this one.
    fn nudge(&self) {}

    /// Runs between writing packets and publishing their first header. A ring in write-combined
    /// memory needs a store fence here.
    #[inline]
    fn flush(&self) {}
}

impl<D: Doorbell + ?Sized> Doorbell for &D {
    #[inline]
    fn ring(&self, index: u64) {
        (**self).ring(index);
    }

    fn nudge(&self) {
        (**self).nudge();
    }

    #[inline]
    fn flush(&self) {
        (**self).flush();
    }
}

/// For a consumer that polls.
#[derive(Clone, Copy, Debug)]
pub struct NoDoorbell;

impl Doorbell for NoDoorbell {
    #[inline]
    fn ring(&self, _index: u64) {}
}

/// A 64-bit doorbell register.
#[derive(Clone, Copy, Debug)]
pub struct MmioDoorbell {
    register: NonNull<u64>,
    write_combined_ring: bool,
}

// SAFETY: the register takes stores from any thread, as `new` requires.
unsafe impl Send for MmioDoorbell {}
// SAFETY: ringing only stores to that register.
unsafe impl Sync for MmioDoorbell {}

impl MmioDoorbell {
    /// A doorbell that stores to `register`.
    ///
    /// # Safety
    /// `register` is aligned, and takes stores from any thread for as long as this or a
    /// copy of it is used. A 32-bit machine splits the store in two.
    pub const unsafe fn new(register: NonNull<u64>) -> Self {
        Self { register, write_combined_ring: false }
    }

    /// Also fences before each header, for a ring in write-combined or device memory.
    #[must_use]
    pub const fn with_write_combined_ring(self) -> Self {
        Self { write_combined_ring: true, ..self }
    }
}

impl Doorbell for MmioDoorbell {
    #[inline]
    fn ring(&self, index: u64) {
        device_store_fence();
        // Producers ring at once, so the store is atomic where that is one plain instruction.
        #[cfg(target_pointer_width = "64")]
        {
            use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
            // SAFETY: `new` takes only an aligned register that outlasts the doorbell.
            unsafe { AtomicU64::from_ptr(self.register.as_ptr()) }.store(index, Relaxed);
        }
        #[cfg(not(target_pointer_width = "64"))]
        // SAFETY: `new` takes only an aligned register that outlasts the doorbell.
        unsafe {
            self.register.write_volatile(index)
        };
    }

    #[inline]
    fn flush(&self) {
        if self.write_combined_ring {
            device_store_fence();
        }
    }
}

/// Orders earlier stores before later ones as a device sees them, which Rust's fences do not.
#[inline]
fn device_store_fence() {
    #[allow(unused_macros, reason = "other architectures use the fallback")]
    macro_rules! instruction {
        ($text:literal) => {
            // SAFETY: a fence touches no register and no memory.
            unsafe { core::arch::asm!($text, options(nostack, preserves_flags)) }
        };
    }
    core::cfg_select! {
        target_arch = "x86_64" => { instruction!("sfence") }
        target_arch = "aarch64" => { instruction!("dmb oshst") }
        any(target_arch = "riscv32", target_arch = "riscv64") => { instruction!("fence ow, ow") }
        _ => {
            crate::atomic::fence(crate::atomic::Ordering::SeqCst)
        }
    }
}
