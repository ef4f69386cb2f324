//! The CPU agent's performance counters, one set for each queue.

use crate::atomic::AtomicU64;
use crate::runtime::os;
use crate::runtime::storage::Zeroable;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What was counted for one stream. The layout is C's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Counters {
    /// Dispatches. On the CPU agent each copy and fill is one.
    pub dispatches: u64,
    /// Their workgroups.
    pub workgroups: u64,
    /// The CPU time of the threads that ran them; 0 on a GPU.
    pub cpu_nanoseconds: u64,
}

/// Zeroed memory is a meter that is off. It is switched only while its queue is idle, so packets and
/// completion signals order every access.
pub(crate) struct Meter {
    on: AtomicBool,
    counts: [AtomicU64; 3],
}

// SAFETY: zero is false, and the counts are integers.
unsafe impl Zeroable for Meter {}

impl Meter {
    /// Returns the counts so far, and starts from zero or stops.
    pub fn switch(&self, on: bool) -> Counters {
        self.on.store(on, Relaxed);
        zerocopy::transmute!(self.counts.each_ref().map(|count| count.swap(0, Relaxed)))
    }

    /// The calling thread's CPU time, if the meter is on.
    #[inline]
    pub(super) fn start(&self) -> Option<(&Self, u64)> {
        self.on.load(Relaxed).then(|| (self, os::get().thread_time()))
    }

    /// Counts these workgroups of a dispatch, which the calling thread has run since `started`.
    #[cold]
    pub(super) fn count(&self, workgroups: Range<u64>, started: u64) {
        let time = os::get().thread_time() - started;
        let amounts = [(workgroups.start == 0).into(), workgroups.end - workgroups.start, time];
        for (count, amount) in self.counts.iter().zip(amounts) {
            count.fetch_add(amount, Relaxed);
        }
    }
}
