//! What the scheduler keeps for each queue. Zeroed memory is a place with no queue, and a place
//! outlives its queues, so a worker that comes late finds it vacant.

use super::table::Ticket;
use crate::abi::{Header, KernelObject, SignalHandle};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*, note_write};
use crate::host::CacheLine;
use crate::runtime::storage::Zeroable;
use crate::{Agent, Processor, Queue, Rules, Signals, Step};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// Values of the consumer's lock.
const VACANT: u32 = 0;
const UNLOCKED: u32 = 1;
const LOCKED: u32 = 2;

/// The owner of a queue that any worker may poll. Other owners are a worker's number plus one.
pub(super) const NOBODY: u32 = 0;
/// About how many fences on a doorbell cost as much as one on all threads.
pub(super) const FENCED_POLLS: u32 = 256;

bitflags::bitflags! {
    /// How a queue differs from the usual.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Traits: u32 {
        /// Only the workers in its CU mask run its kernels.
        const MASKED = 1;
        /// A hook runs its dispatches, in rounds.
        const HOOKED = 1 << 1;
        /// Its running dispatches are to stop at the next workgroup.
        const HALTED = 1 << 2;
        /// The queue has gone. Searches read this, since the lock would be a miss for its owner.
        const REMOVED = 1 << 3;
    }
}

#[repr(C)]
pub struct CpuQueue {
    pub(super) shared: CacheLine<Shared>,
    /// The [`Ticket`] of the newest dispatch while it may have unclaimed workgroups, or 0.
    listed: CacheLine<AtomicU64>,
    pub(super) steal_check: CacheLine<StealCheck>,
    /// Guards the consumer, apart from it so that workers which want it do not slow its holder.
    lock: CacheLine<AtomicU32>,
    pub(super) owned: CacheLine<Owned>,
    /// Counts the dispatches that have completed.
    retired: CacheLine<AtomicU32>,
}

// SAFETY: the consumer may be uninitialised, and the other fields are integers.
unsafe impl Zeroable for CpuQueue {}

/// What every worker reads at each visit.
pub(super) struct Shared {
    /// How many of the queue's dispatches can be found only by searching the dispatch table.
    pub unlisted: AtomicU32,
    /// The worker that polls the ring, which keeps the consumer's state in one cache.
    pub owner: AtomicU32,
    pub priority: AtomicU32,
    pub traits: AtomicU32,
}

/// What workers other than the owner last saw of the queue.
pub(super) struct StealCheck {
    pub time: AtomicU64,
    pub visits: AtomicU32,
    /// For the executor: the packet that one of the queue's kernels waits for.
    awaited: AtomicU64,
    /// For the executor: how many of its kernels wait for a signal of the program's.
    program_waits: AtomicU32,
}

/// What the owner works on.
#[repr(C)]
pub(super) struct Owned {
    /// Counts the owner's polls and all launches. While it moves, nobody takes the queue over.
    pub visits: AtomicU32,
    /// Counts the polls that got somewhere.
    pub progress: AtomicU32,
    /// How many dispatches in a row were too short to be worth sharing the ring for.
    pub short_streak: AtomicU32,
    /// Counts the dispatches that have left the ring.
    launched: AtomicU32,
    consumer: UnsafeCell<MaybeUninit<Consumer>>,
}

// SAFETY: only the holder of the lock reaches the consumer, whose queue is `Sync`.
unsafe impl Sync for Owned {}
// SAFETY: the consumer belongs to no thread.
unsafe impl Send for Owned {}

/// The reading end of a queue.
pub(super) struct Consumer {
    /// Its lifetime, and the processor's, is erased: [`CpuQueue::occupy`] says what keeps them.
    queue: NonNull<Queue<'static>>,
    processor: Processor<'static>,
    /// The kernel that runs every dispatch in place of the packet's own.
    pub hook: Option<KernelObject>,
    /// Polls left before the queue counts as busy, and its doorbell stops fencing. At 0, parking
    /// the queue takes a fence on all threads.
    pub fenced_polls: u32,
    /// What the executor knows the queue by.
    pub entry: NonNull<()>,
}

/// Holds a queue's consumer. It is never held across a kernel.
pub(super) struct ConsumerGuard<'a>(&'a CpuQueue);

impl CpuQueue {
    /// # Safety
    /// The place is vacant and the caller's. The queue has no other consumer, and lives until
    /// [`ConsumerGuard::vacate`].
    pub(super) unsafe fn occupy(
        &self,
        queue: &Queue<'_>,
        rules: Rules,
        hook: Option<KernelObject>,
        entry: NonNull<()>,
    ) {
        let queue: NonNull<Queue<'static>> = NonNull::from(queue).cast();
        note_write(self.owned.consumer.get());
        // SAFETY: the caller hands over the ring, and nobody reads the consumer of a vacant place.
        unsafe {
            let processor = Processor::new(crate::Consumer::new(queue.as_ref().ring()), rules);
            let consumer = Consumer { queue, processor, hook, fenced_polls: FENCED_POLLS, entry };
            self.owned.consumer.get().write(MaybeUninit::new(consumer));
        }
        self.owned.short_streak.store(0, Relaxed);
        // Release: pairs with `try_lock`.
        self.lock.store(UNLOCKED, Release);
    }

    #[inline]
    pub(super) fn try_lock(&self) -> Option<ConsumerGuard<'_>> {
        // Acquire: pairs with `occupy` and the guard's drop.
        let locked = self.lock.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed);
        locked.ok()?;
        note_write(self.owned.consumer.get());
        Some(ConsumerGuard(self))
    }

    pub(super) fn is_vacant(&self) -> bool {
        self.lock.load(Relaxed) == VACANT
    }

    #[inline]
    pub fn traits(&self) -> Traits {
        // Acquire: pairs with `set_trait`.
        Traits::from_bits_retain(self.shared.traits.load(Acquire))
    }

    pub fn set_trait(&self, which: Traits, on: bool) {
        // Release: a CU mask is written before it applies.
        match on {
            true => self.shared.traits.fetch_or(which.bits(), Release),
            false => self.shared.traits.fetch_and(!which.bits(), Relaxed),
        };
    }

    #[inline]
    pub fn priority(&self) -> u32 {
        self.shared.priority.load(Relaxed)
    }

    pub fn program_waits(&self) -> &AtomicU32 {
        &self.steal_check.program_waits
    }

    pub fn awaited(&self) -> &AtomicU64 {
        &self.steal_check.awaited
    }

    pub(super) fn is_removed(&self) -> bool {
        self.traits().contains(Traits::REMOVED)
    }

    #[inline]
    pub(super) fn owner(&self) -> u32 {
        self.shared.owner.load(Relaxed)
    }

    /// Every worker reads this line, so only a change is stored.
    #[inline]
    pub(super) fn set_owner(&self, owner: u32) {
        if self.owner() != owner {
            self.shared.owner.store(owner, Relaxed);
        }
    }

    /// Gives the queue up if `owner` has it. Returns whether nobody has it now.
    pub(super) fn disown(&self, owner: u32) -> bool {
        let change = |was: u32| (was == owner).then_some(NOBODY);
        matches!(self.shared.owner.fetch_update(Relaxed, Relaxed, change), Ok(_) | Err(NOBODY))
    }

    #[inline]
    pub(super) fn listed(&self) -> Option<Ticket> {
        // Acquire: pairs with `list`, so the table shows the ticket's epoch.
        Some(Ticket(self.listed.load(Acquire))).filter(|ticket| ticket.0 != 0)
    }

    #[inline]
    pub(super) fn list(&self, ticket: Ticket) {
        // Release: pairs with `listed`.
        self.listed.store(ticket.0, Release);
    }

    /// Says that every workgroup of this dispatch has been claimed.
    pub(super) fn unlist(&self, ticket: Ticket) {
        let _ = self.listed.compare_exchange(ticket.0, 0, Relaxed, Relaxed);
    }

    #[inline]
    pub(super) fn progress(&self) -> u32 {
        self.owned.progress.load(Relaxed)
    }

    /// How many of the queue's dispatches are running.
    #[inline]
    pub fn running(&self) -> u32 {
        // Acquire: pairs with `retire`, and so brings each retired dispatch's launch with it.
        let retired = self.retired.load(Acquire);
        self.owned.launched.load(Relaxed).wrapping_sub(retired)
    }

    /// For the holder of the lock: counts a new dispatch as running.
    #[inline]
    pub(super) fn count_launch(&self) {
        self.owned.launched.store(self.owned.launched.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Counts a dispatch out, after its completion. The queue may be freed at once.
    #[inline]
    pub(super) fn retire(&self) {
        // Release: pairs with `running`.
        self.retired.fetch_add(1, Release);
    }
}

impl Consumer {
    #[inline]
    pub fn queue(&self) -> &Queue<'_> {
        // SAFETY: a queue outlives its place's consumer.
        unsafe { self.queue.as_ref() }
    }

    /// The queue, and a way to take one step of its processor.
    #[inline(always)]
    pub fn split<S: Signals, A: Agent>(&mut self) -> (&Queue<'_>, impl FnMut(&S, &mut A) -> Step) {
        // SAFETY: a queue outlives its place's consumer.
        let (queue, processor) = (unsafe { self.queue.as_ref() }, &mut self.processor);
        (queue, move |signals: &S, agent: &mut A| processor.serve(queue, signals, agent))
    }

    /// The header of the packet `distance` places after the next.
    #[inline]
    pub fn header_ahead(&self, distance: u32) -> Header {
        let consumer = self.processor.consumer();
        consumer.ring().header_at(consumer.next_id() + u64::from(distance))
    }

    /// The signals that the barrier at the head is waiting for.
    pub fn blocked_on(&self) -> impl Iterator<Item = SignalHandle> {
        self.processor.blocked_on()
    }
}

impl ConsumerGuard<'_> {
    /// Ends the use of the queue.
    pub fn vacate(self) {
        // Relaxed: the queue table orders the next occupant after this.
        self.0.lock.store(VACANT, Relaxed);
        core::mem::forget(self);
    }
}

impl Deref for ConsumerGuard<'_> {
    type Target = Consumer;

    #[inline]
    fn deref(&self) -> &Consumer {
        // SAFETY: the lock can be taken only while the place has a consumer.
        unsafe { (*self.0.owned.consumer.get()).assume_init_ref() }
    }
}

impl DerefMut for ConsumerGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Consumer {
        // SAFETY: the place has a consumer, and the guard is its only user.
        unsafe { (*self.0.owned.consumer.get()).assume_init_mut() }
    }
}

impl Drop for ConsumerGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: pairs with `try_lock`.
        self.0.lock.store(UNLOCKED, Release);
    }
}
