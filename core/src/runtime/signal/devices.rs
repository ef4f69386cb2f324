//! The slab's side of sharing signals with devices. The devices are behind a trait so that a
//! program which never asks for them does not link them.

use super::SignalSlab;
use crate::host::Ref;
use crate::runtime::part::Uncounted;
use crate::sync::poll_until;
use crate::{Result, Signal};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A runtime's devices.
pub(crate) trait Devices: Sync {
    /// Lets them reach signal `index` and, with `interrupts`, gives it a mailbox.
    fn share(&self, index: u32, signal: &Signal, interrupts: bool) -> Result<()>;

    /// Signal `index`, which has a mailbox, has gained a watcher.
    fn watch(&self, index: u32);

    /// A signal that their work may wait for has failed.
    fn notice_failure(&self);

    /// Lets them reach the page at `address`, the `amd_queue_t` of queue `index`, or with `None`
    /// ends that.
    fn share_queue(&self, index: u32, address: Option<usize>) -> Result<()>;

    /// Stops their copy engines, and fails the transfers that those had not finished.
    fn stop_transfers(&self);
}

/// The devices, once there are any.
#[derive(Default)]
pub(crate) struct Attached {
    devices: spin::Once<Uncounted<dyn Devices>>,
    /// They could not be set up, or are being dropped. Relaxed: they outlive every other thread's
    /// calls either way.
    is_detached: AtomicBool,
}

impl Attached {
    #[inline(always)]
    fn get(&self) -> Option<&dyn Devices> {
        let devices = self.devices.get()?;
        if self.is_detached.load(Relaxed) { None } else { Some(&**devices) }
    }

    pub fn detach(&self) {
        self.is_detached.store(true, Relaxed);
    }

    /// For a signal that has just been created. A slot keeps its mailbox when it is reused.
    #[inline(always)]
    pub(super) fn share(&self, index: u32, signal: &Signal, interrupts: bool) -> Result<()> {
        let devices = self.get().filter(|_| !signal.interrupts());
        devices.map_or(Ok(()), |devices| devices.share(index, signal, interrupts))
    }

    pub fn share_queue(&self, index: u32, address: Option<usize>) -> Result<()> {
        self.get().map_or(Ok(()), |devices| devices.share_queue(index, address))
    }

    pub fn notice_failure(&self) {
        self.get().inspect(|devices| devices.notice_failure());
    }

    pub fn stop_transfers(&self) {
        self.get().inspect(|devices| devices.stop_transfers());
    }
}

impl SignalSlab {
    /// Shares every signal, present and future, with `devices`, which detach as they are dropped.
    pub fn attach(&self, devices: Uncounted<dyn Devices>) -> Result<()> {
        self.share_all(&**self.devices.devices.call_once(|| devices))
            .inspect_err(|_| self.devices.detach())
    }

    fn share_all(&self, devices: &dyn Devices) -> Result<()> {
        // This takes the table's lock. A signal reserved before that is below the high-water
        // mark, and the creator of a later one sees the devices.
        let newest = self.create_private(0)?;
        for index in (0..self.high_water()).filter(|&index| index != Ref::index(&newest)) {
            poll_until(self.hub().platform(), || self.at(index).is_some());
            let Some(signal) = self.at(index) else { continue };
            devices.share(index, signal, true)?;
            if signal.has_abandoned_work() {
                devices.notice_failure();
            }
            // Its watchers arm again, and this time say so.
            signal.notify();
            if signal.is_watched() {
                devices.watch(index);
            }
        }
        Ok(())
    }

    /// See [`crate::Host::listen_for`].
    pub fn listen_for(&self, signal: crate::abi::SignalHandle) {
        if let Some((devices, index)) = self.devices.get().zip(self.index_of(signal)) {
            devices.watch(index);
        }
    }

    /// Every signal's index is below this.
    pub fn high_water(&self) -> u32 {
        self.slab.high_water()
    }
}
