//! A trait object that holds its value, for closures that must be stored without a heap.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::{Deref, DerefMut};

/// The most that a handler's, interceptor's or callback's closure may capture, in bytes. A larger
/// one does not compile: capture a pointer to the data instead, such as a `Box` or an `Arc`.
pub const MAX_CLOSURE_BYTES: usize = 64;

/// Room for any value that is small enough.
#[repr(C, align(16))]
pub struct InlineBytes(UnsafeCell<MaybeUninit<[u8; MAX_CLOSURE_BYTES]>>);

impl InlineBytes {
    /// The place for a `T`. It fails to compile unless one fits.
    #[inline(always)]
    pub const fn place<T>(&self) -> *mut T {
        const {
            assert!(
                size_of::<T>() <= size_of::<Self>() && align_of::<T>() <= align_of::<Self>(),
                "the closure captures more than MAX_CLOSURE_BYTES; capture a Box or an Arc instead"
            );
        }
        self.0.get().cast()
    }
}

/// What `Box<D>` would be, for a value of up to [`MAX_CLOSURE_BYTES`]. [`inline!`](crate::inline)
/// makes one: `let add: Inline<dyn Fn(u32) -> u32> = inline!(move |x| x + y)`.
pub struct Inline<D: ?Sized> {
    bytes: InlineBytes,
    /// Gives a pointer to the bytes the vtable of the value's type.
    unsize: fn(*mut ()) -> *mut D,
    value: PhantomData<D>,
}

// SAFETY: it owns a `D`, and sharing it only shares that.
unsafe impl<D: ?Sized + Sync> Sync for Inline<D> {}

/// Makes an [`Inline`](crate::host::Inline) of a value.
#[macro_export]
#[doc(hidden)]
macro_rules! inline {
    ($value:expr) => {
        match $value {
            #[allow(unsafe_code, unused_unsafe)]
            // SAFETY: the function returns its argument, which is coerced.
            value => unsafe { $crate::host::Inline::new(value, |pointer| pointer) },
        }
    };
}

impl<D: ?Sized> Inline<D> {
    /// # Safety
    /// `unsize` returns its argument.
    pub unsafe fn new<T>(value: T, unsize: fn(*mut T) -> *mut D) -> Self {
        let bytes = InlineBytes(UnsafeCell::new(MaybeUninit::uninit()));
        // SAFETY: a `T` fits, and thin pointers are all passed alike.
        unsafe {
            bytes.place::<T>().write(value);
            let unsize =
                core::mem::transmute::<fn(*mut T) -> *mut D, fn(*mut ()) -> *mut D>(unsize);
            Self { bytes, unsize, value: PhantomData }
        }
    }

    #[inline(always)]
    fn pointer(&self) -> *mut D {
        (self.unsize)(self.bytes.place())
    }
}

impl<D: ?Sized> Deref for Inline<D> {
    type Target = D;

    #[inline(always)]
    fn deref(&self) -> &D {
        // SAFETY: `new` wrote the value, and only the end of `self` ends it.
        unsafe { &*self.pointer() }
    }
}

impl<D: ?Sized> DerefMut for Inline<D> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut D {
        // SAFETY: `new` wrote the value, and `self` is borrowed uniquely.
        unsafe { &mut *self.pointer() }
    }
}

impl<D: ?Sized> Drop for Inline<D> {
    fn drop(&mut self) {
        // SAFETY: `new` wrote the value, and it is not used again.
        unsafe { self.pointer().drop_in_place() }
    }
}

/// `FnOnce(A)` in a form that can be called where it lies.
pub trait CallOnce<A>: Send {
    /// # Safety
    /// The closure is neither used nor dropped afterwards.
    unsafe fn call_in_place(&mut self, argument: A);
}

impl<A, F: FnOnce(A) + Send> CallOnce<A> for F {
    unsafe fn call_in_place(&mut self, argument: A) {
        // SAFETY: the caller gives the closure up.
        (unsafe { core::ptr::read(self) })(argument);
    }
}

impl<A> Inline<dyn CallOnce<A>> {
    /// Calls the closure.
    pub fn call(self, argument: A) {
        // SAFETY: `self` is consumed, and is not dropped.
        unsafe { ManuallyDrop::new(self).call_in_place(argument) }
    }
}
