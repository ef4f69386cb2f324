//! A self-test of every agent, whose report is meant for a bug tracker.
//!
//! Each line is written before the next check starts, so a report that stops short shows where.

#[cfg(feature = "kfd")]
mod gpu;

use crate::runtime::abi::{Barrier, FenceScope, Packet};
use crate::runtime::{Condition, Error, Queue, Runtime, Signal};
use core::fmt::{self, Write};
use core::time::Duration;

/// How long any one packet may take.
const PATIENCE: Duration = Duration::from_secs(10);
const ELEMENTS: usize = 4096;
const ROUND_TRIPS: usize = 501;

/// How a check ended, if no call failed.
enum Finding {
    Passed,
    /// The figure's unit or meaning, and the figure in nanoseconds.
    Measured(&'static str, u64),
    /// Not a failure, for this reason.
    #[cfg_attr(not(feature = "kfd"), allow(dead_code))]
    Omitted(&'static str),
    Wrong(&'static str),
}

type Outcome = Result<Finding, Error>;

struct Report<'a> {
    out: &'a mut dyn Write,
    failures: u32,
    omissions: u32,
}

impl Report<'_> {
    fn check(&mut self, name: &str, run: &dyn Fn() -> Outcome) -> fmt::Result {
        write!(self.out, "  {name:<12}")?;
        let outcome = run();
        self.failures += u32::from(matches!(outcome, Ok(Finding::Wrong(_)) | Err(_)));
        self.omissions += u32::from(matches!(outcome, Ok(Finding::Omitted(_))));
        match outcome {
            Ok(Finding::Passed) => writeln!(self.out, "ok"),
            Ok(Finding::Measured(what, nanos)) => {
                writeln!(self.out, "ok, {}.{:02} us {what}", nanos / 1000, nanos % 1000 / 10)
            }
            Ok(Finding::Omitted(why)) => writeln!(self.out, "{why}"),
            Ok(Finding::Wrong(what)) => writeln!(self.out, "FAILED: {what}"),
            Err(cause) => writeln!(self.out, "FAILED: {cause}"),
        }
    }
}

/// Tests the CPU agent and each GPU: a barrier, a copy, a vector-add kernel, timestamps and the
/// time of a round trip. A GPU also tries each way of copying, unaligned loads, group and private
/// memory, and a trap. Returns whether no check failed.
///
/// # Errors
/// Only if the report cannot be written.
pub fn run(runtime: &Runtime, out: &mut dyn Write) -> Result<bool, fmt::Error> {
    let mut report = Report { out, failures: 0, omissions: 0 };
    writeln!(report.out, "aqlite {} self-test", env!("CARGO_PKG_VERSION"))?;
    crate::runtime::os::get().write_version(report.out)?;
    writeln!(report.out)?;

    writeln!(report.out, "\nCPU agent")?;
    report.check("barrier", &|| barrier(runtime, &runtime.queue()?))?;
    report.check("copy", &|| compute(runtime, &|index| operands(index).0))?;
    report.check("vector add", &|| compute(runtime, &sum))?;
    report
        .check("timestamps", &|| timestamps(runtime, &runtime.queue()?, Barrier::and([]).into()))?;
    report.check("latency", &|| latency(runtime, &runtime.queue()?))?;
    #[cfg(feature = "kfd")]
    gpu::test_all(runtime, &mut report)?;

    match (report.failures, report.omissions) {
        (0, 0) => writeln!(report.out, "\nAll checks passed."),
        (0, omitted) => writeln!(report.out, "\nNo check failed, but {omitted} did not run."),
        (failed, _) => writeln!(report.out, "\n{failed} of the checks FAILED."),
    }?;
    Ok(report.failures == 0)
}

fn operands(index: usize) -> (u32, u32) {
    ((index as u32 + 1).wrapping_mul(0x9E37_79B9), index as u32 * 3)
}

fn sum(index: usize) -> u32 {
    let (a, b) = operands(index);
    a.wrapping_add(b)
}

/// Has the CPU agent's threads fill an array, a workgroup at a time.
fn compute(runtime: &Runtime, element: &(dyn Fn(usize) -> u32 + Sync)) -> Outcome {
    let mut results = [0; ELEMENTS];
    runtime.queue()?.for_each_chunk(&mut results, 64, |offset, chunk| {
        (offset..).zip(chunk).for_each(|(index, result)| *result = element(index));
    })?;
    let is_right = results.iter().enumerate().all(|(index, &result)| result == element(index));
    Ok(if is_right { Finding::Passed } else { Finding::Wrong("the result is wrong") })
}

/// Submits a packet whose addresses the caller keeps valid, and waits for it. After an error the
/// queue is closed, so those addresses are free.
fn complete(queue: &Queue, mut packet: Packet, done: &Signal) -> Result<(), Error> {
    done.store(1, crate::runtime::Order::Relaxed);
    packet.set_completion_signal(done.handle());
    packet.set_header(packet.header().with_fences(FenceScope::System, FenceScope::System));
    // SAFETY: every caller in this module keeps the packet's memory until this returns.
    unsafe { queue.submit(&[packet]) }?;
    let outcome = done.wait(Condition::Equal, 0, PATIENCE);
    outcome.map(drop).inspect_err(|_| _ = queue.close())
}

/// A barrier must hold until its dependency is met, and then wake a waiter that sleeps.
fn barrier(runtime: &Runtime, queue: &Queue) -> Outcome {
    let (gate, done) = (runtime.signal(1)?, runtime.signal(1)?);
    // SAFETY: the signals outlive the packet, since the queue is closed below.
    unsafe { queue.submit(&[Barrier::and([gate.handle()]).completion(done.handle()).into()]) }?;
    let early = done.wait(Condition::Equal, 0, Duration::from_millis(10));
    gate.store(0, crate::runtime::Order::Release);
    let started = Runtime::now();
    let late = done.wait(Condition::Equal, 0, PATIENCE);
    let slept_through = u128::from(Runtime::now() - started) >= PATIENCE.as_nanos();
    queue.close();
    Ok(match (early, late?) {
        (Ok(_), _) => Finding::Wrong("it did not wait for its dependency"),
        _ if slept_through => Finding::Wrong("it completed, but no interrupt woke the waiter"),
        _ => Finding::Passed,
    })
}

/// A packet's times must lie between its submission and the end of the wait for it.
fn timestamps(runtime: &Runtime, queue: &Queue, packet: Packet) -> Outcome {
    /// What reading two clocks one after the other may be off by.
    const SLACK_NS: u64 = 20_000_000;
    let done = runtime.signal(1)?;
    queue.set_profiling(true);
    let before = Runtime::now();
    complete(queue, packet, &done)?;
    let after = Runtime::now();
    Ok(match queue.timestamps(&done) {
        None => Finding::Wrong("the agent wrote none"),
        Some(times)
            if times.start + SLACK_NS < before
                || times.end < times.start
                || times.end > after + SLACK_NS =>
        {
            Finding::Wrong("they are not on the host's clock")
        }
        Some(times) => Finding::Measured("from start to end", times.end - times.start),
    })
}

fn latency(runtime: &Runtime, queue: &Queue) -> Outcome {
    let done = runtime.signal(1)?;
    let mut times = [0; ROUND_TRIPS];
    for time in &mut times {
        let started = Runtime::now();
        complete(queue, Barrier::and([]).into(), &done)?;
        *time = Runtime::now() - started;
    }
    let median = *times.select_nth_unstable(ROUND_TRIPS / 2).1;
    Ok(Finding::Measured("for a barrier's round trip (median)", median))
}
