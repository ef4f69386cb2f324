//! The dispatch table, through which several workers run one dispatch.
//!
//! A dispatch is cut into *shares*, one for each worker. A worker gets the same share of every
//! grid of that size, so its data stays in its cache, and it claims and reports on cache lines of
//! its own. A worker that has run out steals what is left of the other shares.
//!
//! Nothing is reset between the dispatches of a slot. A share's count of claims carries the
//! dispatch's epoch, and the counts of finished units only ever grow.
//!
//! The launcher holds a [`Lease`] and watches those counts. If it has other things to do, it
//! detaches the dispatch, and the worker that finishes last gets the lease instead.

use crate::abi::KernelObject;
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*, fence, note_read, note_write};
use crate::host::CacheLine;
use crate::runtime::storage::{Array, Size, Storage, Zeroable};
use crate::{Error, Result};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Range;

/// No dispatch has epoch 0.
const FIRST_EPOCH: u32 = 1;

/// In [`Slot::outcome`], above an error's code: some unit asked to be run again.
const AGAIN: u32 = 1 << 8;

/// Names one dispatch: its slot in the upper half, and its epoch in the lower. Never 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Ticket(pub u64);

/// The atomics may be read without a claim. They belong to an epoch if `shape` still shows it.
#[repr(C)]
struct Slot<T> {
    /// The epoch of a dispatch that its launcher has left to the last worker, or 0.
    detached: AtomicU32,
    /// What the `finished` counts add up to once the dispatch is complete.
    target: AtomicU32,
    /// The epoch in the upper half, and the number of units in the lower.
    shape: AtomicU64,
    kernel: AtomicU64,
    queue: AtomicU32,
    /// How many of the dispatch's workgroups are in a wait.
    waiting: AtomicU32,
    outcome: AtomicU32,
    record: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: zero is a slot whose record is uninitialised.
unsafe impl<T> Zeroable for Slot<T> {}
// SAFETY: the record is written under a lease while nothing is claimable, and only read otherwise.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

#[repr(C)]
struct Share {
    /// An epoch in the upper half, and how many units it has had claimed in the lower.
    claimed: CacheLine<AtomicU64>,
    /// How many units the share's workers have finished, of any share and any epoch.
    finished: CacheLine<AtomicU32>,
}

// SAFETY: both fields are integers.
unsafe impl Zeroable for Share {}

pub(super) struct DispatchTable<T: 'static> {
    slots: Array<CacheLine<Slot<T>>>,
    /// 1 for each slot that is in use. Only launchers touch these, so a lease is seldom a miss.
    in_use: Array<CacheLine<AtomicU32>>,
    /// `width` for each slot.
    shares: Array<Share>,
    width: u32,
    /// Every slot ever used is below this.
    reach: AtomicU32,
}

/// A dispatch that was in the table a moment ago.
pub(super) struct Entry<'a, T> {
    slot: &'a Slot<T>,
    in_use: &'a AtomicU32,
    shares: &'a [Share],
    pub index: u32,
    epoch: u32,
    pub units: u32,
}

/// The sole right to fill a slot, or to complete its dispatch.
pub(super) struct Lease<'a, T>(Entry<'a, T>);

/// Units that a worker has claimed and not yet reported. They keep the dispatch in its slot.
pub(super) struct Claim<'a, T> {
    entry: Entry<'a, T>,
    count: u32,
}

impl<T> DispatchTable<T> {
    pub fn size(slots: u32, width: u32) -> Size {
        let slots = slots as usize;
        Size::array::<CacheLine<Slot<T>>>(slots)
            + Size::array::<CacheLine<AtomicU32>>(slots)
            + Size::array::<Share>(slots * width as usize)
    }

    pub fn new(storage: &mut Storage, slots: u32, width: u32) -> Result<Self> {
        let shares = storage.zeroed(slots as usize * width as usize)?;
        let in_use = storage.zeroed(slots as usize)?;
        Ok(Self {
            slots: storage.zeroed(slots as usize)?,
            in_use,
            shares,
            width,
            reach: AtomicU32::new(0),
        })
    }

    pub fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    #[inline]
    fn at(&self, index: u32) -> Option<Entry<'_, T>> {
        let (slot, in_use) = (self.slots.get(index as usize)?, self.in_use.get(index as usize)?);
        let shares =
            self.shares.get((index * self.width) as usize..)?.get(..self.width as usize)?;
        // Acquire: pairs with `restart`.
        let shape = slot.shape.load(Acquire);
        Some(Entry {
            slot,
            in_use,
            shares,
            index,
            epoch: (shape >> 32) as u32,
            units: shape as u32,
        })
    }

    /// The dispatch that `ticket` names, unless its slot has moved on.
    #[inline]
    pub fn find(&self, ticket: Ticket) -> Option<Entry<'_, T>> {
        self.at((ticket.0 >> 32) as u32).filter(|entry| entry.epoch == ticket.0 as u32)
    }

    /// The dispatches of one queue, starting at the slot that `seed` picks.
    pub fn of_queue(&self, queue: u32, seed: u32) -> impl Iterator<Item = Entry<'_, T>> {
        let reach = self.reach.load(Relaxed);
        let start = seed.checked_rem(reach).unwrap_or(0);
        (start..reach).chain(0..start).filter_map(|index| self.at(index)).filter(move |entry| {
            entry.in_use.load(Relaxed) != 0 && entry.slot.queue.load(Relaxed) == queue
        })
    }

    /// Takes a free slot, trying `preferred` first.
    #[inline]
    pub fn lease(&self, preferred: u32) -> Option<Lease<'_, T>> {
        let index = (preferred..self.capacity()).chain(0..preferred).find(|&index| {
            self.in_use.get(index as usize).is_some_and(|in_use| {
                // Acquire: pairs with `release`.
                in_use.load(Relaxed) == 0 && in_use.swap(1, Acquire) == 0
            })
        })?;
        let extend = |reach: u32| (reach <= index).then_some(index + 1);
        let _ = self.reach.fetch_update(Relaxed, Relaxed, extend);
        self.at(index).map(Lease)
    }

    /// Counts a workgroup of the dispatch in slot `index` into or out of a wait.
    pub fn set_waiting(&self, index: u32, is_waiting: bool) {
        if let Some(slot) = self.slots.get(index as usize) {
            slot.waiting.fetch_add(if is_waiting { 1 } else { u32::MAX }, Relaxed);
        }
    }
}

impl<T> Clone for Entry<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Entry<'_, T> {}

impl<'a, T> Entry<'a, T> {
    pub fn ticket(&self) -> Ticket {
        Ticket(u64::from(self.index) << 32 | u64::from(self.epoch))
    }

    /// The dispatch's kernel. It is exact if a later claim succeeds.
    pub fn kernel(&self) -> KernelObject {
        KernelObject(self.slot.kernel.load(Relaxed))
    }

    pub fn has_waiting_workgroup(&self) -> bool {
        self.slot.waiting.load(Relaxed) != 0
    }

    /// How many shares the dispatch is cut into. None is empty.
    #[inline]
    pub fn share_count(&self) -> u32 {
        self.units.min(self.shares.len() as u32)
    }

    /// The units of share `number`.
    #[inline]
    pub fn share(&self, number: u32) -> Range<u32> {
        let count = self.share_count().max(1);
        let (each, longer) = (self.units / count, self.units % count);
        let start = number * each + number.min(longer);
        start..start + each + u32::from(number < longer)
    }

    /// A claim of no units yet.
    pub fn begin_claim(self) -> Claim<'a, T> {
        Claim { entry: self, count: 0 }
    }

    #[inline]
    fn is_complete(&self) -> bool {
        // Acquire: pairs with `report`, so the workers' results come before the completion.
        let counts = self.shares.iter().map(|share| share.finished.load(Acquire));
        counts.fold(0, u32::wrapping_add) == self.slot.target.load(Relaxed)
    }

    /// The lease of a detached dispatch that is complete. Only one caller gets it.
    fn take_over(self) -> Option<Lease<'a, T>> {
        // Pairs with itself: of the launcher that detaches and the workers that report, the last
        // sees what all the others did.
        fence(SeqCst);
        let detached = &self.slot.detached;
        // Acquire: pairs with `detach`.
        let is_mine = detached.load(Acquire) == self.epoch
            && self.is_complete()
            && detached.compare_exchange(self.epoch, 0, Relaxed, Relaxed).is_ok();
        is_mine.then_some(Lease(self))
    }
}

impl<'a, T> Claim<'a, T> {
    /// Claims up to `most` more units of share `number`, which is `units`. Returns them with the
    /// dispatch's record.
    #[inline]
    pub fn take(&mut self, number: u32, units: &Range<u32>, most: u32) -> Option<(Range<u32>, &T)> {
        let Entry { slot, shares, epoch, .. } = self.entry;
        let word = &shares.get(number as usize)?.claimed;
        // Acquire: a later epoch here brings the later `shape` with it.
        let mut seen = word.load(Acquire);
        loop {
            let taken = match (seen >> 32) as u32 == epoch {
                true => seen as u32,
                false if (slot.shape.load(Relaxed) >> 32) as u32 == epoch => 0,
                false => return None,
            };
            let start = units.start + taken;
            let count = most.min(units.end - start);
            if count == 0 {
                return None;
            }
            let claimed = u64::from(epoch) << 32 | u64::from(taken + count);
            // AcqRel: as the load above, and its other half.
            match word.compare_exchange(seen, claimed, AcqRel, Acquire) {
                Ok(_) => self.count += count,
                Err(newer) => {
                    seen = newer;
                    continue;
                }
            }
            note_read(slot.record.get());
            // SAFETY: the units are not reported before `self` is given up, so the dispatch stays
            // in its slot. `at` acquired the record with the epoch.
            return Some((start..start + count, unsafe { (*slot.record.get()).assume_init_ref() }));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Gives up every unit that nobody has claimed. The first cause stays.
    #[cold]
    pub fn fail(&mut self, cause: Error) {
        for number in 0..self.entry.share_count() {
            self.take(number, &self.entry.share(number), u32::MAX);
        }
        if !self.is_empty() {
            let record = |old: u32| (old & !AGAIN == 0).then_some(u32::from(cause.code()));
            let _ = self.entry.slot.outcome.fetch_update(Relaxed, Relaxed, record);
        }
    }

    /// Asks for another round of the whole dispatch, after this one.
    pub fn ask_again(&self) {
        self.entry.slot.outcome.fetch_or(AGAIN, Relaxed);
    }

    /// Reports the units as over. Returns the lease if that completes a detached dispatch.
    #[inline]
    pub fn report(self, own_share: u32) -> Option<Lease<'a, T>> {
        let share = self.entry.shares.get(own_share as usize).filter(|_| self.count > 0)?;
        // Release: pairs with `is_complete`.
        share.finished.fetch_add(self.count, Release);
        self.entry.take_over()
    }
}

impl<'a, T: Copy> Lease<'a, T> {
    #[inline]
    pub fn entry(&self) -> Entry<'a, T> {
        self.0
    }

    /// Makes a dispatch of at least one unit claimable.
    #[inline]
    pub fn publish(&mut self, record: T, queue: u32, kernel: KernelObject, units: u32) {
        let slot = self.0.slot;
        note_write(slot.record.get());
        // SAFETY: the slot's last dispatch is complete, so no claim refers to the record.
        unsafe { slot.record.get().write(MaybeUninit::new(record)) };
        slot.kernel.store(kernel.0, Relaxed);
        slot.queue.store(queue, Relaxed);
        self.0.units = units;
        self.restart();
    }

    /// Makes every unit of a complete dispatch claimable again.
    #[inline]
    pub fn restart(&mut self) {
        let Entry { slot, shares, epoch, units, .. } = &mut self.0;
        *epoch = epoch.wrapping_add(1).max(FIRST_EPOCH);
        if *epoch == FIRST_EPOCH {
            // The epochs have come round, or are new. Late claims must fail before old counts go.
            slot.shape.store(0, Relaxed);
            // Release: pairs with the load in `take`.
            shares.iter().for_each(|share| share.claimed.store(0, Release));
        }
        slot.outcome.store(0, Relaxed);
        slot.target.store(slot.target.load(Relaxed).wrapping_add(*units), Relaxed);
        // Release: pairs with `at`.
        slot.shape.store(u64::from(*epoch) << 32 | u64::from(*units), Release);
    }

    #[inline]
    pub fn is_complete(&self) -> bool {
        self.0.is_complete()
    }

    /// Leaves the completion to the last worker. Gives the lease back if that has been already.
    pub fn detach(self) -> Option<Self> {
        // Release: pairs with `take_over`.
        self.0.slot.detached.store(self.0.epoch, Release);
        self.0.take_over()
    }

    /// For a complete dispatch: its failure, or else whether it asked for another round.
    #[inline]
    pub fn outcome(&self) -> Result<bool> {
        let outcome = self.0.slot.outcome.load(Relaxed);
        Error::from_code(outcome as u8).map_or(Ok(outcome & AGAIN != 0), Err)
    }

    /// The record, once one has been published.
    #[inline]
    pub fn record(&self) -> Option<&T> {
        note_read(self.0.slot.record.get());
        // SAFETY: a slot with units has a record, and only this lease can write it.
        (self.0.units > 0).then(|| unsafe { (*self.0.slot.record.get()).assume_init_ref() })
    }

    #[inline]
    pub fn release(self) {
        // Release: pairs with `lease`.
        self.0.in_use.store(0, Release);
    }
}
