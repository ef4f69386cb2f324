//! Atomic operations, done with the host's so that the host and other workgroups can take part.

use crate::float::{self, Float};
use crate::isa::Atomic;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// Applies an operation to 32 or 64 bits, and returns what they held. `None` means that they are
/// misaligned. SeqCst, since the instruction does not say which ordering the kernel asked for.
///
/// # Safety
/// Those bits at `host` may be read and written.
pub(super) unsafe fn update(
    host: *mut u8,
    wide: bool,
    kind: Atomic,
    data: [u64; 2],
) -> Option<u64> {
    if !host.addr().is_multiple_of(if wide { 8 } else { 4 }) {
        return None;
    }
    if wide {
        // SAFETY: the eight bytes are aligned, and the caller has checked them.
        let word = unsafe { AtomicU64::from_ptr(host.cast()) };
        return Some(word.update(SeqCst, SeqCst, |old| combine::<f64>(kind, old, data)));
    }
    let data = data.map(|operand| u64::from(operand as u32));
    // SAFETY: the four bytes are aligned, and the caller has checked them.
    let word = unsafe { AtomicU32::from_ptr(host.cast()) };
    Some(word.update(SeqCst, SeqCst, |old| combine::<f32>(kind, old.into(), data) as u32).into())
}

/// The new value. `F` is the float that is as wide as the operation.
fn combine<F: Float>(kind: Atomic, old: u64, [a, b]: [u64; 2]) -> u64 {
    let is_below_signed = old ^ F::SIGN < a ^ F::SIGN;
    let (old_float, a_float) = (F::unpack(old), F::unpack(a));
    let a_if = |condition: bool| if condition { a } else { old };
    match kind {
        Atomic::Swap => a,
        Atomic::CompareSwap => a_if(old == b),
        Atomic::CompareSwapFloat => a_if(old_float.value() == F::unpack(b).value()),
        Atomic::Add => old.wrapping_add(a),
        Atomic::Subtract => old.wrapping_sub(a),
        Atomic::ReverseSubtract => a.wrapping_sub(old),
        Atomic::ClampedSubtract => old.saturating_sub(a),
        Atomic::MinSigned => a_if(!is_below_signed),
        Atomic::MinUnsigned => old.min(a),
        Atomic::MaxSigned => a_if(is_below_signed),
        Atomic::MaxUnsigned => old.max(a),
        Atomic::And => old & a,
        Atomic::Or => old | a,
        Atomic::Xor => old ^ a,
        Atomic::MaskOr => old & !a | b,
        Atomic::Increment if old >= a => 0,
        Atomic::Increment => old + 1,
        Atomic::Decrement if old == 0 || old > a => a,
        Atomic::Decrement => old - 1,
        Atomic::Wrap => old.checked_sub(a).unwrap_or(old.wrapping_add(b)),
        Atomic::AddFloat => F::nearest(old_float.value() + a_float.value()).pack(),
        Atomic::MinFloat => float::min(old_float, a_float).pack(),
        Atomic::MaxFloat => float::max(old_float, a_float).pack(),
    }
}
