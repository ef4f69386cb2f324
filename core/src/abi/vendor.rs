//! Opaque vendor packets and the intercept marker.

use super::{Header, HsaQueue, PacketType, SignalHandle};
use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A vendor packet that aqlite carries without reading, such as a PM4 indirect buffer.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct VendorPacket {
    /// Type (vendor), barrier bit and fence scopes.
    pub header: Header,
    /// The vendor's number for the format.
    pub format: u16,
    /// Whatever the format says.
    pub payload: [u32; 13],
    /// The signal from which the agent subtracts 1 on completion, or none.
    pub completion_signal: SignalHandle,
}

assert_layout!(VendorPacket, 64, header @ 0, format @ 2, payload @ 4, completion_signal @ 56);

impl VendorPacket {
    /// A packet of the given format.
    pub const fn new(format: u16, payload: [u32; 13]) -> Self {
        let header = Header::new(PacketType::Vendor);
        Self { header, format, payload, completion_signal: SignalHandle::NONE }
    }
}

impl fmt::Debug for VendorPacket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VendorPacket")
            .field("header", &self.header)
            .field("format", &self.format)
            .field("payload", &format_args!("{:x?}", self.payload))
            .field("completion", &self.completion_signal)
            .finish()
    }
}

/// Called with a marker, the wrapped queue, and the index that the next packet will have there.
#[allow(unsafe_code)]
pub type MarkerCallback = unsafe extern "C" fn(&Marker, *const HsaQueue, u64);

/// `amd_aql_intercept_marker_t`: makes an intercept queue call a host function at this place in
/// the packet order. It takes no slot in the wrapped queue, and faults any other kind of queue.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Marker {
    /// Type (vendor). The other bits are ignored.
    pub header: Header,
    /// [`Marker::FORMAT`].
    pub format: u8,
    /// Reserved, and must be 0.
    pub reserved: [u8; 5],
    /// The address of a [`MarkerCallback`].
    pub callback: u64,
    /// Words that only the callback reads.
    pub user_data: [u64; 6],
}

assert_layout!(Marker, 64, header @ 0, format @ 2, reserved @ 3, callback @ 8, user_data @ 16);

impl Marker {
    /// This packet's number among AMD's vendor formats.
    pub const FORMAT: u8 = 0xFE;

    /// A marker that calls `callback`.
    pub fn new(callback: MarkerCallback, user_data: [u64; 6]) -> Self {
        Self {
            header: Header(PacketType::Vendor as u16),
            format: Self::FORMAT,
            reserved: [0; 5],
            callback: (callback as *const ()).expose_provenance() as u64,
            user_data,
        }
    }
}

impl fmt::Debug for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Marker")
            .field("callback", &format_args!("{:#x}", self.callback))
            .field("user_data", &self.user_data)
            .finish()
    }
}
