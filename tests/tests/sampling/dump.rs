use aqlite_core::abi::*;
use aqlite_core::dump::write_queues;
use aqlite_core::{Error, InterceptParts, InterceptQueue, Interceptor, Stage, Writer};
use aqlite_core::{Queue, QueueSetup, RingStorage, Signal};
use std::task::{Context, Waker};

struct Still;
// SAFETY: one thread does all but write reports, which never ask for its id.
unsafe impl aqlite_core::Platform for Still {
    fn now(&self) -> u64 {
        0
    }
    fn thread_id(&self) -> usize {
        1
    }
}
static HUB: aqlite_core::Hub = aqlite_core::Hub::new(&Still);

/// The report on one queue for each list of packets, with signals written as `s0`, `s1` and so on.
fn report<const N: usize>(
    values: [i64; 4],
    packets: impl FnOnce([SignalHandle; 4]) -> [Vec<Packet>; N],
    prepare: impl FnOnce(&[Queue; N], &[Signal; 4]),
) -> (String, usize) {
    let signals = values.map(|value| Signal::new(&HUB, value));
    let (spare, storage) = (Signal::new(&HUB, 0), [const { RingStorage::<16>::new() }; N]);
    let queues: [Queue; N] = std::array::from_fn(|number| {
        let mut setup = QueueSetup::new(&spare, &spare);
        setup.id = Some(number as u64);
        Queue::new(&storage[number], setup).unwrap().0
    });
    let handles = signals.each_ref().map(Signal::handle);
    for (queue, packets) in queues.iter().zip(packets(handles)) {
        for packet in packets {
            // SAFETY: nothing runs the packets.
            unsafe { queue.try_submit(&[packet]) }.unwrap();
        }
    }
    prepare(&queues, &signals);
    let mut text = String::new();
    let cycles = write_queues(&mut text, queues.each_ref(), &[], &signals).unwrap();
    for (number, handle) in handles.iter().enumerate() {
        text = text.replace(&format!("{handle:?}"), &format!("s{number}"));
    }
    (text, cycles)
}

fn waits<const N: usize>(on: [SignalHandle; N], completes: SignalHandle) -> Vec<Packet> {
    vec![Barrier::and(on).completion(completes).into()]
}

#[test]
fn a_packet_is_unrung_only_while_its_consumer_has_not_been_woken() {
    let (bell, status, storage) =
        (Signal::new(&HUB, 0), Signal::new(&HUB, 0), RingStorage::<4>::new());
    let (queue, _consumer) = Queue::new(&storage, QueueSetup::new(&bell, &status)).unwrap();
    let is_unrung = || {
        let mut text = String::new();
        write_queues(&mut text, [&queue], &[], &[Signal::new(&HUB, 0)]).unwrap();
        text.ends_with("barrier-and\n      the doorbell has not been rung for it\n")
    };
    let mut sleep = std::pin::pin!(aqlite_core::when([&bell], || None::<()>));
    assert!(sleep.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let silent = aqlite_core::Producer::new(queue.ring(), aqlite_core::NoDoorbell);
    // SAFETY: nothing runs the packet.
    unsafe { silent.try_submit(&[Barrier::and([]).into()]) }.unwrap();
    assert!(is_unrung());
    bell.store(0, aqlite_core::Order::Release);
    assert!(!is_unrung());
}

#[test]
fn it_names_the_signals_and_the_cycle() {
    let kernel = KernelDispatch::new(KernelObject(0x42), Grid::new_1d(100, 64)).ordered();
    let packets = |[a, b, met, host]: [SignalHandle; 4]| {
        [
            waits([a], SignalHandle::NONE),
            vec![Barrier::and([met, host, b]).into(), kernel.completion(a).into()],
            waits([a], b),
            vec![],
        ]
    };
    let expected = "\
queue 0: size 16, read 0, write 1, 1 pending, blocked
  #0 barrier-and on s0
      waiting for signal s0 = 1, completed by #1 of queue 1
queue 1: size 16, read 0, write 2, 2 pending, blocked
  #0 barrier-and on s2 s3 s1
      waiting for signal s3 = 7, which no pending packet completes
      waiting for signal s1 = 1, completed by #0 of queue 2
  #1 dispatch kernel 0x42, grid 100x1x1, workgroup 64x1x1, barrier bit, completes s0
queue 2: size 16, read 0, write 1, 1 pending, blocked
  #0 barrier-and on s0, completes s1
      waiting for signal s0 = 1, completed by #1 of queue 1
queue 3: size 16, read 0, write 0, empty
dependency cycle: queue 1 -> queue 2 -> queue 1
";
    assert_eq!(report([1, 1, 0, 7], packets, |_, _| ()), (expected.into(), 1));
}

#[test]
fn a_chain_that_ends_at_the_host_is_no_cycle() {
    let packets =
        |[a, b, c, host]: [SignalHandle; 4]| [waits([b], a), waits([c], b), waits([host], c)];
    assert_eq!(report([1; 4], packets, |_, _| ()).1, 0);
}

#[test]
fn a_barrier_or_is_in_a_cycle_only_if_it_has_no_way_out() {
    let cycles = |second: usize| {
        let packets = |s: [SignalHandle; 4]| {
            let either = Barrier::or([s[1], s[second]]).completion(s[0]);
            [vec![either.into()], waits([s[0]], s[1])]
        };
        report([1, 1, 1, 0], packets, |_, _| ()).1
    };
    assert_eq!([0, 2, 3].map(cycles), [1, 0, 0]);
}

#[test]
fn a_shared_signal_is_in_a_cycle_only_if_it_needs_the_packet_that_is_held_up() {
    let cycles = |count: i64| {
        let packets = |[shared, b, host, _]: [SignalHandle; 4]| {
            [waits([host], shared), waits([shared], b), waits([b], shared)]
        };
        report([count, 1, 1, 0], packets, |_, _| ()).1
    };
    assert_eq!([1, 2].map(cycles), [0, 1]);
}

#[test]
fn a_signal_that_a_running_kernel_completes_is_in_no_cycle() {
    use aqlite_core::dump::{Node, QueueState, Source, write_report};
    const REUSED: SignalHandle = SignalHandle(64);
    struct Snapshot([(u64, Packet); 1]);
    impl Source for Snapshot {
        fn queue(&self, number: usize) -> Option<QueueState> {
            Some(QueueState::new(number as u64, 4, [1, 0][number], [1, 2][number]))
        }
        fn packet(&self, number: usize, id: u64) -> Option<Packet> {
            let ring = [Barrier::and([REUSED]), Barrier::and([]).completion(REUSED)];
            (number == 1).then(|| ring[id as usize].into())
        }
        fn running(&self, number: usize) -> &[(u64, Packet)] {
            &self.0[number..]
        }
        fn value(&self, _: SignalHandle) -> Option<i64> {
            Some(1)
        }
    }
    let kernel = KernelDispatch::new(KernelObject(1), Grid::SINGLE).completion(REUSED);
    let (source, mut text) = (Snapshot([(0, kernel.into())]), String::new());
    assert_eq!(write_report(&mut text, &source, &mut [Node::new(); 2], 8), Ok(0));
    assert!(text.contains("= 1, completed by #0 of queue 0\n"), "{text}");
}

#[test]
fn each_cycle_is_named_once() {
    let packets = |[a, b, c, _]: [SignalHandle; 4]| {
        let value = BarrierValue::new(c, Condition::Less, 1).completion(c);
        [waits([b], a), waits([a], b), vec![value.into()]]
    };
    let (text, cycles) = report([1; 4], packets, |_, _| ());
    assert_eq!(cycles, 2);
    assert!(text.contains("barrier-value (s2 & 0xffffffffffffffff) < 1"), "{text}");
    assert!(
        text.ends_with("queue 0 -> queue 1 -> queue 0\ndependency cycle: queue 2 -> queue 2\n")
    );
}

#[test]
fn it_shows_holes_faults_failures_and_stale_signals() {
    let packets = |[failed, ..]: [SignalHandle; 4]| {
        let many = vec![Barrier::and([]).into(); 11];
        [vec![], many, waits([failed, SignalHandle(64)], SignalHandle::NONE)]
    };
    let (text, _) = report([1; 4], packets, |queues, signals| {
        std::mem::forget(queues[0].try_reserve(1));
        queues[1].raise(Error::KernelTrap);
        signals[0].fail(Error::KernelTrap);
    });
    for line in [
        "  #0 reserved, but its header is not written\n",
        "write 11, stopped: a kernel trapped\n",
        "  #7 barrier-and\n  and 3 more\n",
        "signal s0 = 1, whose work has failed\n",
        "signal 0x40, which does not exist\n",
    ] {
        assert!(text.contains(line), "{line}{text}");
    }
}

#[test]
fn a_cycle_through_an_intercept_queues_overflow_is_found() {
    struct Pad;
    // SAFETY: it adds only empty barriers.
    unsafe impl Interceptor for Pad {
        fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
            writer.write(packets).unwrap();
            if packets[0].completion_signal().is_none() {
                writer.write(&[Barrier::and([]).into(); 2]).unwrap();
            }
        }
    }
    let signals = [1, 0, 0, 0].map(|value| Signal::new(&HUB, value));
    let ([link, retry, bell, status], storage) = (&signals, [const { RingStorage::<4>::new() }; 2]);
    let [(proxy, consumer), (wrapped, _)] = [0, 1].map(|number| {
        let mut setup = QueueSetup::new(bell, status);
        setup.id = Some(number as u64);
        Queue::new(&storage[number], setup).unwrap()
    });
    let (stages, overflow) = (&mut [Stage::EMPTY], &mut [Barrier::and([]).into(); 4]);
    let (proxy, wrapped, signals) = (&proxy, &wrapped, &signals);
    let parts = InterceptParts { proxy, consumer, wrapped, retry, signals, stages, overflow };
    // SAFETY: nothing else submits to the wrapped queue, and nothing runs the packets.
    let intercept = unsafe {
        let packets = [waits([link.handle()], SignalHandle::NONE), waits([], link.handle())];
        proxy.try_submit(&packets.concat()).unwrap();
        InterceptQueue::new(parts).unwrap()
    };
    intercept.attach(&Pad).unwrap();
    intercept.poll();

    let mut text = String::new();
    assert_eq!(write_queues(&mut text, [proxy, wrapped], &[&intercept], signals), Ok(1));
    let text = text.replace(&format!("{:?}", link.handle()), "s");
    for line in [
        "intercept queue 0: size 4, read 2, write 2, 0 pending, 1 held, blocked
  held #0 barrier-and, completes s
      waiting for room in queue 1
",
        "waiting for signal s = 1, completed by held #0 of intercept queue 0\n",
        "dependency cycle: intercept queue 0 -> queue 1 -> intercept queue 0\n",
    ] {
        assert!(text.contains(line), "{line}{text}");
    }
}

/// Under ThreadSanitizer, this is the check that a report does not race with a ring or an overflow.
#[test]
fn a_report_may_be_written_while_packets_move() {
    struct Triple;
    // SAFETY: it repeats empty barriers.
    unsafe impl Interceptor for Triple {
        fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
            writer.write(&[packets[0]; 3]).unwrap();
        }
    }
    let signals = [0; 3].map(|value| Signal::new(&HUB, value));
    let ([retry, bell, status], storage) = (&signals, [const { RingStorage::<4>::new() }; 2]);
    let [(proxy, consumer), (wrapped, mut agent)] =
        [0, 1].map(|number| Queue::new(&storage[number], QueueSetup::new(bell, status)).unwrap());
    let (stages, overflow) = (&mut [Stage::EMPTY], &mut [Barrier::and([]).into(); 4]);
    let (proxy, wrapped, signals) = (&proxy, &wrapped, &signals);
    let parts = InterceptParts { proxy, consumer, wrapped, retry, signals, stages, overflow };
    // SAFETY: nothing else submits to the wrapped queue.
    let intercept = unsafe { InterceptQueue::new(parts) }.unwrap();
    intercept.attach(&Triple).unwrap();
    std::thread::scope(|scope| {
        let watchdog = scope.spawn(|| {
            for _ in 0..2000 {
                let mut text = String::new();
                assert_eq!(
                    write_queues(&mut text, [proxy, wrapped], &[&intercept], signals),
                    Ok(0)
                );
                assert!(!text.contains("dispatch") && !text.contains("vendor"), "{text}");
            }
        });
        while !watchdog.is_finished() {
            // SAFETY: an empty barrier holds no address.
            _ = unsafe { proxy.try_submit(&[Barrier::and([]).into()]) };
            intercept.poll();
            if agent.pop().is_some_and(|packet| packet.completion_signal() == retry.handle()) {
                retry.complete(None);
            }
        }
    });
}
