//! The memory that the command shares with the runtimes that it watches: an AQL ring of records.

use super::FORMAT;
use crate::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use crate::{Ring, Slot};
use core::ffi::CStr;

/// The environment variable that holds the path of the channel's file.
pub const CHANNEL_VARIABLE: &CStr = c"AQLITE_PROBE";

/// What the command wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Every packet.
    Trace {
        /// Whether the CPU agent's times are to be [`ticks`], which are quicker to read.
        ticks: bool,
    },
    /// A sample at this interval, in microseconds.
    Profile(u32),
}

/// The processor's time-stamp counter, where there is one.
#[inline]
pub fn ticks() -> Option<u64> {
    cfg_select! {
        // SAFETY: it only reads the counter.
        target_arch = "x86_64" => Some(unsafe { core::arch::x86_64::_rdtsc() }),
        _ => None,
    }
}

#[repr(align(128))]
struct Index(AtomicU64);

/// How the file begins in every version, whatever its size and the rest of its layout.
#[repr(C)]
pub struct Greeting {
    magic: AtomicU64,
    format: AtomicU32,
    /// How many runtimes could not join, being of another version.
    pub strangers: AtomicU32,
}

impl Greeting {
    const MAGIC: u64 = u64::from_le_bytes(*b"aqprobe\xA9");

    /// Whether a file of `length` bytes that begins so is an open channel of this version. One of
    /// another version is told that it is, and any other file is left alone.
    pub(super) fn admits(&self, length: usize) -> bool {
        if self.magic.load(Relaxed) != Self::MAGIC {
            return false;
        }
        let is_ours = self.format.load(Relaxed) == FORMAT && length == size_of::<Channel>();
        self.strangers.fetch_add(u32::from(!is_ours), Relaxed);
        is_ours
    }
}

/// The whole of the file. Zeroed memory is a channel that has not been opened.
#[repr(C, align(4096))]
pub struct Channel {
    /// The part that other versions understand.
    pub greeting: Greeting,
    /// How many runtimes have joined.
    pub runtimes: AtomicU32,
    /// How often an agent could not be sampled.
    pub unsampled: AtomicU32,
    interval: AtomicU32,
    ticks: AtomicU32,
    /// Records for which there was no room.
    pub dropped: AtomicU64,
    write: Index,
    read: Index,
    slots: [Slot; 1 << 18],
}

impl Channel {
    /// Makes the channel ready for runtimes to join.
    ///
    /// # Safety
    /// Nothing else uses it yet.
    pub unsafe fn open(&self, mode: Mode) -> Option<Ring<'_>> {
        // SAFETY: nothing else uses the ring yet, and it is reset here.
        let ring = unsafe { self.ring().inspect(|ring| ring.reset()) };
        match mode {
            Mode::Trace { ticks } => self.ticks.store(ticks.into(), Relaxed),
            Mode::Profile(interval) => self.interval.store(interval, Relaxed),
        }
        // Relaxed: starting the program publishes all this.
        self.greeting.format.store(FORMAT, Relaxed);
        self.greeting.magic.store(Greeting::MAGIC, Relaxed);
        ring
    }

    pub(super) fn mode(&self) -> Mode {
        match self.interval.load(Relaxed) {
            0 => Mode::Trace { ticks: self.ticks.load(Relaxed) != 0 },
            interval => Mode::Profile(interval),
        }
    }

    /// # Safety
    /// The channel is open, or the ring is reset before it is used.
    pub(super) unsafe fn ring(&self) -> Option<Ring<'_>> {
        // SAFETY: the ring has been reset, and only producers and one consumer use it.
        unsafe { Ring::new(&self.slots, &self.write.0, &self.read.0) }.ok()
    }
}
