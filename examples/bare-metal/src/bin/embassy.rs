//! A queue and its signals under embassy's executor, on one core with no heap.
//!
//! One task submits a packet for each tick of a timer interrupt, and another runs the packet
//! processor. Between ticks both are waiting, so the core sleeps.
#![no_std]
#![no_main]

use aqlite_core::abi::{AgentDispatch, Condition, Packet};
use aqlite_core::*;
use bare_metal::{board, platform::HUB, println};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use embassy_executor::Executor;
use static_cell::StaticCell;

const TICKS: i64 = 20;
const TICK_NS: u64 = 1_000_000;
/// The packets of each tick, which are more than the ring holds.
const BURST: i64 = 10;

static SIGNALS: [Signal; 3] = [const { Signal::new(&HUB, 0) }; _];
/// The timer interrupt counts this up, which wakes the task that waits for it.
static TICK: Signal = Signal::new(&HUB, 0);
static RING: RingStorage<4> = RingStorage::new();
static SUM: AtomicU32 = AtomicU32::new(0);
static IDLE_STEPS: AtomicU32 = AtomicU32::new(0);

bare_metal::image! { first_core, second_core: || unreachable!(), on_alarm }

fn on_alarm(_pc: usize) {
    TICK.fetch_add(1, Order::Release);
}

fn first_core() -> ! {
    static QUEUE: StaticCell<Queue<'static>> = StaticCell::new();
    static EXECUTOR: StaticCell<Executor> = StaticCell::new();
    let [doorbell, status, done] = &SIGNALS;
    let (queue, consumer) = Queue::new(&RING, QueueSetup::new(doorbell, status)).unwrap();
    let queue = &*QUEUE.init(queue);
    EXECUTOR.init(Executor::new()).run(|spawner| {
        spawner.spawn(process(queue, consumer).unwrap());
        spawner.spawn(produce(queue, done).unwrap());
    })
}

/// Adds up the first arguments of agent dispatches.
struct Adder;

impl Agent for Adder {
    fn launch(&mut self, _dispatch: &Dispatch) -> Result<Launch> {
        Err(Error::InvalidKernel)
    }

    fn call(&mut self, packet: &AgentDispatch) -> Result<()> {
        SUM.fetch_add(packet.arguments[0] as u32, Relaxed);
        Ok(())
    }
}

#[embassy_executor::task]
async fn process(queue: &'static Queue<'static>, consumer: Consumer<'static>) {
    let mut processor = Processor::new(consumer, Rules::new(0));
    let mut step = || {
        let has_advanced = processor.serve(queue, &SIGNALS, &mut Adder).advanced();
        IDLE_STEPS.fetch_add((!has_advanced).into(), Relaxed);
        has_advanced.then_some(())
    };
    loop {
        when([queue.doorbell()], &mut step).await;
    }
}

#[embassy_executor::task]
async fn produce(queue: &'static Queue<'static>, done: &'static Signal) {
    for tick in 1..=TICKS {
        board::set_alarm(board::nanoseconds() + TICK_NS);
        TICK.wait_async(Condition::AtLeast, tick).await.unwrap();
        done.store(BURST, Order::Relaxed);
        let packets: [Packet; 1] =
            [AgentDispatch::new(0, [tick as u64; 4]).completion(done.handle()).into()];
        for _ in 0..BURST {
            // SAFETY: the packet names only a static signal.
            unsafe { queue.submit_async(&packets) }.await.unwrap();
        }
        done.completion().await.unwrap();
    }
    let (sum, idle_steps) = (i64::from(SUM.load(Relaxed)), i64::from(IDLE_STEPS.load(Relaxed)));
    println!("sum {sum}, after {idle_steps} looks at an empty ring");
    // An executor that polled would look thousands of times in each tick.
    let passed = sum == BURST * TICKS * (TICKS + 1) / 2 && idle_steps <= 2 * BURST * TICKS;
    println!("{}", if passed { "PASS" } else { "FAIL" });
    board::exit(passed)
}
