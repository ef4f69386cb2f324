//! Real work through the ordinary queue, intercept and stream API, checked on the host.

use crate::resident::{PATIENCE, Resident, completion};
use anyhow::{Result, ensure};
use aqlite_core::abi::{Barrier, Condition, Grid, KernelDispatch, KernelObject, Packet};
use aqlite_core::stream::{Access, Capacity, Command, Options, Step, Stream};
use aqlite_core::{Error, Observer, Order, Rules, Signal};
use protocol::*;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Adds two vectors and sums the result, on a stream that finds the barriers from the accesses.
pub fn vectors(gpu: Resident<'_>) -> Result<()> {
    const LEN: usize = 1_000_003;
    const WORKGROUP: usize = 1024;
    const GROUPS: usize = LEN.div_ceil(WORKGROUP);
    let left = gpu.arena.slice(LEN, |x| scramble(x as u64));
    let right = gpu.arena.slice(LEN, |x| scramble(!x as u64) >> 1);
    // Each output has one element too many, which must stay as it is.
    let [sum, totals, total] = [LEN, GROUPS, 1].map(|len| gpu.arena.slice(len + 1, |_| u64::MAX));

    // SAFETY: the stream and the stop packet both go to the proxy.
    let intercept = unsafe { gpu.intercept() }?;
    static SEEN: AtomicU64 = AtomicU64::new(0);
    intercept.attach(&Observer(|_: &Packet, _| _ = SEEN.fetch_add(1, Relaxed)))?;
    let capacity = Capacity::new(16, 8, 1);
    let tables = vec![MaybeUninit::uninit(); capacity.bytes()].leak();
    let mut signals = std::iter::repeat_with(|| gpu.signal(0));
    let stream: &Stream<'_> = Box::leak(Box::new(Stream::new(tables, capacity, &mut signals)?));
    let kernargs = gpu.arena.slice(4096, |_| MaybeUninit::uninit());
    stream.attach(intercept.proxy(), &(), kernargs, Options::new(Rules::new(GROUP_BYTES)))?;

    let over = |kernel: KernelObject, len: usize| {
        let dispatch = KernelDispatch::new(kernel, Grid::new_1d(len as u32, WORKGROUP as u16));
        [Step::Dispatch(dispatch.group_memory(BLOCK_THREADS * 8))]
    };
    let reads = |vector: &[u64]| Access::read(vector.as_ptr() as u64, size_of_val(vector) as u64);
    let writes = |vector: &[u64]| Access { writes: true, ..reads(vector) };
    let accesses = [reads(left), reads(right), writes(sum)];
    let add = VectorAdd { left: left.as_ptr(), right: right.as_ptr(), sum: sum.as_mut_ptr() };
    let first = Reduce { values: add.sum, totals: totals.as_mut_ptr() };
    let second = Reduce { values: first.totals, totals: total.as_mut_ptr() };
    // SAFETY: the vectors cover the grids, and are left alone until the stream has finished.
    unsafe {
        let steps = [over(VECTOR_ADD, LEN), over(REDUCE, LEN), over(REDUCE, GROUPS)];
        stream.enqueue(&Command::new(&steps[0]).arguments(&add).accesses(&accesses), PATIENCE)?;
        stream.enqueue(&Command::new(&steps[1]).arguments(&first), PATIENCE)?;
        stream.enqueue(&Command::new(&steps[2]).arguments(&second), PATIENCE)?;
    }
    stream.finish(PATIENCE)?;

    let expected = || left.iter().zip(&*right).map(|(a, b)| a.wrapping_add(*b));
    ensure!(expected().chain([u64::MAX]).eq(sum.iter().copied()), "the vector sum is wrong");
    ensure!(*total == [expected().fold(0, u64::wrapping_add), u64::MAX], "the reduction is wrong");
    ensure!(totals[GROUPS] == u64::MAX, "the reduction wrote too far");
    ensure!(SEEN.load(Relaxed) >= 3, "the interceptor missed packets");
    println!("vector add and reduction of {LEN} elements, through a stream and an interceptor: ok");
    gpu.stop(intercept.proxy())
}

/// Barriers hold back the packets behind them until the host says so.
pub fn barriers(gpu: Resident<'_>) -> Result<()> {
    let [first, second, never, after_or, after_and] = [1; 5].map(|value| gpu.signal(value));
    let empty = KernelDispatch::new(EMPTY, Grid::SINGLE);
    let packets: [Packet; 4] = [
        Barrier::or([never.handle(), first.handle()]).into(),
        empty.completion(after_or.handle()).into(),
        Barrier::and([first.handle(), second.handle()]).into(),
        empty.completion(after_and.handle()).into(),
    ];
    // SAFETY: the packets hold only signals.
    unsafe { gpu.queue.submit(&packets, PATIENCE) }?;
    for (gate, behind) in [(first, after_or), (second, after_and)] {
        let early = behind.wait(Condition::Equal, 0, Duration::from_millis(50));
        ensure!(early == Err(Error::Timeout), "a packet passed a closed barrier");
        gate.store(0, Order::Release);
        completion(behind)?;
    }
    println!("barrier-OR and barrier-AND: ok");
    let queue = gpu.queue;
    gpu.stop(queue)
}

/// A kernel submits packets to the intercept queue in front of its own GPU.
pub fn device_doorbell(gpu: Resident<'_>) -> Result<()> {
    const COUNT: usize = 100;
    // SAFETY: everything goes to the proxy.
    let intercept = unsafe { gpu.intercept() }?;
    let proxy = intercept.proxy();
    static SEEN: AtomicU64 = AtomicU64::new(0);
    intercept.attach(&Observer(|_: &Packet, _| _ = SEEN.fetch_add(1, Relaxed)))?;

    let (go, relayed, done) = (gpu.signal(1), gpu.signal(1), gpu.signal(COUNT as i64));
    let child = KernelDispatch::new(EMPTY, Grid::new_1d(1000, 10)).completion(done.handle());
    let packets = gpu.arena.slice(COUNT, |_| Packet::from(child)).as_ptr();
    let relay = gpu.arena.one(|| Relay { queue: proxy.abi(), packets, count: COUNT });
    let parent =
        KernelDispatch::new(RELAY, Grid::SINGLE).arguments(relay).completion(relayed.handle());
    // SAFETY: the kernel starts once the host has left the proxy, and is then its only producer.
    let first =
        unsafe { proxy.submit(&[Barrier::and([go.handle()]).into(), parent.into()], PATIENCE) }?;
    go.store(0, Order::Release);

    // A host's event thread would do this: poll whenever the device has rung.
    let last = first as i64 + 1 + COUNT as i64;
    let mut rung: i64 = 0;
    while rung < last {
        rung = proxy.doorbell().wait(Condition::AtLeast, rung + 1, PATIENCE)?;
        intercept.poll();
    }
    completion(relayed)?;
    completion(done)?;
    ensure!(SEEN.load(Relaxed) == COUNT as u64 + 2, "the interceptor missed packets");
    println!("{COUNT} packets submitted by a kernel to an intercept queue: ok");
    gpu.stop(proxy)
}

/// A bad packet ends the kernel, and the waiters get the cause.
pub fn fault(gpu: Resident<'_>) -> Result<()> {
    let [before, after] = [1; 2].map(|value| gpu.signal(value));
    let empty = KernelDispatch::new(EMPTY, Grid::SINGLE);
    let unknown = KernelDispatch::new(KernelObject(999), Grid::SINGLE);
    let packets = [empty.completion(before.handle()), unknown, empty.completion(after.handle())];
    // SAFETY: the packets hold only signals.
    unsafe { gpu.queue.submit(&packets.map(Packet::from), PATIENCE) }?;
    completion(before)?;
    let outcome = after.wait(Condition::Equal, 0, PATIENCE);
    ensure!(outcome == Err(Error::InvalidKernel), "after a bad packet: {outcome:?}");
    ensure!(gpu.join()? == Error::InvalidKernel, "the kernel ended for another cause");
    println!("a bad packet faults the queue: ok");
    Ok(())
}

/// The kernel ends even if it is stuck at a barrier and nobody stops it.
pub fn watchdog(gpu: Resident<'_>) -> Result<()> {
    let [never, done] = [1; 2].map(|value| gpu.signal(value));
    times_out(gpu, Barrier::and([never.handle()]).completion(done.handle()).into(), done)?;
    println!("the watchdog ends a kernel that is stuck at a barrier: ok");
    Ok(())
}

/// So it does in a grid that takes seconds. That is a trap, so no CUDA call works afterwards.
pub fn overrun(gpu: Resident<'_>) -> Result<()> {
    let done = gpu.signal(1);
    let long = KernelDispatch::new(EMPTY, Grid::new_1d(u32::MAX, 1)).completion(done.handle());
    times_out(gpu, long.into(), done)?;
    println!("the watchdog ends a grid that runs too long: ok");
    Ok(())
}

/// Requires that the kernel gets as far as `packet`, and that its signal `done` then fails.
fn times_out(gpu: Resident<'_>, packet: Packet, done: &Signal) -> Result<()> {
    let reached = gpu.signal(1);
    let before = KernelDispatch::new(EMPTY, Grid::SINGLE).completion(reached.handle());
    // SAFETY: the packets hold only signals.
    unsafe { gpu.queue.submit(&[before.into(), packet], PATIENCE) }?;
    completion(reached)?;
    ensure!(completion(done).is_err(), "the packet completed");
    // A wait that merely runs out also says `Timeout`, but leaves no failure on the signal.
    let failure = done.failure();
    ensure!(failure == Some(Error::Timeout), "the packet's signal has the failure {failure:?}");
    ensure!(gpu.join()? == Error::Timeout, "the kernel ended for another cause");
    Ok(())
}
