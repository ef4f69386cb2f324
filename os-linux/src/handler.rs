//! Asynchronous handlers, stored without a heap and run on the runtime's handler thread.

use crate::background::Duty;
use crate::signal::SignalPin;
use crate::state::State;
use crate::{Runtime, Signal};
use aqlite_core::abi::Condition;
use aqlite_core::sync::without_unwinding;
use aqlite_core::{Error, Handler, HandlerId, Result, Wait};
use core::mem::MaybeUninit;

/// The most that a handler's or interceptor's closure may capture, in bytes. A larger one does
/// not compile: capture a pointer to the data instead, such as a `Box` or an `Arc`.
///
/// ```compile_fail,E0080
/// # use aqlite_os_linux::{Condition, MAX_CLOSURE_BYTES, Runtime};
/// # let runtime = Runtime::new().unwrap();
/// # let signal = runtime.signal(1).unwrap();
/// let bytes = [0u8; MAX_CLOSURE_BYTES + 1];
/// runtime.add_handler(&signal, Condition::Equal, 0, move |_| bytes.is_empty());
/// ```
pub const MAX_CLOSURE_BYTES: usize = 64;

/// Room for any closure that is small enough.
#[repr(C, align(16))]
pub(crate) struct ClosureBytes(MaybeUninit<[u8; MAX_CLOSURE_BYTES]>);

impl ClosureBytes {
    /// Fails to compile unless an `F` fits.
    pub const fn assert_fits<F>() {
        const {
            assert!(
                size_of::<F>() <= size_of::<Self>() && align_of::<F>() <= align_of::<Self>(),
                "the closure captures more than MAX_CLOSURE_BYTES; capture a Box or an Arc instead"
            );
        }
    }

    /// Stores a closure that needs no drop.
    pub fn holding<F: Copy>(function: F) -> Self {
        Self::assert_fits::<F>();
        let mut bytes = Self(MaybeUninit::uninit());
        // SAFETY: an `F` fits.
        unsafe { (&raw mut bytes).cast::<F>().write(function) };
        bytes
    }

    /// # Safety
    /// It holds an `F`.
    pub unsafe fn get<F>(&self) -> &F {
        // SAFETY: the caller's promise.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

/// A closure, and the signal that it keeps alive.
pub(crate) struct Callback {
    closure: ClosureBytes,
    call: unsafe fn(*mut ClosureBytes, Result<i64>) -> bool,
    drop: unsafe fn(*mut ClosureBytes),
    signal: SignalPin,
    /// Whether it is the runtime's own, which the program cannot remove.
    is_internal: bool,
}

impl Callback {
    pub fn new<F: FnMut(Result<i64>) -> bool + Send + 'static>(
        function: F,
        signal: SignalPin,
        is_internal: bool,
    ) -> Self {
        ClosureBytes::assert_fits::<F>();
        let mut closure = ClosureBytes(MaybeUninit::uninit());
        // SAFETY: an `F` fits.
        unsafe { (&raw mut closure).cast::<F>().write(function) };
        Self {
            closure,
            // SAFETY: these two only ever get `closure`, which holds an `F`.
            call: |closure, value| without_unwinding(|| unsafe { (*closure.cast::<F>())(value) }),
            // SAFETY: as above, and only once.
            drop: |closure| without_unwinding(|| unsafe { closure.cast::<F>().drop_in_place() }),
            signal,
            is_internal,
        }
    }
}

impl Handler for Callback {
    fn call(&mut self, value: Result<i64>) -> bool {
        // SAFETY: `new` made the function for this closure.
        unsafe { (self.call)(&mut self.closure, value) }
    }

    fn is_internal(&self) -> bool {
        self.is_internal
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        // SAFETY: `new` made the function for this closure, which is not used again.
        unsafe { (self.drop)(&mut self.closure) }
    }
}

static HANDLING: Duty = Duty {
    name: c"aqlite-handlers",
    run: |state, _| {
        while !state.is_stopping() {
            state.handlers.poll();
            // It cannot time out.
            let _ = state.handlers.wait(Wait::FOREVER, || state.is_stopping());
        }
    },
    poll: |state| state.handlers.poll(),
};

impl State {
    /// Adds one of the runtime's own handlers.
    pub fn add_handler(
        &'static self,
        signal: SignalPin,
        condition: Condition,
        operand: i64,
        handler: impl FnMut(Result<i64>) -> bool + Send + 'static,
    ) -> Result<HandlerId> {
        self.add_callback(condition, operand, Callback::new(handler, signal, true))
    }

    pub fn add_callback(
        &'static self,
        condition: Condition,
        operand: i64,
        callback: Callback,
    ) -> Result<HandlerId> {
        self.handler_thread.start(self, &HANDLING)?;
        self.handlers.add(callback.signal.get(), condition, operand, callback)
    }
}

impl Runtime {
    /// Calls `handler` on the runtime's handler thread when `signal` satisfies the condition,
    /// with the value that did, or with the cause if the signal fails.
    ///
    /// Returning true keeps the handler, and it is called again, in turn with the others, while
    /// the condition holds. Handlers run one at a time. A panic in one aborts the process.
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
    pub fn add_handler(
        &self,
        signal: &Signal,
        condition: Condition,
        operand: i64,
        handler: impl FnMut(Result<i64>) -> bool + Send + 'static,
    ) -> Result<HandlerId> {
        let callback = Callback::new(handler, signal.pin_in(&self.state)?, false);
        self.state.get().add_callback(condition, operand, callback)
    }

    /// Removes a handler and drops it, first waiting for a call that is under way on another
    /// thread. One that has gone already, or that this runtime did not give to the program,
    /// is [`Error::StaleHandle`].
    pub fn remove_handler(&self, handler: HandlerId) -> Result<()> {
        if handler.is_internal() {
            Err(Error::StaleHandle)
        } else {
            self.state.handlers.remove(handler)
        }
    }
}
