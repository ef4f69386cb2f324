//! Queues of every kind, behind one handle.

mod handle;
mod intercept;
mod options;
mod service;
mod soft;
mod table;

pub use handle::Queue;
pub use options::{Priority, QueueInfo, QueueOptions};
pub(crate) use service::Service;
pub use soft::SoftConsumer;
pub(crate) use table::{Blueprint, Entry, QueuePin, Queues, QueuesPlots};

use crate::state::State;
use aqlite_core::{Error, Result};
use core::ops::Range;

/// What consumes a kind of queue. The defaults are a soft queue's, which has no agent.
pub(crate) trait Backend: Sync {
    /// Faults the queue without waiting for anything.
    fn raise(&self, _state: &'static State, entry: &Entry, cause: Error) {
        entry.queue.raise(cause);
    }

    /// After `raise`: waits until nothing of the queue runs and its packets are given up, unless
    /// [`Backend::is_calling`]. It may be called again.
    fn stop(&self, _state: &'static State, _entry: &Entry, _cause: Error) {}

    /// Whether the caller is inside one of the queue's own kernels or interceptors.
    fn is_calling(&self, _state: &'static State, _entry: &Entry) -> bool {
        false
    }

    /// Has the service thread free a queue whose last pin went while [`Backend::is_calling`]. It
    /// is the backend's job so that a program with only soft queues links no thread code.
    fn release_later(&self, _state: &'static State, _entry: &Entry) {}

    /// After `stop`, once nobody can submit: lets go of the entry for good.
    fn release(&self, _state: &'static State, _entry: &Entry) {}

    /// How many accepted packets will not run.
    fn not_run(&self, _state: &'static State, entry: &Entry) -> u64 {
        entry.queue.not_run()
    }

    /// Whether the agent hands this queue to everyone who asks for one like it.
    #[cfg(feature = "kfd")]
    fn is_shared(&self, _state: &'static State, _entry: &Entry) -> bool {
        false
    }

    /// Whether an agent consumes the queue.
    fn has_agent(&self) -> bool {
        false
    }

    /// Whether the agent runs this runtime's native kernels.
    #[cfg(feature = "cpu-agent")]
    fn runs_native_kernels(&self, _state: &'static State, _entry: &Entry) -> bool {
        false
    }

    /// Converts two of the agent's timestamps to the runtime's clock.
    fn host_time(
        &self,
        _state: &'static State,
        _entry: &Entry,
        ticks: Range<u64>,
    ) -> Result<Range<u64>> {
        Ok(ticks)
    }

    fn set_priority(
        &self,
        _state: &'static State,
        _entry: &Entry,
        _priority: Priority,
    ) -> Result<()> {
        Err(Error::InvalidQueue)
    }

    fn set_cu_mask(&self, _state: &'static State, _entry: &Entry, _mask: &[u32]) -> Result<()> {
        Err(Error::InvalidQueue)
    }

    fn cu_mask(&self, _state: &'static State, _entry: &Entry, _mask: &mut [u32]) -> Result<()> {
        Err(Error::InvalidQueue)
    }

    fn info(&self, _state: &'static State, _entry: &Entry) -> Result<QueueInfo> {
        Err(Error::InvalidQueue)
    }
}
