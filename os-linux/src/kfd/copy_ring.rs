//! One SDMA queue: a ring of bytes with no valid bit, so one writer at a time.

use super::allocation::{Allocation, flags};
use super::discovery::GpuInfo;
use super::driver::SpaceId;
use super::driver_queue::DriverQueue;
use super::uapi::{self, CreateQueue};
use aqlite_core::amdgpu::{PAGE_BYTES, SdmaEncoder};
use aqlite_core::{Doorbell, Result};
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicU64, Ordering::*};

const RING_BYTES: usize = CopyRing::BYTES;
/// The two counts of bytes, which only grow, have a cache line each.
const WRITTEN_OFFSET: usize = 0;
const READ_OFFSET: usize = 64;
const PROGRESS_OFFSET: usize = 128;

pub(super) struct CopyRing {
    queue: Option<DriverQueue>,
    space: SpaceId,
    queue_type: u32,
    /// Both are freed only once the driver has let go of the queue.
    ring: ManuallyDrop<Allocation>,
    counts: ManuallyDrop<Allocation>,
    is_stuck: bool,
    min_submission: u64,
    /// The count of bytes written, of which the engine may not yet have been told.
    written: u64,
}

impl CopyRing {
    pub const BYTES: usize = 1 << 20;

    /// A queue of one of the `KFD_IOC_QUEUE_TYPE_SDMA` kinds.
    pub fn new(gpu: &GpuInfo, queue_type: u32) -> Result<Self> {
        let ring = Allocation::new(gpu.space, RING_BYTES, flags::CONTROL)?;
        let counts = Allocation::new(gpu.space, PAGE_BYTES, flags::CONTROL)?;
        let mut ring = Self {
            queue: None,
            space: gpu.space,
            queue_type,
            ring: ManuallyDrop::new(ring),
            counts: ManuallyDrop::new(counts),
            is_stuck: false,
            min_submission: SdmaEncoder::min_submission_bytes(gpu.node.chip) as u64,
            written: 0,
        };
        ring.start().map(|()| ring)
    }

    fn start(&mut self) -> Result<()> {
        let request = CreateQueue {
            write_pointer_address: self.counts.address() + WRITTEN_OFFSET as u64,
            read_pointer_address: self.counts.address() + READ_OFFSET as u64,
            queue_type: self.queue_type,
            queue_priority: uapi::KFD_MAX_QUEUE_PRIORITY,
            ..Default::default()
        };
        // SAFETY: the buffers are mapped, and are dropped after the queue.
        self.queue = Some(unsafe { DriverQueue::create(self.space, &self.ring, request) }?);
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.queue.is_some()
    }

    /// Destroys the queue. Returns whether the driver has let go of it.
    pub fn stop(&mut self) -> bool {
        self.is_stuck |= self.queue.take().is_some_and(|mut queue| !queue.destroy());
        !self.is_stuck
    }

    /// After [`Self::stop`]: starts a new queue on what was written from byte `first` on. Counts
    /// of bytes are then less by `first`.
    pub fn restart(&mut self, first: u64, progress: u32) -> Result<()> {
        // SAFETY: the ring has this size, and no engine reads it.
        let words = unsafe { &mut *self.ring.as_ptr::<[u32; RING_BYTES / 4]>() };
        let (before, after) = words.split_at_mut(first as usize % RING_BYTES / 4);
        before.reverse();
        after.reverse();
        words.reverse();
        self.written -= first;
        // Relaxed: creating the queue publishes these.
        for (offset, value) in [(WRITTEN_OFFSET, 0), (READ_OFFSET, 0), (PROGRESS_OFFSET, progress)]
        {
            self.count(offset).store(value.into(), Relaxed);
        }
        self.start()?;
        self.submit();
        Ok(())
    }

    /// The address of a word in which packets can note how far the engine has come.
    pub fn progress_address(&self) -> u64 {
        self.counts.address() + PROGRESS_OFFSET as u64
    }

    pub fn progress(&self) -> u32 {
        // Acquire: the engine has finished all that came before the store.
        self.count(PROGRESS_OFFSET).load(Acquire) as u32
    }

    /// How many bytes have been pushed.
    pub fn written(&self) -> u64 {
        self.written
    }

    fn count(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is aligned and within the page, which lives as long as `self`.
        unsafe { &*self.counts.as_ptr::<AtomicU64>().byte_add(offset) }
    }

    /// Whether this many packets can be pushed without waiting.
    #[cfg(feature = "stream")]
    pub fn has_room_for(&self, packets: u64) -> bool {
        const LONGEST_PACKET: u64 = 32;
        // Relaxed: `try_push` looks again.
        let used = self.written - self.count(READ_OFFSET).load(Relaxed);
        let wanted = packets.saturating_mul(LONGEST_PACKET).saturating_add(self.min_submission);
        used.saturating_add(wanted) < RING_BYTES as u64
    }

    /// Appends a packet if there is room, and returns whether there was.
    pub fn try_push(&mut self, packet: &[u32]) -> bool {
        let bytes = size_of_val(packet) as u64;
        // A packet may not wrap.
        let to_end = RING_BYTES as u64 - self.written % RING_BYTES as u64;
        let padding = if bytes > to_end { to_end } else { 0 };
        // Room for a submission's padding is always kept, and a full ring would look empty.
        let end = self.written + padding + bytes + self.min_submission;
        // Acquire: the engine has finished with the bytes that it counts as read.
        let fits = end - self.count(READ_OFFSET).load(Acquire) < RING_BYTES as u64;
        if fits {
            self.pad(padding);
            packet.iter().for_each(|&word| self.append(word));
        }
        fits
    }

    fn append(&mut self, word: u32) {
        let offset = self.written as usize % RING_BYTES;
        // SAFETY: the offset is within the ring, in bytes that the engine has read.
        unsafe { self.ring.as_ptr::<u32>().byte_add(offset).write(word) };
        self.written += 4;
    }

    /// A zero word is a no-op.
    fn pad(&mut self, bytes: u64) {
        (0..bytes / 4).for_each(|_| self.append(0));
    }

    /// Hands the engine what has been pushed. Returns whether there was anything.
    pub fn submit(&mut self) -> bool {
        let fresh = self.written - self.count(WRITTEN_OFFSET).load(Relaxed);
        if let Some(doorbell) = self.queue.as_ref().map(DriverQueue::doorbell)
            && fresh != 0
        {
            self.pad(self.min_submission.saturating_sub(fresh));
            // Release: the engine may look before the doorbell rings.
            self.count(WRITTEN_OFFSET).store(self.written, Release);
            doorbell.ring(self.written);
        }
        fresh != 0
    }
}

impl Drop for CopyRing {
    fn drop(&mut self) {
        if self.stop() {
            // SAFETY: this is the only place that drops them.
            unsafe {
                ManuallyDrop::drop(&mut self.ring);
                ManuallyDrop::drop(&mut self.counts);
            }
        }
    }
}
