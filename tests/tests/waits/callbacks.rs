//! Every waiting call on signals, handlers and queues, from every kind of their callbacks, with
//! threads and in poll mode.

use crate::support::*;
use Condition::*;
use std::sync::mpsc;

type Body = Box<dyn FnOnce() + Send>;
/// Arranges for a body to be called. The result is kept until it has been.
type Context = fn(&Arc<Runtime>, Body) -> Option<Queue>;

fn in_handler(runtime: &Arc<Runtime>, body: Body) -> Option<Queue> {
    let mut body = Some(body);
    let handler = move |_| body.take().map(|body| body()).is_none();
    runtime.add_handler(&runtime.signal(0).unwrap(), Equal, 0, handler).unwrap();
    None
}

fn in_error_callback(runtime: &Arc<Runtime>, body: Body) -> Option<Queue> {
    let queue = runtime.queue().unwrap();
    queue.on_error(move |_| body()).unwrap();
    submit(&queue, KernelDispatch::new(KernelObject(1), Grid::SINGLE));
    Some(queue)
}

fn observed_once(runtime: &Runtime, size: u32, body: Body) -> Queue {
    let (queue, body) = (intercepted(runtime, size), Mutex::new(Some(body)));
    queue.observe(move |_, _| _ = body.lock().unwrap().take().map(|body| body())).unwrap();
    queue
}

fn in_interceptor(runtime: &Arc<Runtime>, body: Body) -> Option<Queue> {
    Some(observed_once(runtime, 4, body)).inspect(|queue| _ = submit(queue, Barrier::and([])))
}

/// Publishes a packet as a device does, which leaves the interceptors to the service.
fn submit_from_afar(queue: &Queue) {
    let producer = aqlite_core::Producer::new(queue.core().ring(), aqlite_core::NoDoorbell);
    unsafe { producer.try_submit(&[Barrier::and([]).into()]) }.unwrap();
    queue.core().doorbell().notify();
}

fn in_served_interceptor(runtime: &Arc<Runtime>, body: Body) -> Option<Queue> {
    Some(observed_once(runtime, 4, body)).inspect(submit_from_afar)
}

fn marker(body: Body) -> Marker {
    unsafe extern "C" fn call(marker: &Marker, _: *const HsaQueue, _: u64) {
        (unsafe { Box::from_raw(marker.user_data[0] as *mut Body) })();
    }
    Marker::new(call, [Box::into_raw(Box::new(body)) as u64, 0, 0, 0, 0, 0])
}

fn in_marker(runtime: &Arc<Runtime>, body: Body) -> Option<Queue> {
    Some(intercepted(runtime, 4)).inspect(|queue| _ = submit(queue, marker(body)))
}

const CONTEXTS: [Context; 5] =
    [in_handler, in_error_callback, in_interceptor, in_served_interceptor, in_marker];

/// Calls `body` in `context`, and returns its result.
fn call<R: Send + 'static>(
    runtime: &Arc<Runtime>,
    context: Context,
    body: impl FnOnce(&Arc<Runtime>) -> R + Send + 'static,
) -> R {
    let ((sender, result), done) = (mpsc::channel(), runtime.signal(1).unwrap());
    let (inside, report) = (runtime.clone(), done.clone());
    let _kept = context(
        runtime,
        Box::new(move || {
            sender.send(body(&inside)).unwrap();
            drop(inside);
            open(&report);
        }),
    );
    completion(&done).unwrap();
    result.recv().unwrap()
}

fn in_both_modes(test: impl Fn(&Arc<Runtime>) + Copy + Send + 'static) {
    for poll_mode in [false, true] {
        in_time(move || test(&Arc::new(runtime(|it| it.poll_mode = poll_mode))));
    }
}

macro_rules! from_every_context {
    ($($name:ident: |$runtime:ident| $body:expr,)*) => {$(
        #[test]
        fn $name() {
            // A runtime each, since a thread that one context starts could hide a hang in the next.
            for (number, context) in CONTEXTS.into_iter().enumerate() {
                in_both_modes(move |runtime| {
                    let body = |$runtime: &Arc<Runtime>| -> Result<()> { $body };
                    assert_eq!(call(runtime, context, body), Ok(()), "context {number}");
                });
            }
        }
    )*};
}

from_every_context! {
    a_wait_for_a_packet_ends: |runtime| mark(runtime, &runtime.queue()?).wait_for_completion(),
    a_wait_for_an_intercepted_packet_ends: |runtime| {
        let queue = intercepted(runtime, 4);
        unsafe { queue.attach(|packets, writer| (0..9).for_each(|_| _ = writer.write(packets))) }?;
        mark(runtime, &queue).wait(Less, -7, Wait::FOREVER).map(drop)
    },
    a_wait_for_several_ends: |runtime| {
        let queue = runtime.queue()?;
        let signals = [mark(runtime, &queue), mark(runtime, &queue)];
        let conditions = signals.iter().map(|it| it.until(Equal, 0));
        wait_any(conditions.clone(), Wait::FOREVER).and(wait_all(conditions, Wait::FOREVER))
    },
    a_wait_for_a_handler_ends: |runtime| {
        let done = runtime.signal(1)?;
        let report = done.clone();
        runtime.add_handler(&done, Equal, 1, move |_| report.swap(0, Order::Release) < 0)?;
        done.wait_for_completion()
    },
    a_wait_for_room_ends: |runtime| {
        let queue = sized(runtime, 4);
        (0..20).try_for_each(|_| unsafe { queue.submit(&[Barrier::and([]).into()]) }.map(drop))
    },
    a_scope_ends: |runtime| runtime.queue()?.run(Grid::new_1d(8, 1), |_| ()),
    a_soft_queues_pop_ends: |runtime| {
        let (queue, mut consumer) = runtime.soft_queue(&QueueOptions::new(), &runtime.signal(-1)?)?;
        let push = move |_| unsafe { queue.try_submit(&[Barrier::and([]).into()]) }.is_err();
        runtime.add_handler(&runtime.signal(0)?, Equal, 0, push)?;
        match consumer.pop(Wait::FOREVER) {
            // The handler drops the queue's only handle.
            Err(Error::Closed) => Ok(()),
            popped => popped.map(drop),
        }
    },
    closing_and_dropping_end: |runtime| {
        let queue = intercepted(runtime, 4);
        let (_gate, behind) = (hold(runtime, &queue), mark(runtime, &queue));
        queue.on_error(|_| ())?;
        queue.detach(queue.observe(|_, _| ())?)?;
        drop(queue);
        behind.wait_for_completion().or_else(|cause| (cause == Error::Closed).then_some(()).ok_or(cause))
    },
    removing_a_handler_ends: |runtime| {
        let id = runtime.add_handler(&runtime.signal(1)?, Equal, 0, |_| true)?;
        runtime.remove_handler(id)
    },
}

#[test]
fn the_runtime_can_be_dropped_from_every_context() {
    for (poll_mode, context) in [false, true].into_iter().flat_map(|it| CONTEXTS.map(|to| (it, to)))
    {
        in_time(move || {
            let runtime = Arc::new(runtime(|it| it.poll_mode = poll_mode));
            let [start, never] = [1, 1].map(|value| runtime.signal(value).unwrap());
            let (ended, (inside, go)) =
                (Arc::new(AtomicBool::new(false)), (runtime.clone(), start.clone()));
            let report = ended.clone();
            let body = move || {
                // From here on the other references are not used, as C's would not be.
                let runtime = unsafe { std::ptr::read(Arc::as_ptr(&inside)) };
                std::mem::forget(inside);
                _ = go.wait_for_completion();
                drop(runtime);
                report.store(true, SeqCst);
            };
            let is_inline = [in_interceptor as Context, in_marker]
                .iter()
                .any(|&it| std::ptr::fn_addr_eq(it, context));
            if is_inline {
                open(&start);
            }
            let _kept = context(&runtime, Box::new(body));
            open(&start);
            assert_eq!(completion(&never), Err(Error::ShutDown));
            eventually(|| ended.load(SeqCst));
        });
    }
}

#[test]
fn an_interceptor_can_wait_for_what_it_has_written_past_a_full_ring() {
    in_both_modes(|runtime| {
        let (queue, done) = (intercepted(runtime, 4), runtime.signal(1).unwrap());
        let (sender, outcome) = mpsc::channel();
        let write = move |packets: &[Packet], writer: &mut Writer<'_, '_>| {
            _ = writer.write(&[Packet::from(Barrier::and([])); 20]);
            _ = writer.write(&[Barrier::and([]).completion(done.handle()).into()]);
            sender.send(done.wait_for_completion()).unwrap();
            _ = writer.write(packets);
        };
        unsafe { queue.attach(write) }.unwrap();
        drain(runtime, &queue);
        assert_eq!(outcome.recv(), Ok(Ok(())));
    });
}

#[test]
fn a_wait_for_a_later_packet_of_the_callers_own_queue_is_refused() {
    in_both_modes(|runtime| {
        for is_marker in [false, true] {
            let ((give, queues), (sender, outcomes)) = (mpsc::channel::<Queue>(), mpsc::channel());
            let inside = runtime.clone();
            let body = Box::new(move || {
                let queue = queues.recv().unwrap();
                sender.send(mark(&inside, &queue).wait_for_completion()).unwrap();
                let more = [Packet::from(Barrier::and([])); 3];
                assert_eq!(unsafe { queue.try_submit(&more) }, Err(Error::WouldBlock));
                sender.send(unsafe { queue.submit(&more) }.map(drop)).unwrap();
            });
            let (queue, first): (Queue, Packet) = match is_marker {
                true => (intercepted(runtime, 4), marker(body).into()),
                false => (observed_once(runtime, 4, body), Barrier::and([]).into()),
            };
            give.send(queue.clone()).unwrap();
            submit(&queue, first);
            assert_eq!(Vec::from_iter(outcomes), [Err(Error::WouldDeadlock); 2]);
        }
    });
}

/// Has the interceptors of two queues each do `meddle` to the other, at the same time.
fn meddle_with_each_other(meddle: fn(&Queue, InterceptorId) -> Result<()>) -> Vec<Result<()>> {
    let runtime = runtime(|_| ());
    let (both, (sender, outcomes)) = (Arc::new(std::sync::Barrier::new(2)), mpsc::channel());
    let queues = [(); 2].map(|()| intercepted(&runtime, 4));
    let ids = queues.each_ref().map(|queue| queue.observe(|_, _| ()).unwrap());
    for own in 0..2 {
        let shared =
            Box::new((both.clone(), sender.clone(), queues[1 - own].clone(), ids[1 - own]));
        let observer = move |_: &Packet, _| {
            let (both, sender, other, id) = &*shared;
            both.wait();
            sender.send(meddle(other, *id)).unwrap();
        };
        queues[own].observe(observer).unwrap();
    }
    thread::scope(|threads| {
        queues.iter().for_each(|it| _ = threads.spawn(|| submit(it, Barrier::and([]))))
    });
    outcomes.iter().take(2).collect()
}

#[test]
fn two_interceptors_that_detach_or_close_each_other_both_return() {
    in_time(|| {
        let outcomes = meddle_with_each_other(Queue::detach);
        assert!(outcomes.contains(&Err(Error::WouldDeadlock)), "{outcomes:?}");
        assert!(outcomes.iter().all(|it| matches!(it, Ok(()) | Err(Error::WouldDeadlock))));
        assert_eq!(meddle_with_each_other(|queue, _| Ok(_ = queue.close())), [Ok(()); 2]);
    });
}

#[test]
fn a_removal_that_its_handler_waits_for_is_refused_and_has_no_effect() {
    in_time(|| {
        let runtime = Arc::new(runtime(|_| ()));
        let [trigger, gate] = [0, 1].map(|value| runtime.signal(value).unwrap());
        let ((calls, count), held) = (counter(), gate.clone());
        let handler =
            move |_| count.fetch_add(1, SeqCst) == 0 && held.wait_for_completion().is_ok();
        let id = runtime.add_handler(&trigger, Equal, 0, handler).unwrap();
        eventually(|| calls.load(SeqCst) == 1);
        let removal = call(&runtime, in_interceptor, move |runtime| runtime.remove_handler(id));
        assert_eq!(removal, Err(Error::WouldDeadlock));
        open(&gate);
        eventually(|| calls.load(SeqCst) == 2);
    });
}

/// Checks that the service moves an overflow on.
fn overflow(runtime: &Runtime, queue: &Queue) {
    unsafe { queue.attach(|packets, writer| (0..50).for_each(|_| _ = writer.write(packets))) }
        .unwrap();
    assert_eq!(mark(runtime, queue).wait(Equal, -49, PATIENCE), Ok(-49));
}

#[test]
fn a_blocked_interceptor_holds_up_no_older_or_newer_queues_overflow() {
    for has_older in [false, true] {
        threaded(move |runtime| {
            let older = has_older.then(|| intercepted(runtime, 4));
            let blocked = [(); 3].map(|()| {
                let ((entered, inside), (release, released)) =
                    (mpsc::channel(), mpsc::channel::<()>());
                let block = move || _ = (entered.send(()), released.recv());
                let queue = observed_once(runtime, 4, Box::new(block));
                submit_from_afar(&queue);
                inside.recv_timeout(PATIENCE).unwrap();
                (release, queue)
            });
            overflow(runtime, &older.unwrap_or_else(|| intercepted(runtime, 4)));
            drop(blocked);
        });
    }
}
