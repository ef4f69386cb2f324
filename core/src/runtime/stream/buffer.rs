//! Memory that commands share with the host, and the record of who uses it.
//!
//! A buffer remembers, for each stream, its last command that used it and its last that wrote it.
//! A new command waits for the end of those that it conflicts with, and so does a mapping. Each
//! waits for all of them itself, so a command that is skipped or faults breaks no chain.

use super::Enqueue;
use super::recording::{Closures, MAX_BUFFERS};
use super::slot::Slot;
use super::table::Streams;
use crate::runtime::memory::{Mapping, PAGE};
use crate::runtime::os::PLATFORM;
use crate::runtime::part::Shared;
use crate::stream::Event;
use crate::sync::{SpinGuard, SpinLock, spin_lock};
use crate::{Error, Result, Wait};
use core::fmt;
use core::marker::PhantomData;
use core::num::NonZeroUsize;
use core::ops::{Deref, DerefMut, Range};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::*};
use heapless::Vec;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// More streams than this using one buffer at once make the host wait for one of them.
const MAX_USERS: usize = 8;

/// A type of which any bytes are a value.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static> Plain for T {}

/// A stream, by the index of its slot, and the sequences of its last commands on a buffer.
#[derive(Clone, Copy)]
struct User {
    slot: u32,
    used: u64,
    /// 0 if it has only read.
    wrote: u64,
}

#[derive(Default)]
pub(super) struct Usage {
    users: Vec<User, MAX_USERS>,
    is_mapped: bool,
    /// Those of a recording that was dropped while replays of it were pending. They lie in the memory.
    pub closures: Closures,
}

/// The start of a buffer's mapping.
struct Header {
    references: AtomicUsize,
    /// Taken before a stream's lock, and for several buffers in the order of their addresses.
    usage: SpinLock<Usage>,
    _memory: Mapping,
    /// Dropped after `_memory`, which may be an agent's.
    streams: Shared<Streams>,
}

const HEADER_BYTES: usize = size_of::<Header>().next_multiple_of(PAGE);

/// A counted reference to a buffer's memory.
pub struct Block(NonNull<Header>);

// SAFETY: the count is atomic, and the rest of the header is constant or under its lock.
unsafe impl Send for Block {}
// SAFETY: a shared reference gives the same as a clone.
unsafe impl Sync for Block {}

impl Block {
    fn header(&self) -> &Header {
        // SAFETY: the reference keeps it.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn lock(&self) -> SpinGuard<'_, Usage> {
        spin_lock(&self.header().usage, PLATFORM)
    }

    /// The last command of each stream that may still use the memory, or the last that writes it.
    pub(super) fn last_uses(&self, only_writes: bool) -> impl Iterator<Item = Event<'_>> {
        let users = self.lock().users.clone();
        users.into_iter().filter_map(move |user| {
            self.header().streams.event(user.slot, if only_writes { user.wrote } else { user.used })
        })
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
    pub(super) writes: bool,
}

/// One use for each buffer, in the order of their addresses.
#[derive(Default)]
pub(super) struct Distinct<'a>(pub Vec<Use<'a>, MAX_BUFFERS, u8>);

impl<'a> Distinct<'a> {
    /// Returns `None` if the buffers are too many.
    pub fn add(&mut self, mut uses: impl Iterator<Item = Use<'a>>) -> Option<()> {
        uses.try_for_each(|used| {
            match self.0.binary_search_by_key(&used.block.0, |it| it.block.0) {
                Ok(index) => self.0.get_mut(index).map(|known| known.writes |= used.writes),
                Err(index) => self.0.insert(index, used).ok(),
            }
        })
    }
}

/// The locks of a command's buffers, each with whether the command writes the buffer.
pub(super) struct Tracking<'a> {
    slot: &'a Slot,
    buffers: Vec<(SpinGuard<'a, Usage>, bool), MAX_BUFFERS>,
}

impl<'a> Tracking<'a> {
    #[inline]
    pub fn new(slot: &'a Slot) -> Self {
        Self { slot, buffers: Vec::new() }
    }

    pub fn lock(&mut self, uses: &[Use<'a>]) -> Result<()> {
        let mut distinct = Distinct::default();
        distinct.add(uses.iter().copied()).ok_or(Error::InvalidSize)?;
        for &Use { block, writes } in &distinct.0 {
            if !block.header().streams.is_grouped_with(&self.slot.streams) {
                return Err(Error::InvalidArgument);
            }
            let usage = block.lock();
            if usage.is_mapped {
                return Err(Error::BufferMapped);
            }
            let _ = self.buffers.push((usage, writes));
        }
        Ok(())
    }

    pub fn unlock(&mut self) {
        self.buffers.clear();
    }

    /// Passes `imply` each command of another stream that this one must follow. Returns one that the
    /// host must wait for first, if `imply` or a buffer has no room.
    pub fn conflicts(&mut self, imply: &mut dyn FnMut(Event<'a>) -> bool) -> Option<Event<'a>> {
        let Slot { streams, index: own, .. } = self.slot;
        let pending = |slot, sequence| streams.event(slot, sequence).filter(|it| !it.is_retired());
        for (usage, writes) in &mut self.buffers {
            usage.users.retain(|user| user.slot == *own || pending(user.slot, user.used).is_some());
            for (index, user) in usage.users.iter().filter(|user| user.slot != *own).enumerate() {
                if index + 1 == MAX_USERS {
                    return streams.event(user.slot, user.used);
                }
                let conflict = pending(user.slot, if *writes { user.used } else { user.wrote });
                if conflict.is_some_and(|conflict| !imply(conflict)) {
                    return conflict;
                }
            }
        }
        None
    }

    /// Notes the accepted command, for which `conflicts` has made room.
    pub fn record(&mut self, used: u64) {
        for (usage, writes) in &mut self.buffers {
            let (slot, wrote) = (self.slot.index, if *writes { used } else { 0 });
            match usage.users.iter_mut().find(|user| user.slot == slot) {
                Some(user) => *user = User { slot, used, wrote: wrote.max(user.wrote) },
                None => _ = usage.users.push(User { slot, used, wrote }),
            }
        }
    }
}

/// An array that commands work on. Clones and slices share its memory, which is freed when the
/// last of them and the last command that uses it have gone.
#[derive(Clone)]
pub struct Buffer<T> {
    pub(super) block: Block,
    pub(super) items: NonNull<[T]>,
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
        let bytes = len.saturating_mul(size_of::<T>()).saturating_add(HEADER_BYTES);
        let memory = Mapping::new(self.slot.open().memory, bytes)?;
        let base = memory.base();
        // SAFETY: the mapping has room for the header, and for the items after it.
        unsafe {
            base.cast().write(Header {
                references: AtomicUsize::new(1),
                usage: SpinLock::new(Usage::default()),
                _memory: memory,
                streams: self.slot.streams.share(),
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
        let skip = |address: NonZeroUsize| address.saturating_add(range.start * size_of::<T>());
        let items = NonNull::slice_from_raw_parts(self.items.cast().map_addr(skip), range.len());
        Ok(Self { block: self.block.clone(), items })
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
        self.block.last_uses(true).try_for_each(Event::report_failure)?;
        Ok(Mapped { items: self.items, _mapping: mapping, _items: PhantomData })
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.len() * size_of::<T>()) as u64
    }

    pub(super) fn used(&self, writes: bool) -> Use<'_> {
        Use { block: &self.block, writes }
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
        if core::mem::replace(&mut block.lock().is_mapped, true) {
            return Err(Error::BufferMapped);
        }
        let (this, wait) = (Self(block), wait.fixed(PLATFORM));
        block.last_uses(false).try_for_each(|event| event.wait_for_end(wait)).map(|()| this)
    }
}

impl Drop for HostUse<'_> {
    fn drop(&mut self) {
        self.0.lock().is_mapped = false;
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
