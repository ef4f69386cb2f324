//! Which cores a thread may run on.

use super::{checked, host::leading_number, read_file};
use aqlite_core::runtime::os::CoreSet;
use core::num::NonZero;

/// How many cores the process can keep busy: those that this thread may run on, unless the quota of
/// its cgroup, or of one above that, is less.
pub fn available() -> u32 {
    let (mut cores, buffer) = (allowed().count().max(1), &mut [0; 2048]);
    if cores > 1
        && let Some((own, is_unified)) = own_group(buffer)
    {
        let mut next = Some(if let [b'/'] = own { &[] } else { own });
        while let Some(group) = next {
            cores = cores.min(quota_of(group, is_unified).unwrap_or(cores));
            next = group.iter().rposition(|&byte| byte == b'/').and_then(|end| group.get(..end));
        }
    }
    cores
}

/// The CPU quota of one cgroup in cores, rounded up, if it has one.
fn quota_of(group: &[u8], is_unified: bool) -> Option<u32> {
    let group = str::from_utf8(group).ok()?;
    let root = if is_unified { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/cpu" };
    // A file's first number, and its second if it has one. With no quota it reads `max` or `-1`.
    let numbers = |file: &str| {
        let buffer = &mut [0; 48];
        let text = read_file(format_args!("{root}{group}/cpu.{file}"), buffer).ok()?;
        let mut fields = text.split(|&byte| byte == b' ');
        let mut number = || NonZero::new(leading_number(fields.next()?));
        Some((number()?, number()))
    };
    let (time, period) = numbers(if is_unified { "max" } else { "cfs_quota_us" })?;
    let period = period.or_else(|| Some(numbers("cfs_period_us")?.0))?;
    time.div_ceil(period).get().try_into().ok()
}

/// The process's cgroup in the hierarchy that has the CPU controller, and whether that is the
/// unified one. That names no controller: it has those that no other has.
fn own_group(buffer: &mut [u8]) -> Option<(&[u8], bool)> {
    let (text, mut unified) = (read_file(format_args!("/proc/self/cgroup"), buffer).ok()?, None);
    for line in text.split(|&byte| byte == b'\n') {
        // A line is a hierarchy's number, its controllers and the cgroup's path.
        let mut fields = line.splitn(3, |&byte| byte == b':');
        match (fields.next(), fields.next(), fields.next()) {
            (_, Some([]), Some(group)) => unified = Some((group, true)),
            (_, Some(names), Some(group))
                if names.split(|&byte| byte == b',').any(|it| it == b"cpu") =>
            {
                return Some((group, false));
            }
            _ => {}
        }
    }
    unified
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
