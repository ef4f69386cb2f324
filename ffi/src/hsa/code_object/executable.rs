//! Executables.
//!
//! No call takes any options.

use super::registry::tables;
use crate::boundary::instance::registry;
use crate::hsa::handles::Kind;
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::runtime::executable::registry::Entry;
use aqlite_core::runtime::system::Agent;

fn create(
    system: &System,
    [profile, rounding, state]: [u32; 3],
    executable: Out<hsa_executable_t>,
) -> hsa_status_t {
    ensure(profile <= HSA_PROFILE_FULL, c"profile: unknown")?;
    let is_mode = rounding <= HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR;
    ensure(is_mode, c"default_float_rounding_mode: unknown")?;
    ensure(state <= HSA_EXECUTABLE_STATE_FROZEN, c"executable_state: unknown")?;
    blame(executable.check(), c"executable")?;
    let entry = Entry::new(system, profile, rounding, state == HSA_EXECUTABLE_STATE_FROZEN);
    executable.set(hsa_executable_t::new(tables(system)?.executables.insert(entry)?))
}

/// Makes an empty executable in either state.
#[export(locks)]
fn hsa_executable_create(
    profile: hsa_profile_t,
    executable_state: hsa_executable_state_t,
    _options: In<c_char>,
    executable: Out<hsa_executable_t>,
) -> hsa_status_t {
    create(system, [profile, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, executable_state], executable)
}

/// Makes an empty executable. AMDGPU kernels carry their own rounding mode, so any will do.
#[export(locks)]
fn hsa_executable_create_alt(
    profile: hsa_profile_t,
    default_float_rounding_mode: hsa_default_float_rounding_mode_t,
    _options: In<c_char>,
    executable: Out<hsa_executable_t>,
) -> hsa_status_t {
    let state = HSA_EXECUTABLE_STATE_UNFROZEN;
    create(system, [profile, default_float_rounding_mode, state], executable)
}

/// Frees an executable's code and variables, which no dispatch may still use.
#[export(waits)]
fn hsa_executable_destroy(executable: hsa_executable_t) -> hsa_status_t {
    let key = executable.key(system)?;
    let entry = tables(system)?.executables.remove(key);
    require(entry.is_some(), Kind::Executable.failure())
}

/// Loads the reader or code object `source`. Every AMDGPU code object needs an agent.
pub(super) fn load(
    system: &System,
    executable: hsa_executable_t,
    agent: Option<hsa_agent_t>,
    kind: Kind,
    source: u64,
) -> Result<hsa_loaded_code_object_t, Failure> {
    let key = executable.key(system)?;
    let agent = agent.map(|agent| agent.get(system)).transpose()?;
    let mut tables = tables(system)?;
    tables.unfrozen(key)?;
    let sources =
        if matches!(kind, Kind::Reader) { &mut tables.readers } else { &mut tables.code_objects };
    let source = sources.get(kind.key(source)?).ok_or(kind.failure())?;
    // SAFETY: HSA forbids destroying a reader or a code object while it is being loaded.
    let object = unsafe { source.object(agent) }?;
    let origin = source.origin(&object)?;
    drop(tables);
    let agent = agent.ok_or(Error::WrongProcessor)?;
    let position = registry(system)?.load(key, agent, &object, origin)?;
    Ok(hsa_loaded_code_object_t { handle: Kind::LoadedCodeObject.of_member(key, position) })
}

/// Refuses every code object as incompatible: all AMDGPU code objects are agent code objects.
#[export(locks)]
fn hsa_executable_load_program_code_object(
    executable: hsa_executable_t,
    code_object_reader: hsa_code_object_reader_t,
    _options: In<c_char>,
    _loaded_code_object: Out<hsa_loaded_code_object_t>,
) -> hsa_status_t {
    load(system, executable, None, Kind::Reader, code_object_reader.handle).map(drop)
}

/// Loads and relocates a code object, or the one that a Clang offload bundle holds for the agent.
/// The variables that it lacks must be defined already. After a failure the executable is unchanged,
/// and `aqlite_code_object_diagnose` gives the cause.
#[export(waits)]
fn hsa_executable_load_agent_code_object(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    code_object_reader: hsa_code_object_reader_t,
    _options: In<c_char>,
    loaded_code_object: Out<hsa_loaded_code_object_t>,
) -> hsa_status_t {
    let loaded = load(system, executable, Some(agent), Kind::Reader, code_object_reader.handle)?;
    loaded_code_object.set_if_wanted(loaded);
    Ok(())
}

/// Ends loading, and makes the symbols' addresses available.
#[export(waits)]
fn hsa_executable_freeze(executable: hsa_executable_t, _options: In<c_char>) -> hsa_status_t {
    let key = executable.key(system)?;
    tables(system)?.unfrozen(key)?.is_frozen = true;
    Ok(())
}

/// Answers a query about an executable.
#[export(locks)]
fn hsa_executable_get_info(
    executable: hsa_executable_t,
    attribute: hsa_executable_info_t,
    value: Info,
) -> hsa_status_t {
    let key = executable.key(system)?;
    let mut tables = tables(system)?;
    let entry = tables.entry(key)?;
    value.set(match attribute {
        HSA_EXECUTABLE_INFO_PROFILE => entry.profile,
        HSA_EXECUTABLE_INFO_STATE => entry.is_frozen.into(),
        HSA_EXECUTABLE_INFO_DEFAULT_FLOAT_ROUNDING_MODE => entry.rounding,
        _ => return Err(UNKNOWN_ATTRIBUTE),
    })
}

fn define(
    system: &System,
    executable: hsa_executable_t,
    agent: Option<&Agent>,
    name: In<c_char>,
    address: *mut c_void,
    is_constant: bool,
) -> hsa_status_t {
    let (key, name) = (executable.key(system)?, name.text()?);
    require(!name.is_empty(), HSA_STATUS_ERROR_INVALID_SYMBOL_NAME)?;
    let address = address.expose_provenance() as u64;
    Ok(tables(system)?.unfrozen(key)?.executable.define(agent, name, address, is_constant)?)
}

/// Defines a variable for the code objects of all agents that are loaded later.
#[export(locks)]
fn hsa_executable_global_variable_define(
    executable: hsa_executable_t,
    variable_name: In<c_char>,
    address: *mut c_void,
) -> hsa_status_t {
    define(system, executable, None, variable_name, address, false)
}

/// Defines a variable for one agent's code objects that are loaded later.
#[export(locks)]
fn hsa_executable_agent_global_variable_define(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    variable_name: In<c_char>,
    address: *mut c_void,
) -> hsa_status_t {
    define(system, executable, Some(agent.get(system)?), variable_name, address, false)
}

/// The same for a variable that kernels only read.
#[export(locks)]
fn hsa_executable_readonly_variable_define(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    variable_name: In<c_char>,
    address: *mut c_void,
) -> hsa_status_t {
    define(system, executable, Some(agent.get(system)?), variable_name, address, true)
}

/// Gives 0 for any executable that exists: a load that would make it invalid is refused.
#[export(locks)]
fn hsa_executable_validate(executable: hsa_executable_t, result: Out<u32>) -> hsa_status_t {
    executable.key(system)?;
    result.set(0)
}

/// The same as `hsa_executable_validate`.
#[export(locks)]
fn hsa_executable_validate_alt(
    executable: hsa_executable_t,
    _options: In<c_char>,
    result: Out<u32>,
) -> hsa_status_t {
    hsa_executable_validate(system, executable, result)
}
