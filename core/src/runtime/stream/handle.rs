//! The public handle to a stream.

use super::agent::HostAgent;
use super::slot::StreamRef;
use super::table::Streams;
use super::{Activity, Enqueue, Event, EventView, Options};
use crate::abi::QueueType;
use crate::atomic::Ordering::Relaxed;
use crate::host::{Key, Ref};
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Shared;
use crate::runtime::system::{self, System};
use crate::runtime::{Queue, Runtime};
use crate::{Error, Result, Wait};
use core::fmt;
use core::mem::ManuallyDrop;
use core::ops::Deref;

/// Commands in order on one queue. It dereferences to the [`Enqueue`] that takes them.
///
/// Clones share it, and any thread may use it. Dropping the last clone drains it, but never hangs.
/// The drop returns, and leaves the commands to run when they can:
/// - at once inside the stream's own kernels and callbacks;
/// - after half a second inside any other;
/// - once the stream has waited half a second for a user event, a signal or a word of memory.
pub struct Stream {
    streams: Shared<Streams>,
    /// Stands for a [`StreamRef`], in fewer bytes: a callback that captures a stream has few.
    index: u32,
}

impl Stream {
    #[inline]
    pub(super) fn new(reference: StreamRef) -> Self {
        Self { streams: reference.streams.share(), index: Ref::into_index(reference) }
    }

    /// The reference that the handle holds.
    #[inline]
    pub(super) fn reference(&self) -> ManuallyDrop<StreamRef> {
        // SAFETY: `new` gave the reference up, and only `drop` ends it.
        ManuallyDrop::new(unsafe { self.streams.slots().ref_from_index(self.index) })
    }

    /// A number that no other stream of the runtime has, now or later.
    pub fn id(&self) -> u64 {
        self.slot.open().id
    }

    /// The queue below it.
    pub fn queue(&self) -> &Queue {
        &self.slot.open().queue
    }

    /// Waits until every command so far has been handed to the agent, or has run on the host.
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

    /// As [`Stream::finish`], with a limit.
    pub fn finish_within(&self, wait: impl Into<Wait>) -> Result<()> {
        self.slot.core().finish(wait.into())
    }

    /// Whether [`Stream::finish`] would return at once. It fails only with the queue's fault.
    pub fn query(&self) -> Result<bool> {
        self.slot.core().query()
    }

    /// The newest command.
    pub fn last(&self) -> Option<Event> {
        self.slot.core().last().map(|event| Event::new(self.slot, event.sequence))
    }

    /// Looks up an event of any stream of this runtime.
    pub fn event(&self, event: Event) -> Result<EventView<'_>> {
        event.view(&self.streams)
    }

    /// Waits for an event of any stream of this runtime, and returns how its command ended.
    pub fn wait(&self, event: Event) -> Result<()> {
        self.event(event)?.wait(Wait::FOREVER)
    }

    /// Turns the handle into its [id](Stream::id), as in C. The stream then lives until
    /// [`Runtime::destroy_stream`] or the end of the runtime.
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
    type Target = Enqueue<'static>;

    #[inline]
    fn deref(&self) -> &Enqueue<'static> {
        &self.reference().get().open().enqueue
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

impl Runtime {
    /// Creates a stream on the CPU agent, with the default options.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(&Options::new())
    }

    /// Creates a stream on the CPU agent.
    pub fn stream_with(&self, options: &Options<'_>) -> Result<Stream> {
        self.stream_on(self.queue_with(&self.state.streams.queue_options(options))?, options)
    }

    /// Creates a stream over a queue of any kind, such as an intercept queue. An agent that is
    /// neither the CPU agent nor a GPU must share the host's memory, and the host makes the copies.
    pub fn stream_on(&self, queue: Queue, options: &Options<'_>) -> Result<Stream> {
        let state = self.state.get();
        if !core::ptr::eq(queue.runtime_state(), state) {
            return Err(Error::InvalidQueue);
        }
        #[cfg(feature = "kfd")]
        if let Some(agent) = state.gpus.stream_agent(queue.entry.innermost()) {
            return state.streams.open(queue, agent, options);
        }
        state.streams.open(queue, &HostAgent, options)
    }

    /// The CPU agent's default [device queue](super::Launch::device_queue). One that has faulted is
    /// replaced.
    pub fn device_queue(&self) -> Result<Stream> {
        self.state.streams.default_device_queue(0, &|| self.stream())
    }

    /// Another handle to the stream with this id, unless it has been destroyed.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    #[inline]
    pub fn stream_from_raw(&self, id: u64) -> Result<Stream> {
        let stream = self.state.streams.slots().get(Key(id)).filter(|_| id >> 62 == 0);
        stream.map(Stream::new).ok_or(Error::StaleHandle)
    }

    /// Ends what [`Stream::into_raw`] began. It first drains the stream, as a drop does.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    pub fn destroy_stream(&self, id: u64) -> Result<()> {
        let stream = self.stream_from_raw(id)?;
        drop(self.state.streams.take_raw(&stream.reference()).ok_or(Error::StaleHandle)?);
        // Callbacks may use the id until the stream has drained.
        stream.slot.core().drain_unless_stalled();
        stream.slot.open().is_destroyed.store(true, Relaxed);
        Ref::withdraw(&stream.reference());
        Ok(())
    }

    /// Makes every stream created from now on profile, whatever its options say.
    pub fn force_stream_profiling(&self, on: bool) {
        self.state.streams.forces_profiling.store(on, Relaxed);
    }

    /// Has `observer` told of streams that come and go and of their copies, on the thread that
    /// causes each. It replaces the one before, which may still be in a call.
    pub fn observe_streams(&self, observer: Option<&'static (dyn Fn(u64, Activity) + Sync)>) {
        let streams = &self.state.streams;
        let mut common = streams.common.lock(PLATFORM);
        common.observer = observer;
        streams.is_observed.store(observer.is_some(), Relaxed);
    }
}

impl System {
    /// Creates a stream on `agent`. If anybody [listens](System::listen), it is over an intercept
    /// queue, and they are told.
    pub fn create_stream(&self, agent: &system::Agent, options: &Options<'_>) -> Result<Stream> {
        let (runtime, info) = (self.runtime(), agent.info());
        let mut queue = runtime.state.streams.queue_options(options);
        queue.size = queue.size.min(info.max_queue_size);
        if !agent.is_device() {
            queue.queue_type = QueueType::Multi;
        }
        runtime.stream_on(self.create_own_queue(agent, &queue)?, options)
    }
}
