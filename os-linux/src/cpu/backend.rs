//! The CPU agent's queues, as the rest of the runtime sees them.

use super::lane::{Course, FENCED_TURNS, Lane, Launching};
use super::search::WORKING;
use crate::queue::{Backend, Blueprint, Entry};
use crate::state::State;
use crate::sys::memory::Mapping;
use crate::sys::{clock, thread};
use crate::{Priority, Queue, QueueInfo, QueueOptions, Runtime};
use aqlite_core::{Consumer, Error, InterceptQueue, Processor, Result, Rules, Slot, Step};
use core::sync::atomic::Ordering::*;

struct CpuAgent;

fn lane(state: &'static State, entry: &Entry) -> Result<&'static Lane> {
    state.cpu.lanes.get(entry.index as usize).ok_or(Error::InvalidQueue)
}

/// Waits for something that nobody announces, because only closing a queue ever waits for it.
pub(super) fn poll_until(mut done: impl FnMut() -> bool) {
    let mut round: u32 = 0;
    while !done() {
        match round.checked_sub(8) {
            None => thread::yield_now(),
            Some(naps) => clock::nap(16_000 << naps.min(6)),
        }
        round = round.saturating_add(1);
    }
}

impl Backend for CpuAgent {
    fn raise(&self, entry: &Entry, cause: Error) {
        let state = entry.state();
        if let Ok(lane) = lane(state, entry) {
            lane.settings.halted.store(true, Relaxed);
        }
        entry.queue.raise(cause);
        state.cpu.heat(entry.index);
    }

    /// The caller empties the queue itself, since every worker may be busy or gone.
    fn stop(&self, entry: &Entry, cause: Error) {
        let state = entry.state();
        let Ok(lane) = lane(state, entry) else { return };
        let (cause, waits) = (entry.queue.fault().unwrap_or(cause), !self.is_calling(entry));
        poll_until(|| {
            while let Some(claim) = lane.board.claim(0, 1) {
                claim.finish(Some(cause), |job, failure| job.wrap_up(state, failure));
            }
            let Some(mut helm) = lane.try_helm() else {
                return false;
            };
            let Some(course) = helm.as_mut() else {
                return true;
            };
            let mut turn = lane.turn(state, course, Launching::Never);
            while turn.advanced {
                turn = lane.turn(state, course, Launching::Never);
            }
            !waits || (turn.step == Step::Idle && course.posted == 0)
        });
    }

    fn is_calling(&self, entry: &Entry) -> bool {
        let state = entry.state();
        let mine =
            state.cpu.desks.iter().filter(|desk| desk.thread.load(Relaxed) == thread::current_id());
        mine.flat_map(|desk| &desk.running).any(|lane| lane.load(Relaxed) == entry.index + 1)
    }

    fn start_service(&self, entry: &Entry) {
        _ = entry.table.start_service();
    }

    fn release(&self, entry: &Entry) {
        let state = entry.state();
        if let Ok(lane) = lane(state, entry) {
            *lane.helm() = None;
        }
        entry.queue.doorbell().set_fenced(false);
    }

    fn has_agent(&self) -> bool {
        true
    }

    fn runs_native_kernels(&self, entry: &Entry) -> bool {
        let state = entry.state();
        lane(state, entry).is_ok_and(|lane| !lane.settings.hooked.load(Relaxed))
    }

    fn set_priority(&self, entry: &Entry, priority: Priority) -> Result<()> {
        let state = entry.state();
        lane(state, entry)?.settings.priority.store(priority as u32, Relaxed);
        state.cpu.prioritised.fetch_or(priority != Priority::Normal, Relaxed);
        Ok(())
    }

    fn set_cu_mask(&self, entry: &Entry, mask: &[u32]) -> Result<()> {
        let state = entry.state();
        let lane = lane(state, entry)?;
        let word = |index: usize| mask.get(index).map_or(0, |word| word & all_units(state, index));
        if !mask.is_empty() && (0..mask.len()).all(|index| word(index) == 0) {
            return Err(Error::InvalidArgument);
        }
        // Two callers at once could otherwise leave a mask that allows nobody.
        let helm = lane.helm();
        for (index, bits) in lane.settings.mask.iter().enumerate().filter(|_| !mask.is_empty()) {
            bits.store(word(index), Relaxed);
        }
        // Release: pairs with `Lane::allows`.
        lane.settings.masked.store(!mask.is_empty(), Release);
        drop(helm);
        state.cpu.crew.call(u32::from(lane.board.has_unclaimed()), &|worker| lane.allows(worker));
        Ok(())
    }

    fn cu_mask(&self, entry: &Entry, mask: &mut [u32]) -> Result<()> {
        let state = entry.state();
        let settings = &lane(state, entry)?.settings;
        // Acquire: pairs with `set_cu_mask`.
        let masked = settings.masked.load(Acquire);
        for (index, word) in mask.iter_mut().enumerate() {
            let set = settings.mask.get(index).filter(|_| masked);
            *word = set.map_or(all_units(state, index), |bits| bits.load(Relaxed));
        }
        Ok(())
    }

    fn info(&self, entry: &Entry) -> Result<QueueInfo> {
        let state = entry.state();
        let priority = match lane(state, entry)?.priority() {
            0 => Priority::Low,
            1 => Priority::Normal,
            _ => Priority::High,
        };
        Ok(QueueInfo {
            priority,
            compute_units: state.cpu.worker_count(),
            doorbell_id: u64::from(entry.index),
        })
    }
}

/// Word `index` of the mask that has every worker's bit.
fn all_units(state: &State, index: usize) -> u32 {
    let units =
        (state.cpu.worker_count() as usize).saturating_sub(index.saturating_mul(32)).min(32);
    u32::MAX.checked_shr(32 - units as u32).unwrap_or(0)
}

impl Runtime {
    /// Creates a queue on the CPU agent, with the default options.
    pub fn queue(&self) -> Result<Queue> {
        let size = QueueOptions::new().size.min(self.config().max_queue_size);
        self.queue_with(&QueueOptions::with_size(1 << size.max(1).ilog2()))
    }

    /// Creates a queue on the CPU agent, with room for at least four packets. The first one
    /// starts the agent's threads.
    pub fn queue_with(&self, options: &QueueOptions) -> Result<Queue> {
        let state = self.state.get();
        let slots = state.queues.check_size(options.size, InterceptQueue::MIN_SIZE)?;
        state.cpu.workers.start(state, &WORKING)?;
        let memory = Mapping::new(state.config.memory, slots * size_of::<Slot>())?;
        let ring = memory.base().cast();
        let blueprint = Blueprint {
            backend: &CpuAgent,
            options,
            ring,
            memory: Some(memory),
            doorbell: None,
            wrapped: None,
        };
        let mut rules = Rules::new(state.config.group_bytes);
        (rules.inherit_failures, rules.max_workgroup_size) =
            (options.inherit_failures, options.max_workgroup_size);
        let mut connect = |entry: &'static Entry| {
            let (lane, queue) = (lane(state, entry)?, &entry.queue);
            lane.settings.hooked.store(options.dispatch_hook.is_some(), Relaxed);
            // SAFETY: the queue is new and its slot is reserved, so the lane is its only consumer.
            unsafe {
                let processor = Processor::new(Consumer::new(queue.ring()), rules);
                lane.occupy(Course {
                    entry,
                    queue,
                    processor,
                    hook: options.dispatch_hook,
                    posted: 0,
                    fenced_turns: FENCED_TURNS,
                });
            }
            state.cpu.lanes_used.fetch_max(entry.index + 1, Relaxed);
            // Shows from the start that this consumer need not be polled.
            queue.wake_producers();
            // Nothing has been submitted yet, so this needs no fence.
            queue.doorbell().set_fenced(true);
            if !entry.watch(crate::services::ServiceKind::Cpu, [queue.doorbell()]) {
                state.cpu.heat(entry.index);
            }
            Ok(())
        };
        // SAFETY: the ring is the blueprint's own mapping.
        unsafe { state.queues.create(blueprint, &mut connect) }.map(Queue::new)
    }
}
