//! Copies and fills on a GPU's SDMA engines.

use super::discovery::GpuInfo;
use super::gpu::Gpu;
use super::shared_ring::SharedRing;
use super::uapi;
use aqlite_core::abi::AmdSignal;
use aqlite_core::amdgpu::{SdmaEncoder, SignalUpdate};
use aqlite_core::sync::without_unwinding;
use aqlite_core::{Error, Result, Signal, Signals};

/// Which of a GPU's copy rings to use. Each runs its transfers in order, and they overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// For data that ends in this GPU's memory.
    Inward,
    /// For data that leaves it.
    Outward,
    /// For data between GPUs of a hive. It is [`Route::Outward`] where no engine is set aside.
    Xgmi,
}

/// One part of a [`Transfer`]. Addresses are those that the GPU sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Step {
    /// Copies between ranges that do not overlap.
    Copy { to: u64, from: u64, bytes: u64 },
    /// Writes `pattern` to consecutive 32-bit words. `to` is aligned to 4.
    Fill { to: u64, pattern: u32, words: u64 },
}

impl Step {
    /// The step that repeats `pattern` over `bytes`, if the engine can: it writes whole words.
    pub(super) fn fill(to: u64, bytes: u64, pattern: &[u8]) -> Option<Self> {
        let byte = |index: usize| pattern.get(index.checked_rem(pattern.len())?).copied();
        let word = [byte(0)?, byte(1)?, byte(2)?, byte(3)?];
        let repeats = (0..pattern.len() + 4).all(|index| byte(index) == Some(word[index % 4]));
        let fill = Self::Fill { to, pattern: u32::from_le_bytes(word), words: bytes / 4 };
        (repeats && (to | bytes).is_multiple_of(4)).then_some(fill)
    }
}

/// A signal as an engine sees it.
pub(super) fn abi_of(signal: &Signal) -> &AmdSignal {
    // SAFETY: the encoder only loads from the device's part of a signal.
    unsafe { &*signal.abi() }
}

/// Gives `push` each packet that `write` encodes, until one is refused.
pub(super) fn with_encoder(
    gpu: &GpuInfo,
    push: &mut dyn FnMut(&[u32]) -> Result<()>,
    write: &mut dyn FnMut(&mut SdmaEncoder<'_>),
) -> Result<()> {
    let mut outcome: Result<()> = Ok(());
    let mut emit = |packet: &[u32]| outcome = outcome.and_then(|()| push(packet));
    write(&mut SdmaEncoder::new(gpu.node.chip, gpu.host_link, &mut emit));
    outcome
}

/// Encodes a whole transfer into a ring that stops with the work it waits for, and rings. The
/// caller has made sure of the room.
#[cfg(feature = "stream")]
pub(super) fn encode(
    ring: &mut super::copy_ring::CopyRing,
    gpu: &GpuInfo,
    transfer: &Transfer<'_>,
    steps: &mut dyn Iterator<Item = Step>,
) -> Result<()> {
    let push = &mut |packet: &[u32]| ring.try_push(packet).then_some(()).ok_or(Error::OutOfMemory);
    with_encoder(gpu, push, &mut |encoder| {
        transfer.after.iter().for_each(|signal| encoder.wait(abi_of(signal)));
        transfer.encode_steps(encoder, steps);
    })?;
    ring.submit();
    Ok(())
}

/// When [`Gpu::transfer`] runs its steps, and how it reports their end.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The ring.
    pub route: Route,
    /// Signals that must reach 0 first. The engine polls them, which holds up the whole ring:
    /// name only work that has been submitted. If one fails, this transfer alone fails with
    /// [`Error::DependencyFailed`]. Default: none.
    pub after: &'a [&'a Signal],
    /// Loses 1 at the end, or fails if the GPU does.
    pub completion: &'a Signal,
    /// Whether `completion` gets timestamps, for [`Gpu::host_time`]. Default: no.
    pub timed: bool,
}

impl<'a> Transfer<'a> {
    /// The defaults.
    pub const fn new(route: Route, completion: &'a Signal) -> Self {
        Self { route, after: &[], completion, timed: false }
    }

    /// Encodes all that follows the waits.
    pub(super) fn encode_steps(
        &self,
        encoder: &mut SdmaEncoder<'_>,
        steps: &mut dyn Iterator<Item = Step>,
    ) {
        let update = SignalUpdate { signal: abi_of(self.completion), timed: self.timed };
        encoder.begin(update);
        for step in steps {
            match step {
                Step::Copy { to, from, bytes } => encoder.copy(to, from, bytes),
                Step::Fill { to, pattern, words } => encoder.fill(to, pattern, words),
            }
        }
        encoder.end(update);
    }
}

impl Gpu {
    /// Whether the GPU has engines for [`Gpu::transfer`].
    pub fn has_copy_engines(&self) -> bool {
        self.info().has_copy_engines()
    }

    /// Starts `steps`, which may overlap each other. Once its ring exists this makes no system
    /// call, and waits only while that ring, of 1 MiB of packets, is full. A panic in `steps`
    /// aborts the process.
    ///
    /// # Safety
    /// The ranges are mapped on this GPU, and nothing else writes them, or reads those written,
    /// until the completion signal has lost its 1 or failed. The signals live until then.
    pub unsafe fn transfer(
        &self,
        transfer: &Transfer<'_>,
        steps: impl IntoIterator<Item = Step>,
    ) -> Result<()> {
        // Half a transfer in the ring would go out with the next.
        without_unwinding(|| self.submit_transfer(transfer, &mut steps.into_iter()))
    }

    pub(super) fn submit_transfer(
        &self,
        transfer: &Transfer<'_>,
        steps: &mut dyn Iterator<Item = Step>,
    ) -> Result<()> {
        let (state, device) = (self.state.get(), self.device.get());
        let gpu = &device.info;
        let is_ours = |signal: &&Signal| state.signals.find(signal.handle()).is_some();
        if !transfer.after.iter().chain([&transfer.completion]).all(is_ours) {
            return Err(Error::InvalidSignal);
        }
        if !self.has_copy_engines() {
            return Err(Error::Unsupported);
        }
        let (route, queue_type) = match transfer.route {
            Route::Xgmi if gpu.node.xgmi_sdma_engines > 0 => {
                (Route::Xgmi, uapi::KFD_IOC_QUEUE_TYPE_SDMA_XGMI)
            }
            Route::Xgmi => (Route::Outward, uapi::KFD_IOC_QUEUE_TYPE_SDMA),
            route => (route, uapi::KFD_IOC_QUEUE_TYPE_SDMA),
        };
        // Whoever stops the rings takes this lock after making the check fail.
        let check = || state.check_running().and_then(|()| gpu.space.get().health());
        let mut place = device.rings[route as usize].lock(state.platform);
        check()?;
        place.take_if(|ring| !ring.is_running());
        let ring = match &mut *place {
            Some(ring) => ring,
            empty => {
                self.gpus.get().prepare(device)?;
                empty.insert(SharedRing::new(self.gpus.get(), gpu, queue_type)?)
            }
        };
        ring.submit(transfer, steps, &check)?;
        drop(place);
        // The lock orders this look with the listener's: one of them sees the failure and the wait.
        if transfer.after.iter().any(|signal| signal.failure().is_some()) {
            self.gpus.listener.search_for_failures();
        }
        Ok(())
    }

    /// Runs one step, and waits for it.
    ///
    /// # Safety
    /// As for [`Gpu::transfer`], until this returns.
    pub(super) unsafe fn transfer_now(&self, route: Route, step: Step) -> Result<()> {
        let done = self.state.get().signals.create_internal(1)?;
        self.submit_transfer(&Transfer::new(route, done.get()), &mut core::iter::once(step))?;
        done.get().wait_for_completion()
    }
}
