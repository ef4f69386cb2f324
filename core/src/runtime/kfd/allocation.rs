//! The driver's buffers. Each has one address, the same on the host and on every GPU.

use super::driver::{self, Backing, GpuSet, PROCESS, Plain, SpaceId, WithArray};
use super::uapi::{self, AllocMemory, FreeMemory, MapMemory, UnmapMemory};
use crate::amdgpu::PAGE_BYTES;
use crate::atomic::{AtomicU64, Ordering::Relaxed};
use crate::runtime::memory::{Buffer, Class, Memory};
use crate::{Error, Result, log};
use core::ffi::c_int;
use core::sync::atomic::{AtomicU8, AtomicU32};

bitflags::bitflags! {
    /// The kinds and attributes of buffers, as the driver numbers them.
    #[derive(Clone, Copy)]
    pub(super) struct Flags: u32 {
        const VRAM = uapi::KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
        const HOST = uapi::KFD_IOC_ALLOC_MEM_FLAGS_GTT;
        const USER = uapi::KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
        const DOORBELL = uapi::KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL;
        /// For VRAM: the host maps it too.
        const VISIBLE = uapi::KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC;
        const COHERENT = uapi::KFD_IOC_ALLOC_MEM_FLAGS_COHERENT;
        const UNCACHED = uapi::KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED | Self::COHERENT.bits();
        const EXTENDED = uapi::KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT | Self::COHERENT.bits();
        const CONTIGUOUS = uapi::KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS;
        const EXECUTABLE = uapi::KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE;
        /// What the host and a GPU's firmware both work on: rings, indices and mailboxes.
        const CONTROL = Self::HOST.bits() | Self::UNCACHED.bits() | Self::EXECUTABLE.bits();
    }
}

impl Flags {
    /// Every buffer is writable, and is of the kind that was asked for.
    pub fn for_request(self) -> u32 {
        self.bits()
            | uapi::KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE
            | uapi::KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE
    }

    /// Whether the host maps such a buffer through the render node.
    pub fn is_on_host(self) -> bool {
        self.intersects(Self::HOST | Self::VISIBLE)
    }
}

/// A buffer this large, aligned to its size, takes one entry in the GPU's translation cache.
pub(super) const LARGE_PAGE_BYTES: usize = 2 << 20;

/// What becomes of a buffer's addresses when it is freed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Addresses {
    /// They were reserved for it, and are unmapped.
    Reserved,
    /// The buffer was mapped over zeroed pages of someone else's, and such pages return.
    Borrowed,
    /// They hold the host's own pages, which the buffer only shows to GPUs.
    Untouched,
}

/// An atomic integer: the form in which the host may use memory while a GPU does.
pub(super) trait Word {}

impl Word for AtomicU8 {}
impl Word for AtomicU32 {}
impl Word for AtomicU64 {}

/// A buffer. Dropping it takes it off every GPU and frees it.
pub(super) struct Allocation {
    address: usize,
    len: usize,
    /// The driver's name for it, or 0 before it has one.
    handle: u64,
    /// The [`GpuSet`] it is mapped on. Relaxed: the driver orders the mappings themselves.
    mapped: AtomicU64,
    addresses: Addresses,
    /// Whether the host finds the buffer's own memory at its addresses.
    is_on_host: bool,
    process: u32,
}

impl Allocation {
    /// A buffer of `len` bytes, rounded up to pages, mapped on its owner. Host memory and
    /// visible VRAM are mapped on the host too.
    pub fn new(owner: SpaceId, len: usize, flags: Flags) -> Result<Self> {
        Self::reserve(len)?.back(owner, flags, 0)
    }

    /// Host memory that is the process's own, pinned for the driver. Unlike the driver's, it is not
    /// limited to half of the machine's memory, can have large pages, and suits direct I/O.
    pub fn pinned_anew(owner: SpaceId, len: usize, flags: Flags) -> Result<Self> {
        let mut buffer = Self::reserve(len)?;
        buffer.map_on_host(Backing::Pinnable)?;
        let address = buffer.address();
        buffer.back(owner, flags.difference(Flags::HOST) | Flags::USER, address)
    }

    /// A buffer of host memory that replaces the page at `address` for as long as it lives.
    ///
    /// # Safety
    /// The page is of the OS's own memory, and nothing needs its contents.
    pub unsafe fn over_page(owner: SpaceId, address: usize, flags: Flags) -> Result<Self> {
        Self::at(address, PAGE_BYTES, Addresses::Borrowed).back(owner, flags, 0)
    }

    /// Shows GPUs the whole pages at `host`, at an address of their own, so that the same pages can
    /// be pinned twice. If the program unmaps them, the driver takes them off the GPUs.
    pub fn pin(owner: SpaceId, host: usize, len: usize) -> Result<Self> {
        Self::reserve(len)?.back(owner, Flags::USER | Flags::COHERENT, host as u64)
    }

    /// The same at the host's address, and uncached.
    pub fn pin_in_place(owner: SpaceId, host: usize, len: usize) -> Result<Self> {
        let flags = Flags::USER | Flags::UNCACHED;
        Self::at(host, len, Addresses::Untouched).back(owner, flags, host as u64)
    }

    /// The process's doorbell registers, which `/dev/kfd` maps at `offset`.
    pub fn doorbells(owner: SpaceId, len: usize, offset: u64) -> Result<Self> {
        let mut doorbells = Self::new(owner, len, Flags::DOORBELL | Flags::COHERENT)?;
        doorbells.map_on_host(writable(PROCESS.kfd(), offset))?;
        Ok(doorbells)
    }

    /// Turns a buffer that has addresses of its own into an entry for the runtime's table.
    pub fn into_entry(self, class: Class, host: Option<usize>) -> Buffer {
        let (len, handle, gpus) = (self.len, self.handle, self.mapped().0);
        let release = |entry: &Buffer, _: &dyn Memory| {
            let mut buffer = Self::at(entry.address, entry.len, Addresses::Reserved);
            (buffer.handle, buffer.mapped) = (entry.handle, AtomicU64::new(entry.gpus));
            core::mem::ManuallyDrop::new(buffer).free()
        };
        Buffer { host, handle, gpus, ..Buffer::new(self.keep() as usize, len, class, release) }
    }

    fn at(address: usize, len: usize, addresses: Addresses) -> Self {
        let (mapped, process) = (AtomicU64::new(0), driver::process_id());
        Self { address, len, handle: 0, mapped, addresses, is_on_host: false, process }
    }

    fn reserve(len: usize) -> Result<Self> {
        if len == 0 {
            return Err(Error::InvalidArgument);
        }
        if len > isize::MAX as usize {
            return Err(Error::OutOfMemory);
        }
        let len = len.next_multiple_of(PAGE_BYTES);
        let align = if len >= LARGE_PAGE_BYTES { LARGE_PAGE_BYTES } else { PAGE_BYTES };
        let address = driver::os().reserve(len, align, 0).map_err(|_| Error::OutOfMemory)?;
        Ok(Self::at(address, len, Addresses::Reserved))
    }

    /// Has the driver put memory behind the addresses.
    fn back(mut self, owner: SpaceId, flags: Flags, mmap_offset: u64) -> Result<Self> {
        let request = AllocMemory {
            va_addr: self.address(),
            size: self.len as u64,
            handle: 0,
            mmap_offset,
            gpu_id: owner.get().gpu_id(),
            flags: flags.for_request(),
        };
        let answer = request.call()?;
        self.handle = answer.handle;
        if flags.is_on_host() {
            self.map_on_host(writable(owner.get().render_node(), answer.mmap_offset))?;
        }
        self.map(owner.into())?;
        Ok(self)
    }

    fn map_on_host(&mut self, backing: Backing) -> Result<()> {
        // SAFETY: only `pin_in_place` has addresses that are not the buffer's, and it maps nothing.
        let mapped = unsafe { driver::os().map(self.address, self.len, backing) };
        mapped.map(|()| self.is_on_host = true).map_err(|_| Error::OutOfMemory)
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// The host's view, which exists only for host memory and visible VRAM.
    pub fn as_ptr<T>(&self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The same as atomics, of which there are none if the host has no view.
    pub fn words<W: Word>(&self) -> &[W] {
        let len = if self.is_on_host { self.len / size_of::<W>() } else { 0 };
        // SAFETY: the pages are the buffer's, and are mapped while it lives. Any bytes are a word.
        unsafe { core::slice::from_raw_parts(self.as_ptr(), len) }
    }

    /// Stores `bytes` at `offset`. Relaxed: whatever shows the buffer to a GPU publishes them.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let places = self.words::<AtomicU8>().iter().skip(offset);
        places.zip(bytes).for_each(|(place, &byte)| place.store(byte, Relaxed));
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn handle(&self) -> u64 {
        self.handle
    }

    pub fn mapped(&self) -> GpuSet {
        GpuSet(self.mapped.load(Relaxed))
    }

    /// Lets `gpus` reach the buffer, beside those that can already.
    pub fn map(&self, gpus: GpuSet) -> Result<()> {
        map(self.handle, &self.mapped, gpus)
    }

    /// Keeps the buffer instead of freeing it, and returns its address.
    pub fn keep(self) -> u64 {
        core::mem::ManuallyDrop::new(self).address()
    }
}

fn writable(file: c_int, offset: u64) -> Backing {
    Backing::Device { file, offset, is_writable: true }
}

/// Maps a buffer on those of `gpus` that are not in the set `mapped`, and adds to the set all
/// that it reached, even if it then failed.
pub(super) fn map(handle: u64, mapped: &AtomicU64, gpus: GpuSet) -> Result<()> {
    let missing = gpus.without(GpuSet(mapped.load(Relaxed)));
    if missing.0 == 0 {
        return Ok(());
    }
    let mut request = MapMemory { handle, ..Default::default() };
    let result = request.call_with(PROCESS.kfd(), &mut missing.ids());
    for gpu in missing.iter().take(request.n_success as usize) {
        mapped.fetch_or(GpuSet::from(gpu).0, Relaxed);
    }
    Ok(result?)
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.process == driver::process_id() {
            self.free();
        }
    }
}

impl Allocation {
    /// Returns whether the driver has let go of the buffer. It must not be called twice.
    fn free(&self) -> bool {
        let (handle, mut gpus) = (self.handle, self.mapped().ids());
        // The request counts the GPUs that are done, which a second try then skips.
        let mut unmap = UnmapMemory { handle, ..Default::default() };
        let unmapped =
            gpus.is_empty() || driver::release(&mut || unmap.call_with(PROCESS.kfd(), &mut gpus));
        let freed = handle == 0 || FreeMemory { handle }.release();
        match self.addresses {
            // Addresses that a GPU still has must not be handed out again.
            // SAFETY: the range was reserved for this buffer, and nothing refers to it any more.
            Addresses::Reserved if unmapped || freed => unsafe {
                driver::os().unmap(self.address, self.len);
            },
            Addresses::Borrowed => {
                // SAFETY: the buffer had replaced this page, whose owner expects zeros back.
                let restored = unsafe { driver::os().map(self.address, self.len, Backing::Zeros) };
                if let Err(errno) = restored {
                    log!(Error, "cannot restore the page at {:#x}: errno {errno}", self.address);
                }
            }
            _ => {}
        }
        freed
    }
}
