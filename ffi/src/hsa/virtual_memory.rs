//! Virtual-memory management, and dma-bufs.

use super::handles::{Kind, pool_handle};
use super::pool::pool_at;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::system::{Agent, GRANULE, MemoryHandle, Permission};
use core::ptr::with_exposed_provenance_mut as pointer;

const STILL_MAPPED: Failure =
    HSA_STATUS_ERROR_RESOURCE_FREE.because(c"va: memory is still mapped there");

impl From<MemoryHandle> for hsa_amd_vmem_alloc_handle_t {
    fn from(memory: MemoryHandle) -> Self {
        Self { handle: Kind::VirtualMemory.encode(memory.0) }
    }
}

impl hsa_amd_vmem_alloc_handle_t {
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
    hsa_amd_vmem_address_reserve_align(system, va, size, address, 0, flags)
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
    let hint = address.try_into().unwrap_or(0);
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
    unsafe { system.unreserve(va.addr(), size) }
        .explain(Error::BufferMapped, STILL_MAPPED)
        .explain(Error::InvalidArgument, invalid(c"size: not that of the reservation"))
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
    let pool = pool.get(system)?;
    memory_handle.check()?;
    ensure(size > 0 && size.is_multiple_of(GRANULE), c"size: not whole pages")?;
    ensure(r#type <= MEMORY_TYPE_PINNED, c"type: unknown")?;
    ensure(flags == 0, c"flags: not 0")?;
    memory_handle.set(system.create_memory(pool, size, r#type)?.into())
}

/// Gives up one reference. The memory goes once it has none, and is mapped nowhere.
#[export(locks)]
fn hsa_amd_vmem_handle_release(memory_handle: hsa_amd_vmem_alloc_handle_t) -> hsa_status_t {
    Ok(system.release_memory(memory_handle.get())?)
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
    ensure(flags == 0, c"flags: not 0")?;
    let unfit = invalid(c"not whole pages that are reserved, unmapped and within the memory");
    (system.map(va.addr(), size, memory_handle.get(), in_offset))
        .explain(Error::InvalidAllocation, invalid(c"memory_handle: stale"))
        .explain(Error::InvalidArgument, unfit)
}

/// Undoes the mappings that make up exactly this range.
#[export(locks)]
unsafe fn hsa_amd_vmem_unmap(va: *mut c_void, size: usize) -> hsa_status_t {
    // SAFETY: HSA has the program finish with the memory first.
    Ok(unsafe { system.unmap(va.addr(), size) }?)
}

impl hsa_amd_memory_access_desc_t {
    fn get(self, system: &System) -> Result<(&Agent, Permission), Failure> {
        let agent = self.agent_handle.get(system)?;
        match self.permissions {
            HSA_ACCESS_PERMISSION_NONE => Ok((agent, Permission::None)),
            HSA_ACCESS_PERMISSION_RO => Ok((agent, Permission::Read)),
            HSA_ACCESS_PERMISSION_WO | HSA_ACCESS_PERMISSION_RW => {
                Ok((agent, Permission::ReadWrite))
            }
            _ => Err(HSA_STATUS_ERROR_INVALID_ARGUMENT),
        }
    }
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
    ensure(desc_cnt > 0, c"desc_cnt: is 0")?;
    let grants = desc.slice(desc_cnt)?.iter().map(|desc| blame(desc.get(system), c"desc"));
    for grant in grants.clone() {
        let (agent, permission) = grant?;
        (system.check_access(va.addr(), size, agent, permission))
            .explain(Error::Unsupported, invalid(c"desc: an agent cannot reach this memory"))?;
    }
    // SAFETY: HSA has the program keep agents from doing what they may no longer do.
    let set = |(agent, to)| unsafe { system.set_access(va.addr(), size, agent, to) };
    Ok(grants.flatten().try_for_each(set)?)
}

/// Gives what an agent may do with the mapping that holds `va`.
#[export(locks)]
fn hsa_amd_vmem_get_access(
    va: *mut c_void,
    perms: Out<hsa_access_permission_t>,
    agent_handle: hsa_agent_t,
) -> hsa_status_t {
    perms.set(match system.permission(va.addr(), agent_handle.get(system)?)? {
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
    handle.check()?;
    let foreign = HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS
        .because(c"dmabuf_fd: not memory of one of this process's GPUs");
    handle.set(system.import_memory(dmabuf_fd).explain(Error::File, foreign)?.into())
}

/// Gives another reference to the memory that is mapped at `addr`.
#[export(locks)]
fn hsa_amd_vmem_retain_alloc_handle(
    memory_handle: Out<hsa_amd_vmem_alloc_handle_t>,
    addr: *mut c_void,
) -> hsa_status_t {
    memory_handle.check()?;
    memory_handle.set(system.retain_memory(addr.addr())?.into())
}

/// Gives the pool and the type that memory was created with.
#[export(locks)]
fn hsa_amd_vmem_get_alloc_properties_from_handle(
    memory_handle: hsa_amd_vmem_alloc_handle_t,
    pool: Out<hsa_amd_memory_pool_t>,
    r#type: Out<hsa_amd_memory_type_t>,
) -> hsa_status_t {
    let (its_pool, its_type) = system.memory_properties(memory_handle.get())?;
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
    present(ptr)?;
    ensure(size > 0, c"size: is 0")?;
    dmabuf.check()?;
    offset.check()?;
    let elsewhere = HSA_STATUS_ERROR_INVALID_AGENT.because(c"ptr: not in a GPU's memory");
    let exported = system.export_dmabuf(ptr.addr(), size);
    let (file, start) = exported.explain(Error::Unsupported, elsewhere)?;
    dmabuf.set(file).and(offset.set(start))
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
    ensure(flags <= HSA_AMD_DMABUF_MAPPING_TYPE_PCIE.into(), c"flags: unknown")?;
    let is_hidden = pool_at(system, ptr.addr(), size).is_some_and(|it| !it.info.host_accessible);
    let small_bar = HSA_STATUS_ERROR_NOT_SUPPORTED.because(c"flags: the GPU has no large BAR");
    require(flags == 0 || !is_hidden, small_bar)?;
    hsa_amd_portable_export_dmabuf(system, ptr, size, dmabuf, offset)
}

/// Closes a dma-buf.
#[export(locks)]
unsafe fn hsa_amd_portable_close_dmabuf(dmabuf: c_int) -> hsa_status_t {
    // SAFETY: HSA has the program give a descriptor of its own, which it does not use again.
    let closed = unsafe { aqlite_core::runtime::kfd::close_descriptor(dmabuf) };
    require(closed, HSA_STATUS_ERROR_RESOURCE_FREE.because(c"dmabuf: not an open descriptor"))
}
