//! A dispatch between its launch and its completion.

use crate::abi::KernelObject;
use crate::{Dispatch, Queue};
use core::ptr::NonNull;

/// A dispatch that has been launched. `K` is the executor's reference to its kernel.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Job<K> {
    pub dispatch: Dispatch,
    /// The packet's kernel, or the queue's hook.
    pub kernel: KernelObject,
    pub retained: K,
    /// How many times the kernel is called.
    pub(super) workgroups: u64,
    queue: NonNull<()>,
    /// The queue's number.
    pub index: u32,
    pub is_hooked: bool,
    /// Whether it is part of a running dispatch of the same queue, and so has no packet in the ring.
    pub is_child: bool,
    /// Whether other workers can find it only by searching the dispatch table.
    pub(super) is_unlisted: bool,
}

// SAFETY: the pointer stands for a shared reference to a queue, which is `Sync`.
unsafe impl<K: Send> Send for Job<K> {}
// SAFETY: a shared job gives the same as a copy.
unsafe impl<K: Sync> Sync for Job<K> {}

impl<K> Job<K> {
    /// A listed job with no hook and no parent.
    ///
    /// # Safety
    /// `queue` is the scheduler's queue `index`, and the job or its parent is counted as running
    /// there for as long as the job is used.
    #[inline(always)]
    pub(super) unsafe fn new(
        (index, queue): (u32, &Queue<'_>),
        dispatch: &Dispatch,
        kernel: KernelObject,
        retained: K,
    ) -> Self {
        Self {
            dispatch: *dispatch,
            kernel,
            retained,
            workgroups: dispatch.group_count(),
            queue: NonNull::from(queue).cast(),
            index,
            is_hooked: false,
            is_child: false,
            is_unlisted: false,
        }
    }

    #[inline]
    pub fn queue(&self) -> &Queue<'_> {
        // SAFETY: a queue is not removed while one of its dispatches is running.
        unsafe { self.queue.cast().as_ref() }
    }

    /// The dispatch table counts in 32 bits, so a unit of a larger grid is several workgroups.
    #[inline]
    pub(super) fn workgroups_in_unit(&self) -> u64 {
        (self.workgroups >> 31) + 1
    }
}
