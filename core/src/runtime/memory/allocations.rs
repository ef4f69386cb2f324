//! The one table of a runtime's allocations, on the host and on GPUs. It owns their memory.
//!
//! Any thread may call it. Its lock is never held while memory is given or released.

use super::buffers::{AllocationFlags, BLOCK_BYTES, Buffer, Buffers, Class, Cut, PoolKind, Source};
use super::locks::Lock;
use super::ranges::{Id, RangeMap};
use super::region::whole_pages;
use super::{HAS_MMU, Memory, PAGE};
use crate::runtime::os::{self, PLATFORM, PagesName};
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, Result};
use core::ffi::c_void;
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut;

/// Gets the watched address and the data given with it, just before their allocation is freed.
pub type FreeCallback = unsafe extern "C" fn(address: *mut c_void, data: *mut c_void);

/// Makes a buffer of a number of bytes, which are whole pages.
pub(crate) type Create<'a> = &'a dyn Fn(usize) -> Result<Buffer>;

/// What is known of an allocation, or of some of the program's memory that is pinned.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub class: Class,
    /// The agent whose pool it is of, if the program frees it by its address. Otherwise a handle
    /// owns it, such as a `GpuBuffer` or a stream.
    pub owner: Option<u8>,
    /// A bit for each agent that has been given access.
    pub agents: u128,
    pub user_data: usize,
    pub flags: AllocationFlags,
    /// Whether a page that is in no allocation follows, in which a simulator sees an overrun.
    pub has_gap: bool,
    /// Whether the program has mapped it at addresses that it reserved.
    pub is_virtual: bool,
    pub sharing: Sharing,
    pub(super) buffer: Option<Id>,
    /// For a pin, the pin of fewer bytes at the same address that it has replaced.
    pub(super) shorter: Option<Id>,
}

impl Record {
    pub fn new(class: Class, owner: Option<u8>) -> Self {
        Self {
            class,
            owner,
            agents: 0,
            user_data: 0,
            flags: AllocationFlags::empty(),
            has_gap: false,
            is_virtual: false,
            sharing: Sharing::Private,
            buffer: None,
            shorter: None,
        }
    }

    fn gap_bytes(&self) -> usize {
        if self.has_gap { PAGE } else { 0 }
    }
}

/// Who, outside the runtime and its GPUs, has an allocation's pages too.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "which kinds arise depends on the features")]
pub(crate) enum Sharing {
    Private,
    /// A stream has mapped a file over some of them.
    Overlaid,
    /// The agent that provides them: a link or a simulator.
    Agent,
    /// A thread is moving them to shared pages.
    Moving,
    /// Other processes, which find them by this name. If they are attached, one of those made them.
    Pages {
        name: PagesName,
        is_attached: bool,
    },
    /// The processes that know this secret.
    SharedVram {
        secret: u64,
    },
    /// The process that made them.
    AttachedVram,
}

impl Sharing {
    pub fn is_attached(self) -> bool {
        matches!(self, Self::Pages { is_attached: true, .. } | Self::AttachedVram)
    }
}

/// The answer to a look-up.
#[derive(Clone)]
pub(crate) struct Found {
    /// The bytes that were asked for, where agents see them.
    pub range: Range<usize>,
    /// Where the host sees the first, if it can.
    pub host: Option<usize>,
    pub is_pin: bool,
    pub record: Record,
}

pub(crate) struct Allocations {
    memory: &'static dyn Memory,
    tables: Mutex<Tables>,
}

pub(super) struct Tables {
    pub buffers: Buffers,
    pub allocations: RangeMap<Record>,
    /// By the address that agents use.
    pub pins: RangeMap<Record>,
    /// By the host's address.
    pub locks: RangeMap<Lock>,
    watches: RangeMap<(FreeCallback, usize)>,
    /// How many more records with an owner there may be, watches included.
    program_room: u32,
    /// How many more records there may be of the driver's memory.
    gpu_room: u32,
}

impl Tables {
    /// Counts a new record against its limits.
    pub fn admit(&mut self, record: &Record) -> Result<()> {
        let (program, gpu) = costs(record);
        let room = self.program_room.checked_sub(program).zip(self.gpu_room.checked_sub(gpu));
        (self.program_room, self.gpu_room) = room.ok_or(Error::TooManyAllocations)?;
        Ok(())
    }

    pub fn dismiss(&mut self, record: &Record) {
        let (program, gpu) = costs(record);
        (self.program_room, self.gpu_room) = (self.program_room + program, self.gpu_room + gpu);
    }

    /// The allocation, or else the pin, that holds all of `range`. A lock is found at the host's
    /// address too.
    fn find(&mut self, range: Range<usize>) -> Option<(Range<usize>, &mut Record, bool)> {
        if let Some(id) = self.allocations.covering(range.clone()) {
            return self.allocations.get(id).map(|(range, record)| (range, record, false));
        }
        if let Some(run) = self.mapped_run(range.clone()) {
            let first = self.allocations.holding(run.start)?;
            return self.allocations.get(first).map(|(_, record)| (run, record, false));
        }
        let locked =
            |locks: &mut RangeMap<Lock>| Some(locks.get(locks.covering(range.clone())?)?.1.pin);
        let id = self.pins.covering(range.clone()).or_else(|| locked(&mut self.locks))?;
        self.pins.get(id).map(|(range, record)| (range, record, true))
    }

    /// The adjoining mappings of the program's that hold all of `range`, as one.
    fn mapped_run(&mut self, range: Range<usize>) -> Option<Range<usize>> {
        let mut mapping_at = |address: usize| {
            let (mapping, record) = self.allocations.get(self.allocations.holding(address)?)?;
            (cfg!(feature = "kfd") && record.is_virtual).then_some(mapping)
        };
        let mut run = mapping_at(range.start)?;
        while run.end < range.end {
            run.end = mapping_at(run.end)?.end;
        }
        Some(run)
    }
}

fn costs(record: &Record) -> (u32, u32) {
    (record.owner.is_some().into(), (record.class.source != Source::Host).into())
}

impl Allocations {
    /// An empty table, which takes memory only as it fills. The limits are on the records that have
    /// an owner, watches included, and on those that the driver provides.
    pub const fn new(memory: &'static dyn Memory, program_limit: u32, gpu_limit: u32) -> Self {
        let tables = Tables {
            buffers: Buffers::new(memory),
            allocations: RangeMap::new(memory),
            pins: RangeMap::new(memory),
            locks: RangeMap::new(memory),
            watches: RangeMap::new(memory),
            program_room: program_limit,
            gpu_room: gpu_limit,
        };
        Self { memory, tables: Mutex::new(tables) }
    }

    pub(super) fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock(PLATFORM)
    }

    /// Allocates from the runtime's own memory. With `is_whole` it gets a buffer to itself.
    pub fn allocate_on_host(&self, size: usize, record: Record, is_whole: bool) -> Result<usize> {
        // The kinds differ only for GPUs, so all share their blocks.
        let class = Class { source: Source::Host, kind: PoolKind::Fine };
        let create = |len| Buffer::on_host(self.memory, class, len);
        let shared = (!is_whole && self.memory.is_mapped()).then_some(class);
        self.allocate(size, record, shared, &create)
    }

    /// Allocates `size` bytes at the start of a page. They are zeros, unless they are VRAM. If they
    /// are few, and `create` makes buffers of the class `shared`, they are cut from a block.
    pub fn allocate(
        &self,
        size: usize,
        record: Record,
        shared: Option<Class>,
        create: Create<'_>,
    ) -> Result<usize> {
        // As on a GPU: HIP's device allocator finds a slab by rounding an address down to this.
        const LARGE_PAGE: usize = 2 << 20;
        let align = if record.has_gap && size >= LARGE_PAGE { LARGE_PAGE } else { PAGE };
        let len = whole_pages(size.saturating_add(record.gap_bytes() + align - PAGE))?;
        if size == 0 {
            return Err(Error::InvalidArgument);
        }
        let (shared, mut tables) = (shared.filter(|class| class.shares_blocks(len)), self.tables());
        tables.admit(&record)?;
        let cut = match shared.and_then(|class| tables.buffers.cut(class, len)) {
            Some(cut) => cut,
            None => {
                drop(tables);
                let created = self.cut_from_new_buffer(shared, len, create);
                tables = self.tables();
                created.inspect_err(|_| tables.dismiss(&record))?
            }
        };
        let address = (cut.address + align - 1) & !(align - 1);
        let (range, record) =
            (address..address + size, Record { buffer: Some(cut.block), ..record });
        let inserted = tables.allocations.insert(range.clone(), record);
        drop(tables);
        // SAFETY: nobody has been told of the memory, which the host has mapped unless it is VRAM.
        unsafe {
            inserted.inspect_err(|_| _ = self.give_back(range, &record))?;
            if !record.class.is_vram() {
                with_exposed_provenance_mut::<u8>(cut.address).write_bytes(0, cut.used_bytes);
            }
        }
        Ok(address)
    }

    /// The buffer is a block of the class `shared`, or else has just `len` bytes.
    fn cut_from_new_buffer(
        &self,
        mut shared: Option<Class>,
        len: usize,
        create: Create<'_>,
    ) -> Result<Cut> {
        let buffer = loop {
            match create(shared.map_or(len, |_| BLOCK_BYTES)) {
                // There may be room for the pages alone, or once the empty blocks have gone.
                Err(Error::OutOfMemory)
                    if shared.take().is_some() || self.release_empty_blocks() => {}
                buffer => break buffer?,
            }
        };
        let list = |buffers: &mut Buffers| match shared {
            Some(class) => buffers.insert_block(buffer).map(|_| buffers.cut(class, len)),
            None => buffers
                .insert(buffer)
                .map(|block| Some(Cut { block, address: buffer.address, used_bytes: 0 })),
        };
        let listed = list(&mut self.tables().buffers);
        // SAFETY: the buffer is in no table.
        listed.inspect_err(|_| _ = unsafe { self.release(buffer) })?.ok_or(Error::OutOfMemory)
    }

    /// Returns whether there were any.
    fn release_empty_blocks(&self) -> bool {
        let (take, mut has_any) = (|| self.tables().buffers.take_empty_block(), false);
        while HAS_MMU && let Some(block) = take() {
            // SAFETY: no allocation is in the block, which has left the table.
            unsafe { self.release(block) };
            has_any = true;
        }
        has_any
    }

    /// # Safety
    /// The buffer is in no table, and nothing uses it.
    pub(super) unsafe fn release(&self, buffer: Buffer) -> bool {
        // SAFETY: the buffer is unused, and if it is of a `Memory` then it is of this one.
        unsafe { (buffer.release)(&buffer, self.memory) }
    }

    /// Fails if the memory is lost: with [`Error::Driver`] if the driver keeps it, and with
    /// [`Error::File`] if it stays a file's, since the pages' next owner must not write to that.
    ///
    /// # Safety
    /// The record has left the table, and nothing uses its range.
    pub(super) unsafe fn give_back(&self, range: Range<usize>, record: &Record) -> Result<()> {
        let Range { start, end } = range;
        let made_private: Result<()> = match (record.sharing, os::get().shared_pages()) {
            (Sharing::Pages { name, .. }, Some(pages)) => {
                // SAFETY: these are the pages and the name of `share`, and the record goes only once.
                unsafe { pages.unshare(start..end.next_multiple_of(PAGE), name) };
                Ok(())
            }
            #[cfg(feature = "stream")]
            // SAFETY: the pages are the record's alone.
            (Sharing::Overlaid, _) => unsafe { os::files().map_over(start, end - start, None) },
            _ => Ok(()),
        };
        let mut tables = self.tables();
        tables.dismiss(record);
        made_private?;
        let range = start..end + record.gap_bytes();
        let unused = record.buffer.and_then(|buffer| tables.buffers.give_back(buffer, range));
        drop(tables);
        // SAFETY: the record was the last in the buffer, which has left the table.
        unused
            .is_none_or(|buffer| unsafe { self.release(buffer) })
            .then_some(())
            .ok_or(Error::Driver)
    }

    /// Frees the allocation that starts at `address`, if `is_chosen` accepts it. Once no look-up
    /// finds it, and before its memory goes, `before` and its watches are called.
    ///
    /// # Safety
    /// Nothing uses the memory after those calls.
    pub unsafe fn free_if(
        &self,
        address: usize,
        is_chosen: &dyn Fn(&Record) -> bool,
        before: &dyn Fn(Range<usize>),
    ) -> Result<()> {
        let take = |allocations: &mut RangeMap<Record>| {
            let id = allocations.starting_at(address)?;
            is_chosen(allocations.get(id)?.1).then(|| allocations.remove(id))?
        };
        let mut tables = self.tables();
        let (range, record) = take(&mut tables.allocations).ok_or(Error::InvalidAllocation)?;
        let may_be_watched = tables.watches.len() != 0;
        drop(tables);
        before(range.clone());
        // SAFETY: the memory is about to be freed, and this function's contract makes it unused.
        unsafe {
            if may_be_watched {
                self.call_watches(range.clone(), None);
            }
            self.give_back(range, &record)
        }
    }

    /// Frees every allocation and pin that `chosen` accepts, and calls no watch.
    ///
    /// # Safety
    /// Nothing uses them any more, and `chosen` accepts all that have an owner.
    pub unsafe fn free_all(&self, chosen: fn(&Record) -> bool) {
        type Select = fn(&mut Tables) -> &mut RangeMap<Record>;
        self.tables().locks = RangeMap::new(self.memory);
        for select in [(|tables| &mut tables.pins) as Select, |tables| &mut tables.allocations] {
            let take = |id: Id| {
                let tables = &mut self.tables();
                let records = select(tables);
                chosen(records.get(id)?.1).then(|| records.remove(id))?
            };
            let ids = select(&mut self.tables()).ids();
            for (range, record) in ids.filter_map(take) {
                // SAFETY: the record has left the table, and the contract makes it unused.
                _ = unsafe { self.give_back(range, &record) };
            }
        }
        self.release_empty_blocks();
    }

    /// The allocation, or else a pin, that holds all of `len` bytes at `address`. A lock is found
    /// both where agents see it and where the host does.
    pub fn find(&self, address: usize, len: usize) -> Option<Found> {
        let tables = &mut *self.tables();
        let (range, &mut record, is_pin) =
            tables.find(address..address.checked_add(len.max(1))?)?;
        let host = match record.buffer.and_then(|id| tables.buffers.get(id)) {
            Some(buffer) => buffer.host.map(|host| host + (range.start - buffer.address)),
            None => Some(range.start),
        };
        Some(Found { range, host, is_pin, record })
    }

    /// Before a stream replaces the pages at `address`. They are refused if a driver, an agent or
    /// another process maps any of them too, since that would go on using the old ones.
    #[cfg(feature = "stream")]
    pub fn prepare_overlay(&self, address: usize, len: usize) -> Result<()> {
        let len = len.max(1).checked_next_multiple_of(os::get().page_size());
        let end = len.and_then(|len| address.checked_add(len)).ok_or(Error::InvalidArgument)?;
        let Tables { allocations, pins, locks, .. } = &mut *self.tables();
        let is_ours = |it: &Record| {
            it.class.source == Source::Host
                && matches!(it.sharing, Sharing::Private | Sharing::Overlaid)
        };
        let mut records =
            allocations.overlapping(address..end).chain(pins.overlapping(address..end));
        let is_free = records.all(|(_, record)| is_ours(record));
        drop(records);
        let is_locked =
            |(_, lock): (Id, &Lock)| pins.get(lock.pin).is_some_and(|pin| !is_ours(pin.1));
        if !is_free || locks.overlapping(address..end).any(is_locked) {
            return Err(Error::Unsupported);
        }
        let mut from = address;
        while from < end
            && let id = { allocations.overlapping(from..end).next().map(|(id, _)| id) }
            && let Some((range, record)) = allocations.get(id)
        {
            (record.sharing, from) = (Sharing::Overlaid, range.end);
        }
        Ok(())
    }

    /// Changes the record that [`Allocations::find`] finds for `address`.
    pub fn amend(&self, address: usize, change: &dyn Fn(&mut Record)) -> Result<()> {
        let range = address..address.checked_add(1).ok_or(Error::InvalidArgument)?;
        self.tables().find(range).map(|(_, record, _)| change(record)).ok_or(Error::InvalidArgument)
    }

    /// Lends the buffer that holds `address`, under the table's lock.
    #[cfg(feature = "code-object")]
    pub fn with_buffer<R>(
        &self,
        address: usize,
        visit: impl FnOnce(&mut Buffer) -> R,
    ) -> Option<R> {
        self.tables().buffers.holding(address).map(visit)
    }

    /// Has `callback` called once, when the allocation that holds `address` is freed.
    ///
    /// # Safety
    /// The call is sound on any thread.
    pub unsafe fn watch(&self, address: usize, callback: FreeCallback, data: usize) -> Result<()> {
        let tables = &mut *self.tables();
        tables.allocations.holding(address).ok_or(Error::InvalidAllocation)?;
        let room = tables.program_room.checked_sub(1).ok_or(Error::TooManyAllocations)?;
        tables.watches.insert(address..address + 1, (callback, data))?;
        tables.program_room = room;
        Ok(())
    }

    /// Removes the lowest watch in `range`, of any callback or of `only` that one.
    pub fn take_watch(
        &self,
        range: Range<usize>,
        only: Option<FreeCallback>,
    ) -> Option<(usize, FreeCallback, usize)> {
        let tables = &mut *self.tables();
        let is_chosen = |callback| only.is_none_or(|only| core::ptr::fn_addr_eq(callback, only));
        let (id, _) = tables.watches.starting_in(range).find(|(_, watch)| is_chosen(watch.0))?;
        let (watched, (callback, data)) = tables.watches.remove(id)?;
        tables.program_room += 1;
        Some((watched.start, callback, data))
    }

    /// Removes and calls the watches that [`Allocations::take_watch`] finds.
    ///
    /// # Safety
    /// Their memory is about to be freed, or the calls are sound although it is not.
    pub unsafe fn call_watches(&self, mut range: Range<usize>, only: Option<FreeCallback>) {
        while let Some((address, callback, data)) = self.take_watch(range.clone(), only) {
            range.start = address;
            let [address, data] = [address, data].map(with_exposed_provenance_mut);
            // SAFETY: `watch` requires that the call is sound on any thread.
            unsafe { callback(address, data) };
        }
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        // SAFETY: every handle, thread and queue that could use the memory keeps the table.
        unsafe { self.free_all(|_| true) };
    }
}
