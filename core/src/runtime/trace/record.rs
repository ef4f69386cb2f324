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
    /// Text: a kernel's name. Words: its key, and the address of its code if that is known. A key
    /// that holds on one queue only comes with that queue's id plus one.
    Name,
    /// Text: the path of a loaded ELF file. Words: its load bias, and its end in memory.
    Module,
    /// A sample. Words: the PC, and its kernel's key, or 0 on a GPU. With a `Stack`, they go on with
    /// the stack pointer, frame pointer and link register, the top of the kernel's stack, and the
    /// worker's number.
    Sample,
    /// Text: a piece of a loaded code object's file. Words: the image's base address, and the
    /// piece's offset in the file.
    Code,
    /// Text: a piece of the stack of a worker's next `Sample`. Words: the worker's number, and the
    /// piece's distance from the stack pointer.
    Stack,
    /// Text: a queue's name. The first word is 1 if the text names the queue's link instead.
    QueueName,
    /// A stream has called the program's code on the host. Words: an id for the `End`, which no
    /// packet has, the time as in a `Begin`, and the key of the code's name.
    HostCall,
    /// A packet stands for a stream's transfer. Words: 0, the bytes, and the packet's id; or, for a
    /// barrier that is yet to come, the signal that it waits for, and the bytes. `detail` is 1 for a
    /// fill.
    Transfer,
    /// A transfer outside any queue is about to complete. Words: its completion signal or 0, the
    /// bytes, and its start and end in nanoseconds. `detail` is 1 for a fill.
    Copy,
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

/// A name's length above its address, or 0 if the address is too high for that.
#[inline]
pub(super) fn name_word(name: &'static str) -> u64 {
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
    (dispatch.reserved0 == NAMED && word != 0).then_some(split_name_word(word))
}

pub(super) const fn split_name_word(word: u64) -> (u64, usize) {
    (word & ((1 << ADDRESS_BITS) - 1), (word >> ADDRESS_BITS) as usize)
}
