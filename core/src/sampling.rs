//! The double buffer that carries PC samples from interrupts and trap handlers to one reader.
//!
//! One word holds the half being filled and a count of tickets. A producer takes a ticket, and if
//! it is below the capacity writes that slot and counts it as written. The reader swaps in the
//! other half with no tickets. That one swap settles how many samples were kept and how many were
//! lost, so `attempted = delivered + lost + buffered` holds exactly. Nobody waits or locks.
//!
//! ```
//! use aqlite_core::abi::Sample;
//! use aqlite_core::sampling::{SampleReader, SampleStorage};
//!
//! static SAMPLES: SampleStorage<2> = SampleStorage::new();
//! for pc in [0x10, 0x20, 0x30] {
//!     // In a timer interrupt, on any core:
//!     SAMPLES.buffer().record(&Sample { pc, ..Sample::default() });
//! }
//! let mut reader = SampleReader::new(SAMPLES.buffer());
//! assert_eq!(reader.collect(), Ok(2));
//! assert_eq!(reader.pop().map(|sample| sample.pc), Some(0x10));
//! assert_eq!(reader.take_lost(), 1);
//! ```

use crate::abi::{Sample, SampleBlock, SignalHandle};
use crate::atomic::{AtomicU32, Ordering::*};
use crate::{Error, Result};

const HALF_SHIFT: u32 = 63;
const TICKETS: u64 = (1 << HALF_SHIFT) - 1;

/// Room for one sample. Zeroed memory is a valid one.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct SampleSlot([AtomicU32; 16]);

impl SampleSlot {
    /// An unused slot.
    pub const fn new() -> Self {
        Self([const { AtomicU32::new(0) }; 16])
    }
}

/// A buffer whose halves hold `N` samples each, for a static.
#[derive(Debug)]
#[repr(C)]
pub struct SampleStorage<const N: usize> {
    block: SampleBlock,
    halves: [[SampleSlot; N]; 2],
}

impl<const N: usize> SampleStorage<N> {
    /// An empty buffer.
    pub const fn new() -> Self {
        Self { block: SampleBlock::new(), halves: [const { [const { SampleSlot::new() }; N] }; 2] }
    }

    /// The view that producers and the reader use.
    pub const fn buffer(&self) -> SampleBuffer<'_> {
        SampleBuffer::new(&self.block, self.halves.as_flattened())
    }
}

impl<const N: usize> Default for SampleStorage<N> {
    fn default() -> Self {
        Self::new()
    }
}

/// What became of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recorded {
    /// It is in the buffer.
    Kept,
    /// It is in the buffer and took its half to the watermark: wake the reader.
    Due,
    /// The half is full. The reader will report the loss.
    Lost,
}

/// The producers' view of a buffer.
#[derive(Clone, Copy, Debug)]
pub struct SampleBuffer<'a> {
    block: &'a SampleBlock,
    slots: &'a [SampleSlot],
}

impl<'a> SampleBuffer<'a> {
    /// Views `slots` as two halves, and changes nothing.
    pub const fn new(block: &'a SampleBlock, slots: &'a [SampleSlot]) -> Self {
        Self { block, slots }
    }

    /// How many samples a half holds.
    pub fn capacity(&self) -> u32 {
        u32::try_from(self.slots.len() / 2).unwrap_or(u32::MAX)
    }

    /// How full a half is when the reader is due: midway, which leaves it time to come.
    pub fn watermark(&self) -> u32 {
        self.capacity().div_ceil(2)
    }

    /// Tells a device's trap handler the capacity, and to store 0 to `due` at the watermark.
    pub fn offer_to_device(&self, due: SignalHandle) {
        // Relaxed: the call that starts the device publishes these.
        self.block.capacity.store(self.capacity(), Relaxed);
        for half in &self.block.halves {
            half.watermark.store(self.watermark().saturating_sub(1), Relaxed);
            half.signal.store(due.0, Relaxed);
        }
    }

    /// Adds a sample, in a bounded number of steps. Interrupt and signal handlers may call it. On a
    /// target without 64-bit atomics it takes a spin lock, so mask them around the reader's calls.
    #[inline]
    pub fn record(&self, sample: &Sample) -> Recorded {
        // Acquire: pairs with the swap, which comes after the reader's last use of this half.
        let word = self.block.tickets.fetch_add(1, Acquire);
        let half = (word >> HALF_SHIFT) as usize;
        let Some(slot) = self.slot(half, word & TICKETS) else {
            return Recorded::Lost;
        };
        let words: [u32; 16] = zerocopy::transmute!(*sample);
        for (place, word) in slot.0.iter().zip(words) {
            place.store(word, Relaxed);
        }
        // Release: pairs with `collect`.
        let before = self.block.halves[half].written.fetch_add(1, Release);
        if before.wrapping_add(1) == self.watermark() { Recorded::Due } else { Recorded::Kept }
    }

    /// How many samples, kept or lost, have been offered since the last swap.
    pub fn waiting(&self) -> u64 {
        self.block.tickets.load(Relaxed) & TICKETS
    }

    #[inline]
    fn slot(&self, half: usize, ticket: u64) -> Option<&'a SampleSlot> {
        let capacity = self.capacity();
        (ticket < u64::from(capacity))
            .then(|| self.slots.get(half * capacity as usize + ticket as usize))?
    }
}

/// Where every sample ever offered to a buffer is: `attempted = delivered + lost + buffered`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampleCounts {
    /// Offered.
    pub attempted: u64,
    /// Taken by the reader.
    pub delivered: u64,
    /// Refused by a full half.
    pub lost: u64,
    /// Still in the buffer.
    pub buffered: u64,
}

/// A buffer's reader. A second one on the same buffer garbles samples.
#[derive(Debug)]
pub struct SampleReader<'a> {
    buffer: SampleBuffer<'a>,
    /// The half that producers are not given.
    half: usize,
    /// That half has `kept` samples, of which `next` have been taken.
    kept: u32,
    next: u32,
    /// Whether all of `kept` have been seen written.
    complete: bool,
    /// Tickets of all swaps so far, and how many of those were lost or delivered.
    swapped: u64,
    lost: u64,
    lost_reported: u64,
    delivered: u64,
}

impl<'a> SampleReader<'a> {
    /// The reader of a buffer that has had none before.
    pub const fn new(buffer: SampleBuffer<'a>) -> Self {
        Self {
            buffer,
            half: 1,
            kept: 0,
            next: 0,
            complete: true,
            swapped: 0,
            lost: 0,
            lost_reported: 0,
            delivered: 0,
        }
    }

    /// Swaps the halves, unless samples of the last swap are left, and returns how many
    /// [`pop`](Self::pop) now has.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] while a producer is still writing a sample. Call it again.
    pub fn collect(&mut self) -> Result<usize> {
        let block = self.buffer.block;
        if self.complete && self.next == self.kept {
            block.halves[self.half & 1].written.store(0, Relaxed);
            // Release: pairs with `record`.
            let word = block.tickets.swap((self.half as u64) << HALF_SHIFT, Release);
            let tickets = word & TICKETS;
            self.kept = tickets.min(u64::from(self.buffer.capacity())) as u32;
            (self.half, self.next, self.complete) = (self.half ^ 1, 0, false);
            self.swapped += tickets;
            self.lost += tickets - u64::from(self.kept);
        }
        // Acquire: pairs with each producer's count of its write.
        self.complete = block.halves[self.half & 1].written.load(Acquire) == self.kept;
        self.complete.then(|| self.ready()).ok_or(Error::WouldBlock)
    }

    /// How many collected samples have not been taken.
    pub fn ready(&self) -> usize {
        match self.complete {
            true => (self.kept - self.next) as usize,
            false => 0,
        }
    }

    /// Takes the oldest collected sample.
    pub fn pop(&mut self) -> Option<Sample> {
        let slot =
            self.buffer.slot(self.half, u64::from(self.next)).filter(|_| self.ready() > 0)?;
        self.next += 1;
        self.delivered += 1;
        let words: [u32; 16] = core::array::from_fn(|index| slot.0[index].load(Relaxed));
        Some(zerocopy::transmute!(words))
    }

    /// How many samples the swaps have found lost since the last call.
    pub fn take_lost(&mut self) -> u64 {
        self.lost - core::mem::replace(&mut self.lost_reported, self.lost)
    }

    /// The account of all samples at one moment, however busy the producers are.
    pub fn counts(&self) -> SampleCounts {
        let tickets = self.buffer.waiting();
        let kept = tickets.min(u64::from(self.buffer.capacity()));
        SampleCounts {
            attempted: self.swapped + tickets,
            delivered: self.delivered,
            lost: self.lost + (tickets - kept),
            buffered: u64::from(self.kept - self.next) + kept,
        }
    }
}
