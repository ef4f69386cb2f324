//! The storage of scopes: for each, a completion signal and a stack of closures.

use super::{Registry, Workgroup};
use crate::Config;
use crate::platform::Linux;
use crate::queue::Entry;
use crate::signal::SignalPin;
use crate::state::State;
use crate::sys::memory::{Mapping, PAGE, Plan, Plot};
use aqlite_core::abi::Barrier;
use aqlite_core::host::Life;
use aqlite_core::{Error, Order, Queue, Result, Signal};
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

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
/// The packet's arguments are a closure's record, and its scope is pinned.
pub(super) unsafe extern "C" fn call_closure(workgroup: &mut Workgroup<'_>, _context: *mut c_void) {
    let record: *const Record<()> = workgroup.arguments();
    // SAFETY: the caller's promise; `call` was made for this record.
    unsafe {
        if let Some(call) = (*record).call {
            call(record, workgroup);
        }
    }
}

/// What a scope's owner keeps in its slot.
pub(crate) struct Store {
    /// Counts the scope's packets that name it. It stays with the slot.
    done: Option<SignalPin>,
    base: NonNull<u8>,
    capacity: usize,
    used: usize,
    closures: *mut Record<()>,
    /// Signals that the scope's packets name, kept until the packets are gone.
    signals: *mut Record<()>,
    /// Whether packets have been submitted that `done` does not cover.
    pub uncovered: bool,
    /// For an uncovered scope that has ended: the id after its last packet, or a later one.
    end: u64,
    next_orphan: u32,
}

#[repr(align(64))]
pub(crate) struct StoreCell(UnsafeCell<MaybeUninit<Store>>);

// SAFETY: only the slot's owner uses its store.
unsafe impl Sync for StoreCell {}

#[repr(align(4096))]
pub(crate) struct Page(#[allow(dead_code, reason = "reached by address")] UnsafeCell<[u8; PAGE]>);

// SAFETY: only a slot's owner writes its pages, and only parts that no dispatch reads.
unsafe impl Sync for Page {}

pub(crate) struct ScopesPlots {
    lives: Plot<Life>,
    stores: Plot<StoreCell>,
    pages: Plot<Page>,
}

impl ScopesPlots {
    pub fn new(plan: &mut Plan, config: &Config) -> Self {
        let count = config.scopes as usize;
        let pages = count.saturating_mul((config.scope_bytes as usize).div_ceil(PAGE).max(1));
        Self { lives: plan.array(count), stores: plan.array(count), pages: plan.array(pages) }
    }
}

pub(crate) struct Scopes {
    pub registry: Registry,
    stores: &'static [StoreCell],
    pages: &'static [Page],
}

impl Scopes {
    /// # Safety
    /// The plots' plan made `mapping`, which outlives the result.
    pub unsafe fn new(plots: ScopesPlots, mapping: &Mapping, platform: &'static Linux) -> Self {
        // SAFETY: the caller's promise; zero is valid for each of these.
        unsafe {
            let registry = Registry::new(plots.lives.shared(mapping), platform, Registry::SCOPES);
            Self {
                registry,
                stores: plots.stores.shared(mapping),
                pages: plots.pages.shared(mapping),
            }
        }
    }

    /// Reserves a slot with an empty store and a signal at 0.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "the table gives each slot to one owner")]
    pub(crate) fn reserve(
        state: &'static State,
    ) -> Result<(u32, &'static mut Store, &'static Signal)> {
        let scopes = &state.cpu.scopes;
        let slot = scopes.registry.table.reserve(false).ok_or(Error::TooManyScopes)?;
        let cell = scopes.stores.get(slot.index as usize).ok_or(Error::TooManyScopes)?.0.get();
        // SAFETY: the slot is ours, and its store is written the first time that it is anyone's.
        let store = unsafe {
            if slot.fresh {
                let pages = scopes.pages.len() / scopes.stores.len();
                let base = NonNull::from(scopes.pages)
                    .cast::<Page>()
                    .add(slot.index as usize * pages)
                    .cast();
                let (closures, signals) = (ptr::null_mut(), ptr::null_mut());
                (*cell).write(Store {
                    done: None,
                    base,
                    capacity: pages * PAGE,
                    used: 0,
                    closures,
                    signals,
                    uncovered: false,
                    end: 0,
                    next_orphan: 0,
                });
            }
            (*cell).assume_init_mut()
        };
        let done = store.done.take().map_or_else(|| state.signals.create_internal(0), Ok);
        let done = store
            .done
            .insert(done.inspect_err(|_| scopes.registry.table.recycle(slot.index))?)
            .get();
        if done.failure().is_some() || done.load(Order::Relaxed) != 0 {
            done.store(0, Order::Relaxed);
        }
        Ok((slot.index, store, done))
    }

    /// Frees a slot that is closed and unused, and whose packets are gone. Its store is clear.
    #[inline]
    pub(crate) fn release(&self, index: u32) {
        self.registry.free(index);
    }

    /// # Safety
    /// The caller owns the slot.
    unsafe fn store(&self, index: u32) -> Option<&'static mut Store> {
        // SAFETY: the caller's promise; an owned slot's store is initialised.
        Some(unsafe { (*self.stores.get(index as usize)?.0.get()).assume_init_mut() })
    }
}

impl Store {
    /// Stores a closure, and returns the arguments for [`call_closure`]; or gives it back if
    /// there is no room.
    ///
    /// # Safety
    /// The closure is dropped, by `drop_closures` or `clear`, before anything that it borrows ends.
    #[inline]
    pub unsafe fn push_closure<F: Fn(&mut Workgroup<'_>) + Sync>(
        &mut self,
        closure: F,
    ) -> Result<*const (), F> {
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

    /// Keeps a signal until `clear`, or gives it back if there is no room.
    pub fn push_signal(&mut self, signal: SignalPin) -> Result<(), SignalPin> {
        self.signals = self.push(signal, None, self.signals)?;
        Ok(())
    }

    /// Whether `count` more signals and one closure that captures nothing would fit.
    pub fn has_room_for_signals(&self, count: usize) -> bool {
        self.used.next_multiple_of(align_of::<Record<SignalPin>>())
            + (count + 1) * size_of::<Record<SignalPin>>()
            <= self.capacity
    }

    #[inline]
    fn push<T>(
        &mut self,
        value: T,
        call: Option<unsafe fn(*const Record<()>, &mut Workgroup<'_>)>,
        older: *mut Record<()>,
    ) -> Result<*mut Record<()>, T> {
        let offset = self.used.next_multiple_of(align_of::<Record<T>>());
        if align_of::<T>() > PAGE || offset + size_of::<Record<T>>() > self.capacity {
            return Err(value);
        }
        self.used = offset + size_of::<Record<T>>();
        // SAFETY: `drop` only ever gets this record, once.
        let drop = |record: *mut Record<()>| unsafe { record.cast::<Record<T>>().drop_in_place() };
        // SAFETY: the place is aligned, inside the slot's pages, and not in use.
        unsafe {
            let record = self.base.add(offset).cast::<Record<T>>();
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
        (self.used, self.uncovered) = (0, false);
    }

    /// For a scope that has ended early: puts a barrier behind its last packets if there is room.
    /// Their slot must wait for that, or they could come to name a later scope.
    #[cold]
    pub fn cover(&mut self, queue: &Queue<'_>) {
        let Some(done) = self.done.as_ref().map(SignalPin::get).filter(|_| self.uncovered) else {
            return;
        };
        match queue.try_reserve(1) {
            Ok(slot) => {
                done.fetch_add(1, Order::Relaxed);
                let barrier = Barrier::and([]).ordered().completion(done.handle());
                // SAFETY: the store keeps `done` until the barrier is gone.
                unsafe { slot.publish(&[barrier.into()]) };
            }
            Err(Error::WouldBlock) => return self.end = queue.ring().write_index(),
            // The queue has stopped.
            Err(_) => {}
        }
        self.uncovered = false;
    }

    /// Whether no packet that is still in a queue names the scope's signals.
    #[inline]
    pub fn is_settled(&self) -> bool {
        // A cancelled dispatch names `done` only as its scope's single packet.
        let settled = |done: &Signal| {
            done.load(Order::Acquire) == 0 || done.failure() == Some(Error::Cancelled)
        };
        !self.uncovered && self.done.as_ref().is_none_or(|done| settled(done.get()))
    }
}

#[inline]
fn drop_chain(newest: &mut *mut Record<()>) {
    while let Some(record) = NonNull::new(*newest) {
        // SAFETY: a chain holds live records, and this one leaves it before it is dropped.
        unsafe {
            let Record { drop, older, .. } = *record.as_ptr();
            *newest = older;
            aqlite_core::sync::without_unwinding(|| drop(record.as_ptr()));
        }
    }
}

/// A queue's orphans are its scopes that ended early, and whose slots wait for their last packets to
/// go. They form a stack, to which any thread pushes and which is emptied whole.
impl Scopes {
    /// # Safety
    /// The caller owns the slot, and gives it up.
    pub unsafe fn orphan(&self, entry: &Entry, index: u32) {
        // Release: pairs with `release_orphans_if`.
        let _ = entry.orphan_scopes.fetch_update(Release, Relaxed, |newest| {
            // SAFETY: the slot is the caller's until the exchange succeeds.
            unsafe { self.store(index) }?.next_orphan = newest;
            Some(index + 1)
        });
    }

    #[inline]
    pub fn release_settled_orphans(&self, entry: &Entry, may_submit: bool) {
        if entry.orphan_scopes.load(Relaxed) == 0 {
            return;
        }
        self.release_orphans_if(entry, &|store| {
            // A packet that has left an intercept queue's ring may still be on its way.
            let passed = entry.queue.ring().read_index().wrapping_sub(store.end) as i64 >= 0;
            store.uncovered &= !(passed && entry.wrapped.is_none());
            if may_submit {
                store.cover(&entry.queue);
            }
            store.is_settled()
        });
    }

    /// For a queue that is being freed.
    pub fn release_all_orphans(&self, entry: &Entry) {
        self.release_orphans_if(entry, &|_| true);
    }

    fn release_orphans_if(&self, entry: &Entry, gone: &dyn Fn(&mut Store) -> bool) {
        // Acquire: pairs with `orphan`.
        let mut next = entry.orphan_scopes.swap(0, Acquire);
        while let Some(index) = next.checked_sub(1) {
            // SAFETY: taking the stack made its slots ours.
            let Some(store) = (unsafe { self.store(index) }) else {
                return;
            };
            next = store.next_orphan;
            if gone(store) {
                store.clear();
                self.release(index);
            } else {
                // SAFETY: as above.
                unsafe { self.orphan(entry, index) };
            }
        }
    }
}
