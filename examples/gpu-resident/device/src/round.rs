//! Fetching packets from host memory, many at a time.
//!
//! The [scout](crate::scout) fetches a round's first packet. When more are waiting, the block's
//! helpers each fetch and check one of those behind it, and leave it in shared memory.

use crate::gpu;
use aqlite_core::abi::{KernelDispatch, Packet, SignalHandle};
use aqlite_core::{Checked, Consumer, PacketSource, Rules};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use protocol::{BLOCK_THREADS, GROUP_BYTES};

pub const RULES: Rules = Rules::new(GROUP_BYTES);
/// Threads of one warp take turns when they part ways, so thread 0 has the first to itself.
/// The second is the scout.
pub const FIRST_HELPER: u32 = 2 * gpu::WARP;
pub const HELPERS: u32 = BLOCK_THREADS - FIRST_HELPER;

/// The barrier of thread 0 and the helpers.
#[inline(always)]
fn meet() {
    gpu::sync_warps::<0, { HELPERS / gpu::WARP + 1 }>();
}

/// A round's first packet.
pub struct First {
    packet: Option<Packet>,
    checked: Option<Checked>,
    id: u64,
}

impl First {
    #[inline(always)]
    pub fn new(id: u64, packet: Option<Packet>) -> Self {
        Self { packet, checked: packet.and_then(|packet| Checked::new(&packet, &RULES)), id }
    }
}

// SAFETY: the leader gives it a packet from the ring, which it checks itself.
unsafe impl PacketSource for First {
    fn next_id(&self) -> u64 {
        self.id
    }

    fn peek(&self) -> Option<Packet> {
        self.packet
    }

    #[inline(always)]
    fn peek_checked(&self) -> Option<(KernelDispatch, Checked)> {
        let checked = self.checked?;
        Some((zerocopy::transmute!(self.packet?), checked))
    }

    unsafe fn advance(&mut self) {
        (self.packet, self.checked, self.id) = (None, None, self.id + 1);
    }
}

#[repr(C, align(16))]
struct Entry {
    packet: Packet,
    /// Whether it is well-formed and [`is_light`].
    light: bool,
}

/// Whether a packet is a lone work-item that completes no signal. Only for those is the
/// processor's own time more than noise, and knowing it spares the processor most of its branches.
#[inline(always)]
fn is_light(packet: &Packet) -> bool {
    let kernel: &KernelDispatch = zerocopy::transmute_ref!(packet);
    let [x, y, z] = kernel.grid_size;
    (x | y | z == 1) & kernel.completion_signal.is_none()
}

/// What the block's threads share. Between a round's two barriers each helper writes its own entry.
/// At other times they wait, and thread 0 has it all.
pub struct Shared<'a> {
    /// With room for an end mark, which is not light.
    entries: [Entry; HELPERS as usize + 1],
    consumer: Consumer<'a>,
    /// From the consumer's next packet to the first helper's.
    distance: u32,
    /// How many helpers fetch. 0 ends them.
    helpers: u32,
    /// The first helper that found no packet.
    found: AtomicU32,
}

/// A helper's life.
///
/// # Safety
/// Here and below, `shared` is the block's, and thread 0 follows each `begin` with `finish`.
#[inline(always)]
pub unsafe fn help(shared: *mut Shared<'_>, rank: u32) {
    // SAFETY: see `Shared`.
    unsafe {
        let entry = (&raw mut (*shared).entries).cast::<Entry>().add(rank as usize);
        loop {
            meet();
            if (*shared).helpers == 0 {
                return;
            }
            if rank < (*shared).helpers {
                if let Some(packet) =
                    (*shared).consumer.peek_ahead((*shared).distance + rank, gpu::warm)
                {
                    gpu::copy_words::<_, 8>(&packet, &raw mut (*entry).packet);
                    (*entry).light = is_light(&packet) && Checked::new(&packet, &RULES).is_some();
                } else {
                    (*shared).found.fetch_min(rank, Relaxed);
                }
            }
            meet();
        }
    }
}

/// Has `helpers` threads fetch the packets from `distance` on. With none, they end.
#[inline(always)]
pub unsafe fn begin<'a>(
    shared: *mut Shared<'a>,
    consumer: &Consumer<'a>,
    distance: u32,
    helpers: u32,
) {
    // SAFETY: see `Shared`. The copy of the consumer only peeks.
    unsafe {
        (&raw mut (*shared).consumer).copy_from(consumer, 1);
        ((*shared).distance, (*shared).helpers, (*shared).found) =
            (distance, helpers, helpers.into());
    }
    meet();
}

/// Waits for the helpers, and returns their packets, of which the first has id `first_id`.
#[inline(always)]
pub unsafe fn finish(shared: *mut Shared<'_>, first_id: u64) -> Rest {
    meet();
    // SAFETY: see `Shared`.
    unsafe {
        let next = (&raw mut (*shared).entries).cast::<Entry>();
        let end = next.add((*shared).found.load(Relaxed) as usize);
        (*end).light = false;
        Rest { next, end, id: first_id }
    }
}

/// The packets after a round's first.
pub struct Rest {
    next: *const Entry,
    end: *const Entry,
    id: u64,
}

// SAFETY: the helpers have fetched the packets, and checked those that are light.
unsafe impl PacketSource for Rest {
    fn next_id(&self) -> u64 {
        self.id
    }

    fn peek(&self) -> Option<Packet> {
        // SAFETY: the entries before `end` have packets.
        (self.next != self.end).then(|| unsafe { (*self.next).packet })
    }

    #[inline(always)]
    fn peek_checked(&self) -> Option<(KernelDispatch, Checked)> {
        // SAFETY: it is an entry or the end mark, and a light one has a packet.
        unsafe {
            if !(*self.next).light {
                return None;
            }
            // Saying again what it holds lets the compiler rely on that.
            let stored: &KernelDispatch = zerocopy::transmute_ref!(&(*self.next).packet);
            let kernel = KernelDispatch {
                grid_size: [1; 3],
                completion_signal: SignalHandle::NONE,
                ..*stored
            };
            Some((kernel, Checked::ONE_WORKGROUP))
        }
    }

    unsafe fn advance(&mut self) {
        (self.next, self.id) = (self.next.wrapping_add(1), self.id + 1);
    }
}
