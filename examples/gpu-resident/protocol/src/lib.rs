//! What the host and the GPU agree on, beyond AQL. Both see host memory at the same addresses.
#![no_std]

use aqlite_core::Signal;
use aqlite_core::abi::{AmdQueue, KernelObject, Packet};
use core::sync::atomic::AtomicU32;

/// Threads in each block of the resident kernel.
pub const BLOCK_THREADS: u32 = 256;
/// The most group memory that a dispatch may ask for.
pub const GROUP_BYTES: u32 = 4096;
/// Bytes of zeroed GPU memory that the blocks talk through.
pub const BOARD_BYTES: usize = 512;

/// The agent dispatch that ends the resident kernel.
pub const STOP: u16 = 1;

/// Does nothing.
pub const EMPTY: KernelObject = KernelObject(1);
/// Takes [`VectorAdd`].
pub const VECTOR_ADD: KernelObject = KernelObject(2);
/// Takes [`Reduce`], and 8 bytes of group memory for each thread of a block.
pub const REDUCE: KernelObject = KernelObject(3);
/// Takes a [`Payload`].
pub const ECHO: KernelObject = KernelObject(4);
/// Takes [`Relay`].
pub const RELAY: KernelObject = KernelObject(5);

/// The resident kernel's argument.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Setup {
    pub queue: *const AmdQueue,
    /// Every signal that a packet may name.
    pub signals: *const Signal,
    pub signal_count: usize,
    /// Gets the code of the error that ended the kernel: `Closed` after a stop packet.
    pub ending: *const AtomicU32,
    pub board: *mut u8,
    /// The kernel ends after this long without completing a packet, even in the middle of a grid.
    pub watchdog_ns: u64,
}

/// `sum[x] = left[x] + right[x]`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct VectorAdd {
    pub left: *const u64,
    pub right: *const u64,
    pub sum: *mut u64,
}

/// `totals[workgroup]` is the sum of that workgroup's `values`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reduce {
    pub values: *const u64,
    pub totals: *mut u64,
}

/// The grid's last work-item takes the [`digest`] of `running`, these words and its packet, and
/// stores it in both `running` and `answer`, which may be the same word.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Payload {
    pub words: [u64; 6],
    pub running: *mut u64,
    pub answer: *mut u64,
}

/// One work-item submits packets to another queue, as its only producer, and rings its doorbell.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Relay {
    pub queue: *const AmdQueue,
    pub packets: *const Packet,
    pub count: usize,
}

/// Changes when any of its inputs is stale.
pub fn digest(running: u64, words: &[u64], packet_id: u64, tag: u64) -> u64 {
    let start = scramble(scramble(scramble(running) ^ packet_id) ^ tag);
    words.iter().fold(start, |sum, word| scramble(sum ^ word))
}

/// A one-to-one mix of the bits.
pub fn scramble(value: u64) -> u64 {
    value.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
}
