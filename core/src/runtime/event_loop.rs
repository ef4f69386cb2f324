//! Poll mode inside the program's own event loop: a hook that says when a poll is next due.
//!
//! After a poll that finds nothing, each service gets ready to be woken, the hook is given the time
//! of the next look, and the state becomes `ASLEEP`. Whatever then brings work calls the hook.

use crate::atomic::{AtomicU32, Ordering::*};
use crate::host::Inline;
use crate::sync::without_unwinding;
use crate::{Deadline, Error, Result};

/// The naps between looks at things that wake nobody, which double.
const FIRST_NAP_NS: u64 = 20_000;
const LONGEST_NAP_NS: u64 = 8_000_000;

/// A poll is due, and the hook has been or will be told.
const DUE: u32 = 0;
const POLLING: u32 = 1;
const ASLEEP: u32 = 2;

/// How a service stands after a poll that found nothing. Later variants prevail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Idle {
    /// Whatever brings it work calls [`EventLoop::wake`].
    Asleep,
    /// It must look again now and then.
    Polled,
    /// It has work after all.
    Busy,
}

impl Idle {
    pub fn polled_if(is_polled: bool) -> Self {
        if is_polled { Self::Polled } else { Self::Asleep }
    }
}

pub type Hook = Inline<dyn Fn(Deadline) + Send + Sync>;

#[derive(Default)]
pub struct EventLoop {
    hook: spin::Once<Hook>,
    /// AcqRel throughout: a poll that takes `DUE` sees the work that it stands for.
    state: AtomicU32,
    /// The last nap. The lock is held by the one poll that may give the hook a later time.
    nap_ns: spin::mutex::SpinMutex<u64>,
}

impl EventLoop {
    pub fn set_hook(&self, hook: Hook) -> Result<()> {
        let mut hook = Some(hook);
        let set = self.hook.try_call_once(|| hook.take().ok_or(Error::AlreadyClaimed))?;
        hook.map_or(Ok(()), |_refused| Err(Error::AlreadyClaimed))?;
        without_unwinding(|| set(Deadline::NOW));
        Ok(())
    }

    /// Says that a poll has work to do. Takes no lock.
    #[inline]
    pub fn wake(&self) {
        if let Some(hook) = self.hook.get()
            && self.state.swap(DUE, AcqRel) == ASLEEP
        {
            without_unwinding(|| hook(Deadline::NOW));
        }
    }

    /// One poll by the program, which `work` does. Returns whether there was, or is, anything to do.
    pub fn poll(&self, work: impl Fn() -> bool, idle: impl Fn() -> Idle) -> bool {
        let Some(hook) = self.hook.get() else { return work() };
        // A poll inside another, or beside it, leaves the hook to that one.
        let Some(mut nap_ns) = self.nap_ns.try_lock() else { return work() };
        let was_asleep = self.state.swap(POLLING, AcqRel) == ASLEEP;
        let next = match if work() { Idle::Busy } else { idle() } {
            Idle::Asleep => Deadline::NEVER,
            Idle::Polled => {
                *nap_ns = (*nap_ns * 2).clamp(FIRST_NAP_NS, LONGEST_NAP_NS);
                Deadline(super::os::now() + *nap_ns)
            }
            Idle::Busy => {
                *nap_ns = 0;
                self.state.swap(DUE, AcqRel);
                if was_asleep {
                    without_unwinding(|| hook(Deadline::NOW));
                }
                return true;
            }
        };
        without_unwinding(|| hook(next));
        if self.state.compare_exchange(POLLING, ASLEEP, AcqRel, Relaxed).is_err() {
            without_unwinding(|| hook(Deadline::NOW));
        }
        false
    }
}
