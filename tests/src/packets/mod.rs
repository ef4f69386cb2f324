//! Runs arbitrary bytes as a sequence of packets. The seeded tests and the fuzzer share it.
//!
//! A packet must fare in the sequence as it does alone on a ring of its own, up to the first fault.
//! All behind that are given up.

mod alone;

use alone::{AnySignals, BoundsChecker, RULES, verdict};
use aqlite_core::abi::{HsaQueue, Marker, Packet, SignalHandle};
use aqlite_core::{
    Error, Hub, InterceptParts, InterceptQueue, Interceptor, Platform, Processor, Queue,
    QueueSetup, RingStorage, Signal, Stage, Step, Writer,
};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use zerocopy::FromBytes;

const RING: usize = 8;
/// The most copies that the interceptor makes of a packet.
const MOST_COPIES: usize = 15;

/// One thread, and a clock that stands still.
struct Board;

// SAFETY: nothing that uses the hub is shared between threads.
unsafe impl Platform for Board {
    fn now(&self) -> u64 {
        0
    }

    fn thread_id(&self) -> usize {
        1
    }
}

/// How much of each kind a sequence reached.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reached {
    /// Packets that completed.
    pub completed: u64,
    /// Barriers that were never met, and so were taken out.
    pub blocked: u64,
    /// Packets that were given up, for their own fault or an earlier one's.
    pub given_up: u64,
    /// Times that an overflow waited for room.
    pub retries: u64,
}

/// Writes as many copies of the user's packet as `copies` has at its index.
struct Copier<'a> {
    copies: &'a [usize],
    calls: AtomicU64,
}

// SAFETY: neither the agent nor the signals follow an address, and markers may be repeated.
unsafe impl Interceptor for Copier<'_> {
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
        self.calls.fetch_add(1, Relaxed);
        writer.write(&packets.repeat(self.copies[writer.index() as usize])).unwrap();
    }
}

unsafe extern "C" fn count_marker(marker: &Marker, _: *const HsaQueue, _: u64) {
    // SAFETY: `exercise` put it there, and it outlives the queues.
    unsafe { &*(marker.user_data[0] as *const AtomicU64) }.fetch_add(1, Relaxed);
}

/// The consumer of the last ring, and what it is to find there.
struct Judge<'a> {
    queue: &'a Queue<'a>,
    processor: Processor<'a>,
    signals: AnySignals<'a>,
    retry: SignalHandle,
    expected: VecDeque<(SignalHandle, Step)>,
    reached: Reached,
}

impl Judge<'_> {
    /// Takes a packet, if there is one.
    fn step(&mut self) -> bool {
        let Some(packet) = self.processor.consumer().peek() else {
            return false;
        };
        let (signal, faulted) = (packet.completion_signal(), self.queue.has_faulted());
        let mut serve = || self.processor.serve(self.queue, &self.signals, &mut BoundsChecker);
        let step = serve();
        let (named, alone) = if signal == self.retry {
            self.reached.retries += 1;
            (signal, Step::Completed)
        } else {
            self.expected.pop_front().expect("a packet is repeated")
        };
        assert_eq!((signal, step), (named, if faulted { Step::Discarded } else { alone }));
        match step {
            Step::Completed => self.reached.completed += u64::from(signal != self.retry),
            Step::Faulted(_) => assert_eq!(serve(), Step::Discarded),
            Step::Blocked => self.reached.blocked += u64::from(self.processor.take().is_some()),
            _ => {}
        }
        assert_eq!(
            self.signals.take_ended(),
            usize::from(step != Step::Blocked && !signal.is_none())
        );
        true
    }
}

/// The first byte says whether the ring of 8 is intercepted. Each 65 after it are a packet, behind
/// a byte that has the steps to take before it and the copies that the interceptor makes of it.
pub fn exercise(bytes: &[u8]) -> Reached {
    static HUB: Hub = Hub::new(&Board);
    let Some((mode, records)) = bytes.split_first() else {
        return Reached::default();
    };
    let (intercepted, records) = (mode & 1 != 0, records.as_chunks::<65>().0);
    let signals = [(); 5].map(|()| Signal::new(&HUB, 0));
    let [proxy_bell, proxy_status, bell, status, retry] = &signals;
    let rings = [(); 2].map(|()| RingStorage::<RING>::new());
    let (proxy, consumer) =
        Queue::new(&rings[0], QueueSetup::new(proxy_bell, proxy_status)).unwrap();
    let (last, last_consumer) = Queue::new(&rings[1], QueueSetup::new(bell, status)).unwrap();

    let copies = records.iter().map(|it| if intercepted { usize::from(it[0] >> 4) } else { 1 });
    let (copies, markers) = (copies.collect::<Vec<usize>>(), AtomicU64::new(0));
    let copier = Copier { copies: &copies, calls: AtomicU64::new(0) };
    let marker: Packet = Marker::new(count_marker, [(&raw const markers) as u64; 6]).into();
    let (stages, overflow) = (&mut [Stage::EMPTY], &mut [marker; MOST_COPIES]);
    let (proxy, wrapped, signals) = (&proxy, &last, &signals);
    let parts = InterceptParts { proxy, consumer, wrapped, retry, signals, stages, overflow };
    // SAFETY: packets are submitted to one of the two queues only.
    let intercept = unsafe { InterceptQueue::new(parts) }.unwrap();
    intercept.attach(&copier).unwrap();

    let mut judge = Judge {
        queue: &last,
        processor: Processor::new(last_consumer, RULES),
        signals: AnySignals::around(Some(retry)),
        retry: retry.handle(),
        expected: VecDeque::new(),
        reached: Reached::default(),
    };
    // It polls only when the queue says so, as a host does.
    let advance = |judge: &mut Judge<'_>| {
        let polled = intercepted && intercept.needs_poll();
        if polled {
            intercept.poll();
        }
        judge.step() || polled
    };
    let (front, mut accepted) = (if intercepted { proxy } else { wrapped }, 0);
    'records: for ([control, bytes @ ..], &copies) in records.iter().zip(&copies) {
        let mut packet = Packet::read_from_bytes(bytes).unwrap();
        // The fuzzer finds even addresses, and a user must not name the real signals.
        if (0..signals.len()).any(|it| signals[it].handle() == packet.completion_signal()) {
            break;
        }
        let is_called = intercepted && packet.is_marker();
        if is_called {
            packet = marker;
        }
        (0..control & 3).for_each(|_| _ = advance(&mut judge));
        loop {
            // SAFETY: neither the agent nor the signals follow an address; the marker is sound.
            match unsafe { front.try_submit(&[packet]) } {
                Ok(_) => break,
                Err(Error::WouldBlock) => assert!(advance(&mut judge), "a full ring is stuck"),
                Err(cause) => {
                    assert_eq!(Some(cause), last.fault());
                    break 'records;
                }
            }
        }
        accepted += 1;
        let expected = (packet.completion_signal(), verdict(packet));
        judge.expected.extend(std::iter::repeat_n(expected, if is_called { 0 } else { copies }));
    }
    while advance(&mut judge) {}

    assert!(judge.expected.is_empty() || (intercepted && last.has_faulted()), "a packet is lost");
    let rewritten = copier.calls.load(Relaxed) as usize;
    let total = accepted - rewritten + copies[..rewritten].iter().sum::<usize>();
    let reached = Reached { given_up: intercept.not_run(last.not_run()), ..judge.reached };
    let ended = reached.completed + reached.blocked + reached.given_up + markers.load(Relaxed);
    assert_eq!(ended, total as u64, "{reached:?}");
    reached
}
