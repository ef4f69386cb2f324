//! The memory layouts that HSA and AMD's firmware fix. Every size and offset is asserted.

/// Asserts a type's size and the offset of each named field.
macro_rules! assert_layout {
    ($type:ty, $size:expr $(, $field:ident @ $offset:expr)* $(,)?) => {
        static_assertions::const_assert_eq!(size_of::<$type>(), $size);
        $(static_assertions::const_assert_eq!(core::mem::offset_of!($type, $field), $offset);)*
    };
}
#[allow(unused_imports, reason = "for layouts behind Cargo features")]
pub(crate) use assert_layout;

mod barrier;
mod dispatch;
mod header;
mod packet;
mod queue;
#[cfg(any(feature = "sampling", feature = "cpu-agent"))]
mod sample;
mod signal;
mod vendor;

pub use barrier::{Barrier, BarrierValue};
pub use dispatch::{AgentDispatch, Grid, KernelDispatch, KernelObject};
pub use header::{FenceScope, Header, PacketType};
pub use packet::{Packet, PacketKind};
pub use queue::{AmdQueue, HsaQueue, QueueFeatures, QueueProperties, QueueType};
#[cfg(any(feature = "sampling", feature = "cpu-agent"))]
pub use sample::{Sample, SampleBlock};
pub use signal::{AmdSignal, Condition, SignalHandle};
pub use vendor::{Marker, MarkerCallback, VendorPacket};

#[cfg(target_endian = "big")]
compile_error!("AQL is little-endian");
