//! Linux as the runtime's [`Os`].

use crate::sys::{self, clock, cpus, futex::Futex, host, membarrier, memory, thread, thread_slot};
use aqlite_core::log::Level;
use aqlite_core::runtime::Memory;
use aqlite_core::runtime::os::{
    Console, CoreSet, HostInfo, Os, ThreadEntry, ThreadHandle, ThreadSlot,
};
use aqlite_core::{Deadline, Error, Platform, Result};
use core::ffi::{CStr, c_void};
use core::fmt;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};

struct Linux;

aqlite_core::set_os!(Linux);

// SAFETY: live threads have distinct, nonzero `pthread_t`s, and `membarrier` reaches every thread.
unsafe impl Platform for Linux {
    #[inline]
    fn now(&self) -> u64 {
        clock::now()
    }

    #[inline]
    fn thread_id(&self) -> usize {
        thread::current_id()
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        Futex::Private.wait(word, expected, deadline);
    }

    fn wake(&self, word: &AtomicU32) {
        Futex::Private.wake(word);
    }

    fn yield_now(&self) {
        thread::yield_now();
    }

    fn fence_all_threads(&self) {
        fence(SeqCst);
        membarrier::fence_all_threads();
    }
}

// SAFETY: the words are thread-locals, threads are POSIX's, and fences are asymmetric only once the
// kernel has accepted the registration for `membarrier`.
unsafe impl Os for Linux {
    fn memory(&self) -> &'static dyn Memory {
        &memory::Anonymous
    }

    #[inline]
    fn thread_word(&self, slot: ThreadSlot) -> *mut () {
        thread_slot::get(slot)
    }

    #[inline]
    unsafe fn set_thread_word(&self, slot: ThreadSlot, value: *mut ()) {
        thread_slot::set(slot, value);
    }

    fn start(&self) -> Result<()> {
        sys::log::read_level();
        if thread_slot::prepare() { Ok(()) } else { Err(Error::OutOfMemory) }
    }

    fn print(&self, console: Console, text: &[u8]) {
        sys::log::print(console, text);
    }

    fn log(&self, level: Level, message: fmt::Arguments<'_>) {
        sys::log::write_line(level, message);
    }

    fn has_threads(&self) -> bool {
        true
    }

    unsafe fn spawn(
        &self,
        name: &'static CStr,
        stack_bytes: usize,
        entry: ThreadEntry,
        argument: *mut c_void,
    ) -> Result<ThreadHandle> {
        // SAFETY: the two contracts are the same.
        unsafe { thread::spawn(name, stack_bytes, entry, argument) }
    }

    unsafe fn join(&self, thread: ThreadHandle) {
        // SAFETY: the two contracts are the same.
        unsafe { thread::join(thread) }
    }

    fn use_asymmetric_fences(&self) -> bool {
        membarrier::register()
    }

    fn is_realtime(&self) -> bool {
        thread::is_realtime()
    }

    fn thread_time(&self) -> u64 {
        clock::thread_time()
    }

    fn cores(&self) -> u32 {
        cpus::available()
    }

    fn allowed_cores(&self) -> CoreSet {
        cpus::allowed()
    }

    fn bind_to(&self, cores: &CoreSet) {
        cpus::bind_to(cores);
    }

    fn describe(&self) -> HostInfo {
        host::describe()
    }

    fn memory_bytes(&self) -> usize {
        host::memory_bytes()
    }

    fn page_size(&self) -> usize {
        memory::page_size()
    }

    fn shared_pages(&self) -> Option<&'static dyn aqlite_core::runtime::os::SharedPages> {
        // Without such atomics a signal's value is guarded by a lock of each process's own.
        cfg!(target_has_atomic = "64").then_some(&sys::shared_pages::Memfds)
    }

    fn process_id(&self) -> u32 {
        host::process_id()
    }

    #[cfg(feature = "selftest")]
    fn write_version(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        host::write_version(out)
    }

    #[cfg(any(feature = "stream", feature = "code-object"))]
    fn files(&self) -> &'static dyn aqlite_core::runtime::os::Files {
        &sys::files::LinuxFiles
    }

    #[cfg(feature = "sampling")]
    fn sample_timer(&self) -> Option<&'static dyn aqlite_core::runtime::SampleTimer> {
        sys::sample_timer::get()
    }

    #[cfg(feature = "kfd")]
    fn gpu_driver(&self) -> &'static dyn aqlite_core::runtime::os::GpuDriver {
        sys::kfd::driver()
    }

    #[cfg(feature = "probe")]
    fn trace_sink(&self) -> Option<&'static dyn aqlite_core::runtime::os::TraceSink> {
        Some(&sys::trace::CommandChannel)
    }
}
