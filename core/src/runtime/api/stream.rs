//! The calls of a runtime, a system and a GPU that concern streams.

use crate::abi::QueueType;
use crate::atomic::Ordering::Relaxed;
#[cfg(feature = "kfd")]
use crate::runtime::kfd::Gpu;
use crate::runtime::stream::{Activity, Enqueue, Event, EventView, Options, Stream, UserEvent};
use crate::runtime::system::{self, System};
use crate::runtime::{Queue, Runtime};
use crate::{Error, Result};

impl Runtime {
    /// Creates a stream on the CPU agent, with the default options.
    ///
    /// # Errors
    /// As for [`Runtime::stream_with`].
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(&Options::new())
    }

    /// Creates a stream on the CPU agent.
    ///
    /// # Errors
    /// [`Error::TooManyStreams`], [`Error::TooManyQueues`] or [`Error::OutOfMemory`] if there is no
    /// room. [`Error::InvalidSize`] if the kernarg ring is too small, [`Error::InvalidArgument`] if
    /// the CU mask allows no unit, and [`Error::File`] if `print_to` cannot be duplicated.
    pub fn stream_with(&self, options: &Options<'_>) -> Result<Stream> {
        self.stream_on(self.queue_with(&self.parts.streams.queue_options(options))?, options)
    }

    /// Creates a stream over a queue of any kind, such as an intercept queue. An agent that is
    /// neither the CPU agent nor a GPU must share the host's memory, and the host makes the copies.
    ///
    /// # Errors
    /// As for [`Runtime::stream_with`]. Also [`Error::InvalidQueue`] if the queue is another
    /// runtime's, and [`Error::InvalidSize`] if it has fewer than four slots.
    pub fn stream_on(&self, queue: Queue, options: &Options<'_>) -> Result<Stream> {
        if !queue.entry.table.is_grouped_with(&self.parts.streams) {
            return Err(Error::InvalidQueue);
        }
        self.parts.streams.open(queue, options)
    }

    /// The CPU agent's default [device queue](crate::runtime::stream::Launch::device_queue). One that has faulted is
    /// replaced.
    ///
    /// # Errors
    /// As for [`Runtime::stream_with`].
    pub fn device_queue(&self) -> Result<Stream> {
        self.parts.streams.default_device_queue(0, &|| self.stream())
    }

    /// Creates an event that holds its dependants until the program completes or fails it.
    ///
    /// # Errors
    /// [`Error::TooManySignals`], since a user event is a signal.
    pub fn user_event(&self) -> Result<UserEvent> {
        self.signal(1).map(UserEvent)
    }

    /// Looks up an event of any of the runtime's streams, open or not.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the event is another runtime's.
    pub fn event(&self, event: Event) -> Result<EventView<'_>> {
        event.find(&self.parts.streams)
    }

    /// Another handle to the stream with this id, unless it has been destroyed.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    pub fn stream_from_raw(&self, id: u64) -> Result<Stream> {
        self.parts.streams.find(id)
    }

    /// Lends the stream with this id for a command, unless it has been destroyed.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    #[inline]
    pub fn lend_stream<R>(&self, id: u64, borrower: impl FnOnce(&Enqueue<'_>) -> R) -> Result<R> {
        self.parts.streams.lend(id, borrower)
    }

    /// Ends what [`Stream::into_raw`] began. It first drains the stream, as a drop does.
    ///
    /// For aqlite's C ABI; it is outside the compatibility promise.
    #[doc(hidden)]
    pub fn destroy_stream(&self, id: u64) -> Result<()> {
        self.parts.streams.destroy(id)
    }

    /// Makes every stream created from now on profile, whatever its options say.
    pub fn force_stream_profiling(&self, on: bool) {
        self.parts.streams.forces_profiling.store(on, Relaxed);
    }

    /// Has `observer` told of streams that come and go and of their copies, on the thread that
    /// causes each. It replaces the one before, which may still be in a call.
    pub fn observe_streams(&self, observer: Option<&'static (dyn Fn(u64, Activity) + Sync)>) {
        self.parts.streams.observe(observer);
    }
}

impl System {
    /// Creates a stream on `agent`. If anybody [listens](System::listen), it is over an intercept
    /// queue, and they are told.
    ///
    /// # Errors
    /// As for [`Runtime::stream_with`] and [`System::create_queue`].
    pub fn create_stream(&self, agent: &system::Agent, options: &Options<'_>) -> Result<Stream> {
        let (runtime, info) = (self.runtime(), agent.info());
        let mut queue = runtime.parts.streams.queue_options(options);
        queue.size = queue.size.min(info.max_queue_size);
        if !agent.is_device() {
            queue.queue_type = QueueType::Multi;
        }
        runtime.stream_on(self.create_own_queue(agent, &queue)?, options)
    }
}

#[cfg(feature = "kfd")]
impl Gpu {
    fn streams(&self) -> Result<&crate::runtime::part::Part<crate::runtime::stream::Streams>> {
        self.service.sibling().ok_or(Error::Unsupported)
    }

    /// Creates a stream with the default options.
    ///
    /// # Errors
    /// As for [`Runtime::stream_with`], or the driver's refusal of a queue.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(&Options::new())
    }

    /// Creates a stream. Its [buffers](crate::runtime::stream::Enqueue::buffer) are host memory; for VRAM, give the
    /// raw commands the address of a [`GpuBuffer`](crate::runtime::kfd::GpuBuffer).
    ///
    /// # Errors
    /// As for [`Runtime::stream_with`], or the driver's refusal of a queue.
    pub fn stream_with(&self, options: &Options<'_>) -> Result<Stream> {
        let queue = self.queue_for_stream(self.streams()?.queue_options(options))?;
        self.streams()?.open(queue, options)
    }

    /// The GPU's default [device queue](crate::runtime::stream::Launch::device_queue). One that has
    /// faulted is replaced.
    ///
    /// # Errors
    /// As for [`Runtime::stream_with`], or the driver's refusal of a queue.
    pub fn device_queue(&self) -> Result<Stream> {
        self.streams()?.default_device_queue(1 + self.position(), &|| self.stream())
    }
}
