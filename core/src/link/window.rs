//! The part of the region that holds kernels' data.

use super::layout::Descriptor;
use super::region::Region;
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::{Error, Result};
use core::ptr::NonNull;

/// The data window. Both sides name its bytes by the client's addresses, so pointers can go into
/// arguments as they are. Every access is checked.
///
/// While a dispatch is pending, the client leaves the cache lines of its data alone.
#[derive(Clone, Copy)]
pub struct Window<'a> {
    region: Region<'a>,
    pub(super) address: u64,
}

impl<'a> Window<'a> {
    /// The window at this side's own address.
    pub(super) fn new(region: Region<'a>, descriptor: &Descriptor) -> Self {
        let bytes = descriptor.region_bytes - descriptor.window;
        let words = region.span(descriptor.window as usize, bytes as usize / 4);
        let address = words.as_ptr().expose_provenance() as u64;
        Self { region: Region { words, ..region }, address }
    }

    /// The client's address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        size_of_val(self.region.words)
    }

    /// The words that hold these bytes, and the first byte's place in its word.
    fn locate(&self, address: u64, len: usize) -> Result<(&'a [AtomicU32], usize)> {
        let find = || {
            let start = usize::try_from(address.wrapping_sub(self.address)).ok()?;
            let words = self.region.words.get(start / 4..start.checked_add(len)?.div_ceil(4))?;
            Some((words, start % 4))
        };
        let (words, skipped) = find().ok_or(Error::MemoryFault)?;
        self.region.transport.invalidate(words);
        Ok((words, skipped))
    }

    /// Copies bytes out of the window.
    ///
    /// # Errors
    /// [`Error::MemoryFault`] if any of the bytes is outside the window.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (words, skipped) = self.locate(address, bytes.len())?;
        // Whole words while both sides are aligned, and then single bytes.
        let whole = if skipped == 0 { bytes.as_chunks_mut::<4>().0 } else { &mut [] };
        let done = whole.len() * 4;
        whole.iter_mut().zip(words).for_each(|(to, word)| *to = word.load(Relaxed).to_le_bytes());
        for (byte, at) in bytes.iter_mut().zip(skipped..).skip(done) {
            *byte = words.get(at / 4).map_or(0, |word| word.load(Relaxed) >> (at % 4 * 8)) as u8;
        }
        Ok(())
    }

    /// Copies bytes into the window.
    ///
    /// # Errors
    /// [`Error::MemoryFault`] if any of the bytes is outside the window.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // It also refreshes the rest of each cache line, which is written back with these bytes.
        let (words, skipped) = self.locate(address, bytes.len())?;
        let whole = if skipped == 0 { bytes.as_chunks::<4>().0 } else { &[] };
        whole
            .iter()
            .zip(words)
            .for_each(|(&from, word)| word.store(u32::from_le_bytes(from), Relaxed));
        for (&byte, at) in bytes.iter().zip(skipped..).skip(whole.len() * 4) {
            let (Some(word), shift) = (words.get(at / 4), at % 4 * 8) else { break };
            word.store(word.load(Relaxed) & !(0xFF << shift) | u32::from(byte) << shift, Relaxed);
        }
        self.region.transport.clean(words);
        Ok(())
    }

    /// This side's pointer to the bytes, for work in place. A faulty peer can change them at any
    /// moment. After writing through it, call [`Transport::clean`](super::Transport::clean).
    ///
    /// # Errors
    /// [`Error::MemoryFault`] if any of the bytes is outside the window.
    pub fn pointer(&self, address: u64, len: usize) -> Result<NonNull<u8>> {
        let (words, skipped) = self.locate(address, len)?;
        let first = words.as_ptr().cast::<u8>().wrapping_add(skipped);
        NonNull::new(first.cast_mut()).ok_or(Error::MemoryFault)
    }
}
