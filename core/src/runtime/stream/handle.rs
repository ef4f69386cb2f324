//! The public handle to a stream.

use super::slot::{Slot, StreamRef};
use super::table::Streams;
use super::{Enqueue, Event, EventView};
use crate::atomic::Ordering::Relaxed;
use crate::host::Ref;
use crate::runtime::Queue;
use crate::runtime::part::{Shared, Uncounted};
use crate::runtime::slab::keep;
use crate::{Result, Wait};
use core::fmt;
use core::mem::ManuallyDrop;
use core::ops::Deref;

/// Commands in order on one queue. It dereferences to the [`Enqueue`] that takes them.
///
/// Clones share it, and any thread may use it. Dropping the last clone drains it.
/// The drop returns, and leaves the commands to run when they can:
/// - at once inside the stream's own kernels and callbacks;
/// - after half a second inside any other;
/// - once the stream has waited half a second for a user event, a signal or a word of memory.
pub struct Stream {
    streams: Shared<Streams>,
    /// Stands for a [`StreamRef`], in fewer bytes: a callback that captures a stream has few.
    pub(super) slot: Uncounted<Slot>,
}

impl Stream {
    #[inline]
    pub(super) fn new(reference: Ref<'_, Slot>) -> Self {
        let reference = ManuallyDrop::new(reference);
        // SAFETY: the handle keeps the slab, and its slots stay in place.
        Self { streams: reference.streams.share(), slot: unsafe { Uncounted::new(&reference) } }
    }

    /// The reference that the handle holds. A clone of it may be kept only inside the runtime.
    #[inline]
    pub(super) fn reference(&self) -> ManuallyDrop<StreamRef> {
        // SAFETY: `new` gave the reference up, and only `drop` ends it.
        ManuallyDrop::new(unsafe { keep(self.streams.slab.ref_from_index(self.slot.index)) })
    }

    /// A number that no other stream of the runtime has, now or later.
    pub fn id(&self) -> u64 {
        self.slot.open().id
    }

    /// The queue that gets the stream's packets.
    pub fn queue(&self) -> &Queue {
        &self.slot.open().queue
    }

    /// Waits until every command so far has been handed to the agent, or has run on the host.
    ///
    /// # Errors
    /// [`Error::Timeout`](crate::Error::Timeout) when `wait` ends, and
    /// [`Error::WouldDeadlock`](crate::Error::WouldDeadlock) if the stream is waiting for the
    /// caller.
    pub fn flush(&self, wait: impl Into<Wait>) -> Result<()> {
        self.slot.core().flush(wait.into())
    }

    /// Waits until every command so far has ended and its callbacks have returned.
    ///
    /// # Errors
    /// The first of their failures that no event, callback or `finish` has reported. Those with the
    /// same cause, such as the commands that were skipped for it, then count as reported, and the
    /// stream goes on. A fault of the queue is returned every time.
    #[inline]
    pub fn finish(&self) -> Result<()> {
        self.finish_within(Wait::FOREVER)
    }

    /// As [`Stream::finish`], with a limit on the wait.
    ///
    /// # Errors
    /// As for [`Stream::finish`], and [`Error::Timeout`](crate::Error::Timeout) when `wait` ends.
    pub fn finish_within(&self, wait: impl Into<Wait>) -> Result<()> {
        self.slot.core().finish(wait.into())
    }

    /// [`Stream::finish`] as a future. Dropping it changes nothing.
    ///
    /// # Errors
    /// The first failure that nothing has reported, or the queue's fault.
    pub async fn finish_async(&self) -> Result<()> {
        self.slot.core().finish_async().await
    }

    /// Repeats `attempt` while it ends with [`WouldBlock`](crate::Error::WouldBlock), each time that
    /// a command has ended: `stream.when_room(|| stream.try_now().marker()).await`.
    ///
    /// # Errors
    /// Any other error of `attempt`, or [`Error::WouldBlock`](crate::Error::WouldBlock) if no
    /// command is pending.
    pub async fn when_room<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        self.slot.core().when_room(attempt).await
    }

    /// Whether [`Stream::finish`] would return at once.
    ///
    /// # Errors
    /// The queue's fault.
    pub fn query(&self) -> Result<bool> {
        self.slot.core().query()
    }

    /// The newest command.
    pub fn last(&self) -> Option<Event> {
        self.slot.core().last().map(|event| Event::new(&self.slot, event.sequence))
    }

    /// Looks up an event of any stream of this runtime.
    ///
    /// # Errors
    /// [`Error::StaleHandle`](crate::Error::StaleHandle) if the event is another runtime's.
    pub fn event(&self, event: Event) -> Result<EventView<'_>> {
        event.find(&self.streams)
    }

    /// Waits for an event of any stream of this runtime, and returns how its command ended.
    ///
    /// # Errors
    /// As for [`Stream::event`] and [`EventView::wait`].
    pub fn wait(&self, event: Event) -> Result<()> {
        self.event(event)?.wait(Wait::FOREVER)
    }

    /// Turns the handle into its [id](Stream::id), as in C. The stream then lives until
    /// `Runtime::destroy_stream` or the end of the runtime.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    pub fn into_raw(self) -> u64 {
        let open = self.slot.open();
        // Relaxed: the slab orders the reference.
        if !open.is_raw.swap(true, Relaxed) {
            Ref::into_index(Ref::clone(&self.reference()));
        }
        open.id
    }
}

impl Deref for Stream {
    /// The lifetime is that of its wait list, which is empty.
    type Target = Enqueue<'static>;

    #[inline]
    fn deref(&self) -> &Enqueue<'static> {
        &self.slot.open().enqueue
    }
}

impl Drop for Stream {
    #[inline]
    fn drop(&mut self) {
        drop(ManuallyDrop::into_inner(self.reference()));
    }
}

impl Clone for Stream {
    fn clone(&self) -> Self {
        Self::new(Ref::clone(&self.reference()))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:#x} on {:?})", self.id(), self.queue())
    }
}
