//! Copies and fills of a system's allocations and locked ranges.

use super::System;
#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::abi::SignalHandle;
use crate::runtime::Signal;
use crate::transfer::Transfer;

impl System {
    /// Whether asynchronous transfers from now on give their signals timestamps, in
    /// [`Runtime::now`](crate::runtime::Runtime::now)'s time.
    pub fn time_transfers(&self, timed: bool) {
        self.runtime.parts.copies.set_timed(timed);
    }

    /// Makes `transfer` before it returns. A side may be any memory of the process.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if a side starts in an allocation and runs past its last page, or
    /// starts in mapped VRAM to which no GPU has access; or the fault of a GPU that takes part.
    ///
    /// # Safety
    /// Both sides are valid, and nothing else writes either or reads the destination meanwhile.
    pub unsafe fn transfer(&self, transfer: &Transfer) -> Result<()> {
        let router = self.runtime.parts.router();
        router.check(transfer)?;
        // SAFETY: the caller leaves both sides to the transfer until this returns.
        unsafe { router.run(transfer) }
    }

    /// Makes `transfer` once every dependency has been seen at 0, and then subtracts 1 from `done`.
    /// If a dependency fails first, or a GPU does, `done` fails and turns negative, once all other
    /// work that shares it has ended. The call never waits, and a refusal has no effect.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] as for [`System::transfer`]; [`Error::InvalidSignal`];
    /// [`Error::TooManyCopies`]; [`Error::TooManyHandlers`], since a dependency that is not met takes
    /// one; [`Error::NoThread`].
    ///
    /// # Safety
    /// Until then both sides stay valid, and nothing else writes either or reads the destination.
    pub unsafe fn transfer_async(
        &self,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let state = &self.runtime.parts;
        state.router().check(transfer)?;
        #[cfg(feature = "cpu-agent")]
        if transfer.parts() > 1 && state.router().is_on_host(transfer) {
            state.copies.enlist_workers(&state.cpu, || {
                let agent = self.cpu_agent().ok_or(crate::Error::Unsupported)?;
                self.create_own_queue(agent, &crate::runtime::QueueOptions::new())
            });
        }
        // SAFETY: the caller leaves both sides to the transfer until `done` says that it is over.
        unsafe { state.router().start(transfer, dependencies, done.ref_in(&state.signals)?) }
    }

    /// As [`System::transfer_async`], for moving shared pages.
    ///
    /// # Errors
    /// As for that function.
    #[cfg(feature = "kfd")]
    pub fn prefetch_async(
        &self,
        pages: crate::runtime::kfd::SharedRange,
        to: crate::runtime::kfd::Location,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let prefetch = move || pages.change(&[crate::runtime::kfd::SvmChange::Prefetch(to)]);
        let state = &self.runtime.parts;
        let done = done.ref_in(&state.signals)?;
        state.copies.start_call(crate::inline!(prefetch), dependencies, done)
    }
}
