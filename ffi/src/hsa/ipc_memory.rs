//! Memory that processes share.

use super::handles::check_agents;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::system::{Access, Agent, Allocation, GRANULE, IpcHandle};
use core::ptr::with_exposed_provenance_mut as pointer;

/// Lets another process on this machine map a whole allocation, for as long as it lives. Host memory
/// keeps its address and contents, and nothing may write it during the first call for it. For VRAM
/// the first call starts a thread that answers such processes.
#[export(locks)]
unsafe fn hsa_amd_ipc_memory_create(
    ptr: *mut c_void,
    len: usize,
    handle: Out<hsa_amd_ipc_memory_t>,
) -> hsa_status_t {
    handle.check()?;
    let is_whole = system.allocation(ptr.addr(), 1).is_some_and(|Allocation { block, .. }| {
        let sizes = [block.size, block.size.next_multiple_of(GRANULE)];
        block.address == ptr.addr() && sizes.contains(&len)
    });
    ensure(is_whole, c"ptr: with len, not a whole allocation")?;
    // SAFETY: the program keeps its writers away from host memory meanwhile.
    let shared = unsafe { system.share_with_processes(ptr.addr()) };
    let unfit = c"ptr: not shareable: a link's, a simulator's, mapped or locked memory, \
        host memory beside a GPU, or VRAM before Linux 6.9";
    let words = blame(shared.explain(Error::Unsupported, invalid(unfit)), c"ptr")?.to_words();
    handle.set(hsa_amd_ipc_memory_t { handle: words })
}

/// Maps what another process has shared, for the listed agents or, with none, for every GPU that
/// can reach it. GPUs cannot reach shared host memory. A process cannot attach VRAM that it has
/// shared itself: that is `HSA_STATUS_ERROR_INVALID_ARGUMENT`.
#[export(waits)]
fn hsa_amd_ipc_memory_attach(
    handle: In<hsa_amd_ipc_memory_t>,
    len: usize,
    num_agents: u32,
    mapping_agents: In<hsa_agent_t>,
    mapped_ptr: Out<*mut c_void>,
) -> hsa_status_t {
    let shared = IpcHandle::from_words(handle.get()?.handle);
    mapped_ptr.check()?;
    ensure(len <= shared.size(), c"len: more than was shared")?;
    let listed = mapping_agents.slice(num_agents as usize)?;
    check_agents(system, listed)?;
    let is_wanted = |agent: &Agent, access: Access| match listed {
        [] => agent.is_device() && access != Access::Never,
        _ => listed.contains(&agent.into()),
    };
    mapped_ptr.set(pointer(system.attach(&shared, &is_wanted)?))
}

/// Undoes `hsa_amd_ipc_memory_attach`.
#[export(locks)]
unsafe fn hsa_amd_ipc_memory_detach(mapped_ptr: *mut c_void) -> hsa_status_t {
    // SAFETY: HSA has the program finish with the memory first.
    unsafe { system.detach(mapped_ptr.addr()) }
        .explain(Error::InvalidAllocation, invalid(c"mapped_ptr: not attached memory"))
}
