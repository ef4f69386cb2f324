//! What a stream shows to `aqlite trace` and `aqlite dump`.

use super::Transfer;
use super::slot::Slot;
use crate::Signal;
use crate::atomic::Ordering::Relaxed;
use crate::runtime::context::{self, Role};
use crate::runtime::trace::{Kind, Recorder, StreamRow};
use core::ptr;

impl Slot {
    /// Lists a stream that has just been opened.
    pub(super) fn announce(&self) {
        let (probe, open) = (&self.streams.cpu.probe, self.open());
        if let Some(recorder) = &probe.recorder {
            recorder.stream_closure.store(open.builtins.closure.0, Relaxed);
            recorder.stream_transfer.store(open.builtins.transfer.0, Relaxed);
        }
        let ([stream, state, layout], queue) = (self.core().addresses(), open.queue.entry.index);
        let signal_writer = super::value::write_signal as *const () as u64;
        let row = StreamRow { stream, state, layout, queue: queue.into(), signal_writer };
        probe.listing.set_stream(self.index, row);
    }

    /// Takes a stream that is ending off the list.
    pub(super) fn withdraw(&self) {
        self.streams.cpu.probe.listing.set_stream(self.index, StreamRow::default());
    }

    /// If the stream is traced, returns the recorder, the queue's id and that of the call in `frame`.
    fn begin_call(&self, name: &'static str, frame: usize) -> Option<(&Recorder, u64, u64)> {
        let recorder = self.streams.cpu.probe.tracer()?;
        // No packet's id is this high, and no other call under way has this frame.
        let (queue, id) = (self.open().queue.core().id(), !(frame as u64));
        recorder.begin_host_call(queue, id, name);
        Some((recorder, queue, id))
    }

    /// Says that the barrier which waits for `done` stands for a copy engine's `transfer`.
    pub(super) fn trace_transfer(&self, transfer: &Transfer, done: &Signal) {
        if let Some(recorder) = self.streams.cpu.probe.tracer() {
            let queue = self.open().queue.core().id();
            recorder.transfer(Kind::Transfer, queue, done.handle().0, transfer.into(), [0; 2]);
        }
    }
}

/// Calls `function`. If a traced stream is making the call, the trace shows it under `name`.
#[inline]
pub(super) fn traced<R>(name: &'static str, function: impl FnOnce() -> R) -> R {
    let frame = context::find(|it| Some((it.role, it.object, ptr::from_ref(it).addr())));
    let call = frame.filter(|&(role, ..)| role == Role::Stream).and_then(|(_, slot, frame)| {
        // SAFETY: a stream's frame is about its slot, which stays open until after this call.
        unsafe { &*ptr::with_exposed_provenance::<Slot>(slot) }.begin_call(name, frame)
    });
    let result = function();
    call.inspect(|&(recorder, queue, id)| recorder.end_now(queue, id, None));
    result
}
