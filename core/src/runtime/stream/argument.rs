//! How a kernel or a host function says what it does with a buffer, and gets to do it.

use super::buffer::Use;
use super::{Access, Buffer, Plain};
use crate::stream::Command;
use crate::{Error, Result};
use core::ptr::NonNull;
use heapless::Vec;

/// The most buffers in one command.
const MAX_USES: usize = 16;

/// What a command's arguments use.
#[derive(Default)]
pub struct Uses<'a> {
    // With `usize` lengths the compiler clears both, and all that lies between, in one `memset`.
    pub(super) all: Vec<Use<'a>, MAX_USES, u8>,
    accesses: Vec<Access, MAX_USES, u8>,
}

impl<'a> Uses<'a> {
    /// Declares these ranges for `command`. With none, it may touch anything.
    #[inline]
    pub(super) fn declare_for<'c, 's>(&'c self, command: Command<'c, 's>) -> Command<'c, 's> {
        if self.accesses.is_empty() { command } else { command.accesses(&self.accesses) }
    }

    fn add<T: Plain>(&mut self, buffer: &'a Buffer<T>, writes: bool) -> Result<()> {
        let access = Access { address: buffer.address(), len: buffer.bytes(), writes };
        if self.accesses.iter().any(|other| other.conflicts_with(&access)) {
            return Err(Error::Overlap);
        }
        let _ = self.accesses.push(access);
        self.all.push(buffer.used(writes)).map_err(|_| Error::InvalidSize)
    }
}

/// How a command uses an [`Argument`]. No other crate can name it, and so none can add arguments.
pub trait Declared: Clone + Send + Sync + 'static {
    /// What one workgroup gets.
    type View<'a>;

    /// Adds the buffers that it stands for.
    fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()>;

    /// # Safety
    /// The command that declared this is running, and no other view has the same `group`.
    unsafe fn view(&self, group: u64) -> Self::View<'_>;
}

/// What a kernel or a host function may be given: [`Read`], [`Chunks`], [`Atomic`], and tuples of
/// these, with up to 16 buffers in all. Two that overlap are refused unless both only read.
///
/// `A::View<'_>` is what one workgroup gets: a slice, or a tuple of them.
pub trait Argument: Declared {}

impl<A: Declared> Argument for A {}

/// All of a buffer, for every workgroup to read.
#[derive(Clone)]
pub struct Read<T>(Buffer<T>);

/// A buffer in chunks, of which each workgroup may change its own.
#[derive(Clone)]
pub struct Chunks<T>(Buffer<T>, usize);

/// All of a buffer, for every workgroup to change with atomic operations.
#[derive(Clone)]
pub struct Atomic<T>(Buffer<T>);

impl<T: Plain> Buffer<T> {
    /// Gives each workgroup a `&[T]`.
    pub fn read(&self) -> Read<T> {
        Read(self.clone())
    }

    /// Gives workgroup number `n`, counted with x fastest, the `n`th chunk of `len` items as a
    /// `&mut [T]`. Past the end it is short or empty.
    pub fn chunks(&self, len: usize) -> Chunks<T> {
        Chunks(self.clone(), len)
    }

    /// Gives a host function, or the first workgroup, all the items as a `&mut [T]`.
    pub fn whole(&self) -> Chunks<T> {
        self.chunks(self.len())
    }

    /// For `u32` and `u64`: gives each workgroup a slice of atomics.
    pub fn atomic(&self) -> Atomic<T> {
        Atomic(self.clone())
    }
}

impl<T: Plain> Declared for Read<T> {
    type View<'a> = &'a [T];

    fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
        uses.add(&self.0, false)
    }

    unsafe fn view(&self, _group: u64) -> &[T] {
        // SAFETY: while the command runs, nothing writes the items.
        unsafe { self.0.items.as_ref() }
    }
}

impl<T: Plain> Declared for Chunks<T> {
    type View<'a> = &'a mut [T];

    fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
        uses.add(&self.0, true)
    }

    unsafe fn view(&self, group: u64) -> &mut [T] {
        let Self(buffer, len) = self;
        let start = group.saturating_mul(*len as u64).min(buffer.len() as u64) as usize;
        // SAFETY: the chunk is inside the items, which are this command's, and is this group's.
        unsafe {
            let first = buffer.items.cast::<T>().add(start);
            NonNull::slice_from_raw_parts(first, (buffer.len() - start).min(*len)).as_mut()
        }
    }
}

macro_rules! atomics {
    ($($integer:ty: $atomic:ty),*) => {$(
        impl Declared for Atomic<$integer> {
            type View<'a> = &'a [$atomic];

            fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
                uses.add(&self.0, true)
            }

            unsafe fn view(&self, _group: u64) -> &[$atomic] {
                // SAFETY: the items are this command's, and a whole number of them from a page.
                unsafe { &*(self.0.items.as_ptr() as *const [$atomic]) }
            }
        }
    )*};
}

atomics!(u32: core::sync::atomic::AtomicU32);
#[cfg(target_has_atomic = "64")]
atomics!(u64: core::sync::atomic::AtomicU64);

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        #[allow(unused_variables, unused_unsafe, clippy::unused_unit, reason = "the empty tuple")]
        impl<$($part: Argument),*> Declared for ($($part,)*) {
            type View<'a> = ($($part::View<'a>,)*);

            #[inline]
            fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
                $(self.$index.declare(uses)?;)*
                Ok(())
            }

            #[inline]
            unsafe fn view(&self, group: u64) -> Self::View<'_> {
                // SAFETY: each part was declared with the whole.
                unsafe { ($(self.$index.view(group),)*) }
            }
        }
    )*};
}

tuples! {
    ()
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
