//! Packets for the SDMA copy engines.

use super::{Chip, Family, Link, high, low};
use crate::abi::AmdSignal;
use crate::atomic::Ordering::Relaxed;

const COPY_LINEAR: u32 = 1;
const FENCE: u32 = 5;
const FENCE_UNCACHED: u32 = 3 << 16;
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

/// What a transfer does to its completion signal.
#[derive(Clone, Copy, Debug)]
pub struct SignalUpdate<'a> {
    /// The signal, which loses 1.
    pub signal: &'a AmdSignal,
    /// Whether it also gets the transfer's start and end in GPU ticks.
    pub timed: bool,
}

/// Turns transfers into packets, and hands each whole packet to a sink.
///
/// A transfer is any number of waits, [`begin`](Self::begin), copies and fills, and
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

    /// Makes earlier writes by the host and by kernels visible to the engine.
    pub fn begin(&mut self, update: SignalUpdate<'_>) {
        if update.timed {
            self.timestamp(address_of(&update.signal.start_ts));
        }
        // The host data path buffers the host's writes to VRAM. gfx10.1 cannot flush it this way.
        if !self.host_link.xgmi && self.chip.family() != Family::Gfx101 {
            (self.emit)(&[POLL_REGISTER, 0, 1 << 31, 0, 0, 0]);
        }
        self.cache_control(WRITE_BACK | INVALIDATE);
    }

    /// Copies `bytes` between ranges that do not overlap.
    pub fn copy(&mut self, to: u64, from: u64, bytes: u64) {
        let wide_count = self.chip.family() == Family::Gfx90a || self.chip.version() >= 100300;
        // Just under what the count field holds, so that pieces keep the range's alignment.
        let most = if wide_count { (1 << 30) - 256 } else { (1 << 22) - 256 };
        for (offset, len) in pieces(bytes, most) {
            let (from, to) = (from + offset, to + offset);
            (self.emit)(&[COPY_LINEAR, len - 1, 0, low(from), high(from), low(to), high(to)]);
        }
    }

    /// Writes `pattern` to each of `words` 32-bit words from `to`, which is aligned to 4.
    pub fn fill(&mut self, to: u64, pattern: u32, words: u64) {
        for (offset, len) in pieces(words.saturating_mul(4), (1 << 22) - 256) {
            let to = to + offset;
            (self.emit)(&[FILL_WORDS, low(to), high(to), pattern, len - 4]);
        }
    }

    /// Publishes the transfer's writes, subtracts 1 from the signal, and interrupts the host if
    /// the signal has a mailbox.
    ///
    /// Over a link without atomics the engine stores the signal's present value less 1, which
    /// is right only if nothing else changes the signal meanwhile.
    pub fn end(&mut self, update: SignalUpdate<'_>) {
        let signal = update.signal;
        self.cache_control(WRITE_BACK);
        if update.timed {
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
    pub fn store(&mut self, to: u64, value: u32) {
        let header = if self.chip.generation() >= 10 { FENCE | FENCE_UNCACHED } else { FENCE };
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

/// Offsets and lengths that cover `bytes`, none longer than `most`.
fn pieces(bytes: u64, most: u64) -> impl Iterator<Item = (u64, u32)> {
    (0..bytes.div_ceil(most)).map(move |n| (n * most, (bytes - n * most).min(most) as u32))
}
