//! Clocks, and threads bound to cores.

use aqlite_benches::median;
use std::sync::LazyLock;
use std::{mem, thread};

/// Shares no cache line, nor a pair that is fetched together.
#[repr(align(128))]
pub struct Alone<T>(pub T);

pub fn nanoseconds(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn now() -> u64 {
    nanoseconds(libc::CLOCK_MONOTONIC)
}

/// Keeps the calling thread on the `nth` of the process's cores.
pub fn pin(nth: usize) {
    const SIZE: usize = size_of::<libc::cpu_set_t>();
    // SAFETY: a zeroed set is empty, and the calls get its size.
    static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| unsafe {
        let mut set = mem::zeroed();
        libc::sched_getaffinity(libc::getpid(), SIZE, &mut set);
        (0..SIZE * 8).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    });
    // SAFETY: as above.
    unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(*CORES.get(nth).expect("this row needs two cores"), &mut set);
        assert_eq!(libc::sched_setaffinity(0, SIZE, &set), 0);
    }
}

/// Runs `body` on the `nth` core, and leaves the caller on the first.
pub fn partner(nth: usize, body: impl FnOnce() + Send + 'static) {
    pin(nth);
    thread::spawn(body);
    pin(0);
}

/// The median time of one `step`, over trials of about 10 ms.
pub fn each(mut step: impl FnMut()) -> f64 {
    let mut trial = |count: u64| {
        let start = now();
        (0..count).for_each(|_| step());
        (now() - start) as f64
    };
    let count =
        (4..).map(|power| 1 << power).find(|&count| trial(count).min(trial(count)) > 1e7).unwrap();
    median([(); 9].map(|()| trial(count) / count as f64))
}
