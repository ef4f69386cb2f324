//! Sessions on a GPU.

use super::session::{Session, Source};
use super::{Configuration, Method, Sampler, Samples, SamplingOptions, Unit};
use crate::Result;
use crate::runtime::kfd::{Gpu, GpuSource, Setting};

impl Gpu {
    /// The ways in which the GPU can be sampled. There is none unless the driver has AMD's
    /// PC-sampling request, the chip is one whose [trap handler records
    /// samples](crate::amdgpu::Chip::records_samples), and it has atomics to host memory.
    /// Nor is there in poll mode.
    pub fn sampling_configurations(&self) -> impl Iterator<Item = Configuration> + use<> {
        Setting::offered(self).filter_map(|setting| {
            Some(Configuration {
                method: Method::from_number(setting.method())?,
                unit: Unit::from_number(setting.unit)?,
                min_interval: setting.minimum,
                max_interval: setting.maximum,
                power_of_two: setting.wants_power_of_two(),
            })
        })
    }

    /// As [`Runtime::sampler`](crate::runtime::Runtime::sampler), for this GPU, with a capacity of up to
    /// 2^24. This has run against a model of the driver, and not yet on hardware.
    pub fn sampler(
        &self,
        options: &SamplingOptions,
        callback: impl FnMut(&mut Samples<'_>) + Send + 'static,
    ) -> Result<Sampler> {
        options.check(self.sampling_configurations())?;
        let setting = Setting::new(options.method as u32, options.unit as u32, options.interval);
        let source = GpuSource::new(self, setting, options.capacity, options.driver_id)?;
        let sessions =
            self.service.sibling::<super::Sessions>().ok_or(crate::Error::Unsupported)?;
        Session::create(sessions, options, Source::Gpu(source), callback)
    }
}
