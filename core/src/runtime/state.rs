//! Everything that a runtime owns, in one mapping, and the count that keeps it mapped.
//!
//! Inside this crate the state is `&'static`. That holds for as long as some [`StateRef`] lives:
//! every public handle and every thread of the runtime has one, and no `'static` reference into
//! the mapping is ever handed out.

use crate::log;
use crate::runtime::copy::Copies;
#[cfg(feature = "cpu-agent")]
use crate::runtime::cpu::Cpu;
use crate::runtime::handler::{Completions, Handlers};
#[cfg(feature = "kfd")]
use crate::runtime::kfd::GpuService;
use crate::runtime::memory::Allocations;
use crate::runtime::memory::{Mapping, Plan};
use crate::runtime::os::OsPlatform;
use crate::runtime::part::{Group, Link, Part, Shared};
use crate::runtime::queue::{MAX_SERVICE_THREADS, Queues};
#[cfg(feature = "sampling")]
use crate::runtime::sampling::Sessions;
use crate::runtime::services::Services;
use crate::runtime::signal::SignalSlab;
use crate::runtime::storage::Storage;
#[cfg(feature = "stream")]
use crate::runtime::stream::Streams;
use crate::runtime::system::SystemTables;
#[cfg(feature = "probe")]
use crate::runtime::trace::Probe;
use crate::runtime::{Config, os};
use crate::{Error, Result};
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// No capacity may pass this, which keeps index arithmetic far from overflow.
const MAX_CAPACITY: u32 = 1 << 28;

pub(crate) struct State {
    pub platform: &'static OsPlatform,
    pub config: Config,
    pub allocations: Link<Allocations>,
    pub signals: Link<SignalSlab>,
    pub handlers: Link<Handlers>,
    pub completions: Link<Completions>,
    pub queues: Link<Queues>,
    #[cfg(feature = "cpu-agent")]
    pub cpu: Link<Cpu>,
    #[cfg(feature = "kfd")]
    pub gpus: Link<GpuService>,
    #[cfg(feature = "probe")]
    pub probe: Link<Probe>,
    #[cfg(feature = "sampling")]
    pub sessions: Link<Sessions>,
    #[cfg(feature = "stream")]
    pub streams: Link<Streams>,
    pub system: Link<SystemTables>,
    pub services: Link<Services>,
    pub copies: Link<Copies>,
}

impl State {
    pub fn create(config: &Config) -> Result<StateRef> {
        log::set_default_output(|level, message| os::get().log(level, message));
        os::get().start()?;
        let config = &Config { poll_mode: config.poll_mode || !os::get().has_threads(), ..*config };
        let capacities = [
            config.signals,
            config.queues,
            config.handlers,
            config.kernels,
            config.scopes,
            config.streams,
            config.copies,
            config.signal_groups,
            config.workers,
            config.spare_workers,
        ];
        if capacities.into_iter().any(|capacity| capacity > MAX_CAPACITY) {
            return Err(Error::InvalidArgument);
        }
        let mut plan = Plan::default();
        let state = plan.array::<State>(1);
        // A queue has a doorbell, a status, and one more: a GPU's published doorbell, or the retry
        // signal of an intercept queue. A scope has one.
        let signal_count = (3 * config.queues + config.scopes) as usize;
        #[cfg(feature = "stream")]
        let signal_count = signal_count + Streams::signal_count(config);

        #[cfg(feature = "cpu-agent")]
        let cpu_workers = Cpu::workers_for(config)?;
        #[cfg(feature = "cpu-agent")]
        let workers = Cpu::thread_count(config, cpu_workers);
        #[cfg(not(feature = "cpu-agent"))]
        let workers = 0;
        let size = Group::SIZE + Part::<Mapping>::SIZE + Part::<Teardown>::SIZE;
        let workers = workers + MAX_SERVICE_THREADS;
        let size = size + Services::size(workers) + SignalSlab::size(config, signal_count);
        let size = size
            + Handlers::size(config)
            + Queues::size(config)
            + Part::<Allocations>::SIZE
            + Copies::size(config.copies as usize);
        #[cfg(feature = "kfd")]
        let size = size + Part::<GpuService>::SIZE;
        #[cfg(feature = "cpu-agent")]
        let size = size + Cpu::size(config, cpu_workers);
        #[cfg(feature = "sampling")]
        let size = size + Sessions::size();
        #[cfg(feature = "stream")]
        let size = size + Streams::size(config);
        #[cfg(feature = "probe")]
        let size = size + Probe::size(config.queues);
        let size = size + SystemTables::size(config);
        let storage = &mut Storage::new(config.memory, size)?;
        let mut group = Group::new(storage)?;
        let mapping = group.add(storage, plan.map(config.memory)?)?;
        let services = Services::new(storage, workers, config)?;
        let services = group.add(storage, services)?;
        let allocations = group.add(
            storage,
            Allocations::new(config.memory, config.allocations, config.gpu_buffers),
        )?;
        let system = SystemTables::new(&mut group, storage, config, &allocations)?;
        let signals = SignalSlab::new(&mut group, storage, config, signal_count, &services)?;
        let (handlers, completions) = Handlers::new(&mut group, storage, config, &signals)?;
        let platform = OsPlatform::new(config.asymmetric_fences);

        // SAFETY: every plot is of this mapping. The state is written before it is
        // referred to, and zero is valid for the others. See above for the lifetime.
        unsafe {
            #[cfg(feature = "probe")]
            let probe = Probe::new(storage, config.queues, signals.link(), |kernel| {
                super::cpu::Tag::Scope.is_on(kernel)
            })?;
            #[cfg(feature = "probe")]
            let probe = group.add(storage, probe)?;
            let queues = Queues::new(
                &mut group,
                storage,
                config,
                &signals,
                &handlers,
                #[cfg(feature = "probe")]
                probe.link(),
            )?;
            let state = state.pointer(&mapping).cast::<State>();
            #[cfg(feature = "cpu-agent")]
            let cpu = Cpu::new(
                storage,
                config,
                cpu_workers,
                &signals,
                #[cfg(feature = "code-object")]
                allocations.link(),
                #[cfg(feature = "probe")]
                probe.link(),
            )?;
            #[cfg(feature = "cpu-agent")]
            let cpu = group.add(storage, cpu)?;
            #[cfg(feature = "sampling")]
            let sessions = Sessions::new(&mut group, storage, config, &signals)?;
            let copies = Copies::new(
                storage,
                config.copies as usize,
                signals.link(),
                completions.link(),
                allocations.link(),
            )?;
            let copies = group.add(storage, copies)?;
            #[cfg(feature = "kfd")]
            let gpus = GpuService::new(
                config,
                signals.link(),
                queues.link(),
                copies.link(),
                allocations.link(),
            );
            #[cfg(feature = "kfd")]
            let gpus = group.add(storage, gpus)?;
            #[cfg(feature = "stream")]
            let streams = Streams::new(&mut group, storage, config, &signals, &copies, &cpu)?;
            state.write(State {
                platform,
                config: *config,
                allocations: allocations.link(),
                signals: signals.link(),
                handlers: handlers.link(),
                completions: completions.link(),
                queues: queues.link(),
                #[cfg(feature = "cpu-agent")]
                cpu: cpu.link(),
                #[cfg(feature = "kfd")]
                gpus: gpus.link(),
                #[cfg(feature = "probe")]
                probe: probe.link(),
                #[cfg(feature = "sampling")]
                sessions: sessions.link(),
                #[cfg(feature = "stream")]
                streams: streams.link(),
                system: system.link(),
                services: services.link(),
                copies: copies.link(),
            });
            group.add(storage, Teardown(Kept::new(&*state)))?;
            debug_assert!(storage.is_used_up());
            queues.state.call_once(|| Kept::new(&*state));
            #[cfg(feature = "probe")]
            super::probe::start(&cpu, config.kernels);
            Ok(StateRef::new(&*state))
        }
    }

    /// In poll mode, gives each part of the runtime a turn. Returns whether any did something.
    /// Scopes rely on their waits, which come here, not to unwind.
    pub fn poll(&'static self) -> bool {
        self.services.poll()
    }

    /// Refuses new work, and stops the GPUs' transfers. Other waits go on.
    pub fn begin_shut_down(&self) {
        self.services.begin_stopping();
        #[cfg(feature = "kfd")]
        self.signals.devices.stop_transfers();
    }

    /// Stops all work and all threads, and ends every wait. Handles stay valid but are refused.
    pub fn shut_down(&'static self) {
        self.begin_shut_down();
        self.queues.raise_all(Error::ShutDown);
        self.copies.stop_writing();
        // Before anything waits for a kernel or a callback, which may itself be in a wait.
        self.signals.fail_all(Error::ShutDown);
        self.queues.close_all(Error::ShutDown);
        self.services.stop();
    }
}

/// A reference into the mapping, for a value whose drop may free what it refers to. A real
/// reference inside an argument would have to stay valid until the function returned.
pub(crate) struct Kept<T: 'static>(NonNull<T>);

// SAFETY: it stands for a `&T`.
unsafe impl<T: Sync> Send for Kept<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Kept<T> {}

impl<T> Kept<T> {
    #[inline(always)]
    pub fn new(value: &'static T) -> Self {
        Self(NonNull::from(value))
    }

    #[inline(always)]
    pub fn get(self) -> &'static T {
        // SAFETY: it was made from such a reference.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Kept<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Kept<T> {}

impl<T> Deref for Kept<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.get()
    }
}

/// A field with references into the mapping, in a handle that may be the last. As [`Kept`] does for
/// one reference, it keeps them from being taken as valid until the handle's drop has returned.
pub(crate) struct Outliving<T>(MaybeUninit<T>);

impl<T> Outliving<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self(MaybeUninit::new(value))
    }
}

impl<T> Deref for Outliving<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it holds a value until it is dropped.
        unsafe { self.0.assume_init_ref() }
    }
}

impl<T> DerefMut for Outliving<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { self.0.assume_init_mut() }
    }
}

impl<T> Drop for Outliving<T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: as above, and it is not used again.
        unsafe { self.0.assume_init_drop() }
    }
}

/// Keeps a [`State`] mapped.
#[derive(Clone)]
pub(crate) struct StateRef(Kept<State>, #[allow(dead_code)] Shared<Services>);

impl StateRef {
    /// Another reference, for a caller that is covered by one already.
    #[inline]
    pub fn new(state: &'static State) -> Self {
        Self(Kept::new(state), state.services.share())
    }

    /// Takes over a reference that was forgotten.
    ///
    /// # Safety
    /// A `StateRef` to `state` was forgotten, and is taken over only here.
    pub unsafe fn adopt(state: &'static State) -> Self {
        let services = core::ptr::from_ref::<Part<Services>>(&state.services).cast_mut().cast();
        // SAFETY: the forgotten reference held this count.
        Self(Kept::new(state), unsafe { Shared::from_raw(services) })
    }

    #[inline]
    pub fn get(&self) -> &'static State {
        self.0.get()
    }
}

impl Deref for StateRef {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.0.get()
    }
}

/// The newest part of the runtime, which ends what the [`State`] holds.
struct Teardown(Kept<State>);

impl Drop for Teardown {
    fn drop(&mut self) {}
}
