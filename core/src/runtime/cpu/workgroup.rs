//! What a native kernel is told.

use crate::abi::KernelDispatch;
use crate::{Bounds, Error};
use core::ffi::c_void;
use core::ops::{Deref, Range};

/// One call of a native kernel: a workgroup's place in the grid, the arguments, and group memory.
/// It dereferences to the workgroup's [`Bounds`]. The layout is C's, in the order declared.
#[repr(C)]
pub struct Workgroup<'a> {
    pub(super) bounds: Bounds,
    /// Workgroups along each axis.
    pub(super) groups: [u32; 3],
    pub(super) arguments: *const c_void,
    pub(super) group_memory: *mut u8,
    pub(super) packet: &'a KernelDispatch,
    pub(super) packet_id: u64,
    pub(super) group_bytes: u32,
    /// Nonzero once the kernel has trapped, with the cause's code, if any, in the top byte.
    pub(super) trapped: u32,
}

impl Workgroup<'_> {
    /// A value of `trapped` that no trap has.
    pub(super) const AGAIN: u32 = 0x00A6_A100;

    /// The work-items' grid positions along x: all there is to a one-dimensional grid.
    #[inline]
    pub fn items(&self) -> Range<usize> {
        self.bounds.x()
    }

    /// How many workgroups the grid has along each axis.
    pub fn groups(&self) -> [u32; 3] {
        self.groups
    }

    /// The dispatch packet.
    pub fn packet(&self) -> &KernelDispatch {
        self.packet
    }

    /// The packet's id in the agent's queue.
    pub fn packet_id(&self) -> u64 {
        self.packet_id
    }

    /// The packet's kernarg address.
    #[inline]
    pub fn arguments<T>(&self) -> *const T {
        self.arguments.cast()
    }

    /// The group memory that the dispatch asked for: page-aligned, this workgroup's alone, and
    /// holding whatever was left in it.
    #[inline]
    pub fn group_memory(&mut self) -> &mut [u8] {
        // SAFETY: it is the worker's own, at least this long, and lent for this call.
        unsafe { core::slice::from_raw_parts_mut(self.group_memory, self.group_bytes as usize) }
    }

    /// Faults the queue with [`Error::KernelTrap`] once this call returns.
    /// Workgroups that have not started are skipped.
    pub fn trap(&mut self) {
        self.trapped = 1;
    }

    /// As [`Workgroup::trap`], with another cause, which [`raise`](crate::Queue::raise) may replace.
    pub fn fail(&mut self, cause: Error) {
        self.trapped = u32::from(cause.code()) << 24;
    }

    /// Asks for the whole dispatch to be run again. Only a hook may.
    pub(crate) fn again(&mut self) {
        self.trapped = Self::AGAIN;
    }

    /// Why the kernel trapped.
    pub(super) fn cause(&self) -> Error {
        Error::from_code((self.trapped >> 24) as u8).unwrap_or(Error::KernelTrap)
    }
}

impl Deref for Workgroup<'_> {
    type Target = Bounds;

    #[inline]
    fn deref(&self) -> &Bounds {
        &self.bounds
    }
}
