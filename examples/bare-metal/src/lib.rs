//! Board support for the images in `bin`: four QEMU machines with two cores each, and aqlite's
//! platform on them.
#![no_std]

#[macro_use]
pub mod console;
#[cfg_attr(target_arch = "aarch64", path = "board/aarch64.rs")]
#[cfg_attr(target_arch = "arm", path = "board/cortex_m.rs")]
#[cfg_attr(any(target_arch = "riscv32", target_arch = "riscv64"), path = "board/riscv.rs")]
pub mod board;
#[cfg(feature = "link")]
pub mod host;
pub mod os;
pub mod platform;

/// What an image gives the board, in a static that [`image!`] names.
pub struct Image {
    pub first_core: fn() -> !,
    /// Runs after [`board::start_second_core`].
    pub second_core: fn() -> !,
    /// Runs in the interrupt that [`board::set_alarm`] asked for, and gets the interrupted address.
    pub on_alarm: fn(usize),
}

unsafe extern "Rust" {
    safe static IMAGE: Image;
}

/// Defines the program's [`Image`].
#[macro_export]
macro_rules! image {
    ($($field:tt)*) => {
        #[unsafe(no_mangle)]
        static IMAGE: $crate::Image = $crate::Image { $($field)* };
    };
}
