//! Emptying a session's buffer into its callback.

use super::session::{Session, Source};
use crate::abi::{Condition, Sample};
use crate::runtime::context::{self, Helper, Role};
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::{Part, Uncounted};
use crate::runtime::services::Run;
use crate::sampling::SampleReader;
use crate::sync::{SpinLock, poll_until, without_unwinding};
use crate::{Deadline, Error, Order, Result, Waiting};
use core::ffi::CStr;
use core::sync::atomic::Ordering::*;
use core::time::Duration;

const LEAST_LATENCY: Duration = Duration::from_millis(1);
/// How long to wait for a sample that is half written. One that takes longer is left for the next
/// delivery.
const WRITER_PATIENCE_NS: u64 = 500_000_000;
/// How long the callback of a session that is ending may wait for something.
const LAST_WAIT_NS: u64 = 1_000_000_000;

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

/// Timestamps are on the clock of [`Runtime::now`](crate::runtime::Runtime::now).
impl Iterator for Samples<'_> {
    type Item = Sample;

    fn next(&mut self) -> Option<Sample> {
        let sample = self.reader.pop()?;
        Some(Sample { timestamp: self.session.source.host_time(sample.timestamp), ..sample })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.reader.ready(), Some(self.reader.ready()))
    }
}

impl ExactSizeIterator for Samples<'_> {}

pub(super) type Callback = SpinLock<dyn FnMut(&mut Samples<'_>) + Send>;

/// What only the deliverer uses.
pub(super) struct Delivery {
    /// It borrows the source's buffer, with the lifetime erased, and lends only copies of samples.
    reader: SampleReader<'static>,
    callback: Uncounted<Callback>,
    /// When the latency of the waiting samples runs out.
    deadline: Deadline,
}

impl Delivery {
    /// # Safety
    /// The source and the callback stay in place for as long as the result is used.
    pub unsafe fn new(source: &dyn Source, callback: &Callback) -> Self {
        // SAFETY: the contract keeps both.
        let (source, callback) =
            unsafe { (&*core::ptr::from_ref(source), Uncounted::new(callback)) };
        Self { reader: SampleReader::new(source.buffer()), callback, deadline: Deadline::NEVER }
    }
}

impl Run for Part<Session> {
    const NAME: &'static CStr = c"aqlite-sampler";

    fn run(&self) {
        while self.flushes_done.load(Order::Relaxed) != i64::MAX {
            let deadline = self.delivery.lock(PLATFORM).deadline;
            // Any other cause is the runtime's shut-down, which is about to end the session.
            if self.due.wait(Condition::Equal, 0, deadline).is_err_and(|it| it != Error::Timeout) {
                poll_until(PLATFORM, || self.has_stopped_for_good.load(Relaxed));
            }
            self.deliver_if_due();
        }
    }
}

impl Session {
    /// Returns whether a delivery was due, and no other thread was making one.
    pub(super) fn deliver_if_due(&self) -> bool {
        let Some(mut delivery) = self.delivery.try_lock(PLATFORM) else { return false };
        let (flushes_done, buffer, now) = (&self.flushes_done, self.source.buffer(), os::now());
        // Acquire: pairs with `wake`. A later wake finds the signal at 1 again.
        self.due.swap(1, Order::AcqRel);
        // Acquire, twice: pairs with `end` and `flush`.
        let asked = match self.has_stopped_for_good.load(Acquire) {
            true => i64::MAX,
            false => self.flushes_asked.load(Acquire) as i64,
        };
        let is_due = asked != flushes_done.load(Order::Relaxed)
            || now >= delivery.deadline.0
            || buffer.waiting() >= u64::from(buffer.watermark());
        if is_due {
            let session = core::ptr::from_ref(self).expose_provenance();
            context::enter(Role::Sampling, session, Some(self), || self.deliver(&mut delivery));
            *self.counts.lock(PLATFORM) = delivery.reader.counts();
            delivery.deadline = Deadline::NEVER;
            flushes_done.store(asked, Order::Release);
        }
        if self.is_running.load(Relaxed) || buffer.waiting() > 0 {
            let latency = self.options.latency.max(LEAST_LATENCY);
            delivery.deadline = delivery.deadline.min(Deadline::after(os::now(), latency));
        }
        is_due
    }

    /// Offers what the callback left last time, and then all that has come since. It goes on for as
    /// long as the callback takes some.
    fn deliver(&self, Delivery { reader, callback, .. }: &mut Delivery) {
        for _ in 0..=u32::from(reader.ready() > 0) {
            let end = os::now() + WRITER_PATIENCE_NS;
            poll_until(PLATFORM, || reader.collect().is_ok() || os::now() > end);
            loop {
                let (offered, lost) = (reader.ready(), reader.take_lost());
                if offered == 0 && lost == 0 {
                    break;
                }
                if self.is_abandoned.load(Relaxed) {
                    return;
                }
                without_unwinding(|| callback.lock()(&mut Samples { reader, session: self, lost }));
                if offered > 0 && reader.ready() == offered {
                    return;
                }
            }
        }
    }
}

/// Ends a callback's wait that is keeping its session from ending.
impl Helper for Session {
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        let is_overdue = !waiting.has_deadline && waiting.waited_ns > LAST_WAIT_NS;
        if is_overdue && self.is_ending() { Err(Error::Cancelled) } else { Ok(Some(false)) }
    }
}
