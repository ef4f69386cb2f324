//! Plain descriptions of agents and memory pools. They answer every query of the C API.

use crate::abi::QueueFeatures;
use crate::runtime::memory::PoolKind;
use crate::{Error, Result};
use core::fmt;

/// Text of up to 63 bytes, which is what HSA's queries have room for. It need not be UTF-8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name([u8; 64]);

impl Name {
    /// All of `text`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it has more than 63 bytes, or a zero byte.
    pub fn new(text: impl AsRef<[u8]>) -> Result<Self> {
        let name = Self::truncated(text.as_ref());
        if name.as_bytes() == text.as_ref() { Ok(name) } else { Err(Error::InvalidArgument) }
    }

    /// As much of `text` as fits.
    pub fn truncated(text: &[u8]) -> Self {
        let mut bytes = [0; 64];
        bytes[..63].iter_mut().zip(text).for_each(|(byte, source)| *byte = *source);
        Self(bytes)
    }

    /// The text, without a terminator.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// The default size of a wavefront in the instruction set of this name.
    pub fn default_wavefront_size(&self) -> u32 {
        match self.0.strip_prefix(b"amdgcn-amd-amdhsa--gfx") {
            Some([b'1', ..]) => 32,
            Some(_) => 64,
            None => 1,
        }
    }
}

impl Default for Name {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().utf8_chunks().try_for_each(|chunk| {
            f.write_str(chunk.valid())?;
            f.write_str(if chunk.invalid().is_empty() { "" } else { "\u{FFFD}" })
        })
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.as_bytes().escape_ascii())
    }
}

/// `hsa_device_type_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceType {
    /// A processor.
    #[default]
    Cpu = 0,
    /// A graphics or compute accelerator.
    Gpu = 1,
    /// A signal processor.
    Dsp = 2,
    /// An AI engine.
    Aie = 3,
}

/// What an agent is. A number that is unknown or does not apply is 0.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AgentInfo {
    /// For a GPU, its processor, such as `gfx1100`.
    pub name: Name,
    /// Who made it.
    pub vendor: Name,
    /// The name under which it is sold.
    pub product: Name,
    /// Its instruction set, such as `amdgcn-amd-amdhsa--gfx90a:xnack-`. The host has none.
    pub isa: Name,
    /// What kind of device it is.
    pub device_type: DeviceType,
    /// The bits of [`QueueFeatures`] that its queues have. With none, it has no queues.
    pub features: u32,
    /// Whether it can use all of the process's memory, unpinned.
    pub full_profile: bool,
    /// The NUMA or driver node.
    pub node: u32,
    /// A serial number.
    pub unique_id: u64,
    /// Cores or compute units.
    pub compute_units: u32,
    /// Work-items that run in step.
    pub wavefront_size: u32,
    /// The most work-items in a workgroup.
    pub max_workgroup_size: u32,
    /// The most queues at once.
    pub max_queues: u32,
    /// The smallest ring, in packets. Smaller requests are rounded up to it.
    pub min_queue_size: u32,
    /// The largest ring, in packets.
    pub max_queue_size: u32,
    /// Whether it offers cooperative queues.
    pub cooperative_queues: bool,
    /// The highest clock, in MHz.
    pub clock_mhz: u32,
    /// The rate of its own timestamps, in Hz.
    pub timestamp_hz: u64,
    /// The data caches' sizes in bytes, from level 1.
    pub cache_sizes: [u32; 4],
    /// The size of a cache line in bytes.
    pub cache_line_size: u32,
    /// How it reaches the host's memory.
    pub host_link: Link,
    /// How it is built, if it is a GPU.
    pub gpu: GpuShape,
}

impl AgentInfo {
    /// Whether its queues take kernel dispatches.
    pub fn runs_kernels(&self) -> bool {
        self.features & QueueFeatures::KERNEL_DISPATCH.bits() != 0
    }
}

/// How a GPU, real or simulated, is built. A real one has more in its [`Agent::gpu`](super::Agent).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct GpuShape {
    /// Compute dies.
    pub dies: u32,
    /// Shader engines.
    pub shader_engines: u32,
    /// Shader arrays in each engine.
    pub arrays_per_engine: u32,
    /// SIMD units in each compute unit.
    pub simds_per_unit: u32,
    /// Waves that a compute unit can hold.
    pub waves_per_unit: u32,
    /// The memory bus's width in bits.
    pub memory_width: u32,
    /// The highest memory clock, in MHz.
    pub memory_mhz: u32,
    /// GPUs with the same nonzero number are coherent with each other.
    pub hive: u64,
}

/// The connection between an agent and some memory.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Link {
    /// Whether it is xGMI rather than PCIe.
    pub xgmi: bool,
    /// Whether it carries 32-bit and 64-bit atomics.
    pub atomics: bool,
    /// Whether it keeps caches coherent.
    pub coherent: bool,
    /// The NUMA distance.
    pub distance: u32,
    /// The least and greatest latency, in nanoseconds.
    pub latency: [u32; 2],
    /// The least and greatest bandwidth, in MB/s.
    pub bandwidth: [u32; 2],
}

/// A kind of memory that an agent owns.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PoolInfo {
    /// What it is for.
    pub kind: PoolKind,
    /// Its size in bytes, which is also the limit of one allocation.
    pub size: usize,
    /// Whether the host can read and write it in place.
    pub host_accessible: bool,
    /// Whether its owner, a simulator or a link, provides it. GPUs then cannot reach it.
    pub(crate) is_owners: bool,
}

impl PoolInfo {
    /// A pool of `size` bytes.
    pub const fn new(kind: PoolKind, size: usize, host_accessible: bool) -> Self {
        Self { kind, size, host_accessible, is_owners: false }
    }
}

/// Whether an agent can use a pool: `hsa_amd_memory_pool_access_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It cannot.
    Never = 0,
    /// It can use every allocation.
    ByDefault = 1,
    /// It can use the allocations to which it has been given access.
    OnRequest = 2,
}
