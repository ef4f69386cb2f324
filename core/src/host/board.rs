//! Where one queue's running dispatches are shared out among workers.
//!
//! A job is some number of parts. Workers claim parts by counting `unclaimed` down, and read the
//! job only after a claim has succeeded; so a late claim that lands on the slot's next job is
//! simply a claim on that job. They report by counting `unfinished` down. At zero the poster may
//! use the slot again.

use crate::Error;
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*, note_read, note_write};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Range;

/// Who wraps a job up once its parts are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The worker that finishes last, at once.
    ByLastWorker,
    /// The poster, when it next reaps. That saves moving cache lines to another core and back.
    ByPoster,
}

#[repr(C, align(128))]
struct Slot<J> {
    unclaimed: AtomicU64,
    /// One more than the parts left under [`Finish::ByLastWorker`], until that worker is done.
    unfinished: AtomicU64,
    failure: AtomicU32,
    posting: UnsafeCell<MaybeUninit<Posting<J>>>,
}

#[repr(C)]
struct Posting<J> {
    parts: u64,
    finish: Finish,
    job: J,
}

/// Up to `N` jobs, at most 64. Zeroed memory is a valid empty board.
#[repr(C)]
pub struct Board<J, const N: usize> {
    /// Every slot in use is below this. It seldom changes, so workers keep it cached.
    reach: AtomicU32,
    slots: [Slot<J>; N],
}

// SAFETY: a posting is written only while its slot is vacant, and read only under a claim or by
// the poster, as the counters ensure.
unsafe impl<J: Send + Sync, const N: usize> Sync for Board<J, N> {}

/// Some parts of a job, which one worker must run and then [finish](Claim::finish).
pub struct Claim<'a, J> {
    slot: &'a Slot<J>,
    parts: Range<u64>,
}

impl<J: Copy, const N: usize> Default for Board<J, N> {
    fn default() -> Self {
        // SAFETY: zero is valid for atomics and for `MaybeUninit`.
        unsafe { core::mem::zeroed() }
    }
}

impl<J: Copy, const N: usize> Board<J, N> {
    /// Whether `posted` leaves no slot for another job.
    pub fn is_full(posted: u64) -> bool {
        posted.trailing_ones() as usize >= N
    }

    /// Posts a job of at least one part, and claims the first `keep` parts for the caller, if any.
    ///
    /// # Safety
    /// `posted` is this board's one record of the slots in use: it starts at 0, and only `post`
    /// and `reap` change it. The board is not full, and `0 < parts < u64::MAX`.
    #[inline]
    pub unsafe fn post(
        &self,
        posted: &mut u64,
        job: J,
        parts: u64,
        keep: u64,
        finish: Finish,
    ) -> Option<Claim<'_, J>> {
        const { assert!(N <= u64::BITS as usize, "`posted` has a bit for each slot") };
        let place = posted.trailing_ones();
        let slot = self.slots.get(place as usize)?;
        *posted |= 1 << place;
        note_write(slot.posting.get());
        // SAFETY: the slot is vacant, so there is no claim on it.
        unsafe { slot.posting.get().write(MaybeUninit::new(Posting { parts, finish, job })) };
        slot.failure.store(0, Relaxed);
        slot.unfinished
            .store(parts.saturating_add(u64::from(finish == Finish::ByLastWorker)), Relaxed);
        if keep < parts {
            if self.reach.load(Relaxed) <= place {
                self.reach.store(place + 1, Relaxed);
            }
            // Release: pairs with `claim`.
            slot.unclaimed.store(parts - keep, Release);
        }
        (keep > 0).then(|| Claim { slot, parts: 0..keep.min(parts) })
    }

    /// Vacates the slots of finished jobs, calling `wrap_up` for those left to the poster.
    ///
    /// # Safety
    /// As for [`Board::post`], full or not.
    #[inline]
    pub unsafe fn reap(&self, posted: &mut u64, mut wrap_up: impl FnMut(&J, Option<Error>)) {
        let mut rest = *posted;
        while let Some(slot) = self.slots.get(rest.trailing_zeros() as usize).filter(|_| rest != 0)
        {
            // Acquire: pairs with `finish`.
            if slot.unfinished.load(Acquire) == 0 {
                // SAFETY: the slot is posted, and only the caller could post it again.
                let posting = unsafe { slot.posting() };
                if posting.finish == Finish::ByPoster {
                    wrap_up(&posting.job, slot.failure());
                }
                *posted &= !(1 << rest.trailing_zeros());
            }
            rest &= rest - 1;
        }
    }

    /// Claims a `share`-th of what is left of some job, one part at least. The search starts at
    /// slot `first`.
    #[inline]
    pub fn claim(&self, first: u32, share: u64) -> Option<Claim<'_, J>> {
        let slots = self
            .slots
            .get(..self.reach.load(Relaxed) as usize)
            .filter(|slots| !slots.is_empty())?;
        let first = if first == 0 { 0 } else { (first as usize).checked_rem(slots.len())? };
        let (before, after) = slots.split_at_checked(first)?;
        after.iter().chain(before).find_map(|slot| {
            let take = |left: u64| if left > share { left / share.max(1) } else { 1 };
            // Acquire: pairs with `post`.
            let left = slot
                .unclaimed
                .fetch_update(Acquire, Relaxed, |left| left.checked_sub(take(left)))
                .ok()?;
            // SAFETY: the parts just claimed are unfinished, so the slot stays posted.
            let start = unsafe { slot.posting() }.parts - left;
            Some(Claim { slot, parts: start..start + take(left) })
        })
    }

    /// Whether some part seems to be unclaimed.
    pub fn has_unclaimed(&self) -> bool {
        self.slots
            .iter()
            .take(self.reach.load(Relaxed) as usize)
            .any(|slot| slot.unclaimed.load(Relaxed) != 0)
    }
}

impl<J> Slot<J> {
    /// # Safety
    /// The slot is posted, and stays so while the reference is used.
    #[inline]
    unsafe fn posting(&self) -> &Posting<J> {
        note_read(self.posting.get());
        // SAFETY: the caller's promise.
        unsafe { (*self.posting.get()).assume_init_ref() }
    }

    #[inline]
    fn failure(&self) -> Option<Error> {
        Error::from_code(self.failure.load(Relaxed) as u8)
    }
}

impl<J> Claim<'_, J> {
    /// The job.
    #[inline]
    pub fn job(&self) -> &J {
        // SAFETY: this claim is unfinished, so the slot stays posted.
        &unsafe { self.slot.posting() }.job
    }

    /// The claimed parts.
    #[inline]
    pub fn parts(&self) -> Range<u64> {
        self.parts.clone()
    }

    /// Reports the parts as over, with the reason if some did not run. Calls `wrap_up` if this
    /// ends a job that is [`Finish::ByLastWorker`].
    #[inline(always)]
    pub fn finish(self, failure: Option<Error>, wrap_up: impl FnOnce(&J, Option<Error>)) {
        if let Some(cause) = failure {
            let _ =
                self.slot.failure.compare_exchange(0, u32::from(cause.code()), Relaxed, Relaxed);
        }
        // SAFETY: this claim is still unfinished.
        let (parts, finish) = unsafe { (self.slot.posting().parts, self.slot.posting().finish) };
        let count = self.parts.end - self.parts.start;
        let by_me = finish == Finish::ByLastWorker;
        // AcqRel: every worker's results come before the wrap-up. A sole worker needs no count.
        let alone = by_me && count == parts;
        let left = if alone { 1 } else { self.slot.unfinished.fetch_sub(count, AcqRel) - count };
        if by_me && left == 1 {
            // SAFETY: `unfinished` is not 0 until the store below.
            wrap_up(&unsafe { self.slot.posting() }.job, self.slot.failure());
            // Release: pairs with `reap`.
            self.slot.unfinished.store(0, Release);
        }
    }
}
