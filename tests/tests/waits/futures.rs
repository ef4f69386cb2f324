//! Waits as futures.

use crate::support::*;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Wake, Waker};

/// Counts its wake-ups, and unparks the thread that made it.
struct Task(AtomicU64, thread::Thread);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
        self.1.unpark();
    }
}

impl Task {
    fn new() -> Arc<Self> {
        Arc::new(Self(AtomicU64::new(0), thread::current()))
    }

    fn poll<F: Future + ?Sized>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    fn wakes(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

/// Polls again only after a wake-up.
fn block_on<F: Future + Send>(future: F) -> F::Output {
    let (task, mut future) = (Task::new(), pin!(future));
    loop {
        let wakes = task.wakes();
        if let Poll::Ready(output) = task.poll(future.as_mut()) {
            return output;
        }
        while task.wakes() == wakes {
            thread::park();
        }
    }
}

#[test]
fn a_future_is_woken_by_a_write_and_by_nothing_else() {
    threaded(|runtime| {
        let (signal, first, second) = (runtime.signal(2).unwrap(), Task::new(), Task::new());
        let mut done = pin!(signal.completion());
        assert_eq!([first.poll(done.as_mut()), second.poll(done.as_mut())], [Poll::Pending; 2]);
        assert_eq!((second.wakes(), Arc::strong_count(&first)), (0, 1));
        signal.complete(None);
        assert_eq!((second.wakes(), second.poll(done.as_mut())), (1, Poll::Pending));
        signal.abandon(Error::KernelTrap);
        assert_eq!((second.wakes(), second.poll(done)), (2, Poll::Ready(Err(Error::KernelTrap))));
        assert_eq!(first.wakes(), 0);
    });
}

#[test]
fn a_future_that_is_dropped_or_leaked_harms_no_other() {
    threaded(|runtime| {
        let (signal, tasks) = (runtime.signal(1).unwrap(), [(); 3].map(|()| Task::new()));
        let [dropped, leaked, _kept] = tasks.each_ref().map(|task| {
            let mut future = Box::pin(signal.completion());
            assert_eq!(task.poll(future.as_mut()), Poll::Pending);
            future
        });
        drop(dropped);
        let leaked = std::mem::ManuallyDrop::new(leaked);
        open(&signal);
        assert_eq!(
            tasks.each_ref().map(|it| (it.wakes(), Arc::strong_count(it))),
            [(0, 1), (1, 1), (1, 1)]
        );
        drop(std::mem::ManuallyDrop::into_inner(leaked));
    });
}

#[test]
fn a_task_waits_for_room_and_for_completion() {
    for make in [sized, intercepted] {
        threaded(move |runtime| {
            let (queue, log) = (make(runtime, 4), Log::new(runtime));
            let done = runtime.signal(500).unwrap();
            let outcome = block_on(async {
                for number in 0..500 {
                    let packets = [log.dispatch(number).completion(done.handle()).into()];
                    unsafe { queue.submit_async(&packets) }.await?;
                }
                done.completion().await
            });
            assert_eq!((outcome, log.seen()), (Ok(()), up_to(500)));
        });
    }
}

#[test]
fn a_wait_for_room_submits_nothing_if_dropped_and_ends_with_a_fault() {
    threaded(|runtime| {
        let (queue, task) = (sized(runtime, 4), Task::new());
        let (_gates, packet) = ([(); 4].map(|()| hold(runtime, &queue)), [Barrier::and([]).into()]);
        assert_eq!(
            task.poll(Box::pin(unsafe { queue.submit_async(&packet) }).as_mut()),
            Poll::Pending
        );
        let core = queue.core();
        let mut room = Box::pin(core.reserve_async(1));
        assert!(task.poll(room.as_mut()).is_pending() && task.wakes() == 0);
        assert_eq!((queue.close(), task.wakes()), (4, 1));
        assert!(matches!(task.poll(room.as_mut()), Poll::Ready(Err(Error::Closed))));
    });
}

#[test]
fn a_polled_signal_keeps_its_task_runnable() {
    threaded(|runtime| {
        let (signal, task) = (runtime.signal(1).unwrap(), Task::new());
        signal.mark_polled();
        let mut done = pin!(signal.completion());
        assert_eq!((task.poll(done.as_mut()), task.wakes()), (Poll::Pending, 1));
        signal.store_silently(0, Order::Release);
        assert_eq!(task.poll(done), Poll::Ready(Ok(())));
    });
}

/// A POSIX signal stands for an interrupt, which may land while the list of watches is locked.
#[test]
fn an_interrupt_wakes_a_future_whatever_it_interrupts() {
    static SIGNAL: std::sync::OnceLock<Signal> = std::sync::OnceLock::new();
    extern "C" fn interrupt(_: libc::c_int) {
        SIGNAL.get().unwrap().fetch_add(1, Order::Release);
    }
    alone(|| {
        let runtime = runtime(|it| it.asymmetric_fences = false);
        let signal = SIGNAL.get_or_init(|| runtime.signal(0).unwrap());
        let handler = interrupt as *const () as usize;
        assert_ne!(unsafe { libc::signal(libc::SIGUSR1, handler) }, libc::SIG_ERR);
        let (target, task) = (unsafe { libc::pthread_self() } as usize, Task::new());
        for round in 1..=300 {
            let (wakes, mut next) =
                (task.wakes(), pin!(signal.wait_async(Condition::Equal, round)));
            assert_eq!(task.poll(next.as_mut()), Poll::Pending);
            let sender =
                thread::spawn(move || unsafe { libc::pthread_kill(target as _, libc::SIGUSR1) });
            while task.wakes() == wakes {
                let mut other = pin!(signal.wait_async(Condition::Less, 0));
                _ = other.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            }
            assert_eq!((task.poll(next), sender.join().unwrap()), (Poll::Ready(Ok(round)), 0));
        }
    });
}
