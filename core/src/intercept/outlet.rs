//! The end of the stack. One plain packet with room ahead of it, which is nearly every write, goes
//! straight into the wrapped ring. All else is the [`Forwarder`]'s.
#![allow(unsafe_code)]

use super::forward::{Forwarder, Rewrite};
use crate::abi::{Packet, SignalHandle};
use crate::{Doorbell, Error, Queue, Result, Ring, Signal};
use core::cell::{Cell, RefCell};

pub(super) struct Outlet<'a> {
    ring: Ring<'a>,
    doorbell: &'a Signal,
    /// Slots known to be free for payload. It is 0 while the forwarder is in use or has trouble.
    room: Cell<usize>,
    /// The most packets that one rewrite may write.
    limit: usize,
    /// These two are the [`Rewrite`] under way.
    remaining: Cell<usize>,
    unforwarded: Cell<SignalHandle>,
    /// Whether there is a backlog, or a write has been refused.
    troubled: Cell<bool>,
    #[cfg(feature = "dump")]
    pub overflow: crate::dump::Overflow,
    forwarder: RefCell<Forwarder<'a>>,
}

impl<'a> Outlet<'a> {
    pub fn new(wrapped: &'a Queue<'a>, limit: usize, forwarder: Forwarder<'a>) -> Self {
        Self {
            ring: wrapped.ring(),
            doorbell: wrapped.doorbell(),
            room: Cell::new(0),
            limit,
            remaining: Cell::new(0),
            unforwarded: Cell::new(SignalHandle::NONE),
            troubled: Cell::new(false),
            #[cfg(feature = "dump")]
            overflow: crate::dump::Overflow::new(forwarder.overflow),
            forwarder: RefCell::new(forwarder),
        }
    }

    /// Starts the rewrite of a user's packet. There is no backlog.
    #[inline(always)]
    pub fn begin(&self, packet: &Packet) {
        self.remaining.set(self.limit);
        self.unforwarded.set(packet.completion_signal());
    }

    /// Ends a rewrite. Returns whether a backlog is left.
    #[inline(always)]
    pub fn end(&self) -> bool {
        let end = |forwarder: &mut Forwarder<'a>| {
            forwarder.end();
            forwarder.has_backlog()
        };
        self.troubled.get() && self.with_forwarder(end) == Some(true)
    }

    pub fn remaining(&self) -> usize {
        self.remaining.get()
    }

    #[inline]
    pub fn verdict(&self) -> Result<()> {
        let forwarder = self.troubled.get().then(|| self.forwarder.try_borrow().ok()).flatten();
        forwarder.map_or(Ok(()), |forwarder| forwarder.verdict())
    }

    #[inline(always)]
    pub fn accept(&self, packets: &[Packet]) -> Result<()> {
        let (room, remaining) = (self.room.get(), self.remaining.get());
        let ([packet], 1.., 1..) = (packets, room, remaining) else {
            return self.accept_slowly(packets);
        };
        if !packet.is_plain() {
            return self.accept_slowly(packets);
        }
        self.room.set(room - 1);
        self.remaining.set(remaining - 1);
        let unforwarded = self.unforwarded.get();
        let is_forwarded = packet.completion_signal() == unforwarded;
        self.unforwarded.set(if is_forwarded { SignalHandle::NONE } else { unforwarded });
        // SAFETY: this is the only producer, it has this room, and submitters and interceptors
        // have promised that their packets are sound.
        self.doorbell.ring(unsafe { self.ring.append(packet, room) });
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn accept_slowly(&self, packets: &[Packet]) -> Result<()> {
        self.with_forwarder(|forwarder| forwarder.accept(packets))
            .unwrap_or(Err(Error::InvalidArgument))
    }

    /// Lends the forwarder, unless the caller is a marker's callback inside it.
    #[cold]
    #[inline(never)]
    pub fn with_forwarder<R>(&self, work: impl FnOnce(&mut Forwarder<'a>) -> R) -> Option<R> {
        let mut forwarder = self.forwarder.try_borrow_mut().ok()?;
        self.hand_over(&mut forwarder);
        let result = work(&mut forwarder);
        self.take_back(&forwarder);
        Some(result)
    }

    fn hand_over(&self, forwarder: &mut Forwarder<'a>) {
        self.room.set(0);
        forwarder.resume(Rewrite {
            remaining: self.remaining.get(),
            unforwarded: self.unforwarded.get(),
        });
    }

    fn take_back(&self, forwarder: &Forwarder<'a>) {
        #[cfg(feature = "dump")]
        self.overflow.show(forwarder.backlog.clone());
        self.remaining.set(forwarder.rewrite.remaining);
        self.unforwarded.set(forwarder.rewrite.unforwarded);
        self.troubled.set(forwarder.has_backlog() || forwarder.verdict().is_err());
        if !self.troubled.get() {
            self.room.set(forwarder.room());
        }
    }
}
