//! Which cores a thread may run on.

/// The most cores that a set can name.
pub const MAX_CPUS: u32 = 1024;

/// How many cores the process can keep busy: those that this thread may run on, unless a cgroup's
/// quota is less.
pub fn available() -> u32 {
    CpuSet::of_this_thread().count().min(quota().unwrap_or(u32::MAX)).max(1)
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

#[derive(Clone, Copy)]
pub struct CpuSet(libc::cpu_set_t);

impl CpuSet {
    fn empty() -> Self {
        // SAFETY: a set is an array of integers.
        Self(unsafe { core::mem::zeroed() })
    }

    /// The calling thread's cores; empty if the kernel will not say.
    pub fn of_this_thread() -> Self {
        let mut set = Self::empty();
        // SAFETY: the set is writable and has the size given.
        unsafe { libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set.0) };
        set
    }

    pub fn count(&self) -> u32 {
        // SAFETY: it only reads the set.
        unsafe { libc::CPU_COUNT(&self.0) as u32 }
    }

    /// The set of just the `n`th core of this one, counting round and round.
    pub fn only(&self, n: u32) -> Self {
        let mut one = Self::empty();
        // SAFETY: every number is below the set's capacity.
        let mut cpus =
            (0..MAX_CPUS as usize).filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &self.0) });
        if let Some(cpu) = cpus.nth((n % self.count().max(1)) as usize) {
            // SAFETY: the number came from a set of the same capacity.
            unsafe { libc::CPU_SET(cpu, &mut one.0) };
        }
        one
    }

    /// Moves the calling thread to these cores. If the kernel refuses, it stays where it may be.
    pub fn bind_this_thread(&self) {
        // SAFETY: the set is readable and has the size given.
        unsafe { libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &self.0) };
    }
}
