//! The calls that find a runtime's GPUs.

use crate::runtime::Runtime;
use crate::runtime::kfd::{Diagnosis, Gpu};

impl Runtime {
    /// The usable GPUs, in the driver's order or that of `ROCR_VISIBLE_DEVICES`. The first call
    /// looks for them, and starts no thread.
    pub fn gpus(&self) -> impl Iterator<Item = Gpu> {
        self.parts.gpus.gpus()
    }

    /// Why [`Runtime::gpus`] has no GPU, or lacks some of the machine's.
    pub fn gpu_diagnoses(&self) -> impl Iterator<Item = Diagnosis> + use<> {
        self.parts.gpus.search().into_iter()
    }
}
