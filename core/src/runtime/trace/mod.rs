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
pub use directory::{ANCHOR_MAGIC, Anchor, Directory, Row};
pub(crate) use record::name_closure;
pub use record::{Kind, Record, closure_name};
pub(crate) use recorder::Recorder;

use crate::abi::{KernelObject, Packet, PacketType};
use crate::runtime::part::{Link, Part};
use crate::runtime::signal::SignalSlab;
use crate::runtime::storage::{Size, Storage};
use crate::{Error, Queue, Result, Signals};
use directory::Listing;

/// Changes whenever a format here does.
pub const FORMAT: u32 = 4;

/// The part of a runtime that the command looks at.
pub(crate) struct Probe {
    /// Present if the command started the program.
    pub recorder: Option<Recorder>,
    pub listing: Listing,
    signals: Link<SignalSlab>,
}

impl Probe {
    pub fn size(queues: u32) -> Size {
        Part::<Self>::SIZE + Listing::size(queues)
    }

    /// `is_scope` tells the kernel objects of scopes, whose dispatches carry their closures' names.
    pub fn new(
        storage: &mut Storage,
        queues: u32,
        signals: Link<SignalSlab>,
        is_scope: fn(KernelObject) -> bool,
    ) -> Result<Self> {
        let listing = Listing::new(storage, queues)?;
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
    }

    /// Says that the CPU agent is about to complete packet `id`.
    #[inline]
    pub fn trace_end(&self, queue: &Queue<'_>, id: u64, failure: Option<Error>) {
        if let Some(recorder) = self.tracer() {
            recorder.end_now(queue.id(), id, failure);
        }
    }

    /// Whether the packet is an intercept queue's own, and so not one of the program's.
    pub fn is_retry_barrier(&self, packet: &Packet) -> bool {
        let signal = || self.signals.find(packet.completion_signal());
        packet.header().packet_type() == Some(PacketType::BarrierAnd)
            && signal().is_some_and(|signal| !SignalSlab::is_shareable(signal))
    }

    /// Says that dispatches of `kernel` carry the names of closures.
    #[cfg(feature = "stream")]
    pub fn announce_stream_closure(&self, kernel: KernelObject) {
        if let Some(recorder) = &self.recorder {
            recorder.stream_closure.store(kernel.0, crate::atomic::Ordering::Relaxed);
        }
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
