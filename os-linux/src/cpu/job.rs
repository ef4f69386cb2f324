//! A dispatch that has been launched, from its kernel's pin to its completion signal.

use super::KernelFn;
use super::scopes::call_closure;
use crate::state::State;
use crate::sys::clock;
use aqlite_core::abi::KernelObject;
use aqlite_core::host::Key;
use aqlite_core::{Dispatch, Error, Queue, Result, SignalAccess};
use core::ffi::c_void;
use core::ptr::NonNull;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Job {
    pub function: KernelFn,
    pub context: *mut c_void,
    /// What is pinned: the packet's kernel, or the queue's hook.
    kernel: KernelObject,
    queue: NonNull<Queue<'static>>,
    pub dispatch: Dispatch,
}

// SAFETY: a kernel may be called from any thread, and a queue is `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    /// Pins the dispatch's kernel. [`Error::Cancelled`] means that its scope has ended.
    #[inline]
    pub fn new(
        state: &State,
        queue: &Queue<'static>,
        dispatch: &Dispatch,
        kernel: KernelObject,
    ) -> Result<Self> {
        let scopes = &state.cpu.scopes.registry;
        let (function, context): (KernelFn, *mut c_void) = if scopes.issued(kernel) {
            scopes
                .pin(kernel)
                .then_some((call_closure as KernelFn, core::ptr::null_mut()))
                .ok_or(Error::Cancelled)?
        } else {
            state.cpu.kernels.pin(kernel).ok_or(Error::InvalidKernel)?
        };
        Ok(Self { function, context, kernel, queue: queue.into(), dispatch: *dispatch })
    }

    #[inline]
    pub fn queue(&self) -> &Queue<'static> {
        // SAFETY: a queue is not freed while its lane has a job.
        unsafe { self.queue.as_ref() }
    }

    /// Why no further workgroup should start. A malformed packet behind the job is no reason.
    #[inline]
    pub fn reason_to_stop(&self, state: &State, halted: impl FnOnce() -> bool) -> Option<Error> {
        let scopes = &state.cpu.scopes.registry;
        let cancelled =
            scopes.issued(self.kernel) && !scopes.table.is_open(Key(self.kernel.0).index());
        self.queue().fault().filter(|_| halted()).or(cancelled.then_some(Error::Cancelled))
    }

    /// Ends the job, once no workgroup of it runs.
    #[inline(always)]
    pub fn wrap_up(&self, state: &State, failure: Option<Error>) {
        #[cfg(feature = "probe")]
        state.trace_end(self.queue(), self.dispatch.id(), failure);
        // A scope's owner waits for the pin as soon as it has seen the signal. Nobody is in a
        // hurry for a registered kernel's, so there the signal goes first.
        let scopes = &state.cpu.scopes.registry;
        let scoped = scopes.issued(self.kernel);
        if scoped {
            scopes.unpin(state, self.kernel);
        }
        match failure {
            Some(cause) => {
                self.queue().discard(&(*self.dispatch.packet()).into(), cause, &state.signals)
            }
            // On a CPU the release of the signal is the packet's release fence, whatever its scope.
            None => state.signals.complete(
                self.dispatch.packet().completion_signal,
                self.dispatch.started().map(|start| start..clock::now()),
            ),
        }
        if !scoped {
            state.cpu.kernels.registry.unpin(state, self.kernel);
        }
    }
}
