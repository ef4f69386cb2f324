//! Starting and stopping the runtime.

use crate::prelude::*;

/// The running system.
pub fn system() -> hsa_status_t {
    Err(HSA_STATUS_ERROR_NOT_INITIALIZED)
}

/// Gives the name and meaning of a status. It needs no `hsa_init`.
#[export]
fn hsa_status_string(status: hsa_status_t, status_string: Out<*const c_char>) -> hsa_status_t {
    status_string.set(non_null(crate::status::text(status))?)
}
