//! A session's thread, which empties the buffer into the callback.

use super::session::{Session, SessionPin, Source};
use crate::sys::clock;
use crate::sys::thread::{self, Thread};
use aqlite_core::abi::{Condition, Sample};
use aqlite_core::sampling::SampleReader;
use aqlite_core::{Error, Order, Result, Wait};
use core::ffi::c_void;
use core::sync::atomic::Ordering::*;
use core::time::Duration;

const LEAST_LATENCY: Duration = Duration::from_millis(1);
/// How often, and how long, to wait for a sample that is half written. One that takes longer is
/// left for the next delivery.
const WRITER_NAPS: u32 = 10_000;
const WRITER_NAP_NS: u64 = 50_000;

/// One delivery. Samples that the callback does not take are offered again.
pub struct Samples<'a> {
    reader: &'a mut SampleReader<'static>,
    session: &'a Session,
    lost: u64,
}

impl Samples<'_> {
    /// How many samples the buffer had no room for since the last delivery.
    pub fn lost(&self) -> u64 {
        self.lost
    }
}

/// Timestamps are on the clock of [`Runtime::now`](crate::Runtime::now).
impl Iterator for Samples<'_> {
    type Item = Sample;

    fn next(&mut self) -> Option<Sample> {
        let sample = self.reader.pop()?;
        match &self.session.source {
            Source::Cpu(_) => Some(sample),
            #[cfg(feature = "kfd")]
            Source::Gpu(gpu) => Some(gpu.on_host_clock(sample)),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.reader.ready(), Some(self.reader.ready()))
    }
}

impl ExactSizeIterator for Samples<'_> {}

pub(super) fn spawn(session: &SessionPin) -> Result<Thread> {
    let shared = session.share();
    // SAFETY: the pin goes to the thread, or comes back here if there is none.
    unsafe {
        Thread::spawn(session.state.config.stack_bytes, thread_main, shared.cast_mut().cast())
            .inspect_err(|_| drop(SessionPin::from_shared(shared)))
    }
}

extern "C" fn thread_main(session: *mut c_void) -> *mut c_void {
    thread::take_name(c"aqlite-sampler");
    // SAFETY: `spawn` shared it for this thread.
    let session = unsafe { SessionPin::from_shared(session.cast()) };
    session.thread_id.store(thread::current_id(), Relaxed);
    let (state, due) = (session.state, session.due.get());
    let mut reader = SampleReader::new(session.buffer);
    let (mut timed_out, mut deadline): (bool, Option<Wait>) = (false, None);
    loop {
        // Acquire: pairs with `wake`. A later wake finds the signal at 1 again.
        due.swap(1, Order::AcqRel);
        // Acquire, twice: pairs with `end` and `flush`.
        let (last, asked) =
            (session.stopped_for_good.load(Acquire), session.flushes_asked.load(Acquire));
        let is_full = session.buffer.waiting() >= u64::from(session.buffer.watermark());
        if last || timed_out || is_full || asked != session.flushes_done.load(Relaxed) {
            deadline = None;
            deliver(&session, &mut reader);
            *session.counts.lock(state.platform) = reader.counts();
            // Release: pairs with `flush`.
            session.flushes_done.store(if last { u64::MAX } else { asked }, Release);
            session.flushed.unpark(state.hub);
        }
        if last {
            session.thread_id.store(0, Relaxed);
            return core::ptr::null_mut();
        }
        if session.running.load(Relaxed) || session.buffer.waiting() > 0 {
            deadline.get_or_insert_with(|| {
                Wait::from(session.options.latency.max(LEAST_LATENCY)).fixed(state.platform)
            });
        }
        match due.wait(Condition::Equal, 0, deadline.unwrap_or(Wait::FOREVER)) {
            // The runtime is shutting down, and is about to end the session.
            Err(cause) if cause != Error::Timeout => clock::nap(WRITER_NAP_NS),
            outcome => timed_out = outcome.is_err(),
        }
    }
}

/// Offers what the callback left last time, and then all that has come since. It goes on for as
/// long as the callback takes some.
fn deliver(session: &Session, reader: &mut SampleReader<'static>) {
    for _ in 0..=u32::from(reader.ready() > 0) {
        for _ in 0..WRITER_NAPS {
            if reader.collect().is_ok() {
                break;
            }
            clock::nap(WRITER_NAP_NS);
        }
        loop {
            let (offered, lost) = (reader.ready(), reader.take_lost());
            if offered == 0 && lost == 0 {
                break;
            }
            // A callback that has ended its own session is not called again.
            if session.ended_by_callback.load(Relaxed) {
                return;
            }
            // SAFETY: only this thread calls it, and the pin keeps it.
            unsafe { (*session.callback.as_ptr())(&mut Samples { reader, session, lost }) };
            if offered > 0 && reader.ready() == offered {
                return;
            }
        }
    }
}
