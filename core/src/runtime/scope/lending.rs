//! Scopes, inside which kernels may borrow.

use super::session::{Kind, Launch, Session};
use crate::abi::{Barrier, Grid};
use crate::runtime::cpu::Workgroup;
use crate::runtime::{Queue, Signal};
use crate::{Error, Result, Wait};
use core::marker::PhantomData;
use core::ptr::NonNull;

/// Makes a lifetime invariant.
type Brand<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// Submits work that borrows data which outlives `'env`. See [`Queue::scope`].
pub struct Scope<'scope, 'env> {
    /// The session stays with `Queue::scope`, so nothing done to this value can leak it.
    session: &'scope Session<'scope>,
    _brands: (Brand<'scope>, Brand<'env>),
}

/// A slice that has been lent to one scope, for one dispatch after another to change.
///
/// It is invariant in `T`, as `&mut [T]` is, so nothing shorter-lived can be stored through it:
///
/// ```compile_fail
/// use aqlite_os_linux::Lent;
/// fn shorten<'scope, 'a>(lent: Lent<'scope, &'static str>) -> Lent<'scope, &'a str> {
///     lent
/// }
/// ```
pub struct Lent<'scope, T> {
    items: Items<T>,
    /// Whether a dispatch has had it, so that the next must wait for that one.
    used: bool,
    scope: PhantomData<(Brand<'scope>, &'scope mut [T])>,
}

/// A slice whose chunks go to different threads.
pub(super) struct Items<T>(pub NonNull<[T]>);

impl<T> Clone for Items<T> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

// SAFETY: each chunk goes to one thread at a time.
unsafe impl<T: Send> Sync for Items<T> {}
// SAFETY: the items are `Send`, and only one thread has each chunk.
unsafe impl<T: Send> Send for Items<T> {}

impl<T: Send> Items<T> {
    /// A grid with one workgroup for each chunk, and a kernel that calls `function` on the
    /// chunk. An empty slice gets one workgroup, which does nothing.
    ///
    /// # Safety
    /// Nothing else uses the slice while the kernel runs, and it runs once over this grid.
    pub unsafe fn by_chunks<F: Fn(usize, &mut [T]) + Sync>(
        self,
        chunk_len: usize,
        function: F,
    ) -> Result<(Launch, impl Fn(&mut Workgroup<'_>) + Sync + use<T, F>)> {
        if chunk_len == 0 {
            return Err(Error::InvalidWorkgroup);
        }
        let chunks =
            u32::try_from(self.0.len().div_ceil(chunk_len)).map_err(|_| Error::InvalidGrid)?;
        let kernel = move |workgroup: &mut Workgroup<'_>| {
            let Self(items) = &self.clone();
            let start = (workgroup.id[0] as usize).saturating_mul(chunk_len);
            if start < items.len() {
                let len = chunk_len.min(items.len() - start);
                // SAFETY: the chunk is inside the slice, and no other workgroup has it.
                function(start, unsafe {
                    NonNull::slice_from_raw_parts(items.cast::<T>().add(start), len).as_mut()
                });
            }
        };
        Ok((Launch::new(Grid::new_1d(chunks.max(1), 1)).named(core::any::type_name::<F>()), kernel))
    }
}

/// Makes a call's `try` form out of the form that is told how long to wait for room.
pub(super) fn without_waiting<R>(call: impl FnOnce(Wait) -> Result<R>) -> Result<R> {
    call(Wait::NONE)
        .map_err(|cause| if cause == Error::Timeout { Error::WouldBlock } else { cause })
}

/// Each call that submits waits for room in the ring, and for the scope's earlier work if the storage
/// for closures has run out. Its `try` form fails with [`Error::WouldBlock`] instead, and submits nothing.
impl<'scope, 'env> Scope<'scope, 'env> {
    /// Submits `kernel`, to be called once for each workgroup of the grid. It may overlap earlier
    /// dispatches unless the launch is [ordered](Launch::ordered).
    ///
    /// # Errors
    /// [`Error::InvalidGrid`], [`Error::InvalidWorkgroup`] or [`Error::GroupMemoryTooLarge`] for a
    /// launch that the agent cannot run, and [`Error::ClosureTooLarge`] if `kernel` exceeds
    /// `Config::scope_bytes`. These leave the queue usable. Otherwise the queue's fault.
    #[inline]
    pub fn launch(
        &mut self,
        launch: impl Into<Launch>,
        kernel: impl Fn(&mut Workgroup<'_>) + Sync + 'env,
    ) -> Result<()> {
        self.submit(launch.into(), kernel, Wait::FOREVER)
    }

    /// As [`Scope::launch`], without waiting for room.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is no room now, or as for [`Scope::launch`].
    pub fn try_launch(
        &mut self,
        launch: impl Into<Launch>,
        kernel: impl Fn(&mut Workgroup<'_>) + Sync + 'env,
    ) -> Result<()> {
        without_waiting(|wait| self.submit(launch.into(), kernel, wait))
    }

    #[inline]
    fn submit(
        &mut self,
        launch: Launch,
        kernel: impl Fn(&mut Workgroup<'_>) + Sync + 'env,
        wait: Wait,
    ) -> Result<()> {
        // SAFETY: `Queue::scope` drops the session before `'env` ends.
        unsafe { self.session.launch(launch, kernel, false, wait) }
    }

    /// Lends a slice to the scope, for [`Scope::for_each_chunk`].
    pub fn lend<T: Send>(&self, items: &'env mut [T]) -> Lent<'scope, T> {
        Lent { items: Items(items.into()), used: false, scope: PhantomData }
    }

    /// Submits `function`, to be called with the offset and the items of each chunk of `items`.
    /// It runs after the dispatch that had `items` before.
    ///
    /// # Errors
    /// [`Error::InvalidWorkgroup`] if `chunk_len` is 0, [`Error::InvalidGrid`] for more than
    /// `u32::MAX` chunks, or as for [`Scope::launch`].
    #[inline]
    pub fn for_each_chunk<T: Send + 'env>(
        &mut self,
        items: &mut Lent<'scope, T>,
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Sync + 'env,
    ) -> Result<()> {
        self.submit_chunks(items, chunk_len, function, Wait::FOREVER)
    }

    /// As [`Scope::for_each_chunk`], without waiting for room.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is no room now, or as for [`Scope::for_each_chunk`].
    pub fn try_for_each_chunk<T: Send + 'env>(
        &mut self,
        items: &mut Lent<'scope, T>,
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Sync + 'env,
    ) -> Result<()> {
        without_waiting(|wait| self.submit_chunks(items, chunk_len, function, wait))
    }

    #[inline]
    fn submit_chunks<T: Send + 'env>(
        &mut self,
        items: &mut Lent<'scope, T>,
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Sync + 'env,
        wait: Wait,
    ) -> Result<()> {
        // SAFETY: the slice is this scope's until it ends, and the barrier bit keeps the
        // dispatches that have it apart.
        let (launch, kernel) = unsafe { items.items.clone().by_chunks(chunk_len, function) }?;
        let follows = core::mem::replace(&mut items.used, true);
        self.submit(if follows { launch.ordered() } else { launch }, kernel, wait)
    }

    /// Submits a barrier: later packets start once all earlier ones have completed.
    ///
    /// # Errors
    /// The queue's fault.
    pub fn barrier(&mut self) -> Result<()> {
        self.session.barriers(&[], Wait::FOREVER)
    }

    /// As [`Scope::barrier`], without waiting for room.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is no room now, or as for [`Scope::barrier`].
    pub fn try_barrier(&mut self) -> Result<()> {
        self.try_wait_for(&[])
    }

    /// As [`Scope::barrier`], and they also wait until each of `signals` has been 0.
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] for a signal of another runtime, or the queue's fault.
    pub fn wait_for(&mut self, signals: &[&Signal]) -> Result<()> {
        if signals.is_empty() {
            return self.barrier();
        }
        signals
            .chunks(Barrier::MAX_DEPENDENCIES)
            .try_for_each(|signals| self.session.barriers(signals, Wait::FOREVER))
    }

    /// As [`Scope::wait_for`], without waiting for room. It takes a slot for every five signals.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is no room now, or as for [`Scope::wait_for`].
    pub fn try_wait_for(&mut self, signals: &[&Signal]) -> Result<()> {
        without_waiting(|wait| self.session.barriers(signals, wait))
    }

    /// Subtracts 1 from `signal` once all earlier packets have completed, or fails it.
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] for a signal of another runtime, or the queue's fault.
    pub fn signal(&mut self, signal: &Signal) -> Result<()> {
        self.session.signal(signal, Wait::FOREVER)
    }

    /// As [`Scope::signal`], without waiting for room.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if there is no room now, or as for [`Scope::signal`].
    pub fn try_signal(&mut self, signal: &Signal) -> Result<()> {
        without_waiting(|wait| self.session.signal(signal, wait))
    }

    /// Waits for everything submitted so far.
    ///
    /// # Errors
    /// [`Error::Timeout`], after which the work goes on, or the queue's fault.
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<()> {
        self.session.wait(wait.into())
    }
}

impl Queue {
    /// Lets `body` submit kernels that borrow local data, and returns once none can touch it.
    ///
    /// If `body` succeeds, this waits for the work. If `body` fails or panics, workgroups that have
    /// not started are cancelled, running ones are waited for, their own waits end with
    /// [`Error::Cancelled`], and the queue stays usable. A panic in a kernel aborts the process; to
    /// fail instead, call [`Workgroup::trap`].
    ///
    /// A kernel may open scopes on any queue. On its own queue, each call is carried out at once,
    /// as part of the kernel's dispatch.
    ///
    /// ```
    /// use aqlite_os_linux::Runtime;
    /// use std::time::Duration;
    ///
    /// let runtime = Runtime::new()?;
    /// let mut values = [1u32; 1000];
    /// runtime.queue()?.scope(|scope| {
    ///     let mut lent = scope.lend(&mut values);
    ///     scope.for_each_chunk(&mut lent, 100, |_, chunk| chunk.iter_mut().for_each(|x| *x += 2))?;
    ///     scope.for_each_chunk(&mut lent, 250, |_, chunk| chunk.iter_mut().for_each(|x| *x *= 5))?;
    ///     scope.wait(Duration::from_secs(10))
    /// })?;
    /// assert_eq!(values, [15; 1000]);
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    ///
    /// A kernel cannot borrow what ends before the scope does:
    ///
    /// ```compile_fail,E0373
    /// # use aqlite_os_linux::{Grid, Runtime};
    /// # let runtime = Runtime::new().unwrap();
    /// runtime.queue().unwrap().scope(|scope| {
    ///     let local = 1;
    ///     scope.launch(Grid::SINGLE, |_| assert_eq!(local, 1))
    /// });
    /// ```
    ///
    /// Nor can a lent slice go to another scope, where nothing would order the two:
    ///
    /// ```compile_fail,E0521
    /// # use aqlite_os_linux::Runtime;
    /// # let runtime = Runtime::new().unwrap();
    /// # let (first, second) = (runtime.queue().unwrap(), runtime.queue().unwrap());
    /// let mut values = [0; 4];
    /// first.scope(|outer| {
    ///     let mut lent = outer.lend(&mut values);
    ///     second.scope(|inner| inner.for_each_chunk(&mut lent, 1, |_, _| ()))
    /// });
    /// ```
    ///
    /// # Errors
    /// The error of `body`, or the queue's fault. [`Error::TooManyScopes`] if `Config::scopes` are
    /// open, and [`Error::Unsupported`] if the queue's agent does not run native kernels.
    #[inline]
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(&mut Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let session = Session::open(self, Kind::Borrowing)?;
        let result = body(&mut Scope { session: &session, _brands: (PhantomData, PhantomData) })?;
        session.wait(Wait::FOREVER).map(|()| result)
    }

    /// Calls `kernel` once for each workgroup of the grid, and waits for it.
    ///
    /// # Errors
    /// As for [`Queue::scope`] and [`Scope::launch`].
    #[inline]
    pub fn run(
        &self,
        launch: impl Into<Launch>,
        kernel: impl Fn(&mut Workgroup<'_>) + Sync,
    ) -> Result<()> {
        let session = Session::open(self, Kind::Borrowing)?;
        // SAFETY: whatever the kernel borrows outlives this call, and so the session.
        unsafe { session.launch(launch.into(), kernel, true, Wait::FOREVER) }?;
        session.wait(Wait::FOREVER)
    }

    /// Calls `function` with the offset and the items of each chunk of `items`, in parallel, and
    /// waits for it.
    ///
    /// # Errors
    /// As for [`Queue::scope`] and [`Scope::for_each_chunk`].
    pub fn for_each_chunk<T: Send>(
        &self,
        items: &mut [T],
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<()> {
        // SAFETY: the slice is borrowed until `run` has returned.
        let (launch, kernel) = unsafe { Items(items.into()).by_chunks(chunk_len, function) }?;
        self.run(launch, kernel)
    }
}
