//! The shape of a copy or fill, and doing one on the host.

use aqlite_core::{Error, Result};
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut as pointer;

/// Where a box of bytes lies.
#[derive(Clone, Copy, Debug, Default)]
pub struct Side {
    /// Its first byte.
    pub address: usize,
    /// Bytes from one row to the next.
    pub row_pitch: usize,
    /// Bytes from one layer to the next.
    pub layer_pitch: usize,
}

/// A copy or fill of a box of bytes. The two sides do not overlap.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// What is written.
    pub to: Side,
    /// What is read, unless there is a pattern.
    pub from: Side,
    /// What a fill repeats. A fill is one row of whole words.
    pub pattern: Option<u32>,
    /// Bytes in a row, rows in a layer, and layers.
    pub extent: [usize; 3],
}

impl Transfer {
    /// Copies `size` bytes.
    pub fn copy(to: usize, from: usize, size: usize) -> Self {
        let [to, from] = [to, from].map(|address| Side { address, ..Side::default() });
        Self { to, from, pattern: None, extent: [size, 1, 1] }
    }

    /// Writes `pattern` to `count` aligned words.
    pub fn fill(to: usize, pattern: u32, count: usize) -> Result<Self> {
        let size = count.checked_mul(4).ok_or(Error::InvalidAllocation)?;
        let fill = Self { pattern: Some(pattern), ..Self::copy(to, to, size) };
        to.is_multiple_of(4).then_some(fill).ok_or(Error::InvalidArgument)
    }

    /// Copies a box. Refuses one whose rows or layers overlap, or that passes the last address.
    pub fn rectangle(to: Side, from: Side, extent: [usize; 3]) -> Result<Self> {
        let [width, rows, layers] = extent;
        let fits = |side: &Side| {
            let layer = side.row_pitch.max(width).checked_mul(rows)?;
            side.layer_pitch.max(layer).checked_mul(layers)?.checked_add(side.address)?;
            ((rows < 2 || width <= side.row_pitch) && (layers < 2 || layer <= side.layer_pitch))
                .then_some(())
        };
        fits(&to).and(fits(&from)).ok_or(Error::InvalidArgument)?;
        Ok(Self { to, from, pattern: None, extent })
    }

    /// How many bytes it writes.
    pub fn size(&self) -> usize {
        self.extent.iter().fold(1, |size, &length| size.saturating_mul(length))
    }

    /// Bytes from a side's first byte to just past its last.
    pub fn span(&self, side: &Side) -> usize {
        self.size().checked_sub(1).map_or(0, |last| self.offset(side, last) + 1)
    }

    /// Each row's target, source and length. Rows that follow each other on both sides are one.
    pub(super) fn rows(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let size = self.size();
        let is_dense = self.span(&self.to) == size && self.span(&self.from) == size;
        let len = if is_dense { size } else { self.extent[0] };
        (0..size).step_by(len.max(1)).map(move |position| {
            let [to, from] =
                [&self.to, &self.from].map(|side| side.address + self.offset(side, position));
            (to, from, len)
        })
    }

    /// Where the byte at `position` in the box lies from the side's address.
    fn offset(&self, side: &Side, position: usize) -> usize {
        let [width, rows, _] = self.extent.map(|length| length.max(1));
        let row = position / width;
        position % width + row % rows * side.row_pitch + row / rows * side.layer_pitch
    }

    /// Does the bytes at these positions in the box. For a fill they are whole words.
    ///
    /// # Safety
    /// The host may write one side and read the other.
    pub(super) unsafe fn run(&self, positions: Range<usize>) {
        let (mut position, end, width) =
            (positions.start, positions.end.min(self.size()), self.extent[0].max(1));
        while position < end {
            let length = (width - position % width).min(end - position);
            let [to, from] = [&self.to, &self.from]
                .map(|side| pointer::<u8>(side.address + self.offset(side, position)));
            // SAFETY: the caller's promise.
            unsafe {
                match self.pattern {
                    Some(pattern) => {
                        (0..length / 4).for_each(|word| to.cast::<u32>().add(word).write(pattern))
                    }
                    None => to.copy_from(from, length),
                }
            }
            position += length;
        }
    }
}
