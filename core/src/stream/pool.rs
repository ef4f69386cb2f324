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
    /// 1 while a packet of its own stream names it. Relaxed: that stream's lock guards it.
    in_use: AtomicU32,
    /// How many barriers of other streams name it. It rises under that lock, and falls anywhere.
    pub foreign_references: AtomicU32,
}

impl<'a> PoolSignal<'a> {
    pub fn new(signal: &'a Signal) -> Self {
        Self { signal, in_use: AtomicU32::new(0), foreign_references: AtomicU32::new(0) }
    }

    #[inline]
    pub fn set_in_use(&self, is_in_use: bool) {
        self.in_use.store(is_in_use.into(), Relaxed);
    }

    /// Sets it to 1 if nothing names it, and returns whether it did.
    #[inline]
    fn try_rearm(&self) -> bool {
        // Acquire: pairs with `release_foreign`.
        let is_free = self.in_use.load(Relaxed) | self.foreign_references.load(Acquire) == 0;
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
    /// `N` unused signals, each set to 1. They stay free until they are set in use.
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
