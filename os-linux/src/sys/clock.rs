//! The monotonic clock, in nanoseconds.

const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[inline]
pub fn now() -> u64 {
    let mut time = timespec(0);
    // SAFETY: `time` is writable, and this clock always exists.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

pub fn timespec(nanoseconds: u64) -> libc::timespec {
    libc::timespec {
        tv_sec: (nanoseconds / NANOS_PER_SECOND) as _,
        tv_nsec: (nanoseconds % NANOS_PER_SECOND) as _,
    }
}

/// How far `CLOCK_BOOTTIME` is ahead of [`now`].
#[cfg(feature = "kfd")]
pub fn time_suspended() -> u64 {
    let mut time = timespec(0);
    let lead = |_| {
        // SAFETY: `time` is writable, and this clock always exists.
        unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
        (time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64).saturating_sub(now())
    };
    // A delay between the two readings makes the lead look shorter.
    (0..3).map(lead).max().unwrap_or(0)
}

/// The CPU time that this thread has used, in nanoseconds.
#[cold]
pub fn thread_time() -> u64 {
    let mut time = timespec(0);
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
