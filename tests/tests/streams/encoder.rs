//! The core stream over a small ring, with the test playing the agent.

use aqlite_core::abi::{
    Condition, FenceScope, Grid, KernelDispatch, KernelObject, Packet, PacketKind,
};
use aqlite_core::stream::*;
use aqlite_core::{
    Consumer, Error, Hub, Order, Platform, Queue, QueueSetup, Result, RingStorage, Rules, Signal,
    Signals, Wait,
};
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

struct Host;

// SAFETY: each stream here is used by one thread.
unsafe impl Platform for Host {
    fn now(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }

    fn thread_id(&self) -> usize {
        1
    }
}

static HUB: Hub = Hub::new(&Host);
const KERNEL: [Step; 1] = [Step::Dispatch(KernelDispatch::new(KernelObject(1), Grid::SINGLE))];

struct Rig {
    stream: &'static Stream<'static>,
    queue: &'static Queue<'static>,
    consumer: Consumer<'static>,
    signals: &'static [Signal],
}

fn memory(len: usize) -> &'static mut [MaybeUninit<u8>] {
    vec![MaybeUninit::uninit(); len].leak()
}

fn signal(value: i64) -> &'static Signal {
    Box::leak(Box::new(Signal::new(&HUB, value)))
}

impl Rig {
    fn new() -> Self {
        Self::with(&(), |_| ())
    }

    fn with(device: &'static dyn Device<'static>, change: impl FnOnce(&mut Options)) -> Self {
        let signals: &[Signal] = (0..9).map(|_| Signal::new(&HUB, 0)).collect::<Vec<_>>().leak();
        let ring = Box::leak(Box::new(RingStorage::<64>::new()));
        let (queue, consumer) = Queue::new(ring, QueueSetup::new(signal(0), signal(0))).unwrap();
        let capacity = Capacity::new(32, 8, 2);
        let stream = Stream::new(memory(capacity.bytes()), capacity, &mut signals.iter()).unwrap();
        let (stream, queue) = (&*Box::leak(Box::new(stream)), &*Box::leak(Box::new(queue)));
        let mut options = Options::new(Rules::new(1024));
        change(&mut options);
        stream.attach(queue, device, memory(4096), options).unwrap();
        Self { stream, queue, consumer, signals }
    }

    fn try_put(&self, command: Command<'_, 'static>) -> Result<Event<'static>> {
        // SAFETY: no packet is ever run.
        unsafe { self.stream.try_enqueue(&command) }
    }

    fn put(&self, command: Command<'_, 'static>) -> Event<'static> {
        self.try_put(command).unwrap()
    }

    fn take(&mut self) -> Vec<Packet> {
        std::iter::from_fn(|| self.consumer.pop()).collect()
    }

    fn complete(&self, packets: &[Packet]) {
        for packet in packets {
            if let Some(signal) = self.signals.find(packet.completion_signal()) {
                signal.complete(None);
            }
        }
    }

    fn drain(&mut self) {
        while !self.stream.query().unwrap() {
            let packets = self.take();
            self.complete(&packets);
        }
    }
}

fn barrier_bits(packets: &[Packet]) -> Vec<bool> {
    packets.iter().map(|packet| packet.header().barrier()).collect()
}

fn dependencies(packet: &Packet) -> Vec<u64> {
    let PacketKind::BarrierAnd(barrier) = packet.kind() else {
        panic!("{packet:?} is no barrier");
    };
    let handles = barrier.dependencies.iter().map(|signal| signal.0);
    handles.filter(|&handle| handle != 0).collect()
}

#[test]
fn only_conflicting_or_undeclared_dispatches_get_the_barrier_bit() {
    let mut rig = Rig::new();
    let many: Vec<Access> = (0..33).map(|i| Access::read(i, 1)).collect();
    let cases: [(Option<&[Access]>, bool); 10] = [
        (Some(&[Access::write(0, 8), Access::read(100, 8)]), false),
        (Some(&[Access::write(8, 8), Access::read(100, 8)]), false),
        (Some(&[Access::read(15, 1)]), true),
        (Some(&[Access::write(0, 15)]), false),
        (Some(&[Access::write(15, 1)]), true),
        (None, true),
        (Some(&[Access::read(500, 1)]), true),
        (Some(&[Access::read(600, 1)]), false),
        (Some(&many), true),
        (Some(&[Access::read(700, 1)]), true),
    ];
    for (accesses, _) in cases {
        let command = Command::new(&KERNEL);
        rig.put(accesses.map_or(command, |accesses| command.accesses(accesses)));
    }
    assert_eq!(barrier_bits(&rig.take()), cases.map(|(_, barrier)| barrier));
}

#[test]
fn fences_reach_the_system_and_signals_appear_only_at_the_hosts_edge() {
    use FenceScope::{Agent, System};
    let mut rig = Rig::new();
    let shape = |packet: &Packet| {
        let (acquire, release) = (packet.header().acquire(), packet.header().release());
        (acquire.unwrap(), release.unwrap(), !packet.completion_signal().is_none())
    };
    for _ in 0..2 {
        rig.put(Command::new(&KERNEL));
        rig.put(Command::new(&KERNEL));
        rig.put(Command::new(&KERNEL).observed(true));
        let packets = rig.take();
        let expected = [(System, Agent, false), (Agent, Agent, false), (Agent, System, true)];
        assert_eq!(packets.iter().map(shape).collect::<Vec<_>>(), expected);
        rig.complete(&packets);
        assert_eq!(rig.stream.query(), Ok(true));
        assert_eq!(rig.take(), []);
    }
}

#[test]
fn an_event_goes_through_every_status() {
    let (mut rig, gate) = (Rig::new(), signal(1));
    let event = rig.put(Command::new(&KERNEL).after(&[Dependency::User(gate)]));
    assert_eq!((event.status(), rig.take()), (Ok(Status::Queued), vec![]));
    gate.store(0, Order::Release);
    assert_eq!(event.status(), Ok(Status::Submitted));
    let packets = rig.take();
    assert_eq!(event.status(), Ok(Status::Running));
    rig.complete(&packets);
    assert_eq!(event.status(), Ok(Status::Complete));
    assert_eq!(event.timestamps(), Err(Error::NotProfiled));
    for _ in 0..32 {
        rig.put(Command::new(&KERNEL));
    }
    assert_eq!(event.status(), Ok(Status::Recycled));
    assert_eq!(event.timestamps(), Err(Error::EventRecycled));
    assert_eq!(event.wait(Wait::NONE), Ok(()));
}

#[test]
fn waits_across_streams_are_barrier_packets_of_five_dependencies() {
    let mut producers: Vec<Rig> = (0..7).map(|_| Rig::new()).collect();
    let mut consumer = Rig::new();
    let after: Vec<Dependency> =
        (producers.iter()).map(|rig| Dependency::Event(rig.put(Command::new(&KERNEL)))).collect();
    consumer.put(Command::new(&KERNEL).after(&after));
    let markers: Vec<u64> =
        (producers.iter_mut()).map(|rig| rig.take()[1].completion_signal().0).collect();
    let packets = consumer.take();
    assert_eq!(packets.len(), 3);
    assert_eq!(dependencies(&packets[0]), markers[..5]);
    assert_eq!(dependencies(&packets[1]), markers[5..]);
    assert_eq!(packets[2].header().acquire(), Some(FenceScope::System));
}

#[test]
fn a_signal_that_another_stream_names_is_not_reused_and_cannot_starve_its_owner() {
    let (mut owner, mut borrower) = (Rig::new(), Rig::new());
    for _ in 0..6 {
        let event = owner.put(Command::new(&KERNEL).observed(true));
        borrower.put(Command::new(&KERNEL).after(&[Dependency::Event(event)]));
    }
    let barriers = borrower.take().into_iter();
    let lent: Vec<u64> = barriers
        .filter(|packet| matches!(packet.kind(), PacketKind::BarrierAnd(_)))
        .flat_map(|packet| dependencies(&packet))
        .collect();
    assert_eq!(lent.len(), 4);
    owner.drain();
    for _ in 0..50 {
        owner.put(Command::new(&KERNEL).observed(true));
        let packets = owner.take();
        assert!(!lent.contains(&packets[0].completion_signal().0));
        owner.complete(&packets);
        assert_eq!(owner.stream.query(), Ok(true));
    }
}

#[test]
fn full_records_or_kernargs_would_block_and_lose_nothing() {
    for size in [1, 1000] {
        let (mut rig, bytes) = (Rig::new(), vec![7u8; size]);
        let command = Command::new(&KERNEL).arguments(&bytes[..]);
        let accepted = (0..100).take_while(|_| rig.try_put(command).is_ok()).count();
        assert_eq!(accepted, if size == 1 { 32 } else { 4 });
        assert_eq!(rig.try_put(command).err(), Some(Error::WouldBlock));
        let packets = rig.take();
        let is_kernel = |packet: &&Packet| matches!(packet.kind(), PacketKind::KernelDispatch(_));
        assert_eq!(packets.iter().filter(is_kernel).count(), accepted);
        rig.complete(&packets);
        rig.put(command);
    }
}

#[test]
fn bad_commands_are_refused_and_the_stream_goes_on() {
    let mut rig = Rig::new();
    let launch = |grid: Grid, group: u32| {
        let packet = KernelDispatch::new(KernelObject(1), grid).group_memory(group);
        rig.try_put(Command::new(&[Step::Dispatch(packet)])).err()
    };
    assert_eq!(launch(Grid::new_1d(0, 1), 0), Some(Error::InvalidGrid));
    let five_dimensions = Grid { dimensions: 5, ..Grid::SINGLE };
    assert_eq!(launch(five_dimensions, 0), Some(Error::InvalidGrid));
    assert_eq!(launch(Grid::new_1d(1, 0), 0), Some(Error::InvalidWorkgroup));
    assert_eq!(launch(Grid::SINGLE, 1025), Some(Error::GroupMemoryTooLarge));
    let large = Command::new(&KERNEL).arguments(&[0u8; 2049]);
    assert_eq!(rig.try_put(large).err(), Some(Error::ArgumentsTooLarge));
    assert_eq!(rig.try_put(Command::new(&[])).err(), Some(Error::InvalidSize));
    assert!(rig.stream.last().is_none());
    rig.put(Command::new(&KERNEL));
    let endless = Command::new(&KERNEL).arguments_with(usize::MAX, 1, &|_| ());
    rig.put(Command::new(&KERNEL).arguments(&1u8));
    assert_eq!(rig.try_put(endless).err(), Some(Error::ArgumentsTooLarge));
    assert_eq!(rig.take().len(), 2);
}

#[test]
fn a_dispatch_that_finds_the_ring_full_keeps_its_barrier_and_its_acquire() {
    let mut rig = Rig::new();
    rig.put(Command::new(&KERNEL).observed(true));
    rig.drain();
    // Another producer fills the ring.
    drop(rig.queue.try_reserve(64).unwrap());
    rig.put(Command::new(&KERNEL).accesses(&[]));
    assert_eq!(rig.take().len(), 64);
    rig.stream.flush(Wait::NONE).unwrap();
    let header = rig.take()[0].header();
    assert_eq!((header.barrier(), header.acquire()), (true, Some(FenceScope::System)));
}

#[test]
fn a_skipped_command_hands_on_its_barrier_and_a_recycled_failure_is_no_success() {
    let (mut rig, gate) = (Rig::new(), signal(1));
    let written = [Access::write(0, 8)];
    gate.fail(Error::HostFailed);
    rig.put(Command::new(&KERNEL).accesses(&written));
    let after = [Dependency::User(gate)];
    let skipped = rig.put(Command::new(&KERNEL).accesses(&written).after(&after));
    rig.put(Command::new(&KERNEL).accesses(&[Access::read(50, 1)]));
    let packets = rig.take();
    assert_eq!(barrier_bits(&packets), [false, true]);
    rig.drain();
    assert_eq!(skipped.status(), Ok(Status::Failed(Error::HostFailed)));
    for _ in 0..32 {
        rig.put(Command::new(&KERNEL));
    }
    assert_eq!(skipped.wait(Wait::NONE), Err(Error::HostFailed));
}

#[test]
fn a_fault_reaches_streams_whose_agent_does_not_pass_it_on() {
    let [first, second, third] = [(); 3].map(|()| Rig::new());
    let mut event = first.put(Command::new(&KERNEL));
    for rig in [&second, &third] {
        event = rig.put(Command::new(&KERNEL).after(&[Dependency::Event(event)]));
    }
    first.queue.raise(Error::MemoryFault);
    assert_eq!(event.wait(Wait::FOREVER), Err(Error::DependencyFailed));
    assert_eq!(first.stream.finish(Wait::FOREVER), Err(Error::MemoryFault));
    assert_eq!(first.try_put(Command::new(&KERNEL)).err(), Some(Error::MemoryFault));
}

#[test]
fn a_failed_signal_faults_a_stream_only_once_the_work_before_its_barrier_has_ended() {
    let (mut rig, flag) = (Rig::new(), signal(1));
    let before = rig.put(Command::new(&KERNEL));
    let wait = rig.put(Command::new(&[Step::Until(flag.until(Condition::Equal, 2), -1)]));
    flag.fail(Error::HostFailed);
    assert_eq!((wait.wait(Wait::NONE), rig.queue.fault()), (Err(Error::Timeout), None));
    let packets = rig.take();
    rig.complete(&packets[..2]);
    assert_eq!(wait.wait(Wait::FOREVER), Err(Error::DependencyFailed));
    assert_eq!(before.status(), Ok(Status::Complete));
}

#[test]
fn a_transfer_goes_to_the_copy_engine_and_back() {
    struct Engine(Mutex<Vec<[u64; 2]>>);
    impl Device<'_> for Engine {
        fn route(&self, _: &Transfer) -> Route {
            Route::CopyEngine
        }

        fn start_transfer(&self, _: &Transfer, ready: &Signal, done: &Signal) -> Result<()> {
            self.0.lock().unwrap().push([ready.handle().0, done.handle().0]);
            Ok(())
        }
    }
    static ENGINE: Engine = Engine(Mutex::new(Vec::new()));
    let mut rig = Rig::with(&ENGINE, |_| ());
    rig.put(Command::new(&KERNEL));
    rig.put(Command::transfer(&Transfer::linear(0x1000, 0x2000, 64).unwrap()));
    rig.put(Command::new(&KERNEL));
    let (packets, [ready, done]) = (rig.take(), ENGINE.0.lock().unwrap()[0]);
    assert_eq!((packets[1].completion_signal().0, packets[1].header().barrier()), (ready, true));
    assert_eq!(packets[1].header().release(), Some(FenceScope::System));
    assert_eq!(dependencies(&packets[2]), [done]);
    assert_eq!(packets[3].header().acquire(), Some(FenceScope::System));
}

#[test]
fn the_host_waits_for_a_value_where_the_agent_cannot() {
    for barrier_value in [true, false] {
        let mut rig = Rig::with(&(), |options| options.barrier_value = barrier_value);
        let flag = signal(0x100);
        rig.put(Command::new(&[Step::Until(flag.until(Condition::AtLeast, 2), 0xFF)]));
        rig.put(Command::new(&KERNEL));
        let early = rig.take();
        assert_eq!(early.len(), if barrier_value { 2 } else { 0 });
        assert!(early.iter().take(1).all(|p| matches!(p.kind(), PacketKind::BarrierValue(_))));
        flag.store(2, Order::Release);
        assert_eq!(rig.stream.flush(Wait::NONE), Ok(()));
    }
}

#[test]
fn a_replay_is_the_recorded_packets_and_may_outgrow_the_ring() {
    let mut rig = Rig::new();
    let mut recording = Recording::new(memory(16 << 10), Rules::new(0));
    let accesses = |index: u64| [Access::write(index % 2 * 8, 8)];
    // SAFETY: these are not transfers.
    let mut push = |index: u64| unsafe {
        recording.push(&Command::new(&KERNEL).arguments(&index).accesses(&accesses(index)), &())
    };
    let count = (0..).take_while(|&index| push(index).is_ok()).count();
    assert_eq!((count, push(0)), (204, Err(Error::RecordingFull)));
    rig.put(Command::new(&[Step::Replay(recording.packets())]));
    let mut packets = rig.take();
    while rig.stream.flush(Wait::NONE).is_err() {
        packets.extend(rig.take());
    }
    packets.extend(rig.take());
    assert_eq!(packets[1..], recording.packets()[1..]);
    assert_eq!(barrier_bits(&packets[..5]), [true, false, true, false, true]);
}

#[test]
fn a_panic_in_what_a_stream_calls_aborts() {
    struct Broken;
    impl Device<'_> for Broken {
        fn route(&self, _: &Transfer) -> Route {
            panic!("on purpose")
        }
    }
    aqlite_tests::process::each_aborts(&[
        || {
            let copy = Transfer::linear(0x1000, 0x2000, 8).unwrap();
            Rig::with(&Broken, |_| ()).put(Command::transfer(&copy));
        },
        || {
            _ = Rig::new()
                .put(Command::new(&KERNEL).arguments_with(8, 8, &|_| panic!("on purpose")))
        },
        || _ = Rig::new().put(Command::new(&[Step::Host(|_, _| panic!("on purpose"))])),
        || {
            let mut rig = Rig::new();
            let event = rig.put(Command::new(&KERNEL));
            assert!(event.on_complete(Wait::NONE, |_| panic!("on purpose")).is_ok());
            rig.drain();
            rig.stream.serve();
        },
    ]);
}
