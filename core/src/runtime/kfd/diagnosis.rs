//! Why a GPU cannot be used, and what to do about it.

use super::driver::{MAX_GPUS, OLDEST_MINOR_VERSION, errno};
use crate::Error;
use core::ffi::c_int;

/// An ioctl that the driver refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the driver refused ioctl {request:#x} with errno {errno}")]
#[non_exhaustive]
pub struct Refusal {
    /// The request's type and number, without direction or size: `0x4B02` creates a queue.
    pub request: u16,
    /// The driver's answer.
    pub errno: u16,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match c_int::from(refusal.errno) {
            errno::ENOMEM => Self::OutOfMemory,
            _ => Self::Driver,
        }
    }
}

const JOIN_GROUP: &str =
    "join the group that owns it (`sudo usermod -aG render,video $USER`) and log in again";
const PASS_DEVICES: &str = "in a container, add `--device /dev/kfd --device /dev/dri`";
const READ_LOG: &str = "`sudo dmesg | grep -E 'amdgpu|kfd'` may say why";

/// Why a GPU, or every GPU, is not an agent. It displays as the cause and the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Diagnosis {
    /// There is no `/dev/kfd`.
    #[error(
        "there is no /dev/kfd; load the driver with `sudo modprobe amdgpu`, or, {PASS_DEVICES}"
    )]
    NoDriver,
    /// This user may not open `/dev/kfd`.
    #[error("no permission to open /dev/kfd; {JOIN_GROUP}")]
    NoPermission,
    /// Opening `/dev/kfd` failed in another way.
    #[error("cannot open /dev/kfd (errno {errno}); {READ_LOG}")]
    CannotOpen {
        /// The system's answer.
        errno: i32,
    },
    /// The driver's interface is not 1.14 or a later 1.x.
    #[error(
        "the driver's interface is {major}.{minor}, not 1.{OLDEST_MINOR_VERSION} or later; \
         use Linux 6.5 or later"
    )]
    OldDriver {
        /// The interface's major version.
        major: u32,
        /// Its minor version.
        minor: u32,
    },
    /// The host's pages are not the 4 KiB that the GPU back end lays its buffers out for.
    #[error("the kernel's pages are {} KiB, and GPUs need pages of 4 KiB; boot a kernel that \
        has those", .bytes / 1024)]
    PageSize {
        /// Their size.
        bytes: usize,
    },
    /// The process's addresses are higher than a GPU can translate.
    #[error(
        "the process has addresses above {limit:#x}, which a GPU cannot reach; boot a kernel \
         with 47 bits of virtual address or fewer"
    )]
    AddressSpace {
        /// The highest that it can.
        limit: u64,
    },
    /// The driver lists no GPU.
    #[error("the driver lists no GPU; {READ_LOG}")]
    NoGpu,
    /// A file of the driver's topology cannot be read.
    #[error(
        "cannot read node {node} of /sys/devices/virtual/kfd/kfd/topology (errno {errno}); \
         mount /sys and, {PASS_DEVICES}"
    )]
    Topology {
        /// The node that the file describes.
        node: u32,
        /// The system's answer.
        errno: i32,
    },
    /// A node's chip, or its description, is not one that is supported.
    #[error("node {node} is gfx{}{:x}{:x}, which is not supported; use a gfx9 to gfx12 GPU, \
        or report this one with the node's `properties` file",
        .version / 10000, .version / 100 % 100, .version % 100)]
    UnknownChip {
        /// The node.
        node: u32,
        /// Its `gfx_target_version`.
        version: u32,
    },
    /// A GPU's render node cannot be opened.
    #[error("cannot open /dev/dri/renderD{minor} (errno {errno}); {}",
        if *.errno == errno::EACCES { JOIN_GROUP } else { PASS_DEVICES })]
    RenderNode {
        /// `N` in `/dev/dri/renderDN`.
        minor: u32,
        /// The system's answer.
        errno: i32,
    },
    /// `ROCR_VISIBLE_DEVICES` leaves GPUs out.
    #[error("ROCR_VISIBLE_DEVICES hides {count} of the GPUs; unset it to use them")]
    Hidden {
        /// How many.
        count: u32,
    },
    /// Another runtime in this process owns a GPU.
    #[error("another runtime in this process owns the GPU; do not load ROCm beside aqlite")]
    Claimed,
    /// There are more than [`MAX_GPUS`].
    #[error("there are more than {MAX_GPUS} GPUs; let the process open only those it needs")]
    TooManyGpus,
    /// The runtime could not set the GPUs up.
    #[error("cannot set the GPUs up: {0}; {READ_LOG}")]
    Failed(Error),
    /// The driver refused a call.
    #[error("{0}; {READ_LOG}")]
    Refused(#[from] Refusal),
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
