//! What one dispatch costs: there and back, and through interceptors.

use crate::kernels::churn;
use aqlite_benches::{Report, Side, nanoseconds_each};
use aqlite_os_linux::abi::{Barrier, KernelDispatch, KernelObject, Packet};
use aqlite_os_linux::{Grid, Launch, Order, Queue, QueueOptions, Runtime, Signal, Workgroup};
use crossbeam_utils::CachePadded;
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

const TRIPS: u64 = 50_000;
const ROUNDS: usize = 41;

/// Adds one to a counter that one thread at a time writes.
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

/// A registered kernel that counts its runs, and a signal to complete it on.
pub struct Dispatcher {
    kernel: KernelObject,
    runs: &'static CachePadded<AtomicU64>,
    done: Signal,
}

impl Dispatcher {
    pub fn new(runtime: &Runtime) -> Self {
        unsafe extern "C" fn kernel(_: &mut Workgroup<'_>, runs: *mut c_void) {
            // SAFETY: the context is the leaked counter.
            count(unsafe { &*runs.cast() });
        }
        let runs: &'static CachePadded<AtomicU64> = Box::leak(Box::default());
        let kernel = runtime.register_kernel(kernel, runs.as_ptr().cast()).unwrap();
        Self { kernel, runs, done: runtime.signal(0).unwrap() }
    }

    /// Dispatches to each of `queues` in turn and waits each time. Returns the time for one.
    pub fn round_trips(&self, queues: &[Queue], trips: u64) -> f64 {
        let packet = KernelDispatch::new(self.kernel, Grid::SINGLE).completion(self.done.handle());
        let before = self.runs.load(Relaxed);
        let time = nanoseconds_each(trips, || {
            for queue in queues.iter().cycle().take(trips as usize) {
                self.done.store(1, Order::Relaxed);
                // SAFETY: the kernel takes no arguments, and the signal outlives the wait.
                unsafe { queue.submit(&[packet.into()]) }.unwrap();
                self.done.wait_for_completion().unwrap();
            }
        });
        assert_eq!(self.runs.load(Relaxed) - before, trips);
        time
    }
}

/// Two threads that hand a number back and forth, each on a cache line of its own.
fn ping_pong() -> f64 {
    let (ping, pong) = &<(CachePadded<AtomicU64>, CachePadded<AtomicU64>)>::default();
    let receive = |word: &AtomicU64, turn: u64| {
        while word.load(Acquire) != turn {
            std::hint::spin_loop();
        }
    };
    let trip = |turn: u64| {
        ping.store(turn, Release);
        receive(pong, turn);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for turn in 1..=TRIPS + 1 {
                receive(ping, turn);
                pong.store(turn, Release);
            }
        });
        trip(1);
        nanoseconds_each(TRIPS, || (2..=TRIPS + 1).for_each(trip))
    })
}

pub fn round_trip(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let (queue, dispatcher) = ([runtime.queue().unwrap()], Dispatcher::new(&runtime));
    let mut ours = || {
        dispatcher.round_trips(&queue, 100);
        dispatcher.round_trips(&queue, TRIPS)
    };
    report.compare(row, ROUNDS, ("aqlite", &mut ours), ("ping-pong", &mut ping_pong));
}

/// Dispatches back to back, on a queue of the default size. With longer kernels its ring stays full.
pub fn backlog(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let queue = runtime.queue().unwrap();
    let side = |count_of_kernels: u64, rounds: u64| {
        let runs: &CachePadded<AtomicU64> = &CachePadded::default();
        let kernel = move |_: &mut Workgroup<'_>| {
            black_box(churn(black_box(1), rounds));
            count(runs);
        };
        let launch = Launch::new(Grid::SINGLE).ordered();
        let time = nanoseconds_each(count_of_kernels, || {
            queue
                .scope(|scope| (0..count_of_kernels).try_for_each(|_| scope.launch(launch, kernel)))
                .unwrap()
        });
        assert_eq!(runs.load(Relaxed), count_of_kernels);
        time
    };
    let (empty, long) = (&mut || side(TRIPS, 0), &mut || side(TRIPS / 10, 500));
    report.measure(row, 11, &mut [("empty", empty), ("a microsecond", long)]);
}

/// The 99th percentile of a round trip that follows other dispatches and a pause of up to 10 µs.
/// A worker that waited for more of a burst would show here.
pub fn lone(report: &mut Report, row: &str) {
    const SAMPLES: usize = 1000;
    let runtime = Runtime::new().unwrap();
    let (queue, dispatcher) = ([runtime.queue().unwrap()], Dispatcher::new(&runtime));
    let packet: Packet = KernelDispatch::new(dispatcher.kernel, Grid::SINGLE).ordered().into();
    let after = |burst: u32| {
        let sample = |number: usize| {
            // SAFETY: the kernel takes no arguments.
            (1..burst).for_each(|_| _ = unsafe { queue[0].submit(&[packet]) }.unwrap());
            queue[0].run(Launch::new(Grid::SINGLE).ordered(), |_| ()).unwrap();
            let end = Instant::now() + Duration::from_nanos(number as u64 % 100 * 100);
            while Instant::now() < end {}
            dispatcher.round_trips(&queue, 1)
        };
        let mut times: Vec<f64> = (0..SAMPLES).map(sample).collect();
        times.sort_by(f64::total_cmp);
        times[SAMPLES * 99 / 100]
    };
    report.measure(
        row,
        11,
        &mut [("after 500", &mut || after(500)), ("after 1", &mut || after(1))],
    );
}

pub fn safe_round_trip(report: &mut Report, row: &str) {
    let runtime = Runtime::new().unwrap();
    let queue = runtime.queue().unwrap();
    let mut closure = || {
        let runs: CachePadded<AtomicU64> = CachePadded::default();
        let time = nanoseconds_each(TRIPS, || {
            (0..TRIPS).for_each(|_| queue.run(Grid::SINGLE, |_| count(&runs)).unwrap())
        });
        assert_eq!(runs.load(Relaxed), TRIPS);
        time
    };
    report.measure(row, 11, &mut [("Queue::run", &mut closure)]);
}

/// The submitter's cost for each packet, with a doorbell each, while a barrier holds the agent.
pub fn interceptors(report: &mut Report, row: &str) {
    const BURST: u64 = 2048;
    let runtime = &Runtime::new().unwrap();
    let side = |observers: Option<u64>| {
        let queue = runtime.queue_with(&QueueOptions::with_size(2 * BURST as u32)).unwrap();
        let queue = if observers.is_some() { runtime.intercept(queue).unwrap() } else { queue };
        let seen: Arc<AtomicU64> = Arc::default();
        for seen in std::iter::repeat_n(seen.clone(), observers.unwrap_or(0) as usize) {
            queue.observe(move |_, _| count(&seen)).unwrap();
        }
        move || {
            let (gate, done) = (runtime.signal(1).unwrap(), runtime.signal(1).unwrap());
            let submit = |packet: &Packet| {
                // SAFETY: the barriers' signals outlive them.
                unsafe { queue.submit(std::slice::from_ref(packet)) }.unwrap();
            };
            let empty: Packet = Barrier::and([]).into();
            submit(&Barrier::and([gate.handle()]).into());
            std::thread::sleep(Duration::from_micros(200));
            let time = nanoseconds_each(BURST, || (0..BURST).for_each(|_| submit(&empty)));
            submit(&Barrier::and([]).completion(done.handle()).into());
            gate.store(0, Order::Release);
            done.wait_for_completion().unwrap();
            assert_eq!(seen.swap(0, Relaxed), (BURST + 2) * observers.unwrap_or(0));
            time
        }
    };
    let [plain, none, one, four] = &mut [None, Some(0), Some(1), Some(4)].map(side);
    let mut sides: [Side<'_>; 4] = [("plain queue", plain), ("0", none), ("1", one), ("4", four)];
    report.measure(row, 101, &mut sides);
}
