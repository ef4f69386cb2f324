//! Safe wrappers over the few things that the runtime asks of Linux.

pub mod clock;
pub mod cpus;
mod descriptor;
#[cfg(feature = "stream")]
mod duplicates;
#[cfg(any(feature = "stream", feature = "code-object"))]
pub mod files;
pub mod futex;
pub mod host;
#[cfg(feature = "kfd")]
pub mod kfd;
pub mod log;
pub mod membarrier;
pub mod memory;
#[cfg(feature = "sampling")]
pub mod sample_timer;
pub mod shared_pages;
#[cfg(any(feature = "link", feature = "kfd"))]
pub mod socket;
pub mod thread;
pub mod thread_slot;
#[cfg(feature = "probe")]
pub mod trace;

pub use descriptor::{CText, Descriptor, read_file, read_link};

/// Why a system call has failed.
pub type Errno = core::ffi::c_int;

/// What a system call has just returned, unless that is negative.
pub fn checked<T: PartialOrd + From<i8>>(result: T) -> Result<T, Errno> {
    if result >= T::from(0) { Ok(result) } else { Err(errno()) }
}

/// Why the calling thread's last system call failed.
pub fn errno() -> Errno {
    // SAFETY: the location is the thread's own, and always valid.
    unsafe { *libc::__errno_location() }
}

/// What `sysconf` gives, or 0.
fn setting(name: core::ffi::c_int) -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(name) }.max(0) as usize
}

/// Makes a call that returns a count, again for as long as signals interrupt it.
pub fn retry(mut call: impl FnMut() -> isize) -> Result<usize, Errno> {
    loop {
        match checked(call()) {
            Err(libc::EINTR) => {}
            result => return result.map(|count| count as usize),
        }
    }
}

/// A structure of the C library's. Its fields differ between targets, and some are private.
///
/// # Safety
/// It holds only integers and raw pointers.
pub unsafe trait Plain {}

macro_rules! plain {
    ($($name:ident),*) => {$(
        // SAFETY: Linux defines it with integers and pointers alone.
        unsafe impl Plain for libc::$name {}
    )*};
}
plain!(flock64, msghdr, sigaction, sigevent, sigset_t, stat64, utsname);

pub fn zeroed<T: Plain>() -> T {
    // SAFETY: zero is a valid integer and a valid raw pointer.
    unsafe { core::mem::zeroed() }
}
