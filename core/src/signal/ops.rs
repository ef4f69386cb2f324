//! A signal's atomic operations, in each of HSA's memory orders.

use super::{FAILURE, REDIRECTED, Signal};
use crate::atomic::Ordering;
use crate::sync::without_unwinding;

/// HSA's memory orders. A load ignores the release half and a store the acquire half, so unlike
/// `core`'s orderings every one suits every operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Atomic, and nothing more.
    Relaxed,
    /// Later accesses stay after this one.
    Acquire,
    /// Earlier accesses stay before this one.
    Release,
    /// Both.
    AcqRel,
}

impl Order {
    /// The ordering for a load.
    ///
    /// For aqlite's own crates, and outside the compatibility promise.
    #[doc(hidden)]
    pub const fn for_load(self) -> Ordering {
        match self {
            Self::Acquire | Self::AcqRel => Ordering::Acquire,
            Self::Relaxed | Self::Release => Ordering::Relaxed,
        }
    }

    /// The ordering for a store.
    ///
    /// For aqlite's own crates, and outside the compatibility promise.
    #[doc(hidden)]
    pub const fn for_store(self) -> Ordering {
        match self {
            Self::Release | Self::AcqRel => Ordering::Release,
            Self::Relaxed | Self::Acquire => Ordering::Relaxed,
        }
    }

    /// The ordering for a read-modify-write.
    ///
    /// For aqlite's own crates, and outside the compatibility promise.
    #[doc(hidden)]
    pub const fn for_update(self) -> Ordering {
        match self {
            Self::Relaxed => Ordering::Relaxed,
            Self::Acquire => Ordering::Acquire,
            Self::Release => Ordering::Release,
            Self::AcqRel => Ordering::AcqRel,
        }
    }
}

macro_rules! updates {
    ($($name:ident: $doc:literal,)*) => {$(
        #[doc = $doc]
        #[doc = " Returns the old value."]
        #[cfg_attr(target_os = "none", inline)]
        #[cfg_attr(not(target_os = "none"), inline(always))]
        pub fn $name(&self, operand: i64, order: Order) -> i64 {
            let old = self.abi.value.$name(operand, order.for_update());
            self.notify();
            old
        }
    )*};
}

impl Signal {
    /// Reads the value.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn load(&self, order: Order) -> i64 {
        self.abi.value.load(order.for_load())
    }

    /// Sets the value and clears any failure. On a doorbell it rings instead.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn store(&self, value: i64, order: Order) {
        // One branch covers everything unusual.
        if u64::from(self.state.load(Ordering::Relaxed) & (FAILURE | REDIRECTED)) | self.promises()
            != 0
        {
            return self.store_specially(value);
        }
        self.abi.value.store(value, order.for_store());
        self.notify();
    }

    /// Forgets a failure, as [`Signal::store`] does, for a signal that is set in another way.
    ///
    /// For aqlite's own crates, and outside the compatibility promise.
    #[doc(hidden)]
    #[inline]
    pub fn clear_failure(&self) {
        if self.state.load(Ordering::Relaxed) & FAILURE != 0 {
            self.state.fetch_and(!FAILURE, Ordering::Relaxed);
        }
    }

    /// Sets the value and wakes nobody.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn store_silently(&self, value: i64, order: Order) {
        #[cfg(feature = "amdgpu")]
        self.forget_promise();
        self.abi.value.store(value, order.for_store());
    }

    #[allow(unsafe_code)]
    #[inline(always)]
    pub(super) fn redirection(&self) -> Option<&'static dyn crate::Doorbell> {
        // SAFETY: `redirect` stores only null or a `&'static` reference, with release.
        unsafe { self.doorbell.load(Ordering::Acquire).as_ref() }.copied()
    }

    #[cold]
    #[inline(never)]
    fn store_specially(&self, value: i64) {
        // Acquire: pairs with `redirect`.
        if self.state.load(Ordering::Acquire) & REDIRECTED != 0
            && let Some(doorbell) = self.redirection()
        {
            return without_unwinding(|| doorbell.ring(value as u64));
        }
        self.clear_failure();
        // Release: the strongest that a store can ask for.
        self.store_silently(value, Order::Release);
        self.notify();
    }

    updates! {
        swap: "Replaces the value.",
        fetch_add: "Adds, wrapping.",
        fetch_sub: "Subtracts, wrapping.",
        fetch_and: "Bitwise and.",
        fetch_or: "Bitwise or.",
        fetch_xor: "Bitwise exclusive or.",
    }

    /// Stores `new` if the value is `expected`. Returns the old value, as `Ok` if it did.
    #[inline]
    pub fn compare_exchange(&self, expected: i64, new: i64, order: Order) -> Result<i64, i64> {
        let result =
            self.abi.value.compare_exchange(expected, new, order.for_update(), order.for_load());
        if result.is_ok() {
            self.notify();
        }
        result
    }
}
