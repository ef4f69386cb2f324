//! The symbols of executables.

use super::registry::tables;
use crate::hsa::handles::Kind;
use crate::prelude::*;
use aqlite_core::runtime::executable::KernelDescriptor;
use aqlite_core::runtime::executable::registry::Key;

/// The least alignment of a kernel's arguments.
pub const KERNARG_ALIGN: u32 = 16;

/// What the symbols of executables and of code objects have in common.
pub struct Facts<'a> {
    pub name: &'a [u8],
    pub size: u64,
    pub align: u64,
    pub is_constant: bool,
    pub is_shared: bool,
    pub descriptor: Option<&'a KernelDescriptor>,
    pub kernarg_align: u32,
}

impl Facts<'_> {
    /// Both kinds of symbol give these attributes the same numbers. One that does not apply to
    /// this symbol is an invalid argument, as in ROCr.
    pub fn answer(&self, attribute: u32, value: Info) -> hsa_status_t {
        let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        let number: u32 = match (attribute, self.descriptor) {
            (HSA_CODE_SYMBOL_INFO_TYPE, Some(_)) => HSA_SYMBOL_KIND_KERNEL,
            (HSA_CODE_SYMBOL_INFO_TYPE, None) => HSA_SYMBOL_KIND_VARIABLE,
            (HSA_CODE_SYMBOL_INFO_NAME_LENGTH, _) => narrow(self.name.len() as u64),
            (HSA_CODE_SYMBOL_INFO_NAME, _) => return value.set_bytes(self.name, self.name.len()),
            (HSA_CODE_SYMBOL_INFO_MODULE_NAME_LENGTH, _) => 0,
            (HSA_CODE_SYMBOL_INFO_MODULE_NAME, _) => return value.check(),
            (HSA_CODE_SYMBOL_INFO_LINKAGE, _) => HSA_SYMBOL_LINKAGE_PROGRAM,
            (HSA_CODE_SYMBOL_INFO_IS_DEFINITION, _) => return value.set(true),
            (HSA_CODE_SYMBOL_INFO_VARIABLE_ALLOCATION, None) => self.is_shared.into(),
            (HSA_CODE_SYMBOL_INFO_VARIABLE_SEGMENT, None) => self.is_constant.into(),
            (HSA_CODE_SYMBOL_INFO_VARIABLE_ALIGNMENT, None) => narrow(self.align),
            (HSA_CODE_SYMBOL_INFO_VARIABLE_SIZE, None) => narrow(self.size),
            (HSA_CODE_SYMBOL_INFO_VARIABLE_IS_CONST, None) => return value.set(self.is_constant),
            // Not rounded up to 16: clients compare it with the size of their own arguments.
            (HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE, Some(kernel)) => kernel.kernarg_size,
            (HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT, Some(_)) => self.kernarg_align,
            (HSA_CODE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, Some(kernel)) => {
                kernel.group_segment_size
            }
            (HSA_CODE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE, Some(kernel)) => {
                kernel.private_segment_size
            }
            (HSA_CODE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK, Some(kernel)) => {
                return value.set(kernel.uses_dynamic_stack());
            }
            (HSA_CODE_SYMBOL_INFO_KERNEL_CALL_CONVENTION, Some(_)) => 0,
            (HSA_CODE_SYMBOL_INFO_KERNEL_WAVEFRONT_SIZE, Some(kernel)) => kernel.wavefront_size(),
            _ => return Err(UNKNOWN_ATTRIBUTE),
        };
        value.set(number)
    }
}

/// Every symbol has program linkage, so none is in a module.
pub fn require_no_module(module_name: In<c_char>) -> hsa_status_t {
    require(module_name.text().unwrap_or_default().is_empty(), HSA_STATUS_ERROR_INVALID_SYMBOL_NAME)
}

fn handle(key: Key, index: usize) -> hsa_executable_symbol_t {
    hsa_executable_symbol_t { handle: Kind::Symbol.of_member(key, index) }
}

/// Finds an agent's symbol, or with no agent one that all share. A kernel's name ends in `.kd`.
#[export(locks)]
fn hsa_executable_get_symbol_by_name(
    executable: hsa_executable_t,
    symbol_name: In<c_char>,
    agent: In<hsa_agent_t>,
    symbol: Out<hsa_executable_symbol_t>,
) -> hsa_status_t {
    find(system, executable, symbol_name, agent.get().ok().copied(), symbol)
}

/// Finds a symbol that all agents share, or else one of `agent`.
#[export(locks)]
fn hsa_executable_get_symbol(
    executable: hsa_executable_t,
    module_name: In<c_char>,
    symbol_name: In<c_char>,
    agent: hsa_agent_t,
    _call_convention: i32,
    symbol: Out<hsa_executable_symbol_t>,
) -> hsa_status_t {
    executable.key(system)?;
    symbol_name.text()?;
    symbol.check()?;
    require_no_module(module_name)?;
    find(system, executable, symbol_name, None, symbol)
        .or_else(|_| find(system, executable, symbol_name, Some(agent), symbol))
}

fn find(
    system: &System,
    executable: hsa_executable_t,
    name: In<c_char>,
    agent: Option<hsa_agent_t>,
    symbol: Out<hsa_executable_symbol_t>,
) -> hsa_status_t {
    let (key, name) = (executable.key(system)?, name.text()?);
    symbol.check()?;
    // An agent that does not exist has no symbols.
    let missing = HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
    let agent = agent.map(|agent| agent.get(system)).transpose().map_err(|_| missing)?;
    let index = tables(system)?.entry(key)?.executable.symbol(agent, name).ok_or(missing)?.index;
    symbol.set(handle(key, index))
}

/// Answers a query about a symbol. Addresses are 0 until the executable is frozen.
#[export(locks)]
fn hsa_executable_symbol_get_info(
    executable_symbol: hsa_executable_symbol_t,
    attribute: hsa_executable_symbol_info_t,
    value: Info,
) -> hsa_status_t {
    let mut tables = tables(system)?;
    let (key, index) = Kind::Symbol.member(executable_symbol.handle)?;
    let entry = tables.executables.get(key).ok_or(Kind::Symbol.failure())?;
    let symbol = entry.executable.symbol_at(index).ok_or(Kind::Symbol.failure())?;
    match attribute {
        HSA_EXECUTABLE_SYMBOL_INFO_AGENT => {
            let agent = symbol.agent.and_then(|index| system.agent(index));
            value.set(agent.map_or(hsa_agent_t::ZERO, Into::into))
        }
        HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT | HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS => {
            value.set(if entry.is_frozen { symbol.address } else { 0 })
        }
        _ => Facts {
            name: symbol.name,
            size: symbol.size,
            align: symbol.align,
            is_constant: symbol.is_constant,
            is_shared: symbol.agent.is_none(),
            descriptor: symbol.descriptor,
            kernarg_align: (entry.executable.kernel_at(index))
                .map_or(KERNARG_ALIGN, |kernel| kernel.layout().align()),
        }
        .answer(attribute, value),
    }
}

/// Visits the symbols whose agent `wanted` accepts, with no lock held during a visit.
fn iterate(
    system: &System,
    key: Key,
    wanted: &dyn Fn(Option<u8>) -> bool,
    visit: &dyn Fn(hsa_executable_symbol_t) -> CStatus,
) -> hsa_status_t {
    for index in 0.. {
        let agent = tables(system)?.entry(key)?.executable.symbol_at(index).map(|it| it.agent);
        match agent {
            Some(agent) if wanted(agent) => visit(handle(key, index))?,
            Some(_) => {}
            None => break,
        }
    }
    Ok(())
}

/// Calls `callback` for every symbol, in the order of their loading or definition.
#[export(locks)]
fn hsa_executable_iterate_symbols(
    executable: hsa_executable_t,
    callback: Callback<fn(exec: hsa_executable_t, symbol: hsa_executable_symbol_t) -> CStatus>,
) -> hsa_status_t {
    let (key, callback) = (executable.key(system)?, callback.get()?);
    iterate(system, key, &|_| true, &|symbol| callback(executable, symbol))
}

/// Calls `callback` for one agent's symbols.
#[export(locks)]
fn hsa_executable_iterate_agent_symbols(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    callback: Callback<
        fn(exec: hsa_executable_t, agent: hsa_agent_t, symbol: hsa_executable_symbol_t) -> CStatus,
    >,
) -> hsa_status_t {
    let (key, callback) = (executable.key(system)?, callback.get()?);
    let index = Some(agent.get(system)?.index());
    iterate(system, key, &|owner| owner == index, &|symbol| callback(executable, agent, symbol))
}

/// Calls `callback` for the variables that all agents share.
#[export(locks)]
fn hsa_executable_iterate_program_symbols(
    executable: hsa_executable_t,
    callback: Callback<fn(exec: hsa_executable_t, symbol: hsa_executable_symbol_t) -> CStatus>,
) -> hsa_status_t {
    let (key, callback) = (executable.key(system)?, callback.get()?);
    iterate(system, key, &|owner| owner.is_none(), &|symbol| callback(executable, symbol))
}
