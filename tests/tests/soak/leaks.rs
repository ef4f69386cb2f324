//! Counts of what a long run could use up.

use aqlite_os_linux::{Condition, Error, QueueOptions, Result, Runtime};
use aqlite_tests::observe::status;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};
use std::{env, fs, iter, process, thread};

/// A kind of thing, and how many there are.
pub type Count = (&'static str, i64);

/// Starts this program again, if need be, with a C library that keeps neither the stack nor the
/// arena of a thread that has ended. Those would pass for leaked address space.
pub fn without_caches() {
    const TUNABLES: &str = "glibc.pthread.stack_cache_size=0:glibc.malloc.arena_max=1";
    if env::var("GLIBC_TUNABLES").as_deref() != Ok(TUNABLES) {
        let mut again = process::Command::new(env::current_exe().unwrap());
        panic!("{}", again.args(env::args().skip(1)).env("GLIBC_TUNABLES", TUNABLES).exec());
    }
}

/// What the process holds. The address space is without the heap, which is the soak's own.
pub fn of_process() -> [Count; 3] {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count() as i64;
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let sizes = maps.lines().filter(|line| !line.ends_with("[heap]") && !line.ends_with("[stack]"));
    let bytes = sizes.map(|line| {
        let mut ends = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let start = ends.next().unwrap();
        ends.next().unwrap() - start
    });
    let kib = (bytes.sum::<u64>() >> 10) as i64;
    [("descriptors", descriptors), ("threads", status("Threads:") as i64), ("KiB of mappings", kib)]
}

/// What the runtime has in use, less its capacity: found by taking all the rest.
pub fn of_runtime(runtime: &Runtime) -> [Count; 3] {
    fn all<T>(full: Error, mut create: impl FnMut() -> Result<T>) -> Vec<T> {
        iter::from_fn(|| create().inspect_err(|&cause| assert_eq!(cause, full)).ok()).collect()
    }
    let small = QueueOptions::with_size(4);
    let signals = all(Error::TooManySignals, || runtime.signal(1)).len();
    let never = runtime.signal(1).unwrap();
    let queues = all(Error::TooManyQueues, || runtime.soft_queue(&small, &never)).len();
    let add = || runtime.add_handler(&never, Condition::Equal, 0, |_| false);
    let handlers = all(Error::TooManyHandlers, add);
    handlers.iter().for_each(|&id| runtime.remove_handler(id).unwrap());
    [("signals", signals), ("queues", queues), ("handlers", handlers.len())]
        .map(|(name, spare)| (name, -(spare as i64)))
}

/// Panics unless every count comes back to what it was `before`. Other threads free some things,
/// so that may take a moment.
pub fn expect_none(before: [Count; 3], patience: Duration, count: impl Fn() -> [Count; 3]) {
    let started = Instant::now();
    while let Some(((name, now), (_, then))) =
        iter::zip(count(), before).find(|(now, then)| now.1 > then.1)
    {
        assert!(started.elapsed() < patience, "{} {name} have leaked", now - then);
        thread::sleep(Duration::from_millis(50));
    }
}
