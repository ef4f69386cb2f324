//! Memory that processes share.

use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::system::{Access, Agent, GRANULE, IpcHandle};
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
    let system = system()?;
    handle.check()?;
    let block = system.allocation(ptr.addr(), 1).map(|memory| memory.block);
    let sizes = block
        .filter(|block| block.address == ptr.addr())
        .map(|block| [block.size, block.size.next_multiple_of(GRANULE)]);
    ensure(
        sizes.is_some_and(|sizes| sizes.contains(&len)),
        c"ptr: with len, not a whole allocation",
    )?;
    // SAFETY: the program keeps its writers away from host memory meanwhile.
    match unsafe { system.share_with_processes(ptr.addr()) } {
        Err(Error::Unsupported) => ensure(
            false,
            c"ptr: not shareable: a link's, a simulator's, mapped or locked memory, host memory beside a GPU, or VRAM before Linux 6.9",
        ),
        shared => handle.set(hsa_amd_ipc_memory_t { handle: shared?.to_words() }),
    }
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
    let (system, shared) = (system()?, IpcHandle::from_words(handle.get()?.handle));
    mapped_ptr.check()?;
    ensure(len <= shared.size(), c"len: more than was shared")?;
    let listed = mapping_agents.slice(num_agents as usize)?;
    listed.iter().try_for_each(|agent| agent.get().map(drop))?;
    let is_wanted = |agent: &Agent, access: Access| match listed {
        [] => agent.is_device() && access != Access::Never,
        _ => listed.iter().any(|it| it.handle == hsa_agent_t::from(agent).handle),
    };
    mapped_ptr.set(pointer(system.attach(&shared, &is_wanted)?))
}

/// Undoes `hsa_amd_ipc_memory_attach`.
#[export(locks)]
unsafe fn hsa_amd_ipc_memory_detach(mapped_ptr: *mut c_void) -> hsa_status_t {
    // SAFETY: HSA has the program finish with the memory first.
    match unsafe { system()?.detach(mapped_ptr.addr()) } {
        Err(Error::InvalidAllocation) => ensure(false, c"mapped_ptr: not attached memory"),
        detached => Ok(detached?),
    }
}
