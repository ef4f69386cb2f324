//! The buffers that a runtime has handed out, by address. The table owns them.

use super::allocation::{self, Allocation};
use super::driver::GpuSet;
use super::gpus::{Device, Gpus};
use crate::ranges::{Node, Ranges, Set};
use aqlite_core::sync::MutexGuard;
use aqlite_core::{Error, Result};
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;

/// What is known about an address.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts {
    /// Where the host finds the same byte, if it can.
    pub host: Option<usize>,
    /// The GPU whose VRAM it is in.
    pub vram: Option<&'static Device>,
    /// The GPUs that can reach it.
    pub mapped: GpuSet,
    /// A word that the buffer's user has attached, or 0.
    #[cfg_attr(not(feature = "stream"), allow(dead_code))]
    pub note: usize,
    handle: u64,
}

pub(super) struct MemoryTable {
    ranges: Ranges<'static, Whereabouts>,
    set: Set,
}

impl MemoryTable {
    pub fn new(storage: &'static mut [MaybeUninit<Node<Whereabouts>>]) -> Self {
        Self { ranges: Ranges::new(storage), set: Set::EMPTY }
    }

    /// The buffer that holds `address`.
    fn holding(&self, address: u64) -> Option<u32> {
        self.ranges
            .find(self.set, address as usize, (address as usize).saturating_add(1), &|_| true)
    }
}

impl Gpus {
    fn table(&self) -> MutexGuard<'_, MemoryTable> {
        self.memory.lock(self.state.platform)
    }

    /// Takes a buffer that has addresses of its own, and returns the first.
    pub fn register(
        &self,
        buffer: Allocation,
        host: Option<usize>,
        vram: Option<&'static Device>,
    ) -> Result<u64> {
        let (start, table) = (buffer.address() as usize, &mut *self.table());
        let entry =
            Whereabouts { host, vram, mapped: buffer.mapped(), note: 0, handle: buffer.handle() };
        let inserted = table.ranges.insert(&mut table.set, start, start + buffer.len(), entry);
        inserted.map(|_| buffer.keep()).ok_or(Error::TooManyAllocations)
    }

    /// Frees the buffer that holds `address`.
    ///
    /// # Safety
    /// Nothing uses it any more.
    pub unsafe fn release(&self, address: u64) {
        let mut guard = self.table();
        let table = &mut *guard;
        let removed = table.holding(address).and_then(|id| table.ranges.remove(&mut table.set, id));
        drop(guard);
        if let Some(Node { start, end, value, .. }) = removed {
            // SAFETY: `register` kept it, and the table no longer has it.
            drop(unsafe { Allocation::adopt(start, end - start, value.handle, value.mapped) });
        }
    }

    /// Frees every buffer.
    ///
    /// # Safety
    /// Nothing uses any of them.
    pub unsafe fn release_all(&self) {
        let first = || {
            let table = self.table();
            let id = table.ranges.find(table.set, 0, usize::MAX, &|_| true)?;
            Some(table.ranges.get(id)?.start as u64)
        };
        while let Some(address) = first() {
            // SAFETY: the caller's promise.
            unsafe { self.release(address) };
        }
    }

    /// Where `address` is. If no buffer holds it, it is taken for the program's own memory.
    pub fn locate(&self, address: u64) -> Whereabouts {
        let table = self.table();
        match table.holding(address).and_then(|id| table.ranges.get(id)) {
            Some(node) => Whereabouts {
                host: node.value.host.map(|host| host + (address as usize - node.start)),
                ..node.value
            },
            None => Whereabouts {
                host: Some(address as usize),
                vram: None,
                mapped: GpuSet::default(),
                note: 0,
                handle: 0,
            },
        }
    }

    /// Changes the entry of the buffer that holds `address`.
    pub fn amend(&self, address: u64, change: &dyn Fn(&mut Whereabouts)) {
        let mut table = self.table();
        if let Some(entry) = table.holding(address).and_then(|id| table.ranges.value_mut(id)) {
            change(entry);
        }
    }

    /// Lets `device` reach the buffer that holds `address`.
    pub fn share(&self, address: u64, device: &Device) -> Result<()> {
        let (place, space) = (self.locate(address), device.info.space);
        if place.mapped.contains(space) {
            return Ok(());
        }
        if !place.vram.is_some_and(|owner| device.info.peers.contains(owner.info.space)) {
            return Err(Error::Unsupported);
        }
        allocation::map(place.handle, &AtomicU64::new(0), space.into())?;
        self.amend(address, &|entry| entry.mapped = entry.mapped.with(space));
        Ok(())
    }
}
