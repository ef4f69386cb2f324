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
        let cpu = agent
            .is_cpu_agent()
            .then(|| self.runtime().sampling_configurations());
        cpu.into_iter().flatten()
    }

    /// As [`Runtime::sampler`](crate::Runtime::sampler), for `agent`.
    pub fn sampler(
        &self,
        agent: &Agent,
        options: &SamplingOptions,
        callback: impl FnMut(&mut Samples<'_>) + Send + 'static,
    ) -> Result<Sampler> {
        match agent.is_cpu_agent() {
            true => self.runtime().sampler(options, callback),
            false => Err(Error::InvalidArgument),
        }
    }
}
