//! Kernel and agent dispatch packets.

use super::{Header, PacketType, SignalHandle};
use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Names a kernel to its agent: a descriptor's address on a GPU, a registration on the CPU agent.
#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct KernelObject(pub u64);

impl fmt::Debug for KernelObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// The shape of a dispatch. Both sizes count work-items; the last workgroup along each axis is
/// partial when the workgroup size does not divide the grid size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    /// 1, 2 or 3. Sizes along the unused axes are 1.
    pub dimensions: u16,
    /// Work-items in the grid.
    pub size: [u32; 3],
    /// Work-items in a full workgroup.
    pub workgroup: [u16; 3],
}

impl Grid {
    /// One workgroup of one work-item.
    pub const SINGLE: Self = Self::new_1d(1, 1);

    /// A grid of `size` work-items in a row, in workgroups of `workgroup` work-items.
    pub const fn new_1d(size: u32, workgroup: u16) -> Self {
        Self { dimensions: 1, size: [size, 1, 1], workgroup: [workgroup, 1, 1] }
    }

    /// A two-dimensional grid, from its size and a workgroup's, both in work-items.
    pub const fn new_2d([x, y]: [u32; 2], [width, height]: [u16; 2]) -> Self {
        Self { dimensions: 2, size: [x, y, 1], workgroup: [width, height, 1] }
    }

    /// A three-dimensional grid, from its size and a workgroup's, both in work-items.
    pub const fn new_3d(size: [u32; 3], workgroup: [u16; 3]) -> Self {
        Self { dimensions: 3, size, workgroup }
    }
}

/// `hsa_kernel_dispatch_packet_t`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct KernelDispatch {
    /// Type, barrier bit and fence scopes.
    pub header: Header,
    /// Bits 0-1 hold the number of dimensions.
    pub setup: u16,
    /// Work-items in a full workgroup.
    pub workgroup_size: [u16; 3],
    /// Reserved, and must be 0.
    pub reserved0: u16,
    /// Work-items (not workgroups) in the grid.
    pub grid_size: [u32; 3],
    /// Private bytes for each work-item.
    pub private_segment_size: u32,
    /// Group bytes for each workgroup.
    pub group_segment_size: u32,
    /// The kernel to run.
    pub kernel_object: KernelObject,
    /// The address of the arguments, which must stay untouched until the dispatch completes.
    pub kernarg_address: u64,
    /// Ignored by agents. Profilers keep a correlation id here.
    pub reserved2: u64,
    /// The signal from which the agent subtracts 1 on completion, or none.
    pub completion_signal: SignalHandle,
}

assert_layout!(KernelDispatch, 64, header @ 0, setup @ 2, workgroup_size @ 4, reserved0 @ 10,
    grid_size @ 12, private_segment_size @ 24, group_segment_size @ 28, kernel_object @ 32,
    kernarg_address @ 40, reserved2 @ 48, completion_signal @ 56);

impl KernelDispatch {
    /// Runs `kernel` over `grid`.
    pub const fn new(kernel: KernelObject, grid: Grid) -> Self {
        Self {
            header: Header::new(PacketType::KernelDispatch),
            setup: grid.dimensions,
            workgroup_size: grid.workgroup,
            reserved0: 0,
            grid_size: grid.size,
            private_segment_size: 0,
            group_segment_size: 0,
            kernel_object: kernel,
            kernarg_address: 0,
            reserved2: 0,
            completion_signal: SignalHandle::NONE,
        }
    }

    /// Points the kernel at its arguments.
    #[must_use]
    pub fn arguments<T>(mut self, arguments: *const T) -> Self {
        self.kernarg_address = arguments.expose_provenance() as u64;
        self
    }

    /// Sets the bytes of group memory for each workgroup. Default: 0.
    #[must_use]
    pub const fn group_memory(mut self, bytes: u32) -> Self {
        self.group_segment_size = bytes;
        self
    }

    /// Sets the bytes of private memory for each work-item. Default: 0.
    #[must_use]
    pub const fn private_memory(mut self, bytes: u32) -> Self {
        self.private_segment_size = bytes;
        self
    }

    /// The shape, as written: it is not checked.
    pub const fn grid(&self) -> Grid {
        Grid { dimensions: self.setup & 0b11, size: self.grid_size, workgroup: self.workgroup_size }
    }
}

impl fmt::Debug for KernelDispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelDispatch")
            .field("header", &self.header)
            .field("kernel", &self.kernel_object)
            .field("grid", &self.grid())
            .field("group_bytes", &self.group_segment_size)
            .field("private_bytes", &self.private_segment_size)
            .field("arguments", &format_args!("{:#x}", self.kernarg_address))
            .field("completion", &self.completion_signal)
            .finish()
    }
}

/// `hsa_agent_dispatch_packet_t`: a call to one of an agent's own functions.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct AgentDispatch {
    /// Type, barrier bit and fence scopes.
    pub header: Header,
    /// Which function; the agent defines the numbers.
    pub function: u16,
    /// Reserved, and must be 0.
    pub reserved0: u32,
    /// Where the function stores its result.
    pub return_address: u64,
    /// The function's arguments.
    pub arguments: [u64; 4],
    /// Reserved, and must be 0.
    pub reserved2: u64,
    /// The signal from which the agent subtracts 1 on completion, or none.
    pub completion_signal: SignalHandle,
}

assert_layout!(AgentDispatch, 64, header @ 0, function @ 2, reserved0 @ 4, return_address @ 8,
    arguments @ 16, reserved2 @ 48, completion_signal @ 56);

impl AgentDispatch {
    /// Calls `function` with `arguments`.
    pub const fn new(function: u16, arguments: [u64; 4]) -> Self {
        Self {
            header: Header::new(PacketType::AgentDispatch),
            function,
            reserved0: 0,
            return_address: 0,
            arguments,
            reserved2: 0,
            completion_signal: SignalHandle::NONE,
        }
    }

    /// Names the place for the result.
    #[must_use]
    pub fn returning<T>(mut self, result: *mut T) -> Self {
        self.return_address = result.expose_provenance() as u64;
        self
    }
}

impl fmt::Debug for AgentDispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentDispatch")
            .field("header", &self.header)
            .field("function", &self.function)
            .field("arguments", &self.arguments)
            .field("result", &format_args!("{:#x}", self.return_address))
            .field("completion", &self.completion_signal)
            .finish()
    }
}
