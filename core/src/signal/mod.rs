//! Signals: 64-bit values that threads, handlers and barriers wait on.
//!
//! A waiter sets its bit in the signal's `watchers`, fences, and tests the value once more before
//! it sleeps. A writer changes the value, fences, and reads `watchers`. One of them must see the
//! other. The writer clears the bits that it answers, so a burst of writes costs one wake-up, and
//! with no watcher a write makes no call at all. Writes take no lock and never wait.

mod block;
mod failure;
#[cfg(feature = "async")]
mod future;
#[allow(unsafe_code)]
mod handler_table;
mod handlers;
mod host;
mod hub;
#[cfg(feature = "dump")]
mod inspect;
mod lookup;
mod ops;
mod parker;
#[cfg(feature = "amdgpu")]
mod pending;
#[allow(unsafe_code)]
mod ready;
#[cfg(any(feature = "runtime", loom))]
#[allow(unsafe_code)]
mod shared;
mod wait;
#[cfg(feature = "async")]
#[allow(unsafe_code)]
mod watch;

pub(crate) use block::POLL_NS;
#[cfg(feature = "async")]
pub use future::when;
#[cfg(feature = "async")]
pub(crate) use future::when_armed;
pub use handler_table::HandlerSlot;
pub(crate) use handlers::HandlerKind;
pub use handlers::{Handler, HandlerId, Handlers};
pub use host::*;
pub use hub::Hub;
pub use lookup::Signals;
pub use ops::Order;
pub use parker::Parker;
#[cfg(feature = "amdgpu")]
#[doc(hidden)]
pub use pending::{PendingEntry, PendingSignals, PendingWork};
pub use wait::{Until, wait_all, wait_any, wait_until};
#[cfg(feature = "async")]
pub use watch::{Wake, Watch, Watches};

use crate::Doorbell;
use crate::abi::{AmdSignal, SignalHandle};
use crate::atomic::{AtomicPtr, AtomicU32, Ordering::*, compiler_fence, fence};
use crate::sync::without_unwinding;
use core::ops::Range;
use core::{fmt, ptr};

// Bits of `watchers`. Those in `LASTING` stay set; a writer clears the others as it answers them.
/// The writer must issue a real fence. Cleared by the next write if the hub is asymmetric. While it
/// is set, no write has gone unseen by a new handler, which so needs no `fence_all_threads`.
const FENCE: u32 = 1;
/// As `FENCE`, for as long as `set_fenced` says.
const KEPT_FENCE: u32 = 1 << 1;
/// The signal has handlers, for each of the table's two servers.
const HANDLERS: [u32; 2] = [1 << 2, 1 << 3];
/// The lock on the list of watches, and a writer's note to its holder.
const LIST_LOCKED: u32 = 1 << 4;
const LIST_WRITTEN: u32 = 1 << 5;
/// Other processes map the signal.
const PEERS: u32 = 1 << 9;
const LASTING: u32 =
    PEERS | FENCE | KEPT_FENCE | HANDLERS[0] | HANDLERS[1] | LIST_LOCKED | LIST_WRITTEN;
/// Somebody sleeps on the signal's own `epoch`.
const OWN_EPOCH: u32 = 1 << 6;
#[cfg(feature = "async")]
const WATCHES: u32 = 1 << 7;
/// A failed copy waits to turn the value negative.
#[cfg(feature = "host")]
const NEGATION: u32 = 1 << 8;
/// The bits from here up stand for the hub's shared epochs.
const FIRST_SHARED_EPOCH: u32 = 10;

// Bits of `state`.
/// The code of the first failure.
const CAUSE: u32 = 0xFF;
/// The failure is a copy's, and the value has yet to turn negative.
const NEGATE: u32 = 1 << 12;
/// The value has been raised since the last failure, for work that has no part in it.
const REARMED: u32 = 1 << 13;
/// How many units of the value will never be subtracted.
const ABANDONED: u32 = !0 << 14;
const FAILURE: u32 = CAUSE | NEGATE | REARMED | ABANDONED;
/// The failure is in a page that other processes map, unless this one has shut down.
const SHARED: u32 = 1 << 11;
const REDIRECTED: u32 = 1 << 8;
const POLLED: u32 = 1 << 9;
/// The last wait for this signal and others, some of them a device's, was ended by a thread.
#[cfg(feature = "amdgpu")]
const ENDED_BY_THREAD: u32 = 1 << 10;

/// An HSA signal: an `amd_signal_t`, followed by a cache line that only the host uses.
///
/// Besides its value a signal can hold a failure, which says that the work meant to complete it
/// never will. Waits then end with that cause, until the signal is set or raised for another use.
#[repr(C)]
pub struct Signal {
    abi: AmdSignal,
    watchers: AtomicU32,
    state: AtomicU32,
    pub(crate) hub: &'static Hub,
    doorbell: AtomicPtr<&'static dyn Doorbell>,
    epoch: AtomicU32,
    history: AtomicU32,
    #[cfg(feature = "async")]
    oldest_watch: AtomicPtr<watch::Node>,
    links: ready::Links,
    #[cfg(feature = "amdgpu")]
    claim: crate::atomic::AtomicU64,
}

static_assertions::const_assert_eq!(size_of::<Signal>(), 128);

impl Signal {
    /// For a debugger in another process: the offset of the byte that holds the failure's code.
    #[doc(hidden)]
    pub const FAILURE_OFFSET: usize = core::mem::offset_of!(Self, state);

    /// A signal with the given value.
    pub const fn new(hub: &'static Hub, value: i64) -> Self {
        Self {
            abi: AmdSignal::new(value),
            watchers: AtomicU32::new(FENCE),
            state: AtomicU32::new(0),
            hub,
            doorbell: AtomicPtr::new(ptr::null_mut()),
            epoch: AtomicU32::new(0),
            history: AtomicU32::new(0),
            #[cfg(feature = "async")]
            oldest_watch: AtomicPtr::new(ptr::null_mut()),
            links: ready::Links::new(),
            #[cfg(feature = "amdgpu")]
            claim: crate::atomic::AtomicU64::new(0),
        }
    }

    /// Makes a pooled signal as good as new. A late write by its last user is at worst an extra
    /// wake-up.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn reset(&self, value: i64) {
        self.state.store(0, Relaxed);
        self.history.store(0, Relaxed);
        #[cfg(feature = "amdgpu")]
        self.forget_claim();
        self.abi.start_ts.store(0, Relaxed);
        self.abi.end_ts.store(0, Relaxed);
        self.abi.queue.store(0, Relaxed);
        self.abi.value.store(value, Relaxed);
    }

    /// The handle that packets and C use: the signal's address.
    #[inline]
    pub fn handle(&self) -> SignalHandle {
        SignalHandle(ptr::from_ref(self).expose_provenance() as u64)
    }

    /// The device-visible part. It is a pointer because a device trusts its fields.
    pub fn abi(&self) -> *const AmdSignal {
        &self.abi
    }

    /// Marks the signal as a queue's own, until the next reset.
    pub(crate) fn reserve_for_queue(&self, queue: *const crate::abi::AmdQueue) {
        self.abi.queue.store(queue.addr() as u64, Relaxed);
    }

    pub(crate) fn is_queues(&self) -> bool {
        self.abi.queue.load(Relaxed) != 0
    }

    /// The hub that the signal was made with.
    pub fn hub(&self) -> &Hub {
        self.hub
    }

    /// When the packet that completed this signal started and ended, on its agent's clock, if its
    /// queue was profiling.
    pub fn timestamps(&self) -> Option<Range<u64>> {
        // Relaxed: the caller has acquired the completion, which was released after these.
        let times = self.abi.start_ts.load(Relaxed)..self.abi.end_ts.load(Relaxed);
        (times.end != 0).then_some(times)
    }

    /// What an agent does when a packet completes: stores the times, if any, and subtracts 1.
    #[inline]
    pub fn complete(&self, times: Option<Range<u64>>) {
        if let Some(times) = times {
            self.abi.start_ts.store(times.start, Relaxed);
            self.abi.end_ts.store(times.end, Relaxed);
        }
        self.abi.value.fetch_sub(1, Release);
        self.notify();
    }

    /// Declares that something writes the value and wakes nobody, such as a device with no
    /// interrupt. Waiters then look again after naps of 20 µs to 8 ms.
    pub fn mark_polled(&self) {
        self.state.fetch_or(POLLED, Relaxed);
        // Release: pairs with `arm`, which reads the mark before any fence. Either that sees the
        // mark, or `notify` sees its bit.
        self.watchers.fetch_or(0, Release);
        self.notify();
    }

    /// Undoes [`Signal::mark_polled`].
    pub(crate) fn unmark_polled(&self) {
        self.state.fetch_and(!POLLED, Relaxed);
        self.notify();
    }

    pub(crate) fn is_polled(&self) -> bool {
        self.state.load(Relaxed) & POLLED != 0
    }

    /// Whether a device has been given work that completes the signal.
    #[inline(always)]
    fn is_claimed(&self) -> bool {
        self.claim_word() != 0
    }

    #[inline(always)]
    fn claim_word(&self) -> u64 {
        #[cfg(feature = "amdgpu")]
        return self.claim.load(Relaxed);
        #[cfg(not(feature = "amdgpu"))]
        0
    }

    /// Turns the signal into a doorbell: [`Signal::store`] rings `doorbell` and leaves the value
    /// alone. `None` turns it back. A panic in `doorbell` aborts the process, since whoever
    /// rings has packets under way, which may refer to its stack.
    pub fn redirect(&self, doorbell: Option<&'static &'static dyn Doorbell>) {
        // Release, twice: pairs with the two loads on the way to `ring`.
        self.doorbell
            .store(doorbell.map_or(ptr::null_mut(), |to| ptr::from_ref(to).cast_mut()), Release);
        match doorbell {
            Some(_) => self.state.fetch_or(REDIRECTED, Release),
            None => self.state.fetch_and(!REDIRECTED, Relaxed),
        };
    }

    /// Whether a store rings a [doorbell](Signal::redirect).
    #[inline(always)]
    pub fn is_redirected(&self) -> bool {
        // A signal that has been reset still has its last owner's doorbell, but not this flag.
        self.state.load(Relaxed) & REDIRECTED != 0
    }

    /// Makes writers fence even if the hub is asymmetric, or lets them stop. From the next
    /// `fence_all_threads` until it is turned off, a plain `SeqCst` fence will do after
    /// a watch is set, which suits a signal that is watched about as often as it is written.
    pub(crate) fn set_fenced(&self, fenced: bool) {
        match fenced {
            true => self.watchers.fetch_or(KEPT_FENCE, Relaxed),
            false => self.watchers.fetch_and(!KEPT_FENCE, Relaxed),
        };
    }

    /// Sets a watcher bit, and returns whether writers can be relied on to answer it.
    fn arm(&self, bit: u32) -> bool {
        // Release: pairs with the writer that clears the bit, which then wakes a watch or bumps an
        // epoch that the waiter has loaded already. Acquire: pairs with a writer that has just
        // cleared it, which may have been `mark_polled`.
        self.watchers.fetch_or(bit, AcqRel);
        self.announce_watcher();
        !self.is_polled()
    }

    /// Tells the platform of a new watcher, if a device's write to the signal interrupts.
    fn announce_watcher(&self) {
        #[cfg(feature = "host")]
        if self.interrupts() {
            self.hub.host.listen_for(self.handle());
        }
    }

    /// Whether the signal has a mailbox, so that a device which writes it interrupts the host.
    #[doc(hidden)]
    #[inline]
    pub fn interrupts(&self) -> bool {
        self.abi.event_mailbox.load(Relaxed) != 0
    }

    /// Whether [`Signal::notify`] would find a sleeper, a handler or a watch.
    pub(crate) fn is_watched(&self) -> bool {
        self.watchers.load(Relaxed) & !FENCE != 0
    }

    /// Wakes whatever waits on the signal. Every write through this type does so itself; call it
    /// after a device has written the value.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn notify(&self) {
        // Keeps the load below after the caller's store. The hardware's part of that is either
        // the fence in `wake_watchers` or the waiter's `fence_all_threads`.
        compiler_fence(SeqCst);
        if self.watchers.load(Relaxed) != 0 {
            crate::atomic::cold_path();
            self.wake_watchers();
        }
    }

    #[inline(never)]
    fn wake_watchers(&self) {
        #[cfg(feature = "runtime")]
        if self.watchers.load(Relaxed) & PEERS != 0 {
            self.notify_peers();
        }
        self.wake_local_watchers();
    }

    #[inline(always)]
    fn wake_local_watchers(&self) {
        let mut watchers = self.watchers.load(Relaxed);
        if watchers & (FENCE | KEPT_FENCE) != 0 {
            if watchers & FENCE != 0 && self.hub.is_asymmetric() {
                self.watchers.fetch_and(!FENCE, Relaxed);
            }
            // Pairs with the waiter's fence between arming and testing.
            fence(SeqCst);
            watchers = self.watchers.load(Relaxed);
        }
        if watchers & (HANDLERS[0] | HANDLERS[1]) != 0 {
            self.hub.ready.note_write(self);
        }
        if watchers & !LASTING == 0 {
            return;
        }
        // AcqRel: pairs with `arm` both ways.
        let answered = self.watchers.fetch_and(LASTING, AcqRel);
        if answered & OWN_EPOCH != 0 {
            self.hub.bump(&self.epoch);
        }
        #[cfg(feature = "async")]
        if answered & WATCHES != 0 {
            self.wake_watches();
        }
        #[cfg(feature = "host")]
        if answered & NEGATION != 0 {
            self.negate_once_settled();
        }
        self.hub.bump_shared(answered >> FIRST_SHARED_EPOCH);
    }
}

/// A signal stays in its slot, so a late write to a destroyed one is harmless.
#[cfg(feature = "host")]
impl crate::host::Item for Signal {
    const IS_KEPT: bool = true;

    #[inline(always)]
    fn release(signal: crate::host::Unique<'_, Self>) {
        // A barrier that still waits for the signal now faults its queue instead of hanging.
        signal.notify();
        signal.free();
    }
}

impl Doorbell for Signal {
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn ring(&self, index: u64) {
        self.store(index as i64, Order::Release);
    }

    fn nudge(&self) {
        if self.is_redirected()
            && let Some(doorbell) = self.redirection()
        {
            without_unwinding(|| doorbell.nudge());
        }
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Signal({:?} = {}", self.handle(), self.load(Order::Relaxed))?;
        if let Some(cause) = self.failure() {
            write!(f, ", failed: {cause}")?;
        }
        f.write_str(")")
    }
}
