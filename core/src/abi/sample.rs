//! PC samples, and the block through which a trap handler hands them over.

use crate::atomic::{AtomicU32, AtomicU64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// `perf_sample_hosttrap_v1_t` and `perf_sample_snapshot_v1_t`. The two differ only in
/// [`snapshot`](Sample::snapshot), which a host-trap sample leaves at zero.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Sample {
    /// The address of the instruction that was about to run.
    pub pc: u64,
    /// The active lanes.
    pub exec_mask: u64,
    /// The workgroup's id along each axis.
    pub workgroup: [u32; 3],
    /// The wave's number in its workgroup in bits 0-5, and the chiplet above them.
    pub wave: u32,
    /// Where the wave ran: a GPU's `HW_ID` register, or the number of a CPU agent's thread.
    pub hardware_id: u32,
    /// A stochastic sample's three words on why the wave did or did not issue.
    pub snapshot: [u32; 3],
    /// When the sample was taken, on the agent's clock.
    pub timestamp: u64,
    /// The dispatch: see [`Sample::correlation_of`].
    pub correlation: u64,
}

assert_layout!(Sample, 64, pc @ 0, exec_mask @ 8, workgroup @ 16, wave @ 28, hardware_id @ 32,
    snapshot @ 36, timestamp @ 48, correlation @ 56);

impl Sample {
    /// How a sample names a dispatch: its queue's doorbell id above its place in the ring.
    pub const fn correlation_of(doorbell_id: u32, packet_id: u64, ring_size: u32) -> u64 {
        (doorbell_id as u64) << 32 | packet_id & ring_size.wrapping_sub(1) as u64
    }
}

/// The head of a sample buffer. The trap handler expects both halves' samples right behind it.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct SampleBlock {
    /// The half being filled in bit 63, and below it the tickets taken for that half.
    pub(crate) tickets: AtomicU64,
    pub(crate) capacity: AtomicU32,
    reserved: AtomicU32,
    pub(crate) halves: [Half; 2],
}

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Half {
    pub written: AtomicU32,
    /// The device that finds this in `written` stores 0 to `signal`.
    pub watermark: AtomicU32,
    pub signal: AtomicU64,
}

assert_layout!(SampleBlock, 64, tickets @ 0, capacity @ 8, reserved @ 12, halves @ 16);
assert_layout!(Half, 16, written @ 0, watermark @ 4, signal @ 8);

impl SampleBlock {
    /// The head of an empty buffer. Zeroed memory is the same.
    pub const fn new() -> Self {
        Self {
            tickets: AtomicU64::new(0),
            capacity: AtomicU32::new(0),
            reserved: AtomicU32::new(0),
            halves: [const {
                Half {
                    written: AtomicU32::new(0),
                    watermark: AtomicU32::new(0),
                    signal: AtomicU64::new(0),
                }
            }; 2],
        }
    }
}

impl Default for SampleBlock {
    fn default() -> Self {
        Self::new()
    }
}
