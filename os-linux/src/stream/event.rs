//! Events, and user events.

use super::Status;
use super::slot::Slot;
use crate::state::State;
use crate::{Runtime, Signal};
use aqlite_core::stream::{self as core_stream, Callback};
use aqlite_core::sync::without_unwinding;
use aqlite_core::{Error, Order, Result, Wait};
use core::marker::PhantomData;
use core::ops::Range;

/// Names a command. It holds no resource, and outlives its stream. The layout is C's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Event {
    /// The address of the stream's slot, which tells runtimes apart too.
    slot: u64,
    sequence: u64,
}

impl Event {
    #[inline]
    pub(super) fn new(slot: &Slot, sequence: u64) -> Self {
        Self { slot: core::ptr::from_ref(slot).addr() as u64, sequence }
    }

    /// The event as two numbers, for C.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    pub const fn to_raw(self) -> [u64; 2] {
        [self.slot, self.sequence]
    }

    /// The inverse of [`Event::to_raw`]. Made-up numbers are refused wherever the event is used.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    pub const fn from_raw([slot, sequence]: [u64; 2]) -> Self {
        Self { slot, sequence }
    }

    #[inline]
    pub(super) fn find(self, state: &State) -> Result<core_stream::Event<'static>> {
        let slot = state.streams.slot_at(self.slot).ok_or(Error::StaleHandle)?;
        Ok(core_stream::Event { stream: &slot.core, sequence: self.sequence })
    }

    pub(super) fn view<'a>(self, state: &State) -> Result<EventView<'a>> {
        self.find(state).map(|event| EventView(event, PhantomData))
    }
}

/// An [`Event`] that has been looked up in its runtime.
#[derive(Clone, Copy, Debug)]
pub struct EventView<'a>(core_stream::Event<'static>, PhantomData<&'a Runtime>);

impl EventView<'_> {
    /// Waits for the command to end, and returns how it did. A recycled event answers `Ok` only if
    /// it is known to have succeeded, and otherwise [`Error::EventRecycled`].
    pub fn wait(self, wait: impl Into<Wait>) -> Result<()> {
        self.0.wait(wait.into())
    }

    /// How far the command has got.
    pub fn status(self) -> Result<Status> {
        self.0.status()
    }

    /// When the command started and ended, in nanoseconds of [`Runtime::now`].
    ///
    /// # Errors
    /// [`Error::WouldBlock`] until it has ended, [`Error::NotProfiled`], [`Error::EventRecycled`],
    /// or the cause of its failure.
    pub fn timestamps(self) -> Result<Range<u64>> {
        self.0.timestamps()
    }

    /// Has `callback` told how the command ended, on its stream's thread; at once if the stream is
    /// gone. Later commands go on, unless that thread must send them. This waits if the stream has its fill of
    /// callbacks. The closure captures at most 64 bytes, and a panic in it aborts the process.
    pub fn on_complete(self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let callback = Callback::new(move |outcome| without_unwinding(|| callback(outcome)));
        self.0.on_complete(callback, Wait::FOREVER).map_err(|(cause, _dropped)| cause)
    }
}

/// An event that the host completes or fails, once. Dropping it fails it as cancelled.
#[derive(Debug)]
pub struct UserEvent(pub(super) Signal);

impl UserEvent {
    /// Lets its dependants run.
    pub fn complete(&self) {
        if self.0.failure().is_none() {
            self.0.swap(0, Order::Release);
        }
    }

    /// Fails its dependants, which report `cause`.
    pub fn fail(&self, cause: Error) {
        self.0.fail(cause);
    }
}

impl Drop for UserEvent {
    fn drop(&mut self) {
        if self.0.load(Order::Relaxed) != 0 {
            self.0.fail(Error::Cancelled);
        }
    }
}

impl Runtime {
    /// Creates a user event.
    pub fn user_event(&self) -> Result<UserEvent> {
        self.signal(1).map(UserEvent)
    }

    /// Looks up an event of any of the runtime's streams, open or not.
    pub fn event(&self, event: Event) -> Result<EventView<'_>> {
        event.view(&self.state)
    }
}
