//! Intercept queues: a proxy ring whose packets pass through interceptors into another queue.
//!
//! Whoever rings the doorbell does the work, unless another thread is at it already. A user's
//! packet is rewritten only when nothing of the one before is left over, so order always holds.
//! Nothing here waits for the wrapped queue.

mod drain;
mod forward;
mod overflow;
mod stack;

pub use overflow::Overflow;
pub use stack::{Interceptor, InterceptorId, Observer, Stage, Writer};

use crate::abi::Packet;
use crate::atomic::{AtomicU32, Ordering::*, cold_path, fence};
use crate::sync::combining::{Caller, CombiningLock};
use crate::{Consumer, Doorbell, Error, Order, Queue, Result, Signal, Signals, Wait};
use core::cell::{Cell, UnsafeCell};
use drain::DrainPass;
use forward::Forwarder;
#[cfg(feature = "runtime")]
pub(crate) use stack::{CInterceptor, CWriter};
pub(crate) use stack::{Callee, Stack};

/// What an [`InterceptQueue`] is made of.
pub struct InterceptParts<'a> {
    /// The queue that users submit to.
    pub proxy: &'a Queue<'a>,
    /// The proxy's consumer.
    pub consumer: Consumer<'a>,
    /// The queue that gets the result. It holds at least [`InterceptQueue::MIN_SIZE`] packets.
    pub wrapped: &'a Queue<'a>,
    /// A signal that the wrapped queue's consumer can complete. It must outlive that consumer.
    pub retry: &'a Signal,
    /// Where to find the completion signals of packets that will not run.
    pub signals: &'a dyn Signals,
    /// Room for interceptors: one [`Stage::EMPTY`] for each that may be attached at once.
    pub stages: &'a mut [Stage<'a>],
    /// Holds packets while the wrapped ring is full. Its length is the most packets that
    /// interceptors may make of one.
    pub overflow: &'a mut [Packet],
}

/// Passes a proxy queue's packets through a stack of [`Interceptor`]s, newest first.
///
/// [`Signal::redirect`] the proxy's doorbell here to do the work on the submitting thread. In any
/// case call [`InterceptQueue::poll`] when one of [`InterceptQueue::wake_signals`] is written.
pub struct InterceptQueue<'a> {
    proxy: &'a Queue<'a>,
    pub(crate) wrapped: &'a Queue<'a>,
    retry: &'a Signal,
    signals: &'a dyn Signals,
    /// Whether there was a backlog when the last drain pass ended.
    stalled: AtomicU32,
    /// Relaxed: the lock carries it to the holder.
    closed: AtomicU32,
    lock: CombiningLock<Guarded<'a>>,
}

/// What only the lock's holder uses.
pub(crate) struct Guarded<'a> {
    consumer: UnsafeCell<Consumer<'a>>,
    pub stack: Stack<'a>,
    last_id: Cell<u64>,
    retired: Cell<bool>,
    /// Whether the retry signal is marked as polled for want of a slot for its barrier.
    starved: Cell<bool>,
}

// SAFETY: the cells that `stack` refers to came from a `&mut`, so they move with it.
#[allow(unsafe_code)]
unsafe impl Send for Guarded<'_> {}

impl<'a> InterceptQueue<'a> {
    /// The smallest ring that can be wrapped, in packets.
    pub const MIN_SIZE: u32 = 4;

    /// An intercept queue with no interceptor, which passes packets on as they are.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] if the wrapped ring has fewer than [`InterceptQueue::MIN_SIZE`]
    /// slots, or `overflow` is empty.
    ///
    /// # Safety
    /// From now on nothing else submits to `parts.wrapped`.
    #[allow(unsafe_code)]
    pub unsafe fn new(mut parts: InterceptParts<'a>) -> Result<Self> {
        if parts.wrapped.ring().size() < Self::MIN_SIZE || parts.overflow.is_empty() {
            return Err(Error::InvalidSize);
        }
        // SAFETY: the caller leaves `wrapped` to this queue, and the parts are consumed here.
        let forwarder = unsafe { Forwarder::new(&mut parts) };
        let InterceptParts { proxy, consumer, wrapped, retry, signals, stages, .. } = parts;
        retry.store(0, Order::Relaxed);
        let guarded = Guarded {
            consumer: UnsafeCell::new(consumer),
            stack: Stack::new(stages, forwarder),
            last_id: Cell::new(0),
            retired: Cell::new(false),
            starved: Cell::new(false),
        };
        let lock = CombiningLock::new(retry.hub.platform, retry.hub.is_asymmetric(), guarded);
        let [stalled, closed] = [const { AtomicU32::new(0) }; 2];
        Ok(Self { proxy, wrapped, retry, signals, stalled, closed, lock })
    }

    /// The queue that users submit to.
    pub fn proxy(&self) -> &'a Queue<'a> {
        self.proxy
    }

    /// For dumps.
    #[cfg(feature = "dump")]
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub fn overflow(&self) -> &Overflow {
        // SAFETY: this field is only ever written through its atomics.
        unsafe { &self.lock.unguarded().stack.forwarder.overflow }
    }

    /// Puts `interceptor` on top of the stack, while packets may be flowing. It gets those
    /// submitted from now on, and those that wait in the proxy for a poll or for room.
    ///
    /// # Errors
    /// [`Error::TooManyInterceptors`] if every stage is in use, and [`Error::Closed`] after
    /// [`InterceptQueue::close`].
    pub fn attach(&self, interceptor: &'a dyn Interceptor) -> Result<InterceptorId> {
        self.attach_within(Callee::Rust(interceptor), Wait::FOREVER)
    }

    /// As [`InterceptQueue::attach`]. This and the two like it fail with [`Error::WouldDeadlock`] if
    /// an interceptor's call on another thread outlasts `wait`.
    #[inline(always)]
    pub(crate) fn attach_within(&self, callee: Callee<'a>, wait: Wait) -> Result<InterceptorId> {
        let mut outcome: Result<InterceptorId> = Err(Error::Closed);
        self.change(wait, &mut |guarded| {
            if !self.is_closed() {
                let id = InterceptorId(guarded.last_id.get() + 1);
                outcome = guarded.stack.push(callee, id).map(|()| id);
                guarded.last_id.set(id.0);
            }
        })?;
        outcome
    }

    /// Takes an interceptor out. No call to it starts after this returns, and none is under way
    /// unless the caller is one of this queue's interceptors.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if no attached interceptor has this id.
    pub fn detach(&self, id: InterceptorId) -> Result<()> {
        self.detach_within(id, Wait::FOREVER)
    }

    #[inline(always)]
    pub(crate) fn detach_within(&self, id: InterceptorId, wait: Wait) -> Result<()> {
        let mut found = false;
        let detach = &mut |guarded: &Guarded<'a>| found = guarded.stack.detach(|it| it == id);
        self.change(wait, detach)?;
        if found { Ok(()) } else { Err(Error::StaleHandle) }
    }

    /// Faults the proxy with `cause`, detaches every interceptor, and gives up whatever has not
    /// reached the wrapped queue. From one of this queue's interceptors, all that happens when
    /// the interceptor returns. Stopping the wrapped queue is the caller's job.
    pub fn close(&self, cause: Error) {
        _ = self.close_within(cause, Wait::FOREVER);
    }

    /// After a failure, the queue closes when the interceptor returns.
    #[inline(always)]
    pub(crate) fn close_within(&self, cause: Error, wait: Wait) -> Result<()> {
        self.proxy.raise(cause);
        self.closed.store(1, Relaxed);
        self.change(wait, &mut |guarded| _ = guarded.stack.detach(|_| true))
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Relaxed) != 0
    }

    /// After [`InterceptQueue::close`]: from now on a poll touches none of the parts, so a
    /// doorbell that is already on its way is harmless once they are freed.
    pub fn retire(&self) {
        _ = self.change(Wait::FOREVER, &mut |guarded| {
            guarded.retired.set(true);
            guarded.stack.forwarder.unsettled.set(true);
        });
    }

    /// Whether the caller is inside one of this queue's interceptors or markers.
    pub fn is_calling(&self) -> bool {
        self.lock.is_held_here()
    }

    /// The signals whose writes call for a poll: a device's ring of the doorbell, the retry
    /// barrier, and a fault of the wrapped queue.
    pub fn wake_signals(&self) -> [&'a Signal; 3] {
        [self.proxy.doorbell(), self.retry, self.wrapped.status()]
    }

    /// Asks for one wake-up when a poll is next called for. `watch` watches the wake signals, and
    /// it and this return whether the wake-up is sure to come.
    #[cfg(feature = "host")]
    #[doc(hidden)]
    #[must_use]
    pub fn watch(&self, watch: impl FnOnce([&'a Signal; 3]) -> bool) -> bool {
        // The retry signal is polled while the wrapped ring has no slot for its barrier.
        watch(self.wake_signals())
            || (!self.proxy.doorbell().is_polled()
                && !self.wrapped.status().is_polled()
                && self.wrapped.watch_room())
    }

    /// Whether a poll has something to do. Ask now and then while the wrapped ring is full, since
    /// its consumer may free a slot without writing a signal.
    pub fn needs_poll(&self) -> bool {
        let (faulted, wrapped_faulted) = (self.proxy.has_faulted(), self.wrapped.has_faulted());
        let stalled = self.stalled.load(Relaxed) != 0;
        (wrapped_faulted && (stalled || !faulted))
            || (stalled && self.retry.load(Order::Relaxed) == 0 && !self.is_wrapped_full())
            || ((faulted || !stalled) && self.proxy.ring().has_packet())
    }

    /// Forwards what it can, or leaves that to the thread that is at it already.
    #[inline(never)]
    pub fn poll(&self) {
        self.poll_with(self.lock.caller(), DrainPass::turn);
    }

    /// [`InterceptQueue::poll`], with the first turn inlined.
    #[inline(always)]
    pub(crate) fn poll_with<'q>(
        &'q self,
        caller: Caller,
        first_turn: impl FnOnce(&mut DrainPass<'q, 'a>, &Guarded<'a>) -> Option<&'a Signal>,
    ) {
        let pass = DrainPass::new(self);
        if let Some(doorbell) = self.lock.request(caller, pass, first_turn, DrainPass::turn) {
            cold_path();
            doorbell.notify();
        }
    }

    /// How many packets have been given up here and in the wrapped queue, the retry barrier aside.
    pub fn not_run(&self, in_wrapped: u64) -> u64 {
        let retries = u64::from(self.retry.load(Order::Relaxed) != 0);
        self.proxy.not_run() + in_wrapped.saturating_sub(retries)
    }

    /// The drain that follows takes out what `change` detaches.
    ///
    /// Not generic, so that firmware has one copy of the lock's slow path.
    fn change(&self, wait: Wait, change: &mut dyn FnMut(&Guarded<'a>)) -> Result<()> {
        let in_order = |guarded: &Guarded<'a>, is_outermost: bool| {
            // Earlier submitters may have left their packets to a thread that has not got to them.
            if is_outermost && self.proxy.doorbell().is_redirected() {
                DrainPass::whole(self).turn(guarded);
            }
            change(guarded);
        };
        if let Some(doorbell) =
            self.lock.with(wait, in_order, DrainPass::new(self), DrainPass::turn)?
        {
            doorbell.notify();
        }
        Ok(())
    }

    /// Sees to detached stages, the backlog and faults. Returns whether a packet may be rewritten.
    #[cold]
    #[inline(never)]
    fn attend(&self, guarded: &Guarded<'a>, consumer: &mut Consumer<'a>) -> bool {
        if guarded.retired.get() {
            return false;
        }
        if cfg!(feature = "host") && self.is_closed() {
            guarded.stack.detach(|_| true);
        }
        guarded.stack.tidy();
        let forwarder = &guarded.stack.forwarder;
        let stopped = self.wrapped.fault().or(self.proxy.fault().filter(|_| self.is_closed()));
        let stalled =
            (forwarder.is_troubled() || stopped.is_some()) && self.settle_backlog(guarded, stopped);
        // A marker's callback may have detached something.
        guarded.stack.tidy();
        forwarder.unsettled.set(forwarder.is_troubled() || guarded.retired.get());
        let Some(cause) = self.proxy.fault() else {
            return !stalled;
        };
        for _ in 0..consumer.ring().size() {
            let Some(packet) = consumer.pop() else {
                return false;
            };
            self.proxy.discard(&packet, cause, self.signals);
        }
        self.proxy.doorbell().notify();
        false
    }

    /// Drains the backlog, or gives it up if nothing can run any more. Returns whether any is left.
    #[cold]
    fn settle_backlog(&self, guarded: &Guarded<'a>, stopped: Option<Error>) -> bool {
        let forwarder = &guarded.stack.forwarder;
        forwarder.slowly(|| match stopped {
            Some(cause) => {
                if !self.proxy.has_faulted() {
                    // The wrapped queue has reported it.
                    self.proxy.set_fault_handled(true);
                    self.proxy.raise(cause);
                }
                forwarder.abandon(cause);
            }
            None => forwarder.drain(),
        });
        let stalled = forwarder.is_stalled();
        self.stalled.store(u32::from(stalled), Relaxed);
        // Pairs with the consumer's fence in completing the retry, and the poller's before its
        // `needs_poll`: if the poller missed the store above, the load below sees the retry done.
        fence(SeqCst);
        let unattended = stalled && self.retry.load(Order::Relaxed) == 0;
        if unattended && self.is_wrapped_full() {
            // Its read index lags, or it was full when it was wrapped. Only looking will tell.
            if !self.retry.is_polled() {
                guarded.starved.set(true);
                self.retry.mark_polled();
            }
        } else if guarded.starved.take() {
            self.retry.unmark_polled();
        } else if unattended {
            self.retry.notify();
        }
        stalled
    }

    fn is_wrapped_full(&self) -> bool {
        let ring = self.wrapped.ring();
        ring.write_index().wrapping_sub(ring.read_index()) as i64 >= i64::from(ring.size())
    }
}

impl Doorbell for InterceptQueue<'_> {
    #[inline]
    fn ring(&self, _index: u64) {
        self.poll();
    }

    fn nudge(&self) {
        if !self.is_calling() && self.needs_poll() {
            self.poll();
        }
    }
}
