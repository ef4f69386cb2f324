//! One pointer for each thread, null at first. Stable Rust has no thread-locals without `std`.

pub use chosen::*;

/// An ELF thread-local of the initial-exec model, which takes no call. glibc keeps room for those of
/// libraries that are opened later; musl does not, but links them statically.
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod chosen {
    use crate::prelude::*;

    core::arch::global_asm!(
        ".pushsection .tbss.__aqlite_thread_word, \"awT\", @nobits",
        ".globl __aqlite_thread_word",
        ".hidden __aqlite_thread_word",
        ".type __aqlite_thread_word, @tls_object",
        ".p2align 3",
        "__aqlite_thread_word: .zero 8",
        ".popsection",
    );

    /// The calling thread's word.
    pub struct ThreadWord(*mut *mut c_void);

    pub fn prepare() -> hsa_status_t {
        Ok(())
    }

    impl ThreadWord {
        #[inline(always)]
        pub fn here() -> Self {
            let address;
            // SAFETY: the ABI's sequence, which only reads.
            unsafe {
                core::arch::asm!(
                    "movq __aqlite_thread_word@gottpoff(%rip), {0}",
                    "addq %fs:0, {0}",
                    out(reg) address,
                    options(att_syntax, nostack, pure, readonly),
                );
            }
            Self(address)
        }

        #[inline(always)]
        pub fn get(&self) -> *mut c_void {
            // SAFETY: the word is this thread's, and `self` cannot leave the thread.
            unsafe { self.0.read() }
        }

        #[inline(always)]
        pub fn set(&self, value: *mut c_void) {
            // SAFETY: as above.
            unsafe { self.0.write(value) }
        }
    }
}

/// A POSIX key.
#[cfg(not(all(target_arch = "x86_64", target_env = "gnu")))]
mod chosen {
    use crate::prelude::*;
    use core::sync::atomic::{AtomicU32, Ordering::*};

    /// The key plus 1, or 0 while there is none.
    static KEY: AtomicU32 = AtomicU32::new(0);

    /// The calling thread's word.
    pub struct ThreadWord(Option<libc::pthread_key_t>);

    /// Comes before any [`ThreadWord::set`].
    pub fn prepare() -> hsa_status_t {
        let mut key = 0;
        // SAFETY: `key` is writable. Of two threads that race, the loser deletes its own key.
        unsafe {
            if ThreadWord::here().0.is_none() {
                let made = libc::pthread_key_create(&mut key, None) == 0;
                require(made, HSA_STATUS_ERROR_OUT_OF_RESOURCES)?;
                if KEY.compare_exchange(0, key + 1, Release, Relaxed).is_err() {
                    libc::pthread_key_delete(key);
                }
            }
        }
        Ok(())
    }

    impl ThreadWord {
        pub fn here() -> Self {
            // Acquire: pairs with `prepare`.
            Self(KEY.load(Acquire).checked_sub(1))
        }

        pub fn get(&self) -> *mut c_void {
            let Some(key) = self.0 else {
                return core::ptr::null_mut();
            };
            // SAFETY: the key exists.
            unsafe { libc::pthread_getspecific(key) }
        }

        pub fn set(&self, value: *mut c_void) {
            if let Some(key) = self.0 {
                // SAFETY: the key exists.
                unsafe { libc::pthread_setspecific(key, value) };
            }
        }
    }
}
