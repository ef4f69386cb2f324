//! Command streams: the core stepped by hand, and the Linux side in both modes.
#![allow(clippy::unit_arg)]

mod commands;
mod device_queues;
mod encoder;
mod endings;
mod events;
mod failures;
mod field_cases;
mod files;
mod histogram;
mod kernels;
mod life;
mod matrix;
mod programs;
mod transfers;

use aqlite_os_linux::stream::{Enqueue, Event, Options, Stream};
use aqlite_os_linux::{Config, Grid, Runtime};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Long enough for something that must not happen to have had its chance.
const MOMENT: Duration = Duration::from_millis(20);

/// A runtime, and the mode that its streams are made in.
struct Bench {
    runtime: Runtime,
    options: Options<'static>,
}

impl Bench {
    fn stream(&self) -> Stream {
        self.stream_with(|_| ())
    }

    fn stream_with(&self, change: impl FnOnce(&mut Options<'static>)) -> Stream {
        let mut options = self.options;
        change(&mut options);
        self.runtime.stream_with(&options).unwrap()
    }
}

/// Runs `test` in direct and in worker mode, and fails if it hangs.
fn in_both_modes_with(change: impl Fn(&mut Config), test: impl Fn(Bench) + Send + Copy + 'static) {
    for worker in [false, true] {
        let (mut config, mut options) = (Config::new(), Options::new());
        (config.workers, options.worker) = (3, worker);
        change(&mut config);
        let (running, ended) = channel::<()>();
        let thread = std::thread::spawn(move || {
            let (_running, runtime) = (running, Runtime::with_config(&config).unwrap());
            test(Bench { runtime, options });
        });
        let hung = ended.recv_timeout(Duration::from_secs(45)) == Err(RecvTimeoutError::Timeout);
        assert!(!hung, "hung with worker = {worker}");
        assert!(thread.join().is_ok(), "failed with worker = {worker}");
    }
}

fn in_both_modes(test: impl Fn(Bench) + Send + Copy + 'static) {
    in_both_modes_with(|_| (), test);
}

/// The same, with threads and in poll mode.
fn in_all_modes_with(change: impl Fn(&mut Config), test: impl Fn(Bench) + Send + Copy + 'static) {
    for poll_mode in [false, true] {
        println!("poll_mode = {poll_mode}");
        in_both_modes_with(|config| (change(config), config.poll_mode = poll_mode).0, test);
    }
}

fn in_all_modes(test: impl Fn(Bench) + Send + Copy + 'static) {
    in_all_modes_with(|_| (), test);
}

/// Counts, and can be waited for.
#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

impl Count {
    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    fn add(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn reach(&self, target: usize) {
        while self.get() < target {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Launches a kernel that adds 1.
    fn launch(&self, on: &Enqueue<'_>) -> aqlite_os_linux::Result<Event> {
        let count = self.clone();
        on.launch(Grid::SINGLE, (), move |_, ()| count.add())
    }

    /// Launches a kernel that runs until the count is at least 1.
    fn block(&self, on: &Enqueue<'_>) -> Event {
        let count = self.clone();
        on.launch(Grid::SINGLE, (), move |_, ()| count.reach(1)).unwrap()
    }
}
