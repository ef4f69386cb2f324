//! A packet of any type, and what all types share.

use super::{
    AgentDispatch, Barrier, BarrierValue, FenceScope, Header, KernelDispatch, Marker, PacketType,
    SignalHandle, VendorPacket,
};
use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute, transmute_ref};

/// The 64 bytes of an AQL packet. Every typed packet converts into it; [`Packet::kind`] goes back.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Packet {
    /// The header and the 16 bits after it, which are published together.
    pub(crate) first_word: u32,
    // The rest is split so that it is copied in naturally aligned pieces. A load that straddles
    // two recent stores would have to wait for both to reach the cache.
    pub(crate) second_word: u32,
    pub(crate) first_field: u64,
    pub(crate) other_fields: [u64; 6],
}

assert_layout!(Packet, 64, first_word @ 0, second_word @ 4, first_field @ 8, other_fields @ 16);

/// A [`Packet`] seen as its own type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PacketKind<'a> {
    /// An empty slot.
    Invalid,
    /// A kernel dispatch.
    KernelDispatch(&'a KernelDispatch),
    /// An agent dispatch.
    AgentDispatch(&'a AgentDispatch),
    /// A barrier-AND.
    BarrierAnd(&'a Barrier),
    /// A barrier-OR.
    BarrierOr(&'a Barrier),
    /// AMD's barrier-value.
    BarrierValue(&'a BarrierValue),
    /// An intercept marker.
    Marker(&'a Marker),
    /// Any other vendor packet.
    Vendor(&'a VendorPacket),
    /// A type number that HSA does not define.
    Unknown(Header),
}

impl Packet {
    /// The packet's header.
    pub const fn header(&self) -> Header {
        Header(self.first_word as u16)
    }

    /// Replaces the header.
    pub const fn set_header(&mut self, header: Header) {
        self.first_word = self.first_word & 0xFFFF_0000 | header.0 as u32;
    }

    /// Decodes the type.
    #[inline(always)]
    pub fn kind(&self) -> PacketKind<'_> {
        match self.header().packet_type() {
            Some(PacketType::Invalid) => PacketKind::Invalid,
            Some(PacketType::KernelDispatch) => PacketKind::KernelDispatch(transmute_ref!(self)),
            Some(PacketType::AgentDispatch) => PacketKind::AgentDispatch(transmute_ref!(self)),
            Some(PacketType::BarrierAnd) => PacketKind::BarrierAnd(transmute_ref!(self)),
            Some(PacketType::BarrierOr) => PacketKind::BarrierOr(transmute_ref!(self)),
            Some(PacketType::Vendor) => match (self.first_word >> 16) as u8 {
                BarrierValue::FORMAT => PacketKind::BarrierValue(transmute_ref!(self)),
                Marker::FORMAT => PacketKind::Marker(transmute_ref!(self)),
                _ => PacketKind::Vendor(transmute_ref!(self)),
            },
            None => PacketKind::Unknown(self.header()),
        }
    }

    /// Whether this is an intercept marker.
    pub const fn is_marker(&self) -> bool {
        self.first_word & 0x00FF_00FF == (Marker::FORMAT as u32) << 16
    }

    /// Whether its type is past those of vendor packets, markers among them, and of empty slots.
    #[inline(always)]
    pub(crate) const fn is_plain(&self) -> bool {
        self.first_word & 0xFE != 0
    }

    /// The signal that the packet decrements when it completes. A marker has none.
    #[inline]
    pub fn completion_signal(&self) -> SignalHandle {
        let signal = self.plain_completion_signal();
        core::hint::select_unpredictable(self.is_marker(), SignalHandle::NONE, signal)
    }

    /// The same, for a packet that is known not to be a marker.
    #[inline(always)]
    pub(crate) fn plain_completion_signal(&self) -> SignalHandle {
        let packet: &VendorPacket = transmute_ref!(self);
        packet.completion_signal
    }

    /// Replaces the completion signal. A marker is left as it is.
    #[inline]
    pub fn set_completion_signal(&mut self, signal: SignalHandle) {
        if !self.is_marker() {
            let packet: &mut VendorPacket = zerocopy::transmute_mut!(self);
            packet.completion_signal = signal;
        }
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            PacketKind::KernelDispatch(packet) => packet.fmt(f),
            PacketKind::AgentDispatch(packet) => packet.fmt(f),
            PacketKind::BarrierAnd(packet) | PacketKind::BarrierOr(packet) => packet.fmt(f),
            PacketKind::BarrierValue(packet) => packet.fmt(f),
            PacketKind::Marker(packet) => packet.fmt(f),
            PacketKind::Vendor(packet) => packet.fmt(f),
            other => other.fmt(f),
        }
    }
}

/// Gives each type that ends in a completion signal the builder methods they share.
macro_rules! completing_packets {
    ($($type:ty),*) => {$(
        impl $type {
            /// Sets the barrier bit: the packet starts once all before it have completed.
            #[must_use]
            pub const fn ordered(mut self) -> Self {
                self.header = self.header.with_barrier(true);
                self
            }

            /// Sets the fence scopes. Both default to system scope.
            #[must_use]
            pub const fn fences(mut self, acquire: FenceScope, release: FenceScope) -> Self {
                self.header = self.header.with_fences(acquire, release);
                self
            }

            /// Names the signal to decrement on completion.
            #[must_use]
            pub const fn completion(mut self, signal: SignalHandle) -> Self {
                self.completion_signal = signal;
                self
            }
        }

        impl From<$type> for Packet {
            #[inline]
            fn from(packet: $type) -> Self {
                transmute!(packet)
            }
        }
    )*};
}

completing_packets!(KernelDispatch, AgentDispatch, Barrier, BarrierValue, VendorPacket);

impl From<Marker> for Packet {
    fn from(marker: Marker) -> Self {
        transmute!(marker)
    }
}
