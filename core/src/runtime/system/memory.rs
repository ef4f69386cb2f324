//! Allocations and locked ranges, by pool and agent: a view of the runtime's table.

use super::{Access, Agent, Pool, PoolKind, System};
use crate::runtime::memory::{
    AllocationFlags, Allocations, Class, FreeCallback, PAGE, Pin, Record, Sharing, Source,
};
use crate::runtime::topology::dispatch;
use crate::{Error, Result};
use core::ops::Range;

/// Allocations are aligned to this many bytes, and take a multiple of it.
pub const GRANULE: usize = PAGE;

/// A range of addresses that agents can use.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Block {
    /// Its first byte.
    pub address: usize,
    /// The bytes that were asked for.
    pub size: usize,
}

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
    /// Whether it is memory that the program has mapped at addresses which it reserved.
    pub mapped: bool,
    /// Whether it is memory that another process has shared.
    pub attached: bool,
    /// The [`Agent::index`] of its pool's owner.
    pub owner: u8,
    /// The [`Pool::index`] of its pool.
    pub pool: u8,
    /// A bit for each agent that can use it.
    pub agents: u128,
    /// What [`System::set_user_data`] was given.
    pub user_data: usize,
    /// What it was allocated with.
    pub flags: AllocationFlags,
}

impl System {
    pub(crate) fn allocations(&self) -> &Allocations {
        &self.runtime.parts.allocations
    }

    /// Allocates `size` bytes and returns their address. Every agent can use the host's memory,
    /// which starts as zeros; a device's is its own until [`System::allow_access`].
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for no bytes, or another system's pool; [`Error::InvalidAllocation`]
    /// for group memory, or more than the pool's size; [`Error::TooManyAllocations`];
    /// [`Error::OutOfMemory`].
    pub fn allocate(&self, pool: Pool<'_>, size: usize, executable: bool) -> Result<usize> {
        let flags = if executable { AllocationFlags::EXECUTABLE } else { AllocationFlags::empty() };
        self.allocate_with(pool, size, flags)
    }

    /// As [`System::allocate`], with more choices.
    ///
    /// # Errors
    /// As for [`System::allocate`].
    pub fn allocate_with(
        &self,
        pool: Pool<'_>,
        size: usize,
        flags: AllocationFlags,
    ) -> Result<usize> {
        let pool = self.own_pool(pool)?;
        if size == 0 {
            return Err(Error::InvalidArgument);
        }
        if size > pool.info.size.min(isize::MAX as usize) || pool.info.kind == PoolKind::Group {
            return Err(Error::InvalidAllocation);
        }
        let source = if pool.info.is_owners { Source::Host } else { self.source_of(pool) };
        let mut record = record_for(pool, source);
        record.flags = flags;
        let provider = match source {
            _ if pool.info.is_owners => {
                record.sharing = Sharing::Agent;
                Some(pool.owner)
            }
            Source::Vram(_) => Some(pool.owner),
            Source::Driver => self.agents().find(|agent| agent.is_device()),
            Source::Host => {
                record.has_gap = self.agents().any(Agent::is_simulated);
                self.agent(0)
            }
        };
        let provider = provider.ok_or(Error::Unsupported)?;
        dispatch!(provider, allocate(self.allocations(), record, size, flags))
    }

    /// With GPUs the driver provides the host's memory too, so that they can reach it.
    pub(super) fn source_of(&self, pool: Pool<'_>) -> Source {
        match dispatch!(pool.owner, memory_source()) {
            Source::Host if self.agents().any(Agent::is_device) => Source::Driver,
            source => source,
        }
    }

    /// Frees the allocation that starts at `address`, after calling those that watch it.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if none starts there. [`Error::Driver`] if the driver keeps the
    /// memory, of which listeners are told, and [`Error::File`] if a file that a stream has acquired
    /// cannot be unmapped; the allocation is gone all the same.
    ///
    /// # Safety
    /// Nothing uses the memory any more.
    pub unsafe fn free(&self, address: usize) -> Result<()> {
        let owner = core::cell::Cell::new(0);
        let is_chosen = |record: &Record| {
            owner.set(record.owner.unwrap_or(0));
            record.owner.is_some() && !record.is_virtual && !record.sharing.is_attached()
        };
        // SAFETY: this function's contract makes the memory unused.
        let freed =
            unsafe { self.allocations().free_if(address, &is_chosen, &|it| self.withdraw(it)) };
        #[cfg(feature = "kfd")]
        if let (Err(Error::Driver), Some(owner)) = (freed, self.agent(owner.get())) {
            self.report(owner, super::Event::MemoryInUse { address: address as u64 });
        }
        freed
    }

    /// Called for memory that has left the table, before its pages go.
    pub(super) fn withdraw(&self, range: Range<usize>) {
        for agent in self.topology().agents() {
            dispatch!(agent, unmap(range.clone()));
        }
    }

    /// Lets every agent use some of the program's memory as if it were of `pool`, one of the
    /// host's. Returns where agents see it. Locks may overlap and repeat; what any lock of one
    /// address returned stays valid until all of them are undone.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the range is empty or wraps; [`Error::TooManyAllocations`]; or the
    /// refusal of a GPU's driver.
    ///
    /// # Safety
    /// The memory stays mapped until [`System::unlock`].
    pub unsafe fn lock(&self, address: usize, size: usize, pool: Pool<'_>) -> Result<usize> {
        let (pool, table) = (self.own_pool(pool)?, self.allocations());
        let end = address.checked_add(size).filter(|_| size > 0).ok_or(Error::InvalidArgument)?;
        #[cfg(feature = "kfd")]
        if let Some(gpu) = self.first_gpu()
            && table.find(address, size).is_none_or(|found| found.is_pin)
        {
            let pin = || gpu.pin_for_lock(address, size);
            return table.lock(address..end, record_for(pool, Source::Driver), &pin);
        }
        table.lock(address..end, record_for(pool, Source::Host), &|| {
            Ok(Pin { address, buffer: None })
        })
    }

    /// Undoes one [`System::lock`] of `address`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if no lock starts there.
    ///
    /// # Safety
    /// No agent uses the memory through that lock any more.
    pub unsafe fn unlock(&self, address: usize) -> Result<()> {
        // SAFETY: this function's contract ends the lock's use.
        unsafe { self.allocations().unlock(address, &|range| self.withdraw(range)) }
    }

    /// The allocation, or else a locked range, that holds all of `length` bytes at `address`.
    pub fn allocation(&self, address: usize, length: usize) -> Option<Allocation> {
        let found = self.allocations().find(address, length)?;
        let Record { class, owner, agents, user_data, is_virtual, sharing, .. } = found.record;
        let owner = match (owner, class.source) {
            (None, Source::Vram(gpu)) => self.agents().filter(|it| it.is_device()).nth(gpu.into()),
            (owner, _) => self.agent(owner.unwrap_or(0)),
        }?;
        let pool = self.pool_with(owner.index(), class.kind)?;
        Some(Allocation {
            block: Block { address: found.range.start, size: found.range.len() },
            host_address: found.host,
            locked: found.is_pin,
            mapped: is_virtual,
            attached: sharing.is_attached(),
            owner: owner.index(),
            pool: pool.index,
            agents: if is_virtual {
                agents
            } else if class.is_vram() {
                agents | 1 << owner.index()
            } else if class.source == Source::Host && !found.is_pin {
                let devices = self.agents().filter(|agent| agent.is_device());
                devices.fold(u128::MAX, |rest, device| rest & !(1 << device.index()))
            } else {
                u128::MAX
            },
            user_data,
            flags: found.record.flags,
        })
    }

    pub(super) fn pool_with(&self, owner: u8, kind: PoolKind) -> Option<Pool<'_>> {
        self.agent(owner)?.pools().find(|pool| pool.info.kind == kind)
    }

    /// The pool that an allocation is of.
    pub fn pool_of(&self, allocation: &Allocation) -> Option<Pool<'_>> {
        self.agent(allocation.owner)?.pool(allocation.pool)
    }

    /// Keeps a word with the allocation that holds `address`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if no allocation holds the address.
    pub fn set_user_data(&self, address: usize, data: usize) -> Result<()> {
        self.allocations().amend(address, &|record| record.user_data = data)
    }

    /// Lets `agent` use the allocation that holds `address`, beside those that can already.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if no allocation holds the address, or the agent can
    /// [never](Access::Never) use its pool; or the refusal of a GPU's driver.
    pub fn allow_access(&self, address: usize, agent: &Agent) -> Result<()> {
        self.check_agent(agent)?;
        let allocation = self.allocation(address, 1).ok_or(Error::InvalidArgument)?;
        let pool = self.pool_of(&allocation).filter(|&pool| agent.access(pool) != Access::Never);
        pool.ok_or(Error::InvalidArgument)?;
        let sharing = self.allocations().find(address, 1).map(|found| found.record.sharing);
        if agent.is_device() && matches!(sharing, Some(Sharing::Moving | Sharing::Pages { .. })) {
            return Err(Error::InvalidArgument);
        }
        #[cfg(feature = "kfd")]
        if let Allocation { mapped: true, block: Block { address, size }, .. } = allocation {
            // SAFETY: this takes no access away.
            return unsafe { self.set_access(address, size, agent, super::Permission::ReadWrite) };
        }
        if allocation.agents >> agent.index() & 1 == 0 {
            dispatch!(agent, allow_access(allocation.block.address))?;
        }
        self.allocations().amend(address, &|record| record.agents |= 1 << agent.index())
    }

    /// Has `callback` called once, when the allocation that holds `address` is freed.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if no allocation holds the address; [`Error::TooManyAllocations`],
    /// since a watch counts as one.
    ///
    /// # Safety
    /// The call must be sound on any thread.
    pub unsafe fn watch(&self, address: usize, callback: FreeCallback, data: usize) -> Result<()> {
        // SAFETY: the two contracts are the same.
        unsafe { self.allocations().watch(address, callback, data) }
    }

    /// Makes every call of `callback` that is owed, now. Dropping the system makes none. For the C
    /// ABI, and outside the compatibility promise.
    ///
    /// # Safety
    /// The calls are sound although their memory is not being freed.
    #[doc(hidden)]
    pub unsafe fn call_watches(&self, callback: FreeCallback) {
        // SAFETY: this function's contract makes the early calls sound.
        unsafe { self.allocations().call_watches(0..usize::MAX, Some(callback)) }
    }

    /// Undoes one [`System::watch`].
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the address has no watch with this callback.
    pub fn unwatch(&self, address: usize, callback: FreeCallback) -> Result<()> {
        let watch =
            self.allocations().take_watch(address..address.saturating_add(1), Some(callback));
        watch.map(drop).ok_or(Error::InvalidArgument)
    }
}

fn record_for(pool: Pool<'_>, source: Source) -> Record {
    Record::new(Class { source, kind: pool.info.kind }, Some(pool.owner.index()))
}
