//! Those who listen for faults of a whole agent, or for the system's own queues.

use super::list::List;
use super::{Agent, System};
use crate::host::Inline;
use crate::runtime::Queue;
use crate::sync::without_unwinding;
use crate::{Error, Result};
#[cfg(feature = "kfd")]
use {
    crate::runtime::kfd::{FaultKind, GpuFault},
    crate::sync::Mutex,
};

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

type Listener = Inline<dyn Fn(&Agent, Event<'_>) -> bool + Send + Sync>;

/// Zeroed memory is a valid value.
pub(crate) struct Events {
    listeners: List<Listener, MAX_LISTENERS>,
    /// How many of the agents have their faults passed to the listeners.
    #[cfg(feature = "kfd")]
    watched_agents: Mutex<usize>,
}

impl Events {
    pub fn has_listeners(&self) -> bool {
        !self.listeners.as_slice().is_empty()
    }

    /// Calls every listener, oldest first. Returns whether any has dealt with the event.
    fn report(&self, agent: &Agent, event: Event<'_>) -> bool {
        let call = |listener: &Listener| without_unwinding(|| listener(agent, event));
        self.listeners
            .as_slice()
            .iter()
            .fold(false, |is_handled, listener| call(listener) | is_handled)
    }
}

impl System {
    /// Calls `listener` for every event from now on; for a fault, on the handler thread. It returns
    /// whether it has dealt with the event. A fault that no listener deals with is logged.
    pub fn listen(
        &self,
        listener: impl Fn(&Agent, Event<'_>) -> bool + Copy + Send + Sync + 'static,
    ) -> Result<()> {
        #[cfg(feature = "kfd")]
        self.watch_for_faults()?;
        let added = self.lists.events.listeners.push(self.platform(), |_| crate::inline!(listener));
        added.map(drop).ok_or(Error::TooManyHandlers)
    }

    /// Calls every listener, oldest first.
    pub fn report(&self, agent: &Agent, event: Event<'_>) {
        self.lists.events.report(agent, event);
    }

    #[cfg(feature = "kfd")]
    fn watch_for_faults(&self) -> Result<()> {
        let (lists, agents) = (self.lists.get(), self.agents().count());
        let mut watched = lists.events.watched_agents.lock(self.platform());
        for agent in lists.agents.as_slice().iter().take(agents).skip(*watched) {
            if let Some(gpu) = agent.gpu() {
                gpu.add_fault_callback(move |fault| lists.events.report(agent, fault.into()))?;
            }
            *watched += 1;
        }
        Ok(())
    }
}

#[cfg(feature = "kfd")]
impl From<GpuFault> for Event<'_> {
    fn from(fault: GpuFault) -> Self {
        // The bits of `hsa_amd_memory_fault_reason_t`.
        let reason = match fault.kind {
            FaultKind::ResetAfterHang => return Self::Reset { ecc: false },
            FaultKind::ResetAfterBadMemory => return Self::Reset { ecc: true },
            FaultKind::Unreported => 0,
            FaultKind::NotPresent => 1,
            FaultKind::ReadOnly => 1 << 1,
            FaultKind::NotExecutable => 1 << 2,
            FaultKind::BadMemory => 1 << 4,
        };
        let reasons = reason | u32::from(fault.imprecise) << 5;
        Self::MemoryFault { address: fault.address, reasons }
    }
}
