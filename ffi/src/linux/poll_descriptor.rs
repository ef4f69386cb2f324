//! Poll mode inside the program's own event loop.

use crate::prelude::*;
use core::mem::ManuallyDrop;

/// In poll mode, makes a descriptor for `epoll` or `poll`. It is readable when `aqlite_poll` has
/// something to do, until a poll finds no work. Do not read it, and close it when you have done
/// with it. There can be one, and it excludes `aqlite_set_wake_hook`.
#[export(locks)]
fn aqlite_poll_descriptor(descriptor: Out<c_int>) -> hsa_status_t {
    descriptor.check()?;
    let made = ManuallyDrop::new(aqlite_os_linux::PollDescriptor::new(system.runtime())?);
    descriptor.set(made.as_raw_fd())
}
