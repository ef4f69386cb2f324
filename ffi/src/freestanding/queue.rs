//! Queues.

use self::State as hsa_queue_t;
use super::signal::{create, free, status_of};
use crate::prelude::*;
use aqlite_core::abi::{AmdQueue, Packet, QueueFeatures};
use aqlite_core::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering::*};
use aqlite_core::{
    Consumer, Doorbell, Error, InterceptQueue, MmioDoorbell, Producer, Queue, QueueSetup, Ring,
    Wait,
};
use core::ptr::{self, NonNull};

c_storage! {
    /// Room for a queue, without its ring.
    #[room(words = 64, align = 64)]
    type aqlite_queue_storage_t = State;
}

/// `T *` to initialised storage, which was given for good.
pub type Kept<T> = Option<&'static T>;

c_growing! {
    /// A ring that exists already, such as a device's. With `doorbell_register` or `ring_doorbell`, its
    /// consumer is the device. With neither, the consumer may be anything that a new queue's may.
    struct aqlite_ring_t {
        /// How many packets the ring holds: a power of two.
        packet_count: u32,
        /// The first slot, aligned to 64 bytes.
        base: *mut c_void,
        /// The id of the next packet to reserve, aligned to 8 bytes.
        write_index: *mut u64,
        /// The id of the next packet to consume, aligned to 8 bytes.
        read_index: *mut u64,
        /// Gets the id of the last packet published, behind a fence for devices. May be null.
        doorbell_register: *mut u64,
        /// Gets that id too, for a doorbell of any other form. May be null.
        ring_doorbell: Option<unsafe extern "C" fn(index: u64, data: *mut c_void)>,
        /// Runs in `aqlite_queue_submit`, between writing the packets and publishing their first
        /// header: the place to clean a cache, or to fence write-combined memory. May be null.
        flush: Option<unsafe extern "C" fn(data: *mut c_void)>,
        /// For those two functions.
        data: *mut c_void,
    }
}

/// What a queue keeps of its [`aqlite_ring_t`].
pub struct Hooks {
    doorbell_register: *mut u64,
    ring_doorbell: Option<unsafe extern "C" fn(u64, *mut c_void)>,
    pub flush: Option<unsafe extern "C" fn(*mut c_void)>,
    data: *mut c_void,
}

// SAFETY: the register and the hooks serve any producer, and Rust never follows `data`.
unsafe impl Sync for Hooks {}

impl Doorbell for Hooks {
    fn ring(&self, index: u64) {
        if let Some(register) = NonNull::new(self.doorbell_register) {
            // SAFETY: `aqlite_queue_attach` has checked the alignment, and was given it for good.
            unsafe { MmioDoorbell::new(register) }.ring(index);
        }
        // SAFETY: the caller's function takes these arguments.
        self.ring_doorbell.inspect(|hook| unsafe { hook(index, self.data) });
    }
}

/// What is in a queue's storage. It starts with HSA's structure, so C knows it as `hsa_queue_t`.
#[repr(C)]
pub struct State {
    abi: AmdQueue,
    pub write_index: &'static AtomicU64,
    pub read_index: &'static AtomicU64,
    pub queue: Queue<'static>,
    /// Unlike the queue's own, it calls the ring's `flush`.
    producer: Producer<'static, &'static Self>,
    /// The intercept queue that feeds this one, or null.
    pub feeder: AtomicPtr<InterceptQueue<'static>>,
    has_consumer: AtomicU32,
    pub hooks: Hooks,
    /// `hooks`, in the form that a signal redirects to.
    doorbell: &'static dyn Doorbell,
}

impl Doorbell for State {
    fn ring(&self, index: u64) {
        self.queue.doorbell().ring(index);
    }

    fn flush(&self) {
        // SAFETY: the caller's function takes this argument.
        self.hooks.flush.inspect(|hook| unsafe { hook(self.hooks.data) });
    }
}

impl State {
    pub fn of(queue: Option<&Self>) -> Result<&Self, Failure> {
        queue.ok_or(HSA_STATUS_ERROR_INVALID_QUEUE)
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
#[export(locks, unguarded)]
unsafe fn aqlite_queue_init(
    storage: Out<aqlite_queue_storage_t>,
    ring: *mut c_void,
    size: u32,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    let state = storage.pointer()?.as_ptr();
    valid(ring.addr().is_multiple_of(Queue::RING_ALIGNMENT))?;
    let mut place = aqlite_ring_t { base: ring, packet_count: size, ..aqlite_ring_t::ZERO };
    // SAFETY: the caller has given the ring and the storage for good, and nothing uses either yet.
    unsafe {
        place.write_index = (&raw mut (*state).abi.write_index).cast();
        place.read_index = (&raw mut (*state).abi.read_index).cast();
        set_up(storage, &place, queue)?;
        (*state).queue.ring().reset();
    }
    Ok(())
}

/// Makes a queue of a live ring, and changes none of its slots or indices: producers and the
/// consumer start where the indices stand. It keeps a copy of `ring`.
#[export(locks, unguarded)]
unsafe fn aqlite_queue_attach(
    storage: Out<aqlite_queue_storage_t>,
    ring: In<aqlite_ring_t>,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    // SAFETY: the caller has given the storage for good, and the ring follows the AQL protocol.
    unsafe { set_up(storage, &ring.read()?, queue) }
}

/// # Safety
/// The storage, and all that `place` points to, stay valid for good.
#[inline(never)]
unsafe fn set_up(
    storage: Out<aqlite_queue_storage_t>,
    place: &aqlite_ring_t,
    queue: Out<*mut hsa_queue_t>,
) -> hsa_status_t {
    let state = storage.aligned()?;
    let aqlite_ring_t { base, doorbell_register, ring_doorbell, flush, data, .. } = *place;
    let aqlite_ring_t { packet_count, write_index, read_index, .. } = *place;
    valid(!queue.is_null() && doorbell_register.addr() % size_of::<u64>() == 0)?;
    let is_device = !doorbell_register.is_null() || ring_doorbell.is_some();
    // SAFETY: the memory stays valid, and `Ring::attach` refuses null and misaligned pointers.
    unsafe {
        let Ok(ring) = Ring::attach(base.cast(), packet_count, write_index, read_index) else {
            return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT);
        };
        let doorbell = create(0)?;
        let mut setup = QueueSetup::new(doorbell, create(0).inspect_err(|_| free(doorbell))?);
        setup.features = QueueFeatures::all();
        (&raw mut (*state).abi).write(AmdQueue::zeroed());
        (&raw mut (*state).write_index).write(&*write_index.cast());
        (&raw mut (*state).read_index).write(&*read_index.cast());
        (&raw mut (*state).queue).write(Queue::attach(&(*state).abi, ring, setup));
        (&raw mut (*state).producer).write(Producer::new(ring, &*state));
        (&raw mut (*state).feeder).write(AtomicPtr::new(ptr::null_mut()));
        (&raw mut (*state).has_consumer).write(AtomicU32::new(is_device.into()));
        (&raw mut (*state).hooks).write(Hooks { doorbell_register, ring_doorbell, flush, data });
        (&raw mut (*state).doorbell).write(&(*state).hooks);
        if is_device {
            doorbell.redirect(Some(&(*state).doorbell));
        }
    }
    queue.set(state)
}

/// # Safety
/// `packets` is null or has `count` packets.
pub unsafe fn packets_at<'a>(
    packets: *const c_void,
    count: usize,
) -> Result<&'a [Packet], Failure> {
    valid(!packets.is_null() && packets.cast::<Packet>().is_aligned())?;
    // SAFETY: the pointer is aligned and not null, so it has `count` packets.
    Ok(unsafe { core::slice::from_raw_parts(packets.cast(), count) })
}

/// Publishes all of `packets` behind one doorbell, or none. It waits up to `timeout` nanoseconds
/// for room, and then ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. With 0 it never waits.
#[export(timed, unguarded)]
unsafe fn aqlite_queue_submit(
    queue: Kept<hsa_queue_t>,
    packets: *const c_void,
    count: usize,
    timeout: u64,
) -> hsa_status_t {
    // SAFETY: the caller answers for its packets and its hook.
    unsafe {
        let (state, packets) = (State::of(queue)?, packets_at(packets, count)?);
        let attempt =
            || state.queue.fault().map_or_else(|| state.producer.try_submit(packets), Err);
        status_of(state.queue.with_room(count, Wait::nanoseconds(timeout), attempt).map(drop))
    }
}

/// Returns the status of the queue's fault, or success while it has none.
#[export(anywhere, unguarded)]
fn aqlite_queue_status(queue: Option<&hsa_queue_t>) -> hsa_status_t {
    status_of(State::of(queue)?.queue.fault().map_or(Ok(()), Err))
}

#[inline(never)]
pub fn as_fault(failure: Failure) -> Error {
    match failure {
        HSA_STATUS_ERROR_RESOURCE_BUSY => Error::WouldBlock,
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT => Error::InvalidKernel,
        HSA_STATUS_ERROR_INVALID_PACKET_FORMAT => Error::InvalidPacket,
        _ => Error::KernelTrap,
    }
}

/// Faults the queue, as an executor that returned `cause` would: say, from a device's error
/// interrupt. The first fault stays.
#[export(anywhere, unguarded)]
fn aqlite_queue_raise(queue: Kept<hsa_queue_t>, cause: hsa_status_t) -> hsa_status_t {
    let cause = non_null(cause.err())?;
    State::of(queue).map(|state| state.queue.raise(as_fault(cause)))
}
