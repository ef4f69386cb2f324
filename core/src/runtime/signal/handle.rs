//! The public handle to a signal, and the runtime's calls that make and find one.

use super::slab::{SignalPin, SignalSlab};
use crate::abi::SignalHandle;
use crate::runtime::Runtime;
use crate::runtime::part::Shared;
use crate::{Error, Result, Signal as CoreSignal};
use core::fmt;
use core::ops::Deref;

/// A signal of a [`Runtime`]. Clones share it, and it is destroyed with the last of them.
///
/// Its operations and waits are those of [`crate::Signal`].
#[derive(Clone)]
pub struct Signal {
    pub(crate) pin: SignalPin,
    /// Dropped after `pin`.
    slab: Shared<SignalSlab>,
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
            match self.load(crate::Order::Acquire) {
                later if later > value => value = later,
                _ => break,
            }
        }
        value
    }

    /// A reference to the signal, if it is one of `slab`'s.
    pub(crate) fn pin_in(&self, slab: &SignalSlab) -> Result<SignalPin> {
        core::ptr::eq(&**self.slab, slab).then(|| self.pin.clone()).ok_or(Error::InvalidSignal)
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
        self.pin.get().fmt(f)
    }
}

impl Runtime {
    /// Creates a signal.
    #[inline]
    pub fn signal(&self, value: i64) -> Result<Signal> {
        let slab = &self.state.signals;
        Ok(Signal { pin: slab.create(value)?.publish(), slab: slab.share() })
    }

    /// Creates a signal that is known only by its handle, as in C. It lives until
    /// [`Runtime::destroy_signal`] or the end of the runtime.
    #[doc(hidden)]
    #[inline(always)]
    pub fn create_signal(&self, value: i64) -> Result<SignalHandle> {
        let signal = self.state.signals.create(value)?;
        let handle = signal.handle();
        signal.into_key();
        Ok(handle)
    }

    /// Ends a signal made by [`Runtime::create_signal`]. Waiters and handlers keep it until they
    /// are done. Any other handle is refused.
    #[doc(hidden)]
    #[inline(always)]
    pub fn destroy_signal(&self, handle: SignalHandle) -> Result<()> {
        let signals = &self.state.signals;
        match signals.index_of(handle) {
            Some(index) if signals.slab.slots().remove_at(index) => Ok(()),
            _ => Err(Error::InvalidSignal),
        }
    }

    /// Shares the signal with this handle, unless it has been destroyed.
    ///
    /// # Safety
    /// If it is a queue's doorbell, it is not rung after the queue is gone. A GPU queue's holds an
    /// address that kernels store to, so it is changed in no other way.
    #[inline]
    pub unsafe fn signal_from_handle(&self, handle: SignalHandle) -> Result<Signal> {
        Ok(Signal { pin: self.state.signals.pin(handle)?, slab: self.state.signals.share() })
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
        // SAFETY: the two functions ask the same of their callers.
        (unsafe { self.signal_peeker() })(handle)
    }

    /// [`Runtime::peek_signal`] as a function that a loop over many handles keeps in registers.
    ///
    /// # Safety
    /// As for [`Runtime::peek_signal`].
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn signal_peeker<'a>(&'a self) -> impl Fn(SignalHandle) -> Option<&'a CoreSignal> {
        let find = self.state.signals.slab.kept_finder();
        // Only an argument can carry the attribute.
        core::convert::identity(
            #[inline(always)]
            move |handle: SignalHandle| find(usize::try_from(handle.0).ok()?),
        )
    }

    /// Where a consumer that you write finds the signals that packets name.
    ///
    /// # Safety
    /// It completes a signal only for a packet that names it and has ended: streams trust theirs.
    pub unsafe fn signals(&self) -> &dyn crate::SignalAccess {
        &self.state.signals
    }
}
