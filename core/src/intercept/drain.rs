//! The loop that takes packets from the proxy ring.

use super::{Guarded, InterceptQueue, Stack};
use crate::abi::Packet;
use crate::atomic::cold_path;
use crate::{Consumer, Signal};
use core::borrow::Borrow;
use core::ops::ControlFlow::{self, Break, Continue};

/// One caller's time as the lock's holder, which may be several turns.
pub(crate) struct DrainPass<'q, 'a> {
    queue: &'q InterceptQueue<'a>,
    taken: u32,
    /// Whether it ends early for a thread that waits to enter.
    yields: bool,
}

impl<'q, 'a> DrainPass<'q, 'a> {
    #[inline(always)]
    pub fn new(queue: &'q InterceptQueue<'a>) -> Self {
        Self { queue, taken: 0, yields: true }
    }

    /// A pass that takes all that is in the proxy now, unless the wrapped queue is full.
    pub fn whole(queue: &'q InterceptQueue<'a>) -> Self {
        Self { queue, taken: 0, yields: false }
    }

    #[inline(never)]
    pub fn turn(&mut self, guarded: &Guarded<'a>) -> Option<&'a Signal> {
        self.turn_with(guarded, Stack::rewrite_in_frame)
    }

    /// The backlog, then packets until the caller has taken a ring's worth. The rest is for
    /// whoever polls, and this returns the signal that calls them.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub fn turn_with(
        &mut self,
        guarded: &Guarded<'a>,
        rewrite: impl Fn(&Stack<'a>, &Packet, u64),
    ) -> Option<&'a Signal> {
        let (queue, stack) = (self.queue, &guarded.stack);
        // SAFETY: only turns use it, and the lock never starts one inside another.
        let consumer = unsafe { &mut *guarded.consumer.get() };
        let (mut index, mut packet) = queue.next_packet(guarded, consumer)?;
        if self.taken > 0 {
            cold_path();
            if let Break(unfinished) = self.carry_on() {
                return unfinished;
            }
        }
        loop {
            self.taken += 1;
            rewrite(stack, packet.borrow(), index);
            drop(packet);
            consumer.advance();
            queue.proxy.wake_producers();
            (index, packet) = queue.next_packet(guarded, consumer)?;
            if let Break(unfinished) = self.carry_on() {
                return unfinished;
            }
        }
    }

    /// Whether to take another packet. A pass moves one at least, so constant attaching and
    /// detaching cannot starve the queue.
    #[inline(always)]
    fn carry_on(&self) -> ControlFlow<Option<&'a Signal>> {
        // A thread that waits to enter carries on from here.
        if self.queue.lock.is_wanted() && self.yields {
            cold_path();
            return Break(None);
        }
        if self.taken == self.queue.proxy.ring().size() {
            cold_path();
            return Break(Some(self.queue.proxy.doorbell()));
        }
        Continue(())
    }
}

impl<'a> InterceptQueue<'a> {
    /// The packet to rewrite next and its index, unless there is none or it must wait.
    #[inline(always)]
    fn next_packet<'c>(
        &self,
        guarded: &Guarded<'a>,
        consumer: &'c mut Consumer<'a>,
    ) -> Option<(u64, impl Borrow<Packet> + use<'c>)> {
        // In this order, because a retired queue must not touch the other two.
        if (guarded.stack.forwarder.unsettled.get()
            || self.wrapped.has_faulted()
            || self.proxy.has_faulted())
            && !self.attend(guarded, consumer)
        {
            return None;
        }
        Some((consumer.next_id(), consumer.peek_in_place()?))
    }
}
