//! What the host's memory and the GPU driver have given, and the small allocations cut from it.
//!
//! The kernel limits a process's mappings, and the driver counts each VRAM buffer as at least
//! 2 MiB, so small allocations share blocks of that size. One empty block of each class is kept, so
//! that allocating and freeing in a loop makes no system call.

use super::ranges::{Id, RangeMap};
use super::{GrowableArray, HAS_MMU, Memory, PAGE};
use crate::{Error, Result};
use core::ops::Range;
use core::ptr::{NonNull, with_exposed_provenance_mut};

pub(super) const BLOCK_BYTES: usize = 2 << 20;

/// What a pool's memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKind {
    /// Coherent between agents at all times.
    Fine,
    /// The same, and fit for kernel arguments.
    Kernarg,
    /// As `Fine`, and a GPU's caches keep none of it that others could miss: device-scope atomics
    /// have system scope.
    ExtendedFine,
    /// Coherent only between dispatches.
    Coarse,
    /// A workgroup's own memory. Only dispatches allocate it.
    Group,
}

bitflags::bitflags! {
    /// What an allocation asks for beyond its pool. One with any of these shares no buffer.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AllocationFlags: u32 {
        /// Coherent at all times, even in a coarse-grained pool.
        const COHERENT = 1;
        /// Contiguous in VRAM if the driver can manage that, as some network cards need.
        const CONTIGUOUS = 2;
        /// GPUs may run code from it.
        const EXECUTABLE = 4;
        /// GPUs never cache it.
        const UNCACHED = 8;
    }
}

/// Who provides a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// A [`Memory`], the runtime's or a simulator's, which GPUs cannot reach.
    Host,
    /// The driver, as host memory that every GPU can reach.
    Driver,
    /// The driver, as the VRAM of the runtime's GPU with this position.
    Vram(u8),
}

/// Allocations of one class can share a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Class {
    pub source: Source,
    pub kind: PoolKind,
}

impl Class {
    /// Whether `len` bytes are few enough to be cut from a block. Host memory that is used again
    /// has to be zeroed, which for more than this costs more than fresh pages do.
    pub(super) fn shares_blocks(self, len: usize) -> bool {
        HAS_MMU && len <= if self.is_vram() { BLOCK_BYTES / 2 } else { BLOCK_BYTES / 8 }
    }

    pub fn is_vram(self) -> bool {
        matches!(self.source, Source::Vram(_))
    }
}

/// Whole pages from one call of a [`Source`].
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    pub address: usize,
    pub len: usize,
    pub class: Class,
    /// Where the host finds its first byte, if it can.
    pub host: Option<usize>,
    /// Its source's name for it.
    pub handle: u64,
    /// The GPUs that can reach it, as the driver's side numbers them.
    pub gpus: u64,
    /// What an [image](crate::runtime::executable::Image) that is loaded in it has attached, or 0.
    pub note: usize,
    pub release: Release,
}

/// Gives a buffer back to its source, once nothing uses it. Returns whether the source took it.
type Release = unsafe fn(&Buffer, &dyn Memory) -> bool;

impl Buffer {
    /// Pages that the host has at `address`, and that no GPU reaches.
    pub fn new(address: usize, len: usize, class: Class, release: Release) -> Self {
        Self { address, len, class, host: Some(address), handle: 0, gpus: 0, note: 0, release }
    }

    /// `len` bytes, which are whole pages, of `memory`.
    pub fn on_host(memory: &dyn Memory, class: Class, len: usize) -> Result<Self> {
        let base = memory.map(len).ok_or(Error::OutOfMemory)?;
        Ok(Self::new(base.expose_provenance().get(), len, class, Self::unmap))
    }

    /// # Safety
    /// [`Buffer::on_host`] took the buffer from `memory`, and nothing uses it any more.
    pub unsafe fn unmap(&self, memory: &dyn Memory) -> bool {
        if let Some(base) = NonNull::new(with_exposed_provenance_mut(self.address)) {
            // SAFETY: `memory` mapped these pages, which are unused.
            unsafe { memory.unmap(base, self.len) };
        }
        true
    }
}

#[derive(Clone, Copy)]
struct Entry {
    buffer: Buffer,
    /// For a block, how far from its start it has ever been handed out.
    used_bytes: Option<usize>,
}

/// The blocks of one class.
struct Heap {
    class: Class,
    /// The free runs of pages, each with its block.
    free: RangeMap<Id>,
    /// The blocks and the allocations in them, which together outnumber the free runs. `free` has
    /// room for that many, so freeing cannot fail.
    pieces: usize,
}

/// Pages that have been cut from a block, or a whole buffer.
pub(super) struct Cut {
    pub block: Id,
    pub address: usize,
    /// How many bytes from the start may hold what an earlier allocation wrote.
    pub used_bytes: usize,
}

pub(super) struct Buffers {
    entries: RangeMap<Entry>,
    heaps: GrowableArray<Heap>,
}

impl Buffers {
    pub const fn new(memory: &'static dyn Memory) -> Self {
        Self { entries: RangeMap::new(memory), heaps: GrowableArray::new(memory) }
    }

    pub fn get(&mut self, id: Id) -> Option<&mut Buffer> {
        self.entries.get(id).map(|(_, entry)| &mut entry.buffer)
    }

    pub fn holding(&mut self, address: usize) -> Option<&mut Buffer> {
        self.get(self.entries.holding(address)?)
    }

    /// Lists a buffer that one allocation has to itself.
    pub fn insert(&mut self, buffer: Buffer) -> Result<Id> {
        let entry = Entry { buffer, used_bytes: None };
        self.entries.insert(buffer.address..buffer.address + buffer.len, entry)
    }

    /// Lists a buffer of [`BLOCK_BYTES`] as free. After this a cut from it cannot fail.
    pub fn insert_block(&mut self, buffer: Buffer) -> Result<Id> {
        let (class, range) = (buffer.class, buffer.address..buffer.address + buffer.len);
        if self.heaps.iter().all(|heap| heap.class != class) {
            let free = RangeMap::new(self.heaps.source());
            self.heaps.push(Heap { class, free, pieces: 0 })?;
        }
        let heap = heap_of(&mut self.heaps, class).ok_or(Error::OutOfMemory)?;
        heap.free.reserve(heap.pieces + 2)?;
        let block = self.entries.insert(range.clone(), Entry { buffer, used_bytes: Some(0) })?;
        heap.pieces += 1;
        heap.free.insert(range, block).map(|_| block)
    }

    /// Takes `len` bytes, which are whole pages, from the lowest free run that has them.
    pub fn cut(&mut self, class: Class, len: usize) -> Option<Cut> {
        let heap = heap_of(&mut self.heaps, class)?;
        heap.free.reserve(heap.pieces + 1).ok()?;
        let id = heap.free.first_fit(len)?;
        let (run, &mut block) = heap.free.get(id)?;
        match run.len() > len {
            true => heap.free.resize(id, run.start + len..run.end),
            false => _ = heap.free.remove(id),
        }
        heap.pieces += 1;
        let (range, entry) = self.entries.get(block)?;
        let (offset, used) = (run.start - range.start, entry.used_bytes?);
        entry.used_bytes = Some(used.max(offset + len));
        Some(Cut { block, address: run.start, used_bytes: used.saturating_sub(offset).min(len) })
    }

    /// Takes back an allocation in the buffer `id`, and returns the buffer if it is to be released.
    pub fn give_back(&mut self, id: Id, allocation: Range<usize>) -> Option<Buffer> {
        let (block, &mut Entry { buffer, used_bytes }) = self.entries.get(id)?;
        if HAS_MMU && used_bytes.is_some() {
            let heap = heap_of(&mut self.heaps, buffer.class)?;
            let mut run = allocation.start..allocation.end.next_multiple_of(PAGE);
            let mut neighbour = None;
            for next_to in [run.start - 1, run.end] {
                if block.contains(&next_to)
                    && let Some(free) = heap.free.holding(next_to)
                {
                    let (free_run, _) = heap.free.get(free)?;
                    run = run.start.min(free_run.start)..run.end.max(free_run.end);
                    neighbour.replace(free).map(|lower| heap.free.remove(lower));
                }
            }
            heap.pieces -= 1;
            if run != block || heap.free.first_fit(BLOCK_BYTES).is_none() {
                match neighbour {
                    Some(free) => heap.free.resize(free, run),
                    None => _ = heap.free.insert(run, id),
                }
                return None;
            }
            heap.free.remove(neighbour);
            heap.pieces -= 1;
        }
        self.entries.remove(id).map(|_| buffer)
    }

    /// Takes out a block that has no allocation in it, to be released.
    pub fn take_empty_block(&mut self) -> Option<Buffer> {
        let block = self.heaps.iter_mut().filter(|_| HAS_MMU).find_map(|heap| {
            let (_, block) = heap.free.remove(heap.free.first_fit(BLOCK_BYTES)?)?;
            heap.pieces -= 1;
            Some(block)
        });
        self.entries.remove(block?).map(|(_, entry)| entry.buffer)
    }
}

fn heap_of(heaps: &mut [Heap], class: Class) -> Option<&mut Heap> {
    heaps.iter_mut().find(|heap| heap.class == class)
}
