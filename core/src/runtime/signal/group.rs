//! The table of signal groups: lists of signals to wait on together.

use crate::abi::SignalHandle;
use crate::host::Item;
use crate::runtime::memory::GrowableArray;
use crate::runtime::slab::Slab;

pub(crate) struct SignalGroup(pub GrowableArray<SignalHandle>);

impl Item for SignalGroup {}

pub(crate) struct SignalGroups(pub Slab<SignalGroup>);

impl Drop for SignalGroups {
    fn drop(&mut self) {
        (0..self.0.high_water()).for_each(|index| _ = self.0.remove_at(index));
    }
}
