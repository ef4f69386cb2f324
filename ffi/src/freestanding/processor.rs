//! The packet processor.

use super::queue::{Kept, State, State as hsa_queue_t, as_fault};
use super::signal::{LiveSignals, status_of};
use crate::prelude::*;
use aqlite_core::abi::{AgentDispatch, FenceScope};
use aqlite_core::atomic::{Ordering::*, fence};
use aqlite_core::{
    Agent, Dispatch, Error, InterceptQueue, Launch, Processor, Rules, Signal, Step, Wait,
};
use core::ptr::from_ref;

c_growing! {
    /// Runs a queue's dispatches, each to its end. Anything but success faults the queue, except that
    /// `HSA_STATUS_ERROR_RESOURCE_BUSY` leaves the packet for a later step.
    struct aqlite_executor_t {
        /// The most group memory that a dispatch may ask for.
        max_group_bytes: u32,
        /// Runs a kernel dispatch, whose shape has been checked. May be null.
        kernel: Option<
            unsafe extern "C" fn(
                packet: *const hsa_kernel_dispatch_packet_t,
                data: *mut c_void,
            ) -> hsa_status_t,
        >,
        /// Runs an agent dispatch. May be null.
        call: Option<
            unsafe extern "C" fn(
                packet: *const hsa_agent_dispatch_packet_t,
                data: *mut c_void,
            ) -> hsa_status_t,
        >,
        /// For all of these functions.
        data: *mut c_void,
        /// Makes others' writes visible before a packet's work, say by invalidating a cache. It follows
        /// the processor's own fence, and is not called for scope none. May be null.
        acquire: Option<unsafe extern "C" fn(scope: hsa_fence_scope_t, data: *mut c_void)>,
        /// Makes a packet's writes visible before its completion, say by cleaning a cache. It precedes
        /// the processor's own fence, and is not called for scope none. May be null.
        release: Option<unsafe extern "C" fn(scope: hsa_fence_scope_t, data: *mut c_void)>,
    }
}

c_storage! {
    /// Room for a packet processor, which `aqlite_processor_init` fills.
    #[room(words = 24)]
    type aqlite_processor_t = Serving;
}

pub struct Serving {
    state: &'static State,
    processor: Processor<'static>,
    executor: aqlite_executor_t,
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
#[export(locks, unguarded)]
fn aqlite_processor_init(
    processor: Out<aqlite_processor_t>,
    queue: Kept<hsa_queue_t>,
    executor: In<aqlite_executor_t>,
) -> hsa_status_t {
    let (state, executor) = (State::of(queue)?, executor.read()?);
    processor.aligned()?;
    let Some(consumer) = state.take_consumer() else { return Err(HSA_STATUS_ERROR_INVALID_QUEUE) };
    let rules = Rules::new(executor.max_group_bytes);
    processor.set(Serving { state, processor: Processor::new(consumer, rules), executor })
}

/// Takes at most one packet, and polls the intercept queue that feeds the queue, if any. With
/// nothing to do it sleeps for up to `timeout` nanoseconds. Call it in a loop, on one core at a
/// time. It returns `HSA_STATUS_ERROR_RESOURCE_BUSY` if it took no packet, and a fault's status
/// once; later packets are then discarded, and their waiters get that status.
#[export(timed, unguarded)]
fn aqlite_processor_step(mut processor: InOut<aqlite_processor_t>, timeout: u64) -> hsa_status_t {
    let Serving { state, processor, executor } = processor.get_mut()?;
    // SAFETY: it is null, or in storage given for good. Acquire: pairs with its initialisation.
    let feeder = unsafe { state.feeder.load(Acquire).as_ref() };
    let needs_poll = || feeder.is_some_and(|feeder| feeder.needs_poll());
    let watched = feeder.map(InterceptQueue::wake_signals);
    let watched: &[&Signal] = watched.as_ref().map_or(&[], |signals| signals);
    let wait = Wait::nanoseconds(timeout);
    let step =
        processor.serve_or_wait(&state.queue, &LiveSignals, executor, wait, watched, needs_poll);
    if let Some(feeder) = feeder.filter(|_| needs_poll()) {
        feeder.poll();
    }
    match step {
        Step::Faulted(cause) => status_of(Err(cause)),
        _ => require(step.advanced(), HSA_STATUS_ERROR_RESOURCE_BUSY),
    }
}
