//! The CPU agent's sampling calls on a [`Runtime`].

#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::runtime::Runtime;
use crate::runtime::cpu::Subject;
use crate::runtime::sampling::{Configuration, Method, Sampler, Samples, SamplingOptions, Unit};
use crate::runtime::sampling::{CpuClaim, Session, Source};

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
        cpu.sampler.claim()?;
        Session::create(sessions, options, Source::Cpu(CpuClaim(cpu.share()), subject), callback)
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
