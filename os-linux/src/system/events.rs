//! Those who listen for faults of a whole agent, or for the system's own queues.

use super::list::List;
use super::{Agent, System};
use crate::Queue;
use crate::handler::ClosureBytes;
use aqlite_core::sync::without_unwinding;
use aqlite_core::{Error, Platform, Result};

/// The most listeners, for events and for queues together.
pub const MAX_LISTENERS: usize = 32;

/// Something that concerns more than one queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An agent touched memory that it may not.
    MemoryFault {
        /// The address.
        address: u64,
        /// Bits of `hsa_amd_memory_fault_reason_t`.
        reasons: u32,
    },
    /// A device was reset.
    Reset {
        /// Whether the cause was a memory error, rather than a hang.
        ecc: bool,
    },
    /// The system has made a queue for its own work. It is an intercept queue, and still empty.
    OwnQueue(&'a Queue),
}

struct Listener {
    closure: ClosureBytes,
    call: unsafe fn(&ClosureBytes, &Agent, Event<'_>),
}

/// Zeroed memory is a valid value.
pub(crate) struct Events(List<Listener, MAX_LISTENERS>);

impl Events {
    fn add<F: Fn(&Agent, Event<'_>) + Copy + Send + Sync + 'static>(
        &self,
        platform: &dyn Platform,
        listener: F,
    ) -> Result<()> {
        let listener = Listener {
            closure: ClosureBytes::holding(listener),
            // SAFETY: it only ever gets `closure`, which holds an `F`.
            call: |closure, agent, event| unsafe { closure.get::<F>()(agent, event) },
        };
        self.0.push(platform, |_| listener).map(drop).ok_or(Error::TooManyHandlers)
    }

    pub fn has_listeners(&self) -> bool {
        !self.0.as_slice().is_empty()
    }

    pub fn report(&self, agent: &Agent, event: Event<'_>) {
        for listener in self.0.as_slice() {
            // SAFETY: `add` made the function for this closure.
            without_unwinding(|| unsafe { (listener.call)(&listener.closure, agent, event) });
        }
    }
}

impl System {
    /// Calls `listener` for every event from now on, on the thread that reports it.
    pub fn listen(
        &self,
        listener: impl Fn(&Agent, Event<'_>) + Copy + Send + Sync + 'static,
    ) -> Result<()> {
        self.lists.events.add(self.platform(), listener)
    }

    /// Calls every listener, oldest first.
    pub fn report(&self, agent: &Agent, event: Event<'_>) {
        self.lists.events.report(agent, event);
    }
}
