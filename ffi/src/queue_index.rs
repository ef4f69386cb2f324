//! Atomic operations on a queue's indices.
//!
//! These calls return no status, so they cannot refuse a pointer: it must be a queue's.

use crate::prelude::*;
// Every `hsa_queue_t` is the start of a larger structure, which has the indices.
#[cfg(feature = "hsa")]
use aqlite_core::abi::AmdQueue as hsa_queue_t;
// An attached ring keeps its indices outside the `amd_queue_t`.
#[cfg(not(feature = "hsa"))]
use crate::freestanding::queue::State as hsa_queue_t;

/// With no OS, one body serves every order of an update. The doorbell's fence costs far more.
#[inline(always)]
const fn strengthened(order: Order) -> Order {
    if cfg!(target_os = "none") { Order::AcqRel } else { order }
}

/// The id of the next packet to consume.
#[export(anywhere, relaxed, scacquire, acquire)]
fn hsa_queue_load_read_index(queue: &hsa_queue_t, order: Order) -> u64 {
    queue.read_index.load(order.for_load())
}

/// For a soft queue's consumer: frees the slots before `value`.
#[export(anywhere, relaxed, screlease, release)]
fn hsa_queue_store_read_index(queue: &hsa_queue_t, value: u64, order: Order) {
    queue.read_index.store(value, order.for_store());
}

/// The id of the next packet to reserve.
#[export(anywhere, relaxed, scacquire, acquire)]
fn hsa_queue_load_write_index(queue: &hsa_queue_t, order: Order) -> u64 {
    queue.write_index.load(order.for_load())
}

/// For a single producer: reserves the slots before `value`.
#[export(anywhere, relaxed, screlease, release)]
fn hsa_queue_store_write_index(queue: &hsa_queue_t, value: u64, order: Order) {
    queue.write_index.store(value, order.for_store());
}

/// Reserves `value` slots, and returns the first one's id. The caller then waits for room.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_queue_add_write_index(queue: &hsa_queue_t, value: u64, order: Order) -> u64 {
    queue.write_index.fetch_add(value, strengthened(order).for_update())
}

/// Sets the write index if it is `expected`, and returns the old one.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_queue_cas_write_index(queue: &hsa_queue_t, expected: u64, value: u64, order: Order) -> u64 {
    let order = strengthened(order);
    let (Ok(old) | Err(old)) =
        queue.write_index.compare_exchange(expected, value, order.for_update(), order.for_load());
    old
}
