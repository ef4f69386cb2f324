//! Stand-ins for `core`'s atomics that loom checks.
//!
//! Loom's own types cannot sit in an ABI block, a `const fn` or zeroed memory. These have the real
//! layout, and are plain atomics until a model starts its first thread. From then on each holds
//! only its initial value, and its address names a loom atomic that holds the changes. So after
//! the first [`model::spawn`] an atomic must not move, and its address must not be reused.

pub mod model;
mod weaken;
mod word;

use core::fmt;
use core::sync::atomic::{self as real, Ordering, Ordering::*};
use weaken::weakened;
use word::Word;

/// Marks a plain read of shared memory.
#[track_caller]
pub fn note_read<T>(place: *const T) {
    if let Some(cell) = model::cell_at(place.addr()) {
        cell.with(|_| ());
    }
}

/// Marks a plain write to shared memory.
#[track_caller]
pub fn note_write<T>(place: *const T) {
    if let Some(cell) = model::cell_at(place.addr()) {
        cell.with_mut(|_| ());
    }
}

/// As in `core`.
#[track_caller]
pub fn fence(order: Ordering) {
    if model::has_started() && weakened(order) != Relaxed {
        loom::sync::atomic::fence(order);
    }
}

/// Nothing, unless the model has called [`model::assume_membarrier`].
#[track_caller]
pub fn compiler_fence(order: Ordering) {
    if model::has_membarrier() && weakened(order) != Relaxed {
        model::pass_barrier(model::thread_id());
    }
}

/// Lets the model's other threads run.
pub fn spin_loop() {
    loom::thread::yield_now();
}

/// The operations that integers and pointers share.
macro_rules! exchanges {
    ($value:ty) => {
        /// As in `core`.
        #[track_caller]
        pub fn load(&self, order: Ordering) -> $value {
            match self.word() {
                Some(word) => Self::narrow(word.load(weakened(order))),
                None => self.0.load(order),
            }
        }

        /// As in `core`.
        #[track_caller]
        pub fn store(&self, value: $value, order: Ordering) {
            match self.word() {
                Some(word) => word.store(Self::widen(value), weakened(order)),
                None => self.0.store(value, order),
            }
        }

        /// As in `core`.
        #[track_caller]
        pub fn swap(&self, value: $value, order: Ordering) -> $value {
            match self.word() {
                Some(word) => Self::narrow(word.swap(Self::widen(value), weakened(order))),
                None => self.0.swap(value, order),
            }
        }

        /// As in `core`.
        #[track_caller]
        pub fn compare_exchange(
            &self,
            old: $value,
            new: $value,
            success: Ordering,
            failure: Ordering,
        ) -> Result<$value, $value> {
            let Some(word) = self.word() else {
                return self.0.compare_exchange(old, new, success, failure);
            };
            let (old, new) = (Self::widen(old), Self::widen(new));
            word.compare_exchange(old, new, weakened(success), weakened(failure))
                .map(Self::narrow)
                .map_err(Self::narrow)
        }

        /// As in `core`, but it never fails spuriously.
        #[track_caller]
        pub fn compare_exchange_weak(
            &self,
            old: $value,
            new: $value,
            success: Ordering,
            failure: Ordering,
        ) -> Result<$value, $value> {
            self.compare_exchange(old, new, success, failure)
        }

        /// As in `core`.
        #[track_caller]
        pub fn fetch_update(
            &self,
            success: Ordering,
            failure: Ordering,
            mut change: impl FnMut($value) -> Option<$value>,
        ) -> Result<$value, $value> {
            let mut old = self.load(failure);
            while let Some(new) = change(old) {
                match self.compare_exchange(old, new, success, failure) {
                    Ok(_) => return Ok(old),
                    Err(found) => old = found,
                }
            }
            Err(old)
        }

        fn word(&self) -> Option<Word> {
            let address = core::ptr::from_ref(self).addr();
            Word::at(address, Self::widen(self.0.load(Relaxed)))
        }
    };
}

/// Read-modify-writes, each with what it does to a [`Word`].
macro_rules! updates {
    ($value:ty, $($name:ident => $apply:expr,)*) => {$(
        /// As in `core`.
        #[track_caller]
        pub fn $name(&self, operand: $value, order: Ordering) -> $value {
            match self.word() {
                Some(word) => Self::narrow($apply(word, Self::widen(operand), weakened(order))),
                None => self.0.$name(operand, order),
            }
        }
    )*};
}

macro_rules! integers {
    ($($atomic:ident($value:ty)),*) => {$(
        /// As in `core`.
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $atomic(real::$atomic);

        impl $atomic {
            /// As in `core`.
            pub const fn new(value: $value) -> Self {
                Self(real::$atomic::new(value))
            }

            /// A value goes in a word's top bits, where sums wrap as they should.
            fn widen(value: $value) -> u64 {
                (value as u64) << (u64::BITS - <$value>::BITS)
            }

            fn narrow(bits: u64) -> $value {
                (bits >> (u64::BITS - <$value>::BITS)) as $value
            }

            exchanges!($value);
            updates! { $value,
                fetch_add => Word::add,
                fetch_sub => |word: Word, n: u64, order| word.add(n.wrapping_neg(), order),
                fetch_and => |word: Word, n: u64, order| word.update(order, |old| old & n),
                fetch_or => |word: Word, n: u64, order| word.update(order, |old| old | n),
                fetch_xor => |word: Word, n: u64, order| word.update(order, |old| old ^ n),
                fetch_max => |word: Word, n: u64, order| {
                    word.update(order, |old| Self::widen(Self::narrow(old).max(Self::narrow(n))))
                },
                fetch_min => |word: Word, n: u64, order| {
                    word.update(order, |old| Self::widen(Self::narrow(old).min(Self::narrow(n))))
                },
            }
        }

        impl fmt::Debug for $atomic {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.load(Relaxed).fmt(f)
            }
        }
    )*};
}

integers!(AtomicU32(u32), AtomicU64(u64), AtomicI64(i64));

/// As in `core`.
#[derive(Debug)]
#[repr(transparent)]
pub struct AtomicPtr<T>(real::AtomicPtr<T>);

impl<T> AtomicPtr<T> {
    /// As in `core`.
    pub const fn new(pointer: *mut T) -> Self {
        Self(real::AtomicPtr::new(pointer))
    }

    fn widen(pointer: *mut T) -> u64 {
        pointer.expose_provenance() as u64
    }

    fn narrow(bits: u64) -> *mut T {
        core::ptr::with_exposed_provenance_mut(bits as usize)
    }

    exchanges!(*mut T);
}

impl<T> Default for AtomicPtr<T> {
    fn default() -> Self {
        Self::new(core::ptr::null_mut())
    }
}
