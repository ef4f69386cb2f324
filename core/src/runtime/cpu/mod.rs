//! The CPU agent: a pool of workers that runs the packet processor and native kernels.
//!
//! A doorbell activates its queue in the [`scheduler`], a worker launches the packet as a
//! [`Job`](scheduler::Job), and its [`Runner`] calls the kernel and completes the signal.

mod backend;
mod deadlock;
mod kernel;
#[cfg(feature = "stream")]
mod meter;
mod runner;
mod running;
#[cfg(feature = "sampling")]
mod sampler;
mod scheduler;
mod store;
mod workgroup;

pub use kernel::KernelFn;
pub(crate) use kernel::{Hook, Registration, Tag};
#[cfg(feature = "stream")]
pub use meter::Counters;
pub(crate) use running::Running;
#[cfg(feature = "sampling")]
pub use sampler::Position;
#[cfg(feature = "probe")]
pub(crate) use sampler::WorkerSamples;
#[cfg(feature = "sampling")]
pub(crate) use sampler::{CpuSampler, Sink, Subject};
pub use scheduler::Progress;
pub(crate) use store::{ScopeSlot, Store};
pub use workgroup::Workgroup;

use crate::abi::KernelObject;
use crate::atomic::{AtomicU32, Ordering::*};
use crate::runtime::Config;
use crate::runtime::event_loop::Idle;
use crate::runtime::memory::{PAGE, PageAligned};
use crate::runtime::os;
use crate::runtime::part::{Link, Part};
use crate::runtime::services::{Run, Service, ServiceKind, Services};
use crate::runtime::signal::SignalSlab;
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Array, Size, Storage};
use crate::sync::{Mutex, poll_until};
use crate::{Error, Hub, Result, log};
use core::cell::{Cell, UnsafeCell};
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr;
use kernel::Registry;
use runner::{Accepts, Retained, Runner};
use scheduler::{Random, Role, Scheduler, Settings, Worker};
use store::Scopes;

/// A page of group memory or of a scope's closures.
type Page = UnsafeCell<MaybeUninit<PageAligned<[u8; PAGE]>>>;

/// Values of [`Cpu::users`].
const UNUSED: u32 = 0;
const POLLING: u32 = 1;
const LENT: u32 = 2;

pub(crate) struct Cpu {
    scheduler: Scheduler<Retained>,
    pub kernels: Registry<Registration>,
    unregistering: Mutex<()>,
    pub scopes: Scopes,
    #[cfg(feature = "sampling")]
    pub sampler: CpuSampler,
    #[cfg(feature = "stream")]
    meters: Array<meter::Meter>,
    /// An equal part for each thread.
    group_memory: Array<Page>,
    pub group_bytes: u32,
    thread_count: u32,
    cores: os::CoreSet,
    /// In poll mode, who has each compute unit.
    users: Array<AtomicU32>,
    /// In poll mode, where the last search left off.
    poller: Mutex<(u32, u32, Option<Random>)>,
    /// How many threads have taken a number: first the workers, then the monitor, then the spares.
    numbered: AtomicU32,
    spare_workers_started: AtomicU32,
    pub signals: Link<SignalSlab>,
    services: Link<Services>,
    #[cfg(feature = "code-object")]
    allocations: Link<crate::runtime::memory::Allocations>,
    #[cfg(feature = "probe")]
    pub probe: Link<crate::runtime::trace::Probe>,
}

// SAFETY: each thread uses only its own group memory.
unsafe impl Sync for Cpu {}
// SAFETY: nothing in it belongs to a thread.
unsafe impl Send for Cpu {}

impl Cpu {
    /// How many workers `config` asks for on this machine.
    pub fn workers_for(config: &Config) -> Result<u32> {
        match config.workers {
            0 if config.poll_mode => Ok(1),
            0 => Ok(os::get().cores()),
            workers @ ..=os::MAX_CORES => Ok(workers),
            _ => Err(Error::InvalidArgument),
        }
    }

    /// How many threads can run kernels: the workers, and with threads the spares and the monitor.
    pub fn thread_count(config: &Config, workers: u32) -> u32 {
        if config.poll_mode { workers } else { workers + config.spare_workers + 1 }
    }

    fn settings(config: &Config, workers: u32) -> Settings {
        let Config { queues, spare_workers, reorder_seed, .. } = *config;
        let spin = u64::try_from(config.spin.as_nanos()).unwrap_or(u64::MAX);
        Settings { queues, workers, spare_workers, spin, reorder_seed }
    }

    /// A thread has room for two workgroups' memory, so that a kernel can run nested dispatches.
    fn group_pages(config: &Config, workers: u32) -> usize {
        let each = 2 * (config.group_bytes as usize).div_ceil(PAGE);
        each.saturating_mul(Self::thread_count(config, workers) as usize)
    }

    pub fn size(config: &Config, workers: u32) -> Size {
        let size = Part::<Self>::SIZE
            + Scheduler::<Retained>::size(&Self::settings(config, workers))
            + Slab::<Registration>::size(config.kernels as usize)
            + Scopes::size(config)
            + Size::array::<Page>(Self::group_pages(config, workers))
            + Size::array::<AtomicU32>(workers as usize);
        #[cfg(feature = "sampling")]
        let size = size + CpuSampler::size(Self::thread_count(config, workers));
        #[cfg(feature = "stream")]
        let size = size + Size::array::<meter::Meter>(config.queues as usize);
        size
    }

    /// # Safety
    /// The result becomes a part of the group of `signals` and `storage`.
    pub unsafe fn new(
        storage: &mut Storage,
        config: &Config,
        workers: u32,
        signals: &Part<SignalSlab>,
        #[cfg(feature = "code-object")] allocations: Link<crate::runtime::memory::Allocations>,
        #[cfg(feature = "probe")] probe: Link<crate::runtime::trace::Probe>,
    ) -> Result<Self> {
        let (settings, platform) = (Self::settings(config, workers), signals.hub().platform());
        // SAFETY: the links go into a later part of their group.
        let (signals, services) = unsafe { (signals.link(), signals.services.link()) };
        let thread_count = Self::thread_count(config, workers);
        Ok(Self {
            scheduler: Scheduler::new(storage, settings, platform)?,
            kernels: Registry::new(storage, config.kernels)?,
            unregistering: Mutex::new(()),
            scopes: Scopes::new(storage, config)?,
            #[cfg(feature = "sampling")]
            sampler: CpuSampler::new(storage, thread_count, config, platform)?,
            #[cfg(feature = "stream")]
            meters: storage.zeroed(config.queues as usize)?,
            group_memory: storage.zeroed(Self::group_pages(config, workers))?,
            group_bytes: config.group_bytes,
            thread_count,
            cores: os::get().allowed_cores(),
            users: storage.zeroed(workers as usize)?,
            poller: Mutex::new((0, 0, config.reorder_seed.map(Random))),
            numbered: AtomicU32::new(0),
            spare_workers_started: AtomicU32::new(0),
            signals,
            services,
            #[cfg(feature = "code-object")]
            allocations,
            #[cfg(feature = "probe")]
            probe,
        })
    }

    #[inline(always)]
    pub fn hub(&self) -> &Hub {
        self.signals.hub()
    }

    /// The counters of the queue in slot `index`.
    #[cfg(feature = "stream")]
    #[inline]
    pub fn meter(&self, index: u32) -> Option<&meter::Meter> {
        self.meters.get(index as usize)
    }

    pub fn worker_count(&self) -> u32 {
        self.scheduler.settings.workers
    }

    /// Whether more kernels wait than there are threads to take their places.
    fn lacks_spare_worker(&self) -> bool {
        self.services.poll_mode
            || self.scheduler.waiting() > self.spare_workers_started.load(Relaxed)
    }

    /// One search by a guest, which goes on where the last left off, or at `next_queue`.
    fn poll_with(&self, mut worker: Worker<'_, Runner<'_>>, next_queue: Option<u32>) -> bool {
        let poller = || self.poller.lock(self.hub().platform());
        (worker.next_queue, worker.turn, worker.random) = *poller();
        worker.next_queue = next_queue.unwrap_or(worker.next_queue);
        let worked = worker.search();
        *poller() = (worker.next_queue, worker.turn, worker.random);
        worked
    }
}

impl Part<Cpu> {
    /// Starts the workers and the monitor, unless they are running.
    #[inline]
    fn start(&self) -> Result<()> {
        self.services.start_threads(ServiceKind::Cpu, self, self.worker_count() + 1)
    }

    /// Starts spare workers until there are `needed`, as far as that is allowed and possible.
    fn start_spare_workers(&self, needed: u32) {
        let (started, most) = (&self.spare_workers_started, self.scheduler.settings.spare_workers);
        let one_more = |count: u32| (count < needed.min(most)).then_some(count + 1);
        while !self.services.poll_mode && started.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
            if let Err(cause) = self.services.add_thread(ServiceKind::Cpu, self) {
                started.fetch_sub(1, Relaxed);
                return log!(Info, "no spare worker, so a waiting kernel runs other work: {cause}");
            }
        }
    }

    /// The worker for the thread that has `number`'s group memory and sample state to itself.
    fn worker(&self, role: Role, accepts: Accepts, number: u32) -> Worker<'_, Runner<'_>> {
        let pages = self.group_memory.len() / self.thread_count as usize;
        let first = self.group_memory.as_ptr().wrapping_add(number as usize * pages);
        let group_memory = ptr::slice_from_raw_parts_mut(first.cast_mut().cast(), pages * PAGE);
        let bound_to = (role != Role::Guest && !self.services.poll_mode).then(Cell::default);
        let spare = (role == Role::Regular).then(|| Cell::new((KernelObject(0), 0)));
        let runner = Runner { cpu: self, number, accepts, group_memory, depth: 0, bound_to, spare };
        Worker::new(&self.scheduler, runner, role, number)
    }

    /// Gives up those workgroups of a scope in queue `index` that no worker has claimed.
    pub fn cancel_scope(&self, index: u32, scope: KernelObject) {
        let worker = self.worker(Role::Guest, Accepts::Only(scope), 0);
        worker.cancel_unclaimed(index, Error::Cancelled, |kernel| kernel == scope);
    }

    /// A worker that runs no kernel.
    fn closer(&self) -> Worker<'_, Runner<'_>> {
        self.worker(Role::Guest, Accepts::Only(KernelObject(0)), 0)
    }

    /// Calls `work`, during which the calling thread can be sampled as `number`.
    #[cfg_attr(not(feature = "sampling"), allow(unused_variables))]
    fn sampled_as<R>(&self, number: u32, work: impl FnOnce() -> R) -> R {
        #[cfg(feature = "sampling")]
        return self.sampler.with_thread(number, work);
        #[cfg(not(feature = "sampling"))]
        work()
    }

    fn claim_unit(&self, unit: u32, user: u32) -> Result<(), u32> {
        let word = self.users.get(unit as usize).ok_or(LENT)?;
        // Acquire: pairs with the last user's release of the unit's group memory.
        word.compare_exchange(UNUSED, user, Acquire, Relaxed).map(drop)
    }

    fn release_unit(&self, unit: u32) {
        // Release: pairs with `claim_unit`.
        self.users.get(unit as usize).inspect(|word| word.store(UNUSED, Release));
    }

    pub fn lend(&self, unit: u32) -> Result<()> {
        if !self.services.poll_mode || unit >= self.worker_count() {
            return Err(Error::InvalidArgument);
        }
        if crate::runtime::context::is_in_callback() {
            return Err(Error::WouldDeadlock);
        }
        self.start()?;
        let mut claimed: Result<(), u32> = Err(POLLING);
        poll_until(self.hub().platform(), || {
            claimed = self.claim_unit(unit, LENT);
            claimed != Err(POLLING)
        });
        claimed.or(Err(Error::AlreadyClaimed))?;
        let mut worker = self.worker(Role::Regular, Accepts::All, unit);
        self.sampled_as(unit, || worker.run_until_stopped());
        self.release_unit(unit);
        Ok(())
    }
}

impl Run for Part<Cpu> {
    const NAME: &'static CStr = c"aqlite-worker";

    fn run(&self) {
        self.cores.bind_this_thread();
        let (workers, place) = (self.worker_count(), self.numbered.fetch_add(1, Relaxed));
        let (role, number) = match place.checked_sub(workers) {
            None => (Role::Regular, place),
            Some(0) => {
                let number = self.thread_count - 1;
                return self.worker(Role::Guest, Accepts::Builtins, number).monitor_until_stopped();
            }
            Some(_) => (Role::Spare, place - 1),
        };
        self.sampled_as(number, || self.worker(role, Accepts::All, number).run_until_stopped());
    }
}

impl Service for Part<Cpu> {
    fn poll(&self) -> bool {
        // A kernel's waits get their help from its frame.
        if Running::with_current(|running| running.is_on(self)) == Some(true) {
            return false;
        }
        let unit = (0..self.worker_count()).find(|&unit| self.claim_unit(unit, POLLING).is_ok());
        let Some(unit) = unit else { return false };
        let poll = || self.poll_with(self.worker(Role::Guest, Accepts::All, unit), None);
        #[cfg(feature = "sampling")]
        let poll = || if self.sampler.is_on() { self.sampled_as(unit, poll) } else { poll() };
        let worked = poll();
        self.release_unit(unit);
        worked
    }

    fn idle(&self) -> Idle {
        match self.closer().park_all() {
            true => Idle::Busy,
            false => Idle::polled_if(self.scheduler.has_active_queue()),
        }
    }

    fn stop(&self) {
        self.scheduler.stop();
    }

    fn wake_task(&self, index: u32) {
        self.scheduler.activate(index);
    }
}
