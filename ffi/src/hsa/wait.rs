//! Waiting for signals.
//!
//! Programs take the return of HSA's waits for completion, so those do not end when a signal's work
//! has failed: one with a timeout goes on, and one with none aborts the process rather than hang.
//! Only `aqlite_signal_wait` ends with the cause.

use super::handles::Kind;
use super::signal::{as_handles, check_consumers};
use crate::boundary::instance::{Guard, require_running};
use crate::boundary::{last_error, stop_exceptions};
use crate::prelude::*;
use aqlite_core::abi::{Condition, SignalHandle};
use aqlite_core::atomic::cold_path;
use aqlite_core::log::{self, Level, Text};
use aqlite_core::runtime::Runtime;
use aqlite_core::runtime::system::GroupId;
use aqlite_core::{Error, Signal, Until, Wait, wait_until};
use core::ffi::CStr;

/// How often an active wait looks before it takes a reference, which is a write to a line that other
/// signals share: a few microseconds.
const FIRST_LOOKS: u32 = 128;

/// A timeout of 292 years or more is none.
const FOREVER: u64 = i64::MAX as u64;

/// How long failed work may keep a wait with no timeout. In this time the program, which hears of
/// the fault through a callback or a query, may release the waiter or end in its own way.
const GRACE: Wait = Wait::nanoseconds(1_000_000_000);

/// Blocks until its second argument, which is a test of the awaited signals, gives true.
type Block<'a> = &'a dyn Fn(Wait, &mut dyn FnMut() -> bool) -> Result<(), Error>;

/// What one look at the awaited signals finds: that the wait is over, that failed work keeps it from
/// ever being over, or with `None` neither.
type Look<'a> = &'a mut dyn FnMut() -> Option<Result<(), Error>>;

/// Waits as HSA's calls do, until `look` is satisfied, the timeout passes or the runtime stops.
fn wait_or_abort(
    call: &CStr,
    timeout: u64,
    state: hsa_wait_state_t,
    block: Block<'_>,
    look: Look<'_>,
) {
    let wait = Wait::nanoseconds(timeout);
    let wait = if state == HSA_WAIT_STATE_ACTIVE { wait.active() } else { wait };
    // A shut-down wakes every waiter.
    let mut look = || if require_running().is_ok() { look() } else { Some(Ok(())) };
    // A kernel's wait also ends when its dispatch is stopped.
    let is_stopped =
        |waited| matches!(waited, Err(Error::Cancelled | Error::Closed | Error::ShutDown));
    let cause: Error = loop {
        let mut waited =
            block(wait, &mut || look().is_some_and(|seen| seen.is_ok() || timeout >= FOREVER));
        let has_failed = timeout >= FOREVER && matches!(look(), Some(Err(_)));
        if has_failed && !is_stopped(waited) {
            waited = block(GRACE, &mut || !matches!(look(), Some(Err(_))));
        }
        match (look(), waited) {
            _ if timeout < FOREVER || is_stopped(waited) => return stop_exceptions(),
            (Some(Ok(())), _) => return stop_exceptions(),
            (Some(Err(cause)), _) if has_failed => break cause,
            (None, Err(cause)) if !has_failed => break cause,
            _ => {}
        }
    };
    let call = Text(call.to_bytes());
    log::write(Level::Error, format_args!("{call} has no timeout and would never return: {cause}"));
    crate::host::abort()
}

/// The value that satisfied a condition, unless the wait ended first.
fn wait_for(call: &CStr, until: &Until<'_>, timeout: u64, state: hsa_wait_state_t) -> Option<i64> {
    let mut satisfying: Option<i64> = until.test().and_then(Result::ok);
    if satisfying.is_none() {
        let block = |wait, ready: &mut dyn FnMut() -> bool| until.wait_on(wait, ready);
        wait_or_abort(call, timeout, state, &block, &mut || {
            let seen = satisfying.map(Ok).or_else(|| until.test())?;
            Some(seen.map(|value| satisfying = Some(value)))
        });
    }
    satisfying
}

/// Why a wait has ended with no condition satisfied.
fn unsatisfied() -> Failure {
    require_running().err().unwrap_or(Error::Timeout.into())
}

#[inline(always)]
fn peeker<'r>(runtime: &'r Runtime) -> impl Fn(SignalHandle) -> Option<&'r Signal> {
    // SAFETY: waits ring no doorbell.
    unsafe { runtime.signal_peeker() }
}

/// Waits until the condition holds or `timeout_hint` nanoseconds have passed, and returns the last
/// value seen. An active wait never sleeps. With no such signal, or once the runtime has shut
/// down, it returns a value that does not satisfy the condition. With no timeout, if the work that
/// was to complete the signal has failed, it logs the cause and aborts the process.
#[export(waits, relaxed, scacquire, acquire)]
fn hsa_signal_wait(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    compare_value: hsa_signal_value_t,
    timeout_hint: u64,
    wait_state_hint: hsa_wait_state_t,
    _order: Order,
) -> hsa_signal_value_t {
    wait_for_one(signal, condition, compare_value, timeout_hint, wait_state_hint)
}

#[inline(never)]
extern "C" fn wait_for_one(
    handle: hsa_signal_t,
    condition: hsa_signal_condition_t,
    operand: i64,
    timeout: u64,
    state: hsa_wait_state_t,
) -> i64 {
    let seen = Guard::during(|system| {
        let (runtime, handle) = (system.runtime(), SignalHandle(handle.handle));
        let Some(signal) = peeker(runtime)(handle) else { return Ok(None) };
        let Some(condition) = Condition::from_number(condition) else { return Ok(None) };
        let mut looks =
            if state == HSA_WAIT_STATE_ACTIVE && timeout > 10_000 { FIRST_LOOKS } else { 0 };
        let mut value = signal.load(Order::Acquire);
        while !condition.holds(value, operand) && timeout != 0 {
            if looks == 0 {
                return Ok(Some(sleep_on_one(
                    runtime,
                    &signal.until(condition, operand),
                    timeout,
                    state,
                )));
            }
            looks -= 1;
            core::hint::spin_loop();
            value = signal.load(Order::Acquire);
        }
        // In poll mode, a wait that only looks still moves the work on.
        if timeout == 0 && runtime.config().poll_mode && require_running().is_ok() {
            runtime.poll();
            stop_exceptions();
        }
        Ok(Some(value))
    });
    match (seen, condition) {
        (Ok(Some(value)), _) => value,
        (_, HSA_SIGNAL_CONDITION_EQ) if operand == 0 => 1,
        (_, HSA_SIGNAL_CONDITION_EQ | HSA_SIGNAL_CONDITION_GTE) => operand.wrapping_sub(1),
        _ => operand,
    }
}

/// Returns the value that satisfied the condition, or else the last one.
#[inline(never)]
fn sleep_on_one(
    runtime: &Runtime,
    until: &Until<'_>,
    timeout: u64,
    state: hsa_wait_state_t,
) -> i64 {
    let held = runtime.hold_signal(until.signal.handle());
    let satisfying =
        held.as_ref().and_then(|_| wait_for(c"hsa_signal_wait", until, timeout, state));
    satisfying.unwrap_or_else(|| until.signal.load(Order::Acquire))
}

/// Waits until the condition holds, and gives the value in `seen`, which may be null. After
/// `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. If the packet that was to
/// complete the signal never will, it ends with the status of that queue's fault.
#[export(waits)]
fn aqlite_signal_wait(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    compare_value: hsa_signal_value_t,
    timeout: u64,
    seen: Out<hsa_signal_value_t>,
) -> hsa_status_t {
    let (signal, condition) = (signal.get(system)?, known(Condition::from_number(condition))?);
    seen.set_if_wanted(signal.wait(condition, compare_value, Wait::nanoseconds(timeout))?);
    Ok(())
}

/// Signals, each with a condition and its operand.
struct Awaited<'a> {
    signals: &'a [SignalHandle],
    conditions: &'a [hsa_signal_condition_t],
    operands: &'a [i64],
    /// AMD's waits pass over a null or stale signal, where a group's wait fails.
    ignores_invalid: bool,
}

const UNKNOWN_CONDITION: Failure = invalid(c"a condition is unknown");

impl<'a> Awaited<'a> {
    #[names_arguments]
    #[inline(always)]
    fn listed(
        signal_count: u32,
        signals: &'a In<hsa_signal_t>,
        conds: &'a In<u32>,
        values: &'a In<i64>,
    ) -> Result<Self, Failure> {
        let count = signal_count as usize;
        let signals = as_handles(signals.slice(count)?);
        Ok(Self {
            signals,
            conditions: conds.slice(count)?,
            operands: values.slice(count)?,
            ignores_invalid: true,
        })
    }

    /// What is awaited of one signal, if it exists and its condition is known.
    fn until<'r>(&self, runtime: &'r Runtime, position: usize) -> Option<Until<'r>> {
        let signal = peeker(runtime)(*self.signals.get(position)?)?;
        let condition = Condition::from_number(*self.conditions.get(position)?)?;
        Some(signal.until(condition, *self.operands.get(position)?))
    }

    /// The position and value of the first signal that satisfies its condition, if one does.
    #[inline(never)]
    fn first_satisfied(&self, runtime: &Runtime) -> Result<Option<(usize, i64)>, Failure> {
        let Self { signals, conditions, operands, .. } = *self;
        let peek = peeker(runtime);
        // Not an iterator chain, which is not inlined when optimising for least size.
        let (count, mut position) = (signals.len().min(conditions.len()).min(operands.len()), 0);
        while position < count {
            let Some(signal) = peek(signals[position]) else {
                cold_path();
                require(self.ignores_invalid, HSA_STATUS_ERROR_INVALID_SIGNAL)?;
                position += 1;
                continue;
            };
            let (value, operand) = (signal.load(Order::Acquire), operands[position]);
            let condition = conditions[position];
            // Most waits are for a count that has yet to fall.
            if (value <= operand)
                | !matches!(condition, HSA_SIGNAL_CONDITION_EQ | HSA_SIGNAL_CONDITION_LT)
            {
                cold_path();
                if Condition::from_number(condition).ok_or(UNKNOWN_CONDITION)?.holds(value, operand)
                {
                    return Ok(Some((position, value)));
                }
            }
            position += 1;
        }
        Ok(None)
    }

    /// Why one of the signals will never satisfy its condition, if none of them will.
    fn all_failed(&self, runtime: &Runtime) -> Option<Error> {
        let mut awaited =
            (0..self.signals.len()).filter_map(|position| self.until(runtime, position));
        awaited.try_fold(None, |_, until| until.test()?.err().map(Some))?
    }

    /// Waits for each signal in turn, so that many completions cost linear time.
    fn wait_for_all(&self, timeout: u64, state: hsa_wait_state_t, seen: Out<i64>) -> hsa_status_t {
        let system = Guard::new()?;
        let runtime = system.runtime();
        require(
            self.conditions.iter().all(|&number| Condition::from_number(number).is_some()),
            UNKNOWN_CONDITION,
        )?;
        let start = Runtime::now();
        for position in 0..self.signals.len() {
            let left = if timeout < FOREVER {
                timeout.saturating_sub(Runtime::now() - start)
            } else {
                timeout
            };
            let value = match self.until(runtime, position) {
                Some(until) => wait_for(c"hsa_amd_signal_wait_all", &until, left, state),
                None => Some(0),
            };
            seen.offset(position).set_if_wanted(value.ok_or_else(unsatisfied)?);
        }
        Ok(())
    }

    #[inline(always)]
    fn wait_for_any(
        &self,
        call: &CStr,
        timeout: u64,
        state: hsa_wait_state_t,
    ) -> Result<(usize, i64), Failure> {
        Guard::during(
            #[inline(always)]
            |system| match self.first_satisfied(system.runtime())? {
                Some(found) => Ok(found),
                None => self.sleep_on_any(system.runtime(), call, timeout, state),
            },
        )
    }

    #[inline(never)]
    fn sleep_on_any(
        &self,
        runtime: &Runtime,
        call: &CStr,
        timeout: u64,
        state: hsa_wait_state_t,
    ) -> Result<(usize, i64), Failure> {
        let watched = self.signals.iter().filter_map(|&handle| peeker(runtime)(handle));
        ensure(watched.clone().next().is_some(), c"signals: none is a signal")?;
        let block =
            |wait, ready: &mut dyn FnMut() -> bool| wait_until(watched.clone(), wait, ready);
        let mut outcome: Result<Option<(usize, i64)>, Failure> = Ok(None);
        wait_or_abort(call, timeout, state, &block, &mut || {
            if outcome == Ok(None) {
                outcome = self.first_satisfied(runtime);
            }
            match outcome {
                Ok(None) => self.all_failed(runtime).map(Err),
                _ => Some(Ok(())),
            }
        });
        outcome?.ok_or_else(unsatisfied)
    }
}

/// The result of one of AMD's waits, which return a number and no status.
fn number_or_none(call: &'static CStr, outcome: Result<usize, Failure>) -> u32 {
    outcome
        .inspect_err(|&failure| last_error::record(call.as_ptr(), failure))
        .map_or(u32::MAX, |number| number as u32)
}

/// Waits until any condition holds. Returns the first such one's index, and gives its value in
/// `satisfying_value`, which may be null. A timeout or a bad argument returns `UINT32_MAX`. Null
/// and stale signals are passed over. With no timeout, it aborts as `hsa_signal_wait` does once the
/// work of every signal has failed.
#[export(waits)]
fn hsa_amd_signal_wait_any(
    signal_count: u32,
    signals: InOut<hsa_signal_t>,
    conds: InOut<hsa_signal_condition_t>,
    values: InOut<hsa_signal_value_t>,
    timeout_hint: u64,
    wait_hint: hsa_wait_state_t,
    satisfying_value: Out<hsa_signal_value_t>,
) -> u32 {
    const CALL: &CStr = c"hsa_amd_signal_wait_any";
    let found = Awaited::listed(signal_count, &signals, &conds, &values).and_then(|awaited| {
        let (position, value) = awaited.wait_for_any(CALL, timeout_hint, wait_hint)?;
        satisfying_value.set_if_wanted(value);
        Ok(position)
    });
    number_or_none(CALL, found)
}

/// Waits until each condition has been seen to hold, in order, and returns 0. It gives the values in
/// `satisfying_values`, which may be null; a null or stale signal counts as satisfied by 0. A timeout
/// or a bad argument returns `UINT32_MAX`. With no timeout, it aborts as `hsa_signal_wait` does.
#[export(waits)]
fn hsa_amd_signal_wait_all(
    signal_count: u32,
    signals: InOut<hsa_signal_t>,
    conds: InOut<hsa_signal_condition_t>,
    values: InOut<hsa_signal_value_t>,
    timeout_hint: u64,
    wait_hint: hsa_wait_state_t,
    satisfying_values: Out<hsa_signal_value_t>,
) -> u32 {
    let waited = Awaited::listed(signal_count, &signals, &conds, &values)
        .and_then(|awaited| awaited.wait_for_all(timeout_hint, wait_hint, satisfying_values));
    number_or_none(c"hsa_amd_signal_wait_all", waited.map(|()| 0))
}

impl hsa_signal_group_t {
    fn id(self) -> GroupId {
        GroupId(Kind::SignalGroup.decode(self.handle))
    }
}

/// Makes a list of signals to wait on together.
#[export(locks)]
fn hsa_signal_group_create(
    signals: List<hsa_signal_t>,
    consumers: List<hsa_agent_t>,
    signal_group: Out<hsa_signal_group_t>,
) -> hsa_status_t {
    signal_group.check()?;
    ensure(!signals.is_empty(), c"num_signals: a group needs a signal")?;
    ensure(!consumers.is_empty(), c"num_consumers: a group needs a consumer")?;
    let signals = as_handles(signals.get()?);
    check_consumers(system, consumers)?;
    let GroupId(key) = system.create_group(signals)?;
    signal_group.set(hsa_signal_group_t { handle: Kind::SignalGroup.encode(key) })
}

/// Destroys a group, and leaves its signals alone.
#[export(locks)]
fn hsa_signal_group_destroy(signal_group: hsa_signal_group_t) -> hsa_status_t {
    system.destroy_group(signal_group.id()).or(Err(HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP))
}

/// Waits until any signal of a group satisfies its condition, and gives that signal and its value.
/// It aborts as `hsa_signal_wait` does once the work of every signal has failed.
#[export(waits, relaxed, scacquire)]
fn hsa_signal_group_wait_any(
    signal_group: hsa_signal_group_t,
    conditions: In<hsa_signal_condition_t>,
    compare_values: In<hsa_signal_value_t>,
    wait_state_hint: hsa_wait_state_t,
    signal: Out<hsa_signal_t>,
    value: Out<hsa_signal_value_t>,
    _order: Order,
) -> hsa_status_t {
    signal.check()?;
    value.check()?;
    let wait = |signals: &[SignalHandle]| {
        let conditions = blame(conditions.slice(signals.len()), c"conditions")?;
        let operands = blame(compare_values.slice(signals.len()), c"compare_values")?;
        let awaited = Awaited { signals, conditions, operands, ignores_invalid: false };
        let (position, seen) =
            awaited.wait_for_any(c"hsa_signal_group_wait_any", FOREVER, wait_state_hint)?;
        signal.set(hsa_signal_t { handle: known(signals.get(position))?.0 }).and(value.set(seen))
    };
    system.with_group(signal_group.id(), wait).or(Err(HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP))?
}
