//! Instruction sets and wavefronts.

use super::agent::{FBARRIERS, grid_max_dim, workgroup_max_dim};
use super::handles::Kind;
use crate::prelude::*;
use aqlite_core::runtime::system::{AgentInfo, DeviceType, Name, isa_runs_on};

/// An agent that has the instruction set, or else what holds for any AMD GPU of that name.
fn typical_agent(system: &System, isa: &Name) -> AgentInfo {
    if let Some(agent) = system.agents().find(|agent| agent.info().isa == *isa) {
        return *agent.info();
    }
    let mut info = AgentInfo::default();
    info.device_type = DeviceType::Gpu;
    info.max_workgroup_size = 1024;
    info.wavefront_size = isa.default_wavefront_size();
    info
}

/// Finds an agent's instruction set, or any AMDGPU target such as `amdgcn-amd-amdhsa--gfx1100`.
#[export(locks)]
fn hsa_isa_from_name(name: In<c_char>, isa: Out<hsa_isa_t>) -> hsa_status_t {
    isa.check()?;
    isa.set(hsa_isa_t::named(system, name.text()?)?)
}

/// Calls `callback` for an agent's instruction set, and then for the generic one that covers it.
/// The host has none. HIP and ROCm's OpenCL up to version 6, and LLVM's OpenMP, are given only the
/// first, since some of their releases refuse a GPU with two.
#[export(locks)]
fn hsa_agent_iterate_isas(
    agent: hsa_agent_t,
    callback: Callback<fn(isa: hsa_isa_t) -> CStatus>,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    let own = hsa_isa_t::named(system, agent.info().isa.as_bytes()).ok();
    #[cfg(feature = "code-object")]
    if let Some(generic) = agent.target().ok().and_then(|target| target.generic())
        && !crate::host::is_in_library(callback.address()?, &ONE_ISA_CLIENTS)
    {
        return callback.visit(own.into_iter().chain([hsa_isa_t::of_target(system, &generic)?]));
    }
    callback.visit(own)
}

/// The clients that were written when each GPU had one instruction set.
const ONE_ISA_CLIENTS: [&[u8]; 4] =
    [b"libamdhip64.so.5", b"libamdhip64.so.6", b"libamdocl64", b"libomptarget"];

/// Answers a query about an instruction set. As in ROCr, the name's length counts its terminator.
#[export(locks)]
fn hsa_isa_get_info_alt(isa: hsa_isa_t, attribute: hsa_isa_info_t, value: Info) -> hsa_status_t {
    let name = isa.get(system)?;
    let (agent, length) = (typical_agent(system, name), name.as_bytes().len() + 1);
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
    isa.get(system)?;
    require(index == 0, HSA_STATUS_ERROR_INVALID_INDEX)?;
    hsa_isa_get_info_alt(system, isa, attribute, value)
}

/// Gives the exception policies that an instruction set supports: none.
#[export(locks)]
fn hsa_isa_get_exception_policies(
    isa: hsa_isa_t,
    profile: hsa_profile_t,
    mask: Out<u16>,
) -> hsa_status_t {
    isa.get(system)?;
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
    isa.get(system)?;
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
    result.set(isa_runs_on(code_object_isa.get(system)?, agent_isa.get(system)?))
}

/// Calls `callback` for an instruction set's default kind of wavefront.
#[export(locks)]
fn hsa_isa_iterate_wavefronts(
    isa: hsa_isa_t,
    callback: Callback<fn(wavefront: hsa_wavefront_t) -> CStatus>,
) -> hsa_status_t {
    isa.get(system)?;
    let handle = Kind::Wavefront.encode(Kind::Isa.decode(isa.handle));
    callback.visit([hsa_wavefront_t { handle }])
}

/// Answers a query about a kind of wavefront.
#[export(locks)]
fn hsa_wavefront_get_info(
    wavefront: hsa_wavefront_t,
    attribute: hsa_wavefront_info_t,
    value: Info,
) -> hsa_status_t {
    let isa = hsa_isa_t { handle: Kind::Isa.encode(Kind::Wavefront.decode(wavefront.handle)) };
    let name = isa.get(system).or(Err(HSA_STATUS_ERROR_INVALID_WAVEFRONT.about(c"wavefront")))?;
    require(attribute == HSA_WAVEFRONT_INFO_SIZE, UNKNOWN_ATTRIBUTE)?;
    value.set(typical_agent(system, name).wavefront_size)
}
