//! aqlite's engine alone, on two cores with no OS and no heap.
//!
//! The first core submits kernels through a stream and an intercept queue. The second runs the
//! packet processor, and sleeps until an inter-processor interrupt when it has nothing to do.
#![no_std]
#![no_main]

mod interrupts;
mod kernels;
mod sampler;

use aqlite_core::abi::{Barrier, Grid, KernelDispatch, KernelObject, Packet, PacketKind};
use aqlite_core::sampling::SampleReader;
use aqlite_core::self_check::SelfCheck;
use aqlite_core::stream::{Access, Capacity, Command, Options, Step, Stream};
use aqlite_core::*;
use bare_metal::platform::{self, HUB};
use bare_metal::{board, console, println};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;
use kernels::{CHECKSUM, Chunk, JOIN, Join, Kernels, Part};
use spin::Once;
use static_cell::StaticCell;

const NUMBERS: usize = 100_000;
const CHUNK: usize = 4000;
const WORKGROUP: usize = 1000;
/// What zlib gives for the same text.
const EXPECTED: u32 = 0x67B1_21FD;
const PATIENCE: Duration = Duration::from_secs(20);
const STREAM: Capacity = Capacity::new(32, 8, 1);

static SELF_CHECK: SelfCheck = SelfCheck::new(&HUB);
/// Two for each queue, the retry signal, and nine for the stream.
static SIGNALS: [Signal; 14] = [const { Signal::new(&HUB, 0) }; _];
/// Smaller than the job, so that the intercept queue has to hold packets back.
static AGENT_RING: RingStorage<8> = RingStorage::new();
static PROXY_RING: RingStorage<16> = RingStorage::new();
static AGENT_QUEUE: Once<Queue<'static>> = Once::new();
static INTERCEPT: Once<InterceptQueue<'static>> = Once::new();
static DISPATCHES_SEEN: AtomicU32 = AtomicU32::new(0);

/// Moves a value to a static of its own, and lends it for good.
macro_rules! keep {
    ($type:ty, $value:expr) => {{
        static CELL: StaticCell<$type> = StaticCell::new();
        CELL.init($value)
    }};
}

bare_metal::image! { first_core, second_core, on_alarm }

fn on_alarm(pc: usize) {
    interrupts::on_alarm();
    sampler::on_alarm(pc);
}

fn second_core() -> ! {
    // The first core reports whatever the check finds.
    _ = SELF_CHECK.follow(PATIENCE);
    let (queue, intercept) = (AGENT_QUEUE.wait(), INTERCEPT.wait());
    // SAFETY: the first core has dropped the queue's consumer.
    let mut processor = Processor::new(unsafe { Consumer::new(queue.ring()) }, Rules::new(0));
    let (watched, needs_poll) = (intercept.wake_signals(), || intercept.needs_poll());
    loop {
        processor.serve_or_wait(queue, &SIGNALS, &mut Kernels, Wait::FOREVER, &watched, needs_poll);
        if needs_poll() {
            intercept.poll();
        }
    }
}

fn first_core() -> ! {
    log::set_hook(Some(console::log));
    let stream = set_up().expect("cannot set up the queues");
    board::start_second_core();
    if let Err(flaw) = SELF_CHECK.lead(1000, PATIENCE) {
        panic!("self-check: {flaw}");
    }
    println!("self-check passed");
    let writes = interrupts::add_beside_a_handler().expect("an addition was lost");
    println!("{writes} signal writes from an interrupt");

    let mut samples = SampleReader::new(sampler::SAMPLES.buffer());
    let (mut jobs, mut crc, mut wakes): (u32, u32, u32) = (0, EXPECTED, 0);
    // A busy host can hold back QEMU's timer for a whole job, or the second core's going to sleep.
    while (samples.counts().attempted == 0 || wakes == 0) && crc == EXPECTED && jobs < 100 {
        while !platform::is_asleep(1) {}
        let before = platform::wake_interrupts(1);
        crc = run_job(stream).expect("the job failed");
        (jobs, wakes) = (jobs + 1, wakes + platform::wake_interrupts(1) - before);
    }
    println!("crc32 {crc:08x}");

    let queues = [INTERCEPT.wait().proxy(), AGENT_QUEUE.wait()];
    _ = dump::write_queues(&mut console::Console, queues, &[INTERCEPT.wait()], &SIGNALS);
    _ = samples.collect();
    let kept =
        core::iter::from_fn(|| samples.pop()).filter(|sample| sample.hardware_id == 1).count();
    println!("samples {kept} (and {} lost)", samples.take_lost());
    let seen = DISPATCHES_SEEN.load(Relaxed);
    println!("{seen} dispatches intercepted, {wakes} wake-ups by interrupt");
    let [first, second] = [0, 1].map(console::peak_stack);
    println!("peak stack: {first} bytes on the submitter, {second} on the processor");

    let passed = crc == EXPECTED
        && (kept > 0 && wakes > 0 && seen == jobs * (NUMBERS / CHUNK + 1) as u32)
        && launch_an_unknown_kernel(stream) == Err(Error::InvalidKernel);
    println!("{}", if passed { "PASS" } else { "FAIL" });
    board::exit(passed)
}

/// The fault reaches both the waiter and the log.
fn launch_an_unknown_kernel(stream: &'static Stream<'static>) -> Result<()> {
    let unknown = [Step::Dispatch(KernelDispatch::new(KernelObject(7), Grid::SINGLE))];
    // SAFETY: the agent refuses the kernel, and so follows no address.
    unsafe { stream.enqueue(&Command::new(&unknown), Wait::from(PATIENCE)) }?;
    stream.finish(Wait::from(PATIENCE))
}

fn count_dispatch(packet: &Packet, _index: u64) {
    if let PacketKind::KernelDispatch(_) = packet.kind() {
        DISPATCHES_SEEN.fetch_add(1, Relaxed);
    }
}

/// Builds the chain from a stream, through an intercept queue, to the second core's queue.
fn set_up() -> Result<&'static Stream<'static>> {
    let [doorbell, status, proxy_doorbell, proxy_status, retry, for_stream @ ..] = &SIGNALS;
    let (queue, _) = Queue::new(&AGENT_RING, QueueSetup::new(doorbell, status))?;
    let (proxy, consumer) = Queue::new(&PROXY_RING, QueueSetup::new(proxy_doorbell, proxy_status))?;
    let proxy: &Queue<'_> = keep!(Queue<'static>, proxy);
    let parts = InterceptParts {
        proxy,
        consumer,
        wrapped: AGENT_QUEUE.call_once(|| queue),
        retry,
        signals: &SIGNALS,
        stages: keep!([Stage<'static>; 2], [Stage::EMPTY; _]),
        overflow: keep!([Packet; 4], [Barrier::and([]).into(); _]),
    };
    // SAFETY: nothing else submits to the agent's queue.
    let intercept = INTERCEPT.try_call_once(|| unsafe { InterceptQueue::new(parts) })?;
    intercept.attach(&Observer(count_dispatch))?;
    proxy_doorbell.redirect(Some(keep!(&dyn Doorbell, intercept)));

    let tables = keep!([MaybeUninit<u8>; STREAM.bytes()], [MaybeUninit::uninit(); _]);
    let kernargs = keep!([MaybeUninit<u8>; 1024], [MaybeUninit::uninit(); _]);
    let stream = &*keep!(Stream<'static>, Stream::new(tables, STREAM, &mut for_stream.iter())?);
    stream.attach(proxy, &(), kernargs, Options::new(Rules::new(0)))?;
    Ok(stream)
}

/// The CRC-32 of the decimal numbers below [`NUMBERS`], written one after another.
fn run_job(stream: &'static Stream<'static>) -> Result<u32> {
    static mut PARTS: [Part; NUMBERS / WORKGROUP] = [Part::EMPTY; _];
    static mut WHOLE: Part = Part::EMPTY;
    let (all_parts, whole, wait) = (&raw mut PARTS, &raw mut WHOLE, Wait::from(PATIENCE));
    let checksum = KernelDispatch::new(CHECKSUM, Grid::new_1d(CHUNK as u32, WORKGROUP as u16));
    let (checksum, join) =
        ([Step::Dispatch(checksum)], [Step::Dispatch(KernelDispatch::new(JOIN, Grid::SINGLE))]);
    // SAFETY: each chunk writes the parts that it declares. The join declares nothing, so it
    // follows them all, and its result is read only once the stream has finished.
    unsafe {
        for first in (0..NUMBERS).step_by(CHUNK) {
            let parts = all_parts.cast::<Part>().add(first / WORKGROUP);
            let written =
                [Access::write(parts as u64, size_of::<[Part; CHUNK / WORKGROUP]>() as u64)];
            let chunk = Chunk { first, parts };
            stream.enqueue(&Command::new(&checksum).arguments(&chunk).accesses(&written), wait)?;
        }
        stream.enqueue(&Command::new(&join).arguments(&Join { parts: all_parts, whole }), wait)?;
        stream.finish(wait)?;
        Ok((*whole).crc)
    }
}
