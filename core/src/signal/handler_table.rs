//! The storage behind `Handlers`: slots, each signal's circle of handlers, and the polled list.
//! Everything here runs under the table's lock.

use super::{HANDLERS, Until};
use crate::atomic::Ordering::Relaxed;
use core::mem::MaybeUninit;

/// A slot's position plus one.
pub(super) type Link = u32;
pub(super) const END: Link = 0;

/// Room for one handler. The caller of [`Handlers::new`](super::Handlers::new) supplies these.
pub struct HandlerSlot<H> {
    pub(super) generation: u32,
    /// The signal's handlers form a circle. In a free slot, `next` is the free list.
    previous: Link,
    pub(super) next: Link,
    /// The next in the list of handlers whose signal is polled, while this is on it.
    next_polled: Option<Link>,
    /// Absent in a free slot.
    pub(super) until: Option<Until<'static>>,
    /// Absent in a free slot, and while it runs.
    pub(super) handler: Option<H>,
}

pub(super) struct Table<'a, H> {
    slots: &'a mut [MaybeUninit<HandlerSlot<H>>],
    /// The slots below this are initialised.
    used: usize,
    free: Link,
    polled: Link,
    /// The slot being called, and whether it has been removed meanwhile.
    pub running: Link,
    pub running_removed: bool,
    /// The thread inside `poll`, or 0.
    pub poller: usize,
    /// A signal got its first handler since the last `fence_all_threads`.
    pub unfenced: bool,
}

impl<'a, H> Table<'a, H> {
    pub const fn new(slots: &'a mut [MaybeUninit<HandlerSlot<H>>]) -> Self {
        Self {
            slots,
            used: 0,
            free: END,
            polled: END,
            running: END,
            running_removed: false,
            poller: 0,
            unfenced: false,
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn slot(&mut self, link: Link) -> Option<&mut HandlerSlot<H>> {
        let slot = self.slots.get_mut(..self.used)?.get_mut((link as usize).wrapping_sub(1))?;
        // SAFETY: `allocate` has initialised every slot below `used`.
        Some(unsafe { slot.assume_init_mut() })
    }

    fn allocate(&mut self) -> Option<Link> {
        let link = self.free;
        if let Some(slot) = self.slot(link) {
            self.free = slot.next;
            return Some(link);
        }
        let link = Link::try_from(self.used + 1).ok()?;
        let fresh = HandlerSlot {
            // Tables start apart, so that one refuses another's ids.
            generation: (self.slots.as_ptr().addr() >> 6) as u32,
            previous: END,
            next: END,
            next_polled: None,
            until: None,
            handler: None,
        };
        self.slots.get_mut(self.used)?.write(fresh);
        self.used += 1;
        Some(link)
    }

    /// Adds a handler after the signal's others. Returns its link and generation, whose lowest bit
    /// is `is_internal`.
    pub fn insert(
        &mut self,
        until: Until<'static>,
        handler: H,
        is_internal: bool,
    ) -> Result<(Link, u32), H> {
        let Some(link) = self.allocate() else {
            return Err(handler);
        };
        let first = until.signal.links.first_handler.load(Relaxed);
        if let Some(last) = self.slot(first).map(|slot| slot.previous) {
            self.join(last, link);
            self.join(link, first);
        } else {
            self.join(link, link);
            until.signal.links.first_handler.store(link, Relaxed);
            until.signal.watchers.fetch_or(HANDLERS, Relaxed);
            until.signal.announce_watcher();
            self.unfenced = true;
        }
        let Some(slot) = self.slot(link) else {
            return Err(handler);
        };
        (slot.until, slot.handler) = (Some(until), Some(handler));
        slot.generation = slot.generation & !1 | u32::from(is_internal);
        Ok((link, slot.generation))
    }

    /// Frees a slot, and returns its handler for the caller to drop outside the lock.
    pub fn release(&mut self, link: Link) -> Option<H> {
        let free = self.free;
        let slot = self.slot(link)?;
        let signal = slot.until.take()?.signal;
        let (previous, next, handler) = (slot.previous, slot.next, slot.handler.take());
        slot.generation = slot.generation.wrapping_add(2);
        slot.next = free;
        self.free = link;
        if next == link {
            signal.links.first_handler.store(END, Relaxed);
            signal.watchers.fetch_and(!HANDLERS, Relaxed);
        } else {
            self.join(previous, next);
            if signal.links.first_handler.load(Relaxed) == link {
                signal.links.first_handler.store(next, Relaxed);
            }
        }
        handler
    }

    fn join(&mut self, previous: Link, next: Link) {
        if let Some(slot) = self.slot(previous) {
            slot.next = next;
        }
        if let Some(slot) = self.slot(next) {
            slot.previous = previous;
        }
    }

    pub fn has_polled(&self) -> bool {
        self.polled != END
    }

    /// Remembers that this handler's signal can change without notice.
    pub fn note_polled(&mut self, link: Link) {
        let polled = self.polled;
        if let Some(slot) = self.slot(link).filter(|slot| slot.next_polled.is_none()) {
            slot.next_polled = Some(polled);
            self.polled = link;
        }
    }

    /// Whether the condition of a handler on a polled signal holds.
    pub fn has_polled_work(&mut self) -> bool {
        let mut link = self.polled;
        while let Some(slot) = self.slot(link) {
            if matches!(slot.until.and_then(|until| until.test()), Some(Ok(_))) {
                return true;
            }
            link = slot.next_polled.unwrap_or(END);
        }
        false
    }

    /// Moves the polled list to the ready list. Signals that are still polled come back.
    pub fn list_polled_signals(&mut self) {
        let mut link = core::mem::replace(&mut self.polled, END);
        while let Some(slot) = self.slot(link) {
            if let Some(until) = slot.until {
                until.signal.hub.ready.push(until.signal);
            }
            link = slot.next_polled.take().unwrap_or(END);
        }
    }
}
