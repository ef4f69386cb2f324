//! aqlite's whole runtime on two cores, in safe Rust, from a static buffer.
//!
//! The first core submits work, and runs some while it waits. The second is lent to the CPU agent.
#![no_std]
#![no_main]
#![deny(unsafe_code)]

#[path = "../../../pipeline/checksum.rs"]
mod checksum;

use aqlite::sampling::SamplingOptions;
use aqlite::{Config, Error, Grid, Order, Result, Runtime, Signal};
use aqlite_core::runtime as aqlite;
use bare_metal::{board, console, os, println};
use checksum::{BATCH_BYTES, TRAFFIC, checksum, observed_queue};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use crc32fast::Hasher;
use spin::{Mutex, Once};

const NUMBERS: u32 = 100_000;
/// What zlib gives for the same text.
const EXPECTED: u32 = 0x67B1_21FD;

static RUNTIME: Once<Runtime> = Once::new();
/// The timer interrupt counts it down.
static COUNTDOWN: Once<Signal> = Once::new();
static SAMPLES: AtomicU32 = AtomicU32::new(0);

bare_metal::image! { first_core, second_core, on_alarm }

fn first_core() -> ! {
    run().expect("the runtime failed");
    let [first, second] = [0, 1].map(console::peak_stack);
    println!("peak stack: {first} bytes on the submitter, {second} on the worker\nPASS");
    board::exit(true)
}

fn second_core() -> ! {
    panic!("the worker ended: {:?}", RUNTIME.wait().run_worker(1))
}

fn on_alarm(pc: usize) {
    os::take_sample(pc);
    if let Some(countdown) = COUNTDOWN.get().filter(|signal| signal.load(Order::Relaxed) > 0) {
        countdown.fetch_sub(1, Order::Release);
        board::set_alarm(board::nanoseconds() + 1_000_000);
    }
}

fn run() -> Result<()> {
    let mut config = Config::small();
    config.workers = 2;
    let runtime = RUNTIME.try_call_once(|| Runtime::with_config(&config))?;
    board::start_second_core();
    pipeline(runtime)?;
    streams(runtime)?;
    interrupt_and_fault(runtime)
}

/// The CRC-32 of the decimal numbers below [`NUMBERS`], through an interceptor and under a sampler.
fn pipeline(runtime: &Runtime) -> Result<()> {
    static BATCH: Mutex<heapless::Vec<u8, BATCH_BYTES>> = Mutex::new(heapless::Vec::new());
    let mut options = SamplingOptions::every_microseconds(200);
    options.capacity = 32;
    let sampler = runtime.sampler(&options, |samples| {
        SAMPLES.fetch_add(samples.filter(|sample| sample.hardware_id == 1).count() as u32, Relaxed);
    })?;
    let (queue, batch) = (observed_queue(runtime)?, &mut *BATCH.lock());
    let mut crc = EXPECTED;
    // A busy host can hold back QEMU's timer, or its second core, for a whole job.
    while SAMPLES.load(Relaxed) == 0 {
        sampler.start()?;
        let total = Mutex::new(Hasher::new());
        for number in 0..NUMBERS {
            _ = batch.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            if batch.len() > BATCH_BYTES - 5 || number == NUMBERS - 1 {
                checksum(&queue, batch, &total, || ())?;
                batch.clear();
            }
        }
        sampler.stop()?;
        crc = total.into_inner().finalize();
        assert_eq!(crc, EXPECTED);
    }
    println!("crc32 {crc:08x}");
    let (dispatches, samples) = (TRAFFIC.dispatches.load(Relaxed), SAMPLES.load(Relaxed));
    println!("{dispatches} dispatches intercepted, {samples} samples on the second core");
    Ok(())
}

/// One stream writes a buffer. Another waits for that event, and replays a recording on it.
fn streams(runtime: &Runtime) -> Result<()> {
    let (upload, compute) = (runtime.stream()?, runtime.stream()?);
    let numbers = upload.buffer::<u32>(64)?;
    let mut doubling = compute.recording(1024)?;
    doubling.launch(Grid::new_1d(64, 16), numbers.chunks(16), 2, |_, chunk, &factor| {
        chunk.iter_mut().for_each(|number| *number *= factor);
    })?;
    let written = upload.write(&numbers, &[3; 64])?;
    compute.after(&[written.into()]).replay(&doubling)?;
    (1..10).try_for_each(|_| compute.replay(&doubling).map(drop))?;
    assert_eq!(*numbers.map()?, [3 << 10; 64]);
    println!("a recording was replayed 10 times, after another stream's event");
    Ok(())
}

/// A barrier holds a kernel until interrupts have counted a signal down. The kernel then traps.
fn interrupt_and_fault(runtime: &Runtime) -> Result<()> {
    let countdown = COUNTDOWN.try_call_once(|| runtime.signal(5))?;
    let outcome = runtime.queue()?.scope(|scope| {
        scope.wait_for(&[countdown])?;
        scope.launch(Grid::SINGLE, |workgroup| {
            assert_eq!(countdown.load(Order::Acquire), 0);
            workgroup.trap();
        })?;
        board::set_alarm(0);
        while countdown.load(Order::Relaxed) > 0 {}
        Ok(())
    });
    assert_eq!(outcome, Err(Error::KernelTrap));
    println!("an interrupt released a barrier, and a trap was reported");
    Ok(())
}
