//! The emulator as a GPU agent of a [`System`].
#![allow(unsafe_code)]

use crate::{Cause, Execution, Fault, Interpreter, Launch, Level, Machine, Position, Region};
use crate::{LANES, MAX_WORKGROUP_SIZE, Space, Step};
use aqlite_core::abi::{AmdQueue, AmdSignal, KernelDispatch, SignalHandle};
use aqlite_core::log::Text;
use aqlite_core::runtime::system::{
    Agent, AgentInfo, DeviceType, Event, Name, Progress, Simulator, System, Turn,
};
use aqlite_core::runtime::{Memory, PAGE, os};
use aqlite_core::{Deadline, Error, Result, log};
use core::cell::UnsafeCell;
use core::mem::{MaybeUninit, offset_of};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// The processors that can be emulated, with their instruction sets. They differ only in name.
const ISAS: [&str; 4] = [
    "amdgcn-amd-amdhsa--gfx1100",
    "amdgcn-amd-amdhsa--gfx1101",
    "amdgcn-amd-amdhsa--gfx1102",
    "amdgcn-amd-amdhsa--gfx1103",
];

/// How many dispatches of one agent can have started and not ended. Others wait for their turn.
pub const MAX_DISPATCHES: usize = 64;

/// Each worker is one workgroup processor: two compute units, of 32 waves each.
const UNITS_PER_WORKER: u32 = 2;
const WAVES_PER_UNIT: u32 = 32;
/// A millisecond or two. Closing a queue and freeing memory wait for this long.
const TURN_INSTRUCTIONS: u64 = 400_000;
/// How long a worker sleeps when all of its waves do.
const SLEEP_NS: u64 = 20_000;
/// Storage up to this size is kept for the next dispatch.
const KEPT_BYTES: usize = 64 << 20;

/// Adds an emulated GPU to `system`. `processor` is `gfx1100`, or one of `gfx1101` to `gfx1103`.
///
/// # Errors
/// [`Error::InvalidArgument`] for any other processor, and those of [`System::add_simulator`].
pub fn add(system: &System, processor: impl AsRef<[u8]>) -> Result<&Agent> {
    let processor = processor.as_ref();
    let is_wanted =
        |isa: &&str| isa.as_bytes().strip_prefix(b"amdgcn-amd-amdhsa--") == Some(processor);
    let Some(isa) = ISAS.into_iter().find(is_wanted) else {
        log!(Error, "cannot emulate \"{}\": only gfx1100 to gfx1103", Text(processor));
        return Err(Error::InvalidArgument);
    };
    let (workers, memory) = (system.runtime().workers(), system.runtime().config().memory);
    let mut info = AgentInfo::default();
    (info.name, info.isa) = (Name::new(processor)?, Name::new(isa)?);
    (info.vendor, info.product) = (Name::new("AMD")?, Name::new("aqlite emulator")?);
    (info.device_type, info.cooperative_queues) = (DeviceType::Gpu, true);
    (info.compute_units, info.clock_mhz) = (UNITS_PER_WORKER * workers, 1000);
    (info.wavefront_size, info.max_workgroup_size) = (LANES as u32, MAX_WORKGROUP_SIZE);
    (info.cache_sizes, info.cache_line_size) = ([32 << 10, 1 << 20, 0, 0], 64);
    (info.host_link.atomics, info.host_link.coherent) = (true, true);
    let gpu = &mut info.gpu;
    (gpu.dies, gpu.shader_engines, gpu.arrays_per_engine) = (1, 1, 1);
    (gpu.simds_per_unit, gpu.waves_per_unit) = (2, WAVES_PER_UNIT);
    let emulator = Emulator {
        level: Level::detect(),
        resident_waves: info.compute_units * WAVES_PER_UNIT,
        worker_count: workers as usize,
        workers: Pages::new(memory, workers as usize * size_of::<Worker>())?,
        slots: SpinMutex::new([const { Slot { owner: None, pages: None } }; MAX_DISPATCHES]),
    };
    system.add_simulator(&info, emulator)
}

/// Zeroed memory that no kernel can reach, since it is in no allocation.
struct Pages {
    source: &'static dyn Memory,
    base: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it owns its memory, which any thread may use and give back.
unsafe impl Send for Pages {}
// SAFETY: it hands out only an address.
unsafe impl Sync for Pages {}

impl Pages {
    fn new(source: &'static dyn Memory, bytes: usize) -> Result<Self> {
        let bytes = bytes.checked_next_multiple_of(PAGE).ok_or(Error::OutOfMemory)?;
        Ok(Self { source, base: source.map_sparse(bytes).ok_or(Error::OutOfMemory)?, bytes })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly these, and their owner is done with them.
        unsafe { self.source.unmap(self.base, self.bytes) };
    }
}

/// Zeroed memory is a worker that has had no turn.
struct Worker {
    /// Counts the starts and ends of turns, so it is odd during one. That is also the lock of the
    /// interpreter, which the first turn makes.
    turns: AtomicU64,
    interpreter: UnsafeCell<MaybeUninit<Interpreter>>,
}

impl Worker {
    /// `None` means that another turn is under way.
    fn take_turn<R>(&self, level: Level, turn: impl FnOnce(&mut Interpreter) -> R) -> Option<R> {
        // Acquire: pairs with the release that ended the last turn.
        let turns = self.turns.fetch_or(1, Acquire);
        if turns % 2 == 1 {
            return None;
        }
        // SAFETY: this thread made the count odd, so it alone has the interpreter.
        let interpreter = unsafe {
            let place = &mut *self.interpreter.get();
            if turns == 0 { Interpreter::new(place, level) } else { place.assume_init_mut() }
        };
        let result = turn(interpreter);
        // Release: pairs with the next turn, and with `Emulator::unmap`.
        self.turns.store(turns + 2, Release);
        Some(result)
    }
}

/// It lies at the start of its slot's pages, before its storage and scratch.
struct Dispatch {
    /// The copy that the kernel reads, since the ring's slot may be reused.
    packet: KernelDispatch,
    execution: Execution<'static>,
}

struct Slot {
    /// The ids of the queue and packet whose [`Dispatch`] the pages hold.
    owner: Option<(u64, u64)>,
    pages: Option<Pages>,
}

struct Emulator {
    level: Level,
    resident_waves: u32,
    worker_count: usize,
    workers: Pages,
    slots: SpinMutex<[Slot; MAX_DISPATCHES]>,
}

impl Emulator {
    fn workers(&self) -> &[Worker] {
        // SAFETY: the pages have room for that many, and started as zeros.
        unsafe { core::slice::from_raw_parts(self.workers.base.cast().as_ptr(), self.worker_count) }
    }

    fn slots(&self) -> SpinMutexGuard<'_, [Slot; MAX_DISPATCHES]> {
        loop {
            match self.slots.try_lock() {
                Some(slots) => return slots,
                None => os::get().yield_now(),
            }
        }
    }

    /// The turn's dispatch, which its first turn starts. `None` means that no slot is free.
    fn dispatch<'a>(&self, turn: &'a Turn) -> Result<Option<&'a Dispatch>> {
        let (owner, mut slots) = (Some((turn.queue_id(), turn.packet_id())), self.slots());
        let place = |owner| slots.iter().position(|slot| slot.owner == owner);
        let place = place(owner).or_else(|| place(None));
        let Some(slot) = place.and_then(|place| slots.get_mut(place)) else { return Ok(None) };
        if slot.owner.is_none() {
            slot.pages = Some(self.start(turn, slot.pages.take())?);
            slot.owner = owner;
        }
        // SAFETY: an owned slot's pages hold its dispatch until `end`, which follows all its turns.
        Ok(slot.pages.as_ref().map(|pages| unsafe { pages.base.cast().as_ref() }))
    }

    /// Returns pages that hold the turn's dispatch: `spare` ones, if they are large enough.
    fn start(&self, turn: &Turn, spare: Option<Pages>) -> Result<Pages> {
        let packet = *turn.packet();
        let launch = Launch::new(&packet, &AgentMachine { turn, packet: &packet });
        let mut launch = launch.inspect_err(|&error| {
            if let (Error::InvalidKernel, Some(name)) =
                (error, turn.system().kernel_name(packet.kernel_object))
            {
                log!(
                    Error,
                    "kernel {name} is compiled for wave64, and the emulator runs only wave32"
                );
            }
        })?;
        launch.resident_waves = self.resident_waves;
        let header = size_of::<Dispatch>().next_multiple_of(Execution::ALIGN);
        let (storage, scratch) =
            (Execution::storage_bytes(&launch), Execution::scratch_bytes(&launch));
        let bytes = storage.saturating_add(scratch).saturating_add(header);
        let pages = match spare.filter(|pages| pages.bytes >= bytes) {
            Some(pages) => pages,
            None => Pages::new(turn.system().runtime().config().memory, bytes)?,
        };
        launch.packet_address = (pages.base.addr().get() + offset_of!(Dispatch, packet)) as u64;
        (launch.packet_id, launch.queue_address) = (turn.packet_id(), turn.queue().addr() as u64);
        // SAFETY: the pages hold these three parts one after another, and only executions use them.
        unsafe {
            let part = |start: usize, bytes: usize| {
                NonNull::slice_from_raw_parts(pages.base.add(start), bytes).as_mut()
            };
            let execution =
                Execution::new(&launch, part(header, storage), part(header + storage, scratch));
            pages
                .base
                .cast()
                .write(Dispatch { packet, execution: execution.ok_or(Error::OutOfMemory)? });
        }
        Ok(pages)
    }
}

impl Simulator for Emulator {
    fn parts(&self, packet: &KernelDispatch) -> u32 {
        let axes = packet.grid_size.into_iter().zip(packet.workgroup_size);
        axes.fold(1, |count, (items, size)| {
            count.saturating_mul(items.div_ceil(size.max(1).into()).max(1))
        })
    }

    fn run(&self, turn: &Turn) -> Result<Progress> {
        let worker = self.workers().get(turn.worker() as usize).ok_or(Error::InvalidArgument)?;
        let step = worker.take_turn(self.level, |interpreter| -> Result<_> {
            let Some(Dispatch { packet, execution }) = self.dispatch(turn)? else {
                return Ok(Ok(Step::Asleep));
            };
            let position = turn.position().map(|it| Position {
                pc: &it.pc,
                exec: &it.exec,
                workgroup: &it.workgroup,
            });
            Ok(execution.run(
                interpreter,
                &AgentMachine { turn, packet },
                position,
                TURN_INSTRUCTIONS,
            ))
        });
        // Listeners may free memory, so a fault is reported only after the turn.
        match step.unwrap_or(Ok(Ok(Step::Busy)))?.map_err(|fault| report(turn, &fault))? {
            Step::Done => return Ok(Progress::Done),
            Step::Busy => {}
            Step::Asleep => sleep(),
        }
        Ok(Progress::Again)
    }

    fn end(&self, queue_id: u64, packet_id: u64) {
        let mut slots = self.slots();
        if let Some(slot) = slots.iter_mut().find(|slot| slot.owner == Some((queue_id, packet_id)))
        {
            slot.owner = None;
            slot.pages.take_if(|pages| pages.bytes > KEPT_BYTES);
        }
    }

    /// A turn remembers regions only until it ends, so this waits for those under way. One that
    /// found the range did so under the table's lock, after it had made its count odd.
    fn unmap(&self, _range: Range<usize>) {
        for worker in self.workers() {
            // Acquire: pairs with the end of the turn, so all its accesses are over.
            let turns = worker.turns.load(Acquire);
            while turns % 2 == 1 && worker.turns.load(Acquire) == turns {
                sleep();
            }
        }
    }
}

fn sleep() {
    os::get().wait(&AtomicU32::new(0), 0, Deadline(os::now() + SLEEP_NS));
}

fn report(turn: &Turn, fault: &Fault) -> Error {
    let (system, object) = (turn.system(), turn.packet().kernel_object);
    match system.kernel_name(object) {
        Some(name) => log!(Error, "in kernel {name}, {fault}"),
        None => log!(Error, "in kernel {object:?}, {fault}"),
    }
    if let (Cause::Outside { space: Space::Global, address, .. }, Some(agent)) =
        (fault.cause, turn.agent())
    {
        const PAGE_NOT_PRESENT: u32 = 1;
        system.report(agent, Event::MemoryFault { address, reasons: PAGE_NOT_PRESENT });
    }
    fault.cause.error()
}

/// What a kernel on the agent can reach: allocations, signals, its packet and its queue.
struct AgentMachine<'a> {
    turn: &'a Turn<'a>,
    packet: &'a KernelDispatch,
}

const SIGNAL_VALUE: Range<u64> = {
    let start = offset_of!(AmdSignal, value) as u64;
    start..start + 8
};

fn constant<T>(value: *const T) -> Region {
    let bytes = ptr::slice_from_raw_parts_mut(value.cast_mut().cast(), size_of::<T>());
    Region { writable: false, ..Region::new(value.addr() as u64, bytes) }
}

impl AgentMachine<'_> {
    fn allocation(&self, address: u64) -> Option<Region> {
        let allocation = self.turn.system().allocation(address.try_into().ok()?, 1)?;
        let host = ptr::with_exposed_provenance_mut(allocation.host_address?);
        let bytes = ptr::slice_from_raw_parts_mut(host, allocation.block.size);
        Some(Region::new(allocation.block.address as u64, bytes))
    }

    /// Calls `visit` with the signal whose `amd_signal_t` holds `address`, unless it is a doorbell.
    fn with_signal<R>(
        &self,
        address: u64,
        visit: impl FnOnce(&aqlite_core::Signal) -> R,
    ) -> Option<R> {
        let handle = SignalHandle(address - address % align_of::<AmdSignal>() as u64);
        // SAFETY: a GPU queue's doorbell, which must not be written, is of another kind.
        let signal = unsafe { self.turn.system().runtime().signal_from_handle(handle) }.ok()?;
        // SAFETY: the signal is held.
        (unsafe { &*signal.abi() }.kind.load(Relaxed) == AmdSignal::USER).then(|| visit(&signal))
    }

    /// A kernel may read all of a signal, and write only its value.
    fn signal(&self, address: u64) -> Option<Region> {
        let whole = self.with_signal(address, |signal| constant(signal.abi()))?;
        let parts = [0..SIGNAL_VALUE.start, SIGNAL_VALUE, SIGNAL_VALUE.end..whole.bytes];
        let part = parts.into_iter().find(|part| part.contains(&(address - whole.start)))?;
        Some(Region {
            start: whole.start + part.start,
            bytes: part.end - part.start,
            host: whole.host.wrapping_add(part.start as usize),
            writable: part == SIGNAL_VALUE,
            watched: true,
        })
    }
}

// SAFETY: `Emulator::unmap` keeps an allocation until the turn ends. The packet and the queue
// outlast the dispatch, and the memory of signals lasts as long as the runtime.
unsafe impl Machine for AgentMachine<'_> {
    fn region(&self, address: u64) -> Option<Region> {
        let own = [constant(self.packet), constant::<AmdQueue>(self.turn.queue())];
        let own = own.into_iter().find(|region| region.holds(address));
        own.or_else(|| self.signal(address)).or_else(|| self.allocation(address))
    }

    fn written(&self, region: &Region) {
        self.with_signal(region.start, aqlite_core::Signal::notify);
    }

    fn now(&self) -> u64 {
        os::now()
    }
}
