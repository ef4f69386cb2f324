//! The memory that the command shares with the runtimes that it watches: an AQL ring of records.

use super::FORMAT;
use aqlite_core::{Ring, Slot};
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// The environment variable that holds the path of the channel's file.
pub const CHANNEL_VARIABLE: &CStr = c"AQLITE_PROBE";

/// What the command wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Every packet.
    Trace,
    /// A sample at this interval, in microseconds.
    Profile(u32),
}

#[repr(align(128))]
struct Index(AtomicU64);

/// The whole of the file. Zeroed memory is a channel that has not been opened.
#[repr(C, align(4096))]
pub struct Channel {
    format: AtomicU32,
    /// How many runtimes have joined.
    pub runtimes: AtomicU32,
    /// How many runtimes could not join, being of another version.
    pub strangers: AtomicU32,
    /// How often an agent could not be sampled.
    pub unsampled: AtomicU32,
    interval: AtomicU32,
    /// Records for which there was no room.
    pub dropped: AtomicU64,
    write: Index,
    read: Index,
    slots: [Slot; 1 << 16],
}

impl Channel {
    /// Makes the channel ready for runtimes to join.
    ///
    /// # Safety
    /// Nothing else uses it yet.
    pub unsafe fn open(&self, mode: Mode) -> Option<Ring<'_>> {
        // SAFETY: the caller's promise.
        let ring = unsafe { self.ring().inspect(|ring| ring.reset()) };
        if let Mode::Profile(interval) = mode {
            self.interval.store(interval, Relaxed);
        }
        // Relaxed: starting the program publishes all this.
        self.format.store(FORMAT, Relaxed);
        ring
    }

    /// `None` for a channel of another version.
    pub(super) fn mode(&self) -> Option<Mode> {
        (self.format.load(Relaxed) == FORMAT).then(|| match self.interval.load(Relaxed) {
            0 => Mode::Trace,
            interval => Mode::Profile(interval),
        })
    }

    /// # Safety
    /// The channel is open, or the ring is reset before it is used.
    pub(super) unsafe fn ring(&self) -> Option<Ring<'_>> {
        // SAFETY: the caller's promise; only producers and one consumer use the ring.
        unsafe { Ring::new(&self.slots, &self.write.0, &self.read.0) }.ok()
    }
}
