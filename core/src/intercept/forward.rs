//! The end of the stack: the way into the wrapped ring, through the overflow if need be.
//!
//! This is the wrapped ring's only producer. One plain packet with room ahead of it, which is nearly
//! every write, goes straight in. Payload never takes the last free slot, which is kept for a retry
//! barrier. That barrier's signal alone says whether a retry is pending.
#![allow(unsafe_code)]

use super::{InterceptParts, Overflow};
use crate::abi::{Barrier, FenceScope, Marker, MarkerCallback, Packet, PacketKind, SignalHandle};
use crate::{Doorbell, Error, Order, Queue, Result, Ring, Signal, Signals, SingleProducer};
use core::cell::Cell;

/// What has become of a rewrite that was too large. In a runtime, the user's signal fails only once
/// the packets that the rewrite had written have ended.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Refusal {
    None,
    /// There is nothing to wait for.
    Settled,
    /// An ordered retry barrier is to follow those packets.
    NeedsBarrier,
    AwaitsBarrier,
}

pub(crate) struct Forwarder<'a> {
    proxy: &'a Queue<'a>,
    wrapped: &'a Queue<'a>,
    /// The wrapped queue's, one load nearer.
    ring: Ring<'a>,
    doorbell: &'a Signal,
    retry: &'a Signal,
    signals: &'a dyn Signals,
    /// How many packets may go straight in: no more than the ring has free for payload, or than
    /// the rewrite may write. It is 0 inside `slowly`, and while there is trouble.
    room: Cell<usize>,
    /// What the rewrite under way may write besides `room`. Counting every packet, however it went
    /// on, makes the limit the same on an idle machine and a loaded one.
    beyond_room: Cell<usize>,
    /// The user's completion signal, until a final packet has carried it.
    unforwarded: Cell<SignalHandle>,
    refusal: Cell<Refusal>,
    /// Whether `slowly` is running.
    is_busy: Cell<bool>,
    /// Whether the drain pass has something to see to before the next packet, here or elsewhere.
    pub unsettled: Cell<bool>,
    /// Its capacity is the most packets that one rewrite may write.
    pub overflow: Overflow,
}

impl<'a> Forwarder<'a> {
    /// # Safety
    /// Nothing else submits to the wrapped queue, or uses the overflow's packets.
    pub unsafe fn new(parts: &mut InterceptParts<'a>) -> Self {
        let InterceptParts { proxy, wrapped, retry, signals, .. } = *parts;
        Self {
            proxy,
            wrapped,
            ring: wrapped.ring(),
            doorbell: wrapped.doorbell(),
            retry,
            signals,
            room: Cell::new(0),
            beyond_room: Cell::new(0),
            unforwarded: Cell::new(SignalHandle::NONE),
            refusal: Cell::new(Refusal::None),
            is_busy: Cell::new(false),
            unsettled: Cell::new(false),
            // SAFETY: the packets are lent for `'a`, and the caller leaves them alone.
            overflow: unsafe { Overflow::new(parts.overflow) },
        }
    }

    /// Starts the rewrite of a user's packet. There is no backlog.
    #[inline(always)]
    pub fn begin(&self, packet: &Packet) {
        self.beyond_room.set(self.overflow.capacity - self.room.get());
        self.unforwarded.set(packet.plain_completion_signal());
    }

    /// Ends the rewrite. A refusal is announced only now that the interceptors have returned.
    #[inline(always)]
    pub fn end(&self, packet: &Packet) {
        if self.has_refused() {
            self.announce_refusal(packet);
        }
    }

    #[cold]
    fn announce_refusal(&self, packet: &Packet) {
        if packet.is_marker() {
            self.unforwarded.set(SignalHandle::NONE);
        }
        if !self.is_refusing() {
            self.abandon_unforwarded();
        }
        self.proxy.raise(Error::RewriteTooLarge);
    }

    #[inline(always)]
    fn has_refused(&self) -> bool {
        self.refusal.get() != Refusal::None
    }

    fn is_refusing(&self) -> bool {
        cfg!(feature = "host") && self.refusal.get() > Refusal::Settled
    }

    /// Whether there is a backlog, or a write has been refused.
    pub fn is_troubled(&self) -> bool {
        !self.overflow.is_empty() || self.has_refused()
    }

    /// Whether a later [`Forwarder::drain`] has work to do.
    pub fn is_stalled(&self) -> bool {
        !self.overflow.is_empty() || self.is_refusing()
    }

    pub fn remaining(&self) -> usize {
        self.room.get() + self.beyond_room.get()
    }

    #[inline(always)]
    pub fn verdict(&self) -> Result<()> {
        match (self.has_refused(), self.is_busy.get()) {
            (false, false) => Ok(()),
            (true, _) => Err(Error::RewriteTooLarge),
            // A marker's callback has used a writer that is not its own.
            (false, true) => Err(Error::InvalidArgument),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn accept(&self, packets: &[Packet]) {
        let room = self.room.get();
        let ([packet], 1..) = (packets, room) else {
            return self.accept_slowly(packets);
        };
        if !packet.is_plain() {
            return self.accept_slowly(packets);
        }
        self.room.set(room - 1);
        if packet.plain_completion_signal() == self.unforwarded.get() {
            self.unforwarded.set(SignalHandle::NONE);
        }
        // SAFETY: this is the only producer, it has this room, and submitters and interceptors
        // have promised that their packets are sound.
        let id = unsafe { self.ring.append(packet, room) };
        self.doorbell.ring(id);
    }

    #[cold]
    #[inline(never)]
    fn accept_slowly(&self, packets: &[Packet]) {
        self.slowly(|| match self.beyond_room.get().checked_sub(packets.len()) {
            Some(remaining) if !self.has_refused() => {
                self.beyond_room.set(remaining);
                self.forward(packets);
            }
            _ => self.refuse(packets),
        });
    }

    /// Runs `work` with the straight way closed, unless the caller is a marker's callback inside
    /// other such work. The methods below are called only from here.
    #[inline(always)]
    pub fn slowly(&self, work: impl FnOnce()) {
        if !self.is_busy.replace(true) {
            self.beyond_room.set(self.beyond_room.get() + self.room.take());
            work();
            self.reopen();
        }
    }

    #[inline(never)]
    fn reopen(&self) {
        self.is_busy.set(false);
        if self.is_troubled() {
            return self.unsettled.set(true);
        }
        self.room.set(self.free_slots().saturating_sub(1).min(self.beyond_room.get()));
        self.beyond_room.set(self.beyond_room.get() - self.room.get());
    }

    fn free_slots(&self) -> usize {
        let used = self.ring.write_index().wrapping_sub(self.ring.read_index()) as usize;
        (self.ring.size() as usize).saturating_sub(used)
    }

    /// Publishes `packets` if they leave `spare` slots free.
    fn send(&self, packets: &[Packet], spare: usize) -> bool {
        // SAFETY: this is the only producer. Submitters and interceptors have promised that their
        // packets are sound, and a retry barrier's only address outlives the wrapped queue.
        let submit =
            || unsafe { SingleProducer::new(self.ring, self.doorbell).try_submit(packets) };
        packets.is_empty() || (packets.len() + spare <= self.free_slots() && submit().is_ok())
    }

    fn forward(&self, packets: &[Packet]) {
        let mut has_marker = false;
        for packet in packets {
            has_marker |= packet.is_marker();
            if packet.completion_signal() == self.unforwarded.get() {
                self.unforwarded.set(SignalHandle::NONE);
            }
        }
        if has_marker || !self.overflow.is_empty() || !self.send(packets, 1) {
            self.overflow.append(packets);
            // At once, since the interceptor may wait for what it wrote.
            self.drain();
        }
    }

    #[cold]
    fn refuse(&self, packets: &[Packet]) {
        let has_written = self.beyond_room.take() < self.overflow.capacity;
        if !self.has_refused() {
            let must_wait =
                cfg!(feature = "host") && has_written && !self.unforwarded.get().is_none();
            self.refusal.set(if must_wait { Refusal::NeedsBarrier } else { Refusal::Settled });
        }
        self.proxy.report_fault(Error::RewriteTooLarge, Some(self.proxy.ring().read_index()), None);
        self.proxy.record_fault(Error::RewriteTooLarge);
        for packet in packets {
            match packet.completion_signal() == self.unforwarded.get() {
                true => self.proxy.count_not_run(),
                false => self.proxy.discard(packet, Error::RewriteTooLarge, self.signals),
            }
        }
    }

    fn abandon_unforwarded(&self) {
        if let Some(signal) = self.signals.find(self.unforwarded.get()) {
            signal.abandon(Error::RewriteTooLarge);
        }
    }

    /// Moves as much of the backlog as it can, and arranges a retry for the rest.
    #[cold]
    pub fn drain(&self) {
        // Read before the room is: if a retry completes after this, its signal brings another
        // call, and if it completed before, the room below is up to date.
        let retry_pending = self.retry.load(Order::Acquire) != 0;
        // The read index may lag a completed barrier by one, so this much always comes to fit.
        let largest_whole = self.ring.size() as usize - 2;
        while let backlog @ [first, ..] = self.overflow.packets() {
            if let PacketKind::Marker(marker) = first.kind() {
                self.call(marker);
                self.overflow.remove_first(1);
                continue;
            }
            let payload = backlog.iter().take_while(|packet| !packet.is_marker());
            let mut count = payload.take(largest_whole + 1).count();
            if count > largest_whole {
                count = count.min(self.free_slots().saturating_sub(1));
            }
            if count == 0 || !backlog.get(..count).is_some_and(|packets| self.send(packets, 1)) {
                if !retry_pending {
                    self.request_retry(false);
                }
                return;
            }
            self.overflow.remove_first(count);
        }
        if self.is_refusing() && !retry_pending {
            if self.refusal.get() == Refusal::AwaitsBarrier {
                self.abandon(Error::RewriteTooLarge);
            } else if self.request_retry(true) {
                self.refusal.set(Refusal::AwaitsBarrier);
            }
        }
    }

    /// Has the consumer say when it gets here or, if `is_ordered`, when all before has ended. The
    /// other kind adds no order to the user's packets. Returns whether there was a slot.
    #[inline(always)]
    fn request_retry(&self, is_ordered: bool) -> bool {
        self.free_slots() > 0 && {
            self.retry.store_silently(1, Order::Relaxed);
            let barrier = Barrier::and([]).fences(FenceScope::None, FenceScope::None);
            let barrier = if is_ordered { barrier.ordered() } else { barrier };
            self.send(&[barrier.completion(self.retry.handle()).into()], 0)
        }
    }

    fn call(&self, marker: &Marker) {
        let address: *const () = core::ptr::with_exposed_provenance(marker.callback as usize);
        // SAFETY: whoever submitted or wrote the marker promised that its callback is sound to
        // run; a null one becomes `None`.
        let call = || unsafe {
            if let Some(callback) =
                core::mem::transmute::<*const (), Option<MarkerCallback>>(address)
            {
                callback(marker, self.wrapped.abi().cast(), self.ring.write_index());
            }
        };
        core::cfg_select! {
            // No writer belongs to a marker's frame.
            feature = "host" => { self.host().call_interceptor(0, &call, &|it| self.check_wait(it)) }
            _ => { call() }
        }
    }

    /// Gives up the backlog.
    #[cold]
    pub fn abandon(&self, cause: Error) {
        for packet in self.overflow.packets() {
            self.proxy.discard(packet, cause, self.signals);
        }
        self.overflow.clear();
        if self.is_refusing() {
            self.refusal.set(Refusal::Settled);
            self.abandon_unforwarded();
        }
    }
}

#[cfg(feature = "host")]
impl Forwarder<'_> {
    pub fn host(&self) -> &dyn crate::Host {
        self.retry.hub.host
    }

    /// For an interceptor that waits: moves what it has written into the wrapped ring, and refuses
    /// a wait for a later packet of its own queue. See [`Host::help`](crate::Host::help).
    pub fn help(&self, waiting: &crate::Waiting) -> Result<Option<bool>> {
        let (held, mut outcome) = (self.overflow.held().len(), Ok(None));
        self.slowly(|| {
            if held > 0 {
                self.wrapped.fault().map_or_else(|| self.drain(), |cause| self.abandon(cause));
                outcome = Ok(Some(self.overflow.held().len() < held));
            } else {
                outcome = self.check_wait(waiting);
            }
        });
        outcome
    }

    /// Refuses a wait that could end only after the interceptor or marker that is being called.
    fn check_wait(&self, waiting: &crate::Waiting) -> Result<Option<bool>> {
        let (ring, backlog) = (self.proxy.ring(), self.overflow.packets());
        let later = |behind: u32| ring.pending(ring.read_index().wrapping_add(behind.into()));
        let mut held = backlog.iter().copied().chain((1..ring.size()).map_while(later));
        let is_held_up = match waiting.awaited {
            crate::Awaited::Room(doorbell) => doorbell == self.proxy.doorbell().handle(),
            crate::Awaited::Completion(signal) if !waiting.has_deadline => {
                held.any(|packet| packet.completion_signal() == signal)
            }
            _ => false,
        };
        if is_held_up { Err(Error::WouldDeadlock) } else { Ok(None) }
    }
}
