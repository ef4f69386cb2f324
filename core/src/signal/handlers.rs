//! Asynchronous handlers: calls made when a signal satisfies a condition.
//!
//! One thread at a time calls [`Handlers::poll`]; any thread, or a handler, may add and remove.
//! No lock is held during a call. A write costs time in its own signal's handlers only.

use super::handler_table::{END, HandlerSlot, Link, Table};
use super::{Hub, POLL_NS, Parker, Signal};
use crate::abi::Condition;
use crate::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, Result, Wait};
use core::mem::MaybeUninit;

/// What runs when a signal satisfies a condition.
///
/// A panic in it unwinds out of [`Handlers::poll`]. The table then runs no handler again, and a
/// [`Handlers::remove`] of that one on another thread waits for ever.
pub trait Handler: Send {
    /// Gets the satisfying value, or the signal's failure. Returns true to stay registered: it
    /// is then called again, after other handlers' turns, for as long as the condition holds.
    fn call(&mut self, value: Result<i64>) -> bool;

    /// What [`HandlerId::is_internal`] is to say. For aqlite's own crates, and outside the
    /// compatibility promise.
    #[doc(hidden)]
    fn is_internal(&self) -> bool {
        false
    }
}

impl<F: FnMut(Result<i64>) -> bool + Send> Handler for F {
    fn call(&mut self, value: Result<i64>) -> bool {
        self(value)
    }
}

/// Names a registered handler. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HandlerId(pub u64);

impl HandlerId {
    /// Whether it can only name a handler that the host keeps for itself. For aqlite's own crates,
    /// and outside the compatibility promise.
    #[doc(hidden)]
    pub const fn is_internal(self) -> bool {
        self.0 >> 32 & 1 != 0
    }
}

/// The table of handlers for one [`Hub`]'s signals. A hub can have only one.
pub struct Handlers<'a, H> {
    hub: &'static Hub,
    table: Mutex<Table<'a, H>>,
    call_ended: Parker,
}

impl<'a, H: Handler> Handlers<'a, H> {
    /// A table with room for `slots.len()` handlers. Slots are touched only as they are needed.
    pub const fn new(hub: &'static Hub, slots: &'a mut [MaybeUninit<HandlerSlot<H>>]) -> Self {
        Self { hub, table: Mutex::new(Table::new(slots)), call_ended: Parker::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Table<'a, H>> {
        self.table.lock(self.hub.platform)
    }

    /// Registers `handler`. If the condition holds already, it runs at the next poll.
    pub fn add(
        &self,
        signal: &'static Signal,
        condition: Condition,
        operand: i64,
        handler: H,
    ) -> Result<HandlerId> {
        if !core::ptr::eq(signal.hub, self.hub) {
            return Err(Error::InvalidSignal);
        }
        let is_internal = handler.is_internal();
        let mut table = self.lock();
        let until = signal.until(condition, operand);
        let inserted = table.insert(until, handler, is_internal);
        // A turn visits all of the signal's handlers, so it is asked for only if need be. A write
        // that this test misses has a turn to come, since the lock orders this after earlier ones.
        let needs_turn = table.unfenced || signal.is_polled() || until.test().is_some();
        // A refused handler is dropped outside the lock, like any other.
        drop(table);
        let (link, generation) = inserted.map_err(|_refused| Error::TooManyHandlers)?;
        if needs_turn {
            self.hub.ready.push(signal);
        }
        Ok(HandlerId(u64::from(generation) << 32 | u64::from(link)))
    }

    /// Removes a handler, waiting for a running call to end, and drops it. From inside that very
    /// call it returns at once, and the handler is dropped when the call ends.
    pub fn remove(&self, id: HandlerId) -> Result<()> {
        let link = id.0 as Link;
        let is_registered = |table: &mut Table<'a, H>| {
            table
                .slot(link)
                .is_some_and(|slot| slot.until.is_some() && slot.generation == (id.0 >> 32) as u32)
        };
        let mut table = self.lock();
        if !is_registered(&mut table) {
            return Err(Error::StaleHandle);
        }
        if table.running != link {
            let handler = table.release(link);
            drop(table);
            drop(handler);
            return Ok(());
        }
        table.running_removed = true;
        if table.poller == self.hub.platform.thread_id() {
            return Ok(());
        }
        drop(table);
        self.call_ended
            .park_until(self.hub, Wait::FOREVER, None, || !is_registered(&mut self.lock()))
    }

    /// Drops every handler that is not running.
    pub fn clear(&self) {
        let used = self.lock().used();
        for link in 1..=used as Link {
            let mut table = self.lock();
            if table.running == link {
                table.running_removed = true;
            } else {
                let handler = table.release(link);
                drop(table);
                drop(handler);
            }
        }
    }

    /// Gives each handler whose signal has been written one turn. Returns whether any ran.
    /// It does nothing while another poll is under way.
    pub fn poll(&self) -> bool {
        let mut table = self.lock();
        if table.poller != 0 {
            return false;
        }
        table.poller = self.hub.platform.thread_id();
        table.list_polled_signals();
        let mut ran = false;
        for signal in self.hub.ready.take() {
            if core::mem::take(&mut table.unfenced) {
                // Pairs with writers that did not see HANDLERS yet: their values are seen below.
                self.hub.platform.fence_all_threads();
            }
            table = self.run_handlers_of(signal, table, &mut ran);
        }
        table.poller = 0;
        ran
    }

    /// Waits until [`Handlers::poll`] may have something to do, or until `stop`. Whoever makes
    /// `stop` true calls [`Handlers::interrupt`].
    pub fn wait(&self, wait: Wait, mut stop: impl FnMut() -> bool) -> Result<()> {
        let list = &self.hub.ready;
        if list.expect() {
            return Ok(());
        }
        let polling = self.lock().has_polled();
        list.reader.park_until(self.hub, wait, polling.then_some(POLL_NS), || {
            list.expect() || stop() || (polling && self.lock().has_polled_work())
        })
    }

    /// Makes [`Handlers::wait`] test its `stop`.
    pub fn interrupt(&self) {
        self.hub.ready.reader.unpark(self.hub);
    }

    fn run_handlers_of<'s>(
        &'s self,
        signal: &'static Signal,
        mut table: MutexGuard<'s, Table<'a, H>>,
        ran: &mut bool,
    ) -> MutexGuard<'s, Table<'a, H>> {
        let mut link = signal.links.first_handler.load(Relaxed);
        // Handlers added during this turn wait for the next, so that a turn always ends.
        let mut turns_left = table.used();
        while turns_left > 0 {
            turns_left -= 1;
            if signal.is_polled() {
                table.note_polled(link);
            }
            let Some(slot) = table.slot(link) else { break };
            let Some(until) = slot.until else { break };
            let mut finished = false;
            if let Some(outcome) = until.test()
                && let Some(mut handler) = slot.handler.take()
            {
                (table.running, table.running_removed) = (link, false);
                drop(table);
                let keep = handler.call(outcome);
                *ran = true;
                table = self.lock();
                finished = !keep || table.running_removed;
                if finished {
                    // Still marked as running, so that `remove` returns only after the drop.
                    drop(table);
                    drop(handler);
                    table = self.lock();
                } else if let Some(slot) = table.slot(link) {
                    slot.handler = Some(handler);
                    if matches!(until.test(), Some(Ok(_))) {
                        self.hub.ready.push(signal);
                    }
                }
                table.running = END;
            }
            let next = table.slot(link).map_or(END, |slot| slot.next);
            let was_last = next == signal.links.first_handler.load(Relaxed);
            if finished {
                table.release(link);
                self.call_ended.unpark(self.hub);
            }
            link = if was_last { END } else { next };
        }
        table
    }
}
