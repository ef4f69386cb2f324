//! Sends a recording: runs of ready-made packets, and between them the transfers that no kernel
//! makes. Such a transfer stands in the recording as an invalid packet that holds its address.

use super::encoder::{Emitted, push, reserve};
use super::fence::Unfenced;
use super::state::{Binding, HostWork, StreamState, Work, marker};
use super::{Route, Transfer};
use crate::abi::{Grid, Header, KernelDispatch, KernelObject, Packet, PacketType};
use crate::sync::without_unwinding;
use core::ptr::with_exposed_provenance;

/// What stands in a recording for the transfer at `block`.
pub(super) fn stand_in(block: *mut u8) -> Packet {
    let mut packet = KernelDispatch::new(KernelObject(0), Grid::SINGLE);
    packet.header = Header::new(PacketType::Invalid);
    packet.kernarg_address = block.expose_provenance() as u64;
    packet.into()
}

/// A replay under way.
#[derive(Clone, Copy)]
pub(super) struct Replay {
    packets: *const [Packet],
    /// How many of them are done with.
    sent: usize,
}

impl Replay {
    pub fn new(packets: *const [Packet]) -> Self {
        Self { packets, sent: 0 }
    }

    fn skip(self, count: usize) -> Self {
        Self { sent: self.sent + count, ..self }
    }

    fn rest(&self) -> &[Packet] {
        // SAFETY: `enqueue` requires the recording to stay unchanged until the command has ended.
        unsafe { &*self.packets }.get(self.sent..).unwrap_or_default()
    }

    /// The transfer that is next, if one is.
    pub fn transfer(&self) -> Option<&Transfer> {
        let packet = self.rest().first().filter(|packet| packet.header().is_invalid())?;
        let packet: KernelDispatch = zerocopy::transmute!(*packet);
        // SAFETY: `stand_in` made the packet, and the recording keeps the transfer.
        Some(unsafe { &*with_exposed_provenance(packet.kernarg_address as usize) })
    }
}

impl HostWork {
    /// What is left of its entry afterwards, if anything.
    pub fn rest(self) -> Option<Replay> {
        let Self::Recorded(replay) = self else { return None };
        Some(replay.skip(1)).filter(|replay| !replay.rest().is_empty())
    }
}

impl<'a> StreamState<'a> {
    /// Sends the next transfer, or as many packets as the ring holds. An observed replay ends with
    /// a marker.
    pub fn replay(&mut self, to: Binding<'a>, replay: Replay) -> Emitted<'a> {
        if let Some(transfer) = replay.transfer() {
            if without_unwinding(|| to.device.route(transfer)) == Route::CopyEngine {
                return self.hand_over(to, transfer, HostWork::Recorded(replay));
            }
            self.entry(self.encoded).work = Work::Host(HostWork::Recorded(replay));
            return Ok(None);
        }
        let (rest, size) = (replay.rest(), to.queue.ring().size() as usize);
        let Some((first, others)) = rest.split_first() else {
            return self.submit(to, marker().into());
        };
        let run = others.iter().take(size).take_while(|it| !it.header().is_invalid()).count() + 1;
        // Only the first packet's header is changed, and only a dispatch takes the acquire.
        let is_dispatch = first.header().packet_type() == Some(PacketType::KernelDispatch);
        let count = match run {
            _ if self.acquire_system && !is_dispatch => 1,
            run if run <= size => run,
            _ => size / 2,
        };
        let timed = self.options.profiling && replay.sent == 0;
        let pooled = if timed { self.signal_if(self.encoded)? } else { None };
        let mut packets = reserve(to, count)?;
        self.force_barrier |= replay.sent == 0;
        self.put(&mut packets, *first, pooled, self.encoded);
        let others = others.get(..count - 1).unwrap_or_default();
        push(&mut packets, others);
        self.count(others);
        self.unfenced = Unfenced::Work;
        let entry = self.entry(self.encoded);
        entry.work = Work::Replay(replay.skip(count));
        if count == rest.len() && !entry.observed {
            self.advance();
        }
        Ok(Some(packets))
    }
}
