//! Signals and their handlers.

use super::handles::Kind;
use crate::prelude::*;
use aqlite_core::abi::{Condition, SignalHandle};
use aqlite_core::runtime::os::{self, IpcSignalHandle};
use aqlite_core::runtime::system::DeviceType;
use aqlite_core::runtime::{Deadline, HandlerId, Signal};

impl hsa_signal_t {
    pub fn get(self, system: &System) -> Result<Signal, Failure> {
        // SAFETY: a C program rings no doorbell whose queue it has destroyed.
        Ok(unsafe { system.runtime().signal_from_handle(SignalHandle(self.handle)) }?)
    }
}

pub fn as_handles(signals: &[hsa_signal_t]) -> &[SignalHandle] {
    // SAFETY: each type is one `u64`.
    unsafe { core::slice::from_raw_parts(signals.as_ptr().cast(), signals.len()) }
}

#[cold]
#[names_arguments]
pub fn check_consumers(system: &System, consumers: List<hsa_agent_t>) -> hsa_status_t {
    let mut seen: u64 = 0;
    for consumer in consumers.get()? {
        let bit = 1 << blame(consumer.get(system), c"consumers")?.index();
        ensure(seen & bit == 0, c"consumers: an agent is listed twice")?;
        seen |= bit;
    }
    Ok(())
}

/// Creates a signal. Any agent may wait on it, whichever consumers are named.
#[export(locks, hot)]
fn hsa_signal_create(
    initial_value: hsa_signal_value_t,
    consumers: List<hsa_agent_t>,
    signal: Out<hsa_signal_t>,
) -> hsa_status_t {
    signal.check()?;
    if !consumers.is_empty() {
        check_consumers(system, consumers)?;
    }
    signal.set(hsa_signal_t { handle: system.runtime().create_signal(initial_value)?.0 })
}

/// The same, with `hsa_amd_signal_attribute_t` bits. `HSA_AMD_SIGNAL_IPC` lets other processes attach
/// the signal, unless the runtime has a GPU agent: GPUs cannot reach a shared signal.
#[export(locks)]
fn hsa_amd_signal_create(
    initial_value: hsa_signal_value_t,
    consumers: List<hsa_agent_t>,
    attributes: u64,
    signal: Out<hsa_signal_t>,
) -> hsa_status_t {
    let known = u64::from(HSA_AMD_SIGNAL_AMD_GPU_ONLY | HSA_AMD_SIGNAL_IPC);
    ensure(attributes & !known == 0, c"attributes: an unknown bit is set")?;
    if attributes & u64::from(HSA_AMD_SIGNAL_IPC) == 0
        || os::get().shared_pages().is_none()
        || system.agents().any(|agent| agent.info().device_type == DeviceType::Gpu)
    {
        return hsa_signal_create(system, initial_value, consumers, signal);
    }
    signal.check()?;
    check_consumers(system, consumers)?;
    signal.set(hsa_signal_t { handle: system.runtime().create_ipc_signal(None, initial_value)?.0 })
}

/// Gives what another process of the same user needs to attach a signal that was created with
/// `HSA_AMD_SIGNAL_IPC`. The handle is valid until this process destroys the signal.
#[export(locks)]
fn hsa_amd_ipc_signal_create(
    signal: hsa_signal_t,
    handle: Out<hsa_amd_ipc_signal_t>,
) -> hsa_status_t {
    let refusal = c"signal: it was created without HSA_AMD_SIGNAL_IPC, or beside a GPU";
    let shared = signal.get(system)?.ipc_handle().ok_or_else(|| invalid(refusal))?;
    handle.set(hsa_amd_ipc_signal_t { handle: shared.0 })
}

/// Attaches another process's signal, until `hsa_signal_destroy`. The value and any failure are
/// shared, and a write in either process wakes waiters, handlers and barriers in both.
#[export(locks)]
fn hsa_amd_ipc_signal_attach(
    handle: In<hsa_amd_ipc_signal_t>,
    signal: Out<hsa_signal_t>,
) -> hsa_status_t {
    let runtime = system.runtime();
    let from = IpcSignalHandle(non_null(handle.slice(1)?.first())?.handle);
    signal.check()?;
    signal.set(hsa_signal_t { handle: runtime.create_ipc_signal(Some(&from), 0)?.0 })
}

/// Destroys a signal. Its handlers, and waits that are asleep, keep it until they are done.
/// Unless it is 0, the stream commands and copies that wait for it fail as cancelled.
#[export(locks, hot)]
fn hsa_signal_destroy(signal: hsa_signal_t) -> hsa_status_t {
    ensure(signal.handle != 0, c"signal: the handle is 0")?;
    Ok(system.runtime().destroy_signal(SignalHandle(signal.handle))?)
}

/// Gives the address of a signal's value. A store there wakes nobody, so from now on the signal's
/// waiters look again after naps of up to 8 ms.
#[export(locks)]
fn hsa_amd_signal_value_pointer(
    signal: hsa_signal_t,
    value_ptr: Out<*mut Volatile<hsa_signal_value_t>>,
) -> hsa_status_t {
    let signal = signal.get(system)?;
    // SAFETY: the signal is live.
    value_ptr.set(unsafe { (*signal.abi()).value.as_ptr() })?;
    signal.mark_polled();
    Ok(())
}

c_handles! {
    /// Names a handler that can be removed.
    aqlite_handler_t,
}

#[names_arguments]
fn add_handler(
    system: &System,
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    value: hsa_signal_value_t,
    handler: Callback<hsa_amd_signal_handler>,
) -> Result<HandlerId, Failure> {
    let handler = handler.get()?;
    let (signal, condition) = (signal.get(system)?, known(Condition::from_number(condition))?);
    // A failure is not what the handler waits for, so it is not called and stays.
    let call = move |seen: aqlite_core::Result<i64>| seen.map_or(true, handler);
    Ok(system.runtime().add_handler(&signal, condition, value, call)?)
}

/// Calls `handler` on the runtime's handler thread when the condition holds, with the value that
/// satisfied it. If it returns true it stays, and is called again while the condition holds.
/// Handlers run one at a time, but one that has waited for 100 ms lets others run inside its wait.
#[export(locks)]
fn hsa_amd_signal_async_handler(
    signal: hsa_signal_t,
    cond: hsa_signal_condition_t,
    value: hsa_signal_value_t,
    handler: Callback<hsa_amd_signal_handler>,
) -> hsa_status_t {
    add_handler(system, signal, cond, value, handler).map(drop)
}

/// As `hsa_amd_signal_async_handler`, and names the handler in `id`.
#[export(locks)]
fn aqlite_handler_add(
    signal: hsa_signal_t,
    condition: hsa_signal_condition_t,
    value: hsa_signal_value_t,
    handler: Callback<hsa_amd_signal_handler>,
    id: Out<aqlite_handler_t>,
) -> hsa_status_t {
    id.check()?;
    id.set(aqlite_handler_t {
        handle: Kind::Handler.encode(add_handler(system, signal, condition, value, handler)?.0),
    })
}

/// Removes a handler, first waiting for a call that is under way on another thread. One that has
/// gone already is an invalid argument. A kernel or a callback waits a second at most; the call then
/// fails, and the handler stays.
#[export(waits)]
fn aqlite_handler_remove(id: aqlite_handler_t) -> hsa_status_t {
    Ok(system.runtime().remove_handler(HandlerId(Kind::Handler.decode(id.handle)))?)
}

/// Calls `callback` once, soon, on the runtime's handler thread.
#[export(locks)]
fn hsa_amd_async_function(callback: Callback<fn()>) -> hsa_status_t {
    let runtime = system.runtime();
    let callback = callback.get()?;
    let call = move |_| {
        callback();
        false
    };
    Ok(runtime.add_handler(&runtime.signal(0)?, Condition::Equal, 0, call).map(drop)?)
}

/// In poll mode, has `hook` told when `aqlite_poll` is next due: at `time` on the clock of
/// `HSA_SYSTEM_INFO_TIMESTAMP` in nanoseconds, where 0 is now and `UINT64_MAX` never. Each call
/// replaces the last. When a poll is due, poll until there is no work.
///
/// The hook is called wherever signals are written, interrupts included, and must not call the
/// runtime. It can be set once, and excludes `aqlite_poll_descriptor`.
#[export(locks)]
fn aqlite_set_wake_hook(hook: Callback<fn(time: u64)>) -> hsa_status_t {
    let hook = hook.get()?;
    Ok(system.runtime().set_wake_hook(move |Deadline(time)| hook(time))?)
}
