//! Signal groups: lists of signals to wait on together.

use super::System;
use crate::abi::SignalHandle;
use crate::host::Key;
use crate::runtime::memory::GrowableArray;
use crate::runtime::signal::SignalGroup;
use crate::runtime::slab::Slab;
use crate::{Error, Result};

/// Names a signal group. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub u64);

impl System {
    fn groups(&self) -> &Slab<SignalGroup> {
        &self.runtime.parts.signal_groups.0
    }

    /// Keeps a copy of `signals`. It does not keep them alive.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if there is no signal; [`Error::InvalidSignal`];
    /// [`Error::TooManyGroups`].
    pub fn create_group(&self, signals: &[SignalHandle]) -> Result<GroupId> {
        if signals.is_empty() {
            return Err(Error::InvalidArgument);
        }
        for &signal in signals {
            self.runtime.parts.signals.retain(signal)?;
        }
        let mut handles = GrowableArray::new(self.runtime.config().memory);
        handles.extend(signals)?;
        let key = self.groups().insert(SignalGroup(handles));
        key.map(|key| GroupId(key.0)).ok_or(Error::TooManyGroups)
    }

    /// Lends a group's signals.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if it has been destroyed.
    pub fn with_group<R>(
        &self,
        group: GroupId,
        visit: impl FnOnce(&[SignalHandle]) -> R,
    ) -> Result<R> {
        let group = self.groups().get(Key(group.0)).ok_or(Error::StaleHandle)?;
        Ok(visit(&group.0))
    }

    /// Ends a group. Waits on it that are under way go on.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if it has been destroyed already.
    pub fn destroy_group(&self, group: GroupId) -> Result<()> {
        self.groups().remove(Key(group.0)).map(drop).ok_or(Error::StaleHandle)
    }
}
