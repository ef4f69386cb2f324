//! Which cores a thread may run on.

use aqlite_core::runtime::os::CoreSet;

/// How many cores the process can keep busy: those that this thread may run on, unless a cgroup's
/// quota is less.
pub fn available() -> u32 {
    allowed().count().min(quota().unwrap_or(u32::MAX)).max(1)
}

/// The start of a file whose path is these pieces, as text.
fn read<'a>(pieces: &[&str], buffer: &'a mut [u8]) -> Option<&'a str> {
    let mut path: heapless::Vec<u8, 512> = heapless::Vec::new();
    pieces.iter().chain(&["\0"]).try_for_each(|it| path.extend_from_slice(it.as_bytes())).ok()?;
    // SAFETY: the path ends with a zero, the buffer is writable, and the file is this call's own.
    let len = unsafe {
        let file = libc::open(path.as_ptr().cast(), libc::O_RDONLY | libc::O_CLOEXEC);
        let len = libc::read(file, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(file);
        len
    };
    core::str::from_utf8(buffer.get(..usize::try_from(len).ok()?)?).ok()
}

/// The least CPU quota of the process's cgroup and those above it, in cores, rounded up.
fn quota() -> Option<u32> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let quota_of = |is_unified: bool, group: &str| {
        let (first, second) = &mut ([0; 48], [0; 48]);
        let (time, period) = match is_unified {
            true => read(&["/sys/fs/cgroup", group, "/cpu.max"], first)?.split_once(' ')?,
            false => (
                read(&["/sys/fs/cgroup/cpu", group, "/cpu.cfs_quota_us"], first)?,
                read(&["/sys/fs/cgroup/cpu", group, "/cpu.cfs_period_us"], second)?,
            ),
        };
        u32::try_from(number(time)?.div_ceil(number(period)?.max(1))).ok()
    };
    // Each line is a hierarchy's number, its controllers and the cgroup's path.
    let buffer = &mut [0; 2048];
    let lines = read(&["/proc/self/cgroup"], buffer)?.lines();
    let groups = lines.filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let groups =
        groups.filter(|(names, _)| names.split(',').any(|name| ["", "cpu"].contains(&name)));
    let quotas = groups.flat_map(|(names, group)| {
        let lineage = core::iter::successors(Some(group), |it| Some(it.rsplit_once('/')?.0));
        lineage.filter_map(move |group| quota_of(names.is_empty(), group))
    });
    quotas.min()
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
    if unsafe { libc::sched_setaffinity(0, size_of_val(&cores.0), cores.0.as_ptr().cast()) } != 0 {
        aqlite_core::log!(
            Warn,
            "a worker cannot move to its core (errno {})",
            super::memory::errno()
        );
    }
}
