//! The slab of signals, in which a handle is simply a signal's address.
//!
//! Slots stay mapped until the runtime is gone, so a late write to a destroyed signal is harmless.
//! A stale handle is recognised until its slot is reused, after 256 more signals have been
//! destroyed or when the slab is full.

#[cfg(feature = "kfd")]
use super::devices;
use crate::state::Kept;
use aqlite_core::abi::{AmdQueue, SignalHandle};
use aqlite_core::atomic::cold_path;
use aqlite_core::host::{Life, Table};
use aqlite_core::{Error, Hub, Result, Signal, Signals};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;

const QUARANTINE: u32 = 256;

/// Who a signal is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Program,
    Internal,
    Private,
}

#[repr(transparent)]
pub(crate) struct SignalCell(pub(super) UnsafeCell<MaybeUninit<Signal>>);

// SAFETY: a cell is written once, before its slot is first opened, and only read after that.
unsafe impl Sync for SignalCell {}

pub(crate) struct SignalSlab {
    hub: &'static Hub,
    pub cells: &'static [SignalCell],
    pub(super) table: Table<'static>,
    #[cfg(feature = "kfd")]
    pub devices: devices::Attached,
}

impl SignalSlab {
    pub fn new(
        hub: &'static Hub,
        lives: &'static [Life],
        cells: &'static [SignalCell],
        limit: u32,
    ) -> Self {
        Self {
            hub,
            cells,
            table: Table::new(lives, hub.platform(), limit, QUARANTINE),
            #[cfg(feature = "kfd")]
            devices: devices::Attached::default(),
        }
    }

    /// A signal for the runtime's own use, which does not count towards the limit.
    pub fn create_internal(&'static self, value: i64) -> Result<SignalPin> {
        self.create_own(value, Use::Internal)
    }

    /// The same, for a signal that no device completes.
    pub fn create_private(&'static self, value: i64) -> Result<SignalPin> {
        self.create_own(value, Use::Private)
    }

    /// One copy serves both.
    #[inline(never)]
    fn create_own(&'static self, value: i64, purpose: Use) -> Result<SignalPin> {
        self.create(value, purpose)
    }

    #[inline(always)]
    pub(super) fn create(&'static self, value: i64, purpose: Use) -> Result<SignalPin> {
        let Some(slot) = self.table.reserve(purpose == Use::Program) else {
            cold_path();
            return Err(Error::TooManySignals);
        };
        let cell = self.cells.get(slot.index as usize).ok_or(Error::TooManySignals)?.0.get();
        // SAFETY: a fresh cell is ours alone, and any other was written when it was fresh.
        let signal = unsafe {
            if slot.fresh {
                cold_path();
                cell.write(MaybeUninit::new(Signal::new(self.hub, value)));
            }
            (*cell).assume_init_ref()
        };
        signal.reset(value);
        self.table.open(slot.index);
        let pin = SignalPin::new(self, signal);
        #[cfg(feature = "kfd")]
        self.devices.share(slot.index, signal, purpose != Use::Private)?;
        Ok(pin)
    }

    /// The slot that `handle` points at, in use or not.
    #[inline]
    pub(super) fn index_of(&self, handle: SignalHandle) -> Option<u32> {
        let offset = usize::try_from(handle.0).ok()?.wrapping_sub(self.cells.as_ptr().addr());
        // Rotating turns a misaligned offset into a huge index.
        let index = offset.rotate_right(size_of::<SignalCell>().ilog2());
        (index < self.cells.len()).then_some(index as u32)
    }

    /// The signal in the slot that `handle` points at, if `in_use` says that the slot has been
    /// opened.
    #[inline(always)]
    pub(super) fn lookup(
        &self,
        handle: SignalHandle,
        in_use: impl FnOnce(u32) -> bool,
    ) -> Option<&'static Signal> {
        let index = self.index_of(handle)?;
        if !in_use(index) {
            return None;
        }
        // SAFETY: a slot that has been opened is initialised.
        Some(unsafe { (*self.cells.get(index as usize)?.0.get()).assume_init_ref() })
    }

    /// [`Signals::find`], with no call even in a library that is built for size.
    #[inline(always)]
    pub fn find_inline(&self, handle: SignalHandle) -> Option<&Signal> {
        self.lookup(handle, |index| self.table.pins(index) > 0)
    }

    /// Frees a slot whose last pin has gone.
    #[inline(always)]
    pub(super) fn recycle(&self, index: u32, signal: &Signal) {
        // A barrier that still waits for the signal now faults its queue instead of hanging.
        signal.notify();
        self.table.recycle(index);
    }

    /// Pins a signal that has not been destroyed.
    #[inline]
    pub fn pin(&'static self, handle: SignalHandle) -> Result<SignalPin> {
        let signal =
            self.lookup(handle, |index| self.table.pin_open(index)).ok_or(Error::InvalidSignal)?;
        Ok(SignalPin::new(self, signal))
    }

    /// Makes a queue's own signal known as one that only that queue's task may watch.
    pub fn reserve_for_queue(signal: &Signal, queue: *const AmdQueue) {
        // SAFETY: the field is an atomic, which devices only read.
        unsafe { (*signal.abi()).queue.store(queue.addr() as u64, Relaxed) };
    }

    /// Whether any task may watch `signal`.
    #[cfg(feature = "cpu-agent")]
    pub fn is_shareable(signal: &Signal) -> bool {
        // SAFETY: only a load.
        unsafe { (*signal.abi()).queue.load(Relaxed) == 0 }
    }

    pub fn fail_all(&self, cause: Error) {
        for cell in self.cells.iter().take(self.table.high_water() as usize) {
            if let Some(signal) = self.find(SignalHandle(cell.0.get().addr() as u64)) {
                signal.fail(cause);
                // One that had failed already may have a waiter that took no notice of that.
                signal.notify();
            }
        }
    }
}

/// Packets may name a destroyed signal for as long as a waiter or a handler keeps it.
impl Signals for SignalSlab {
    #[inline]
    fn find(&self, handle: SignalHandle) -> Option<&Signal> {
        self.find_inline(handle)
    }
}

/// Keeps a signal's slot from being reused. It does not keep the runtime mapped.
pub(crate) struct SignalPin {
    slab: Kept<SignalSlab>,
    signal: Kept<Signal>,
}

impl SignalPin {
    #[inline(always)]
    fn new(slab: &'static SignalSlab, signal: &'static Signal) -> Self {
        Self { slab: Kept::new(slab), signal: Kept::new(signal) }
    }

    #[inline]
    pub fn get(&self) -> &'static Signal {
        self.signal.get()
    }

    #[inline]
    pub(super) fn index(&self) -> u32 {
        self.slab.index_of(self.signal.handle()).unwrap_or(u32::MAX)
    }
}

impl Clone for SignalPin {
    #[inline]
    fn clone(&self) -> Self {
        self.slab.table.pin_held(self.index());
        Self { ..*self }
    }
}

impl Drop for SignalPin {
    #[inline]
    fn drop(&mut self) {
        let index = self.index();
        if self.slab.table.unpin(index) {
            self.slab.recycle(index, self.get());
        }
    }
}
