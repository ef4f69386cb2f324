//! The end of the stack. One plain packet with room ahead of it, which is nearly every write, goes
//! straight into the wrapped ring. All else is the [`Forwarder`]'s.
#![allow(unsafe_code)]

use super::forward::{Forwarder, Rewrite};
use crate::abi::{Packet, SignalHandle};
use crate::{Doorbell, Error, Queue, Result, Ring, Signal};
use core::cell::{Cell, RefCell};

pub(super) struct DirectWriter<'a> {
    ring: Ring<'a>,
    doorbell: &'a Signal,
    /// How many packets may go straight in: no more than the ring has free for payload, or than
    /// the rewrite may write. It is 0 while the forwarder is in use or has trouble.
    room: Cell<usize>,
    /// The most packets that one rewrite may write.
    limit: usize,
    /// What the rewrite under way may write besides `room`.
    beyond_room: Cell<usize>,
    /// See [`Rewrite`].
    unforwarded: Cell<SignalHandle>,
    /// Whether there is a backlog, or a write has been refused.
    troubled: Cell<bool>,
    refused: Cell<bool>,
    /// Whether the drain pass has something to see to before the next packet, here or elsewhere.
    pub unsettled: Cell<bool>,
    #[cfg(feature = "dump")]
    pub overflow: super::Overflow,
    forwarder: RefCell<Forwarder<'a>>,
}

impl<'a> DirectWriter<'a> {
    pub fn new(wrapped: &'a Queue<'a>, limit: usize, forwarder: Forwarder<'a>) -> Self {
        Self {
            ring: wrapped.ring(),
            doorbell: wrapped.doorbell(),
            room: Cell::new(0),
            limit,
            beyond_room: Cell::new(0),
            unforwarded: Cell::new(SignalHandle::NONE),
            troubled: Cell::new(false),
            refused: Cell::new(false),
            unsettled: Cell::new(false),
            #[cfg(feature = "dump")]
            overflow: super::Overflow::new(forwarder.overflow),
            forwarder: RefCell::new(forwarder),
        }
    }

    /// Starts the rewrite of a user's packet. There is no backlog.
    #[inline(always)]
    pub fn begin(&self, packet: &Packet) {
        self.beyond_room.set(self.limit - self.room.get());
        self.unforwarded.set(packet.plain_completion_signal());
    }

    /// Whether there is a backlog, or a write has been refused.
    #[inline(always)]
    pub fn is_troubled(&self) -> bool {
        self.troubled.get()
    }

    /// Ends the troubled rewrite of `packet`.
    #[cold]
    pub fn end(&self, packet: &Packet) {
        if packet.is_marker() {
            self.unforwarded.set(SignalHandle::NONE);
        }
        self.with_forwarder(&mut Forwarder::end);
    }

    pub fn remaining(&self) -> usize {
        self.room.get() + self.beyond_room.get()
    }

    #[inline(always)]
    pub fn verdict(&self) -> Result<()> {
        match (self.refused.get(), self.forwarder.try_borrow().is_ok()) {
            (false, true) => Ok(()),
            (true, _) => Err(Error::RewriteTooLarge),
            // A marker's callback has used a writer that is not its own.
            (false, false) => Err(Error::InvalidArgument),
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
        self.with_forwarder(&mut |forwarder| forwarder.accept(packets));
    }

    /// Lends the forwarder, unless the caller is a marker's callback inside it. Returns whether
    /// a backlog may be left.
    #[cold]
    #[inline(never)]
    pub fn with_forwarder(&self, work: &mut dyn FnMut(&mut Forwarder<'a>)) -> bool {
        let Ok(mut forwarder) = self.forwarder.try_borrow_mut() else {
            return true;
        };
        let remaining = self.room.take() + self.beyond_room.get();
        forwarder.rewrite = Rewrite { remaining, unforwarded: self.unforwarded.get() };
        work(&mut forwarder);
        #[cfg(feature = "dump")]
        self.overflow.show(forwarder.backlog.clone());
        let Rewrite { remaining, unforwarded } = forwarder.rewrite;
        self.unforwarded.set(unforwarded);
        self.refused.set(forwarder.refused);
        self.troubled.set(forwarder.has_backlog() || forwarder.refused);
        if self.troubled.get() {
            self.unsettled.set(true);
        } else {
            self.room.set(forwarder.room().min(remaining));
        }
        self.beyond_room.set(remaining - self.room.get());
        forwarder.is_stalled()
    }
}
