//! Copies and fills.

use super::signal::as_handles;
use crate::prelude::*;
use aqlite_core::runtime::system::{Agent, Pitched, Transfer};

#[names_arguments]
fn linear(dst: *mut c_void, src: *const c_void, size: usize) -> Result<Transfer, Failure> {
    system()?;
    present(dst)?;
    present(src)?;
    ensure(
        dst.addr().max(src.addr()).checked_add(size).is_some(),
        c"size: the range passes the end of memory",
    )?;
    Ok(Transfer::copy(dst.expose_provenance(), src.expose_provenance(), size))
}

/// Copies between any two buffers, and returns when it is done.
#[export(waits)]
unsafe fn hsa_memory_copy(dst: *mut c_void, src: *const c_void, size: usize) -> hsa_status_t {
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    Ok(unsafe { system()?.transfer(&linear(dst, src, size)?) }?)
}

/// Sets `count` words of an allocation or a locked range.
#[export(waits)]
unsafe fn hsa_amd_memory_fill(ptr: *mut c_void, value: u32, count: usize) -> hsa_status_t {
    let system = system()?;
    present(ptr)?;
    let size = count.checked_mul(4).ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
    ensure(ptr.addr().is_multiple_of(4), c"ptr: not aligned to 4 bytes")?;
    require(
        count == 0 || system.allocation(ptr.addr(), size).is_some(),
        HSA_STATUS_ERROR_INVALID_ALLOCATION
            .because(c"ptr: the range is not within one allocation or lock"),
    )?;
    let fill = Transfer::fill(ptr.expose_provenance() as u64, size as u64, &value.to_ne_bytes())?;
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    Ok(unsafe { system.transfer(&fill) }?)
}

/// # Safety
/// The buffers are the transfer's until `done` completes.
unsafe fn start(
    transfer: &Transfer,
    agents: &[hsa_agent_t],
    count: u32,
    dependencies: In<hsa_signal_t>,
    done: hsa_signal_t,
) -> hsa_status_t {
    ensure(done.handle != 0, c"completion_signal: the handle is 0")?;
    // The memory decides who copies, and 0 asks for just that.
    agents.iter().filter(|agent| agent.handle != 0).try_for_each(|agent| agent.get().map(drop))?;
    let dependencies = as_handles(blame(dependencies.slice(count as usize), c"dep_signals")?);
    // SAFETY: the program leaves both buffers to the transfer until `done` completes.
    Ok(unsafe {
        system()?.transfer_async(transfer, dependencies, &blame(done.get(), c"completion_signal")?)
    }?)
}

/// Copies once every dependency has been seen at 0, and then subtracts 1 from the completion
/// signal. If a dependency's work fails, that signal turns negative instead.
#[export(locks)]
unsafe fn hsa_amd_memory_async_copy(
    dst: *mut c_void,
    dst_agent: hsa_agent_t,
    src: *const c_void,
    src_agent: hsa_agent_t,
    size: usize,
    num_dep_signals: u32,
    dep_signals: In<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    unsafe {
        start(
            &linear(dst, src, size)?,
            &[dst_agent, src_agent],
            num_dep_signals,
            dep_signals,
            completion_signal,
        )
    }
}

/// The same. The engine must be one of the sixteen, but the runtime chooses.
#[export(locks)]
unsafe fn hsa_amd_memory_async_copy_on_engine(
    dst: *mut c_void,
    dst_agent: hsa_agent_t,
    src: *const c_void,
    src_agent: hsa_agent_t,
    size: usize,
    num_dep_signals: u32,
    dep_signals: In<hsa_signal_t>,
    completion_signal: hsa_signal_t,
    engine_id: hsa_amd_sdma_engine_id_t,
    _force_copy_on_sdma: bool,
) -> hsa_status_t {
    system()?;
    valid(engine_id.is_power_of_two() && engine_id <= HSA_AMD_SDMA_ENGINE_15)?;
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    unsafe {
        hsa_amd_memory_async_copy(
            dst,
            dst_agent,
            src,
            src_agent,
            size,
            num_dep_signals,
            dep_signals,
            completion_signal,
        )
    }
}

/// The bit of the engine that the driver recommends for copies between two agents, or 0.
fn preferred_engine(_to: &Agent, _from: &Agent) -> u32 {
    #[cfg(feature = "kfd")]
    if let Some((to, from)) = _to.gpu().zip(_from.gpu()) {
        return from.info().preferred_engine(to.info()).map_or(0, |engine| 1 << engine);
    }
    0
}

/// Gives the engine that makes copies from one GPU of a hive to another, if the driver recommends
/// one, and otherwise 0.
#[export(locks)]
fn hsa_amd_memory_get_preferred_copy_engine(
    dst_agent: hsa_agent_t,
    src_agent: hsa_agent_t,
    recommended_ids_mask: Out<u32>,
) -> hsa_status_t {
    recommended_ids_mask.set(preferred_engine(dst_agent.get()?, src_agent.get()?))
}

/// Gives the engines that can copy between two agents: the first, and the preferred one. Only a
/// GPU may be both agents.
#[export(locks)]
fn hsa_amd_memory_copy_engine_status(
    dst_agent: hsa_agent_t,
    src_agent: hsa_agent_t,
    engine_ids_mask: Out<u32>,
) -> hsa_status_t {
    let (to, from) = (dst_agent.get()?, src_agent.get()?);
    require(
        to.index() != from.index() || to.is_device(),
        HSA_STATUS_ERROR_INVALID_AGENT.because(c"the two agents are the same"),
    )?;
    engine_ids_mask.set(HSA_AMD_SDMA_ENGINE_0 | preferred_engine(to, from))
}

/// Where a box lies in a pitched buffer. It must not run over a row's or a layer's end.
fn side(
    buffer: In<hsa_pitched_ptr_t>,
    offset: In<hsa_dim3_t>,
    range: &hsa_dim3_t,
) -> Result<Pitched, Failure> {
    let (&hsa_pitched_ptr_t { base, pitch, slice }, offset) = (buffer.get()?, offset.get()?);
    let [x, y, z] = [offset.x, offset.y, offset.z].map(|position| position as usize);
    let layer = pitch
        .checked_mul(y + range.y as usize)
        .filter(|&layer| layer <= slice || z + range.z as usize <= 1);
    blame(present(base), c"base")?;
    ensure(
        x + range.x as usize <= pitch && layer.is_some(),
        c"range: the box runs over the end of a row or a layer",
    )?;
    let start = slice.checked_mul(z).and_then(|start| start.checked_add(y * pitch)?.checked_add(x));
    let address = known(start.and_then(|start| base.expose_provenance().checked_add(start)))?;
    let slice = if range.z > 1 { slice } else { 0 };
    let [address, len, row_pitch, slice_pitch] =
        [address, usize::MAX - address, pitch, slice].map(|bytes| bytes as u64);
    Ok(Pitched { address, len, row_pitch, slice_pitch })
}

/// As `hsa_amd_memory_async_copy`, for a box. Offsets and the range count bytes, rows and layers.
#[export(locks)]
unsafe fn hsa_amd_memory_async_copy_rect(
    dst: In<hsa_pitched_ptr_t>,
    dst_offset: In<hsa_dim3_t>,
    src: In<hsa_pitched_ptr_t>,
    src_offset: In<hsa_dim3_t>,
    range: In<hsa_dim3_t>,
    copy_agent: hsa_agent_t,
    dir: hsa_amd_copy_direction_t,
    num_dep_signals: u32,
    dep_signals: In<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    copy_agent.get()?;
    valid(dir <= hsaDeviceToDevice)?;
    let range = range.get()?;
    let extent = [range.x, range.y, range.z].map(u64::from);
    let (to, from) = (side(dst, dst_offset, range)?, side(src, src_offset, range)?);
    let transfer =
        Transfer::rectangle(to, from, extent).or_status(HSA_STATUS_ERROR_INVALID_ARGUMENT)?;
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    unsafe { start(&transfer, &[], num_dep_signals, dep_signals, completion_signal) }
}
