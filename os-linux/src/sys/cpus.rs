//! Which cores a thread may run on.

/// The most cores that a set can name.
pub const MAX_CPUS: u32 = 1024;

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
            // SAFETY: as above.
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
