//! What a whole process pays for the runtime.

use crate::intercept::multiply;
use crate::support::*;
use std::alloc::{GlobalAlloc, Layout, System};

#[test]
fn after_some_work_an_idle_second_takes_under_1_percent_of_a_core() {
    alone(|| {
        let runtime = &runtime(|it| it.workers = 4);
        let (log, never) = (Log::new(runtime), runtime.signal(1).unwrap());
        let queues: Vec<_> = (0..20)
            .map(|n| if n % 2 == 0 { sized(runtime, 8) } else { intercepted(runtime, 8) })
            .collect();
        for queue in &queues {
            queue.on_error(drop).unwrap();
            runtime.add_handler(&never, Condition::Equal, 0, |_| false).unwrap();
            (0..20).try_for_each(|_| queue.run(Grid::new_1d(64, 1), |_| ())).unwrap();
        }
        // Some rest at a barrier, one of them with a backlog; one is closed; one was full when wrapped.
        let full = sized(runtime, 4);
        unsafe { full.submit(&[Barrier::and([never.handle()]).into(); 4]) }.unwrap();
        let full = runtime.intercept(full).unwrap();
        for queue in queues[..4].iter().chain([&full]) {
            submit(queue, Barrier::and([never.handle()]));
        }
        multiply(&queues[1], &log, 100);
        submit(&queues[1], log.dispatch(0));
        queues[4].close();
        let before = cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID);
        assert_eq!(never.wait(Condition::Equal, 0, Duration::from_secs(1)), Err(Error::Timeout));
        let used = cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID) - before;
        assert!(used < Duration::from_millis(10), "{used:?}");
        open(&never);
        drain(runtime, &full);
    });
}

#[test]
fn unused_capacity_is_not_resident_and_churn_does_not_grow() {
    alone(|| {
        let before = resident_kib();
        let runtime = &runtime(|_| ());
        let churn = || {
            let queue = intercepted(runtime, 64);
            queue.on_error(drop).and(queue.observe(|_, _| ())).unwrap();
            queue.run(Grid::SINGLE, |_| ()).unwrap();
            (0..20).for_each(|_| drain(runtime, &queue));
            resident_kib()
        };
        let first = churn();
        assert!(first - before < 1024, "{} KiB", first - before);
        let [settled, last] = [40, 300].map(|rounds| (0..rounds).fold(0, |_, _| churn()));
        assert!(last < settled + 256, "{settled} KiB, then {last} KiB");
    });
}

#[test]
fn threads_start_only_when_needed_and_end_with_the_runtime() {
    alone(|| {
        let before = status("Threads:");
        for (poll_mode, threads) in [(false, 2 + 1 + 1 + 1), (true, 0)] {
            let runtime = runtime(|it| it.poll_mode = poll_mode);
            let _soft = runtime.soft_queue(&QueueOptions::new(), &runtime.signal(0).unwrap());
            assert_eq!(status("Threads:"), before);
            let queue = intercepted(&runtime, 4);
            queue.on_error(drop).and(queue.run(Grid::SINGLE, |_| ())).unwrap();
            assert_eq!(status("Threads:"), before + threads);
            drop(runtime);
            eventually(|| status("Threads:") == before);
        }
    });
}

struct Counting;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
#[global_allocator]
static ALLOCATOR: Counting = Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn nothing_is_allocated_on_the_heap() {
    fn use_everything() -> Result<()> {
        let runtime = Runtime::new()?;
        let (queue, done) = (runtime.intercept(runtime.queue()?)?, runtime.signal(1)?);
        queue.observe(|_, _| ())?;
        let report = done.clone();
        queue.on_error(move |_| open(&report))?;
        queue.for_each_chunk(&mut [0u8; 1000], 10, |_, chunk| chunk.fill(1))?;
        queue.spawn(runtime.buffer::<u8>(100)?, 10, |_, _| ())?.join()?;
        assert_eq!(queue.run(Grid::SINGLE, |group| group.trap()), Err(Error::KernelTrap));
        done.wait_for_completion()
    }
    alone(|| {
        // The harness's own threads allocate until they are all waiting.
        eventually(|| {
            let before = ALLOCATIONS.load(SeqCst);
            use_everything().unwrap();
            ALLOCATIONS.load(SeqCst) == before
        });
    });
}
