//! What a [`Runtime`] offers of its GPUs.

use super::{Diagnosis, Gpu};
use crate::runtime::Runtime;

impl Runtime {
    /// The usable GPUs, in the driver's order or that of `ROCR_VISIBLE_DEVICES`. The first call
    /// looks for them, and starts no thread.
    pub fn gpus(&self) -> impl Iterator<Item = Gpu> {
        let service = &self.parts.gpus;
        if service.get().is_none() {
            service.search();
        }
        service.get().into_iter().flat_map(move |gpus| {
            gpus.devices.iter().map(move |device| Gpu {
                gpus: gpus.share(),
                device: device.share(),
                service: service.share(),
            })
        })
    }

    /// Why [`Runtime::gpus`] has no GPU, or lacks some of the machine's.
    pub fn gpu_diagnoses(&self) -> impl Iterator<Item = Diagnosis> + use<> {
        self.parts.gpus.search().into_iter()
    }
}
