//! Each limit is reached at its default, refuses cleanly, and frees up again.

use crate::intercept::multiply;
use crate::support::*;
use aqlite_tests::all_of;
use std::ptr::NonNull;

#[test]
fn a_mebi_of_signals() {
    threaded(|runtime| {
        let (signals, cause) = all_of(|| runtime.create_signal(1));
        let limit = if usize::BITS > 32 { 1 << 20 } else { 1 << 16 };
        assert_eq!((signals.len(), cause), (limit, Error::TooManySignals));
        assert_eq!(intercepted(runtime, 4).run(Grid::SINGLE, |_| ()), Ok(()));
        runtime.destroy_signal(signals[5]).unwrap();
        assert_eq!(all_of(|| runtime.signal(0)).0.len(), 1);
    });
}

#[test]
fn a_kibi_of_queues() {
    threaded(|runtime| {
        let (mut queues, cause) = all_of(|| runtime.queue_with(&QueueOptions::with_size(4)));
        assert_eq!((queues.len(), cause), (1024, Error::TooManyQueues));
        let marks: Vec<_> = queues.iter().map(|queue| mark(runtime, queue)).collect();
        assert_eq!(marks.iter().try_for_each(completion), Ok(()));
        queues.pop();
        drain(runtime, &runtime.queue().unwrap());
    });
}

#[test]
fn sixty_four_kibi_of_handlers() {
    threaded(|runtime| {
        let (signal, calls) = (runtime.signal(1).unwrap(), counter().0);
        let add = || {
            let count = calls.clone();
            runtime.add_handler(&signal, Condition::Equal, 0, move |_| {
                count.fetch_add(1, SeqCst) == u64::MAX
            })
        };
        let (handlers, cause) = all_of(add);
        assert_eq!((handlers.len(), cause), (1 << 16, Error::TooManyHandlers));
        assert_eq!(runtime.queue().unwrap().on_error(drop), Err(Error::TooManyHandlers));
        runtime.remove_handler(handlers[7]).and_then(|()| add()).unwrap();
        open(&signal);
        eventually(|| Arc::strong_count(&calls) == 1);
        assert_eq!(calls.load(SeqCst), 1 << 16);
    });
}

#[test]
fn sixteen_interceptors() {
    threaded(|runtime| {
        let (queue, calls) = (intercepted(runtime, 4), counter().0);
        let attach = || {
            let count = calls.clone();
            queue.observe(move |_, _| _ = count.fetch_add(1, SeqCst))
        };
        let (ids, cause) = all_of(attach);
        assert_eq!((ids.len(), cause), (16, Error::TooManyInterceptors));
        queue.detach(ids[3]).and_then(|()| attach()).unwrap();
        drain(runtime, &queue);
        assert_eq!((calls.load(SeqCst), Arc::strong_count(&calls)), (16, 17));
    });
}

#[test]
fn sixty_four_kibi_of_overflow_packets() {
    threaded(|runtime| {
        let (queue, log) = (intercepted(runtime, 1024), Log::new(runtime));
        let id = multiply(&queue, &log, 1 << 16);
        submit(&queue, log.dispatch(0));
        drain(runtime, &queue);
        assert_eq!(log.seen(), up_to(1 << 16));

        queue.detach(id).unwrap();
        multiply(&queue, &log, (1 << 16) + 1);
        let done = runtime.signal(1).unwrap();
        submit(&queue, log.dispatch(0).completion(done.handle()));
        assert_eq!((completion(&done), log.seen().len()), (Err(Error::RewriteTooLarge), 1 << 16));
    });
}

#[test]
fn sixty_four_kibi_of_kernels() {
    extern "C" fn nothing(_: &mut Workgroup<'_>, _: *mut std::ffi::c_void) {}
    threaded(|runtime| {
        let register = || runtime.register_kernel(nothing, std::ptr::null_mut());
        let (kernels, cause) = all_of(register);
        assert_eq!((kernels.len(), cause), (1 << 16, Error::TooManyKernels));
        runtime.unregister_kernel(kernels[9]).unwrap();
        assert_eq!(all_of(register).0.len(), 1);
    });
}

#[test]
fn a_kibi_of_tasks() {
    threaded(|runtime| {
        let queue = runtime.queue().unwrap();
        let (tasks, cause) = all_of(|| queue.spawn(runtime.buffer::<u8>(1)?, 1, |_, it| it[0] = 7));
        assert_eq!((tasks.len(), cause), (1024, Error::TooManyScopes));
        assert!(tasks.into_iter().all(|task| task.join().unwrap()[0] == 7));
        assert_eq!(queue.run(Grid::SINGLE, |_| ()), Ok(()));
    });
}

#[test]
fn ring_sizes_and_group_memory() {
    threaded(|runtime| {
        for size in [0, 2, 6, 1 << 21, u32::MAX] {
            assert_eq!(
                runtime.queue_with(&QueueOptions::with_size(size)).err(),
                Some(Error::InvalidSize)
            );
        }
        let (queue, launch) = (sized(runtime, 1 << 20), Launch::new(Grid::SINGLE));
        assert_eq!(
            queue.run(launch.group_memory((64 << 10) + 1), |_| ()),
            Err(Error::GroupMemoryTooLarge)
        );
        assert_eq!(
            queue.run(launch.group_memory(64 << 10), |it| it.group_memory().fill(1)),
            Ok(())
        );
    });
    with(
        |it| it.max_queue_size = 100,
        |runtime| assert_eq!(runtime.queue().unwrap().core().ring().size(), 64),
    );
}

#[test]
fn limits_of_zero_refuse_and_absurd_ones_are_refused() {
    with(
        |it| (it.signals, it.handlers, it.scopes, it.queues) = (0, 0, 0, 1),
        |runtime| {
            let queue = runtime.queue().unwrap();
            assert_eq!(runtime.signal(0).err(), Some(Error::TooManySignals));
            assert_eq!(queue.on_error(drop), Err(Error::TooManyHandlers));
            assert_eq!(queue.run(Grid::SINGLE, |_| ()), Err(Error::TooManyScopes));
            assert_eq!(runtime.intercept(queue).err(), Some(Error::TooManyQueues));
            assert_eq!(runtime.buffer::<u64>(usize::MAX / 4).err(), Some(Error::OutOfMemory));
            assert!(runtime.queue().is_ok());
        },
    );
    let absurd: [fn(&mut Config); 3] =
        [|it| it.signals = u32::MAX, |it| it.queues = u32::MAX, |it| it.workers = 1025];
    for change in absurd {
        let mut config = Config::new();
        change(&mut config);
        assert_eq!(Runtime::with_config(&config).err(), Some(Error::InvalidArgument));
    }
    with(
        |it| it.stack_bytes = usize::MAX,
        |runtime| assert_eq!(runtime.queue().err(), Some(Error::NoThread)),
    );
}

/// Grants a number of mappings, and counts those that are out.
struct Rationed {
    left: AtomicU64,
    out: AtomicU64,
}

unsafe impl Memory for Rationed {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        self.left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).ok()?;
        self.out.fetch_add(1, SeqCst);
        Config::new().memory.map(len)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        self.out.fetch_sub(1, SeqCst);
        unsafe { Config::new().memory.unmap(base, len) }
    }
}

#[test]
fn each_refusal_of_memory_is_reported_and_nothing_leaks() {
    static MEMORY: Rationed = Rationed { left: AtomicU64::new(0), out: AtomicU64::new(0) };
    fn use_everything() -> Result<()> {
        let mut config = Config::new();
        config.memory = &MEMORY;
        let runtime = Runtime::with_config(&config)?;
        let queue = runtime.intercept(runtime.queue()?)?;
        runtime.soft_queue(&QueueOptions::new(), &runtime.signal(0)?)?.0.into_raw();
        queue.spawn(runtime.buffer::<u8>(1)?, 1, |_, _| ())?.join().map(drop)
    }
    in_time(|| {
        let succeeds = |ration| {
            MEMORY.left.store(ration, SeqCst);
            let outcome = use_everything();
            assert!(matches!(outcome, Ok(()) | Err(Error::OutOfMemory)), "{outcome:?}");
            assert_eq!(MEMORY.out.load(SeqCst), 0, "with {ration}");
            outcome.is_ok()
        };
        assert!((0..20).position(succeeds).unwrap() >= 5);
    });
}
