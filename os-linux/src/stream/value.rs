//! The commands that wait for, and write, a word of memory or a signal.

use super::agent::Agent;
use super::closure::moving;
use super::enqueue::Draft;
use super::{Enqueue, Event, Transfer};
use crate::Signal;
use aqlite_core::abi::Condition;
use aqlite_core::stream::Step;
use aqlite_core::{Error, Order, Result};
use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Acquire};

/// An aligned word of memory that a stream waits on or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Word {
    /// 32 bits at this address.
    U32(u64),
    /// 64 bits at this address.
    U64(u64),
}

impl Word {
    /// The address and the size.
    fn checked(self) -> Result<(u64, u64)> {
        let (address, size) = match self {
            Self::U32(address) => (address, 4),
            Self::U64(address) => (address, 8),
        };
        let sound = address != 0 && address.is_multiple_of(size);
        sound.then_some((address, size)).ok_or(Error::InvalidArgument)
    }

    /// # Safety
    /// It is aligned, the host can read it, and it is only written atomically.
    unsafe fn load(self) -> u64 {
        let at = |address: u64| with_exposed_provenance_mut::<u8>(address as usize);
        // SAFETY: the caller's promise. Acquire: pairs with whoever wrote it after its data.
        unsafe {
            match self {
                Self::U32(address) => AtomicU32::from_ptr(at(address).cast()).load(Acquire).into(),
                Self::U64(address) => AtomicU64::from_ptr(at(address).cast()).load(Acquire),
            }
        }
    }

    /// Copies it out of a GPU's memory, which is little-endian.
    ///
    /// # Safety
    /// It is memory of `agent`'s.
    unsafe fn fetch(self, agent: &dyn Agent) -> Result<u64> {
        let ((address, size), mut bytes) = (self.checked()?, [0u8; 8]);
        let copy = Transfer::linear(bytes.as_mut_ptr().expose_provenance() as u64, address, size)?;
        // SAFETY: the caller's promise, and the bytes are ours.
        unsafe { agent.transfer_on_host(&copy) }?;
        Ok(u64::from_le_bytes(bytes))
    }
}

impl Enqueue<'_> {
    /// Holds later commands until `(word & mask) condition value`, compared without sign. The
    /// stream's thread polls the word, through a copy engine if the host cannot see it.
    ///
    /// # Safety
    /// The word stays valid until the command has ended, and is only written atomically.
    pub unsafe fn wait_value(
        &self,
        word: Word,
        mask: u64,
        condition: Condition,
        value: u64,
    ) -> Result<Event> {
        let ((address, size), agent) = (word.checked()?, self.agent());
        let on_host = agent.is_on_host(address, size);
        let signed = |number: u64| (number ^ 1 << 63) as i64;
        // SAFETY: the caller's promise.
        unsafe {
            self.on_host(&[], move || {
                // An engine's copy is not known to be atomic, so a second must bear the first out.
                (0..if on_host { 1 } else { 2 }).try_for_each(|_| {
                    let seen = if on_host { word.load() } else { word.fetch(agent)? };
                    let met = condition.holds(signed(seen & mask), signed(value));
                    met.then_some(()).ok_or(Error::WouldBlock)
                })
            })
        }
    }

    /// Stores `value` atomically, once all earlier commands have completed and their writes are
    /// visible.
    ///
    /// # Safety
    /// The word stays valid until the command has ended, and is only used atomically.
    pub unsafe fn write_value(&self, word: Word, value: u64) -> Result<Event> {
        let (address, size) = word.checked()?;
        let store = match word {
            Word::U32(_) => Transfer::fill(address, size, &(value as u32).to_ne_bytes()),
            Word::U64(_) => Transfer::fill(address, size, &value.to_ne_bytes()),
        };
        let store = store?;
        // SAFETY: the caller's promise. The marker's release comes before the store.
        moving(store, |draft| unsafe {
            self.submit(&Draft { steps: &[Step::Marker, Step::Transfer], system: true, ..draft })
        })
    }

    /// Holds later commands until `(signal & mask) condition value`: in a barrier-value packet if
    /// the agent has them, and otherwise on the host. A failed signal fails the command or, once
    /// that packet is in the ring, faults the queue with [`Error::DependencyFailed`].
    pub fn wait_signal(
        &self,
        signal: &Signal,
        mask: i64,
        condition: Condition,
        value: i64,
    ) -> Result<Event> {
        let pin = signal.pin_in(&self.slot.state.signals)?;
        let steps = [Step::Until(pin.get().until(condition, value), mask)];
        // SAFETY: the block keeps the signal.
        moving(pin, |draft| unsafe { self.submit(&Draft { steps: &steps, ..draft }) })
    }

    /// Stores `value` in a signal, once all earlier commands have completed.
    pub fn write_signal(&self, signal: &Signal, value: i64) -> Result<Event> {
        let pin = signal.pin_in(&self.slot.state.signals)?;
        let store = move || {
            pin.get().store(value, Order::Release);
            Ok(())
        };
        // SAFETY: the closure owns all that it uses.
        unsafe { self.on_host(&[], store) }
    }
}
