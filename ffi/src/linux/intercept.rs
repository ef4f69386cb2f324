//! Intercept queues.
//!
//! C's writer takes no context, so each thread keeps a pointer to the writer of the interceptor
//! that it is in.

use super::queue::{create, find_non_null, hand_over};
use crate::prelude::*;
use aqlite_core::abi::Packet;
use aqlite_os_linux::{InterceptorId, Writer};
use core::sync::atomic::{AtomicU32, Ordering::*};

/// The key of that pointer, plus 1. It is made with the first interceptor.
static WRITER_KEY: AtomicU32 = AtomicU32::new(0);

fn writer_key() -> Result<libc::pthread_key_t, Failure> {
    // Acquire, and AcqRel below: whoever sees the key sees it made.
    if let Some(key) = WRITER_KEY.load(Acquire).checked_sub(1) {
        return Ok(key);
    }
    let mut key = 0;
    // SAFETY: `key` is writable. Of two threads that race, the loser deletes its own key.
    unsafe {
        require(
            libc::pthread_key_create(&mut key, None) == 0,
            HSA_STATUS_ERROR_OUT_OF_RESOURCES,
        )?;
        if let Err(other) = WRITER_KEY.compare_exchange(0, key + 1, AcqRel, Acquire) {
            libc::pthread_key_delete(core::mem::replace(&mut key, other - 1));
        }
    }
    Ok(key)
}

/// A process has few keys, so a library that may be unloaded gives its own back.
pub fn shut_down() {
    if let Some(key) = WRITER_KEY.swap(0, Relaxed).checked_sub(1) {
        // SAFETY: the key is ours, and no interceptor is left.
        unsafe { libc::pthread_key_delete(key) };
    }
}

/// A call from outside an interceptor is ignored. A refusal has faulted the queue, which is how
/// the program learns of it.
unsafe extern "C" fn write(packets: *const c_void, count: u64) {
    let Some(key) = WRITER_KEY.load(Relaxed).checked_sub(1) else {
        return;
    };
    // SAFETY: the pointer is null, or the writer of the call that this thread is in.
    let Some(writer) = (unsafe { libc::pthread_getspecific(key).cast::<Writer>().as_mut() }) else {
        return;
    };
    let (packets, count) = (packets.cast::<Packet>(), count as usize);
    // SAFETY: the interceptor passes `count` packets.
    unsafe {
        if packets.is_aligned() && !packets.is_null() {
            _ = writer.write(core::slice::from_raw_parts(packets, count));
        } else {
            write_unaligned(writer, packets, count);
        }
    }
}

/// # Safety
/// `packets` is null or has `count` packets.
#[cold]
unsafe fn write_unaligned(writer: &mut Writer, packets: *const Packet, count: usize) {
    for index in (0..count).take_while(|_| !packets.is_null()) {
        // SAFETY: the caller's promise.
        _ = writer.write(&[unsafe { packets.add(index).read_unaligned() }]);
    }
}

/// Creates a queue whose packets pass through interceptors on their way to an agent's queue. The
/// arguments are those of `hsa_queue_create`.
#[export]
fn hsa_amd_queue_intercept_create(
    agent_handle: hsa_agent_t,
    size: u32,
    r#type: hsa_queue_type32_t,
    callback: Option<
        unsafe extern "C" fn(status: hsa_status_t, source: *mut hsa_queue_t, data: *mut c_void),
    >,
    data: *mut c_void,
    _private_segment_size: u32,
    _group_segment_size: u32,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    let wrapped = create(agent_handle, size, r#type, queue)?;
    hand_over(
        system()?.runtime().intercept(wrapped)?,
        callback,
        data,
        queue,
    )
}

/// Names an interceptor within its queue.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_interceptor_t {
    pub handle: u64,
}

/// As `hsa_amd_queue_intercept_register`, and names the interceptor in `id`, which may be null.
#[export]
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
    let (queue, callback, key, data) = (
        find_non_null(queue)?,
        non_null(callback)?,
        writer_key()?,
        Data(data),
    );
    let intercept = move |packets: &[Packet], writer: &mut Writer| {
        let index = writer.index();
        // SAFETY: the key lasts as long as any queue, the writer outlives the call, and the
        // caller's function takes these arguments.
        unsafe {
            let outer = libc::pthread_getspecific(key);
            libc::pthread_setspecific(key, core::ptr::from_mut(writer).cast());
            callback(
                packets.as_ptr().cast(),
                packets.len() as u64,
                index,
                data.get(),
                Some(write),
            );
            libc::pthread_setspecific(key, outer);
        }
    };
    // SAFETY: the caller answers for what its interceptor writes.
    let InterceptorId(handle) = unsafe { queue.attach(intercept) }?;
    id.set_if_wanted(aqlite_interceptor_t { handle });
    Ok(())
}

/// Puts an interceptor in front of a queue's others, even while packets flow. What it gives to
/// `writer`, in any number of calls before it returns, runs in place of what it got.
#[export]
unsafe fn hsa_amd_queue_intercept_register(
    queue: *mut hsa_queue_t,
    callback: hsa_amd_queue_intercept_handler,
    user_data: *mut c_void,
) -> hsa_status_t {
    // SAFETY: the caller's promise.
    unsafe { aqlite_interceptor_add(queue, callback, user_data, Out::UNWANTED) }
}

/// Takes an interceptor out, first waiting for a call that is under way on another thread.
#[export]
fn aqlite_interceptor_remove(queue: *mut hsa_queue_t, id: aqlite_interceptor_t) -> hsa_status_t {
    Ok(find_non_null(queue)?.detach(InterceptorId(id.handle))?)
}
