//! The CPU agent's queues, as the rest of the runtime sees them.

use super::scheduler::Traits;
use super::{Cpu, Running};
use crate::runtime::queue::{Backend, Blueprint, Entry};
use crate::runtime::{Priority, Queue, QueueInfo, QueueOptions, Runtime};
use crate::runtime::{context, memory::Mapping, part::Part};
use crate::sync::poll_until;
use crate::{Error, InterceptQueue, Result, Rules, Slot};

impl Backend for Part<Cpu> {
    fn raise(&self, entry: &Entry, cause: Error) {
        self.scheduler.queue(entry.index).inspect(|it| it.set_trait(Traits::HALTED, true));
        entry.queue.raise(cause);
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
        Running::holds_up(&entry.queue) || Running::is_being_stopped()
    }

    fn is_quiet(&self, entry: &Entry) -> bool {
        self.closer().drain(entry.index, entry.queue.fault().unwrap_or(Error::Closed))
    }

    fn start_service(&self, entry: &Entry) {
        _ = entry.table.start_service();
    }

    fn release(&self, entry: &Entry) {
        poll_until(self.hub().platform(), || self.is_quiet(entry));
        self.scheduler.remove(entry.index);
        self.scopes.release_orphans(entry.index, &|_, _| true);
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

impl Runtime {
    /// Creates a queue on the CPU agent, with the default options.
    pub fn queue(&self) -> Result<Queue> {
        let size = QueueOptions::new().size.min(self.config().max_queue_size);
        self.queue_with(&QueueOptions::with_size(1 << size.max(1).ilog2()))
    }

    /// Creates a queue on the CPU agent, with room for at least four packets. The first one
    /// starts the agent's threads.
    pub fn queue_with(&self, options: &QueueOptions) -> Result<Queue> {
        let state = self.state.get();
        let slots = state.queues.check_size(options.size, InterceptQueue::MIN_SIZE)?;
        state.cpu.start()?;
        let memory = Mapping::new(state.config.memory, slots * size_of::<Slot>())?;
        let ring = memory.base().cast();
        let blueprint = Blueprint {
            // SAFETY: the agent is a later part than the queue table, whose drop calls no backend.
            backend: unsafe { &*core::ptr::from_ref::<Part<Cpu>>(&state.cpu) },
            options,
            ring,
            memory: Some(memory),
            doorbell: None,
            wrapped: None,
        };
        let mut rules = Rules::new(state.config.group_bytes);
        (rules.inherit_failures, rules.max_workgroup_size) =
            (options.inherit_failures, options.max_workgroup_size);
        let mut connect = |entry: &'static Entry| {
            #[cfg(feature = "stream")]
            state.cpu.meter(entry.index).map(|meter| meter.switch(false));
            let (scheduler, hook) = (&state.cpu.scheduler, options.dispatch_hook);
            // SAFETY: the queue is new and its slot is reserved. `release` removes it before it goes.
            unsafe {
                scheduler.add(
                    &state.cpu.closer().executor,
                    (entry.index, core::ptr::NonNull::from(entry).cast()),
                    &entry.queue,
                    rules,
                    hook,
                )
            }
        };
        // SAFETY: the ring is the blueprint's own mapping.
        unsafe { state.queues.create(blueprint, &mut connect) }.map(Queue::new)
    }
}
