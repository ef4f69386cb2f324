//! The parts of a runtime, put together in one block of storage.
//!
//! Each part is given links to the earlier parts that it needs. Only [`Runtime`](super::Runtime)'s
//! own methods see them all.

use super::copy::{Copies, Router};
#[cfg(feature = "cpu-agent")]
use super::cpu::Cpu;
use super::handler::Handlers;
#[cfg(feature = "kfd")]
use super::ipc::MemoryServer;
#[cfg(feature = "kfd")]
use super::kfd::{GpuService, VirtualMemory};
#[cfg(all(feature = "link", feature = "cpu-agent"))]
use super::link::Links;
use super::memory::Allocations;
use super::part::{Group, Link, Part, Shared};
use super::queue::{MAX_SERVICE_THREADS, Queues};
#[cfg(feature = "sampling")]
use super::sampling::Sessions;
use super::services::Services;
use super::signal::{SignalGroup, SignalGroups, SignalSlab};
use super::slab::Slab;
use super::storage::{Size, Storage};
#[cfg(feature = "stream")]
use super::stream::Streams;
use super::topology::Topology;
#[cfg(feature = "probe")]
use super::trace::Probe;
use super::{Arena, Config, os};
#[cfg(feature = "kfd")]
use crate::sync::Mutex;
use crate::{Error, Result, log};

/// No capacity may pass this, which keeps index arithmetic far from overflow.
const MAX_CAPACITY: u32 = 1 << 28;

/// The newest part of a runtime, which links to all the others.
pub(crate) struct Parts {
    pub config: Config,
    pub services: Link<Services>,
    pub allocations: Link<Allocations>,
    pub topology: Link<Topology>,
    pub signal_groups: Link<SignalGroups>,
    #[cfg(feature = "kfd")]
    pub virtual_memory: Link<Mutex<VirtualMemory>>,
    #[cfg(feature = "kfd")]
    pub memory_server: Link<MemoryServer>,
    pub signals: Link<SignalSlab>,
    pub handlers: Link<Handlers>,
    #[cfg(feature = "probe")]
    pub probe: Link<Probe>,
    pub queues: Link<Queues>,
    #[cfg(all(feature = "link", feature = "cpu-agent"))]
    pub links: Link<Links>,
    #[cfg(feature = "cpu-agent")]
    pub cpu: Link<Cpu>,
    #[cfg(feature = "sampling")]
    pub sessions: Link<Sessions>,
    pub copies: Link<Copies>,
    #[cfg(feature = "kfd")]
    pub gpus: Link<GpuService>,
    #[cfg(feature = "stream")]
    pub streams: Link<Streams>,
}

/// What a configuration comes to on this machine.
struct Layout {
    config: Config,
    /// The CPU agent's compute units.
    #[cfg(feature = "cpu-agent")]
    workers: u32,
    /// The most threads of all services together.
    threads: u32,
    /// The signals that the runtime keeps for itself.
    own_signals: usize,
}

impl Layout {
    fn new(config: &Config) -> Result<Self> {
        let config = Config { poll_mode: config.poll_mode || !os::get().has_threads(), ..*config };
        let Config { signals, queues, handlers, kernels, scopes, streams, copies, .. } = config;
        let capacities = [signals, queues, handlers, kernels, scopes, streams, copies];
        let mut capacities =
            capacities.into_iter().chain([config.signal_groups, config.spare_workers]);
        if capacities.any(|capacity| capacity > MAX_CAPACITY) {
            return Err(Error::InvalidArgument);
        }
        // A queue has a doorbell, a status, and one more: a GPU's published doorbell, or the retry
        // signal of an intercept queue. A scope has one.
        let own_signals = (3 * queues + scopes) as usize;
        #[cfg(feature = "stream")]
        let own_signals = own_signals.saturating_add(Streams::signal_count(&config));
        let threads = MAX_SERVICE_THREADS;
        // Each link has one.
        #[cfg(feature = "link")]
        let threads = threads + config.agents.min(super::topology::MAX_AGENTS);
        #[cfg(feature = "cpu-agent")]
        let workers = Cpu::workers_for(&config)?;
        #[cfg(feature = "cpu-agent")]
        let threads = threads + Cpu::thread_count(&config, workers);
        Ok(Self {
            config,
            #[cfg(feature = "cpu-agent")]
            workers,
            threads: if config.poll_mode { 0 } else { threads },
            own_signals,
        })
    }

    fn size(&self) -> Size {
        let config = &self.config;
        let sizes = [
            Group::SIZE,
            Services::size(self.threads),
            Part::<Allocations>::SIZE,
            Topology::size(config),
            Part::<SignalGroups>::SIZE + Slab::<SignalGroup>::size(config.signal_groups as usize),
            #[cfg(feature = "kfd")]
            (Part::<Mutex<VirtualMemory>>::SIZE + Part::<MemoryServer>::SIZE),
            SignalSlab::size(config, self.own_signals),
            Handlers::size(config),
            #[cfg(feature = "probe")]
            Probe::size(config),
            #[cfg(all(feature = "link", feature = "cpu-agent"))]
            Links::size(config),
            Queues::size(config),
            #[cfg(feature = "cpu-agent")]
            Cpu::size(config, self.workers),
            #[cfg(feature = "sampling")]
            Sessions::size(),
            Copies::size(config.copies as usize),
            #[cfg(feature = "kfd")]
            Part::<GpuService>::SIZE,
            #[cfg(feature = "stream")]
            Streams::size(config),
        ];
        sizes.into_iter().fold(Part::<Parts>::SIZE, |sum, size| sum + size)
    }
}

impl Config {
    /// The size of an [`Arena`] in which a runtime with this configuration can start. Rings, streams
    /// and allocations need more as they are made.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if a capacity is out of range.
    pub fn storage_bytes(&self) -> Result<usize> {
        Ok(Arena::bytes_for(Layout::new(self)?.size().bytes()))
    }
}

/// Adds the part that `make` builds. It is not inlined, so that a small stack holds one at a time.
///
/// # Safety
/// As for [`Part::link`].
#[inline(never)]
unsafe fn add<T: Send + Sync + 'static>(
    group: &mut Group,
    storage: &mut Storage,
    make: impl FnOnce(&mut Storage) -> Result<T>,
) -> Result<Link<T>> {
    let part = make(storage)?;
    // SAFETY: the two contracts are the same.
    group.add(storage, part).map(|part| unsafe { part.link() })
}

impl Parts {
    pub fn create(config: &Config) -> Result<Shared<Self>> {
        log::set_default_output(|level, message| os::get().log(level, message));
        os::get().start()?;
        let layout = Layout::new(config)?;
        let (config, size) = (&layout.config, layout.size());
        let storage = &mut Storage::new(config.memory, size).inspect_err(|_| {
            let bytes = Arena::bytes_for(size.bytes());
            log!(Error, "the runtime needs {bytes} bytes of storage to start");
        })?;
        let group = &mut Group::new(storage)?;
        // SAFETY: every link goes into a later part of the same group.
        let parts = unsafe {
            let services =
                add(group, storage, |storage| Services::new(storage, layout.threads, config))?;
            let allocations = add(group, storage, |_| {
                Ok(Allocations::new(config.memory, config.allocations, config.gpu_buffers))
            })?;
            let topology = add(group, storage, |storage| Topology::new(storage, config))?;
            let signal_groups = add(group, storage, |storage| {
                Slab::new(storage, config.signal_groups as usize).map(SignalGroups)
            })?;
            #[cfg(feature = "kfd")]
            let (virtual_memory, memory_server) = (
                add(group, storage, |_| Ok(Mutex::new(VirtualMemory::new(config.memory))))?,
                add(group, storage, |_| Ok(MemoryServer::new(allocations.link())))?,
            );
            let signals =
                SignalSlab::new(group, storage, config, layout.own_signals, &services)?.link();
            let (handlers, completions) = Handlers::new(group, storage, config, &signals)
                .map(|(all, own)| (all.link(), own.link()))?;
            #[cfg(feature = "probe")]
            let probe = add(group, storage, |storage| {
                let is_scope = |kernel| super::cpu::Tag::Scope.is_on(kernel);
                Probe::new(storage, config, signals.link(), is_scope)
            })?;
            #[cfg(all(feature = "link", feature = "cpu-agent"))]
            let links = add(group, storage, |storage| Links::new(storage, config, signals.link()))?;
            let queues = Queues::new(
                group,
                storage,
                config,
                &signals,
                &handlers,
                #[cfg(feature = "probe")]
                probe.link(),
            )?
            .link();
            #[cfg(feature = "cpu-agent")]
            let cpu = add(group, storage, |storage| {
                Cpu::new(
                    storage,
                    config,
                    layout.workers,
                    &signals,
                    #[cfg(feature = "code-object")]
                    allocations.link(),
                    #[cfg(feature = "probe")]
                    probe.link(),
                )
            })?;
            let copies = add(group, storage, |storage| {
                let (signals, completions) = (signals.link(), completions.link());
                Copies::new(
                    storage,
                    config.copies as usize,
                    signals,
                    completions,
                    allocations.link(),
                    #[cfg(feature = "probe")]
                    probe.link(),
                )
            })?;
            #[cfg(feature = "sampling")]
            let sessions = Sessions::new(group, storage, config, &signals)?.link();
            #[cfg(feature = "kfd")]
            let gpus = add(group, storage, |_| {
                let (signals, queues) = (signals.link(), queues.link());
                Ok(GpuService::new(config, signals, queues, copies.link(), allocations.link()))
            })?;
            Self {
                #[cfg(feature = "stream")]
                streams: add(group, storage, |storage| {
                    let copier =
                        core::cfg_select! { feature = "kfd" => { &gpus } _ => { &copies } };
                    Streams::new(
                        storage,
                        config,
                        services.link(),
                        signals.link(),
                        cpu.link(),
                        copier.link(),
                    )
                })?,
                #[cfg(feature = "sampling")]
                sessions,
                #[cfg(feature = "kfd")]
                gpus,
                config: *config,
                services,
                allocations,
                topology,
                signal_groups,
                #[cfg(feature = "kfd")]
                virtual_memory,
                #[cfg(feature = "kfd")]
                memory_server,
                signals,
                handlers,
                #[cfg(feature = "probe")]
                probe,
                queues,
                #[cfg(all(feature = "link", feature = "cpu-agent"))]
                links,
                #[cfg(feature = "cpu-agent")]
                cpu,
                copies,
            }
        };
        let parts = group.add(storage, parts)?;
        debug_assert!(storage.is_used_up());
        #[cfg(feature = "probe")]
        super::probe::start(&parts.cpu, config.kernels);
        Ok(parts)
    }

    #[inline]
    pub fn router(&self) -> Router<'_> {
        core::cfg_select! {
            feature = "kfd" => { self.gpus.router() }
            _ => { Router { copies: &self.copies, engines: None } }
        }
    }

    /// Stops all work and all threads, and ends every wait. Handles stay valid but are refused.
    pub fn shut_down(&self) {
        self.services.begin_stopping();
        #[cfg(feature = "kfd")]
        self.signals.devices.stop_transfers();
        self.queues.raise_all(Error::ShutDown);
        self.copies.stop_writing();
        // Before anything waits for a kernel or a callback, which may itself be in a wait.
        self.signals.fail_all(Error::ShutDown);
        self.queues.close_all(Error::ShutDown);
        self.services.stop();
    }
}
