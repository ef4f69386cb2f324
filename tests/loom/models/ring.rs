use crate::machine::*;
use aqlite_loom::abi::{Condition, Grid, KernelDispatch, KernelObject};
use aqlite_loom::atomic::spin_loop;
use aqlite_loom::*;

fn ring<const N: usize>() -> Consumer<'static> {
    share(RingStorage::<N>::new()).claim().unwrap()
}

fn pop_some(consumer: &mut Consumer, tries: usize) -> Vec<Option<u64>> {
    (0..tries).filter_map(|_| consumer.pop()).map(number).collect()
}

#[test]
fn a_single_producer_wraps_the_ring() {
    check(3, || {
        let mut consumer = ring::<2>();
        let mut producer = unsafe { SingleProducer::new(consumer.ring(), NoDoorbell) };
        let thread = spawn(move || {
            for n in 0..4 {
                while unsafe { producer.try_submit(&[numbered(n)]) }.is_err() {
                    spin_loop();
                }
            }
        });
        for n in 0..4 {
            while consumer.peek().is_none() {
                spin_loop();
            }
            assert_eq!(pop_some(&mut consumer, 1), [Some(n)]);
        }
        thread.join();
    });
}

/// One producer may learn of a free slot only from the read index that the other has cached.
#[test]
fn two_producers_reuse_the_slots_of_a_full_ring() {
    check(2, || {
        let mut consumer = ring::<2>();
        let producer = share(Producer::new(consumer.ring(), NoDoorbell));
        unsafe { producer.try_submit(&[numbered(0), numbered(1)]) }.unwrap();
        let threads =
            [2, 3].map(|n| spawn(move || (unsafe { producer.try_submit(&[numbered(n)]) }, n)));
        let mut seen = pop_some(&mut consumer, 3);
        let mut expected = vec![(0, 0), (1, 1)];
        for thread in threads {
            let (id, n) = thread.join();
            expected.extend(id.map(|id| (id, n)));
        }
        expected.sort();
        seen.extend(pop_some(&mut consumer, 3));
        assert_eq!(seen, expected.iter().map(|&(_, n)| Some(n)).collect::<Vec<_>>());
    });
}

#[test]
fn a_batch_becomes_visible_whole() {
    check(3, || {
        let mut consumer = ring::<4>();
        let producer = share(Producer::new(consumer.ring(), NoDoorbell));
        let thread = spawn(|| unsafe { producer.try_submit(&[0, 1, 2].map(numbered)) });
        if consumer.peek().is_some() {
            assert_eq!(pop_some(&mut consumer, 3), [Some(0), Some(1), Some(2)]);
        }
        assert_eq!(thread.join(), Ok(0));
    });
}

/// The host reads packets that a device is to consume.
#[test]
fn an_onlooker_that_sees_a_header_sees_what_came_before_it() {
    check(3, || {
        let (ring, value) = (ring::<2>().ring(), data());
        let thread = spawn(move || {
            value.set(1);
            unsafe { Producer::new(ring, NoDoorbell).try_submit(&[numbered(0)]) }
        });
        assert!(ring.header_at(0).is_invalid() || value.get() == 1);
        assert_eq!(thread.join(), Ok(0));
    });
}

#[test]
fn a_dropped_reservation_leaves_no_hole() {
    check(3, || {
        let mut consumer = ring::<4>();
        let producer = share(Producer::new(consumer.ring(), NoDoorbell));
        let quitter = spawn(|| drop(producer.try_reserve(2).unwrap()));
        let other = spawn(|| unsafe { producer.try_submit(&[numbered(7)]) }.unwrap());
        let mut seen = pop_some(&mut consumer, 2);
        quitter.join();
        let mut expected = [None; 3];
        expected[other.join() as usize] = Some(7);
        seen.extend(pop_some(&mut consumer, 4));
        assert_eq!(seen, expected);
    });
}

#[test]
fn a_producer_that_sleeps_for_room_is_woken() {
    check_both_hubs(3, |hub| {
        let (queue, mut consumer) = queue::<2>(hub);
        unsafe { queue.try_submit(&[0, 1].map(numbered)) }.unwrap();
        // The first call always fences.
        queue.wake_producers();
        let thread = spawn(|| unsafe { queue.submit(&[numbered(2)], Wait::FOREVER) });
        consumer.pop();
        queue.wake_producers();
        assert_eq!(thread.join(), Ok(2));
    });
}

#[test]
fn a_fault_ends_a_wait_for_room() {
    check_both_hubs(3, |hub| {
        let (queue, _) = queue::<2>(hub);
        unsafe { queue.try_submit(&[0, 1].map(numbered)) }.unwrap();
        let thread = spawn(|| unsafe { queue.submit(&[numbered(2)], Wait::FOREVER) });
        queue.raise(Error::KernelTrap);
        assert_eq!(thread.join(), Err(Error::KernelTrap));
    });
}

#[test]
fn the_doorbell_wakes_the_consumer_to_a_whole_packet() {
    check_both_hubs(3, |hub| {
        let (queue, mut consumer) = queue::<2>(hub);
        let thread = spawn(|| unsafe { queue.try_submit(&[numbered(5)]) });
        queue.doorbell().wait(Condition::AtLeast, 0, Wait::FOREVER).unwrap();
        assert_eq!(pop_some(&mut consumer, 1), [Some(5)]);
        assert_eq!(thread.join(), Ok(0));
    });
}

#[test]
fn a_dispatch_gets_its_input_and_hands_back_its_output() {
    struct Doubler(&'static Data);
    impl Agent for Doubler {
        fn launch(&mut self, _: &Dispatch) -> Result<Launch> {
            self.0.add(self.0.get());
            Ok(Launch::Finished)
        }
    }
    check(2, || {
        let (hub, value) = (hub(), data());
        let (queue, consumer) = queue::<2>(hub);
        let signals = share([Signal::new(hub, 1)]);
        let agent = spawn(move || {
            let mut processor = Processor::new(consumer, Rules::new(0));
            while !processor.serve(queue, signals, &mut Doubler(value)).advanced() {
                spin_loop();
            }
        });
        value.set(21);
        let packet = KernelDispatch::new(KernelObject(1), Grid::SINGLE);
        unsafe { queue.try_submit(&[packet.completion(signals[0].handle()).into()]) }.unwrap();
        signals[0].wait_for_completion().unwrap();
        assert_eq!((value.get(), queue.ring().read_index()), (42, 1));
        agent.join();
    });
}

#[test]
fn slots_that_are_freed_in_bulk_are_safe_to_reuse() {
    let ways: [fn(&mut Consumer); 2] = [
        |consumer| {
            assert_eq!(consumer.peek_ahead(1, |_| ()).and_then(number), Some(1));
            assert_eq!(consumer.peek_ahead(0, |_| ()).and_then(number), Some(0));
            unsafe { consumer.skip(2) };
        },
        |consumer| unsafe { consumer.ring().abandon(|packet| assert!(number(*packet) < Some(2))) },
    ];
    for free in ways {
        check(3, move || {
            let mut consumer = ring::<2>();
            let producer = share(Producer::new(consumer.ring(), NoDoorbell));
            unsafe { producer.try_submit(&[0, 1].map(numbered)) }.unwrap();
            let thread = spawn(move || free(&mut consumer));
            let outcome = unsafe { producer.try_submit(&[numbered(2)]) };
            assert!(matches!(outcome, Ok(2) | Err(Error::WouldBlock)));
            thread.join();
        });
    }
}

/// The agent learns of its input, and reports its output, by relaxed accesses to one word.
#[test]
fn a_packets_default_fences_order_its_work() {
    struct Relay(&'static Data, &'static Signal);
    impl Agent for Relay {
        fn launch(&mut self, _: &Dispatch) -> Result<Launch> {
            self.0.add(1);
            Ok(Launch::Finished)
        }

        fn is_running(&mut self) -> bool {
            self.1.load(Order::Relaxed) == 0
        }
    }
    check(3, || {
        let (consumer, value, stage) = (ring::<2>(), data(), signal(hub(), 0));
        let packet = KernelDispatch::new(KernelObject(1), Grid::SINGLE).ordered();
        unsafe { Producer::new(consumer.ring(), NoDoorbell).try_submit(&[packet.into()]) }.unwrap();
        let agent = spawn(move || {
            let mut processor = Processor::new(consumer, Rules::new(0));
            let no_signals: &[Signal] = &[];
            if processor.poll(no_signals, &mut Relay(value, stage)).advanced() {
                stage.store_silently(2, Order::Relaxed);
            }
        });
        value.set(1);
        stage.store_silently(1, Order::Release);
        spin_loop();
        assert!(stage.load(Order::Acquire) != 2 || value.get() == 2);
        agent.join();
    });
}

#[test]
fn an_onlooker_sees_a_packet_whole_or_not_at_all() {
    check(3, || {
        let mut consumer = ring::<2>();
        let (ring, producer) = (consumer.ring(), share(Producer::new(consumer.ring(), NoDoorbell)));
        let thread = spawn(move || {
            unsafe { producer.try_submit(&[numbered(7)]) }.unwrap();
            assert_eq!(pop_some(&mut consumer, 1), [Some(7)]);
        });
        assert!(ring.pending(0).is_none_or(|packet| number(packet) == Some(7)));
        thread.join();
        assert_eq!(ring.pending(0), None);
    });
}

/// An index on a machine without 64-bit atomics, as it carries into its upper half.
#[test]
fn a_locked_index_neither_tears_nor_loses_an_update() {
    use aqlite_loom::atomic::{Ordering::Relaxed, locked::AtomicU64};
    const START: u64 = u32::MAX as u64;
    check(2, || {
        let index = share(AtomicU64::new(START));
        let thread = spawn(move || index.fetch_add(1, Relaxed));
        assert!((START..=START + 1).contains(&index.load(Relaxed)));
        assert_eq!(index.fetch_add(1, Relaxed) + thread.join(), 2 * START + 1);
        assert_eq!(index.load(Relaxed), START + 2);
    });
}
