//! The list of signals whose handlers need a look, so that handlers are never scanned.
//!
//! Writers push without a lock. A reader takes the whole list at once, which rules out ABA.
//! A signal is on the list at most once, as its `listed` flag says. Only signals that
//! `Handlers::add` was given are pushed, and those are `'static`.

use super::{HANDLERS, Hub, Parker, Signal};
use crate::atomic::{AtomicPtr, AtomicU32, Ordering::*, prefetch_for_write};
use core::mem::{offset_of, transmute};
use core::ptr;

/// A signal's part in the ready list and the handler table.
pub(super) struct Links {
    next: AtomicPtr<Signal>,
    listed: AtomicU32,
    /// The root of the signal's waiting handlers. Guarded by the table's lock.
    pub handlers: AtomicU32,
}

impl Links {
    #[inline(always)]
    pub const fn new() -> Self {
        Self {
            next: AtomicPtr::new(ptr::null_mut()),
            listed: AtomicU32::new(0),
            handlers: AtomicU32::new(0),
        }
    }
}

#[repr(align(64))]
pub(super) struct ReadyList {
    newest: AtomicPtr<Signal>,
    /// [`ReadyList::push`], once there has been a handler, so that a program without one does not
    /// link it. Relaxed: a writer that misses it is like one that misses the signal's bit.
    push: AtomicPtr<()>,
    /// One for each of the table's two servers.
    pub readers: [Parker; 2],
    /// Each server's work in the table, as of its last unlocking. It is here so that a server spins
    /// on one cache line. Relaxed: a sleeper sees it through its wake-up's fences, and then locks.
    pub work: [AtomicU32; 2],
}

impl ReadyList {
    pub const fn new() -> Self {
        Self {
            newest: AtomicPtr::new(ptr::null_mut()),
            push: AtomicPtr::new(ptr::null_mut()),
            readers: [const { Parker::new() }; 2],
            work: [const { AtomicU32::new(0) }; 2],
        }
    }

    /// For a signal that has gained a handler bit.
    pub fn enrol(&self, signal: &Signal) {
        self.push.store(Self::push as *mut (), Relaxed);
        self.push(signal);
    }

    /// For a writer that has seen a handler bit.
    #[inline(always)]
    pub fn note_write(&self, signal: &Signal) {
        type Push = fn(&ReadyList, &Signal);
        // SAFETY: `enrol` stores only that function, and null is `None`.
        if let Some(push) = unsafe { transmute::<*mut (), Option<Push>>(self.push.load(Relaxed)) } {
            push(self, signal);
        }
    }

    /// Lists `signal`, and wakes the servers of its handlers.
    fn push(&self, signal: &Signal) {
        // Release: if the signal is listed already, `Batch::next` acquires the new value from
        // here. Acquire: the reader has finished with `next`.
        if signal.links.listed.swap(1, AcqRel) == 0 {
            // Release: pairs with `take`.
            let _ = self.newest.fetch_update(Release, Relaxed, |newest| {
                signal.links.next.store(newest, Relaxed);
                Some(ptr::from_ref(signal).cast_mut())
            });
        }
        // Pairs with a sleeping server's fence: it finds the signal listed, or its bit is seen here.
        signal.hub.writer_fence();
        let watchers = signal.watchers.load(Relaxed);
        for server in (0..2).filter(|&server| watchers & HANDLERS[server] != 0) {
            self.wake(signal.hub, server);
        }
    }

    pub fn wake(&self, hub: &Hub, server: usize) {
        self.readers[server].unpark(hub);
        #[cfg(feature = "host")]
        hub.host.notice_handler();
    }

    /// For the reader: whether anything is listed. If so, it starts taking the newest signal's two
    /// cache lines from its writer, so that those trips overlap the one for the list itself.
    pub fn expect(&self) -> bool {
        let newest = self.newest.load(Relaxed).addr();
        if newest != 0 {
            prefetch_for_write(newest + offset_of!(Signal, links));
            prefetch_for_write(newest);
        }
        newest != 0
    }

    /// Takes every listed signal, oldest first.
    pub fn take(&self) -> Batch {
        // Acquire: pairs with `push`.
        let mut newest = self.newest.swap(ptr::null_mut(), Acquire);
        let mut oldest: *mut Signal = ptr::null_mut();
        // SAFETY: the list holds only `'static` signals.
        while let Some(signal) = unsafe { newest.as_ref() } {
            let older = signal.links.next.load(Relaxed);
            signal.links.next.store(oldest, Relaxed);
            (oldest, newest) = (newest, older);
        }
        Batch(oldest)
    }
}

/// Signals taken off the list. Each can be listed again once it has been yielded.
pub(super) struct Batch(*mut Signal);

impl Iterator for Batch {
    type Item = &'static Signal;

    fn next(&mut self) -> Option<&'static Signal> {
        // SAFETY: the list holds only `'static` signals.
        let signal = unsafe { self.0.as_ref() }?;
        self.0 = signal.links.next.load(Relaxed);
        // AcqRel: pairs with `push` both ways.
        signal.links.listed.swap(0, AcqRel);
        Some(signal)
    }
}
