//! The slab's side of sharing signals with devices. The devices are behind a trait so that a
//! program which never asks for them does not link them.

use super::SignalSlab;
use crate::sys::memory::Mapping;
use aqlite_core::host::Ref;
use aqlite_core::sync::poll_until;
use aqlite_core::{Error, Promiser, Result, Signal};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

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

    /// Stops their transfers and their thread.
    fn shut_down(&self);

    /// Gives back all that they hold but [`Devices::mapping`].
    ///
    /// # Safety
    /// Nothing uses the runtime any more.
    unsafe fn free(&self);

    /// The memory that they are in.
    fn mapping(&self) -> &Mapping;
}

/// The devices, once there are any.
#[derive(Default)]
pub(crate) struct Attached {
    devices: AtomicPtr<&'static dyn Devices>,
    /// They could not be set up, and only wait to be freed.
    abandoned: AtomicBool,
}

impl Attached {
    #[inline]
    fn get(&self) -> Option<&'static dyn Devices> {
        // SAFETY: `attach` stores a reference that lasts until `free`. Acquire: pairs with it.
        unsafe { self.devices.load(Acquire).as_ref() }.copied()
    }

    /// For a signal that has just been created. A slot keeps its mailbox when it is reused.
    #[inline(always)]
    pub(super) fn share(&self, index: u32, signal: &Signal, interrupts: bool) -> Result<()> {
        match self.get() {
            Some(devices) if !signal.interrupts() && !self.abandoned.load(Relaxed) => {
                devices.share(index, signal, interrupts)
            }
            _ => Ok(()),
        }
    }

    pub fn share_queue(&self, index: u32, address: Option<usize>) -> Result<()> {
        let devices = self.get().filter(|_| !self.abandoned.load(Relaxed));
        devices.map_or(Ok(()), |devices| devices.share_queue(index, address))
    }

    pub fn notice_failure(&self) {
        if let Some(devices) = self.get() {
            devices.notice_failure();
        }
    }

    pub fn shut_down(&self) {
        if let Some(devices) = self.get() {
            devices.shut_down();
        }
    }

    /// # Safety
    /// Nothing uses the runtime any more.
    pub unsafe fn free(&self) {
        if let Some(devices) = self.get() {
            // SAFETY: the caller's promise. The mapping is moved out once, and dropped last.
            unsafe {
                let mapping = core::ptr::read(devices.mapping());
                devices.free();
                drop(mapping);
            }
        }
    }
}

impl SignalSlab {
    /// Shares every signal, present and future, with `devices`.
    pub fn attach(&'static self, devices: &'static &'static dyn Devices) -> Result<()> {
        // Release: pairs with `Attached::get`.
        self.devices.devices.store(core::ptr::from_ref(devices).cast_mut(), Release);
        self.share_all(*devices).inspect_err(|_| self.devices.abandoned.store(true, Relaxed))
    }

    fn share_all(&'static self, devices: &dyn Devices) -> Result<()> {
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

    /// See [`aqlite_core::Host::listen_for`].
    pub fn listen_for(&self, signal: aqlite_core::abi::SignalHandle) {
        if let Some((devices, index)) = self.devices.get().zip(self.index_of(signal)) {
            devices.watch(index);
        }
    }

    /// Every signal's index is below this.
    pub fn high_water(&self) -> u32 {
        self.slab.high_water()
    }

    /// The signals of all slots that have been used.
    pub fn all(&self) -> impl Iterator<Item = &'static Signal> {
        (0..self.high_water()).filter_map(|index| self.at(index))
    }

    /// Fails the signals that `promiser`, which has stopped, still owes.
    pub fn break_promises(&self, promiser: Promiser, cause: Error) {
        self.all().for_each(|signal| signal.break_promise(promiser, cause));
    }
}
