//! Knows which threads are inside calls, so that the last to leave a closed runtime can free it.
//!
//! A thread raises a flag of its own, fences, and reads the state. The closer changes the state,
//! fences every thread, and later reads the flags. So a call is either refused or seen, and with an
//! asymmetric hub it takes no atomic update and no fence.

use crate::Hub;
use crate::atomic::{AtomicU32, Ordering::*, compiler_fence, fence};
use core::sync::atomic::AtomicUsize;

// The state's low bits. The rest counts openings, so that nobody frees a later one.
const PHASE: u32 = 7;
const FREE: u32 = 0;
const CLOSING: u32 = 1;
/// Every call that was let in can now be seen.
const CLOSED: u32 = 2;
const OPEN: u32 = 4;
const OPEN_ASYMMETRIC: u32 = OPEN | 1;

#[repr(align(64))]
struct Flag {
    /// A thread's id, or 0. It passes to any later thread with that id. Relaxed: it guards no data.
    owner: AtomicUsize,
    is_raised: AtomicU32,
}

/// The calls under way. The first `N` thread ids get a flag each, and the others share a counter.
pub struct CallCounts<const N: usize> {
    state: AtomicU32,
    flags: [Flag; N],
    others: Flag,
}

impl<const N: usize> CallCounts<N> {
    /// Counts that refuse every call until they are opened.
    #[allow(clippy::new_without_default, reason = "it is made for a static")]
    pub const fn new() -> Self {
        const fn flag() -> Flag {
            Flag { owner: AtomicUsize::new(0), is_raised: AtomicU32::new(0) }
        }
        Self { state: AtomicU32::new(FREE), flags: [const { flag() }; N], others: flag() }
    }

    /// The place, at most `N`, that the thread with this id passes to `enter` and `leave`.
    #[cold]
    pub fn place_for(&self, thread: usize) -> usize {
        let claim = |flag: &Flag| flag.owner.compare_exchange(0, thread, Relaxed, Relaxed);
        let is_own = |flag: &Flag| claim(flag).err().is_none_or(|owner| owner == thread);
        self.flags.iter().position(is_own).unwrap_or(N)
    }

    /// Lets calls in. The last opening has been freed.
    pub fn open(&self, hub: &Hub) {
        let phase = if hub.is_asymmetric() { OPEN_ASYMMETRIC } else { OPEN };
        // Release: pairs with `is_open` and `enter`.
        self.state.store((self.state.load(Relaxed) | PHASE).wrapping_add(1) | phase, Release);
    }

    /// Whether calls are let in.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        // Acquire: pairs with `open`.
        self.state.load(Acquire) & OPEN != 0
    }

    /// Counts a thread's outermost call, and returns whether it may go on. `leave` follows either way.
    #[inline(always)]
    pub fn enter(&self, place: usize) -> bool {
        match self.flags.get(place) {
            Some(flag) => flag.is_raised.store(1, Relaxed),
            None => _ = self.others.is_raised.fetch_add(1, Relaxed),
        }
        self.state_after_store() & OPEN != 0
    }

    /// Ends the call. Returns true to one caller, once the counts are closed and no call is left.
    #[inline(always)]
    pub fn leave(&self, place: usize) -> bool {
        // Release, twice: the call's accesses come before the freeing.
        match self.flags.get(place) {
            Some(flag) => flag.is_raised.store(0, Release),
            // The child of a fork may end a call that `reset` has forgotten.
            None => _ = self.others.is_raised.fetch_update(Release, Relaxed, |n| n.checked_sub(1)),
        }
        let state = self.state_after_store();
        state & PHASE == CLOSED && self.is_last(state)
    }

    #[inline(always)]
    fn state_after_store(&self) -> u32 {
        // Either fence pairs with the one in `close`, and the real one also with other leavers'.
        compiler_fence(SeqCst);
        // Acquire, twice: pairs with `open`, and with the end of `close`.
        let state = self.state.load(Acquire);
        if state & PHASE == OPEN_ASYMMETRIC {
            return state;
        }
        crate::atomic::cold_path();
        fence(SeqCst);
        self.state.load(Acquire)
    }

    #[cold]
    fn is_last(&self, state: u32) -> bool {
        // Acquire: pairs with `leave`.
        self.flags.iter().chain([&self.others]).all(|flag| flag.is_raised.load(Acquire) == 0)
            && self.state.compare_exchange(state, state & !PHASE, Relaxed, Relaxed).is_ok()
    }

    /// Refuses further calls. The caller is inside one, and `hub` is the one that `open` was given.
    pub fn close(&self, hub: &Hub) {
        let opening = self.state.load(Relaxed) & !PHASE;
        self.state.store(opening | CLOSING, Relaxed);
        // It also releases the store below, so whoever reads the flags does so after the fence.
        hub.platform.fence_all_threads();
        self.state.store(opening | CLOSED, Relaxed);
    }

    /// For the child of a fork, which has one thread: forgets every call, and refuses new ones.
    pub fn reset(&self) {
        self.state.fetch_and(!PHASE, Relaxed);
        self.flags.iter().chain([&self.others]).for_each(|flag| flag.is_raised.store(0, Relaxed));
    }
}
