//! Memory that has no address of its own, and that descriptors carry to other devices and processes.
//!
//! KFD gives a buffer one address for life. So such memory passes, as a dma-buf, to each GPU's
//! render node, whose calls map any part of it anywhere in the same address space.

use super::buffer::driver_flags;
use super::discovery::GpuInfo;
use super::driver::{self, Backing, File, GpuSet, MAX_GPUS, Plain, SpaceId, errno};
use super::uapi::{self, AllocMemory, DmabufInfo, ExportDmabuf, FreeMemory};
use super::uapi::{GemClose, GemVa, PrimeFromDescriptor, PrimeToDescriptor};
use crate::runtime::memory::{AllocationFlags, Class};
use crate::{Error, Result};
use core::ffi::c_int;
use core::ops::Range;

/// From this interface on, which came with Linux 6.9, mappings that a render node makes survive
/// the eviction of a process's queues.
const OLDEST_MINOR_VERSION: u32 = 15;

/// What an agent may do with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    /// Nothing.
    None,
    /// Read it.
    Read,
    /// Read and write it.
    ReadWrite,
}

/// Dropping it lets go of the memory, which ends its mappings on GPUs. Descriptors for it keep it.
#[allow(clippy::large_enum_variant, reason = "a machine has only one of the two")]
pub(crate) enum Physical {
    /// A file in the host's memory, on a machine with no GPU.
    File(File),
    Buffer(GemBuffer),
}

/// A buffer that render nodes have opened.
pub(crate) struct GemBuffer {
    owner: SpaceId,
    /// KFD's name for it, or 0 if it was imported.
    handle: u64,
    /// Each render node's name for it, or 0.
    objects: [u32; MAX_GPUS],
}

/// What a descriptor stands for.
pub(crate) struct Imported {
    pub len: usize,
    /// The [`GpuInfo::driver_id`] of the GPU that it came from.
    pub driver_id: u32,
    pub is_vram: bool,
}

impl GpuInfo {
    /// Whether its driver can map memory at addresses of the program's choice, and share it with
    /// other processes.
    pub fn has_virtual_memory(&self) -> bool {
        self.driver_minor_version >= OLDEST_MINOR_VERSION
    }

    /// Its bit in [`Buffer::gpus`](crate::runtime::memory::Buffer::gpus).
    pub(crate) fn bit(&self) -> u64 {
        GpuSet::from(self.space).0
    }
}

/// A dma-buf for the KFD buffer with this handle.
pub(crate) fn export_buffer(handle: u64) -> Result<File> {
    let request = ExportDmabuf { handle, flags: uapi::DRM_CLOEXEC, dmabuf_fd: 0 };
    // SAFETY: the answer is a new descriptor.
    Ok(unsafe { File::adopt(request.call()?.dmabuf_fd as c_int) })
}

/// Closes a descriptor that a [`System`](crate::runtime::system::System) has exported. Returns whether it
/// was open.
///
/// # Safety
/// The descriptor is the caller's, and is not used again.
pub unsafe fn close_descriptor(file: c_int) -> bool {
    // SAFETY: the descriptor is not used again.
    unsafe { driver::os().close(file) }
}

/// Asks the driver about a dma-buf.
pub(crate) fn describe_dmabuf(file: c_int) -> Result<Imported> {
    let request = DmabufInfo { dmabuf_fd: file as u32, ..Default::default() };
    let info = request.call().map_err(|_| Error::File)?;
    Ok(Imported {
        len: info.size.try_into().map_err(|_| Error::OutOfMemory)?,
        driver_id: info.gpu_id,
        is_vram: info.flags & uapi::KFD_IOC_ALLOC_MEM_FLAGS_VRAM != 0,
    })
}

impl GemBuffer {
    fn new(gpu: &GpuInfo) -> Result<Self> {
        let buffer = || Self { owner: gpu.space, handle: 0, objects: [0; _] };
        gpu.has_virtual_memory().then(buffer).ok_or(Error::Unsupported)
    }

    /// Has a GPU's render node open it, from a descriptor.
    fn open_on(&mut self, space: SpaceId, file: c_int) -> Result<()> {
        let request = PrimeFromDescriptor { fd: file, ..Default::default() };
        self.objects[space.index()] = request.call_on(space.get().render_node())?.handle;
        Ok(())
    }

    fn name(&self) -> (SpaceId, u32) {
        (self.owner, self.objects[self.owner.index()])
    }

    fn export(&self) -> Result<File> {
        let ((owner, handle), flags) = (self.name(), uapi::DRM_CLOEXEC | uapi::DRM_RDWR);
        let answer = PrimeToDescriptor { handle, flags, fd: -1 }.call_on(owner.get().render_node());
        // SAFETY: the answer is a new descriptor.
        Ok(unsafe { File::adopt(answer?.fd) })
    }
}

impl Drop for GemBuffer {
    fn drop(&mut self) {
        for (space, handle) in GpuSet(u64::MAX).iter().zip(self.objects).filter(|it| it.1 != 0) {
            let request = GemClose { handle, pad: 0 };
            driver::release(&mut || request.call_on(space.get().render_node()).map(drop));
        }
        if self.handle != 0 {
            FreeMemory { handle: self.handle }.release();
        }
    }
}

fn from_errno(errno: errno::Errno) -> Error {
    if errno == errno::ENOMEM { Error::OutOfMemory } else { Error::File }
}

impl Physical {
    /// `len` bytes, which are whole pages, of the GPU's VRAM or of host memory that it provides.
    /// Without a GPU they are zeros that only the host can map.
    pub fn new(gpu: Option<&GpuInfo>, class: Class, len: usize) -> Result<Self> {
        let Some(gpu) = gpu else { return File::create(len).map(Self::File).map_err(from_errno) };
        let mut buffer = GemBuffer::new(gpu)?;
        let (size, gpu_id) = (len as u64, gpu.driver_id);
        let flags = driver_flags(gpu, class, AllocationFlags::empty()).for_request();
        buffer.handle = AllocMemory { size, gpu_id, flags, ..Default::default() }.call()?.handle;
        buffer.open_on(gpu.space, export_buffer(buffer.handle)?.number())?;
        Ok(Self::Buffer(buffer))
    }

    /// The memory of a descriptor that came from `gpu`, or from a machine with none. If it is
    /// [the same](Self::is_same) as one that is held already, only one of them may be dropped.
    pub fn import(gpu: Option<&GpuInfo>, file: c_int) -> Result<Self> {
        let Some(gpu) = gpu else {
            return File::duplicate(file).map(Self::File).map_err(from_errno);
        };
        let mut buffer = GemBuffer::new(gpu)?;
        buffer.open_on(gpu.space, file).map(|()| Self::Buffer(buffer))
    }

    pub fn is_imported(&self) -> bool {
        matches!(self, Self::Buffer(buffer) if buffer.handle == 0)
    }

    /// A render node has one name for a buffer, however often it is imported.
    pub fn is_same(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Buffer(one), Self::Buffer(other)) if one.name() == other.name())
    }

    /// A new descriptor for it.
    pub fn export(&self) -> Result<File> {
        match self {
            Self::File(file) => File::duplicate(file.number()).map_err(from_errno),
            Self::Buffer(buffer) => buffer.export(),
        }
    }

    /// Changes what `gpu` may do at `range`, which shows this memory from `offset` on.
    ///
    /// # Safety
    /// The range is reserved for this memory, and what is taken away is no longer used.
    pub unsafe fn map_on(
        &mut self,
        gpu: &GpuInfo,
        range: Range<usize>,
        offset: usize,
        permission: Permission,
    ) -> Result<()> {
        let Self::Buffer(buffer) = self else { return Err(Error::Unsupported) };
        if buffer.objects[gpu.space.index()] == 0 {
            buffer.open_on(gpu.space, buffer.export()?.number())?;
        }
        const READ: u32 = uapi::AMDGPU_VM_PAGE_READABLE;
        let (operation, flags) = match permission {
            Permission::None => (uapi::AMDGPU_VA_OP_UNMAP, 0),
            Permission::Read => (uapi::AMDGPU_VA_OP_REPLACE, READ),
            Permission::ReadWrite => {
                (uapi::AMDGPU_VA_OP_REPLACE, READ | uapi::AMDGPU_VM_PAGE_WRITEABLE)
            }
        };
        let [va_address, offset_in_bo, map_size] =
            [range.start, offset, range.len()].map(|n| n as u64);
        let handle = buffer.objects[gpu.space.index()];
        let request =
            GemVa { handle, pad: 0, operation, flags, va_address, offset_in_bo, map_size };
        // SAFETY: this function's contract makes the range this memory's.
        Ok(unsafe { driver::call(gpu.space.get().render_node(), request) }.map(drop)?)
    }

    /// The same for the host.
    ///
    /// # Safety
    /// As for [`Physical::map_on`].
    pub unsafe fn map_on_host(
        &self,
        range: Range<usize>,
        offset: usize,
        permission: Permission,
    ) -> Result<()> {
        let file = (permission != Permission::None).then(|| self.export()).transpose()?;
        let backing = file.as_ref().map_or(Backing::Nothing, |file| Backing::Device {
            file: file.number(),
            offset: offset as u64,
            is_writable: permission == Permission::ReadWrite,
        });
        // SAFETY: this function's contract makes the range this memory's.
        unsafe { driver::os().map(range.start, range.len(), backing) }
            .map_err(|_| Error::OutOfMemory)
    }
}
