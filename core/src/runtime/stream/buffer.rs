//! Memory that commands share with the host, and the record of who uses it.
//!
//! A buffer remembers, for each stream, its last command that used it and its last that wrote it.
//! A new command waits for the end of those that it conflicts with, and so does a mapping. Each
//! waits for all of them itself, so a command that is skipped or faults breaks no chain.

use super::recording::Closures;
use super::slot::Slot;
use super::table::Streams;
use super::{Access, Enqueue};
use crate::runtime::memory::{Mapping, PAGE};
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Shared;
use crate::stream::{Event, Stream};
use crate::sync::MutexGuard;
use crate::{Error, Result, Wait};
use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut, Range};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::*};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// More streams than this using one buffer at once make the host wait for one of them.
const MAX_USERS: usize = 8;

/// A type of which any bytes are a value.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static> Plain for T {}

#[derive(Clone, Copy)]
struct User {
    stream: &'static Stream<'static>,
    used: u64,
    /// 0 if it has only read.
    wrote: u64,
}

impl User {
    fn event(&self, sequence: u64) -> Event<'static> {
        Event { stream: self.stream, sequence }
    }
}

/// The start of a buffer's mapping. The cells are guarded by the runtime's tracking lock.
struct Header {
    references: AtomicUsize,
    users: [Cell<Option<User>>; MAX_USERS],
    mapped: Cell<bool>,
    /// Those of a recording that was dropped while replays of it were pending.
    closures: Cell<Closures>,
    _memory: Mapping,
    /// Dropped after `_memory`, which may be an agent's.
    streams: Shared<Streams>,
}

const HEADER_BYTES: usize = size_of::<Header>().next_multiple_of(PAGE);

/// A counted reference to a buffer's memory.
pub struct Block(NonNull<Header>);

// SAFETY: the count is atomic, and the cells are used under the tracking lock.
unsafe impl Send for Block {}
// SAFETY: the count is atomic, and the cells are used under the tracking lock.
unsafe impl Sync for Block {}

impl Block {
    fn header(&self) -> &Header {
        // SAFETY: the reference keeps it.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.header().streams.tracking.lock(PLATFORM)
    }

    /// The last command of each stream that may still use the memory.
    pub(super) fn last_uses(&self) -> impl Iterator<Item = Event<'static>> + use<> {
        let _tracking = self.lock();
        let users = self.header().users.each_ref().map(Cell::get);
        users.into_iter().flatten().map(|user| user.event(user.used))
    }

    /// The last command of each stream that has written the memory.
    fn last_writes(&self) -> impl Iterator<Item = Event<'static>> + use<> {
        let _tracking = self.lock();
        let users = self.header().users.each_ref().map(Cell::get);
        users
            .into_iter()
            .flatten()
            .filter(|user| user.wrote != 0)
            .map(|user| user.event(user.wrote))
    }

    /// Keeps `closures`, which lie in the memory, until that is freed.
    pub(super) fn adopt(&self, closures: Closures) {
        let _tracking = self.lock();
        self.header().closures.set(closures);
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        self.header().references.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // AcqRel: every holder's use comes before the unmapping.
        if self.header().references.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: that was the last reference.
            drop(unsafe { self.0.read() });
        }
    }
}

/// A command's use of a buffer.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub(super) block: &'a Block,
    pub(super) access: Access,
}

impl Use<'_> {
    /// Passes `imply` each command of another stream that this must follow. Returns one that the
    /// host must wait for first, if `imply` or the buffer has no room.
    pub(super) fn conflicts(
        &self,
        slot: &Slot,
        _tracking: &MutexGuard<'_, ()>,
        imply: &mut dyn FnMut(Event<'static>) -> bool,
    ) -> Result<Option<Event<'static>>> {
        let header = self.block.header();
        if !header.streams.is_grouped_with(&slot.streams) {
            return Err(Error::InvalidArgument);
        }
        if header.mapped.get() {
            return Err(Error::BufferMapped);
        }
        let (mut others, mut blocker) = (0, None);
        for place in &header.users {
            let Some(user) = place.get().filter(|user| !ptr::eq(user.stream, slot.core())) else {
                continue;
            };
            let conflict = user.event(if self.access.writes { user.used } else { user.wrote });
            if user.event(user.used).is_retired() {
                place.set(None);
                continue;
            }
            others += 1;
            if others == MAX_USERS {
                blocker = Some(user.event(user.used));
            } else if !conflict.is_retired() && !imply(conflict) {
                blocker = Some(conflict);
            }
        }
        Ok(blocker)
    }

    /// Notes an accepted command, for which `conflicts` has made room.
    pub(super) fn record(&self, event: Event<'static>, _tracking: &MutexGuard<'_, ()>) {
        let users = &self.block.header().users;
        let own = |place: &&Cell<Option<User>>| {
            place.get().is_some_and(|user| ptr::eq(user.stream, event.stream))
        };
        let place =
            (users.iter().find(own)).or_else(|| users.iter().find(|place| place.get().is_none()));
        if let Some(place) = place {
            let wrote = place.get().map_or(0, |user| user.wrote);
            place.set(Some(User {
                stream: event.stream,
                used: event.sequence,
                wrote: if self.access.writes { event.sequence } else { wrote },
            }));
        }
    }
}

/// An array that commands work on. Clones and slices share its memory, which is freed when the
/// last of them and the last command that uses it have gone.
#[derive(Clone)]
pub struct Buffer<T> {
    pub(super) block: Block,
    items: NonNull<[T]>,
}

// SAFETY: the items are reached only by commands and mappings, which are kept from conflicting.
unsafe impl<T: Plain> Send for Buffer<T> {}
// SAFETY: a shared buffer, too, reaches its items only through commands and mappings.
unsafe impl<T: Plain> Sync for Buffer<T> {}

impl Enqueue<'_> {
    /// A page-aligned buffer of `len` zeros, in memory that the stream's agent and the host share.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`].
    pub fn buffer<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        const { assert!(align_of::<T>() <= PAGE) };
        // Lets go of the buffers of commands that have ended, for a caller that never waits.
        let _ = self.slot.core().query();
        let streams = &self.slot.streams;
        let bytes = len.saturating_mul(size_of::<T>()).saturating_add(HEADER_BYTES);
        let memory = Mapping::new(self.slot.open().memory, bytes)?;
        let base = memory.base();
        // SAFETY: the mapping has room for the header, and for the items after it.
        unsafe {
            base.cast().write(Header {
                references: AtomicUsize::new(1),
                users: Default::default(),
                mapped: Cell::new(false),
                closures: Cell::default(),
                _memory: memory,
                streams: streams.share(),
            });
            Ok(Buffer {
                block: Block(base.cast()),
                items: NonNull::slice_from_raw_parts(base.add(HEADER_BYTES).cast(), len),
            })
        }
    }
}

impl<T: Plain> Buffer<T> {
    /// How many items it has.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The first item's address, for the unsafe commands. Those neither keep nor order a buffer.
    pub fn address(&self) -> u64 {
        self.items.as_ptr().expose_provenance() as u64
    }

    /// Some of the items. On one stream, commands on disjoint slices may overlap in time.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the range runs backwards or past the end.
    pub fn slice(&self, range: Range<usize>) -> Result<Self> {
        if range.start > range.end || range.end > self.len() {
            return Err(Error::OutOfBounds);
        }
        // SAFETY: the range is inside the items.
        let first = unsafe { self.items.cast::<T>().add(range.start) };
        Ok(Self {
            block: self.block.clone(),
            items: NonNull::slice_from_raw_parts(first, range.len()),
        })
    }

    /// Waits for every command that uses the buffer's memory, and lends the items to the host.
    /// Until the result is dropped, commands and other mappings fail with [`Error::BufferMapped`].
    ///
    /// # Errors
    /// The failure of the last command that was to write the buffer, unless the program has been
    /// told of it. The next call then lends whatever the buffer holds. [`Error::BufferMapped`] if the
    /// buffer is mapped already.
    pub fn map(&self) -> Result<Mapped<'_, T>> {
        self.map_within(Wait::FOREVER)
    }

    /// As [`Buffer::map`], with a limit on the wait.
    ///
    /// # Errors
    /// As for [`Buffer::map`], and [`Error::Timeout`] when `wait` ends.
    pub fn map_within(&self, wait: impl Into<Wait>) -> Result<Mapped<'_, T>> {
        let mapping = HostUse::begin(&self.block, wait.into())?;
        self.block.last_writes().try_for_each(Event::report_failure)?;
        Ok(Mapped { items: self.items, _mapping: mapping, _items: PhantomData })
    }

    pub(super) fn items(&self) -> NonNull<[T]> {
        self.items
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.len() * size_of::<T>()) as u64
    }

    pub(super) fn used(&self, writes: bool) -> Use<'_> {
        Use {
            block: &self.block,
            access: Access { address: self.address(), len: self.bytes(), writes },
        }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} items at {:p})", self.items.len(), self.items.cast::<u8>())
    }
}

/// Keeps commands off a block. If it is forgotten, they stay off.
pub(super) struct HostUse<'a>(&'a Block);

impl<'a> HostUse<'a> {
    pub fn begin(block: &'a Block, wait: Wait) -> Result<Self> {
        let tracking = block.lock();
        if block.header().mapped.replace(true) {
            return Err(Error::BufferMapped);
        }
        drop(tracking);
        let (this, wait) = (Self(block), wait.fixed(PLATFORM));
        block.last_uses().try_for_each(|event| event.wait_for_end(wait)).map(|()| this)
    }
}

impl Drop for HostUse<'_> {
    fn drop(&mut self) {
        let _tracking = self.0.lock();
        self.0.header().mapped.set(false);
    }
}

/// A [`Buffer`]'s items, lent to the host.
pub struct Mapped<'a, T> {
    items: NonNull<[T]>,
    _mapping: HostUse<'a>,
    _items: PhantomData<&'a mut [T]>,
}

impl<T> Deref for Mapped<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: every command that used the items has ended, and no other can start.
        unsafe { self.items.as_ref() }
    }
}

impl<T> DerefMut for Mapped<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: no command uses the items, and this is the only mapping.
        unsafe { self.items.as_mut() }
    }
}
