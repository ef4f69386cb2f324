//! A dispatch under way: its resident workgroups, and whose turn it is.
//!
//! Any number of threads may [run](Execution::run) it at once, and none waits for another. A
//! thread takes a slot, and runs workgroup after workgroup in it. A workgroup that sleeps or takes
//! long is left in its slot, and the thread moves to the next. So all resident workgroups make
//! progress on a single thread, as kernels that wait for each other need.

use crate::fault::{Cause, Fault};
use crate::launch::Place;
use crate::memory::Regions;
use crate::op::{Context, Flow};
use crate::simd::with_default_floats;
use crate::wave::{LANES, Vector, Wave, lanes};
use crate::{Instruction, Interpreter, Launch, Machine, Position};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use spin::mutex::{SpinMutex, SpinMutexGuard};
use zerocopy::FromBytes;

/// Instructions that a wave, and a workgroup, run before the next has its turn.
const WAVE_TURN: u64 = 4096;
const WORKGROUP_TURN: u64 = 65536;

/// How a call of [`Execution::run`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing is left, beyond what other calls are running and will report.
    Done,
    /// The budget is spent.
    Busy,
    /// Every workgroup that it tried is sleeping, so they are probably waiting for something else.
    Asleep,
}

/// Aligned so that threads share no cache line.
#[repr(align(64))]
struct Slot<'a>(SpinMutex<Workgroup<'a>>);

struct Workgroup<'a> {
    place: Place,
    /// A bit for each wave that has not ended. With none, the slot is free.
    live: u32,
    /// A bit for each wave that waits at the workgroup's barrier.
    at_barrier: u32,
    waves: &'a mut [Wave],
    group: &'a mut [u8],
    private: &'a mut [Vector],
}

/// A dispatch that has started.
pub struct Execution<'a> {
    launch: Launch,
    /// Unique in the process.
    id: u64,
    slots: &'a [Slot<'a>],
    // These order no other memory, so they are relaxed. A slot's lock hands over its workgroup.
    started: AtomicU64,
    next_slot: AtomicUsize,
    has_faulted: AtomicBool,
    arrivals: AtomicU64,
}

impl<'a> Execution<'a> {
    /// How storage and scratch must be aligned, in bytes.
    pub const ALIGN: usize = 64;

    /// The bytes of storage for the registers and group memory of the resident workgroups.
    pub fn storage_bytes(launch: &Launch) -> usize {
        let group = launch.group_bytes().next_multiple_of(Self::ALIGN);
        let each = size_of::<Slot>() + launch.waves() * size_of::<Wave>() + group;
        launch.resident_workgroups().saturating_mul(each)
    }

    /// The bytes of private memory for the resident workgroups.
    pub fn scratch_bytes(launch: &Launch) -> usize {
        let each = launch.waves() * launch.private_words() * size_of::<Vector>();
        launch.resident_workgroups().saturating_mul(each)
    }

    /// `None` means that `storage` or `scratch` is too short or misaligned.
    ///
    /// # Safety
    /// `storage` is not read afterwards, except by another execution: it is left with padding in it.
    #[allow(unsafe_code)]
    pub unsafe fn new(
        launch: &Launch,
        storage: &'a mut [u8],
        mut scratch: &'a mut [u8],
    ) -> Option<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let count = launch.resident_workgroups();
        let (slots, mut storage) = storage.split_at_mut_checked(count * size_of::<Slot>())?;
        // SAFETY: any bytes are a valid `MaybeUninit`, and the caller never reads them back.
        let ([], slots, []) = (unsafe { slots.align_to_mut::<MaybeUninit<Slot>>() }) else {
            return None;
        };
        for slot in &mut *slots {
            let mut private: &mut [Vector] = &mut [];
            let (waves, rest) =
                <[Wave]>::mut_from_prefix_with_elems(storage, launch.waves()).ok()?;
            let group;
            (group, storage) =
                rest.split_at_mut_checked(launch.group_bytes().next_multiple_of(Self::ALIGN))?;
            if let rows @ 1.. = launch.waves() * launch.private_words() {
                (private, scratch) = <[Vector]>::mut_from_prefix_with_elems(scratch, rows).ok()?;
            }
            let (place, group) = (Place::default(), group.get_mut(..launch.group_bytes())?);
            let workgroup = Workgroup { place, live: 0, at_barrier: 0, waves, group, private };
            slot.write(Slot(SpinMutex::new(workgroup)));
        }
        Some(Self {
            launch: *launch,
            id: NEXT_ID.fetch_add(1, Relaxed),
            // SAFETY: the loop has written every slot.
            slots: unsafe { slots.assume_init_ref() },
            started: AtomicU64::new(0),
            next_slot: AtomicUsize::new(0),
            has_faulted: AtomicBool::new(false),
            arrivals: AtomicU64::new(0),
        })
    }

    /// Runs workgroups for about `budget` instructions, and shows in `position` where it is.
    ///
    /// # Errors
    /// The first fault, once. No workgroup has another turn after it.
    pub fn run(
        &self,
        interpreter: &mut Interpreter,
        machine: &dyn Machine,
        position: Option<Position>,
        budget: u64,
    ) -> Result<Step, Fault> {
        let (pc, exec, workgroup) = &Default::default();
        let position = position.unwrap_or(Position { pc, exec, workgroup });
        interpreter.enter(self.id);
        let end = interpreter.instructions().saturating_add(budget);
        let regions = &mut Regions::new(machine);
        with_default_floats(|| {
            let mut sleepers = 0;
            while let Some(mut workgroup) = self.take_slot() {
                let mut step = Step::Done;
                while step == Step::Done && self.fill(&mut workgroup) {
                    step = match self.run_workgroup(&mut workgroup, interpreter, regions, position)
                    {
                        Ok(step) => step,
                        Err(_) if self.has_faulted.swap(true, Relaxed) => return Ok(Step::Done),
                        Err(fault) => return Err(fault),
                    };
                    if interpreter.instructions() >= end {
                        return Ok(Step::Busy);
                    }
                }
                sleepers = if step == Step::Asleep { sleepers + 1 } else { 0 };
                if sleepers == self.slots.len() {
                    return Ok(Step::Asleep);
                }
            }
            Ok(Step::Done)
        })
    }

    /// The next slot that no thread has, and in which there is something to do.
    fn take_slot(&self) -> Option<SpinMutexGuard<'_, Workgroup<'a>>> {
        if self.has_faulted.load(Relaxed) {
            return None;
        }
        let (first, slots) = (self.next_slot.load(Relaxed), self.slots.iter().enumerate());
        slots.clone().skip(first).chain(slots.take(first)).find_map(|(index, slot)| {
            let workgroup = slot.0.try_lock()?;
            let has_work =
                workgroup.live != 0 || self.started.load(Relaxed) < self.launch.workgroups();
            has_work.then(|| self.next_slot.store(index + 1, Relaxed)).and(Some(workgroup))
        })
    }

    /// Starts the next workgroup if the slot is free. Returns whether there is one to run.
    fn fill(&self, workgroup: &mut Workgroup) -> bool {
        if workgroup.live == 0 {
            let index = self.started.fetch_add(1, Relaxed);
            if index >= self.launch.workgroups() {
                return false;
            }
            workgroup.place = self.launch.place(index);
            workgroup.live = u32::MAX >> (32 - workgroup.place.items().div_ceil(LANES as u32));
            self.launch.start(&workgroup.place, workgroup.waves);
        }
        true
    }

    fn run_workgroup(
        &self,
        workgroup: &mut Workgroup,
        interpreter: &mut Interpreter,
        regions: &mut Regions,
        position: Position,
    ) -> Result<Step, Fault> {
        let end = interpreter.instructions() + WORKGROUP_TURN;
        let mut context = Context {
            regions,
            launch: &self.launch,
            arrivals: &self.arrivals,
            group: workgroup.group,
            scratch: workgroup.private,
            fault: (Cause::Halt, 0),
        };
        position
            .workgroup
            .iter()
            .zip(workgroup.place.id)
            .for_each(|(to, id)| to.store(id, Relaxed));
        while workgroup.live != 0 {
            let mut sleeping = 0;
            for index in lanes(workgroup.live & !workgroup.at_barrier) {
                let Some(wave) = workgroup.waves.get_mut(index) else { continue };
                match interpreter.run(wave, &mut context, position, WAVE_TURN) {
                    Flow::Next | Flow::Jump => {}
                    Flow::Barrier => workgroup.at_barrier |= 1 << index,
                    Flow::Sleep => sleeping |= 1 << index,
                    Flow::End => workgroup.live &= !(1 << index),
                    Flow::Fault => return Err(self.fault(wave, &workgroup.place, &mut context)),
                }
            }
            if workgroup.at_barrier == workgroup.live {
                workgroup.at_barrier = 0;
            } else if workgroup.at_barrier | sleeping == workgroup.live {
                return Ok(Step::Asleep);
            }
            if workgroup.live != 0 && interpreter.instructions() >= end {
                return Ok(Step::Busy);
            }
        }
        Ok(Step::Done)
    }

    #[cold]
    fn fault(&self, wave: &Wave, place: &Place, context: &mut Context) -> Fault {
        let ((cause, lane), mut words) = (context.fault, [0; Instruction::MAX_WORDS]);
        context.regions.read_words(wave.pc, &mut words);
        Fault {
            cause,
            pc: wave.pc,
            offset: wave.pc.wrapping_sub(self.launch.entry()) as i64,
            words,
            workgroup: place.id,
            work_item: place.item(wave.index * LANES as u32 + lane as u32),
        }
    }
}
