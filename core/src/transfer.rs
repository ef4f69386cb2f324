//! Copies and fills: their checks, and their effect when a CPU makes them.

use crate::{Error, Result};
use core::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicU32, Ordering::Release};

/// A part is worth another core from this size up.
const LEAST_PART: u64 = 256 << 10;
/// Parts are few and long, so that `memcpy` streams the large ones past the cache.
const MOST_PARTS: u64 = 16;
/// No part is longer than about this, so that whoever makes one soon has time for other work.
const LONGEST_PART: u64 = 64 << 20;

/// One side of a copy: rows, and slices of rows, inside a range of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Pitched {
    /// The first byte of the first row.
    pub address: u64,
    /// How many bytes from there on belong to the allocation.
    pub len: u64,
    /// From one row to the next; 0 for tightly packed rows.
    pub row_pitch: u64,
    /// From one slice to the next; 0 for tightly packed slices.
    pub slice_pitch: u64,
}

impl Pitched {
    /// A range with nothing between its rows.
    pub const fn linear(address: u64, len: u64) -> Self {
        Self { address, len, row_pitch: 0, slice_pitch: 0 }
    }

    /// Fills in the pitches, and cuts `len` down to what is touched.
    fn fitted(mut self, [width, rows, slices]: [u64; 3]) -> Result<Self> {
        if width == 0 || rows == 0 || slices == 0 {
            return Ok(Self::linear(self.address, 0));
        }
        let span = |pitch: &mut u64, item: u64, count: u64| -> Result<(u64, u64)> {
            match *pitch {
                0 => *pitch = item,
                given if given < item => return Err(Error::InvalidArgument),
                _ => {}
            }
            let whole = pitch.checked_mul(count).ok_or(Error::OutOfBounds)?;
            Ok((whole, whole - *pitch))
        };
        let (slice, last_row) = span(&mut self.row_pitch, width, rows)?;
        let (_, last_slice) = span(&mut self.slice_pitch, slice, slices)?;
        let len = last_slice + last_row + width;
        let end = self.address.checked_add(len).map(usize::try_from);
        if self.address == 0 || len > self.len || !matches!(end, Some(Ok(_))) {
            return Err(Error::OutOfBounds);
        }
        Ok(Self { len, ..self })
    }

    /// The side of a box of `size` that starts at `address`, with these pitches.
    fn spanning(self, address: u64, [width, rows, slices]: [u64; 3]) -> Self {
        let len = (slices - 1) * self.slice_pitch + (rows - 1) * self.row_pitch + width;
        Self { address, len, ..self }
    }

    /// The address of a row, counting on through the slices.
    pub fn row(&self, row: u64, rows_a_slice: u64) -> u64 {
        let rows = rows_a_slice.max(1);
        self.address + row / rows * self.slice_pitch + row % rows * self.row_pitch
    }

    /// Whether a row shares a byte with the `width` bytes at `start`.
    fn meets(&self, start: u64, [width, rows, slices]: [u64; 3]) -> bool {
        let offset = start.saturating_sub(self.address);
        let (slice_pitch, row_pitch) = (self.slice_pitch.max(1), self.row_pitch.max(1));
        let nearest =
            offset / slice_pitch * rows + (offset % slice_pitch / row_pitch).min(rows - 1);
        (nearest..(rows * slices).min(nearest.saturating_add(2)))
            .any(|row| self.row(row, rows).abs_diff(start) < width)
    }
}

/// A copy or a fill. It is also the argument block of a kernel that makes it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Transfer {
    destination: Pitched,
    source: Pitched,
    size: [u64; 3],
    pattern_len: u64,
    pattern: [u8; Self::MAX_PATTERN],
}

impl Transfer {
    /// The longest pattern of a fill.
    pub const MAX_PATTERN: usize = 128;

    /// A copy of no bytes.
    pub const NOTHING: Self = Self {
        destination: Pitched::linear(0, 0),
        source: Pitched::linear(0, 0),
        size: [0; 3],
        pattern_len: 0,
        pattern: [0; _],
    };

    /// A copy of `len` bytes of this process's address space. Unlike [`Transfer::linear`] it checks
    /// nothing: whoever runs it vouches that the two ranges are valid and apart.
    pub const fn copy(destination: usize, source: usize, len: usize) -> Self {
        let (len, size) = (len as u64, [len as u64, 1, 1]);
        let side = Pitched { address: 0, len, row_pitch: len, slice_pitch: len };
        Self { destination: side, source: side, size, ..Self::NOTHING }
            .relocated(destination as u64, source as u64)
    }

    /// A copy of `size`: bytes in a row, rows in a slice, and slices.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`]; [`Error::Overlap`] if a byte is on both sides;
    /// [`Error::InvalidArgument`] for a pitch that is less than what it steps over.
    pub fn rectangle(destination: Pitched, source: Pitched, size: [u64; 3]) -> Result<Self> {
        let copy = Self {
            destination: destination.fitted(size)?,
            source: source.fitted(size)?,
            size,
            pattern_len: 0,
            pattern: [0; _],
        };
        let (to, from) = (copy.destination, copy.source);
        let spans_meet =
            to.address.max(from.address) < (to.address + to.len).min(from.address + from.len);
        if spans_meet && (0..size[1] * size[2]).any(|row| to.meets(from.row(row, size[1]), size)) {
            return Err(Error::Overlap);
        }
        Ok(copy)
    }

    /// A copy of `len` bytes in a row.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if an address is 0 or a range wraps; [`Error::Overlap`].
    pub fn linear(destination: u64, source: u64, len: u64) -> Result<Self> {
        let [to, from] = [destination, source].map(|address| Pitched::linear(address, len));
        Self::rectangle(to, from, [len, 1, 1])
    }

    /// Fills `len` bytes with a whole number of copies of `pattern`. One aligned copy of 4 or 8
    /// bytes is an atomic store.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless the pattern has 1 to 128 bytes and divides `len`;
    /// [`Error::OutOfBounds`] if the address is 0 or the range wraps.
    pub fn fill(destination: u64, len: u64, pattern: &[u8]) -> Result<Self> {
        let mut fill = Self {
            destination: Pitched::linear(destination, len).fitted([len, 1, 1])?,
            source: Pitched::default(),
            size: [len, 1, 1],
            pattern_len: pattern.len() as u64,
            pattern: [0; _],
        };
        let whole = len.checked_rem(fill.pattern_len) == Some(0);
        let place = fill.pattern.get_mut(..pattern.len()).filter(|_| whole);
        place.ok_or(Error::InvalidArgument)?.copy_from_slice(pattern);
        Ok(fill)
    }

    /// What is written, with both pitches filled in.
    pub const fn destination(&self) -> Pitched {
        self.destination
    }

    /// What a copy reads, with both pitches filled in.
    pub const fn source(&self) -> Pitched {
        self.source
    }

    /// Bytes in a row, rows in a slice, and slices.
    pub const fn size(&self) -> [u64; 3] {
        self.size
    }

    /// The pattern, if this is a fill.
    pub fn pattern(&self) -> Option<&[u8]> {
        (self.pattern.get(..self.pattern_len as usize)).filter(|pattern| !pattern.is_empty())
    }

    /// The word that a fill repeats, if a GPU can make the fill: GPUs write aligned 32-bit words,
    /// and would tear a single 64-bit value.
    pub fn word_pattern(&self) -> Option<u32> {
        let pattern = self.pattern()?;
        let byte = |index: usize| pattern[index % pattern.len()];
        let repeats = (0..pattern.len()).all(|index| byte(index) == byte(index + 4));
        let is_aligned = (self.destination.address | self.bytes()).is_multiple_of(4);
        let is_one_value = (pattern.len(), self.bytes()) == (8, 8);
        (repeats && is_aligned && !is_one_value).then(|| u32::from_le_bytes([0, 1, 2, 3].map(byte)))
    }

    /// The same transfer, for someone who sees its two sides at other addresses.
    #[must_use]
    pub const fn relocated(mut self, destination: u64, source: u64) -> Self {
        (self.destination.address, self.source.address) = (destination, source);
        self
    }

    /// The largest box of at most `limit` bytes that starts `position` bytes into the transfer.
    /// Rows that follow each other on both sides become one row.
    ///
    /// `position` is 0 or the end of an earlier piece, and `limit` is at least 512.
    #[must_use]
    pub fn piece(&self, position: u64, limit: u64) -> Self {
        let bytes = self.bytes();
        if position >= bytes {
            return Self::NOTHING;
        }
        let is_fill = self.pattern_len != 0;
        let is_dense = self.destination.len == bytes && (is_fill || self.source.len == bytes);
        let [width, rows, slices] = if is_dense { [bytes, 1, 1] } else { self.size };
        // A fill is cut where both its pattern and a word end.
        let limit = limit - limit % (4 * self.pattern_len).max(1);
        let (row, column) = (position / width, position % width);
        let size = if column != 0 || width > limit {
            [limit.min(width - column), 1, 1]
        } else if row % rows != 0 || width * rows > limit {
            [width, (limit / width).min(rows - row % rows), 1]
        } else {
            [width, rows, (limit / (width * rows)).min(slices - row / rows)]
        };
        let cut = |side: Pitched| side.spanning(side.row(row, rows) + column, size);
        let source = if is_fill { self.source } else { cut(self.source) };
        Self { destination: cut(self.destination), source, size, ..*self }
    }

    /// The transfer in two halves: into a tightly packed buffer at `buffer`, and out of it.
    pub fn through(&self, buffer: u64) -> [Self; 2] {
        let [width, rows, _] = self.size;
        let packed = Pitched {
            address: buffer,
            len: self.bytes(),
            row_pitch: width,
            slice_pitch: width * rows,
        };
        [Self { destination: packed, ..*self }, Self { source: packed, pattern_len: 0, ..*self }]
    }

    /// How many bytes are written.
    pub fn bytes(&self) -> u64 {
        self.size.into_iter().fold(1, u64::wrapping_mul)
    }

    /// Into how many parts [`Transfer::run`] divides it. At least 1.
    pub fn parts(&self) -> u32 {
        let bytes = self.bytes();
        let parts = (bytes / LEAST_PART).clamp(1, MOST_PARTS).max(bytes / LONGEST_PART);
        parts.try_into().unwrap_or(u32::MAX)
    }

    /// Makes one part of the transfer on this CPU.
    ///
    /// # Safety
    /// The rows on both sides are this CPU's memory, and nothing else uses the written ones.
    pub unsafe fn run(&self, part: u32) {
        let unit = self.pattern_len.max(1) * 64;
        let share = (self.bytes().div_ceil(u64::from(self.parts()).max(1))).div_ceil(unit) * unit;
        let start = share.saturating_mul(u64::from(part));
        // SAFETY: the caller vouches for the rows, and a share is a whole number of patterns.
        unsafe { self.run_bytes(start, start.saturating_add(share).min(self.bytes())) }
    }

    /// Makes the whole transfer on this CPU.
    ///
    /// # Safety
    /// As for [`Transfer::run`].
    pub unsafe fn run_all(&self) {
        // SAFETY: the caller vouches for the rows.
        unsafe { self.run_bytes(0, self.bytes()) }
    }

    /// # Safety
    /// As for [`Transfer::run`]. In a fill, both positions are between two patterns.
    unsafe fn run_bytes(&self, mut at: u64, end: u64) {
        let [width, rows, _] = self.size;
        while at < end {
            let (row, column) = (at / width.max(1), at % width.max(1));
            let len = (width - column).min(end - at) as usize;
            let place = |side: &Pitched| -> *mut u8 {
                with_exposed_provenance_mut((side.row(row, rows) + column) as usize)
            };
            // SAFETY: these bytes are within one row of each side.
            unsafe {
                match self.pattern() {
                    Some(pattern) => fill(place(&self.destination), len, pattern),
                    None => place(&self.destination).copy_from(place(&self.source), len),
                }
            }
            at += len as u64;
        }
    }
}

/// # Safety
/// `len` is a nonzero multiple of the pattern's length, and that much is writable at `to`.
unsafe fn fill(to: *mut u8, len: usize, pattern: &[u8]) {
    /// Doubling stops here, so that the source stays in the nearest cache.
    const BLOCK: usize = 8 << 10;
    let single = len == pattern.len() && to.addr().is_multiple_of(len);
    // SAFETY: every write is within `len`, and each copy is from bytes that are already filled.
    unsafe {
        // Release, twice: whoever sees a written value sees the work before it.
        if let (true, Ok(bytes)) = (single, pattern.try_into()) {
            return AtomicU32::from_ptr(to.cast()).store(u32::from_ne_bytes(bytes), Release);
        }
        #[cfg(target_has_atomic = "64")]
        if let (true, Ok(bytes)) = (single, pattern.try_into()) {
            return core::sync::atomic::AtomicU64::from_ptr(to.cast())
                .store(u64::from_ne_bytes(bytes), Release);
        }
        copy_nonoverlapping(pattern.as_ptr(), to, pattern.len());
        let (mut filled, mut block) = (pattern.len(), pattern.len());
        while filled < len {
            let count = block.min(len - filled);
            copy_nonoverlapping(to, to.add(filled), count);
            filled += count;
            if block < BLOCK {
                block = filled;
            }
        }
    }
}
