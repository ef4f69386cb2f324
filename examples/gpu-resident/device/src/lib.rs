//! aqlite's packet processor as a persistent kernel on an NVIDIA GPU.
//!
//! Block 0 is the [`leader`]: it fetches packets from host memory and runs the core's processor on
//! them. The other blocks are the [`crew`], which runs the workgroups of each grid.
#![no_std]
#![feature(abi_ptx, asm_experimental_arch, stdarch_nvptx)]

mod agent;
mod crew;
mod ending;
mod gpu;
mod kernels;
mod leader;
mod link;
mod round;
mod scout;

use aqlite_core::Error;
use protocol::Setup;

/// # Safety
/// `setup` is valid until the kernel ends, and all blocks (two or more) are resident at once.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn resident(setup: Setup) {
    // SAFETY: the caller's promise; a board of zeros is valid.
    unsafe {
        ending::report_to(setup.ending);
        let board = &*setup.board.cast::<crew::Board>();
        if gpu::block() == 0 {
            leader::lead(&setup, board);
        } else {
            board.work();
        }
    }
}

/// The benchmark's kernel for the CUDA driver.
#[unsafe(no_mangle)]
pub extern "ptx-kernel" fn empty() {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    ending::trap(Error::KernelTrap)
}
