//! How a kernel or a host function says what it does with a buffer, and gets to do it.

use super::buffer::Use;
use super::enqueue::Draft;
use super::{Access, Buffer, Plain};
use aqlite_core::{Error, Result};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, AtomicU64};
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
    /// Declares these in a draft whose block owns the buffers. With none, it may touch anything.
    #[inline]
    pub(super) fn of<'c>(&'c self, draft: Draft<'c>) -> Draft<'c> {
        Draft {
            uses: &self.all,
            accesses: Some(self.accesses.as_slice()).filter(|all| !all.is_empty()),
            ..draft
        }
    }

    fn add(&mut self, used: Use<'a>) -> Result<()> {
        if self.accesses.iter().any(|other| other.conflicts_with(&used.access)) {
            return Err(Error::Overlap);
        }
        let _ = self.accesses.push(used.access);
        self.all.push(used).map_err(|_| Error::InvalidSize)
    }
}

mod sealed {
    pub trait Sealed {}
}

/// What a kernel or a host function may be given: [`Read`], [`Chunks`], [`Atomic`], and tuples of
/// these, with up to 16 buffers in all. Two that overlap are refused unless both only read.
pub trait Argument: sealed::Sealed + Send + Sync + 'static {
    /// What one workgroup gets.
    type View<'a>;

    #[doc(hidden)]
    fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()>;

    #[doc(hidden)]
    fn share(&self) -> Self;

    /// # Safety
    /// The command that declared this is running, and no other view has the same `group`.
    #[doc(hidden)]
    unsafe fn view(&self, group: u64) -> Self::View<'_>;
}

/// All of a buffer, for every workgroup to read.
pub struct Read<T>(Buffer<T>);

/// A buffer in chunks, of which each workgroup may change its own.
pub struct Chunks<T>(Buffer<T>, usize);

/// All of a buffer, for every workgroup to change with atomic operations.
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

impl<T> sealed::Sealed for Read<T> {}

impl<T: Plain> Argument for Read<T> {
    type View<'a> = &'a [T];

    fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
        uses.add(self.0.used(false))
    }

    fn share(&self) -> Self {
        self.0.read()
    }

    unsafe fn view(&self, _group: u64) -> &[T] {
        // SAFETY: while the command runs, nothing writes the items.
        unsafe { self.0.items().as_ref() }
    }
}

impl<T> sealed::Sealed for Chunks<T> {}

impl<T: Plain> Argument for Chunks<T> {
    type View<'a> = &'a mut [T];

    fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
        uses.add(self.0.used(true))
    }

    fn share(&self) -> Self {
        self.0.chunks(self.1)
    }

    unsafe fn view(&self, group: u64) -> &mut [T] {
        let Self(buffer, len) = self;
        let start = group.saturating_mul(*len as u64).min(buffer.len() as u64) as usize;
        // SAFETY: the chunk is inside the items, which are this command's, and is this group's.
        unsafe {
            let first = buffer.items().cast::<T>().add(start);
            NonNull::slice_from_raw_parts(first, (buffer.len() - start).min(*len)).as_mut()
        }
    }
}

macro_rules! atomics {
    ($($integer:ty: $atomic:ty),*) => {$(
        impl sealed::Sealed for Atomic<$integer> {}

        impl Argument for Atomic<$integer> {
            type View<'a> = &'a [$atomic];

            fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
                uses.add(self.0.used(true))
            }

            fn share(&self) -> Self {
                self.0.atomic()
            }

            unsafe fn view(&self, _group: u64) -> &[$atomic] {
                // SAFETY: the items are this command's, and a whole number of them from a page.
                unsafe { &*(self.0.items().as_ptr() as *const [$atomic]) }
            }
        }
    )*};
}

atomics!(u32: AtomicU32, u64: AtomicU64);

macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part),*> sealed::Sealed for ($($part,)*) {}

        #[allow(unused_variables, unused_unsafe, clippy::unused_unit, reason = "the empty tuple")]
        impl<$($part: Argument),*> Argument for ($($part,)*) {
            type View<'a> = ($($part::View<'a>,)*);

            #[inline]
            fn declare<'a>(&'a self, uses: &mut Uses<'a>) -> Result<()> {
                $(self.$index.declare(uses)?;)*
                Ok(())
            }

            #[inline]
            fn share(&self) -> Self {
                ($(self.$index.share(),)*)
            }

            #[inline]
            unsafe fn view(&self, group: u64) -> Self::View<'_> {
                // SAFETY: the caller's promise.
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
