//! The CPU agent: a pool of workers that runs the packet processor and native kernels.
//!
//! Each queue has a *lane*. A lane is *hot* while workers poll it, and its doorbell is then a plain
//! store. With nothing to do it is *cooled*: it watches its doorbell, or the signals of the barrier
//! that blocks it, and the write that answers heats it again. So idle queues cost nothing.
//!
//! One worker *leads* a hot lane, which keeps the lane's state in one cache. It posts dispatches on
//! the lane's board, where any worker claims workgroups. Others glance at the lane now and then,
//! and take over if it has stopped moving.

mod backend;
mod cooling;
mod express;
mod job;
mod kernel;
mod lane;
#[cfg(feature = "stream")]
mod meter;
mod pace;
mod scopes;
mod search;
mod shuffle;
#[cfg(feature = "sampling")]
mod ticker;
#[cfg(feature = "sampling")]
mod timer;
mod worker;
mod workgroup;

pub use kernel::KernelFn;
#[cfg(feature = "probe")]
pub(crate) use kernel::Registration;
pub(crate) use kernel::{Kernels, Registry};
#[cfg(feature = "stream")]
pub use meter::Counters;
pub(crate) use scopes::{Scopes, Store};
#[cfg(feature = "sampling")]
pub(crate) use ticker::{Gauge, Running, Sink, Ticker};
pub use workgroup::Workgroup;

use crate::Config;
use crate::background::Background;
use crate::platform::Linux;
use crate::sys::cpus::{CpuSet, MAX_CPUS};
use crate::sys::memory::{Mapping, Plan, Plot};
use crate::sys::thread::Thread;
use aqlite_core::host::{BitSet, Crew, Life, Seat};
use aqlite_core::{Error, Result};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use lane::Lane;
use scopes::ScopesPlots;

/// What other threads may know of a worker. Zeroed memory is an idle one.
#[repr(align(128))]
pub(crate) struct Desk {
    /// The worker's thread id.
    thread: AtomicUsize,
    /// For each priority, the lane whose kernel it is inside, plus one. A kernel of a higher
    /// priority can start between two workgroups of a lower one.
    running: [AtomicU32; 3],
}

impl Desk {
    /// Whether the worker is inside no dispatch.
    fn is_idle(&self) -> bool {
        self.running.iter().all(|lane| lane.load(Relaxed) == 0)
    }
}

/// A page of some worker's group memory.
#[repr(align(4096))]
struct GroupPage(#[allow(dead_code, reason = "reached by address")] UnsafeCell<[u8; 4096]>);

// SAFETY: each worker uses only its own pages.
unsafe impl Sync for GroupPage {}

pub(crate) struct CpuPlots {
    cpus: CpuSet,
    sets: [Plot<AtomicU64>; 2],
    seats: Plot<Seat>,
    desks: Plot<Desk>,
    #[cfg(feature = "sampling")]
    gauges: Plot<Gauge>,
    threads: Plot<MaybeUninit<Thread>>,
    lanes: Plot<Lane>,
    kernel_lives: Plot<Life>,
    kernels: Plot<kernel::Registration>,
    scopes: ScopesPlots,
    group_memory: Plot<GroupPage>,
}

impl CpuPlots {
    pub fn new(plan: &mut Plan, config: &Config) -> Result<Self> {
        let cpus = CpuSet::of_this_thread();
        let workers = match config.workers {
            _ if config.poll_mode => 1,
            0 => cpus.count().max(1),
            workers @ ..=MAX_CPUS => workers,
            _ => return Err(Error::InvalidArgument),
        } as usize;
        Ok(Self {
            cpus,
            sets: [(); 2].map(|()| plan.array(BitSet::words_for(config.queues))),
            seats: plan.array(workers),
            desks: plan.array(workers),
            #[cfg(feature = "sampling")]
            gauges: plan.array(workers),
            threads: plan.array(workers - 1),
            lanes: plan.array(config.queues as usize),
            kernel_lives: plan.array(config.kernels as usize),
            kernels: plan.array(config.kernels as usize),
            scopes: ScopesPlots::new(plan, config),
            group_memory: plan
                .array(workers * (config.group_bytes as usize).div_ceil(size_of::<GroupPage>())),
        })
    }
}

pub(crate) struct Cpu {
    pub workers: Background,
    pub crew: Crew<'static>,
    pub kernels: Kernels,
    pub scopes: Scopes,
    #[cfg(feature = "sampling")]
    pub ticker: Ticker,
    cpus: CpuSet,
    hot: BitSet<'static>,
    /// Every lane ever used is below this.
    lanes_used: AtomicU32,
    /// Whether any queue has ever had a priority other than normal.
    prioritised: core::sync::atomic::AtomicBool,
    desks: &'static [Desk],
    lanes: &'static [Lane],
    group_memory: &'static [GroupPage],
    /// In poll mode, the one worker's memory from turn to turn.
    poller: spin::mutex::SpinMutex<worker::Habits>,
}

impl Cpu {
    /// # Safety
    /// The plots' plan made `mapping`, which outlives the result.
    pub unsafe fn new(
        plots: CpuPlots,
        mapping: &Mapping,
        platform: &'static Linux,
        config: &Config,
    ) -> Self {
        // SAFETY: the caller's promise; zero is valid for each of these.
        unsafe {
            let [hot, _] = plots.sets.map(|words| BitSet(words.shared(mapping)));
            Self {
                workers: Background::with_others(plots.threads.unique(mapping)),
                crew: Crew::new(plots.seats.shared(mapping), platform),
                kernels: Kernels::new(
                    plots.kernel_lives.shared(mapping),
                    plots.kernels.shared(mapping),
                    platform,
                ),
                scopes: Scopes::new(plots.scopes, mapping, platform),
                #[cfg(feature = "sampling")]
                ticker: Ticker::new(plots.gauges.shared(mapping)),
                cpus: plots.cpus,
                hot,
                lanes_used: AtomicU32::new(0),
                prioritised: false.into(),
                desks: plots.desks.shared(mapping),
                lanes: plots.lanes.shared(mapping),
                group_memory: plots.group_memory.shared(mapping),
                poller: spin::mutex::SpinMutex::new(worker::Habits::new(config, 0)),
            }
        }
    }

    /// The counters of the queue in slot `index`.
    #[cfg(feature = "stream")]
    pub fn meter(&self, index: u32) -> Option<&'static meter::Meter> {
        self.lanes.get(index as usize).map(|lane| &lane.settings.meter)
    }

    pub fn worker_count(&self) -> u32 {
        self.desks.len() as u32
    }

    /// Has workers poll a lane. Takes no lock.
    pub fn heat(&self, index: u32) {
        if self.hot.insert(index) {
            // A worker that took the lead just as another cooled the lane may be asleep by now,
            // and nobody else would cool the lane again.
            if let Some(lane) = self.lanes.get(index as usize) {
                lane.settings.leader.store(lane::NOBODY, Relaxed);
            }
            self.crew.announce();
        }
    }

    /// The hot lanes, without the words that no lane has reached.
    #[inline]
    fn hot_lanes(&self) -> BitSet<'static> {
        let words = BitSet::words_for(self.lanes_used.load(Relaxed));
        BitSet(self.hot.0.get(..words).unwrap_or(self.hot.0))
    }
}
