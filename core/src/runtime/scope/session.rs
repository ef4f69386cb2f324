//! One scope's life: submitting its closures, waiting for them, and withdrawing them.

use crate::abi::{Barrier, Condition, Grid, KernelDispatch, KernelObject, SignalHandle};
use crate::host::Ref;
use crate::runtime::cpu::{Cpu, Running, ScopeSlot, Store, Tag, Workgroup};
use crate::runtime::memory::Mapping;
use crate::runtime::part::Part;
use crate::runtime::queue::Entry;
use crate::runtime::{Queue, Signal};
use crate::{Dispatch, Error, Order, Reservation, Result, Rules, Wait};
use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::ptr;

/// How a closure is dispatched. A [`Grid`] converts into one.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    grid: Grid,
    group_bytes: u32,
    ordered: bool,
    #[cfg_attr(not(feature = "probe"), allow(dead_code))]
    name: Option<&'static str>,
}

impl Launch {
    /// Over `grid`, with no group memory, free to overlap the dispatches before it.
    pub const fn new(grid: Grid) -> Self {
        Self { grid, group_bytes: 0, ordered: false, name: None }
    }

    /// Sets the barrier bit: it starts once everything before it in the queue has completed.
    #[must_use]
    pub const fn ordered(self) -> Self {
        Self { ordered: true, ..self }
    }

    /// Names the kernel in traces, profiles and dumps, in place of the closure's type.
    #[must_use]
    pub const fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Gives each workgroup this much [group memory](Workgroup::group_memory).
    #[must_use]
    pub const fn group_memory(self, group_bytes: u32) -> Self {
        Self { group_bytes, ..self }
    }
}

impl From<Grid> for Launch {
    fn from(grid: Grid) -> Self {
        Self::new(grid)
    }
}

/// An open scope. Only one call on it is under way at a time.
pub(super) struct Session<'q> {
    queue: &'q Queue,
    cpu: &'q Part<Cpu>,
    scope: ManuallyDrop<Ref<'q, ScopeSlot>>,
    kernel: Cell<KernelObject>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Its closures borrow, so it cannot end before they have.
    Borrowing,
    /// The same, inside a dispatch of its own queue. Each of its calls is carried out at once.
    Child,
    /// Its closure and buffer are its own.
    Task,
}

/// Frees the slots of a queue's scopes that ended early, if their packets have gone.
#[inline]
fn release_orphans(cpu: &Cpu, entry: &Entry, may_submit: bool) {
    let consumed = entry.innermost();
    cpu.scopes.release_orphans(consumed.index, &|store, done| {
        let has_passed =
            |end: u64| consumed.queue().ring().read_index().wrapping_sub(end) as i64 >= 0;
        store.is_uncovered &= !store.end.is_some_and(has_passed);
        if may_submit && store.is_uncovered {
            store.cover(entry.queue(), done);
        }
        store.is_settled(done)
    });
}

impl<'q> Session<'q> {
    #[inline]
    pub fn open(queue: &'q Queue, mut kind: Kind) -> Result<Self> {
        let consumed = queue.entry.innermost();
        let cpu = Cpu::running_closures_of(consumed).ok_or(Error::Unsupported)?;
        queue.fault().map_or(Ok(()), Err)?;
        let mut parent: *const Running<'_> = ptr::null();
        Running::with_current(|running| {
            if kind == Kind::Borrowing {
                parent = ptr::from_ref(running).cast();
                if running.is_on(cpu) && Running::holds_up(consumed.queue()) {
                    kind = Kind::Child;
                }
            }
        });
        release_orphans(cpu, &queue.entry, true);
        // SAFETY: a borrowing session ends inside the call that opened it, and waits for its dispatches.
        let open = || unsafe { cpu.scopes.open(&cpu.signals, parent) };
        let scope = open().or_else(|_| {
            // Other queues may hold slots that they no longer need.
            consumed.table.iter().for_each(|entry| release_orphans(cpu, &entry, false));
            open()
        })?;
        Ok(Self::with_scope(queue, cpu, scope, kind))
    }

    #[inline]
    fn with_scope(
        queue: &'q Queue,
        cpu: &'q Part<Cpu>,
        scope: Ref<'q, ScopeSlot>,
        kind: Kind,
    ) -> Self {
        let kernel = Cell::new(Tag::Scope.on(Ref::key(&scope)));
        Self { queue, cpu, scope: ManuallyDrop::new(scope), kernel, kind }
    }

    /// Leaves a task's session open, for [`Session::resume`].
    pub fn suspend(self) -> u32 {
        Ref::index(&ManuallyDrop::new(self).scope)
    }

    /// # Safety
    /// `index` came from `suspend` of a session on this queue, and is used only here.
    pub unsafe fn resume(queue: &'q Queue, index: u32) -> Option<Self> {
        let cpu = Cpu::running_closures_of(queue.entry.innermost())?;
        // SAFETY: `suspend` left the owner's reference counted.
        let scope = unsafe { cpu.scopes.registry.slab().ref_from_index(index) };
        Some(Self::with_scope(queue, cpu, scope, Kind::Task))
    }

    #[inline]
    fn with_store<R>(&self, function: impl FnOnce(&mut Store) -> R) -> R {
        // SAFETY: the session owns the slot, and no function that is given the store uses the session.
        function(unsafe { self.scope.store() })
    }

    /// Makes room for `signals` signals and a closure of type `F` in the store, and for `packets`
    /// packets in the ring.
    #[inline]
    fn reserve<F>(
        &self,
        signals: usize,
        packets: usize,
        wait: Wait,
    ) -> Result<Reservation<'q, &'q crate::Signal>> {
        self.make_room::<F>(signals, wait)?;
        self.queue.core().reserve(packets, wait)
    }

    #[inline]
    fn make_room<F>(&self, signals: usize, wait: Wait) -> Result<()> {
        let has_room = || self.with_store(|store| store.has_room::<F>(signals));
        if !has_room() {
            self.start_over(wait)?;
            has_room().then_some(()).ok_or(Error::ClosureTooLarge)?;
        }
        Ok(())
    }

    /// Stores `closure`, and makes `packet` call it.
    ///
    /// # Safety
    /// The session is dropped before anything that the closure borrows ends.
    #[inline]
    unsafe fn attach<F: Fn(&mut Workgroup<'_>) + Sync>(
        &self,
        mut packet: KernelDispatch,
        closure: F,
    ) -> Result<KernelDispatch> {
        packet.kernel_object = self.kernel.get();
        // SAFETY: the session's drop drops the closures.
        Ok(packet.arguments(self.with_store(|store| unsafe { store.push_closure(closure) })?))
    }

    /// Counts a packet that completes `done` after everything before it, and returns that signal.
    #[inline]
    fn cover(&self) -> SignalHandle {
        self.with_store(|store| store.is_uncovered = false);
        self.scope.done().fetch_add(1, Order::Relaxed);
        self.scope.done().handle()
    }

    /// Submits a dispatch. A bad shape is refused here, and faults nothing. The session's only
    /// dispatch, which `is_only` says this is, needs no barrier behind it.
    ///
    /// # Safety
    /// The session is dropped before anything that the closure borrows ends.
    #[inline]
    pub unsafe fn launch<F: Fn(&mut Workgroup<'_>) + Sync>(
        &self,
        launch: Launch,
        closure: F,
        is_only: bool,
        wait: Wait,
    ) -> Result<()> {
        let (mut packet, rules) = (launch.packet::<F>(), Rules::new(self.cpu.group_bytes));
        if launch.grid.dimensions > 3 {
            return Err(Error::InvalidGrid);
        }
        Dispatch::new(&packet, 0, &rules)?;
        if self.kind == Kind::Child {
            self.make_room::<F>(0, Wait::FOREVER)?;
            // SAFETY: the caller drops the session in time.
            return self.run_child(unsafe { self.attach(packet, closure) }?, &rules);
        }
        let slot = self.reserve::<F>(0, 1, wait)?;
        // SAFETY: the caller drops the session in time. A closure is reached only through a
        // reference to the scope, and the slot keeps `done` until the packet is gone.
        unsafe {
            packet = self.attach(packet, closure)?;
            match is_only {
                true => packet.completion_signal = self.cover(),
                false => self.with_store(|store| store.is_uncovered = true),
            }
            slot.publish(&[packet.into()]);
        }
        Ok(())
    }

    #[cold]
    fn run_child(&self, packet: KernelDispatch, rules: &Rules) -> Result<()> {
        let (consumed, packet) =
            (self.queue.entry.innermost(), packet.completion(self.scope.done().handle()));
        let started = Running::with_current(|running| {
            let dispatch = Dispatch::new(&packet, running.packet_id, rules)?;
            // SAFETY: the session ends inside this kernel, and waits for its dispatches.
            unsafe { running.run_child(consumed.queue(), &dispatch, || _ = self.cover()) }
        });
        started.unwrap_or(Err(Error::WouldDeadlock))?;
        self.wait(Wait::FOREVER)
    }

    /// Ordered barriers that wait for `signals`: all of them, or none.
    pub fn barriers(&self, signals: &[&Signal], wait: Wait) -> Result<()> {
        signals.iter().try_for_each(|signal| signal.ref_in(&self.cpu.signals).map(drop))?;
        if self.kind == Kind::Child {
            return signals.iter().try_for_each(|it| it.wait(Condition::Equal, 0, wait).map(drop));
        }
        let count = signals.len().div_ceil(Barrier::MAX_DEPENDENCIES).max(1);
        let mut slots = self.reserve::<()>(signals.len(), count, wait)?;
        let mut chunks = signals.chunks(Barrier::MAX_DEPENDENCIES);
        for _ in 0..count {
            let mut barrier = Barrier::and([]).ordered();
            for (place, signal) in barrier.dependencies.iter_mut().zip(chunks.next().unwrap_or(&[]))
            {
                *place = self.keep(signal)?;
            }
            // SAFETY: the slot keeps the signals until the packets are gone.
            unsafe { slots.push(&barrier.completion(self.cover()).into()) }?;
        }
        Ok(())
    }

    /// Decrements `signal` after all earlier work. An empty dispatch does it rather than a
    /// barrier, so that it fails with the rest if the scope is cancelled.
    pub fn signal(&self, signal: &Signal, wait: Wait) -> Result<()> {
        signal.ref_in(&self.cpu.signals)?;
        if self.kind == Kind::Child {
            signal.complete(None);
            return Ok(());
        }
        let slots = self.reserve::<()>(1, 2, wait)?;
        let packet = Launch::new(Grid::SINGLE).ordered().named("signal").packet::<()>();
        // SAFETY: the closure borrows nothing, and the slot keeps the signals until the packets are gone.
        unsafe {
            let packet = self.attach(packet.completion(self.keep(signal)?), |_| ())?;
            slots.publish(&[
                packet.into(),
                Barrier::and([]).ordered().completion(self.cover()).into(),
            ]);
        }
        Ok(())
    }

    fn keep(&self, signal: &Signal) -> Result<SignalHandle> {
        let kept = signal.ref_in(&self.cpu.signals)?;
        self.with_store(|store| store.push_signal(kept)).map(|()| signal.handle())
    }

    /// Waits for everything submitted so far.
    #[inline]
    pub fn wait(&self, mut wait: Wait) -> Result<()> {
        let done = self.scope.done();
        if self.with_store(|store| store.is_uncovered) {
            if wait != Wait::FOREVER {
                wait = wait.fixed(self.cpu.hub().platform());
            }
            let slot = self.queue.core().reserve(1, wait)?;
            // SAFETY: the slot keeps `done` until the barrier is gone.
            unsafe { slot.publish(&[Barrier::and([]).ordered().completion(self.cover()).into()]) };
        }
        if wait == Wait::FOREVER && self.kind != Kind::Child {
            Running::with_current(|running| {
                let is_done = || done.until(Condition::Equal, 0).test().is_some();
                if running.is_on(self.cpu) {
                    running.run_own(
                        self.queue.entry.innermost().index,
                        self.kernel.get(),
                        &is_done,
                    );
                }
            });
        }
        done.wait(Condition::Equal, 0, wait).map(drop)
    }

    /// Empties a full store: waits for the work, then goes on under a new kernel object.
    #[cold]
    fn start_over(&self, wait: Wait) -> Result<()> {
        self.wait(wait)?;
        self.withdraw();
        self.with_store(Store::clear);
        self.scope.set_ended(false);
        self.kernel.set(Tag::Scope.on(Ref::relist(&self.scope).ok_or(Error::StaleHandle)?));
        Ok(())
    }

    /// Lets no further workgroup of the scope start, and waits for those that have. A task does not
    /// wait if it cannot, and returns false.
    #[inline]
    fn withdraw(&self) -> bool {
        Ref::withdraw(&self.scope);
        Ref::count(&self.scope) == 1 || {
            let kernel = self.kernel.get();
            self.scope.set_ended(true);
            self.cpu.cancel_scope(self.queue.entry.innermost().index, kernel);
            // That includes the task's own closure, which is now being stopped.
            let gives_up = || self.kind == Kind::Task && Running::is_being_stopped();
            self.cpu.scopes.registry.wait_until_unused(self.cpu.hub(), &self.scope, gives_up)
        }
    }

    /// Ends a task's session, and gives its buffer back unless a workgroup may still be using it.
    pub fn end_task(self, buffer: Option<Mapping>) -> Option<Mapping> {
        if self.withdraw() {
            return buffer;
        }
        self.with_store(|store| store.buffer = buffer);
        None
    }
}

impl Launch {
    /// The packet for a closure of type `F`, with no kernel and no arguments yet.
    #[inline]
    #[allow(clippy::extra_unused_type_parameters, reason = "the probe names the closure")]
    fn packet<F>(self) -> KernelDispatch {
        let mut packet =
            KernelDispatch::new(KernelObject(0), self.grid).group_memory(self.group_bytes);
        packet.header = packet.header.with_barrier(self.ordered);
        #[cfg(feature = "probe")]
        crate::runtime::trace::name_closure(
            &mut packet,
            self.name.unwrap_or(core::any::type_name::<F>()),
        );
        packet
    }
}

impl Drop for Session<'_> {
    #[inline]
    fn drop(&mut self) {
        let (is_unused, entry, done) = (self.withdraw(), &self.queue.entry, self.scope.done());
        let is_settled = self.with_store(|store| {
            if is_unused {
                store.drop_closures();
            }
            if store.is_uncovered {
                // A packet that has left an intercept queue's ring may still be on its way.
                store.end = entry.wrapped.is_none().then(|| entry.queue().ring().write_index());
                store.cover(entry.queue(), done);
            }
            is_unused && store.is_settled(done)
        });
        if is_settled {
            self.with_store(Store::clear);
        }
        // SAFETY: this is the last use of the owner's reference.
        unsafe {
            let scope = ManuallyDrop::take(&mut self.scope);
            if !is_settled {
                self.cpu.scopes.orphan(entry.innermost().index, scope);
            }
        }
    }
}
