//! A link's place among the agents. When its server has gone and comes back, it keeps that place.

use super::Attachment;
use crate::Result;
use crate::abi::KernelObject;
use crate::runtime::agent::AgentOps;
use crate::runtime::memory::{AllocationFlags, Allocations, Record};
use crate::runtime::os::PLATFORM;
use crate::runtime::part::{Part, Shared};
use crate::runtime::queue::Queues;
use crate::runtime::{Queue, QueueOptions};
use crate::sync::Mutex;

/// The lock is held while a queue is made, so that an attachment that has queues is never replaced.
pub(crate) struct LinkAgent(Mutex<Shared<Attachment>>);

impl LinkAgent {
    pub fn new(link: Shared<Attachment>) -> Self {
        Self(Mutex::new(link))
    }

    /// Goes over to `link` if the last server has gone and has no queue left. Returns whether it did.
    pub fn succeed(&self, link: &Part<Attachment>) -> Result<bool> {
        let mut current = self.0.lock(PLATFORM);
        if !current.is_over() {
            return Ok(false);
        }
        link.links.replace(&current, link)?;
        let last = core::mem::replace(&mut *current, link.share());
        // The last link's owner is the program's, so it is dropped outside the lock.
        drop((current, last));
        Ok(true)
    }
}

impl AgentOps for LinkAgent {
    fn create_queue(&self, table: &Part<Queues>, options: &QueueOptions) -> Result<Queue> {
        self.0.lock(PLATFORM).create_queue(table, options)
    }

    fn find_kernel(&self, name: &[u8]) -> Option<(KernelObject, u32)> {
        self.0.lock(PLATFORM).find_kernel(name)
    }

    fn allocate(
        &self,
        table: &Allocations,
        record: Record,
        size: usize,
        _flags: AllocationFlags,
    ) -> Result<usize> {
        let pool = self.0.lock(PLATFORM).pool.share();
        table.allocate(size, record, None, &|len| pool.create_buffer(record.class, len))
    }
}
