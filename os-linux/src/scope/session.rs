//! One scope's life: submitting its closures, waiting for them, and withdrawing them.

use crate::cpu::{Scopes, Store, Workgroup};
use crate::queue::Entry;
use crate::state::State;
use crate::{Queue, Signal};
use aqlite_core::abi::{
    Barrier, Condition, Grid, KernelDispatch, KernelObject, Packet, SignalHandle,
};
use aqlite_core::{Dispatch, Error, Order, Result, Rules, Wait};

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

/// A scope's slot. Its owner keeps the queue alive, and drops this before the queue.
pub(super) struct Session {
    state: &'static State,
    entry: &'static Entry,
    index: u32,
    kernel: KernelObject,
    store: &'static mut Store,
    done: &'static aqlite_core::Signal,
}

impl Session {
    /// # Safety
    /// A handle to `queue` outlives the session.
    #[inline]
    pub unsafe fn open(queue: &Queue) -> Result<Self> {
        let state = queue.runtime_state();
        let consumed = queue.entry.innermost();
        if !consumed.backend.runs_native_kernels(consumed) {
            return Err(Error::Unsupported);
        }
        if let Some(cause) = queue.fault() {
            return Err(cause);
        }
        state.cpu.scopes.release_settled_orphans(&queue.entry, true);
        let (index, store, done) = Scopes::reserve(state).or_else(|_| {
            // Other queues may hold slots that they no longer need.
            state
                .queues
                .iter()
                .for_each(|entry| state.cpu.scopes.release_settled_orphans(&entry, false));
            Scopes::reserve(state)
        })?;
        // SAFETY: the caller's promise.
        let entry: &'static Entry = unsafe { &*core::ptr::from_ref::<Entry>(&queue.entry) };
        Ok(Self { state, entry, index, kernel: state.cpu.scopes.registry.open(index), store, done })
    }

    /// Stores `closure` and builds its packet. A bad shape is refused here, and faults nothing.
    ///
    /// # Safety
    /// The session is dropped before anything that the closure borrows ends.
    #[inline]
    unsafe fn prepare<F: Fn(&mut Workgroup<'_>) + Sync>(
        &mut self,
        launch: Launch,
        closure: F,
    ) -> Result<KernelDispatch> {
        let mut packet =
            KernelDispatch::new(self.kernel, launch.grid).group_memory(launch.group_bytes);
        packet.header = packet.header.with_barrier(launch.ordered);
        if launch.grid.dimensions > 3 {
            return Err(Error::InvalidGrid);
        }
        Dispatch::new(&packet, 0, &Rules::new(self.state.config.group_bytes))?;
        // SAFETY: the caller's promise.
        let arguments = unsafe {
            match self.store.push_closure(closure) {
                Ok(arguments) => arguments,
                Err(closure) => {
                    self.start_over()?;
                    self.store.push_closure(closure).map_err(|_| Error::ClosureTooLarge)?
                }
            }
        };
        packet.kernel_object = self.kernel;
        #[cfg(feature = "probe")]
        crate::probe::name_closure(&mut packet, launch.name.unwrap_or(core::any::type_name::<F>()));
        Ok(packet.arguments(arguments))
    }

    /// # Safety
    /// As for `prepare`.
    #[inline]
    pub unsafe fn launch<F: Fn(&mut Workgroup<'_>) + Sync>(
        &mut self,
        launch: Launch,
        closure: F,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let packet = unsafe { self.prepare(launch, closure) }?;
        self.submit(&[packet.into()], false, Wait::FOREVER)
    }

    /// Launches the session's one dispatch, which then needs no barrier behind it.
    ///
    /// # Safety
    /// As for `prepare`.
    #[inline]
    pub unsafe fn launch_only<F: Fn(&mut Workgroup<'_>) + Sync>(
        &mut self,
        launch: Launch,
        closure: F,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let packet = unsafe { self.prepare(launch, closure) }?.completion(self.done.handle());
        self.submit(&[packet.into()], true, Wait::FOREVER)
    }

    /// An ordered barrier that waits for up to five signals.
    pub fn barrier(&mut self, signals: &[&Signal]) -> Result<()> {
        let mut barrier = Barrier::and([]).ordered().completion(self.done.handle());
        self.make_room_for_signals(signals.len())?;
        for (dependency, signal) in barrier.dependencies.iter_mut().zip(signals) {
            *dependency = self.keep(signal)?;
        }
        self.submit(&[barrier.into()], true, Wait::FOREVER)
    }

    /// Decrements `signal` after all earlier work. An empty dispatch does it rather than a
    /// barrier, so that it fails with the rest if the scope is cancelled.
    pub fn signal(&mut self, signal: &Signal) -> Result<()> {
        self.make_room_for_signals(1)?;
        let signal = self.keep(signal)?;
        // SAFETY: the closure borrows nothing.
        let packet =
            unsafe { self.prepare(Launch::new(Grid::SINGLE).ordered().named("signal"), |_| ()) }?;
        let cover = Barrier::and([]).ordered().completion(self.done.handle());
        self.submit(&[packet.completion(signal).into(), cover.into()], true, Wait::FOREVER)
    }

    fn make_room_for_signals(&mut self, count: usize) -> Result<()> {
        if self.store.has_room_for_signals(count) { Ok(()) } else { self.start_over() }
    }

    fn keep(&mut self, signal: &Signal) -> Result<SignalHandle> {
        self.store
            .push_signal(signal.pin_in(&self.state.signals)?)
            .map_err(|_| Error::ClosureTooLarge)?;
        Ok(signal.handle())
    }

    /// `covers` says that the last packet completes `done`, after everything before it.
    #[inline]
    fn submit(&mut self, packets: &[Packet], covers: bool, wait: Wait) -> Result<()> {
        let slots = self.entry.queue.reserve(packets.len(), wait)?;
        if covers {
            self.done.fetch_add(1, Order::Relaxed);
        }
        self.store.uncovered = !covers;
        // SAFETY: a closure is reached only while the scope is pinned, and the store keeps the
        // signals until the packets are gone.
        unsafe { slots.publish(packets) };
        Ok(())
    }

    /// Waits for everything submitted so far.
    #[inline]
    pub fn wait(&mut self, mut wait: Wait) -> Result<()> {
        if self.store.uncovered {
            if wait != Wait::FOREVER {
                wait = wait.fixed(self.state.platform);
            }
            self.submit(
                &[Barrier::and([]).ordered().completion(self.done.handle()).into()],
                true,
                wait,
            )?;
        }
        self.done.wait(Condition::Equal, 0, wait).map(drop)
    }

    /// Empties a full store: waits for the work, then goes on under a new kernel object.
    #[cold]
    fn start_over(&mut self) -> Result<()> {
        self.wait(Wait::FOREVER)?;
        self.withdraw();
        self.store.clear();
        self.kernel = self.state.cpu.scopes.registry.open(self.index);
        Ok(())
    }

    /// After this no dispatch of the scope runs or starts.
    #[inline]
    fn withdraw(&mut self) {
        let registry = &self.state.cpu.scopes.registry;
        registry.table.close(self.index);
        registry.wait_until_unused(self.state, self.index);
    }
}

impl Drop for Session {
    #[inline]
    fn drop(&mut self) {
        self.withdraw();
        self.store.drop_closures();
        if self.store.uncovered {
            self.store.cover(&self.entry.queue);
        }
        if self.store.is_settled() {
            self.store.clear();
            self.state.cpu.scopes.release(self.index);
        } else {
            // SAFETY: the slot is the session's, which ends here.
            unsafe { self.state.cpu.scopes.orphan(self.entry, self.index) };
        }
    }
}
