//! The few instructions that Rust has no portable name for.
//!
//! Rust's atomics have system scope. Those here have GPU scope, which costs half as much.

use aqlite_core::Slot;
use core::arch::{asm, nvptx};
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU32;

/// Memory that the threads of one block share, as a `*mut $type`. It starts uninitialised.
macro_rules! block_memory {
    ($name:literal, $type:ty) => {{
        let address: *mut $type;
        // SAFETY: it declares the memory and takes its address.
        unsafe {
            core::arch::asm!(
                concat!(".shared .align 64 .b8 ", $name, "[{size}];"),
                concat!("cvta.shared.u64 {address}, ", $name, ";"),
                size = const size_of::<$type>(),
                address = out(reg64) address,
            )
        };
        address
    }};
}
pub(crate) use block_memory;

/// Copies `value` to `place` through registers. Left to itself, the compiler copies larger values
/// through the stack, some of them byte by byte.
///
/// # Safety
/// `place` is writable, and `T` is `WORDS` aligned words.
#[inline(always)]
pub unsafe fn copy_words<T, const WORDS: usize>(value: *const T, place: *mut T) {
    const { assert!(size_of::<T>() == 8 * WORDS && align_of::<T>() == 8) };
    let (value, place) = (value.cast::<MaybeUninit<u64>>(), place.cast::<MaybeUninit<u64>>());
    // SAFETY: the caller's promise.
    (0..WORDS).for_each(|word| unsafe { place.add(word).write_volatile(*value.add(word)) });
}

/// Threads in a warp.
pub const WARP: u32 = 32;

pub fn thread() -> u32 {
    // SAFETY: it reads a register.
    unsafe { nvptx::_thread_idx_x() as u32 }
}

pub fn block() -> u32 {
    // SAFETY: it reads a register.
    unsafe { nvptx::_block_idx_x() as u32 }
}

pub fn blocks() -> u32 {
    // SAFETY: it reads a register.
    unsafe { nvptx::_grid_dim_x() as u32 }
}

pub fn nanoseconds() -> u64 {
    let now: u64;
    // SAFETY: it reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) now) };
    now
}

pub fn cycles() -> u32 {
    let now: u32;
    // SAFETY: it reads a register.
    unsafe { asm!("mov.u32 {}, %clock;", out(reg32) now) };
    now
}

/// Waits for the threads of this warp, and orders their memory accesses.
pub fn sync_warp() {
    // SAFETY: it only waits.
    unsafe { asm!("bar.warp.sync 0xffffffff;") };
}

/// The same for `WARPS` warps, at the block's barrier number `BARRIER`.
///
/// A warp's threads must not part ways in a loop around it: see `Board::work`.
pub fn sync_warps<const BARRIER: u32, const WARPS: u32>() {
    sync_warp();
    // SAFETY: it only waits.
    unsafe { asm!("barrier.sync {}, {};", const BARRIER, const WARPS * WARP) };
}

/// The same for the whole block.
pub fn sync_block() {
    sync_warps::<0, { protocol::BLOCK_THREADS / WARP }>();
}

/// The `value` of this warp's thread `lane`. The whole warp calls it.
pub fn from_lane(value: u32, lane: u32) -> u32 {
    let theirs: u32;
    // SAFETY: it moves registers.
    unsafe {
        asm!(
            "shfl.sync.idx.b32 {}, {}, {}, 31, 0xffffffff;",
            out(reg32) theirs, in(reg32) value, in(reg32) lane,
        )
    };
    theirs
}

/// Whether `claim` holds for any thread of this warp. The whole warp calls it.
pub fn any_lane(claim: bool) -> bool {
    let votes: u32;
    // SAFETY: it moves registers.
    unsafe {
        asm!(
            "{{ .reg .pred claim; setp.ne.u32 claim, {claim}, 0;",
            "vote.sync.ballot.b32 {votes}, claim, 0xffffffff; }}",
            claim = in(reg32) u32::from(claim), votes = out(reg32) votes,
        )
    };
    votes != 0
}

/// Brings a slot into the cache and waits for it. A second load of bytes that are still on their
/// way would hold up the loads of every other warp.
pub fn warm(slot: &Slot) {
    // SAFETY: it reads the slot's two halves, and waits by branching on them.
    unsafe {
        asm!(
            "{{ .reg .b32 low, high; .reg .pred never;",
            "ld.u32 low, [{slot}]; ld.u32 high, [{slot}+32];",
            "setp.eq.u32 never, low, 1; setp.eq.and.u32 never, high, 1, never;",
            "@never nanosleep.u32 0; }}",
            slot = in(reg64) slot,
        )
    };
}

pub fn load_acquire(word: &AtomicU32) -> u32 {
    let value: u32;
    // SAFETY: an atomic access to an atomic.
    unsafe { asm!("ld.acquire.gpu.u32 {}, [{}];", out(reg32) value, in(reg64) word) };
    value
}

pub fn add_release(word: &AtomicU32, amount: u32) {
    // SAFETY: an atomic access to an atomic.
    unsafe { asm!("red.release.gpu.add.u32 [{}], {};", in(reg64) word, in(reg32) amount) };
}
