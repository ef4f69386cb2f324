//! One session with a server, as the back end of its agent's queues.

use super::pipeline::Pipeline;
use super::{Links, WindowPool};
use crate::abi::{KernelObject, QueueFeatures};
use crate::link::{Client, RemoteKernel, Session};
use crate::runtime::memory::Mapping;
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::{Link, Part, Uncounted};
use crate::runtime::queue::{Backend, Blueprint, Entry, Queues};
use crate::runtime::services::Service;
use crate::runtime::storage::{Array, Size, Storage};
use crate::runtime::{Priority, Queue, QueueInfo, QueueOptions};
use crate::sync::Mutex;
use crate::{Doorbell, Error, InterceptQueue, Parker, Processor, Result, Rules, Slot, Wait};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How long a queue that closes waits for its dispatches, which a faulty server may never complete.
const DRAIN: Wait = Wait::nanoseconds(1_000_000_000);
/// How long the collector waits for the server before it looks whether the runtime has stopped.
const TURN: Wait = Wait::nanoseconds(50_000_000);
/// How often polls that find no completion ask whether the server lives, which takes system calls.
const CHECK_NS: u64 = 1_000_000;

/// Its client and session borrow from the link's owner, an earlier part of its group, and are never
/// lent for longer than it is. The runtime keeps it for as long as it has queues. The flags are
/// relaxed: they guard no data, and the collector sees them through its parker's fences.
pub(crate) struct Attachment {
    pub(super) links: Link<Links>,
    pub(super) pool: Link<WindowPool>,
    pipeline: Mutex<Pipeline>,
    /// For whoever waits for the server, with the time of the next check in poll mode.
    waiter: Mutex<(Session<'static>, u64)>,
    /// A private copy, so that the server cannot change how much of a kernarg block is read.
    kernels: Array<Option<RemoteKernel>>,
    /// For each slot of the runtime's queue table.
    doorbells: Array<QueueDoorbell>,
    /// Whether a completion is to come. It changes under the pipeline's lock.
    is_busy: AtomicBool,
    has_collector: AtomicBool,
    is_stopped: AtomicBool,
    collector: Parker,
    /// For those who wait until a queue is drained.
    collected: Parker,
}

struct QueueDoorbell {
    index: u32,
    /// The attachment, and `self` in the form that the doorbell signal points at.
    bound: spin::Once<(Uncounted<Attachment>, Uncounted<dyn Doorbell>)>,
}

impl Doorbell for QueueDoorbell {
    fn ring(&self, _index: u64) {
        if let Some((link, _)) = self.bound.get() {
            link.with_pipeline(|it| !it.is_blocked(self.index) && it.forward(link, self.index));
        }
    }
}

impl Attachment {
    /// The packets that its queues take, beside barriers.
    pub const FEATURES: QueueFeatures =
        QueueFeatures::KERNEL_DISPATCH.union(QueueFeatures::AGENT_DISPATCH);

    pub fn size(client: &Client<'_>, queues: u32) -> Size {
        Part::<Self>::SIZE
            + Pipeline::size(client, queues)
            + Size::array::<Option<RemoteKernel>>(client.kernel_count() as usize)
            + Size::array::<QueueDoorbell>(queues as usize)
    }

    pub fn new(
        storage: &mut Storage,
        client: Client<'static>,
        queues: u32,
        links: Link<Links>,
        pool: Link<WindowPool>,
    ) -> Result<Self> {
        let kernel = |index: usize| client.kernel_of(KernelObject(index as u64 + 1)).ok();
        let doorbell =
            |index: usize| QueueDoorbell { index: index as u32, bound: spin::Once::new() };
        Ok(Self {
            links,
            pool,
            kernels: storage.filled(client.kernel_count() as usize, kernel)?,
            doorbells: storage.filled(queues as usize, doorbell)?,
            waiter: Mutex::new((client.session.clone(), 0)),
            pipeline: Mutex::new(Pipeline::new(storage, client, queues)?),
            is_busy: false.into(),
            has_collector: false.into(),
            is_stopped: false.into(),
            collector: Parker::new(),
            collected: Parker::new(),
        })
    }

    pub(super) fn kernel(&self, object: KernelObject) -> Option<&RemoteKernel> {
        self.kernels.get(usize::try_from(object.0.wrapping_sub(1)).ok()?)?.as_ref()
    }

    /// Changes the pipeline, and wakes the collector if that gives it something to wait for.
    fn with_pipeline<R>(&self, change: impl FnOnce(&mut Pipeline) -> R) -> R {
        let mut pipeline = self.pipeline.lock(PLATFORM);
        let (outcome, is_busy) = (change(&mut pipeline), pipeline.awaited().is_some());
        let has_changed = is_busy != self.is_busy();
        if has_changed {
            self.is_busy.store(is_busy, Relaxed);
        }
        drop(pipeline);
        if has_changed && is_busy {
            self.collector.unpark(self.links.signals.hub());
            self.links.signals.services.event_loop.wake();
        }
        outcome
    }

    /// Takes what it can of the queue in slot `index`, if that is this link's.
    pub(super) fn forward(&self, index: u32) -> bool {
        self.with_pipeline(|pipeline| pipeline.forward(self, index))
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    /// Waits for the next completion, and collects all that have come. Returns whether there were
    /// any, or the server has gone. The caller has the waiter's lock.
    fn collect(&self, session: &mut Session<'_>, wait: Option<Wait>) -> bool {
        let Some(sequence) = self.pipeline.lock(PLATFORM).awaited() else { return false };
        let waited = wait.map_or(Err(Error::Timeout), |wait| session.wait_for(sequence, wait));
        let has_news = self.with_pipeline(|pipeline| {
            let has_collected = pipeline.collect(self);
            // A completion that has come but cannot be collected is another session's.
            let is_lost = !has_collected && waited != Err(Error::Timeout);
            if is_lost {
                pipeline.lose_server(self);
            }
            has_collected || is_lost
        });
        self.collected.unpark(self.links.signals.hub());
        has_news
    }

    pub(super) fn poll(&self) -> bool {
        let Some(mut waiter) = self.waiter.try_lock(PLATFORM).filter(|_| self.is_busy()) else {
            return false;
        };
        let ((session, next_check), now) = (&mut *waiter, os::now());
        let is_check_due = now >= *next_check;
        let has_news = self.collect(session, is_check_due.then_some(Wait::NONE.active()));
        if is_check_due || has_news {
            *next_check = now + CHECK_NS;
        }
        has_news
    }

    /// Whether the server has gone, and no queue is left.
    pub(super) fn is_over(&self) -> bool {
        let is_unused = self.pipeline.lock(PLATFORM).has_no_queue();
        // While it is busy the collector has the waiter, and is about to notice a server's end itself.
        is_unused && !self.is_busy() && self.waiter.lock(PLATFORM).0.has_ended()
    }

    /// Returns whether the caller is the first, and so the link's collector.
    pub(super) fn claim_collecting(&self) -> bool {
        !self.has_collector.swap(true, Relaxed)
    }

    pub(super) fn collect_until_stopped(&self) {
        let is_stopped = || self.is_stopped.load(Relaxed);
        while !is_stopped() {
            self.collect(&mut self.waiter.lock(PLATFORM).0, Some(TURN));
            let is_wanted = || self.is_busy() || is_stopped();
            // It cannot time out.
            _ = self.collector.park_until(self.links.signals.hub(), Wait::FOREVER, None, is_wanted);
        }
    }

    pub(super) fn stop_collecting(&self) {
        self.is_stopped.store(true, Relaxed);
        self.collector.unpark(self.links.signals.hub());
    }
}

impl Part<Attachment> {
    pub(super) fn create_queue(
        &self,
        table: &Part<Queues>,
        options: &QueueOptions,
    ) -> Result<Queue> {
        let slots = table.check_size(options.size, InterceptQueue::MIN_SIZE)?;
        self.links.serve(self)?;
        let memory = Mapping::new(table.config.memory, slots * size_of::<Slot>())?;
        let (ring, memory) = (memory.base().cast(), Some(memory));
        let options = &QueueOptions { features: Attachment::FEATURES, ..*options };
        let blueprint =
            Blueprint { backend: self, options, ring, memory, doorbell: None, wrapped: None };
        let rules = Rules { inherit_failures: options.inherit_failures, ..Rules::new(0) };
        let mut connect = |entry: &Entry| {
            // SAFETY: the ring is new, and `release` removes both from the pipeline.
            let (kept, consumer) = unsafe { (Uncounted::new(entry), entry.consumer()) };
            self.pipeline.lock(PLATFORM).add_queue(kept, Processor::new(consumer, rules));
            let doorbell = &self.doorbells[entry.index as usize];
            // SAFETY: an agent keeps an attachment that has queues, and `release` ends the
            // redirection. An `Uncounted` has the layout of a reference.
            let target = unsafe {
                let bind = || (Uncounted::new(&**self), Uncounted::<dyn Doorbell>::new(doorbell));
                &*core::ptr::from_ref(&doorbell.bound.call_once(bind).1).cast()
            };
            entry.queue().doorbell().redirect(Some(target));
            Ok(())
        };
        // SAFETY: the ring is the blueprint's own mapping.
        let entry = unsafe { table.create(blueprint, &mut connect) }?;
        #[cfg(feature = "probe")]
        self.pipeline.lock(PLATFORM).announce(&entry, &self.kernels);
        Ok(Queue::new(entry))
    }

    pub(super) fn find_kernel(&self, name: &[u8]) -> Option<(KernelObject, u32)> {
        let kernel = self.kernels.iter().flatten().find(|kernel| kernel.name() == name)?;
        Some((kernel.object, kernel.argument_bytes))
    }
}

impl Backend for Part<Attachment> {
    fn raise(&self, entry: &Entry, cause: Error) {
        entry.queue().raise(cause);
        self.links.wake_task(entry.index);
    }

    fn stop(&self, entry: &Entry, cause: Error) {
        self.pipeline.lock(PLATFORM).cancel(entry.index);
        // A server that is still at another closed queue's dispatches is not waited for again.
        let wait = if self.pool.has_abandoned() { Wait::NONE } else { DRAIN };
        // After a timeout the dispatches are given up.
        _ = self
            .collected
            .park_until(self.links.signals.hub(), wait, None, || self.is_quiet(entry));
        self.with_pipeline(|pipeline| {
            pipeline.give_up(self, cause, |index| index == entry.index);
            pipeline.forward(self, entry.index);
        });
    }

    fn is_quiet(&self, entry: &Entry) -> bool {
        self.pipeline.lock(PLATFORM).is_drained(entry.index)
    }

    fn start_service(&self, entry: &Entry) {
        // Without a thread the queue is freed with the runtime.
        _ = entry.table.start_service();
    }

    fn release(&self, entry: &Entry) {
        // Without its last queue the attachment may be replaced.
        let _kept = self.share();
        entry.queue().doorbell().redirect(None);
        self.pipeline.lock(PLATFORM).remove_queue(entry.index);
        self.links.set_polled(entry.index, false);
    }

    #[cfg(feature = "stream")]
    fn check_launch(&self, kernel: KernelObject, argument_bytes: usize) -> Result<()> {
        let needed = self.kernel(kernel).ok_or(Error::InvalidKernel)?.argument_bytes as usize;
        if argument_bytes >= needed { Ok(()) } else { Err(Error::InvalidArgument) }
    }

    fn has_agent(&self) -> bool {
        true
    }

    /// Queues take turns, so there is only one priority.
    fn set_priority(&self, _entry: &Entry, priority: Priority) -> Result<()> {
        if priority == Priority::Normal { Ok(()) } else { Err(Error::Unsupported) }
    }

    /// The server is one compute unit.
    fn set_cu_mask(&self, _entry: &Entry, mask: &[u32]) -> Result<()> {
        let has_unit = mask.first().is_none_or(|word| word & 1 != 0);
        if has_unit { Ok(()) } else { Err(Error::InvalidArgument) }
    }

    fn cu_mask(&self, _entry: &Entry, mask: &mut [u32]) -> Result<()> {
        mask.iter_mut().enumerate().for_each(|(index, word)| *word = u32::from(index == 0));
        Ok(())
    }

    fn info(&self, entry: &Entry) -> Result<QueueInfo> {
        Ok(QueueInfo {
            priority: Priority::Normal,
            compute_units: 1,
            doorbell_id: entry.index.into(),
        })
    }
}
