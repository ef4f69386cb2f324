//! A link: one region of shared memory, through which a [`Server`] offers an agent to a [`Client`]
//! in another address space, such as another process or a host that drives firmware.
//!
//! Dispatches go one way and completions the other. Every word has one writer and 32 bits, so the
//! sides may differ in word size and addresses, and need no atomic update between them. Neither
//! trusts the other: each copies what it reads, and checks it against a private copy of the layout.
//! `docs/link.md` gives the format.

mod client;
mod endpoint;
#[cfg(feature = "probe")]
pub(crate) mod inspect;
mod layout;
mod region;
mod request;
mod server;
mod session;
mod window;

pub use client::{Client, RemoteKernel};
pub use layout::{MAX_ARGUMENT_BYTES, MAX_NAME_BYTES};
pub use request::{Completion, Request};
pub use server::{Call, Executor, Heartbeat, Kernel, Offer, Server};
pub(crate) use session::Session;
pub use window::Window;

use crate::atomic::{AtomicU32, spin_loop};
use crate::{Deadline, Result};

/// What one side of a link needs from its machine. With the defaults the memory is coherent, and
/// waits spin.
pub trait Transport: Sync {
    /// Nanoseconds on a clock that never goes back.
    fn now(&self) -> u64;

    /// Interrupts the peer, which has said that it may be asleep.
    fn notify(&self) {}

    /// Sleeps until `deadline` or the peer's notification. It may return early, and must return at
    /// once for a notification that came since the last call.
    ///
    /// # Errors
    /// [`Error::PeerLost`](crate::Error::PeerLost) if it can tell that the peer has gone.
    fn wait(&self, _deadline: Deadline) -> Result<()> {
        spin_loop();
        Ok(())
    }

    /// Writes the cache lines that hold `words` back to memory, and waits until that is done.
    fn clean(&self, _words: &[AtomicU32]) {}

    /// Drops the cache lines that hold `words`, so that the next reads come from memory.
    fn invalidate(&self, _words: &[AtomicU32]) {}
}
