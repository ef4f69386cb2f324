//! Linux as the core's [`Platform`].

use crate::state::State;
use crate::sys::{clock, futex, membarrier, thread};
use aqlite_core::{Deadline, Platform, Task};
use core::num::NonZeroU32;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*, fence};

/// Who a [`Task`] stands for: a queue's index, and the part of the runtime that serves it.
#[derive(Clone, Copy)]
pub(crate) enum Watcher {
    Service(u32),
    #[cfg_attr(not(feature = "cpu-agent"), allow(dead_code))]
    Lane(u32),
}

impl From<Watcher> for Task {
    fn from(watcher: Watcher) -> Self {
        Self(NonZeroU32::MIN.saturating_add(match watcher {
            Watcher::Service(index) => index * 2,
            Watcher::Lane(index) => index * 2 + 1,
        }))
    }
}

pub(crate) struct Linux {
    /// The state that this is part of, once that is complete.
    state: AtomicPtr<State>,
    pub asymmetric: bool,
    poll_mode: bool,
}

impl Linux {
    pub fn new(asymmetric: bool, poll_mode: bool) -> Self {
        let asymmetric = asymmetric && membarrier::register();
        Self { state: AtomicPtr::default(), asymmetric, poll_mode }
    }

    pub fn attach(&self, state: &'static State) {
        // Relaxed: no other thread knows of the runtime yet.
        self.state.store(core::ptr::from_ref(state).cast_mut(), Relaxed);
    }

    fn state(&self) -> Option<&'static State> {
        // SAFETY: the state shares its mapping with `self`.
        unsafe { self.state.load(Relaxed).as_ref() }
    }
}

// SAFETY: live threads have distinct, nonzero `pthread_t`s. The hub is asymmetric only if
// `asymmetric` is set, and then `membarrier` reaches every thread.
unsafe impl Platform for Linux {
    fn now(&self) -> u64 {
        clock::now()
    }

    fn thread_id(&self) -> usize {
        thread::current_id()
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        futex::wait(word, expected, deadline);
    }

    fn wake(&self, word: &AtomicU32) {
        futex::wake(word);
    }

    fn yield_now(&self) {
        thread::yield_now();
    }

    fn fence_all_threads(&self) {
        fence(SeqCst);
        if self.asymmetric {
            membarrier::fence_all_threads();
        }
    }

    fn wake_task(&self, task: Task) {
        let Some(state) = self.state() else { return };
        let number = task.0.get() - 1;
        if task == Task::ALL {
            // Only a barrier's dependencies are shared between tasks.
            #[cfg(feature = "cpu-agent")]
            state.cpu.heat_blocked();
        } else if number.is_multiple_of(2) {
            state.service.request(state, number / 2);
        } else {
            #[cfg(feature = "cpu-agent")]
            state.cpu.heat(number / 2);
        }
    }

    #[cfg(feature = "kfd")]
    fn listen_for(&self, signal: aqlite_core::abi::SignalHandle) {
        if let Some(state) = self.state() {
            state.signals.listen_for(signal);
        }
    }

    #[cfg(feature = "kfd")]
    fn notice_failure(&self) {
        if let Some(state) = self.state() {
            state.signals.devices.notice_failure();
        }
    }

    fn drive(&self) -> Option<bool> {
        match (crate::context::help(), self.state()) {
            (None | Some(false), Some(state)) if self.poll_mode => Some(state.poll()),
            (helped, _) => helped,
        }
    }
}
