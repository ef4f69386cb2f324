//! The first 16 bits of every packet.

use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// `hsa_packet_type_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum PacketType {
    /// A vendor's own format. Zeroed memory has this type: it is not an empty slot.
    Vendor = 0,
    /// An empty slot.
    Invalid = 1,
    /// Runs a kernel over a grid.
    KernelDispatch = 2,
    /// Waits for all of its dependencies.
    BarrierAnd = 3,
    /// Calls a function of the agent.
    AgentDispatch = 4,
    /// Waits for any of its dependencies.
    BarrierOr = 5,
}

/// `hsa_fence_scope_t`: how far a packet's acquire or release fence reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, TryFromBytes)]
#[repr(u8)]
pub enum FenceScope {
    /// No fence.
    None = 0,
    /// The agent that runs the packet.
    Agent = 1,
    /// Every agent and the host.
    System = 2,
}

/// A packet's type, barrier bit and fence scopes.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Header(pub u16);

impl Header {
    const BARRIER: u16 = 1 << 8;
    const ACQUIRE_SHIFT: u16 = 9;
    const RELEASE_SHIFT: u16 = 11;

    /// The header of an empty slot.
    pub const INVALID: Self = Self(PacketType::Invalid as u16);

    /// A header with system-scope fences and no barrier bit.
    pub const fn new(packet_type: PacketType) -> Self {
        Self(packet_type as u16).with_fences(FenceScope::System, FenceScope::System)
    }

    /// Sets or clears the barrier bit.
    #[must_use]
    pub const fn with_barrier(self, barrier: bool) -> Self {
        Self(self.0 & !Self::BARRIER | if barrier { Self::BARRIER } else { 0 })
    }

    /// Replaces both fence scopes.
    #[must_use]
    pub const fn with_fences(self, acquire: FenceScope, release: FenceScope) -> Self {
        let rest = self.0 & !(0b1111 << Self::ACQUIRE_SHIFT);
        Self(
            rest | (acquire as u16) << Self::ACQUIRE_SHIFT
                | (release as u16) << Self::RELEASE_SHIFT,
        )
    }

    /// The type, or `None` for a number that HSA does not define.
    #[inline]
    pub fn packet_type(self) -> Option<PacketType> {
        PacketType::try_read_from_bytes(&[self.0 as u8]).ok()
    }

    /// Whether this marks an empty slot.
    pub const fn is_invalid(self) -> bool {
        self.0 as u8 == PacketType::Invalid as u8
    }

    /// Whether the packet waits for all earlier packets of its queue to complete.
    pub const fn barrier(self) -> bool {
        self.0 & Self::BARRIER != 0
    }

    /// The scope of the fence before the packet's work, or `None` for the undefined value 3.
    #[inline]
    pub fn acquire(self) -> Option<FenceScope> {
        self.scope_at(Self::ACQUIRE_SHIFT)
    }

    /// The scope of the fence after the packet's work, or `None` for the undefined value 3.
    #[inline]
    pub fn release(self) -> Option<FenceScope> {
        self.scope_at(Self::RELEASE_SHIFT)
    }

    #[inline]
    fn scope_at(self, shift: u16) -> Option<FenceScope> {
        FenceScope::try_read_from_bytes(&[(self.0 >> shift) as u8 & 0b11]).ok()
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.packet_type(), self.acquire(), self.release()) {
            (Some(packet_type), Some(acquire), Some(release)) => {
                let barrier = if self.barrier() { "barrier, " } else { "" };
                write!(f, "{packet_type:?}({barrier}acquire {acquire:?}, release {release:?})")
            }
            _ => write!(f, "Malformed({:#06x})", self.0),
        }
    }
}
