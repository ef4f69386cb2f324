//! One stream's place in the slab, and the pins that keep it open.
//!
//! A slot keeps its core stream, signals and thread for as long as the runtime lives, so an event
//! is never left dangling, and neither is a signal that another stream's barrier names. What a
//! stream has while it is open is its tenancy, which ends with its last pin.

use super::agent::Agent;
use super::file::File;
use super::server::Server;
use super::table::Builtins;
use super::{Activity, Enqueue};
use crate::Queue;
use crate::state::{Kept, State};
use crate::sys::memory::Mapping;
use aqlite_core::stream::{self as core_stream, Device, Route, Transfer};
use aqlite_core::{Error, Result, Rules, Signal};
use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::Deref;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

pub(super) struct Tenancy {
    pub id: u64,
    pub queue: Queue,
    pub agent: &'static dyn Agent,
    pub builtins: Builtins,
    pub rules: Rules,
    /// Whether the agent runs this runtime's native kernels.
    pub native: bool,
    pub cooperative: bool,
    pub kernarg_bytes: usize,
    pub print_buffer: *mut [u8],
    /// `None` is standard output.
    pub output: Option<File>,
    pub _memory: Mapping,
}

impl Tenancy {
    /// The descriptor that kernels print to.
    pub fn print_to(&self) -> c_int {
        self.output.as_ref().map_or(libc::STDOUT_FILENO, |file| file.0)
    }

    /// Whether this stream's kernels can have children on `other`.
    pub fn can_parent(&self, other: &Self) -> bool {
        let device = self.agent.device_id();
        (self.native && other.native) || (device != 0 && device == other.agent.device_id())
    }
}

pub(super) struct Slot {
    pub core: core_stream::Stream<'static>,
    pub state: &'static State,
    pub index: u32,
    pub tables: ManuallyDrop<Mapping>,
    pub server: Server,
    /// Whether a pin has been turned into a number, as in C.
    pub raw: AtomicBool,
    /// The index of the device queue that a parent under way waits for, or `u32::MAX`.
    pub awaited: AtomicU32,
    /// Once it has ended after a fault, the next of its queue's `orphan_streams`.
    pub next_orphan: AtomicU32,
    /// Refers to this slot, so it is written once the slot has an address.
    pub enqueue: UnsafeCell<MaybeUninit<Enqueue<'static>>>,
    pub tenancy: UnsafeCell<MaybeUninit<Tenancy>>,
}

// SAFETY: the tenancy is written and taken only while the core stream is detached and nobody has a
// pin. The print buffer is used by one command at a time.
unsafe impl Sync for Slot {}

impl Slot {
    /// The caller has a pin, or has been called by the attached core stream.
    #[inline]
    pub fn tenancy(&self) -> &Tenancy {
        // SAFETY: in both cases the tenancy is there.
        unsafe { (*self.tenancy.get()).assume_init_ref() }
    }

    #[inline]
    pub fn enqueue(&self) -> &Enqueue<'static> {
        // SAFETY: `build` wrote it.
        unsafe { (*self.enqueue.get()).assume_init_ref() }
    }

    /// Whether this thread is inside something that the stream's end would wait for.
    pub fn is_calling(&'static self) -> bool {
        self.core.is_calling() || self.is_in_queue()
    }

    fn is_in_queue(&self) -> bool {
        self.tenancy().queue.entry.is_calling()
    }

    /// Drains the stream and frees its slot.
    ///
    /// # Safety
    /// Its last pin has gone, and this is called once for that.
    pub unsafe fn terminate(&'static self) {
        self.server.close();
        // It fails only for a thread that is inside the stream.
        while self.core.detach().is_err() {}
        // SAFETY: the stream is detached and has no pin.
        let tenancy = unsafe { self.tenancy.get().read().assume_init() };
        self.state.streams.report(self.state, tenancy.id, Activity::Destroyed);
        // After a fault, packets that name the slot's signals may still be in a ring, or in the hands
        // of a soft queue's consumer. So the slot is not reused until the queue is freed.
        let has_faulted = tenancy.queue.fault().is_some();
        if has_faulted {
            let orphans = &tenancy.queue.entry.innermost().orphan_streams;
            // Relaxed: the list is read only after the queue's last pin has gone.
            self.next_orphan.store(orphans.swap(self.index + 1, Relaxed), Relaxed);
        }
        let (state, index) = (self.state, self.index);
        drop(tenancy);
        if !has_faulted {
            state.streams.table.recycle(index);
        }
    }
}

impl Device for Slot {
    fn route(&self, transfer: &Transfer) -> Route {
        self.tenancy().agent.route(transfer, &self.tenancy().builtins)
    }

    fn start_transfer(&self, transfer: &Transfer, ready: &Signal, done: &Signal) -> Result<()> {
        self.tenancy().agent.start_transfer(transfer, ready, done)
    }

    unsafe fn transfer_on_host(&self, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.tenancy().agent.transfer_on_host(transfer) }
    }

    fn host_time(&self, timestamp: u64) -> u64 {
        self.tenancy().agent.host_time(timestamp)
    }

    fn stop(&self, _queue: &aqlite_core::Queue<'_>, cause: Error) -> bool {
        self.tenancy().queue.entry.close(cause);
        !self.is_in_queue()
    }

    #[inline]
    fn summon(&self) -> bool {
        self.server.summon(self)
    }
}

/// Keeps a stream open. It does not keep the runtime mapped.
pub(super) struct StreamPin(Kept<Slot>);

impl StreamPin {
    /// Takes over a pin that was forgotten.
    ///
    /// # Safety
    /// A pin of this slot was forgotten, and is taken over only here.
    pub unsafe fn adopt(slot: &'static Slot) -> Self {
        Self(Kept::new(slot))
    }

    /// Another pin, for a caller that is covered by one already.
    pub fn new(slot: &'static Slot) -> Self {
        slot.state.streams.table.pin_held(slot.index);
        Self(Kept::new(slot))
    }

    #[inline]
    pub fn get(&self) -> &'static Slot {
        self.0.get()
    }
}

impl Deref for StreamPin {
    type Target = Slot;

    fn deref(&self) -> &Slot {
        self.get()
    }
}

impl Drop for StreamPin {
    fn drop(&mut self) {
        let slot = self.get();
        if !slot.state.streams.table.unpin(slot.index) {
        } else if slot.is_calling() {
            slot.server.terminate_later(slot);
        } else {
            // SAFETY: that was the last pin.
            unsafe { slot.terminate() };
        }
    }
}
