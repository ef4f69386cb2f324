//! The slab of streams, what they share, and the opening of one.

use super::agent::Agent;
use super::closure::{run_closure, run_transfer};
use super::file::File;
use super::server::Server;
use super::slot::{Slot, StreamPin, Tenancy};
use super::{Activity, Enqueue, Options};
use crate::platform::Linux;
use crate::queue::Entry;
use crate::state::State;
use crate::sys::memory::{Mapping, Plan, Plot};
use crate::{Config, Priority, Queue};
use aqlite_core::abi::KernelObject;
use aqlite_core::host::{Key, Life, Table};
use aqlite_core::stream::{self as core_stream, Capacity};
use aqlite_core::sync::{Mutex, without_unwinding};
use aqlite_core::{Error, Result, Rules};
use core::cell::UnsafeCell;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};

pub(super) type Observer = &'static (dyn Fn(u64, Activity) + Sync);

/// The native kernels that streams bring with them.
#[derive(Clone, Copy)]
pub(crate) struct Builtins {
    pub closure: KernelObject,
    pub transfer: KernelObject,
}

/// Zeroed memory is one that has never been used.
pub(super) struct SlotCell {
    built: AtomicBool,
    slot: UnsafeCell<MaybeUninit<Slot>>,
}

// SAFETY: the slot is written once, before `built` is set.
unsafe impl Sync for SlotCell {}

pub(crate) struct StreamsPlots {
    lives: Plot<Life>,
    cells: Plot<SlotCell>,
}

fn capacity(config: &Config) -> Capacity {
    Capacity::new(config.stream_commands, config.stream_signals, config.stream_callbacks)
}

impl StreamsPlots {
    pub fn new(plan: &mut Plan, config: &Config) -> Self {
        let count = config.streams as usize;
        Self { lives: plan.array(count), cells: plan.array(count) }
    }

    /// How many of the runtime's signals the streams may need: their own, and some for parent kernels,
    /// which otherwise draw on those that the program leaves unused.
    pub fn signals(config: &Config) -> usize {
        let each = config.stream_signals as usize + 1 + 16;
        each.saturating_mul(config.streams as usize).min(1 << 28)
    }
}

/// Called through a pointer, so that a program without streams links none of their code.
pub(super) struct Hooks {
    pub poll: fn(&'static State) -> bool,
    pub stop: fn(&'static State),
}

/// The CPU agent, and each GPU.
const AGENTS: usize = if cfg!(feature = "kfd") { 65 } else { 1 };

/// The default device queue of each agent.
pub(super) struct DeviceQueues(pub [Option<StreamPin>; AGENTS]);

impl Default for DeviceQueues {
    fn default() -> Self {
        Self([const { None }; AGENTS])
    }
}

#[derive(Default)]
pub(super) struct Shared {
    builtins: Option<Builtins>,
    pub observer: Option<Observer>,
    pub device_queues: DeviceQueues,
}

pub(crate) struct Streams {
    pub(super) table: Table<'static>,
    cells: &'static [SlotCell],
    hooks: AtomicPtr<Hooks>,
    pub(super) shared: Mutex<Shared>,
    pub(super) observed: AtomicBool,
    pub(super) force_profiling: AtomicBool,
    /// Guards every buffer's users. Taken before a stream's lock.
    pub(super) tracking: Mutex<()>,
    /// Held by the one cooperative launch that may have the CPU agent's workers.
    pub(super) cooperating: AtomicBool,
}

impl Streams {
    /// # Safety
    /// The plots' plan made `mapping`, which outlives the result.
    pub unsafe fn new(plots: StreamsPlots, mapping: &Mapping, platform: &'static Linux) -> Self {
        // SAFETY: the caller's promise; zero is valid for each of these.
        unsafe {
            Self {
                table: Table::new(plots.lives.shared(mapping), platform, u32::MAX, 0),
                cells: plots.cells.shared(mapping),
                hooks: AtomicPtr::default(),
                shared: Mutex::new(Shared::default()),
                observed: AtomicBool::new(false),
                force_profiling: AtomicBool::new(false),
                tracking: Mutex::new(()),
                cooperating: AtomicBool::new(false),
            }
        }
    }

    fn hooks(&self) -> Option<&'static Hooks> {
        // SAFETY: the pointer is null or to a constant.
        unsafe { self.hooks.load(Relaxed).as_ref() }
    }

    /// In poll mode, serves each stream once. Returns whether any moved.
    pub fn poll(&self, state: &'static State) -> bool {
        state.config.poll_mode && self.hooks().is_some_and(|hooks| (hooks.poll)(state))
    }

    /// Once the queues are closed: fails what is left, and joins the streams' threads.
    pub fn stop(&self, state: &'static State) {
        if let Some(hooks) = self.hooks() {
            (hooks.stop)(state);
        }
    }

    /// For a queue that is being freed: lets the slots of the streams that faulted on it be reused.
    pub fn release_orphans(&self, entry: &Entry) {
        let mut next = entry.orphan_streams.load(Relaxed);
        while let Some(slot) = next.checked_sub(1).and_then(|index| self.slot(index)) {
            next = slot.next_orphan.load(Relaxed);
            self.table.recycle(slot.index);
        }
    }

    /// # Safety
    /// Nothing uses the runtime any more.
    pub unsafe fn unmap_leftovers(&self) {
        // SAFETY: the caller's promise.
        self.slots().for_each(|slot| drop(unsafe { ptr::read(&*slot.tables) }));
    }

    #[inline]
    pub(super) fn slot(&self, index: u32) -> Option<&'static Slot> {
        // Acquire: pairs with `build`.
        let cell = self.cells.get(index as usize).filter(|cell| cell.built.load(Acquire))?;
        // SAFETY: it is built.
        Some(unsafe { (*cell.slot.get()).assume_init_ref() })
    }

    /// The slot at `address`.
    #[inline]
    pub(super) fn slot_at(&self, address: u64) -> Option<&'static Slot> {
        let offset = address.wrapping_sub(self.cells.as_ptr().addr() as u64);
        let slot = self.slot(u32::try_from(offset / size_of::<SlotCell>() as u64).ok()?)?;
        (ptr::from_ref(slot).addr() as u64 == address).then_some(slot)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &'static Slot> {
        (0..self.table.high_water()).filter_map(|index| self.slot(index))
    }

    /// The stream with this id, unless it has been destroyed.
    pub(super) fn pin(&self, id: u64) -> Result<StreamPin> {
        let slot = self.slot(Key(id).index()).filter(|_| id >> 62 == 0 && self.table.pin(Key(id)));
        // SAFETY: the table has just counted the pin.
        slot.map(|slot| unsafe { StreamPin::adopt(slot) }).ok_or(Error::StaleHandle)
    }

    /// # Safety
    /// The caller has reserved slot `index`.
    unsafe fn build(&self, state: &'static State, index: u32) -> Result<&'static Slot> {
        if let Some(slot) = self.slot(index) {
            return Ok(slot);
        }
        let capacity = capacity(&state.config);
        let cell = self.cells.get(index as usize).ok_or(Error::TooManyStreams)?;
        let tables = Mapping::new(state.config.memory, capacity.bytes())?;
        let signal = || state.signals.create_internal(0).ok();
        let mut signals = core::iter::from_fn(signal).map(|pin| ManuallyDrop::new(pin).get());
        // SAFETY: the cell is the reserved slot's, and keeps the tables.
        let slot = unsafe {
            let memory =
                core::slice::from_raw_parts_mut(tables.base().as_ptr().cast(), capacity.bytes());
            let slot: &'static Slot = (*cell.slot.get()).write(Slot {
                core: core_stream::Stream::new(memory, capacity, &mut signals)?,
                state,
                index,
                tables: ManuallyDrop::new(tables),
                server: Server::new(),
                raw: AtomicBool::new(false),
                awaited: AtomicU32::new(u32::MAX),
                next_orphan: AtomicU32::new(0),
                enqueue: UnsafeCell::new(MaybeUninit::uninit()),
                tenancy: UnsafeCell::new(MaybeUninit::uninit()),
            });
            (*slot.enqueue.get()).write(Enqueue::new(slot));
            slot
        };
        // Release: pairs with `slot`.
        cell.built.store(true, Release);
        Ok(slot)
    }

    fn builtins(&self, state: &'static State) -> Result<Builtins> {
        let mut shared = self.shared.lock(state.platform);
        match shared.builtins {
            Some(builtins) => Ok(builtins),
            None => Ok(*shared.builtins.insert(Builtins {
                closure: state.cpu.register_own(
                    crate::cpu::Tag::Kernel,
                    "stream closure",
                    run_closure,
                )?,
                transfer: state.cpu.register_own(
                    crate::cpu::Tag::Builtin,
                    "stream transfer",
                    run_transfer,
                )?,
            })),
        }
    }

    /// Makes a stream over `queue`, with one pin.
    pub(super) fn open(
        queue: Queue,
        agent: &'static dyn Agent,
        options: &Options<'_>,
    ) -> Result<StreamPin> {
        let state = queue.runtime_state();
        let streams = &state.streams;
        streams.hooks.store(ptr::from_ref(&super::server::HOOKS).cast_mut(), Relaxed);
        state.check_running()?;
        let (kernarg_bytes, print_bytes) = (options.kernarg_bytes as usize, options.print_bytes);
        if kernarg_bytes < 4096 || queue.core().ring().size() < 4 {
            return Err(Error::InvalidSize);
        }
        if options.priority != Priority::Normal {
            queue.set_priority(options.priority)?;
        }
        if !options.cu_mask.is_empty() {
            queue.set_cu_mask(options.cu_mask)?;
        }
        let mut settings = core_stream::Options::new(Rules::new(state.config.group_bytes));
        settings.profiling = options.profiling || streams.force_profiling.load(Relaxed);
        (settings.worker, settings.spin_only) = (options.worker, options.spin_only);
        settings.track_hazards = options.track_hazards;
        agent.configure(&mut settings);
        if settings.profiling {
            queue.set_profiling(true);
        }
        let output = (options.print_to != libc::STDOUT_FILENO)
            .then(|| File::duplicate(options.print_to).map_err(|_| Error::File))
            .transpose()?;
        let builtins = streams.builtins(state)?;
        #[cfg(feature = "probe")]
        state.announce_stream_closure(builtins.closure);
        let print_start = kernarg_bytes.next_multiple_of(64);
        let print_len = (print_bytes as usize).saturating_add(8);
        let memory = Mapping::new(agent.memory(state), print_start.saturating_add(print_len))?;
        let (base, consumed) = (memory.base().as_ptr(), queue.entry.innermost());

        let index = streams.table.reserve(false).ok_or(Error::TooManyStreams)?.index;
        // SAFETY: the slot is reserved.
        let slot =
            unsafe { streams.build(state, index) }.inspect_err(|_| streams.table.recycle(index))?;
        let tenancy = Tenancy {
            id: 0,
            native: consumed.backend.runs_native_kernels(consumed),
            queue,
            agent,
            builtins,
            rules: settings.rules,
            cooperative: options.cooperative,
            kernarg_bytes,
            print_buffer: ptr::slice_from_raw_parts_mut(base.wrapping_add(print_start), print_len),
            output,
            _memory: memory,
        };
        // SAFETY: the slot is reserved and detached. The queue and the memory last until it has
        // been detached again.
        let id = unsafe {
            let tenancy = (*slot.tenancy.get()).write(tenancy);
            tenancy.id = streams.table.next_key(index).0;
            let queue = &*ptr::from_ref(&tenancy.queue.entry.queue);
            let kernargs = core::slice::from_raw_parts_mut(base.cast(), kernarg_bytes);
            slot.server.open();
            // It is detached, and the ring is large enough.
            let _ = slot.core.attach(queue, slot, kernargs, settings);
            streams.table.open(index).0
        };
        streams.report(state, id, Activity::Created);
        // SAFETY: opening the slot counted one pin.
        Ok(unsafe { StreamPin::adopt(slot) })
    }

    pub(super) fn report(&self, state: &State, id: u64, activity: Activity) {
        if self.observed.load(Relaxed) {
            let observer = self.shared.lock(state.platform).observer;
            without_unwinding(|| observer.map(|observer| observer(id, activity)));
        }
    }
}
