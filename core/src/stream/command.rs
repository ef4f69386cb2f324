//! What can be put on a stream.

use super::{Access, Event, Transfer};
use crate::abi::{KernelDispatch, Packet};
use crate::sync::without_unwinding;
use crate::{Result, Signal, Until};
use core::ops::Deref;
use core::ptr;

/// A step that the host runs. It gets the command's argument block, and `Ok` if it is to do its
/// work or else the reason why the command has failed. An error fails the command, except that
/// [`WouldBlock`](crate::Error::WouldBlock) in answer to `Ok` has it called again later.
pub type HostFn = unsafe fn(block: *mut u8, so_far: Result<()>) -> Result<()>;

/// Gets a command's argument block and its length, once, after the command has ended.
pub type ReleaseFn = unsafe fn(block: *mut u8, len: usize);

/// A part of a command. Each starts when the one before it has completed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Step<'a> {
    /// A kernel. The packet's `kernarg_address` is an offset into the argument block; the stream
    /// supplies its header and completion signal.
    Dispatch(KernelDispatch),
    /// The [`Transfer`] at the start of the argument block.
    Transfer,
    /// A function on the host.
    Host(HostFn),
    /// Nothing: it completes when all before it has.
    Marker,
    /// Waits for a signal's value, of which only the bits of the mask count. A failed signal fails
    /// the command or, once its barrier-value packet is in the ring, faults the queue.
    Until(Until<'a>, i64),
    /// A packet that passes through unread, with the barrier bit and perhaps a completion signal.
    Packet(Packet),
    /// The [packets](super::Recording::packets) of a recording.
    Replay(*const [Packet]),
}

/// Something that a command waits for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
// `aqlite dump` reads the variants by their order.
#[repr(usize)]
pub enum Dependency<'a> {
    /// A command of any stream. If that fails, so does this one.
    Event(Event<'a>),
    /// The end of a command, whether or not it succeeds. If its queue faults once the barrier
    /// is in the ring, so does this one.
    EndOf(Event<'a>),
    /// A user event: a signal that the host sets to 0 or [fails](Signal::fail). The command is
    /// held on the host, so a failure fails it alone.
    User(&'a Signal),
    /// An external signal, awaited at 0 by a barrier packet. If it fails once that packet is in
    /// the ring, the queue faults.
    Signal(&'a Signal),
}

/// Where a command's argument bytes come from.
#[derive(Clone, Copy)]
pub(super) enum Source<'c> {
    Bytes(*const u8),
    Writer(&'c dyn Fn(*mut u8)),
}

/// Steps that are accepted together and share an argument block, a wait list and an event.
#[derive(Clone, Copy)]
#[must_use]
pub struct Command<'c, 'a> {
    pub(crate) steps: &'c [Step<'a>],
    pub(super) source: Source<'c>,
    pub(crate) size: usize,
    pub(crate) alignment: usize,
    pub(super) accesses: Option<&'c [Access]>,
    pub(super) after: &'c [Dependency<'a>],
    pub(crate) release: Option<ReleaseFn>,
    pub(super) observed: bool,
    pub(super) system: bool,
}

impl<'c, 'a> Command<'c, 'a> {
    /// A command with no arguments that may touch any memory, and so overlaps no other.
    pub const fn new(steps: &'c [Step<'a>]) -> Self {
        Self {
            steps,
            source: Source::Bytes(ptr::dangling()),
            size: 0,
            alignment: 1,
            accesses: None,
            after: &[],
            release: None,
            observed: false,
            system: false,
        }
    }

    /// A copy or a fill.
    pub const fn transfer(transfer: &'c Transfer) -> Self {
        Self::new(&[Step::Transfer]).arguments(transfer)
    }

    /// Makes a bitwise copy of `value` the argument block.
    pub const fn arguments<T: ?Sized>(mut self, value: &'c T) -> Self {
        self.source = Source::Bytes(ptr::from_ref(value).cast());
        (self.size, self.alignment) = (size_of_val(value), align_of_val(value));
        self
    }

    /// Has `write` fill the argument block in place. It is called once, under the stream's lock,
    /// if and only if the command is accepted. A panic in it aborts the process.
    pub const fn arguments_with(
        mut self,
        size: usize,
        alignment: usize,
        write: &'c dyn Fn(*mut u8),
    ) -> Self {
        (self.source, self.size, self.alignment) = (Source::Writer(write), size, alignment);
        self
    }

    /// Declares all the memory that a lone dispatch touches. It may then overlap neighbours with
    /// which it has no conflict.
    pub const fn accesses(mut self, accesses: &'c [Access]) -> Self {
        self.accesses = Some(accesses);
        self
    }

    /// Sets the wait list.
    pub const fn after(mut self, dependencies: &'c [Dependency<'a>]) -> Self {
        self.after = dependencies;
        self
    }

    /// Names the function that lets go of whatever the argument block holds.
    pub const fn release(mut self, release: ReleaseFn) -> Self {
        self.release = Some(release);
        self
    }

    /// Gives the command a signal of its own. Without one, its event is seen through a marker
    /// that is added when somebody asks, and so may complete only with later commands.
    pub const fn observed(mut self, observed: bool) -> Self {
        self.observed = observed;
        self
    }

    /// Orders the command after all earlier ones, with system-scope fences on both sides: for
    /// memory that the host or another agent uses without waiting for the stream.
    pub const fn system_scope(mut self, system: bool) -> Self {
        self.system = system;
        self
    }

    /// # Safety
    /// `block` has room for the arguments.
    #[inline(always)]
    pub(crate) unsafe fn write_arguments(&self, block: *mut u8) {
        match self.source {
            Source::Bytes(_) if self.size == 0 => {}
            // SAFETY: the bytes are borrowed for `'c`, and the block has room.
            Source::Bytes(bytes) => unsafe { ptr::copy_nonoverlapping(bytes, block, self.size) },
            Source::Writer(write) => without_unwinding(|| write(block)),
        }
    }
}

/// A command for which the caller of [`Stream::enqueue`](super::Stream::enqueue) has vouched.
#[derive(Clone, Copy)]
pub(crate) struct Vouched<'c, 'a>(&'c Command<'c, 'a>);

impl<'c, 'a> Vouched<'c, 'a> {
    /// # Safety
    /// As for that function, on the stream that is given the result.
    #[inline]
    pub unsafe fn new(command: &'c Command<'c, 'a>) -> Self {
        Self(command)
    }
}

impl<'c, 'a> Deref for Vouched<'c, 'a> {
    type Target = Command<'c, 'a>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0
    }
}
