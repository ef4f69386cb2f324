//! What the calling thread is in the middle of.
//!
//! Whatever calls the program's code first enters a frame. A call that waits can then tell that it
//! would wait for its own caller, and every wait lets the frames around it help with the work.

use crate::runtime::os::ThreadSlot;
use crate::{Result, Wait, Waiting};
use core::cell::Cell;

/// The kind of thing that a frame is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The thread is one of a runtime's own.
    Thread,
    /// The thread is doing a runtime's work in poll mode.
    Poll,
    /// A kernel is running.
    Kernel,
    /// A packet of a queue is running, or the queue's error callback.
    Queue,
    /// A stream's command or callback is running.
    Stream,
    /// A signal handler or an event handler is running.
    Handler,
    /// An interceptor is running.
    Interceptor,
    /// A sampling session's callback is running.
    Sampling,
    /// A copy or fill is being driven.
    Transfer,
    /// A tool's callback is running.
    Tool,
    /// A drop is waiting in poll mode. It is no callback.
    Drop,
    /// The frames around this one must not help.
    Unhelped,
}

/// How long a kernel or a callback waits for another's call to end. That call may be waiting for
/// it in turn, by means that the runtime cannot see.
const PATIENCE: Wait = Wait::nanoseconds(1_000_000_000);

/// What a frame does for the waits inside it.
pub trait Helper {
    /// Does a bounded amount of the work that the frame holds up, or ends a wait that could never
    /// end: see [`crate::Host::help`].
    fn help(&self, waiting: &Waiting) -> Result<Option<bool>>;

    /// A wait begins or ends inside the frame. The calls nest.
    fn set_waiting(&self, _is_waiting: bool) {}
}

/// A closure that returns whether there was any work.
impl<F: Fn() -> bool> Helper for F {
    fn help(&self, _waiting: &Waiting) -> Result<Option<bool>> {
        Ok(Some(self()))
    }
}

/// A frame's helper.
pub type Help<'a> = &'a dyn Helper;

/// One level of a thread's stack of callbacks.
pub struct Frame<'a> {
    /// What the frame is about.
    pub role: Role,
    /// The address or number of the object that it is about.
    pub object: usize,
    /// Taken out while it runs, so that a wait inside it does not call it again.
    help: Cell<Option<Help<'a>>>,
    outer: *const Frame<'a>,
}

impl Drop for Frame<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        ThreadSlot::Context.set(self.outer.cast_mut().cast());
    }
}

/// Calls `function` inside a frame. Waits within it call `help` instead of only sleeping.
#[inline(always)]
pub fn enter<R>(
    role: Role,
    object: usize,
    help: Option<Help<'_>>,
    function: impl FnOnce() -> R,
) -> R {
    let outer = ThreadSlot::Context.get().cast_const().cast();
    let frame = Frame { role, object, help: Cell::new(help), outer };
    ThreadSlot::Context.set((&raw const frame).cast_mut().cast());
    function()
}

/// Calls `function` so that waits within it get no help from the frames around it. That is for a
/// wait which the work that they would run could itself be waiting for.
pub fn without_help<R>(function: impl FnOnce() -> R) -> R {
    enter(Role::Unhelped, 0, None, function)
}

/// The first answer that `test` gives for one of this thread's frames, innermost first.
#[inline(always)]
pub fn find<R>(mut test: impl FnMut(&Frame<'_>) -> Option<R>) -> Option<R> {
    let mut next: *const Frame<'_> = ThreadSlot::Context.get().cast();
    loop {
        // SAFETY: a frame is linked only while its `enter` is running, and that encloses this call.
        let frame = unsafe { next.as_ref() }?;
        match test(frame) {
            None => next = frame.outer,
            answer => return answer,
        }
    }
}

/// Whether this thread is inside a frame about this object.
pub fn is_within(role: Role, object: usize) -> bool {
    find(|frame| (frame.role == role && frame.object == object).then_some(())).is_some()
}

/// The object of the innermost frame with this role.
#[inline(always)]
pub fn innermost(role: Role) -> Option<usize> {
    find(|frame| (frame.role == role).then_some(frame.object))
}

/// Whether this thread is inside any frame but a drop's.
#[inline]
pub fn is_in_callback() -> bool {
    find(|frame| (frame.role != Role::Drop).then_some(())).is_some()
}

/// How long to wait for a call of the program's code on another thread.
pub fn patience() -> Wait {
    if is_in_callback() { PATIENCE } else { Wait::FOREVER }
}

/// Lets the frames help, innermost first, until one finds work or ends the wait. Returns whether
/// one found work, or `None` if no frame offers help.
pub(crate) fn help(waiting: &Waiting) -> Result<Option<bool>> {
    let mut outcome: Result<Option<bool>> = Ok(None);
    find(|frame| {
        if frame.role == Role::Unhelped {
            return Some(());
        }
        let helper = frame.help.take()?;
        let answer = match helper.help(waiting) {
            Err(_) if waiting.awaited == crate::Awaited::Internal => Ok(Some(false)),
            answer => answer,
        };
        frame.help.set(Some(helper));
        if answer != Ok(None) {
            outcome = answer;
        }
        matches!(answer, Ok(Some(true)) | Err(_)).then_some(())
    });
    outcome
}

/// Tells every frame that a wait begins or ends.
pub(crate) fn set_waiting(is_waiting: bool) {
    find(|frame| frame.help.get().map(|helper| helper.set_waiting(is_waiting)).and(None::<()>));
}
