//! Sleeping and waking, which both sides do alike.
//!
//! A sleeper says so in its control block, fences, and looks once more. A sender publishes, fences,
//! and reads that word. One of them must see the other, and a busy link notifies nobody.

use super::layout::control;
use super::region::Region;
use crate::atomic::{Ordering::SeqCst, fence, spin_loop};
use crate::{Deadline, Result};
use core::time::Duration;

/// Checks between two readings of the clock.
const BURST: usize = 64;

#[derive(Clone)]
pub struct Endpoint<'a> {
    pub region: Region<'a>,
    /// The offsets of the two control blocks.
    own: usize,
    peer: usize,
    spin_ns: u64,
    /// The number of this side's last sleep, which is odd.
    sleep: u32,
    /// The peer's sleep that was last ended, so that a burst of sends notifies once.
    answered: u32,
}

impl<'a> Endpoint<'a> {
    pub fn new(region: Region<'a>, own: usize, peer: usize) -> Self {
        let spin_ns = crate::Hub::DEFAULT_SPIN.as_nanos() as u64;
        Self { region, own, peer, spin_ns, sleep: 1, answered: 0 }
    }

    pub fn set_spin(&mut self, spin: Duration) {
        self.spin_ns = Deadline::after(0, spin).0;
    }

    /// Reads a word of the peer's control block.
    #[inline]
    pub fn peer_word(&self, offset: usize) -> u32 {
        self.region.acquire(self.peer + offset)
    }

    /// Wakes the peer, if it sleeps, for what has just been published.
    #[inline]
    pub fn wake_peer(&mut self) {
        // Pairs with the fence in the peer's `block`.
        fence(SeqCst);
        let sleep = self.peer_word(control::SLEEP);
        if sleep != 0 && sleep != self.answered {
            self.answered = sleep;
            self.region.transport.notify();
        }
    }

    /// Wakes the peer whatever it says, as a session begins or ends. A new peer counts its sleeps anew.
    pub fn interrupt_peer(&mut self) {
        self.answered = 0;
        self.region.transport.notify();
    }

    /// Spins until `ready`, and failing that sleeps once. It may return early. An `active` wait only
    /// asks the transport for a hang-up.
    pub fn block(
        &mut self,
        deadline: Deadline,
        active: bool,
        ready: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let transport = self.region.transport;
        if self.spin_ns != 0 && self.spin(deadline, &ready) {
            return Ok(());
        }
        if active {
            return transport.wait(Deadline::NOW);
        }
        self.sleep = self.sleep.wrapping_add(2);
        self.region.release(self.own + control::SLEEP, self.sleep);
        // Pairs with the fence in the peer's `wake_peer`.
        fence(SeqCst);
        let outcome = if ready(self) { Ok(()) } else { transport.wait(deadline) };
        self.region.release(self.own + control::SLEEP, 0);
        outcome
    }

    /// Returns whether `ready` came to hold. A quick answer costs no reading of the clock.
    fn spin(&self, deadline: Deadline, ready: &impl Fn(&Self) -> bool) -> bool {
        let mut end: Option<u64> = None;
        loop {
            for _ in 0..BURST {
                if ready(self) {
                    return true;
                }
                spin_loop();
            }
            let now = self.region.transport.now();
            if now >= deadline.0.min(*end.get_or_insert(now.saturating_add(self.spin_ns))) {
                return false;
            }
        }
    }
}
