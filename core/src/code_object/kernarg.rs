//! Hidden kernel arguments, which the runtime must write behind the explicit ones.
//!
//! From v5 on a kernel reads its own launch geometry there, so leaving them zero gives wrong
//! results without any error.

use super::{Argument, KernelMetadata, write_at};
use crate::abi::Grid;
use crate::{Error, Result};

/// Each hidden argument's `.value_kind` after `hidden_`, and its size, in the order of
/// [`HiddenArguments::values`].
const KINDS: [(&[u8], u8); 23] = [
    (b"printf_buffer", 8),
    (b"hostcall_buffer", 8),
    (b"block_count_x", 4),
    (b"block_count_y", 4),
    (b"block_count_z", 4),
    (b"group_size_x", 2),
    (b"group_size_y", 2),
    (b"group_size_z", 2),
    (b"remainder_x", 2),
    (b"remainder_y", 2),
    (b"remainder_z", 2),
    (b"global_offset_x", 8),
    (b"global_offset_y", 8),
    (b"global_offset_z", 8),
    (b"grid_dims", 2),
    (b"multigrid_sync_arg", 8),
    (b"heap_v1", 8),
    (b"default_queue", 8),
    (b"completion_action", 8),
    (b"dynamic_lds_size", 4),
    (b"private_base", 4),
    (b"shared_base", 4),
    (b"queue_ptr", 8),
];
const PRINTF_BUFFER: usize = 0;
const HOSTCALL_BUFFER: usize = 1;
const ABSENT: u32 = u32::MAX;
const MINIMUM_ALIGN: u32 = 16;

/// The hidden values that do not follow from the grid. Addresses are the device's; 0 means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HiddenArguments {
    /// What OpenCL adds to each global id.
    pub global_offset: [u64; 3],
    /// A buffer prepared by [`printf::reset`](super::printf::reset).
    pub printf_buffer: u64,
    /// A [`hostcall::Buffer`](super::hostcall::Buffer).
    pub hostcall_buffer: u64,
    /// The state of a cooperative launch.
    pub multigrid_sync: u64,
    /// The heap of the device library's `malloc`.
    pub heap: u64,
    /// OpenCL's default device queue.
    pub default_queue: u64,
    /// The parent's record for device-side enqueue.
    pub completion_action: u64,
    /// Bytes of group memory beyond the kernel's fixed amount.
    pub dynamic_group_size: u32,
    /// The upper half of the private aperture's address.
    pub private_base: u32,
    /// The upper half of the group aperture's address.
    pub shared_base: u32,
    /// The `amd_queue_t` that the dispatch goes through.
    pub queue: u64,
}

impl HiddenArguments {
    #[rustfmt::skip]
    fn values(&self, grid: Grid) -> [u64; KINDS.len()] {
        let [x, y, z] = grid.size.map(u64::from);
        let [width, height, depth] = grid.workgroup.map(u64::from);
        let [offset_x, offset_y, offset_z] = self.global_offset;
        [
            self.printf_buffer, self.hostcall_buffer,
            // A partial last workgroup is not counted: it is the remainder.
            x / width, y / height, z / depth,
            width, height, depth,
            x % width, y % height, z % depth,
            offset_x, offset_y, offset_z,
            grid.dimensions.into(),
            self.multigrid_sync, self.heap, self.default_queue, self.completion_action,
            self.dynamic_group_size.into(), self.private_base.into(), self.shared_base.into(),
            self.queue,
        ]
    }
}

/// What a kernel's arguments add up to, gathered while its metadata is read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Places {
    offsets: [u32; KINDS.len()],
    hidden_start: Option<u32>,
    /// Where the last explicit argument ends. A hidden one of the wrong size makes it too large.
    end: u64,
    /// Where in [`KINDS`] the next hidden argument is looked for first.
    next_kind: usize,
}

impl Default for Places {
    fn default() -> Self {
        Self { offsets: [ABSENT; _], hidden_start: None, end: 0, next_kind: 0 }
    }
}

impl Places {
    pub(super) fn note(&mut self, argument: &Argument<'_>) {
        let Some(kind) = argument.kind.strip_prefix(b"hidden_") else {
            self.end = self.end.max(u64::from(argument.offset) + u64::from(argument.size));
            return;
        };
        self.hidden_start = Some(argument.offset.min(self.hidden_start.unwrap_or(u32::MAX)));
        // The last letter tells most kinds of one length apart, without a call of `memcmp`.
        let is_it = |known: &(&[u8], u8)| known.0.last() == kind.last() && known.0 == kind;
        let expected = KINDS.get(self.next_kind).is_some_and(is_it).then_some(self.next_kind);
        if let Some(index) = expected.or_else(|| KINDS.iter().position(is_it)) {
            self.next_kind = index + 1;
            self.offsets[index] = argument.offset;
            if argument.size != u32::from(KINDS[index].1) {
                self.end = u64::MAX;
            }
        }
    }
}

/// Where a kernel's hidden arguments go and which grids it accepts, digested from its metadata
/// once so that a launch parses nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernargLayout {
    offsets: [u32; KINDS.len()],
    explicit_size: u32,
    size: u32,
    align: u32,
    max_workgroup_size: u32,
    required_workgroup_size: [u32; 3],
    max_workgroups: [u32; 3],
    uniform_workgroups: bool,
}

impl KernargLayout {
    /// The layout that a kernel's metadata describes.
    ///
    /// # Errors
    /// [`Error::MalformedMetadata`] if an explicit argument lies outside the segment, or a hidden
    /// one has the wrong size or lies among the explicit ones.
    pub fn new(kernel: &KernelMetadata<'_>) -> Result<Self> {
        let Places { mut offsets, hidden_start, end, .. } = kernel.list.places;
        if end > kernel.kernarg_size.into()
            || hidden_start.is_some_and(|start| u64::from(start) < end)
        {
            return Err(Error::MalformedMetadata);
        }
        // LLVM lists every hidden argument, even if a front end has asked for room for only some.
        for (offset, (_, size)) in offsets.iter_mut().zip(&KINDS) {
            if u64::from(*offset) + u64::from(*size) > kernel.kernarg_size.into() {
                *offset = ABSENT;
            }
        }
        Ok(Self {
            offsets,
            explicit_size: hidden_start.map_or(kernel.kernarg_size, |_| end as u32),
            size: kernel.kernarg_size,
            align: kernel.kernarg_align.max(MINIMUM_ALIGN),
            max_workgroup_size: kernel.max_workgroup_size,
            required_workgroup_size: kernel.required_workgroup_size,
            max_workgroups: kernel.max_workgroups,
            uniform_workgroups: kernel.uniform_workgroups,
        })
    }

    /// Bytes of arguments, hidden ones included.
    pub const fn size(&self) -> u32 {
        self.size
    }

    /// Bytes at the start of the segment that the caller fills.
    pub const fn explicit_size(&self) -> u32 {
        self.explicit_size
    }

    /// The alignment that the segment needs: at least 16.
    pub const fn align(&self) -> u32 {
        self.align
    }

    /// Whether the kernel takes a printf buffer.
    pub const fn takes_printf_buffer(&self) -> bool {
        self.offsets[PRINTF_BUFFER] != ABSENT
    }

    /// Whether the kernel takes a hostcall buffer.
    pub const fn takes_hostcall_buffer(&self) -> bool {
        self.offsets[HOSTCALL_BUFFER] != ABSENT
    }

    /// Writes everything behind the explicit arguments, which it leaves alone.
    ///
    /// # Errors
    /// Nothing is written if the kernel was not compiled for this grid ([`Error::InvalidGrid`],
    /// [`Error::InvalidWorkgroup`]) or `kernarg` is too short ([`Error::InvalidArgument`]).
    pub fn write_hidden(
        &self,
        kernarg: &mut [u8],
        grid: Grid,
        hidden: &HiddenArguments,
    ) -> Result<()> {
        self.check(grid)?;
        kernarg
            .get_mut(self.explicit_size as usize..self.size as usize)
            .ok_or(Error::InvalidArgument)?
            .fill(0);
        for ((&offset, (_, size)), value) in
            self.offsets.iter().zip(&KINDS).zip(hidden.values(grid))
        {
            if offset != ABSENT {
                write_at(kernarg, offset.into(), &value.to_le_bytes()[..usize::from(*size)])
                    .ok_or(Error::InvalidArgument)?;
            }
        }
        Ok(())
    }

    /// Refuses a grid that the kernel was not compiled for.
    ///
    /// # Errors
    /// [`Error::InvalidWorkgroup`] or [`Error::InvalidGrid`], for whichever does not suit.
    pub fn check(&self, grid: Grid) -> Result<()> {
        let workgroup = grid.workgroup.map(u32::from);
        let items: u64 = workgroup.into_iter().map(u64::from).product();
        if items == 0
            || (self.max_workgroup_size != 0 && items > self.max_workgroup_size.into())
            || ![[0; 3], workgroup].contains(&self.required_workgroup_size)
        {
            return Err(Error::InvalidWorkgroup);
        }
        let is_bad_axis = |axis: usize| {
            let most_items = u64::from(self.max_workgroups[axis]) * u64::from(workgroup[axis]);
            grid.size[axis] == 0
                || (most_items != 0 && u64::from(grid.size[axis]) > most_items)
                || (axis >= grid.dimensions.into() && (grid.size[axis], workgroup[axis]) != (1, 1))
                || (self.uniform_workgroups && !grid.size[axis].is_multiple_of(workgroup[axis]))
        };
        if !(1..=3).contains(&grid.dimensions) || (0..3).any(is_bad_axis) {
            return Err(Error::InvalidGrid);
        }
        Ok(())
    }
}
