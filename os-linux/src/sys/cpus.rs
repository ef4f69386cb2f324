//! Which cores a thread may run on.

use super::{checked, host::leading_number, read_file};
use aqlite_core::runtime::os::CoreSet;

/// How many cores the process can keep busy: those that this thread may run on, unless a cgroup's
/// quota is less.
pub fn available() -> u32 {
    allowed().count().min(quota()).max(1)
}

/// The CPU quota of one cgroup in cores, rounded up, if it has one.
fn quota_of(group: &str, is_unified: bool) -> Option<u32> {
    let root = if is_unified { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/cpu" };
    // A file with no quota reads `max` or `-1`, which gives 0.
    let number = |file: &str, field: usize| {
        let buffer = &mut [0; 48];
        let text = read_file(format_args!("{root}{group}/cpu.{file}"), buffer).ok()?;
        text.split(|&byte| byte == b' ').nth(field).map(leading_number).filter(|&it| it != 0)
    };
    let (time, period) = match is_unified {
        true => (number("max", 0)?, number("max", 1)?),
        false => (number("cfs_quota_us", 0)?, number("cfs_period_us", 0)?),
    };
    time.div_ceil(period).try_into().ok()
}

/// The least CPU quota of the process's cgroup and those above it.
fn quota() -> u32 {
    let (buffer, mut least) = (&mut [0; 2048], u32::MAX);
    let text = read_file(format_args!("/proc/self/cgroup"), buffer).unwrap_or_default();
    for line in text.split(|&byte| byte == b'\n') {
        // A line is a hierarchy's number, its controllers and the cgroup's path.
        let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
        let (Some(names), Some(Ok(group))) = (fields.next(), fields.next().map(str::from_utf8))
        else {
            continue;
        };
        if names.split(|&byte| byte == b',').any(|name| matches!(name, b"" | b"cpu")) {
            let parent = |&group: &_| Some(str::rsplit_once(group, '/')?.0);
            let groups = core::iter::successors(Some(group.trim_end_matches('/')), parent);
            least =
                groups.filter_map(|group| quota_of(group, names.is_empty())).fold(least, u32::min);
        }
    }
    least
}

/// The calling thread's cores; empty if the kernel will not say.
pub fn allowed() -> CoreSet {
    let mut cores = CoreSet::EMPTY;
    // SAFETY: the set has the kernel's layout, and is writable for the size given.
    unsafe { libc::sched_getaffinity(0, size_of_val(&cores.0), cores.0.as_mut_ptr().cast()) };
    cores
}

/// Moves the calling thread to these cores. If the kernel refuses, it stays where it may be.
pub fn bind_to(cores: &CoreSet) {
    // SAFETY: the set has the kernel's layout, and is readable for the size given.
    let moved =
        unsafe { libc::sched_setaffinity(0, size_of_val(&cores.0), cores.0.as_ptr().cast()) };
    if let Err(errno) = checked(moved) {
        aqlite_core::log!(Warn, "a worker cannot move to its core (errno {errno})");
    }
}
