//! The storage of scopes: for each, a completion signal and a stack of closures.

use super::kernel::Registry;
use super::{Page, Running, Workgroup};
use crate::abi::Barrier;
use crate::host::CacheLine;
use crate::host::{Item, Ref};
use crate::runtime::Config;
use crate::runtime::memory::{Mapping, PAGE};
use crate::runtime::signal::{SignalRef, SignalSlab};
use crate::runtime::slab::Slab;
use crate::runtime::storage::{Array, Size, Storage};
use crate::{Error, Order, Queue, Result, Signal};
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};

/// What comes before each closure or signal in a scope's storage.
#[repr(C)]
struct Record<T> {
    /// Only for a closure.
    call: Option<unsafe fn(*const Record<()>, &mut Workgroup<'_>)>,
    drop: unsafe fn(*mut Record<()>),
    /// The record before this one in its chain.
    older: *mut Record<()>,
    value: T,
}

/// The kernel behind every scope's dispatches.
///
/// # Safety
/// The packet's arguments are a closure's record, and the dispatch holds a reference to its scope.
pub(super) unsafe extern "C" fn call_closure(workgroup: &mut Workgroup<'_>, _context: *mut c_void) {
    let record: *const Record<()> = workgroup.arguments();
    // SAFETY: the scope keeps the record, and `call` was made for it.
    unsafe {
        if let Some(call) = (*record).call {
            call(record, workgroup);
        }
    }
}

/// A scope, or what stays of it for the next scope in the slot. Its dispatches hold references to it.
pub(crate) struct ScopeSlot {
    /// Whether running dispatches are to stop.
    has_ended: AtomicBool,
    /// The [`Running`] kernel that opened the scope and waits for it, or null.
    parent: AtomicPtr<()>,
    /// Counts the scope's packets that name it.
    done: SignalRef,
    store: CacheLine<UnsafeCell<Store>>,
}

// SAFETY: only the slot's owner uses the store, whose closures are `Sync`, and `Send` if the owner is.
unsafe impl Sync for ScopeSlot {}
// SAFETY: a slot is dropped only with an empty store.
unsafe impl Send for ScopeSlot {}

impl Item for ScopeSlot {
    const IS_KEPT: bool = true;
}

/// What only a scope's owner uses.
pub(crate) struct Store {
    bytes: NonNull<[u8]>,
    used: usize,
    closures: *mut Record<()>,
    /// Signals that the scope's packets name, kept until the packets are gone.
    signals: *mut Record<()>,
    /// The buffer of a task that was dropped while it could not be waited for.
    pub buffer: Option<Mapping>,
    /// Whether packets have been submitted that `done` does not cover.
    pub is_uncovered: bool,
    /// For an uncovered scope that has ended: an id after its last packet, if that is known.
    pub end: Option<u64>,
    next_orphan: u32,
}

impl ScopeSlot {
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Workers read the flag for each workgroup, so only a change is stored.
    #[inline]
    pub fn set_ended(&self, has_ended: bool) {
        if self.has_ended() != has_ended {
            self.has_ended.store(has_ended, Relaxed);
        }
    }

    /// For a running dispatch of the scope.
    #[inline]
    pub(super) fn parent(&self) -> Option<&Running<'_>> {
        // SAFETY: the parent waits for the scope's dispatches before it returns.
        unsafe { self.parent.load(Relaxed).cast_const().cast::<Running<'_>>().as_ref() }
    }

    #[inline]
    pub fn done(&self) -> &Signal {
        &self.done
    }

    /// # Safety
    /// The caller owns the slot, and has no other reference to the store.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "a slot has one owner")]
    pub unsafe fn store(&self) -> &mut Store {
        // SAFETY: dispatches reach only the records, which lie outside the store.
        unsafe { &mut *self.store.get() }
    }
}

pub(crate) struct Scopes {
    pub registry: Registry<ScopeSlot>,
    pages: Array<Page>,
    pages_each: usize,
    /// For each queue, a stack of the scopes that ended early and whose slots wait for their last
    /// packets to go: the newest's index plus one, or 0. Any thread pushes, and takes it whole.
    orphans: Array<AtomicU32>,
}

impl Scopes {
    fn pages_each(config: &Config) -> usize {
        (config.scope_bytes as usize).div_ceil(PAGE).max(1)
    }

    pub fn size(config: &Config) -> Size {
        let count = config.scopes as usize;
        Slab::<ScopeSlot>::size(count)
            + Size::array::<Page>(count.saturating_mul(Self::pages_each(config)))
            + Size::array::<AtomicU32>(config.queues as usize)
    }

    pub fn new(storage: &mut Storage, config: &Config) -> Result<Self> {
        let pages_each = Self::pages_each(config);
        Ok(Self {
            registry: Registry::new(storage, config.scopes)?,
            pages: storage.zeroed((config.scopes as usize).saturating_mul(pages_each))?,
            pages_each,
            orphans: storage.zeroed(config.queues as usize)?,
        })
    }

    /// Opens a scope with an empty store and a signal at 0.
    ///
    /// # Safety
    /// `parent` is null, or a kernel that does not return before the scope's dispatches have.
    #[inline]
    pub unsafe fn open(
        &self,
        signals: &SignalSlab,
        parent: *const Running<'_>,
    ) -> Result<Ref<'_, ScopeSlot>> {
        let vacant = self.registry.slab().reserve().ok_or(Error::TooManyScopes)?;
        let pages = self.pages.chunks(self.pages_each).nth(vacant.index() as usize);
        let slot = vacant.try_fill(|| {
            let pages = pages.ok_or(Error::TooManyScopes)?;
            let store = Store {
                bytes: NonNull::slice_from_raw_parts(
                    NonNull::from(pages).cast(),
                    size_of_val(pages),
                ),
                used: 0,
                closures: ptr::null_mut(),
                signals: ptr::null_mut(),
                buffer: None,
                is_uncovered: false,
                end: None,
                next_orphan: 0,
            };
            let (has_ended, parent) = Default::default();
            let (done, store) = (signals.create_internal(0)?, CacheLine(store.into()));
            Ok::<_, Error>(ScopeSlot { has_ended, parent, done, store })
        })?;
        if slot.done().has_abandoned_work()
            || slot.done().failure().is_some()
            || slot.done().load(Order::Relaxed) != 0
        {
            slot.done().store(0, Order::Relaxed);
        }
        slot.set_ended(false);
        if slot.parent.load(Relaxed).cast_const().cast() != parent {
            slot.parent.store(parent.cast_mut().cast(), Relaxed);
        }
        Ok(slot.publish())
    }

    /// Leaves a scope that has ended to queue `queue`, until its packets are gone.
    ///
    /// # Safety
    /// `scope` is its owner's reference.
    pub unsafe fn orphan(&self, queue: u32, scope: Ref<'_, ScopeSlot>) {
        let Some(newest) = self.orphans.get(queue as usize) else { return };
        let (store, index) = (scope.store.get(), Ref::into_index(scope));
        // Release: pairs with `release_orphans`.
        let _ = newest.fetch_update(Release, Relaxed, |newest| {
            // SAFETY: the slot is the caller's until the exchange succeeds.
            unsafe { (*store).next_orphan = newest };
            Some(index + 1)
        });
    }

    /// Frees those orphans of queue `queue` that have nothing running and whose packets `are_gone`.
    #[inline]
    pub fn release_orphans(&self, queue: u32, are_gone: &dyn Fn(&mut Store, &Signal) -> bool) {
        let Some(newest) = self.orphans.get(queue as usize).filter(|it| it.load(Relaxed) != 0)
        else {
            return;
        };
        // Acquire: pairs with `orphan`.
        let mut next = newest.swap(0, Acquire);
        while let Some(index) = next.checked_sub(1) {
            // SAFETY: `orphan` gave the owner's reference up, and taking the stack made it this call's.
            unsafe {
                let scope = self.registry.slab().ref_from_index(index);
                let store = scope.store();
                next = store.next_orphan;
                match are_gone(store, scope.done()) && Ref::count(&scope) == 1 {
                    true => store.clear(),
                    false => self.orphan(queue, scope),
                }
            }
        }
    }
}

impl Store {
    /// Whether `signals` more signals and then a closure of type `F` would fit.
    #[inline]
    pub fn has_room<F>(&self, signals: usize) -> bool {
        let used = self.used.next_multiple_of(align_of::<Record<SignalRef>>())
            + signals.saturating_mul(size_of::<Record<SignalRef>>());
        let end = used.next_multiple_of(align_of::<Record<F>>()) + size_of::<Record<F>>();
        align_of::<F>() <= PAGE && end <= self.bytes.len()
    }

    /// Stores a closure, and returns the arguments for [`call_closure`].
    ///
    /// # Safety
    /// The closure is dropped, by `drop_closures` or `clear`, before anything that it borrows ends.
    #[inline]
    pub unsafe fn push_closure<F: Fn(&mut Workgroup<'_>) + Sync>(
        &mut self,
        closure: F,
    ) -> Result<*const ()> {
        // SAFETY: `call` only ever gets this record.
        let call = |record: *const Record<()>, workgroup: &mut Workgroup<'_>| unsafe {
            ((*record.cast::<Record<F>>()).value)(workgroup);
        };
        let record = self.push(closure, Some(call), self.closures)?;
        if core::mem::needs_drop::<F>() {
            self.closures = record;
        }
        Ok(record.cast_const().cast())
    }

    /// Keeps a signal until `clear`.
    pub fn push_signal(&mut self, signal: SignalRef) -> Result<()> {
        self.signals = self.push(signal, None, self.signals)?;
        Ok(())
    }

    #[inline]
    fn push<T>(
        &mut self,
        value: T,
        call: Option<unsafe fn(*const Record<()>, &mut Workgroup<'_>)>,
        older: *mut Record<()>,
    ) -> Result<*mut Record<()>> {
        if !self.has_room::<T>(0) {
            return Err(Error::ClosureTooLarge);
        }
        let offset = self.used.next_multiple_of(align_of::<Record<T>>());
        self.used = offset + size_of::<Record<T>>();
        // SAFETY: `drop` only ever gets this record, once.
        let drop = |record: *mut Record<()>| unsafe { record.cast::<Record<T>>().drop_in_place() };
        // SAFETY: the place is aligned, inside the slot's pages, and not in use.
        unsafe {
            let record = self.bytes.cast::<u8>().add(offset).cast::<Record<T>>();
            record.write(Record { call, drop, older, value });
            Ok(record.as_ptr().cast())
        }
    }

    /// Drops the closures, once no dispatch can reach them.
    #[inline]
    pub fn drop_closures(&mut self) {
        drop_chain(&mut self.closures);
    }

    /// Drops everything, once the scope's packets are gone.
    #[inline]
    pub fn clear(&mut self) {
        self.drop_closures();
        drop_chain(&mut self.signals);
        (self.used, self.is_uncovered, self.buffer) = (0, false, None);
    }

    /// For a scope that has ended early: puts a barrier behind its last packets if there is room.
    /// Their slot must wait for that, or they could come to name a later scope.
    #[cold]
    pub fn cover(&mut self, queue: &Queue<'_>, done: &Signal) {
        match queue.try_reserve(1) {
            Ok(slot) => {
                done.fetch_add(1, Order::Relaxed);
                let barrier = Barrier::and([]).ordered().completion(done.handle());
                // SAFETY: the slot keeps `done` until the barrier is gone.
                unsafe { slot.publish(&[barrier.into()]) };
            }
            Err(Error::WouldBlock) => return,
            // The queue has stopped.
            Err(_) => {}
        }
        self.is_uncovered = false;
    }

    /// Whether no packet that is still in a queue names the scope's signals.
    #[inline]
    pub fn is_settled(&self, done: &Signal) -> bool {
        // A cancelled dispatch names `done` only as its scope's single packet.
        !self.is_uncovered
            && (done.load(Order::Acquire) == 0 || done.failure() == Some(Error::Cancelled))
    }
}

#[inline]
fn drop_chain(newest: &mut *mut Record<()>) {
    while let Some(record) = NonNull::new(*newest) {
        // SAFETY: a chain holds live records, and this one leaves it before it is dropped.
        unsafe {
            let Record { drop, older, .. } = *record.as_ptr();
            *newest = older;
            crate::sync::without_unwinding(|| drop(record.as_ptr()));
        }
    }
}
