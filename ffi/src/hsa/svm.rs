//! Shared virtual memory. These calls fail unless there is a GPU whose driver offers it.

use super::batch_copy::start_each;
use super::handles::NOT_A_GPU;
use super::signal::as_handles;
use super::system_info::has;
use crate::prelude::*;
use aqlite_core::runtime::Signal;
use aqlite_core::runtime::kfd::{Location, SharedRange, SvmAccess, SvmChange, SvmFlags};
use aqlite_core::runtime::system::Agent;

type Pair = hsa_amd_svm_attribute_pair_t;

const REPEATED: Failure =
    HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS.because(c"attribute_list: sets something twice");

/// The range as `agent` sees it, or as the first GPU does if that is none.
#[names_arguments]
fn range(
    system: &System,
    ptr: *mut c_void,
    size: usize,
    agent: Option<&Agent>,
) -> Result<SharedRange, Failure> {
    let mut gpus = agent.into_iter().chain(system.agents()).filter_map(Agent::gpu);
    present(ptr)?;
    ensure(size > 0, c"size: is 0")?;
    let gpu = gpus.next().ok_or(HSA_STATUS_ERROR.because(c"there is no GPU"))?;
    Ok(SharedRange::new(gpu.info(), core::ptr::slice_from_raw_parts(ptr.cast(), size))?)
}

fn agent_in<'s>(system: &'s System, pair: &Pair) -> Result<&'s Agent, Failure> {
    hsa_agent_t { handle: pair.value }.get(system)
}

fn location(agent: &Agent) -> Location {
    agent.gpu().map_or(Location::Host, |gpu| Location::Gpu(gpu.info().driver_id))
}

fn attribute_of(pair: &Pair) -> hsa_amd_svm_attribute_t {
    pair.attribute.try_into().unwrap_or(u32::MAX)
}

/// The flag that an attribute turns on and off.
fn flag(attribute: hsa_amd_svm_attribute_t) -> Result<SvmFlags, Failure> {
    match attribute {
        HSA_AMD_SVM_ATTRIB_READ_ONLY => Ok(SvmFlags::READ_ONLY),
        HSA_AMD_SVM_ATTRIB_HIVE_LOCAL => Ok(SvmFlags::HIVE_LOCAL),
        HSA_AMD_SVM_ATTRIB_READ_MOSTLY => Ok(SvmFlags::READ_MOSTLY),
        HSA_AMD_SVM_ATTRIB_GPU_EXEC => Ok(SvmFlags::EXECUTABLE),
        _ => Err(UNKNOWN_ATTRIBUTE),
    }
}

/// The change that `pair` asks for, and a bit that stands for what it changes.
fn change(system: &System, pair: &Pair) -> Result<(SvmChange, u128), Failure> {
    /// The driver moves at most 1 GiB at a time.
    const MAX_GRANULARITY: u64 = 18;
    let switch = |flag: SvmFlags, on: bool| {
        if on { SvmChange::Set(flag) } else { SvmChange::Clear(flag) }
    };
    let grant = |access: SvmAccess| {
        let agent = agent_in(system, pair)?;
        let change = match location(agent) {
            Location::Gpu(id) => SvmChange::Access(id, access),
            _ => switch(SvmFlags::HOST_ACCESS, access != SvmAccess::None),
        };
        Ok((change, 1 << 127 >> agent.index()))
    };
    let attribute = attribute_of(pair);
    let change = match attribute {
        HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE => return grant(SvmAccess::Migrating),
        HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE => return grant(SvmAccess::InPlace),
        HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS => return grant(SvmAccess::None),
        HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG => {
            let is_known = pair.value <= HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED.into();
            ensure(is_known, c"attribute_list: unknown global flag")?;
            switch(SvmFlags::COHERENT, pair.value == HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED.into())
        }
        HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => {
            SvmChange::Granularity(pair.value.min(MAX_GRANULARITY) as u8)
        }
        HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION if pair.value == 0 => {
            SvmChange::Prefer(Location::Unspecified)
        }
        HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION => {
            SvmChange::Prefer(location(agent_in(system, pair)?))
        }
        _ => switch(flag(attribute)?, pair.value != 0),
    };
    Ok((change, 1 << attribute))
}

/// Sets attributes of the pages that a range touches. An attribute, or an agent's access, may be
/// given only once.
#[export(locks)]
fn hsa_amd_svm_attributes_set(
    ptr: *mut c_void,
    size: usize,
    attribute_list: InOut<hsa_amd_svm_attribute_pair_t>,
    attribute_count: usize,
) -> hsa_status_t {
    let range = range(system, ptr, size, None)?;
    let (mut changes, mut given) = ([SvmChange::Granularity(0); SharedRange::MAX_CHANGES], 0);
    for (place, pair) in changes.iter_mut().zip(attribute_list.slice(attribute_count)?) {
        let (change, subject) = change(system, pair)?;
        require(given & subject == 0, REPEATED)?;
        (*place, given) = (change, given | subject);
    }
    let changes = changes.get(..attribute_count).ok_or(REPEATED)?;
    Ok(range.change(changes)?)
}

/// Gives the attributes that all pages of a range have. The prefetch location is that of the
/// last prefetch that has run.
#[export(locks)]
fn hsa_amd_svm_attributes_get(
    ptr: *mut c_void,
    size: usize,
    mut attribute_list: InOut<hsa_amd_svm_attribute_pair_t>,
    attribute_count: usize,
) -> hsa_status_t {
    let whole = range(system, ptr, size, None)?;
    // HIP asks for none about its own allocations, which the driver would refuse.
    if attribute_count == 0 {
        return Ok(());
    }
    let state = whole.state()?;
    let handle_at = |place: Location| {
        let found = system.agents().find(|agent| location(agent) == place);
        found.map_or(0, |agent| hsa_agent_t::from(agent).handle)
    };
    for pair in attribute_list.slice_mut(attribute_count)? {
        pair.value = match attribute_of(pair) {
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG => u64::from(
                match [state.set, state.clear].map(|flags| flags.contains(SvmFlags::COHERENT)) {
                    [true, _] => HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED,
                    [_, true] => HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED,
                    _ => HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE,
                },
            ),
            HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => state.granularity.into(),
            HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION => handle_at(state.preferred),
            HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION => handle_at(state.prefetched),
            HSA_AMD_SVM_ATTRIB_ACCESS_QUERY => {
                let agent = agent_in(system, pair)?;
                let access = match agent.gpu() {
                    Some(_) => range(system, ptr, size, Some(agent))?.state()?.access,
                    None if state.set.contains(SvmFlags::HOST_ACCESS) => SvmAccess::Migrating,
                    None => SvmAccess::None,
                };
                // The answer replaces the question.
                pair.attribute = u64::from(match access {
                    SvmAccess::Migrating => HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE,
                    SvmAccess::InPlace => HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE,
                    SvmAccess::None => HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS,
                });
                continue;
            }
            other => state.set.contains(flag(other)?).into(),
        };
    }
    Ok(())
}

/// A completion signal that may be null.
fn signal_or_new(system: &System, signal: hsa_signal_t) -> Result<Signal, Failure> {
    if signal.handle == 0 { Ok(system.runtime().signal(1)?) } else { signal.get(system) }
}

/// Moves pages to an agent's memory once every dependency has been seen at 0, and then subtracts
/// 1 from the completion signal, if there is one.
#[export(locks)]
fn hsa_amd_svm_prefetch_async(
    ptr: *mut c_void,
    size: usize,
    agent: hsa_agent_t,
    dep_signals: List<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    let done = signal_or_new(system, completion_signal)?;
    let dependencies = as_handles(dep_signals.get()?);
    let range = range(system, ptr, size, Some(agent))?;
    Ok(system.prefetch_async(range, location(agent), dependencies, &done)?)
}

/// # Safety
/// As for [`hsa_amd_svm_discard_batch_async`].
#[names_arguments]
unsafe fn discard(
    system: &System,
    ptrs: &[*mut c_void],
    sizes: &[usize],
    destinations: &[hsa_agent_t],
    dependencies: &[hsa_signal_t],
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    ensure(!ptrs.is_empty(), c"count: is 0")?;
    require(has(system, HSA_AMD_SYSTEM_INFO_XNACK_ENABLED), HSA_STATUS_ERROR_XNACK_DISABLED)?;
    let range = |index: usize| {
        let (start, size) = ptrs.get(index).zip(sizes.get(index))?;
        let start = start.expose_provenance();
        Some(start..start.wrapping_add(*size)).filter(|range| system.is_pageable(range.clone()))
    };
    let outside = c"ptrs: not within a range reserved with HSA_AMD_VMEM_ADDRESS_NO_REGISTER";
    ensure((0..ptrs.len()).all(|index| range(index).is_some()), outside)?;
    let gpu = |agent: &hsa_agent_t| agent.get(system)?.gpu().ok_or(NOT_A_GPU);
    destinations.iter().try_for_each(|agent| gpu(agent).map(drop))?;
    let done = signal_or_new(system, completion_signal)?;
    start_each(&done, ptrs.len(), &|index| {
        let to = destinations.get(index).or(destinations.last()).map(gpu).transpose()?;
        let (range, dependencies) = (known(range(index))?, as_handles(dependencies));
        // SAFETY: the program keeps each range, and has no more use for its contents.
        Ok(unsafe { system.discard_async(range, to, dependencies, &done) }?)
    })
}

/// Newer than ROCm 7.2. Once every dependency has been seen at 0, frees the memory behind the whole
/// pages within each range, which then read as zeros. The completion signal, if there is one, loses
/// 1 in all, and may rise meanwhile. The ranges were reserved with
/// `HSA_AMD_VMEM_ADDRESS_NO_REGISTER`, and stay reserved until then. It needs XNACK.
#[export(locks)]
unsafe fn hsa_amd_svm_discard_batch_async(
    ptrs: InOut<*mut c_void>,
    sizes: InOut<usize>,
    count: u32,
    dep_signals: List<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    let (ptrs, sizes) = (ptrs.slice(count as usize)?, sizes.slice(count as usize)?);
    // SAFETY: the two contracts are the same.
    unsafe { discard(system, ptrs, sizes, &[], dep_signals.get()?, completion_signal) }
}

/// Newer than ROCm 7.2. The same, and then each range is prefetched to the GPU at its position in
/// `dst_agents`, or to the last if there are fewer GPUs than ranges.
#[export(locks)]
unsafe fn hsa_amd_svm_discard_and_prefetch_batch_async(
    ptrs: InOut<*mut c_void>,
    sizes: InOut<usize>,
    count: u32,
    dst_agents: In<hsa_agent_t>,
    num_dst_agents: u32,
    dep_signals: List<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    ensure(num_dst_agents != 0, c"num_dst_agents: is 0")?;
    let (ptrs, sizes) = (ptrs.slice(count as usize)?, sizes.slice(count as usize)?);
    let gpus = dst_agents.slice(num_dst_agents as usize)?;
    // SAFETY: the two contracts are the same.
    unsafe { discard(system, ptrs, sizes, gpus, dep_signals.get()?, completion_signal) }
}
