//! Atomic operations on a signal's value.
//!
//! These calls return no status, so they cannot refuse a handle: it must name a signal.

use crate::prelude::*;
use aqlite_core::Signal;

impl core::ops::Deref for Live<hsa_signal_t> {
    type Target = Signal;

    #[inline(always)]
    fn deref(&self) -> &Signal {
        // SAFETY: HSA requires the handle to name a signal, and a signal's handle is its address.
        unsafe { &*core::ptr::with_exposed_provenance(self.handle().handle as usize) }
    }
}

/// With no OS a full fence follows each update anyway, so one body serves every order.
#[inline(always)]
const fn for_update(order: Order) -> Order {
    if cfg!(target_os = "none") { Order::AcqRel } else { order }
}

/// Reads the value.
#[export(anywhere, relaxed, scacquire, acquire)]
fn hsa_signal_load(signal: Live<hsa_signal_t>, order: Order) -> hsa_signal_value_t {
    signal.load(order)
}

/// Sets the value and wakes what waits for it. On a doorbell, it rings.
#[export(anywhere, relaxed, screlease, release)]
fn hsa_signal_store(signal: Live<hsa_signal_t>, value: hsa_signal_value_t, order: Order) {
    #[cfg(feature = "hsa")]
    if signal.is_redirected() {
        return ring(&signal, value);
    }
    signal.store(value, order);
    // A doorbell runs interceptors.
    crate::boundary::stop_exceptions();
}

/// A shut-down waits for the interceptors that a doorbell runs, but not for the rest of this call.
#[cfg(feature = "hsa")]
#[inline(never)]
fn ring(doorbell: &Signal, value: hsa_signal_value_t) {
    // During a shut-down only a callback may ring, and its caller keeps the runtime.
    let _kept = crate::boundary::instance::Guard::new();
    doorbell.ring_or_store(value);
    crate::boundary::stop_exceptions();
}

/// Sets the value and wakes nobody.
#[export(anywhere, relaxed, screlease)]
fn hsa_signal_silent_store(signal: Live<hsa_signal_t>, value: hsa_signal_value_t, order: Order) {
    signal.store_silently(value, order);
}

/// Sets the value, and returns the old one.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_signal_exchange(
    signal: Live<hsa_signal_t>,
    value: hsa_signal_value_t,
    order: Order,
) -> hsa_signal_value_t {
    signal.swap(value, for_update(order))
}

/// Sets the value if it is `expected`, and returns the old one.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_signal_cas(
    signal: Live<hsa_signal_t>,
    expected: hsa_signal_value_t,
    value: hsa_signal_value_t,
    order: Order,
) -> hsa_signal_value_t {
    let (Ok(old) | Err(old)) = signal.compare_exchange(expected, value, for_update(order));
    old
}

/// Adds to the value.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_signal_add(signal: Live<hsa_signal_t>, value: hsa_signal_value_t, order: Order) {
    signal.fetch_add(value, for_update(order));
}

/// Subtracts from the value.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_signal_subtract(signal: Live<hsa_signal_t>, value: hsa_signal_value_t, order: Order) {
    signal.fetch_sub(value, for_update(order));
}

/// Clears the bits that `value` lacks.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_signal_and(signal: Live<hsa_signal_t>, value: hsa_signal_value_t, order: Order) {
    signal.fetch_and(value, for_update(order));
}

/// Sets the bits of `value`.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_signal_or(signal: Live<hsa_signal_t>, value: hsa_signal_value_t, order: Order) {
    signal.fetch_or(value, for_update(order));
}

/// Flips the bits of `value`.
#[export(anywhere, relaxed, scacquire, screlease, scacq_screl, acquire, release, acq_rel)]
fn hsa_signal_xor(signal: Live<hsa_signal_t>, value: hsa_signal_value_t, order: Order) {
    signal.fetch_xor(value, for_update(order));
}
