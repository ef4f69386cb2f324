//! A GPU's copy engines: the SDMA rings that all transfers share, and the built-in kernel.
//!
//! Nothing on them waits for a signal, so a transfer is never held up by another's dependency.
//! Each is made when it is first needed, and where one cannot be had another serves.

use super::blit::BlitQueue;
use super::buffer::MemoryKind;
use super::copy_ring::{CopyRing, RingKind};
use super::device::Device;
use super::discovery::GpuInfo;
use super::gpu::Gpu;
use super::gpus::Gpus;
use crate::abi::SignalHandle;
use crate::runtime::copy::{CopyEngines, Direction, Engine};
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Part;
use crate::sync::MutexGuard;
use crate::transfer::Transfer;
use crate::{Error, PendingWork, Result, Signal, log};
use core::ops::Range;

/// From this size on, the kernel is the faster within a GPU's own memory.
const KERNEL_FROM_BYTES: u64 = 1 << 20;

/// An engine, or why it could not be had. A refusal is remembered so that the pieces of one
/// transfer all take the same engine, and so end in order.
type Lazy<T> = Option<Result<T>>;

#[derive(Default)]
pub(super) struct Engines {
    /// One for each [`RingKind`].
    rings: [Lazy<CopyRing>; RingKind::COUNT],
    blit: Lazy<BlitQueue>,
}

impl Engines {
    /// Destroys the rings, and then fails the transfers that they had not finished. The kernel's
    /// queue is stopped with the GPU's other queues.
    pub fn halt(&mut self, gpus: &Gpus, cause: Error) {
        let rings = self.rings.iter_mut().filter_map(|ring| ring.take()?.ok());
        rings.for_each(|ring| ring.halt(gpus, PendingWork::Transfers, cause));
    }

    fn ring(&mut self, device: &Device, kind: RingKind) -> Result<&mut CopyRing> {
        let create = || {
            device.uses_sdma.then_some(()).ok_or(Error::Unsupported)?;
            device.prepare()?;
            CopyRing::new(device, kind).inspect_err(|cause| {
                log!(Warn, "GPU {} has no SDMA queue for some copies: {cause}", device.index)
            })
        };
        self.rings[kind.index()].get_or_insert_with(create).as_mut().map_err(|cause| *cause)
    }

    fn blit(&mut self, device: &Part<Device>) -> Result<&mut BlitQueue> {
        self.blit.get_or_insert_with(|| BlitQueue::new(device)).as_mut().map_err(|cause| *cause)
    }

    /// Has every engine that was refused asked for again.
    fn forget_refusals(&mut self) {
        self.rings.iter_mut().for_each(|ring| _ = ring.take_if(|ring| ring.is_err()));
        self.blit.take_if(|blit| blit.is_err());
    }
}

impl Gpus {
    /// The engines of `device`, unless they have been halted.
    fn engines<'a>(&self, device: &'a Device) -> Result<MutexGuard<'a, Engines>> {
        let engines = device.engines.lock(PLATFORM);
        // Whoever halts the engines takes the lock after making one of these fail.
        self.signals.services.check_running().and(device.health()).map(|()| engines)
    }

    /// Each peer in a hive has a link of its own, and so gets an engine of its own while they last.
    fn ring_kind(&self, gpu: &GpuInfo, direction: Direction) -> RingKind {
        let peer = match direction {
            Direction::HostToDevice => return RingKind::HostToDevice,
            Direction::Peer(peer) if let Ok(peer) = self.device(peer) => &peer.info,
            _ => return RingKind::General,
        };
        let rank = gpu.xgmi_peers.iter().position(|space| space == peer.space);
        let turn = rank.and_then(|rank| rank.checked_rem(gpu.node.xgmi_sdma_engines as usize));
        match (gpu.preferred_engine(peer), turn) {
            (Some(engine), _) => RingKind::Recommended(engine),
            (None, Some(turn)) => RingKind::Xgmi(turn as u8),
            (None, None) => RingKind::General,
        }
    }
}

impl CopyEngines for Part<Gpus> {
    fn make_reachable(&self, address: u64, gpu: u8) -> bool {
        self.device(gpu).and_then(|device| device.map(address)).is_ok()
    }

    fn prepare(&self, gpu: u8) -> Result<()> {
        self.device(gpu)?.prepare()
    }

    unsafe fn submit(
        &self,
        engine: Engine,
        transfer: &Transfer,
        position: &mut u64,
        done: &Signal,
        timed: bool,
    ) -> Result<()> {
        let device = self.device(engine.gpu)?;
        let engines = &mut *self.engines(device)?;
        let is_large =
            engine.direction == Direction::Local && transfer.bytes() >= KERNEL_FROM_BYTES;
        if !(is_large && engines.blit(device).is_ok())
            && let Ok(ring) = engines.ring(device, self.ring_kind(&device.info, engine.direction))
        {
            return ring.submit(transfer, position, None, done, timed);
        }
        match engines.blit(device) {
            // SAFETY: both sides and the signal are kept until the transfer ends.
            Ok(blit) => unsafe { blit.submit(transfer, position, done) },
            Err(cause) => {
                engines.forget_refusals();
                Err(cause)
            }
        }
    }

    fn has_atomics(&self, gpu: u8) -> bool {
        self.device(gpu).is_ok_and(|device| device.info.host_link.atomics)
    }

    fn host_time(&self, gpu: u8, ticks: Range<u64>) -> Result<Range<u64>> {
        self.device(gpu)?.host_time(ticks)
    }

    fn allocate_staging(&self, len: usize) -> Result<u64> {
        self.device(0)?.allocate(MemoryKind::Host, len, false)
    }

    unsafe fn free_staging(&self, address: u64) {
        // SAFETY: `allocate` gave the address, and the caller has finished with it.
        unsafe { self.release(address) }
    }
}

impl Gpu {
    /// Does now what the GPU's first work would otherwise wait for: starts the interrupt thread,
    /// reads the clocks and places the built-in code. With `copies`, it also creates the rings to
    /// and from the host, and the queue of the copy kernel.
    ///
    /// # Errors
    /// Those of [`Gpu::queue`].
    pub fn preload(&self, copies: bool) -> Result<()> {
        let device = &self.device;
        device.prepare()?;
        device.code_page()?;
        if copies {
            let engines = &mut *self.gpus().engines(device)?;
            // The kernel stands in for a ring that is refused.
            _ = engines.ring(device, RingKind::HostToDevice);
            _ = engines.ring(device, RingKind::General);
            engines.blit(device).map(drop).inspect_err(|_| engines.forget_refusals())?;
        }
        Ok(())
    }

    /// Copies `len` bytes, and waits. Each side is in a buffer of any of the runtime's GPUs, or is
    /// the program's own memory, which need not be pinned.
    ///
    /// # Errors
    /// The cause of the GPU's [fault](Gpu::fault), [`Error::ShutDown`], or [`Error::OutOfMemory`]
    /// if there is no staging memory or no engine can be created.
    ///
    /// # Safety
    /// Both sides are valid and apart, and nothing else writes either or reads `to` meanwhile.
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: the caller leaves both sides to the copy.
        unsafe { self.service.router().run(&Transfer::copy(0, 0, len).relocated(to, from)) }
    }

    /// Repeats `pattern`, of up to 128 bytes, over `len` bytes, and waits.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for an empty or longer pattern, and those of [`Gpu::copy`].
    ///
    /// # Safety
    /// As for the target of [`Gpu::copy`].
    pub unsafe fn fill(&self, to: u64, len: usize, pattern: &[u8]) -> Result<()> {
        let rest = len.checked_rem(pattern.len()).ok_or(Error::InvalidArgument)?;
        let whole = (len - rest) as u64;
        // SAFETY: the caller leaves the range to the fill, whose last pattern may be cut short.
        unsafe {
            self.service.router().run(&Transfer::fill(to, whole, pattern)?)?;
            self.copy(to + whole, pattern.as_ptr().expose_provenance() as u64, rest)
        }
    }

    /// Makes `transfer` once each signal of `after` has been seen at 0, and then subtracts 1 from
    /// `done`. Its sides may be anywhere, as for [`Gpu::copy`]. If one of those signals fails, this
    /// transfer alone fails, with [`Error::DependencyFailed`]. The call never waits.
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] for a stale signal, [`Error::TooManyCopies`],
    /// [`Error::TooManyHandlers`], [`Error::ShutDown`], or the cause of the GPU's
    /// [fault](Gpu::fault). Later failures go to `done`.
    ///
    /// # Safety
    /// Until `done` has lost its 1 or failed, both sides stay valid, and nothing else writes either
    /// or reads the destination.
    pub unsafe fn transfer(
        &self,
        transfer: &Transfer,
        after: &[SignalHandle],
        done: &crate::runtime::Signal,
    ) -> Result<()> {
        // SAFETY: the caller leaves both sides to the transfer until `done` says that it is over.
        unsafe { self.service.router().start(transfer, after, done.ref_in(&self.gpus().signals)?) }
    }
}
