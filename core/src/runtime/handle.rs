//! The runtime's life.

use crate::runtime::Config;
use crate::runtime::os;
use crate::runtime::part::Shared;
use crate::runtime::parts::Parts;
use crate::{Deadline, Result};
use core::fmt;
use core::time::Duration;

/// Signals, queues and the CPU agent. A process may have several, which share nothing.
///
/// Threads start when they are first needed. Dropping the runtime closes its queues, ends every
/// wait with [`Error::ShutDown`](crate::Error) and joins the threads; handles that outlive
/// it stay safe to use. The child of a `fork` must not use or drop its parent's runtime.
pub struct Runtime {
    pub(crate) parts: Shared<Parts>,
}

impl Runtime {
    /// A runtime with the default [`Config`].
    ///
    /// # Errors
    /// As for [`Runtime::with_config`].
    pub fn new() -> Result<Self> {
        Self::with_config(&Config::new())
    }

    /// A runtime sized and run as `config` says.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::Error::InvalidArgument) if a capacity is out of range;
    /// [`OutOfMemory`](crate::Error::OutOfMemory) if the configuration's memory has less than
    /// [`Config::storage_bytes`].
    pub fn with_config(config: &Config) -> Result<Self> {
        Parts::create(config).map(|parts| Self { parts })
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.parts.config
    }

    /// In poll mode, does a bounded amount of pending work, without sleeping, and returns whether
    /// there was any. Otherwise threads do the work, and this returns false.
    pub fn poll(&self) -> bool {
        // A handler may drop the runtime.
        self.parts.config.poll_mode && self.parts.services.share().poll_for_program()
    }

    /// In poll mode, has `hook` told when [`Runtime::poll`] is next due: [now](Deadline::NOW), at some
    /// time, or [never](Deadline::NEVER). Each call replaces the last. When a poll is due, poll until
    /// it returns false.
    ///
    /// The hook is called wherever signals are written, interrupt handlers included, and must not
    /// call the runtime. On Linux, `PollDescriptor` is a hook that `epoll` can wait for.
    ///
    /// # Errors
    /// [`InvalidArgument`](crate::Error::InvalidArgument) outside poll mode, and
    /// [`AlreadyClaimed`](crate::Error::AlreadyClaimed) if there is a hook already.
    pub fn set_wake_hook(&self, hook: impl Fn(Deadline) + Send + Sync + 'static) -> Result<()> {
        match self.config().poll_mode {
            true => self.parts.services.event_loop.set_hook(crate::inline!(hook)),
            false => Err(crate::Error::InvalidArgument),
        }
    }

    /// Whether the caller is a thread that dropping some runtime would join. For aqlite's C ABI;
    /// it is outside the compatibility promise.
    #[doc(hidden)]
    pub fn is_own_thread() -> bool {
        crate::runtime::context::innermost(crate::runtime::context::Role::Thread).is_some()
    }

    /// The clock of deadlines and timestamps, in nanoseconds. On Linux it is `CLOCK_MONOTONIC`.
    #[inline]
    pub fn now() -> u64 {
        os::now()
    }

    /// The deadline that is `timeout` from now.
    pub fn deadline(timeout: Duration) -> Deadline {
        Deadline::after(Self::now(), timeout)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.parts.shut_down();
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
