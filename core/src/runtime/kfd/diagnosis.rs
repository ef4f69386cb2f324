//! Why a GPU cannot be used, and what to do about it.

use super::driver::{MAX_GPUS, OLDEST_MINOR_VERSION, errno};
use crate::Error;
use core::ffi::c_int;
use core::fmt;

/// An ioctl that the driver refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The request's type and number, without direction or size: `0x4B02` creates a queue.
    pub request: u16,
    /// The driver's answer.
    pub errno: u16,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (request, errno) = (u32::from(self.request), u32::from(self.errno));
        write!(f, "the driver refused ioctl {request:#x} with errno {errno}")
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match c_int::from(refusal.errno) {
            errno::ENOMEM => Self::OutOfMemory,
            _ => Self::Driver,
        }
    }
}

/// Why a GPU, or every GPU, is not an agent. It displays as the cause and the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Diagnosis {
    /// There is no `/dev/kfd`.
    NoDriver,
    /// This user may not open `/dev/kfd`.
    NoPermission,
    /// Opening `/dev/kfd` failed in another way.
    CannotOpen {
        /// The system's answer.
        errno: i32,
    },
    /// The driver's interface is not 1.14 or a later 1.x.
    OldDriver {
        /// The interface's major version.
        major: u32,
        /// Its minor version.
        minor: u32,
    },
    /// The host's pages are not the 4 KiB that the GPU back end lays its buffers out for.
    PageSize {
        /// Their size.
        bytes: usize,
    },
    /// The process's addresses are higher than a GPU can translate.
    AddressSpace {
        /// The highest that it can.
        limit: u64,
    },
    /// The driver lists no GPU.
    NoGpu,
    /// A file of the driver's topology cannot be read.
    Topology {
        /// The node that the file describes.
        node: u32,
        /// The system's answer.
        errno: i32,
    },
    /// A node's chip, or its description, is not one that is supported.
    UnknownChip {
        /// The node.
        node: u32,
        /// Its `gfx_target_version`.
        version: u32,
    },
    /// A GPU's render node cannot be opened.
    RenderNode {
        /// `N` in `/dev/dri/renderDN`.
        minor: u32,
        /// The system's answer.
        errno: i32,
    },
    /// `ROCR_VISIBLE_DEVICES` leaves GPUs out.
    Hidden {
        /// How many.
        count: u32,
    },
    /// Another runtime in this process owns a GPU.
    Claimed,
    /// There are more than [`MAX_GPUS`].
    TooManyGpus,
    /// The runtime could not set the GPUs up.
    Failed(Error),
    /// The driver refused a call.
    Refused(Refusal),
}

impl Diagnosis {
    pub(super) fn of_kfd(errno: c_int) -> Self {
        match errno {
            errno::ENOENT | errno::ENODEV | errno::ENXIO => Self::NoDriver,
            errno::EACCES | errno::EPERM => Self::NoPermission,
            _ => Self::CannotOpen { errno },
        }
    }
}

impl From<Refusal> for Diagnosis {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const JOIN_GROUP: &str =
            "join the group that owns it (`sudo usermod -aG render,video $USER`) and log in again";
        const PASS_DEVICES: &str = "in a container, add `--device /dev/kfd --device /dev/dri`";
        const READ_LOG: &str = "`sudo dmesg | grep -E 'amdgpu|kfd'` may say why";
        match *self {
            Self::NoDriver => write!(
                f,
                "there is no /dev/kfd; load the driver with `sudo modprobe amdgpu`, or, {PASS_DEVICES}"
            ),
            Self::NoPermission => write!(f, "no permission to open /dev/kfd; {JOIN_GROUP}"),
            Self::CannotOpen { errno } => {
                write!(f, "cannot open /dev/kfd (errno {errno}); {READ_LOG}")
            }
            Self::OldDriver { major, minor } => write!(
                f,
                "the driver's interface is {major}.{minor}, not 1.{OLDEST_MINOR_VERSION} or later; \
                 use Linux 6.5 or later"
            ),
            Self::PageSize { bytes } => write!(
                f,
                "the kernel's pages are {} KiB, and GPUs need pages of 4 KiB; boot a kernel that \
                 has those",
                bytes / 1024,
            ),
            Self::AddressSpace { limit } => write!(
                f,
                "the process has addresses above {limit:#x}, which a GPU cannot reach; boot a kernel \
                 with 47 bits of virtual address or fewer",
            ),
            Self::NoGpu => write!(f, "the driver lists no GPU; {READ_LOG}"),
            Self::Topology { node, errno } => write!(
                f,
                "cannot read node {node} of /sys/devices/virtual/kfd/kfd/topology (errno {errno}); \
                 mount /sys and, {PASS_DEVICES}"
            ),
            Self::UnknownChip { node, version } => write!(
                f,
                "node {node} is gfx{}{:x}{:x}, which is not supported; use a gfx9 to gfx12 GPU, \
                 or report this one with the node's `properties` file",
                version / 10000,
                version / 100 % 100,
                version % 100,
            ),
            Self::RenderNode { minor, errno } => write!(
                f,
                "cannot open /dev/dri/renderD{minor} (errno {errno}); {}",
                if errno == errno::EACCES { JOIN_GROUP } else { PASS_DEVICES },
            ),
            Self::Hidden { count } => {
                write!(f, "ROCR_VISIBLE_DEVICES hides {count} of the GPUs; unset it to use them")
            }
            Self::Claimed => f.write_str(
                "another runtime in this process owns the GPU; do not load ROCm beside aqlite",
            ),
            Self::TooManyGpus => write!(
                f,
                "there are more than {MAX_GPUS} GPUs; let the process open only those it needs"
            ),
            Self::Failed(cause) => write!(f, "cannot set the GPUs up: {cause}; {READ_LOG}"),
            Self::Refused(refusal) => write!(f, "{refusal}; {READ_LOG}"),
        }
    }
}

impl core::error::Error for Diagnosis {}
