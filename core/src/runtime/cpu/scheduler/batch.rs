//! Batches of independent dispatches. A ring has one lock, which would otherwise bound how many
//! short dispatches all the workers together can start.
//!
//! A worker runs its batch in order, and any other thread may take from it.

use super::launch::{Launched, Launching};
use super::queue::{Consumer, CpuQueue};
use super::{Executor, Record, Worker};
use crate::abi::KernelObject;
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::sync::{SpinLock, with_spin_lock};
use heapless::Vec;

/// Without an OS there are few cores, and little memory.
const CAPACITY: usize = if cfg!(any(target_os = "none", loom)) { 1 } else { 15 };

pub(super) struct Batch<J> {
    /// Lets other threads pass an empty batch without locking it.
    len: AtomicU32,
    /// Dispatches of one queue, the oldest last.
    records: SpinLock<Vec<Record<J>, CAPACITY>>,
}

impl<J> Batch<J> {
    pub fn new() -> Self {
        Self { len: AtomicU32::new(0), records: SpinLock::new(Vec::new()) }
    }
}

impl<'a, E: Executor> Worker<'a, E> {
    #[inline]
    fn own_batch(&self) -> Option<&'a Batch<E::Job>> {
        self.scheduler.batches.get(self.number as usize).map(|batch| &batch.0)
    }

    #[inline]
    pub(super) fn has_batch(&self) -> bool {
        self.own_batch().is_some_and(|batch| batch.len.load(Relaxed) != 0)
    }

    /// Launches more dispatches of one workgroup, if the ring has enough for the other workers too.
    #[inline(never)]
    pub(super) fn fill_batch(&self, queue: (u32, &'a CpuQueue), consumer: &mut Consumer) {
        let (ring, next) = (consumer.queue().ring(), consumer.processor.consumer().next_id());
        let backlog = CAPACITY as u32 + self.scheduler.settings.workers;
        let is_deep =
            backlog < ring.size() && !ring.header_at(next + u64::from(backlog)).is_invalid();
        let Some(batch) = self.own_batch().filter(|_| is_deep && !self.has_batch()) else { return };
        with_spin_lock(&batch.records, self.scheduler.platform, |records| {
            let mut launched = None;
            while !records.is_full() {
                self.poll(queue, consumer, Launching::Singles, &mut launched);
                let Some(Launched::Alone(record)) = launched.take() else { break };
                let _ = records.push(record);
            }
            records.reverse();
            batch.len.store(records.len() as u32, Relaxed);
        });
    }

    /// Takes a dispatch of queue `index` whose kernel `is_meant`: from this worker's own batch if
    /// it has one, or else from any.
    #[inline(never)]
    pub(super) fn take_batched(
        &self,
        index: u32,
        is_meant: &dyn Fn(KernelObject) -> bool,
    ) -> Option<Record<E::Job>> {
        let others = self.scheduler.batches.iter().map(|batch| &batch.0);
        let batches = self.own_batch().into_iter().chain(others);
        batches.filter(|batch| batch.len.load(Relaxed) != 0).find_map(|batch| {
            with_spin_lock(&batch.records, self.scheduler.platform, |records| {
                let place =
                    records.iter().rposition(|it| it.queue == index && is_meant(it.kernel))?;
                batch.len.store(records.len() as u32 - 1, Relaxed);
                Some(records.remove(place))
            })
        })
    }
}
