//! Where `aqlite dump` finds a stream's state, from another process.
//!
//! The command may come from another compiler, which lays structures out differently. So the program
//! gives their offsets, and the enums that the command reads have a `repr` and fixed discriminants.

use super::Stream;
use super::state::{Entry, StreamState};
use core::mem::offset_of;
use zerocopy::{FromBytes, IntoBytes};

/// The offsets in bytes of the fields of these names, in a stream's state and in an entry.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
#[allow(missing_docs, reason = "each is named for its field")]
pub struct StateLayout {
    pub entries: u16,
    pub accepted: u16,
    pub encoded: u16,
    pub server: u16,
    pub serving: u16,
    pub deferred: u16,
    pub releaser: u16,
    pub progress: u16,
    /// The size of an entry.
    pub entry_bytes: u16,
    pub work: u16,
    pub block: u16,
    pub last: u16,
}

static LAYOUT: StateLayout = StateLayout {
    entries: offset_of!(StreamState, entries) as u16,
    accepted: offset_of!(StreamState, accepted) as u16,
    encoded: offset_of!(StreamState, encoded) as u16,
    server: offset_of!(StreamState, server) as u16,
    serving: offset_of!(StreamState, serving) as u16,
    deferred: offset_of!(StreamState, deferred) as u16,
    releaser: offset_of!(StreamState, releaser) as u16,
    progress: offset_of!(StreamState, progress) as u16,
    entry_bytes: size_of::<Entry>() as u16,
    work: offset_of!(Entry, work) as u16,
    block: offset_of!(Entry, block) as u16,
    last: offset_of!(Entry, last) as u16,
};

impl<'a> Stream<'a> {
    /// The addresses of the stream, of its state, and of the state's layout.
    pub(crate) fn addresses(&'a self) -> [u64; 3] {
        let state: *const StreamState<'a> = &*self.lock();
        let stream = core::ptr::from_ref(self);
        [stream.addr(), state.expose_provenance(), (&raw const LAYOUT).expose_provenance()]
            .map(|address| address as u64)
    }
}
