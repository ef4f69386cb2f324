//! The runtime's signals: one slab, in which a handle is simply a signal's address.
//!
//! Slots stay mapped until the runtime is gone, so a late write to a destroyed signal is harmless.
//! A stale handle is recognised until its slot is reused, after 256 more signals have been
//! destroyed or when the slab is full.

#[cfg(feature = "kfd")]
mod devices;

#[cfg(feature = "kfd")]
pub(crate) use devices::Devices;

use crate::Runtime;
use crate::state::{Kept, State, StateRef};
use aqlite_core::abi::{AmdQueue, SignalHandle};
use aqlite_core::atomic::cold_path;
use aqlite_core::host::{Life, Table};
use aqlite_core::{Error, Hub, Result, Signal as CoreSignal, Signals};
use core::cell::UnsafeCell;
use core::fmt;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;

const QUARANTINE: u32 = 256;

/// Who a signal is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Program,
    Internal,
    Private,
}

#[repr(transparent)]
pub(crate) struct SignalCell(UnsafeCell<MaybeUninit<CoreSignal>>);

// SAFETY: a cell is written once, before its slot is first opened, and only read after that.
unsafe impl Sync for SignalCell {}

pub(crate) struct SignalSlab {
    hub: &'static Hub,
    pub cells: &'static [SignalCell],
    table: Table<'static>,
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
    fn create(&'static self, value: i64, purpose: Use) -> Result<SignalPin> {
        let Some(slot) = self.table.reserve(purpose == Use::Program) else {
            cold_path();
            return Err(Error::TooManySignals);
        };
        let cell = self.cells.get(slot.index as usize).ok_or(Error::TooManySignals)?.0.get();
        // SAFETY: a fresh cell is ours alone, and any other was written when it was fresh.
        let signal = unsafe {
            if slot.fresh {
                cold_path();
                cell.write(MaybeUninit::new(CoreSignal::new(self.hub, value)));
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
    fn index_of(&self, handle: SignalHandle) -> Option<u32> {
        let offset = usize::try_from(handle.0).ok()?.wrapping_sub(self.cells.as_ptr().addr());
        // Rotating turns a misaligned offset into a huge index.
        let index = offset.rotate_right(size_of::<SignalCell>().ilog2());
        (index < self.cells.len()).then_some(index as u32)
    }

    /// The signal in the slot that `handle` points at, if `in_use` says that the slot has been
    /// opened.
    #[inline(always)]
    fn lookup(
        &self,
        handle: SignalHandle,
        in_use: impl FnOnce(u32) -> bool,
    ) -> Option<&'static CoreSignal> {
        let index = self.index_of(handle)?;
        if !in_use(index) {
            return None;
        }
        // SAFETY: a slot that has been opened is initialised.
        Some(unsafe { (*self.cells.get(index as usize)?.0.get()).assume_init_ref() })
    }

    /// [`Signals::find`], with no call even in a library that is built for size.
    #[inline(always)]
    pub fn find_inline(&self, handle: SignalHandle) -> Option<&CoreSignal> {
        self.lookup(handle, |index| self.table.pins(index) > 0)
    }

    /// Frees a slot whose last pin has gone.
    #[inline(always)]
    fn recycle(&self, index: u32, signal: &CoreSignal) {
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
    pub fn reserve_for_queue(signal: &CoreSignal, queue: *const AmdQueue) {
        // SAFETY: the field is an atomic, which devices only read.
        unsafe { (*signal.abi()).queue.store(queue.addr() as u64, Relaxed) };
    }

    /// Whether any task may watch `signal`.
    #[cfg(feature = "cpu-agent")]
    pub fn is_shareable(signal: &CoreSignal) -> bool {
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
    fn find(&self, handle: SignalHandle) -> Option<&CoreSignal> {
        self.find_inline(handle)
    }
}

/// Keeps a signal's slot from being reused. It does not keep the runtime mapped.
pub(crate) struct SignalPin {
    slab: Kept<SignalSlab>,
    signal: Kept<CoreSignal>,
}

impl SignalPin {
    #[inline(always)]
    fn new(slab: &'static SignalSlab, signal: &'static CoreSignal) -> Self {
        Self { slab: Kept::new(slab), signal: Kept::new(signal) }
    }

    #[inline]
    pub fn get(&self) -> &'static CoreSignal {
        self.signal.get()
    }

    #[inline]
    fn index(&self) -> u32 {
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

/// A signal of a [`Runtime`]. Clones share it, and it is destroyed with the last of them.
///
/// Its operations and waits are those of [`aqlite_core::Signal`].
#[derive(Clone)]
pub struct Signal {
    pub(crate) pin: SignalPin,
    pub(crate) state: StateRef,
}

impl Signal {
    /// For a consumer that has just waited for a rising counter, such as a doorbell, and seen
    /// `value`. While the counter keeps rising it stands back, for 8 µs at most, and then returns
    /// the latest value. Taking a stream in large batches keeps the consumer out of the producer's
    /// cache lines. A single write costs a quarter of a microsecond.
    #[doc(hidden)]
    pub fn wait_out_burst(&self, mut value: i64) -> i64 {
        let start = Runtime::now();
        for nanoseconds in [250, 2000, 4000, 6000, 8000] {
            while Runtime::now() - start < nanoseconds {
                core::hint::spin_loop();
            }
            match self.load(aqlite_core::Order::Acquire) {
                later if later > value => value = later,
                _ => break,
            }
        }
        value
    }

    /// The signal's pin, if it belongs to the runtime of `state`.
    pub(crate) fn pin_in(&self, state: &State) -> Result<SignalPin> {
        core::ptr::eq(self.state.get(), state).then(|| self.pin.clone()).ok_or(Error::InvalidSignal)
    }
}

impl Deref for Signal {
    type Target = CoreSignal;

    #[inline]
    fn deref(&self) -> &CoreSignal {
        self.pin.get()
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pin.signal.fmt(f)
    }
}

impl Runtime {
    /// Creates a signal.
    #[inline]
    pub fn signal(&self, value: i64) -> Result<Signal> {
        Ok(Signal {
            pin: self.state.get().signals.create(value, Use::Program)?,
            state: self.state.clone(),
        })
    }

    /// Creates a signal that is known only by its handle, as in C. It lives until
    /// [`Runtime::destroy_signal`] or the end of the runtime.
    #[doc(hidden)]
    #[inline(always)]
    pub fn create_signal(&self, value: i64) -> Result<SignalHandle> {
        let pin = self.state.get().signals.create(value, Use::Program)?;
        Ok(core::mem::ManuallyDrop::new(pin).signal.handle())
    }

    /// Ends a signal made by [`Runtime::create_signal`]. Waiters and handlers keep it until they
    /// are done. A stale or made-up handle, or one of the runtime's own, is refused.
    ///
    /// # Safety
    /// `handle` is not that of a signal made by [`Runtime::signal`].
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn destroy_signal(&self, handle: SignalHandle) -> Result<()> {
        let slab = &self.state.get().signals;
        let mut unpinned: Option<(u32, bool)> = None;
        let close = |index: u32| {
            let closed = slab.table.is_counted(index).then(|| slab.table.close_and_unpin(index));
            unpinned = closed.flatten().map(|was_last| (index, was_last));
            unpinned.is_some()
        };
        let signal = slab.lookup(handle, close).ok_or(Error::InvalidSignal)?;
        if let Some((index, true)) = unpinned {
            slab.recycle(index, signal);
        }
        Ok(())
    }

    /// Shares the signal with this handle, unless it has been destroyed.
    ///
    /// # Safety
    /// If it is a queue's doorbell, it is not rung after the queue is gone. A GPU queue's holds an
    /// address that kernels store to, so it is changed in no other way.
    #[inline]
    pub unsafe fn signal_from_handle(&self, handle: SignalHandle) -> Result<Signal> {
        Ok(Signal { pin: self.state.get().signals.pin(handle)?, state: self.state.clone() })
    }

    /// The signal with this handle, unless it has been destroyed. This takes no reference, so it
    /// is as cheap as a bounds check; if the signal is destroyed meanwhile, the result may come
    /// to stand for a later one.
    ///
    /// # Safety
    /// As for [`Runtime::signal_from_handle`], for whichever signal it stands for.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn peek_signal(&self, handle: SignalHandle) -> Option<&CoreSignal> {
        // SAFETY: the caller's promise.
        (unsafe { self.signal_peeker() })(handle)
    }

    /// [`Runtime::peek_signal`] as a function that a loop over many handles keeps in registers.
    ///
    /// # Safety
    /// As for [`Runtime::peek_signal`].
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn signal_peeker<'a>(&'a self) -> impl Fn(SignalHandle) -> Option<&'a CoreSignal> {
        let (cells, lives) = (self.state.signals.cells.as_ptr(), self.state.signals.table.lives());
        // Only an argument can carry the attribute.
        core::convert::identity(
            #[inline(always)]
            move |handle: SignalHandle| {
                let offset = usize::try_from(handle.0).ok()?.wrapping_sub(cells.addr());
                let life = lives.get(offset.rotate_right(size_of::<SignalCell>().ilog2()))?;
                if life.is_open() {
                    // SAFETY: each life has a cell, and an open one is initialised.
                    Some(unsafe { &*cells.byte_add(offset).cast() })
                } else {
                    None
                }
            },
        )
    }

    /// Where a consumer that you write finds the signals that packets name.
    ///
    /// # Safety
    /// It completes a signal only for a packet that names it and has ended: streams trust theirs.
    pub unsafe fn signals(&self) -> &dyn aqlite_core::SignalAccess {
        &self.state.signals
    }
}
