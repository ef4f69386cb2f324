//! What a runtime shows to the `aqlite` command. While nobody watches, each hook is one test.
//!
//! For `trace` and `profile` the command makes a [`Channel`] in a shared file, and names the file
//! in [`CHANNEL_VARIABLE`]. Each runtime that starts then sends it [`Record`]s, which outlive a
//! crash. All naming and formatting is left to the command. For `dump` each runtime keeps a
//! [`Directory`], which the command reads from outside.

mod channel;
mod directory;
mod record;
mod recorder;

pub use channel::{CHANNEL_VARIABLE, Channel, Greeting, Mode, ticks};
pub use directory::{ANCHOR_MAGIC, Anchor, Directory, Row, StreamRow};
pub(crate) use record::name_closure;
pub use record::{Kind, Record, closure_name};
pub(crate) use recorder::{Moved, Recorder};

use crate::abi::{KernelObject, Packet, PacketKind, PacketType, SignalHandle};
use crate::atomic::Ordering::Relaxed;
use crate::runtime::part::{Link, Part};
use crate::runtime::signal::SignalSlab;
use crate::runtime::storage::{Size, Storage};
use crate::runtime::{Config, os};
use crate::transfer::Transfer;
use crate::{Error, Queue, Result, Signals};
use core::ops::Range;
use directory::Listing;

/// Changes whenever a format here does.
pub const FORMAT: u32 = 5;

/// The part of a runtime that the command looks at.
pub(crate) struct Probe {
    /// Present if the command started the program.
    pub recorder: Option<Recorder>,
    pub listing: Listing,
    signals: Link<SignalSlab>,
}

impl Probe {
    pub fn size(config: &Config) -> Size {
        Part::<Self>::SIZE + Listing::size(config)
    }

    /// `is_scope` tells the kernel objects of scopes, whose dispatches carry their closures' names.
    pub fn new(
        storage: &mut Storage,
        config: &Config,
        signals: Link<SignalSlab>,
        is_scope: fn(KernelObject) -> bool,
    ) -> Result<Self> {
        let listing = Listing::new(storage, config)?;
        Ok(Self { recorder: Recorder::join(is_scope), listing, signals })
    }

    /// The recorder, if packets are traced.
    #[inline]
    pub fn tracer(&self) -> Option<&Recorder> {
        self.recorder.as_ref().filter(|recorder| matches!(recorder.mode, Mode::Trace { .. }))
    }

    /// Says that the CPU agent has reached packet `id`.
    #[inline]
    pub fn trace_begin(&self, queue: &Queue<'_>, id: u64, packet: &Packet) {
        if let Some(recorder) = self.tracer() {
            self.begin_now(recorder, queue, id, *packet);
        }
    }

    #[inline(never)]
    fn begin_now(&self, recorder: &Recorder, queue: &Queue<'_>, id: u64, packet: Packet) {
        if !self.is_retry_barrier(&packet) {
            recorder.begin(queue.id(), id, &packet, recorder.now(), false);
        }
        if let PacketKind::KernelDispatch(dispatch) = packet.kind()
            && dispatch.kernel_object.0 == recorder.stream_transfer.load(Relaxed)
            && dispatch.kernel_object.0 != 0
            && queue.fault().is_none()
        {
            // SAFETY: the kernel is about to read these arguments as a transfer.
            let transfer: &Transfer =
                unsafe { &*core::ptr::with_exposed_provenance(dispatch.kernarg_address as usize) };
            recorder.transfer(Kind::Transfer, queue.id(), 0, transfer.into(), [id, 0]);
        }
    }

    /// Says that the CPU agent is about to complete packet `id`.
    #[inline]
    pub fn trace_end(&self, queue: &Queue<'_>, id: u64, failure: Option<Error>) {
        if let Some(recorder) = self.tracer() {
            recorder.end_now(queue.id(), id, failure);
        }
    }

    /// Says that a transfer outside any queue took these times, and is about to complete `done`.
    #[cold]
    pub fn trace_copy(&self, moved: Moved, done: SignalHandle, times: &Range<u64>) {
        if let Some(recorder) = self.tracer() {
            recorder.transfer(Kind::Copy, 0, done.0, moved, [times.start, times.end]);
        }
    }

    /// Traces a transfer that the caller makes before it drops the result.
    #[inline]
    pub fn trace_until_dropped(&self, transfer: &Transfer) -> Option<TracedCopy<'_>> {
        self.tracer().map(|_| TracedCopy { probe: self, moved: transfer.into(), start: os::now() })
    }

    /// Names the queue in slot `index`.
    pub fn name_queue(&self, index: u32, queue: &Queue<'_>, name: &[u8]) {
        self.listing.set_name(index, name);
        if let Some(recorder) = self.tracer() {
            recorder.send_text(Kind::QueueName, queue.id(), [0, 0], name);
        }
    }

    /// Says that the new queue in slot `index` sends its dispatches through `client`. The three
    /// numbers are its [`Row::in_flight`].
    #[cfg(feature = "link")]
    pub fn announce_link(
        &self,
        index: u32,
        queue: &Queue<'_>,
        client: &crate::link::Client<'_>,
        [address, count, stride]: [usize; 3],
        kernels: &[Option<crate::link::RemoteKernel>],
    ) {
        let words = [client.region_address(), address, count, stride];
        self.listing.set_link(index, words.map(|word| word as u64));
        let Some(recorder) = self.tracer() else { return };
        recorder.send_text(Kind::QueueName, queue.id(), [1, 0], client.name());
        for kernel in kernels.iter().flatten() {
            recorder.send_text(Kind::Name, queue.id() + 1, [kernel.object.0, 0], kernel.name());
        }
    }

    /// Whether the packet is an intercept queue's own, and so not one of the program's.
    pub fn is_retry_barrier(&self, packet: &Packet) -> bool {
        let signal = || self.signals.find(packet.completion_signal());
        packet.header().packet_type() == Some(PacketType::BarrierAnd)
            && signal().is_some_and(|signal| signal.is_queues())
    }

    /// Tells the command a native kernel's name, which may be empty, and where its code is.
    pub fn announce_kernel(&self, kernel: KernelObject, address: u64, name: &[u8]) {
        if let Some(recorder) = &self.recorder {
            // The kernel may be in a library that has only just been loaded.
            recorder.send_modules();
            recorder.name(kernel.0, address, name);
        }
    }
}

/// A transfer that is under way on the calling thread.
pub(crate) struct TracedCopy<'a> {
    probe: &'a Probe,
    moved: Moved,
    start: u64,
}

impl Drop for TracedCopy<'_> {
    fn drop(&mut self) {
        self.probe.trace_copy(self.moved, SignalHandle::NONE, &(self.start..os::now()));
    }
}
