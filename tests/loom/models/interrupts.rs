//! A device, the thread that takes its interrupts, and a waiter.

use crate::machine::*;
use aqlite_loom::amdgpu::Interrupts;
use aqlite_loom::atomic::{AtomicU32, AtomicU64, Ordering::*};
use aqlite_loom::{Hub, Order, Platform, Signal};
use aqlite_loom_atomics::model;
use std::time::Duration;

// The driver's events share one word: the ages of line 0 and of the attention event, and the end.
const LINE: u32 = 1;
const ATTENTION: u32 = 1 << 8;
const STOP: u32 = 1 << 16;

struct Host {
    interrupts: Interrupts<&'static [AtomicU64]>,
    events: AtomicU32,
}

impl Host {
    fn fire(&self, event: u32) {
        self.events.fetch_add(event, Release);
        model::wake(&self.events);
    }

    fn listen(&self, signal: &Signal) {
        let mut seen = 0;
        while seen < STOP {
            let awaited = if self.interrupts.wanted() & 1 == 0 { !0xFF } else { !0 };
            let mut now = self.events.load(Acquire);
            while (now ^ seen) & awaited == 0 {
                model::wait(&self.events, now);
                now = self.events.load(Acquire);
            }
            if (now ^ seen) & awaited & 0xFF != 0 {
                self.interrupts.answer(1, 1, |_| Some(signal));
            }
            seen = now & awaited | seen & !awaited;
        }
    }
}

unsafe impl Platform for Host {
    still_clock_and_model_threads!();
}

impl aqlite_loom::Host for Host {
    fn listen_for(&self, _: aqlite_loom::abi::SignalHandle) {
        if self.interrupts.watch(0) {
            self.fire(ATTENTION);
        }
    }
}

/// The line starts as it is left by an earlier wait, so the first interrupt may find no watcher
/// and give the line up just as the waiter comes.
fn device_writes(count: i64, line_is_wanted: bool) {
    let interrupts = Interrupts::new(&share([AtomicU64::new(0)])[..]);
    let host = share(Host { interrupts, events: AtomicU32::new(0) });
    let signal = signal(share(Hub::new(host).with_host(host).with_spin(Duration::ZERO)), count);
    unsafe { (*signal.abi()).event_mailbox.store(1, Relaxed) };
    if line_is_wanted {
        assert!(host.interrupts.watch(0));
    }
    let listener = spawn(|| host.listen(signal));
    let device = spawn(move || {
        for value in (0..count).rev() {
            signal.store_silently(value, Order::Release);
            host.fire(LINE);
        }
    });
    signal.wait_for_completion().unwrap();
    device.join();
    host.fire(STOP);
    listener.join();
}

#[test]
fn a_waiter_rouses_the_listener_and_is_woken() {
    check(2, || device_writes(1, false));
}

#[test]
fn a_line_that_is_given_up_loses_no_waiter() {
    check(1, || device_writes(2, true));
}

/// With no fence to help: the listener finds the watcher, or the watcher finds the device's write.
#[test]
fn a_watcher_and_the_listener_do_not_miss_each_other() {
    check(3, || {
        let interrupts = share(Interrupts::new(&share([AtomicU64::new(0)])[..]));
        let (written, watcher) = (share(AtomicU32::new(0)), data());
        let listener = spawn(|| {
            let found = std::cell::Cell::new(0);
            written.store(1, Relaxed);
            interrupts.answer(1, 1, |_| {
                found.set(watcher.get());
                None
            });
            found.get()
        });
        watcher.set(1);
        assert!(interrupts.watch(0));
        let seen = written.load(Relaxed);
        assert!(listener.join() == 1 || seen == 1);
    });
}
