//! The system and its extensions.

#[cfg(feature = "code-object")]
use super::code_object::loader;
use crate::prelude::*;
use aqlite_core::runtime::system::{Agent, DeviceType};

/// The version of the HSA runtime specification.
pub const VERSION: [u16; 2] = [1, 2];

const NO_SUCH_VERSION: Failure =
    HSA_STATUS_ERROR.because(c"extension: this version of it is not supported");

/// Answers a query about the system. Timestamps count nanoseconds.
#[export(locks)]
fn hsa_system_get_info(attribute: hsa_system_info_t, value: Info) -> hsa_status_t {
    match attribute {
        HSA_SYSTEM_INFO_VERSION_MAJOR => value.set(VERSION[0]),
        HSA_SYSTEM_INFO_VERSION_MINOR => value.set(VERSION[1]),
        HSA_SYSTEM_INFO_TIMESTAMP => value.set(aqlite_core::runtime::Runtime::now()),
        HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY => value.set(1_000_000_000_u64),
        HSA_SYSTEM_INFO_SIGNAL_MAX_WAIT => value.set(u64::MAX),
        HSA_SYSTEM_INFO_ENDIANNESS => value.set(HSA_ENDIANNESS_LITTLE),
        HSA_SYSTEM_INFO_MACHINE_MODEL => value.set(HSA_MACHINE_MODEL_LARGE),
        HSA_SYSTEM_INFO_EXTENSIONS => value.set(extension_bits(None)),
        HSA_AMD_SYSTEM_INFO_BUILD_VERSION => {
            value.set(concat!("aqlite ", env!("CARGO_PKG_VERSION"), "\0").as_ptr())
        }
        HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED..=HSA_AMD_SYSTEM_INFO_XNACK_ENABLED
        | HSA_AMD_SYSTEM_INFO_FABRIC_HANDLES_SUPPORTED
        | HSA_AMD_SYSTEM_INFO_HOST_ALLOC_DMA_BUF_SUPPORTED => value.set(has(system, attribute)),
        HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR => value.set(HSA_AMD_INTERFACE_VERSION_MAJOR),
        HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR => value.set(HSA_AMD_INTERFACE_VERSION_MINOR),
        _ => Err(HSA_STATUS_ERROR_INVALID_ARGUMENT),
    }
}

/// Whether the system has an ability that the GPUs' driver gives. Most need a GPU, and all GPUs.
#[cfg(feature = "kfd")]
pub fn has(system: &System, ability: hsa_system_info_t) -> bool {
    use aqlite_core::amdgpu::Capabilities;
    let mut gpus = system.agents().filter_map(|agent| Some(agent.gpu()?.info())).peekable();
    match ability {
        HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED => system.has_virtual_memory(),
        _ if gpus.peek().is_none() => false,
        HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED => {
            gpus.all(|gpu| gpu.node.capabilities.contains(Capabilities::SVM))
        }
        HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT | HSA_AMD_SYSTEM_INFO_XNACK_ENABLED => {
            gpus.all(|gpu| gpu.xnack)
        }
        _ => ability == HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED,
    }
}

#[cfg(not(feature = "kfd"))]
fn has(_: &System, _: hsa_system_info_t) -> bool {
    false
}

/// Gives the name and meaning of a status. It needs no `hsa_init`.
#[export(locks, unguarded)]
fn hsa_status_string(status: CStatus, status_string: Out<*const c_char>) -> hsa_status_t {
    let text = known(crate::status::text(status))?;
    status_string.set(text.as_ptr().cast())
}

fn name(extension: u16) -> Result<&'static core::ffi::CStr, Failure> {
    Ok(match extension.into() {
        HSA_EXTENSION_FINALIZER => c"HSA_EXTENSION_FINALIZER",
        HSA_EXTENSION_IMAGES => c"HSA_EXTENSION_IMAGES",
        HSA_EXTENSION_PERFORMANCE_COUNTERS => c"HSA_EXTENSION_PERFORMANCE_COUNTERS",
        HSA_EXTENSION_PROFILING_EVENTS => c"HSA_EXTENSION_PROFILING_EVENTS",
        HSA_EXTENSION_AMD_PROFILER => c"HSA_EXTENSION_AMD_PROFILER",
        HSA_EXTENSION_AMD_LOADER => c"HSA_EXTENSION_AMD_LOADER",
        HSA_EXTENSION_AMD_AQLPROFILE => c"HSA_EXTENSION_AMD_AQLPROFILE",
        HSA_EXTENSION_AMD_PC_SAMPLING => c"HSA_EXTENSION_AMD_PC_SAMPLING",
        _ => return Err(HSA_STATUS_ERROR_INVALID_ARGUMENT.about(c"extension")),
    })
}

/// The highest minor version that works, if any does. Every extension is at major version 1.
fn minor_version(extension: u16, major: u16, agent: Option<&Agent>) -> Option<u16> {
    let minor = match extension.into() {
        HSA_EXTENSION_AMD_PROFILER => 0,
        #[cfg(feature = "code-object")]
        HSA_EXTENSION_AMD_LOADER => loader::MINOR_VERSION,
        #[cfg(feature = "sampling")]
        HSA_EXTENSION_AMD_PC_SAMPLING => 0,
        _ => return None,
    };
    (major == 1 && agent.is_none_or(|agent| agent.info().runs_kernels())).then_some(minor)
}

/// Writes as much of an extension's table as fits `length` bytes, or else that of `minor`.
fn write_table(extension: u16, _minor: u16, _length: Option<usize>, _table: Info) -> hsa_status_t {
    match extension.into() {
        // Its calls are plain exports, so its table is empty.
        HSA_EXTENSION_AMD_PROFILER => Ok(()),
        #[cfg(feature = "code-object")]
        HSA_EXTENSION_AMD_LOADER => loader::write_table(_minor, _length, _table),
        #[cfg(feature = "sampling")]
        HSA_EXTENSION_AMD_PC_SAMPLING => super::sampling::write_table(_minor, _length, _table),
        _ => Err(NO_SUCH_VERSION),
    }
}

pub fn extension_bits(agent: Option<&Agent>) -> [u8; 128] {
    // As ROCr does for GPUs that have no images, a GPU lists that extension with every limit 0. HIP
    // takes the alignment of pitched memory from it.
    let is_gpu = agent.is_some_and(|agent| agent.info().device_type == DeviceType::Gpu);
    let bit = |extension: usize| {
        let is_images = is_gpu && extension == HSA_EXTENSION_IMAGES as usize;
        u8::from(is_images || minor_version(extension as u16, 1, agent).is_some())
    };
    core::array::from_fn(|byte| (0..8).map(|place| bit(byte * 8 + place) << place).sum())
}

fn support(extension: u16, major: u16, agent: Option<&Agent>) -> Result<Option<u16>, Failure> {
    name(extension).map(|_| minor_version(extension, major, agent))
}

/// Gives an extension's name, whether or not it is supported.
#[export(locks)]
fn hsa_extension_get_name(extension: u16, name: Out<*const c_char>) -> hsa_status_t {
    name.set(self::name(extension)?.as_ptr())
}

/// Says whether one version of an extension works.
#[export(locks)]
fn hsa_system_extension_supported(
    extension: u16,
    version_major: u16,
    version_minor: u16,
    result: Out<bool>,
) -> hsa_status_t {
    result.set(support(extension, version_major, None)? >= Some(version_minor))
}

/// Says whether a major version of an extension works, and if so up to which minor version.
#[export(locks)]
fn hsa_system_major_extension_supported(
    extension: u16,
    version_major: u16,
    version_minor: Out<u16>,
    result: Out<bool>,
) -> hsa_status_t {
    let minor = support(extension, version_major, None)?;
    version_minor.set(minor.unwrap_or(0))?;
    result.set(minor.is_some())
}

/// Says whether one version of an extension works on an agent.
#[export(locks)]
fn hsa_agent_extension_supported(
    extension: u16,
    agent: hsa_agent_t,
    version_major: u16,
    version_minor: u16,
    result: Out<bool>,
) -> hsa_status_t {
    result.set(support(extension, version_major, Some(agent.get(system)?))? >= Some(version_minor))
}

/// Says whether a major version of an extension works on an agent, and up to which minor version.
#[export(locks)]
fn hsa_agent_major_extension_supported(
    extension: u16,
    agent: hsa_agent_t,
    version_major: u16,
    version_minor: Out<u16>,
    result: Out<bool>,
) -> hsa_status_t {
    let minor = support(extension, version_major, Some(agent.get(system)?))?;
    version_minor.set(minor.unwrap_or(0))?;
    result.set(minor.is_some())
}

/// Fills in the table of functions of one version of an extension.
#[export(locks)]
fn hsa_system_get_extension_table(
    extension: u16,
    version_major: u16,
    version_minor: u16,
    table: Info,
) -> hsa_status_t {
    let minor = support(extension, version_major, None)?;
    table.array::<u8>().check()?;
    require(minor >= Some(version_minor), NO_SUCH_VERSION)?;
    write_table(extension, version_minor, None, table)
}

/// Fills in up to `table_length` bytes of an extension's table of functions.
#[export(locks)]
fn hsa_system_get_major_extension_table(
    extension: u16,
    version_major: u16,
    table_length: usize,
    table: Info,
) -> hsa_status_t {
    let minor = support(extension, version_major, None)?;
    table.array::<u8>().check()?;
    write_table(extension, minor.ok_or(NO_SUCH_VERSION)?, Some(table_length), table)
}
