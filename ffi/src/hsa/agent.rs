//! Agents and their caches.

use super::handles::{Kind, NOT_A_GPU};
use super::system_info::{VERSION, extension_bits};
use crate::prelude::*;
#[cfg(feature = "kfd")]
use aqlite_core::amdgpu::Capabilities;
use aqlite_core::runtime::system::{Agent, AgentInfo, DeviceType, Name};

/// Calls `callback` for each agent until it returns anything but success, which is the result.
/// The host comes first and the CPU agent last.
#[export(locks)]
fn hsa_iterate_agents(callback: Callback<fn(agent: hsa_agent_t) -> CStatus>) -> hsa_status_t {
    callback.visit(system.agents().map(Into::into))
}

/// Answers a query about an agent. A number that does not apply to it is 0.
#[export(locks)]
fn hsa_agent_get_info(
    agent: hsa_agent_t,
    attribute: hsa_agent_info_t,
    value: Info,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    let info = agent.info();
    let name = |name: &Name| value.set_bytes(name.as_bytes(), 64);
    match attribute {
        HSA_AGENT_INFO_NAME => name(&info.name),
        HSA_AGENT_INFO_VENDOR_NAME => name(&info.vendor),
        HSA_AMD_AGENT_INFO_PRODUCT_NAME => name(&info.product),
        HSA_AMD_AGENT_INFO_UUID => write_uuid(info, value),
        HSA_AGENT_INFO_FAST_F16_OPERATION => value.set(info.device_type == DeviceType::Gpu),
        HSA_AGENT_INFO_WORKGROUP_MAX_DIM => value.set(workgroup_max_dim(info.max_workgroup_size)),
        HSA_AGENT_INFO_GRID_MAX_DIM => value.set(grid_max_dim(info)),
        HSA_AGENT_INFO_CACHE_SIZE => value.set(info.cache_sizes),
        HSA_AGENT_INFO_ISA if !info.runs_kernels() => value.set(0_u64),
        HSA_AGENT_INFO_ISA => value.set(hsa_isa_t::named(system, info.isa.as_bytes())?),
        HSA_AGENT_INFO_EXTENSIONS => value.set(extension_bits(Some(agent))),
        HSA_AGENT_INFO_VERSION_MAJOR => value.set(VERSION[0]),
        HSA_AGENT_INFO_VERSION_MINOR => value.set(VERSION[1]),
        HSA_AMD_AGENT_INFO_HDP_FLUSH => value.set([0_usize; 2]),
        HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES => value.set(info.cooperative_queues),
        HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS => {
            value.set(!agent.is_device() || from_driver(agent, attribute) != 0)
        }
        HSA_AMD_AGENT_INFO_MEMORY_AVAIL => value.set(agent.available_memory()?),
        HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY => value.set(info.timestamp_hz),
        HSA_AMD_AGENT_INFO_NEAREST_CPU => {
            let host = system.agent(0).filter(|_| info.device_type != DeviceType::Cpu);
            value.set(host.map_or(hsa_agent_t::ZERO, Into::into))
        }
        HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES => value.set(u64::from(from_driver(agent, attribute))),
        HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_MAX | HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_CURRENT => {
            let chips_limit = if agent.is_device() { u64::from(info.gpu.dies) << 32 } else { 0 };
            value.set(system.runtime().config().gpu_scratch_bytes.min(chips_limit))
        }
        HSA_AMD_AGENT_INFO_CLOCK_COUNTERS => value.set(clock_counters(agent)?),
        HSA_AMD_AGENT_INFO_PM4_EMULATION
        | HSA_AMD_AGENT_INFO_HAS_EXPERT_SCHED_MODE
        | HSA_AMD_AGENT_INFO_HOST_ALLOC_DMABUF_SUPPORTED => value.set(false),
        HSA_AMD_AGENT_INFO_CUID => value.set([0_u8; 16]),
        HSA_AMD_AGENT_INFO_AQL_EXTENSIONS
        | HSA_AMD_AGENT_INFO_LUID
        | HSA_AMD_AGENT_INFO_REQUEST_PERSISTING_L2_CACHE_SIZE
        | HSA_AMD_AGENT_INFO_MAX_PERSISTING_L2_CACHE_SIZE => value.set(0_u64),
        // No chip has clusters, so each workgroup is one.
        HSA_AMD_AGENT_INFO_CLUSTER_MAX_DIM => value.set([1_u64; 3]),
        HSA_AMD_AGENT_INFO_CLUSTER_MAX_SIZE => value.set(1_u64),
        HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_DIM | HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_DIM => {
            value.set(grid_max_dim(info).map(u64::from))
        }
        HSA_AMD_AGENT_INFO_KERNEL_WG_MAX_SIZE | HSA_AMD_AGENT_INFO_KERNEL_CLUSTER_MAX_SIZE => {
            value.set(grid_max_dim(info).into_iter().map(u64::from).fold(1, u64::saturating_mul))
        }
        // There are no images, so each limit is 0.
        HSA_EXT_AGENT_INFO_IMAGE_2D_MAX_ELEMENTS
            ..=HSA_EXT_AGENT_INFO_IMAGE_2DADEPTH_MAX_ELEMENTS => value.set([0_u32; 2]),
        HSA_EXT_AGENT_INFO_IMAGE_3D_MAX_ELEMENTS => value.set([0_u32; 3]),
        _ => value.set(number(agent, attribute).ok_or(UNKNOWN_ATTRIBUTE)?),
    }
}

/// An agent that runs on the host counts in the system's clock.
fn clock_counters(_agent: &Agent) -> Result<hsa_amd_clock_counters_t, Failure> {
    let now = aqlite_core::runtime::Runtime::now();
    let clocks = (now, now);
    #[cfg(feature = "kfd")]
    let clocks = _agent.gpu().map_or(Ok(clocks), |gpu| gpu.read_clocks())?;
    Ok(hsa_amd_clock_counters_t {
        gpu_clock_counter: clocks.0,
        cpu_clock_counter: clocks.1,
        system_clock_counter: clocks.1,
        system_clock_frequency: 1_000_000_000,
    })
}

/// The attributes of 32 bits.
fn number(agent: &Agent, attribute: hsa_agent_info_t) -> Option<u32> {
    let (info, gpu) = (agent.info(), &agent.info().gpu);
    Some(match attribute {
        HSA_AGENT_INFO_FEATURE => info.features,
        HSA_AGENT_INFO_MACHINE_MODEL => HSA_MACHINE_MODEL_LARGE,
        HSA_AGENT_INFO_PROFILE => info.full_profile.into(),
        HSA_AGENT_INFO_DEFAULT_FLOAT_ROUNDING_MODE
        | HSA_AGENT_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES => {
            HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR
        }
        HSA_AGENT_INFO_WAVEFRONT_SIZE => info.wavefront_size,
        HSA_AGENT_INFO_WORKGROUP_MAX_SIZE => info.max_workgroup_size,
        HSA_AGENT_INFO_GRID_MAX_SIZE => grid_max_size(info),
        HSA_AGENT_INFO_FBARRIER_MAX_SIZE => FBARRIERS * u32::from(info.runs_kernels()),
        HSA_AGENT_INFO_QUEUES_MAX => info.max_queues,
        HSA_AGENT_INFO_QUEUE_MIN_SIZE => info.min_queue_size,
        HSA_AGENT_INFO_QUEUE_MAX_SIZE => info.max_queue_size,
        HSA_AGENT_INFO_QUEUE_TYPE => HSA_QUEUE_TYPE_MULTI,
        HSA_AGENT_INFO_NODE | HSA_AMD_AGENT_INFO_DRIVER_NODE_ID => info.node,
        HSA_AGENT_INFO_DEVICE => info.device_type as u32,
        HSA_AMD_AGENT_INFO_CACHELINE_SIZE => info.cache_line_size,
        HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT
        | HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT => info.compute_units,
        HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY => info.clock_mhz,
        HSA_AMD_AGENT_INFO_MEMORY_WIDTH => gpu.memory_width,
        HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY => gpu.memory_mhz,
        HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU => gpu.waves_per_unit,
        HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU => gpu.simds_per_unit,
        HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES => gpu.shader_engines,
        HSA_AMD_AGENT_INFO_NUM_SHADER_ARRAYS_PER_SE => gpu.arrays_per_engine,
        HSA_AMD_AGENT_INFO_IOMMU_SUPPORT => HSA_IOMMU_SUPPORT_NONE,
        HSA_AMD_AGENT_INFO_NUM_XCC => gpu.dies,
        HSA_AMD_AGENT_INFO_CHIP_ID
        | HSA_AMD_AGENT_INFO_MAX_ADDRESS_WATCH_POINTS
        | HSA_AMD_AGENT_INFO_BDFID
        | HSA_AMD_AGENT_INFO_DOMAIN
        | HSA_AMD_AGENT_INFO_ASIC_REVISION
        | HSA_AMD_AGENT_INFO_ASIC_FAMILY_ID..=HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG
        | HSA_AMD_AGENT_INFO_DRIVER_UID => from_driver(agent, attribute),
        HSA_AMD_AGENT_INFO_MAX_DATA_PREFETCH_REGIONS => 0,
        HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS
            ..=HSA_EXT_AGENT_INFO_IMAGE_LINEAR_ROW_PITCH_ALIGNMENT => 0,
        _ => return None,
    })
}

/// The attributes that only the driver knows, which are 0 for an agent that is not one of its GPUs.
#[cfg(feature = "kfd")]
fn from_driver(agent: &Agent, attribute: hsa_agent_info_t) -> u32 {
    let Some((gpu, node)) = agent.gpu().map(|gpu| (gpu.info(), &gpu.info().node)) else { return 0 };
    match attribute {
        HSA_AMD_AGENT_INFO_CHIP_ID => node.device_id,
        HSA_AMD_AGENT_INFO_MAX_ADDRESS_WATCH_POINTS => node.capabilities.watch_points(),
        HSA_AMD_AGENT_INFO_BDFID => node.pci_location,
        HSA_AMD_AGENT_INFO_DOMAIN => node.pci_domain,
        HSA_AMD_AGENT_INFO_ASIC_REVISION => node.capabilities.revision(),
        HSA_AMD_AGENT_INFO_ASIC_FAMILY_ID => gpu.family,
        HSA_AMD_AGENT_INFO_UCODE_VERSION => node.firmware & 0x3FF,
        HSA_AMD_AGENT_INFO_SDMA_UCODE_VERSION => node.sdma_firmware,
        HSA_AMD_AGENT_INFO_NUM_SDMA_ENG if node.chip.has_usable_sdma() => node.sdma_engines,
        HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG => node.xgmi_sdma_engines,
        HSA_AMD_AGENT_INFO_DRIVER_UID => gpu.driver_id,
        HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS => {
            node.capabilities.contains(Capabilities::COHERENT_HOST_ACCESS).into()
        }
        // As `hsa_flag_isset64` reads it: the enumerator is the bit's number.
        HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES => {
            u32::from(gpu.is_apu) << HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU
        }
        _ => 0,
    }
}

#[cfg(not(feature = "kfd"))]
fn from_driver(_: &Agent, _: hsa_agent_info_t) -> u32 {
    0
}

/// The fewest fine-grained barriers that HSA lets a kernel agent report.
pub const FBARRIERS: u32 = 32;

pub fn workgroup_max_dim(max_workgroup_size: u32) -> [u16; 3] {
    [u16::try_from(max_workgroup_size).unwrap_or(u16::MAX); 3]
}

fn grid_max_size(info: &AgentInfo) -> u32 {
    if info.runs_kernels() { u32::MAX } else { 0 }
}

/// A GPU gives ROCr's limits, which programs compare their grids with.
pub fn grid_max_dim(info: &AgentInfo) -> [u32; 3] {
    match info.device_type {
        DeviceType::Gpu => [i32::MAX as u32, u16::MAX.into(), u16::MAX.into()],
        _ => [grid_max_size(info); 3],
    }
}

/// `GPU-` and 16 hexadecimal digits, or `XX` for an agent with no serial number.
fn write_uuid(info: &AgentInfo, value: Info) -> hsa_status_t {
    let mut text = *b"CPU-XX..............";
    text[..3].copy_from_slice(&[*b"CPU", *b"GPU", *b"DSP", *b"AIE"][info.device_type as usize % 4]);
    if info.unique_id == 0 {
        return value.set_bytes(&text[..6], 7);
    }
    for (place, digit) in text[4..].iter_mut().rev().enumerate() {
        *digit = b"0123456789abcdef"[(info.unique_id >> (4 * place) & 15) as usize];
    }
    value.set_bytes(&text, text.len() + 1)
}

/// Gives the exception policies that an agent supports: none.
#[export(locks)]
fn hsa_agent_get_exception_policies(
    agent: hsa_agent_t,
    profile: hsa_profile_t,
    mask: Out<u16>,
) -> hsa_status_t {
    agent.get(system)?;
    valid(profile <= HSA_PROFILE_FULL)?;
    mask.set(0)
}

/// Gives the type last set. Fine-grained memory is coherent whichever it is.
#[export(locks)]
fn hsa_amd_coherency_get_type(
    agent: hsa_agent_t,
    r#type: Out<hsa_amd_coherency_type_t>,
) -> hsa_status_t {
    r#type.set((!agent.get(system)?.is_coherent()).into())
}

/// Sets the type that `hsa_amd_coherency_get_type` gives.
#[export(locks)]
fn hsa_amd_coherency_set_type(
    agent: hsa_agent_t,
    r#type: hsa_amd_coherency_type_t,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    valid(r#type <= HSA_AMD_COHERENCY_TYPE_NONCOHERENT)?;
    agent.set_coherent(r#type == HSA_AMD_COHERENCY_TYPE_COHERENT);
    Ok(())
}

/// Refuses the limit as an invalid argument: no agent reclaims scratch memory asynchronously.
#[export(locks)]
fn hsa_amd_agent_set_async_scratch_limit(agent: hsa_agent_t, _threshold: usize) -> hsa_status_t {
    agent.get(system)?;
    Err(invalid(c"agent: does not reclaim scratch memory asynchronously"))
}

/// Newer than ROCm 7.2. Does now what a GPU's first work would otherwise wait for. `flags` holds
/// `hsa_amd_agent_preload_flag_t` bits; the clocks are read in any case.
#[export(locks)]
fn hsa_amd_agent_preload(agent: hsa_agent_t, flags: u64) -> hsa_status_t {
    let agent = agent.get(system)?;
    require(agent.info().device_type == DeviceType::Gpu, NOT_A_GPU)?;
    ensure(flags < 4, c"flags: unknown")?;
    #[cfg(feature = "kfd")]
    if let Some(gpu) = agent.gpu() {
        gpu.preload(flags as u32 & HSA_AMD_AGENT_PRELOAD_SKIP_BLITS == 0)?;
    }
    Ok(())
}

/// Newer than ROCm 7.2. Takes a `size_t` of level-2 cache to set aside. No chip that is supported
/// can set any aside, so only 0 is in range.
#[export(locks)]
fn hsa_amd_agent_set_attribute(
    agent: hsa_agent_t,
    attribute: hsa_amd_agent_attribute_t,
    value: InOut<c_void>,
) -> hsa_status_t {
    require(agent.get(system)?.info().device_type == DeviceType::Gpu, NOT_A_GPU)?;
    let is_known = attribute == HSA_AMD_AGENT_ATTRIBUTE_REQUEST_PERSISTING_L2_CACHE_SIZE;
    require(is_known, UNKNOWN_ATTRIBUTE)?;
    let is_zero = value.bytes(size_of::<usize>())?.iter().all(|&byte| byte == 0);
    ensure(is_zero, c"value: above the limit, which is 0")
}

fn cache_size(agent: &Agent, level: u8) -> Option<u32> {
    let size = *agent.info().cache_sizes.get(usize::from(level).checked_sub(1)?)?;
    (size != 0).then_some(size)
}

/// Calls `callback` for each of an agent's data caches, from level 1.
#[export(locks)]
fn hsa_agent_iterate_caches(
    agent: hsa_agent_t,
    callback: Callback<fn(cache: hsa_cache_t) -> CStatus>,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    let levels = (1..=4).filter(|&level| cache_size(agent, level).is_some());
    callback.visit(levels.map(|level| hsa_cache_t { handle: Kind::Cache.of_part(agent, level) }))
}

/// Answers a query about a cache.
#[export(locks)]
fn hsa_cache_get_info(
    cache: hsa_cache_t,
    attribute: hsa_cache_info_t,
    value: Info,
) -> hsa_status_t {
    let (level, size) = (Kind::Cache.part(system, cache.handle))
        .and_then(|(agent, level)| Some((level, cache_size(agent, level)?)))
        .ok_or(HSA_STATUS_ERROR_INVALID_CACHE)?;
    match attribute {
        HSA_CACHE_INFO_NAME_LENGTH => value.set(2_u32),
        HSA_CACHE_INFO_NAME => value.set([b'L', b'0' + level, 0]),
        HSA_CACHE_INFO_LEVEL => value.set(level),
        HSA_CACHE_INFO_SIZE => value.set(size),
        _ => Err(UNKNOWN_ATTRIBUTE),
    }
}
