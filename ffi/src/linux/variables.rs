//! Warns of the variables that would change what ROCr does, and that aqlite does not read.

use crate::prelude::*;
use aqlite_core::log::{self, Level, Text};
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The names after `HSA_`, each with the value that has an effect, or with none if every value has.
const IGNORED: &str = "ALLOCATE_QUEUE_DEV_MEM=1 ASYNCEVENTS_THREAD_PRIORITY= \
    CHECK_FLAT_SCRATCH=1 CHECK_USERPTR=1 COOP_CU_COUNT=1 COREDUMP_PATTERN= CO_DMACOPY_SIZE= \
    CU_MASK_SKIP_INIT=1 DISABLE_CACHE=1 DISABLE_FRAGMENT_ALLOCATOR=1 DISABLE_PC_SAMPLING=1 \
    DISCOVER_COPY_AGENTS=1 ENABLE_DEBUG=1 ENABLE_DTIF=1 ENABLE_IPC_MODE_LEGACY=1 \
    ENABLE_MWAITX=1 ENABLE_PEER_SDMA=0 ENABLE_QUEUE_FAULT_MESSAGE=0 ENABLE_SCRATCH_ALT=1 \
    ENABLE_SCRATCH_ASYNC_RECLAIM=0 ENABLE_SDMA_COPY_SIZE_OVERRIDE=0 ENABLE_SDMA_GANG=1 \
    ENABLE_SDMA_HDP_FLUSH=0 ENABLE_SDMA_RECOMMENDED_ENG=0 ENABLE_SRAMECC= \
    ENABLE_VM_FAULT_MESSAGE=0 FORCE_SDMA_SIZE= HIGH_PRECISION_MODE=1 IGNORE_SRAMECC_MISREPORT=1 \
    LOADER_ENABLE_MMAP_URI=1 MAX_QUEUES= MAX_VA_ALIGN= MODEL_TOPOLOGY= \
    NO_SCRATCH_THREAD_LIMITER=1 PCS_MAX_DEVICE_BUFFER_SIZE= RESERVE_SVM=1 REV_COPY_DIR=1 \
    RUNNING_UNDER_VALGRIND=1 SCRATCH_MEM= SCRATCH_SINGLE_LIMIT= SCRATCH_SINGLE_LIMIT_ASYNC= \
    SDMA_WAIT_IDLE=1 SIGNAL_WAIT_ABORT_TIMEOUT= SVM_GUARD_PAGES= SVM_PROFILE= \
    USERPTR_FOR_PAGED_MEM=0 USE_SVM=0 USE_UDMABUF=1 ZFB=1";

fn is_ignored(setting: &[u8]) -> bool {
    IGNORED.as_bytes().split(|&byte| byte == b' ').any(|ignored| {
        setting.strip_prefix(ignored).is_some_and(|rest| rest.is_empty() != ignored.ends_with(b"="))
    })
}

/// Warns once in a process, unless the log is off.
pub fn warn_of_ignored() {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    // SAFETY: as for `getenv`, no thread changes the environment during a call that reads it.
    let first = unsafe { environ };
    // Relaxed: the life lock orders starts.
    if first.is_null() || HAS_LOOKED.swap(true, Relaxed) || !log::is_enabled(Level::Error) {
        return;
    }
    // SAFETY: the environment is an array of C strings, which ends with null.
    let settings = (0..).map_while(|index| unsafe {
        (*first.add(index)).as_ref().map(|text| CStr::from_ptr(text))
    });
    for setting in settings.map(CStr::to_bytes) {
        if setting.strip_prefix(b"HSA_").is_some_and(is_ignored) {
            let setting = Text(setting);
            log::write(Level::Warn, format_args!("{setting} is ROCr's, and has no effect here"));
        }
    }
}
