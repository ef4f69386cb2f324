//! Instruction sets and wavefronts.

use super::agent::{FBARRIERS, grid_max_dim, workgroup_max_dim};
use super::handles::Kind;
use crate::hsa::agent::UNKNOWN_ATTRIBUTE;
use crate::prelude::*;
use aqlite_core::runtime::system::{AgentInfo, DeviceType, Name, isa_runs_on};

/// An agent that has the instruction set, or else what holds for any AMD GPU of that name.
fn typical_agent(isa: &Name) -> Result<AgentInfo, Failure> {
    if let Some(agent) = system()?.agents().find(|agent| agent.info().isa == *isa) {
        return Ok(*agent.info());
    }
    let mut info = AgentInfo::default();
    info.device_type = DeviceType::Gpu;
    info.max_workgroup_size = 1024;
    info.wavefront_size = isa.default_wavefront_size();
    Ok(info)
}

/// Finds an agent's instruction set, or any AMDGPU target such as `amdgcn-amd-amdhsa--gfx1100`.
#[export(locks)]
fn hsa_isa_from_name(name: In<c_char>, isa: Out<hsa_isa_t>) -> hsa_status_t {
    system()?;
    isa.check()?;
    isa.set(hsa_isa_t::named(name.text()?)?)
}

/// Calls `callback` for an agent's instruction set, and then for the generic one that covers it.
/// The host has none. HIP and ROCm's OpenCL up to version 6, and LLVM's OpenMP, are given only the
/// first, since some of their releases refuse a GPU with two.
#[export(locks)]
fn hsa_agent_iterate_isas(
    agent: hsa_agent_t,
    callback: Option<unsafe extern "C" fn(isa: hsa_isa_t, data: *mut c_void) -> CStatus>,
    data: *mut c_void,
) -> hsa_status_t {
    let agent = agent.get()?;
    let own = hsa_isa_t::named(agent.info().isa.as_bytes()).ok();
    #[cfg(feature = "code-object")]
    if let Some(generic) = agent.target().ok().and_then(|target| target.generic())
        && !takes_one_isa(non_null(callback)? as *const c_void)
    {
        let generic = hsa_isa_t::named(&super::code_object::Text::of(format_args!("{generic}")))?;
        return visit(own.into_iter().chain([generic]), callback, data);
    }
    visit(own.into_iter(), callback, data)
}

/// Whether `code` is in a client that was written when each GPU had one instruction set.
#[cfg(feature = "code-object")]
fn takes_one_isa(code: *const c_void) -> bool {
    const CLIENTS: [&[u8]; 4] =
        [b"libamdhip64.so.5", b"libamdhip64.so.6", b"libamdocl64", b"libomptarget"];
    let name = crate::host::library_name(code).unwrap_or_default();
    CLIENTS.iter().any(|client| name.starts_with(client))
}

/// Answers a query about an instruction set. As in ROCr, the name's length counts its terminator.
#[export(locks)]
fn hsa_isa_get_info_alt(isa: hsa_isa_t, attribute: hsa_isa_info_t, value: Info) -> hsa_status_t {
    let name = isa.get()?;
    let (agent, length) = (typical_agent(name)?, name.as_bytes().len() + 1);
    match attribute {
        HSA_ISA_INFO_NAME_LENGTH => value.set(length as u32),
        HSA_ISA_INFO_NAME => value.set_bytes(name.as_bytes(), length),
        HSA_ISA_INFO_CALL_CONVENTION_COUNT => value.set(1_u32),
        HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONT_SIZE => value.set(agent.wavefront_size),
        HSA_ISA_INFO_CALL_CONVENTION_INFO_WAVEFRONTS_PER_COMPUTE_UNIT => {
            value.set(agent.gpu.waves_per_unit.max(1))
        }
        HSA_ISA_INFO_MACHINE_MODELS => value.set([false, true]),
        HSA_ISA_INFO_PROFILES => value.set([true, agent.full_profile]),
        HSA_ISA_INFO_DEFAULT_FLOAT_ROUNDING_MODES
        | HSA_ISA_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES => value.set([false, false, true]),
        HSA_ISA_INFO_FAST_F16_OPERATION => value.set(agent.device_type == DeviceType::Gpu),
        HSA_ISA_INFO_WORKGROUP_MAX_DIM => value.set(workgroup_max_dim(agent.max_workgroup_size)),
        HSA_ISA_INFO_WORKGROUP_MAX_SIZE => value.set(agent.max_workgroup_size),
        HSA_ISA_INFO_GRID_MAX_DIM => value.set(grid_max_dim(&agent)),
        HSA_ISA_INFO_GRID_MAX_SIZE => value.set(u64::MAX),
        HSA_ISA_INFO_FBARRIER_MAX_SIZE => value.set(FBARRIERS),
        _ => Err(UNKNOWN_ATTRIBUTE),
    }
}

/// The same for the call convention `index`, of which there is one.
#[export(locks)]
fn hsa_isa_get_info(
    isa: hsa_isa_t,
    attribute: hsa_isa_info_t,
    index: u32,
    value: Info,
) -> hsa_status_t {
    isa.get()?;
    require(index == 0, HSA_STATUS_ERROR_INVALID_INDEX)?;
    hsa_isa_get_info_alt(isa, attribute, value)
}

/// Gives the exception policies that an instruction set supports: none.
#[export(locks)]
fn hsa_isa_get_exception_policies(
    isa: hsa_isa_t,
    profile: hsa_profile_t,
    mask: Out<u16>,
) -> hsa_status_t {
    isa.get()?;
    valid(profile <= HSA_PROFILE_FULL)?;
    mask.set(0)
}

/// Says how a multiply-add rounds: once.
#[export(locks)]
fn hsa_isa_get_round_method(
    isa: hsa_isa_t,
    fp_type: hsa_fp_type_t,
    flush_mode: hsa_flush_mode_t,
    round_method: Out<hsa_round_method_t>,
) -> hsa_status_t {
    isa.get()?;
    valid(matches!(fp_type, HSA_FP_TYPE_16 | HSA_FP_TYPE_32 | HSA_FP_TYPE_64))?;
    valid(matches!(flush_mode, HSA_FLUSH_MODE_FTZ | HSA_FLUSH_MODE_NON_FTZ))?;
    round_method.set(HSA_ROUND_METHOD_SINGLE)
}

/// Says whether code for one instruction set runs on an agent with another.
#[export(locks)]
fn hsa_isa_compatible(
    code_object_isa: hsa_isa_t,
    agent_isa: hsa_isa_t,
    result: Out<bool>,
) -> hsa_status_t {
    result.set(isa_runs_on(code_object_isa.get()?, agent_isa.get()?))
}

/// Calls `callback` for an instruction set's default kind of wavefront.
#[export(locks)]
fn hsa_isa_iterate_wavefronts(
    isa: hsa_isa_t,
    callback: Option<
        unsafe extern "C" fn(wavefront: hsa_wavefront_t, data: *mut c_void) -> CStatus,
    >,
    data: *mut c_void,
) -> hsa_status_t {
    isa.get()?;
    let handle = Kind::Wavefront.handle(isa.handle as u8, 0);
    visit([hsa_wavefront_t { handle }].into_iter(), callback, data)
}

/// Answers a query about a kind of wavefront.
#[export(locks)]
fn hsa_wavefront_get_info(
    wavefront: hsa_wavefront_t,
    attribute: hsa_wavefront_info_t,
    value: Info,
) -> hsa_status_t {
    system()?;
    let isa =
        |[first, second]: [u8; 2]| hsa_isa_t { handle: Kind::Isa.handle(first, second) }.get().ok();
    let name = Kind::Wavefront
        .numbers(wavefront.handle)
        .and_then(isa)
        .ok_or(HSA_STATUS_ERROR_INVALID_WAVEFRONT)?;
    require(attribute == HSA_WAVEFRONT_INFO_SIZE, UNKNOWN_ATTRIBUTE)?;
    value.set(typical_agent(name)?.wavefront_size)
}
