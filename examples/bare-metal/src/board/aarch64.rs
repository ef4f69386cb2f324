//! QEMU's Arm `virt` machine with a GICv2, at EL1.

use aarch64_rt::{ExceptionHandlers, InitialPagetable, RegisterStateRef, Stack};
use aarch64_rt::{entry, exception_handlers, initial_pagetable};
use core::arch::asm;
use core::ops::Range;

const DISTRIBUTOR_CONTROL: *mut u32 = 0x800_0000 as _;
const INTERRUPT_ENABLES: *mut u32 = 0x800_0100 as _;
const SEND_INTERRUPT: *mut u32 = 0x800_0F00 as _;
const INTERFACE_CONTROL: *mut u32 = 0x801_0000 as _;
const PRIORITY_MASK: *mut u32 = 0x801_0004 as _;
const ACKNOWLEDGE: *const u32 = 0x801_000C as _;
const END_OF_INTERRUPT: *mut u32 = 0x801_0010 as _;
const UART: *mut u8 = 0x900_0000 as _;
const WAKE_INTERRUPT: u32 = 0;
const TIMER_INTERRUPT: u32 = 27;
const STACK_PAGES: usize = 8;

// Atomics need normal, shareable memory, and so the MMU: 1 GiB of devices, then 1 GiB of RAM.
initial_pagetable!({
    const BLOCK: usize = 1 | 1 << 10;
    const NEVER_EXECUTE: usize = 0b11 << 53;
    const NORMAL_SHAREABLE: usize = 1 << 2 | 0b11 << 8;
    let mut table: [usize; 512] = [0; _];
    table[0] = BLOCK | NEVER_EXECUTE;
    table[1] = 0x4000_0000 | BLOCK | NORMAL_SHAREABLE;
    InitialPagetable(table)
});

macro_rules! read_register {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: it reads a system register, in program order.
        unsafe { asm!("isb", concat!("mrs {}, ", $name), out(reg) value) };
        value
    }};
}

entry!(start, STACK_PAGES);
fn start(_: u64, _: u64, _: u64, _: u64) -> ! {
    enable_interrupts();
    (crate::IMAGE.first_core)()
}

static mut SECOND_STACK: Stack<STACK_PAGES> = Stack::new();

pub fn start_second_core() {
    let start = || {
        enable_interrupts();
        (crate::IMAGE.second_core)()
    };
    // SAFETY: the stack is that core's alone.
    let started =
        unsafe { aarch64_rt::start_core::<smccc::Hvc, _, _>(1, &raw mut SECOND_STACK, start) };
    started.expect("the machine has no second core");
}

fn enable_interrupts() {
    set_alarm(u64::MAX);
    // SAFETY: the interrupt controller's registers, and this core's timer and mask.
    unsafe {
        DISTRIBUTOR_CONTROL.write_volatile(1);
        INTERRUPT_ENABLES.write_volatile(1 << WAKE_INTERRUPT | 1 << TIMER_INTERRUPT);
        PRIORITY_MASK.write_volatile(0xFF);
        INTERFACE_CONTROL.write_volatile(1);
        asm!("msr cntv_ctl_el0, {}", "msr daifclr, #2", in(reg) 1u64);
    }
}

exception_handlers!(Handlers);
struct Handlers;

impl ExceptionHandlers for Handlers {
    extern "C" fn irq_current(interrupted: RegisterStateRef) {
        // SAFETY: the interrupt controller's register.
        let interrupt = unsafe { ACKNOWLEDGE.read_volatile() };
        match interrupt & 0x3FF {
            WAKE_INTERRUPT => crate::platform::on_wake_interrupt(),
            TIMER_INTERRUPT => {
                set_alarm(u64::MAX);
                (crate::IMAGE.on_alarm)(interrupted.elr);
            }
            _ => return,
        }
        // SAFETY: the interrupt controller's register.
        unsafe { END_OF_INTERRUPT.write_volatile(interrupt) };
    }
}

pub fn core_id() -> usize {
    read_register!("mpidr_el1") as usize & 0xFF
}

fn ticks_per_second() -> u128 {
    read_register!("cntfrq_el0").into()
}

pub fn nanoseconds() -> u64 {
    (u128::from(read_register!("cntvct_el0")) * 1_000_000_000 / ticks_per_second()) as u64
}

/// Has this core's timer interrupt once, at this time.
pub fn set_alarm(nanoseconds: u64) {
    let ticks = (u128::from(nanoseconds) * ticks_per_second()).div_ceil(1_000_000_000);
    // SAFETY: this core's timer.
    unsafe { asm!("msr cntv_cval_el0, {}", "isb", in(reg) ticks.min(u64::MAX.into()) as u64) };
}

/// Sends an inter-processor interrupt, after all earlier stores.
pub fn interrupt_core(core: usize) {
    // SAFETY: a fence, and the interrupt controller's register.
    unsafe {
        asm!("dsb ishst");
        SEND_INTERRUPT.write_volatile(1 << (16 + core) | WAKE_INTERRUPT);
    }
}

/// Sleeps until an interrupt if `should`. One that comes after `should` began ends the sleep.
pub fn sleep_if(should: impl FnOnce() -> bool) {
    // SAFETY: interrupts are on outside this function, and a masked one still ends `wfi`.
    unsafe {
        asm!("msr daifset, #2");
        should().then(|| asm!("dsb sy", "wfi"));
        asm!("msr daifclr, #2", "isb");
    }
}

pub fn stack(core: usize) -> Range<*mut u8> {
    let stack = if core == 0 { &raw mut __BOOT_STACK } else { &raw mut SECOND_STACK };
    stack.cast()..stack.wrapping_add(1).cast()
}

pub fn put_byte(byte: u8) {
    // SAFETY: the UART's data register. QEMU's is always ready.
    unsafe { UART.write_volatile(byte) };
}

pub fn exit(passed: bool) -> ! {
    semihosting::process::exit(i32::from(!passed))
}
