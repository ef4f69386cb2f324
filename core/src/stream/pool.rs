//! A stream's completion signals.
//!
//! A signal is reset only when nothing names it: neither a packet of its own stream, nor a barrier
//! of another stream. Counts rise under the stream's lock and fall anywhere.

use crate::atomic::{AtomicU32, Ordering::*};
use crate::{Order, Signal};

/// This many signals are never named by other streams, so that a blocked one cannot stop this one.
pub(super) const RESERVED: usize = 4;

pub(super) struct PoolSignal<'a> {
    pub signal: &'a Signal,
    users: AtomicU32,
}

impl<'a> PoolSignal<'a> {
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
    pub fn retain(&self) {
        self.users.fetch_add(1, Relaxed);
    }

    pub fn release(&self) {
        // Release: pairs with `SignalPool::find`, so this use comes before the reset.
        self.users.fetch_sub(1, Release);
    }
}

pub(super) struct SignalPool<'a> {
    slots: &'a [PoolSignal<'a>],
    next: usize,
}

impl<'a> SignalPool<'a> {
    pub fn new(slots: &'a [PoolSignal<'a>]) -> Self {
        Self { slots, next: 0 }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// `N` unused signals, each set to 1. They stay free until they are retained.
    #[inline]
    pub fn find<const N: usize>(&mut self) -> Option<[&'a PoolSignal<'a>; N]> {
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
