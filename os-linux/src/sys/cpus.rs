//! Which cores a thread may run on.

use super::{checked, host::leading_number, read_file};
use aqlite_core::runtime::os::CoreSet;
use core::num::NonZero;

/// How many cores the process can keep busy: those that this thread may run on, unless a cgroup's
/// quota is less.
pub fn available() -> u32 {
    match allowed().count() {
        0 | 1 => 1,
        cores => cores.min(quota().unwrap_or(cores)),
    }
}

/// The CPU quota of one cgroup in cores, rounded up, if it has one.
fn quota_of(group: &str, is_unified: bool) -> Option<u32> {
    let root = if is_unified { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/cpu" };
    // A file's first number, and its second if it has one. With no quota it reads `max` or `-1`.
    let numbers = |file: &str| {
        let buffer = &mut [0; 48];
        let text = read_file(format_args!("{root}{group}/cpu.{file}"), buffer).ok()?;
        let mut fields =
            text.split(|&byte| byte == b' ').map(|it| NonZero::new(leading_number(it)));
        Some((fields.next()??, fields.next().flatten()))
    };
    let (time, period) = numbers(if is_unified { "max" } else { "cfs_quota_us" })?;
    let period = period.or_else(|| Some(numbers("cfs_period_us")?.0))?;
    time.div_ceil(period).get().try_into().ok()
}

/// The least CPU quota of the process's cgroup and those above it.
fn quota() -> Option<u32> {
    let buffer = &mut [0; 2048];
    let text = read_file(format_args!("/proc/self/cgroup"), buffer).ok()?;
    // A line is a hierarchy's number, its controllers and the cgroup's path. The unified hierarchy
    // names no controller: it has those that no other has.
    let hierarchies = text.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
        let (names, group) = (fields.next()?, fields.next()?);
        let has_cpu = names.split(|&byte| byte == b',').any(|name| matches!(name, b"" | b"cpu"));
        has_cpu.then_some((group, names.is_empty()))
    });
    let (group, is_unified) = hierarchies.min_by_key(|&(_, is_unified)| is_unified)?;
    let own = str::from_utf8(group).ok()?.trim_end_matches('/');
    let groups = core::iter::successors(Some(own), |group| Some(group.rsplit_once('/')?.0));
    groups.filter_map(|group| quota_of(group, is_unified)).min()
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
