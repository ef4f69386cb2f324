//! QEMU's `mps2-an521`: two Cortex-M33s in the secure state. The code needs only Armv7-M.

use aqlite_core::atomic::{AtomicU64, Ordering::Relaxed};
use core::arch::{asm, naked_asm};
use core::ops::Range;

const SYSTICK_CONTROL: *mut u32 = 0xE000_E010_usize as _;
const SYSTICK_RELOAD: *mut u32 = 0xE000_E014_usize as _;
const SYSTICK_CURRENT: *mut u32 = 0xE000_E018_usize as _;
const INTERRUPT_ENABLES: *mut u32 = 0xE000_E100_usize as _;
/// The message unit has status, set and clear registers for each core, in blocks of four words.
const MESSAGES: *mut u32 = 0x5000_3000 as _;
const CORE_ID: *const u32 = 0x5001_F000 as _;
const SECOND_VECTOR_TABLE: *mut u32 = 0x5002_1114 as _;
const CORES_HELD: *mut u32 = 0x5002_1118 as _;
const UART: *mut u32 = 0x5020_0000 as _;
const COUNTER: *const u32 = 0x5030_2018 as _;
const WAKE_INTERRUPT: usize = 6;
/// Of both the counter and SysTick.
const TICK_NS: u64 = 50;
const STACK_BYTES: usize = 32 * 1024;

#[repr(C, align(8))]
struct Stack([u8; STACK_BYTES]);
static mut SECOND_STACK: Stack = Stack([0; _]);

/// The first core's interrupt vectors, which `cortex-m-rt` puts after its own.
#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [extern "C" fn(); WAKE_INTERRUPT + 1] = [on_message; _];

#[cortex_m_rt::entry]
fn start() -> ! {
    // SAFETY: the UART's divider, and its control register.
    unsafe {
        UART.add(4).write_volatile(16);
        UART.add(2).write_volatile(1);
    }
    enable_interrupts();
    (crate::IMAGE.first_core)()
}

/// Gives the second core a copy of the vector table, with a stack and an entry of its own.
pub fn start_second_core() {
    #[repr(C, align(512))]
    struct Vectors([usize; 17 + WAKE_INTERRUPT]);
    static mut VECTORS: Vectors = Vectors([0; _]);
    unsafe extern "C" {
        safe static __vector_table: Vectors;
    }
    extern "C" fn start() -> ! {
        enable_interrupts();
        (crate::IMAGE.second_core)()
    }
    let mut vectors = __vector_table.0;
    (vectors[0], vectors[1]) = (stack(1).end.addr(), start as *const () as usize);
    // SAFETY: the second core is held until the last of these writes.
    unsafe {
        VECTORS = Vectors(vectors);
        SECOND_VECTOR_TABLE.write_volatile(&raw const VECTORS as u32);
        asm!("dsb");
        CORES_HELD.write_volatile(0);
    }
}

fn enable_interrupts() {
    // SAFETY: this core's interrupt controller.
    unsafe { INTERRUPT_ENABLES.write_volatile(1 << WAKE_INTERRUPT) };
}

extern "C" fn on_message() {
    // SAFETY: this core's clear register.
    unsafe { MESSAGES.add(4 * core_id() + 2).write_volatile(1) };
    crate::platform::on_wake_interrupt();
}

/// Passes on the interrupted address, which the hardware has stacked.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn SysTick() {
    extern "C" fn on_timer(pc: usize) {
        set_alarm(u64::MAX);
        (crate::IMAGE.on_alarm)(pc);
    }
    naked_asm!("ldr r0, [sp, #24]", "b {}", sym on_timer)
}

#[cortex_m_rt::exception]
unsafe fn HardFault(frame: &cortex_m_rt::ExceptionFrame) -> ! {
    panic!("exception at {:#x}", frame.pc())
}

pub fn core_id() -> usize {
    // SAFETY: a read-only register.
    unsafe { CORE_ID.read_volatile() as usize }
}

/// Widens the 32-bit counter, which wraps after three minutes.
pub fn nanoseconds() -> u64 {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    let earlier = LATEST.load(Relaxed);
    // SAFETY: a register that reading does not change.
    let ticks =
        earlier + u64::from(unsafe { COUNTER.read_volatile() }.wrapping_sub(earlier as u32));
    LATEST.fetch_max(ticks, Relaxed);
    ticks * TICK_NS
}

/// Has this core's timer interrupt once, at this time or, if that is beyond SysTick's reach, sooner.
pub fn set_alarm(at: u64) {
    // SAFETY: this core's timer.
    unsafe {
        SYSTICK_CONTROL.write_volatile(0);
        if at != u64::MAX {
            let ticks = at.saturating_sub(nanoseconds()) / TICK_NS;
            SYSTICK_RELOAD.write_volatile(ticks.clamp(200, 0xFF_FFFF) as u32);
            SYSTICK_CURRENT.write_volatile(0);
            SYSTICK_CONTROL.write_volatile(0b111);
        }
    }
}

/// Sends an inter-processor interrupt, after all earlier stores.
pub fn interrupt_core(core: usize) {
    // SAFETY: a fence, and that core's set register.
    unsafe {
        asm!("dsb");
        MESSAGES.add(4 * core + 1).write_volatile(1);
    }
}

/// Sleeps until an interrupt if `should`. One that comes after `should` began ends the sleep.
pub fn sleep_if(should: impl FnOnce() -> bool) {
    // SAFETY: interrupts are on outside this function, and a masked one still ends `wfi`.
    unsafe {
        asm!("cpsid i");
        should().then(|| asm!("dsb", "wfi"));
        asm!("cpsie i", "isb");
    }
}

pub fn stack(core: usize) -> Range<*mut u8> {
    unsafe extern "C" {
        static mut _stack_start: u8;
    }
    let second = (&raw mut SECOND_STACK).wrapping_add(1).cast();
    let end = if core == 0 { &raw mut _stack_start } else { second };
    end.wrapping_sub(STACK_BYTES)..end
}

pub fn put_byte(byte: u8) {
    // SAFETY: the UART's state and data registers.
    unsafe {
        while UART.add(1).read_volatile() & 1 != 0 {}
        UART.write_volatile(byte.into());
    }
}

pub fn exit(passed: bool) -> ! {
    semihosting::process::exit(i32::from(!passed))
}
