//! Virtual-memory management, and dma-bufs.

use super::handles::{Kind, pool_handle};
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::system::{Agent, GRANULE, MemoryHandle, Permission};
use core::ptr::with_exposed_provenance_mut as pointer;

impl hsa_amd_vmem_alloc_handle_t {
    fn new(memory: MemoryHandle) -> Self {
        Self { handle: Kind::VirtualMemory.encode(memory.0) }
    }

    fn get(self) -> MemoryHandle {
        MemoryHandle(Kind::VirtualMemory.decode(self.handle))
    }
}

/// The same as `hsa_amd_vmem_address_reserve_align` with the default alignment.
#[export(locks)]
fn hsa_amd_vmem_address_reserve(
    va: Out<*mut c_void>,
    size: usize,
    address: u64,
    flags: u64,
) -> hsa_status_t {
    hsa_amd_vmem_address_reserve_align(va, size, address, 0, flags)
}

/// Sets addresses aside for `hsa_amd_vmem_map`, at `address` if that is possible. With
/// `HSA_AMD_VMEM_ADDRESS_NO_REGISTER` they are ordinary zeroed memory instead, of any size.
#[export(locks)]
fn hsa_amd_vmem_address_reserve_align(
    va: Out<*mut c_void>,
    size: usize,
    address: u64,
    alignment: u64,
    flags: u64,
) -> hsa_status_t {
    let (system, hint) = (system()?, address.try_into().unwrap_or(0));
    va.check()?;
    ensure(flags <= HSA_AMD_VMEM_ADDRESS_NO_REGISTER.into(), c"flags: unknown")?;
    ensure(size > 0 && (flags != 0 || size.is_multiple_of(GRANULE)), c"size: not whole pages")?;
    ensure(alignment == 0 || alignment.is_power_of_two(), c"alignment: not a power of two")?;
    let align = alignment.try_into().map_err(|_| Error::OutOfMemory)?;
    va.set(pointer(match flags {
        0 => system.reserve(size, align, hint)?,
        _ => system.reserve_pageable(size, align, hint)?,
    }))
}

/// Gives back a whole reservation in which nothing is mapped.
#[export(locks)]
unsafe fn hsa_amd_vmem_address_free(va: *mut c_void, size: usize) -> hsa_status_t {
    // SAFETY: HSA has the program finish with the addresses first.
    match unsafe { system()?.unreserve(va.addr(), size) } {
        Err(Error::BufferMapped) => {
            Err(HSA_STATUS_ERROR_RESOURCE_FREE.because(c"va: memory is still mapped there"))
        }
        Err(Error::InvalidArgument) => ensure(false, c"size: not that of the reservation"),
        freed => Ok(freed?),
    }
}

/// Creates whole pages of a pool's memory, with no address. `flags` must be 0.
#[export(locks)]
fn hsa_amd_vmem_handle_create(
    pool: hsa_amd_memory_pool_t,
    size: usize,
    r#type: hsa_amd_memory_type_t,
    flags: u64,
    memory_handle: Out<hsa_amd_vmem_alloc_handle_t>,
) -> hsa_status_t {
    let (system, pool) = (system()?, pool.get()?);
    memory_handle.check()?;
    ensure(size > 0 && size.is_multiple_of(GRANULE), c"size: not whole pages")?;
    ensure(r#type <= MEMORY_TYPE_PINNED, c"type: unknown")?;
    ensure(flags == 0, c"flags: not 0")?;
    memory_handle.set(hsa_amd_vmem_alloc_handle_t::new(system.create_memory(pool, size, r#type)?))
}

/// Gives up one reference. The memory goes once it has none, and is mapped nowhere.
#[export(locks)]
fn hsa_amd_vmem_handle_release(memory_handle: hsa_amd_vmem_alloc_handle_t) -> hsa_status_t {
    Ok(system()?.release_memory(memory_handle.get())?)
}

/// Puts whole pages of memory, from `in_offset` on, at reserved addresses where nothing is mapped.
/// No agent can use them before `hsa_amd_vmem_set_access`. `flags` must be 0.
#[export(locks)]
fn hsa_amd_vmem_map(
    va: *mut c_void,
    size: usize,
    in_offset: usize,
    memory_handle: hsa_amd_vmem_alloc_handle_t,
    flags: u64,
) -> hsa_status_t {
    let system = system()?;
    ensure(flags == 0, c"flags: not 0")?;
    match system.map(va.addr(), size, memory_handle.get(), in_offset) {
        Err(Error::InvalidAllocation) => ensure(false, c"memory_handle: stale"),
        Err(Error::InvalidArgument) => {
            ensure(false, c"not whole pages that are reserved, unmapped and within the memory")
        }
        mapped => Ok(mapped?),
    }
}

/// Undoes the mappings that make up exactly this range.
#[export(locks)]
unsafe fn hsa_amd_vmem_unmap(va: *mut c_void, size: usize) -> hsa_status_t {
    // SAFETY: HSA has the program finish with the memory first.
    Ok(unsafe { system()?.unmap(va.addr(), size) }?)
}

#[names_arguments]
fn grant(desc: &hsa_amd_memory_access_desc_t) -> Result<(&'static Agent, Permission), Failure> {
    let permission = match desc.permissions {
        HSA_ACCESS_PERMISSION_NONE => Some(Permission::None),
        HSA_ACCESS_PERMISSION_RO => Some(Permission::Read),
        HSA_ACCESS_PERMISSION_WO | HSA_ACCESS_PERMISSION_RW => Some(Permission::ReadWrite),
        _ => None,
    };
    Ok((desc.agent_handle.get()?, known(permission)?))
}

/// Sets what the listed agents may do with the mappings that make up exactly this range. An agent
/// that may write may read too.
#[export(locks)]
unsafe fn hsa_amd_vmem_set_access(
    va: *mut c_void,
    size: usize,
    desc: In<hsa_amd_memory_access_desc_t>,
    desc_cnt: usize,
) -> hsa_status_t {
    let system = system()?;
    ensure(desc_cnt > 0, c"desc_cnt: is 0")?;
    for wanted in desc.slice(desc_cnt)? {
        let (agent, permission) = grant(wanted)?;
        match system.check_access(va.addr(), size, agent, permission) {
            Err(Error::Unsupported) => ensure(false, c"desc: an agent cannot reach this memory")?,
            checked => checked?,
        }
    }
    desc.slice(desc_cnt)?.iter().try_for_each(|wanted| {
        let (agent, permission) = grant(wanted)?;
        // SAFETY: HSA has the program keep agents from doing what they may no longer do.
        Ok(unsafe { system.set_access(va.addr(), size, agent, permission) }?)
    })
}

/// Gives what an agent may do with the mapping that holds `va`.
#[export(locks)]
fn hsa_amd_vmem_get_access(
    va: *mut c_void,
    perms: Out<hsa_access_permission_t>,
    agent_handle: hsa_agent_t,
) -> hsa_status_t {
    perms.set(match system()?.permission(va.addr(), agent_handle.get()?)? {
        Permission::None => HSA_ACCESS_PERMISSION_NONE,
        Permission::Read => HSA_ACCESS_PERMISSION_RO,
        Permission::ReadWrite => HSA_ACCESS_PERMISSION_RW,
    })
}

/// Gives a new descriptor, which keeps the memory until it is closed. `flags` must be 0.
#[export(locks)]
fn hsa_amd_vmem_export_shareable_handle(
    dmabuf_fd: Out<c_int>,
    handle: hsa_amd_vmem_alloc_handle_t,
    flags: u64,
) -> hsa_status_t {
    let system = system()?;
    dmabuf_fd.check()?;
    ensure(flags == 0, c"flags: not 0")?;
    dmabuf_fd.set(system.export_memory(handle.get())?)
}

/// Gives a reference to the memory of a descriptor that this or another process has exported.
#[export(locks)]
fn hsa_amd_vmem_import_shareable_handle(
    dmabuf_fd: c_int,
    handle: Out<hsa_amd_vmem_alloc_handle_t>,
) -> hsa_status_t {
    let system = system()?;
    handle.check()?;
    match system.import_memory(dmabuf_fd) {
        Err(Error::File) => Err(HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS
            .because(c"dmabuf_fd: not memory of one of this process's GPUs")),
        imported => handle.set(hsa_amd_vmem_alloc_handle_t::new(imported?)),
    }
}

/// Gives another reference to the memory that is mapped at `addr`.
#[export(locks)]
fn hsa_amd_vmem_retain_alloc_handle(
    memory_handle: Out<hsa_amd_vmem_alloc_handle_t>,
    addr: *mut c_void,
) -> hsa_status_t {
    let system = system()?;
    memory_handle.check()?;
    memory_handle.set(hsa_amd_vmem_alloc_handle_t::new(system.retain_memory(addr.addr())?))
}

/// Gives the pool and the type that memory was created with.
#[export(locks)]
fn hsa_amd_vmem_get_alloc_properties_from_handle(
    memory_handle: hsa_amd_vmem_alloc_handle_t,
    pool: Out<hsa_amd_memory_pool_t>,
    r#type: Out<hsa_amd_memory_type_t>,
) -> hsa_status_t {
    let (its_pool, its_type) = system()?.memory_properties(memory_handle.get())?;
    pool.check()?;
    r#type.set(its_type)?;
    pool.set(hsa_amd_memory_pool_t { handle: pool_handle(its_pool) })
}

/// Gives a dma-buf of the VRAM allocation that holds a range, and the range's offset in it. It also
/// reaches any allocation that shares a block with this one.
#[export(locks)]
fn hsa_amd_portable_export_dmabuf(
    ptr: *const c_void,
    size: usize,
    dmabuf: Out<c_int>,
    offset: Out<u64>,
) -> hsa_status_t {
    let system = system()?;
    present(ptr)?;
    ensure(size > 0, c"size: is 0")?;
    dmabuf.check()?;
    offset.check()?;
    match system.export_dmabuf(ptr.addr(), size) {
        Err(Error::Unsupported) => {
            Err(HSA_STATUS_ERROR_INVALID_AGENT.because(c"ptr: not in a GPU's memory"))
        }
        exported => exported
            .map_err(Failure::from)
            .and_then(|(file, start)| dmabuf.set(file).and(offset.set(start))),
    }
}

/// The same. With `HSA_AMD_DMABUF_MAPPING_TYPE_PCIE` it refuses VRAM that other devices cannot
/// reach, for lack of a large BAR.
#[export(locks)]
fn hsa_amd_portable_export_dmabuf_v2(
    ptr: *const c_void,
    size: usize,
    dmabuf: Out<c_int>,
    offset: Out<u64>,
    flags: u64,
) -> hsa_status_t {
    let system = system()?;
    ensure(flags <= HSA_AMD_DMABUF_MAPPING_TYPE_PCIE.into(), c"flags: unknown")?;
    let pool = system.allocation(ptr.addr(), size).and_then(|memory| system.pool_of(&memory));
    let is_hidden = flags != 0 && pool.is_some_and(|pool| !pool.info.host_accessible);
    require(
        !is_hidden,
        HSA_STATUS_ERROR_NOT_SUPPORTED.because(c"flags: the GPU has no large BAR"),
    )?;
    hsa_amd_portable_export_dmabuf(ptr, size, dmabuf, offset)
}

/// Closes a dma-buf.
#[export(locks)]
unsafe fn hsa_amd_portable_close_dmabuf(dmabuf: c_int) -> hsa_status_t {
    system()?;
    // SAFETY: HSA has the program give a descriptor of its own, which it does not use again.
    let closed = unsafe { aqlite_core::runtime::kfd::close_descriptor(dmabuf) };
    require(closed, HSA_STATUS_ERROR_RESOURCE_FREE.because(c"dmabuf: not an open descriptor"))
}
