//! The runtime's intercept queues: their memory, their closures, and their place above another
//! queue.

use super::{Backend, Blueprint, Entry, Queue, Queues};
use crate::abi::Packet;
use crate::host::{InlineBytes, Ref};
use crate::intercept::{CInterceptor, CWriter, Callee, Stack};
use crate::runtime::context::{self, Helper, Role};
use crate::runtime::memory::Mapping;
use crate::runtime::os;
use crate::runtime::part::{Part, Uncounted};
use crate::runtime::services::Service;
use crate::runtime::storage::Zeroable;
use crate::sync::{combining::Caller, without_unwinding};
use crate::{
    Doorbell, Error, InterceptParts, InterceptQueue, Interceptor, InterceptorId, Result, Slot,
    Stage, Wait, Waiting, Writer,
};
use core::alloc::{Layout, LayoutError};
use core::cell::UnsafeCell;
use core::ffi::c_void;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr;
use core::slice;
use core::sync::atomic::{AtomicBool, Ordering::*};

struct Intercept {
    /// It borrows from the two entries, which the table keeps until it has been retired.
    queue: InterceptQueue<'static>,
    /// This, in the form that a signal can point at.
    doorbell: UnsafeCell<MaybeUninit<&'static dyn Doorbell>>,
    /// In the queue's mapping.
    hooks: Uncounted<[Hook<()>]>,
}

// SAFETY: `doorbell` is written once, before the queue can be found.
unsafe impl Sync for Intercept {}

impl Doorbell for Intercept {
    fn ring(&self, _index: u64) {
        // SAFETY: that is the id that the hub's platform gives.
        let caller = unsafe { Caller::new(os::thread_id()) };
        self.queue.poll_with(
            caller,
            #[inline(always)]
            |pass, guarded| {
                // One frame serves the whole turn.
                let stack = &guarded.stack;
                context::enter(
                    Role::Interceptor,
                    ptr::from_ref(stack).expose_provenance(),
                    Some(stack),
                    #[inline(always)]
                    || pass.turn_with(guarded, Stack::rewrite),
                )
            },
        );
    }

    fn nudge(&self) {
        self.queue.nudge();
    }
}

/// It is in the table rather than the queue's own mapping, so that a doorbell which races with
/// the queue's end still finds it.
pub(super) struct InterceptCell(UnsafeCell<MaybeUninit<Intercept>>);

// SAFETY: it is written before its queue can be found, and only shared after that.
unsafe impl Sync for InterceptCell {}
// SAFETY: as for `Sync`; nothing in it is tied to a thread.
unsafe impl Send for InterceptCell {}
// SAFETY: any bytes are an unused cell.
unsafe impl Zeroable for InterceptCell {}

/// Room for one interceptor's closure, which is an `F` while it is taken. Zeroed memory is free.
#[repr(C)]
struct Hook<F> {
    is_taken: AtomicBool,
    closure: InlineBytes,
    holds: PhantomData<F>,
}

// SAFETY: the closure is shared only for calls, and dropped on whichever thread detaches it.
unsafe impl<F: Send + Sync> Sync for Hook<F> {}

impl Helper for Stack<'_> {
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        self.forwarder.help(waiting)
    }
}

// SAFETY: `Queue::attach` asks the closure for what this trait requires.
unsafe impl<F: Fn(&[Packet], &mut Writer<'_, '_>) + Send + Sync> Interceptor for Hook<F> {
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
        // SAFETY: the closure is there until `detached`.
        let closure = unsafe { &*self.closure.place::<F>() };
        without_unwinding(|| closure(packets, writer));
    }

    fn detached(&self) {
        // SAFETY: this is called once, after the last call.
        let closure = unsafe { self.closure.place::<F>().read() };
        // Release: pairs with `attach`, which may now reuse the room.
        self.is_taken.store(false, Release);
        without_unwinding(|| drop(closure));
    }
}

impl Entry {
    fn intercept_parts(&self) -> Option<&Intercept> {
        self.wrapped.as_ref()?;
        // SAFETY: only an intercept queue wraps another, and its cell was written with it.
        Some(unsafe {
            (*self.table.intercepts.get(self.index as usize)?.0.get()).assume_init_ref()
        })
    }

    pub(super) fn intercept(&self) -> Option<&InterceptQueue<'static>> {
        self.intercept_parts().map(|parts| &parts.queue)
    }

    fn layers(&self) -> Option<(&Intercept, &Entry)> {
        self.intercept_parts().zip(self.wrapped.as_deref())
    }
}

struct Intercepting;

impl Backend for Intercepting {
    fn raise(&self, entry: &Entry, cause: Error) {
        entry.queue().raise(entry.fault().unwrap_or(cause));
        // First, so that an interceptor that waits for one of its packets is let go.
        if let Some(wrapped) = &entry.wrapped {
            wrapped.backend.raise(wrapped, cause);
        }
    }

    fn stop(&self, entry: &Entry, cause: Error) {
        let Some((intercept, wrapped)) = entry.layers() else { return };
        // If this gives up, the interceptor that is running closes the queue when it returns.
        _ = intercept.queue.close_within(cause, context::patience());
        wrapped.backend.stop(wrapped, cause);
    }

    fn is_quiet(&self, entry: &Entry) -> bool {
        entry.intercept().is_none_or(|queue| queue.close_within(Error::Closed, Wait::NONE).is_ok())
    }

    fn is_calling(&self, entry: &Entry) -> bool {
        entry.intercept().is_some_and(InterceptQueue::is_calling)
    }

    fn release(&self, entry: &Entry) {
        entry.queue().doorbell().redirect(None);
        if let Some(intercept) = entry.intercept() {
            intercept.retire();
        }
        entry.table.recount(|counts| counts.intercept_queues -= 1);
    }

    fn not_run(&self, entry: &Entry) -> u64 {
        entry.layers().map_or(0, |(intercept, wrapped)| {
            intercept.queue.not_run(wrapped.backend.not_run(wrapped))
        })
    }
}

impl Part<Queues> {
    /// Puts an intercept queue in front of `wrapped`, which is its only handle.
    pub fn intercept(&self, wrapped: Queue) -> Result<Queue> {
        let (table, config) = (self, &self.config);
        if !table.is_grouped_with(&wrapped.entry.table) {
            return Err(Error::InvalidQueue);
        }
        let options = wrapped.entry.options;
        let slots = table.check_size(options.size, InterceptQueue::MIN_SIZE)?;
        let (stage_count, overflow_count) =
            (config.interceptors as usize, config.overflow_packets as usize);
        let lay_out = || {
            let ring = Layout::array::<Slot>(slots)?;
            let (layout, stages) = ring.extend(Layout::array::<Stage<'_>>(stage_count)?)?;
            let (layout, hooks) = layout.extend(Layout::array::<Hook<()>>(stage_count)?)?;
            let (layout, overflow) = layout.extend(Layout::array::<Packet>(overflow_count)?)?;
            Ok((layout.size(), [stages, hooks, overflow]))
        };
        let (bytes, offsets) = lay_out().map_err(|_: LayoutError| Error::OutOfMemory)?;
        let memory = Mapping::sparse(config.memory, bytes)?;
        let ring = memory.base().cast();
        let [stages, hooks, overflow] = offsets.map(|it| memory.base().as_ptr().wrapping_add(it));

        table.start_service()?;
        let retry_ref = table.signals.create_internal(0)?;
        // Acquire: pairs with the drop of each other handle, whose submissions are now over.
        let claim = wrapped.entry.handles.compare_exchange(1, Entry::WRAPPED, Acquire, Relaxed);
        claim.or(Err(Error::AlreadyClaimed))?;
        // SAFETY: the wrapped queue keeps the signal, and the new queue keeps the wrapped one.
        let retry = unsafe { &*ptr::from_ref(&*retry_ref) };
        retry.reserve_for_queue(wrapped.core().abi());
        *wrapped.entry.retry.lock(retry.hub().platform()) = Some(retry_ref);
        wrapped.entry.replace_error_handler(None);
        Ref::withdraw(&wrapped.entry);
        let wrapped = Some(wrapped.into_ref());
        let blueprint = Blueprint {
            backend: &Intercepting,
            options: &options,
            ring,
            memory: Some(memory),
            doorbell: None,
            wrapped,
        };

        let mut connect = |entry: &Entry| {
            // SAFETY: the entry stays in its slot until `release` has retired the intercept queue.
            let entry = unsafe { &*ptr::from_ref(entry) };
            let cell = table.intercepts.get(entry.index as usize);
            let (cell, wrapped) = cell.zip(entry.wrapped.as_deref()).ok_or(Error::InvalidQueue)?;
            let (proxy, wrapped, signals) = (entry.queue(), wrapped.queue(), &entry.table.signals);
            proxy.set_profiling(wrapped.is_profiling());
            // Shows from the start that its consumer need not be polled.
            proxy.wake_producers();
            // SAFETY: the proxy is new, the wrapped queue has no handle left, and the cell is the
            // new queue's own. So is the mapping, in which zero is a valid hook and packet.
            unsafe {
                (0..stage_count)
                    .for_each(|it| stages.cast::<Stage<'_>>().add(it).write(Stage::EMPTY));
                let stages = slice::from_raw_parts_mut(stages.cast(), stage_count);
                let hooks = Uncounted::new(slice::from_raw_parts(hooks.cast(), stage_count));
                let overflow = slice::from_raw_parts_mut(overflow.cast(), overflow_count);
                let consumer = entry.consumer();
                let queue = InterceptQueue::new(InterceptParts {
                    proxy,
                    consumer,
                    wrapped,
                    retry,
                    signals,
                    stages,
                    overflow,
                })?;
                let place: *mut Intercept = cell.0.get().cast();
                let doorbell = UnsafeCell::new(MaybeUninit::uninit());
                place.write(Intercept { queue, doorbell, hooks });
                proxy.doorbell().redirect(Some((*(*place).doorbell.get()).write(&*place)));
            }
            table.recount(|counts| counts.intercept_queues += 1);
            Ok(())
        };
        // SAFETY: the ring is in the blueprint's own mapping.
        let queue = Queue::new(unsafe { table.create(blueprint, &mut connect) }?);
        table.wake_task(queue.entry.index);
        Ok(queue)
    }
}

impl Queue {
    /// Shows `observer` each packet from now on, with the index at which the user submitted it.
    ///
    /// Interceptors run newest first, one call at a time, on a submitting thread or the runtime's
    /// service thread. A panic in one aborts the process.
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] unless this is an intercept queue, [`Error::TooManyInterceptors`] if
    /// it has `Config::interceptors` already, and [`Error::Closed`] once it is closed.
    /// [`Error::WouldDeadlock`] as for [`Queue::detach`].
    pub fn observe(
        &self,
        observer: impl Fn(&Packet, u64) + Send + Sync + 'static,
    ) -> Result<InterceptorId> {
        let observer = crate::Observer(observer);
        // SAFETY: an observer is an `Interceptor`, which is the same promise.
        unsafe { self.attach(move |packets, writer| observer.intercept(packets, writer)) }
    }

    /// As [`Queue::observe`], but whatever `interceptor` writes runs in place of what it got.
    ///
    /// # Errors
    /// As for [`Queue::observe`].
    ///
    /// # Safety
    /// It keeps the promise of [`Interceptor`]. In particular a scope's dispatch may be dropped
    /// or delayed, but runs at most once, unchanged except for its completion signal.
    pub unsafe fn attach<F>(&self, interceptor: F) -> Result<InterceptorId>
    where
        F: Fn(&[Packet], &mut Writer<'_, '_>) + Send + Sync + 'static,
    {
        let parts = self.entry.intercept_parts().ok_or(Error::InvalidQueue)?;
        // Acquire: pairs with `detached`.
        let room = parts.hooks.iter().find(|hook| !hook.is_taken.swap(true, Acquire));
        let room = room.ok_or(Error::TooManyInterceptors)?;
        // SAFETY: the room is ours, and is a `Hook<F>` from now until `detached`.
        let hook: &Hook<F> = unsafe {
            room.closure.place::<F>().write(interceptor);
            &*ptr::from_ref(room).cast()
        };
        let attached = parts.queue.attach_within(Callee::Rust(hook), context::patience());
        attached.inspect_err(|_| hook.detached())
    }

    /// [`Queue::attach`] for an interceptor of HSA's C API, which is given `data` and `writer`.
    ///
    /// # Safety
    /// As for [`Queue::attach`], and any thread may call `function` with those arguments.
    #[doc(hidden)]
    pub unsafe fn attach_c(
        &self,
        function: CInterceptor,
        data: *mut c_void,
        writer: CWriter,
    ) -> Result<InterceptorId> {
        let parts = self.entry.intercept_parts().ok_or(Error::InvalidQueue)?;
        let callee = Callee::C(function, data.expose_provenance(), writer);
        parts.queue.attach_within(callee, context::patience())
    }

    /// Takes an interceptor out and drops it, first waiting for a call that is under way. From
    /// one of this queue's interceptors it returns at once, and the drop follows that packet.
    ///
    /// # Errors
    /// [`Error::WouldDeadlock`] if the caller is a kernel or a callback, which that call may be
    /// waiting for, and a second has passed. The interceptor then stays. Attaching gives up likewise.
    pub fn detach(&self, interceptor: InterceptorId) -> Result<()> {
        let parts = self.entry.intercept_parts().ok_or(Error::InvalidQueue)?;
        parts.queue.detach_within(interceptor, context::patience())
    }
}
