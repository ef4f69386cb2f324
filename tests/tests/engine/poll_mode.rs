//! The thread-free mode, and the reordering mode.

use crate::intercept::multiply;
use crate::support::*;
use std::collections::HashSet;

fn polled(test: impl FnOnce(&Runtime) + Send + 'static) {
    with(|it| it.poll_mode = true, test);
}

#[test]
fn kernels_overflow_and_handlers_run_only_when_polled() {
    polled(|runtime| {
        let (queue, log) = (intercepted(runtime, 8), Log::new(runtime));
        let gate = hold(runtime, &queue);
        multiply(&queue, &log, 100);
        submit(&queue, log.dispatch(0));
        let (done, (calls, count)) = (mark(runtime, &queue), counter());
        runtime
            .add_handler(&done, Condition::Equal, 0, move |_| count.fetch_add(1, SeqCst) > 0)
            .unwrap();
        while runtime.poll() {}
        open(&gate);
        thread::sleep(MOMENT);
        assert_eq!(log.seen(), []);
        while runtime.poll() {}
        assert_eq!((log.seen(), calls.load(SeqCst)), (up_to(100), 1));
    });
}

#[test]
fn waits_and_full_rings_do_the_work_on_the_calling_thread() {
    polled(|runtime| {
        let (me, calls) = (thread::current().id(), AtomicU64::new(0));
        let count = |_: &mut Workgroup| {
            _ = calls.fetch_add(u64::from(thread::current().id() == me), SeqCst)
        };
        for queue in [sized(runtime, 4), intercepted(runtime, 4)] {
            queue
                .scope(|scope| (0..100).try_for_each(|_| scope.launch(Grid::new_1d(5, 1), count)))
                .unwrap();
        }
        assert_eq!(calls.load(SeqCst), 1000);
    });
}

#[test]
fn a_waiter_picks_up_work_that_another_thread_unblocks() {
    polled(|runtime| {
        let queues: Vec<_> = (0..40).map(|_| sized(runtime, 4)).collect();
        let held: Vec<_> = queues.iter().map(|it| (hold(runtime, it), mark(runtime, it))).collect();
        assert_eq!(held[0].1.wait(Condition::Equal, 0, MOMENT), Err(Error::Timeout));
        thread::scope(|threads| {
            threads.spawn(|| {
                thread::sleep(MOMENT);
                held.iter().for_each(|(gate, _)| open(gate));
            });
            assert_eq!(held.iter().try_for_each(|(_, behind)| completion(behind)), Ok(()));
        });
    });
}

#[test]
fn faults_cancellation_and_closing_need_no_thread() {
    polled(|runtime| {
        let (queue, (sender, errors)) = (runtime.queue().unwrap(), std::sync::mpsc::channel());
        queue.on_error(move |cause| sender.send(cause).unwrap()).unwrap();
        let slowly = |_, items: &mut [u8]| {
            thread::sleep(Duration::from_millis(1));
            items[0] = 1;
        };
        let mut task = queue.spawn(runtime.buffer::<u8>(100).unwrap(), 1, slowly).unwrap();
        runtime.poll();
        assert_eq!(task.wait(Wait::NONE), Err(Error::Timeout));
        let partly = task.cancel();
        assert_eq!((partly[0], partly[99]), (1, 0));
        assert_eq!(queue.run(Grid::SINGLE, |group| group.trap()), Err(Error::KernelTrap));
        while runtime.poll() {}
        assert_eq!(errors.try_recv(), Ok(Error::KernelTrap));

        let queue = runtime.queue().unwrap();
        let never = mark(runtime, &queue);
        assert_eq!((queue.close(), never.failure()), (1, Some(Error::Closed)));
    });
}

/// The order in which the workgroups of two dispatches run. Those of the second count from 8.
fn order_of(seed: Option<u64>, poll_mode: bool, barrier: bool) -> Vec<u32> {
    let runtime = runtime(|it| (it.reorder_seed, it.poll_mode, it.workers) = (seed, poll_mode, 1));
    let (queue, order) = (runtime.queue().unwrap(), &Mutex::new(Vec::new()));
    let note =
        |base: u32| move |group: &mut Workgroup| order.lock().unwrap().push(base + group.id[0]);
    let (gate, launch) = (hold(&runtime, &queue), Launch::new(Grid::new_1d(8, 1)));
    let outcome = queue.scope(|scope| {
        scope.launch(launch, note(0))?;
        scope.launch(if barrier { launch.ordered() } else { launch }, note(8))?;
        open(&gate);
        Ok(())
    });
    let order = order.lock().unwrap().clone();
    assert_eq!(
        (outcome, order.len(), order.iter().collect::<HashSet<_>>().len()),
        (Ok(()), 16, 16)
    );
    order
}

fn first_dispatch_goes_first(order: &[u32]) -> bool {
    order[..8].iter().all(|&group| group < 8)
}

#[test]
fn reordering_exposes_a_missing_barrier_and_respects_one_that_is_there() {
    in_time(|| {
        for poll_mode in [true, false] {
            assert!(first_dispatch_goes_first(&order_of(None, poll_mode, false)));
            let hidden = (0..20)
                .filter(|&seed| first_dispatch_goes_first(&order_of(Some(seed), poll_mode, false)));
            assert!(hidden.count() <= 2);
            assert!((0..20).all(|seed| first_dispatch_goes_first(&order_of(
                Some(seed),
                poll_mode,
                true
            ))));
        }
    });
}

#[test]
fn a_seed_repeats_its_order_and_other_seeds_differ() {
    in_time(|| {
        let orders = || (0..10).map(|seed| order_of(Some(seed), true, false)).collect::<Vec<_>>();
        assert_eq!(orders(), orders());
        assert_eq!(HashSet::<Vec<u32>>::from_iter(orders()).len(), 10);
    });
}
