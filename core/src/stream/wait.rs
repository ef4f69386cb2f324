//! The one loop that waits, and the server's turn, which says what to wait for.

use super::ledger::interest;
use super::progress::{Guard, Standstill};
use super::{Stream, Watch};
use crate::sync::without_unwinding;
use crate::{Deadline, Error, Result, Wait};

/// A waiter stays awake behind this many packets, for as long as the agent takes that many in each
/// spell. Waking it would cost the agent more than the packets do.
const BRISK_PACKETS: u64 = 8;
const BRISK_SPELL_NS: u64 = 25_000;

/// What a caller waits for.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    /// This record is in the ring, or held by something other than a lack of room.
    Placed(u64),
    /// This record is in the ring.
    Encoded(u64),
    Completed(u64),
    Reclaimed(u64),
    /// It is reclaimed, and the callbacks up to it have returned.
    Finished(u64),
}

impl<'a> Stream<'a> {
    /// Waits for `goal`, doing whatever this thread may towards it.
    pub(super) fn reach(&'a self, mut ledger: Guard<'a>, goal: Goal, mut wait: Wait) -> Result<()> {
        let (mut naps, mut serving, mut fixed) = (0u32, false, wait == Wait::FOREVER);
        let mut last_taken: Option<u64> = None;
        loop {
            let standstill: Standstill<'a>;
            (ledger, standstill) = self.progress(ledger, serving);
            let Standstill { mut watch, lacks_room } = standstill;
            let Some(to) = ledger.binding else {
                return Ok(());
            };
            let callback = ledger.callbacks.first().map(|pending| pending.sequence);
            let calling = (ledger.server != 0).then_some(ledger.serving);
            let (reached, awaited) = match goal {
                Goal::Placed(record) => (record < ledger.encoded || !lacks_room, None),
                Goal::Encoded(record) => (record < ledger.encoded, None),
                Goal::Completed(record) => (record < ledger.completed, Some(record)),
                Goal::Reclaimed(record) => (record < ledger.reclaimed, Some(record)),
                Goal::Finished(record) => {
                    let mut calls = callback.into_iter().chain(calling);
                    let called = calls.all(|other| other > record);
                    (record < ledger.reclaimed && called, Some(record))
                }
            };
            // A thread that stays to wait for room needs no help.
            let stays = lacks_room && !reached && wait == Wait::FOREVER && callback.is_none();
            let unattended = ledger.encoded < ledger.accepted || callback.is_some();
            if unattended && !stays && !serving && !without_unwinding(|| to.device.summon()) {
                serving = true;
                continue;
            }
            if reached {
                return Ok(());
            }
            ledger.interest |= if awaited.is_none() { interest::ENCODED } else { 0 };
            let first_call = callback.filter(|_| serving);
            let awaited = awaited.into_iter().chain(first_call);
            if let Some(record) = awaited.filter(|&record| record >= ledger.completed).min()
                && let Some(marker) = ledger.watch_for_end(to, record, &mut watch)
            {
                ledger = self.publish(ledger, marker);
                continue;
            }
            let me = (ledger.server | ledger.releaser != 0).then(|| self.platform.thread_id());
            let needs_server = match goal {
                Goal::Finished(_) => true,
                Goal::Placed(_) => false,
                Goal::Encoded(record) | Goal::Completed(record) | Goal::Reclaimed(record) => {
                    record >= ledger.encoded
                }
            };
            let needs_releaser = matches!(goal, Goal::Finished(_) | Goal::Reclaimed(_));
            if wait != Wait::NONE
                && (needs_server && me == Some(ledger.server)
                    || needs_releaser && me == Some(ledger.releaser))
            {
                return Err(Error::WouldDeadlock);
            }
            Self::watch_bell(&mut ledger, &mut watch);
            let spin_only = ledger.options.spin_only;
            let (ring, oldest) = (to.queue.ring(), ledger.completed);
            let is_far_back = |id: u64| ring.write_index().wrapping_sub(id) >= BRISK_PACKETS;
            // The record first, because a look at the read index takes it from the agent's cache.
            let has_backlog =
                oldest < ledger.accepted && is_far_back(ledger.record(oldest).packet_id);
            let brisk = has_backlog.then(|| ring.read_index()).is_some_and(|taken| {
                is_far_back(taken)
                    && last_taken.replace(taken).is_none_or(|last| taken - last >= BRISK_PACKETS)
            });
            drop(ledger);
            if !core::mem::replace(&mut fixed, true) {
                wait = wait.fixed(self.platform);
            }
            if brisk && !watch.polled {
                let now = self.platform.now();
                let end = Deadline(now.saturating_add(BRISK_SPELL_NS));
                if wait.deadline(now) > end {
                    let _ = watch.wait(Wait::until(end).active(), &mut naps);
                    ledger = self.lock();
                    continue;
                }
            }
            let changed = watch.wait(if spin_only { wait.active() } else { wait }, &mut naps);
            if changed != Ok(true) && watch.audited {
                self.audit();
            }
            changed?;
            ledger = self.lock();
        }
    }

    /// Does all that can be done now, host steps and callbacks included. Returns what to wait for
    /// before calling again, or `None` if nothing more needs a server until it is
    /// [summoned](super::Device::summon).
    pub fn serve(&'a self) -> Option<Watch<'a>> {
        let mut ledger = self.lock();
        if ledger.borrowed > 0 {
            drop(ledger);
            self.audit();
            ledger = self.lock();
        }
        loop {
            let standstill: Standstill<'a>;
            (ledger, standstill) = self.progress(ledger, true);
            let (mut watch, to) = (standstill.watch, ledger.binding?);
            let callback = ledger.callbacks.first().map(|pending| pending.sequence);
            if callback.is_none() && ledger.encoded == ledger.accepted {
                return None;
            }
            if let Some(record) = callback.filter(|&record| record >= ledger.completed)
                && let Some(marker) = ledger.watch_for_end(to, record, &mut watch)
            {
                ledger = self.publish(ledger, marker);
                continue;
            }
            if ledger.encoded == ledger.accepted {
                ledger.interest |= interest::ACCEPTED;
            }
            ledger.interest |= interest::ENCODED;
            Self::watch_bell(&mut ledger, &mut watch);
            return Some(watch);
        }
    }
}
