//! The CPU agent's queues, as the rest of the runtime sees them.

use super::scheduler::Traits;
use super::{Cpu, Running};
use crate::atomic::Ordering::Relaxed;
use crate::runtime::agent::AgentOps;
use crate::runtime::queue::{Backend, Blueprint, Entry, Queues};
use crate::runtime::{Priority, Queue, QueueInfo, QueueOptions};
use crate::runtime::{context, memory::Mapping, part::Part};
use crate::sync::poll_until;
use crate::{Error, InterceptQueue, Result, Rules, Slot};
use core::ptr::{self, NonNull};

impl AgentOps for Part<Cpu> {
    fn create_queue(&self, table: &Part<Queues>, options: &QueueOptions) -> Result<Queue> {
        self.create_queue(table, options)
    }
}

impl Backend for Part<Cpu> {
    fn raise(&self, entry: &Entry, cause: Error) {
        self.scheduler.queue(entry.index).inspect(|it| it.set_trait(Traits::HALTED, true));
        entry.queue().raise(cause);
        self.scheduler.activate(entry.index);
    }

    fn stop(&self, entry: &Entry, _cause: Error) {
        let is_over = || self.is_quiet(entry) || self.is_calling(entry);
        if !is_over() {
            // The queue's kernels may need the worker that the caller is.
            context::set_waiting(true);
            poll_until(self.hub().platform(), is_over);
            context::set_waiting(false);
        }
    }

    /// A kernel that is being stopped must not wait either: two may be closing each other's queues.
    fn is_calling(&self, entry: &Entry) -> bool {
        Running::holds_up(entry.queue()) || Running::is_being_stopped()
    }

    fn is_quiet(&self, entry: &Entry) -> bool {
        self.closer().drain(entry.index, entry.queue().fault().unwrap_or(Error::Closed))
    }

    fn start_service(&self, entry: &Entry) {
        _ = entry.table.start_service();
    }

    fn release(&self, entry: &Entry) {
        poll_until(self.hub().platform(), || self.is_quiet(entry));
        self.scheduler.remove(entry.index);
        self.scopes.release_orphans(entry.index, &|_, _| true);
    }

    fn awaits_program(&self, entry: &Entry) -> bool {
        self.scheduler.queue(entry.index).is_some_and(|it| it.program_waits().load(Relaxed) > 0)
    }

    fn has_agent(&self) -> bool {
        true
    }

    fn runs_native_kernels(&self, entry: &Entry) -> bool {
        self.scheduler.queue(entry.index).is_some_and(|it| !it.traits().contains(Traits::HOOKED))
    }

    fn set_priority(&self, entry: &Entry, priority: Priority) -> Result<()> {
        self.scheduler.set_priority(entry.index, priority as u32);
        Ok(())
    }

    fn set_cu_mask(&self, entry: &Entry, mask: &[u32]) -> Result<()> {
        self.scheduler.set_cu_mask(entry.index, mask)
    }

    fn cu_mask(&self, entry: &Entry, mask: &mut [u32]) -> Result<()> {
        self.scheduler.cu_mask(entry.index, mask);
        Ok(())
    }

    fn info(&self, entry: &Entry) -> Result<QueueInfo> {
        let priority = match self.scheduler.queue(entry.index).map(|it| it.priority()) {
            Some(0) => Priority::Low,
            Some(2) => Priority::High,
            _ => Priority::Normal,
        };
        Ok(QueueInfo {
            priority,
            compute_units: self.worker_count(),
            doorbell_id: u64::from(entry.index),
        })
    }
}

impl Cpu {
    /// The CPU agent that consumes a queue, unless the queue has a hook.
    #[inline]
    pub fn running_closures_of(entry: &Entry) -> Option<&Part<Self>> {
        // SAFETY: only this backend runs native kernels.
        let cpu = || unsafe { &*ptr::from_ref(&*entry.backend).cast() };
        entry.backend.runs_native_kernels(entry).then(cpu)
    }
}

impl Part<Cpu> {
    /// Creates a queue with one handle.
    pub fn create_queue(&self, queues: &Part<Queues>, options: &QueueOptions) -> Result<Queue> {
        let slots = queues.check_size(options.size, InterceptQueue::MIN_SIZE)?;
        self.start()?;
        let memory = Mapping::new(queues.config.memory, slots * size_of::<Slot>())?;
        let (ring, memory) = (memory.base().cast(), Some(memory));
        let blueprint =
            Blueprint { backend: self, options, ring, memory, doorbell: None, wrapped: None };
        let mut rules = Rules::new(self.group_bytes);
        (rules.inherit_failures, rules.max_workgroup_size) =
            (options.inherit_failures, options.max_workgroup_size);
        let mut connect = |entry: &Entry| {
            #[cfg(feature = "stream")]
            self.meter(entry.index).map(|meter| meter.switch(false));
            let (runner, place) =
                (self.closer().executor, (entry.index, NonNull::from(entry).cast()));
            // SAFETY: the queue is new and its slot is reserved. `release` removes it before it goes.
            unsafe {
                self.scheduler.add(&runner, place, entry.queue(), rules, options.dispatch_hook)
            }
        };
        // SAFETY: the ring is the blueprint's own mapping.
        unsafe { queues.create(blueprint, &mut connect) }.map(Queue::new)
    }
}
