//! A fence on every running thread of the process, paid for by the caller alone.

/// Returns whether the kernel offers it. Registering is for the life of the process.
pub fn register() -> bool {
    command(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// Call only after [`register`] has returned true; it then cannot fail.
pub fn fence_all_threads() {
    command(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

fn command(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}
