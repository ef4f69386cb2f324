//! Two processes, each on a core of its own.

use aqlite_benches::nanoseconds_each;
use core_affinity::CoreId;
use std::sync::LazyLock;

static CORES: LazyLock<Vec<CoreId>> =
    LazyLock::new(|| core_affinity::get_core_ids().expect("the cores are known"));

/// Binds this thread, and so whatever it starts next, to the first or the second core.
pub fn pin(core: usize) {
    assert!(core_affinity::set_for_current(*CORES.get(core).expect("there are two cores")));
}

/// Lets this thread, and those that it starts, use every core but the server's.
pub fn pin_away_from_server() {
    // SAFETY: zero is the empty set, and the call reads no more than the set.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        CORES
            .iter()
            .filter(|&&core| core != CORES[1])
            .for_each(|it| libc::CPU_SET(it.id, &mut set));
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
    }
}

/// Runs `server` in a second process, until it returns. Returns what `client` does.
pub fn beside(server: impl FnOnce(), client: impl FnOnce() -> f64) -> f64 {
    pin(1);
    // SAFETY: the benchmark has one thread between rounds, and the child never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: the call takes no pointer. It keeps a server from outliving a failed check.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        server();
        std::process::exit(0);
    }
    assert!(child > 0);
    pin(0);
    let (nanoseconds, mut status) = (client(), -1);
    // SAFETY: the status is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    nanoseconds
}

/// Does `count` steps to warm up, and returns the nanoseconds for each of `count` more. Each step is
/// given its number.
pub fn each(count: u64, mut step: impl FnMut(u64)) -> f64 {
    (0..count).for_each(&mut step);
    nanoseconds_each(count, || (count..2 * count).for_each(step))
}
