//! The CPU agent's scheduler: which thread runs which packet, and who sleeps meanwhile.
//!
//! A queue is *active* while workers poll it, and its doorbell is then a plain store. With nothing
//! to do it is *parked*: it watches its doorbell, or the signals of the barrier that blocks it, and
//! the write that answers activates it again. So idle queues cost nothing.
//!
//! One worker *owns* an active queue and polls its ring. It runs a dispatch of one workgroup
//! itself, and lists a larger one in the dispatch table, where every worker has a share of it.
//! Other workers take the ring over if its owner stays away. If it holds many independent dispatches,
//! each worker takes a batch of them.
//!
//! What a kernel is, and how it is called, is the [`Executor`]'s business.

mod batch;
mod job;
mod launch;
mod park;
mod pool;
mod queue;
mod run;
mod set;
mod shuffle;
mod table;
mod visit;
mod worker;

pub use job::Job;
pub use queue::{CpuQueue, Traits};
pub use shuffle::Random;
pub use worker::{Role, Worker};

use crate::abi::{KernelObject, Packet};
use crate::atomic::{AtomicU32, Ordering::*};
use crate::host::CacheLine;
use crate::runtime::storage::{Array, Size, Storage, Zeroable};
use crate::sync::poll_until;
use crate::{Error, Platform, Queue, Result, Rules, Signal, Signals};
use batch::Batch;
use core::ops::Range;
use core::ptr::NonNull;
use pool::Pool;
use queue::{ConsumerGuard, NOBODY};
use set::QueueSet;
use table::DispatchTable;

/// Low, normal and high.
const PRIORITIES: usize = 3;
const NORMAL_PRIORITY: u32 = 1;
/// The most shares of one dispatch. Further workers use the same ones.
const MAX_SHARES: u32 = 64;
/// How many dispatches of a queue the reordering mode mixes, or a hook has under way.
const MAX_UNLISTED: u32 = 64;

// SAFETY: it holds only a `T` and padding.
unsafe impl<T: Zeroable> Zeroable for CacheLine<T> {}

/// How far a call of a kernel has got with its dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has done its part.
    Done,
    /// There is more to do. Other queues are served, and then every part is called again.
    Again,
}

/// One thread's means of running dispatches.
pub trait Executor {
    /// A counted reference to a kernel.
    type Kernel: Copy + Send + Sync + 'static;
    type Signals: Signals;

    fn signals(&self) -> &Self::Signals;

    /// Whether this thread may run the kernel.
    fn accepts(&self, kernel: KernelObject) -> bool;

    /// Keeps a kernel until its job completes. [`Error::Cancelled`] skips the dispatch, and any
    /// other error faults the queue.
    fn retain(&self, kernel: KernelObject) -> Result<Self::Kernel>;

    /// How many calls of a hook may overlap for one dispatch.
    fn hook_parts(&self, _job: &Job<Self::Kernel>) -> u32 {
        1
    }

    /// Runs some workgroups of a job, which is in `slot` of the dispatch table if others share it.
    /// An error ends the job.
    fn run(
        &self,
        job: &Job<Self::Kernel>,
        slot: Option<u32>,
        workgroups: Range<u64>,
    ) -> Result<Progress>;

    /// Lets go of a job that runs no more, and completes or fails its signal.
    fn complete(&self, job: &Job<Self::Kernel>, failure: Option<Error>);

    /// Lets go of whatever it has kept for the next job, which may be long in coming.
    fn rest(&self) {}

    /// Moves the thread to a compute unit's core, or with `None` back to all cores.
    fn bind(&self, _unit: Option<u32>) {}

    /// Has the next write to one of `signals` [activate](Scheduler::activate) the queue that was added
    /// with `entry`. Returns whether that is sure to happen.
    fn watch(&self, entry: NonNull<()>, signals: &mut dyn Iterator<Item = &Signal>) -> bool;

    /// Logs the fault that packet `id` is about to cause.
    fn report_fault(&self, _queue: &Queue<'_>, _id: u64, _packet: &Packet, _cause: Error) {}

    /// As [`crate::Agent::began`].
    fn began(&self, _queue: &Queue<'_>, _id: u64, _packet: &Packet) {}

    /// As [`crate::Agent::ended`].
    fn ended(&self, _queue: &Queue<'_>, _id: u64, _failure: Option<Error>) {}
}

/// How a [`Scheduler`] is sized and run.
#[derive(Clone, Copy)]
pub struct Settings {
    pub queues: u32,
    pub workers: u32,
    pub spare_workers: u32,
    /// How long an idle worker may stay awake, in nanoseconds.
    pub spin: u64,
    pub reorder_seed: Option<u64>,
}

impl Settings {
    fn threads(&self) -> u32 {
        self.workers + self.spare_workers
    }

    /// A dispatch that finds no slot is run by its launcher alone.
    fn slots(&self) -> u32 {
        self.workers + self.threads() + self.reorder_seed.map_or(0, |_| MAX_UNLISTED)
    }

    fn shares(&self) -> u32 {
        if self.reorder_seed.is_some() { 1 } else { self.workers.min(MAX_SHARES) }
    }

    fn mask_words(&self) -> usize {
        self.workers.div_ceil(u32::BITS) as usize
    }
}

pub struct Scheduler<K: 'static> {
    pub settings: Settings,
    platform: &'static dyn Platform,
    queues: Array<CpuQueue>,
    /// Each queue's CU mask, which applies while it is [`Traits::MASKED`].
    masks: Array<AtomicU32>,
    /// The active queues of each priority.
    active: [QueueSet; PRIORITIES],
    table: DispatchTable<Job<K>>,
    /// One for each regular worker.
    batches: Array<CacheLine<Batch<K>>>,
    /// 1 once the threads are to end.
    stopping: AtomicU32,
    pool: Pool,
    /// How many threads are in a kernel's wait, which is how many spare workers may run.
    waiting: CacheLine<AtomicU32>,
}

impl<K: 'static> Scheduler<K> {
    pub fn size(settings: &Settings) -> Size {
        let (queues, set) = (settings.queues as usize, QueueSet::size(settings.queues));
        Size::array::<CpuQueue>(queues)
            + Size::array::<AtomicU32>(queues.saturating_mul(settings.mask_words()))
            + (set + set + set)
            + DispatchTable::<Job<K>>::size(settings.slots(), settings.shares())
            + Size::array::<CacheLine<Batch<K>>>(settings.workers as usize)
            + Pool::size(settings.threads())
    }

    pub fn new(
        storage: &mut Storage,
        settings: Settings,
        platform: &'static dyn Platform,
    ) -> Result<Self> {
        let queues = settings.queues as usize;
        let [low, normal, high] = [(); _].map(|()| QueueSet::new(storage, settings.queues));
        Ok(Self {
            settings,
            platform,
            queues: storage.zeroed(queues)?,
            masks: storage.zeroed(queues.saturating_mul(settings.mask_words()))?,
            active: [low?, normal?, high?],
            table: DispatchTable::new(storage, settings.slots(), settings.shares())?,
            batches: storage.filled(settings.workers as usize, |_| CacheLine(Batch::new()))?,
            stopping: AtomicU32::new(0),
            pool: Pool::new(storage, settings.threads(), platform)?,
            waiting: CacheLine(AtomicU32::new(0)),
        })
    }

    #[inline]
    pub fn queue(&self, index: u32) -> Option<&CpuQueue> {
        self.queues.get(index as usize)
    }

    /// Starts serving an empty queue as number `index`.
    ///
    /// # Safety
    /// The number is unused and the caller's. The queue has no other consumer, and lives until
    /// [`Scheduler::remove`].
    pub unsafe fn add(
        &self,
        executor: &impl Executor,
        (index, entry): (u32, NonNull<()>),
        queue: &Queue<'_>,
        rules: Rules,
        hook: Option<KernelObject>,
    ) -> Result<()> {
        let place = self.queue(index).ok_or(Error::TooManyQueues)?;
        place.shared.priority.store(NORMAL_PRIORITY, Relaxed);
        place.set_trait(Traits::all(), false);
        place.set_trait(Traits::HOOKED, hook.is_some());
        // SAFETY: the caller gives this place the ring, and keeps the queue until it is vacated.
        unsafe { place.occupy(queue, rules, hook, entry) };
        // Shows from the start that this consumer need not be polled.
        queue.wake_producers();
        // Nothing has been submitted yet, so this needs no fence.
        queue.doorbell().set_fenced(true);
        if !executor.watch(entry, &mut [queue.doorbell()].into_iter()) {
            self.activate(index);
        }
        Ok(())
    }

    /// Stops serving a queue that has faulted and has nothing running.
    pub fn remove(&self, index: u32) {
        if let Some((place, consumer)) = self.queue(index).zip(self.lock(index)) {
            place.set_trait(Traits::REMOVED, true);
            consumer.queue().doorbell().set_fenced(false);
            consumer.vacate();
        }
    }

    /// Waits for the consumer of a queue, if there is one.
    fn lock(&self, index: u32) -> Option<ConsumerGuard<'_>> {
        let (queue, mut consumer) = (self.queue(index)?, None);
        poll_until(self.platform, || {
            consumer = queue.try_lock();
            consumer.is_some() || queue.is_vacant()
        });
        consumer
    }

    /// Shows `inspect` the queue at `index`, if there is one.
    pub fn inspect(&self, index: u32, inspect: &dyn Fn(&Queue<'_>) -> Option<u64>) -> Option<u64> {
        inspect(self.lock(index)?.queue())
    }

    pub fn active_queues(&self) -> impl Iterator<Item = u32> {
        self.active.iter().flat_map(|set| set.iter_from(0))
    }

    /// Has workers poll a queue. Takes no lock.
    pub fn activate(&self, index: u32) {
        let Some(queue) = self.queue(index) else { return };
        if self.active.get(queue.priority() as usize).is_some_and(|set| set.insert(index)) {
            // A worker that became the owner just as another parked the queue may be asleep by
            // now, and nobody else would park the queue again.
            queue.set_owner(NOBODY);
            self.pool.announce();
        }
    }

    fn deactivate(&self, index: u32, priority: usize) {
        if self.active.get(priority).is_some_and(|set| set.remove(index)) {
            self.pool.announce();
        }
    }

    #[inline]
    fn is_only_active(&self, index: u32) -> bool {
        !self.active.iter().any(|set| set.has_other_than(index))
    }

    /// A checksum of the active queues of `priority`, if none of a higher priority is active.
    #[inline(always)]
    fn foremost(&self, priority: usize) -> Option<u32> {
        let (own, higher) = self.active.get(priority..)?.split_first()?;
        higher.iter().all(QueueSet::is_empty).then(|| own.checksum())
    }

    pub fn has_active_queue(&self) -> bool {
        !self.active.iter().all(QueueSet::is_empty)
    }

    /// Workers move an active queue to its new set when they next visit it.
    pub fn set_priority(&self, index: u32, priority: u32) {
        if let Some(queue) = self.queue(index) {
            queue.shared.priority.store(priority.min(PRIORITIES as u32 - 1), Relaxed);
        }
    }

    fn mask(&self, index: u32) -> &[AtomicU32] {
        let words = self.settings.mask_words();
        self.masks.chunks(words).nth(index as usize).unwrap_or_default()
    }

    /// Word `word` of the mask that has every worker's bit.
    fn all_units(&self, word: usize) -> u32 {
        let units = (self.settings.workers as usize).saturating_sub(word.saturating_mul(32));
        u32::MAX.checked_shr(32 - units.min(32) as u32).unwrap_or(0)
    }

    /// An empty mask allows every worker. One that allows none is refused.
    pub fn set_cu_mask(&self, index: u32, mask: &[u32]) -> Result<()> {
        let word = |place: usize| mask.get(place).map_or(0, |word| word & self.all_units(place));
        if !mask.is_empty() && (0..mask.len()).all(|place| word(place) == 0) {
            return Err(Error::InvalidArgument);
        }
        // Two callers at once could otherwise leave a mask that allows nobody.
        let (queue, consumer) =
            self.queue(index).zip(self.lock(index)).ok_or(Error::InvalidQueue)?;
        if !mask.is_empty() {
            (0..).zip(self.mask(index)).for_each(|(place, bits)| bits.store(word(place), Relaxed));
        }
        queue.set_trait(Traits::MASKED, !mask.is_empty());
        drop(consumer);
        self.wake_allowed(index, queue, queue.running().min(1));
        Ok(())
    }

    pub fn cu_mask(&self, index: u32, mask: &mut [u32]) {
        let is_masked = self.queue(index).is_some_and(|it| it.traits().contains(Traits::MASKED));
        let words = if is_masked { self.mask(index) } else { &[] };
        for (place, word) in mask.iter_mut().enumerate() {
            *word = words.get(place).map_or(self.all_units(place), |bits| bits.load(Relaxed));
        }
    }

    /// Whether compute unit `unit` may run the queue's kernels.
    #[inline]
    fn allows(&self, index: u32, queue: &CpuQueue, unit: u32) -> bool {
        let has_bit = |word: &AtomicU32| word.load(Relaxed) >> (unit % 32) & 1 != 0;
        !queue.traits().contains(Traits::MASKED)
            || self.mask(index).get(unit as usize / 32).is_some_and(has_bit)
    }

    /// Wakes up to `count` of the workers that may run the queue's kernels.
    fn wake_allowed(&self, index: u32, queue: &CpuQueue, count: u32) {
        self.pool.wake(count, &|worker| self.allows(index, queue, worker));
    }

    /// Counts a workgroup of the dispatch in `slot` into or out of a wait.
    pub fn set_waiting(&self, slot: u32, is_waiting: bool) {
        self.table.set_waiting(slot, is_waiting);
    }

    /// Counts a thread into a kernel's wait, and wakes the spare worker that may now run. Returns
    /// how many spare workers are needed in all.
    pub fn begin_wait(&self) -> u32 {
        let spare = self.waiting.fetch_add(1, Relaxed);
        self.pool.wake_spare(self.settings.workers + spare);
        spare + 1
    }

    /// Undoes [`Scheduler::begin_wait`].
    pub fn end_wait(&self) {
        self.waiting.fetch_sub(1, Relaxed);
    }

    /// How many threads are in a kernel's wait.
    pub fn waiting(&self) -> u32 {
        self.waiting.load(Relaxed)
    }

    /// Makes [`Worker::run_until_stopped`] and [`Worker::monitor_until_stopped`] return.
    pub fn stop(&self) {
        self.stopping.store(1, Relaxed);
        self.pool.wake_all();
    }

    #[inline]
    fn is_stopping(&self) -> bool {
        // Relaxed: sleepers see it through their wake-up's fences, and it guards no data.
        self.stopping.load(Relaxed) != 0
    }
}
