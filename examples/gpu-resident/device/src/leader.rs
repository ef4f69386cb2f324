//! The block that runs the processor.
//!
//! A read of host memory takes over a microsecond, a fence half of that, and one GPU thread is
//! slow. So packets are fetched in [rounds](crate::round), and slots given back many at a time.

use crate::agent::Gpu;
use crate::crew::Board;
use crate::ending;
use crate::gpu::{self, WARP, block_memory};
use crate::link::{HostSignals, ring_of};
use crate::round::{self, FIRST_HELPER, First, HELPERS, RULES, Shared};
use crate::scout::{self, Desk, Scout};
use aqlite_core::{Consumer, Error, PacketSource, Processor, Signal, Step};
use protocol::{GROUP_BYTES, Setup};

/// Rounds without progress after which the slots are given back.
const QUIET_ROUNDS: u32 = 4;
/// While packets come one at a time, one in this many looks for a backlog. Each look costs the
/// host's next submission a cache miss.
const LOOK_EVERY: u32 = 8;

/// How long to hold back the read that follows a completion.
///
/// Reads of one address do not overlap. One sent at once cannot find the host's answer, and would
/// only hold up the read that can. So the pause follows the host's own time to answer.
#[derive(Default)]
struct Turnaround {
    cycles: u32,
}

impl Turnaround {
    /// About half a trip: past that, a wasted read costs less than waiting.
    const LONGEST: u32 = 1200;

    /// Notes that a packet came after `misses` empty reads. About one answer in 17 is then missed.
    fn learn(&mut self, misses: u32) {
        match misses {
            0 => self.cycles = self.cycles.saturating_sub(4),
            1 => self.cycles = Self::LONGEST.min(self.cycles + 64),
            _ => {}
        }
    }

    fn pause(&self, since: u32) {
        while gpu::cycles().wrapping_sub(since) < self.cycles {}
    }
}

/// The leader block's life.
///
/// # Safety
/// `setup` is valid, and nothing else consumes its queue.
pub unsafe fn lead(setup: &Setup, board: &Board) {
    let (shared, desk) = (block_memory!("round", Shared<'static>), block_memory!("desk", Desk));
    // SAFETY: the caller's promise.
    unsafe {
        let ring = ring_of(&*setup.queue).unwrap_or_else(|cause| ending::trap(cause));
        let signals: &[Signal] = core::slice::from_raw_parts(setup.signals, setup.signal_count);
        match gpu::thread() {
            0 => {
                let mut consumer = Consumer::new(ring);
                let scout = Scout::new(desk, &consumer);
                let cause = process(setup, &mut consumer, signals, board, &scout, shared);
                scout.dismiss();
                round::begin(shared, &consumer, 0, 0);
                board.dismiss();
                ending::report(cause);
            }
            1..WARP => {}
            WARP..FIRST_HELPER => scout::run(desk, ring, signals),
            thread => round::help(shared, thread - FIRST_HELPER),
        }
    }
}

/// Processes some packets, and returns whether to go on. An error ends the kernel.
#[inline(always)]
fn step(
    processor: &mut Processor<'_, impl PacketSource>,
    signals: &HostSignals<'_>,
    agent: &mut Gpu<'_>,
) -> Result<bool, Error> {
    match processor.poll_batch(signals, agent) {
        Step::Completed if agent.is_stopping() => Err(Error::Closed),
        Step::Faulted(cause) => Err(cause),
        other => Ok(other.advanced()),
    }
}

/// Runs rounds on thread 0, and returns why they ended.
#[inline(always)]
unsafe fn process<'a>(
    setup: &Setup,
    consumer: &mut Consumer<'a>,
    all: &[Signal],
    board: &Board,
    scout: &Scout,
    shared: *mut Shared<'a>,
) -> Error {
    let group_memory = block_memory!("lone_group_memory", [u8; GROUP_BYTES as usize]);
    let mut agent = Gpu::new(board, group_memory.cast(), setup.watchdog_ns);
    let mut processor = Processor::new(First::new(consumer.next_id(), None), RULES);
    let mut turnaround = Turnaround::default();
    // `held` packets have been processed and still have their slots.
    let (mut helpers, mut held, mut quiet, mut idle_since): (u32, u32, u32, u64) = (0, 0, 0, 0);
    loop {
        if helpers > 0 {
            // SAFETY: `finish` follows.
            unsafe { round::begin(shared, consumer, held + 1, helpers) };
        }
        let first_id = consumer.next_id() + u64::from(held);
        let first = scout.fetch(first_id, helpers > 0 || held % LOOK_EVERY == 0);
        let is_awaited = first.is_some_and(|packet| !packet.completion_signal().is_none());
        processor = processor.with_source(First::new(first_id, first));
        let mut outcome = step(&mut processor, &HostSignals::new(all, Some(scout)), &mut agent);
        let finished = gpu::cycles();
        let reserved = scout.sequel().reserved;
        let mut next_id = processor.consumer().next_id();
        if helpers > 0 {
            // SAFETY: it follows `begin`.
            let rest = unsafe { round::finish(shared, next_id) };
            if outcome.is_ok() && next_id != first_id {
                // The first packet may have completed before the others were published.
                let signals = HostSignals::new(all, None);
                let mut wide = processor.with_source(rest);
                outcome = Ok(true);
                while outcome == Ok(true) {
                    outcome = step(&mut wide, &signals, &mut agent);
                }
                next_id = wide.consumer().next_id();
                processor = wide.with_source(First::new(next_id, None));
            }
        }

        let processed = (next_id - first_id) as u32;
        held += processed;
        let misses = quiet;
        quiet = if processed > 0 { 0 } else { quiet.saturating_add(1) };
        if quiet == QUIET_ROUNDS {
            idle_since = gpu::nanoseconds();
        } else if quiet > QUIET_ROUNDS && gpu::nanoseconds() - idle_since > setup.watchdog_ns {
            outcome = outcome.and(Err(Error::Timeout));
        }
        let is_due =
            held >= consumer.ring().size() / 4 || quiet >= QUIET_ROUNDS || outcome.is_err();
        if is_due && held > 0 {
            // SAFETY: they were fetched.
            unsafe { scout.give_back(consumer, core::mem::take(&mut held)) };
        }
        if let Err(cause) = outcome {
            return cause;
        }

        // Neighbouring slots share a cache line, so a lone packet is fastest fetched alone.
        let backlog = if processed > 0 { reserved.saturating_sub(next_id) } else { 0 };
        helpers = (2 * backlog).min(HELPERS.into()) as u32;
        if processed > 0 && helpers == 0 && is_awaited {
            turnaround.learn(misses);
            turnaround.pause(finished);
        }
    }
}
