//! AMD's loader extension, which clients reach only through its table.

use super::{reader, registry::tables};
use crate::hsa::handles::Kind;
use crate::prelude::*;

pub const MINOR_VERSION: u16 = 3;

/// The executable whose memory holds `address`, and where the host can read that byte.
fn locate(
    system: &System,
    address: *const c_void,
) -> Result<(hsa_executable_t, *const c_void), Failure> {
    let mut found = None;
    tables(system)?.for_each_loaded(&mut |key, image, _| {
        if let Some(host) = image.host_address(address.addr() as u64) {
            found = Some((hsa_executable_t::new(key), host.cast()));
        }
    });
    found.ok_or(invalid(c"device_address: not in loaded code"))
}

#[export(locks, no_symbol)]
fn hsa_ven_amd_loader_query_host_address(
    device_address: *const c_void,
    host_address: Out<*const c_void>,
) -> hsa_status_t {
    host_address.set(locate(system, device_address)?.1)
}

#[export(locks, no_symbol)]
fn hsa_ven_amd_loader_query_executable(
    device_address: *const c_void,
    executable: Out<hsa_executable_t>,
) -> hsa_status_t {
    executable.set(locate(system, device_address)?.0)
}

/// Each loaded code object is one segment, which starts with the start of its file.
#[export(locks, no_symbol)]
fn hsa_ven_amd_loader_query_segment_descriptors(
    descriptors: Out<hsa_ven_amd_loader_segment_descriptor_t>,
    mut count: InOut<usize>,
) -> hsa_status_t {
    let tables = tables(system)?;
    let room = count.get_mut()?;
    let agree = descriptors.is_null() == (*room == 0);
    ensure(agree, c"descriptors: must be null if, and only if, the count is 0")?;
    let mut total = 0;
    tables.for_each_loaded(&mut |_, _, _| total += 1);
    if *room == 0 {
        *room = total;
        return Ok(());
    }
    let miscounted = c"count: not the number of segments";
    require(*room == total, HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS.because(miscounted))?;
    // The lock keeps that number.
    let mut next = descriptors;
    tables.for_each_loaded(&mut |key, image, origin| {
        next.set_if_wanted(hsa_ven_amd_loader_segment_descriptor_t {
            agent: image.agent().into(),
            executable: hsa_executable_t::new(key),
            code_object_storage_type: HSA_VEN_AMD_LOADER_CODE_OBJECT_STORAGE_TYPE_MEMORY,
            code_object_storage_base: origin.bytes.start as *const c_void,
            code_object_storage_size: origin.bytes.len(),
            code_object_storage_offset: 0,
            segment_base: image.base() as *const c_void,
            segment_size: image.size() as usize,
        });
        next = next.offset(1);
    });
    Ok(())
}

#[export(locks, no_symbol)]
fn hsa_ven_amd_loader_executable_iterate_loaded_code_objects(
    executable: hsa_executable_t,
    callback: Callback<
        fn(executable: hsa_executable_t, loaded: hsa_loaded_code_object_t) -> CStatus,
    >,
) -> hsa_status_t {
    let (key, callback) = (executable.key(system)?, callback.get()?);
    let count = tables(system)?.entry(key)?.executable.images().len();
    let loaded =
        |index| hsa_loaded_code_object_t { handle: Kind::LoadedCodeObject.of_member(key, index) };
    Ok((0..count).try_for_each(|index| callback(executable, loaded(index)))?)
}

#[export(locks, no_symbol)]
fn hsa_ven_amd_loader_loaded_code_object_get_info(
    loaded: hsa_loaded_code_object_t,
    attribute: hsa_ven_amd_loader_loaded_code_object_info_t,
    value: Info,
) -> hsa_status_t {
    let mut tables = tables(system)?;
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
fn hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size(
    file: hsa_file_t,
    offset: usize,
    size: usize,
    reader: Out<hsa_code_object_reader_t>,
) -> hsa_status_t {
    reader::read(system, file, Some((offset as u64, size as u64)), reader)
}

#[export(locks, no_symbol)]
fn hsa_ven_amd_loader_iterate_executables(
    callback: Callback<fn(executable: hsa_executable_t) -> CStatus>,
) -> hsa_status_t {
    let callback = callback.get()?;
    // Executables that a callback creates are left out, so the iteration ends.
    let (mut first, newest) =
        (0, tables(system)?.executables.iter_from(0).last().map(|entry| entry.0));
    loop {
        let next = tables(system)?.executables.iter_from(first).next().map(|entry| entry.0);
        let Some(key) = next.filter(|_| next <= newest) else { return Ok(()) };
        callback(hsa_executable_t::new(key))?;
        first = key + 1;
    }
}

c_tables! {
    enum hsa_ven_amd_loader_1_00_pfn_t {
        hsa_ven_amd_loader_query_host_address,
        hsa_ven_amd_loader_query_segment_descriptors,
        hsa_ven_amd_loader_query_executable,
    }

    enum hsa_ven_amd_loader_1_01_pfn_t {
        hsa_ven_amd_loader_executable_iterate_loaded_code_objects,
        hsa_ven_amd_loader_loaded_code_object_get_info,
    }

    enum hsa_ven_amd_loader_1_02_pfn_t {
        hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size,
    }

    enum hsa_ven_amd_loader_1_03_pfn_t {
        hsa_ven_amd_loader_iterate_executables,
    }
}
