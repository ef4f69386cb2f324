//! Regions and memory pools: two views of the same memory.

use super::handles::pool_handle;
use crate::prelude::*;
use aqlite_core::runtime::system::{Access, GRANULE, Link, Pool, PoolKind};

/// Regions and pools have the same flags.
pub fn global_flags(pool: Pool<'_>) -> u32 {
    match pool.info.kind {
        PoolKind::Fine => HSA_REGION_GLOBAL_FLAG_FINE_GRAINED,
        PoolKind::Kernarg => HSA_REGION_GLOBAL_FLAG_FINE_GRAINED | HSA_REGION_GLOBAL_FLAG_KERNARG,
        PoolKind::ExtendedFine => HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED,
        PoolKind::Coarse => HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED,
        _ => 0,
    }
}

/// The pool of the allocation that holds a range.
pub fn pool_at(system: &System, address: usize, size: usize) -> Option<Pool<'_>> {
    system.pool_of(&system.allocation(address, size)?)
}

/// Whether allocations from the pool are in the host's memory.
fn is_system(pool: Pool<'_>) -> bool {
    !pool.owner.is_device() && pool.info.kind != PoolKind::Group
}

/// The answer to a query about allocation, which is 0 where there can be none.
fn if_global(pool: Pool<'_>, size: usize) -> usize {
    if pool.info.kind == PoolKind::Group { 0 } else { size }
}

/// The attributes that regions and pools share, under the same numbers.
fn shared_info(pool: Pool<'_>, attribute: u32, value: Info) -> hsa_status_t {
    let is_global = pool.info.kind != PoolKind::Group;
    match attribute {
        HSA_REGION_INFO_SEGMENT if is_global => value.set(HSA_REGION_SEGMENT_GLOBAL),
        HSA_REGION_INFO_SEGMENT => value.set(HSA_REGION_SEGMENT_GROUP),
        HSA_REGION_INFO_GLOBAL_FLAGS => value.set(global_flags(pool)),
        HSA_REGION_INFO_SIZE => value.set(pool.info.size),
        HSA_REGION_INFO_RUNTIME_ALLOC_ALLOWED => value.set(is_global),
        HSA_REGION_INFO_RUNTIME_ALLOC_GRANULE | HSA_REGION_INFO_RUNTIME_ALLOC_ALIGNMENT => {
            value.set(if_global(pool, GRANULE))
        }
        _ => Err(UNKNOWN_ATTRIBUTE),
    }
}

/// Calls `callback` for an agent's own regions, and then for the host's if it has no kernarg
/// region of its own. A GPU's fine-grained pool is a region only in an xGMI hive, and an
/// extended-scope pool never is.
#[export(locks)]
fn hsa_agent_iterate_regions(
    agent: hsa_agent_t,
    callback: Callback<fn(region: hsa_region_t) -> CStatus>,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    let lacks_kernarg = agent.pools().all(|pool| pool.info.kind != PoolKind::Kernarg);
    let host = system.agent(0).filter(|_| lacks_kernarg);
    let pools = [agent].into_iter().chain(host).flat_map(|owner| owner.pools());
    // Programs take the first fine-grained region for host memory.
    let regions = pools.filter(|&pool| match pool.info.kind {
        PoolKind::Fine => is_system(pool) || pool.owner.info().gpu.hive != 0,
        kind => kind != PoolKind::ExtendedFine,
    });
    callback.visit(regions.map(|pool| hsa_region_t { handle: pool_handle(pool) }))
}

/// Answers a query about a region.
#[export(locks)]
fn hsa_region_get_info(
    region: hsa_region_t,
    attribute: hsa_region_info_t,
    value: Info,
) -> hsa_status_t {
    let pool = region.get(system)?;
    match attribute {
        HSA_REGION_INFO_ALLOC_MAX_SIZE => value.set(if_global(pool, pool.info.size)),
        HSA_REGION_INFO_ALLOC_MAX_PRIVATE_WORKGROUP_SIZE => value.set(0_u32),
        // Programs find VRAM by this, so it is false even where the host can map that.
        HSA_AMD_REGION_INFO_HOST_ACCESSIBLE => value.set(is_system(pool)),
        HSA_AMD_REGION_INFO_BASE => value.set(0_usize),
        HSA_AMD_REGION_INFO_BUS_WIDTH => value.set(pool.owner.info().gpu.memory_width),
        HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY => value.set(pool.owner.info().gpu.memory_mhz),
        _ => shared_info(pool, attribute, value),
    }
}

/// Calls `callback` for each pool that an agent owns.
#[export(locks)]
fn hsa_amd_agent_iterate_memory_pools(
    agent: hsa_agent_t,
    callback: Callback<fn(memory_pool: hsa_amd_memory_pool_t) -> CStatus>,
) -> hsa_status_t {
    let pools = agent.get(system)?.pools();
    callback.visit(pools.map(|pool| hsa_amd_memory_pool_t { handle: pool_handle(pool) }))
}

/// Answers a query about a pool.
#[export(locks)]
fn hsa_amd_memory_pool_get_info(
    memory_pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_memory_pool_info_t,
    value: Info,
) -> hsa_status_t {
    let pool = memory_pool.get(system)?;
    match attribute {
        HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL => {
            let all_reach = system.agents().all(|agent| agent.access(pool) != Access::Never);
            value.set(is_system(pool) && all_reach)
        }
        HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE => value.set(if_global(pool, pool.info.size)),
        HSA_AMD_MEMORY_POOL_INFO_LOCATION if is_hosts(pool) => {
            value.set(HSA_AMD_MEMORY_POOL_LOCATION_CPU)
        }
        HSA_AMD_MEMORY_POOL_INFO_LOCATION => value.set(HSA_AMD_MEMORY_POOL_LOCATION_GPU),
        // A GPU translates an aligned block of this size with one entry.
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE => {
            value.set(if_global(pool, if pool.owner.is_device() { 2 << 20 } else { GRANULE }))
        }
        _ => shared_info(pool, attribute, value),
    }
}

pub fn is_hosts(pool: Pool<'_>) -> bool {
    pool.owner.info().device_type as u32 == HSA_DEVICE_TYPE_CPU
}

/// Answers a query about how an agent reaches a pool.
#[export(locks)]
fn hsa_amd_agent_memory_pool_get_info(
    agent: hsa_agent_t,
    memory_pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_agent_memory_pool_info_t,
    value: Info,
) -> hsa_status_t {
    let (agent, pool) = (agent.get(system)?, memory_pool.get(system)?);
    let access = agent.access(pool);
    let link = agent.link(pool.owner).filter(|_| access != Access::Never);
    match attribute {
        HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS => value.set(access as u32),
        HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS => value.set(u32::from(link.is_some())),
        HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO => {
            link.map_or(value.check(), |link| value.set(link_info(link)))
        }
        _ => Err(UNKNOWN_ATTRIBUTE),
    }
}

fn link_info(link: Link) -> hsa_amd_memory_pool_link_info_t {
    let link_type =
        if link.xgmi { HSA_AMD_LINK_INFO_TYPE_XGMI } else { HSA_AMD_LINK_INFO_TYPE_PCIE };
    hsa_amd_memory_pool_link_info_t {
        min_latency: link.latency[0],
        max_latency: link.latency[1],
        min_bandwidth: link.bandwidth[0],
        max_bandwidth: link.bandwidth[1],
        atomic_support_32bit: link.atomics,
        atomic_support_64bit: link.atomics,
        coherent_support: link.coherent,
        link_type,
        numa_distance: link.distance,
    }
}

/// Says whether `hsa_amd_memory_migrate` can move memory between two pools: only from a pool to
/// itself.
#[export(locks)]
fn hsa_amd_memory_pool_can_migrate(
    src_memory_pool: hsa_amd_memory_pool_t,
    dst_memory_pool: hsa_amd_memory_pool_t,
    result: Out<bool>,
) -> hsa_status_t {
    result
        .set(pool_handle(src_memory_pool.get(system)?) == pool_handle(dst_memory_pool.get(system)?))
}

/// Succeeds for memory that is of `memory_pool` already, and is otherwise out of resources.
#[export(locks)]
fn hsa_amd_memory_migrate(
    ptr: *const c_void,
    memory_pool: hsa_amd_memory_pool_t,
    flags: u32,
) -> hsa_status_t {
    memory_pool.get(system)?;
    ensure(flags == 0, c"flags: not 0")?;
    let pool = pool_at(system, ptr.addr(), 1).ok_or(invalid(c"ptr: not in an allocation"))?;
    let stuck = c"memory_pool: memory cannot move between pools";
    require(
        pool_handle(pool) == memory_pool.handle,
        HSA_STATUS_ERROR_OUT_OF_RESOURCES.because(stuck),
    )
}
