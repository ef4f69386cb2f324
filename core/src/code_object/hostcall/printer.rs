//! Reassembles `printf` calls that arrive seven words at a time, from many lanes at once.
//!
//! A piece's first word says whether it begins (bit 0) or ends (bit 1) a message, how many words
//! follow (bits 5-7), and which message they belong to (bits 8-63, chosen by the host).

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::Lane;
use crate::code_object::printf::{Output, print_message};
use crate::{Error, Result};

const BEGIN: u64 = 1 << 0;
const END: u64 = 1 << 1;
const LEN_SHIFT: u32 = 5;
const ID_SHIFT: u32 = 8;
const CHUNK_WORDS: usize = 6;
/// Chunks are numbered from 1. As a message's id, this says that the message was dropped.
const NONE: u32 = 0;

/// 64 bytes of a [`Printer`]'s storage, of which 48 hold a part of an unfinished message.
#[derive(Clone, Copy, Debug, FromBytes)]
#[repr(C)]
pub struct Chunk {
    words: [u64; CHUNK_WORDS],
    next: u32,
    /// In a message's first chunk, its last one. Otherwise [`NONE`].
    last: u32,
    /// In a message's first chunk, its length in words.
    len: usize,
}

impl Chunk {
    /// A value to fill an array with.
    pub const EMPTY: Self = Self { words: [0; CHUNK_WORDS], next: NONE, last: NONE, len: 0 };
}

/// Serves [`Service::PRINTF`](super::Service::PRINTF) in storage that the caller gives.
///
/// A message that finds no room is dropped whole, and the device's `printf` returns -1.
#[derive(Debug)]
pub struct Printer<'a> {
    chunks: &'a mut [Chunk],
    scratch: &'a mut [u64],
    /// Chunks past this many have never been touched.
    used: u32,
    free: u32,
}

impl<'a> Printer<'a> {
    /// `chunks` holds all unfinished messages, and `scratch` bounds the length of one.
    pub const fn new(chunks: &'a mut [Chunk], scratch: &'a mut [u64]) -> Self {
        Self { chunks, scratch, used: 0, free: NONE }
    }

    /// Takes one piece and writes the answer into it. The last piece prints the message.
    ///
    /// # Errors
    /// The lane is answered in any case. The last piece of a dropped message gives
    /// [`Error::OutOfMemory`], a piece of no known message [`Error::MalformedHostcall`], and a
    /// message that does not fit its format [`Error::MalformedPrintf`].
    pub fn accept(&mut self, lane: &mut Lane, output: Output<'_>) -> Result<()> {
        let descriptor = lane[0];
        let words = &lane[1..][..(descriptor >> LEN_SHIFT & 7) as usize];
        let opened =
            if descriptor & BEGIN != 0 { self.open() } else { self.find(descriptor >> ID_SHIFT) };
        let message = opened.and_then(|id| self.append(id, words).map(|()| id));
        if descriptor & END != 0 {
            let printed = message.and_then(|id| self.print(id, output));
            lane[0] = printed.map_or(u64::MAX, |len| len as u64);
            return printed.map(drop);
        }
        let flags = descriptor & !BEGIN & ((1 << ID_SHIFT) - 1);
        lane[0] = u64::from(message.unwrap_or(NONE)) << ID_SHIFT | flags;
        match message {
            Ok(_) | Err(Error::OutOfMemory) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn open(&mut self) -> Result<u32> {
        let id = self.allocate()?;
        self.chunk(id).last = id;
        Ok(id)
    }

    fn find(&mut self, id: u64) -> Result<u32> {
        match u32::try_from(id) {
            Ok(NONE) => Err(Error::OutOfMemory),
            Ok(id) if id <= self.used && self.chunk(id).last != NONE => Ok(id),
            _ => Err(Error::MalformedHostcall),
        }
    }

    /// Adds `words` to a message, or drops the message.
    fn append(&mut self, id: u32, words: &[u64]) -> Result<()> {
        (words.iter().try_for_each(|&word| self.push(id, word))).inspect_err(|_| self.release(id))
    }

    fn push(&mut self, id: u32, word: u64) -> Result<()> {
        let Chunk { mut last, len, .. } = *self.chunk(id);
        if len == self.scratch.len() {
            return Err(Error::OutOfMemory);
        }
        if len > 0 && len.is_multiple_of(CHUNK_WORDS) {
            let added = self.allocate()?;
            self.chunk(last).next = added;
            last = added;
        }
        self.chunk(last).words[len % CHUNK_WORDS] = word;
        let first = self.chunk(id);
        (first.last, first.len) = (last, len + 1);
        Ok(())
    }

    fn print(&mut self, id: u32, output: Output<'_>) -> Result<usize> {
        let len = self.chunk(id).len;
        let mut next = id;
        for words in self.scratch[..len].chunks_mut(CHUNK_WORDS) {
            let chunk = &self.chunks[next as usize - 1];
            words.copy_from_slice(&chunk.words[..words.len()]);
            next = chunk.next;
        }
        self.release(id);
        print_message(self.scratch[..len].as_bytes(), output)
    }

    fn allocate(&mut self) -> Result<u32> {
        let mut id = self.free;
        if id != NONE {
            self.free = self.chunk(id).next;
        } else if (self.used as usize) < self.chunks.len() && self.used < u32::MAX {
            self.used += 1;
            id = self.used;
        } else {
            return Err(Error::OutOfMemory);
        }
        self.chunk(id).zero();
        Ok(id)
    }

    fn release(&mut self, id: u32) {
        let last = core::mem::replace(&mut self.chunk(id).last, NONE);
        self.chunk(last).next = core::mem::replace(&mut self.free, id);
    }

    fn chunk(&mut self, id: u32) -> &mut Chunk {
        &mut self.chunks[id as usize - 1]
    }
}
