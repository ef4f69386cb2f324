//! A few pointers for each thread, null at first. Stable Rust has no thread-locals without `std`.

/// ELF thread-locals of the initial-exec model, which take no call. glibc keeps room for those of
/// libraries that are opened later; musl does not, but links them statically.
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod storage {
    use aqlite_core::runtime::os::{ThreadSlot, ThreadWords};

    core::arch::global_asm!(
        ".pushsection .tbss.__aqlite_thread_slots, \"awT\", @nobits",
        ".weak __aqlite_thread_slots",
        ".hidden __aqlite_thread_slots",
        ".type __aqlite_thread_slots, @tls_object",
        ".p2align 3",
        "__aqlite_thread_slots: .zero {bytes}",
        ".popsection",
        bytes = const size_of::<ThreadWords>(),
    );

    /// Makes sure that the words exist, and returns whether they do.
    pub fn prepare() -> bool {
        true
    }

    #[inline(always)]
    fn with_words<R>(visit: impl FnOnce(&ThreadWords) -> R) -> R {
        let words: *const ThreadWords;
        // SAFETY: this is the ABI's sequence, which only reads the GOT and the thread block.
        unsafe {
            core::arch::asm!(
                "movq __aqlite_thread_slots@gottpoff(%rip), {0}",
                "addq %fs:0, {0}",
                out(reg) words,
                options(att_syntax, nostack, pure, nomem),
            );
        }
        // SAFETY: the words start as zeros, which are null, and last as long as this thread.
        visit(unsafe { &*words })
    }

    /// The word's value on this thread.
    #[inline(always)]
    pub fn get(slot: ThreadSlot) -> *mut () {
        with_words(|words| words.get(slot))
    }

    /// Changes the word on this thread.
    #[inline(always)]
    pub fn set(slot: ThreadSlot, value: *mut ()) {
        with_words(|words| words.set(slot, value));
    }
}

/// POSIX keys.
#[cfg(not(all(target_arch = "x86_64", target_env = "gnu")))]
mod storage {
    use aqlite_core::runtime::os::ThreadSlot;
    use core::sync::atomic::{AtomicU32, Ordering::*};

    /// Each key plus 1, or 0 while there is none.
    static KEYS: [AtomicU32; ThreadSlot::COUNT] = [const { AtomicU32::new(0) }; _];

    /// A process has few keys, so a library that is unloaded gives its own back.
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static DELETE_KEYS: extern "C" fn() = {
        extern "C" fn delete() {
            for key in KEYS.iter().filter_map(|key| key.swap(0, Relaxed).checked_sub(1)) {
                // SAFETY: `key_in` made the key, and the swap has taken it out of use.
                unsafe { libc::pthread_key_delete(key) };
            }
        }
        delete
    };

    /// The key that `place` holds, made now if there is none.
    fn key_in(place: &AtomicU32) -> Option<libc::pthread_key_t> {
        // Acquire and release: a key's creation comes before its use on another thread.
        place.load(Acquire).checked_sub(1).or_else(|| {
            let mut key: libc::pthread_key_t = 0;
            // SAFETY: `key` is writable.
            if unsafe { libc::pthread_key_create(&mut key, None) } != 0 {
                return None;
            }
            let winner = place.compare_exchange(0, key + 1, AcqRel, Acquire).err();
            if winner.is_some() {
                // SAFETY: this key lost the race, so nothing has used it.
                unsafe { libc::pthread_key_delete(key) };
            }
            Some(winner.map_or(key, |winner| winner - 1))
        })
    }

    /// Makes sure that the words exist, and returns whether they do.
    pub fn prepare() -> bool {
        KEYS.iter().all(|place| key_in(place).is_some())
    }

    /// The word's value on this thread.
    pub fn get(slot: ThreadSlot) -> *mut () {
        // Acquire: pairs with the exchange in `key_in`.
        let key = KEYS[slot as usize].load(Acquire).checked_sub(1);
        // SAFETY: the key exists.
        key.map_or(core::ptr::null_mut(), |key| unsafe { libc::pthread_getspecific(key).cast() })
    }

    /// Changes the word on this thread.
    pub fn set(slot: ThreadSlot, value: *mut ()) {
        if let Some(key) = key_in(&KEYS[slot as usize]) {
            // SAFETY: the key exists. The call fails only if libc's heap is exhausted, and a
            // lost frame could then let a callback free what it stands on.
            unsafe {
                if libc::pthread_setspecific(key, value.cast()) != 0 {
                    libc::abort();
                }
            }
        }
    }
}

pub use storage::{get, prepare, set};
