//! Wakers on a signal. Each waiter owns its node, so there is no table to fill.
//!
//! A signal's nodes form a circular list, oldest first, under a lock in its `watchers` word. A
//! writer never waits for that lock: it leaves a note, and the holder wakes in its place. So an
//! interrupt may write the signal while the list is being changed.
//!
//! A write marks every node as due. Whoever holds the lock then takes out one due node, unlocks,
//! wakes it and tries to lock again. If that fails, the new holder carries on.

use super::{LIST_LOCKED, LIST_WRITTEN, Signal, WATCHES};
use crate::atomic::{Ordering::*, note_write};
use crate::sync::{poll_until, without_unwinding};
use core::cell::Cell;
use core::marker::PhantomPinned;
use core::pin::Pin;
use core::ptr;
use core::task::{RawWaker, RawWakerVTable, Waker};

/// Everything in a node is guarded by the lock of the signal that it was last linked to.
pub(super) struct Node {
    /// Both null while the node is not linked.
    previous: Cell<*const Node>,
    next: Cell<*const Node>,
    is_due: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

/// One request to be woken by a signal's next write. Dropping it withdraws the request.
///
/// A write may come from an interrupt handler. Making or withdrawing a request may not, if the
/// code that it interrupts does so on the same signal.
pub struct Watch<'a> {
    node: Node,
    signal: Cell<Option<&'a Signal>>,
    _pinned: PhantomPinned,
}

// SAFETY: the node is used only under its signal's lock, and wakers may be sent.
unsafe impl Send for Watch<'_> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Watch<'_> {}

impl<'a> Watch<'a> {
    /// A watch of no signal.
    pub const fn new() -> Self {
        let node = Node {
            previous: Cell::new(ptr::null()),
            next: Cell::new(ptr::null()),
            is_due: Cell::new(false),
            waker: Cell::new(None),
        };
        Self { node, signal: Cell::new(None), _pinned: PhantomPinned }
    }

    /// Has the next write to `signal` wake `waker` once, in place of any earlier request. The
    /// caller must then call `fence_all_threads` and test the value again. The waker is called
    /// by whoever writes or watches the signal, perhaps in an interrupt, so it must not wait.
    ///
    /// Returns false if the signal is [polled](Signal::mark_polled), so that the call may never come.
    #[must_use]
    pub fn watch(self: Pin<&mut Self>, signal: &'a Signal, waker: &Waker) -> bool {
        let waker = waker.clone();
        if !self.signal.get().is_some_and(|last| ptr::eq(last, signal)) {
            self.withdraw();
            self.signal.set(Some(signal));
        }
        let list = List::lock(signal);
        list.remove(&self.node);
        // SAFETY: the node is pinned, and is removed before it is dropped or linked elsewhere.
        unsafe { list.append(&self.node) };
        let replaced = self.node.waker.replace(Some(waker));
        list.unlock();
        drop(replaced);
        signal.arm(WATCHES)
    }

    /// Withdraws the request. A wake-up that is already on its way still arrives.
    pub fn cancel(self: Pin<&mut Self>) {
        self.withdraw();
    }

    fn withdraw(&self) {
        if let Some(signal) = self.signal.take() {
            let list = List::lock(signal);
            list.remove(&self.node);
            list.unlock();
        }
    }
}

impl Default for Watch<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

/// Watches for up to `N` signals.
pub struct Watches<'a, const N: usize>([Watch<'a>; N]);

impl<'a, const N: usize> Watches<'a, N> {
    /// Watches of no signal.
    pub const fn new() -> Self {
        Self([const { Watch::new() }; N])
    }

    /// [`Watch::watch`] for each of `signals`, in place of all earlier requests. Returns false if
    /// one is polled, or if there are more than `N`.
    #[must_use]
    pub fn watch(
        mut self: Pin<&mut Self>,
        signals: impl IntoIterator<Item = &'a Signal>,
        waker: &Waker,
    ) -> bool {
        let (mut signals, mut will_wake) = (signals.into_iter().fuse(), true);
        for watch in self.as_mut().each() {
            match signals.next() {
                Some(signal) => will_wake &= watch.watch(signal, waker),
                None => watch.cancel(),
            }
        }
        will_wake && signals.next().is_none()
    }

    /// Withdraws every request.
    pub fn cancel(self: Pin<&mut Self>) {
        self.each().for_each(Watch::cancel);
    }

    fn each(self: Pin<&mut Self>) -> impl Iterator<Item = Pin<&mut Watch<'a>>> {
        // SAFETY: the watches are never moved out of the array.
        unsafe { self.get_unchecked_mut().0.iter_mut().map(|watch| Pin::new_unchecked(watch)) }
    }
}

impl<const N: usize> Default for Watches<'_, N> {
    fn default() -> Self {
        Self::new()
    }
}

/// Something long-lived that a [`Waker`] can stand for.
pub trait Wake: Sync + Sized + 'static {
    /// What waking does. It must not wait.
    fn wake(&self);

    /// A waker that calls [`Wake::wake`].
    fn waker(&'static self) -> Waker {
        // SAFETY: the target is there for good.
        unsafe { self.waker_unchecked() }
    }

    /// [`Wake::waker`] for a target that is not `'static`.
    ///
    /// # Safety
    /// The target lasts until the last wake-up has returned, which may be after a
    /// [`Watch::cancel`]. It is enough that it lasts as long as the watched signals are in use.
    unsafe fn waker_unchecked(&self) -> Waker {
        fn raw<T: Wake>(target: *const ()) -> RawWaker {
            // SAFETY: `waker_unchecked` passed a `T` that outlasts its wake-ups.
            unsafe fn wake<T: Wake>(target: *const ()) {
                // SAFETY: that is this function's only use.
                unsafe { &*target.cast::<T>() }.wake();
            }
            RawWaker::new(
                target,
                const { &RawWakerVTable::new(raw::<T>, wake::<T>, wake::<T>, drop) },
            )
        }
        // SAFETY: the target is `Sync`, and the waker owns nothing.
        unsafe { Waker::from_raw(raw::<Self>(ptr::from_ref(self).cast())) }
    }
}

impl Signal {
    /// For the writer that has answered the `WATCHES` bit.
    pub(super) fn wake_watches(&self) {
        let lock_or_note = |word: u32| {
            Some(word | if word & LIST_LOCKED == 0 { LIST_LOCKED } else { LIST_WRITTEN })
        };
        // Acquire: pairs with the last holder's release. Release: a note carries the written value.
        let (Ok(before) | Err(before)) = self.watchers.fetch_update(AcqRel, Relaxed, lock_or_note);
        if before & LIST_LOCKED == 0 {
            let list = List(self);
            list.mark_due();
            list.unlock();
        }
    }
}

/// A signal's list, whose lock the caller holds.
struct List<'a>(&'a Signal);

impl<'a> List<'a> {
    fn lock(signal: &'a Signal) -> Self {
        if !Self::try_lock(signal) {
            poll_until(signal.hub.platform, || {
                signal.watchers.load(Relaxed) & LIST_LOCKED == 0 && Self::try_lock(signal)
            });
        }
        Self(signal)
    }

    fn try_lock(signal: &Signal) -> bool {
        // Acquire: pairs with the last holder's release.
        signal.watchers.fetch_or(LIST_LOCKED, Acquire) & LIST_LOCKED == 0
    }

    /// Unlocks, and wakes the due nodes unless the next holder does.
    fn unlock(self) {
        let release = |word: u32| {
            Some(word & !if word & LIST_WRITTEN == 0 { LIST_LOCKED } else { LIST_WRITTEN })
        };
        let mut waker: Option<Waker> = None;
        loop {
            let first_due = || self.oldest().filter(|node| node.is_due.get());
            if let (None, Some(node)) = (&waker, first_due()) {
                self.remove(node);
                waker = node.waker.take();
            }
            let has_more = first_due().is_some();
            // Release: hands the list on. Acquire: pairs with the writer that left a note.
            let (Ok(before) | Err(before)) = self.0.watchers.fetch_update(AcqRel, Relaxed, release);
            if before & LIST_WRITTEN != 0 {
                self.mark_due();
                continue;
            }
            without_unwinding(|| waker.take().map(Waker::wake));
            if !has_more || !Self::try_lock(self.0) {
                return;
            }
        }
    }

    fn follow(&self, node: *const Node) -> Option<&Node> {
        note_write(&self.0.oldest_watch);
        // SAFETY: a linked node stays valid until it is removed, which takes the lock.
        unsafe { node.as_ref() }
    }

    fn oldest(&self) -> Option<&Node> {
        self.follow(self.0.oldest_watch.load(Relaxed))
    }

    /// Due nodes come first, so this goes back from the newest until it meets one.
    fn mark_due(&self) {
        let mut node = self.oldest().and_then(|oldest| self.follow(oldest.previous.get()));
        while let Some(newer) = node.filter(|node| !node.is_due.replace(true)) {
            node = self.follow(newer.previous.get());
        }
    }

    fn join(&self, previous: *const Node, next: *const Node) {
        self.follow(previous).inspect(|node| node.next.set(next));
        self.follow(next).inspect(|node| node.previous.set(previous));
    }

    /// # Safety
    /// `node` is not linked, and stays where it is until it has been removed.
    unsafe fn append(&self, node: &Node) {
        node.is_due.set(false);
        let oldest = self.oldest().unwrap_or(node);
        self.join(oldest.previous.get(), node);
        self.join(node, oldest);
        self.0.oldest_watch.store(ptr::from_ref(oldest).cast_mut(), Relaxed);
    }

    /// `node` is in this list, or in none.
    fn remove(&self, node: &Node) {
        let (previous, next) = (node.previous.get(), node.next.get());
        self.join(previous, next);
        node.previous.set(ptr::null());
        node.next.set(ptr::null());
        if ptr::eq(self.0.oldest_watch.load(Relaxed), node) {
            let oldest = if ptr::eq(next, node) { ptr::null() } else { next };
            self.0.oldest_watch.store(oldest.cast_mut(), Relaxed);
        }
    }
}
