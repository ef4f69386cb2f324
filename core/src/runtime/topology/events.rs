//! Those who listen for faults of a whole agent, or for the system's own queues.

use super::{Agent, Topology};
use crate::host::Inline;
use crate::runtime::Queue;
#[cfg(feature = "kfd")]
use crate::runtime::kfd::{FaultKind, GpuFault};
use crate::runtime::part::Part;
use crate::sync::without_unwinding;
use crate::{Error, Result};

/// The most listeners, for events and for queues together, unless there are to be fewer handlers.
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
    /// The driver would not free an allocation of the agent's, which the hardware may still use.
    MemoryInUse {
        /// Where the allocation was.
        address: u64,
    },
    /// The system is about to stop, as the last `hsa_shut_down` announces. Its agent is the host.
    ShutDown,
    /// The system has made a queue for its own work. It is an intercept queue, and still empty.
    OwnQueue(&'a Queue),
}

pub(super) type Listener = Inline<dyn Fn(&Agent, Event<'_>) -> bool + Send + Sync>;

impl Topology {
    pub fn has_listeners(&self) -> bool {
        !self.listeners.as_slice().is_empty()
    }

    /// Calls every listener, oldest first. Returns whether any has dealt with the event.
    pub fn report(&self, agent: &Agent, event: Event<'_>) -> bool {
        let call = |listener: &Listener| without_unwinding(|| listener(agent, event));
        self.listeners.as_slice().iter().fold(false, |is_handled, it| call(it) | is_handled)
    }
}

impl Part<Topology> {
    pub fn listen(&self, listener: Listener) -> Result<()> {
        #[cfg(feature = "kfd")]
        self.watch_for_faults()?;
        self.listeners.push(|_| Some(listener)).map(drop).ok_or(Error::TooManyHandlers)
    }

    #[cfg(feature = "kfd")]
    fn watch_for_faults(&self) -> Result<()> {
        let mut watched = self.watched_agents.lock(crate::runtime::os::PLATFORM);
        for (index, agent) in self.agents().iter().enumerate().skip(*watched) {
            if let Some(gpu) = agent.gpu() {
                // SAFETY: a callback runs only while the runtime's thread, or its caller, keeps the group.
                let topology = unsafe { self.link() };
                let report = move |fault: GpuFault| {
                    let agent = topology.agents().get(index);
                    agent.is_some_and(|agent| topology.report(agent, fault.into()))
                };
                gpu.add_fault_callback(report)?;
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
