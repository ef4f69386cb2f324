//! The one way onto a stream: wait lists, buffers' order, and what a command keeps alive.

use super::buffer::{Block, Use};
use super::slot::Slot;
use super::{Event, UserEvent};
use crate::Signal;
use crate::signal::SignalPin;
use aqlite_core::stream::{self as core_stream, Access, Command, Dependency, ReleaseFn, Step};
use aqlite_core::sync::without_unwinding;
use aqlite_core::{Error, Result, Wait};
use heapless::Vec;

/// The longest wait list. For more, put some of it on a marker before the command.
pub const MAX_WAIT_LIST: usize = 64;
/// The most streams whose work one command's buffers can make it wait for without the host.
const MAX_IMPLIED: usize = 16;

type WaitList = Vec<Dependency<'static>, { MAX_WAIT_LIST + MAX_IMPLIED }>;

/// An entry of a wait list. An [`Event`], a `&`[`UserEvent`] and a `&`[`Signal`] convert.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum After<'a> {
    /// A command of any stream. If it fails, so does the one that waits.
    Event(Event),
    /// A signal that the host sets to 0 or fails, as a user event's is. The command is held on the
    /// host, so a failure fails it alone.
    User(&'a Signal),
    /// An external signal, which a barrier packet awaits at 0. If it fails after that packet is in
    /// the ring, the queue faults.
    Signal(&'a Signal),
}

impl From<Event> for After<'_> {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

impl<'a> From<&'a UserEvent> for After<'a> {
    fn from(event: &'a UserEvent) -> Self {
        Self::User(&event.0)
    }
}

impl<'a> From<&'a Signal> for After<'a> {
    fn from(signal: &'a Signal) -> Self {
        Self::Signal(signal)
    }
}

/// Takes commands for a stream. A [`Stream`](super::Stream) is one, with nothing set; the methods
/// that return another say how the command that follows is enqueued.
///
/// A command that is refused has no effect, and the stream goes on.
#[must_use]
pub struct Enqueue<'a> {
    pub(super) slot: &'static Slot,
    after: &'a [After<'a>],
    pub(super) wait: Wait,
    observed: bool,
    system: bool,
    drain: bool,
}

/// A command, short of what [`Enqueue`] adds.
#[derive(Clone, Copy)]
pub(super) struct Draft<'c> {
    pub steps: &'c [Step<'static>],
    pub size: usize,
    pub alignment: usize,
    /// Called once if the command is accepted, and otherwise not at all.
    pub write: &'c dyn Fn(*mut u8),
    pub release: Option<ReleaseFn>,
    pub accesses: Option<&'c [Access]>,
    /// Buffers whose other users the command must be ordered with.
    pub uses: &'c [Use<'c>],
    /// Whether the block lacks references to `uses` of its own.
    pub keeps_buffers: bool,
    /// One more dependency, which the caller keeps alive.
    pub gate: Option<Dependency<'static>>,
    pub system: bool,
}

impl<'c> Draft<'c> {
    #[inline]
    pub fn new(steps: &'c [Step<'static>]) -> Self {
        Self {
            steps,
            size: 0,
            alignment: 1,
            write: &|_| (),
            release: None,
            accesses: None,
            uses: &[],
            keeps_buffers: false,
            gate: None,
            system: false,
        }
    }
}

/// Held for its sake until a command has ended.
#[allow(dead_code)]
enum Kept {
    Signal(SignalPin),
    Buffer(Block),
}

/// The end of a block that keeps things. They lie just before it.
struct Trailer {
    kept: usize,
    size: usize,
    release: Option<ReleaseFn>,
}

/// # Safety
/// The block ends with a [`Trailer`], and this is its one release.
unsafe fn release_kept(block: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let place = block.add(len).cast::<Trailer>().sub(1);
        let trailer = place.read();
        if let Some(release) = trailer.release {
            release(block, trailer.size);
        }
        let first = place.cast::<Kept>().sub(trailer.kept);
        without_unwinding(|| {
            core::ptr::slice_from_raw_parts_mut(first, trailer.kept).drop_in_place()
        });
    }
}

/// # Safety
/// The block starts with a `T`, and this is its one release.
pub(super) unsafe fn release<T>(block: *mut u8, _len: usize) {
    // SAFETY: the caller's promise.
    without_unwinding(|| unsafe { block.cast::<T>().drop_in_place() });
}

impl<'a> Enqueue<'a> {
    pub(super) const fn new(slot: &'static Slot) -> Self {
        Self { slot, after: &[], wait: Wait::FOREVER, observed: false, system: false, drain: false }
    }

    /// The command starts after each of these, at most [`MAX_WAIT_LIST`].
    #[inline]
    pub fn after<'b>(&'b self, wait_list: &'b [After<'b>]) -> Enqueue<'b> {
        Enqueue { after: wait_list, ..*self }
    }

    /// The command gets a signal of its own. Without one, its event is seen through a marker that
    /// is added when somebody asks, and so may complete only with the commands after it.
    #[inline]
    pub fn observed(&self) -> Enqueue<'_> {
        Enqueue { observed: true, ..*self }
    }

    /// The command follows all earlier ones and has system-scope fences, for memory that the host
    /// or another agent uses without waiting for the stream.
    pub fn system_scope(&self) -> Enqueue<'_> {
        Enqueue { system: true, ..*self }
    }

    /// The stream is finished before the command is enqueued.
    pub fn drained(&self) -> Enqueue<'_> {
        Enqueue { drain: true, ..*self }
    }

    /// A full stream is waited for no longer than this.
    pub fn within(&self, wait: impl Into<Wait>) -> Enqueue<'_> {
        Enqueue { wait: wait.into(), ..*self }
    }

    /// A full stream refuses the command with [`Error::WouldBlock`].
    pub fn try_now(&self) -> Enqueue<'_> {
        self.within(Wait::NONE)
    }

    /// The same settings for the later parts of a command, which wait for as long as it takes.
    pub(super) fn continued(&self) -> Enqueue<'_> {
        Enqueue { wait: Wait::FOREVER, drain: false, ..*self }
    }

    /// # Safety
    /// As for [`core_stream::Stream::enqueue`], given that `uses` are ordered and kept.
    #[inline]
    pub(super) unsafe fn submit(&self, draft: &Draft<'_>) -> Result<Event> {
        let simple = self.after.is_empty() && draft.uses.is_empty() && draft.gate.is_none();
        // SAFETY: the caller's promise.
        let event = unsafe {
            match simple && !self.drain {
                true => self.slot.core.enqueue(&self.command(draft), self.wait),
                false => self.submit_ordered(draft),
            }
        }?;
        Ok(Event::new(self.slot, event.sequence))
    }

    #[inline]
    fn command<'c>(&self, draft: &Draft<'c>) -> Command<'c, 'static> {
        let command = Command::new(draft.steps)
            .arguments_with(draft.size, draft.alignment, draft.write)
            .observed(self.observed)
            .system_scope(self.system | draft.system);
        let command = draft.accesses.map_or(command, |all| command.accesses(all));
        draft.release.map_or(command, |release| command.release(release))
    }

    /// The signals of the wait list, which the command's block must keep.
    #[inline]
    pub(super) fn signals(&self) -> impl Iterator<Item = &SignalPin> + Clone {
        self.after.iter().filter_map(|after| match after {
            After::User(signal) | After::Signal(signal) => Some(&signal.pin),
            After::Event(_) => None,
        })
    }

    /// Fills the list in place, because moving it would copy all of its capacity.
    fn gather(&self, list: &mut WaitList, gate: Option<Dependency<'static>>) -> Result<()> {
        let state = self.slot.state;
        if self.after.len() > MAX_WAIT_LIST {
            return Err(Error::InvalidSize);
        }
        for after in self.after {
            let _ = list.push(match *after {
                After::Event(event) => {
                    let event = event.find(state)?;
                    event.check()?;
                    Dependency::Event(event)
                }
                After::User(signal) => Dependency::User(signal.pin_in(&state.signals)?.get()),
                After::Signal(signal) => Dependency::Signal(signal.pin_in(&state.signals)?.get()),
            });
        }
        let _ = gate.map(|gate| list.push(gate));
        Ok(())
    }

    /// # Safety
    /// As for `submit`.
    #[inline(never)]
    unsafe fn submit_ordered(&self, draft: &Draft<'_>) -> Result<core_stream::Event<'static>> {
        let mut list = WaitList::new();
        self.gather(&mut list, draft.gate)?;
        if self.drain {
            self.would_block(self.slot.core.finish(self.wait))?;
        }
        let signals = self.signals();
        let buffers = if draft.keeps_buffers { draft.uses } else { &[] };
        let kept = signals.clone().count() + buffers.len();
        let start = (draft.size.checked_next_multiple_of(align_of::<Kept>()))
            .ok_or(Error::ArgumentsTooLarge)?;
        let write = |block: *mut u8| {
            (draft.write)(block);
            let signals = signals.clone().map(|pin| Kept::Signal(pin.clone()));
            let all = signals.chain(buffers.iter().map(|used| Kept::Buffer(used.block.clone())));
            // SAFETY: the block was made this much longer, and aligned for these.
            unsafe {
                let first = block.add(start).cast::<Kept>();
                all.enumerate().for_each(|(index, one)| first.add(index).write(one));
                first.add(kept).cast::<Trailer>().write(Trailer {
                    kept,
                    size: draft.size,
                    release: draft.release,
                });
            }
        };
        let mut command = self.command(draft);
        if kept > 0 {
            let size = start.saturating_add(kept * size_of::<Kept>() + size_of::<Trailer>());
            let alignment = draft.alignment.max(align_of::<Kept>());
            command = command.arguments_with(size, alignment, &write).release(release_kept);
        }
        // SAFETY: the caller's promise, and the block keeps the signals.
        unsafe {
            match draft.uses {
                [] => self.slot.core.enqueue(&command.after(&list), self.wait),
                uses => self.submit_tracked(command, uses, &mut list),
            }
        }
    }

    pub(super) fn would_block<T>(&self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(Error::Timeout) if self.wait == Wait::NONE => Err(Error::WouldBlock),
            outcome => outcome,
        }
    }

    /// Enqueues a command behind every command of another stream that conflicts with it on a buffer.
    ///
    /// # Safety
    /// As for `submit`.
    unsafe fn submit_tracked(
        &self,
        command: Command<'_, 'static>,
        uses: &[Use<'_>],
        list: &mut WaitList,
    ) -> Result<core_stream::Event<'static>> {
        let (state, core, given) = (self.slot.state, &self.slot.core, list.len());
        // Safe code can drop a soft queue's barriers.
        if !self.slot.tenancy().queue.entry.innermost().backend.has_agent() {
            return Err(Error::Unsupported);
        }
        let mut wait = self.wait;
        loop {
            list.truncate(given);
            let tracking = state.streams.tracking.lock(state.platform);
            let mut first_wait_for: Option<core_stream::Event<'static>> = None;
            for used in uses {
                let blocker =
                    used.conflicts(self.slot, &tracking, &mut |event| imply(list, given, event))?;
                first_wait_for = first_wait_for.or(blocker);
            }
            let outcome = match first_wait_for {
                // SAFETY: the caller's promise.
                None => unsafe { core.accept(&command.after(list)) },
                Some(_) => Err(Error::WouldBlock),
            };
            if let Ok(event) = outcome {
                uses.iter().for_each(|used| used.record(event, &tracking));
            }
            drop(tracking);
            match (outcome, first_wait_for) {
                (Err(Error::WouldBlock), None) => wait = core.wait_for_room(wait)?,
                (_, Some(event)) => self.would_block(wait_for_end(event, wait))?,
                (outcome, _) => return outcome.inspect(|_| core.submit(wait)),
            }
        }
    }
}

/// Adds `event` to the part of the list after `given`, which needs only the newest event of each
/// stream. Returns whether there was room.
fn imply(list: &mut WaitList, given: usize, event: core_stream::Event<'static>) -> bool {
    for dependency in list.iter_mut().skip(given) {
        if let Dependency::EndOf(other) = dependency
            && core::ptr::eq(other.stream, event.stream)
        {
            other.sequence = other.sequence.max(event.sequence);
            return true;
        }
    }
    list.len() < given + MAX_IMPLIED && list.push(Dependency::EndOf(event)).is_ok()
}

/// Succeeds only if the command has ended, in whatever way.
pub(super) fn wait_for_end(event: core_stream::Event<'static>, wait: Wait) -> Result<()> {
    event.wait(wait).or_else(|cause| event.is_retired().then_some(()).ok_or(cause))
}
