//! Where `aqlite dump` finds a stream's state, from another process.
//!
//! The command may come from another compiler, which lays structures out differently. So the program
//! gives their offsets, and the enums that the command reads have a `repr` and fixed discriminants.

use super::Stream;
use super::state::{Entry, StreamState};
use core::mem::offset_of;
use zerocopy::{FromBytes, IntoBytes};

macro_rules! layout {
    ($($owner:ident { $($field:ident),* })*) => {
        /// The offsets in bytes of the fields of these names, in a stream's state and in an entry.
        #[derive(Clone, Copy, FromBytes, IntoBytes)]
        #[repr(C)]
        #[allow(missing_docs, reason = "each is named for its field")]
        pub struct StateLayout {
            $($(pub $field: u16,)*)*
            /// The size of an entry.
            pub entry_bytes: u16,
        }

        static LAYOUT: StateLayout = StateLayout {
            $($($field: offset_of!($owner, $field) as u16,)*)*
            entry_bytes: size_of::<Entry>() as u16,
        };
    };
}

layout! {
    StreamState { entries, accepted, encoded, server, serving, deferred, releaser, progress }
    Entry { work, block, last }
}

impl<'a> Stream<'a> {
    /// The addresses of the stream, of its state, and of the state's layout.
    pub(crate) fn addresses(&'a self) -> [u64; 3] {
        let state: *const StreamState<'a> = &*self.lock();
        let stream = core::ptr::from_ref(self);
        [stream.addr(), state.expose_provenance(), (&raw const LAYOUT).expose_provenance()]
            .map(|address| address as u64)
    }
}
