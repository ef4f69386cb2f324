//! Where the runtime calls on the probe. While nobody watches, each hook is one test.

use super::{Mode, Recorder};
use crate::abi::{KernelObject, Packet, PacketType};
use crate::runtime::signal::SignalSlab;
use crate::runtime::state::State;
use crate::{Error, Queue, Signals};

impl State {
    pub(crate) fn start_probe(&'static self) {
        self.listing.publish(self);
        if let Some(recorder) = &self.recorder {
            recorder.start(self);
        }
    }

    /// # Safety
    /// Nothing uses the runtime any more.
    pub(crate) unsafe fn end_probe(&self) {
        self.listing.withdraw();
        if let Some(recorder) = &self.recorder {
            // SAFETY: the caller's promise.
            unsafe { recorder.leave() };
        }
    }

    /// The recorder, if packets are traced.
    #[inline]
    pub(crate) fn tracer(&self) -> Option<&Recorder> {
        self.recorder.as_ref().filter(|recorder| matches!(recorder.mode, Mode::Trace { .. }))
    }

    #[inline]
    pub(crate) fn trace_begin(&self, queue: &Queue<'_>, id: u64, packet: &Packet) {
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

    /// Whether the packet is an intercept queue's own, and so not one of the program's.
    #[inline]
    pub(crate) fn is_retry_barrier(&self, packet: &Packet) -> bool {
        packet.header().packet_type() == Some(PacketType::BarrierAnd)
            && self
                .signals
                .find(packet.completion_signal())
                .is_some_and(|it| !SignalSlab::is_shareable(it))
    }

    #[inline]
    pub(crate) fn trace_end(&self, queue: &Queue<'_>, id: u64, failure: Option<Error>) {
        if let Some(recorder) = self.tracer() {
            recorder.end_now(queue.id(), id, failure);
        }
    }

    /// Says that dispatches of `kernel` carry the names of closures.
    #[cfg(feature = "stream")]
    pub(crate) fn announce_stream_closure(&self, kernel: KernelObject) {
        if let Some(recorder) = &self.recorder {
            recorder.stream_closure.store(kernel.0, core::sync::atomic::Ordering::Relaxed);
        }
    }

    /// Tells the command a native kernel's name, which may be empty, and where its code is.
    pub(crate) fn announce_kernel(&self, kernel: KernelObject, address: u64, name: &[u8]) {
        if let Some(recorder) = &self.recorder {
            // The kernel may be in a library that has only just been loaded.
            recorder.send_modules();
            recorder.name(kernel.0, address, name);
        }
    }
}
