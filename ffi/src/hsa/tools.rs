//! Tools.

use super::life::{Life, aqlite_tool_unload_t};
use crate::boundary::api_table::{self, HSA_API_TABLE_MAJOR_VERSION, HsaApiTable};
use crate::prelude::*;

/// A tool's `OnLoad`. It gets the API table, that table's major version, and the names of the
/// libraries that failed to load before it. It returns false to decline.
pub type aqlite_tool_load_t = Option<
    unsafe extern "C" fn(
        table: *mut HsaApiTable,
        runtime_version: u64,
        failed_tool_count: u64,
        failed_tool_names: *const *const c_char,
    ) -> bool,
>;

/// Attaches a tool as `HSA_TOOLS_LIB` would, which is the only way for a static program. It calls
/// `on_load` now, and `on_unload`, which may be null, at the last `hsa_shut_down`. A tool that
/// declines gives `HSA_STATUS_ERROR`.
#[export(waits)]
fn aqlite_tool_attach(
    on_load: aqlite_tool_load_t,
    on_unload: aqlite_tool_unload_t,
) -> hsa_status_t {
    let life = Life::lock()?;
    attach(&life, on_load, on_unload, &[])
}

#[names_arguments]
pub fn attach(
    life: &Life,
    on_load: aqlite_tool_load_t,
    on_unload: aqlite_tool_unload_t,
    failed: &[*const c_char],
) -> hsa_status_t {
    crate::boundary::instance::require_running()?;
    let on_load = non_null(on_load)?;
    let place = life.tools.iter().find(|tool| tool.get().is_none());
    let place =
        place.ok_or(HSA_STATUS_ERROR_OUT_OF_RESOURCES.because(c"the tool limit is reached"))?;
    // Taken first, since the tool may attach others.
    place.set(Some(on_unload));
    let version = HSA_API_TABLE_MAJOR_VERSION.into();
    // SAFETY: the tool's function has this type.
    let accepted =
        unsafe { on_load(api_table::open(), version, failed.len() as u64, failed.as_ptr()) };
    place.set(accepted.then_some(on_unload));
    require(accepted, HSA_STATUS_ERROR.because(c"on_load: the tool declined"))
}

/// Tells each tool, newest first, and then takes the table out of force.
pub fn detach_all(life: &Life) {
    life.tools.iter().rev().filter_map(|tool| tool.take().flatten()).for_each(|unload| unload());
    api_table::close();
}
