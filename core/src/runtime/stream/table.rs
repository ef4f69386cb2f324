//! The slab of streams, what they share, and the opening of one.

use super::closure::{run_closure, run_transfer};
use super::file::File;
use super::server::Server;
use super::slot::{OpenStream, Slot, StreamRef};
use super::{Activity, Enqueue, Options, Stream};
use crate::abi::{KernelObject, QueueType};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*};
use crate::host::{BitSet, CacheLine, Key, Ref};
use crate::runtime::agent::{AgentOps, Host};
use crate::runtime::context::{self, Role};
use crate::runtime::copy::Router;
use crate::runtime::cpu::{Cpu, Tag};
use crate::runtime::event_loop::Idle;
use crate::runtime::memory::{Mapping, MemoryRef};
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::{Link, Part, Uncounted};
use crate::runtime::services::{Service, ServiceKind, Services};
use crate::runtime::signal::SignalSlab;
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Array, Size, Storage};
use crate::runtime::{Config, Priority, Queue, QueueOptions};
use crate::stream::{self as core_stream, Capacity};
use crate::sync::{Mutex, without_unwinding};
use crate::{Error, Result, Rules, Wake};
use core::cell::UnsafeCell;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr;
use core::slice::from_raw_parts_mut;
use core::sync::atomic::AtomicBool;

/// The smallest kernarg ring: half of it holds a transfer and a piece of a write.
const MIN_KERNARG_BYTES: usize = 2048;
/// The CPU agent, and each GPU.
const AGENTS: usize = if cfg!(feature = "kfd") { 65 } else { 1 };

/// The native kernels that streams bring with them.
#[derive(Clone, Copy)]
pub(super) struct Builtins {
    pub closure: KernelObject,
    pub transfer: KernelObject,
}

pub(super) struct Common {
    pub observer: Option<&'static (dyn Fn(u64, Activity) + Sync)>,
    builtins: Option<Builtins>,
    /// The default device queue of each agent. `stop` empties it, so a program that opens no stream
    /// need not link the code that ends one.
    device_queues: ManuallyDrop<[Option<StreamRef>; AGENTS]>,
    /// The slot and the sequence of the newest cooperative dispatch on the CPU agent.
    pub cooperative: Option<(u32, u64)>,
}

/// A runtime's streams.
pub(crate) struct Streams {
    pub(super) slab: Slab<Slot>,
    pub(super) config: Config,
    pub(super) services: Link<Services>,
    pub(super) signals: Link<SignalSlab>,
    #[cfg(not(feature = "kfd"))]
    copies: Link<crate::runtime::copy::Copies>,
    #[cfg(feature = "kfd")]
    gpus: Link<crate::runtime::kfd::GpuService>,
    pub(super) cpu: Link<Cpu>,
    /// Tells this runtime's events from those of any other in the process.
    pub(super) serial: u32,
    /// For each queue, the index plus one of the newest stream that ended after it had faulted.
    pub(super) faulted: Array<AtomicU32>,
    /// In poll mode, the streams that have been woken, and at least their number.
    ready: Array<AtomicU32>,
    ready_count: AtomicU32,
    /// In poll mode, when the streams that may stall are next woken, or 0 if there are none.
    next_stall_check: AtomicU64,
    pub(super) common: Mutex<Common>,
    pub(super) is_observed: AtomicBool,
    pub(crate) forces_profiling: AtomicBool,
}

impl Streams {
    pub fn size(config: &Config) -> Size {
        let ready = Size::array::<AtomicU32>(BitSet::words_for(config.streams));
        let faulted = Size::array::<AtomicU32>(config.queues as usize);
        Part::<Self>::SIZE + Slab::<Slot>::size(config.streams as usize) + ready + faulted
    }

    /// How many of the runtime's signals the streams may need: their own, and some for parent
    /// kernels, which otherwise draw on those that the program leaves unused.
    pub fn signal_count(config: &Config) -> usize {
        let each =
            config.stream_signals as usize + 1 + (config.stream_signals as usize / 8).min(16);
        each.saturating_mul(config.streams as usize).min(1 << 28)
    }

    pub fn new(
        storage: &mut Storage,
        config: &Config,
        services: Link<Services>,
        signals: Link<SignalSlab>,
        cpu: Link<Cpu>,
        #[cfg(not(feature = "kfd"))] copies: Link<crate::runtime::copy::Copies>,
        #[cfg(feature = "kfd")] gpus: Link<crate::runtime::kfd::GpuService>,
    ) -> Result<Self> {
        static RUNTIMES: AtomicU64 = AtomicU64::new(1);
        let device_queues = ManuallyDrop::new([const { None }; AGENTS]);
        Ok(Self {
            slab: Slab::new(storage, config.streams as usize)?,
            config: *config,
            services,
            signals,
            #[cfg(not(feature = "kfd"))]
            copies,
            #[cfg(feature = "kfd")]
            gpus,
            cpu,
            serial: RUNTIMES.fetch_add(1, Relaxed) as u32,
            faulted: storage.zeroed(config.queues as usize)?,
            ready: storage.zeroed(BitSet::words_for(config.streams))?,
            ready_count: AtomicU32::new(0),
            next_stall_check: AtomicU64::new(0),
            common: Mutex::new(Common {
                observer: None,
                builtins: None,
                device_queues,
                cooperative: None,
            }),
            is_observed: AtomicBool::new(false),
            forces_profiling: AtomicBool::new(false),
        })
    }

    #[inline]
    pub fn router(&self) -> Router<'_> {
        core::cfg_select! {
            feature = "kfd" => { self.gpus.router() }
            _ => { Router { copies: &self.copies, engines: None } }
        }
    }

    /// A slot that has ever had a stream.
    #[inline]
    pub(super) fn slot(&self, index: u32) -> Option<&Slot> {
        self.slab.kept(index)
    }

    /// A command of the slot with this index. No command has the sequence 0.
    pub(super) fn event(&self, index: u32, sequence: u64) -> Option<core_stream::Event<'_>> {
        self.slot(index).filter(|_| sequence != 0).map(|slot| slot.core().event(sequence))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Slot> {
        (0..self.slab.high_water()).filter_map(|index| self.slot(index))
    }

    /// In poll mode, gives a stream a turn in the next poll. It neither locks nor sleeps.
    pub(super) fn schedule(&self, index: u32) {
        // Relaxed: the count is a hint, which rises before the set orders the work.
        self.ready_count.fetch_add(1, Relaxed);
        if !BitSet(&self.ready).insert(index) {
            self.ready_count.fetch_sub(1, Relaxed);
        }
    }

    /// In poll mode, gives a stream a turn when it is time to look for stalls.
    pub(super) fn check_later(&self, slot: &Slot) {
        slot.server.may_stall.store(true, Relaxed);
        // Release: pairs with `poll`.
        let _ = self.next_stall_check.fetch_update(Release, Relaxed, |next| {
            Some(if next == 0 { os::now() + core_stream::STALL_CHECK_NS } else { next })
        });
    }

    #[inline]
    fn get(&self, id: u64) -> Result<Ref<'_, Slot>> {
        self.slab.get(Key(id)).filter(|_| id >> 62 == 0).ok_or(Error::StaleHandle)
    }

    /// Another handle to the stream with this id.
    pub fn find(&self, id: u64) -> Result<Stream> {
        self.get(id).map(Stream::new)
    }

    /// Lends the stream with this id. A handle would be counted where all streams' handles are.
    #[inline]
    pub fn lend<R>(&self, id: u64, borrower: impl FnOnce(&Enqueue<'_>) -> R) -> Result<R> {
        self.get(id).map(|stream| borrower(&stream.open().enqueue))
    }

    /// Drains a stream, and ends the reference that C holds to it.
    pub fn destroy(&self, id: u64) -> Result<()> {
        let stream = self.get(id)?;
        drop(self.take_raw(&stream).ok_or(Error::StaleHandle)?);
        // Callbacks may use the id until the stream has drained.
        stream.drain_for_drop();
        stream.open().is_destroyed.store(true, Relaxed);
        Ref::withdraw(&stream);
        Ok(())
    }

    /// The reference that C holds to a stream, if it does.
    fn take_raw(&self, stream: &Ref<'_, Slot>) -> Option<Ref<'_, Slot>> {
        let is_raw = stream.open().is_raw.swap(false, Relaxed);
        // SAFETY: the flag stands for a reference that `Stream::into_raw` gave up.
        is_raw.then(|| unsafe { self.slab.ref_from_index(stream.index) })
    }

    /// The queue that suits a stream with these options.
    pub fn queue_options(&self, options: &Options<'_>) -> QueueOptions {
        let size = self.config.stream_commands.saturating_mul(2);
        let mut queue = QueueOptions::with_size(size.min(self.config.max_queue_size));
        if options.cooperative {
            queue.queue_type = QueueType::Cooperative;
        }
        queue.may_be_virtual = !options.cooperative
            && options.priority == Priority::Normal
            && options.cu_mask.is_empty();
        queue
    }

    /// The default device queue of agent number `agent`, which `create` makes if it has none, or
    /// only one that has faulted.
    pub fn default_device_queue(
        &self,
        agent: usize,
        create: &dyn Fn() -> Result<Stream>,
    ) -> Result<Stream> {
        let share_if_sound = |place: &Option<StreamRef>| {
            place.as_ref().filter(|it| it.open().queue.fault().is_none()).cloned().map(Stream::new)
        };
        if let Some(stream) =
            self.common.lock(PLATFORM).device_queues.get(agent).and_then(share_if_sound)
        {
            return Ok(stream);
        }
        let (fresh, mut common) = (create()?, self.common.lock(PLATFORM));
        let place = common.device_queues.get_mut(agent).ok_or(Error::InvalidArgument)?;
        if let Some(stream) = share_if_sound(place) {
            return Ok(stream);
        }
        let faulted = place.replace(StreamRef::clone(&fresh.reference()));
        drop((common, faulted));
        Ok(fresh)
    }

    fn builtins(&self) -> Result<Builtins> {
        let mut common = self.common.lock(PLATFORM);
        match common.builtins {
            Some(builtins) => Ok(builtins),
            None => Ok(*common.builtins.insert(Builtins {
                closure: self.cpu.register_own(Tag::Kernel, "stream closure", run_closure)?,
                transfer: self.cpu.register_own(Tag::Builtin, "stream transfer", run_transfer)?,
            })),
        }
    }

    pub fn observe(&self, observer: Option<&'static (dyn Fn(u64, Activity) + Sync)>) {
        let mut common = self.common.lock(PLATFORM);
        common.observer = observer;
        self.is_observed.store(observer.is_some(), Relaxed);
    }

    /// Tells the observer, if there is one.
    pub(super) fn report(&self, id: u64, activity: Activity) {
        let observer = self.is_observed.load(Relaxed).then(|| self.common.lock(PLATFORM).observer);
        if let Some(Some(observer)) = observer {
            without_unwinding(|| context::enter(Role::Tool, 0, None, || observer(id, activity)));
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        // SAFETY: a slot is never dropped, so its tables are freed only here.
        self.all().for_each(|slot| drop(unsafe { ptr::read(&slot.tables) }));
    }
}

impl Service for Part<Streams> {
    /// Gives a turn to each stream that has been woken.
    fn poll(&self) -> bool {
        let next_check = self.next_stall_check.load(Relaxed);
        // Acquire: pairs with `check_later`.
        if next_check != 0 && os::now() > next_check && self.next_stall_check.swap(0, Acquire) != 0
        {
            self.all()
                .filter(|slot| slot.server.may_stall.swap(false, Relaxed))
                .for_each(Slot::wake);
        }
        let (ready, mut next, mut has_moved) = (BitSet(&self.ready), 0, false);
        while self.ready_count.load(Relaxed) > 0
            && let Some(index) = ready.next(next)
        {
            next = index + 1;
            if ready.remove(index) {
                self.ready_count.fetch_sub(1, Relaxed);
                has_moved |= self.slot(index).is_some_and(Slot::poll);
            }
        }
        has_moved
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(
            self.next_stall_check.load(Relaxed) != 0 || self.ready_count.load(Relaxed) > 0,
        )
    }

    /// Once the queues have faulted: fails what is left, and joins the streams' threads.
    fn stop(&self) {
        self.all().for_each(Slot::wake);
        for agent in 0..AGENTS {
            let device_queue = self.common.lock(PLATFORM).device_queues[agent].take();
            drop(device_queue);
        }
        for slot in self.all() {
            drop(self.slab.get_live(slot.index).and_then(|stream| self.take_raw(&stream)));
            slot.shut_down();
        }
        // A later stream's callback may have dropped the last reference to an earlier stream.
        self.all().for_each(Slot::end_if_orphan);
        os::files().release(None);
    }

    /// Frees the slots of the streams that faulted on the queue.
    fn queue_released(&self, index: u32) {
        let mut next = self.faulted.get(index as usize).map_or(0, |list| list.swap(0, Relaxed));
        while let Some(slot) = next.checked_sub(1).and_then(|index| self.slot(index)) {
            next = slot.next_faulted.load(Relaxed);
            // SAFETY: `Slot::end` left the slot's owner to the queue.
            drop(unsafe { self.slab.unique_from_index(slot.index) });
        }
    }
}

impl Part<Streams> {
    fn new_slot(&self, index: u32) -> Result<Slot> {
        let Config { stream_commands, stream_signals, stream_callbacks, .. } = self.config;
        let callbacks = if stream_callbacks == 0 { stream_commands } else { stream_callbacks };
        let capacity = Capacity::new(stream_commands, stream_signals, callbacks);
        let tables = Mapping::sparse(self.config.memory, capacity.bytes())?;
        let mut signals = core::iter::from_fn(|| {
            let reference = ManuallyDrop::new(self.signals.create_internal(0).ok()?);
            // SAFETY: the reference is never dropped, and its slab is an earlier part.
            Some(unsafe { &*ptr::from_ref(&**reference) })
        });
        // SAFETY: the mapping is new, and the slot keeps it for as long as the core stream.
        let memory = unsafe { from_raw_parts_mut(tables.base().as_ptr().cast(), tables.len()) };
        Ok(Slot {
            core: CacheLine(core_stream::Stream::new(memory, capacity, &mut signals)?),
            // SAFETY: the slot is inside this part.
            streams: unsafe { self.link() },
            index,
            tables,
            server: Server::new(),
            parents: AtomicU32::new(0),
            device_queue: AtomicU32::new(u32::MAX),
            next_faulted: AtomicU32::new(0),
            signal_waits: AtomicU32::new(0),
            open: UnsafeCell::new(MaybeUninit::uninit()),
        })
    }

    /// Makes a stream over `queue`.
    pub(crate) fn open(&self, queue: Queue, options: &Options<'_>) -> Result<Stream> {
        let config = &self.config;
        self.services.start(ServiceKind::Streams, self)?;
        let or_default =
            |given: u32, default: u32| if given == 0 { default } else { given } as usize;
        let kernarg_bytes = or_default(options.kernarg_bytes, config.stream_kernarg_bytes);
        if kernarg_bytes < MIN_KERNARG_BYTES || queue.core().ring().size() < 4 {
            return Err(Error::InvalidSize);
        }
        let mut settings = core_stream::Options::new(Rules::new(config.group_bytes));
        settings.profiling = options.profiling || self.forces_profiling.load(Relaxed);
        (settings.worker, settings.spin_only) = (options.worker, options.spin_only);
        (settings.has_server, settings.track_hazards) = (true, options.track_hazards);
        let agent: &dyn AgentOps = &Host;
        #[cfg(feature = "kfd")]
        let gpu = self.gpus.consumer_of(queue.entry.innermost());
        #[cfg(feature = "kfd")]
        let agent = gpu.as_ref().map_or(agent, |(gpu, _)| gpu);
        agent.configure_stream(&mut settings);
        // SAFETY: an agent's memory lasts as long as the runtime, which streams and buffers keep.
        let memory = unsafe { MemoryRef::new(agent.shared_memory().unwrap_or(config.memory)) };
        let output = (options.print_to != super::options::STANDARD_OUTPUT)
            .then(|| os::files().retain(options.print_to, true).map(File).map_err(|_| Error::File));
        let (output, builtins) = (output.transpose()?, self.builtins()?);
        let kernargs = Mapping::sparse(memory, kernarg_bytes)?;

        let vacant = self.slab.reserve().ok_or(Error::TooManyStreams)?;
        let (id, index) = (vacant.key().0, vacant.index());
        let unique = vacant.try_fill(|| self.new_slot(index))?;
        let slot = self.slot(index).ok_or(Error::TooManyStreams)?;
        slot.reset_server();
        // The queue may be the program's, so it is changed last. Only the mask can be refused alone.
        let prepare = || -> Result<()> {
            if options.worker {
                slot.start_server()?;
            }
            if !options.cu_mask.is_empty() {
                queue.set_cu_mask(options.cu_mask)?;
            }
            if options.priority != Priority::Normal {
                queue.set_priority(options.priority)?;
            }
            Ok(())
        };
        prepare().inspect_err(|_| slot.close_server())?;
        if settings.profiling {
            queue.set_profiling(true);
        }
        let consumed = queue.entry.innermost();
        let open = OpenStream {
            id,
            // SAFETY: it is stored in the slot.
            enqueue: Enqueue::new(unsafe { Uncounted::new(slot) }),
            is_native: consumed.backend.runs_native_kernels(consumed),
            queue,
            #[cfg(feature = "kfd")]
            gpu: gpu.map(|(gpu, queue_address)| super::gpu::GpuStream { gpu, queue_address }),
            memory,
            builtins,
            rules: settings.rules,
            is_cooperative: options.cooperative,
            kernargs,
            kernarg_bytes,
            print_bytes: or_default(options.print_bytes, config.stream_print_bytes),
            print_buffer: spin::Once::new(),
            output,
            is_raw: AtomicBool::new(false),
            is_destroyed: AtomicBool::new(false),
        };
        // SAFETY: the slot is this call's and is detached. The queue and the kernarg ring last until
        // it has been detached again.
        unsafe {
            let open = (*slot.open.get()).write(open);
            let kernargs = from_raw_parts_mut(open.kernargs.base().as_ptr().cast(), kernarg_bytes);
            // The ring's size has been checked.
            let _ = slot.core().attach(open.queue.entry.queue(), slot, kernargs, settings);
        }
        #[cfg(feature = "probe")]
        slot.announce();
        let stream = Stream::new(unique.publish());
        self.report(id, Activity::Created);
        Ok(stream)
    }
}
