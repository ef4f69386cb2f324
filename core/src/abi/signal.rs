//! `amd_signal_t`, its handle, and the conditions that waits use.

use crate::atomic::{AtomicI64, AtomicU32, AtomicU64};
use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// `hsa_signal_t`: the address of an [`AmdSignal`], or 0 for none.
#[derive(Clone, Copy, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct SignalHandle(pub u64);

impl SignalHandle {
    /// No signal.
    pub const NONE: Self = Self(0);

    /// Whether this names no signal.
    pub const fn is_none(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Debug for SignalHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_none() { f.write_str("none") } else { write!(f, "{:#x}", self.0) }
    }
}

/// `hsa_signal_condition_t`: how a signal's value is compared with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
pub enum Condition {
    /// `value == operand`
    Equal = 0,
    /// `value != operand`
    NotEqual = 1,
    /// `value < operand`
    Less = 2,
    /// `value >= operand`
    AtLeast = 3,
}

impl Condition {
    /// Decodes HSA's number for a condition.
    #[inline]
    pub fn from_number(number: u32) -> Option<Self> {
        zerocopy::try_transmute!(number).ok()
    }

    /// Whether `value` satisfies the condition.
    #[inline(always)]
    pub const fn holds(self, value: i64, operand: i64) -> bool {
        // Without a branch: bit 1 of the number picks the comparison, and bit 0 negates it.
        let number = self as u32;
        (if number & 2 == 0 { value == operand } else { value < operand }) != (number & 1 != 0)
    }
}

/// `amd_signal_t`: the part of a signal that devices read and write.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct AmdSignal {
    /// [`AmdSignal::USER`] or [`AmdSignal::DOORBELL`].
    pub kind: AtomicI64,
    /// The value; for a hardware doorbell, the register's address.
    pub value: AtomicI64,
    /// Where a device writes `event_id` before it interrupts, or 0 for no interrupt.
    pub event_mailbox: AtomicU64,
    /// The driver's event.
    pub event_id: AtomicU32,
    reserved1: AtomicU32,
    /// When the packet that completes this signal started, on its agent's clock, if its queue is
    /// profiling.
    pub start_ts: AtomicU64,
    /// When that packet ended.
    pub end_ts: AtomicU64,
    /// For a doorbell, the address of its queue.
    pub queue: AtomicU64,
    reserved3: AtomicU64,
}

assert_layout!(AmdSignal, 64, kind @ 0, value @ 8, event_mailbox @ 16, event_id @ 24,
    reserved1 @ 28, start_ts @ 32, end_ts @ 40, queue @ 48, reserved3 @ 56);
static_assertions::const_assert_eq!(align_of::<AmdSignal>(), 64);

impl AmdSignal {
    /// The kind of an ordinary signal.
    pub const USER: i64 = 1;
    /// The kind of a hardware doorbell.
    pub const DOORBELL: i64 = -1;

    /// An ordinary signal that raises no interrupt.
    pub const fn new(value: i64) -> Self {
        Self {
            kind: AtomicI64::new(Self::USER),
            value: AtomicI64::new(value),
            event_mailbox: AtomicU64::new(0),
            event_id: AtomicU32::new(0),
            reserved1: AtomicU32::new(0),
            start_ts: AtomicU64::new(0),
            end_ts: AtomicU64::new(0),
            queue: AtomicU64::new(0),
            reserved3: AtomicU64::new(0),
        }
    }

    /// The handle that packets use for this signal.
    #[inline]
    pub fn handle(&self) -> SignalHandle {
        SignalHandle(core::ptr::from_ref(self).expose_provenance() as u64)
    }
}
