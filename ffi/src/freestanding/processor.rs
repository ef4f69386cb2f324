//! The packet processor.

use super::queue::State;
use super::signal::Live;
use crate::prelude::*;
use aqlite_core::abi::{AgentDispatch, FenceScope};
use aqlite_core::atomic::{Ordering::*, fence};
use aqlite_core::{
    Agent, Dispatch, Error, InterceptQueue, Launch, Processor, Rules, Signal, Step, Wait,
};
use core::ptr::from_ref;

/// Runs a queue's dispatches, each to its end. Anything but success faults the queue, except that
/// `HSA_STATUS_ERROR_RESOURCE_BUSY` leaves the packet for a later step.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_executor_t {
    /// `sizeof(aqlite_executor_t)`, so that later versions can add fields.
    pub size: u32,
    /// The most group memory that a dispatch may ask for.
    pub max_group_bytes: u32,
    /// Runs a kernel dispatch, whose shape has been checked. May be null.
    pub kernel: Option<
        unsafe extern "C" fn(
            packet: *const hsa_kernel_dispatch_packet_t,
            data: *mut c_void,
        ) -> hsa_status_t,
    >,
    /// Runs an agent dispatch. May be null.
    pub call: Option<
        unsafe extern "C" fn(
            packet: *const hsa_agent_dispatch_packet_t,
            data: *mut c_void,
        ) -> hsa_status_t,
    >,
    /// For all of these functions.
    pub data: *mut c_void,
    /// Makes others' writes visible before a packet's work, say by invalidating a cache. It follows
    /// the processor's own fence, and is not called for scope none. May be null.
    pub acquire: Option<unsafe extern "C" fn(scope: hsa_fence_scope_t, data: *mut c_void)>,
    /// Makes a packet's writes visible before its completion, say by cleaning a cache. It precedes
    /// the processor's own fence, and is not called for scope none. May be null.
    pub release: Option<unsafe extern "C" fn(scope: hsa_fence_scope_t, data: *mut c_void)>,
}

// SAFETY: it starts with its size, and zero is valid for each field.
unsafe impl Growing for aqlite_executor_t {}

/// Room for a packet processor, which `aqlite_processor_init` fills.
#[repr(C)]
pub struct aqlite_processor_t {
    pub opaque: [u64; 24],
}

struct Serving {
    state: &'static State,
    processor: Processor<'static>,
    executor: aqlite_executor_t,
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

impl Agent for aqlite_executor_t {
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch, Error> {
        let kernel = self.kernel.ok_or(Error::InvalidKernel)?;
        // SAFETY: the caller's function takes these arguments.
        unsafe { kernel(from_ref(dispatch.packet()).cast(), self.data) }.map_err(as_fault)?;
        Ok(Launch::Finished)
    }

    fn call(&mut self, packet: &AgentDispatch) -> Result<(), Error> {
        let call = self.call.ok_or(Error::InvalidPacket)?;
        // SAFETY: the caller's function takes these arguments.
        unsafe { call(from_ref(packet).cast(), self.data) }.map_err(as_fault)
    }

    fn acquire(&mut self, scope: FenceScope) {
        // Pairs with the release fence of whatever produced the packet's inputs.
        fence(Acquire);
        // SAFETY: the caller's function takes these arguments.
        self.acquire.inspect(|hook| unsafe { hook(scope as u32, self.data) });
    }

    fn release(&mut self, scope: FenceScope) {
        // SAFETY: the caller's function takes these arguments.
        self.release.inspect(|hook| unsafe { hook(scope as u32, self.data) });
        // Pairs with the acquire of whoever sees the completion.
        fence(Release);
    }
}

/// Makes a processor the consumer of `queue`, which must have none yet.
#[export(locks)]
unsafe fn aqlite_processor_init(
    processor: Out<aqlite_processor_t>,
    queue: *mut hsa_queue_t,
    executor: In<aqlite_executor_t>,
) -> hsa_status_t {
    // SAFETY: the call takes only a queue of this library's.
    let (state, executor) = (unsafe { State::of(queue) }?, executor.read()?);
    let storage = super::room_for::<_, Serving>(processor)?;
    let Some(consumer) = state.take_consumer() else { return Err(HSA_STATUS_ERROR_INVALID_QUEUE) };
    let processor = Processor::new(consumer, Rules::new(executor.max_group_bytes));
    // SAFETY: the caller has given the storage for good.
    unsafe { storage.write(Serving { state, processor, executor }) };
    Ok(())
}

/// Takes at most one packet, and polls the intercept queue that feeds the queue, if any. With
/// nothing to do it sleeps for up to `timeout` nanoseconds. Call it in a loop, on one core at a
/// time. It returns `HSA_STATUS_ERROR_RESOURCE_BUSY` if it took no packet, and a fault's status
/// once; later packets are then discarded, and their waiters get that status.
#[export(timed)]
unsafe fn aqlite_processor_step(processor: Out<aqlite_processor_t>, timeout: u64) -> hsa_status_t {
    // SAFETY: the caller has initialised it, and has it alone.
    let Serving { state, processor, executor } = unsafe { processor.pointer()?.cast().as_mut() };
    // SAFETY: it is null, or in storage given for good. Acquire: pairs with its initialisation.
    let feeder = unsafe { state.feeder.load(Acquire).as_ref() };
    let needs_poll = || feeder.is_some_and(|feeder| feeder.needs_poll());
    let watched = feeder.map(InterceptQueue::wake_signals);
    let watched: &[&Signal] = watched.as_ref().map_or(&[], |signals| signals);
    let wait = Wait::nanoseconds(timeout);
    let step = processor.serve_or_wait(&state.queue, &Live, executor, wait, watched, needs_poll);
    if let Some(feeder) = feeder.filter(|_| needs_poll()) {
        feeder.poll();
    }
    match step {
        Step::Faulted(cause) => super::status_of(Err(cause)),
        _ => require(step.advanced(), HSA_STATUS_ERROR_RESOURCE_BUSY),
    }
}
