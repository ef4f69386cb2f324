//! Queues.

use super::signal::{create, free};
use crate::prelude::*;
use aqlite_core::abi::{AmdQueue, Packet, QueueFeatures};
use aqlite_core::atomic::{AtomicPtr, AtomicU32, Ordering::*};
use aqlite_core::{Consumer, InterceptQueue, Queue, QueueSetup, Slot, Wait};
use core::ptr::{self, NonNull};

#[repr(C, align(64))]
pub struct aqlite_queue_storage_t {
    opaque: [u64; 64],
}
c_text!(
    aqlite_queue_storage_t,
    "typedef struct __attribute__((aligned(64))) {\n    uint64_t opaque[64];\n} aqlite_queue_storage_t;"
);

/// What is in that storage. It starts with the `hsa_queue_t`.
#[repr(C)]
pub struct State {
    abi: AmdQueue,
    pub queue: Queue<'static>,
    /// The intercept queue that feeds this one, or null.
    pub feeder: AtomicPtr<InterceptQueue<'static>>,
    has_consumer: AtomicU32,
}

impl State {
    /// # Safety
    /// `queue` is null or came from `aqlite_queue_init`.
    pub unsafe fn of(queue: *const hsa_queue_t) -> Result<&'static Self, Failure> {
        // SAFETY: the caller's promise.
        unsafe { queue.cast::<Self>().as_ref() }.ok_or(HSA_STATUS_ERROR_INVALID_QUEUE)
    }

    /// The queue's consumer, for the first who asks.
    pub fn take_consumer(&self) -> Option<Consumer<'static>> {
        // SAFETY: no other has been handed out.
        (self.has_consumer.swap(1, Relaxed) == 0)
            .then(|| unsafe { Consumer::new(self.queue.ring()) })
    }
}

/// Makes an empty queue. `ring` has room for `size` packets, a power of two, and is aligned to 256
/// bytes. Its consumer may be a processor, an intercept queue, your own code or a device.
#[export]
unsafe fn aqlite_queue_init(
    storage: Out<aqlite_queue_storage_t>,
    ring: *mut c_void,
    size: u32,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    let ring = non_null(NonNull::new(ring.cast::<Slot>()))?;
    valid(
        !queue.is_null()
            && size.is_power_of_two()
            && ring.addr().get() % Queue::RING_ALIGNMENT == 0,
    )?;
    let state = super::room_for::<_, State>(storage)?;
    let doorbell = create(0)?;
    let mut setup = QueueSetup::new(doorbell, create(0).inspect_err(|_| free(doorbell))?);
    setup.features = QueueFeatures::all();
    // SAFETY: the caller has given the ring and the storage for good.
    unsafe {
        let slots = NonNull::slice_from_raw_parts(ring, size as usize).as_ref();
        (&raw mut (*state).abi).write(AmdQueue::zeroed());
        // Not `?`: where alignment is strict, keeping the error has the value copied byte by byte.
        let Ok(made) = Queue::in_memory(&(*state).abi, slots, setup) else {
            return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT);
        };
        (&raw mut (*state).queue).write(made);
        (&raw mut (*state).feeder).write(AtomicPtr::new(ptr::null_mut()));
        (&raw mut (*state).has_consumer).write(AtomicU32::new(0));
    }
    queue.set(state.cast())
}

/// # Safety
/// `packets` is null or has `count` packets.
pub unsafe fn packets_at<'a>(
    packets: *const c_void,
    count: usize,
) -> Result<&'a [Packet], Failure> {
    valid(!packets.is_null() && packets.cast::<Packet>().is_aligned())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { core::slice::from_raw_parts(packets.cast(), count) })
}

/// Publishes all of `packets` behind one doorbell, or none. It waits up to `timeout` nanoseconds
/// for room, and then ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`.
#[export]
unsafe fn aqlite_queue_submit(
    queue: *mut hsa_queue_t,
    packets: *const c_void,
    count: usize,
    timeout: u64,
) -> hsa_status_t {
    // SAFETY: the caller's promises.
    unsafe {
        State::of(queue)?.queue.submit(packets_at(packets, count)?, Wait::nanoseconds(timeout))
    }?;
    Ok(())
}

/// Success, or why the queue has faulted.
#[export]
unsafe fn aqlite_queue_status(queue: *const hsa_queue_t) -> hsa_status_t {
    // SAFETY: the caller's promise.
    unsafe { State::of(queue) }?.queue.fault().map_or(Ok(()), |cause| Err(cause.into()))
}
