//! Intercept queues.
//!
//! C's writer takes no context, so it finds the thread's innermost interceptor by its frame.

use super::handles::Kind;
use super::queue::{create, find_non_null, hand_over};
use crate::prelude::*;
use aqlite_core::abi::Packet;
use aqlite_core::runtime::context::{self, Role};
use aqlite_core::runtime::{InterceptorId, Writer};
use core::ptr::NonNull;

/// A call from outside an interceptor is ignored. A refusal has faulted the queue, which is how
/// the program learns of it.
unsafe extern "C" fn write(packets: *const c_void, count: u64) {
    let raw = context::innermost(Role::Interceptor).unwrap_or(0);
    let Some(raw) = NonNull::new(core::ptr::with_exposed_provenance_mut(raw)) else {
        return aqlite_core::atomic::cold_path();
    };
    // SAFETY: it is the writer of the call that this thread is in.
    let mut writer = unsafe { Writer::from_raw(raw) };
    let (packets, count) = (packets.cast::<Packet>(), count as usize);
    // SAFETY: the interceptor passes `count` packets.
    unsafe {
        if packets.is_aligned() && !packets.is_null() {
            writer.pass_on(core::slice::from_raw_parts(packets, count));
        } else {
            write_unaligned(writer, packets, count);
        }
    }
    // The caller must not catch what a later interceptor throws.
    crate::boundary::stop_exceptions();
}

/// # Safety
/// `packets` is null or has `count` packets.
#[cold]
#[inline(never)]
unsafe fn write_unaligned(mut writer: Writer, packets: *const Packet, count: usize) {
    for index in (0..count).take_while(|_| !packets.is_null()) {
        // SAFETY: `index` is within the `count` packets.
        _ = writer.write(&[unsafe { packets.add(index).read_unaligned() }]);
    }
}

/// Creates a queue whose packets pass through interceptors on their way to an agent's queue. The
/// arguments are those of `hsa_queue_create`.
#[export(locks)]
fn hsa_amd_queue_intercept_create(
    agent_handle: hsa_agent_t,
    size: u32,
    r#type: hsa_queue_type32_t,
    callback: Callback<fn(status: CStatus, source: *mut hsa_queue_t)>,
    _private_segment_size: u32,
    _group_segment_size: u32,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    queue.check()?;
    let wrapped = create(system, agent_handle, size, r#type)?;
    queue.set(hand_over(system.runtime().intercept(wrapped)?, callback)?)
}

c_handles! {
    /// Names an interceptor within its queue.
    aqlite_interceptor_t,
}

/// As `hsa_amd_queue_intercept_register`, and names the interceptor in `id`, which may be null.
#[export(waits)]
unsafe fn aqlite_interceptor_add(
    queue: *mut hsa_queue_t,
    callback: Option<
        unsafe extern "C" fn(
            packets: *const c_void,
            count: u64,
            user_packet_index: u64,
            data: *mut c_void,
            writer: Option<unsafe extern "C" fn(packets: *const c_void, count: u64)>,
        ),
    >,
    data: *mut c_void,
    id: Out<aqlite_interceptor_t>,
) -> hsa_status_t {
    let (queue, function) = (find_non_null(system, queue)?, non_null(callback)?);
    // SAFETY: the caller answers for its function, and for what that writes.
    let InterceptorId(handle) = unsafe { queue.attach_c(function, data, write) }?;
    id.set_if_wanted(aqlite_interceptor_t { handle: Kind::Interceptor.encode(handle) });
    Ok(())
}

/// Puts an interceptor in front of a queue's others, even while packets flow. What it gives to
/// `writer`, in any number of calls before it returns, runs in place of what it got.
#[export(waits)]
unsafe fn hsa_amd_queue_intercept_register(
    queue: *mut hsa_queue_t,
    callback: hsa_amd_queue_intercept_handler,
    user_data: *mut c_void,
) -> hsa_status_t {
    // SAFETY: the caller answers for what its interceptor writes.
    unsafe { aqlite_interceptor_add(system, queue, callback, user_data, Out::UNWANTED) }
}

/// Takes an interceptor out, first waiting for a call that is under way on another thread. A kernel
/// or a callback waits a second at most; the call then fails, and the interceptor stays.
#[export(waits)]
fn aqlite_interceptor_remove(queue: *mut hsa_queue_t, id: aqlite_interceptor_t) -> hsa_status_t {
    Ok(find_non_null(system, queue)?.detach(InterceptorId(Kind::Interceptor.decode(id.handle)))?)
}
