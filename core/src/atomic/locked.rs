//! 64-bit atomics for a machine that has only 32-bit ones.
//!
//! One sequence lock covers them all. A writer holds it for a few instructions with interrupts
//! masked, so a handler never finds it held by the code that it interrupted. A reader takes no
//! lock, and reads again if a write overlapped. Every operation is sequentially consistent,
//! whatever ordering it is given.
#![allow(
    missing_docs,
    clippy::missing_errors_doc,
    reason = "the methods are those of `core`'s atomics"
)]

use super::Ordering::{self, *};
use super::{AtomicU32, InterruptMask, spin_loop};
use core::fmt;

/// Odd while a writer holds the lock.
static SEQUENCE: AtomicU32 = AtomicU32::new(0);

/// A little-endian 64-bit word.
#[derive(Default)]
#[repr(C, align(8))]
struct Halves {
    low: AtomicU32,
    high: AtomicU32,
}

/// What a write makes of the old value and its operand.
#[derive(Clone, Copy)]
enum Operation {
    Swap,
    Add,
    And,
    Or,
    Xor,
}

impl Halves {
    #[inline(never)]
    fn load(&self) -> u64 {
        loop {
            // Acquire, at least: pairs with the unlock in `write`.
            let sequence = SEQUENCE.load(SeqCst);
            // Acquire: pairs with `write`, so a new half brings the odd sequence with it.
            let (high, low) = (self.high.load(Acquire), self.low.load(Acquire));
            // A device takes no lock. If its store carried, the upper half has changed.
            if self.high.load(Relaxed) == high && SEQUENCE.load(Relaxed) == sequence & !1 {
                return u64::from(high) << 32 | u64::from(low);
            }
            spin_loop();
        }
    }

    /// The commonest write, in a form whose calls are short.
    #[inline(never)]
    fn store(&self, value: u64) {
        self.write(Operation::Swap, value, None);
    }

    /// Applies `operation`, unless a value is `expected` and is not there. Returns the old value.
    #[inline(never)]
    fn write(&self, operation: Operation, operand: u64, expected: Option<&u64>) -> u64 {
        InterruptMask::around(|| {
            // Acquire, at least: pairs with the last writer's unlock.
            while SEQUENCE.fetch_or(1, SeqCst) & 1 != 0 {
                spin_loop();
            }
            let old = u64::from(self.high.load(Relaxed)) << 32 | u64::from(self.low.load(Relaxed));
            if expected.is_none_or(|&expected| expected == old) {
                let new = match operation {
                    Operation::Swap => operand,
                    Operation::Add => old.wrapping_add(operand),
                    Operation::And => old & operand,
                    Operation::Or => old | operand,
                    Operation::Xor => old ^ operand,
                };
                // Release: pairs with `load`.
                self.low.store(new as u32, Release);
                self.high.store((new >> 32) as u32, Release);
            }
            // Release, at least: pairs with `load` and with the next writer.
            SEQUENCE.fetch_add(1, SeqCst);
            old
        })
    }
}

macro_rules! locked {
    ($name:ident, $value:ty) => {
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name(Halves);

        impl $name {
            pub const fn new(value: $value) -> Self {
                let (low, high) = (value as u32, (value >> 32) as u32);
                Self(Halves { low: AtomicU32::new(low), high: AtomicU32::new(high) })
            }

            pub const fn as_ptr(&self) -> *mut $value {
                core::ptr::from_ref(self).cast_mut().cast()
            }

            pub fn load(&self, _: Ordering) -> $value {
                self.0.load() as $value
            }

            pub fn store(&self, value: $value, _: Ordering) {
                self.0.store(value as u64);
            }

            pub fn compare_exchange(
                &self,
                expected: $value,
                new: $value,
                _: Ordering,
                _: Ordering,
            ) -> Result<$value, $value> {
                let old = self.0.write(Operation::Swap, new as u64, Some(&(expected as u64)));
                if old == expected as u64 { Ok(expected) } else { Err(old as $value) }
            }

            pub fn compare_exchange_weak(
                &self,
                expected: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                self.compare_exchange(expected, new, success, failure)
            }

            pub fn fetch_update(
                &self,
                success: Ordering,
                failure: Ordering,
                mut change: impl FnMut($value) -> Option<$value>,
            ) -> Result<$value, $value> {
                loop {
                    let old = self.load(failure);
                    let new = change(old).ok_or(old)?;
                    if self.compare_exchange(old, new, success, failure).is_ok() {
                        return Ok(old);
                    }
                }
            }

            pub fn fetch_max(&self, operand: $value, order: Ordering) -> $value {
                let (Ok(old) | Err(old)) = self.fetch_update(order, order, |old| Some(old.max(operand)));
                old
            }

            pub fn fetch_min(&self, operand: $value, order: Ordering) -> $value {
                let (Ok(old) | Err(old)) = self.fetch_update(order, order, |old| Some(old.min(operand)));
                old
            }

            pub fn fetch_sub(&self, operand: $value, order: Ordering) -> $value {
                self.fetch_add(operand.wrapping_neg(), order)
            }

            locked!(@writes $value: swap Swap, fetch_add Add, fetch_and And, fetch_or Or, fetch_xor Xor);
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.load(Relaxed).fmt(f)
            }
        }
    };
    (@writes $value:ty: $($method:ident $operation:ident),*) => {$(
        pub fn $method(&self, operand: $value, _: Ordering) -> $value {
            self.0.write(Operation::$operation, operand as u64, None) as $value
        }
    )*};
}

locked!(AtomicI64, i64);
locked!(AtomicU64, u64);
