//! The public handle to a stream.

use super::agent::{Agent, Native, Unknown};
use super::slot::StreamPin;
use super::table::Streams;
use super::{Activity, Enqueue, Event, EventView, Options};
use crate::state::{State, StateRef};
use crate::system::{self, System};
use crate::{Queue, QueueOptions, Runtime};
use aqlite_core::abi::QueueType;
use aqlite_core::{Error, Result, Wait};
use core::fmt;
use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;

/// Commands in order on one queue. It dereferences to the [`Enqueue`] that takes them.
///
/// Clones share it, and any thread may use it. Dropping the last clone drains it, except inside
/// one of its own kernels, host functions or callbacks, where the stream's thread does so later.
pub struct Stream {
    pub(super) pin: StreamPin,
    /// Dropped after `pin`.
    _state: StateRef,
}

impl Stream {
    pub(super) fn new(pin: StreamPin) -> Self {
        Self { _state: StateRef::new(pin.state), pin }
    }

    /// A stream over `queue`, which belongs to `agent`.
    pub(crate) fn open(
        queue: Queue,
        agent: &'static dyn Agent,
        options: &Options<'_>,
    ) -> Result<Self> {
        let _state = StateRef::new(queue.runtime_state());
        Streams::open(queue, agent, options).map(Self::new)
    }

    /// The default device queue of agent number `agent`, which `create` makes if it has none, or
    /// only one that has faulted.
    pub(crate) fn default_device_queue(
        state: &State,
        agent: usize,
        create: &dyn Fn() -> Result<Self>,
    ) -> Result<Self> {
        let shared = || state.streams.shared.lock(state.platform);
        let share_if_sound = |place: &Option<StreamPin>| {
            let pin = place.as_ref().filter(|pin| pin.tenancy().queue.fault().is_none())?;
            Some(Self::new(StreamPin::new(pin.get())))
        };
        if let Some(stream) = shared().device_queues.0.get(agent).and_then(share_if_sound) {
            return Ok(stream);
        }
        let (fresh, mut shared) = (create()?, shared());
        let place = shared.device_queues.0.get_mut(agent).ok_or(Error::InvalidArgument)?;
        if let Some(stream) = share_if_sound(place) {
            return Ok(stream);
        }
        let faulted = place.replace(StreamPin::new(fresh.pin.get()));
        drop((shared, faulted));
        Ok(fresh)
    }

    /// The queue that suits a stream with these options.
    pub(crate) fn queue_options(state: &State, options: &Options<'_>) -> QueueOptions {
        let size = state.config.stream_commands.saturating_mul(2);
        let mut queue = QueueOptions::with_size(size.min(state.config.max_queue_size));
        if options.cooperative {
            queue.queue_type = QueueType::Cooperative;
        }
        queue
    }

    /// A number that no other stream of the runtime has, now or later.
    pub fn id(&self) -> u64 {
        self.pin.tenancy().id
    }

    /// The queue below it.
    pub fn queue(&self) -> &Queue {
        &self.pin.tenancy().queue
    }

    /// Waits until every command so far has been handed to the agent, or has run on the host.
    pub fn flush(&self, wait: impl Into<Wait>) -> Result<()> {
        self.pin.get().core.flush(wait.into())
    }

    /// Waits until every command so far has ended and its callbacks have returned. It fails with
    /// the queue's fault, but not for a command that failed alone: ask that one's event.
    #[inline]
    pub fn finish(&self) -> Result<()> {
        self.finish_within(Wait::FOREVER)
    }

    /// As [`Stream::finish`], with a limit.
    pub fn finish_within(&self, wait: impl Into<Wait>) -> Result<()> {
        self.pin.get().core.finish(wait.into())
    }

    /// Whether [`Stream::finish`] would return at once.
    pub fn query(&self) -> Result<bool> {
        self.pin.get().core.query()
    }

    /// The newest command.
    pub fn last(&self) -> Option<Event> {
        let slot = self.pin.get();
        slot.core.last().map(|event| Event::new(slot, event.sequence))
    }

    /// Looks up an event of any stream of this runtime.
    pub fn event(&self, event: Event) -> Result<EventView<'_>> {
        event.view(self.pin.state)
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
        let (id, pin) = (self.id(), self.pin);
        // Relaxed: the table orders the pin.
        if !pin.raw.swap(true, Relaxed) {
            core::mem::forget(pin);
        }
        id
    }
}

impl Deref for Stream {
    type Target = Enqueue<'static>;

    #[inline]
    fn deref(&self) -> &Enqueue<'static> {
        self.pin.enqueue()
    }
}

impl Clone for Stream {
    fn clone(&self) -> Self {
        Self::new(StreamPin::new(self.pin.get()))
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
        self.stream_on(self.queue_with(&Stream::queue_options(&self.state, options))?, options)
    }

    /// Creates a stream over a queue of any kind, such as an intercept queue. An agent that is
    /// neither the CPU agent nor a GPU must share the host's memory, and the host makes the copies.
    pub fn stream_on(&self, queue: Queue, options: &Options<'_>) -> Result<Stream> {
        let (state, consumed) = (self.state.get(), queue.entry.innermost());
        if !core::ptr::eq(queue.runtime_state(), state) {
            return Err(Error::InvalidQueue);
        }
        #[cfg(feature = "kfd")]
        if let Some(agent) = state.gpus.stream_agent(consumed) {
            return Stream::open(queue, agent, options);
        }
        let native = consumed.backend.runs_native_kernels(consumed);
        Stream::open(queue, if native { &Native } else { &Unknown }, options)
    }

    /// The CPU agent's default [device queue](super::Launch::device_queue). One that has faulted is
    /// replaced.
    pub fn device_queue(&self) -> Result<Stream> {
        Stream::default_device_queue(self.state.get(), 0, &|| self.stream())
    }

    /// Another handle to the stream with this id, unless it has been destroyed.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    #[inline]
    pub fn stream_from_raw(&self, id: u64) -> Result<Stream> {
        self.state.streams.pin(id).map(Stream::new)
    }

    /// Ends what [`Stream::into_raw`] began. Outside the stream's own code, it drains first.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    pub fn destroy_stream(&self, id: u64) -> Result<()> {
        let stream = self.stream_from_raw(id)?;
        let slot = stream.pin.get();
        if !slot.raw.swap(false, Relaxed) {
            return Err(Error::StaleHandle);
        }
        // SAFETY: the flag stood for a forgotten pin.
        drop(unsafe { StreamPin::adopt(slot) });
        if !slot.is_calling() {
            // A fault is the commands' to report.
            let _ = stream.finish();
        }
        self.state.streams.table.close(slot.index);
        Ok(())
    }

    /// Makes every stream created from now on profile, whatever its options say.
    pub fn force_stream_profiling(&self, on: bool) {
        self.state.streams.force_profiling.store(on, Relaxed);
    }

    /// Has `observer` told of streams that come and go and of their copies, on the thread that
    /// causes each. It replaces the one before, which may still be in a call.
    pub fn observe_streams(&self, observer: Option<&'static (dyn Fn(u64, Activity) + Sync)>) {
        let streams = &self.state.streams;
        let mut shared = streams.shared.lock(self.state.platform);
        shared.observer = observer;
        streams.observed.store(observer.is_some(), Relaxed);
    }
}

impl System {
    /// Creates a stream on `agent`. If anybody [listens](System::listen), it is over an intercept
    /// queue, and they are told.
    pub fn create_stream(&self, agent: &system::Agent, options: &Options<'_>) -> Result<Stream> {
        let (runtime, info) = (self.runtime(), agent.info());
        let mut queue = Stream::queue_options(&runtime.state, options);
        queue.size = queue.size.min(info.max_queue_size);
        if !agent.is_device() {
            queue.queue_type = QueueType::Multi;
        }
        runtime.stream_on(self.create_own_queue(agent, &queue)?, options)
    }
}
