//! Structures that start with their size, so that later versions can add fields at the end.
//!
//! A new field's zero means what the structure meant without it. There is no padding, whose bytes
//! a caller need not clear; `tests/api` checks that.

use crate::argument::{In, ensure, present};
use crate::failure::{Failure, hsa_status_t};
use core::mem::MaybeUninit;

/// The ends keep out what is not a size: zero, a pointer's size, and leftovers on the stack.
const SIZES: core::ops::RangeInclusive<usize> = 16..=4096;

/// # Safety
/// The type is `repr(C)`, starts with `size: u32` and holds a pointer. Zero is valid for each field.
pub unsafe trait Growing: Copy {}

impl<T: Growing> In<T> {
    /// The structure as this version has it. Fields that an older caller lacks are zero, and those
    /// that only a newer caller has must be.
    pub fn read(&self) -> Result<T, Failure> {
        let mut copy = MaybeUninit::<T>::uninit();
        // SAFETY: the caller's structure has the size that it states, and `resize` fills the copy.
        unsafe {
            resize(self.address().cast(), copy.as_mut_ptr().cast(), size_of::<T>())?;
            Ok(copy.assume_init())
        }
    }

    /// As [`In::read`], for a hot path: only another version's structure is copied, into `spare`.
    #[inline(always)]
    pub fn current<'a>(&'a self, spare: &'a mut MaybeUninit<T>) -> Result<&'a T, Failure> {
        // SAFETY: every version starts with its size.
        match unsafe { self.address().cast::<u32>().as_ref() } {
            Some(&size) if size as usize == size_of::<T>() => self.get(),
            _ => Ok(spare.write(self.read()?)),
        }
    }
}

/// # Safety
/// `from` is null or starts with its size, and `to` has room for `known` bytes.
#[cold]
#[inline(never)]
unsafe fn resize(from: *const u8, to: *mut u8, known: usize) -> hsa_status_t {
    present(from)?;
    // SAFETY: the structure is not null, and starts with its size.
    let size = unsafe { from.cast::<u32>().read() } as usize;
    // No pointer may be cut in two.
    let is_size = SIZES.contains(&size) && size.is_multiple_of(size_of::<usize>());
    ensure(is_size, c"size: the field must be set to the size of its structure")?;
    for index in 0..size.max(known) {
        // SAFETY: each access is within its side's size.
        unsafe {
            let byte = if index < size { from.add(index).read() } else { 0 };
            match index < known {
                true => to.add(index).write(byte),
                false => ensure(byte == 0, c"a field of a later version of aqlite is set")?,
            }
        }
    }
    Ok(())
}
