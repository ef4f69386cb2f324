//! Waiting on one signal or many. Waits see levels, not pulses, and acquire what they see.

use super::block::{POLL_NS, Spot};
use super::{Awaited, OWN_EPOCH, Order, Signal};
use crate::abi::Condition;
use crate::{Error, Result, Wait};
use core::ptr;

/// A signal, and what is awaited of it. [`Signal::until`] makes one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[repr(C)]
pub struct Until<'a> {
    /// The signal whose value is tested.
    pub signal: &'a Signal,
    /// How its value is compared.
    pub condition: Condition,
    /// What its value is compared with.
    pub operand: i64,
}

impl Until<'_> {
    /// The satisfying value, or else the signal's failure; `None` while there is neither.
    #[inline]
    pub fn test(&self) -> Option<Result<i64>> {
        let value = self.signal.load(Order::Acquire);
        if self.condition.holds(value, self.operand) {
            return Some(Ok(value));
        }
        let cause = self.signal.failure_of(value, self.condition, self.operand)?;
        if !cfg!(feature = "host") {
            return Some(Err(cause));
        }
        // A failed copy may have turned the value negative meanwhile.
        let value = self.signal.load(Order::Acquire);
        Some(if self.condition.holds(value, self.operand) { Ok(value) } else { Err(cause) })
    }

    /// As [`Signal::wait_on`], for a wait of the program's: the runtime may end it with an error.
    #[doc(hidden)]
    pub fn wait_on(&self, wait: Wait, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.signal.block(self.awaited(), wait, ready)
    }

    fn awaited(&self) -> Awaited {
        let holds = |value: i64| self.condition.holds(value, self.operand);
        match cfg!(feature = "host") && holds(0) && !holds(1) {
            true => Awaited::Completion(self.signal.handle()),
            false => Awaited::Signals,
        }
    }
}

impl Signal {
    /// Describes a wait, for [`wait_any`] and [`wait_all`].
    pub fn until(&self, condition: Condition, operand: i64) -> Until<'_> {
        Until { signal: self, condition, operand }
    }

    /// Waits until the value satisfies the condition, and returns that value.
    ///
    /// # Errors
    /// [`Error::Timeout`], or the cause if the work that it waits for has
    /// [failed](Signal::abandon). In a runtime, [`Error::WouldDeadlock`] if a kernel or a callback
    /// waits for work that it holds up, and the reason if the waiting kernel is being stopped.
    #[inline]
    pub fn wait(&self, condition: Condition, operand: i64, wait: impl Into<Wait>) -> Result<i64> {
        let until = self.until(condition, operand);
        until.test().unwrap_or_else(|| self.wait_slowly(&until, wait.into()))
    }

    /// Waits without limit for 0: for the packets that name this signal to complete.
    ///
    /// # Errors
    /// As for [`Signal::wait`], but never [`Error::Timeout`].
    pub fn wait_for_completion(&self) -> Result<()> {
        self.wait(Condition::Equal, 0, Wait::FOREVER).map(drop)
    }

    fn wait_slowly(&self, until: &Until<'_>, wait: Wait) -> Result<i64> {
        let mut outcome: Option<Result<i64>> = None;
        until.wait_on(wait, &mut || {
            outcome = until.test();
            outcome.is_some()
        })?;
        outcome.unwrap_or(Err(Error::Timeout))
    }

    /// Waits until `ready`, a test of this signal that the caller has just found false. Unlike
    /// [`Signal::wait`] it takes no notice of a failure unless `ready` does, and it ends only
    /// with that or the deadline.
    #[doc(hidden)]
    pub fn wait_on(&self, wait: Wait, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        self.block(Awaited::Internal, wait, ready)
    }

    fn block(&self, awaited: Awaited, wait: Wait, ready: &mut dyn FnMut() -> bool) -> Result<()> {
        let arm = || (!self.arm(OWN_EPOCH)).then_some(POLL_NS);
        let spot = Spot {
            epoch: &self.epoch,
            history: &self.history,
            breadth: 1,
            awaits_device: self.is_claimed(),
            awaited,
            arm: &arm,
            #[cfg(feature = "probe")]
            signal: &|index| (index == 0).then(|| self.handle()),
        };
        self.hub.block(wait, &spot, ready)
    }
}

/// Waits until `ready`, which may turn true only by a write to one of `signals`.
///
/// # Errors
/// [`Error::Timeout`], or [`Error::InvalidArgument`] if there is no signal or their hubs differ.
pub fn wait_until<'a>(
    signals: impl IntoIterator<Item = &'a Signal, IntoIter: Clone>,
    wait: impl Into<Wait>,
    mut ready: impl FnMut() -> bool,
) -> Result<()> {
    if ready() {
        return Ok(());
    }
    let signals = signals.into_iter();
    let (mut first, mut breadth): (Option<&Signal>, usize) = (None, 0);
    for signal in signals.clone() {
        if !ptr::eq(signal.hub, first.get_or_insert(signal).hub) {
            return Err(Error::InvalidArgument);
        }
        breadth += 1;
    }
    let first = first.ok_or(Error::InvalidArgument)?;
    let (epoch, bit) = first.hub.shared_epoch();
    let arm = || {
        let polled = signals.clone().filter(|signal| !signal.arm(bit)).count();
        (polled > 0).then_some(POLL_NS)
    };
    #[cfg(feature = "amdgpu")]
    let writers = super::pending::Writers::of(signals.clone());
    let spot = Spot {
        epoch,
        history: &first.history,
        breadth,
        #[cfg(feature = "amdgpu")]
        awaits_device: writers.expects_device(first),
        #[cfg(not(feature = "amdgpu"))]
        awaits_device: false,
        awaited: Awaited::Signals,
        arm: &arm,
        #[cfg(feature = "probe")]
        signal: &|index| signals.clone().nth(index).map(Signal::handle),
    };
    let outcome = first.hub.block(wait.into(), &spot, &mut ready);
    #[cfg(feature = "amdgpu")]
    if outcome.is_ok() {
        writers.learn(first, signals.clone());
    }
    outcome
}

/// Waits until any condition holds. Returns the first such one's position, and the value that
/// satisfied it.
///
/// # Errors
/// The cause of a signal's failure while no condition holds, or as for [`wait_until`].
pub fn wait_any<'a>(
    conditions: impl IntoIterator<Item = Until<'a>, IntoIter: Clone>,
    wait: impl Into<Wait>,
) -> Result<(usize, i64)> {
    let conditions = conditions.into_iter();
    let mut outcome: Result<(usize, i64)> = Err(Error::Timeout);
    wait_until(conditions.clone().map(|until| until.signal), wait, || {
        let mut failed = false;
        for (position, until) in conditions.clone().enumerate() {
            match until.test() {
                Some(Ok(value)) => {
                    outcome = Ok((position, value));
                    return true;
                }
                Some(Err(cause)) if !failed => (outcome, failed) = (Err(cause), true),
                _ => {}
            }
        }
        failed
    })?;
    outcome
}

/// Waits until each condition has been seen to hold, in order.
///
/// # Errors
/// [`Error::Timeout`], or the cause if any signal that is still awaited fails.
pub fn wait_all<'a>(
    conditions: impl IntoIterator<Item = Until<'a>, IntoIter: Clone>,
    wait: impl Into<Wait>,
) -> Result<()> {
    let mut rest = conditions.into_iter();
    let mut wait: Wait = wait.into();
    let mut failures_seen: Option<u32> = None;
    while let Some(until) = rest.next() {
        let hub = until.signal.hub;
        let mut outcome: Option<Result<i64>> = None;
        // Only one signal is watched at a time, so that many completions cost linear time.
        let mut ready = || {
            outcome = until.test();
            let failures = hub.failures();
            if outcome.is_none() && failures_seen.replace(failures) != Some(failures) {
                outcome = rest.clone().find_map(|later| later.test().filter(Result::is_err));
            }
            outcome.is_some()
        };
        if !ready() {
            let (epoch, bit) = hub.shared_epoch();
            let arm = || {
                hub.watch_failures(bit);
                (!until.signal.arm(bit)).then_some(POLL_NS)
            };
            wait = wait.fixed(hub.platform);
            let spot = Spot {
                epoch,
                history: &until.signal.history,
                breadth: 1,
                awaits_device: until.signal.is_claimed(),
                awaited: until.awaited(),
                arm: &arm,
                #[cfg(feature = "probe")]
                signal: &|index| (index == 0).then(|| until.signal.handle()),
            };
            hub.block(wait, &spot, &mut ready)?;
        }
        outcome.transpose()?;
    }
    Ok(())
}
