//! Batches of independent dispatches. A ring has one lock, which would otherwise bound how many
//! short dispatches all the workers together can start.
//!
//! A worker runs its batch in order, and any other thread may take from it.

use super::launch::{Launched, Launching};
use super::queue::{Consumer, CpuQueue};
use super::{Executor, Job, Worker};
use crate::abi::KernelObject;
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::sync::{SpinLock, with_spin_lock};

/// Without an OS there are few cores, and little memory.
const CAPACITY: usize = if cfg!(any(target_os = "none", loom)) { 1 } else { 15 };

pub(super) struct Batch<K> {
    /// Lets other threads pass an empty batch without locking it.
    len: AtomicU32,
    /// Dispatches of one queue, the oldest first.
    jobs: SpinLock<[Option<Job<K>>; CAPACITY]>,
}

impl<K> Batch<K> {
    pub fn new() -> Self {
        Self { len: AtomicU32::new(0), jobs: SpinLock::new([const { None }; _]) }
    }
}

impl<'a, E: Executor> Worker<'a, E> {
    #[inline]
    fn own_batch(&self) -> Option<&'a Batch<E::Kernel>> {
        self.scheduler.batches.get(self.number as usize).map(|batch| &batch.0)
    }

    #[inline]
    pub(super) fn has_batch(&self) -> bool {
        self.own_batch().is_some_and(|batch| batch.len.load(Relaxed) != 0)
    }

    /// Launches more dispatches of one workgroup, if the ring has enough for the other workers too.
    #[inline(never)]
    pub(super) fn fill_batch(&self, queue: (u32, &'a CpuQueue), consumer: &mut Consumer) {
        let backlog = CAPACITY as u32 + self.scheduler.settings.workers;
        let is_deep = backlog < consumer.queue().ring().size()
            && !consumer.header_ahead(backlog).is_invalid();
        let Some(batch) = self.own_batch().filter(|_| is_deep && !self.has_batch()) else { return };
        with_spin_lock(&batch.jobs, self.scheduler.platform, |jobs| {
            let (mut len, mut launched) = (0, None);
            for place in jobs {
                self.poll(queue, consumer, Launching::Singles, &mut launched);
                let Some(Launched::Alone(job)) = launched.take() else { break };
                (*place, len) = (Some(job), len + 1);
            }
            batch.len.store(len, Relaxed);
        });
    }

    /// Takes a dispatch of queue `index` whose kernel `is_meant`: from this worker's own batch if
    /// it has one, or else from any.
    #[inline(never)]
    pub(super) fn take_batched(
        &self,
        index: u32,
        is_meant: &dyn Fn(KernelObject) -> bool,
    ) -> Option<Job<E::Kernel>> {
        let others = self.scheduler.batches.iter().map(|batch| &batch.0);
        let batches = self.own_batch().into_iter().chain(others);
        batches.filter(|batch| batch.len.load(Relaxed) != 0).find_map(|batch| {
            with_spin_lock(&batch.jobs, self.scheduler.platform, |jobs| {
                let is_meant = |job: &mut Job<_>| job.index == index && is_meant(job.kernel);
                let job = jobs.iter_mut().find_map(|place| place.take_if(is_meant))?;
                batch.len.store(batch.len.load(Relaxed) - 1, Relaxed);
                Some(job)
            })
        })
    }

    /// Runs a dispatch of the queue from some worker's batch, and returns whether there was one.
    #[inline(never)]
    pub(super) fn run_batched(&self, index: u32, queue: &CpuQueue) -> bool {
        let job = self.take_batched(index, &|kernel| self.executor.accepts(kernel));
        let Some(job) = &job else { return false };
        self.begin_work(index, queue, 0, false);
        self.run_alone(queue, job);
        true
    }
}
