//! Signals.

use super::platform::{Hooks, abort, aqlite_platform_t, platform, require_platform};
use crate::prelude::*;
use aqlite_core::abi::{AmdSignal, Condition, SignalHandle};
use aqlite_core::atomic::{AtomicU32, Ordering::*};
use aqlite_core::{Error, Hub, Signal, Signals, Until, Wait, log};

/// AMD's kind for what is not a signal.
const FREE: u32 = 0;

static HUB: Hub = Hub::new(&Hooks);

/// The engine's outcome as a status. One copy serves every call.
#[inline(never)]
pub fn status_of(outcome: aqlite_core::Result<()>) -> hsa_status_t {
    Ok(outcome?)
}

/// Fills a platform's storage with free signals.
///
/// # Safety
/// The storage is given for good.
#[inline(always)]
pub unsafe fn prepare(platform: &aqlite_platform_t) -> hsa_status_t {
    const { assert!(size_of::<Signal>() == 128, "C's array has this stride") };
    let first = platform.signals;
    valid(!first.is_null() && first.is_aligned())?;
    for index in 0..platform.signal_count as usize {
        // SAFETY: the storage has this many, and nothing uses it yet.
        unsafe {
            first.add(index).write(const { Signal::new(&HUB, 0) });
            free(&*first.add(index));
        }
    }
    Ok(())
}

/// Every signal, in use or not. There are none before `aqlite_platform_init`.
fn signals() -> &'static [Signal] {
    // SAFETY: `prepare` has filled the storage.
    require_platform().map_or(&[], |()| unsafe {
        core::slice::from_raw_parts(platform().signals, platform().signal_count as usize)
    })
}

/// This side's handle for the signal that a packet names.
fn translate(handle: SignalHandle) -> SignalHandle {
    platform().translate_signal.map_or(handle, |translate| SignalHandle(translate(handle.0)))
}

/// The lower half of the signal's kind, which needs no lock on a 32-bit machine.
fn kind(signal: &Signal) -> &AtomicU32 {
    // SAFETY: it is within the little-endian field, which the engine itself never accesses.
    unsafe { &*(&raw const (*signal.abi()).kind).cast() }
}

pub fn free(signal: &Signal) {
    // Release: pairs with `create`.
    kind(signal).store(FREE, Release);
}

/// Searches on from the last signal taken, so that one just destroyed is reused last.
#[inline(always)]
pub fn create(value: i64) -> Result<&'static Signal, Failure> {
    take_free(value).ok_or_else(shortage)
}

#[inline(never)]
fn take_free(value: i64) -> Option<&'static Signal> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let (all, mut index) = (signals(), NEXT.load(Relaxed) as usize);
    for _ in 0..all.len() {
        index = if index + 1 < all.len() { index + 1 } else { 0 };
        let signal = all.get(index)?;
        // Acquire: pairs with `free`.
        if (kind(signal).compare_exchange(FREE, AmdSignal::USER as u32, Acquire, Relaxed)).is_ok() {
            NEXT.store(index as u32, Relaxed);
            signal.reset(value);
            return Some(signal);
        }
    }
    None
}

#[inline(never)]
fn shortage() -> Failure {
    require_platform().err().unwrap_or(HSA_STATUS_ERROR_OUT_OF_RESOURCES)
}

/// The signals that exist now, by the handles that packets hold.
pub struct LiveSignals;

impl Signals for LiveSignals {
    #[inline(never)]
    fn find(&self, handle: SignalHandle) -> Option<&Signal> {
        live(translate(handle))
    }
}

#[inline(never)]
fn live(handle: SignalHandle) -> Option<&'static Signal> {
    signals().find(handle).filter(|signal| kind(signal).load(Relaxed) != FREE)
}

#[inline(always)]
fn find(signal: hsa_signal_t) -> Result<&'static Signal, Failure> {
    live(SignalHandle(signal.handle)).ok_or(HSA_STATUS_ERROR_INVALID_SIGNAL)
}

#[export(locks, unguarded)]
fn hsa_signal_create(
    initial_value: hsa_signal_value_t,
    _num_consumers: u32,
    _consumers: In<hsa_agent_t>,
    signal: Out<hsa_signal_t>,
) -> hsa_status_t {
    signal.check()?;
    signal.set(hsa_signal_t { handle: create(initial_value)?.handle().0 })
}

#[export(locks, unguarded)]
fn hsa_signal_destroy(signal: hsa_signal_t) -> hsa_status_t {
    find(signal).map(free)
}

/// Wakes whatever waits on a signal. Call it from the interrupt of a device that has written the
/// value, or on a queue's doorbell when a device has published packets.
#[export(anywhere, unguarded)]
fn aqlite_signal_notify(signal: hsa_signal_t) -> hsa_status_t {
    find(signal).map(Signal::notify)
}

/// Declares that a device writes the signal and raises no interrupt. Waiters then look again after
/// sleeps of 20 microseconds to 8 milliseconds.
#[export(anywhere, unguarded)]
fn aqlite_signal_mark_polled(signal: hsa_signal_t) -> hsa_status_t {
    find(signal).map(Signal::mark_polled)
}

/// With no timeout it aborts if the signal's work has failed. Without a signal or a condition it
/// returns a value that does not satisfy the condition.
#[export(waits, relaxed, scacquire, acquire)]
fn hsa_signal_wait(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    compare_value: hsa_signal_value_t,
    timeout_hint: u64,
    wait_state_hint: hsa_wait_state_t,
    _order: Order,
) -> hsa_signal_value_t {
    wait_for_value(signal, condition, compare_value, timeout_hint, wait_state_hint)
}

#[inline(never)]
fn wait_for_value(
    signal: hsa_signal_t,
    condition: u32,
    operand: i64,
    timeout: u64,
    state: u32,
) -> i64 {
    let (Ok(signal), Some(condition)) = (find(signal), Condition::from_number(condition)) else {
        let holds_for_itself =
            matches!(condition, HSA_SIGNAL_CONDITION_EQ | HSA_SIGNAL_CONDITION_GTE);
        return operand.wrapping_sub(holds_for_itself.into());
    };
    let wait = Wait::nanoseconds(timeout);
    let wait = if state == HSA_WAIT_STATE_ACTIVE { wait.active() } else { wait };
    let (is_endless, mut value): (bool, i64) = (timeout >= i64::MAX as u64, 0);
    let outcome = watch(&signal.until(condition, operand), wait, is_endless, &mut value);
    match outcome {
        Ok(()) => value,
        Err(_) if !is_endless => signal.load(Order::Acquire),
        Err(cause) => {
            log!(Error, "hsa_signal_wait would never end, because its work has failed: {cause}");
            abort()
        }
    }
}

/// On success, leaves the satisfying value in `value`.
#[inline(never)]
fn watch(until: &Until<'_>, wait: Wait, heeds_failure: bool, value: &mut i64) -> Result<(), Error> {
    let mut outcome: Result<(), Error> = Err(Error::Timeout);
    let mut ready = || {
        match until.test() {
            Some(Ok(seen)) => (*value, outcome) = (seen, Ok(())),
            Some(Err(cause)) if heeds_failure => outcome = Err(cause),
            _ => return false,
        }
        true
    };
    if !ready() {
        _ = until.signal.wait_on(wait, &mut ready);
    }
    outcome
}

/// Waits until the condition holds, and gives the value in `seen`, which may be null. After
/// `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. If the packet that was to
/// complete the signal never will, it ends with the status of that queue's fault.
#[export(timed, unguarded)]
fn aqlite_signal_wait(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    compare_value: hsa_signal_value_t,
    timeout: u64,
    seen: Out<hsa_signal_value_t>,
) -> hsa_status_t {
    let (signal, condition) = (find(signal)?, non_null(Condition::from_number(condition))?);
    let mut value: i64 = 0;
    let until = signal.until(condition, compare_value);
    let outcome = watch(&until, Wait::nanoseconds(timeout), true, &mut value);
    status_of(outcome.map(|()| seen.set_if_wanted(value)))
}
