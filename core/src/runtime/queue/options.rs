//! What can be chosen and asked about a queue.

use crate::abi::{KernelObject, QueueFeatures, QueueType};

/// Which queue's work an agent takes first when it has a choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// After all others.
    Low = 0,
    /// The default.
    #[default]
    Normal = 1,
    /// Before all others.
    High = 2,
}

/// How a queue is made. Start from [`QueueOptions::new`] and change fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueueOptions {
    /// Packets in the ring: a power of two. Default: 1,024.
    pub size: u32,
    /// How many producers the queue has, and whether it is cooperative. Default: any number.
    pub queue_type: QueueType,
    /// The dispatch packets that the queue says it takes. Default: kernel dispatches.
    pub features: QueueFeatures,
    /// Whether a barrier that waits for failed work faults this queue, so that its waiters learn
    /// of it. Otherwise the barrier stays blocked, as in HSA. Default: on.
    pub inherit_failures: bool,
    /// The most work-items in a workgroup. Default: no limit.
    pub max_workgroup_size: u64,
    /// A registered kernel that is called once for each dispatch, whatever kernel the dispatch
    /// names. This turns the CPU agent into the front end of a simulator. Default: none.
    pub dispatch_hook: Option<KernelObject>,
    /// A number of the caller's, which [`Queue::tag`](crate::runtime::Queue::tag) returns. Default: 0.
    pub tag: u64,
    /// Whether a GPU may forward its packets to a hardware queue that others share.
    pub(crate) may_be_virtual: bool,
}

impl QueueOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self::with_size(1024)
    }

    /// The defaults, with a ring of `size` packets.
    pub const fn with_size(size: u32) -> Self {
        Self {
            size,
            queue_type: QueueType::Multi,
            features: QueueFeatures::KERNEL_DISPATCH,
            inherit_failures: true,
            max_workgroup_size: u64::MAX,
            dispatch_hook: None,
            tag: 0,
            may_be_virtual: false,
        }
    }
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// What an agent says about one of its queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The current priority.
    pub priority: Priority,
    /// How many bits a CU mask has.
    pub compute_units: u32,
    /// Tells the queue's doorbell from the agent's others.
    pub doorbell_id: u64,
}
