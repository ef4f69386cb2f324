//! PC sampling of any of the system's agents.

use super::{Agent, System};
use crate::runtime::cpu::Subject;
use crate::runtime::sampling::{Configuration, Sampler, Samples, SamplingOptions};
use crate::runtime::topology::Kind;
use crate::{Error, Result};

/// What is sampled for an agent that runs on the CPU agent's workers.
fn subject_of(agent: &Agent) -> Option<Subject> {
    match agent.kind {
        Kind::Cpu(_) => Some(Subject::Host),
        Kind::Simulated(hook, _) => Some(Subject::Simulated(hook)),
        _ => None,
    }
}

impl System {
    /// The ways in which `agent` can be sampled. The host has none. A simulated agent gives samples
    /// only if its simulator shows its [position](super::Turn::position).
    pub fn sampling_configurations(
        &self,
        agent: &Agent,
    ) -> impl Iterator<Item = Configuration> + use<> {
        let cpu = subject_of(agent).map(|_| self.runtime().sampling_configurations());
        let offers = cpu.into_iter().flatten();
        #[cfg(feature = "kfd")]
        let offers = offers.chain(
            agent
                .gpu()
                .map(crate::runtime::kfd::Gpu::sampling_configurations)
                .into_iter()
                .flatten(),
        );
        offers
    }

    /// As [`Runtime::sampler`](crate::runtime::Runtime::sampler), for `agent`.
    ///
    /// # Errors
    /// As for that function, and [`Error::InvalidArgument`] for an agent that cannot be sampled.
    pub fn sampler(
        &self,
        agent: &Agent,
        options: &SamplingOptions,
        callback: impl FnMut(&mut Samples<'_>) + Send + 'static,
    ) -> Result<Sampler> {
        #[cfg(feature = "kfd")]
        if let Some(gpu) = agent.gpu() {
            return gpu.sampler(options, callback);
        }
        self.runtime().sampler_of(
            subject_of(agent).ok_or(Error::InvalidArgument)?,
            options,
            callback,
        )
    }
}
