//! AMD's loader extension, which clients reach only through its table.

use super::{Kind, reader, tables};
use crate::hsa::agent::UNKNOWN_ATTRIBUTE;
use crate::prelude::*;

pub const MINOR_VERSION: u16 = 3;

/// Writes as much of the table as fits `length` bytes, or else that of version 1.`minor`.
pub fn write_table(minor: u16, length: Option<usize>, table: Info) -> hsa_status_t {
    // Each version's table is the start of the next one's.
    let functions: [*const (); 7] = [
        query_host_address as _,
        query_segment_descriptors as _,
        query_executable as _,
        iterate_loaded_code_objects as _,
        loaded_code_object_get_info as _,
        reader_create_from_file_with_offset_size as _,
        iterate_executables as _,
    ];
    let full = match minor {
        0 => size_of::<hsa_ven_amd_loader_1_00_pfn_t>(),
        1 => size_of::<hsa_ven_amd_loader_1_01_pfn_t>(),
        2 => size_of::<hsa_ven_amd_loader_1_02_pfn_t>(),
        _ => size_of::<hsa_ven_amd_loader_1_03_pfn_t>(),
    };
    let count = length.unwrap_or(full) / size_of::<*const ()>();
    table.array().set_all(functions.into_iter().take(count))
}

/// The executable whose memory holds `address`, and where the host can read that byte.
fn locate(address: *const c_void) -> Result<(hsa_executable_t, *const c_void), Failure> {
    let mut found = None;
    tables()?.for_each_loaded(&mut |key, image, _| {
        if let Some(host) = image.host_address(address.addr() as u64) {
            found = Some((hsa_executable_t::new(key), host.cast()));
        }
    });
    found.ok_or(HSA_STATUS_ERROR_INVALID_ARGUMENT.because(c"device_address: not in loaded code"))
}

#[export(locks, no_symbol)]
fn query_host_address(
    device_address: *const c_void,
    host_address: Out<*const c_void>,
) -> hsa_status_t {
    host_address.set(locate(device_address)?.1)
}

#[export(locks, no_symbol)]
fn query_executable(
    device_address: *const c_void,
    executable: Out<hsa_executable_t>,
) -> hsa_status_t {
    executable.set(locate(device_address)?.0)
}

/// Each loaded code object is one segment, which starts with the start of its file.
#[export(locks, no_symbol)]
fn query_segment_descriptors(
    descriptors: Out<hsa_ven_amd_loader_segment_descriptor_t>,
    count: Out<usize>,
) -> hsa_status_t {
    let tables = tables()?;
    let room = *count.input().get()?;
    ensure(
        descriptors.is_null() == (room == 0),
        c"descriptors: must be null if, and only if, the count is 0",
    )?;
    let mut total = 0;
    tables.for_each_loaded(&mut |_, _, _| total += 1);
    if room == 0 {
        return count.set(total);
    }
    require(
        room == total,
        HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS.because(c"count: not the number of segments"),
    )?;
    let mut next = descriptors.pointer()?;
    tables.for_each_loaded(&mut |key, image, origin| {
        let descriptor = hsa_ven_amd_loader_segment_descriptor_t {
            agent: image.agent().into(),
            executable: hsa_executable_t::new(key),
            code_object_storage_type: HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY,
            code_object_storage_base: origin.bytes.start as *const c_void,
            code_object_storage_size: origin.bytes.len(),
            code_object_storage_offset: 0,
            segment_base: image.base() as *const c_void,
            segment_size: image.size() as usize,
        };
        // SAFETY: the caller has room for `total` descriptors, and the lock keeps that number.
        unsafe {
            next.write(descriptor);
            next = next.add(1);
        }
    });
    Ok(())
}

#[export(locks, no_symbol)]
fn iterate_loaded_code_objects(
    executable: hsa_executable_t,
    callback: Option<
        unsafe extern "C" fn(hsa_executable_t, hsa_loaded_code_object_t, *mut c_void) -> CStatus,
    >,
    data: *mut c_void,
) -> hsa_status_t {
    let (key, callback) = (executable.key()?, non_null(callback)?);
    let count = tables()?.entry(key)?.executable.images().len();
    (0..count).try_for_each(|index| {
        let handle = Kind::LoadedCodeObject.of_member(key, index);
        // SAFETY: the caller gave this function for this data.
        Ok(unsafe { callback(executable, hsa_loaded_code_object_t { handle }, data) }?)
    })
}

#[export(locks, no_symbol)]
fn loaded_code_object_get_info(
    loaded: hsa_loaded_code_object_t,
    attribute: hsa_ven_amd_loader_loaded_code_object_info_t,
    value: Info,
) -> hsa_status_t {
    let mut tables = tables()?;
    let (key, index) = Kind::LoadedCodeObject.member(loaded.handle)?;
    let found = tables.executables.get(key).and_then(|entry| entry.loaded(index));
    let (image, origin) = found.ok_or(Kind::LoadedCodeObject.failure())?;
    let storage_type = match origin.file {
        Some(_) => HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_FILE,
        None => HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY,
    };
    let uri = origin.uri();
    match attribute {
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_EXECUTABLE => {
            value.set(hsa_executable_t::new(key))
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_KIND => {
            value.set(HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_KIND_AGENT)
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_AGENT => {
            value.set(hsa_agent_t::from(image.agent()))
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_TYPE => {
            value.set(storage_type)
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE => {
            value.set(origin.bytes.start as u64)
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_SIZE => {
            value.set(origin.bytes.len() as u64)
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_FILE => {
            value.set(origin.file.unwrap_or(-1))
        }
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_DELTA => value.set(image.load_delta()),
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE => value.set(image.base()),
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE => value.set(image.size()),
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI_LENGTH => value.set(uri.len() as u32),
        // Without a terminator, as in ROCr: callers size their buffers by the length.
        HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_URI => value.set_bytes(uri, uri.len()),
        _ => Err(UNKNOWN_ATTRIBUTE),
    }
}

#[export(locks, no_symbol)]
fn reader_create_from_file_with_offset_size(
    file: hsa_file_t,
    offset: usize,
    size: usize,
    reader: Out<hsa_code_object_reader_t>,
) -> hsa_status_t {
    reader::read_file(file, Some((offset as u64, size as u64)), reader)
}

#[export(locks, no_symbol)]
fn iterate_executables(
    callback: Option<unsafe extern "C" fn(hsa_executable_t, *mut c_void) -> CStatus>,
    data: *mut c_void,
) -> hsa_status_t {
    system()?;
    let callback = non_null(callback)?;
    // Executables that a callback creates are left out, so the iteration ends.
    let (mut first, newest) = (0, tables()?.executables.iter_from(0).last().map(|entry| entry.0));
    loop {
        let next = tables()?.executables.iter_from(first).next().map(|entry| entry.0);
        let Some(key) = next.filter(|_| next <= newest) else { return Ok(()) };
        // SAFETY: the caller gave this function for this data.
        unsafe { callback(hsa_executable_t::new(key), data) }?;
        first = key + 1;
    }
}
