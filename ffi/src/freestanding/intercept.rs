//! Intercept queues.

use super::queue::{Kept, State, State as hsa_queue_t, packets_at};
use super::signal::{LiveSignals, create, free, status_of};
use crate::prelude::*;
use aqlite_core::abi::Packet;
use aqlite_core::atomic::Ordering::{Relaxed, Release};
use aqlite_core::{
    Doorbell, InterceptParts, InterceptQueue, Interceptor, InterceptorId, Stage, Writer,
};
use core::ptr::{NonNull, from_mut, from_ref};

/// The most interceptors on one queue.
pub const AQLITE_MAX_HOOKS: usize = 8;

c_storage! {
    #[room(words = 128)]
    type aqlite_intercept_t = Storage;
}

#[repr(C)]
pub struct Storage {
    queue: InterceptQueue<'static>,
    doorbell: &'static dyn Doorbell,
    stages: [Stage<'static>; AQLITE_MAX_HOOKS],
}

/// An interceptor. It must stay as it is while attached.
#[repr(C)]
pub struct aqlite_hook_t {
    /// Gives `aqlite_hook_write`, in any number of calls before it returns, what should run in
    /// place of `packets`. `index` is where the user submitted the packet being rewritten.
    pub intercept: Option<
        unsafe extern "C" fn(
            packets: *const c_void,
            count: usize,
            index: u64,
            writer: *mut c_void,
            data: *mut c_void,
        ),
    >,
    /// For that function.
    pub data: *mut c_void,
    /// Must be 0.
    pub reserved: [usize; 2],
}

// SAFETY: Rust never follows `data`.
unsafe impl Sync for aqlite_hook_t {}

// SAFETY: the caller answers for what its interceptor writes.
unsafe impl Interceptor for aqlite_hook_t {
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
        let Some(intercept) = self.intercept else { return };
        let (first, index) = (packets.as_ptr().cast(), writer.index());
        // SAFETY: the caller's function takes these arguments.
        unsafe { intercept(first, packets.len(), index, from_mut(writer).cast(), self.data) };
    }
}

/// The queue in initialised storage. No reference is made to the stages, which it has borrowed.
fn queue_in(intercept: &InOut<aqlite_intercept_t>) -> Result<&InterceptQueue<'static>, Failure> {
    // SAFETY: C passes null or initialised storage, which starts with the queue.
    non_null(unsafe { intercept.address().cast::<InterceptQueue<'_>>().as_ref() })
}

/// Passes the packets of `proxy` through interceptors into `wrapped`, on the core that rings the
/// proxy's doorbell. The proxy has no consumer yet. `wrapped` holds at least 4 packets, has no
/// `flush` hook, and gets no other packets from now on. `overflow` has room for `overflow_size`
/// packets: the most that one packet may become. Call it before the wrapped queue's processor
/// first waits.
#[export(locks, unguarded)]
unsafe fn aqlite_intercept_init(
    intercept: Out<aqlite_intercept_t>,
    proxy: Kept<hsa_queue_t>,
    wrapped: Kept<hsa_queue_t>,
    overflow: *mut c_void,
    overflow_size: usize,
) -> hsa_status_t {
    let storage = intercept.aligned()?;
    let overflow = non_null(NonNull::new(overflow.cast::<Packet>()))?;
    valid(
        overflow.is_aligned() && overflow_size > 0 && proxy.map(from_ref) != wrapped.map(from_ref),
    )?;
    let (proxy, wrapped) = (State::of(proxy)?, State::of(wrapped)?);
    let is_fit = wrapped.queue.ring().size() >= InterceptQueue::MIN_SIZE
        && wrapped.hooks.flush.is_none()
        && wrapped.feeder.load(Relaxed).is_null();
    require(is_fit, HSA_STATUS_ERROR_INVALID_QUEUE)?;
    let retry = create(0)?;
    let Some(consumer) = proxy.take_consumer() else {
        free(retry);
        return Err(HSA_STATUS_ERROR_INVALID_QUEUE);
    };
    // SAFETY: the caller has given the storage and the overflow for good.
    unsafe {
        for index in 0..AQLITE_MAX_HOOKS {
            (&raw mut (*storage).stages[index]).write(Stage::EMPTY);
        }
        let parts = InterceptParts {
            proxy: &proxy.queue,
            consumer,
            wrapped: &wrapped.queue,
            retry,
            signals: &LiveSignals,
            stages: &mut (*storage).stages,
            overflow: NonNull::slice_from_raw_parts(overflow, overflow_size).as_mut(),
        };
        // Not `?`: where alignment is strict, keeping the error has the value copied byte by byte.
        let Ok(made) = InterceptQueue::new(parts) else {
            return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT);
        };
        (&raw mut (*storage).queue).write(made);
        (&raw mut (*storage).doorbell).write(&(*storage).queue);
        proxy.queue.doorbell().redirect(Some(&(*storage).doorbell));
        // Release: pairs with the processor's step.
        wrapped.feeder.store(from_ref(&(*storage).queue).cast_mut(), Release);
    }
    Ok(())
}

/// Forwards what is waiting. A processor on the wrapped queue does this itself. With any other
/// consumer, call it whenever that has made progress, and when a device has rung the doorbell.
#[export(anywhere, unguarded)]
fn aqlite_intercept_poll(intercept: InOut<aqlite_intercept_t>) -> hsa_status_t {
    queue_in(&intercept).map(InterceptQueue::poll)
}

/// Puts an interceptor in front of the others, even while packets flow. `id` may be null.
#[export(waits, unguarded)]
unsafe fn aqlite_hook_attach(
    intercept: InOut<aqlite_intercept_t>,
    hook: *const aqlite_hook_t,
    id: Out<u64>,
) -> hsa_status_t {
    // SAFETY: the hook stays as it is while attached.
    let (queue, hook) = (queue_in(&intercept)?, non_null(unsafe { hook.as_ref() })?);
    valid(hook.intercept.is_some() && matches!(hook.reserved, [0, 0]))?;
    status_of(queue.attach(hook).map(|attached| id.set_if_wanted(attached.0)))
}

/// Takes an interceptor out, first waiting for a call that is under way on another core.
#[export(waits, unguarded)]
fn aqlite_hook_detach(intercept: InOut<aqlite_intercept_t>, id: u64) -> hsa_status_t {
    status_of(queue_in(&intercept)?.detach(InterceptorId(id)))
}

/// For an interceptor: passes packets on. It never waits. A write past the overflow's size is
/// refused whole, and faults the proxy.
#[export(anywhere, nested, unguarded)]
unsafe fn aqlite_hook_write(
    writer: *mut c_void,
    packets: *const c_void,
    count: usize,
) -> hsa_status_t {
    // SAFETY: it is the writer of the call that this thread is in.
    unsafe {
        let writer = non_null(writer.cast::<Writer<'_, '_>>().as_mut())?;
        status_of(writer.write(packets_at(packets, count)?))
    }
}
