//! Where another process finds a runtime's queues, with no help from symbols or from the runtime,
//! which may be hung. It looks through the program's data for the [`Anchor`].

use super::FORMAT;
use crate::Signal;
use crate::runtime::Config;
use crate::runtime::cpu::{CacheLine, Position, Registration, Running, SampledWorker};
use crate::runtime::memory::{Mapping, Plan, Plot};
use crate::runtime::queue::Entry;
use crate::runtime::state::State;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, Ordering::*};
use zerocopy::{FromBytes, IntoBytes};

/// How an [`Anchor`] begins.
pub const ANCHOR_MAGIC: u64 = u64::from_le_bytes(*b"aqlite\x00\xA9");

/// The one static through which a process's runtimes are found, as words of type `W`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub struct Anchor<W = u64> {
    /// [`ANCHOR_MAGIC`].
    pub magic: W,
    /// The anchor's own address once a runtime has started, which tells it from a copy.
    pub address: W,
    /// [`FORMAT`].
    pub format: W,
    /// The addresses of the first runtimes' [`Directory`]s, with gaps of 0.
    pub runtimes: [W; 29],
}

static ANCHOR: Anchor<AtomicU64> = Anchor {
    magic: AtomicU64::new(ANCHOR_MAGIC),
    address: AtomicU64::new(0),
    format: AtomicU64::new(FORMAT as u64),
    runtimes: [const { AtomicU64::new(0) }; 29],
};

/// A runtime's tables, each as an address and a number of entries.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Directory {
    /// The process that made the runtime. The child of a `fork` has only its remains.
    pub process: u64,
    /// A [`Row`] for each queue.
    pub rows: [u64; 2],
    /// The signals.
    pub signals: [u64; 2],
    /// The registered kernels, by the low half of their kernel objects.
    pub kernels: [u64; 2],
    /// What each of the CPU agent's workers is running.
    pub gauges: [u64; 2],
}

/// One slot of the queue table, as words of type `W`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Row<W = u64> {
    /// The address of the `amd_queue_t`, or 0 if there is no queue.
    pub queue: W,
    /// The signal whose value is the code of the queue's fault.
    pub status: W,
    /// The slot of the queue that it wraps, plus one; or 0.
    pub wraps: W,
    /// The address of an intercept queue's [`Overflow`](crate::dump::Overflow), or 0.
    pub overflow: W,
}

/// Sizes of, and offsets in, what a [`Directory`] leads to.
pub struct Layouts;

#[allow(missing_docs, reason = "each is named for its type and field")]
impl Layouts {
    pub const SIGNAL: usize = size_of::<Signal>();
    pub const SIGNAL_FAILURE: usize = Signal::FAILURE_OFFSET;
    pub const KERNEL: usize = size_of::<Registration>();
    pub const KERNEL_NAME: usize = offset_of!(Registration, name);
    pub const GAUGE: usize = size_of::<CacheLine<SampledWorker>>();
    pub const GAUGE_RUNNING: usize = offset_of!(SampledWorker, running);
    pub const GAUGE_SIMULATED_PC: usize =
        offset_of!(SampledWorker, simulated) + offset_of!(Position, pc);
    pub const RUNNING_PACKET: usize = offset_of!(Running, packet);
    pub const RUNNING_PACKET_ID: usize = offset_of!(Running, packet_id);
    pub const RUNNING_CORRELATION: usize = offset_of!(Running, correlation);
}

pub(crate) struct ListingPlots(Plot<Directory>, Plot<Row<AtomicU64>>);

impl ListingPlots {
    pub fn new(plan: &mut Plan, config: &Config) -> Self {
        Self(plan.array(1), plan.array(config.queues as usize))
    }
}

/// A runtime's entry in the anchor. Relaxed throughout: only another process reads any of it.
pub(crate) struct Listing {
    directory: usize,
    rows: &'static [Row<AtomicU64>],
}

/// A table as the [`Directory`] has it.
fn span<T>(table: &[T]) -> [u64; 2] {
    [table.as_ptr().addr() as u64, table.len() as u64]
}

impl Listing {
    /// # Safety
    /// The plots' plan made `mapping`, which outlives the result.
    pub unsafe fn new(ListingPlots(directory, rows): ListingPlots, mapping: &Mapping) -> Self {
        Self {
            directory: directory.pointer(mapping).expose_provenance(),
            // SAFETY: the caller's promise; zero is an empty row.
            rows: unsafe { rows.shared(mapping) },
        }
    }

    /// Lists a runtime that has just been made.
    pub fn publish(&self, state: &State) {
        let signals = state.signals.memory();
        // SAFETY: the place is the listing's own, and nothing in this process reads it.
        unsafe {
            core::ptr::with_exposed_provenance_mut::<Directory>(self.directory).write_volatile(
                Directory {
                    process: crate::runtime::os::get().process_id().into(),
                    rows: span(self.rows),
                    signals: [signals.start, signals.len() / size_of::<crate::Signal>()]
                        .map(|it| it as u64),
                    kernels: [
                        state.cpu.kernels.slab().addresses().start as u64,
                        state.config.kernels.into(),
                    ],
                    gauges: span(&state.cpu.sampler.workers),
                },
            )
        };
        // Exposing the address keeps the compiler from dropping what it thinks nobody reads.
        ANCHOR.address.store((&raw const ANCHOR).expose_provenance() as u64, Relaxed);
        replace_entry(0, self.directory as u64);
    }

    pub fn withdraw(&self) {
        replace_entry(self.directory as u64, 0);
    }

    /// Fills in or clears the row of slot `index`.
    pub fn set_row(&self, index: u32, entry: Option<&Entry>) {
        let Some(row) = self.rows.get(index as usize) else {
            return;
        };
        if let Some(entry) = entry {
            row.status.store(entry.queue.status().handle().0, Relaxed);
            row.wraps
                .store(entry.wrapped.as_ref().map_or(0, |it| u64::from(it.index) + 1), Relaxed);
            let overflow = entry.intercept().map(|it| core::ptr::from_ref(it.overflow()));
            row.overflow.store(overflow.map_or(0, |it| it.expose_provenance() as u64), Relaxed);
        }
        row.queue.store(entry.map_or(0, |entry| entry.queue.abi().addr() as u64), Relaxed);
    }
}

fn replace_entry(old: u64, new: u64) {
    let replace = |entry: &AtomicU64| entry.compare_exchange(old, new, Relaxed, Relaxed).is_ok();
    let _ = ANCHOR.runtimes.iter().any(replace);
}
