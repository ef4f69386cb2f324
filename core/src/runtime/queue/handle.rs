//! The public handle to a queue.

use super::{Priority, QueueInfo, QueueRef, Queues};
use crate::abi::{Condition, HsaQueue, Packet};
use crate::host::Ref;
use crate::runtime::part::Shared;
use crate::{Error, Result, Wait};
use core::fmt;
use core::sync::atomic::Ordering::*;

/// A queue of any kind. Clones share it, any thread may use it, and it is
/// [closed](Queue::close) when the last clone is dropped.
pub struct Queue {
    pub(crate) entry: QueueRef,
    /// Dropped after `entry`.
    _table: Shared<Queues>,
}

impl Queue {
    /// Wraps a reference for which the queue's count of handles has been raised.
    pub(crate) fn new(entry: QueueRef) -> Self {
        Self { _table: entry.table.share(), entry }
    }

    /// Gives up the handle and keeps the reference, leaving the count of handles as it is.
    pub(crate) fn into_ref(self) -> QueueRef {
        self.entry.handles.fetch_add(1, Relaxed);
        self.entry.clone()
    }

    /// The queue as the core sees it: its ring, indices, doorbell and reservations.
    #[inline]
    pub fn core(&self) -> &crate::Queue<'_> {
        self.entry.queue()
    }

    /// Publishes all of `packets` behind one doorbell, waiting for room. Returns the first packet's
    /// id.
    ///
    /// # Errors
    /// The queue's fault, or [`Error::InvalidSize`] if the packets can never fit the ring.
    /// [`Error::WouldDeadlock`] if the ring is full, and the caller is one of its interceptors.
    /// Nothing is then submitted.
    ///
    /// # Safety
    /// Every address in the packets stays valid, and every kernel or callback is sound to run
    /// with its arguments, until that packet has completed or [`Queue::close`] has returned outside
    /// any kernel and the queue's interceptors. A failed completion signal is not enough: a
    /// workgroup may still be running. A soft queue's consumer must have finished too. A kernel
    /// object comes from [`Runtime`](crate::runtime::Runtime)'s registration or from the queue's agent.
    #[inline]
    pub unsafe fn submit(&self, packets: &[Packet]) -> Result<u64> {
        // SAFETY: the caller vouches for the packets.
        unsafe { self.entry.queue().submit(packets, Wait::FOREVER) }
    }

    /// As [`Queue::submit`], without waiting.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if the ring has no room for all of `packets`, [`Error::InvalidSize`]
    /// if it never will, or the queue's fault.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    #[inline]
    pub unsafe fn try_submit(&self, packets: &[Packet]) -> Result<u64> {
        // SAFETY: the caller vouches for the packets.
        unsafe { self.entry.queue().try_submit(packets) }
    }

    /// [`Queue::submit`] as a future. If it is dropped first, nothing is submitted. A GPU does not
    /// tell when it frees a slot, so a task that waits for room there only yields between tries.
    ///
    /// # Errors
    /// The queue's fault, or [`Error::InvalidSize`] if the packets can never fit the ring.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    pub async unsafe fn submit_async(&self, packets: &[Packet]) -> Result<u64> {
        // SAFETY: the caller vouches for the packets.
        unsafe { self.entry.queue().submit_async(packets) }.await
    }

    /// The queue's id. An intercept queue has that of the queue it wraps.
    pub fn id(&self) -> u64 {
        self.entry.queue().id()
    }

    /// The tag from the queue's options. An intercept queue has that of the queue it wraps.
    pub fn tag(&self) -> u64 {
        self.entry.options.tag
    }

    /// Why the queue has stopped, if it has.
    pub fn fault(&self) -> Option<Error> {
        self.entry.fault()
    }

    /// Has `callback` run once, on the handler thread, if the queue faults. Closing the queue is
    /// no fault. It replaces an earlier callback, and is removed with the last handle. A fault that
    /// no callback takes is logged.
    ///
    /// # Errors
    /// [`Error::TooManyHandlers`], since the callback counts as a handler, or [`Error::NoThread`]
    /// if the handler thread cannot start.
    pub fn on_error(&self, callback: impl FnOnce(Error) + Send + 'static) -> Result<()> {
        let table = &self.entry.table;
        let status = table.signals.retain(self.entry.queue().status().handle())?;
        let mut callback = Some(callback);
        let handler =
            table.handlers.add_callback(status, Condition::NotEqual, 0, move |status| {
                let cause = status.ok().and_then(|code| Error::from_code(code as u8));
                let cause = cause.filter(|cause| !matches!(cause, Error::Closed | Error::ShutDown));
                if let Some((callback, cause)) = callback.take().zip(cause) {
                    callback(cause);
                }
                false
            })?;
        self.entry.replace_error_handler(Some(handler));
        Ok(())
    }

    /// Stops the queue for good, and returns how many accepted packets did not run.
    ///
    /// Running workgroups end first, interceptors are detached, and the completion signal of
    /// every packet that will not run fails with [`Error::Closed`]. From the queue's own kernel or
    /// interceptor it does not wait, and the count is only that so far.
    /// For a soft queue, whose consumer is yours, the count is of the packets left in the ring.
    pub fn close(&self) -> u64 {
        self.entry.close(Error::Closed);
        self.entry.backend.not_run(&self.entry)
    }

    /// HSA's inactivation: as [`Queue::close`], except that it does nothing to a soft queue.
    #[doc(hidden)]
    pub fn inactivate(&self) {
        if self.entry.innermost().backend.has_agent() {
            self.close();
        }
    }

    /// Turns timestamps on or off; see [`timestamps`](crate::Signal::timestamps).
    pub fn set_profiling(&self, on: bool) {
        let consumed = self.entry.innermost();
        let is_starting = on && !consumed.queue().is_profiling();
        self.entry.stack().for_each(|entry| entry.queue().set_profiling(on));
        if is_starting {
            consumed.backend.start_profiling(consumed);
        }
    }

    /// When this queue's packet that completed `signal` started and ended, on the clock of
    /// [`Runtime::now`](crate::runtime::Runtime::now), if the queue was profiling.
    /// A GPU's own timestamps count other ticks.
    pub fn timestamps(&self, signal: &crate::Signal) -> Option<core::ops::Range<u64>> {
        let entry = self.entry.innermost();
        entry.backend.host_time(entry, signal.timestamps()?).ok()
    }

    /// Sets which queue's work the agent takes first. A queue starts at [`Priority::Normal`].
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] for a soft queue, or the GPU driver's refusal.
    pub fn set_priority(&self, priority: Priority) -> Result<()> {
        let entry = self.entry.innermost();
        entry.backend.set_priority(entry, priority)
    }

    /// Limits the queue's kernels to the compute units whose bits are set, least significant bit of
    /// the first word first. An empty slice allows all units. On the CPU agent, unit `n` is a
    /// thread bound to the `n`th core that the runtime may use.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the mask allows no unit, [`Error::InvalidQueue`] for a soft
    /// queue, or the GPU driver's refusal.
    pub fn set_cu_mask(&self, mask: &[u32]) -> Result<()> {
        let entry = self.entry.innermost();
        entry.backend.set_cu_mask(entry, mask)
    }

    /// Fills `mask` with the compute units that the queue may use.
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] for a soft queue.
    pub fn cu_mask(&self, mask: &mut [u32]) -> Result<()> {
        let entry = self.entry.innermost();
        entry.backend.cu_mask(entry, mask)
    }

    /// What the agent says about the queue.
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] for a soft queue.
    pub fn info(&self) -> Result<QueueInfo> {
        let entry = self.entry.innermost();
        entry.backend.info(entry)
    }

    /// Turns the handle into the `hsa_queue_t*` that C uses. The queue lives until
    /// [`Runtime::destroy_queue`](crate::runtime::Runtime::destroy_queue) or the end of the runtime.
    pub fn into_raw(self) -> *const HsaQueue {
        // First, because this handle may be all that keeps the runtime mapped.
        let address = self.entry.queue().abi().cast();
        core::mem::forget(self.into_ref());
        address
    }
}

impl Clone for Queue {
    fn clone(&self) -> Self {
        self.entry.handles.fetch_add(1, Relaxed);
        Self::new(self.entry.clone())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // Release: pairs with the check that a queue to be wrapped has no other submitter.
        if self.entry.handles.fetch_sub(1, Release) == 1 {
            Ref::withdraw(&self.entry);
            self.close();
            self.entry.replace_error_handler(None);
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entry.queue().fmt(f)
    }
}
