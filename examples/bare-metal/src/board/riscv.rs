//! QEMU's RISC-V `virt` machine, with 32 or 64 bits, in machine mode.

use core::ops::Range;
use riscv::interrupt::{self, Interrupt};
use riscv::register::{mepc, mhartid};

const FINISHER: *mut u32 = 0x10_0000 as _;
const SOFTWARE_INTERRUPTS: *mut u32 = 0x200_0000 as _;
/// The timer's registers have 64 bits, and are accessed in halves.
const ALARMS: *mut u32 = 0x200_4000 as _;
const TIME: *const u32 = 0x200_BFF8 as _;
const UART: *mut u8 = 0x1000_0000 as _;
const TICK_NS: u64 = 100;
const STACK_BYTES: usize = 32 * 1024;

/// Has core 0 set up memory, and holds the other until it is interrupted.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _mp_hook(core: usize) -> bool {
    core::arch::naked_asm!(
        "beqz a0, 3f",
        "csrsi mie, 8",
        "2: wfi",
        "csrr t0, mip",
        "andi t0, t0, 8",
        "beqz t0, 2b",
        "fence",
        "3: seqz a0, a0",
        "ret",
    )
}

#[riscv_rt::entry]
fn start() -> ! {
    set_alarm(u64::MAX);
    // SAFETY: nothing is in a critical section yet.
    unsafe {
        interrupt::enable_interrupt(Interrupt::MachineSoft);
        interrupt::enable_interrupt(Interrupt::MachineTimer);
        interrupt::enable();
    }
    if core_id() == 0 { (crate::IMAGE.first_core)() } else { (crate::IMAGE.second_core)() }
}

#[riscv_rt::core_interrupt(Interrupt::MachineSoft)]
fn on_software_interrupt() {
    // SAFETY: this core's register.
    unsafe { SOFTWARE_INTERRUPTS.add(core_id()).write_volatile(0) };
    crate::platform::on_wake_interrupt();
}

#[riscv_rt::core_interrupt(Interrupt::MachineTimer)]
fn on_timer_interrupt() {
    set_alarm(u64::MAX);
    (crate::IMAGE.on_alarm)(mepc::read());
}

#[unsafe(export_name = "ExceptionHandler")]
fn on_exception(_: &riscv_rt::TrapFrame) -> ! {
    panic!("exception at {:#x}", mepc::read())
}

pub fn start_second_core() {
    interrupt_core(1);
}

pub fn core_id() -> usize {
    mhartid::read()
}

pub fn nanoseconds() -> u64 {
    loop {
        // SAFETY: the timer's register.
        let [high, low, again] = [1, 0, 1].map(|half| unsafe { TIME.add(half).read_volatile() });
        if high == again {
            return (u64::from(high) << 32 | u64::from(low)) * TICK_NS;
        }
    }
}

/// Has this core's timer interrupt once, at this time.
pub fn set_alarm(nanoseconds: u64) {
    let (alarm, ticks) = (ALARMS.wrapping_add(2 * core_id()), nanoseconds.div_ceil(TICK_NS));
    // SAFETY: this core's register. The first write keeps it from going off while half written.
    interrupt::free(|| unsafe {
        alarm.add(1).write_volatile(u32::MAX);
        alarm.write_volatile(ticks as u32);
        alarm.add(1).write_volatile((ticks >> 32) as u32);
    });
}

/// Sends an inter-processor interrupt, after all earlier stores.
pub fn interrupt_core(core: usize) {
    riscv::asm::fence();
    // SAFETY: that core's register.
    unsafe { SOFTWARE_INTERRUPTS.add(core).write_volatile(1) };
}

/// Sleeps until an interrupt if `should`. One that comes after `should` began ends the sleep.
pub fn sleep_if(should: impl FnOnce() -> bool) {
    interrupt::free(|| should().then(riscv::asm::wfi));
}

pub fn stack(core: usize) -> Range<*mut u8> {
    unsafe extern "C" {
        static mut _stack_start: u8;
    }
    let end = (&raw mut _stack_start).wrapping_sub(core * STACK_BYTES);
    end.wrapping_sub(STACK_BYTES)..end
}

pub fn put_byte(byte: u8) {
    // SAFETY: the UART's data register. QEMU's is always ready.
    unsafe { UART.write_volatile(byte) };
}

pub fn exit(passed: bool) -> ! {
    // SAFETY: the register that ends QEMU, with status 0 or 1.
    unsafe { FINISHER.write_volatile(if passed { 0x5555 } else { 0x1_3333 }) };
    loop {
        riscv::asm::wfi();
    }
}
