//! A timer interrupt on one core queues sensor readings, and the other core adds them up.
//! `docs/tutorials/firmware.md` explains this program.
#![no_std]
#![no_main]

use aqlite_core::abi::AgentDispatch;
use aqlite_core::{Agent, Dispatch, Error, Launch, Processor, Result, Rules, Wait};
use aqlite_core::{Queue, QueueSetup, RingStorage, Signal};
use bare_metal::{board, platform::HUB, println};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use spin::Once;

const READINGS: u32 = 100;
/// The number of the agent's one function.
const ADD_READING: u16 = 1;

static RING: RingStorage<8> = RingStorage::new();
static DOORBELL: Signal = Signal::new(&HUB, 0);
static STATUS: Signal = Signal::new(&HUB, 0);
static QUEUE: Once<Queue<'static>> = Once::new();
/// The signals that packets may name. The only one counts the readings that have yet to be added.
static SIGNALS: [Signal; 1] = [Signal::new(&HUB, READINGS as i64)];

static SUBMITTED: AtomicU32 = AtomicU32::new(0);
static SUM: AtomicU32 = AtomicU32::new(0);

bare_metal::image! { first_core, second_core, on_alarm }

struct Adder;

impl Agent for Adder {
    fn call(&mut self, packet: &AgentDispatch) -> Result<()> {
        match packet.function {
            ADD_READING => SUM.fetch_add(packet.arguments[0] as u32, Relaxed),
            _ => return Err(Error::InvalidPacket),
        };
        Ok(())
    }

    fn launch(&mut self, _dispatch: &Dispatch) -> Result<Launch> {
        Err(Error::InvalidKernel)
    }
}

fn second_core() -> ! {
    let (queue, consumer) = Queue::new(&RING, QueueSetup::new(&DOORBELL, &STATUS)).unwrap();
    let queue = QUEUE.call_once(|| queue);
    let mut processor = Processor::new(consumer, Rules::new(0));
    loop {
        processor.serve_or_wait(queue, &SIGNALS, &mut Adder, Wait::FOREVER, &[], || false);
    }
}

fn on_alarm(_pc: usize) {
    // The sensor reads 1, 2, 3 and so on.
    let reading = SUBMITTED.load(Relaxed) + 1;
    let packet = AgentDispatch::new(ADD_READING, [reading.into(), 0, 0, 0]);
    let packet = packet.completion(SIGNALS[0].handle());
    // SAFETY: the packet's only address is that of a static signal.
    match unsafe { QUEUE.wait().try_submit(&[packet.into()]) } {
        Ok(_) => SUBMITTED.store(reading, Relaxed),
        Err(Error::WouldBlock) => {} // The ring is full. The next interrupt tries again.
        Err(cause) => panic!("the queue has faulted: {cause}"),
    }
    if SUBMITTED.load(Relaxed) < READINGS {
        board::set_alarm(board::nanoseconds() + 1_000_000);
    }
}

fn first_core() -> ! {
    board::start_second_core();
    QUEUE.wait();
    board::set_alarm(0);
    while SUBMITTED.load(Relaxed) < READINGS {
        board::sleep_if(|| SUBMITTED.load(Relaxed) < READINGS);
    }
    SIGNALS[0].wait_for_completion().unwrap();
    println!("{READINGS} readings add up to {}", SUM.load(Relaxed));
    board::exit(true)
}
