//! Events and user events.

use super::{aqlite_event_t, limit};
use crate::prelude::*;
use aqlite_core::runtime::Wait;
use aqlite_core::runtime::stream::{EventView, Status};

c_enums! {
    /// How far a command has got.
    enum aqlite_event_state_t {
        /// Accepted, and still on the host.
        AQLITE_EVENT_QUEUED = 0,
        /// In the agent's queue.
        AQLITE_EVENT_SUBMITTED = 1,
        AQLITE_EVENT_RUNNING = 2,
        AQLITE_EVENT_COMPLETE = 3,
        /// It failed, or did not run. `aqlite_event_wait` gives the cause.
        AQLITE_EVENT_FAILED = 4,
        /// It has ended, and its record has been reused. `aqlite_event_wait` still gives how.
        AQLITE_EVENT_RECYCLED = 5,
    }
}

impl aqlite_event_t {
    fn get(self, system: &System) -> Result<EventView<'_>, Failure> {
        Ok(system.runtime().event(self.into())?)
    }
}

/// Waits for a command to end, and gives how it did. After `timeout` nanoseconds it ends with
/// `HSA_STATUS_ERROR_RESOURCE_BUSY`. A success is known for ever, and a failure at least until its
/// stream has had `max_stream_commands` more failures.
#[export(waits)]
fn aqlite_event_wait(event: aqlite_event_t, timeout: u64) -> hsa_status_t {
    Ok(event.get(system)?.wait(limit(timeout))?)
}

/// Gives how far a command has got.
#[export(locks)]
fn aqlite_event_query(event: aqlite_event_t, state: Out<aqlite_event_state_t>) -> hsa_status_t {
    state.set(match event.get(system)?.status()? {
        Status::Queued => AQLITE_EVENT_QUEUED,
        Status::Submitted => AQLITE_EVENT_SUBMITTED,
        Status::Running => AQLITE_EVENT_RUNNING,
        Status::Complete => AQLITE_EVENT_COMPLETE,
        Status::Recycled => AQLITE_EVENT_RECYCLED,
        _ => AQLITE_EVENT_FAILED,
    })
}

/// Gives when a command of a profiling stream started and ended, in nanoseconds of
/// `CLOCK_MONOTONIC`. It fails for one that has not completed or has been recycled.
#[export(locks)]
fn aqlite_event_timestamps(event: aqlite_event_t, start: Out<u64>, end: Out<u64>) -> hsa_status_t {
    let times = event.get(system)?.timestamps()?;
    start.set(times.start).and(end.set(times.end))
}

/// Told how a command ended.
pub type aqlite_event_callback_t = fn(status: CStatus);

#[names_arguments]
fn on_complete(
    system: &System,
    event: aqlite_event_t,
    callback: Callback<aqlite_event_callback_t>,
    wait: Wait,
) -> hsa_status_t {
    let (view, callback) = (event.get(system)?, callback.get()?);
    Ok(view.on_complete_within(wait, move |outcome| callback(c_status(outcome)))?)
}

/// Has the stream's thread call `callback` once the command has ended. Later commands go on. This
/// waits for room if the stream has `max_stream_callbacks` pending, and fails with
/// `HSA_STATUS_ERROR_OUT_OF_RESOURCES` if the thread cannot start.
#[export(waits)]
fn aqlite_event_on_complete(
    event: aqlite_event_t,
    callback: Callback<aqlite_event_callback_t>,
) -> hsa_status_t {
    on_complete(system, event, callback, Wait::FOREVER)
}

/// The same, but a full stream answers `HSA_STATUS_ERROR_RESOURCE_BUSY` instead of waiting for room.
#[export(locks)]
fn aqlite_event_try_on_complete(
    event: aqlite_event_t,
    callback: Callback<aqlite_event_callback_t>,
) -> hsa_status_t {
    on_complete(system, event, callback, Wait::NONE)
}

/// Ends a user event, which is a signal that starts at 1. Success lets its dependants run; any
/// other status fails them.
#[export(locks)]
fn aqlite_user_event_set(signal: hsa_signal_t, status: CStatus) -> hsa_status_t {
    let signal = signal.get(system)?;
    match status {
        Ok(()) => signal.store(0, Order::Release),
        Err(code) => signal.fail(cause_of(code)),
    }
    Ok(())
}
