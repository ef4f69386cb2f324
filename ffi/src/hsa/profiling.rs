//! Timestamps of dispatches and copies.

use super::queue::find_non_null;
use crate::prelude::*;

/// Turns timestamps on or off for a queue's packets that have not started.
#[export(locks)]
fn hsa_amd_profiling_set_profiler_enabled(queue: *mut hsa_queue_t, enable: c_int) -> hsa_status_t {
    find_non_null(system, queue).map(|queue| queue.set_profiling(enable != 0))
}

/// Turns timestamps on or off for later asynchronous copies.
#[export(locks)]
fn hsa_amd_profiling_async_copy_enable(enable: bool) -> hsa_status_t {
    system.time_transfers(enable);
    Ok(())
}

/// Gives the system timestamps of the packet that completed `signal`, or 0 if it was not timed.
#[export(locks)]
fn hsa_amd_profiling_get_dispatch_time(
    agent: hsa_agent_t,
    signal: hsa_signal_t,
    time: Out<hsa_amd_profiling_dispatch_time_t>,
) -> hsa_status_t {
    let (agent, ticks) = (agent.get(system)?, signal.get(system)?.timestamps());
    // The end first, so that both are converted along the same line.
    let [end, start] = ticks
        .map_or([0; 2], |ticks| [ticks.end, ticks.start].map(|ticks| agent.nanoseconds(ticks)));
    time.set(hsa_amd_profiling_dispatch_time_t { start, end })
}

/// The same for a copy.
#[export(locks)]
fn hsa_amd_profiling_get_async_copy_time(
    signal: hsa_signal_t,
    time: Out<hsa_amd_profiling_async_copy_time_t>,
) -> hsa_status_t {
    let core::ops::Range { start, end } = signal.get(system)?.timestamps().unwrap_or_default();
    time.set(hsa_amd_profiling_async_copy_time_t { start, end })
}

/// Turns one of an agent's own timestamps into a system timestamp.
#[export(locks)]
fn hsa_amd_profiling_convert_tick_to_system_domain(
    agent: hsa_agent_t,
    agent_tick: u64,
    system_tick: Out<u64>,
) -> hsa_status_t {
    system_tick.set(agent.get(system)?.nanoseconds(agent_tick))
}
