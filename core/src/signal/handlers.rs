//! Asynchronous handlers: calls made when a signal satisfies a condition.
//!
//! One thread at a time calls [`Handlers::poll`]; any thread, or a handler, may add and remove.
//! No lock is held during a call. A write costs time only in the handlers that it satisfies.
//!
//! A runtime's own handlers share the table, but have a queue and a polling thread of their own.
//! Whichever thread finds a written signal sorts its handlers into both queues.

use super::handler_table::{HandlerSlot, Link, Stage, Table};
use super::{Hub, POLL_NS, Parker, Signal};
use crate::abi::Condition;
use crate::atomic::Ordering::Relaxed;
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, Result, Wait};
use core::mem::MaybeUninit;

/// A poll looks at this many polled signals, and one more for each [`POLLED_NS`] since the last.
/// So its cost does not grow with their number, and after a nap it looks at them all.
const POLLED_EACH_TIME: u64 = 32;
const POLLED_NS: u64 = 250;

/// What runs when a signal satisfies a condition.
///
/// A panic in it unwinds out of [`Handlers::poll`]. The table then runs no handler again, and a
/// [`Handlers::remove`] of that one on another thread waits for ever.
pub trait Handler: Send {
    /// Gets the satisfying value, or the signal's failure. Returns true to stay registered: it
    /// is then called again, after other handlers' turns, for as long as the condition holds.
    fn call(&mut self, value: Result<i64>) -> bool;
}

impl<F: FnMut(Result<i64>) -> bool + Send> Handler for F {
    fn call(&mut self, value: Result<i64>) -> bool {
        self(value)
    }
}

/// Whose a handler is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandlerKind {
    /// The program's.
    Program,
    /// It calls the program's code, but only the runtime removes it.
    Callback,
    /// The runtime's, which is called apart from the others so that none can hold it up.
    Runtime,
}

impl HandlerKind {
    /// Which of the two polling threads calls it.
    pub(super) const fn server(self) -> usize {
        matches!(self, Self::Runtime) as usize
    }
}

/// Names a registered handler. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HandlerId(pub u64);

impl HandlerId {
    /// Whether it can only name a handler of [`HandlerKind::Program`].
    pub(crate) const fn is_programs(self) -> bool {
        self.0 >> 32 & 1 == 0
    }
}

/// The table of handlers for one [`Hub`]'s signals. A hub can have only one.
pub struct Handlers<'a, H> {
    hub: &'static Hub,
    table: Mutex<Table<'a, H>>,
    call_ended: Parker,
}

/// Bits of a server's work.
const HAS_DUE: u32 = 1;
const HAS_POLLED: u32 = 2;

type Guard<'s, 'a, H> = MutexGuard<'s, Table<'a, H>>;

impl<'a, H: Handler> Handlers<'a, H> {
    /// A table with room for `slots.len()` handlers. Slots are touched only as they are needed.
    pub const fn new(hub: &'static Hub, slots: &'a mut [MaybeUninit<HandlerSlot<H>>]) -> Self {
        Self { hub, table: Mutex::new(Table::new(slots)), call_ended: Parker::new() }
    }

    fn lock(&self) -> Guard<'_, 'a, H> {
        self.table.lock(self.hub.platform)
    }

    /// Unlocks, and wakes a server that has new work.
    fn unlock(&self, mut table: Guard<'_, 'a, H>) {
        let has_news = [0, 1].map(|server| {
            let work =
                table.due[server].len.min(1) * HAS_DUE + table.polled.len.min(1) * HAS_POLLED;
            let before = core::mem::replace(&mut table.work[server], work);
            if work != before {
                self.hub.ready.work[server].store(work, Relaxed);
            }
            work & !before != 0
        });
        drop(table);
        for server in (0..2).filter(|&server| has_news[server]) {
            self.hub.ready.wake(self.hub, server);
        }
    }

    /// Registers `handler`. If the condition holds already, it runs at the next poll.
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] if the signal has another hub, and [`Error::TooManyHandlers`] if
    /// every slot is in use.
    pub fn add(
        &self,
        signal: &'static Signal,
        condition: Condition,
        operand: i64,
        handler: H,
    ) -> Result<HandlerId> {
        self.add_as(HandlerKind::Program, signal.until(condition, operand), handler)
    }

    /// [`Handlers::add`] for a handler of any kind.
    pub(crate) fn add_as(
        &self,
        kind: HandlerKind,
        until: super::Until<'static>,
        handler: H,
    ) -> Result<HandlerId> {
        if !core::ptr::eq(until.signal.hub, self.hub) {
            return Err(Error::InvalidSignal);
        }
        // A refused handler is dropped after the guard, and so outside the lock like any other.
        let mut table = self.lock();
        let (link, generation) = table.allocate(until, kind).ok_or(Error::TooManyHandlers)?;
        if let Some(slot) = table.slot(link) {
            slot.handler = Some(handler);
        }
        table.arm(link, |_| true);
        self.unlock(table);
        Ok(HandlerId(u64::from(generation) << 32 | u64::from(link)))
    }

    /// Removes a handler, waiting for a running call to end, and drops it. From inside that very
    /// call it returns at once, and the handler is dropped when the call ends.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the handler has gone already.
    pub fn remove(&self, id: HandlerId) -> Result<()> {
        self.remove_within(id, Wait::FOREVER)
    }

    /// [`Handlers::remove`] with a limit on its wait.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the handler has gone already. [`Error::Timeout`] if a call
    /// outlasts `wait`; the handler then stays.
    pub fn remove_within(&self, id: HandlerId, wait: Wait) -> Result<()> {
        fn find<'t, H>(table: &'t mut Table<H>, id: HandlerId) -> Option<&'t mut HandlerSlot<H>> {
            let slot = table.slot(id.0 as Link)?;
            (slot.stage != Stage::Free && slot.generation == (id.0 >> 32) as u32).then_some(slot)
        }
        let mut table = self.lock();
        let server = find(&mut table, id).ok_or(Error::StaleHandle)?.kind.server();
        let is_own_call = table.pollers[server] == self.hub.platform.thread_id();
        if self.release_or_mark(table, id.0 as Link) || is_own_call {
            return Ok(());
        }
        let is_gone = || find(&mut self.lock(), id).is_none();
        self.call_ended.park_until(self.hub, wait, None, is_gone).or_else(|cause| {
            find(&mut self.lock(), id).map_or(Ok(()), |slot| {
                slot.removers -= 1;
                Err(cause)
            })
        })
    }

    /// Drops every handler: at once, or if it is running when its call ends.
    pub fn clear(&self) {
        let used = self.lock().used;
        (1..=used as Link).for_each(|link| _ = self.release_or_mark(self.lock(), link));
    }

    /// Returns false if the handler is running, and so has only been marked.
    fn release_or_mark(&self, mut table: Guard<'_, 'a, H>, link: Link) -> bool {
        if let Some(slot) = table.slot(link).filter(|slot| slot.stage == Stage::Running) {
            slot.removers = slot.removers.saturating_add(1);
            return false;
        }
        let handler = table.release(link);
        self.unlock(table);
        drop(handler);
        true
    }

    /// Gives each handler whose condition holds one turn. Returns whether any ran. It does nothing
    /// while another poll is under way.
    pub fn poll(&self) -> bool {
        self.poll_as(HandlerKind::Program, false)
    }

    /// [`Handlers::poll`] for the thread that calls this kind. With `may_nest`, a handler that is
    /// waiting can give the others their turns.
    pub(crate) fn poll_as(&self, kind: HandlerKind, may_nest: bool) -> bool {
        let (server, thread) = (kind.server(), self.hub.platform.thread_id());
        let mut table = self.lock();
        let outer = table.pollers[server];
        if outer != 0 && !(may_nest && outer == thread) {
            return false;
        }
        table.pollers[server] = thread;
        self.collect(&mut table);
        let mut has_run = false;
        // Handlers that come due meanwhile wait for the next poll, so that this one ends.
        for _ in 0..table.due[server].len {
            let link = table.due[server].first;
            let Some(slot) = table.take_due(link) else { break };
            let call = slot.until.test().and_then(|outcome| Some((outcome, slot.handler.take()?)));
            has_run |= call.is_some();
            match call {
                Some((outcome, handler)) => table = self.call(table, link, handler, outcome),
                None => _ = table.arm(link, |_| true),
            }
        }
        table.pollers[server] = outer;
        self.unlock(table);
        has_run
    }

    fn collect(&self, table: &mut Table<'a, H>) {
        for signal in self.hub.ready.take() {
            if core::mem::take(&mut table.is_unfenced) {
                // Pairs with writers that did not see the bit yet: their values are seen below.
                self.hub.platform.fence_all_threads();
            }
            table.collect(signal, |_| true);
        }
        if table.polled.len > 0 {
            let elapsed = self.hub.platform.now().saturating_sub(table.last_polled_ns);
            for _ in 0..(POLLED_EACH_TIME + elapsed / POLLED_NS).min(table.polled.len.into()) {
                table.collect_next_polled();
            }
            table.last_polled_ns = self.hub.platform.now();
        }
    }

    fn call<'s>(
        &'s self,
        table: Guard<'s, 'a, H>,
        link: Link,
        mut handler: H,
        outcome: Result<i64>,
    ) -> Guard<'s, 'a, H> {
        self.unlock(table);
        if handler.call(outcome) {
            let mut table = self.lock();
            if let Some(slot) = table.slot(link).filter(|slot| slot.removers == 0) {
                slot.handler = Some(handler);
                // A handler that stays after a failure is not told again until the next write.
                table.arm(link, if outcome.is_ok() { |_| true } else { |next| next.is_ok() });
                return table;
            }
        }
        // Still marked as running, so that `remove` returns only after the drop.
        drop(handler);
        let mut table = self.lock();
        table.release(link);
        self.call_ended.unpark(self.hub);
        table
    }

    /// Waits until [`Handlers::poll`] may have something to do, or until `stop`. Whoever makes
    /// `stop` true calls [`Handlers::interrupt`].
    ///
    /// # Errors
    /// [`Error::Timeout`] if `wait` ends first.
    pub fn wait(&self, wait: Wait, stop: impl FnMut() -> bool) -> Result<()> {
        self.wait_as(HandlerKind::Program, wait, stop)
    }

    /// [`Handlers::wait`] for the thread that calls this kind.
    pub(crate) fn wait_as(
        &self,
        kind: HandlerKind,
        wait: Wait,
        mut stop: impl FnMut() -> bool,
    ) -> Result<()> {
        let (list, work) = (&self.hub.ready, &self.hub.ready.work[kind.server()]);
        let polled = work.load(Relaxed) & HAS_POLLED;
        let nap = (polled != 0).then_some(POLL_NS);
        list.readers[kind.server()].park_until(self.hub, wait, nap, || {
            if polled != 0 {
                let mut table = self.lock();
                self.collect(&mut table);
                self.unlock(table);
            }
            list.expect() || work.load(Relaxed) != polled || stop()
        })
    }

    /// Whether handlers are due or polled, so that a poll may have work which no write announces.
    pub(crate) fn needs_polling(&self, kind: HandlerKind) -> bool {
        self.hub.ready.work[kind.server()].load(Relaxed) != 0
    }

    /// Makes [`Handlers::wait`] test its `stop`.
    pub fn interrupt(&self) {
        (0..2).for_each(|server| self.hub.ready.wake(self.hub, server));
    }
}
