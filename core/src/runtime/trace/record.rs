//! What a runtime tells the command, in pieces the size of a packet.

use crate::abi::KernelDispatch;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// What a [`Record`] says, and so what its words are. The numbers are clear of AQL's packet types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Kind {
    /// A runtime has started. Words: the process id, and the time.
    Started = 16,
    /// A queue has reached a packet. Words: its id, the time, its completion signal and its first
    /// 8 bytes; and for a dispatch, its kernel's key and its bytes 8 to 23, the grid among them.
    /// If `detail` is 1 the packet has only been submitted, and its `End` says when it began.
    /// Otherwise the times of both may be in [ticks](super::Mode::Trace).
    Begin,
    /// Follows a barrier's `Begin`. Words: its id, and the five signals that it may wait for.
    Waits,
    /// A packet is about to complete. Words: its id, the time, and perhaps when it began.
    /// `detail` is its error's code.
    End,
    /// Text: a kernel's name. Words: its key, and the address of its code if that is known.
    Name,
    /// Text: the path of a loaded ELF file. Words: its load bias, and its end in memory.
    Module,
    /// A sample. Words: the PC, and its kernel's key, or 0 on a GPU.
    Sample,
    /// Text: a piece of a loaded code object's file. Words: the image's base address, and the
    /// piece's offset in the file.
    Code,
}

/// One record.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record {
    /// A [`Kind`] by number.
    pub kind: u8,
    /// For text, how many bytes follow the second word, plus [`Record::MORE`].
    pub detail: u8,
    /// Which of the runtimes that share the channel.
    pub runtime: u16,
    /// The queue's id.
    pub queue: u32,
    /// See [`Kind`].
    pub words: [u64; 7],
}

impl Record {
    /// Says that the text goes on in the next record.
    pub const MORE: u8 = 0x80;
    pub(super) const TEXT_BYTES: usize = 40;

    /// The kind, unless the number is unknown.
    pub fn kind(&self) -> Option<Kind> {
        zerocopy::try_transmute!(self.kind).ok()
    }

    /// This record's part of a text.
    pub fn text(&self) -> &[u8] {
        let length = usize::from(self.detail & !Self::MORE).min(Self::TEXT_BYTES);
        &self.words[2..].as_bytes()[..length]
    }
}

const ADDRESS_BITS: u32 = 48;
const LONGEST_NAME: usize = 1000;

/// In a dispatch's first reserved field, says that it carries a name. Programs leave that field 0.
const NAMED: u16 = 0xC105;

/// Has a closure's dispatch carry its name, in the field meant for profilers.
#[inline]
pub(crate) fn name_closure(dispatch: &mut KernelDispatch, name: &'static str) {
    (dispatch.reserved0, dispatch.reserved2) = (NAMED, name_word(name));
}

#[inline]
fn name_word(name: &'static str) -> u64 {
    let address = name.as_ptr().expose_provenance() as u64;
    match address >> ADDRESS_BITS {
        0 => (name.len().min(LONGEST_NAME) as u64) << ADDRESS_BITS | address,
        _ => 0,
    }
}

/// The address and length of the name of a closure's dispatch.
#[inline]
pub fn closure_name(dispatch: &KernelDispatch) -> Option<(u64, usize)> {
    let word = dispatch.reserved2;
    (dispatch.reserved0 == NAMED && word != 0)
        .then_some((word & ((1 << ADDRESS_BITS) - 1), (word >> ADDRESS_BITS) as usize))
}
