//! The warp that reads a round's first packet, and then its completion signal.
//!
//! AQL has a consumer read the header and then the body, which is two trips across the link. The
//! scout reads a whole slot in one. Nothing promises that such a read is of one moment, so it first
//! fills every slot that goes back to the host with [`BLANK`]. A byte that is anything else was
//! written since, and belongs to this packet. If any is blank, it reads the body again.
//! This asks one thing of producers, which the core's do: write no byte of a slot twice.
//!
//! The signal's value takes a second trip, during which thread 0 runs the packet and fences.

use crate::gpu::{self, WARP};
use aqlite_core::abi::{Header, Packet, SignalHandle};
use aqlite_core::{Consumer, Order, Ring, Signal, Signals};
use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// Any byte would be correct. Packets seldom hold this one.
const BLANK: u8 = 0xD7;
/// Four-byte words in a slot. The last two are the completion signal.
const WORDS: u32 = 16;

#[derive(Clone, Copy)]
enum Errand {
    Fetch { id: u64, was_blank: bool, read_write_index: bool },
    Blank { first_id: u64, count: u32 },
    End,
}

/// What the scout reads once it has found a packet.
#[derive(Clone, Copy, Default)]
pub struct Sequel {
    /// The value of the packet's completion signal, if it has one.
    pub signal_value: i64,
    /// The write index, if it was asked for.
    pub reserved: u64,
}

/// What the scout and thread 0 share. Each field is written before a [`meet`], read after it, and
/// not written again before the next.
#[repr(C, align(16))]
pub struct Desk {
    slot: [u32; WORDS as usize],
    errand: Errand,
    sequel: Sequel,
}

#[inline(always)]
fn meet() {
    gpu::sync_warps::<1, 2>();
}

/// The scout's life. All its threads take the same branches.
///
/// # Safety
/// `desk` is the block's, and thread 0 has the ring's consumer and a [`Scout`].
#[inline(always)]
pub unsafe fn run(desk: *mut Desk, ring: Ring<'_>, signals: &[Signal]) {
    let lane = gpu::thread() % WARP;
    let slot_of = |id: u64| ring.base().wrapping_add(id as usize & (ring.size() as usize - 1));
    // SAFETY: see `Desk`. The accesses to slots are atomic, and those that are written are held.
    unsafe {
        loop {
            meet();
            match (*desk).errand {
                Errand::Fetch { id, was_blank, read_write_index } => {
                    let word = read_slot(&*slot_of(id).cast(), lane % WORDS, was_blank);
                    if lane < WORDS {
                        (*desk).slot[lane as usize] = word;
                    }
                    let [header, low, high] = [0, 14, 15].map(|from| gpu::from_lane(word, from));
                    meet();
                    if Header(header as u16).is_invalid() {
                        continue;
                    }
                    let signal = signals.find(SignalHandle(u64::from(high) << 32 | u64::from(low)));
                    let sequel = Sequel {
                        signal_value: signal.map_or(0, |signal| signal.load(Order::Relaxed)),
                        reserved: if read_write_index { ring.write_index() } else { 0 },
                    };
                    if lane == 0 {
                        (*desk).sequel = sequel;
                    }
                }
                Errand::Blank { first_id, count } => {
                    // Eight threads to a slot, so that whole cache lines go out.
                    let (place, blank) = (lane as usize % 8, u64::from_ne_bytes([BLANK; 8]));
                    let empty = blank << 32 | u64::from(Header::INVALID.0);
                    for distance in (lane / 8..count).step_by(WARP as usize / 8) {
                        let slot: &[AtomicU64; 8] =
                            &*slot_of(first_id + u64::from(distance)).cast();
                        slot[place].store(if place == 0 { empty } else { blank }, Relaxed);
                    }
                }
                Errand::End => return,
            }
            meet();
        }
    }
}

/// Returns word `place` of a slot. If word 0 has a valid header, the others are its packet's.
#[inline(always)]
fn read_slot(slot: &[AtomicU32; WORDS as usize], place: u32, was_blank: bool) -> u32 {
    // Acquire: pairs with the producer's release of the header.
    let word = slot[place as usize].load(Acquire);
    let is_doubtful = !was_blank | (place != 0 && word.to_ne_bytes().contains(&BLANK));
    if gpu::any_lane(is_doubtful) & !Header(gpu::from_lane(word, 0) as u16).is_invalid() {
        // Passes the header's acquire on to the other threads.
        gpu::sync_warp();
        return slot[place as usize].load(Relaxed);
    }
    word
}

/// Thread 0's side.
pub struct Scout {
    desk: *mut Desk,
    /// The first packet whose slot has been blanked. Those before it take two trips.
    second_lap: u64,
    /// `None` while the scout is out for it.
    sequel: Cell<Option<Sequel>>,
}

impl Scout {
    /// # Safety
    /// `desk` is the block's, and a warp is in [`run`] for this consumer's ring.
    pub unsafe fn new(desk: *mut Desk, consumer: &Consumer<'_>) -> Self {
        let second_lap = consumer.next_id() + u64::from(consumer.ring().size());
        Self { desk, second_lap, sequel: Cell::new(Some(Sequel::default())) }
    }

    #[inline(always)]
    fn send(&self, errand: Errand) {
        self.sequel();
        // SAFETY: see `Desk`.
        unsafe { (*self.desk).errand = errand };
        meet();
    }

    /// Packet `id`, if it is published. It is within a lap of the consumer.
    #[inline(always)]
    pub fn fetch(&self, id: u64, read_write_index: bool) -> Option<Packet> {
        self.send(Errand::Fetch { id, was_blank: id >= self.second_lap, read_write_index });
        meet();
        // SAFETY: see `Desk`. Any words are a packet.
        let packet: Packet = unsafe { self.desk.cast::<Packet>().read() };
        let is_found = !packet.header().is_invalid();
        self.sequel.set((!is_found).then(Sequel::default));
        is_found.then_some(packet)
    }

    /// Waits for what follows the last fetch.
    #[inline(always)]
    pub fn sequel(&self) -> Sequel {
        let sequel = self.sequel.get().unwrap_or_else(|| {
            meet();
            // SAFETY: see `Desk`.
            unsafe { (*self.desk).sequel }
        });
        self.sequel.set(Some(sequel));
        sequel
    }

    /// Blanks the consumer's next `count` slots and frees them. Slots are freed in no other way.
    ///
    /// # Safety
    /// Their packets have been fetched.
    #[inline(always)]
    pub unsafe fn give_back(&self, consumer: &mut Consumer<'_>, count: u32) {
        self.send(Errand::Blank { first_id: consumer.next_id(), count });
        meet();
        // SAFETY: the caller's promise. Its release covers the scout's stores.
        unsafe { consumer.skip(count) };
    }

    pub fn dismiss(self) {
        self.send(Errand::End);
    }
}
