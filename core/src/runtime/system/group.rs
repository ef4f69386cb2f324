//! Signal groups: lists of signals to wait on together.

use super::System;
use crate::abi::SignalHandle;
use crate::host::{Item, Key};
use crate::runtime::memory::GrowableArray;
use crate::{Error, Result};

/// Names a signal group. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub u64);

pub(super) struct SignalGroup(GrowableArray<SignalHandle>);

impl Item for SignalGroup {}

impl System {
    /// Keeps a copy of `signals`, of which there must be at least one. It does not keep them alive.
    pub fn create_group(&self, signals: &[SignalHandle]) -> Result<GroupId> {
        if signals.is_empty() {
            return Err(Error::InvalidArgument);
        }
        for &signal in signals {
            self.runtime.parts.signals.retain(signal)?;
        }
        let mut handles = GrowableArray::new(self.runtime.config().memory);
        handles.extend(signals)?;
        let key = self.tables().groups.slots().insert(SignalGroup(handles));
        key.map(|key| GroupId(key.0)).ok_or(Error::TooManyGroups)
    }

    /// Lends a group's signals, unless it has been destroyed.
    pub fn with_group<R>(
        &self,
        group: GroupId,
        visit: impl FnOnce(&[SignalHandle]) -> R,
    ) -> Result<R> {
        let group = self.tables().groups.slots().get(Key(group.0)).ok_or(Error::StaleHandle)?;
        Ok(visit(&group.0))
    }

    /// Ends a group. Waits on it that are under way go on.
    pub fn destroy_group(&self, group: GroupId) -> Result<()> {
        self.tables().groups.slots().remove(Key(group.0)).map(drop).ok_or(Error::StaleHandle)
    }
}
