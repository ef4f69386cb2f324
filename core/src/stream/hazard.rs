//! Decides which dispatches need the barrier bit.

use super::Transfer;
use crate::abi::{Grid, KernelDispatch, KernelObject};

/// A range of memory that a command reads or writes. The layout is C's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Access {
    /// The address of the first byte.
    pub address: u64,
    /// The length in bytes.
    pub len: u64,
    /// Whether the command may change them.
    pub writes: bool,
}

impl Access {
    /// A range that is only read.
    pub const fn read(address: u64, len: u64) -> Self {
        Self { address, len, writes: false }
    }

    /// A range that may be written.
    pub const fn write(address: u64, len: u64) -> Self {
        Self { address, len, writes: true }
    }

    /// Whether the two share a byte that one of them writes.
    #[inline]
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes | other.writes)
            && self.address.max(other.address) < self.end().min(other.end())
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.len)
    }
}

impl Transfer {
    /// The ranges written and read.
    pub const fn accesses(&self) -> [Access; 2] {
        let (to, from) = (self.destination(), self.source());
        [Access::write(to.address, to.len), Access::read(from.address, from.len)]
    }

    /// A dispatch of `kernel` with a workgroup for each part.
    pub(super) fn dispatch(&self, kernel: KernelObject) -> KernelDispatch {
        KernelDispatch::new(kernel, Grid::new_1d(self.parts(), 1))
    }
}

/// How many distinct ranges may be in use before a barrier is forced.
const CAPACITY: usize = 32;

/// What the dispatches since the last barrier touch.
pub(super) struct Hazards {
    ranges: [Access; CAPACITY],
    len: usize,
    /// One of them touches memory that is not in `ranges`.
    unknown: bool,
    /// Off, declared accesses are taken never to conflict.
    is_tracking: bool,
}

impl Hazards {
    pub const fn new(is_tracking: bool) -> Self {
        Self { ranges: [Access::read(0, 0); CAPACITY], len: 0, unknown: false, is_tracking }
    }

    /// Adds a dispatch, and returns whether it must wait for those before it. `None` stands for
    /// all of memory.
    #[inline(always)]
    pub fn admit(&mut self, accesses: Option<&[Access]>, ordered: bool) -> bool {
        let accesses = accesses.map(|declared| if self.is_tracking { declared } else { &[] });
        match accesses.filter(|accesses| accesses.len() <= CAPACITY) {
            Some(accesses) => self.admit_declared(accesses, ordered),
            None => {
                self.unknown = true;
                true
            }
        }
    }

    #[inline(never)]
    fn admit_declared(&mut self, accesses: &[Access], ordered: bool) -> bool {
        let earlier = || self.ranges.iter().take(self.len);
        let conflicts = |access: &Access| earlier().any(|other| access.conflicts_with(other));
        let barrier = ordered
            || self.unknown
            || self.len + accesses.len() > CAPACITY
            || accesses.iter().any(conflicts);
        if barrier {
            (self.len, self.unknown) = (0, false);
        }
        for access in accesses {
            let known = self.ranges.iter().take(self.len).any(|other| other == access);
            if let Some(place) = self.ranges.get_mut(self.len).filter(|_| !known) {
                *place = *access;
                self.len += 1;
            }
        }
        barrier
    }
}
