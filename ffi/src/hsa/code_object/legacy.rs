//! The code objects of HSA 1.0.
//!
//! Their serialised form is the ELF file.

use super::executable::load;
use super::registry::{MEMBER_BITS, tables};
use super::symbol::{Facts, KERNARG_ALIGN, require_no_module};
use crate::hsa::handles::Kind;
use crate::prelude::*;
use aqlite_core::code_object::CodeObject;
use aqlite_core::runtime::executable::registry::{Key, Source};

/// The code object with this key, which stays valid while a call that names it runs.
fn object(system: &System, key: Key, kind: Kind) -> Result<CodeObject<'_>, Failure> {
    let mut tables = tables(system)?;
    let source = tables.code_objects.get(key).ok_or(kind.failure())?;
    // SAFETY: HSA forbids destroying a code object that is in use.
    Ok(unsafe { source.object(None) }?)
}

impl hsa_code_object_t {
    fn get(self, system: &System) -> Result<(Key, CodeObject<'_>), Failure> {
        let key = Kind::CodeObject.key(self.handle)?;
        Ok((key, object(system, key, Kind::CodeObject)?))
    }
}

fn symbol_handle(key: Key, index: u32) -> Result<hsa_code_symbol_t, Failure> {
    require(index >> MEMBER_BITS == 0, HSA_STATUS_ERROR_OUT_OF_RESOURCES)?;
    Ok(hsa_code_symbol_t { handle: Kind::CodeSymbol.of_member(key, index as usize) })
}

/// Checks and copies a code object.
#[export(locks)]
fn hsa_code_object_deserialize(
    serialized_code_object: InOut<c_void>,
    serialized_code_object_size: usize,
    _options: In<c_char>,
    code_object: Out<hsa_code_object_t>,
) -> hsa_status_t {
    code_object.check()?;
    let bytes = serialized_code_object.bytes(serialized_code_object_size)?;
    let source = Source::copying(system, bytes)?;
    // SAFETY: the object is not kept.
    unsafe { source.object(None) }.or_status(HSA_STATUS_ERROR_INVALID_CODE_OBJECT)?;
    let key = tables(system)?.code_objects.insert(source)?;
    code_object.set(hsa_code_object_t { handle: Kind::CodeObject.of_member(key, 0) })
}

/// Copies a code object into memory that `alloc_callback` provides.
#[export(locks)]
fn hsa_code_object_serialize(
    code_object: hsa_code_object_t,
    alloc_callback: Option<
        extern "C" fn(size: usize, data: hsa_callback_data_t, address: &mut Info) -> CStatus,
    >,
    callback_data: hsa_callback_data_t,
    _options: In<c_char>,
    serialized_code_object: Out<Info>,
    serialized_code_object_size: Out<usize>,
) -> hsa_status_t {
    let (bytes, allocate) = (code_object.get(system)?.1.bytes(), non_null(alloc_callback)?);
    serialized_code_object.check()?;
    serialized_code_object_size.check()?;
    let mut address = Info::NULL;
    allocate(bytes.len(), callback_data, &mut address)?;
    let no_room = HSA_STATUS_ERROR_OUT_OF_RESOURCES.because(c"alloc_callback: gave null");
    address.set_bytes(bytes, bytes.len()).or(Err(no_room))?;
    serialized_code_object.set(address)?;
    serialized_code_object_size.set(bytes.len())
}

/// Frees a code object. Executables that were loaded from it go on working.
#[export(locks)]
fn hsa_code_object_destroy(code_object: hsa_code_object_t) -> hsa_status_t {
    let source = tables(system)?.code_objects.remove(Kind::CodeObject.key(code_object.handle)?);
    require(source.is_some(), Kind::CodeObject.failure())
}

/// Answers a query about a code object.
#[export(locks)]
fn hsa_code_object_get_info(
    code_object: hsa_code_object_t,
    attribute: hsa_code_object_info_t,
    value: Info,
) -> hsa_status_t {
    let (_, object) = code_object.get(system)?;
    match attribute {
        HSA_CODE_OBJECT_INFO_VERSION => value.set_bytes(&[b'0' + object.version(), b'.', b'0'], 64),
        HSA_CODE_OBJECT_INFO_TYPE => value.set(HSA_CODE_OBJECT_TYPE_PROGRAM),
        HSA_CODE_OBJECT_INFO_ISA => value.set(hsa_isa_t::of_target(system, &object.target())?),
        HSA_CODE_OBJECT_INFO_MACHINE_MODEL => value.set(HSA_MACHINE_MODEL_LARGE),
        HSA_CODE_OBJECT_INFO_PROFILE => value.set(HSA_PROFILE_BASE),
        HSA_CODE_OBJECT_INFO_DEFAULT_FLOAT_ROUNDING_MODE => {
            value.set(HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT)
        }
        _ => Err(UNKNOWN_ATTRIBUTE),
    }
}

/// Loads a code object as `hsa_executable_load_agent_code_object` does.
#[export(waits)]
fn hsa_executable_load_code_object(
    executable: hsa_executable_t,
    agent: hsa_agent_t,
    code_object: hsa_code_object_t,
    _options: In<c_char>,
) -> hsa_status_t {
    load(system, executable, Some(agent), Kind::CodeObject, code_object.handle).map(drop)
}

/// Finds a symbol of a code object.
#[export(locks)]
fn hsa_code_object_get_symbol(
    code_object: hsa_code_object_t,
    symbol_name: In<c_char>,
    symbol: Out<hsa_code_symbol_t>,
) -> hsa_status_t {
    let ((key, object), name) = (code_object.get(system)?, symbol_name.text()?);
    symbol.check()?;
    let found = object.symbols().find(|symbol| symbol.name == name);
    symbol.set(symbol_handle(key, found.ok_or(HSA_STATUS_ERROR_INVALID_SYMBOL_NAME)?.index)?)
}

/// The same with a module's name, which must be null or empty.
#[export(locks)]
fn hsa_code_object_get_symbol_from_name(
    code_object: hsa_code_object_t,
    module_name: In<c_char>,
    symbol_name: In<c_char>,
    symbol: Out<hsa_code_symbol_t>,
) -> hsa_status_t {
    code_object.get(system)?;
    symbol_name.text()?;
    symbol.check()?;
    require_no_module(module_name)?;
    hsa_code_object_get_symbol(system, code_object, symbol_name, symbol)
}

/// Answers a query about a symbol of a code object.
#[export(locks)]
fn hsa_code_symbol_get_info(
    code_symbol: hsa_code_symbol_t,
    attribute: hsa_code_symbol_info_t,
    value: Info,
) -> hsa_status_t {
    let (key, index) = Kind::CodeSymbol.member(code_symbol.handle)?;
    let object = object(system, key, Kind::CodeSymbol)?;
    let symbol = object.symbol(index as u32).ok_or(Kind::CodeSymbol.failure())?;
    let wants_metadata = attribute == HSA_CODE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_ALIGNMENT;
    let metadata = wants_metadata.then(|| object.kernel_metadata(symbol.name).ok()).flatten();
    Facts {
        name: symbol.name,
        size: symbol.size,
        align: symbol.align,
        is_constant: symbol.is_constant,
        is_shared: false,
        descriptor: symbol.kernel.as_ref(),
        kernarg_align: metadata.map_or(0, |kernel| kernel.kernarg_align).max(KERNARG_ALIGN),
    }
    .answer(attribute, value)
}

/// Calls `callback` for each kernel and variable of a code object.
#[export(locks)]
fn hsa_code_object_iterate_symbols(
    code_object: hsa_code_object_t,
    callback: Callback<fn(code_object: hsa_code_object_t, symbol: hsa_code_symbol_t) -> CStatus>,
) -> hsa_status_t {
    let ((key, object), callback) = (code_object.get(system)?, callback.get()?);
    for symbol in object.symbols() {
        callback(code_object, symbol_handle(key, symbol.index)?)?;
        // The callback may have destroyed it.
        code_object.get(system)?;
    }
    Ok(())
}
