//! Signal groups: lists of signals to wait on together.

use super::System;
use crate::abi::SignalHandle;
use crate::host::Key;
use crate::runtime::memory::Mapping;
use crate::{Error, Result};

/// Names a signal group. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupId(pub u64);

pub(super) struct Group {
    handles: Mapping,
    len: usize,
}

impl System {
    /// Keeps a copy of `signals`, of which there must be at least one. It does not keep them alive.
    pub fn create_group(&self, signals: &[SignalHandle]) -> Result<GroupId> {
        if signals.is_empty() {
            return Err(Error::InvalidArgument);
        }
        for &signal in signals {
            self.runtime.state.get().signals.pin(signal)?;
        }
        let handles = Mapping::new(self.runtime.config().memory, size_of_val(signals))?;
        // SAFETY: the mapping is new and large enough.
        unsafe {
            handles
                .base()
                .cast::<SignalHandle>()
                .as_ptr()
                .copy_from(signals.as_ptr(), signals.len())
        };
        let key = self.groups.insert(Group { handles, len: signals.len() });
        key.map(|key| GroupId(key.0)).ok_or(Error::TooManyGroups)
    }

    /// Lends a group's signals, unless it has been destroyed.
    pub fn with_group<R>(
        &self,
        group: GroupId,
        visit: impl FnOnce(&[SignalHandle]) -> R,
    ) -> Result<R> {
        let lend = |group: &Group| {
            let first = group.handles.base().cast().as_ptr();
            // SAFETY: `create_group` wrote this many.
            visit(unsafe { core::slice::from_raw_parts(first, group.len) })
        };
        // C may shut down while a thread waits on a group, which then still has to let go of it.
        let (groups, _state) = (self.groups, self.runtime.state.clone());
        groups.with(Key(group.0), lend).ok_or(Error::StaleHandle)
    }

    /// Ends a group. Waits on it that are under way go on.
    pub fn destroy_group(&self, group: GroupId) -> Result<()> {
        self.groups.remove(Key(group.0)).then_some(()).ok_or(Error::StaleHandle)
    }
}
