//! From the handle in a packet back to the signal.

use super::Signal;
use crate::abi::SignalHandle;

/// A set of signals in which a handle can be looked up without trusting it.
pub trait Signals: Sync {
    /// The signal with this handle, or `None` if the handle is made up or stale.
    fn find(&self, handle: SignalHandle) -> Option<&Signal>;
}

impl Signals for [Signal] {
    #[inline]
    fn find(&self, handle: SignalHandle) -> Option<&Signal> {
        let offset = usize::try_from(handle.0).ok()?.wrapping_sub(self.as_ptr().addr());
        self.get(offset / size_of::<Signal>())
            .filter(|_| offset.is_multiple_of(size_of::<Signal>()))
    }
}

impl<const N: usize> Signals for [Signal; N] {
    #[inline]
    fn find(&self, handle: SignalHandle) -> Option<&Signal> {
        self.as_slice().find(handle)
    }
}
