//! A checked kernel dispatch, and the arithmetic of its workgroups.

use super::Rules;
use crate::abi::{Grid, KernelDispatch};
use crate::{Error, Result};
use core::num::NonZeroU32;
use core::ops::Range;

/// A kernel dispatch whose shape is known to be valid.
#[derive(Clone, Copy, Debug)]
pub struct Dispatch {
    packet: KernelDispatch,
    id: u64,
    groups: [NonZeroU32; 3],
    group_count: u64,
    started: Option<u64>,
}

/// Says that a packet is a well-formed kernel dispatch.
#[derive(Clone, Copy, Debug)]
pub struct Checked {
    groups: [NonZeroU32; 3],
    group_count: u64,
}

/// One workgroup's place in its grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Bounds {
    /// The workgroup's id along each axis.
    pub id: [u32; 3],
    /// The grid position of its first work-item.
    pub start: [u32; 3],
    /// Its work-items along each axis: fewer than a full workgroup's at the grid's far edges.
    pub size: [u32; 3],
}

impl Bounds {
    /// The work-items' grid positions along x.
    #[inline]
    pub fn x(&self) -> Range<usize> {
        span(self.start[0], self.size[0])
    }

    /// The work-items' grid positions along y.
    #[inline]
    pub fn y(&self) -> Range<usize> {
        span(self.start[1], self.size[1])
    }

    /// The work-items' grid positions along z.
    #[inline]
    pub fn z(&self) -> Range<usize> {
        span(self.start[2], self.size[2])
    }
}

#[inline]
fn span(start: u32, size: u32) -> Range<usize> {
    start as usize..start.saturating_add(size) as usize
}

#[inline(always)]
fn groups_along(grid: &Grid, axis: usize) -> Result<NonZeroU32> {
    let (size, workgroup) = (grid.size[axis], u32::from(grid.workgroup[axis]));
    if axis > 0 && axis >= usize::from(grid.dimensions) && size <= 1 {
        // An axis that is not in use means nothing, and programs leave its fields at 0 or 1.
        Ok(NonZeroU32::MIN)
    } else if size == 0 || (axis > 0 && axis >= usize::from(grid.dimensions)) {
        Err(Error::InvalidGrid)
    } else if workgroup == 0 {
        Err(Error::InvalidWorkgroup)
    } else if size > workgroup {
        Ok(NonZeroU32::MIN.saturating_add((size - 1) / workgroup))
    } else {
        Ok(NonZeroU32::MIN)
    }
}

impl Checked {
    /// What every well-formed dispatch of a single workgroup gives.
    pub const ONE_WORKGROUP: Self = Self { groups: [NonZeroU32::MIN; 3], group_count: 1 };

    #[inline(always)]
    pub(super) fn of_kernel(packet: &KernelDispatch, rules: &Rules) -> Result<Self> {
        let grid = packet.grid();
        let mut groups = [groups_along(&grid, 0)?, NonZeroU32::MIN, NonZeroU32::MIN];
        let mut group_count = u64::from(groups[0].get());
        let mut work_items = u64::from(grid.workgroup[0]);
        // Most grids have one dimension, and then the other two need no arithmetic.
        if grid.size[1] != 1
            || grid.size[2] != 1
            || grid.workgroup[1] != 1
            || grid.workgroup[2] != 1
        {
            (groups[1], groups[2]) = (groups_along(&grid, 1)?, groups_along(&grid, 2)?);
            group_count = (group_count * u64::from(groups[1].get()))
                .checked_mul(groups[2].get().into())
                // An agent may count one past the last workgroup.
                .filter(|&count| count < u64::MAX)
                .ok_or(Error::InvalidGrid)?;
            for axis in 1..usize::from(grid.dimensions).min(3) {
                work_items *= u64::from(grid.workgroup[axis]);
            }
        }
        if grid.dimensions == 0 {
            Err(Error::InvalidGrid)
        } else if work_items > rules.max_workgroup_size {
            Err(Error::InvalidWorkgroup)
        } else if packet.group_segment_size > rules.max_group_bytes {
            Err(Error::GroupMemoryTooLarge)
        } else {
            Ok(Self { groups, group_count })
        }
    }

    /// Apart from the check, since moving a whole dispatch out of a `Result` is a misaligned copy.
    #[inline(always)]
    pub(super) fn dispatch(
        self,
        packet: &KernelDispatch,
        id: u64,
        started: Option<u64>,
    ) -> Dispatch {
        Dispatch {
            packet: *packet,
            id,
            groups: self.groups,
            group_count: self.group_count,
            started,
        }
    }
}

impl Dispatch {
    /// Checks the packet with id `id` against `rules`.
    ///
    /// # Errors
    /// [`Error::InvalidGrid`] if the grid is empty or does not match its dimension count,
    /// [`Error::InvalidWorkgroup`] if a workgroup is empty or too large, and
    /// [`Error::GroupMemoryTooLarge`].
    #[inline(always)]
    pub fn new(packet: &KernelDispatch, id: u64, rules: &Rules) -> Result<Self> {
        Ok(Checked::of_kernel(packet, rules)?.dispatch(packet, id, None))
    }

    /// The packet.
    #[inline]
    pub fn packet(&self) -> &KernelDispatch {
        &self.packet
    }

    /// The packet's id in its queue.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The start time, if the dispatch is to be timed.
    #[inline]
    pub fn started(&self) -> Option<u64> {
        self.started
    }

    /// Workgroups along each axis.
    #[inline]
    pub fn groups(&self) -> [u32; 3] {
        self.groups.map(NonZeroU32::get)
    }

    /// Workgroups in all. At least 1.
    #[inline]
    pub fn group_count(&self) -> u64 {
        self.group_count
    }

    /// Every workgroup, x fastest.
    pub fn workgroups(&self) -> impl Iterator<Item = Bounds> {
        self.workgroups_in(0..self.group_count())
    }

    /// The workgroups at these positions of [`Dispatch::workgroups`].
    #[inline]
    pub fn workgroups_in(&self, positions: Range<u64>) -> impl Iterator<Item = Bounds> {
        let [across, down, _] = self.groups.map(core::num::NonZeroU64::from);
        let mut id: [u32; 3] = if positions.start < across.get() {
            [positions.start as u32, 0, 0]
        } else {
            let row = positions.start / across;
            [(positions.start % across) as u32, (row % down) as u32, (row / down) as u32]
        };
        (positions.start..positions.end.min(self.group_count())).map(move |_| {
            let bounds = self.bounds(id);
            id[0] += 1;
            if id[0] == self.groups[0].get() {
                id = [0, id[1] + 1, id[2]];
                if id[1] == self.groups[1].get() {
                    id = [0, 0, id[2] + 1];
                }
            }
            bounds
        })
    }

    #[inline]
    fn bounds(&self, id: [u32; 3]) -> Bounds {
        let full = self.packet.workgroup_size.map(u32::from);
        let start: [u32; 3] = core::array::from_fn(|axis| id[axis] * full[axis]);
        let size = core::array::from_fn(|axis| {
            full[axis].min(self.packet.grid_size[axis] - start[axis]).max(1)
        });
        Bounds { id, start, size }
    }
}
