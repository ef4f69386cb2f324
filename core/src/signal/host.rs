//! What a runtime adds to the waits on its signals.

#[cfg(feature = "host")]
use crate::Result;
use crate::abi::SignalHandle;

/// What a wait is for.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Something that the runtime's soundness may rest on, so that the wait must not end early.
    Internal,
    /// The values of some signals.
    Signals,
    /// The last of the work that completes this signal.
    Completion(SignalHandle),
    /// Room in the queue with this doorbell.
    Room(SignalHandle),
}

/// A wait that has outlasted its first spin.
#[cfg(feature = "host")]
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Waiting {
    /// What it is for.
    pub awaited: Awaited,
    /// Whether it ends by itself at some time.
    pub has_deadline: bool,
    /// Whether a device, rather than a thread, is expected to end it.
    pub awaits_device: bool,
    /// How long it has lasted.
    pub waited_ns: u64,
}

/// A function like [`Host::help`].
#[cfg(feature = "host")]
pub(crate) type HelpWith<'a> = &'a dyn Fn(&Waiting) -> Result<Option<bool>>;

/// The runtime that a [`Hub`](super::Hub) belongs to.
#[cfg(feature = "host")]
#[doc(hidden)]
pub trait Host: Sync {
    /// The calling thread begins or ends a wait. The calls nest.
    fn set_waiting(&self, _is_waiting: bool) {}

    /// Does some of the work that the waiting thread holds up, and returns whether there was any.
    /// The waiter then only naps, and asks again. `None` lets it sleep until it is woken. An error
    /// ends the wait, unless that is [internal](Awaited::Internal).
    fn help(&self, _waiting: &Waiting) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Lists the calling thread as waiting for any `signal`, of which the first has index 0. Returns
    /// the word to clear when the wait ends.
    #[cfg(feature = "probe")]
    fn list_waiter(
        &self,
        _awaited: Awaited,
        _signal: &dyn Fn(usize) -> Option<SignalHandle>,
    ) -> Option<&'static crate::atomic::AtomicU64> {
        None
    }

    /// Makes a `call` of interceptors or of a marker's callback, whose waits get `help`. `object` is
    /// what a writer is made from, or 0.
    fn call_interceptor(&self, _object: usize, call: &dyn Fn(), _help: HelpWith<'_>) {
        call();
    }

    /// Wakes the other processes that sleep on a shared signal's epoch.
    fn wake_peers(&self, _epoch: &crate::atomic::AtomicU32) {}

    /// A handler may have come due.
    fn notice_handler(&self) {}

    /// Whether other threads can have the calling thread's core while it only yields.
    fn yields_to_all(&self) -> bool {
        true
    }

    /// A signal with a mailbox has gained a watcher, so the next interrupt for it must lead to
    /// [`Signal::notify`](super::Signal::notify).
    fn listen_for(&self, _signal: SignalHandle) {}

    /// Work on some signal has failed. A device that waits for that signal cannot tell.
    fn notice_failure(&self) {}
}

#[cfg(feature = "host")]
impl Host for () {}
