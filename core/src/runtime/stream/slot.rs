//! One stream's place in the slab, and the end of a stream.
//!
//! A slot keeps its core stream and signals for as long as the runtime lives, so an event is never
//! left dangling, and neither is a signal that another stream's barrier names. The rest is an
//! [`OpenStream`], which ends after the last reference.

use super::Activity;
use super::file::File;
use super::server::Server;
use super::table::{Builtins, Streams};
use crate::abi::SignalHandle;
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::host::{CacheLine, Item, Unique};
use crate::runtime::Queue;
use crate::runtime::agent::{AgentOps, Host};
use crate::runtime::context::{self, Helper, Role};
use crate::runtime::memory::{Mapping, MemoryRef};
use crate::runtime::part::Link;
use crate::runtime::services::ServiceKind;
use crate::runtime::slab::Ref;
use crate::stream::{self as core_stream, Device, Route, Transfer};
use crate::{Awaited, Error, Result, Rules, Signal, Waiting, log};
use core::cell::{Cell, UnsafeCell};
use core::mem::{ManuallyDrop, MaybeUninit};
use core::sync::atomic::AtomicBool;

/// Keeps a stream open. It does not keep the runtime mapped.
pub(super) type StreamRef = Ref<Slot>;

/// What a stream has while it is open.
pub(super) struct OpenStream {
    pub id: u64,
    /// What a handle dereferences to.
    pub enqueue: super::Enqueue<'static>,
    pub queue: Queue,
    #[cfg(feature = "kfd")]
    pub gpu: Option<super::gpu::GpuStream>,
    /// What the agent and the host both use at one address: for arguments and buffers.
    pub memory: MemoryRef,
    pub builtins: Builtins,
    pub rules: Rules,
    /// Whether the agent runs this runtime's native kernels.
    pub is_native: bool,
    pub is_cooperative: bool,
    pub kernargs: Mapping,
    pub kernarg_bytes: usize,
    pub print_bytes: usize,
    /// Mapped for the first launch that prints.
    pub print_buffer: spin::Once<Mapping>,
    /// `None` is standard output.
    pub output: Option<File>,
    /// Whether C holds a reference, as the stream's id.
    pub is_raw: AtomicBool,
    /// Whether C has destroyed the stream, and so has already waited for it.
    pub is_destroyed: AtomicBool,
}

impl OpenStream {
    pub fn agent(&self) -> &dyn AgentOps {
        #[cfg(feature = "kfd")]
        if let Some(stream) = &self.gpu {
            return &stream.gpu;
        }
        &Host
    }

    /// The driver's number for the stream's GPU, or 0 on any other agent.
    pub fn gpu_id(&self) -> u32 {
        #[cfg(feature = "kfd")]
        if let Some(stream) = &self.gpu {
            return stream.gpu.info().driver_id;
        }
        0
    }

    /// Whether this stream's kernels are `other`'s too.
    pub fn shares_agent_with(&self, other: &Self) -> bool {
        let device = self.gpu_id();
        (self.is_native && other.is_native) || (device != 0 && device == other.gpu_id())
    }
}

pub(super) struct Slot {
    /// Its lifetime is erased: it borrows `tables`, `open` and the runtime's signals.
    pub core: CacheLine<core_stream::Stream<'static>>,
    pub streams: Link<Streams>,
    pub index: u32,
    pub tables: Mapping,
    pub server: Server,
    /// How many launches that have not been released have this stream as their device queue.
    pub parents: AtomicU32,
    /// The index of the device queue of the parent under way on this stream, or `u32::MAX`.
    pub device_queue: AtomicU32,
    /// Once the stream has ended after a fault, the next in its queue's list of such slots.
    pub next_faulted: AtomicU32,
    /// How many of its host steps and callbacks wait for a signal of the program's. Relaxed: it guards no data.
    pub signal_waits: AtomicU32,
    pub open: UnsafeCell<MaybeUninit<OpenStream>>,
}

// SAFETY: `open` is written and taken only while the core stream is detached and has no reference.
unsafe impl Sync for Slot {}

impl Item for Slot {
    const IS_KEPT: bool = true;

    /// Drains the stream and ends it. If the stream cannot drain now, its server does both later.
    fn release(unique: Unique<'_, Self>) {
        let slot = ManuallyDrop::new(unique);
        // The release of a parent is a step of its own stream, so it does not wait.
        let has_drained =
            match slot.parents.load(Relaxed) > 0 || slot.open().is_destroyed.load(Relaxed) {
                true => slot.core().query() != Ok(false),
                false => slot.drain_for_drop(),
            };
        if has_drained && !slot.is_calling() {
            // SAFETY: the last reference has gone, and the server has not been given the stream.
            unsafe { slot.end() };
        } else {
            slot.end_later();
        }
    }
}

impl Slot {
    /// The caller has a reference, or has been called by the attached core stream.
    #[inline]
    pub fn open(&self) -> &OpenStream {
        // SAFETY: in both cases the stream has not ended.
        unsafe { (*self.open.get()).assume_init_ref() }
    }

    /// The core stream, for as long as the slot is borrowed.
    #[inline]
    pub fn core(&self) -> &core_stream::Stream<'_> {
        // SAFETY: only the lifetime differs. All that the stream stores under the shorter one is a
        // slot of the same slab, or is kept by `open` or by an argument block until it is out of use.
        unsafe { &*core::ptr::from_ref(&self.core.0).cast() }
    }

    /// Returns whether the stream has drained, or else has waited too long for the program.
    pub fn drain_for_drop(&self) -> bool {
        self.streams.wait_for_drop(&|| self.core().drain_unless_stalled())
    }

    /// Refuses a call that could not give up half-way, from inside the stream's own code.
    pub fn check_not_calling(&self) -> Result<()> {
        let is_inside = context::is_within(Role::Stream, core::ptr::from_ref(self).addr());
        if is_inside || self.is_calling() { Err(Error::WouldDeadlock) } else { Ok(()) }
    }

    /// The buffer that kernels print to, with its header.
    pub fn print_buffer(&self) -> Result<*mut [u8]> {
        let open = self.open();
        let len = open.print_bytes.saturating_add(super::services::PRINT_HEADER_BYTES);
        let mapping = match open.print_buffer.get() {
            Some(mapping) => mapping,
            None => {
                let mapping = Mapping::sparse(open.memory, len)?;
                open.print_buffer.call_once(|| mapping)
            }
        };
        Ok(core::ptr::slice_from_raw_parts_mut(mapping.base().as_ptr(), len))
    }

    /// Ends a stream that has drained, and frees its slot.
    ///
    /// # Safety
    /// Its last reference has gone, and this is called once for that.
    pub unsafe fn end(&self) {
        self.close_server();
        // Only a callback that another thread has just added can be left, and it must be waited for.
        let unreported = loop {
            if let Ok(unreported) = context::without_help(|| self.core().detach()) {
                break unreported;
            }
        };
        #[cfg(feature = "probe")]
        self.withdraw();
        // SAFETY: the stream is detached and has no reference.
        let open = unsafe { self.open.get().read().assume_init() };
        let (streams, fault) = (&self.streams, open.queue.fault());
        match unreported {
            // A fault has been reported for its queue, and the program has caused the other two.
            None | Some(Error::Cancelled | Error::ShutDown) => {}
            Some(_) if unreported == fault => {}
            Some(cause) => {
                log!(Error, "stream {:#x} ended with a failed command: {cause}", open.id)
            }
        }
        streams.report(open.id, Activity::Destroyed);
        // After a fault, packets that name the slot's signals may still be in a ring, or in the hands
        // of a soft queue's consumer. So the slot is not reused until the queue is freed.
        let consumed = open.queue.entry.innermost();
        if let Some(list) = streams.faulted.get(consumed.index as usize).filter(|_| fault.is_some())
        {
            consumed.add_dependant(ServiceKind::Streams);
            // Relaxed: the list is read only after the queue's last reference has gone.
            self.next_faulted.store(list.swap(self.index + 1, Relaxed), Relaxed);
            return;
        }
        drop(open);
        // SAFETY: `release` gave up the slot's owner, and only this call takes it back.
        drop(unsafe { streams.slab.unique_from_index(self.index) });
    }
}

/// How long another thread is given to write a signal, before a wait for it counts as a deadlock.
const PATIENCE_NS: u64 = 1_000_000_000;

impl Streams {
    /// If a wait has no end but a signal of the program's: that signal, and whether it is overdue.
    fn awaited_of_program(&self, waiting: &Waiting) -> Option<(SignalHandle, bool)> {
        let Awaited::Completion(signal) = waiting.awaited else { return None };
        (self.signals.is_programs(signal) && !waiting.has_deadline)
            .then_some((signal, waiting.waited_ns > PATIENCE_NS))
    }

    /// Calls `wait` on behalf of a drop. In poll mode that runs the program's code, which may wait in
    /// turn for what the dropping thread would do next.
    pub(super) fn wait_for_drop(&self, wait: &dyn Fn() -> bool) -> bool {
        match self.config.poll_mode {
            true => context::enter(Role::Drop, 0, Some(self), wait),
            false => wait(),
        }
    }
}

impl Helper for Streams {
    /// Inside a drop, ends an overdue wait for the program once there is nothing else to do.
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        match self.awaited_of_program(waiting) {
            Some((_, true)) if !waiting.awaits_device => {
                self.services.poll().then_some(Some(true)).ok_or(Error::WouldDeadlock)
            }
            _ => Ok(None),
        }
    }
}

/// A host step or a callback that is running.
struct Call<'a> {
    slot: &'a Slot,
    /// Whether it is counted in [`Slot::signal_waits`].
    awaits_signal: Cell<bool>,
}

impl Helper for Call<'_> {
    /// Sends on the commands that only this thread would, and refuses a wait for a signal that only
    /// a later command is seen to write.
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        if let Some((signal, is_overdue)) = self.slot.streams.awaited_of_program(waiting) {
            if !self.awaits_signal.replace(true) {
                self.slot.signal_waits.fetch_add(1, Relaxed);
            }
            if is_overdue && self.slot.will_complete(signal) {
                return Err(Error::WouldDeadlock);
            }
        }
        Ok(Some(self.slot.core().advance()))
    }

    fn set_waiting(&self, is_waiting: bool) {
        if !is_waiting && self.awaits_signal.replace(false) {
            self.slot.signal_waits.fetch_sub(1, Relaxed);
        }
    }
}

impl<'a> Device<'a> for Slot {
    fn route(&self, transfer: &Transfer) -> Route {
        let open = self.open();
        match open.is_native && self.streams.router().is_on_host(transfer) {
            true => Route::Kernel(open.builtins.transfer),
            false => open.agent().route(open.queue.entry.innermost(), transfer),
        }
    }

    fn start_transfer(&self, transfer: &Transfer, ready: &Signal, done: &Signal) -> Result<()> {
        let open = self.open();
        open.agent().start_transfer(open.queue.entry.innermost(), transfer, ready, done)?;
        #[cfg(feature = "probe")]
        self.trace_transfer(transfer, done);
        Ok(())
    }

    unsafe fn transfer_on_host(&self, transfer: &Transfer) -> Result<()> {
        // SAFETY: both have the same requirements.
        unsafe { self.streams.router().run(transfer) }
    }

    fn host_time(&self, timestamp: u64) -> u64 {
        self.open().agent().host_time(timestamp)
    }

    fn stop(&self, _queue: &crate::Queue<'_>, cause: Error) -> bool {
        self.open().queue.entry.try_close(cause)
    }

    #[inline]
    fn wake_server(&self) -> bool {
        self.request_service()
    }

    fn call(&self, function: &mut dyn FnMut()) {
        let address = core::ptr::from_ref(self).addr();
        let call = Call { slot: self, awaits_signal: Cell::new(false) };
        context::enter(Role::Stream, address, Some(&call), function);
    }

    fn is_calling(&self) -> bool {
        self.open().queue.entry.is_calling()
    }

    fn awaits_program(&self) -> bool {
        self.signal_waits.load(Relaxed) > 0 || self.open().queue.entry.awaits_program()
    }

    #[inline]
    fn is_in_callback(&self) -> bool {
        context::is_in_callback()
    }

    fn is_in_drop(&self) -> bool {
        context::is_within(Role::Drop, 0)
    }

    fn find_stream(
        &'a self,
        test: &dyn Fn(&'a core_stream::Stream<'a>) -> bool,
    ) -> Option<&'a core_stream::Stream<'a>> {
        self.streams.all().map(Slot::core).find(|stream| test(stream))
    }
}
