//! Hostcalls: a running wave asks the host for a service and spins until it is answered.
//!
//! The wave pops a packet from the free stack, fills it, sets its pending bit, pushes it on the
//! ready stack and adds 1 to the doorbell signal. The host takes the whole ready stack, answers in
//! place and clears the bit; the wave then puts the packet back. The layout is that of the ROCm
//! device libraries, whose `printf`, `assert` and `malloc` work this way.

mod printer;

pub use printer::{Chunk, Printer};

use crate::abi::SignalHandle;
use crate::atomic::AtomicU64;
use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::{Error, Result};

// The words at the start of the buffer.
const HEADERS: usize = 0;
const PAYLOADS: usize = 1;
const DOORBELL: usize = 2;
const FREE_STACK: usize = 3;
const READY_STACK: usize = 4;
const INDEX_MASK: usize = 5;
const ROOT_WORDS: usize = 8;

// The words of a packet's header. The last holds the service, and above it the control bits.
const NEXT: usize = 0;
const ACTIVE_LANES: usize = 1;
const REQUEST: usize = 2;
const HEADER_WORDS: usize = 3;
const PENDING: u64 = 1 << 32;

const LANES: usize = 64;
const LANE_WORDS: usize = 8;

/// One work-item's request, which its answer overwrites. The wave reads back the first two words.
pub type Lane = [u64; LANE_WORDS];

/// What a wave asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service(pub u32);

impl Service {
    /// Call the host function in word 0 with the other seven words, for two words of results.
    pub const CALL: Self = Self(1);
    /// A piece of a `printf` call; see [`Printer`].
    pub const PRINTF: Self = Self(2);
    /// Free the device memory in word 0 or, if that is 0, allocate word 1's bytes into word 0.
    pub const DEVICE_MEMORY: Self = Self(3);
}

/// The host's view of a hostcall buffer. One thread at a time may serve it.
///
/// The memory must be coherent between host and device, atomics included. Nothing that the device
/// writes is trusted.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    root: &'a [AtomicU64; ROOT_WORDS],
    headers: &'a [[AtomicU64; HEADER_WORDS]],
    payloads: &'a [[AtomicU64; LANE_WORDS]],
}

impl<'a> Buffer<'a> {
    /// The 8-byte words that `packets` packets take. Every wave that can be resident needs one.
    pub const fn words(packets: usize) -> usize {
        (HEADER_WORDS + LANES * LANE_WORDS).saturating_mul(packets).saturating_add(ROOT_WORDS)
    }

    /// Divides `memory` into as many packets as fit, at least two, and writes nothing.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] if two packets do not fit.
    pub fn new(memory: &'a [AtomicU64]) -> Result<Self> {
        let (root, rest) = memory.split_first_chunk().ok_or(Error::InvalidSize)?;
        let packets = rest.len() / (HEADER_WORDS + LANES * LANE_WORDS);
        if packets < 2 {
            return Err(Error::InvalidSize);
        }
        let (headers, payloads) = rest.split_at(packets * HEADER_WORDS);
        Ok(Self { root, headers: headers.as_chunks().0, payloads: payloads.as_chunks().0 })
    }

    /// Frees every packet. The device sees the memory at `address`, and rings `doorbell`.
    ///
    /// Call it before the first dispatch; publishing that dispatch orders these stores.
    pub fn reset(&self, address: u64, doorbell: SignalHandle) {
        let address_of = |word: usize| address.wrapping_add(8 * word as u64);
        let mut top = 0;
        for (index, header) in self.headers.iter().enumerate() {
            header[NEXT].store(top, Relaxed);
            header[REQUEST].store(0, Relaxed);
            // A link is an index under a tag. The tag starts at 1, because a link of 0 is the end.
            top = (self.index_mask() + 1) | index as u64;
        }
        self.root[HEADERS].store(address_of(ROOT_WORDS), Relaxed);
        self.root[PAYLOADS]
            .store(address_of(ROOT_WORDS + self.headers.len() * HEADER_WORDS), Relaxed);
        self.root[DOORBELL].store(doorbell.0, Relaxed);
        self.root[FREE_STACK].store(top, Relaxed);
        self.root[READY_STACK].store(0, Relaxed);
        self.root[INDEX_MASK].store(self.index_mask(), Relaxed);
    }

    /// Has `answer` serve each active lane of every waiting wave, and returns the number of waves.
    ///
    /// Call it whenever the doorbell's value has changed. It never sleeps. After a panic in
    /// `answer`, the waves that were waiting wait for ever.
    ///
    /// # Errors
    /// [`Error::MalformedHostcall`] if the ready stack leads outside the buffer, to a packet that
    /// is not pending, or in a circle. The waves before that point have been answered.
    pub fn serve(&self, answer: &mut dyn FnMut(Service, &mut Lane)) -> Result<usize> {
        // Acquire: pairs with each wave's push, which follows its writes to the packet.
        let mut link = self.root[READY_STACK].swap(0, Acquire);
        let mut served = 0;
        while link != 0 {
            let index = (link & self.index_mask()) as usize;
            let header = self.headers.get(index).ok_or(Error::MalformedHostcall)?;
            let request = header[REQUEST].load(Relaxed);
            if request & PENDING == 0 || served == self.headers.len() {
                return Err(Error::MalformedHostcall);
            }
            // Read now: once answered, the packet is the wave's again.
            link = header[NEXT].load(Relaxed);
            let active = header[ACTIVE_LANES].load(Relaxed);
            for lane in (0..LANES).filter(|lane| active >> lane & 1 != 0) {
                let words = &self.payloads[index * LANES + lane];
                let mut values = words.each_ref().map(|word| word.load(Relaxed));
                answer(Service(request as u32), &mut values);
                words[0].store(values[0], Relaxed);
                words[1].store(values[1], Relaxed);
            }
            // Release: pairs with the load that the wave spins on before it reads its answer.
            header[REQUEST].store(request & !PENDING, Release);
            served += 1;
        }
        Ok(served)
    }

    fn index_mask(&self) -> u64 {
        self.headers.len().next_power_of_two() as u64 - 1
    }
}
