//! Waiting for signals.
//!
//! Programs take the return of HSA's waits for completion, so those go on when a signal's work has
//! failed. Only `aqlite_signal_wait` ends with the cause.

use super::handles::salted;
use super::instance::generation;
use super::signal::{as_handles, check_consumers};
use crate::prelude::*;
use aqlite_core::abi::{Condition, SignalHandle};
use aqlite_core::atomic::cold_path;
use aqlite_core::{Signal, Wait, wait_until};
use aqlite_os_linux::Runtime;
use aqlite_os_linux::system::GroupId;

/// How often an active wait looks before it takes a reference, which is a write that all threads
/// share: a few microseconds.
const FIRST_LOOKS: u32 = 128;

fn how_long(timeout: u64, state: hsa_wait_state_t) -> Wait {
    let wait = Wait::nanoseconds(timeout);
    if state == HSA_WAIT_STATE_ACTIVE { wait.active() } else { wait }
}

#[inline(always)]
fn peek(runtime: &Runtime, handle: SignalHandle) -> Option<&Signal> {
    // SAFETY: waits ring no doorbell.
    unsafe { runtime.peek_signal(handle) }
}

/// Waits until the condition holds or `timeout_hint` nanoseconds have passed, and returns the last
/// value seen. An active wait never sleeps. With no such signal, or once the runtime has shut
/// down, it returns a value that does not satisfy the condition.
#[export(relaxed, scacquire, acquire)]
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
    let signal =
        system().ok().and_then(|system| peek(system.runtime(), SignalHandle(handle.handle)));
    let Some((signal, condition)) = signal.zip(Condition::from_number(condition)) else {
        let holds_for_itself =
            matches!(condition, HSA_SIGNAL_CONDITION_EQ | HSA_SIGNAL_CONDITION_GTE);
        return match operand {
            0 if condition == HSA_SIGNAL_CONDITION_EQ => 1,
            _ => operand.wrapping_sub(holds_for_itself.into()),
        };
    };
    let mut looks =
        if state == HSA_WAIT_STATE_ACTIVE && timeout > 10_000 { FIRST_LOOKS } else { 0 };
    let mut value = signal.load(Order::Acquire);
    while !condition.holds(value, operand) && timeout != 0 {
        if looks == 0 {
            return sleep_on_one(handle, condition, operand, timeout, state).unwrap_or(value);
        }
        looks -= 1;
        core::hint::spin_loop();
        value = signal.load(Order::Acquire);
    }
    if timeout == 0 {
        _ = system().map(|system| system.runtime().poll());
    }
    value
}

#[inline(never)]
fn sleep_on_one(
    signal: hsa_signal_t,
    condition: Condition,
    operand: i64,
    timeout: u64,
    state: hsa_wait_state_t,
) -> Option<i64> {
    let (started, signal, mut value) = (generation(), signal.get().ok()?, None);
    _ = signal.wait_on(how_long(timeout, state), &mut || {
        condition.holds(*value.insert(signal.load(Order::Acquire)), operand) || has_stopped(started)
    });
    // This is how a soft queue's consumer waits when it does not mind a little latency.
    let is_consumer = (condition, state) == (Condition::AtLeast, HSA_WAIT_STATE_BLOCKED);
    value.map(
        |value| {
            if is_consumer && value >= operand { signal.wait_out_burst(value) } else { value }
        },
    )
}

/// Whether the runtime has shut down since `generation()` was `started`. That wakes every waiter.
fn has_stopped(started: u32) -> bool {
    system().is_err() || generation() != started
}

/// Waits until the condition holds, and gives the value in `seen`, which may be null. After
/// `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. If the packet that was to
/// complete the signal never will, it ends with the status of that queue's fault.
#[export]
fn aqlite_signal_wait(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    compare_value: hsa_signal_value_t,
    timeout: u64,
    seen: Out<hsa_signal_value_t>,
) -> hsa_status_t {
    let (signal, condition) = (signal.get()?, non_null(Condition::from_number(condition))?);
    seen.set_if_wanted(signal.wait(condition, compare_value, Wait::nanoseconds(timeout))?);
    Ok(())
}

/// The position and value of the first signal that satisfies its condition, if one does.
#[inline(never)]
fn first_satisfied(
    runtime: &Runtime,
    signals: &[SignalHandle],
    conditions: &[u32],
    operands: &[i64],
) -> Result<Option<(usize, i64)>, Failure> {
    // SAFETY: waits ring no doorbell.
    let peek = unsafe { runtime.signal_peeker() };
    // Not an iterator chain, which is not inlined when optimising for least size.
    let (count, mut position) = (signals.len().min(conditions.len()).min(operands.len()), 0);
    while position < count {
        let Some(signal) = peek(signals[position]) else {
            cold_path();
            return Err(HSA_STATUS_ERROR_INVALID_SIGNAL);
        };
        let (value, operand) = (signal.load(Order::Acquire), operands[position]);
        let condition = conditions[position];
        // Most waits are for a count that has yet to fall.
        if (value <= operand)
            | !matches!(condition, HSA_SIGNAL_CONDITION_EQ | HSA_SIGNAL_CONDITION_LT)
        {
            cold_path();
            if non_null(Condition::from_number(condition))?.holds(value, operand) {
                return Ok(Some((position, value)));
            }
        }
        position += 1;
    }
    Ok(None)
}

fn wait_for_any(
    signals: &[SignalHandle],
    conditions: In<u32>,
    operands: In<i64>,
    wait: Wait,
) -> Result<(usize, i64), Failure> {
    let runtime = system()?.runtime();
    let (conditions, operands) = (conditions.slice(signals.len())?, operands.slice(signals.len())?);
    if let Some(found) = first_satisfied(runtime, signals, conditions, operands)? {
        return Ok(found);
    }
    // This reference keeps every signal's memory through a shut-down.
    let _first = hsa_signal_t { handle: non_null(signals.first())?.0 }.get()?;
    let mut outcome = Ok(None);
    wait_until(signals.iter().filter_map(|&handle| peek(runtime, handle)), wait, || {
        outcome = system().and_then(|_| first_satisfied(runtime, signals, conditions, operands));
        outcome != Ok(None)
    })?;
    outcome?.ok_or(HSA_STATUS_ERROR_RESOURCE_BUSY)
}

/// Waits until any condition holds. Returns the first such one's index, and gives its value in
/// `satisfying_value`, which may be null. A timeout or a bad argument returns `UINT32_MAX`.
#[export]
fn hsa_amd_signal_wait_any(
    signal_count: u32,
    signals: Out<hsa_signal_t>,
    conds: Out<hsa_signal_condition_t>,
    values: Out<hsa_signal_value_t>,
    timeout_hint: u64,
    wait_hint: hsa_wait_state_t,
    satisfying_value: Out<hsa_signal_value_t>,
) -> u32 {
    let wait = how_long(timeout_hint, wait_hint);
    let wait = |signals| wait_for_any(as_handles(signals), conds.input(), values.input(), wait);
    let Ok((position, value)) = signals.input().slice(signal_count as usize).and_then(wait) else {
        return u32::MAX;
    };
    satisfying_value.set_if_wanted(value);
    position as u32
}

/// Makes a list of signals to wait on together.
#[export]
fn hsa_signal_group_create(
    num_signals: u32,
    signals: In<hsa_signal_t>,
    num_consumers: u32,
    consumers: In<hsa_agent_t>,
    signal_group: Out<hsa_signal_group_t>,
) -> hsa_status_t {
    let system = system()?;
    valid(num_consumers != 0 && !signal_group.is_null())?;
    let signals = as_handles(signals.slice(num_signals as usize)?);
    check_consumers(num_consumers, consumers)?;
    signal_group.set(hsa_signal_group_t { handle: salted(system.create_group(signals)?.0) })
}

/// Destroys a group, and leaves its signals alone.
#[export]
fn hsa_signal_group_destroy(signal_group: hsa_signal_group_t) -> hsa_status_t {
    system()?
        .destroy_group(GroupId(salted(signal_group.handle)))
        .or(Err(HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP))
}

/// Waits until any signal of a group satisfies its condition, and gives that signal and its value.
#[export(relaxed, scacquire)]
fn hsa_signal_group_wait_any(
    signal_group: hsa_signal_group_t,
    conditions: In<hsa_signal_condition_t>,
    compare_values: In<hsa_signal_value_t>,
    wait_state_hint: hsa_wait_state_t,
    signal: Out<hsa_signal_t>,
    value: Out<hsa_signal_value_t>,
    _order: Order,
) -> hsa_status_t {
    let wait = |members: &[SignalHandle]| {
        signal.check().and(value.check())?;
        let (position, seen) =
            wait_for_any(members, conditions, compare_values, how_long(u64::MAX, wait_state_hint))?;
        signal.set(hsa_signal_t { handle: non_null(members.get(position))?.0 }).and(value.set(seen))
    };
    system()?
        .with_group(GroupId(salted(signal_group.handle)), wait)
        .unwrap_or(Err(HSA_STATUS_ERROR_INVALID_SIGNAL_GROUP))
}
