//! The tables of reserved addresses, of memory that has no address, and of mappings between them.

use super::{Permission, Physical};
use crate::runtime::memory::{Class, Id, Memory, PAGE, RangeMap};
use crate::runtime::os::{self, Backing};
use crate::{Error, Result};
use core::ops::Range;

/// Names memory that has no address of its own. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryHandle(pub u64);

pub(crate) struct Held {
    pub physical: Physical,
    pub len: usize,
    pub class: Class,
    pub owner: u8,
    pub tag: u32,
    /// The program's references, and the mappings. It is released when there are neither.
    pub handles: u64,
    pub mappings: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Mapped {
    pub memory: Id,
    pub offset: usize,
    /// A bit for each agent that may read it, and for each that may write it too.
    pub readers: u128,
    pub writers: u128,
}

impl Mapped {
    /// The most that any of `agents` may do.
    pub fn permission(&self, agents: u128) -> Permission {
        match (self.readers & agents, self.writers & agents) {
            (0, _) => Permission::None,
            (_, 0) => Permission::Read,
            _ => Permission::ReadWrite,
        }
    }
}

/// Addresses that are set aside. Dropping this gives them back, with any pageable memory.
pub(crate) struct Reserved {
    pub address: usize,
    len: usize,
    pub is_pageable: bool,
}

impl Reserved {
    /// As [`GpuDriver::reserve`](os::GpuDriver::reserve).
    pub fn new(len: usize, align: usize, hint: usize, is_pageable: bool) -> Result<Self> {
        let address = os::gpu_driver().reserve(len, align, hint).or(Err(Error::OutOfMemory))?;
        let reserved = Self { address, len, is_pageable };
        // SAFETY: the range has just been reserved, and nobody has been told of it.
        let zeros =
            is_pageable.then(|| unsafe { os::gpu_driver().map(address, len, Backing::Zeros) });
        zeros.transpose().map(|_| reserved).or(Err(Error::OutOfMemory))
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        // SAFETY: the range is this value's, and only `unsafe` code can have used it.
        unsafe { os::gpu_driver().unmap(self.address, self.len) };
    }
}

/// Its lock is held while the driver is called, but never while the program is.
pub(crate) struct VirtualMemory {
    pub mappings: RangeMap<Mapped>,
    /// By the number of the handle, which is not used again.
    pub memories: RangeMap<Held>,
    /// After the memory, which is dropped first.
    pub reservations: RangeMap<Reserved>,
    pub last_handle: usize,
}

impl VirtualMemory {
    pub fn new(memory: &'static dyn Memory) -> Self {
        let (reservations, mappings) = (RangeMap::new(memory), RangeMap::new(memory));
        Self { reservations, mappings, memories: RangeMap::new(memory), last_handle: 0 }
    }

    pub fn find(&mut self, handle: MemoryHandle) -> Result<(Id, &mut Held)> {
        let id = self.memories.starting_at(handle.0.try_into().unwrap_or(0));
        let found = id.zip(self.memories.get(id).map(|(_, held)| held));
        found.filter(|(_, held)| held.handles > 0).ok_or(Error::InvalidAllocation)
    }

    /// Counts another of the program's references.
    pub fn retain(&mut self, memory: Id) -> Result<MemoryHandle> {
        let (number, held) = self.memories.get(memory).ok_or(Error::InvalidAllocation)?;
        held.handles += 1;
        Ok(MemoryHandle(number.start as u64))
    }

    pub fn release_if_unused(&mut self, memory: Id) {
        if self.memories.get(memory).is_some_and(|(_, held)| held.handles + held.mappings == 0) {
            self.memories.remove(memory);
        }
    }

    /// Checks that whole mappings make up exactly `size` bytes at `address`.
    pub fn check_mappings(&mut self, address: usize, size: usize) -> Result<Range<usize>> {
        let (mut next, end) = (address, whole_pages(address, size)?.end);
        while next < end {
            let mapping = self.mappings.get(self.mappings.starting_at(next));
            next = mapping.ok_or(Error::InvalidAllocation)?.0.end;
        }
        (next == end).then_some(address..end).ok_or(Error::InvalidArgument)
    }
}

/// Refuses a range that is empty, or is not whole pages.
pub(crate) fn whole_pages(address: usize, size: usize) -> Result<Range<usize>> {
    let is_whole = size > 0 && (address | size).is_multiple_of(PAGE.max(os::get().page_size()));
    match address.checked_add(size) {
        Some(end) if is_whole => Ok(address..end),
        _ => Err(Error::InvalidArgument),
    }
}
