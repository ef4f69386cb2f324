//! The general way out of an intercept queue: into the wrapped ring, through the overflow if need be.
//!
//! This is the wrapped ring's only producer. Payload never takes the last free slot, which is kept
//! for a retry barrier. That barrier's signal alone says whether a retry is pending.
#![allow(unsafe_code)]

use crate::abi::{Barrier, FenceScope, Marker, MarkerCallback, Packet, PacketKind, SignalHandle};
use crate::ring::Field;
use crate::{Error, Order, Queue, Signal, Signals, SingleProducer};
use core::ops::Range;
use core::ptr;

/// How far the rewrite of a user's packet has got.
pub(super) struct Rewrite {
    /// What it may still write. Counting every packet, however it went on, makes the limit the
    /// same on an idle machine and a loaded one.
    pub remaining: usize,
    /// The user's completion signal, until a final packet has carried it.
    pub unforwarded: SignalHandle,
}

/// A refused rewrite fails the user's signal only once the packets that it had written have ended.
#[cfg(feature = "host")]
#[derive(Clone, Copy, PartialEq, Eq)]
enum Refusal {
    /// There is nothing to wait for.
    Settled,
    /// An ordered retry barrier is to follow those packets.
    NeedsBarrier,
    AwaitsBarrier,
}

pub(super) struct Forwarder<'a> {
    proxy: &'a Queue<'a>,
    wrapped: &'a Queue<'a>,
    retry: &'a Signal,
    signals: &'a dyn Signals,
    /// Packets that only this writes, and that a dump may read.
    pub overflow: &'a [[Field; 8]],
    pub backlog: Range<usize>,
    pub rewrite: Rewrite,
    pub refused: bool,
    #[cfg(feature = "host")]
    refusal: Refusal,
}

impl<'a> Forwarder<'a> {
    /// # Safety
    /// Nothing else submits to `wrapped`.
    pub unsafe fn new(
        proxy: &'a Queue<'a>,
        wrapped: &'a Queue<'a>,
        retry: &'a Signal,
        signals: &'a dyn Signals,
        overflow: &'a mut [Packet],
    ) -> Self {
        // SAFETY: the two have one layout, and the packets are lent for `'a`.
        let overflow = unsafe { &*(ptr::from_mut(overflow) as *const [[Field; 8]]) };
        Self {
            proxy,
            wrapped,
            retry,
            signals,
            overflow,
            backlog: 0..0,
            rewrite: Rewrite { remaining: 0, unforwarded: SignalHandle::NONE },
            refused: false,
            #[cfg(feature = "host")]
            refusal: Refusal::Settled,
        }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Whether a later [`Forwarder::drain`] has work to do.
    pub fn is_stalled(&self) -> bool {
        self.has_backlog() || self.is_refusing()
    }

    fn is_refusing(&self) -> bool {
        core::cfg_select! {
            feature = "host" => { self.refusal != Refusal::Settled }
            _ => { false }
        }
    }

    /// The backlog's packets. They last until the next `postpone`.
    fn held(&self) -> &'a [Packet] {
        let held = self.overflow.get(self.backlog.clone()).unwrap_or_default();
        // SAFETY: the two have one layout, and only `postpone` writes them.
        unsafe { &*(ptr::from_ref(held) as *const [Packet]) }
    }

    fn free_slots(&self) -> usize {
        let ring = self.wrapped.ring();
        let used = ring.write_index().wrapping_sub(ring.read_index()) as usize;
        (ring.size() as usize).saturating_sub(used)
    }

    /// The slots that payload may take now.
    pub fn room(&self) -> usize {
        self.free_slots().saturating_sub(1)
    }

    /// Publishes `packets` if they leave `spare` slots free.
    fn send(&self, packets: &[Packet], spare: usize) -> bool {
        let (ring, doorbell) = (self.wrapped.ring(), self.wrapped.doorbell());
        // SAFETY: only the direct writer also submits, and the two take turns. Submitters and
        // interceptors have promised that their packets are sound, and a retry barrier's only
        // address is a signal that outlives the wrapped queue.
        let submit = || unsafe { SingleProducer::new(ring, doorbell).try_submit(packets) };
        packets.is_empty() || (packets.len() + spare <= self.free_slots() && submit().is_ok())
    }

    /// Ends a rewrite. A refusal is announced only now that the interceptors have returned.
    #[inline]
    pub fn end(&mut self) {
        if self.refused {
            if !self.is_refusing() {
                self.abandon_unforwarded();
            }
            self.proxy.raise(Error::RewriteTooLarge);
        }
    }

    fn abandon_unforwarded(&self) {
        if let Some(signal) = self.signals.find(self.rewrite.unforwarded) {
            signal.abandon(Error::RewriteTooLarge);
        }
    }

    pub fn accept(&mut self, packets: &[Packet]) {
        if packets.len() > self.rewrite.remaining || self.refused {
            return self.refuse(packets);
        }
        self.rewrite.remaining -= packets.len();
        let mut has_marker = false;
        for packet in packets {
            has_marker |= packet.is_marker();
            if packet.completion_signal() == self.rewrite.unforwarded {
                self.rewrite.unforwarded = SignalHandle::NONE;
            }
        }
        if has_marker || self.has_backlog() || !self.send(packets, 1) {
            self.postpone(packets);
        }
    }

    #[cold]
    fn refuse(&mut self, packets: &[Packet]) {
        #[cfg(feature = "host")]
        if !self.refused
            && self.rewrite.remaining < self.overflow.len()
            && !self.rewrite.unforwarded.is_none()
        {
            self.refusal = Refusal::NeedsBarrier;
        }
        (self.refused, self.rewrite.remaining) = (true, 0);
        self.proxy.report_fault(Error::RewriteTooLarge, Some(self.proxy.ring().read_index()), None);
        self.proxy.record_fault(Error::RewriteTooLarge);
        for packet in packets {
            match packet.completion_signal() == self.rewrite.unforwarded {
                true => self.proxy.count_not_run(),
                false => self.proxy.discard(packet, Error::RewriteTooLarge, self.signals),
            }
        }
    }

    /// Appends to the backlog and drains at once: the interceptor may wait for what it wrote.
    #[cold]
    fn postpone(&mut self, packets: &[Packet]) {
        if !self.has_backlog() {
            self.backlog = 0..0;
        }
        for (place, packet) in self.overflow.iter().skip(self.backlog.end).zip(packets) {
            let values: &[u64; 8] = zerocopy::transmute_ref!(packet);
            place.iter().zip(values).for_each(|(field, &value)| field.store(value));
        }
        self.backlog.end += packets.len();
        self.drain();
    }

    /// Moves as much of the backlog as it can, and arranges a retry for the rest.
    #[cold]
    pub fn drain(&mut self) {
        // Read before the room is: if a retry completes after this, its signal brings another
        // call, and if it completed before, the room below is up to date.
        let retry_pending = self.retry.load(Order::Acquire) != 0;
        // The read index may lag a completed barrier by one, so this much always comes to fit.
        let largest_whole = self.wrapped.ring().size() as usize - 2;
        while let backlog @ [first, ..] = self.held() {
            if let PacketKind::Marker(marker) = first.kind() {
                self.call(marker);
                self.backlog.start += 1;
                continue;
            }
            let run = backlog
                .iter()
                .take(largest_whole + 1)
                .take_while(|packet| !packet.is_marker())
                .count();
            let count = if run > largest_whole { run.min(self.room()) } else { run };
            if count == 0 || !backlog.get(..count).is_some_and(|packets| self.send(packets, 1)) {
                if !retry_pending {
                    self.request_retry(false);
                }
                return;
            }
            self.backlog.start += count;
        }
        #[cfg(feature = "host")]
        if !retry_pending {
            if self.refusal == Refusal::AwaitsBarrier {
                self.abandon(Error::RewriteTooLarge);
            } else if self.refusal == Refusal::NeedsBarrier && self.request_retry(true) {
                self.refusal = Refusal::AwaitsBarrier;
            }
        }
    }

    /// Has the consumer say when it gets here or, if `is_ordered`, when all before has ended. The
    /// other kind adds no order to the user's packets. Returns whether there was a slot.
    #[inline(always)]
    fn request_retry(&mut self, is_ordered: bool) -> bool {
        self.free_slots() > 0 && {
            self.retry.store_silently(1, Order::Relaxed);
            let barrier = Barrier::and([]).fences(FenceScope::None, FenceScope::None);
            let barrier = if is_ordered { barrier.ordered() } else { barrier };
            self.send(&[barrier.completion(self.retry.handle()).into()], 0)
        }
    }

    fn call(&self, marker: &Marker) {
        let address: *const () = ptr::with_exposed_provenance(marker.callback as usize);
        // SAFETY: whoever submitted or wrote the marker promised that its callback is sound to
        // run; a null one becomes `None`.
        let call = || unsafe {
            if let Some(callback) =
                core::mem::transmute::<*const (), Option<MarkerCallback>>(address)
            {
                callback(marker, self.wrapped.abi().cast(), self.wrapped.ring().write_index());
            }
        };
        core::cfg_select! {
            feature = "host" => { self.retry.hub.host.call_marker(&call, &|it| self.holds_up(it)) }
            _ => { call() }
        }
    }

    /// Drains the backlog, or gives it up after a fault. Returns whether any of it went.
    #[cfg(feature = "host")]
    pub fn flush(&mut self) -> bool {
        let before = self.backlog.len();
        match self.wrapped.fault() {
            Some(cause) => self.abandon(cause),
            None => self.drain(),
        }
        self.backlog.len() < before
    }

    /// Whether a wait could end only after the interceptor or marker that is being called.
    #[cfg(feature = "host")]
    pub fn holds_up(&self, waiting: &crate::Waiting) -> bool {
        let ring = self.proxy.ring();
        let later = |behind: u32| ring.pending(ring.read_index().wrapping_add(behind.into()));
        let mut held = self.held().iter().copied().chain((1..ring.size()).map_while(later));
        match waiting.awaited {
            crate::Awaited::Room(doorbell) => doorbell == self.proxy.doorbell().handle(),
            crate::Awaited::Completion(signal) if !waiting.has_deadline => {
                held.any(|packet| packet.completion_signal() == signal)
            }
            _ => false,
        }
    }

    /// Gives up the backlog.
    #[cold]
    pub fn abandon(&mut self, cause: Error) {
        for packet in self.held() {
            self.proxy.discard(packet, cause, self.signals);
        }
        self.backlog = 0..0;
        #[cfg(feature = "host")]
        if core::mem::replace(&mut self.refusal, Refusal::Settled) != Refusal::Settled {
            self.abandon_unforwarded();
        }
    }
}
