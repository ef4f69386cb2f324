//! What the runtime asks beyond the platform: memory, and a few words for each core. The rest is
//! optional: a second core, a console, and a timer for PC samples.

use crate::{board, platform::TwoCores};
use aqlite_core::Result;
use aqlite_core::runtime::os::{Console, Os, ThreadSlot, ThreadWords};
use aqlite_core::runtime::{Memory, SampleTimer, SampledWorker, StaticArena};
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

static MEMORY: StaticArena<{ 192 << 10 }> = StaticArena::new();
static WORDS: [ThreadWords; 2] = [const { ThreadWords::new() }; 2];

aqlite_core::set_os!(TwoCores);

// SAFETY: each core has one thread, and words of its own.
unsafe impl Os for TwoCores {
    fn memory(&self) -> &'static dyn Memory {
        &MEMORY
    }

    fn thread_word(&self, slot: ThreadSlot) -> *mut () {
        WORDS[board::core_id()].get(slot)
    }

    unsafe fn set_thread_word(&self, slot: ThreadSlot, value: *mut ()) {
        WORDS[board::core_id()].set(slot, value);
    }

    fn cores(&self) -> u32 {
        2
    }

    fn print(&self, _console: Console, text: &[u8]) {
        text.iter().copied().for_each(board::put_byte);
    }

    fn sample_timer(&self) -> Option<&'static dyn SampleTimer> {
        Some(&TwoCores)
    }
}

/// For each core, the worker that it is, or null, and its interval in nanoseconds, or 0.
static WORKERS: [AtomicPtr<SampledWorker>; 2] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; 2];
static INTERVALS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

impl SampleTimer for TwoCores {
    fn attach(&self, worker: &SampledWorker) {
        WORKERS[board::core_id()].store(core::ptr::from_ref(worker).cast_mut(), Relaxed);
    }

    fn detach(&self, _worker: &SampledWorker) {
        WORKERS[board::core_id()].store(core::ptr::null_mut(), Relaxed);
    }

    /// A core can set only its own alarm. Another's worker calls this itself, before its next kernel.
    fn set(&self, worker: &SampledWorker, nanoseconds: u64) -> Result<()> {
        let core = board::core_id();
        if core::ptr::eq(WORKERS[core].load(Relaxed), worker) {
            INTERVALS[core].store(nanoseconds.try_into().unwrap_or(u32::MAX), Relaxed);
            resume_sampling();
        }
        Ok(())
    }
}

/// Sets the alarm for the next sample, if there is to be one. A sleep borrows the alarm.
pub fn resume_sampling() {
    if let interval @ 1.. = INTERVALS[board::core_id()].load(Relaxed) {
        board::set_alarm(board::nanoseconds() + u64::from(interval));
    }
}

/// For the timer interrupt.
pub fn take_sample(pc: usize) {
    // SAFETY: a worker is in this core's entry only while the core is attached as that worker.
    unsafe { WORKERS[board::core_id()].load(Relaxed).as_ref().inspect(|it| it.tick(pc as u64, 0)) };
    resume_sampling();
}
