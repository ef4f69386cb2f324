//! A stream's completion signals.
//!
//! A signal is reset only when nothing names it: neither a packet of its own stream, nor a barrier
//! of another stream.

use crate::atomic::{AtomicU32, Ordering::*};
use crate::{Order, Signal};

/// This many signals are never named by other streams, so that a blocked one cannot stop this one.
pub(super) const RESERVED: usize = 4;

pub(super) struct PoolSignal<'a> {
    pub signal: &'a Signal,
    /// 1 while a packet of its own stream names it, plus every reference that another stream has ever
    /// taken, wrapping. Relaxed: its stream's lock guards it.
    users: AtomicU32,
    /// How many of those references have been released, which needs no lock.
    releases: AtomicU32,
}

impl<'a> PoolSignal<'a> {
    pub fn new(signal: &'a Signal) -> Self {
        Self { signal, users: AtomicU32::new(0), releases: AtomicU32::new(0) }
    }

    /// The caller has the lock of the signal's stream.
    #[inline]
    pub fn add_users(&self, count: i32) {
        self.users.store(self.users.load(Relaxed).wrapping_add_signed(count), Relaxed);
    }

    /// Ends another stream's use.
    pub fn release(&self) {
        // Release: pairs with `try_rearm`, so this use comes before the reset.
        self.releases.fetch_add(1, Release);
    }

    /// Sets it to 1 if nothing names it, and returns whether it did.
    #[inline]
    fn try_rearm(&self) -> bool {
        // Acquire: pairs with `release`.
        let is_free = self.users.load(Relaxed) == self.releases.load(Acquire);
        match is_free.then(|| (self.signal.failure(), self.signal.timestamps())) {
            None => {}
            // A full reset would also take the agent's copy of the signal's second cache line.
            Some((None, None)) => self.signal.store_silently(1, Order::Relaxed),
            Some(_) => self.signal.reset(1),
        }
        is_free
    }
}

pub(super) struct SignalPool<'a> {
    /// A power of two of them.
    pub slots: &'a [PoolSignal<'a>],
    pub next: usize,
}

impl<'a> SignalPool<'a> {
    /// `N` unused signals, each set to 1. They stay free until they get a user.
    #[inline]
    pub fn find<const N: usize>(&mut self) -> Option<[&'a PoolSignal<'a>; N]> {
        let (slots, mut found) = (self.slots, [self.slots.first()?; N]);
        let in_turn = slots.iter().filter_map(|_| {
            self.next = self.next.wrapping_add(1);
            slots.get(self.next & (slots.len() - 1))
        });
        let mut free = in_turn.filter(|slot| slot.try_rearm());
        found.iter_mut().try_for_each(|place| free.next().map(|slot| *place = slot))?;
        Some(found)
    }
}
