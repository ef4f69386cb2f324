//! Shared virtual memory: ordinary memory of the process, which the driver maps on GPUs and
//! moves between them.

use super::discovery::GpuInfo;
use super::driver::{self, PROCESS, errno};
use super::uapi::{self, Request, Svm, SvmAttribute};
use crate::amdgpu::{Capabilities, PAGE_BYTES};
use crate::{Error, Result};
use core::ops::Range;

/// Where shared pages are, or should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In host memory.
    Host,
    /// In the VRAM of the GPU with this [`GpuInfo::driver_id`].
    Gpu(u32),
    /// Nowhere in particular, or not the same for the whole range.
    Unspecified,
}

impl Location {
    fn number(self) -> u32 {
        match self {
            Self::Host => uapi::KFD_IOCTL_SVM_LOCATION_SYSMEM,
            Self::Gpu(id) => id,
            Self::Unspecified => uapi::KFD_IOCTL_SVM_LOCATION_UNDEFINED,
        }
    }

    fn from_number(number: u32) -> Self {
        match number {
            uapi::KFD_IOCTL_SVM_LOCATION_SYSMEM => Self::Host,
            uapi::KFD_IOCTL_SVM_LOCATION_UNDEFINED => Self::Unspecified,
            id => Self::Gpu(id),
        }
    }
}

/// Whether a GPU can use shared pages. Without XNACK it must be given access before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum SvmAccess {
    /// It can, and they may move to it.
    Migrating = uapi::KFD_IOCTL_SVM_ATTR_ACCESS,
    /// It can, wherever they are.
    InPlace = uapi::KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE,
    /// It cannot.
    None = uapi::KFD_IOCTL_SVM_ATTR_NO_ACCESS,
}

bitflags::bitflags! {
    /// How shared pages are mapped.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SvmFlags: u32 {
        /// The host can use them.
        const HOST_ACCESS = uapi::KFD_IOCTL_SVM_FLAG_HOST_ACCESS;
        /// They are coherent at all times, not only between dispatches.
        const COHERENT = uapi::KFD_IOCTL_SVM_FLAG_COHERENT;
        /// They may be in the VRAM of any GPU of the same hive.
        const HIVE_LOCAL = uapi::KFD_IOCTL_SVM_FLAG_HIVE_LOCAL;
        /// GPUs only read them.
        const READ_ONLY = uapi::KFD_IOCTL_SVM_FLAG_GPU_RO;
        /// GPUs may run code from them.
        const EXECUTABLE = uapi::KFD_IOCTL_SVM_FLAG_GPU_EXEC;
        /// GPUs seldom write them.
        const READ_MOSTLY = uapi::KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY;
    }
}

/// A change to a [`SharedRange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SvmChange {
    /// Moves the pages now. The call returns when they have moved, and is not ordered with queues.
    Prefetch(Location),
    /// Says where the pages belong.
    Prefer(Location),
    /// Sets the access of the GPU with this [`GpuInfo::driver_id`].
    Access(u32, SvmAccess),
    /// Turns flags on.
    Set(SvmFlags),
    /// Turns flags off.
    Clear(SvmFlags),
    /// Moves 2 to this power of pages at a time.
    Granularity(u8),
}

/// What holds for a whole [`SharedRange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SvmState {
    /// Where the pages were last prefetched to.
    pub prefetched: Location,
    /// Where they belong.
    pub preferred: Location,
    /// The access of the GPU that was asked about.
    pub access: SvmAccess,
    /// The flags that every page has.
    pub set: SvmFlags,
    /// The flags that no page has.
    pub clear: SvmFlags,
    /// The least granularity.
    pub granularity: u8,
}

/// Pages of the process's ordinary memory, as GPUs share them. No change alters their contents.
#[derive(Clone, Copy, Debug)]
pub struct SharedRange {
    start: usize,
    end: usize,
    gpu_id: u32,
}

impl SharedRange {
    /// The most changes in one call.
    pub const MAX_CHANGES: usize = driver::MAX_GPUS + 8;

    /// The pages that `memory` touches.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless `gpu` has shared virtual memory, and
    /// [`Error::InvalidArgument`] if `memory` is null or empty.
    pub fn new(gpu: &GpuInfo, memory: *const [u8]) -> Result<Self> {
        let start = memory.expose_provenance();
        Self::at(gpu, start..start.wrapping_add(memory.len()))
    }

    pub(crate) fn at(gpu: &GpuInfo, Range { start, end }: Range<usize>) -> Result<Self> {
        if !gpu.node.capabilities.contains(Capabilities::SVM) {
            return Err(Error::Unsupported);
        }
        match end.checked_next_multiple_of(PAGE_BYTES) {
            Some(page_end) if start != 0 && start < end => {
                Ok(Self { start: start - start % PAGE_BYTES, end: page_end, gpu_id: gpu.driver_id })
            }
            _ => Err(Error::InvalidArgument),
        }
    }

    /// Moves the pages to the GPU that the range was made for.
    pub(crate) fn prefetch_to_gpu(&self) -> Result<()> {
        self.change(&[SvmChange::Prefetch(Location::Gpu(self.gpu_id))])
    }

    /// Makes all the changes in one call.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for too many changes, or for a range that is not wholly mapped or
    /// holds one of the driver's buffers. [`Error::OutOfMemory`] or [`Error::Driver`] if the driver
    /// refuses.
    pub fn change(&self, changes: &[SvmChange]) -> Result<()> {
        let attributes = changes.iter().map(|&change| match change {
            SvmChange::Prefetch(to) => (uapi::KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, to.number()),
            SvmChange::Prefer(to) => (uapi::KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, to.number()),
            SvmChange::Access(gpu_id, access) => (access as u32, gpu_id),
            SvmChange::Set(flags) => (uapi::KFD_IOCTL_SVM_ATTR_SET_FLAGS, flags.bits()),
            SvmChange::Clear(flags) => (uapi::KFD_IOCTL_SVM_ATTR_CLR_FLAGS, flags.bits()),
            SvmChange::Granularity(log2) => (uapi::KFD_IOCTL_SVM_ATTR_GRANULARITY, log2.into()),
        });
        self.call(uapi::KFD_IOCTL_SVM_OP_SET_ATTR, attributes).map(drop)
    }

    /// The range's attributes, with the access of the GPU that it was made for.
    ///
    /// # Errors
    /// Those of [`SharedRange::change`].
    pub fn state(&self) -> Result<SvmState> {
        const QUESTIONS: [u32; 6] = [
            uapi::KFD_IOCTL_SVM_ATTR_PREFETCH_LOC,
            uapi::KFD_IOCTL_SVM_ATTR_PREFERRED_LOC,
            uapi::KFD_IOCTL_SVM_ATTR_ACCESS,
            uapi::KFD_IOCTL_SVM_ATTR_SET_FLAGS,
            uapi::KFD_IOCTL_SVM_ATTR_CLR_FLAGS,
            uapi::KFD_IOCTL_SVM_ATTR_GRANULARITY,
        ];
        let questions = QUESTIONS.into_iter().map(|kind| (kind, self.gpu_id));
        let [prefetched, preferred, access, set, clear, granularity, ..] =
            self.call(uapi::KFD_IOCTL_SVM_OP_GET_ATTR, questions)?;
        Ok(SvmState {
            prefetched: Location::from_number(prefetched.value),
            preferred: Location::from_number(preferred.value),
            // This answer replaces the question.
            access: match access.kind {
                uapi::KFD_IOCTL_SVM_ATTR_ACCESS => SvmAccess::Migrating,
                uapi::KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE => SvmAccess::InPlace,
                _ => SvmAccess::None,
            },
            set: SvmFlags::from_bits_truncate(set.value),
            clear: SvmFlags::from_bits_truncate(clear.value),
            granularity: granularity.value as u8,
        })
    }

    /// Takes the kind and value of each attribute, and returns them as the driver left them.
    fn call(
        &self,
        op: u32,
        attributes: impl ExactSizeIterator<Item = (u32, u32)>,
    ) -> Result<[SvmAttribute; Self::MAX_CHANGES]> {
        #[repr(C)]
        struct WithAttributes(Svm, [SvmAttribute; SharedRange::MAX_CHANGES]);

        let (start_addr, size) = (self.start as u64, (self.end - self.start) as u64);
        let header = Svm { start_addr, size, op, nattr: attributes.len() as u32 };
        let mut request = WithAttributes(header, [SvmAttribute::default(); _]);
        let used = request.1.get_mut(..attributes.len()).ok_or(Error::InvalidArgument)?;
        used.iter_mut().zip(attributes).for_each(|(to, from)| (to.kind, to.value) = from);
        let number = Svm::NUMBER + ((size_of_val(used) as u32) << 16);
        // SAFETY: the request holds as many attributes as it says, and the driver checks the range.
        let result = unsafe { driver::ioctl(PROCESS.kfd(), number, (&raw mut request).cast()) };
        result.map(|()| request.1).map_err(|refusal| match refusal.errno.into() {
            errno::EINVAL | errno::EFAULT | errno::EADDRINUSE => Error::InvalidArgument,
            _ => refusal.into(),
        })
    }
}
