//! Events, and user events.

use super::Status;
use super::slot::Slot;
use super::table::Streams;
use crate::runtime::Signal;
use crate::stream as core_stream;
use crate::{Error, Order, Result, Wait};
use core::ops::Range;

/// Names a command. It holds no resource, and outlives its stream. The layout is C's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Event {
    /// The runtime's serial number, above the index of the stream's slot.
    slot: u64,
    pub(super) sequence: u64,
}

impl Event {
    #[inline]
    pub(super) fn new(slot: &Slot, sequence: u64) -> Self {
        Self { slot: u64::from(slot.streams.serial) << 32 | u64::from(slot.index), sequence }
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
    pub(crate) fn find(self, streams: &Streams) -> Result<EventView<'_>> {
        let is_ours = (self.slot >> 32) as u32 == streams.serial;
        let slot = streams.slot(self.slot as u32).filter(|_| is_ours);
        slot.map(|slot| EventView { slot, sequence: self.sequence }).ok_or(Error::StaleHandle)
    }
}

/// An [`Event`] that has been looked up in its runtime.
#[derive(Clone, Copy)]
pub struct EventView<'a> {
    slot: &'a Slot,
    sequence: u64,
}

impl core::fmt::Debug for EventView<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.core().fmt(f)
    }
}

impl<'a> EventView<'a> {
    #[inline]
    pub(super) fn core(self) -> core_stream::Event<'a> {
        self.slot.core().event(self.sequence)
    }

    /// Waits for the command to end, and returns how it did. A success is known for ever, and a
    /// failure at least until its stream has had `Config::stream_commands` more failures.
    ///
    /// # Errors
    /// The command's failure. [`Error::Timeout`] when `wait` ends, and [`Error::WouldDeadlock`] if
    /// the command is waiting for the caller.
    pub fn wait(self, wait: impl Into<Wait>) -> Result<()> {
        self.core().wait(wait.into())
    }

    /// [`EventView::wait`] as a future. Dropping it changes nothing.
    ///
    /// # Errors
    /// The command's failure.
    pub async fn completion(self) -> Result<()> {
        self.core().completion().await
    }

    /// How far the command has got.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the stream never issued the event.
    pub fn status(self) -> Result<Status> {
        self.core().status()
    }

    /// When the command started and ended, in nanoseconds of [`Runtime::now`](crate::runtime::Runtime::now).
    ///
    /// # Errors
    /// [`Error::WouldBlock`] until it has ended, [`Error::NotProfiled`], [`Error::EventRecycled`],
    /// or the cause of its failure.
    pub fn timestamps(self) -> Result<Range<u64>> {
        self.core().timestamps()
    }

    /// Has `callback` told how the command ended, on its stream's thread, or at once if the stream
    /// is gone. Later commands go on. The closure captures at most 64 bytes, and a panic in it
    /// aborts the process. This waits for room if the stream has its limit of callbacks.
    ///
    /// # Errors
    /// [`Error::NoThread`] if the stream's thread cannot start, and [`Error::WouldDeadlock`] if
    /// only the caller could make room.
    pub fn on_complete(self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.on_complete_within(Wait::FOREVER, callback)
    }

    /// As [`EventView::on_complete`], without waiting for room.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if the stream has its limit of callbacks, and [`Error::NoThread`] if
    /// its thread cannot start.
    pub fn try_on_complete(self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.on_complete_within(Wait::NONE, callback)
    }

    /// As [`EventView::on_complete`], with a limit on the wait for room.
    ///
    /// # Errors
    /// As for [`EventView::on_complete`], and [`Error::Timeout`] when `wait` ends.
    pub fn on_complete_within(
        self,
        wait: impl Into<Wait>,
        callback: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.slot.start_server()?;
        #[cfg(feature = "probe")]
        let callback = move |outcome: Result<()>| {
            super::probe::traced(core::any::type_name_of_val(&callback), || callback(outcome))
        };
        self.core().on_complete(wait.into(), callback)?;
        self.slot.end_if_orphan();
        Ok(())
    }
}

/// An event that the host completes or fails, once. Dropping it fails it as cancelled.
#[derive(Debug)]
pub struct UserEvent(pub(crate) Signal);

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
