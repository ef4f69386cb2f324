use crate::support::*;
use Condition::*;

#[test]
fn one_store_wakes_a_blocked_waiter_and_a_handler_every_time() {
    with(
        |it| it.spin = Duration::ZERO,
        |runtime| {
            let [signal, answers] = [0, 0].map(|value| runtime.signal(value).unwrap());
            thread::scope(|threads| {
                threads.spawn(|| {
                    for round in 1..=500 {
                        signal.wait(Equal, round, Wait::FOREVER).unwrap();
                        answers.fetch_add(1, Order::Release);
                    }
                });
                for round in 1..=500 {
                    let answer = answers.clone();
                    let handler = move |_| answer.fetch_add(1, Order::Release) < 0;
                    runtime.add_handler(&signal, Equal, round, handler).unwrap();
                    if round % 50 == 0 {
                        thread::sleep(Duration::from_millis(2));
                    }
                    signal.store(round, Order::Release);
                    answers.wait(Equal, 2 * round, PATIENCE).unwrap();
                }
            });
        },
    );
}

#[test]
fn a_handler_that_always_rearms_starves_neither_a_second_nor_shut_down() {
    threaded(|runtime| {
        let [hot, other, done] = [0, 1, 2].map(|value| runtime.signal(value).unwrap());
        let (calls, count) = counter();
        runtime
            .add_handler(&hot, Equal, 0, move |_| count.fetch_add(1, SeqCst) < u64::MAX)
            .unwrap();
        eventually(|| calls.load(SeqCst) > 10);
        for signal in [&hot, &other] {
            let done = done.clone();
            runtime
                .add_handler(signal, Equal, 0, move |_| done.fetch_sub(1, Order::Release) < 0)
                .unwrap();
        }
        open(&other);
        assert_eq!(completion(&done), Ok(()));
    });
}

fn each_of_50_000_runs_once(runtime: &Runtime, signal_count: usize) {
    let signals: Vec<_> = (0..signal_count).map(|_| runtime.signal(1).unwrap()).collect();
    let calls: Arc<Vec<_>> = Arc::new((0..50_000).map(|_| AtomicU64::new(0)).collect());
    // Holds the handler thread, so that all are ready when it comes back.
    let (gate, ready) = (runtime.signal(1).unwrap(), runtime.signal(0).unwrap());
    let held = gate.clone();
    runtime.add_handler(&ready, Equal, 0, move |_| held.wait_for_completion().is_err()).unwrap();
    for n in 0..50_000 {
        let calls = calls.clone();
        let handler = move |_| calls[n].fetch_add(1, SeqCst) > 0;
        runtime.add_handler(&signals[n % signal_count], Equal, 0, handler).unwrap();
    }
    signals.iter().for_each(open);
    open(&gate);
    eventually(|| Arc::strong_count(&calls) == 1);
    assert!(calls.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn fifty_thousand_handlers_that_are_ready_at_once_each_run_once() {
    threaded(|runtime| each_of_50_000_runs_once(runtime, 50_000));
    threaded(|runtime| each_of_50_000_runs_once(runtime, 1));
}

#[test]
fn a_handler_gets_the_value_or_the_failure() {
    threaded(|runtime| {
        let (sender, outcomes) = std::sync::mpsc::channel();
        let signals = [0, 0].map(|value| runtime.signal(value).unwrap());
        for signal in &signals {
            let sender = sender.clone();
            runtime.add_handler(signal, AtLeast, 3, move |it| sender.send(it).is_err()).unwrap();
        }
        signals[0].store(2, Order::Release);
        assert!(outcomes.recv_timeout(MOMENT).is_err());
        signals[0].store(9, Order::Release);
        assert_eq!(outcomes.recv(), Ok(Ok(9)));
        signals[1].fail(Error::KernelTrap);
        assert_eq!(outcomes.recv(), Ok(Err(Error::KernelTrap)));
    });
}

#[test]
fn a_removed_handler_is_dropped_uncalled_and_its_id_goes_stale() {
    threaded(|runtime| {
        let signal = runtime.signal(1).unwrap();
        let ((drops, dropped), (calls, count)) = (counter(), counter());
        let held = Dropped(dropped);
        let id = runtime
            .add_handler(&signal, Equal, 0, move |_| held.0.fetch_add(10, SeqCst) > 0)
            .unwrap();
        assert_eq!((runtime.remove_handler(id), drops.load(SeqCst)), (Ok(()), 1));
        runtime.add_handler(&signal, Equal, 0, move |_| count.fetch_add(1, SeqCst) > 0).unwrap();
        for stale in [id, HandlerId(0), HandlerId(u64::MAX)] {
            assert_eq!(runtime.remove_handler(stale), Err(Error::StaleHandle));
        }
        open(&signal);
        eventually(|| calls.load(SeqCst) == 1);
        assert_eq!(drops.load(SeqCst), 1);
    });
}

#[test]
fn removal_waits_for_a_call_under_way() {
    threaded(|runtime| {
        let (stage, step) = counter();
        let handler = move |_| {
            step.fetch_add(1, SeqCst);
            thread::sleep(MOMENT);
            step.fetch_add(1, SeqCst) > 0
        };
        let id = runtime.add_handler(&runtime.signal(0).unwrap(), Equal, 0, handler).unwrap();
        eventually(|| stage.load(SeqCst) % 2 == 1);
        runtime.remove_handler(id).unwrap();
        assert_eq!((stage.load(SeqCst) % 2, Arc::strong_count(&stage)), (0, 1));
    });
}

#[test]
fn a_handler_removes_itself_and_adds_another() {
    in_time(|| {
        let runtime = Arc::new(runtime(|_| ()));
        let [signal, done] = [1, 1].map(|value| runtime.signal(value).unwrap());
        let (id, own_id) = counter();
        let (inside, report) = (runtime.clone(), done.clone());
        let handler = move |_| {
            inside.remove_handler(HandlerId(own_id.load(SeqCst))).unwrap();
            let done = report.clone();
            let next = move |_| done.fetch_sub(1, Order::Release) < 0;
            inside.add_handler(&report, Equal, 1, next).is_ok()
        };
        id.store(runtime.add_handler(&signal, Equal, 0, handler).unwrap().0, SeqCst);
        open(&signal);
        assert_eq!((completion(&done), Arc::strong_count(&runtime)), (Ok(()), 1));
    });
}

#[test]
fn another_runtimes_signal_is_refused() {
    threaded(|runtime| {
        let foreign = Runtime::new().unwrap().signal(0).unwrap();
        assert_eq!(runtime.add_handler(&foreign, Equal, 0, |_| false), Err(Error::InvalidSignal));
    });
}

#[test]
fn only_the_programs_own_handlers_can_be_removed() {
    let runtimes = [(); 2].map(|()| Runtime::new().unwrap());
    let [own, foreign] = runtimes.each_ref().map(|runtime| {
        runtime.add_handler(&runtime.signal(1).unwrap(), Equal, 0, |_| false).unwrap()
    });
    let (runtime, (sender, causes)) = (&runtimes[0], std::sync::mpsc::channel());
    assert_eq!(runtime.remove_handler(foreign), Err(Error::StaleHandle));

    // The error callback has the next slot.
    let queue = runtime.queue().unwrap();
    queue.on_error(move |cause| sender.send(cause).unwrap()).unwrap();
    for generation in -4..=4 {
        let guess = aqlite_os_linux::HandlerId((own.0 + 1).wrapping_add_signed(generation << 32));
        assert_eq!(runtime.remove_handler(guess), Err(Error::StaleHandle));
    }
    queue.core().raise(Error::KernelTrap);
    assert_eq!(causes.recv_timeout(PATIENCE), Ok(Error::KernelTrap));
    assert_eq!(runtime.remove_handler(own), Ok(()));
}
