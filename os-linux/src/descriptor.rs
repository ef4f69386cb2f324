//! A runtime in poll mode as a file descriptor.

use crate::sys::{Descriptor, clock::timespec};
use aqlite_core::runtime::Runtime;
use aqlite_core::{Deadline, Error, Result, log};
use core::ffi::c_int;

/// A descriptor for `epoll`, `poll` or an async reactor. It is readable when [`Runtime::poll`] has
/// something to do, until a poll has returned false. Do not read it.
#[derive(Debug)]
pub struct PollDescriptor(Descriptor);

impl PollDescriptor {
    /// Makes the descriptor the runtime's [wake hook](Runtime::set_wake_hook).
    ///
    /// # Errors
    /// Those of that function, or [`Error::File`] if the process has no descriptor left.
    pub fn new(runtime: &Runtime) -> Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointer.
        let timer = Descriptor::new(unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) });
        let timer = timer.or(Err(Error::File))?;
        // Each side closes its own copy, so either may go first.
        let hooks = Self(timer.duplicate(0).or(Err(Error::File))?);
        runtime.set_wake_hook(move |deadline| hooks.expire_at(deadline)).map(|()| Self(timer))
    }

    /// The descriptor's number, which is valid until this is dropped.
    pub fn as_raw_fd(&self) -> c_int {
        self.0.number()
    }

    /// Setting a timer also forgets that it had expired, and a time of 0 stops it.
    fn expire_at(&self, deadline: Deadline) {
        let time = if deadline == Deadline::NEVER { 0 } else { deadline.0.max(1) };
        let setting = libc::itimerspec { it_interval: timespec(0), it_value: timespec(time) };
        let (flags, none) = (libc::TFD_TIMER_ABSTIME, core::ptr::null_mut());
        // SAFETY: the setting is readable, and the old one may be null.
        if unsafe { libc::timerfd_settime(self.as_raw_fd(), flags, &setting, none) } != 0 {
            log!(Error, "the poll descriptor's timer cannot be set, so work may be left waiting");
        }
    }
}
