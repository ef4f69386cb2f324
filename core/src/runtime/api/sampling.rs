//! The CPU agent's sampling calls on a [`Runtime`].

#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::abi::SampleBlock;
use crate::runtime::Runtime;
use crate::runtime::cpu::{Cpu, Subject};
use crate::runtime::part::Shared;
use crate::runtime::sampling::{Configuration, Method, Sampler, Samples, SamplingOptions, Unit};
use crate::runtime::sampling::{Session, Source};
use crate::runtime::storage::{Array, Size, Storage, Zeroable};
use crate::sampling::{SampleBuffer, SampleSlot};
use core::sync::atomic::Ordering::Relaxed;

// SAFETY: it is made of integers.
unsafe impl Zeroable for SampleBlock {}
// SAFETY: it is made of integers.
unsafe impl Zeroable for SampleSlot {}

/// The claim on the CPU agent's sampler, and the buffer that its workers fill.
struct CpuSource {
    block: Array<SampleBlock>,
    slots: Array<SampleSlot>,
    cpu: Shared<Cpu>,
    subject: Subject,
}

impl Source for CpuSource {
    fn buffer(&self) -> SampleBuffer<'_> {
        SampleBuffer::new(&self.block[0], &self.slots)
    }

    fn set_running(&self, session: &Session, on: bool) -> Result<()> {
        if on {
            // SAFETY: the source has claimed the sampler, and the session stops before it is freed.
            return unsafe {
                self.cpu.sampler.start(session.options.interval, self.subject, session)
            };
        }
        self.cpu.sampler.stop();
        Ok(())
    }

    fn overruns(&self) -> u64 {
        self.cpu.sampler.overruns.load(Relaxed)
    }
}

impl Drop for CpuSource {
    fn drop(&mut self) {
        self.cpu.sampler.release();
    }
}

impl Runtime {
    /// The ways in which the CPU agent can be sampled. There is none without a
    /// [`SampleTimer`](crate::runtime::sampling::SampleTimer).
    pub fn sampling_configurations(&self) -> impl Iterator<Item = Configuration> + use<> {
        let offer = Configuration {
            method: Method::HostTrap,
            unit: Unit::Microseconds,
            // Much less, and a worker would do little but take signals.
            min_interval: 50,
            max_interval: 1 << 32,
            power_of_two: false,
        };
        self.parts.cpu.sampler.timer.map(|_| offer).into_iter()
    }

    /// Makes a stopped session for the CPU agent. `callback` runs on a thread of the session's own,
    /// or in poll mode wherever the runtime is polled. A panic in it aborts the process.
    ///
    /// # Errors
    /// [`Error::AlreadyClaimed`] if the CPU agent or a simulated one has a session,
    /// [`Error::InvalidArgument`] for options that no [configuration](Self::sampling_configurations)
    /// allows, and [`Error::OutOfMemory`] or [`Error::NoThread`] if the session cannot be made.
    pub fn sampler(
        &self,
        options: &SamplingOptions,
        callback: impl FnMut(&mut Samples<'_>) + Send + 'static,
    ) -> Result<Sampler> {
        self.sampler_of(Subject::Host, options, callback)
    }

    pub(crate) fn sampler_of(
        &self,
        subject: Subject,
        options: &SamplingOptions,
        callback: impl FnMut(&mut Samples<'_>) + Send + 'static,
    ) -> Result<Sampler> {
        let (cpu, sessions) = (&self.parts.cpu, &self.parts.sessions);
        options.check(self.sampling_configurations().filter(|_| options.driver_id.is_none()))?;
        let count = (options.capacity as usize).saturating_mul(2);
        let size = Size::array::<SampleBlock>(1) + Size::array::<SampleSlot>(count);
        let claim = |storage: &mut Storage| {
            let (block, slots) = (storage.zeroed(1)?, storage.zeroed(count)?);
            cpu.sampler.claim().map(|()| CpuSource { block, slots, cpu: cpu.share(), subject })
        };
        Session::create(sessions, options, (size, claim), callback)
    }

    /// The session behind a number from [`Sampler::into_raw`]. Dropping the result leaves it be.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the number is no session's, or its session has ended.
    pub fn sampler_from_raw(&self, raw: u64) -> Result<Sampler> {
        self.parts.sessions.find(raw)
    }

    /// Ends what [`Sampler::into_raw`] began, as dropping the sampler would have.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the number is no session's, or its session has ended.
    pub fn destroy_sampler(&self, raw: u64) -> Result<()> {
        self.sampler_from_raw(raw)?.destroy()
    }
}
