//! Asynchronous handlers. The program's run on the handler thread. The runtime's own run on the
//! completion thread, which calls none of the program's code, so that nothing can hold them up.

use crate::abi::Condition;
use crate::host::Inline;
use crate::runtime::Config;
use crate::runtime::context::{self, Helper, Role};
use crate::runtime::event_loop::Idle;
use crate::runtime::part::{Group, Link, Part, Shared};
use crate::runtime::services::{Run, Service, ServiceKind};
use crate::runtime::signal::{SignalRef, SignalSlab};
use crate::runtime::storage::{Size, Storage, StorageRef};
use crate::sync::without_unwinding;
use crate::{Error, HandlerId, HandlerKind, HandlerSlot, Result, Wait, Waiting, inline};
use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr;

/// A handler that has waited this long may be waiting for another, so it lets the others run.
/// Shorter waits do not, since a handler may hold a lock that the others take.
const HELP_AFTER_NS: u64 = 100_000_000;
/// The most handlers that may be on one stack.
const MAX_NESTING: usize = 16;

type Function = dyn FnMut(Result<i64>) -> bool + Send;

/// A closure, and the signal that it keeps alive.
struct Callback {
    /// Taken only as it is dropped.
    function: Option<Inline<Function>>,
    _signal: SignalRef,
}

impl crate::Handler for Callback {
    fn call(&mut self, value: Result<i64>) -> bool {
        without_unwinding(|| self.function.as_mut().is_some_and(|function| function(value)))
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        without_unwinding(|| self.function = None);
    }
}

/// The table of all handlers, and the service that calls the program's.
pub(crate) struct Handlers {
    table: crate::Handlers<'static, Callback>,
    signals: Link<SignalSlab>,
    _slots: StorageRef,
}

/// The service that calls the runtime's own handlers.
pub(crate) struct Completions(Link<Handlers>);

impl Handlers {
    /// The room for both services.
    pub fn size(config: &Config) -> Size {
        let slots = Size::array::<HandlerSlot<Callback>>(config.handlers as usize);
        Part::<Self>::SIZE + Part::<Completions>::SIZE + slots
    }

    pub fn new(
        group: &mut Group,
        storage: &mut Storage,
        config: &Config,
        signals: &Part<SignalSlab>,
    ) -> Result<(Shared<Self>, Shared<Completions>)> {
        let count = config.handlers as usize;
        let (slots, _slots) = storage.zeroed::<MaybeUninit<_>>(count)?.into_raw();
        // SAFETY: the slots do not move, only the table uses them, and they live as long as it
        // does. The hub is an earlier part's, and each link goes into a later part of the same group.
        unsafe {
            let table = crate::Handlers::new(
                &*ptr::from_ref(signals.hub()),
                core::slice::from_raw_parts_mut(slots.as_ptr(), count),
            );
            let handlers = Self { table, signals: signals.link(), _slots };
            let handlers = group.add(storage, handlers)?;
            let completions = group.add(storage, Completions(handlers.link()))?;
            Ok((handlers, completions))
        }
    }

    fn insert(
        &self,
        kind: HandlerKind,
        signal: SignalRef,
        (condition, operand): (Condition, i64),
        function: Inline<Function>,
    ) -> Result<HandlerId> {
        // SAFETY: the callback keeps the signal, whose slot outlasts the table in any case.
        let until = unsafe { &*ptr::from_ref(&*signal) }.until(condition, operand);
        let callback = Callback { function: Some(function), _signal: signal };
        let id = self.table.add_as(kind, until, callback)?;
        // A shut-down that has cleared the table already would never drop the handler.
        match self.signals.services.check_running() {
            Err(cause) if self.table.remove_within(id, Wait::NONE).is_ok() => Err(cause),
            _ => Ok(id),
        }
    }

    /// Removes a handler of any kind, first waiting for a call that is under way on another thread.
    pub fn remove(&self, id: HandlerId) -> Result<()> {
        match self.table.remove_within(id, context::patience()) {
            Err(Error::Timeout) => Err(Error::WouldDeadlock),
            outcome => outcome,
        }
    }

    fn serve(&self, kind: HandlerKind, poll: impl Fn() -> bool) {
        let is_stopping = || self.signals.services.is_stopping();
        while !is_stopping() {
            poll();
            // It cannot time out.
            _ = self.table.wait_as(kind, Wait::FOREVER, is_stopping);
        }
    }

    fn call_programs(&self, may_nest: bool) -> bool {
        context::enter(Role::Handler, ptr::from_ref(self).addr(), Some(self), || {
            self.table.poll_as(HandlerKind::Program, may_nest)
        })
    }
}

impl Helper for Handlers {
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>> {
        let mut nesting: usize = 0;
        let is_too_deep = context::find(|frame| {
            nesting += usize::from(frame.role == Role::Handler);
            (nesting == MAX_NESTING).then_some(())
        });
        let may_help = !waiting.awaits_device && is_too_deep.is_none();
        Ok(may_help.then(|| waiting.waited_ns >= HELP_AFTER_NS && self.call_programs(true)))
    }
}

impl Part<Handlers> {
    /// Adds a handler of the program's.
    pub fn add_handler(
        &self,
        signal: SignalRef,
        condition: Condition,
        operand: i64,
        handler: impl FnMut(Result<i64>) -> bool + Send + 'static,
    ) -> Result<HandlerId> {
        self.add(HandlerKind::Program, signal, (condition, operand), inline!(handler))
    }

    /// Adds a handler that calls the program's code, and that the program cannot remove.
    pub fn add_callback(
        &self,
        signal: SignalRef,
        condition: Condition,
        operand: i64,
        callback: impl FnMut(Result<i64>) -> bool + Send + 'static,
    ) -> Result<HandlerId> {
        self.add(HandlerKind::Callback, signal, (condition, operand), inline!(callback))
    }

    fn add(
        &self,
        kind: HandlerKind,
        signal: SignalRef,
        threshold: (Condition, i64),
        function: Inline<Function>,
    ) -> Result<HandlerId> {
        self.signals.services.start_threads(ServiceKind::Handlers, self, 1)?;
        self.insert(kind, signal, threshold, function)
    }
}

impl Service for Part<Handlers> {
    fn remove_handler(&self, id: HandlerId) {
        // This fails only if the handler has run or is running.
        _ = self.remove(id);
    }

    fn poll(&self) -> bool {
        self.call_programs(false)
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(self.table.needs_polling(HandlerKind::Program))
    }

    fn stop(&self) {
        self.table.interrupt();
        self.table.clear();
    }
}

impl Run for Part<Handlers> {
    const NAME: &'static CStr = c"aqlite-handlers";

    fn run(&self) {
        self.serve(HandlerKind::Program, || self.poll());
    }
}

impl Part<Completions> {
    /// Starts the thread, so that a later [`add`](Self::add) cannot fail for want of one.
    pub fn start(&self) -> Result<()> {
        self.0.signals.services.start_threads(ServiceKind::Completions, self, 1)
    }

    /// Adds one of the runtime's own handlers. It is short, and calls none of the program's code.
    pub fn add(
        &self,
        signal: SignalRef,
        condition: Condition,
        operand: i64,
        handler: impl FnMut(Result<i64>) -> bool + Send + 'static,
    ) -> Result<HandlerId> {
        self.start()?;
        self.0.insert(HandlerKind::Runtime, signal, (condition, operand), inline!(handler))
    }

    /// As [`Handlers::remove`], but it never gives up: none of these calls waits for the program.
    pub fn remove(&self, id: HandlerId) -> Result<()> {
        self.0.table.remove(id)
    }
}

impl Service for Part<Completions> {
    fn poll(&self) -> bool {
        self.0.table.poll_as(HandlerKind::Runtime, true)
    }

    fn idle(&self) -> Idle {
        Idle::polled_if(self.0.table.needs_polling(HandlerKind::Runtime))
    }

    fn stop(&self) {
        Service::stop(&*self.0);
    }
}

impl Run for Part<Completions> {
    const NAME: &'static CStr = c"aqlite-complete";

    fn run(&self) {
        self.0.serve(HandlerKind::Runtime, || self.poll());
    }
}
