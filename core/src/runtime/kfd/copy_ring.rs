//! One SDMA queue: a ring of bytes with no valid bit, so one writer at a time.

use super::allocation::{Allocation, Flags};
use super::device::Device;
use super::discovery::GpuInfo;
use super::driver_queue::DriverQueue;
use super::event::abi_of;
use super::gpus::Gpus;
use super::queue::Pending;
use super::uapi::{self, CreateQueue};
use crate::amdgpu::{Chip, Family, Link, PAGE_BYTES, SdmaEncoder};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*};
use crate::transfer::Transfer;
use crate::{Doorbell, Error, PendingWork, Result, Signal};

const RING_BYTES: usize = 1 << 20;
/// The two counts of bytes, which only grow, have a cache line each.
const WRITTEN_OFFSET: usize = 0;
const READ_OFFSET: usize = 64;
/// A transfer's id is its position in these units. No transfer is shorter.
const ID_BYTES: u64 = 32;
/// The first driver interface that lets a queue name its engine.
const NAMES_ENGINES_FROM: u32 = 17;

/// What a ring is used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RingKind {
    HostToDevice,
    /// Any transfer.
    General,
    /// Transfers within a hive, on the next of the engines that are set aside for them. The number
    /// only tells such rings apart.
    Xgmi(u8),
    /// Transfers to one peer, on the engine that the driver recommends for it.
    Recommended(u8),
}

impl RingKind {
    /// The most rings of a GPU. No chip has more than 16 engines.
    pub const COUNT: usize = 18;

    /// Its place among a GPU's rings.
    pub fn index(self) -> usize {
        match self {
            Self::HostToDevice => 0,
            Self::General => 1,
            Self::Xgmi(number) | Self::Recommended(number) => 2 + usize::from(number % 16),
        }
    }

    /// The driver's queue type, and the engine if that type names one.
    fn queue_type(self, gpu: &GpuInfo) -> Result<(u32, u32)> {
        let chip = gpu.node.chip;
        let can_name = gpu.driver_minor_version >= NAMES_ENGINES_FROM && gpu.node.sdma_engines > 1;
        let engine = u32::from(self != Self::HostToDevice);
        match self {
            Self::Recommended(engine) if can_name => {
                Ok((uapi::KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID, engine.into()))
            }
            Self::Xgmi(_) | Self::Recommended(_) => Ok((uapi::KFD_IOC_QUEUE_TYPE_SDMA_XGMI, 0)),
            // These chips upload faster on engine 1, and download faster on engine 0.
            _ if can_name && chip.family() == Family::Gfx94 => {
                Ok((uapi::KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID, 1 - engine))
            }
            _ if can_name && chip.restricts_first_sdma_engine() => {
                Ok((uapi::KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID, engine))
            }
            // The driver might choose engine 0.
            Self::General if chip.restricts_first_sdma_engine() => Err(Error::Unsupported),
            _ => Ok((uapi::KFD_IOC_QUEUE_TYPE_SDMA, 0)),
        }
    }
}

pub(super) struct CopyRing {
    /// Its buffers are the ring and the page of counts.
    queue: DriverQueue,
    chip: Chip,
    host_link: Link,
    pending: Pending,
    /// The count of bytes written, of which the engine may not yet have been told.
    written: u64,
}

impl CopyRing {
    pub fn new(device: &Device, kind: RingKind) -> Result<Self> {
        let (gpus, gpu) = (device.gpus(), &device.info);
        let (queue_type, sdma_engine_id) = kind.queue_type(gpu)?;
        let pending = gpus.pending_signals(RING_BYTES / ID_BYTES as usize)?;
        let ring = Allocation::new(gpu.space, RING_BYTES, Flags::CONTROL)?;
        let counts = Allocation::new(gpu.space, PAGE_BYTES, Flags::CONTROL)?;
        let request = CreateQueue {
            write_pointer_address: counts.address() + WRITTEN_OFFSET as u64,
            read_pointer_address: counts.address() + READ_OFFSET as u64,
            queue_type,
            sdma_engine_id,
            queue_priority: uapi::KFD_MAX_QUEUE_PRIORITY,
            ..Default::default()
        };
        // SAFETY: the buffers are mapped, and go to the queue at once.
        let mut queue = unsafe { DriverQueue::create(gpu.space, &ring, request) }?;
        queue.buffers = heapless::Vec::from_array([ring, counts]);
        Ok(Self { queue, chip: gpu.node.chip, host_link: gpu.host_link, pending, written: 0 })
    }

    /// As [`CopyEngines::submit`](crate::runtime::copy::CopyEngines::submit). With `after`, the whole ring
    /// first waits for that signal to be 0, and the transfer is written whole or not at all.
    pub fn submit(
        &mut self,
        transfer: &Transfer,
        position: &mut u64,
        after: Option<&Signal>,
        done: &Signal,
        timed: bool,
    ) -> Result<()> {
        let (chip, start, first) = (self.chip, self.written, *position);
        let least = SdmaEncoder::min_submission_bytes(chip) as u64;
        // One more packet must leave room for the end, and a full ring would look empty.
        let reserve =
            (SdmaEncoder::MAX_FRAMING_BYTES + SdmaEncoder::MAX_PACKET_BYTES) as u64 + least;
        // Acquire: the engine has finished with the bytes that it counts as read.
        let limit = self.count(READ_OFFSET).load(Acquire) + RING_BYTES as u64 - reserve;
        if start >= limit {
            return Err(Error::WouldBlock);
        }
        self.encode(|encoder| {
            after.inspect(|signal| encoder.wait(abi_of(signal)));
            encoder.begin(abi_of(done), timed && first == 0);
        });
        while *position < transfer.bytes() && (*position == first || self.written < limit) {
            *position += self.encode(|encoder| encoder.packet(transfer, *position));
        }
        let is_whole = *position == transfer.bytes();
        if is_whole {
            // The engine runs its packets in order.
            self.pending.record(self.written / ID_BYTES, done, || true);
            self.encode(|encoder| encoder.end(abi_of(done), timed));
        } else if after.is_some() {
            (self.written, *position) = (start, first);
            return Err(Error::WouldBlock);
        }
        self.pad_to(start + least);
        // Release: the engine may look before the doorbell rings.
        self.count(WRITTEN_OFFSET).store(self.written, Release);
        self.queue.doorbell().ring(self.written);
        is_whole.then_some(()).ok_or(Error::WouldBlock)
    }

    /// Stops the engine, and fails the transfers that it has not finished. It stops first, because
    /// a failed signal says that its transfer's memory is free.
    pub fn halt(mut self, gpus: &Gpus, work: PendingWork, cause: Error) {
        self.queue.destroy();
        let read = self.count(READ_OFFSET).load(Acquire);
        if read != self.written {
            let [end, limit] = [read, self.written].map(|bytes| bytes / ID_BYTES);
            self.pending.abandon((end, limit + 1), work, cause, &gpus.signals);
        }
    }

    fn encode<R>(&mut self, write: impl FnOnce(&mut SdmaEncoder<'_>) -> R) -> R {
        write(&mut SdmaEncoder::new(self.chip, self.host_link, &mut |packet| {
            // A packet may not wrap.
            let end_of_lap = self.written.next_multiple_of(RING_BYTES as u64);
            if self.written + size_of_val(packet) as u64 > end_of_lap {
                self.pad_to(end_of_lap);
            }
            self.append(packet);
        }))
    }

    fn count(&self, offset: usize) -> &AtomicU64 {
        &self.queue.buffers[1].words()[offset / size_of::<u64>()]
    }

    /// The words do not wrap, and go where `submit` found that the engine has read.
    fn append(&mut self, words: &[u32]) {
        let first = self.written as usize % RING_BYTES / size_of::<u32>();
        let places = &self.queue.buffers[0].words::<AtomicU32>()[first..];
        // Relaxed: the count of bytes written publishes them.
        places.iter().zip(words).for_each(|(place, &word)| place.store(word, Relaxed));
        self.written += size_of_val(words) as u64;
    }

    /// A zero word is a no-op.
    fn pad_to(&mut self, end: u64) {
        while self.written < end {
            self.append(&[0]);
        }
    }
}
