//! Queues of every kind, behind one handle.

mod entry;
mod handle;
mod intercept;
mod options;
mod service;
mod soft;
mod table;

pub(crate) use entry::Entry;
pub use handle::Queue;
pub use options::{Priority, QueueInfo, QueueOptions};
pub(crate) use service::MAX_THREADS as MAX_SERVICE_THREADS;
pub use soft::SoftConsumer;
pub(crate) use table::{Blueprint, QueueRef, Queues};

use crate::{Error, Result};
use core::ops::Range;

/// What consumes a kind of queue. The defaults are a soft queue's, which has no agent.
pub(crate) trait Backend: Sync {
    /// Faults the queue without waiting for anything.
    fn raise(&self, entry: &Entry, cause: Error) {
        entry.queue().raise(cause);
    }

    /// After `raise`: waits until nothing of the queue runs and its packets are given up, unless
    /// [`Backend::is_calling`]. It may be called again.
    fn stop(&self, _entry: &Entry, _cause: Error) {}

    /// Whether the caller is inside one of the queue's own kernels or interceptors.
    fn is_calling(&self, _entry: &Entry) -> bool {
        false
    }

    /// Whether a kernel of the queue is waiting for a signal of the program's.
    fn awaits_program(&self, _entry: &Entry) -> bool {
        false
    }

    /// After `raise`, without waiting: whether `stop` would wait for none of the program's code.
    fn is_quiet(&self, _entry: &Entry) -> bool {
        true
    }

    /// Starts the queue service, which is to free a queue that is not quiet. It is the backend's
    /// job so that a program with only soft queues links no thread code.
    fn start_service(&self, _entry: &Entry) {}

    /// Whether the queue's `amd_queue_t` is one of the [device records](Queues::set_device_records).
    fn is_on_device(&self) -> bool {
        false
    }

    /// After `stop`, once nobody can submit: lets go of the entry for good.
    fn release(&self, _entry: &Entry) {}

    /// How many accepted packets will not run.
    fn not_run(&self, entry: &Entry) -> u64 {
        entry.queue().not_run()
    }

    /// Whether the agent hands this queue to everyone who asks for one like it.
    fn is_shared(&self, _entry: &Entry) -> bool {
        false
    }

    /// Refuses a stream's launch that the agent knows to be wrong, if it runs no native kernels.
    fn check_launch(
        &self,
        _kernel: crate::abi::KernelObject,
        _argument_bytes: usize,
    ) -> Result<()> {
        Ok(())
    }

    /// Whether an agent consumes the queue.
    fn has_agent(&self) -> bool {
        false
    }

    /// Whether the agent runs this runtime's native kernels.
    fn runs_native_kernels(&self, _entry: &Entry) -> bool {
        false
    }

    /// Converts two of the agent's timestamps to the runtime's clock.
    fn host_time(&self, _entry: &Entry, ticks: Range<u64>) -> Result<Range<u64>> {
        Ok(ticks)
    }

    /// Has the agent notice that the queue's profiling has been turned on.
    fn start_profiling(&self, _entry: &Entry) {}

    fn set_priority(&self, _entry: &Entry, _priority: Priority) -> Result<()> {
        Err(Error::InvalidQueue)
    }

    fn set_cu_mask(&self, _entry: &Entry, _mask: &[u32]) -> Result<()> {
        Err(Error::InvalidQueue)
    }

    fn cu_mask(&self, _entry: &Entry, _mask: &mut [u32]) -> Result<()> {
        Err(Error::InvalidQueue)
    }

    fn info(&self, _entry: &Entry) -> Result<QueueInfo> {
        Err(Error::InvalidQueue)
    }
}
