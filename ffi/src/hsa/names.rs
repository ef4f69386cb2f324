//! The names that the `aqlite` command shows for queues and streams.

use super::queue::find_non_null;
#[cfg(feature = "stream")]
use super::stream::aqlite_stream_t;
use crate::prelude::*;

/// Gives a queue the name that `aqlite trace` and `aqlite dump` show, in place of any earlier one.
/// The name is copied. A trace keeps 4,096 bytes of it, and a dump 64.
#[export(locks)]
fn aqlite_queue_set_name(queue: *const hsa_queue_t, name: In<c_char>) -> hsa_status_t {
    find_non_null(system, queue)?.set_name(name.text()?);
    Ok(())
}

/// Names a stream and its queue, as `aqlite_queue_set_name` does.
#[cfg(all(feature = "probe", feature = "stream"))]
#[export(locks)]
fn aqlite_stream_set_name(stream: aqlite_stream_t, name: In<c_char>) -> hsa_status_t {
    stream.get(system)?.set_name(name.text()?);
    Ok(())
}
