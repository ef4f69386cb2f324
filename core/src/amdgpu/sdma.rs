//! Packets for the SDMA copy engines.

use super::{Chip, Family, Link, high, low};
use crate::abi::AmdSignal;
use crate::atomic::Ordering::Relaxed;
use crate::transfer::{Pitched, Transfer};

const COPY_LINEAR: u32 = 1;
const COPY_RECTANGLE: u32 = 1 | 4 << 8;
const FENCE: u32 = 5;
const FENCE_UNCACHED: u32 = 3 << 16;
const FENCE_SYSTEM: u32 = 1 << 20;
const TRAP: u32 = 6;
const POLL_REGISTER: u32 = 8;
const POLL_MEMORY_UNTIL_EQUAL: u32 = 8 | 3 << 28 | 1 << 31;
const POLL_FOREVER: u32 = 0xFFF << 16 | 4;
const ATOMIC_ADD_64: u32 = 10 | 47 << 25;
const FILL_WORDS: u32 = 11 | 2 << 30;
const GLOBAL_TIMESTAMP: u32 = 13 | 2 << 8;
const CACHE_CONTROL: u32 = 17 | 1 << 8;
/// The scalar and L2 caches.
const WRITE_BACK: u32 = 1 << 22 | 1 << 31;
/// The scalar, vector, L1 and L2 caches.
const INVALIDATE: u32 = 1 << 23 | 1 << 24 | 1 << 25 | 1 << 30;

/// Turns transfers into packets, and hands each whole packet to a sink.
///
/// A transfer is any number of waits, [`begin`](Self::begin), its [packets](Self::packet), and
/// [`end`](Self::end). Addresses are the GPU's.
pub struct SdmaEncoder<'a> {
    chip: Chip,
    host_link: Link,
    emit: &'a mut dyn FnMut(&[u32]),
}

fn address_of<T>(field: &T) -> u64 {
    core::ptr::from_ref(field).expose_provenance() as u64
}

impl<'a> SdmaEncoder<'a> {
    /// The size of the longest packet.
    pub const MAX_PACKET_BYTES: usize = 52;
    /// No less than one wait, `begin` and `end` take together.
    pub const MAX_FRAMING_BYTES: usize = 256;

    /// An encoder for a `chip` that reaches host memory over `host_link`.
    pub fn new(chip: Chip, host_link: Link, emit: &'a mut dyn FnMut(&[u32])) -> Self {
        Self { chip, host_link, emit }
    }

    /// The fewest bytes that `chip` accepts behind one doorbell. Zero words are no-ops.
    pub const fn min_submission_bytes(chip: Chip) -> usize {
        if matches!(chip.version(), 90000..=90004 | 90012) { 256 } else { 0 }
    }

    /// Holds the whole ring until `signal` is 0.
    pub fn wait(&mut self, signal: &AmdSignal) {
        // A poll reads 32 bits. A falling value clears its upper half first.
        let value = address_of(&signal.value);
        for half in [value + 4, value] {
            let (lo, hi) = (low(half), high(half));
            (self.emit)(&[POLL_MEMORY_UNTIL_EQUAL, lo, hi, 0, u32::MAX, POLL_FOREVER]);
        }
    }

    /// Makes earlier writes by the host and by kernels visible to the engine. If the transfer is
    /// `timed`, `signal` gets its start in GPU ticks.
    pub fn begin(&mut self, signal: &AmdSignal, timed: bool) {
        if timed {
            self.timestamp(address_of(&signal.start_ts));
        }
        // The host data path buffers the host's writes to VRAM. gfx10.1 cannot flush it this way.
        if !self.host_link.xgmi && self.chip.family() != Family::Gfx101 {
            (self.emit)(&[POLL_REGISTER, 0, 1 << 31, 0, 0, 0]);
        }
        self.cache_control(WRITE_BACK | INVALIDATE);
    }

    /// Encodes the one packet that starts `position` bytes into `transfer`, and returns how many
    /// bytes it writes. A fill has a [word pattern](Transfer::word_pattern).
    pub fn packet(&mut self, transfer: &Transfer, position: u64) -> u64 {
        // Just under what the count fields hold, so that pieces keep the range's alignment.
        const NARROW_COUNT: u64 = (1 << 22) - 256;
        const WIDE_COUNT: u64 = (1 << 30) - 256;
        let rest = transfer.piece(position, u64::MAX);
        let (to, from, width) = (rest.destination().address, rest.source().address, rest.size()[0]);
        if let Some(pattern) = transfer.word_pattern() {
            let len = width.min(NARROW_COUNT) as u32;
            (self.emit)(&[FILL_WORDS, low(to), high(to), pattern, len - 4]);
            return len.into();
        }
        self.rectangle(&rest).unwrap_or_else(|| {
            let is_wide = self.chip.family() == Family::Gfx90a || self.chip.version() >= 100300;
            let len = width.min(if is_wide { WIDE_COUNT } else { NARROW_COUNT }) as u32;
            (self.emit)(&[COPY_LINEAR, len - 1, 0, low(from), high(from), low(to), high(to)]);
            len.into()
        })
    }

    /// Encodes as many of the rows of `copy` as one rectangle packet holds, and returns their
    /// bytes. `None` for a single row, and for pitches that the packet cannot describe.
    fn rectangle(&mut self, copy: &Transfer) -> Option<u64> {
        // The widths of the fields for x and y, z, the row pitch and the slice pitch.
        let [xy_bits, z_bits, row_bits, slice_bits] =
            if self.chip.generation() >= 12 { [16, 14, 16, 32] } else { [14, 11, 19, 28] };
        let (to, from, [width, all_rows, slices]) =
            (copy.destination(), copy.source(), copy.size());
        let rows = all_rows.min(1 << xy_bits);
        let slices = if rows == all_rows { slices.min(1 << z_bits) } else { 1 };
        let slice_pitch = |side: Pitched| if slices > 1 { side.slice_pitch } else { 0 };
        let pitches = to.row_pitch | from.row_pitch | slice_pitch(to) | slice_pitch(from);
        // Lengths count elements of up to 16 bytes. A side starts some elements past a whole word.
        let shift = (pitches | width | (to.address | from.address) & 3 | 16).trailing_zeros();
        let count = |bytes: u64, bits: u32| {
            let less_one = (bytes >> shift).saturating_sub(1);
            (less_one >> bits == 0).then_some(less_one as u32)
        };
        let describe = |side: Pitched| {
            let row_pitch = count(side.row_pitch, row_bits)? << (32 - row_bits);
            let (base, x) = (side.address & !3, (side.address as u32 & 3) >> shift);
            Some([low(base), high(base), x, row_pitch, count(slice_pitch(side), slice_bits)?])
        };
        if rows * slices == 1 || !pitches.is_multiple_of(4) {
            return None;
        }
        let mut packet = [COPY_RECTANGLE | shift << 29; 13];
        packet[1..6].copy_from_slice(&describe(from)?);
        packet[6..11].copy_from_slice(&describe(to)?);
        packet[11] = count(width, xy_bits)? | (rows as u32 - 1) << 16;
        packet[12] = slices as u32 - 1;
        (self.emit)(&packet);
        Some(width * rows * slices)
    }

    /// Publishes the transfer's writes, subtracts 1 from the signal, and interrupts the host if
    /// the signal has a mailbox.
    ///
    /// Over a link without atomics the engine stores the signal's present value less 1, which
    /// is right only if nothing else changes the signal meanwhile.
    pub fn end(&mut self, signal: &AmdSignal, timed: bool) {
        self.cache_control(WRITE_BACK);
        if timed {
            self.timestamp(address_of(&signal.end_ts));
        }
        // Relaxed: the caller has set the signal up, and nothing is published through it here.
        let value = address_of(&signal.value);
        if self.host_link.atomics {
            (self.emit)(&[ATOMIC_ADD_64, low(value), high(value), !0, !0, 0, 0, 0]);
        } else {
            let before = signal.value.load(Relaxed) as u64;
            let after = before.wrapping_sub(1);
            // The lower half goes first: it becomes all ones, so no torn value reads as 0.
            self.store(value, low(after));
            if high(after) != high(before) {
                self.store(value + 4, high(after));
            }
        }
        let (mailbox, event) = (signal.event_mailbox.load(Relaxed), signal.event_id.load(Relaxed));
        if mailbox != 0 {
            self.store(mailbox, event);
            (self.emit)(&[TRAP, event]);
        }
    }

    /// Stores one word, after everything before it has finished.
    fn store(&mut self, to: u64, value: u32) {
        let header = match self.chip.generation() {
            ..10 => FENCE,
            10 | 11 => FENCE | FENCE_UNCACHED,
            12.. => FENCE | FENCE_UNCACHED | FENCE_SYSTEM,
        };
        (self.emit)(&[header, low(to), high(to), value]);
    }

    fn timestamp(&mut self, to: u64) {
        (self.emit)(&[GLOBAL_TIMESTAMP, low(to), high(to)]);
    }

    /// From gfx10 on, the engines go through caches that they must manage themselves.
    fn cache_control(&mut self, actions: u32) {
        if self.chip.generation() >= 10 {
            (self.emit)(&[CACHE_CONTROL, 0, actions, 0, 0]);
        }
    }
}
