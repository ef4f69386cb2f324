//! The runtime's calls for signals and their handlers.

use crate::abi::{Condition, SignalHandle};
use crate::host::{Slab, Unique};
use crate::runtime::Runtime;
use crate::runtime::os::IpcSignalHandle;
use crate::runtime::signal::Signal;
use crate::{Error, HandlerId, Result};

#[inline(always)]
fn into_handle(signal: Unique<'_, crate::Signal>) -> SignalHandle {
    let handle = signal.handle();
    signal.into_key();
    handle
}

/// Destroys a signal that commands, copies, handlers or waits still refer to.
#[cold]
#[inline(never)]
fn destroy_in_use(slab: &Slab<'_, crate::Signal>, index: u32) -> Result<()> {
    let signal = slab.get_listed(index).filter(|_| slab.remove_at(index));
    signal.ok_or(Error::InvalidSignal)?.fail_if_orphaned();
    Ok(())
}

impl Runtime {
    /// The hub that all of the runtime's signals share.
    pub fn hub(&self) -> &crate::Hub {
        self.parts.signals.hub()
    }

    /// Creates a signal.
    ///
    /// # Errors
    /// [`Error::TooManySignals`] if `Config::signals` exist.
    #[inline]
    pub fn signal(&self, value: i64) -> Result<Signal> {
        let signals = &self.parts.signals;
        Ok(Signal::new(signals.publish(signals.create(value)?), signals))
    }

    /// Creates a signal that is known only by its handle, as in C. It lives until
    /// [`Runtime::destroy_signal`] or the end of the runtime.
    #[doc(hidden)]
    #[inline(always)]
    pub fn create_signal(&self, value: i64) -> Result<SignalHandle> {
        Ok(into_handle(self.parts.signals.create(value)?))
    }

    /// Creates a signal that other processes can [attach](Runtime::attach_signal). Its value and its
    /// failure are shared, and a write in any of them wakes waiters, handlers and barriers in all.
    /// GPUs cannot reach it. The first such signal starts a thread.
    ///
    /// # Errors
    /// [`Error::TooManySignals`] past [`MAX_IPC_SIGNALS`](crate::runtime::MAX_IPC_SIGNALS), and
    /// [`Error::Unsupported`] on a machine without processes.
    pub fn ipc_signal(&self, value: i64) -> Result<Signal> {
        let signals = &self.parts.signals;
        Ok(Signal::new(signals.open_ipc(None, value, |it| signals.publish(it))?, signals))
    }

    /// The signal of a [handle](Signal::ipc_handle) that another process of the same user gave. It
    /// stays usable after that process has ended.
    ///
    /// # Errors
    /// As for [`Runtime::ipc_signal`], and [`Error::StaleHandle`] if the handle is made up, or that
    /// process no longer has the signal.
    pub fn attach_signal(&self, handle: &IpcSignalHandle) -> Result<Signal> {
        let signals = &self.parts.signals;
        Ok(Signal::new(signals.open_ipc(Some(handle), 0, |it| signals.publish(it))?, signals))
    }

    /// [`Runtime::create_signal`] for either of those two.
    #[doc(hidden)]
    pub fn create_ipc_signal(
        &self,
        from: Option<&IpcSignalHandle>,
        value: i64,
    ) -> Result<SignalHandle> {
        self.parts.signals.open_ipc(from, value, into_handle)
    }

    /// Ends a signal made by [`Runtime::create_signal`]. Waiters and handlers keep it until they
    /// are done, and commands and copies that wait for it to come to 0 fail as cancelled. Any other
    /// handle is refused.
    #[doc(hidden)]
    #[inline(always)]
    pub fn destroy_signal(&self, handle: SignalHandle) -> Result<()> {
        match self.parts.signals.slot_of(handle) {
            Some((slab, index)) if slab.count_at(index) > 1 => destroy_in_use(slab, index),
            Some((slab, index)) if slab.remove_at(index) => Ok(()),
            _ => Err(Error::InvalidSignal),
        }
    }

    /// Shares the signal with this handle.
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] if the handle is not one of this runtime's, or its signal has been
    /// destroyed.
    ///
    /// # Safety
    /// If it is a queue's doorbell, it is not rung after the queue is gone. A GPU queue's holds an
    /// address that kernels store to, so it is changed in no other way.
    #[inline]
    pub unsafe fn signal_from_handle(&self, handle: SignalHandle) -> Result<Signal> {
        Ok(Signal::new(self.parts.signals.retain(handle)?, &self.parts.signals))
    }

    /// Keeps a signal's slot from being reused, unless the signal has been destroyed.
    #[doc(hidden)]
    pub fn hold_signal(&self, handle: SignalHandle) -> Option<impl Sized> {
        self.parts.signals.retain(handle).ok()
    }

    /// A function from a handle to its signal, unless that has been destroyed. It takes no reference,
    /// so it is as cheap as a bounds check; if the signal is destroyed meanwhile, the result may
    /// come to stand for a later one.
    ///
    /// # Safety
    /// As for [`Runtime::signal_from_handle`], for whichever signal a result stands for.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn signal_peeker<'a>(
        &'a self,
    ) -> impl Fn(SignalHandle) -> Option<&'a crate::Signal> {
        let find = self.parts.signals.slab.kept_finder();
        // Only an argument can carry the attribute.
        core::convert::identity(
            #[inline(always)]
            move |handle: SignalHandle| match find(usize::try_from(handle.0).ok()?) {
                None => self.parts.signals.ipc.slab_of(handle)?.kept_finder()(handle.0 as usize),
                found => found,
            },
        )
    }

    /// Where a consumer that you write finds the signals that packets name.
    ///
    /// # Safety
    /// It completes a signal only for a packet that names it and has ended: streams trust theirs.
    pub unsafe fn signals(&self) -> &dyn crate::SignalAccess {
        &self.parts.signals
    }

    /// Calls `handler` on the runtime's handler thread when `signal` satisfies the condition,
    /// with the value that did, or with the cause if the signal fails.
    ///
    /// Returning true keeps the handler, and it is called again, in turn with the others, while
    /// the condition holds. Handlers run one at a time, but one that has waited for 100 ms lets
    /// others run inside its wait. A panic in one aborts the process.
    ///
    /// ```
    /// use aqlite_os_linux::{Condition, Order, Runtime};
    ///
    /// let runtime = Runtime::new()?;
    /// let (trigger, seen) = (runtime.signal(0)?, runtime.signal(1)?);
    /// let report = seen.clone();
    /// runtime.add_handler(&trigger, Condition::AtLeast, 3, move |_value| {
    ///     report.store(0, Order::Release);
    ///     false
    /// })?;
    /// trigger.store(5, Order::Release);
    /// seen.wait_for_completion()?;
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    ///
    /// A closure that captures more than [`MAX_CLOSURE_BYTES`](crate::runtime::MAX_CLOSURE_BYTES) does not
    /// compile:
    ///
    /// ```compile_fail,E0080
    /// # use aqlite_os_linux::{Condition, MAX_CLOSURE_BYTES, Runtime};
    /// # let runtime = Runtime::new().unwrap();
    /// # let signal = runtime.signal(1).unwrap();
    /// let bytes = [0u8; MAX_CLOSURE_BYTES + 1];
    /// runtime.add_handler(&signal, Condition::Equal, 0, move |_| bytes.is_empty());
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidSignal`] for a signal of another runtime, [`Error::TooManyHandlers`] if
    /// `Config::handlers` exist, and [`Error::NoThread`] if the handler thread cannot start.
    pub fn add_handler(
        &self,
        signal: &Signal,
        condition: Condition,
        operand: i64,
        handler: impl FnMut(Result<i64>) -> bool + Send + 'static,
    ) -> Result<HandlerId> {
        self.parts.handlers.add_handler(
            signal.ref_in(&self.parts.signals)?,
            condition,
            operand,
            handler,
        )
    }

    /// Removes a handler and drops it, first waiting for a call that is under way on another
    /// thread.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the handler has gone already, or this runtime did not give it to
    /// the program. [`Error::WouldDeadlock`] if the caller is a kernel or a callback, which that
    /// call may be waiting for, and a second has passed. The handler then stays.
    pub fn remove_handler(&self, handler: HandlerId) -> Result<()> {
        match handler.is_programs() {
            true => self.parts.handlers.remove(handler),
            false => Err(Error::StaleHandle),
        }
    }
}
