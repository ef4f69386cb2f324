//! Memory that GPUs can use.

use super::allocation::{self, Allocation, Flags, LARGE_PAGE_BYTES};
use super::device::Device;
use super::discovery::GpuInfo;
use super::driver::GpuSet;
use super::gpu::Gpu;
use super::gpus::Gpus;
use super::svm::{SharedRange, SvmAccess, SvmChange, SvmFlags};
use crate::amdgpu::PAGE_BYTES;
use crate::atomic::AtomicU64;
use crate::runtime::memory::{AllocationFlags, Buffer, Class, Pin, PoolKind, Record, Source};
use crate::{Error, Result};
use core::marker::PhantomData;
use core::{fmt, ptr};

/// Where a [`GpuBuffer`] is, and when a write to it is seen by others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The GPU's own memory, for bulk data and code. Writes are seen after a packet's fences.
    Vram,
    /// The GPU's own memory, in which atomics of system scope are seen at once. Plain writes may
    /// stay in its caches until a packet's fences.
    CoherentVram,
    /// The GPU's own memory, which no GPU caches, so that every write is seen at once.
    UncachedVram,
    /// Host memory, with writes seen at once.
    Host,
    /// Host memory that GPUs never cache, for kernel arguments.
    Kernarg,
    /// Host memory that GPUs cache. Writes are seen after a packet's fences.
    CachedHost,
}

impl MemoryKind {
    fn is_vram(self) -> bool {
        matches!(self, Self::Vram | Self::CoherentVram | Self::UncachedVram)
    }

    fn pool(self) -> PoolKind {
        match self {
            Self::Vram | Self::CachedHost => PoolKind::Coarse,
            Self::CoherentVram | Self::UncachedVram | Self::Host => PoolKind::Fine,
            Self::Kernarg => PoolKind::Kernarg,
        }
    }
}

/// The driver's flags for memory of a class on a GPU.
pub(super) fn driver_flags(gpu: &GpuInfo, class: Class, wanted: AllocationFlags) -> Flags {
    let place = match (class.is_vram(), gpu.vram.host_visible) {
        (true, true) => Flags::VRAM | Flags::VISIBLE,
        (true, false) => Flags::VRAM,
        (false, _) => Flags::HOST,
    };
    let coherence = match class.kind {
        PoolKind::Fine => Flags::COHERENT,
        PoolKind::ExtendedFine => Flags::EXTENDED,
        PoolKind::Kernarg => Flags::UNCACHED,
        PoolKind::Coarse | PoolKind::Group => Flags::empty(),
    };
    let mut flags = place | coherence;
    let mut add = |wish, flag| flags |= if wanted.contains(wish) { flag } else { Flags::empty() };
    add(AllocationFlags::COHERENT, Flags::COHERENT);
    add(AllocationFlags::EXECUTABLE, Flags::EXECUTABLE);
    add(AllocationFlags::UNCACHED, Flags::UNCACHED);
    if class.is_vram() {
        add(AllocationFlags::CONTIGUOUS, Flags::CONTIGUOUS);
    }
    flags
}

/// Memory with one address for the host and every GPU. Host memory is mapped on all of the
/// runtime's GPUs, and VRAM on its own until it is [shared](GpuBuffer::share_with).
///
/// Dropping it frees it, so work that names its address must have ended.
pub struct GpuBuffer {
    address: u64,
    len: usize,
    kind: MemoryKind,
    gpu: Gpu,
}

/// The program's own memory, pinned and mapped on all of a runtime's GPUs until this is dropped.
pub struct Pinned<'a> {
    address: u64,
    id: u32,
    gpu: Gpu,
    memory: PhantomData<&'a mut [u8]>,
}

const PINNED: Class = Class { source: Source::Driver, kind: PoolKind::Fine };

impl Gpus {
    /// Frees the allocation that starts at `address`.
    ///
    /// # Safety
    /// [`Device::allocate`] returned the address, whose memory nothing uses any more.
    pub unsafe fn release(&self, address: u64) {
        let table = &self.service.allocations;
        // SAFETY: this function's contract makes the memory unused, and the address a true one.
        _ = unsafe { table.free_if(address as usize, &|record| record.owner.is_none(), &drop) };
    }

    /// The GPUs that can reach `address`.
    pub fn locate(&self, address: u64) -> GpuSet {
        GpuSet(self.service.allocations.with_buffer(address as usize, |it| it.gpus).unwrap_or(0))
    }
}

impl Device {
    /// Returns an address for [`Gpus::release`].
    pub fn allocate(&self, kind: MemoryKind, len: usize, executable: bool) -> Result<u64> {
        let mut wanted = AllocationFlags::empty();
        wanted.set(AllocationFlags::EXECUTABLE, executable);
        wanted.set(AllocationFlags::UNCACHED, kind == MemoryKind::UncachedVram);
        let source = if kind.is_vram() { Source::Vram(self.index) } else { Source::Driver };
        let record = Record::new(Class { source, kind: kind.pool() }, None);
        self.allocate_for(record, len, wanted).map(|address| address as u64)
    }

    pub fn allocate_for(
        &self,
        record: Record,
        len: usize,
        wanted: AllocationFlags,
    ) -> Result<usize> {
        let (class, gpus, space) = (record.class, self.gpus(), self.info.space);
        let create = |len: usize| {
            let flags = driver_flags(&self.info, class, wanted);
            let buffer = if class.is_vram() {
                Allocation::new(space, len, flags)?
            } else {
                let small = (len <= LARGE_PAGE_BYTES).then(|| Allocation::new(space, len, flags));
                let small = small.filter(|small| !matches!(small, Err(Error::OutOfMemory)));
                let buffer = small.unwrap_or_else(|| Allocation::pinned_anew(space, len, flags))?;
                buffer.map(gpus.all).map(|()| buffer)?
            };
            let host = flags.is_on_host().then_some(buffer.address() as usize);
            Ok(buffer.into_entry(class, host))
        };
        gpus.service.allocations.allocate(len, record, wanted.is_empty().then_some(class), &create)
    }

    /// Lets the GPU reach the buffer that holds `address`, and so any allocation that shares it.
    pub fn map(&self, address: u64) -> Result<()> {
        let (table, space) = (&self.gpus().service.allocations, self.info.space);
        let buffer = table.with_buffer(address as usize, |it| *it).ok_or(Error::Unsupported)?;
        if GpuSet(buffer.gpus).contains(space) {
            return Ok(());
        }
        let Source::Vram(owner) = buffer.class.source else { return Err(Error::Unsupported) };
        // Mapped memory has no handle, and only the program gives access to it.
        if buffer.handle == 0 || !self.info.peers.contains(self.gpus().device(owner)?.info.space) {
            return Err(Error::Unsupported);
        }
        allocation::map(buffer.handle, &AtomicU64::new(0), space.into())?;
        let add = |buffer: &mut Buffer| buffer.gpus |= GpuSet::from(space).0;
        table.with_buffer(address as usize, add).ok_or(Error::InvalidAllocation)
    }
}

impl Gpu {
    /// Lets every GPU use the pages of a range at the host's address. The driver follows them from
    /// then on, until they are unmapped, so there is nothing to undo.
    fn share_in_place(&self, host: usize, len: usize) -> Result<()> {
        let gpus = self.gpus().devices.iter().map(|gpu| gpu.info.driver_id);
        let access = gpus.map(|gpu| SvmChange::Access(gpu, SvmAccess::InPlace));
        let changes: heapless::Vec<_, { SharedRange::MAX_CHANGES }> =
            access.chain([SvmChange::Set(SvmFlags::COHERENT)]).collect();
        SharedRange::at(self.info(), host..host.wrapping_add(len))?.change(&changes)
    }

    /// Lets every GPU use the pages that a range touches: where the host does if the driver has
    /// shared virtual memory, and otherwise at an address of their own.
    pub(crate) fn pin_for_lock(&self, host: usize, len: usize) -> Result<Pin> {
        if self.share_in_place(host, len).is_ok() {
            return Ok(Pin { address: host, buffer: None });
        }
        let offset = host % PAGE_BYTES;
        let len = len.checked_add(offset).filter(|_| len > 0).ok_or(Error::InvalidArgument)?;
        let pages = Allocation::pin(self.info().space, host - offset, len)?;
        pages.map(self.gpus().all)?;
        let buffer = pages.into_entry(PINNED, Some(host - offset));
        Ok(Pin { address: buffer.address + offset, buffer: Some(buffer) })
    }

    /// Allocates `len` bytes, aligned to a page. Host memory starts as zeros.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for 0 bytes, [`Error::OutOfMemory`],
    /// [`Error::TooManyAllocations`] past `Config::gpu_buffers`, and [`Error::Driver`].
    pub fn allocate(&self, kind: MemoryKind, len: usize) -> Result<GpuBuffer> {
        let address = self.device.allocate(kind, len, false)?;
        Ok(GpuBuffer { address, len, kind, gpu: self.clone() })
    }

    /// Places machine code in VRAM, ready to run.
    ///
    /// # Errors
    /// Those of [`Gpu::allocate`] and [`Gpu::invalidate_code_caches`].
    pub fn load_code(&self, image: &[u8]) -> Result<GpuBuffer> {
        // Instructions are fetched ahead of the last one.
        const PREFETCH_BYTES: usize = 1024;
        let kind = MemoryKind::Vram;
        let address = self.device.allocate(kind, image.len() + PREFETCH_BYTES, true)?;
        let mut buffer = GpuBuffer { address, len: image.len(), kind, gpu: self.clone() };
        buffer.write(0, image)?;
        self.invalidate_code_caches().map(|()| buffer)
    }

    /// Pins `memory`. GPUs see it at [`Pinned::address`], which is where the host does only if the
    /// driver has shared virtual memory.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `memory` is empty, [`Error::TooManyAllocations`], and
    /// [`Error::OutOfMemory`] or [`Error::Driver`] if the driver will not pin it.
    pub fn pin<'a>(&self, memory: &'a mut [u8]) -> Result<Pinned<'a>> {
        let pin = self.pin_for_lock(memory.as_mut_ptr().expose_provenance(), memory.len())?;
        let id = self.service.allocations.add_pin(pin, memory.len(), Record::new(PINNED, None))?;
        Ok(Pinned { address: pin.address as u64, id, gpu: self.clone(), memory: PhantomData })
    }
}

impl Pinned<'_> {
    /// Where GPUs see the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: whoever gave the address to a GPU promised to keep this meanwhile.
        unsafe { self.gpu.service.allocations.remove_pin(self.id) };
    }
}

#[allow(clippy::len_without_is_empty, reason = "a buffer is never empty")]
impl GpuBuffer {
    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    fn host_bytes(&self) -> Option<*mut [u8]> {
        let start = ptr::with_exposed_provenance_mut(self.address as usize);
        (!self.kind.is_vram()).then_some(ptr::slice_from_raw_parts_mut(start, self.len))
    }

    /// The bytes, if they are in host memory.
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: host memory is mapped, and only work submitted through `unsafe` can write it.
        self.host_bytes().map(|bytes| unsafe { &*bytes })
    }

    /// See [`GpuBuffer::as_slice`].
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        // SAFETY: host memory is mapped, and the buffer is borrowed uniquely.
        self.host_bytes().map(|bytes| unsafe { &mut *bytes })
    }

    /// Lets `peer`, a GPU of the same runtime, use the buffer too.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a GPU of another runtime, and [`Error::Unsupported`] unless
    /// `peer` [can reach](Gpu::can_reach) the buffer.
    pub fn share_with(&self, peer: &Gpu) -> Result<()> {
        self.check_runtime(peer)?;
        peer.device.map(self.address)
    }

    fn check_runtime(&self, other: &Gpu) -> Result<()> {
        ptr::eq(self.gpu.gpus(), other.gpus()).then_some(()).ok_or(Error::InvalidArgument)
    }

    /// The address of `len` bytes at `offset`, if they are within the buffer.
    fn range(&self, offset: usize, len: usize) -> Result<u64> {
        let end = offset.checked_add(len).filter(|&end| end <= self.len);
        end.map(|_| self.address + offset as u64).ok_or(Error::InvalidArgument)
    }

    /// Writes `bytes` at `offset`, and waits until they are there.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the range passes the end of the buffer, and those of
    /// [`Gpu::copy`].
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (to, from) = (self.range(offset, bytes.len())?, bytes.as_ptr().expose_provenance());
        // SAFETY: the range is within the buffer, which is borrowed uniquely.
        unsafe { self.gpu.copy(to, from as u64, bytes.len()) }
    }

    /// Reads from `offset` until `bytes` is full.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the range passes the end of the buffer, and those of
    /// [`Gpu::copy`].
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (to, from) = (bytes.as_mut_ptr().expose_provenance(), self.range(offset, bytes.len())?);
        // SAFETY: the range is within the buffer, which is borrowed.
        unsafe { self.gpu.copy(to as u64, from, bytes.len()) }
    }

    /// Repeats `pattern`, of up to 128 bytes, over the whole buffer, and waits until it is there.
    ///
    /// # Errors
    /// Those of [`Gpu::fill`].
    pub fn fill(&mut self, pattern: &[u8]) -> Result<()> {
        // SAFETY: the range is the buffer's, which is borrowed uniquely.
        unsafe { self.gpu.fill(self.address, self.len, pattern) }
    }

    /// Copies all of `source`, a buffer of the same runtime, to `offset`, and waits.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `source` is of another runtime or does not fit, and those of
    /// [`Gpu::copy`].
    pub fn copy_from(&mut self, offset: usize, source: &GpuBuffer) -> Result<()> {
        self.check_runtime(&source.gpu)?;
        // SAFETY: both buffers are borrowed until the copy ends.
        unsafe { self.gpu.copy(self.range(offset, source.len)?, source.address, source.len) }
    }
}

impl Drop for GpuBuffer {
    fn drop(&mut self) {
        // SAFETY: whoever gave the address to a GPU promised to keep the buffer meanwhile.
        unsafe { self.gpu.gpus().release(self.address) };
    }
}

impl fmt::Debug for GpuBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuBuffer({} bytes of {:?} at {:#x})", self.len, self.kind, self.address)
    }
}
