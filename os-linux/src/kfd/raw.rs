//! What [`System`](crate::system::System), which keeps its own table of memory, needs of a GPU.

use super::allocation::{self, Allocation};
use super::buffer::MemoryKind;
use super::discovery::Reader;
use super::driver::GpuSet;
use super::gpu::Gpu;
use crate::system::Block;
use aqlite_core::Result;
use aqlite_core::amdgpu::{PAGE_BYTES, property};
use core::sync::atomic::AtomicU64;

fn into_block(allocation: Allocation, offset: usize, size: usize) -> Block {
    let handle = allocation.handle();
    Block::new(allocation.keep() as usize + offset, size, handle)
}

impl Gpu {
    pub(crate) fn allocate_block(
        &self,
        kind: MemoryKind,
        size: usize,
        executable: bool,
    ) -> Result<Block> {
        self.allocate_raw(kind, size, executable)
            .map(|allocation| into_block(allocation, 0, size))
    }

    /// # Safety
    /// The memory stays mapped until the block is released.
    pub(crate) unsafe fn pin_block(&self, address: usize, size: usize) -> Result<Block> {
        // SAFETY: the caller's promise.
        unsafe { self.pin_raw(address, size) }
            .map(|pages| into_block(pages, address % PAGE_BYTES, size))
    }

    pub(crate) fn map_block(&self, block: &Block) -> Result<()> {
        allocation::map(block.token, &AtomicU64::new(0), self.info().space.into())
    }

    /// # Safety
    /// One of the first two calls made `block`, which is mapped on `gpus` and is not used again.
    pub(crate) unsafe fn release_block(block: &Block, gpus: &mut dyn Iterator<Item = &Gpu>) {
        let mapped = gpus.fold(GpuSet::default(), |set, gpu| set.with(gpu.info().space));
        let offset = block.address % PAGE_BYTES;
        let len = (offset + block.size).next_multiple_of(PAGE_BYTES);
        // SAFETY: the caller's promise.
        drop(unsafe { Allocation::adopt(block.address - offset, len, block.token, mapped) });
    }

    /// Whether it reaches `peer` over xGMI.
    pub(crate) fn is_in_hive_with(&self, peer: &Gpu) -> bool {
        self.info().xgmi_peers.contains(peer.info().space)
    }

    /// The sizes of the data caches from level 1, and the size of a line, in bytes.
    pub(crate) fn caches(&self) -> ([u32; 4], u32) {
        const DATA: u64 = 1;
        let (mut reader, node) = (Reader::new(), self.info().node_number);
        let count = reader
            .properties(node)
            .ok()
            .and_then(|text| property(text, "caches_count"));
        let (count, mut sizes, mut line) = (count.unwrap_or(0), [0; 4], 64);
        // The driver lists every compute unit's first level, by the hundred, and the others last.
        for index in (0..count.min(1)).chain(count.saturating_sub(3).max(1)..count) {
            let text = reader.part(node, "caches", index).unwrap_or_default();
            let get = |name: &str| property(text, name).unwrap_or(0);
            if let Some(size @ 0) = sizes.get_mut((get("level") as usize).wrapping_sub(1))
                && get("type") & DATA != 0
            {
                *size = (get("size") as u32).saturating_mul(1024);
                if get("level") == 2 && get("cache_line_size") != 0 {
                    line = get("cache_line_size") as u32;
                }
            }
        }
        (sizes, line)
    }
}
