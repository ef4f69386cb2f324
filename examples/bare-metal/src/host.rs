//! The RISC-V board's way to its host: RAM that both see, and the UART as a doorbell each way.

use crate::board;
use aqlite_core::link::Transport;
use aqlite_core::{Deadline, Result};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use riscv::interrupt::{self, Interrupt};

/// Just past the image's own RAM.
const REGION: *const [AtomicU32; (256 << 10) / 4] = 0x8010_0000_usize as _;
const UART: *mut u8 = 0x1000_0000 as _;
const UART_INTERRUPT: u32 = 10;
const PRIORITIES: *mut u32 = 0xC00_0000 as _;
const ENABLES: *mut u32 = 0xC00_2000 as _;
const CLAIM: *mut u32 = 0xC20_0004 as _;

static IS_NOTIFIED: AtomicBool = AtomicBool::new(false);

pub fn region() -> &'static [AtomicU32] {
    // SAFETY: it is RAM, and the linker places nothing there.
    unsafe { &*REGION }
}

/// Lets the host's bytes interrupt the first core.
pub fn listen() -> &'static dyn Transport {
    // SAFETY: the interrupt controller's registers, the UART's enables, and this core's.
    unsafe {
        PRIORITIES.add(UART_INTERRUPT as usize).write_volatile(1);
        ENABLES.write_volatile(1 << UART_INTERRUPT);
        UART.add(1).write_volatile(1);
        interrupt::enable_interrupt(Interrupt::MachineExternal);
    }
    &Uart
}

#[riscv_rt::core_interrupt(Interrupt::MachineExternal)]
fn on_external_interrupt() {
    // SAFETY: the first core's claim register, and the UART's status and data registers.
    unsafe {
        let claimed = CLAIM.read_volatile();
        while UART.add(5).read_volatile() & 1 != 0 {
            UART.read_volatile();
        }
        CLAIM.write_volatile(claimed);
    }
    IS_NOTIFIED.store(true, Relaxed);
}

struct Uart;

impl Transport for Uart {
    fn now(&self) -> u64 {
        board::nanoseconds()
    }

    fn notify(&self) {
        riscv::asm::fence();
        board::put_byte(0);
    }

    /// The alarm is the heartbeat's, so a wait with a deadline spins.
    fn wait(&self, deadline: Deadline) -> Result<()> {
        board::sleep_if(|| !IS_NOTIFIED.swap(false, Relaxed) && deadline == Deadline::NEVER);
        Ok(())
    }
}
