//! The commands that wait for, and write, a word of memory or a signal.

use super::enqueue::command_owning;
use super::slot::Slot;
use super::{Enqueue, Event, Pitched, Transfer};
use crate::abi::{Condition, SignalHandle};
use crate::runtime::Signal;
use crate::runtime::signal::SignalRef;
use crate::stream::{Command, Step};
use crate::{Error, Order, Result};
use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::{self, Ordering::Acquire};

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
    /// The transfer that stores `value` in it.
    fn store(self, value: u64) -> Result<Transfer> {
        let (address, bytes): (u64, &[u8]) = match self {
            Self::U32(address) => (address, &(value as u32).to_ne_bytes()),
            Self::U64(address) => (address, &value.to_ne_bytes()),
        };
        if address == 0 || !address.is_multiple_of(bytes.len() as u64) {
            return Err(Error::InvalidArgument);
        }
        Transfer::fill(address, bytes.len() as u64, bytes)
    }

    /// Reads it, and returns whether that was one atomic load.
    ///
    /// # Safety
    /// It is valid, and is only written atomically.
    unsafe fn read(self, slot: &Slot) -> Result<(u64, bool)> {
        let (router, store, mut bytes) = (slot.streams.router(), self.store(0)?, [0u8; 8]);
        let Pitched { address, len, .. } = store.destination();
        let copy = Transfer::linear(bytes.as_mut_ptr().expose_provenance() as u64, address, len)?;
        let is_on_host = router.is_on_host(&store);
        let place: *mut u8 = with_exposed_provenance_mut(address as usize);
        // SAFETY: the word is valid and aligned, and `bytes` are ours. Acquire: pairs with whoever
        // wrote the word after its data.
        unsafe {
            Ok(match self {
                Self::U32(_) if is_on_host => {
                    (atomic::AtomicU32::from_ptr(place.cast()).load(Acquire).into(), true)
                }
                #[cfg(target_has_atomic = "64")]
                Self::U64(_) if is_on_host => {
                    (atomic::AtomicU64::from_ptr(place.cast()).load(Acquire), true)
                }
                _ => (router.run(&copy).map(|()| u64::from_le_bytes(bytes))?, false),
            })
        }
    }
}

impl Enqueue<'_> {
    /// Holds later commands until `(word & mask) condition value`, compared without sign. The
    /// stream's thread polls the word, through a copy engine if the host cannot see it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the word is null or misaligned. Also [those of any
    /// command](Enqueue#errors).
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
        self.check(&word.store(0)?)?;
        let signed = |number: u64| (number ^ 1 << 63) as i64;
        let check = move |slot: &Slot| {
            // SAFETY: the caller keeps the word, and writes it atomically.
            let (seen, is_atomic) = unsafe { word.read(slot) }?;
            condition
                .holds(signed(seen & mask), signed(value))
                .then_some(is_atomic)
                .ok_or(Error::WouldBlock)
        };
        // A second read must bear out one that was not atomic.
        self.on_host(move |slot| if check(slot)? { Ok(()) } else { check(slot).map(drop) })
    }

    /// Stores `value` atomically, once all earlier commands have completed and their writes are
    /// visible.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the word is null or misaligned. Also [those of any
    /// command](Enqueue#errors).
    ///
    /// # Safety
    /// The word stays valid until the command has ended, and is only used atomically.
    pub unsafe fn write_value(&self, word: Word, value: u64) -> Result<Event> {
        let (steps, store) = ([Step::Marker, Step::Transfer], word.store(value)?);
        self.check(&store)?;
        // SAFETY: the caller keeps the word. The marker's release comes before the store.
        unsafe { self.system_scope().submit(Command::new(&steps).arguments(&store)) }
    }

    /// Holds later commands until `(signal & mask) condition value`: in a barrier-value packet if
    /// the agent has them, and otherwise on the host. A failed signal fails the command or, once
    /// that packet is in the ring, faults the queue with [`Error::DependencyFailed`].
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] if the signal is another runtime's. Also [those of any
    /// command](Enqueue#errors).
    pub fn wait_signal(
        &self,
        signal: &Signal,
        mask: i64,
        condition: Condition,
        value: i64,
    ) -> Result<Event> {
        let reference = signal.ref_in(&self.slot.streams.signals)?;
        let steps = [Step::Until(signal.until(condition, value), mask)];
        // SAFETY: the block keeps the signal.
        command_owning(&steps, reference, |command| unsafe { self.submit(command) })
    }

    /// Stores `value` in a signal, once all earlier commands have completed. If the command does
    /// not run, the signal fails with [`Error::DependencyFailed`].
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] if the signal is another runtime's. Also [those of any
    /// command](Enqueue#errors).
    pub fn write_signal(&self, signal: &Signal, value: i64) -> Result<Event> {
        let reference = signal.ref_in(&self.slot.streams.signals)?;
        let write = SignalWrite(reference.handle(), Some(reference), value);
        // SAFETY: the block is the `SignalWrite` that both functions expect, and it owns its signal.
        command_owning(&[Step::Host(write_signal)], write, |command| unsafe {
            self.submit(command.release(release_signal))
        })
    }
}

/// The block of a `write_signal` command. The signal is taken out once it has been written.
/// `aqlite dump` reads the handle.
#[repr(C)]
struct SignalWrite(SignalHandle, Option<SignalRef>, i64);

/// # Safety
/// The block starts with a `SignalWrite`.
pub(super) unsafe fn write_signal(block: *mut u8, so_far: Result<()>) -> Result<()> {
    // SAFETY: a host step runs on one thread at a time.
    let SignalWrite(_, signal, value) =
        so_far.map(|()| unsafe { &mut *block.cast::<SignalWrite>() })?;
    signal.take().inspect(|signal| signal.store(*value, Order::Release));
    Ok(())
}

/// # Safety
/// The block starts with a `SignalWrite`, and this is its one release.
unsafe fn release_signal(block: *mut u8, _len: usize) {
    // SAFETY: the value was moved there, and is not used again.
    let SignalWrite(_, unwritten, _) = unsafe { block.cast::<SignalWrite>().read() };
    unwritten.inspect(|signal| signal.fail(Error::DependencyFailed));
}

impl Slot {
    /// Whether a command that waits for this thread to return is to store 0 in `signal`.
    pub(super) fn will_complete(&self, signal: SignalHandle) -> bool {
        self.core().has_host_step(write_signal, |block| {
            // SAFETY: that function's block is a `SignalWrite`, which only the server changes, and
            // this thread is the server.
            let SignalWrite(target, _, value) = unsafe { &*block.cast::<SignalWrite>() };
            *value == 0 && *target == signal
        })
    }
}
