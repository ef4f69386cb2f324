//! Packets that hold their queue until signals say otherwise.

use super::{Condition, Header, PacketType, SignalHandle};
use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// `hsa_barrier_and_packet_t` and `hsa_barrier_or_packet_t`, which differ only in their header.
///
/// A dependency is met once it has been seen at 0. An absent one counts as met for AND and as
/// not met for OR.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Barrier {
    /// Type, barrier bit and fence scopes.
    pub header: Header,
    /// Reserved, and must be 0.
    pub reserved0: [u16; 3],
    /// The signals that the barrier waits for. An unused place holds [`SignalHandle::NONE`].
    pub dependencies: [SignalHandle; Self::MAX_DEPENDENCIES],
    /// Reserved, and must be 0.
    pub reserved2: u64,
    /// The signal from which the agent subtracts 1 on completion, or none.
    pub completion_signal: SignalHandle,
}

assert_layout!(Barrier, 64, header @ 0, reserved0 @ 2, dependencies @ 8, reserved2 @ 48,
    completion_signal @ 56);

impl Barrier {
    /// How many dependencies one packet holds.
    pub const MAX_DEPENDENCIES: usize = 5;

    /// Waits for all of up to five signals; with none it passes at once.
    pub const fn and<const N: usize>(dependencies: [SignalHandle; N]) -> Self {
        Self::new(PacketType::BarrierAnd, dependencies)
    }

    /// Waits for any of up to five signals.
    pub const fn or<const N: usize>(dependencies: [SignalHandle; N]) -> Self {
        Self::new(PacketType::BarrierOr, dependencies)
    }

    const fn new<const N: usize>(packet_type: PacketType, signals: [SignalHandle; N]) -> Self {
        const { assert!(N <= Self::MAX_DEPENDENCIES, "a barrier holds five dependencies") };
        let mut dependencies = [SignalHandle::NONE; Self::MAX_DEPENDENCIES];
        dependencies.split_at_mut(N).0.copy_from_slice(&signals);
        Self {
            header: Header::new(packet_type),
            reserved0: [0; 3],
            dependencies,
            reserved2: 0,
            completion_signal: SignalHandle::NONE,
        }
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = self.dependencies.iter().filter(|signal| !signal.is_none());
        f.debug_struct("Barrier")
            .field("header", &self.header)
            .field("waits_for", &fmt::from_fn(|f| f.debug_list().entries(present.clone()).finish()))
            .field("completion", &self.completion_signal)
            .finish()
    }
}

/// `hsa_amd_barrier_value_packet_t`: waits until `(signal & mask) condition value`.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BarrierValue {
    /// Type (vendor), barrier bit and fence scopes.
    pub header: Header,
    /// [`BarrierValue::FORMAT`].
    pub format: u8,
    /// Reserved, and must be 0.
    pub reserved0: [u8; 5],
    /// The signal tested. Without one the barrier passes at once.
    pub signal: SignalHandle,
    /// The right-hand side of the comparison.
    pub value: i64,
    /// The bits of the signal that count.
    pub mask: i64,
    /// A [`Condition`] by number.
    pub condition: u32,
    /// Reserved, and must be 0.
    pub reserved1: [u32; 5],
    /// The signal from which the agent subtracts 1 on completion, or none.
    pub completion_signal: SignalHandle,
}

assert_layout!(BarrierValue, 64, header @ 0, format @ 2, reserved0 @ 3, signal @ 8, value @ 16,
    mask @ 24, condition @ 32, reserved1 @ 36, completion_signal @ 56);

impl BarrierValue {
    /// This packet's number among AMD's vendor formats.
    pub const FORMAT: u8 = 2;

    /// Waits until `signal condition value`.
    pub const fn new(signal: SignalHandle, condition: Condition, value: i64) -> Self {
        Self {
            header: Header::new(PacketType::Vendor),
            format: Self::FORMAT,
            reserved0: [0; 5],
            signal,
            value,
            mask: -1,
            condition: condition as u32,
            reserved1: [0; 5],
            completion_signal: SignalHandle::NONE,
        }
    }

    /// Tests only these bits of the signal.
    #[must_use]
    pub const fn masked(mut self, mask: i64) -> Self {
        self.mask = mask;
        self
    }
}

impl fmt::Debug for BarrierValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let until = fmt::from_fn(|f| {
            write!(f, "({:?} & {:#x}) ", self.signal, self.mask)?;
            match Condition::from_number(self.condition) {
                Some(condition) => write!(f, "{condition:?} {}", self.value),
                None => write!(f, "Malformed({}) {}", self.condition, self.value),
            }
        });
        f.debug_struct("BarrierValue")
            .field("header", &self.header)
            .field("until", &until)
            .field("completion", &self.completion_signal)
            .finish()
    }
}
