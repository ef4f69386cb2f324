//! Intercept queues on Linux: their memory, their closures, and their place above another queue.

use super::{Backend, Blueprint, Entry, Queue, QueueOptions, Queues};
use crate::Runtime;
use crate::handler::ClosureBytes;
use crate::signal::SignalSlab;
use crate::state::State;
use crate::sys::memory::Plan;
use aqlite_core::abi::{Packet, QueueFeatures, QueueType};
use aqlite_core::sync::without_unwinding;
use aqlite_core::{
    Consumer, Doorbell, Error, HandlerId, InterceptParts, InterceptQueue, Interceptor,
    InterceptorId, Result, Slot, Stage, Writer,
};
use core::cell::UnsafeCell;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::*};

struct Intercept {
    queue: InterceptQueue<'static>,
    /// This, in the form that a signal can point at.
    doorbell: UnsafeCell<MaybeUninit<&'static dyn Doorbell>>,
    hooks: &'static [HookCell],
}

// SAFETY: `doorbell` is written once, before the queue can be found.
unsafe impl Sync for Intercept {}

impl Doorbell for Intercept {
    fn ring(&self, _index: u64) {
        // SAFETY: that is the id that `Linux` gives.
        unsafe { self.queue.poll_as(crate::sys::thread::current_id()) }
    }

    fn nudge(&self) {
        self.queue.nudge();
    }
}

/// It is in the slab rather than the queue's own mapping, so that a doorbell which races with
/// the queue's end still finds it.
pub(crate) struct InterceptCell(UnsafeCell<MaybeUninit<Intercept>>);

// SAFETY: it is written before its queue can be found, and only shared after that.
unsafe impl Sync for InterceptCell {}

/// Room for one interceptor's closure. Zeroed memory is a free one.
#[repr(C)]
struct HookCell {
    taken: AtomicBool,
    closure: UnsafeCell<ClosureBytes>,
}

// SAFETY: `taken` gives the closure to one owner at a time.
unsafe impl Sync for HookCell {}

/// A [`HookCell`] that holds an `F`.
#[repr(C)]
struct Hook<F> {
    taken: AtomicBool,
    closure: Aligned<UnsafeCell<ManuallyDrop<F>>>,
}

#[repr(C, align(16))]
struct Aligned<T>(T);

// SAFETY: the closure is shared only for calls, and dropped on whichever thread detaches it.
unsafe impl<F: Send + Sync> Sync for Hook<F> {}

// SAFETY: `Queue::attach` asks the closure for what this trait requires.
unsafe impl<F: Fn(&[Packet], &mut Writer<'_, '_>) + Send + Sync> Interceptor for Hook<F> {
    fn intercept(&self, packets: &[Packet], writer: &mut Writer<'_, '_>) {
        // SAFETY: the closure is there until `detached`.
        without_unwinding(|| unsafe { (*self.closure.0.get())(packets, writer) });
    }

    fn detached(&self) {
        // SAFETY: this is called once, after the last call.
        let closure = unsafe { ManuallyDrop::take(&mut *self.closure.0.get()) };
        // Release: pairs with `attach`, which may now reuse the cell.
        self.taken.store(false, Release);
        without_unwinding(|| drop(closure));
    }
}

impl Entry {
    fn intercept_parts(&self, state: &'static State) -> Option<&'static Intercept> {
        let cell =
            state.queues.intercepts.get(self.index as usize).filter(|_| self.wrapped.is_some())?;
        // SAFETY: only an intercept queue wraps another, and its cell was written with it.
        Some(unsafe { (*cell.0.get()).assume_init_ref() })
    }

    pub(crate) fn intercept(
        &self,
        state: &'static State,
    ) -> Option<&'static InterceptQueue<'static>> {
        self.intercept_parts(state).map(|parts| &parts.queue)
    }

    fn layers(&self, state: &'static State) -> Option<(&'static InterceptQueue<'static>, &Entry)> {
        self.intercept(state).zip(self.wrapped.as_deref())
    }
}

struct Intercepting;

impl Backend for Intercepting {
    fn raise(&self, state: &'static State, entry: &Entry, cause: Error) {
        entry.queue.raise(entry.fault().unwrap_or(cause));
        // First, so that an interceptor that waits for one of its packets is let go.
        if let Some(wrapped) = &entry.wrapped {
            wrapped.backend.raise(state, wrapped, cause);
        }
    }

    fn stop(&self, state: &'static State, entry: &Entry, cause: Error) {
        if let Some((intercept, wrapped)) = entry.layers(state) {
            intercept.close(cause);
            wrapped.backend.stop(state, wrapped, cause);
        }
    }

    fn is_calling(&self, state: &'static State, entry: &Entry) -> bool {
        entry.intercept(state).is_some_and(InterceptQueue::is_calling)
    }

    fn release_later(&self, state: &'static State, entry: &Entry) {
        state.service.release_later(state, entry.index);
    }

    fn release(&self, state: &'static State, entry: &Entry) {
        entry.queue.doorbell().redirect(None);
        if let Some(intercept) = entry.intercept(state) {
            intercept.retire();
        }
    }

    fn not_run(&self, state: &'static State, entry: &Entry) -> u64 {
        entry.layers(state).map_or(0, |(intercept, wrapped)| {
            intercept.not_run(wrapped.backend.not_run(state, wrapped))
        })
    }
}

impl Runtime {
    /// Puts an intercept queue of the same size in front of `wrapped`, a queue of any kind with
    /// room for at least four packets. Priority, CU mask, profiling and errors pass through.
    ///
    /// `wrapped` must be the only handle to its queue, or this fails with
    /// [`Error::AlreadyClaimed`]. Its error callback is removed: set one on the result. On any
    /// failure the handle is dropped, which closes the queue if it was the last.
    ///
    /// ```
    /// use aqlite_os_linux::{Grid, Runtime};
    /// use std::sync::atomic::{AtomicU64, Ordering};
    ///
    /// static SEEN: AtomicU64 = AtomicU64::new(0);
    /// let runtime = Runtime::new()?;
    /// let queue = runtime.intercept(runtime.queue()?)?;
    /// queue.observe(|_packet, _index| _ = SEEN.fetch_add(1, Ordering::Relaxed))?;
    /// queue.run(Grid::SINGLE, |_| ())?;
    /// assert_eq!(SEEN.load(Ordering::Relaxed), 1);
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    pub fn intercept(&self, wrapped: Queue) -> Result<Queue> {
        let state = self.state.get();
        if !core::ptr::eq(wrapped.runtime_state(), state) {
            return Err(Error::InvalidQueue);
        }
        let options = options_like(&wrapped);
        let mut plan = Plan::default();
        let ring =
            plan.array::<Slot>(Queues::check_size(state, options.size, InterceptQueue::MIN_SIZE)?);
        let stages = plan.array::<MaybeUninit<Stage<'static>>>(state.config.interceptors as usize);
        let hooks = plan.array::<HookCell>(state.config.interceptors as usize);
        let overflow = plan.array::<Packet>(state.config.overflow_packets as usize);
        let memory = plan.map(state.config.memory)?;
        let ring = NonNull::new(ring.pointer(&memory).cast()).ok_or(Error::OutOfMemory)?;
        // SAFETY: the plan made the mapping, which lives until the intercept queue has retired.
        // Zero is valid for all three, and the stages are initialised before they are used as such.
        let (mut buffers, hooks) = unsafe {
            let stages = stages.unique(&memory);
            stages.fill(MaybeUninit::new(Stage::EMPTY));
            (Some((stages.assume_init_mut(), overflow.unique(&memory))), hooks.shared(&memory))
        };

        state.service.start(state)?;
        let retry_pin = state.signals.create_internal(0)?;
        // Acquire: pairs with the drop of each other handle, whose submissions are now over.
        let claim = wrapped.entry.handles.compare_exchange(1, Entry::WRAPPED, Acquire, Relaxed);
        claim.or(Err(Error::AlreadyClaimed))?;
        let retry = retry_pin.get();
        SignalSlab::reserve_for_queue(retry, wrapped.core().abi());
        *wrapped.entry.retry.lock(state.platform) = Some(retry_pin);
        wrapped.entry.replace_error_handler(state, HandlerId(0));
        state.queues.withdraw(&wrapped.entry);
        let wrapped = Some(wrapped.into_pin());
        let blueprint = Blueprint {
            backend: &Intercepting,
            options: &options,
            ring,
            memory: Some(memory),
            doorbell: None,
            wrapped,
        };

        let mut connect = |entry: &'static Entry| {
            let cell = state.queues.intercepts.get(entry.index as usize);
            let ((cell, wrapped), (stages, overflow)) = cell
                .zip(entry.wrapped.as_deref())
                .zip(buffers.take())
                .ok_or(Error::InvalidQueue)?;
            let (proxy, wrapped, signals) = (&entry.queue, &wrapped.queue, &state.signals);
            proxy.set_profiling(wrapped.is_profiling());
            // Shows from the start that its consumer need not be polled.
            proxy.wake_producers();
            // SAFETY: the proxy is new, the wrapped queue has no handle left, and the cell is the
            // new queue's own.
            unsafe {
                let consumer = Consumer::new(proxy.ring());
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
            Ok(())
        };
        // SAFETY: the ring is in the blueprint's own mapping.
        let queue = Queue::new(unsafe { Queues::create(state, blueprint, &mut connect) }?);
        state.service.request(state, queue.entry.index);
        Ok(queue)
    }
}

fn options_like(queue: &Queue) -> QueueOptions {
    // SAFETY: the handle keeps the block, and these are only loads.
    let abi = unsafe { &(*queue.core().abi()).hsa };
    let mut options = QueueOptions::with_size(queue.core().ring().size());
    options.queue_type =
        zerocopy::try_transmute!(abi.queue_type.load(Relaxed)).unwrap_or(QueueType::Multi);
    options.features = QueueFeatures::from_bits_retain(abi.features.load(Relaxed));
    options.tag = queue.tag();
    options
}

impl Queue {
    /// Shows `observer` each packet from now on, with the index at which the user submitted it.
    /// A queue that is not an intercept queue refuses with [`Error::InvalidQueue`].
    ///
    /// Interceptors run newest first, one call at a time, on a submitting thread or the runtime's
    /// service thread. A panic in one aborts the process.
    pub fn observe(
        &self,
        observer: impl Fn(&Packet, u64) + Send + Sync + 'static,
    ) -> Result<InterceptorId> {
        let observer = aqlite_core::Observer(observer);
        // SAFETY: an observer is an `Interceptor`, which is the same promise.
        unsafe { self.attach(move |packets, writer| observer.intercept(packets, writer)) }
    }

    /// As [`Queue::observe`], but whatever `interceptor` writes runs in place of what it got.
    ///
    /// # Safety
    /// It keeps the promise of [`Interceptor`]. In particular a scope's dispatch may be dropped
    /// or delayed, but runs at most once, unchanged except for its completion signal.
    pub unsafe fn attach<F>(&self, interceptor: F) -> Result<InterceptorId>
    where
        F: Fn(&[Packet], &mut Writer<'_, '_>) + Send + Sync + 'static,
    {
        ClosureBytes::assert_fits::<F>();
        let parts = self.entry.intercept_parts(self.runtime_state()).ok_or(Error::InvalidQueue)?;
        // Acquire: pairs with `detached`.
        let cell = parts
            .hooks
            .iter()
            .find(|cell| !cell.taken.swap(true, Acquire))
            .ok_or(Error::TooManyInterceptors)?;
        // SAFETY: the cell is ours and an `F` fits, so it is now a `Hook<F>`, until `detached`.
        let hook: &'static Hook<F> = unsafe {
            cell.closure.get().cast::<F>().write(interceptor);
            &*core::ptr::from_ref(cell).cast()
        };
        parts.queue.attach(hook).inspect_err(|_| hook.detached())
    }

    /// Takes an interceptor out and drops it, first waiting for a call that is under way. From
    /// one of this queue's interceptors it returns at once, and the drop follows that packet.
    pub fn detach(&self, interceptor: InterceptorId) -> Result<()> {
        self.entry.intercept(self.runtime_state()).ok_or(Error::InvalidQueue)?.detach(interceptor)
    }
}
