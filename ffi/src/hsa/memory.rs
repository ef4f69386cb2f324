//! Allocations, locks and pointers.

use super::handles::{check_agents, pool_handle};
use super::pool::{global_flags, is_hosts, pool_at};
use crate::prelude::*;
use aqlite_core::runtime::system::{Access, Agent, Allocation, AllocationFlags, PoolKind};
use core::ptr::with_exposed_provenance_mut as pointer;

const NO_ALLOCATION: Failure =
    HSA_STATUS_ERROR_INVALID_ALLOCATION.because(c"ptr: not in an allocation");

const _: () = {
    assert!(AllocationFlags::COHERENT.bits() == HSA_AMD_MEMORY_POOL_PCIE_FLAG);
    assert!(AllocationFlags::CONTIGUOUS.bits() == HSA_AMD_MEMORY_POOL_CONTIGUOUS_FLAG);
    assert!(AllocationFlags::EXECUTABLE.bits() == HSA_AMD_MEMORY_POOL_EXECUTABLE_FLAG);
    assert!(AllocationFlags::UNCACHED.bits() == HSA_AMD_MEMORY_POOL_UNCACHED_FLAG);
};

/// Allocates whole pages of a region.
#[export(locks)]
fn hsa_memory_allocate(region: hsa_region_t, size: usize, ptr: Out<*mut c_void>) -> hsa_status_t {
    let pool = hsa_amd_memory_pool_t { handle: pool_handle(region.get(system)?) };
    hsa_amd_memory_pool_allocate(system, pool, size, 0, ptr)
}

/// Allocates whole pages of a pool. `flags` holds `hsa_amd_memory_pool_flag_t` bits.
#[export(locks)]
fn hsa_amd_memory_pool_allocate(
    memory_pool: hsa_amd_memory_pool_t,
    size: usize,
    flags: u32,
    ptr: Out<*mut c_void>,
) -> hsa_status_t {
    let (pool, flags) = (memory_pool.get(system)?, known(AllocationFlags::from_bits(flags))?);
    ptr.check()?;
    ensure(size > 0, c"size: is 0")?;
    ptr.set(pointer(system.allocate_with(pool, size, flags)?))
}

/// Frees what either allocator gave. Null is ignored; any other pointer is an invalid allocation.
/// If the driver keeps the memory, the system event handlers get a memory error and the call fails.
#[export(locks)]
unsafe fn hsa_memory_free(ptr: *mut c_void) -> hsa_status_t {
    if !ptr.is_null() {
        // SAFETY: the caller has finished with the memory.
        unsafe { system.free(ptr.addr()) }?;
    }
    Ok(())
}

/// The same as `hsa_memory_free`.
#[export(locks)]
unsafe fn hsa_amd_memory_pool_free(ptr: *mut c_void) -> hsa_status_t {
    // SAFETY: the two contracts are the same.
    unsafe { hsa_memory_free(system, ptr) }
}

/// Lets an agent use a coarse-grained buffer. Others keep their access.
#[export(locks)]
fn hsa_memory_assign_agent(
    ptr: *mut c_void,
    agent: hsa_agent_t,
    access: hsa_access_permission_t,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    present(ptr)?;
    let is_known = (HSA_ACCESS_PERMISSION_RO..=HSA_ACCESS_PERMISSION_RW).contains(&access);
    ensure(is_known, c"access: unknown")?;
    if system.allocation(ptr.addr(), 1).is_some() {
        system.allow_access(ptr.addr(), agent)?;
    }
    Ok(())
}

/// Checks a hint that full-profile agents will use a buffer. They need no preparation.
#[export(locks)]
fn hsa_memory_register(ptr: *mut c_void, size: usize) -> hsa_status_t {
    ensure(ptr.is_null() || size != 0, c"size: is 0")
}

/// Withdraws the hint.
#[export(locks)]
fn hsa_memory_deregister(_ptr: *mut c_void, _size: usize) -> hsa_status_t {
    Ok(())
}

/// Lets these agents use an allocation, beside those that can already. `flags` must be null. As in
/// ROCr, the host is passed over for VRAM that it cannot map.
#[export(locks)]
fn hsa_amd_agents_allow_access(
    agents: List<hsa_agent_t>,
    flags: In<u32>,
    ptr: *const c_void,
) -> hsa_status_t {
    ensure(!agents.is_empty(), c"num_agents: is 0")?;
    ensure(flags.is_null(), c"flags: not null")?;
    present(ptr)?;
    let agents = agents.get()?;
    check_agents(system, agents)?;
    let pool = pool_at(system, ptr.addr(), 1).ok_or(NO_ALLOCATION)?;
    let agents = || agents.iter().filter_map(|agent| agent.get(system).ok());
    let can_reach = |agent: &&Agent| agent.access(pool) != Access::Never;
    let is_refused = agents().any(|agent| agent.is_device() && !can_reach(&agent));
    ensure(!is_refused, c"agents: one of them cannot reach this memory")?;
    Ok(agents().filter(can_reach).try_for_each(|agent| system.allow_access(ptr.addr(), agent))?)
}

/// Lets every agent use some of the program's own memory, at the address given back.
#[export(locks)]
unsafe fn hsa_amd_memory_lock(
    host_ptr: *mut c_void,
    size: usize,
    agents: InOut<hsa_agent_t>,
    num_agent: c_int,
    agent_ptr: Out<*mut c_void>,
) -> hsa_status_t {
    let pool = hsa_amd_memory_pool_t {
        handle: pool_handle(non_null(system.host_pool(PoolKind::Coarse))?),
    };
    // SAFETY: HSA has the program keep locked memory mapped.
    unsafe {
        hsa_amd_memory_lock_to_pool(system, host_ptr, size, agents, num_agent, pool, 0, agent_ptr)
    }
}

/// The same, as memory of one of the host's pools. `flags` holds `hsa_amd_memory_pool_flag_t` bits,
/// which change nothing: locked memory is always coherent.
#[export(locks)]
unsafe fn hsa_amd_memory_lock_to_pool(
    host_ptr: *mut c_void,
    size: usize,
    agents: InOut<hsa_agent_t>,
    num_agent: c_int,
    pool: hsa_amd_memory_pool_t,
    flags: u32,
    agent_ptr: Out<*mut c_void>,
) -> hsa_status_t {
    let pool = pool.get(system)?;
    let not_hosts = HSA_STATUS_ERROR_INVALID_MEMORY_POOL.because(c"pool: not host memory");
    require(is_hosts(pool) && pool.info.kind != PoolKind::Group, not_hosts)?;
    ensure(AllocationFlags::from_bits(flags).is_some(), c"flags: unknown")?;
    agent_ptr.check()?;
    present(host_ptr)?;
    ensure(size > 0, c"size: is 0")?;
    ensure(num_agent >= 0, c"num_agent: negative")?;
    let agree = agents.is_null() == (num_agent == 0);
    ensure(agree, c"agents: must be null if, and only if, there are none")?;
    blame(check_agents(system, agents.slice(num_agent as usize)?), c"agents")?;
    // SAFETY: HSA has the program keep locked memory mapped.
    agent_ptr.set(pointer(unsafe { system.lock(host_ptr.expose_provenance(), size, pool) }?))
}

/// Undoes one lock that starts at `host_ptr`. What any of those locks gave stays valid until all are
/// undone. As in ROCr, any other pointer is ignored.
#[export(locks)]
unsafe fn hsa_amd_memory_unlock(host_ptr: *mut c_void) -> hsa_status_t {
    // SAFETY: agents have finished with the memory.
    _ = unsafe { system.unlock(host_ptr.addr()) };
    Ok(())
}

/// Describes the allocation or locked range that holds `ptr`, in as much of `info` as its `size`
/// allows. If the last three arguments are given, it also lists the agents that can use it.
#[export(locks)]
fn hsa_amd_pointer_info(
    ptr: *const c_void,
    info: Out<hsa_amd_pointer_info_t>,
    alloc: Option<extern "C" fn(size: usize) -> Info>,
    num_agents_accessible: Out<u32>,
    accessible: Out<Out<hsa_agent_t>>,
) -> hsa_status_t {
    present(ptr)?;
    let info = info.pointer()?;
    // SAFETY: every version of the structure starts with its size.
    let size = unsafe { info.cast::<u32>().read() }.min(size_of::<hsa_amd_pointer_info_t>() as u32);
    ensure(size != 0, c"info: its size is 0")?;
    let memory = system.allocation(ptr.addr(), 1);
    let answer = hsa_amd_pointer_info_t { size, ..describe(system, ptr.addr(), memory) };
    // SAFETY: the caller's structure has at least `size` bytes.
    unsafe { info.as_ptr().cast::<u8>().copy_from((&raw const answer).cast(), size as usize) };

    let Some(alloc) = alloc.filter(|_| !num_agents_accessible.is_null() && !accessible.is_null())
    else {
        return Ok(());
    };
    let users = memory.map_or(0, |memory| memory.agents);
    let agents = || system.agents().filter(|agent| users >> agent.index() & 1 != 0);
    let count = agents().count();
    let list =
        if count == 0 { Info::NULL } else { alloc(count * size_of::<hsa_agent_t>()) }.array();
    let no_room = HSA_STATUS_ERROR_OUT_OF_RESOURCES.because(c"alloc: gave null");
    require(list.set_all(agents().take(count).map(Into::into)).is_ok() || count == 0, no_room)?;
    num_agents_accessible.set(count as u32).and(accessible.set(list))
}

/// Zeros describe an unknown address.
fn describe(
    system: &System,
    _address: usize,
    memory: Option<Allocation>,
) -> hsa_amd_pointer_info_t {
    let Some((memory, pool)) = memory.and_then(|it| Some((it, system.pool_of(&it)?))) else {
        #[cfg(feature = "kfd")]
        if let Some(reserved) = system.reservation(_address) {
            return hsa_amd_pointer_info_t {
                r#type: HSA_EXT_POINTER_TYPE_RESERVED_ADDR,
                hostBaseAddress: pointer(reserved.range.start),
                sizeInBytes: reserved.range.len(),
                registered: !reserved.is_pageable,
                ..hsa_amd_pointer_info_t::ZERO
            };
        }
        return hsa_amd_pointer_info_t::ZERO;
    };
    let has = |flag: AllocationFlags| memory.flags.contains(flag);
    let properties = [
        (has(AllocationFlags::EXECUTABLE), HSA_AMD_POINTER_INFO_ALLOC_FLAG_EXECUTABLE),
        (has(AllocationFlags::CONTIGUOUS), HSA_AMD_POINTER_INFO_ALLOC_FLAG_CONTIGUOUS),
        (pool.owner.is_device(), HSA_AMD_POINTER_INFO_ALLOC_FLAG_NONPAGED),
        (memory.host_address.is_some(), HSA_AMD_POINTER_INFO_ALLOC_FLAG_HOST_ACCESS),
    ];
    hsa_amd_pointer_info_t {
        size: 0,
        alloc_flags: properties.into_iter().map(|(has, flag)| u32::from(has) * flag).sum(),
        r#type: match memory {
            Allocation { locked: true, .. } => HSA_EXT_POINTER_TYPE_LOCKED,
            Allocation { attached: true, .. } => HSA_EXT_POINTER_TYPE_IPC,
            Allocation { mapped: true, .. } => HSA_EXT_POINTER_TYPE_HSA_VMEM,
            _ => HSA_EXT_POINTER_TYPE_HSA,
        },
        registered: true,
        agentBaseAddress: pointer(memory.block.address),
        hostBaseAddress: pointer(memory.host_address.unwrap_or(0)),
        sizeInBytes: memory.block.size,
        userData: pointer(memory.user_data),
        agentOwner: pool.owner.into(),
        global_flags: global_flags(pool),
    }
}

/// Keeps a pointer with the allocation that holds `ptr`, for `hsa_amd_pointer_info`.
#[export(locks)]
fn hsa_amd_pointer_info_set_userdata(ptr: *const c_void, userdata: *mut c_void) -> hsa_status_t {
    let is_set = system.set_user_data(ptr.addr(), userdata.expose_provenance()).is_ok();
    ensure(is_set, c"ptr: not in an allocation")
}

/// Has `callback` called once, just before the allocation that holds `ptr` is freed.
#[export(locks)]
unsafe fn hsa_amd_register_deallocation_callback(
    ptr: *mut c_void,
    callback: hsa_amd_deallocation_callback_t,
    user_data: *mut c_void,
) -> hsa_status_t {
    present(ptr)?;
    // SAFETY: HSA lets the callback run on whichever thread frees the memory.
    Ok(unsafe { system.watch(ptr.addr(), non_null(callback)?, user_data.expose_provenance()) }?)
}

/// Withdraws one such callback.
#[export(locks)]
fn hsa_amd_deregister_deallocation_callback(
    ptr: *mut c_void,
    callback: hsa_amd_deallocation_callback_t,
) -> hsa_status_t {
    let is_withdrawn = system.unwatch(ptr.addr(), non_null(callback)?).is_ok();
    ensure(is_withdrawn, c"callback: not registered for this pointer")
}
