//! Shared virtual memory. These calls fail unless there is a GPU whose driver offers it.

use super::signal::as_handles;
use crate::hsa::agent::UNKNOWN_ATTRIBUTE;
use crate::prelude::*;
use aqlite_core::runtime::kfd::{Location, SharedRange, SvmAccess, SvmChange, SvmFlags};
use aqlite_core::runtime::system::Agent;

const REPEATED: Failure =
    HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS.because(c"attribute_list: sets something twice");

/// The range as `agent` sees it, or as the first GPU does if that is none.
#[names_arguments]
fn range(ptr: *mut c_void, size: usize, agent: Option<&Agent>) -> Result<SharedRange, Failure> {
    let mut gpus = agent.into_iter().chain(system()?.agents()).filter_map(Agent::gpu);
    present(ptr)?;
    ensure(size > 0, c"size: is 0")?;
    let gpu = gpus.next().ok_or(HSA_STATUS_ERROR.because(c"there is no GPU"))?;
    Ok(SharedRange::new(gpu.info(), core::ptr::slice_from_raw_parts(ptr.cast(), size))?)
}

fn agent(handle: u64) -> Result<&'static Agent, Failure> {
    hsa_agent_t { handle }.get()
}

fn location(agent: &Agent) -> Location {
    agent.gpu().map_or(Location::Host, |gpu| Location::Gpu(gpu.info().driver_id))
}

/// The handle of the agent at `place`, or 0.
fn handle_at(place: Location) -> Result<u64, Failure> {
    let found = system()?.agents().find(|agent| location(agent) == place);
    Ok(found.map_or(0, |agent| hsa_agent_t::from(agent).handle))
}

fn attribute_of(pair: &hsa_amd_svm_attribute_pair_t) -> hsa_amd_svm_attribute_t {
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
fn change(pair: &hsa_amd_svm_attribute_pair_t) -> Result<(SvmChange, u128), Failure> {
    /// The driver moves at most 1 GiB at a time.
    const MAX_GRANULARITY: u64 = 18;
    let switch = |flag: SvmFlags, on: bool| {
        if on { SvmChange::Set(flag) } else { SvmChange::Clear(flag) }
    };
    let grant = |access: SvmAccess| {
        let agent = agent(pair.value)?;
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
            ensure(
                pair.value <= HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED.into(),
                c"attribute_list: unknown global flag",
            )?;
            switch(SvmFlags::COHERENT, pair.value == HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED.into())
        }
        HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => {
            SvmChange::Granularity(pair.value.min(MAX_GRANULARITY) as u8)
        }
        HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION if pair.value == 0 => {
            SvmChange::Prefer(Location::Unspecified)
        }
        HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION => SvmChange::Prefer(location(agent(pair.value)?)),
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
    attribute_list: Out<hsa_amd_svm_attribute_pair_t>,
    attribute_count: usize,
) -> hsa_status_t {
    let (range, list) = (range(ptr, size, None)?, attribute_list.input());
    let (mut changes, mut given) = ([SvmChange::Granularity(0); SharedRange::MAX_CHANGES], 0);
    for (place, pair) in changes.iter_mut().zip(list.slice(attribute_count)?) {
        let (change, subject) = change(pair)?;
        require(given & subject == 0, REPEATED)?;
        (*place, given) = (change, given | subject);
    }
    Ok(range.change(changes.get(..attribute_count).ok_or(REPEATED)?)?)
}

/// Gives the attributes that all pages of a range have. The prefetch location is that of the
/// last prefetch that has run.
#[export(locks)]
fn hsa_amd_svm_attributes_get(
    ptr: *mut c_void,
    size: usize,
    attribute_list: Out<hsa_amd_svm_attribute_pair_t>,
    attribute_count: usize,
) -> hsa_status_t {
    let whole = range(ptr, size, None)?;
    // HIP asks for none about its own allocations, which the driver would refuse.
    if attribute_count == 0 {
        return Ok(());
    }
    let state = whole.state()?;
    for index in 0..attribute_count {
        // SAFETY: the caller's array.
        let pair = unsafe { attribute_list.pointer()?.add(index).as_mut() };
        pair.value = match attribute_of(pair) {
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG => u64::from(
                match [state.set, state.clear].map(|flags| flags.contains(SvmFlags::COHERENT)) {
                    [true, _] => HSA_AMD_SVM_GLOBAL_FLAG_FINE_GRAINED,
                    [_, true] => HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED,
                    _ => HSA_AMD_SVM_GLOBAL_FLAG_INDETERMINATE,
                },
            ),
            HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => state.granularity.into(),
            HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION => handle_at(state.preferred)?,
            HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION => handle_at(state.prefetched)?,
            HSA_AMD_SVM_ATTRIB_ACCESS_QUERY => {
                let agent = agent(pair.value)?;
                let access = match agent.gpu() {
                    Some(_) => range(ptr, size, Some(agent))?.state()?.access,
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

/// Moves pages to an agent's memory once every dependency has been seen at 0, and then subtracts
/// 1 from the completion signal, if there is one.
#[export(locks)]
fn hsa_amd_svm_prefetch_async(
    ptr: *mut c_void,
    size: usize,
    agent: hsa_agent_t,
    num_dep_signals: u32,
    dep_signals: In<hsa_signal_t>,
    completion_signal: hsa_signal_t,
) -> hsa_status_t {
    let (system, agent) = (system()?, agent.get()?);
    let done = match completion_signal.handle {
        0 => system.runtime().signal(1)?,
        _ => completion_signal.get()?,
    };
    let dependencies = as_handles(dep_signals.slice(num_dep_signals as usize)?);
    Ok(system.prefetch_async(
        range(ptr, size, Some(agent))?,
        location(agent),
        dependencies,
        &done,
    )?)
}
