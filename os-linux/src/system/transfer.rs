//! Copies and fills of a system's allocations and locked ranges.

use super::{Allocation, GRANULE, System};
use crate::Signal;
use aqlite_core::abi::SignalHandle;
use aqlite_core::transfer::{Pitched, Transfer};
use aqlite_core::{Error, Result};
use core::sync::atomic::Ordering::Relaxed;

impl System {
    /// Whether asynchronous transfers from now on give their signals timestamps, in
    /// [`Runtime::now`](crate::Runtime::now)'s time.
    pub fn time_transfers(&self, timed: bool) {
        self.runtime.state.copies.timed.store(timed, Relaxed);
    }

    /// Makes `transfer` before it returns. A side may be any memory of the process.
    ///
    /// # Safety
    /// Both sides are valid, and nothing else writes either or reads the destination meanwhile.
    pub unsafe fn transfer(&self, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller leaves both sides to the transfer, at whichever address.
        unsafe { self.runtime.state.copies.run(&self.as_agents_see(transfer)?) }
    }

    /// Makes `transfer` once every dependency has been seen at 0, and then subtracts 1 from `done`.
    /// If a dependency fails first, or a GPU does, `done` fails and turns negative, once all other
    /// work that shares it has ended. The call never waits, and a refusal has no effect.
    ///
    /// # Safety
    /// Until then both sides stay valid, and nothing else writes either or reads the destination.
    pub unsafe fn transfer_async(
        &self,
        transfer: &Transfer,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let (state, transfer) = (&self.runtime.state, self.as_agents_see(transfer)?);
        #[cfg(feature = "cpu-agent")]
        if transfer.parts() > 1 && state.copies.is_on_host(&transfer) {
            state.copies.enlist_workers(&self.runtime, || {
                let agent = self.cpu_agent().ok_or(Error::Unsupported)?;
                self.create_own_queue(agent, &crate::QueueOptions::new())
            });
        }
        // SAFETY: the caller leaves both sides to the transfer until `done` says that it is over.
        unsafe { state.copies.start(&transfer, dependencies, done.pin_in(&state.signals)?) }
    }

    /// As [`System::transfer_async`], for moving shared pages.
    #[cfg(feature = "kfd")]
    pub fn prefetch_async(
        &self,
        pages: crate::kfd::SharedRange,
        to: crate::kfd::Location,
        dependencies: &[SignalHandle],
        done: &Signal,
    ) -> Result<()> {
        let prefetch = move || pages.change(&[crate::kfd::SvmChange::Prefetch(to)]);
        let state = &self.runtime.state;
        state.copies.start_call(
            aqlite_core::inline!(prefetch),
            dependencies,
            done.pin_in(&state.signals)?,
        )
    }

    /// The transfer with each locked side at its address for agents. Refuses a side that starts in
    /// an allocation and runs past its last page.
    fn as_agents_see(&self, transfer: &Transfer) -> Result<Transfer> {
        let address_of = |side: Pitched| -> Result<u64> {
            let (address, len) = (side.address as usize, side.len as usize);
            match self.allocation(address, len).or_else(|| self.allocation(address, 1)) {
                Some(Allocation { locked: false, block, .. })
                    if len > block.address + block.size.next_multiple_of(GRANULE) - address =>
                {
                    Err(Error::InvalidArgument)
                }
                Some(Allocation { locked: true, block, host_address: Some(host), .. })
                    if address >= host && address + len <= host + block.size =>
                {
                    Ok((block.address + (address - host)) as u64)
                }
                _ => Ok(side.address),
            }
        };
        Ok(transfer.relocated(address_of(transfer.destination())?, address_of(transfer.source())?))
    }
}
