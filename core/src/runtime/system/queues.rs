//! Queues that belong to an agent, and soft queues in a pool's memory.

use super::{Agent, Event, GRANULE, Pool, System};
use crate::abi::{HsaQueue, Packet, QueueType};
use crate::runtime::topology::dispatch;
use crate::runtime::{Queue, QueueOptions, Signal};
use crate::{Error, Result};
use core::ptr::{NonNull, with_exposed_provenance_mut};

// A queue's tag is its agent's index, or the address of the ring that was allocated for it.

impl System {
    /// Creates a queue on `agent`. A ring smaller than the agent's smallest is enlarged. The
    /// options' tag is ignored.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] unless the size is a power of two within the agent's limit;
    /// [`Error::Unsupported`] if the agent has no queue of this type; [`Error::TooManyQueues`],
    /// [`Error::TooManyRingBytes`], [`Error::OutOfMemory`] or [`Error::NoThread`].
    pub fn create_queue(&self, agent: &Agent, options: &QueueOptions) -> Result<Queue> {
        self.check_agent(agent)?;
        let info = agent.info();
        if !options.size.is_power_of_two() {
            return Err(Error::InvalidSize);
        }
        if info.features == 0
            || (options.queue_type == QueueType::Cooperative && !info.cooperative_queues)
        {
            return Err(Error::Unsupported);
        }
        if options.size > info.max_queue_size {
            return Err(Error::InvalidSize);
        }
        let options = QueueOptions {
            size: options.size.max(info.min_queue_size),
            tag: agent.index().into(),
            ..*options
        };
        dispatch!(agent, create_queue(&self.runtime.parts.queues, &options))
    }

    /// Creates a queue for a runtime's own work rather than the program's. If anybody
    /// [listens](System::listen), it is an intercept queue and they are told.
    ///
    /// # Errors
    /// As for [`System::create_queue`].
    pub fn create_own_queue(&self, agent: &Agent, options: &QueueOptions) -> Result<Queue> {
        let queue = self.create_queue(agent, options)?;
        if !self.topology().has_listeners() {
            return Ok(queue);
        }
        self.runtime.intercept(queue).inspect(|queue| self.report(agent, Event::OwnQueue(queue)))
    }

    /// The agent on which [`System::create_queue`] made a queue.
    pub fn agent_of(&self, queue: &Queue) -> Option<&Agent> {
        self.agent(u8::try_from(queue.tag()).ok().filter(|&index| index != 0)?)
    }

    /// Creates a soft queue whose ring is in `pool`, and which is known only by its address, as
    /// in C. It lives until [`System::destroy_queue`].
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if the host cannot reach the pool; [`Error::InvalidSize`];
    /// [`Error::TooManyQueues`]; or those of [`System::allocate`].
    pub fn create_soft_queue(
        &self,
        pool: Pool<'_>,
        options: &QueueOptions,
        doorbell: &Signal,
    ) -> Result<*const HsaQueue> {
        if !self.own_pool(pool)?.info.host_accessible {
            return Err(Error::InvalidAllocation);
        }
        let slots = self.runtime.parts.queues.check_size(options.size, 1)?;
        let address = self.allocate(pool, slots * size_of::<Packet>(), false)?;
        let ring = NonNull::new(with_exposed_provenance_mut(address)).ok_or(Error::OutOfMemory)?;
        let options = QueueOptions { tag: address as u64, ..*options };
        // SAFETY: the allocation is the ring's alone, and is freed only when it has no queue.
        unsafe {
            let queue = self.runtime.soft_queue_in(&options, doorbell, ring);
            queue.map(Queue::into_raw).inspect_err(|_| _ = self.free(address))
        }
    }

    /// As [`Runtime::destroy_queue`](crate::runtime::Runtime::destroy_queue), and frees a soft queue's ring.
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] if the address is stale or made up.
    ///
    /// # Safety
    /// As for that function. A soft queue came from [`System::create_soft_queue`], and nothing
    /// uses its ring any more.
    pub unsafe fn destroy_queue(&self, queue: *const HsaQueue) -> Result<()> {
        // SAFETY: the address ends one `into_raw`, and nothing uses a soft queue's ring any more.
        unsafe {
            let tag = self.runtime.queue_from_raw(queue)?.tag() as usize;
            self.runtime.destroy_queue(queue)?;
            if tag >= GRANULE { self.free(tag) } else { Ok(()) }
        }
    }
}
