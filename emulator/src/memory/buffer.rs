//! Buffer descriptors, and scalar loads.

use super::general::NOWHERE;
use super::read;
use crate::fault::{Cause, Space};
use crate::isa::{Segment, Type, bit, field};
use crate::op::{Context, Flow, Op};
use crate::wave::{Wave, join, lanes};

struct Descriptor([u32; 4]);

impl Descriptor {
    fn new(wave: &Wave, register: u8) -> Self {
        Self([0, 1, 2, 3].map(|word| wave.scalar(register | word)))
    }

    fn base(&self) -> u64 {
        join(self.0[0], field(self.0[1], 0, 16))
    }

    fn stride(&self) -> u64 {
        field(self.0[1], 16, 14).into()
    }

    fn records(&self) -> u64 {
        self.0[2].into()
    }

    /// How far from the base a lane's bytes are, if the descriptor's bounds admit them.
    fn place(&self, lane: usize, index: u32, offset: u32, bytes: u8) -> Option<u64> {
        let index = u64::from(index) + if bit(self.0[3], 23) { lane as u64 } else { 0 };
        let (offset, stride) = (u64::from(offset), self.stride());
        let (end, is_swizzled) = (offset + u64::from(bytes), self.0[1] >> 30 != 0 && stride != 0);
        let is_inside = match field(self.0[3], 28, 2) {
            1 => index < self.records(),
            2 => self.records() != 0,
            3 if !is_swizzled => end <= self.records(),
            _ => index < self.records() && end <= stride,
        };
        // Swizzling interleaves the records of a row, an element at a time.
        let element = if self.0[1] >> 30 == 3 { 16 } else { 4 };
        let row = 8 << field(self.0[3], 21, 2);
        is_inside.then(|| match is_swizzled {
            true => {
                let start = (index / row * stride + offset / element * element) * row;
                start + index % row * element + offset % element
            }
            false => index * stride + offset,
        })
    }
}

/// Puts each lane's address in the result. The sources are the lanes' offsets, their indices and
/// the scalar offset; `second` is the descriptor.
pub(crate) fn buffer_address(wave: &mut Wave, op: &Op, _: &mut Context) -> Flow {
    let descriptor = Descriptor::new(wave, op.second);
    let base = descriptor.base() + u64::from(op.scalar(wave, 2, Type::Int32) as u32);
    let [offsets, indices] = [0, 1].map(|source| op.stage(wave, source, Type::Int32));
    for lane in lanes(wave.exec()) {
        let offset = wave.vector(offsets).0[lane].wrapping_add(op.immediate);
        let place = descriptor.place(lane, wave.vector(indices).0[lane], offset, op.bytes);
        let address = place.map_or(NOWHERE, |place| base + place);
        wave.vector_mut(op.result).0[lane] = address as u32;
        wave.vector_mut(op.result + 1).0[lane] = (address >> 32) as u32;
    }
    Flow::Next
}

/// The sources are the address or descriptor, and the scalar offset. Compilers widen scalar loads
/// past the end of their data, so only the first byte must be in a region; the rest read zero.
pub(crate) fn scalar_load(wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
    let offset = op.scalar(wave, 1, Type::Int32).wrapping_add_signed((op.immediate as i32).into());
    let (mut base, mut wanted) = (op.scalar(wave, 0, Type::Uint64), u64::from(op.bytes));
    if op.segment == Segment::Buffer {
        let descriptor = Descriptor::new(wave, op.scalar_register(0));
        let size = descriptor.records() * descriptor.stride().max(1);
        (base, wanted) = (descriptor.base(), wanted.min(size.saturating_sub(offset & !3)));
    }
    let address = base.wrapping_add(offset) & !3;
    let (host, readable) = match context.regions.find(address, op.pc) {
        Some(region) => {
            let skipped = address.wrapping_sub(region.start);
            (
                region.host.wrapping_add(skipped as usize),
                wanted.min(region.bytes - skipped) as usize,
            )
        }
        None if wanted == 0 => (core::ptr::null_mut(), 0),
        None => {
            let (space, bytes) = (Space::Global, op.bytes);
            return context.fail(wave, Cause::Outside { space, address, bytes, writes: false });
        }
    };
    if readable == op.bytes.into() && op.bytes <= 16 {
        // SAFETY: all of the bytes are inside the region.
        let words = unsafe { read(host, op.bytes) };
        for (index, word) in (0..op.bytes / 4).zip(words) {
            wave.set_scalar((op.result as u8).wrapping_add(index), word);
        }
        return Flow::Next;
    }
    for word in 0..op.bytes / 4 {
        let first = 4 * usize::from(word);
        // SAFETY: only bytes below `readable` are read, and those are inside the region.
        let value = unsafe {
            match first + 4 <= readable {
                true => read(host.add(first), 4)[0],
                false => {
                    (first..readable).rfold(0, |value, at| value << 8 | read(host.add(at), 1)[0])
                }
            }
        };
        wave.set_scalar((op.result as u8).wrapping_add(word), value);
    }
    Flow::Next
}
