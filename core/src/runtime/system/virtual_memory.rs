//! Addresses and memory apart: reserve a range, create memory, map it there, and give agents access.
//!
//! ```
//! use aqlite_os_linux::system::{Permission, PoolKind};
//!
//! let runtime = aqlite_os_linux::Runtime::new()?;
//! let (system, size) = (runtime.system(), 2 << 20);
//! let pool = system.host_pool(PoolKind::Fine).unwrap();
//! let address = system.reserve(8 * size, size, 0)?;
//! let memory = system.create_memory(pool, size, 0)?;
//! system.map(address, size, memory, 0)?;
//! system.release_memory(memory)?;
//! // SAFETY: this takes no access away.
//! unsafe { system.set_access(address, size, pool.owner, Permission::ReadWrite) }?;
//! # Ok::<(), aqlite_os_linux::Error>(())
//! ```

use super::{Access, Agent, Pool, PoolKind, System};
use crate::runtime::kfd::virtual_memory::{Held, Mapped, Reserved, VirtualMemory, whole_pages};
use crate::runtime::kfd::{self, MemoryHandle, Permission, Physical};
use crate::runtime::memory::{Buffer, Class, Id, RangeMap, Record};
use crate::runtime::os::{self, PLATFORM};
use crate::sync::MutexGuard;
use crate::{Error, Result};
use core::ffi::c_int;
use core::ops::Range;

type Maker<'a> = &'a dyn Fn(Class) -> Result<Physical>;

/// A range from [`System::reserve`] or [`System::reserve_pageable`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reservation {
    /// Its addresses.
    pub range: Range<usize>,
    /// Whether it is ordinary memory of the process.
    pub is_pageable: bool,
}

impl System {
    fn virtual_memory(&self) -> MutexGuard<'_, VirtualMemory> {
        self.runtime.parts.virtual_memory.lock(PLATFORM)
    }

    /// Makes room in one of the tables, each of which may have as many entries as there may be
    /// allocations.
    fn make_room<T>(&self, table: &mut RangeMap<T>) -> Result<()> {
        let is_full = table.len() >= self.runtime.config().allocations as usize;
        if is_full { Err(Error::TooManyAllocations) } else { table.reserve(table.len() + 1) }
    }

    /// Whether [`System::create_memory`] is offered. GPUs need Linux 6.9 for it.
    pub fn has_virtual_memory(&self) -> bool {
        self.first_gpu().is_none_or(|gpu| gpu.info().has_virtual_memory())
    }

    /// Sets `size` bytes of addresses aside for [`System::map`], at `hint` if that is possible.
    /// `size` is whole pages, and `align` is 0 or a power of two.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for any other size or alignment, [`Error::TooManyAllocations`],
    /// and [`Error::OutOfMemory`] if there are no such addresses.
    pub fn reserve(&self, size: usize, align: usize, hint: usize) -> Result<usize> {
        self.set_aside(size, align, hint, false)
    }

    /// The same, with ordinary zeroed memory behind the addresses, for use as shared virtual memory.
    ///
    /// # Errors
    /// Those of [`System::reserve`], except that any size but 0 will do.
    pub fn reserve_pageable(&self, size: usize, align: usize, hint: usize) -> Result<usize> {
        self.set_aside(size, align, hint, true)
    }

    fn set_aside(&self, size: usize, align: usize, hint: usize, pageable: bool) -> Result<usize> {
        let (page, reservations) = (os::get().page_size(), &mut self.virtual_memory().reservations);
        let len = size.checked_next_multiple_of(page).filter(|_| pageable).unwrap_or(size);
        if whole_pages(0, len).is_err() || (align != 0 && !align.is_power_of_two()) {
            return Err(Error::InvalidArgument);
        }
        self.make_room(reservations)?;
        let reserved = Reserved::new(len, align.max(page), hint, pageable)?;
        let address = reserved.address;
        reservations.insert(address..address + size, reserved).map(|_| address)
    }

    /// The reservation that holds `address`.
    pub fn reservation(&self, address: usize) -> Option<Reservation> {
        let reservations = &mut self.virtual_memory().reservations;
        let (range, reserved) = reservations.get(reservations.holding(address))?;
        Some(Reservation { range, is_pageable: reserved.is_pageable })
    }

    /// Gives a whole reservation back.
    ///
    /// # Errors
    /// [`Error::BufferMapped`] while anything is mapped in it.
    ///
    /// # Safety
    /// If it is pageable, nothing uses its memory any more.
    pub unsafe fn unreserve(&self, address: usize, size: usize) -> Result<()> {
        let mut tables = self.virtual_memory();
        let id = tables.reservations.starting_at(address);
        let (range, _) = tables.reservations.get(id).ok_or(Error::InvalidAllocation)?;
        if range.len() != size {
            return Err(Error::InvalidArgument);
        }
        if tables.mappings.starting_in(range.clone()).next().is_some() {
            return Err(Error::BufferMapped);
        }
        let _unmapped_last = tables.reservations.remove(id);
        drop(tables);
        self.withdraw(range);
        Ok(())
    }

    /// Whether all of `range` is in one reservation of [`System::reserve_pageable`].
    pub fn is_pageable(&self, range: Range<usize>) -> bool {
        let reservation = self.reservation(range.start).filter(|it| it.is_pageable);
        reservation.is_some_and(|it| !range.is_empty() && range.end <= it.range.end)
    }

    /// Once every dependency has been seen at 0, frees the memory behind the whole pages within
    /// `range`, so that they read as zeros, and perhaps prefetches the range to a GPU. Then it
    /// subtracts 1 from `done`. Failures are as for [`System::transfer_async`].
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless the range [is pageable](System::is_pageable),
    /// [`Error::Unsupported`] if the GPU has no shared virtual memory, and [`Error::TooManyCopies`].
    ///
    /// # Safety
    /// Until then the reservation stays, and nothing uses the range once the dependencies are met.
    pub unsafe fn discard_async(
        &self,
        range: Range<usize>,
        prefetch_to: Option<&kfd::Gpu>,
        dependencies: &[crate::abi::SignalHandle],
        done: &crate::runtime::Signal,
    ) -> Result<()> {
        self.is_pageable(range.clone()).then_some(()).ok_or(Error::InvalidArgument)?;
        let prefetch = prefetch_to.map(|gpu| kfd::SharedRange::at(gpu.info(), range.clone()));
        let (prefetch, page) = (prefetch.transpose()?, os::get().page_size());
        let pages = range.start.next_multiple_of(page)..range.end - range.end % page;
        let discard = move || {
            // SAFETY: the pages are the reservation's, and the contract makes them unused by now.
            unsafe { os::gpu_driver().discard(pages.start, pages.len()) }.or(Err(Error::Driver))?;
            prefetch.map_or(Ok(()), |range| range.prefetch_to_gpu())
        };
        let parts = &self.runtime.parts;
        parts.copies.start_call(crate::inline!(discard), dependencies, done.ref_in(&parts.signals)?)
    }

    /// Creates `size` bytes, which are whole pages, of a pool's memory, and keeps `tag` with them.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for any other size, [`Error::InvalidAllocation`] for a pool that
    /// cannot be mapped, [`Error::Unsupported`] without [virtual
    /// memory](System::has_virtual_memory), [`Error::TooManyAllocations`] and
    /// [`Error::OutOfMemory`].
    pub fn create_memory(&self, pool: Pool<'_>, size: usize, tag: u32) -> Result<MemoryHandle> {
        let (pool, len) = (self.own_pool(pool)?, whole_pages(0, size)?.len());
        if pool.info.kind == PoolKind::Group || pool.info.is_owners {
            return Err(Error::InvalidAllocation);
        }
        let gpu = pool.owner.gpu().or_else(|| self.first_gpu()).map(kfd::Gpu::info);
        self.hold(pool, len, tag, &|class| match len <= pool.info.size {
            true => Physical::new(gpu, class, len),
            false => Err(Error::OutOfMemory),
        })
    }

    fn hold(&self, pool: Pool<'_>, len: usize, tag: u32, make: Maker<'_>) -> Result<MemoryHandle> {
        let class = Class { source: self.source_of(pool), kind: pool.info.kind };
        let (owner, tables) = (pool.owner.index(), &mut *self.virtual_memory());
        self.make_room(&mut tables.memories)?;
        let number = tables.last_handle.checked_add(2).ok_or(Error::TooManyAllocations)? - 1;
        let (physical, memories) = (make(class)?, &mut tables.memories);
        let mut candidates = if physical.is_imported() { memories.ids() } else { 0..0 };
        let is_same =
            |&id: &Id| memories.get(id).is_some_and(|(_, held)| held.physical.is_same(&physical));
        if let Some(memory) = candidates.find(is_same) {
            core::mem::forget(physical);
            return tables.retain(memory);
        }
        tables.last_handle = number;
        let held = Held { physical, len, class, owner, tag, handles: 1, mappings: 0 };
        tables.memories.insert(number..number + 1, held).map(|_| MemoryHandle(number as u64))
    }

    /// Gives up one reference. The memory goes once it has none, and is mapped nowhere.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if the handle is stale.
    pub fn release_memory(&self, handle: MemoryHandle) -> Result<()> {
        let tables = &mut *self.virtual_memory();
        let (memory, held) = tables.find(handle)?;
        held.handles -= 1;
        tables.release_if_unused(memory);
        Ok(())
    }

    /// Another reference to the memory that is mapped at `address`.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if nothing is mapped there.
    pub fn retain_memory(&self, address: usize) -> Result<MemoryHandle> {
        let tables = &mut *self.virtual_memory();
        let mapping = tables.mappings.get(tables.mappings.holding(address));
        let memory = mapping.ok_or(Error::InvalidAllocation)?.1.memory;
        tables.retain(memory)
    }

    /// The pool that memory is of, and its tag.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if the handle is stale.
    pub fn memory_properties(&self, handle: MemoryHandle) -> Result<(Pool<'_>, u32)> {
        let Held { owner, class, tag, .. } = *self.virtual_memory().find(handle)?.1;
        Ok((self.pool_with(owner, class.kind).ok_or(Error::InvalidAllocation)?, tag))
    }

    /// A new descriptor, which keeps the memory and which the caller closes. For a GPU's memory it
    /// is a dma-buf.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if the handle is stale, and [`Error::File`] or
    /// [`Error::Driver`] if no descriptor can be had.
    pub fn export_memory(&self, handle: MemoryHandle) -> Result<c_int> {
        Ok(self.virtual_memory().find(handle)?.1.physical.export()?.keep())
    }

    /// A reference to the memory of a descriptor that this or another process has exported.
    ///
    /// # Errors
    /// [`Error::File`] for any other descriptor, and for memory of a GPU that the runtime lacks.
    pub fn import_memory(&self, file: c_int) -> Result<MemoryHandle> {
        let host = self.host_pool(PoolKind::Fine).ok_or(Error::Unsupported)?;
        if self.first_gpu().is_none() {
            let len = os::files().regular_size(file).and_then(|len| len.try_into().ok());
            return self.hold(host, len.ok_or(Error::File)?, 0, &|_| Physical::import(None, file));
        }
        let found = kfd::describe_dmabuf(file)?;
        let is_owner =
            |agent: &&Agent| agent.gpu().is_some_and(|gpu| gpu.info().driver_id == found.driver_id);
        let owner = self.agents().find(is_owner);
        let (gpu, vram) =
            owner.and_then(|owner| owner.gpu().zip(owner.pool(0))).ok_or(Error::File)?;
        let pool = if found.is_vram { vram } else { host };
        self.hold(pool, found.len, 0, &|_| Physical::import(Some(gpu.info()), file))
    }

    /// A dma-buf of the VRAM allocation that holds `size` bytes at `address`, and their offset in it.
    /// The caller closes it. It may reach allocations that share a block with this one.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] unless one allocation holds the range, [`Error::Unsupported`]
    /// for host memory, and [`Error::Driver`].
    pub fn export_dmabuf(&self, address: usize, size: usize) -> Result<(c_int, u64)> {
        let found = self.allocations().find(address, size).filter(|found| !found.is_pin);
        let found = found.ok_or(Error::InvalidAllocation)?;
        if !found.record.class.is_vram() {
            return Err(Error::Unsupported);
        }
        let tables = &mut *self.virtual_memory();
        if found.record.is_virtual {
            let mapping = tables.mappings.covering(address..address + size.max(1));
            let (range, mapped) = tables.mappings.get(mapping).ok_or(Error::InvalidAllocation)?;
            let (_, held) = tables.memories.get(mapped.memory).ok_or(Error::InvalidAllocation)?;
            let offset = mapped.offset + (address - range.start);
            return Ok((held.physical.export()?.keep(), offset as u64));
        }
        let buffer = self.allocations().with_buffer(address, |buffer| *buffer);
        let buffer = buffer.ok_or(Error::InvalidAllocation)?;
        Ok((kfd::export_buffer(buffer.handle)?.keep(), (address - buffer.address) as u64))
    }

    /// Puts `size` bytes of memory, from `offset` on, at reserved addresses where nothing is mapped.
    /// All three are whole pages. No agent can use them before [`System::set_access`].
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if the handle is stale, [`Error::InvalidArgument`] for a range
    /// that is not as described or passes the end of the memory, and [`Error::TooManyAllocations`].
    pub fn map(
        &self,
        address: usize,
        size: usize,
        handle: MemoryHandle,
        offset: usize,
    ) -> Result<()> {
        let (range, part) = (whole_pages(address, size)?, whole_pages(offset, size)?);
        let tables = &mut *self.virtual_memory();
        let reservation = tables.reservations.get(tables.reservations.covering(range.clone()));
        let is_free = matches!(reservation, Some((_, reserved)) if !reserved.is_pageable)
            && tables.mappings.holding(address).is_none()
            && tables.mappings.starting_in(range.clone()).next().is_none();
        self.make_room(&mut tables.mappings)?;
        let (memory, held) = tables.find(handle)?;
        if !is_free || part.end > held.len {
            return Err(Error::InvalidArgument);
        }
        let host = (!held.class.is_vram()).then_some(address);
        let buffer = Buffer { host, ..Buffer::new(address, size, held.class, |_, _| true) };
        let mut record = Record::new(held.class, Some(held.owner));
        record.is_virtual = true;
        self.allocations().allocate(size, record, None, &|_| Ok(buffer))?;
        held.mappings += 1;
        tables.mappings.insert(range, Mapped { memory, offset, readers: 0, writers: 0 }).map(drop)
    }

    /// Undoes the calls of [`System::map`] that make up exactly `size` bytes at `address`.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if part of the range is not mapped, and
    /// [`Error::InvalidArgument`] if it ends inside a mapping.
    ///
    /// # Safety
    /// No agent uses the range any more.
    pub unsafe fn unmap(&self, address: usize, size: usize) -> Result<()> {
        let range = self.virtual_memory().check_mappings(address, size)?;
        // SAFETY: this function's contract makes the range unused.
        unsafe { self.change_access(range.clone(), u128::MAX, Permission::None) }?;
        let take = |tables: &mut VirtualMemory| {
            let (id, _) = tables.mappings.starting_in(range.clone()).next()?;
            let (range, mapped) = tables.mappings.remove(id)?;
            tables.memories.get(mapped.memory)?.1.mappings -= 1;
            tables.release_if_unused(mapped.memory);
            Some(range.start)
        };
        for start in core::iter::from_fn(|| take(&mut self.virtual_memory())) {
            // SAFETY: no agent has access to the mapping any more.
            unsafe { self.allocations().free_if(start, &|record| record.is_virtual, &drop) }?;
        }
        Ok(())
    }

    /// Whether [`System::set_access`] would accept these arguments.
    ///
    /// # Errors
    /// Those of [`System::unmap`], and [`Error::Unsupported`] if the agent cannot reach the memory.
    pub fn check_access(
        &self,
        address: usize,
        size: usize,
        agent: &Agent,
        permission: Permission,
    ) -> Result<()> {
        self.check_agent(agent)?;
        let tables = &mut *self.virtual_memory();
        let range = tables.check_mappings(address, size)?;
        if permission == Permission::None {
            return Ok(());
        }
        for (_, mapped) in tables.mappings.starting_in(range) {
            let (_, held) = tables.memories.get(mapped.memory).ok_or(Error::InvalidAllocation)?;
            let pool = self.pool_with(held.owner, held.class.kind);
            pool.filter(|&pool| agent.access(pool) != Access::Never).ok_or(Error::Unsupported)?;
        }
        Ok(())
    }

    /// Sets what `agent` may do with the mappings that make up exactly `size` bytes at `address`.
    /// Agents that run on the host's cores have the most that any of them has been given.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the agent cannot reach the memory.
    ///
    /// # Safety
    /// The agent no longer does what it is no longer allowed.
    pub unsafe fn set_access(
        &self,
        address: usize,
        size: usize,
        agent: &Agent,
        permission: Permission,
    ) -> Result<()> {
        self.check_access(address, size, agent, permission)?;
        // SAFETY: the agent no longer does what this takes away.
        unsafe { self.change_access(address..address + size, 1 << agent.index(), permission) }
    }

    /// # Safety
    /// As for [`System::set_access`], for each agent whose bit is set.
    unsafe fn change_access(
        &self,
        mut rest: Range<usize>,
        agents: u128,
        permission: Permission,
    ) -> Result<()> {
        let grant =
            |set: u128, least| if permission >= least { set | agents } else { set & !agents };
        if permission != Permission::ReadWrite {
            self.withdraw(rest.clone());
        }
        let gpus =
            || self.agents().filter_map(|agent| Some((1 << agent.index(), agent.gpu()?.info())));
        let all_gpus = gpus().fold(0, |all, (bit, _)| all | bit);
        let VirtualMemory { mappings, memories, .. } = &mut *self.virtual_memory();
        while !rest.is_empty()
            && let Some((range, mapped)) = mappings.get(mappings.starting_at(rest.start))
        {
            let (_, held) = memories.get(mapped.memory).ok_or(Error::InvalidAllocation)?;
            let readers = grant(mapped.readers, Permission::Read);
            let writers = grant(mapped.writers, Permission::ReadWrite);
            let wanted = Mapped { readers, writers, ..*mapped };
            // The host makes copies of its own memory, whoever has access to it.
            let on_host = if held.class.is_vram() { !all_gpus } else { u128::MAX };
            let by_host = wanted.permission(on_host);
            let mut reached = 0;
            // SAFETY: the range is this mapping's, and the contract covers what is taken away.
            unsafe {
                for (bit, gpu) in gpus() {
                    if wanted.permission(bit) != mapped.permission(bit) {
                        held.physical.map_on(gpu, range.clone(), mapped.offset, permission)?;
                    }
                    reached |= if readers & bit != 0 { gpu.bit() } else { 0 };
                }
                if by_host != mapped.permission(on_host) {
                    held.physical.map_on_host(range.clone(), mapped.offset, by_host)?;
                }
            }
            let host = (!held.class.is_vram() || writers & on_host != 0).then_some(range.start);
            self.allocations()
                .with_buffer(range.start, |buffer| (buffer.gpus, buffer.host) = (reached, host));
            self.allocations().amend(range.start, &|record| record.agents = readers)?;
            (*mapped, rest.start) = (wanted, range.end);
        }
        Ok(())
    }

    /// What `agent` may do with the mapping that holds `address`.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if nothing is mapped there.
    pub fn permission(&self, address: usize, agent: &Agent) -> Result<Permission> {
        let mappings = &mut self.virtual_memory().mappings;
        let mapping = mappings.get(mappings.holding(address));
        Ok(mapping.ok_or(Error::InvalidAllocation)?.1.permission(1 << agent.index()))
    }
}
