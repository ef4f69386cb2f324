//! The porter's self-check passes a sound platform, and names the flaw of each broken one.
#![allow(clippy::undocumented_unsafe_blocks)]

use aqlite_core::self_check::{Flaw, SelfCheck};
use aqlite_core::{Deadline, Hub, Platform};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// Threads and a condition variable, with one flaw or none.
struct Port {
    flaw: Option<Flaw>,
    start: Instant,
    lock: Mutex<()>,
    woken: Condvar,
}

unsafe impl Platform for Port {
    fn now(&self) -> u64 {
        let elapsed = self.start.elapsed().as_nanos() as u64;
        if self.flaw == Some(Flaw::Clock) { (1 << 60) - elapsed } else { elapsed }
    }

    fn thread_id(&self) -> usize {
        thread_local!(static MARK: u8 = const { 0 });
        match self.flaw {
            Some(Flaw::ThreadId) => 1,
            _ => MARK.with(|mark| std::ptr::from_ref(mark).addr()),
        }
    }

    fn wait(&self, word: &AtomicU32, expected: u32, deadline: Deadline) {
        let guard = self.lock.lock().unwrap();
        if word.load(Relaxed) == expected || self.flaw == Some(Flaw::Oversleep) {
            let left = Duration::from_nanos(deadline.0.saturating_sub(self.now()));
            drop(self.woken.wait_timeout(guard, left));
        }
    }

    fn wake(&self, _: &AtomicU32) {
        if self.flaw != Some(Flaw::LostWakeUp) {
            drop(self.lock.lock());
            self.woken.notify_all();
        }
    }
}

fn check_of(flaw: Option<Flaw>) -> SelfCheck {
    let port = Port { flaw, start: Instant::now(), lock: Mutex::new(()), woken: Condvar::new() };
    SelfCheck::new(Box::leak(Box::new(Hub::new(Box::leak(Box::new(port))))))
}

fn on_two_threads(check: &SelfCheck, patience: Duration) -> Result<(), Flaw> {
    thread::scope(|scope| {
        scope.spawn(|| check.follow(patience));
        check.lead(500, patience)
    })
}

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(200);

#[test]
fn a_sound_platform_passes_once() {
    let check = check_of(None);
    assert_eq!(on_two_threads(&check, LONG), Ok(()));
    assert_eq!(on_two_threads(&check, LONG), Err(Flaw::Reused));
}

#[test]
fn flaws_of_one_core_are_named() {
    for flaw in [Flaw::Clock, Flaw::Oversleep] {
        assert_eq!(check_of(Some(flaw)).lead(1, SHORT), Err(flaw));
    }
    assert_eq!(check_of(None).follow(SHORT), Err(Flaw::NoAnswer));
}

#[test]
fn a_shared_thread_id_is_named() {
    assert_eq!(on_two_threads(&check_of(Some(Flaw::ThreadId)), LONG), Err(Flaw::ThreadId));
}

#[test]
fn a_wake_that_does_nothing_is_named() {
    let verdict = on_two_threads(&check_of(Some(Flaw::LostWakeUp)), Duration::from_secs(2));
    // If the follower sleeps through the very first packet, it looks the same as none at all.
    assert!(matches!(verdict, Err(Flaw::LostWakeUp | Flaw::NoAnswer)), "{verdict:?}");
}
