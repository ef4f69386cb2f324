//! Where another process finds a runtime's queues, with no help from symbols or from the runtime,
//! which may be hung. It looks through the program's data for the [`Anchor`].

use super::FORMAT;
use crate::Result;
use crate::atomic::{AtomicU64, Ordering::Relaxed};
use crate::runtime::signal::WAITERS;
use crate::runtime::storage::{Array, Size, Storage};
use crate::runtime::{Config, os};
use core::mem::offset_of;
use zerocopy::{FromBytes, IntoBytes, transmute};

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
    /// 1 in poll mode, and otherwise 0.
    pub poll_mode: u64,
    /// A [`Row`] for each queue.
    pub rows: [u64; 2],
    /// The signals.
    pub signals: [u64; 2],
    /// The registered kernels, by the low half of their kernel objects.
    pub kernels: [u64; 2],
    /// What each of the CPU agent's workers is running.
    pub workers: [u64; 2],
    /// A [`StreamRow`] for each stream.
    pub streams: [u64; 2],
    /// The [`Waiter`](crate::runtime::probe::Waiter)s of the whole process.
    pub waiters: [u64; 2],
}

/// One slot of the queue table.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Row {
    /// The address of the `amd_queue_t`, or 0 if there is no queue.
    pub queue: u64,
    /// The signal whose value is the code of the queue's fault.
    pub status: u64,
    /// The slot of the queue that it wraps, plus one; or 0.
    pub wraps: u64,
    /// The address of an intercept queue's [`Overflow`](crate::dump::Overflow), or 0.
    pub overflow: u64,
    /// The address of the region of the link that its dispatches go over, or 0.
    pub link: u64,
    /// The address, length and stride of that link's table of dispatches, by the count of requests
    /// before each. An entry starts with the packet, its id, and its queue's slot in 32 bits.
    pub in_flight: [u64; 3],
    /// The start of the name that the program gave it, padded with zeros.
    pub name: [u64; 8],
}

/// One slot of the stream table.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct StreamRow {
    /// The address of the engine's stream, by which events name it, or 0 if the slot is not open.
    pub stream: u64,
    /// The address of its state.
    pub state: u64,
    /// The address of the state's layout.
    pub layout: u64,
    /// The slot of its queue.
    pub queue: u64,
    /// The address of the host step that writes a signal, whose handle starts the step's block.
    pub signal_writer: u64,
}

/// A runtime's entry in the anchor. Relaxed throughout: only another process reads any of it.
pub(crate) struct Listing {
    directory: Array<AtomicU64>,
    rows: Array<[AtomicU64; ROW_WORDS]>,
    streams: Array<[AtomicU64; STREAM_WORDS]>,
}

const DIRECTORY_WORDS: usize = size_of::<Directory>() / 8;
const ROW_WORDS: usize = size_of::<Row>() / 8;
const STREAM_WORDS: usize = size_of::<StreamRow>() / 8;

impl Listing {
    pub fn size(config: &Config) -> Size {
        Size::array::<AtomicU64>(DIRECTORY_WORDS)
            + Size::array::<Row>(config.queues as usize)
            + Size::array::<StreamRow>(stream_count(config))
    }

    pub fn new(storage: &mut Storage, config: &Config) -> Result<Self> {
        Ok(Self {
            directory: storage.zeroed(DIRECTORY_WORDS)?,
            rows: storage.zeroed(config.queues as usize)?,
            streams: storage.zeroed(stream_count(config))?,
        })
    }

    /// Lists a runtime that has just been made. Each table is an address and a number of entries.
    pub fn publish(
        &self,
        poll_mode: bool,
        signals: [usize; 2],
        kernels: [usize; 2],
        workers: [usize; 2],
    ) {
        let (rows, streams, waiters) = (table(&self.rows), table(&self.streams), table(&WAITERS));
        let [signals, kernels, workers] =
            [signals, kernels, workers].map(|table| table.map(|word| word as u64));
        let (process, poll_mode) = (os::get().process_id().into(), poll_mode.into());
        let directory =
            Directory { process, poll_mode, rows, signals, kernels, workers, streams, waiters };
        let words: [u64; DIRECTORY_WORDS] = transmute!(directory);
        store(&self.directory, &words);
        // Exposing the address keeps the compiler from dropping what it thinks nobody reads.
        ANCHOR.address.store((&raw const ANCHOR).expose_provenance() as u64, Relaxed);
        replace_entry(0, self.directory.as_ptr().expose_provenance() as u64);
    }

    /// Fills in the row of slot `index`, or with the default clears it.
    pub fn set_row(&self, index: u32, row: Row) {
        let words: [u64; ROW_WORDS] = transmute!(row);
        store(&self.rows[index as usize], &words);
    }

    pub(super) fn set_name(&self, index: u32, name: &[u8]) {
        let mut words = Row::default().name;
        words.as_mut_bytes().iter_mut().zip(name).for_each(|(to, from)| *to = *from);
        store(&self.rows[index as usize][offset_of!(Row, name) / 8..], &words);
    }

    #[cfg(feature = "link")]
    pub(super) fn set_link(&self, index: u32, words: [u64; 4]) {
        store(&self.rows[index as usize][offset_of!(Row, link) / 8..], &words);
    }

    /// Fills in the row of the stream in slot `index`, or with the default clears it.
    #[cfg(feature = "stream")]
    pub fn set_stream(&self, index: u32, row: StreamRow) {
        let words: [u64; STREAM_WORDS] = transmute!(row);
        store(&self.streams[index as usize], &words);
    }
}

fn stream_count(config: &Config) -> usize {
    if cfg!(feature = "stream") { config.streams as usize } else { 0 }
}

fn table<T>(entries: &[T]) -> [u64; 2] {
    [entries.as_ptr().expose_provenance() as u64, entries.len() as u64]
}

/// A row's first word says that the row is in use, so it is written last.
fn store(places: &[AtomicU64], words: &[u64]) {
    places.iter().zip(words).rev().for_each(|(place, &word)| place.store(word, Relaxed));
}

impl Drop for Listing {
    fn drop(&mut self) {
        replace_entry(self.directory.as_ptr().addr() as u64, 0);
    }
}

fn replace_entry(old: u64, new: u64) {
    let replace = |entry: &AtomicU64| entry.compare_exchange(old, new, Relaxed, Relaxed).is_ok();
    let _ = ANCHOR.runtimes.iter().any(replace);
}
