//! The few words that the runtime keeps for each thread.

use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// One of a thread's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadSlot {
    /// The innermost of the callbacks that the thread is inside.
    Context,
    /// The C call that failed last.
    FailedCall,
    /// The argument that it refused.
    FailedArgument,
    /// Why it failed.
    FailureCause,
    /// Where the thread's C calls are counted, and whether it is inside one.
    Call,
}

impl ThreadSlot {
    /// The number of slots. Each, as a `usize`, is below it.
    pub const COUNT: usize = Self::Call as usize + 1;

    /// The word's value on this thread.
    #[inline(always)]
    pub fn get(self) -> *mut () {
        super::get().thread_word(self)
    }

    /// Changes the word on this thread. For aqlite's own crates.
    #[doc(hidden)]
    #[allow(clippy::not_unsafe_ptr_arg_deref, reason = "the value is stored, not followed")]
    #[inline(always)]
    pub fn set(self, value: *mut ()) {
        // SAFETY: only aqlite calls this, each slot from the one module that reads it.
        unsafe { super::get().set_thread_word(self, value) }
    }
}

/// The words of one thread or core, for a port to keep in a static. Relaxed throughout: only their
/// own thread uses them.
#[derive(Debug, Default)]
pub struct ThreadWords([AtomicPtr<()>; ThreadSlot::COUNT]);

impl ThreadWords {
    /// Words that are all null.
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(core::ptr::null_mut()) }; _])
    }

    /// For [`Os::thread_word`](super::Os::thread_word).
    #[inline]
    pub fn get(&self, slot: ThreadSlot) -> *mut () {
        self.0[slot as usize].load(Relaxed)
    }

    /// For [`Os::set_thread_word`](super::Os::set_thread_word).
    #[inline]
    pub fn set(&self, slot: ThreadSlot, value: *mut ()) {
        self.0[slot as usize].store(value, Relaxed);
    }
}
