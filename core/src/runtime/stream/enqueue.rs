//! The one way onto a stream: wait lists, buffers' order, and what a command keeps alive.

use super::buffer::{Block, Tracking, Use};
use super::slot::Slot;
use super::{Event, UserEvent};
use crate::runtime::Signal;
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Uncounted;
use crate::runtime::signal::SignalRef;
use crate::stream::{self as core_stream, Command, Dependency, ReleaseFn, Step, Vouched};
use crate::{Error, Result, Wait};
use core::cell::Cell;
use core::mem::{ManuallyDrop, needs_drop};
use heapless::Vec;

/// The longest wait list. For more, put some of it on a marker before the command.
pub const MAX_WAIT_LIST: usize = 64;
/// The most streams whose work one command's buffers can make it wait for without the host.
const MAX_IMPLIED: usize = 16;

type WaitList<'a> = Vec<Dependency<'a>, { MAX_WAIT_LIST + MAX_IMPLIED }>;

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
/// Every command waits for room if the stream is full, unless it is given [`Enqueue::try_now`] or
/// [`Enqueue::within`]. A command that is refused has no effect, and the stream goes on. A command
/// that fails later reports that through its event, or through `finish`.
///
/// # Errors
/// Any command can be refused with:
/// - the queue's fault;
/// - [`Error::WouldBlock`] or [`Error::Timeout`] if the stream stays full, or
///   [`Error::WouldDeadlock`] if only the caller could make room;
/// - [`Error::NoThread`] if it needs the stream's thread, and that cannot start;
/// - [`Error::InvalidSize`] if its wait list is too long, and [`Error::StaleHandle`] or
///   [`Error::InvalidSignal`] if an entry is another runtime's;
/// - [`Error::InvalidArgument`] if a range starts in an allocation and runs past its last page, or
///   is in mapped VRAM to which no GPU has been given access;
/// - [`Error::BufferMapped`] if the host has one of its buffers mapped, [`Error::InvalidArgument`]
///   if a buffer is another runtime's, and [`Error::Unsupported`] for a buffer on a soft queue.
#[must_use]
pub struct Enqueue<'a> {
    pub(super) slot: Uncounted<Slot>,
    pub(super) after: &'a [After<'a>],
    /// The buffers that the command keeps, and on which it is ordered with other streams' commands.
    pub(super) uses: &'a [Use<'a>],
    pub(super) wait: Wait,
    observed: bool,
    system: bool,
    drains: bool,
}

/// Held for its sake until a command has ended.
#[allow(dead_code)]
enum Kept {
    Signal(SignalRef),
    Buffer(Block),
}

/// The end of an argument block that keeps signals or buffers. They lie just before it.
struct Trailer {
    kept: usize,
    /// The size and the release function of the command's own part of the block.
    size: usize,
    release: Option<ReleaseFn>,
}

/// # Safety
/// The block ends with a [`Trailer`], and this is its one release.
unsafe fn release_kept(block: *mut u8, len: usize) {
    // SAFETY: `submit_ordered` wrote the trailer, and that many `Kept` before it.
    unsafe {
        let place = block.add(len).cast::<Trailer>().sub(1);
        let Trailer { kept, size, release } = place.read();
        release.inspect(|release| release(block, size));
        core::ptr::slice_from_raw_parts_mut(place.cast::<Kept>().sub(kept), kept).drop_in_place();
    }
}

/// Passes `submit` a command whose argument block is `value`. If the command is not accepted, the
/// value is dropped here.
#[inline]
pub(super) fn command_owning<'a, T, R>(
    steps: &[Step<'a>],
    value: T,
    submit: impl FnOnce(Command<'_, 'a>) -> R,
) -> R {
    /// # Safety
    /// The block starts with a `T`, and this is its one release.
    unsafe fn release<T>(block: *mut u8, _len: usize) {
        // SAFETY: `write` moved the value there.
        unsafe { block.cast::<T>().drop_in_place() }
    }
    let (value, has_moved) = (ManuallyDrop::new(value), Cell::new(false));
    let write = |block: *mut u8| {
        has_moved.set(true);
        // SAFETY: the block has a `T`'s layout, and the original is not dropped.
        unsafe { block.cast::<T>().copy_from_nonoverlapping(&*value, 1) }
    };
    let command = Command::new(steps).arguments_with(size_of::<T>(), align_of::<T>(), &write);
    let result = submit(if needs_drop::<T>() { command.release(release::<T>) } else { command });
    if !has_moved.get() {
        drop(ManuallyDrop::into_inner(value));
    }
    result
}

impl Enqueue<'_> {
    pub(super) const fn new(slot: Uncounted<Slot>) -> Self {
        let (wait, [observed, system, drains]) = (Wait::FOREVER, [false; 3]);
        Self { slot, after: &[], uses: &[], wait, observed, system, drains }
    }

    /// The same settings, for a command whose buffers are `uses`.
    #[inline]
    pub(super) fn using<'b>(&'b self, uses: &'b [Use<'b>]) -> Enqueue<'b> {
        // SAFETY: the result borrows this one, whose slot outlasts it.
        Enqueue { slot: unsafe { Uncounted::new(&self.slot) }, uses, ..*self }
    }

    /// The command starts after each of these, at most [`MAX_WAIT_LIST`].
    #[inline]
    pub fn after<'b>(&'b self, wait_list: &'b [After<'b>]) -> Enqueue<'b> {
        Enqueue { after: wait_list, ..self.using(self.uses) }
    }

    /// The command gets a signal of its own. Without one, its event is seen through a marker that
    /// is added when somebody asks, and so may complete only with the commands after it.
    #[inline]
    pub fn observed(&self) -> Enqueue<'_> {
        Enqueue { observed: true, ..self.using(self.uses) }
    }

    /// The command follows all earlier ones and has system-scope fences, for memory that the host
    /// or another agent uses without waiting for the stream.
    pub fn system_scope(&self) -> Enqueue<'_> {
        Enqueue { system: true, ..self.using(self.uses) }
    }

    /// Earlier commands and their callbacks end before the command is enqueued.
    pub fn drained(&self) -> Enqueue<'_> {
        Enqueue { drains: true, ..self.using(self.uses) }
    }

    /// A full stream is waited for no longer than this.
    pub fn within(&self, wait: impl Into<Wait>) -> Enqueue<'_> {
        Enqueue { wait: wait.into(), ..self.using(self.uses) }
    }

    /// A full stream refuses the command with [`Error::WouldBlock`].
    pub fn try_now(&self) -> Enqueue<'_> {
        self.within(Wait::NONE)
    }

    /// The same settings for the later parts of a command, which wait for as long as it takes.
    pub(super) fn continued(&self) -> Enqueue<'_> {
        Enqueue { wait: Wait::FOREVER, drains: false, ..self.using(self.uses) }
    }

    /// Waits for all that is on the stream, for as long as a command may wait for room.
    pub(super) fn drain(&self) -> Result<()> {
        self.or_would_block(self.slot.core().drain(self.wait))
    }

    fn or_would_block(&self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(Error::Timeout) if self.wait == Wait::NONE => Err(Error::WouldBlock),
            outcome => outcome,
        }
    }

    /// Enqueues `command` with these settings. With buffers or a wait list, the command's own
    /// dependencies are replaced.
    ///
    /// # Safety
    /// As for [`core_stream::Stream::enqueue`], given that the buffers are kept and ordered.
    #[inline(always)]
    pub(super) unsafe fn submit<'s>(&'s self, command: Command<'_, 's>) -> Result<Event> {
        let is_on_host = |step: &Step<'_>| match step {
            Step::Dispatch(_) | Step::Marker | Step::Packet(_) => false,
            Step::Host(_) => true,
            _ => !self.slot.open().is_native,
        };
        // A caller that does not stay for room leaves its command to the server.
        if self.wait != Wait::FOREVER || command.steps.iter().any(is_on_host) {
            self.slot.start_server()?;
        }
        let command = command.observed(self.observed).system_scope(self.system);
        // SAFETY: without buffers or signals to keep, the command is sound as it is.
        let event = unsafe {
            match self.after.is_empty() && self.uses.is_empty() && !self.drains {
                true => self.slot.core().enqueue(&command, self.wait),
                false => self.submit_ordered(&command),
            }
        }?;
        Ok(Event::new(&self.slot, event.sequence))
    }

    /// The signals of the wait list, which the command's block must keep.
    #[inline]
    pub(super) fn signals(&self) -> impl Iterator<Item = &SignalRef> + Clone {
        self.after.iter().filter_map(|after| match after {
            After::User(signal) | After::Signal(signal) => Some(&signal.reference),
            After::Event(_) => None,
        })
    }

    /// Checks an entry of the wait list. If it may keep the command on the host, starts the server.
    fn dependency<'s>(&'s self, after: After<'s>) -> Result<Dependency<'s>> {
        let streams = &self.slot.streams;
        let ours = |signal: &'s Signal| signal.ref_in(&streams.signals).map(|_| &**signal);
        let (dependency, is_on_host) = match after {
            After::Event(event) => {
                let event = event.find(streams)?.core();
                (Dependency::Event(event), event.is_on_host()?)
            }
            After::User(signal) => (Dependency::User(ours(signal)?), true),
            After::Signal(signal) => (Dependency::Signal(ours(signal)?), false),
        };
        if is_on_host {
            self.slot.start_server()?;
        }
        Ok(dependency)
    }

    /// # Safety
    /// As for `submit`.
    #[inline(never)]
    unsafe fn submit_ordered<'s>(
        &'s self,
        given: &Command<'_, 's>,
    ) -> Result<core_stream::Event<'s>> {
        // If the fast path takes a lone event, that is neither made up nor held on the host.
        if let ([After::Event(event)], [], false) = (self.after, self.uses, self.drains) {
            let after = [Dependency::Event(event.find(&self.slot.streams)?.core())];
            let (core, command) = (self.slot.core(), given.after(&after));
            // SAFETY: there is no signal or buffer to keep.
            if let Some(sequence) = core.enqueue_fast(unsafe { Vouched::new(&command) }) {
                return Ok(core.event(sequence));
            }
        }
        if self.after.len() > MAX_WAIT_LIST {
            return Err(Error::InvalidSize);
        }
        let mut list = WaitList::new();
        for after in self.after {
            let _ = list.push(self.dependency(*after)?);
        }
        if self.drains {
            self.drain()?;
        }
        let kept = self.signals().count() + self.uses.len();
        let start = given.size.checked_next_multiple_of(align_of::<Kept>());
        let start = start.ok_or(Error::ArgumentsTooLarge)?;
        let write = |block: *mut u8| {
            let signals = self.signals().map(|signal| Kept::Signal(signal.clone()));
            let all = signals.chain(self.uses.iter().map(|used| Kept::Buffer(used.block.clone())));
            let trailer = Trailer { kept, size: given.size, release: given.release };
            // SAFETY: the block is made long enough for all three parts below, and aligned for them.
            unsafe {
                given.write_arguments(block);
                let first = block.add(start).cast::<Kept>();
                all.enumerate().for_each(|(index, one)| first.add(index).write(one));
                first.add(kept).cast::<Trailer>().write(trailer);
            }
        };
        let mut command = *given;
        if kept > 0 {
            let size = start.saturating_add(kept * size_of::<Kept>() + size_of::<Trailer>());
            let alignment = given.alignment.max(align_of::<Kept>());
            command = command.arguments_with(size, alignment, &write).release(release_kept);
        }
        // SAFETY: the block keeps the signals and the buffers, and `submit_tracked` orders those.
        unsafe {
            match self.uses {
                [] => self.slot.core().enqueue(&command.after(&list), self.wait),
                _ => self.submit_tracked(command, &mut list),
            }
        }
    }

    /// Enqueues a command behind every command of another stream that conflicts with it on a buffer.
    ///
    /// # Safety
    /// As for `submit`, and the command's block keeps the buffers.
    #[inline(never)]
    unsafe fn submit_tracked<'s>(
        &'s self,
        command: Command<'_, 's>,
        list: &mut WaitList<'s>,
    ) -> Result<core_stream::Event<'s>> {
        let (slot, given, mut wait) = (&*self.slot, list.len(), self.wait);
        // Safe code can drop a soft queue's barriers.
        if !slot.open().queue.entry.innermost().backend.has_agent() {
            return Err(Error::Unsupported);
        }
        let tracking = &mut Tracking::new(slot);
        loop {
            list.truncate(given);
            tracking.lock(self.uses)?;
            if let Some(blocker) = tracking.conflicts(&mut |event| imply(list, given, event)) {
                tracking.unlock();
                wait = wait.fixed(PLATFORM);
                self.or_would_block(blocker.wait_for_end(wait))?;
                continue;
            }
            let is_on_host = |it: &Dependency<'_>| matches!(it, Dependency::EndOf(event) if event.is_on_host() == Ok(true));
            if list.iter().any(is_on_host) {
                slot.start_server()?;
            }
            // SAFETY: the list now has every conflicting command of another stream.
            let outcome = unsafe { slot.core().accept(&command.after(list)) };
            let outcome = outcome.inspect(|event| tracking.record(event.sequence));
            tracking.unlock();
            match outcome {
                Err(Error::WouldBlock) => wait = slot.core().wait_for_room(wait)?,
                outcome => return outcome.inspect(|_| slot.core().submit(wait)),
            }
        }
    }

    /// Has the server call `function`, and again later after [`Error::WouldBlock`].
    pub(super) fn on_host<F>(&self, function: F) -> Result<Event>
    where
        F: FnMut(&Slot) -> Result<()> + Send + 'static,
    {
        /// # Safety
        /// The block starts with the step's slot and an `F`.
        unsafe fn call<F>(block: *mut u8, so_far: Result<()>) -> Result<()>
        where
            F: FnMut(&Slot) -> Result<()>,
        {
            // SAFETY: a host step runs on one thread at a time, while its stream is open.
            let (slot, function) = unsafe { &mut *block.cast::<(&Slot, F)>() };
            so_far.and_then(|()| function(slot))
        }
        let (steps, block) = ([Step::Host(call::<F>)], (&*self.slot, function));
        // SAFETY: the block is what the step expects, and any thread may call the function.
        command_owning(&steps, block, |command| unsafe { self.submit(command) })
    }

    /// The same for a function that is called once, and so is dropped before its event completes.
    pub(super) fn on_host_once(
        &self,
        function: impl FnOnce(&Slot) -> Result<()> + Send + 'static,
    ) -> Result<Event> {
        let mut function = Some(function);
        self.on_host(move |slot| match function.take().map_or(Ok(()), |once| once(slot)) {
            // As the outcome of a wait, these would say that the command has not ended.
            Err(Error::WouldBlock | Error::Timeout) => Err(Error::HostFailed),
            outcome => outcome,
        })
    }
}

/// Adds `event` to the part of the list after `given`, which needs only the newest event of each
/// stream. Returns whether there was room.
fn imply<'a>(list: &mut WaitList<'a>, given: usize, event: core_stream::Event<'a>) -> bool {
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
