//! The last stage of an intercept queue: into the wrapped ring, through the overflow if need be.
//!
//! This is the wrapped ring's only producer. Payload never takes the last free slot, which is kept
//! for a retry barrier. That barrier's signal alone says whether a retry is pending.
#![allow(unsafe_code)]

use crate::abi::{Barrier, FenceScope, Marker, MarkerCallback, Packet, PacketKind, SignalHandle};
use crate::{Error, Order, Queue, Result, Signal, Signals, SingleProducer};
use core::ops::Range;

pub(super) struct Forwarder<'a> {
    proxy: &'a Queue<'a>,
    wrapped: &'a Queue<'a>,
    producer: SingleProducer<'a, &'a Signal>,
    retry: &'a Signal,
    signals: &'a dyn Signals,
    overflow: &'a mut [Packet],
    backlog: Range<usize>,
    /// What the rewrite under way may still write. Counting every packet, however it went on,
    /// makes the limit the same on an idle machine and a loaded one.
    remaining: usize,
    refused: bool,
    /// The user's completion signal, until a final packet has carried it.
    unforwarded: SignalHandle,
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
        // SAFETY: the caller's promise.
        let producer = unsafe { SingleProducer::new(wrapped.ring(), wrapped.doorbell()) };
        let unforwarded = SignalHandle::NONE;
        Self {
            proxy,
            wrapped,
            producer,
            retry,
            signals,
            overflow,
            backlog: 0..0,
            remaining: 0,
            refused: false,
            unforwarded,
        }
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn remaining(&self) -> usize {
        if self.refused { 0 } else { self.remaining }
    }

    #[inline]
    pub fn verdict(&self) -> Result<()> {
        if self.refused {
            Err(Error::RewriteTooLarge)
        } else {
            Ok(())
        }
    }

    /// Starts the rewrite of a user's packet. There is no backlog.
    #[inline]
    pub fn begin(&mut self, packet: &Packet) {
        self.remaining = self.overflow.len();
        self.unforwarded = packet.completion_signal();
    }

    /// Ends a rewrite. A refusal is announced only now that the interceptors have returned.
    #[inline]
    pub fn end(&mut self) {
        if self.refused {
            if let Some(signal) = self.signals.find(self.unforwarded) {
                signal.fail(Error::RewriteTooLarge);
            }
            self.proxy.raise(Error::RewriteTooLarge);
        }
    }

    #[inline(always)]
    pub fn accept(&mut self, packets: &[Packet]) -> Result<()> {
        match packets {
            // The usual case gets a copy of its own, without the loops.
            [packet] => self.accept_all(core::slice::from_ref(packet)),
            _ => self.accept_several(packets),
        }
    }

    #[inline(never)]
    fn accept_several(&mut self, packets: &[Packet]) -> Result<()> {
        self.accept_all(packets)
    }

    #[inline(always)]
    fn accept_all(&mut self, packets: &[Packet]) -> Result<()> {
        if packets.len() > self.remaining || self.refused {
            return self.refuse(packets);
        }
        self.remaining -= packets.len();
        let mut has_marker = false;
        for packet in packets {
            has_marker |= packet.is_marker();
            if packet.completion_signal() == self.unforwarded {
                self.unforwarded = SignalHandle::NONE;
            }
        }
        if has_marker || self.has_backlog() || !send(&mut self.producer, packets) {
            self.postpone(packets);
        }
        Ok(())
    }

    #[cold]
    fn refuse(&mut self, packets: &[Packet]) -> Result<()> {
        self.refused = true;
        self.proxy.record_fault(Error::RewriteTooLarge);
        for packet in packets {
            self.proxy
                .discard(packet, Error::RewriteTooLarge, self.signals);
        }
        self.verdict()
    }

    /// Appends to the backlog and drains at once: the interceptor may wait for what it wrote.
    #[cold]
    fn postpone(&mut self, packets: &[Packet]) {
        if !self.has_backlog() {
            self.backlog = 0..0;
        }
        for (place, packet) in self.overflow.iter_mut().skip(self.backlog.end).zip(packets) {
            *place = *packet;
        }
        self.backlog.end += packets.len();
        self.drain();
    }

    /// Moves as much of the backlog as it can, and arranges a retry for the rest.
    #[cold]
    pub fn drain(&mut self) {
        let ring = self.producer.ring();
        // Read before the room is: if a retry completes after this, its signal brings another
        // call, and if it completed before, the room below is up to date.
        let retry_pending = self.retry.load(Order::Acquire) != 0;
        // The read index may lag a completed barrier by one, so this much always comes to fit.
        let largest_whole = ring.size() as usize - 2;
        while let Some(backlog @ [first, ..]) = self.overflow.get(self.backlog.clone()) {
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
            let used = self.producer.next_id().wrapping_sub(ring.read_index()) as usize;
            let room = (ring.size() as usize).saturating_sub(used + 1);
            let count = if run > largest_whole {
                run.min(room)
            } else {
                run
            };
            if count == 0
                || !backlog
                    .get(..count)
                    .is_some_and(|packets| send(&mut self.producer, packets))
            {
                if !retry_pending {
                    self.request_retry();
                }
                return;
            }
            self.backlog.start += count;
        }
    }

    /// Has the consumer say when it gets here. The barrier has no barrier bit, so that it adds
    /// no order to the user's packets. With no slot for it, the signal stays 0.
    fn request_retry(&mut self) {
        if let Ok(slot) = self.producer.try_reserve(1) {
            self.retry.store_silently(1, Order::Relaxed);
            let barrier = Barrier::and([]).fences(FenceScope::None, FenceScope::None);
            // SAFETY: the only address is the retry signal's, which outlives the wrapped queue.
            unsafe { slot.publish(&[barrier.completion(self.retry.handle()).into()]) };
        }
    }

    fn call(&self, marker: &Marker) {
        let address: *const () = core::ptr::with_exposed_provenance(marker.callback as usize);
        // SAFETY: whoever submitted or wrote the marker promised that its callback is sound to
        // run; a null one becomes `None`.
        unsafe {
            if let Some(callback) =
                core::mem::transmute::<*const (), Option<MarkerCallback>>(address)
            {
                callback(marker, self.wrapped.abi().cast(), self.producer.next_id());
            }
        }
    }

    /// Gives up the backlog.
    #[cold]
    pub fn abandon(&mut self, cause: Error) {
        for packet in self
            .overflow
            .get(core::mem::take(&mut self.backlog))
            .unwrap_or_default()
        {
            self.proxy.discard(packet, cause, self.signals);
        }
    }
}

/// Publishes `packets` if they leave a slot free.
#[inline(always)]
fn send(producer: &mut SingleProducer<'_, &Signal>, packets: &[Packet]) -> bool {
    packets.is_empty()
        || (packets.len() < producer.ring().size() as usize
            && producer.has_room(packets.len() as u32 + 1)
            // SAFETY: submitters and interceptors have promised that their packets are sound.
            && unsafe { producer.try_submit(packets) }.is_ok())
}
