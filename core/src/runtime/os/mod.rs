//! What the runtime asks of the machine under it.
//!
//! A program has one [`Os`], bound when it is linked: `aqlite-os-linux` binds Linux, and a port
//! calls [`set_os!`](crate::set_os). So no public type is generic over it, and with link-time
//! optimisation every call is direct.

mod cores;
#[cfg(feature = "kfd")]
pub mod errno;
#[cfg(any(feature = "stream", feature = "code-object"))]
mod files;
#[cfg(feature = "kfd")]
mod gpu_driver;
mod memory;
#[cfg(feature = "sampling")]
mod sample_timer;
pub(crate) mod shared_pages;
mod thread_words;

pub use cores::{CoreSet, MAX_CORES};
#[cfg(any(feature = "stream", feature = "code-object"))]
pub use files::Files;
#[cfg(feature = "kfd")]
pub use gpu_driver::{Backing, DeviceNode, Find, GpuDriver};
pub(crate) use memory::PageAligned;
pub use memory::{Memory, PAGE};
#[cfg(feature = "sampling")]
pub use sample_timer::{SampleTimer, SampledWorker};
#[cfg(feature = "sampling")]
pub(crate) use sample_timer::{Stack, Ticks};
pub(crate) use shared_pages::IpcHandle;
pub use shared_pages::{Contents, IpcSignalHandle, PagesName, SharedPages};
pub use thread_words::{ThreadSlot, ThreadWords};

use crate::atomic::{AtomicU32, Ordering::SeqCst, fence};
use crate::log::Level;
use crate::{Deadline, Error, Platform, Result};
use core::ffi::{CStr, c_void};
use core::fmt::{self, Write};
use core::ptr::NonNull;

/// The machine under the runtime. A port supplies [`Platform::now`], [`Platform::thread_id`] and the
/// first three methods here; the defaults of the rest describe one core with no threads.
///
/// # Safety
/// Each thread or core has words of its own, null at first. `spawn` runs its entry exactly once if it
/// succeeds, and `join` returns only after that. `use_asymmetric_fences` returns true only if
/// [`Platform::fence_all_threads`] reaches every thread. No method unwinds.
pub unsafe trait Os: Platform {
    /// Where tables and rings come from, unless [`Config::memory`](super::Config::memory) says
    /// otherwise. Firmware returns a [`StaticArena`](super::StaticArena).
    fn memory(&self) -> &'static dyn Memory;

    /// One of the calling thread's words. A port keeps a [`ThreadWords`] for each core or thread.
    fn thread_word(&self, slot: ThreadSlot) -> *mut ();

    /// Changes one of the calling thread's words.
    ///
    /// # Safety
    /// Only aqlite calls this, since it follows what the words point to.
    unsafe fn set_thread_word(&self, slot: ThreadSlot, value: *mut ());

    /// Called as each runtime starts, before any other method.
    ///
    /// # Errors
    /// Any error refuses the start, and is given to the program.
    fn start(&self) -> Result<()> {
        Ok(())
    }

    /// Writes to the console, or with no text flushes it. By default there is no console.
    fn print(&self, _console: Console, _text: &[u8]) {}

    /// Shows a message of the [log](mod@crate::log), unless the program has set a hook.
    fn log(&self, level: Level, message: fmt::Arguments<'_>) {
        // The console never refuses text.
        _ = writeln!(Console::Error, "aqlite: {}: {message}", level.name());
    }

    /// Whether `spawn` and `join` work. Without threads every runtime is in poll mode.
    fn has_threads(&self) -> bool {
        false
    }

    /// Starts a thread that calls `entry(argument)` with at least `stack_bytes` of stack.
    ///
    /// # Errors
    /// [`Error::NoThread`] if the thread cannot start.
    ///
    /// # Safety
    /// `entry` is sound to call with `argument` on another thread.
    unsafe fn spawn(
        &self,
        _name: &'static CStr,
        _stack_bytes: usize,
        _entry: ThreadEntry,
        _argument: *mut c_void,
    ) -> Result<ThreadHandle> {
        Err(Error::NoThread)
    }

    /// Waits for a thread to end, and frees it. A thread that joins itself returns at once, and is
    /// freed after it has ended.
    ///
    /// # Safety
    /// `spawn` returned the handle, which is not used again.
    unsafe fn join(&self, _thread: ThreadHandle) {}

    /// Prepares for a hub whose writers take no fence, and returns whether that is possible.
    fn use_asymmetric_fences(&self) -> bool {
        false
    }

    /// Whether the calling thread keeps its core from less urgent threads even when it yields.
    fn is_realtime(&self) -> bool {
        false
    }

    /// The processor time that the calling thread has used, in nanoseconds.
    fn thread_time(&self) -> u64 {
        self.now()
    }

    /// How many cores the program can keep busy, which is the default number of workers.
    fn cores(&self) -> u32 {
        1
    }

    /// The cores that the calling thread may run on. Empty means that threads cannot be bound.
    fn allowed_cores(&self) -> CoreSet {
        CoreSet::EMPTY
    }

    /// Moves the calling thread to these cores, if it can.
    fn bind_to(&self, _cores: &CoreSet) {}

    /// The processor, for the host's agent.
    fn describe(&self) -> HostInfo {
        HostInfo { cores: self.cores(), ..HostInfo::default() }
    }

    /// The size of the host's memory pools in bytes, and so of the largest allocation.
    fn memory_bytes(&self) -> usize {
        isize::MAX as usize
    }

    /// The size of the host's pages in bytes.
    fn page_size(&self) -> usize {
        PAGE
    }

    /// A nonzero number that differs in a forked child.
    fn process_id(&self) -> u32 {
        1
    }

    /// Writes the system's name and version, for the self-test's report.
    ///
    /// # Errors
    /// Those of `out`.
    #[cfg(feature = "selftest")]
    fn write_version(&self, out: &mut dyn Write) -> fmt::Result {
        out.write_str("no operating system")
    }

    /// Pages that processes share. By default there are no other processes.
    fn shared_pages(&self) -> Option<&'static dyn SharedPages> {
        None
    }

    /// The machine's files. By default every use of a file is [`Error::Unsupported`].
    #[cfg(any(feature = "stream", feature = "code-object"))]
    fn files(&self) -> &'static dyn Files {
        &files::NoFiles
    }

    /// The timer that interrupts workers for PC samples.
    #[cfg(feature = "sampling")]
    fn sample_timer(&self) -> Option<&'static dyn SampleTimer> {
        None
    }

    /// The way to the amdkfd driver. By default there is no driver, and so no GPU.
    #[cfg(feature = "kfd")]
    fn gpu_driver(&self) -> &'static dyn GpuDriver {
        &gpu_driver::NoDriver
    }

    /// Where the records for `aqlite trace` and `aqlite profile` go.
    #[cfg(feature = "probe")]
    fn trace_sink(&self) -> Option<&'static dyn TraceSink> {
        None
    }
}

/// Makes a static value that implements [`Os`] the program's. A program does this exactly once.
#[macro_export]
macro_rules! set_os {
    ($os:expr) => {
        #[unsafe(no_mangle)]
        static __AQLITE_OS: &'static dyn $crate::runtime::os::Os = &$os;
    };
}

/// The program's [`Os`].
#[inline(always)]
pub fn get() -> &'static dyn Os {
    unsafe extern "Rust" {
        // SAFETY: only `set_os!` defines the symbol, with this type.
        safe static __AQLITE_OS: &'static dyn Os;
    }
    __AQLITE_OS
}

/// Nanoseconds on the clock of deadlines and timestamps.
#[inline]
pub fn now() -> u64 {
    get().now()
}

/// A nonzero number that no other thread or core has at this moment.
#[inline(always)]
pub fn thread_id() -> usize {
    get().thread_id()
}

/// Sleeps for at most this long.
#[cfg(any(feature = "probe", feature = "kfd"))]
pub(crate) fn sleep(nanoseconds: u64) {
    get().wait(&AtomicU32::new(0), 0, Deadline(now() + nanoseconds));
}

#[cfg(any(feature = "stream", feature = "code-object"))]
pub(crate) fn files() -> &'static dyn Files {
    get().files()
}

#[cfg(feature = "kfd")]
pub(crate) fn gpu_driver() -> &'static dyn GpuDriver {
    get().gpu_driver()
}

/// The function that a new thread runs.
pub type ThreadEntry = unsafe extern "C" fn(argument: *mut c_void);

/// The OS's name for a thread that has not been joined.
#[derive(Debug)]
pub struct ThreadHandle(pub *mut c_void);

// SAFETY: any thread may join another.
unsafe impl Send for ThreadHandle {}

/// One of the console's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Console {
    /// Standard output, where kernels print.
    Output,
    /// Standard error.
    Error,
}

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        get().print(*self, text.as_bytes());
        Ok(())
    }
}

/// The machine that the runtime is on. A number that is unknown is 0.
#[derive(Clone, Debug, Default)]
pub struct HostInfo {
    /// The processor's name, or nothing.
    pub name: heapless::Vec<u8, 63>,
    /// Its cores, whether or not the program may use them.
    pub cores: u32,
    /// Its clock, in MHz.
    pub clock_mhz: u32,
    /// Its data caches' sizes in bytes, from level 1.
    pub cache_sizes: [u32; 4],
}

/// The memory through which a tool outside the program takes records.
///
/// # Safety
/// What `open` returns is aligned to a page, and stays readable and writable until `close`.
#[cfg(feature = "probe")]
pub unsafe trait TraceSink: Sync {
    /// The tool's memory, if a tool started this program.
    fn open(&self) -> Option<NonNull<[u8]>>;

    /// Gives the tool's memory back.
    ///
    /// # Safety
    /// `open` returned the memory, which is not used again.
    unsafe fn close(&self, memory: NonNull<[u8]>);

    /// The nonzero number by which a tool outside the program knows the calling thread.
    fn thread_number(&self) -> u32;

    /// Calls `visit` with each loaded ELF file's load bias, its end in memory, and its path.
    fn for_each_module(&self, visit: &mut dyn FnMut(u64, u64, &[u8]));
}

/// The program's [`Os`] as the engine's [`Platform`]. Unlike a `&dyn Os`, it keeps none of the other
/// methods linked.
pub struct OsPlatform {
    /// Whether a fence reaches every thread, so that writers need none.
    pub(crate) asymmetric: bool,
}

/// The platform for locks and clocks.
pub const PLATFORM: &OsPlatform = &OsPlatform { asymmetric: false };

impl OsPlatform {
    /// The platform for a hub, with asymmetric fences if they are wanted and possible.
    pub(crate) fn new(asymmetric: bool) -> &'static Self {
        if asymmetric && get().use_asymmetric_fences() {
            &Self { asymmetric: true }
        } else {
            PLATFORM
        }
    }
}

// SAFETY: every promise is the `Os`'s own, and a hub is asymmetric only if the `Os` agreed.
unsafe impl Platform for OsPlatform {
    fn now(&self) -> u64 {
        now()
    }

    fn thread_id(&self) -> usize {
        thread_id()
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        get().wait(word, expected, deadline);
    }

    fn wake(&self, word: &AtomicU32) {
        get().wake(word);
    }

    fn yield_now(&self) {
        get().yield_now();
    }

    fn fence_all_threads(&self) {
        if self.asymmetric { get().fence_all_threads() } else { fence(SeqCst) }
    }
}

/// [`Os::memory`], as a constant for [`Config`](super::Config).
pub(crate) struct DefaultMemory;

// SAFETY: every promise is that of the `Os`'s memory.
unsafe impl Memory for DefaultMemory {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        get().memory().map(len)
    }

    fn map_sparse(&self, len: usize) -> Option<NonNull<u8>> {
        get().memory().map_sparse(len)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        // SAFETY: the range came from the same memory, through one of the methods above.
        unsafe { get().memory().unmap(base, len) }
    }

    fn is_mapped(&self) -> bool {
        get().memory().is_mapped()
    }
}
