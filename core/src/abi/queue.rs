//! `hsa_queue_t` and `amd_queue_t`. C and devices write to both, so every field is atomic.

use crate::atomic::{AtomicU32, AtomicU64};
use zerocopy::TryFromBytes;

/// `hsa_queue_type_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
pub enum QueueType {
    /// Any number of producers.
    #[default]
    Multi = 0,
    /// One producer, whose doorbell values rise.
    Single = 1,
    /// Any number of producers, and cooperative launches.
    Cooperative = 2,
}

bitflags::bitflags! {
    /// `hsa_queue_feature_t`: which dispatch packets a queue's consumer takes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct QueueFeatures: u32 {
        /// Kernel dispatches.
        const KERNEL_DISPATCH = 1;
        /// Agent dispatches.
        const AGENT_DISPATCH = 2;
    }

    /// `amd_queue_properties_t`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct QueueProperties: u32 {
        /// A trap handler is installed.
        const TRAP_HANDLER = 1;
        /// Pointers have 64 bits.
        const POINTERS_64 = 1 << 1;
        /// The trap handler gets its debug registers.
        const DEBUG_SGPRS = 1 << 2;
        /// Completion signals get timestamps.
        const PROFILING = 1 << 3;
        /// Scratch memory is given back after one dispatch.
        const USE_SCRATCH_ONCE = 1 << 4;
    }
}

/// `hsa_queue_t`: what a producer needs to know about a queue.
#[derive(Debug)]
#[repr(C)]
pub struct HsaQueue {
    /// A [`QueueType`] by number.
    pub queue_type: AtomicU32,
    /// The bits of the queue's [`QueueFeatures`].
    pub features: AtomicU32,
    /// The ring's address.
    pub base_address: AtomicU64,
    /// The handle of the doorbell signal.
    pub doorbell_signal: AtomicU64,
    /// The ring's size in packets, a power of two.
    pub size: AtomicU32,
    reserved1: AtomicU32,
    /// Unique among the process's queues.
    pub id: AtomicU64,
}

assert_layout!(HsaQueue, 40, queue_type @ 0, features @ 4, base_address @ 8, doorbell_signal @ 16,
    size @ 24, reserved1 @ 28, id @ 32);

/// `amd_queue_t`: an [`HsaQueue`], the ring's indices, and what AMD's firmware reads.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct AmdQueue {
    /// The part that HSA defines.
    pub hsa: HsaQueue,
    /// What the firmware can do, and what software opts in to.
    pub caps: AtomicU32,
    reserved1: [AtomicU32; 3],
    /// The id of the next packet to reserve.
    pub write_index: AtomicU64,
    /// The upper half of the group-memory aperture's base.
    pub group_aperture_hi: AtomicU32,
    /// The upper half of the private-memory aperture's base.
    pub private_aperture_hi: AtomicU32,
    /// Compute units, less one.
    pub max_cu_id: AtomicU32,
    /// Waves for each compute unit, less one.
    pub max_wave_id: AtomicU32,
    legacy_doorbell_index: AtomicU64,
    legacy_doorbell_lock: AtomicU32,
    reserved2: [AtomicU32; 9],
    /// The id of the next packet to fetch. It frees slots; it does not report completion.
    pub read_index: AtomicU64,
    read_index_offset: AtomicU32,
    /// The scratch ring's size register.
    pub compute_tmpring_size: AtomicU32,
    /// The scratch buffer's descriptor.
    pub scratch_descriptor: [AtomicU32; 4],
    /// The scratch buffer's address.
    pub scratch_address: AtomicU64,
    /// The scratch buffer's size in bytes.
    pub scratch_bytes: AtomicU64,
    /// Scratch bytes for each lane of a 64-lane wave.
    pub scratch_lane_bytes: AtomicU32,
    /// The bits of the queue's [`QueueProperties`].
    pub properties: AtomicU32,
    /// The last packet that may use the main scratch buffer.
    pub scratch_last_index: AtomicU64,
    /// The handle of the signal in which firmware stores requests and errors.
    pub inactive_signal: AtomicU64,
    /// The last packet that may use the alternate scratch buffer.
    pub alt_scratch_last_index: AtomicU64,
    alt_scratch: [AtomicU32; 12],
}

assert_layout!(AmdQueue, 256, hsa @ 0, caps @ 40, reserved1 @ 44, write_index @ 56,
    group_aperture_hi @ 64, private_aperture_hi @ 68, max_cu_id @ 72, max_wave_id @ 76,
    legacy_doorbell_index @ 80, legacy_doorbell_lock @ 88, reserved2 @ 92, read_index @ 128,
    read_index_offset @ 136, compute_tmpring_size @ 140, scratch_descriptor @ 144,
    scratch_address @ 160, scratch_bytes @ 168, scratch_lane_bytes @ 176, properties @ 180,
    scratch_last_index @ 184, inactive_signal @ 192, alt_scratch_last_index @ 200,
    alt_scratch @ 208);
static_assertions::const_assert_eq!(align_of::<AmdQueue>(), 64);

impl AmdQueue {
    /// A block of zeros, which a static keeps in `.bss`.
    #[allow(unsafe_code)]
    pub const fn zeroed() -> Self {
        // SAFETY: every field is an atomic integer, for which zero is valid.
        unsafe { core::mem::zeroed() }
    }

    /// Fills in the fields that are the same for every queue.
    pub(crate) fn set_fixed_fields(&self) {
        use crate::atomic::Ordering::Relaxed;
        self.read_index_offset.store(core::mem::offset_of!(Self, read_index) as u32, Relaxed);
        if cfg!(target_pointer_width = "64") {
            self.properties.fetch_or(QueueProperties::POINTERS_64.bits(), Relaxed);
        }
    }
}
