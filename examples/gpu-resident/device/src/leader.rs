//! The block that runs the processor.
//!
//! A read of host memory takes over a microsecond, a fence half of that, and one GPU thread is
//! slow. So packets are fetched in [rounds](crate::round), and slots given back many at a time.

use crate::agent::Gpu;
use crate::crew::Board;
use crate::gpu::{self, WARP, block_memory};
use crate::link::{HostSignals, ring_of};
use crate::round::{self, First, HELPERS, RULES, Shared};
use aqlite_core::{Consumer, Error, PacketSource, Processor, Signal, Step};
use core::sync::atomic::Ordering::Release;
use protocol::{GROUP_BYTES, Setup};

/// Rounds without progress after which the slots are given back.
const QUIET_ROUNDS: u32 = 4;
/// While packets come one at a time, one in this many looks for a backlog. Each look costs the
/// host's next submission a cache miss.
const LOOK_EVERY: u32 = 8;
/// Reads of one address do not overlap. One sent straight after a completion cannot find the
/// host's answer to it, and would only hold up the read that can. So the leader waits this long.
const HOST_TURNAROUND_CYCLES: u32 = 550;

/// The leader block's life.
///
/// # Safety
/// `setup` is valid, and nothing else consumes its queue.
pub unsafe fn lead(setup: &Setup, board: &Board) {
    let shared = block_memory!("round", Shared<'static>);
    // SAFETY: the caller's promise.
    unsafe {
        if gpu::thread() == 0 {
            let Ok(ring) = ring_of(&*setup.queue) else { gpu::trap() };
            let mut consumer = Consumer::new(ring);
            let cause = process(setup, &mut consumer, board, shared);
            round::begin(shared, &consumer, 0, 0);
            board.dismiss();
            (*setup.ending).store(u32::from(cause.code()), Release);
        } else if gpu::thread() >= WARP {
            round::help(shared, gpu::thread() - WARP);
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
    board: &Board,
    shared: *mut Shared<'a>,
) -> Error {
    // SAFETY: the host's promise.
    let all: &[Signal] = unsafe { core::slice::from_raw_parts(setup.signals, setup.signal_count) };
    let group_memory = block_memory!("lone_group_memory", [u8; GROUP_BYTES as usize]);
    let mut agent = Gpu::new(board, group_memory.cast(), setup.watchdog_ns);
    let mut processor = Processor::new(First::none(consumer.next_id()), RULES);
    // `held` packets have been processed and still have their slots.
    let (mut helpers, mut held, mut quiet, mut idle_since): (u32, u32, u32, u64) = (0, 0, 0, 0);
    loop {
        if helpers > 0 {
            // SAFETY: `finish` follows.
            unsafe { round::begin(shared, consumer, held + 1, helpers) };
        }
        let first = First::fetch(consumer, held, all, helpers > 0 || held % LOOK_EVERY == 0);
        let (first_id, reserved) = (first.next_id(), first.reserved);
        let signals = HostSignals::new(all, first.completion);
        processor = processor.with_source(first);
        let mut outcome = step(&mut processor, &signals, &mut agent);
        let finished = gpu::cycles();
        let mut next_id = processor.consumer().next_id();
        if helpers > 0 {
            // SAFETY: it follows `begin`.
            let rest = unsafe { round::finish(shared, next_id) };
            if outcome.is_ok() && next_id != first_id {
                // The first packet may have completed before the others were published.
                let signals = HostSignals::new(all, First::none(0).completion);
                let mut wide = processor.with_source(rest);
                outcome = Ok(true);
                while outcome == Ok(true) {
                    outcome = step(&mut wide, &signals, &mut agent);
                }
                next_id = wide.consumer().next_id();
                processor = wide.with_source(First::none(next_id));
            }
        }

        let processed = (next_id - first_id) as u32;
        held += processed;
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
            unsafe { consumer.skip(core::mem::take(&mut held)) };
        }
        if let Err(cause) = outcome {
            return cause;
        }

        // Neighbouring slots share a cache line, so a lone packet is fastest fetched alone.
        let backlog = if processed > 0 { reserved.saturating_sub(next_id) } else { 0 };
        helpers = (2 * backlog).min(HELPERS.into()) as u32;
        while processed > 0
            && helpers == 0
            && gpu::cycles().wrapping_sub(finished) < HOST_TURNAROUND_CYCLES
        {}
    }
}
