//! A signal's atomic operations, in each of HSA's memory orders.

use super::{FAILURE, REDIRECTED, SHARED, Signal};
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
    /// Both acquire and release.
    AcqRel,
}

impl Order {
    /// The ordering for a load.
    #[doc(hidden)]
    pub const fn for_load(self) -> Ordering {
        match self {
            Self::Acquire | Self::AcqRel => Ordering::Acquire,
            Self::Relaxed | Self::Release => Ordering::Relaxed,
        }
    }

    /// The ordering for a store.
    #[doc(hidden)]
    pub const fn for_store(self) -> Ordering {
        match self {
            Self::Release | Self::AcqRel => Ordering::Release,
            Self::Relaxed | Self::Acquire => Ordering::Relaxed,
        }
    }

    /// The ordering for a read-modify-write.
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

/// Each is given as its name, what it does, and whether an operand can raise the value.
macro_rules! updates {
    ($($name:ident: $doc:literal, $raises:expr;)*) => {$(
        #[doc = $doc]
        #[doc = " Returns the old value."]
        #[cfg_attr(target_os = "none", inline)]
        #[cfg_attr(not(target_os = "none"), inline(always))]
        pub fn $name(&self, operand: i64, order: Order) -> i64 {
            #[inline(always)]
            fn update(signal: &Signal, operand: i64, order: Order) -> i64 {
                let old = signal.abi.value.$name(operand, order.for_update());
                signal.notify();
                old
            }
            if $raises(operand) {
                if cfg!(target_os = "none") {
                    self.trim_failure();
                } else if self.is_special() {
                    return self.raise_specially(operand, order, update);
                }
            }
            update(self, operand, order)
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
        if self.is_special() {
            return self.store_specially(value);
        }
        self.abi.value.store(value, order.for_store());
        self.notify();
    }

    /// Sets the value and clears any failure, but wakes nobody.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn store_silently(&self, value: i64, order: Order) {
        self.begin_use();
        self.abi.value.store(value, order.for_store());
    }

    /// One branch for everything unusual, so that a plain write needs no stack frame.
    #[inline(always)]
    fn is_special(&self) -> bool {
        let state = self.state.load(Ordering::Relaxed);
        u64::from(state & (FAILURE | REDIRECTED | SHARED)) | self.claim_word() != 0
    }

    #[cold]
    #[inline(never)]
    fn raise_specially(&self, by: i64, order: Order, update: fn(&Self, i64, Order) -> i64) -> i64 {
        self.trim_failure();
        update(self, by, order)
    }

    /// Before a write that sets the value: forgets the work that the old value counted.
    #[inline(always)]
    fn begin_use(&self) {
        self.forget_failure();
        #[cfg(feature = "amdgpu")]
        self.forget_claim();
    }

    #[allow(unsafe_code)]
    #[inline(always)]
    pub(super) fn redirection(&self) -> Option<&'static dyn crate::Doorbell> {
        // SAFETY: `redirect` stores only null or a `&'static` reference, with release.
        unsafe { self.doorbell.load(Ordering::Acquire).as_ref() }.copied()
    }

    /// [`Signal::store`] for a caller that expects a doorbell. For aqlite's C ABI; it is outside the
    /// compatibility promise.
    #[doc(hidden)]
    #[inline(always)]
    pub fn ring_or_store(&self, value: i64) {
        // Acquire: pairs with `redirect`.
        if self.state.load(Ordering::Acquire) & REDIRECTED != 0
            && let Some(doorbell) = self.redirection()
        {
            return without_unwinding(|| doorbell.ring(value as u64));
        }
        self.store_afresh(value);
    }

    #[cold]
    #[inline(never)]
    fn store_specially(&self, value: i64) {
        self.ring_or_store(value);
    }

    /// Apart, so that the way to a doorbell needs no stack frame.
    #[cfg_attr(not(target_os = "none"), inline(never))]
    fn store_afresh(&self, value: i64) {
        // Release: the strongest that a store can ask for.
        self.store_silently(value, Order::Release);
        self.notify();
    }

    /// Replaces the value and clears any failure. Returns the old value.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn swap(&self, value: i64, order: Order) -> i64 {
        self.begin_use();
        let old = self.abi.value.swap(value, order.for_update());
        self.notify();
        old
    }

    updates! {
        fetch_add: "Adds, wrapping.", i64::is_positive;
        fetch_sub: "Subtracts, wrapping.", i64::is_negative;
        fetch_and: "Bitwise and.", |_| false;
        fetch_or: "Bitwise or.", |_| true;
        fetch_xor: "Bitwise exclusive or.", |_| true;
    }

    /// Stores `new` if the value is `expected`, and returns the old value. That clears any failure,
    /// unless it subtracts 1 as a completion does.
    ///
    /// # Errors
    /// The value, if it was not `expected`.
    #[inline]
    pub fn compare_exchange(&self, expected: i64, new: i64, order: Order) -> Result<i64, i64> {
        if self.has_abandoned_work()
            && self.load(Order::Relaxed) == expected
            && new != expected.wrapping_sub(1)
        {
            self.begin_use();
        }
        let result =
            self.abi.value.compare_exchange(expected, new, order.for_update(), order.for_load());
        if result.is_ok() {
            self.notify();
        }
        result
    }
}
