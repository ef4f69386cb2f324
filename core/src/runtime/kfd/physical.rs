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

/// Its holder calls [`Physical::release`] once.
#[derive(Clone, Copy)]
pub(crate) struct Physical(Kind);

#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "a machine has only one of the two")]
enum Kind {
    /// A file in the host's memory, on a machine with no GPU.
    File(c_int),
    Buffer {
        owner: SpaceId,
        /// KFD's name for it, or 0 if it was imported.
        handle: u64,
        /// Each render node's name for it, or 0.
        objects: [u32; MAX_GPUS],
    },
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
    // SAFETY: the two contracts are the same.
    unsafe { driver::os().close(file) }
}

/// Asks the driver about a dma-buf.
pub(crate) fn describe_dmabuf(file: c_int) -> Result<Imported> {
    let request = DmabufInfo { dmabuf_fd: file as u32, ..Default::default() };
    // SAFETY: the request's one address is null.
    let info = unsafe { driver::call(request) }.map_err(|_| Error::File)?;
    Ok(Imported {
        len: info.size.try_into().map_err(|_| Error::OutOfMemory)?,
        driver_id: info.gpu_id,
        is_vram: info.flags & uapi::KFD_IOC_ALLOC_MEM_FLAGS_VRAM != 0,
    })
}

fn open_on(space: SpaceId, file: c_int) -> Result<u32> {
    let request = PrimeFromDescriptor { fd: file, ..Default::default() };
    Ok(request.call_on(space.get().render_node())?.handle)
}

fn from_errno(errno: errno::Errno) -> Error {
    if errno == errno::ENOMEM { Error::OutOfMemory } else { Error::File }
}

impl Physical {
    /// `len` bytes of zeros, which only the host can map.
    pub fn on_host(len: usize) -> Result<Self> {
        driver::os().create_file(len).map(|file| Self(Kind::File(file))).map_err(from_errno)
    }

    /// The memory of a descriptor that [`Physical::export`] gave for such memory.
    pub fn import_on_host(file: c_int) -> Result<Self> {
        driver::os().duplicate(file).map(|file| Self(Kind::File(file))).map_err(from_errno)
    }

    /// `len` bytes, which are whole pages, of the GPU's VRAM or of host memory that it provides.
    pub fn new(gpu: &GpuInfo, class: Class, len: usize) -> Result<Self> {
        gpu.has_virtual_memory().then_some(()).ok_or(Error::Unsupported)?;
        let request = AllocMemory {
            size: len as u64,
            gpu_id: gpu.driver_id,
            flags: driver_flags(gpu, class, AllocationFlags::empty()).for_request(),
            ..Default::default()
        };
        // SAFETY: the buffer gets no address.
        let handle = unsafe { driver::call(request) }?.handle;
        let opened = export_buffer(handle).and_then(|file| Self::open(gpu, file.number(), handle));
        opened.inspect_err(|_| _ = FreeMemory { handle }.release())
    }

    /// The memory of a dma-buf that came from `gpu`. It may be [the same](Self::is_same) as one that
    /// is held already, and is then not released a second time.
    pub fn import(gpu: &GpuInfo, file: c_int) -> Result<Self> {
        gpu.has_virtual_memory().then_some(()).ok_or(Error::Unsupported)?;
        Self::open(gpu, file, 0)
    }

    fn open(gpu: &GpuInfo, file: c_int, handle: u64) -> Result<Self> {
        let mut objects = [0; MAX_GPUS];
        objects[gpu.space.index()] = open_on(gpu.space, file)?;
        Ok(Self(Kind::Buffer { owner: gpu.space, handle, objects }))
    }

    pub fn is_imported(&self) -> bool {
        matches!(self.0, Kind::Buffer { handle: 0, .. })
    }

    /// A render node has one name for a buffer, however often it is imported.
    pub fn is_same(&self, other: &Self) -> bool {
        self.name().is_some() && self.name() == other.name()
    }

    fn name(&self) -> Option<(SpaceId, u32)> {
        match &self.0 {
            Kind::File(_) => None,
            Kind::Buffer { owner, objects, .. } => Some((*owner, objects[owner.index()])),
        }
    }

    /// A new descriptor for it.
    pub fn export(&self) -> Result<File> {
        let file = match &self.0 {
            Kind::File(file) => driver::os().duplicate(*file).map_err(from_errno)?,
            Kind::Buffer { owner, objects, .. } => {
                let (handle, flags) = (objects[owner.index()], uapi::DRM_CLOEXEC | uapi::DRM_RDWR);
                let request = PrimeToDescriptor { handle, flags, fd: -1 };
                request.call_on(owner.get().render_node())?.fd
            }
        };
        // SAFETY: the descriptor has just been made.
        Ok(unsafe { File::adopt(file) })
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
        let whole = *self;
        let Kind::Buffer { objects, .. } = &mut self.0 else { return Err(Error::Unsupported) };
        let object = &mut objects[gpu.space.index()];
        if *object == 0 {
            *object = open_on(gpu.space, whole.export()?.number())?;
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
        let request =
            GemVa { handle: *object, pad: 0, operation, flags, va_address, offset_in_bo, map_size };
        // SAFETY: this function's contract makes the range this memory's.
        Ok(unsafe { driver::call_on(gpu.space.get().render_node(), request) }.map(drop)?)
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

    /// Lets go of the memory, which ends its mappings on GPUs. Descriptors for it keep it.
    ///
    /// # Safety
    /// No agent uses it through this process's mappings, and no copy of `self` is used again.
    pub unsafe fn release(self) {
        let (handle, objects) = match self.0 {
            // SAFETY: the descriptor is this value's own.
            Kind::File(file) => return drop(unsafe { File::adopt(file) }),
            Kind::Buffer { handle, objects, .. } => (handle, objects),
        };
        for (space, handle) in
            GpuSet(u64::MAX).iter().zip(objects).filter(|&(_, object)| object != 0)
        {
            let request = GemClose { handle, pad: 0 };
            driver::release(&mut || request.call_on(space.get().render_node()).map(drop));
        }
        if handle != 0 {
            FreeMemory { handle }.release();
        }
    }
}
