//! The public handle to a signal.

use super::slab::{SignalRef, SignalSlab};
use crate::runtime::os;
use crate::runtime::part::{Part, Shared};
use crate::{Error, Result};
use core::fmt;
use core::ops::Deref;

/// A signal of a [`Runtime`](crate::runtime::Runtime). Clones share it, and it is destroyed with
/// the last of them.
///
/// Its operations and waits are those of [`crate::Signal`].
#[derive(Clone)]
pub struct Signal {
    pub(crate) reference: SignalRef,
    /// Dropped after `reference`.
    slab: Shared<SignalSlab>,
}

impl Signal {
    #[inline]
    pub(crate) fn new(reference: SignalRef, slab: &Part<SignalSlab>) -> Self {
        Self { reference, slab: slab.share() }
    }

    /// What another process needs to attach the signal, if it is [shared](crate::runtime::Runtime::ipc_signal).
    pub fn ipc_handle(&self) -> Option<os::IpcSignalHandle> {
        self.slab.ipc.handle_of(&self.reference)
    }

    /// A reference to the signal, if it is one of `slab`'s.
    pub(crate) fn ref_in(&self, slab: &SignalSlab) -> Result<SignalRef> {
        core::ptr::eq(&**self.slab, slab)
            .then(|| self.reference.clone())
            .ok_or(Error::InvalidSignal)
    }
}

impl Deref for Signal {
    type Target = crate::Signal;

    #[inline]
    fn deref(&self) -> &crate::Signal {
        &self.reference
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reference.fmt(f)
    }
}
