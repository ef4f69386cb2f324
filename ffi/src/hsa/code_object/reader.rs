//! Code-object readers.
//!
//! A bad code object is reported when it is loaded.

use super::registry::tables;
use crate::hsa::handles::Kind;
use crate::prelude::*;
use aqlite_core::runtime::executable::registry::Source;

type Reader = Out<hsa_code_object_reader_t>;

fn register(system: &System, source: Source, reader: Reader) -> hsa_status_t {
    let key = tables(system)?.readers.insert(source)?;
    reader.set(hsa_code_object_reader_t { handle: Kind::Reader.of_member(key, 0) })
}

/// Reads a part of a file, given by offset and size, or all of it.
pub fn read(system: &System, file: c_int, part: Option<(u64, u64)>, to: Reader) -> hsa_status_t {
    to.check()?;
    require(part.is_none_or(|(_, size)| size > 0), HSA_STATUS_ERROR_INVALID_CODE_OBJECT)?;
    register(system, Source::reading(system, file, part)?, to)
}

/// Reads the code object in a regular file.
#[export(locks)]
fn hsa_code_object_reader_create_from_file(
    file: hsa_file_t,
    code_object_reader: Out<hsa_code_object_reader_t>,
) -> hsa_status_t {
    read(system, file, None, code_object_reader)
}

/// Makes a reader of memory, which must stay as it is until the reader is destroyed.
#[export(locks)]
fn hsa_code_object_reader_create_from_memory(
    code_object: In<c_void>,
    size: usize,
    code_object_reader: Out<hsa_code_object_reader_t>,
) -> hsa_status_t {
    code_object_reader.check()?;
    // SAFETY: HSA has the program keep the bytes until it destroys the reader.
    let source = unsafe { Source::borrowing(system, code_object.bytes(size)?) }?;
    register(system, source, code_object_reader)
}

/// Destroys a reader. Executables that were loaded from it go on working, but the address that the
/// loader extension gives for their storage is no longer valid.
#[export(locks)]
fn hsa_code_object_reader_destroy(code_object_reader: hsa_code_object_reader_t) -> hsa_status_t {
    let source = tables(system)?.readers.remove(Kind::Reader.key(code_object_reader.handle)?);
    require(source.is_some(), Kind::Reader.failure())
}
