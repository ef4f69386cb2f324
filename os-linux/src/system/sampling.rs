//! PC sampling of any of the system's agents.

use super::{Agent, System};
use crate::sampling::{Configuration, Sampler, Samples, SamplingOptions};
use aqlite_core::{Error, Result};

impl System {
    /// The ways in which `agent` can be sampled. The host and simulated agents have none.
    pub fn sampling_configurations(
        &self,
        agent: &Agent,
    ) -> impl Iterator<Item = Configuration> + use<> {
        let cpu = agent.is_cpu_agent().then(|| self.runtime().sampling_configurations());
        let offers = cpu.into_iter().flatten();
        #[cfg(feature = "kfd")]
        let offers = offers
            .chain(agent.gpu().map(crate::kfd::Gpu::sampling_configurations).into_iter().flatten());
        offers
    }

    /// As [`Runtime::sampler`](crate::Runtime::sampler), for `agent`.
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
        match agent.is_cpu_agent() {
            true => self.runtime().sampler(options, callback),
            false => Err(Error::InvalidArgument),
        }
    }
}
