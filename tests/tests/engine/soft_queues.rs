use crate::support::*;
use aqlite_core::{Agent, Dispatch, Step};
use std::ptr::NonNull;

fn soft(runtime: &Runtime, size: u32) -> (Queue, SoftConsumer) {
    runtime.soft_queue(&QueueOptions::with_size(size), &runtime.signal(-1).unwrap()).unwrap()
}

fn call(number: u64) -> Packet {
    AgentDispatch::new(0, [number; 4]).into()
}

#[test]
fn the_caller_supplies_memory_type_features_and_doorbell() {
    #[repr(align(256))]
    struct Memory([u8; 8 * 64]);
    threaded(|runtime| {
        let mut memory = Memory([0; _]);
        let (base, doorbell) =
            (NonNull::from(&mut memory.0).cast::<u8>(), runtime.signal(-1).unwrap());
        let mut options = QueueOptions::with_size(4);
        (options.queue_type, options.features) = (QueueType::Single, QueueFeatures::AGENT_DISPATCH);
        let misaligned = unsafe { runtime.soft_queue_in(&options, &doorbell, base.add(64)) };
        assert_eq!(misaligned.err(), Some(Error::InvalidArgument));

        let queue = unsafe { runtime.soft_queue_in(&options, &doorbell, base) }.unwrap();
        let hsa = unsafe { &(*queue.core().abi()).hsa };
        assert_eq!(
            [&hsa.queue_type, &hsa.features, &hsa.size].map(|it| it.load(SeqCst)),
            [1, 2, 4]
        );
        assert_eq!(hsa.base_address.load(SeqCst), base.addr().get() as u64);
        assert_eq!(hsa.doorbell_signal.load(SeqCst), doorbell.handle().0);
        assert_eq!(unsafe { queue.submit(&[call(7), call(8)]) }, Ok(0));
        assert_eq!(doorbell.load(Order::Acquire), 1);
        let mut consumer = queue.take_consumer().unwrap();
        assert_eq!(queue.take_consumer().err(), Some(Error::AlreadyClaimed));
        assert_eq!(consumer.pop(Wait::NONE), Ok(call(7)));
        drop((queue, consumer));
        assert_eq!([0, 1, 2, 3, 4].map(|slot| memory.0[slot * 64]), [1, 4, 1, 1, 0]);
    });
}

#[test]
fn ids_start_at_0x8000_0000_and_rings_are_aligned() {
    threaded(|runtime| {
        let queues = [soft(runtime, 1).0, soft(runtime, 64).0];
        assert!((0x8000_0000..queues[1].id()).contains(&queues[0].id()));
        assert!(queues.iter().all(|it| it.core().ring().base().addr() % 256 == 0));
        assert!(runtime.queue().unwrap().id() < 0x8000_0000);
    });
}

#[test]
fn inactivate_does_nothing_and_an_agents_controls_are_refused() {
    threaded(|runtime| {
        let (queue, mut consumer) = soft(runtime, 4);
        queue.inactivate();
        submit(&queue, call(1));
        assert_eq!(consumer.pop(Wait::NONE), Ok(call(1)));
        assert_eq!(queue.set_priority(Priority::High), Err(Error::InvalidQueue));
        assert_eq!(queue.set_cu_mask(&[1]), Err(Error::InvalidQueue));
        assert_eq!(queue.cu_mask(&mut [0]), Err(Error::InvalidQueue));
        assert_eq!(queue.info(), Err(Error::InvalidQueue));
        assert_eq!(queue.observe(|_, _| ()), Err(Error::InvalidQueue));
        assert_eq!(queue.run(Grid::SINGLE, |_| ()), Err(Error::Unsupported));
        assert_eq!(runtime.queue().unwrap().take_consumer().err(), Some(Error::InvalidQueue));
    });
}

#[test]
fn four_producers_share_a_small_ring_in_order() {
    threaded(|runtime| {
        let (queue, mut consumer) = soft(runtime, 16);
        thread::scope(|threads| {
            for producer in 0..4 {
                let queue = &queue;
                threads.spawn(move || {
                    for n in (0..2_000).step_by(2) {
                        let pair = [n, n + 1].map(|n| AgentDispatch::new(producer, [n; 4]).into());
                        unsafe { queue.submit(&pair) }.unwrap();
                    }
                });
            }
            let mut next = [0; 4];
            for _ in 0..4_000 {
                let pair = [(); 2].map(|()| consumer.pop(PATIENCE).unwrap());
                let PacketKind::AgentDispatch(first) = pair[0].kind() else { panic!("{pair:?}") };
                let n = &mut next[usize::from(first.function)];
                assert_eq!(
                    pair,
                    [*n, *n + 1].map(|n| AgentDispatch::new(first.function, [n; 4]).into())
                );
                *n += 2;
            }
        });
        assert_eq!(consumer.pop(MOMENT), Err(Error::Timeout));
    });
}

#[test]
fn a_full_ring_refuses_or_times_out_and_keeps_what_it_has() {
    threaded(|runtime| {
        let (queue, mut consumer) = soft(runtime, 2);
        unsafe {
            queue.submit(&[call(0), call(1)]).unwrap();
            assert_eq!(queue.core().try_submit(&[call(2)]), Err(Error::WouldBlock));
            assert_eq!(queue.core().submit(&[call(2)], MOMENT), Err(Error::Timeout));
            assert_eq!(queue.submit(&[call(2); 3]), Err(Error::InvalidSize));
            assert_eq!(queue.submit(&[]), Err(Error::InvalidSize));
        }
        assert_eq!(
            [(); 3].map(|()| consumer.pop(Wait::NONE).ok()),
            [Some(call(0)), Some(call(1)), None]
        );
    });
}

/// As C and devices do, which move the read index and tell nobody.
#[test]
fn a_producer_finds_room_that_a_silent_consumer_makes() {
    threaded(|runtime| {
        let (queue, _unused) = soft(runtime, 1);
        let mut consumer = unsafe { aqlite_core::Consumer::new(queue.core().ring()) };
        thread::scope(|threads| {
            threads.spawn(|| (0..3).for_each(|n| _ = submit(&queue, call(n))));
            thread::sleep(MOMENT);
            (0..3).for_each(|n| eventually(|| consumer.pop() == Some(call(n))));
        });
    });
}

#[test]
fn closing_counts_what_is_left_and_ends_the_consumers_wait() {
    threaded(|runtime| {
        let (queue, mut consumer) = soft(runtime, 4);
        let left = mark(runtime, &queue);
        assert_eq!(queue.close(), 1);
        assert_eq!(consumer.pop(Wait::FOREVER), Err(Error::Closed));
        assert_eq!(completion(&left), Err(Error::Closed));

        let (queue, mut consumer) = soft(runtime, 4);
        let waiter = thread::spawn(move || consumer.pop(Wait::FOREVER));
        thread::sleep(MOMENT);
        drop(queue);
        assert_eq!(waiter.join().unwrap(), Err(Error::Closed));
    });
}

#[test]
fn the_packet_processor_serves_a_soft_queue_through_barriers_to_its_close() {
    struct Sum(u64);
    impl Agent for Sum {
        fn launch(&mut self, _: &Dispatch) -> Result<aqlite_core::Launch> {
            Err(Error::InvalidKernel)
        }

        fn call(&mut self, packet: &AgentDispatch) -> Result<()> {
            self.0 += packet.arguments[0];
            Ok(())
        }
    }
    threaded(|runtime| {
        let (queue, mut consumer) = soft(runtime, 8);
        assert_eq!(consumer.serve(&mut Sum(0), Wait::NONE), Step::Idle);
        let server = thread::spawn(move || {
            let mut sum = Sum(0);
            while consumer.serve(&mut sum, Wait::FOREVER).advanced() {}
            sum.0
        });
        let gate = hold(runtime, &queue);
        submit(&queue, call(5));
        let behind = mark(runtime, &queue);
        assert_eq!(behind.wait(Condition::Equal, 0, MOMENT), Err(Error::Timeout));
        open(&gate);
        completion(&behind).unwrap();
        let (_gate, never) = (hold(runtime, &queue), mark(runtime, &queue));
        queue.close();
        assert_eq!((server.join().unwrap(), never.failure()), (5, Some(Error::Closed)));
    });
}
