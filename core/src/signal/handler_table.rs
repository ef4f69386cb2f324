//! The storage behind `Handlers`. Everything here runs under the table's lock.
//!
//! A handler that waits is in its signal's treap, ordered by condition and operand, so a write
//! visits only those that it satisfies. One that is due is in the queue of the thread that calls it.

use super::{FENCE, HANDLERS, HandlerKind, Signal, Until};
use crate::abi::Condition;
use crate::atomic::Ordering::Relaxed;
use crate::{Order, Result};
use core::mem::MaybeUninit;
use core::ops::RangeInclusive;

/// A slot's position plus one.
pub(super) type Link = u32;
const END: Link = 0;

/// A condition's number and an operand.
type Threshold = (u32, i64);
const EVERY_THRESHOLD: RangeInclusive<Threshold> = (0, i64::MIN)..=(u32::MAX, i64::MAX);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Free,
    Waiting,
    Due,
    Running,
}

/// Room for one handler. The caller of [`Handlers::new`](super::Handlers::new) supplies these.
pub struct HandlerSlot<H> {
    pub(super) generation: u32,
    pub(super) stage: Stage,
    pub(super) kind: HandlerKind,
    /// How many callers want a running handler removed.
    pub(super) removers: u32,
    /// Orders handlers with the same threshold, and gives the treap its priorities.
    serial: u32,
    /// Children in the treap, or neighbours in the queue. In a free slot `right` is the free list.
    left: Link,
    right: Link,
    /// The next in the list of slots that stand for a polled signal, while this is on it.
    next_polled: Option<Link>,
    pub(super) until: Until<'static>,
    /// Absent in a free slot, and while it runs.
    pub(super) handler: Option<H>,
}

impl<H> HandlerSlot<H> {
    fn key(&self) -> (Threshold, u32) {
        ((self.until.condition as u32, self.until.operand), self.serial)
    }

    fn priority(&self) -> u32 {
        let mixed = self.serial.wrapping_mul(0x9E37_79B9);
        (mixed ^ mixed >> 16).wrapping_mul(0x85EB_CA6B)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Fifo {
    pub first: Link,
    last: Link,
    pub len: u32,
}

impl Fifo {
    const EMPTY: Self = Self { first: END, last: END, len: 0 };
}

/// Which outcomes of a test make a handler due.
pub(super) type IsDue = fn(Result<i64>) -> bool;

pub(super) struct Table<'a, H> {
    slots: &'a mut [MaybeUninit<HandlerSlot<H>>],
    /// The slots below this are initialised.
    pub used: usize,
    free: Link,
    next_serial: u32,
    /// For each [server](HandlerKind::server): its due handlers, and the thread in its poll or 0.
    pub due: [Fifo; 2],
    pub pollers: [usize; 2],
    /// What the ready list's `work` holds.
    pub work: [u32; 2],
    pub polled: Fifo,
    pub last_polled_ns: u64,
    /// A signal has gained a watcher bit, which its writers may miss until a `fence_all_threads`.
    pub is_unfenced: bool,
}

impl<'a, H> Table<'a, H> {
    pub const fn new(slots: &'a mut [MaybeUninit<HandlerSlot<H>>]) -> Self {
        Self {
            slots,
            used: 0,
            free: END,
            next_serial: 0,
            due: [Fifo::EMPTY; 2],
            pollers: [0; 2],
            work: [0; 2],
            polled: Fifo::EMPTY,
            last_polled_ns: 0,
            // Writers may miss that the ready list has come into use.
            is_unfenced: true,
        }
    }

    pub fn slot(&mut self, link: Link) -> Option<&mut HandlerSlot<H>> {
        let slot = self.slots.get_mut(..self.used)?.get_mut((link as usize).wrapping_sub(1))?;
        // SAFETY: `allocate` has initialised every slot below `used`.
        Some(unsafe { slot.assume_init_mut() })
    }

    /// Takes a slot with no handler yet, for [`Table::arm`]. Returns its link and generation.
    pub fn allocate(&mut self, until: Until<'static>, kind: HandlerKind) -> Option<(Link, u32)> {
        let mut link = self.free;
        let (generation, next_polled) = if let Some(slot) = self.slot(link) {
            let (kept, next) = ((slot.generation, slot.next_polled), slot.right);
            self.free = next;
            kept
        } else {
            link = Link::try_from(self.used + 1).ok().filter(|_| self.used < self.slots.len())?;
            self.used += 1;
            // Tables start apart, so that one refuses another's ids.
            ((self.slots.as_ptr().addr() >> 6) as u32, None)
        };
        let generation = generation.wrapping_add(2) & !1 | u32::from(kind != HandlerKind::Program);
        self.next_serial = self.next_serial.wrapping_add(1);
        self.slots.get_mut(link as usize - 1)?.write(HandlerSlot {
            generation,
            stage: Stage::Running,
            kind,
            removers: 0,
            serial: self.next_serial,
            left: END,
            right: END,
            next_polled,
            until,
            handler: None,
        });
        Some((link, generation))
    }

    /// Makes a handler that is in no treap or queue due, if it is, and otherwise has it wait.
    pub fn arm(&mut self, link: Link, is_due: IsDue) -> Option<()> {
        let slot = self.slot(link)?;
        let (until, server, key) = (slot.until, slot.kind.server(), slot.key());
        // A write that this test misses has a look to come, since the lock orders this after
        // earlier looks.
        if until.test().is_some_and(is_due) {
            return self.make_due(link);
        }
        (slot.stage, slot.left, slot.right) = (Stage::Waiting, END, END);
        let signal = until.signal;
        let [before, after] = self.split(signal.links.handlers.load(Relaxed), &|it| it < key);
        let before = self.merge(before, link);
        let root = self.merge(before, after);
        self.set_root(signal, root);
        if signal.watchers.load(Relaxed) & HANDLERS[server] == 0 {
            // With `FENCE` still set, a writer has yet to clear it and will then see the bit. On a
            // symmetric hub, which never clears it, the writer's fence pairs with that of `enrol`.
            self.is_unfenced |= signal.watchers.fetch_or(HANDLERS[server], Relaxed) & FENCE == 0;
            signal.announce_watcher();
            signal.hub.ready.enrol(signal);
        }
        Some(())
    }

    /// Frees a slot, and returns its handler for the caller to drop outside the lock.
    pub fn release(&mut self, link: Link) -> Option<H> {
        let slot = self.slot(link).filter(|slot| slot.stage != Stage::Free)?;
        let (stage, signal, key) = (slot.stage, slot.until.signal, slot.key());
        let mut root = signal.links.handlers.load(Relaxed);
        if stage == Stage::Waiting {
            root = self.without(root, link, key);
            self.set_root(signal, root);
        } else if stage == Stage::Due {
            self.take_due(link);
        }
        if root == END {
            // Every write has listed the signal so far, and the next one will fence.
            let any = HANDLERS[0] | HANDLERS[1];
            let unwatch = |bits: u32| (bits & any != 0).then_some(bits & !any | FENCE);
            _ = signal.watchers.fetch_update(Relaxed, Relaxed, unwatch);
        }
        let free = core::mem::replace(&mut self.free, link);
        let slot = self.slot(link)?;
        (slot.stage, slot.right) = (Stage::Free, free);
        slot.handler.take()
    }

    /// Makes due the handlers of `signal` that its value or failure calls for.
    pub fn collect(&mut self, signal: &Signal, is_due: IsDue) {
        // A failure may end a wait for any threshold.
        let value = Some(signal.load(Order::Acquire)).filter(|_| !signal.has_abandoned_work());
        let root =
            self.extract(signal.links.handlers.load(Relaxed), EVERY_THRESHOLD, value, is_due);
        self.set_root(signal, root);
    }

    /// Looks at the polled signal that has gone longest without a look.
    pub fn collect_next_polled(&mut self) -> Option<()> {
        let slot = self.slot(self.polled.first)?;
        let signal = (slot.stage == Stage::Waiting).then_some(slot.until.signal);
        self.polled.first = slot.next_polled.take()?;
        self.polled.len -= 1;
        // A failure always notifies, and a handler that stays is told of it only once.
        self.collect(signal?, |outcome| outcome.is_ok());
        Some(())
    }

    /// Takes a due handler out of its queue.
    pub fn take_due(&mut self, link: Link) -> Option<&mut HandlerSlot<H>> {
        let slot = self.slot(link)?;
        slot.stage = Stage::Running;
        let (server, previous, next) = (slot.kind.server(), slot.left, slot.right);
        match self.slot(previous) {
            Some(slot) => slot.right = next,
            None => self.due[server].first = next,
        }
        match self.slot(next) {
            Some(slot) => slot.left = previous,
            None => self.due[server].last = previous,
        }
        self.due[server].len -= 1;
        self.slot(link)
    }

    fn make_due(&mut self, link: Link) -> Option<()> {
        let server = self.slot(link)?.kind.server();
        let last = core::mem::replace(&mut self.due[server].last, link);
        match self.slot(last) {
            Some(slot) => slot.right = link,
            None => self.due[server].first = link,
        }
        self.due[server].len += 1;
        let slot = self.slot(link)?;
        (slot.stage, slot.left, slot.right) = (Stage::Due, last, END);
        Some(())
    }

    /// The root stands for a polled signal in the polled list. Former roots drop out in their turn.
    fn set_root(&mut self, signal: &Signal, root: Link) {
        signal.links.handlers.store(root, Relaxed);
        match self.slot(root) {
            Some(slot) if signal.is_polled() && slot.next_polled.is_none() => {
                slot.next_polled = Some(END)
            }
            _ => return,
        }
        let Fifo { last, len, .. } = self.polled;
        match self.slot(last) {
            Some(slot) if len > 0 => slot.next_polled = Some(root),
            _ => self.polled.first = root,
        }
        (self.polled.last, self.polled.len) = (root, len + 1);
    }

    // The treap's functions return the new root. They recurse about twice the log of its size deep.

    /// Moves the due handlers out of a treap whose thresholds lie within `bounds`.
    fn extract(
        &mut self,
        root: Link,
        bounds: RangeInclusive<Threshold>,
        value: Option<i64>,
        is_due: IsDue,
    ) -> Link {
        let Some(slot) = self.slot(root) else { return END };
        let (until, threshold, left, right) = (slot.until, slot.key().0, slot.left, slot.right);
        let (low, high) = bounds.into_inner();
        let may_hold = |value: i64| match until.condition {
            Condition::Equal => (low.1..=high.1).contains(&value),
            condition => condition.holds(value, low.1) || condition.holds(value, high.1),
        };
        if low.0 == high.0 && !value.is_none_or(may_hold) {
            return root;
        }
        let left = self.extract(left, low..=threshold, value, is_due);
        let is_taken = until.test().is_some_and(is_due) && self.make_due(root).is_some();
        let right = self.extract(right, threshold..=high, value, is_due);
        if is_taken { self.merge(left, right) } else { self.adopt(root, left, right) }
    }

    fn without(&mut self, root: Link, link: Link, key: (Threshold, u32)) -> Link {
        let Some(slot) = self.slot(root) else { return END };
        let (mut left, mut right, here) = (slot.left, slot.right, slot.key());
        if root == link {
            return self.merge(left, right);
        }
        // Keys are equal only after the serial numbers have wrapped.
        if key <= here {
            left = self.without(left, link, key);
        }
        if key >= here {
            right = self.without(right, link, key);
        }
        self.adopt(root, left, right)
    }

    fn split(&mut self, root: Link, is_before: &dyn Fn((Threshold, u32)) -> bool) -> [Link; 2] {
        let Some(slot) = self.slot(root) else { return [END; 2] };
        let (left, right) = (slot.left, slot.right);
        if is_before(slot.key()) {
            let [before, after] = self.split(right, is_before);
            [self.adopt(root, left, before), after]
        } else {
            let [before, after] = self.split(left, is_before);
            [before, self.adopt(root, after, right)]
        }
    }

    fn merge(&mut self, before: Link, after: Link) -> Link {
        let mut node = |link: Link| self.slot(link).map(|it| (it.priority(), it.left, it.right));
        match (node(before), node(after)) {
            (Some((priority, left, right)), Some((other, ..))) if priority > other => {
                let right = self.merge(right, after);
                self.adopt(before, left, right)
            }
            (Some(_), Some((_, left, right))) => {
                let left = self.merge(before, left);
                self.adopt(after, left, right)
            }
            _ => before.max(after),
        }
    }

    fn adopt(&mut self, root: Link, left: Link, right: Link) -> Link {
        if let Some(slot) = self.slot(root) {
            (slot.left, slot.right) = (left, right);
        }
        root
    }
}
