//! Memory that GPUs can use.

use super::allocation::{Addresses, Allocation, flags};
use super::gpu::Gpu;
use super::transfer::{Route, Step};
use aqlite_core::amdgpu::PAGE_BYTES;
use aqlite_core::{Error, Result};
use core::marker::PhantomData;
use core::sync::atomic::{Ordering::SeqCst, fence};
use core::{fmt, ptr, slice};

/// Where a [`GpuBuffer`] is, and when a write to it is seen by others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The GPU's own memory, for bulk data and code. Writes are seen after a packet's fences.
    Vram,
    /// The GPU's own memory, with writes seen at once.
    CoherentVram,
    /// Host memory, with writes seen at once.
    Host,
    /// Host memory that GPUs never cache, for kernel arguments.
    Kernarg,
    /// Host memory that GPUs cache. Writes are seen after a packet's fences.
    CachedHost,
}

impl MemoryKind {
    fn is_vram(self) -> bool {
        matches!(self, Self::Vram | Self::CoherentVram)
    }
}

/// Memory with one address for the host and every GPU. Host memory is mapped on all of the
/// runtime's GPUs, and VRAM on its own until it is [shared](GpuBuffer::share_with).
///
/// Dropping it frees it, so work that names its address must have ended.
pub struct GpuBuffer {
    allocation: Allocation,
    len: usize,
    kind: MemoryKind,
    gpu: Gpu,
}

/// The program's own memory, pinned and mapped on all of a runtime's GPUs until this is dropped.
pub struct Pinned<'a> {
    allocation: Allocation,
    offset: usize,
    memory: PhantomData<&'a mut [u8]>,
}

impl Gpu {
    /// Allocates `len` bytes, aligned to a page. Host memory starts as zeros.
    pub fn allocate(&self, kind: MemoryKind, len: usize) -> Result<GpuBuffer> {
        let allocation = self.allocate_raw(kind, len, false)?;
        Ok(GpuBuffer {
            allocation,
            len,
            kind,
            gpu: self.clone(),
        })
    }

    /// Places machine code in VRAM, ready to run.
    pub fn load_code(&self, image: &[u8]) -> Result<GpuBuffer> {
        // Instructions are fetched ahead of the last one.
        const PREFETCH_BYTES: usize = 1024;
        let is_writable = self.has_copy_engines() || self.info().vram.host_visible;
        let kind = if is_writable {
            MemoryKind::Vram
        } else {
            MemoryKind::CachedHost
        };
        let allocation = self.allocate_raw(kind, image.len() + PREFETCH_BYTES, true)?;
        let mut buffer = GpuBuffer {
            allocation,
            len: image.len(),
            kind,
            gpu: self.clone(),
        };
        buffer.write(0, image)?;
        self.invalidate_code_caches().map(|()| buffer)
    }

    pub(super) fn allocate_raw(
        &self,
        kind: MemoryKind,
        len: usize,
        executable: bool,
    ) -> Result<Allocation> {
        let vram = if self.info().vram.host_visible {
            flags::VRAM | flags::VISIBLE
        } else {
            flags::VRAM
        };
        let placement = match kind {
            MemoryKind::Vram => vram,
            MemoryKind::CoherentVram => vram | flags::COHERENT,
            MemoryKind::Host => flags::HOST | flags::COHERENT,
            MemoryKind::Kernarg => flags::HOST | flags::UNCACHED,
            MemoryKind::CachedHost => flags::HOST,
        };
        let rights = if executable { flags::EXECUTABLE } else { 0 };
        let allocation = Allocation::new(self.info().space, len, placement | rights)?;
        if !kind.is_vram() {
            allocation.map(self.gpus.all)?;
        }
        Ok(allocation)
    }

    /// Pins `memory`. GPUs see it at [`Pinned::address`], which is not where the host does.
    pub fn pin<'a>(&self, memory: &'a mut [u8]) -> Result<Pinned<'a>> {
        let host = memory.as_mut_ptr().expose_provenance();
        // SAFETY: the result borrows the memory. If it is forgotten the driver follows the pages
        // wherever they go, and no work can name their address without `unsafe`.
        let allocation = unsafe { self.pin_raw(host, memory.len()) }?;
        Ok(Pinned {
            allocation,
            offset: host % PAGE_BYTES,
            memory: PhantomData,
        })
    }

    /// Pins the pages that a range touches.
    ///
    /// # Safety
    /// They stay mapped for as long as the result lives.
    pub(super) unsafe fn pin_raw(&self, host: usize, len: usize) -> Result<Allocation> {
        let offset = host % PAGE_BYTES;
        let len = len
            .checked_add(offset)
            .filter(|_| len > 0)
            .ok_or(Error::InvalidArgument)?;
        // SAFETY: the caller's promise.
        let pages = unsafe {
            Allocation::pin(
                self.info().space,
                host - offset,
                len,
                Addresses::Reserved,
                flags::COHERENT,
            )
        }?;
        pages.map(self.gpus.all).map(|()| pages)
    }
}

impl Pinned<'_> {
    /// Where GPUs see the first byte.
    pub fn address(&self) -> u64 {
        self.allocation.address() + self.offset as u64
    }
}

#[allow(clippy::len_without_is_empty, reason = "a buffer is never empty")]
impl GpuBuffer {
    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.allocation.address()
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes, if they are in host memory.
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: host memory is mapped, and only work submitted through `unsafe` can write it.
        (!self.kind.is_vram())
            .then(|| unsafe { slice::from_raw_parts(self.allocation.as_ptr(), self.len) })
    }

    /// See [`GpuBuffer::as_slice`].
    pub fn as_mut_slice(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as in `as_slice`.
        (!self.kind.is_vram())
            .then(|| unsafe { slice::from_raw_parts_mut(self.allocation.as_ptr(), self.len) })
    }

    /// Lets `peer` use the buffer too. Fails unless it [can reach](Gpu::can_reach) it.
    pub fn share_with(&self, peer: &Gpu) -> Result<()> {
        if self.kind.is_vram() && !peer.can_reach(&self.gpu) {
            return Err(Error::Unsupported);
        }
        self.allocation.map(peer.info().space.into())
    }

    /// The address of `len` bytes at `offset`, if they are within the buffer.
    fn range(&self, offset: usize, len: usize) -> Result<u64> {
        let end = offset.checked_add(len).filter(|&end| end <= self.len);
        end.map(|_| self.address() + offset as u64)
            .ok_or(Error::InvalidArgument)
    }

    /// Whether the host does a copy itself. It can reach visible VRAM too, but slowly.
    fn host_copies(&self) -> Result<bool> {
        match (self.kind.is_vram(), self.gpu.has_copy_engines()) {
            (true, true) => Ok(false),
            (true, false) if !self.gpu.info().vram.host_visible => Err(Error::Unsupported),
            _ => Ok(true),
        }
    }

    /// Pushes the host's writes to VRAM out over the bus, by reading behind them.
    fn flush(&self) {
        if self.kind.is_vram() {
            // Orders the writes, which the processor may combine, before the read.
            fence(SeqCst);
            // SAFETY: the host has just written the buffer, so it is mapped.
            unsafe { self.allocation.as_ptr::<u8>().read_volatile() };
        }
    }

    /// Writes `bytes` at `offset`, and waits until they are there.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let address = self.range(offset, bytes.len())?;
        if !self.host_copies()? {
            // SAFETY: the range is within the buffer, which is borrowed uniquely.
            return unsafe { self.gpu.upload(address, bytes) };
        }
        // SAFETY: as above, and the host has the buffer mapped.
        unsafe {
            ptr::copy_nonoverlapping(
                bytes.as_ptr(),
                self.allocation.as_ptr::<u8>().add(offset),
                bytes.len(),
            )
        };
        self.flush();
        Ok(())
    }

    /// Reads from `offset` until `bytes` is full.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let address = self.range(offset, bytes.len())?;
        if !self.host_copies()? {
            // SAFETY: the range is within the buffer, which is borrowed.
            return unsafe { self.gpu.download(bytes, address) };
        }
        // SAFETY: as above, and the host has the buffer mapped.
        unsafe {
            ptr::copy_nonoverlapping(
                self.allocation.as_ptr::<u8>().add(offset),
                bytes.as_mut_ptr(),
                bytes.len(),
            )
        };
        Ok(())
    }

    /// Repeats `pattern` over the whole buffer, and waits until it is there.
    pub fn fill(&mut self, pattern: u32) -> Result<()> {
        // The buffer ends on a page, so a last part of a word is its own too.
        let words = self.len.div_ceil(4);
        if !self.host_copies()? {
            let step = Step::Fill {
                to: self.address(),
                pattern,
                words: words as u64,
            };
            // SAFETY: the range is the buffer's, which is borrowed uniquely.
            return unsafe { self.gpu.transfer_now(Route::Inward, step) };
        }
        // SAFETY: as above, and the host has the buffer mapped.
        unsafe { slice::from_raw_parts_mut(self.allocation.as_ptr::<u32>(), words) }.fill(pattern);
        self.flush();
        Ok(())
    }

    /// Copies all of `source` to `offset`, and waits. Between GPUs that cannot reach each other,
    /// the bytes pass through the host.
    pub fn copy_from(&mut self, offset: usize, source: &GpuBuffer) -> Result<()> {
        let to = self.range(offset, source.len)?;
        let engine = if self.kind.is_vram() {
            &self.gpu
        } else {
            &source.gpu
        };
        if engine.has_copy_engines()
            && source
                .share_with(engine)
                .and_then(|()| self.share_with(engine))
                .is_ok()
        {
            let route = match (self.kind.is_vram(), source.kind.is_vram()) {
                (true, true) if engine.info().xgmi_peers.contains(source.gpu.info().space) => {
                    Route::Xgmi
                }
                (true, _) => Route::Inward,
                (false, _) => Route::Outward,
            };
            let step = Step::Copy {
                to,
                from: source.address(),
                bytes: source.len as u64,
            };
            // SAFETY: both buffers are mapped on the GPU, and are borrowed until the copy ends.
            return unsafe { engine.transfer_now(route, step) };
        }
        const BOUNCE_BYTES: usize = 2 << 20;
        let mut bounce = self
            .gpu
            .allocate(MemoryKind::Host, source.len.min(BOUNCE_BYTES))?;
        let bounce = bounce.as_mut_slice().unwrap_or_default();
        (0..source.len).step_by(BOUNCE_BYTES).try_for_each(|start| {
            let piece = bounce
                .get_mut(..(source.len - start).min(BOUNCE_BYTES))
                .unwrap_or_default();
            source.read(start, piece)?;
            self.write(offset + start, piece)
        })
    }
}

impl fmt::Debug for GpuBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "GpuBuffer({} bytes of {:?} at {:#x})",
            self.len,
            self.kind,
            self.address()
        )
    }
}
