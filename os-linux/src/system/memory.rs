//! Allocations, locked ranges, and the table that says what a pointer belongs to.

use super::{Access, Agent, Block, Pool, PoolKind, System};
use crate::ranges::{Id, Node, Ranges, Set};
use aqlite_core::sync::MutexGuard;
use aqlite_core::{Error, Result};
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::{NonNull, with_exposed_provenance_mut};

/// Allocations are aligned to this many bytes, and take a multiple of it.
pub const GRANULE: usize = 4096;

/// Gets the watched address and the data given with it, just before their allocation is freed.
pub type FreeCallback = unsafe extern "C" fn(address: *mut c_void, data: *mut c_void);

/// An allocation, or a range of the program's own memory that it has locked.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Allocation {
    /// Where agents see it.
    pub block: Block,
    /// Where the host sees it, if it can.
    pub host_address: Option<usize>,
    /// Whether it is a locked range.
    pub locked: bool,
    /// The [`Agent::index`] of its pool's owner.
    pub owner: u8,
    /// The [`Pool::index`] of its pool.
    pub pool: u8,
    /// A bit for each agent that can use it.
    pub agents: u64,
    /// What [`System::set_user_data`] was given.
    pub user_data: usize,
    /// The agent whose device allocated or pinned it, or 0 for none.
    provider: u8,
}

#[derive(Clone, Copy)]
pub(super) enum Entry {
    Memory(Allocation),
    /// Where agents see the locked range with this node, if not where the host does.
    Alias(Id),
    Watch(FreeCallback, usize),
}

pub(super) struct Table {
    ranges: Ranges<'static, Entry>,
    allocations: Set,
    locks: Set,
    watches: Set,
}

impl Table {
    pub fn new(storage: &'static mut [MaybeUninit<Node<Entry>>]) -> Self {
        let [allocations, locks, watches] = [Set::EMPTY; 3];
        Self { ranges: Ranges::new(storage), allocations, locks, watches }
    }

    /// The allocation, or else a locked range, that holds all of `length` bytes at `address`.
    fn holding(&mut self, address: usize, length: usize) -> Option<&mut Allocation> {
        let end = address.checked_add(length.max(1))?;
        let holds = |node: &Node<Entry>| node.end >= end;
        let find = |set: Set| self.ranges.find(set, address, address + 1, &holds);
        let found = find(self.allocations).or_else(|| find(self.locks))?;
        let id = match self.ranges.get(found)?.value {
            Entry::Alias(lock) => lock,
            _ => found,
        };
        match self.ranges.value_mut(id)? {
            Entry::Memory(allocation) => Some(allocation),
            _ => None,
        }
    }

    /// Removes the allocation or locked range that starts at `address`, or any at all.
    fn take(&mut self, locked: bool, address: Option<usize>) -> Option<Allocation> {
        let set = if locked { &mut self.locks } else { &mut self.allocations };
        let (start, end) =
            address.map_or((0, usize::MAX), |address| (address, address.saturating_add(1)));
        let starts_here =
            |node: &Node<Entry>| node.start >= start && matches!(node.value, Entry::Memory(_));
        let id = self.ranges.find(*set, start, end, &starts_here)?;
        let Entry::Memory(allocation) = self.ranges.remove(set, id)?.value else {
            return None;
        };
        let is_its_alias =
            |node: &Node<Entry>| matches!(node.value, Entry::Alias(lock) if lock == id);
        let alias = allocation.block.address;
        if let Some(alias) = self.ranges.find(*set, alias, alias + 1, &is_its_alias) {
            self.ranges.remove(set, alias);
        }
        Some(allocation)
    }

    fn record(&mut self, start: usize, allocation: Allocation) -> Option<()> {
        let set = if allocation.locked { &mut self.locks } else { &mut self.allocations };
        let Block { address, size, .. } = allocation.block;
        let id = self.ranges.insert(set, start, start + size, Entry::Memory(allocation))?;
        if address != start
            && self.ranges.insert(set, address, address + size, Entry::Alias(id)).is_none()
        {
            self.ranges.remove(set, id);
            return None;
        }
        Some(())
    }

    fn take_watch(
        &mut self,
        start: usize,
        end: usize,
        only: Option<FreeCallback>,
    ) -> Option<Node<Entry>> {
        let chosen = |node: &Node<Entry>| match (node.value, only) {
            (Entry::Watch(callback, _), Some(only)) => core::ptr::fn_addr_eq(callback, only),
            _ => true,
        };
        let id = self.ranges.find(self.watches, start, end, &chosen)?;
        self.ranges.remove(&mut self.watches, id)
    }
}

impl System {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.allocations.lock(self.platform())
    }

    /// The device that makes host memory reachable for all devices.
    fn first_device(&self) -> Option<&Agent> {
        self.agents().find(|agent| agent.is_device())
    }

    /// Allocates `size` bytes and returns their address. Every agent can use the host's memory;
    /// a device's is its own until [`System::allow_access`].
    pub fn allocate(&self, pool: Pool<'_>, size: usize, executable: bool) -> Result<usize> {
        let pool = self.own_pool(pool)?;
        if size == 0 {
            return Err(Error::InvalidArgument);
        }
        if size > pool.info.size.min(isize::MAX as usize) || pool.info.kind == PoolKind::Group {
            return Err(Error::InvalidAllocation);
        }
        let is_local = pool.owner.is_device();
        let provider = if is_local { Some(pool.owner) } else { self.first_device() };
        let block = match provider.and_then(Agent::device) {
            Some(device) => device.allocate(pool, size, executable)?,
            None => {
                let pages = self.runtime.config().memory.map(size.next_multiple_of(GRANULE));
                Block::new(pages.ok_or(Error::OutOfMemory)?.expose_provenance().get(), size, 0)
            }
        };
        let allocation = Allocation {
            block,
            host_address: pool.info.host_accessible.then_some(block.address),
            locked: false,
            owner: pool.owner.index(),
            pool: pool.index,
            agents: if is_local { 1 << pool.owner.index() } else { u64::MAX },
            user_data: 0,
            provider: provider.map_or(0, Agent::index),
        };
        self.record(block.address, allocation)
    }

    fn record(&self, start: usize, allocation: Allocation) -> Result<usize> {
        if self.table().record(start, allocation).is_none() {
            self.release(&allocation);
            return Err(Error::TooManyAllocations);
        }
        Ok(allocation.block.address)
    }

    fn release(&self, allocation: &Allocation) {
        let Block { address, size, .. } = allocation.block;
        let pages =
            NonNull::new(with_exposed_provenance_mut(address)).filter(|_| !allocation.locked);
        let provider = self.lists.agents.as_slice().get(usize::from(allocation.provider));
        // SAFETY: it goes back to where it came from, and the table no longer has it.
        unsafe {
            match (provider.and_then(Agent::device), pages) {
                (Some(device), _) => device.release(allocation),
                (None, Some(pages)) => {
                    self.runtime.config().memory.unmap(pages, size.next_multiple_of(GRANULE))
                }
                (None, None) => {}
            }
        }
    }

    /// Frees the allocation that starts at `address`, after calling those that watch it.
    ///
    /// # Safety
    /// Nothing uses the memory any more.
    pub unsafe fn free(&self, address: usize) -> Result<()> {
        let allocation = self.table().take(false, Some(address)).ok_or(Error::InvalidAllocation)?;
        let next_watch = || self.table().take_watch(address, address + allocation.block.size, None);
        while let Some(Node { start, value: Entry::Watch(callback, data), .. }) = next_watch() {
            // SAFETY: promised to `watch`.
            unsafe {
                callback(with_exposed_provenance_mut(start), with_exposed_provenance_mut(data))
            };
        }
        self.release(&allocation);
        Ok(())
    }

    /// Releases all that the program has not.
    pub(super) fn release_all(&self) {
        for locked in [true, false] {
            let next = || self.table().take(locked, None);
            while let Some(allocation) = next() {
                self.release(&allocation);
            }
        }
    }

    /// Lets every agent use some of the program's memory as if it were of `pool`, one of the
    /// host's. Returns where agents see it. Locks may overlap and repeat.
    ///
    /// # Safety
    /// The memory stays mapped until [`System::unlock`].
    pub unsafe fn lock(&self, address: usize, size: usize, pool: Pool<'_>) -> Result<usize> {
        let pool = self.own_pool(pool)?;
        if size == 0 || address.checked_add(size).is_none() {
            return Err(Error::InvalidArgument);
        }
        let is_shared = self.table().holding(address, size).is_some_and(|memory| !memory.locked);
        let provider = self.first_device().filter(|_| !is_shared);
        let block = match provider.and_then(Agent::device) {
            // SAFETY: the caller's promise.
            Some(device) => unsafe { device.pin(address, size) }?,
            None => Block::new(address, size, 0),
        };
        let lock = Allocation {
            block,
            host_address: Some(address),
            locked: true,
            owner: pool.owner.index(),
            pool: pool.index,
            agents: u64::MAX,
            user_data: 0,
            provider: provider.map_or(0, Agent::index),
        };
        self.record(address, lock)
    }

    /// Undoes one [`System::lock`] of `address`.
    ///
    /// # Safety
    /// No agent uses the memory through that lock any more.
    pub unsafe fn unlock(&self, address: usize) -> Result<()> {
        let lock = self.table().take(true, Some(address)).ok_or(Error::InvalidArgument)?;
        self.release(&lock);
        Ok(())
    }

    /// The allocation, or else a locked range, that holds all of `length` bytes at `address`.
    pub fn allocation(&self, address: usize, length: usize) -> Option<Allocation> {
        self.table().holding(address, length).copied()
    }

    /// The pool that an allocation is of.
    pub fn pool_of(&self, allocation: &Allocation) -> Option<Pool<'_>> {
        self.agent(allocation.owner)?.pool(allocation.pool)
    }

    /// Keeps a word with the allocation that holds `address`.
    pub fn set_user_data(&self, address: usize, data: usize) -> Result<()> {
        self.table().holding(address, 1).ok_or(Error::InvalidArgument)?.user_data = data;
        Ok(())
    }

    /// Lets `agent` use the allocation that holds `address`, beside those that can already.
    pub fn allow_access(&self, address: usize, agent: &Agent) -> Result<()> {
        self.check_agent(agent)?;
        let allocation = self.allocation(address, 1).ok_or(Error::InvalidArgument)?;
        let pool = self.pool_of(&allocation).filter(|&pool| agent.access(pool) != Access::Never);
        pool.ok_or(Error::InvalidArgument)?;
        if let Some(device) = agent.device().filter(|_| allocation.agents >> agent.index() & 1 == 0)
        {
            device.map(&allocation)?;
        }
        self.table().holding(address, 1).ok_or(Error::InvalidArgument)?.agents |=
            1 << agent.index();
        Ok(())
    }

    /// Has `callback` called once, when the allocation that holds `address` is freed.
    ///
    /// # Safety
    /// The call must be sound on any thread.
    pub unsafe fn watch(&self, address: usize, callback: FreeCallback, data: usize) -> Result<()> {
        let table = &mut *self.table();
        table
            .holding(address, 1)
            .filter(|memory| !memory.locked)
            .ok_or(Error::InvalidAllocation)?;
        let watch = table.ranges.insert(
            &mut table.watches,
            address,
            address + 1,
            Entry::Watch(callback, data),
        );
        watch.map(drop).ok_or(Error::TooManyAllocations)
    }

    /// Makes every call of `callback` that is owed, now. Dropping the system makes none. For the C
    /// ABI, and outside the compatibility promise.
    ///
    /// # Safety
    /// The calls are sound although their memory is not being freed.
    #[doc(hidden)]
    pub unsafe fn call_watches(&self, callback: FreeCallback) {
        let next = |from: usize| self.table().take_watch(from, usize::MAX, Some(callback));
        let mut from: usize = 0;
        while let Some(Node { start, value: Entry::Watch(_, data), .. }) = next(from) {
            from = start;
            // SAFETY: the caller's promise.
            unsafe {
                callback(with_exposed_provenance_mut(start), with_exposed_provenance_mut(data))
            };
        }
    }

    /// Undoes one [`System::watch`].
    pub fn unwatch(&self, address: usize, callback: FreeCallback) -> Result<()> {
        let watch = self.table().take_watch(address, address.saturating_add(1), Some(callback));
        watch.map(drop).ok_or(Error::InvalidArgument)
    }
}
