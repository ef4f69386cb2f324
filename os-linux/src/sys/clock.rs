//! The monotonic clock, in nanoseconds.

const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = timespec(0);
    // SAFETY: `time` is writable, and the clocks of this module always exist.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

#[inline]
pub fn now() -> u64 {
    read(libc::CLOCK_MONOTONIC)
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
    // A delay between the two readings makes the lead look shorter.
    (0..3).map(|_| read(libc::CLOCK_BOOTTIME).saturating_sub(now())).max().unwrap_or(0)
}

/// The CPU time that this thread has used, in nanoseconds.
#[cold]
pub fn thread_time() -> u64 {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}
