//! All that the engine asks of the machine: a clock, a core number, sleep and wake.

use crate::board;
use aqlite_core::{Deadline, Hub, Platform};
use core::ptr;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*, fence};

pub static HUB: Hub = Hub::new(&TwoCores);

/// The word on which each core sleeps, or null.
static SLEEPING_ON: [AtomicPtr<AtomicU32>; 2] = [const { AtomicPtr::new(ptr::null_mut()) }; 2];
static WAKE_INTERRUPTS: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

pub struct TwoCores;

// SAFETY: each core has one thread, and interrupt handlers make only the calls that are fit for them.
unsafe impl Platform for TwoCores {
    fn now(&self) -> u64 {
        board::nanoseconds()
    }

    fn thread_id(&self) -> usize {
        board::core_id() + 1
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        let sleeping_on = &SLEEPING_ON[board::core_id()];
        board::sleep_if(|| {
            board::set_alarm(deadline.0);
            sleeping_on.store(ptr::from_ref(word).cast_mut(), Relaxed);
            // Pairs with `wake`: either it sees the sleeper, or this sees the word changed.
            fence(SeqCst);
            word.load(Relaxed) == expected
        });
        sleeping_on.store(ptr::null_mut(), Relaxed);
        crate::os::resume_sampling();
    }

    fn wake(&self, word: &AtomicU32) {
        // Pairs with `wait`.
        fence(SeqCst);
        for (core, sleeping_on) in SLEEPING_ON.iter().enumerate() {
            if ptr::eq(sleeping_on.load(Relaxed), word) {
                board::interrupt_core(core);
            }
        }
    }
}

pub fn on_wake_interrupt() {
    WAKE_INTERRUPTS[board::core_id()].fetch_add(1, Relaxed);
}

pub fn wake_interrupts(core: usize) -> u32 {
    WAKE_INTERRUPTS[core].load(Relaxed)
}

pub fn is_asleep(core: usize) -> bool {
    !SLEEPING_ON[core].load(Relaxed).is_null()
}
