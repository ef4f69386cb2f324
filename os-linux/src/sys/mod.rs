//! Safe wrappers over the few things that the runtime asks of Linux.

pub(crate) mod clock;
#[cfg(feature = "code-object")]
pub(crate) mod code_file;
#[cfg(feature = "cpu-agent")]
pub(crate) mod cpus;
#[cfg(feature = "stream")]
pub(crate) mod file;
pub(crate) mod futex;
pub(crate) mod host;
#[cfg(feature = "kfd")]
pub(crate) mod kfd;
pub(crate) mod log;
pub(crate) mod membarrier;
pub(crate) mod memory;
#[cfg(feature = "sampling")]
pub(crate) mod sample_timer;
pub(crate) mod thread;
pub(crate) mod thread_slot;

/// Linux as a platform for locks, which belongs to no runtime.
pub struct Native;

// SAFETY: live threads have distinct, nonzero `pthread_t`s.
unsafe impl aqlite_core::Platform for Native {
    fn now(&self) -> u64 {
        clock::now()
    }

    fn thread_id(&self) -> usize {
        thread::current_id()
    }

    fn wait(
        &self,
        word: &core::sync::atomic::AtomicU32,
        expected: u32,
        deadline: aqlite_core::Deadline,
    ) {
        futex::wait(word, expected, deadline);
    }

    fn wake(&self, word: &core::sync::atomic::AtomicU32) {
        futex::wake(word);
    }
}
