use aqlite_os_linux::sampling::{Sample, Sampler, SamplingOptions};
use aqlite_os_linux::{Config, Error, Grid, Priority, Runtime};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

const AN_HOUR: Duration = Duration::from_secs(3600);

pub fn until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(60), "timed out");
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn options(microseconds: u64, latency: Duration, capacity: u32) -> SamplingOptions {
    let mut options = SamplingOptions::every_microseconds(microseconds);
    (options.latency, options.capacity) = (latency, capacity);
    options
}

fn one_worker() -> Runtime {
    let mut config = Config::new();
    config.workers = 1;
    Runtime::with_config(&config).unwrap()
}

fn collecting(runtime: &Runtime, options: SamplingOptions) -> (Sampler, Arc<Mutex<Vec<Sample>>>) {
    let all = Arc::new(Mutex::new(Vec::new()));
    let sink = all.clone();
    let sampler = runtime.sampler(&options, move |samples| sink.lock().unwrap().extend(samples));
    (sampler.unwrap(), all)
}

/// Runs `body` while a kernel spins.
fn while_busy(runtime: &Runtime, body: impl FnOnce()) {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (queue, finished) = (runtime.queue().unwrap(), AtomicBool::new(false));
    let outcome = queue.scope(|scope| {
        scope.launch(Grid::SINGLE, |_| {
            while !finished.load(Relaxed) {
                std::hint::spin_loop()
            }
        })?;
        let _finish = Finish(&finished);
        body();
        Ok(())
    });
    outcome.unwrap();
}

/// A kernel that calls nothing, in a section of its own, whose bounds the linker gives.
macro_rules! kernel {
    ($name:ident, $start:ident, $stop:ident) => {{
        #[inline(never)]
        #[unsafe(link_section = stringify!($name))]
        fn $name(mut rounds: u64) -> u64 {
            let mut state = 1;
            while rounds > 0 {
                (state, rounds) = (state ^ state << 7 ^ state >> 9 ^ rounds, rounds - 1);
            }
            state
        }
        unsafe extern "C" {
            static $start: u8;
            static $stop: u8;
        }
        ($name as fn(u64) -> u64, (&raw const $start) as u64..(&raw const $stop) as u64)
    }};
}

#[test]
fn kernels_that_run_three_to_one_get_samples_three_to_one() {
    let kernels =
        [kernel!(long, __start_long, __stop_long), kernel!(short, __start_short, __stop_short)];
    let runtime = one_worker();
    let queue = runtime.queue().unwrap();
    let (sampler, samples) = collecting(&runtime, options(97, Duration::ZERO, 4096));
    sampler.start().unwrap();
    while samples.lock().unwrap().len() < 4000 {
        for ((kernel, _), groups) in kernels.iter().zip([6, 2]) {
            // By the clock, because two copies of one loop need not run at one speed.
            // Long, so that few samples fall on the clock or between workgroups.
            let work = |_: &mut aqlite_os_linux::Workgroup| {
                let until = Runtime::now() + 2_000_000;
                while Runtime::now() < until {
                    std::hint::black_box(kernel(std::hint::black_box(50_000)));
                }
            };
            queue.run(Grid::new_2d([groups / 2, 2], [1, 1]), work).unwrap();
        }
    }
    sampler.stop().unwrap();

    let (samples, doorbell) = (samples.lock().unwrap(), queue.info().unwrap().doorbell_id);
    let [long, short] = [0, 1].map(|which| {
        let inside: Vec<_> =
            samples.iter().filter(|it| kernels[which].1.contains(&it.pc)).collect();
        for sample in &inside {
            assert_eq!(
                (sample.correlation >> 32, sample.correlation as usize % 2),
                (doorbell, which)
            );
        }
        let groups: std::collections::BTreeSet<_> = inside.iter().map(|it| it.workgroup).collect();
        assert_eq!((groups.len(), groups.last()), ([6, 2][which], Some(&[[2, 0][which], 1, 0])));
        inside.len() as f64
    });
    assert!(long + short > 0.98 * samples.len() as f64);
    assert!((2.4..3.75).contains(&(long / short)), "{long} to {short}");
    let counts = sampler.counts();
    assert_eq!((counts.delivered, counts.buffered), (samples.len() as u64, 0));
}

#[test]
fn a_thousand_stops_give_no_sample_from_a_stopped_period() {
    let runtime = one_worker();
    let (sampler, samples) = collecting(&runtime, options(50, AN_HOUR, 4096));
    let mut periods = Vec::new();
    while_busy(&runtime, || {
        while periods.len() < 1000 || samples.lock().unwrap().len() < 100 {
            let started = Runtime::now();
            sampler.start().unwrap();
            std::thread::sleep(Duration::from_micros(60));
            sampler.stop().unwrap();
            periods.push(started..Runtime::now());
            std::thread::sleep(Duration::from_micros(60));
        }
    });
    for sample in samples.lock().unwrap().iter() {
        assert!(periods.iter().any(|period| period.contains(&sample.timestamp)));
    }
}

#[test]
fn samples_keep_arriving_after_a_flush() {
    let runtime = one_worker();
    let (sampler, samples) = collecting(&runtime, options(1000, AN_HOUR, 1 << 18));
    sampler.start().unwrap();
    while_busy(&runtime, || {
        for _ in 0..5 {
            let before = samples.lock().unwrap().len();
            std::thread::sleep(Duration::from_millis(5));
            assert_eq!(samples.lock().unwrap().len(), before, "nothing is due before a flush");
            until(|| sampler.flush().is_ok() && samples.lock().unwrap().len() > before);
        }
    });
}

#[test]
fn latency_bounds_a_buffer_that_never_fills() {
    let runtime = one_worker();
    let (sampler, samples) = collecting(&runtime, options(1000, Duration::from_millis(5), 1 << 18));
    sampler.start().unwrap();
    while_busy(&runtime, || until(|| samples.lock().unwrap().len() > 20));
}

#[test]
fn a_client_that_takes_nothing_is_told_its_losses_once() {
    static TAKING: AtomicBool = AtomicBool::new(false);
    static TOTALS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    let runtime = one_worker();
    let sampler = runtime.sampler(&options(100, Duration::ZERO, 4), |samples| {
        TOTALS[1].fetch_add(samples.lost(), Relaxed);
        if TAKING.load(Relaxed) {
            TOTALS[0].fetch_add(samples.take(1).count() as u64, Relaxed);
        }
    });
    let sampler = sampler.unwrap();
    sampler.start().unwrap();
    while_busy(&runtime, || until(|| sampler.counts().lost > 10 && sampler.counts().buffered > 4));
    TAKING.store(true, Relaxed);
    sampler.stop().unwrap();
    let (counts, [taken, lost]) = (sampler.counts(), TOTALS.each_ref().map(|it| it.load(Relaxed)));
    assert_eq!((counts.attempted, counts.lost, counts.buffered), (taken + lost, lost, 0));
    assert!(taken > 4);
}

#[test]
fn the_callback_may_stop_and_destroy_but_not_flush() {
    static RAW: OnceLock<u64> = OnceLock::new();
    let (runtime, (report, reports)) = (Arc::new(one_worker()), mpsc::channel());
    let inner = Arc::downgrade(&runtime);
    let sampler = runtime.sampler(&options(100, Duration::ZERO, 64), move |samples| {
        samples.next();
        let (runtime, raw) = (inner.upgrade().unwrap(), *RAW.wait());
        let sampler = runtime.sampler_from_raw(raw).unwrap();
        report
            .send([sampler.flush(), sampler.stop(), runtime.destroy_sampler(raw), sampler.start()])
            .unwrap();
    });
    let sampler = sampler.unwrap();
    sampler.start().unwrap();
    RAW.set(sampler.into_raw()).unwrap();
    while_busy(&runtime, || {
        let expected = [Err(Error::WouldBlock), Ok(()), Ok(()), Err(Error::StaleHandle)];
        assert_eq!(reports.iter().collect::<Vec<_>>(), [expected]);
    });
    until(|| runtime.sampler(&options(100, AN_HOUR, 2), |_| ()).is_ok());
}

#[test]
fn an_idle_agent_gives_no_samples_and_wakes_up_for_the_next_kernel() {
    let runtime = one_worker();
    let (sampler, samples) = collecting(&runtime, options(100, Duration::ZERO, 4096));
    let _workers = runtime.queue().unwrap();
    sampler.start().unwrap();
    std::thread::sleep(Duration::from_millis(20));
    sampler.flush().unwrap();
    assert_eq!(sampler.counts().attempted, 0);
    while_busy(&runtime, || until(|| !samples.lock().unwrap().is_empty()));
}

#[test]
fn a_sampler_may_outlive_its_runtime() {
    let runtime = one_worker();
    let (sampler, samples) = collecting(&runtime, options(100, AN_HOUR, 2));
    sampler.start().unwrap();
    drop(runtime);
    assert_eq!((sampler.start(), sampler.flush()), (Err(Error::StaleHandle), Ok(())));
    drop(sampler);
    assert_eq!(Arc::strong_count(&samples), 1);
}

#[test]
fn in_poll_mode_the_polling_thread_is_sampled_and_delivers() {
    let mut config = Config::new();
    config.poll_mode = true;
    let runtime = Runtime::with_config(&config).unwrap();
    let (sampler, all) = collecting(&runtime, options(200, AN_HOUR, 4096));
    sampler.start().unwrap();
    let started = Instant::now();
    let spin =
        |_: &mut aqlite_os_linux::Workgroup| while started.elapsed() < Duration::from_millis(50) {};
    runtime.queue().unwrap().run(Grid::SINGLE, spin).unwrap();
    sampler.stop().unwrap();
    assert!(!all.lock().unwrap().is_empty());
}

#[test]
fn a_kernel_that_began_before_the_session_is_sampled() {
    let (runtime, entered) = (one_worker(), AtomicBool::new(false));
    let all: OnceLock<Arc<Mutex<Vec<Sample>>>> = OnceLock::new();
    let has_samples = || all.get().is_some_and(|all| !all.lock().unwrap().is_empty());
    let outcome = runtime.queue().unwrap().scope(|scope| {
        scope.launch(Grid::SINGLE, |_| {
            entered.store(true, Relaxed);
            until(has_samples);
        })?;
        until(|| entered.load(Relaxed));
        let (sampler, samples) = collecting(&runtime, options(1000, Duration::ZERO, 64));
        all.set(samples).unwrap();
        sampler.start().and(scope.wait(AN_HOUR))
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_guessed_number_cannot_free_a_session_that_is_being_made() {
    let (runtime, made) = (one_worker(), AtomicU64::new(0));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while let count @ ..300 = made.load(Relaxed) {
                let _ = runtime.destroy_sampler((count + 1) << 32);
            }
        });
        while made.load(Relaxed) < 300 {
            let outcome = runtime.sampler(&options(1000, AN_HOUR, 8), |_| ());
            let started = outcome.map(|sampler| (made.fetch_add(1, Relaxed), sampler.start()).1);
            // The other thread may end it, and may still hold the last one.
            let is_expected = matches!(
                started,
                Ok(Ok(()) | Err(Error::StaleHandle)) | Err(Error::AlreadyClaimed)
            );
            made.fetch_max(if is_expected { 0 } else { 300 }, Relaxed);
            assert!(is_expected, "{started:?}");
        }
    });
}

#[test]
fn samples_name_the_workgroup_whatever_its_kernel_does_to_its_own_record() {
    const ID: [u32; 3] = [2, 1, 3];
    let runtime = one_worker();
    let (sampler, all) = collecting(&runtime, options(200, Duration::ZERO, 4096));
    let kernel = |group: &mut aqlite_os_linux::Workgroup<'_>| {
        if group.id == ID {
            // SAFETY: a workgroup starts with its id, and is the kernel's alone.
            unsafe { std::ptr::from_mut(group).cast::<[u32; 3]>().write_volatile([99; 3]) };
            sampler.start().unwrap();
            until(|| all.lock().unwrap().len() >= 5);
            sampler.stop().unwrap();
        }
    };
    runtime.queue().unwrap().run(Grid::new_3d([4, 3, 5], [1; 3]), kernel).unwrap();
    assert!(all.lock().unwrap().iter().all(|sample| sample.workgroup == ID));
}

#[test]
fn a_dispatch_is_still_sampled_after_a_higher_priority_has_run_between_its_workgroups() {
    let runtime = one_worker();
    let (sampler, all) = collecting(&runtime, options(200, Duration::ZERO, 4096));
    let (low, high) = (runtime.queue().unwrap(), runtime.queue().unwrap());
    high.set_priority(Priority::High).unwrap();
    let (started, submitted) = (AtomicBool::new(false), AtomicBool::new(false));
    let some_samples = || {
        let before = all.lock().unwrap().len();
        until(|| all.lock().unwrap().len() >= before + 50);
    };
    sampler.start().unwrap();
    let outcome = low.scope(|scope| {
        scope.launch(Grid::new_2d([2, 1], [1, 1]), |group| match group.id {
            [0, ..] => {
                started.store(true, Relaxed);
                until(|| submitted.load(Acquire));
            }
            [1, ..] => some_samples(),
            _ => (),
        })?;
        until(|| started.load(Relaxed));
        high.scope(|scope| {
            scope.launch(Grid::SINGLE, |_| some_samples())?;
            submitted.store(true, Release);
            Ok(())
        })
    });
    outcome.and(sampler.stop()).unwrap();

    let mut seen: Vec<_> =
        all.lock().unwrap().iter().map(|it| (it.correlation >> 32, it.workgroup)).collect();
    let [low, high] = [low, high].map(|queue| queue.info().unwrap().doorbell_id);
    seen.retain(|&place| place != (low, [0; 3]));
    seen.dedup();
    assert_eq!(seen, [(high, [0; 3]), (low, [1, 0, 0])]);
}
