//! Poll mode from the program's own event loop.

use crate::support::*;
use Condition::*;

struct Loop {
    runtime: Runtime,
    descriptor: PollDescriptor,
}

impl Loop {
    fn new() -> Self {
        let runtime = runtime(|it| it.poll_mode = true);
        Self { descriptor: PollDescriptor::new(&runtime).unwrap(), runtime }
    }

    fn is_readable_within(&self, limit: Duration) -> bool {
        let mut entry =
            libc::pollfd { fd: self.descriptor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        unsafe { libc::poll(&mut entry, 1, limit.as_millis() as _) == 1 }
    }

    /// Polls once each time that the descriptor is readable, until `signal` is 0.
    #[track_caller]
    fn run_until(&self, signal: &Signal) {
        while signal.load(Order::Acquire) != 0 {
            assert!(self.is_readable_within(PATIENCE));
            self.runtime.poll();
        }
    }

    #[track_caller]
    fn assert_comes_to_rest(&self) {
        let mut wake_ups = 0..10;
        while self.is_readable_within(MOMENT) {
            wake_ups.next().expect("an idle runtime wakes its loop");
            while self.runtime.poll() {}
        }
    }
}

#[test]
fn each_kind_of_work_wakes_an_idle_loop_that_has_no_thread() {
    alone(|| {
        let (threads, events) = (status("Threads:"), Loop::new());
        let runtime = &events.runtime;
        let (plain, padded) = (sized(runtime, 4), intercepted(runtime, 4));
        let pad = |packets: &[Packet], writer: &mut Writer<'_, '_>| {
            _ = (writer.write(&[Packet::from(Barrier::and([])); 20]), writer.write(packets));
        };
        unsafe { padded.attach(pad) }.unwrap();
        for queue in [&plain, &padded] {
            events.assert_comes_to_rest();
            let (gate, done) = (hold(runtime, queue), mark(runtime, queue));
            events.assert_comes_to_rest();
            open(&gate);
            events.run_until(&done);
        }
        for first_value in [0, 1] {
            events.assert_comes_to_rest();
            let [trigger, done] = [first_value, 1].map(|value| runtime.signal(value).unwrap());
            let report = done.clone();
            runtime
                .add_handler(&trigger, Equal, 0, move |_| report.swap(0, Order::Release) < 0)
                .unwrap();
            events.assert_comes_to_rest();
            assert_eq!(done.load(Order::Acquire), first_value);
            open(&trigger);
            events.run_until(&done);
        }
        let (stream, go) = (runtime.stream().unwrap(), runtime.user_event().unwrap());
        let done = runtime.signal(1).unwrap();
        let report = done.clone();
        stream.after(&[(&go).into()]).launch(Grid::SINGLE, (), move |_, ()| open(&report)).unwrap();
        events.assert_comes_to_rest();
        go.complete();
        events.run_until(&done);
        events.assert_comes_to_rest();
        assert_eq!(status("Threads:"), threads);
    });
}

#[test]
fn work_from_another_thread_is_never_missed() {
    in_time(|| {
        let events = Loop::new();
        let (queue, done) = (intercepted(&events.runtime, 4), events.runtime.signal(2000).unwrap());
        thread::scope(|threads| {
            threads.spawn(|| {
                for left in (0..2000).rev() {
                    unsafe {
                        queue.try_submit(&[Barrier::and([]).completion(done.handle()).into()])
                    }
                    .unwrap();
                    // Not a wait, which would do the work itself.
                    while done.load(Order::Acquire) != left {
                        thread::yield_now();
                    }
                }
            });
            events.run_until(&done);
        });
    });
}

#[test]
fn a_signal_that_wakes_nobody_is_looked_at_on_a_timer() {
    in_time(|| {
        let events = Loop::new();
        let [trigger, done] = [1, 1].map(|value| events.runtime.signal(value).unwrap());
        let report = done.clone();
        trigger.mark_polled();
        events
            .runtime
            .add_handler(&trigger, Equal, 0, move |_| report.swap(0, Order::Release) < 0)
            .unwrap();
        (0..20).for_each(|_| _ = events.runtime.poll());
        trigger.store_silently(0, Order::Release);
        events.run_until(&done);
        events.assert_comes_to_rest();
    });
}

#[test]
fn a_hook_needs_poll_mode_and_is_set_once() {
    assert_eq!(runtime(|_| ()).set_wake_hook(|_| ()), Err(Error::InvalidArgument));
    assert_eq!(Loop::new().runtime.set_wake_hook(|_| ()), Err(Error::AlreadyClaimed));
}
