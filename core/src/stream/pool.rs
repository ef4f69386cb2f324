//! A stream's completion signals.
//!
//! A signal is reset only when nothing names it: neither a packet of its own stream, nor a barrier
//! of another that has it on loan. Counts rise under the stream's lock and fall anywhere.

use crate::atomic::{AtomicU32, Ordering::*};
use crate::{Order, Signal};

/// This many signals are never lent, so that a blocked borrower cannot stop the lender.
pub(super) const KEPT: usize = 4;

pub(super) struct Pooled<'a> {
    pub signal: &'a Signal,
    users: AtomicU32,
}

impl<'a> Pooled<'a> {
    pub fn new(signal: &'a Signal) -> Self {
        Self { signal, users: AtomicU32::new(0) }
    }

    /// Sets it to 1. A full reset would also take the agent's copy of the signal's second cache line.
    #[inline]
    fn rearm(&self) {
        match (self.signal.failure(), self.signal.timestamps()) {
            (None, None) => self.signal.store_silently(1, Order::Relaxed),
            _ => self.signal.reset(1),
        }
    }

    /// Adds a user. The caller has the stream's lock.
    pub fn hold(&self) {
        self.users.fetch_add(1, Relaxed);
    }

    pub fn release(&self) {
        // Release: pairs with `Pool::find`, so this use comes before the reset.
        self.users.fetch_sub(1, Release);
    }
}

pub(super) struct Pool<'a> {
    slots: &'a [Pooled<'a>],
    next: usize,
}

impl<'a> Pool<'a> {
    pub fn new(slots: &'a [Pooled<'a>]) -> Self {
        Self { slots, next: 0 }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// `N` unused signals, each set to 1. They stay free until they are held.
    #[inline]
    pub fn find<const N: usize>(&mut self) -> Option<[&'a Pooled<'a>; N]> {
        let mut found = [self.slots.first()?; N];
        let mut count: usize = 0;
        for _ in self.slots {
            let slot = self.slots.get(self.next)?;
            self.next += 1;
            if self.next == self.slots.len() {
                self.next = 0;
            }
            // Acquire: pairs with `release`.
            if slot.users.load(Acquire) == 0 {
                slot.rearm();
                *found.get_mut(count)? = slot;
                count += 1;
                if count == N {
                    return Some(found);
                }
            }
        }
        None
    }
}
