//! Copies and fills.

use super::signal::as_handles;
use crate::prelude::*;
use aqlite_core::runtime::system::{Agent, Pitched, Transfer};

#[names_arguments]
pub fn linear(dst: *mut c_void, src: *const c_void, size: usize) -> Result<Transfer, Failure> {
    present(dst)?;
    present(src)?;
    let end = dst.addr().max(src.addr()).checked_add(size);
    ensure(end.is_some(), c"size: the range passes the end of memory")?;
    Ok(Transfer::copy(dst.expose_provenance(), src.expose_provenance(), size))
}

/// Copies between any two buffers, and returns when it is done.
#[export(waits)]
unsafe fn hsa_memory_copy(dst: *mut c_void, src: *const c_void, size: usize) -> hsa_status_t {
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    Ok(unsafe { system.transfer(&linear(dst, src, size)?) }?)
}

/// Sets `count` words of an allocation or a locked range.
#[export(waits)]
unsafe fn hsa_amd_memory_fill(ptr: *mut c_void, value: u32, count: usize) -> hsa_status_t {
    present(ptr)?;
    let size = count.checked_mul(4).ok_or(HSA_STATUS_ERROR_INVALID_ALLOCATION)?;
    ensure(ptr.addr().is_multiple_of(4), c"ptr: not aligned to 4 bytes")?;
    let outside = c"ptr: the range is not within one allocation or lock";
    let is_inside = count == 0 || system.allocation(ptr.addr(), size).is_some();
    require(is_inside, HSA_STATUS_ERROR_INVALID_ALLOCATION.because(outside))?;
    let fill = Transfer::fill(ptr.expose_provenance() as u64, size as u64, &value.to_ne_bytes())?;
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    Ok(unsafe { system.transfer(&fill) }?)
}

/// # Safety
/// The buffers are the transfer's until the signal completes.
#[names_arguments]
pub unsafe fn start(
    system: &System,
    transfer: &Transfer,
    agents: [hsa_agent_t; 2],
    dep_signals: List<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    ensure(completion_signal.handle != 0, c"completion_signal: the handle is 0")?;
    // The memory decides who copies, and 0 asks for just that.
    agents.iter().filter(|agent| agent.handle != 0).try_for_each(|it| it.get(system).map(drop))?;
    let (dependencies, done) = (as_handles(dep_signals.get()?), completion_signal.get(system)?);
    // SAFETY: the program leaves both buffers to the transfer until `done` completes.
    let started = unsafe { system.transfer_async(transfer, dependencies, &done) };
    Ok(started?)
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
    dep_signals: List<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    let copy = linear(dst, src, size)?;
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    unsafe { start(system, &copy, [dst_agent, src_agent], dep_signals, completion_signal) }
}

/// The same. The engine must be one of the sixteen, but the runtime chooses.
#[export(locks)]
unsafe fn hsa_amd_memory_async_copy_on_engine(
    dst: *mut c_void,
    dst_agent: hsa_agent_t,
    src: *const c_void,
    src_agent: hsa_agent_t,
    size: usize,
    dep_signals: List<hsa_signal_t>,
    completion_signal: hsa_signal_t,
    engine_id: hsa_amd_sdma_engine_id_t,
    _force_copy_on_sdma: bool,
) -> hsa_status_t {
    valid(engine_id.is_power_of_two() && engine_id <= HSA_AMD_SDMA_ENGINE_15)?;
    let copy = linear(dst, src, size)?;
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    unsafe { start(system, &copy, [dst_agent, src_agent], dep_signals, completion_signal) }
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
    recommended_ids_mask.set(preferred_engine(dst_agent.get(system)?, src_agent.get(system)?))
}

/// Gives the engines that can copy between two agents: the first, and the preferred one. Only a
/// GPU may be both agents.
#[export(locks)]
fn hsa_amd_memory_copy_engine_status(
    dst_agent: hsa_agent_t,
    src_agent: hsa_agent_t,
    engine_ids_mask: Out<u32>,
) -> hsa_status_t {
    let (to, from) = (dst_agent.get(system)?, src_agent.get(system)?);
    let same = HSA_STATUS_ERROR_INVALID_AGENT.because(c"the two agents are the same");
    require(to.index() != from.index() || to.is_device(), same)?;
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
    let is_flat = z + range.z as usize <= 1;
    let layer = pitch.checked_mul(y + range.y as usize).filter(|&layer| layer <= slice || is_flat);
    blame(present(base), c"base")?;
    let fits = x + range.x as usize <= pitch && layer.is_some();
    ensure(fits, c"range: the box runs over the end of a row or a layer")?;
    let start = slice.checked_mul(z).and_then(|start| start.checked_add(y * pitch)?.checked_add(x));
    let address = known(start.and_then(|start| base.expose_provenance().checked_add(start)))?;
    let slice = if range.z > 1 { slice } else { 0 };
    let [address, len, row_pitch, slice_pitch] =
        [address, usize::MAX - address, pitch, slice].map(|bytes| bytes as u64);
    Ok(Pitched { address, len, row_pitch, slice_pitch })
}

pub fn rectangle(given: hsa_amd_memory_copy_rect_entry_t) -> Result<Transfer, Failure> {
    let range = blame(given.range.get(), c"range")?;
    let to = side(given.dst, given.dst_offset, range)?;
    let from = side(given.src, given.src_offset, range)?;
    let extent = [range.x, range.y, range.z].map(u64::from);
    Transfer::rectangle(to, from, extent).or_status(HSA_STATUS_ERROR_INVALID_ARGUMENT)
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
    dep_signals: List<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    copy_agent.get(system)?;
    valid(dir <= hsaDeviceToDevice)?;
    let given = hsa_amd_memory_copy_rect_entry_t { dst, dst_offset, src, src_offset, range };
    let copy = rectangle(given)?;
    // SAFETY: HSA has the program keep its buffers valid, and leave them to the transfer.
    unsafe { start(system, &copy, [copy_agent; 2], dep_signals, completion_signal) }
}
