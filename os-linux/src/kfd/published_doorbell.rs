//! The doorbell signal that C and kernels find in a GPU queue's `hsa_queue_t`.
//!
//! A kernel takes its value for the register's address and stores there, so it is not the signal
//! that [`Queue::doorbell`] lends to safe code. A store to either rings the same bell.

use crate::signal::{SignalPin, SignalSlab};
use crate::state::State;
use aqlite_core::abi::AmdSignal;
use aqlite_core::{Doorbell, Queue, Result};
use core::sync::atomic::Ordering::Relaxed;

pub(super) struct PublishedDoorbell(SignalPin);

impl PublishedDoorbell {
    /// Names a new signal as the doorbell of `queue`, which nobody has found yet.
    pub fn new(
        state: &'static State,
        queue: &Queue<'_>,
        bell: &'static &'static dyn Doorbell,
        register: u64,
    ) -> Result<Self> {
        let pin = state.signals.create_private(register as i64)?;
        let signal = pin.get();
        SignalSlab::reserve_for_queue(signal, queue.abi());
        signal.redirect(Some(bell));
        // SAFETY: both fields are atomics. Relaxed: opening the queue publishes them.
        unsafe {
            (*signal.abi()).kind.store(AmdSignal::DOORBELL, Relaxed);
            (*queue.abi()).hsa.doorbell_signal.store(signal.handle().0, Relaxed);
        }
        Ok(Self(pin))
    }
}

impl Drop for PublishedDoorbell {
    fn drop(&mut self) {
        let signal = self.0.get();
        signal.redirect(None);
        // SAFETY: the field is an atomic, and no device reads it any more.
        unsafe { (*signal.abi()).kind.store(AmdSignal::USER, Relaxed) };
    }
}
