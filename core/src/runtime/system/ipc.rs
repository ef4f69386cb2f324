//! Sharing allocations with other processes, and mapping theirs.

use super::{Access, Agent, GRANULE, PoolKind, System};
use crate::runtime::memory::{Class, Found, Record, Sharing, Source};
use crate::runtime::os::{self, Contents, IpcHandle, PLATFORM};
use crate::sync::poll_until;
use crate::{Error, Result};
use core::cell::Cell;
use core::ops::Deref;
use core::sync::atomic::AtomicU32;

/// Host memory that several processes map. It dereferences to words that any of them may change.
///
/// It is an allocation of the host's fine-grained pool, which agents other than GPUs can use.
pub struct IpcMemory<'a> {
    system: &'a System,
    address: usize,
    handle: IpcHandle,
}

impl IpcMemory<'_> {
    /// What another process of the same user needs to [attach](System::attach_memory) the memory.
    /// It is valid until this value is dropped.
    pub fn handle(&self) -> IpcHandle {
        self.handle
    }
}

impl Deref for IpcMemory<'_> {
    type Target = [AtomicU32];

    fn deref(&self) -> &[AtomicU32] {
        let first = core::ptr::with_exposed_provenance(self.address);
        // SAFETY: the pages stay until the drop, no process can shrink them, and any bytes are atomics.
        unsafe { core::slice::from_raw_parts(first, self.handle.size() / size_of::<u32>()) }
    }
}

impl Drop for IpcMemory<'_> {
    fn drop(&mut self) {
        // SAFETY: every borrow of the words has ended. It fails only if unsafe code has freed them.
        _ = unsafe { self.system.free_shared(self.address) };
    }
}

impl System {
    /// Allocates zeroed host memory that other processes can attach. `size` is in bytes, and is
    /// rounded up to whole pages. It keeps one file descriptor open.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `size` is 0, [`Error::OutOfMemory`] or [`Error::File`] if the OS
    /// has no memory or descriptor left, and [`Error::Unsupported`] on a machine without processes
    /// or in a runtime that runs in an arena.
    pub fn ipc_memory(&self, size: usize) -> Result<IpcMemory<'_>> {
        let size =
            size.checked_next_multiple_of(os::get().page_size()).ok_or(Error::OutOfMemory)?;
        let (address, handle) = self.allocate_shared(size, Contents::Zeros)?;
        Ok(IpcMemory { system: self, address, handle })
    }

    /// Maps the host memory that another process has shared. It stays usable after that process has
    /// freed it or ended.
    ///
    /// # Errors
    /// As for [`System::ipc_memory`], and [`Error::StaleHandle`] if the handle is made up or is for
    /// VRAM, or if that process no longer has the memory.
    pub fn attach_memory(&self, handle: &IpcHandle) -> Result<IpcMemory<'_>> {
        let name = handle.pages().filter(|_| handle.size() != 0).ok_or(Error::StaleHandle)?;
        let (address, handle) =
            self.allocate_shared(handle.size as usize, Contents::Named(name))?;
        Ok(IpcMemory { system: self, address, handle })
    }

    fn allocate_shared(&self, size: usize, contents: Contents) -> Result<(usize, IpcHandle)> {
        // The host is the first agent.
        self.agents().next().ok_or(Error::Unsupported)?;
        let record = Record::new(Class { source: Source::Host, kind: PoolKind::Fine }, Some(0));
        let address = self.allocations().allocate_on_host(size, record, true)?;
        // SAFETY: nobody has been told of the memory.
        unsafe {
            let shared = self.share_pages(address, size, contents);
            shared.map(|handle| (address, handle)).inspect_err(|_| _ = self.free_shared(address))
        }
    }

    /// Replaces a host allocation's pages with shared ones, unless that has been done.
    ///
    /// # Safety
    /// Nothing writes the allocation meanwhile, and unless it is copied nothing needs its contents.
    unsafe fn share_pages(
        &self,
        address: usize,
        size: usize,
        contents: Contents,
    ) -> Result<IpcHandle> {
        let (range, page) =
            (address..address + size.next_multiple_of(GRANULE), os::get().page_size());
        let is_replaceable =
            self.runtime.config().memory.is_mapped() && (range.start | range.end) % page == 0;
        let pages =
            os::get().shared_pages().filter(|_| is_replaceable).ok_or(Error::Unsupported)?;
        let before = Cell::new(Sharing::Private);
        let claim = |record: &mut Record| {
            before.set(record.sharing);
            if !matches!(record.sharing, Sharing::Pages { .. }) {
                record.sharing = Sharing::Moving;
            }
        };
        let mut claimed = Ok(());
        poll_until(PLATFORM, || {
            claimed = self.allocations().amend(address, &claim);
            claimed.is_err() || before.get() != Sharing::Moving
        });
        if let Sharing::Pages { name, .. } = claimed.map(|()| before.get())? {
            return Ok(IpcHandle::of_pages(name, size));
        }
        // SAFETY: the range is the allocation's whole pages, and the contract covers their contents.
        let name = unsafe { pages.share(range, contents, size as u64) };
        let is_attached = matches!(contents, Contents::Named(_));
        let after = name.map_or(before.get(), |name| Sharing::Pages { name, is_attached });
        self.allocations().amend(address, &|record| record.sharing = after)?;
        Ok(IpcHandle::of_pages(name?, size))
    }

    /// Shares the allocation that starts at `address`, which is of a GPU's, the host's or the CPU
    /// agent's pool. Host memory keeps its address and contents, and a file descriptor open. For VRAM
    /// the first call starts a thread; in poll mode other processes are answered while this one polls.
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if no allocation starts there. [`Error::Unsupported`] for mapped
    /// memory, which has `export_memory`, for a simulator's or a link's own memory, and for
    /// host memory that a GPU driver provides. Otherwise as for [`System::ipc_memory`].
    ///
    /// # Safety
    /// Nothing writes host memory during the first call for it, which moves it to shared pages.
    pub unsafe fn share_with_processes(&self, address: usize) -> Result<IpcHandle> {
        let Found { range, is_pin, record, .. } = self.allocation_at(address)?;
        let is_hosts = record.owner.is_some() && record.sharing != Sharing::Agent;
        match record.class.source {
            _ if is_pin || record.is_virtual => Err(Error::Unsupported),
            // SAFETY: this function's contract keeps writers away.
            Source::Host if is_hosts => unsafe {
                self.share_pages(address, range.len(), Contents::Copied)
            },
            #[cfg(feature = "kfd")]
            Source::Vram(_) => self.share_vram(address, range.len()),
            _ => Err(Error::Unsupported),
        }
    }

    /// Maps what another process has shared, and returns the address. VRAM's own GPU gets access, and
    /// so does each agent that `is_wanted` accepts, given whether it can reach the memory. The memory
    /// stays until [`System::detach`], even if that process frees it or ends.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the handle is made up, or the allocation or its process is gone.
    /// [`Error::Unsupported`] if a GPU is wanted for host memory. For VRAM, [`Error::Timeout`] if the
    /// owner does not answer within ten seconds, and [`Error::InvalidArgument`] for a runtime's own handle.
    pub fn attach(
        &self,
        handle: &IpcHandle,
        is_wanted: &dyn Fn(&Agent, Access) -> bool,
    ) -> Result<usize> {
        #[cfg(feature = "kfd")]
        if handle.pages().is_none() {
            return self.attach_vram(handle, is_wanted);
        }
        if self.agents().any(|agent| agent.is_device() && is_wanted(agent, Access::Never)) {
            return Err(Error::Unsupported);
        }
        self.attach_memory(handle).map(|memory| core::mem::ManuallyDrop::new(memory).address)
    }

    /// Undoes [`System::attach`].
    ///
    /// # Errors
    /// [`Error::InvalidAllocation`] if no attached memory starts at `address`.
    ///
    /// # Safety
    /// No agent uses the memory any more.
    pub unsafe fn detach(&self, address: usize) -> Result<()> {
        let Found { range, record, .. } = self.allocation_at(address)?;
        // SAFETY: this function's contract makes the memory unused.
        unsafe {
            match record.sharing {
                Sharing::Pages { is_attached: true, .. } => self.free_shared(range.start),
                #[cfg(feature = "kfd")]
                Sharing::AttachedVram => self
                    .unmap(address, range.len())
                    .and_then(|()| self.unreserve(address, range.len())),
                _ => Err(Error::InvalidAllocation),
            }
        }
    }

    /// As [`System::free`], which refuses attached memory.
    ///
    /// # Safety
    /// Nothing uses the memory any more.
    unsafe fn free_shared(&self, address: usize) -> Result<()> {
        // SAFETY: this function's contract makes the memory unused.
        unsafe { self.allocations().free_if(address, &|_| true, &|it| self.withdraw(it)) }
    }

    fn allocation_at(&self, address: usize) -> Result<Found> {
        let found = self.allocations().find(address, 1);
        found.filter(|found| found.range.start == address).ok_or(Error::InvalidAllocation)
    }
}
