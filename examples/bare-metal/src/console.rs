//! The console, and the measurement of stack use.

use crate::board;
use aqlite_core::log::Level;
use core::fmt::{self, Write};

pub struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(board::put_byte);
        Ok(())
    }
}

#[macro_export]
macro_rules! println {
    ($($argument:tt)*) => {
        _ = core::fmt::Write::write_fmt(&mut $crate::console::Console, format_args!("{}\n", format_args!($($argument)*)))
    };
}

/// A hook for aqlite's messages.
pub fn log(level: Level, message: fmt::Arguments<'_>) {
    println!("aqlite {}: {message}", level.name());
}

/// How much of a core's stack has been used. QEMU starts with zeroed memory.
pub fn peak_stack(core: usize) -> usize {
    let stack = board::stack(core);
    let len = stack.end.addr() - stack.start.addr();
    // SAFETY: it is within the stack, and stops at the first byte that has been used.
    let unused = (0..len).take_while(|&at| unsafe { stack.start.add(at).read_volatile() } == 0);
    len - unused.count()
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("FAIL: {info}");
    board::exit(false)
}
