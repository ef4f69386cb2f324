//! The writing end of a ring: reserve, then publish.

use super::{AHEAD, Doorbell, PREFETCHES, Ring};
use crate::abi::{Barrier, FenceScope, Packet};
use crate::atomic::{AtomicU64, Ordering::*};
use crate::{Error, Result};

/// Writes to a ring beside any number of other producers. No call waits or takes a lock.
#[derive(Debug)]
pub struct Producer<'a, D> {
    ring: Ring<'a>,
    doorbell: D,
    /// A recent read index, which saves taking the consumer's cache line for every packet.
    known_read: AtomicU64,
}

impl<'a, D: Doorbell> Producer<'a, D> {
    /// A producer that rings `doorbell` after publishing.
    pub fn new(ring: Ring<'a>, doorbell: D) -> Self {
        Self { ring, doorbell, known_read: AtomicU64::new(ring.read_index()) }
    }

    /// The ring.
    pub fn ring(&self) -> Ring<'a> {
        self.ring
    }

    /// The doorbell.
    pub fn doorbell(&self) -> &D {
        &self.doorbell
    }

    /// Reserves `count` slots in a row, or none.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if the slots are not free now, and [`Error::InvalidSize`] if `count`
    /// is 0 or more than the ring holds.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn try_reserve(&self, count: usize) -> Result<Reservation<'_, D>> {
        self.claim(count).map(|first| Reservation::new(&self.ring, &self.doorbell, first, count))
    }

    /// Moves the write index past `count` free slots, and returns the first one's id.
    #[inline(always)]
    fn claim(&self, count: usize) -> Result<u64> {
        let count = checked_count(&self.ring, count).ok_or(Error::InvalidSize)?;
        // Acquire, and release below: passes on the consumer's release of the slots.
        let mut read = self.known_read.load(Acquire);
        let mut first = self.ring.write_index();
        loop {
            if !fits(&self.ring, first, count, read) {
                read = self.ring.read_index();
                if !fits(&self.ring, first, count, read) {
                    return Err(Error::WouldBlock);
                }
                self.known_read.store(read, Release);
            }
            let end = first.wrapping_add(u64::from(count));
            self.ring.prefetch_free(first.wrapping_add(AHEAD), read);
            if PREFETCHES {
                // A consumer that keeps up has had this line fetched along with the last.
                self.ring.prefetch_free(end, read);
            }
            // Relaxed: the index only divides the slots; headers carry the data.
            match self.ring.write.compare_exchange_weak(first, end, Relaxed, Relaxed) {
                Ok(_) => return Ok(first),
                Err(moved) => first = moved,
            }
        }
    }

    /// Publishes all of `packets` behind one doorbell, or none. Returns the first one's id.
    ///
    /// # Errors
    /// As for [`Producer::try_reserve`].
    ///
    /// # Safety
    /// As for [`Reservation::publish`].
    #[inline]
    pub unsafe fn try_submit(&self, packets: &[Packet]) -> Result<u64> {
        let first = self.claim(packets.len())?;
        // SAFETY: the slots are claimed, and the submitter vouches for the packets.
        unsafe { fill(&self.ring, &self.doorbell, first, packets) };
        Ok(first)
    }
}

/// A ring's only writer, which needs no atomic read-modify-write.
#[derive(Debug)]
pub struct SingleProducer<'a, D> {
    ring: Ring<'a>,
    doorbell: D,
    next: u64,
    known_read: u64,
}

impl<'a, D: Doorbell> SingleProducer<'a, D> {
    /// Starts writing at the ring's write index.
    ///
    /// # Safety
    /// Nothing else writes to the ring while this is in use.
    pub unsafe fn new(ring: Ring<'a>, doorbell: D) -> Self {
        Self { ring, doorbell, next: ring.write_index(), known_read: ring.read_index() }
    }

    /// The ring.
    pub fn ring(&self) -> Ring<'a> {
        self.ring
    }

    /// The id of the next packet.
    pub fn next_id(&self) -> u64 {
        self.next
    }

    /// Whether `count` slots are free.
    #[inline]
    pub(crate) fn has_room(&mut self, count: u32) -> bool {
        fits(&self.ring, self.next, count, self.known_read) || {
            self.known_read = self.ring.read_index();
            fits(&self.ring, self.next, count, self.known_read)
        }
    }

    /// Reserves `count` slots in a row, or none.
    ///
    /// # Errors
    /// As for [`Producer::try_reserve`].
    #[inline]
    pub fn try_reserve(&mut self, count: usize) -> Result<Reservation<'_, D>> {
        self.claim(count).map(|first| Reservation::new(&self.ring, &self.doorbell, first, count))
    }

    #[inline(always)]
    fn claim(&mut self, count: usize) -> Result<u64> {
        let count = checked_count(&self.ring, count).ok_or(Error::InvalidSize)?;
        if !self.has_room(count) {
            return Err(Error::WouldBlock);
        }
        let first = self.next;
        self.next = first.wrapping_add(u64::from(count));
        if PREFETCHES {
            self.ring.prefetch_free(first.wrapping_add(AHEAD), self.known_read);
        }
        self.ring.write.store(self.next, Relaxed);
        Ok(first)
    }

    /// Publishes all of `packets` behind one doorbell, or none. Returns the first one's id.
    ///
    /// # Errors
    /// As for [`Producer::try_reserve`].
    ///
    /// # Safety
    /// As for [`Reservation::publish`].
    #[inline(always)]
    pub unsafe fn try_submit(&mut self, packets: &[Packet]) -> Result<u64> {
        let first = self.claim(packets.len())?;
        // SAFETY: the slots are claimed, and the submitter vouches for the packets.
        unsafe { fill(&self.ring, &self.doorbell, first, packets) };
        Ok(first)
    }
}

/// Writes a whole batch. Unlike a [`Reservation`] it cannot be cut short, so it needs no padding.
///
/// # Safety
/// The caller has claimed a slot for each packet, from `first` on, and promises what
/// [`Reservation::publish`] asks.
#[inline(always)]
unsafe fn fill(ring: &Ring<'_>, doorbell: &impl Doorbell, first: u64, packets: &[Packet]) {
    let ring = *ring;
    // SAFETY: the two contracts are the same.
    let (first_word, last) = unsafe { stage_batch(&ring, first, packets) };
    open(&ring, doorbell, first, first_word, last);
}

/// All of [`fill`] but the first header, which it returns with the last packet's id. Firmware has one
/// copy of it for every kind of doorbell.
///
/// # Safety
/// As for [`fill`].
#[cfg_attr(target_os = "none", inline(never))]
#[cfg_attr(not(target_os = "none"), inline(always))]
unsafe fn stage_batch(ring: &Ring<'_>, first: u64, packets: &[Packet]) -> (u32, u64) {
    let mut last = first;
    // SAFETY: a claim is never empty.
    let (head, rest) = unsafe { packets.split_first().unwrap_unchecked() };
    // SAFETY: the first slot is claimed, and not yet published.
    let first_word = unsafe { ring.stage(first, head) };
    for packet in rest {
        last = last.wrapping_add(1);
        // SAFETY: each later packet has a claimed slot too, which is written once.
        ring.publish(last, unsafe { ring.stage(last, packet) });
    }
    (first_word, last)
}

/// Lets the consumer into a batch that is written but for its first header.
#[inline(always)]
fn open(ring: &Ring<'_>, doorbell: &impl Doorbell, first: u64, first_word: u32, last: u64) {
    doorbell.flush();
    ring.publish(first, first_word);
    doorbell.ring(last);
}

#[inline(always)]
fn checked_count(ring: &Ring<'_>, count: usize) -> Option<u32> {
    (count.wrapping_sub(1) < ring.slots.len()).then_some(count as u32)
}

/// The difference is signed because a stale `first` can be behind `read`, and it can exceed the
/// size because C producers move the write index before they wait for room.
#[inline]
fn fits(ring: &Ring<'_>, first: u64, count: u32, read: u64) -> bool {
    first.wrapping_sub(read) as i64 <= i64::from(ring.size() - count)
}

/// Slots that are reserved and not yet visible to the consumer, which stops at the first of them.
///
/// They become visible together when this is dropped. Any that were not written become empty
/// barriers, so an early return or a panic leaves no hole. Forgetting it stalls the ring.
#[derive(Debug)]
pub struct Reservation<'a, D: Doorbell> {
    ring: Ring<'a>,
    doorbell: &'a D,
    first: u64,
    count: u32,
    written: u32,
    first_word: u32,
}

impl<'a, D: Doorbell> Reservation<'a, D> {
    #[inline]
    fn new(ring: &Ring<'a>, doorbell: &'a D, first: u64, count: usize) -> Self {
        Self { ring: *ring, doorbell, first, count: count as u32, written: 0, first_word: 0 }
    }

    /// The id of the first slot.
    pub fn first_id(&self) -> u64 {
        self.first
    }

    /// Writes the next slot.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] once every slot is written.
    ///
    /// # Safety
    /// As for [`Reservation::publish`].
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub unsafe fn push(&mut self, packet: &Packet) -> Result<()> {
        if self.written == self.count {
            return Err(Error::InvalidSize);
        }
        let id = self.first.wrapping_add(u64::from(self.written));
        // SAFETY: `id` is reserved, and this is its only write.
        let first_word = unsafe { self.ring.stage(id, packet) };
        if self.written == 0 {
            self.first_word = first_word;
        } else {
            self.ring.publish(id, first_word);
        }
        self.written += 1;
        Ok(())
    }

    /// Writes as many of `packets` as there are slots left, publishes, and returns the first id.
    ///
    /// # Safety
    /// The consumer will act on the packets: every address in them must be valid, and every
    /// kernel or callback sound to run with its arguments, until that packet has completed.
    #[inline(always)]
    pub unsafe fn publish(mut self, packets: &[Packet]) -> u64 {
        for packet in packets {
            // SAFETY: `publish` asks of every packet what `push` asks of one.
            let _ = unsafe { self.push(packet) };
        }
        self.first
    }
}

impl<D: Doorbell> Drop for Reservation<'_, D> {
    #[inline(always)]
    fn drop(&mut self) {
        while self.written < self.count {
            let nothing = Barrier::and([]).fences(FenceScope::None, FenceScope::None);
            // SAFETY: an empty barrier holds no address.
            let _ = unsafe { self.push(&nothing.into()) };
        }
        let last = self.first.wrapping_add(u64::from(self.count) - 1);
        open(&self.ring, self.doorbell, self.first, self.first_word, last);
    }
}
