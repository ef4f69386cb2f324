//! Memory for tables, rings and allocations: where it comes from, and who has it.

mod allocations;
mod arena;
mod buffers;
mod growable_array;
mod locks;
mod ranges;
mod region;

pub(crate) use super::os::PageAligned;
pub use super::os::{Memory, PAGE};
pub use allocations::FreeCallback;
pub(crate) use allocations::{Allocations, Found, Record, Sharing};
pub use arena::{Arena, StaticArena};
#[cfg(any(feature = "kfd", feature = "cpu-agent"))]
pub(crate) use buffers::Buffer;
pub use buffers::{AllocationFlags, PoolKind};
pub(crate) use buffers::{Class, Source};
pub(crate) use growable_array::GrowableArray;
pub(crate) use locks::Pin;
#[cfg(feature = "kfd")]
pub(crate) use ranges::Id;
#[cfg(feature = "code-object")]
pub(crate) use ranges::RangeMap;
pub(crate) use region::Mapping;
#[cfg(feature = "stream")]
pub(crate) use region::MemoryRef;

/// Whether anything translates or protects memory by pages.
pub(crate) const HAS_MMU: bool = PAGE >= 4096;
