//! How the CPU agent lets a queue rest. The steps are those of `os-linux/src/cpu/cooling.rs`, played
//! on the core's signals and sets. Each model has a twin with one step left out, which must fail.

use crate::machine::*;
use aqlite_loom::atomic::{AtomicU32, AtomicU64, Ordering::*, fence};
use aqlite_loom::host::BitSet;
use aqlite_loom::{Hub, Order, Platform, Signal, Task};
use aqlite_loom_atomics::model;
use std::num::NonZeroU32;

/// Lanes 1 and 2, whose tasks have the same numbers.
struct Lanes {
    hot: BitSet<'static>,
    blocked: BitSet<'static>,
    /// Stands for the crew, which has models of its own.
    announcements: AtomicU32,
}

unsafe impl Platform for Lanes {
    still_clock_and_model_threads!();

    fn fence_all_threads(&self) {
        fence_all_threads();
    }

    fn wake_task(&self, task: Task) {
        match task {
            Task::ALL => self.blocked.iter().for_each(|lane| self.heat(lane)),
            Task(lane) => self.heat(lane.get()),
        }
    }
}

impl Lanes {
    /// The lanes, and a signal whose writers rely on `membarrier`.
    fn with_signal(value: i64) -> (&'static Self, &'static Signal) {
        model::assume_membarrier();
        let [hot, blocked] = [(); 2].map(|()| BitSet(share([AtomicU64::new(0)])));
        let lanes = share(Self { hot, blocked, announcements: AtomicU32::new(0) });
        let signal = signal(share(Hub::new(lanes).asymmetric()), value);
        // A signal's first write always fences.
        signal.notify();
        (lanes, signal)
    }

    fn heat(&self, lane: u32) {
        if self.hot.insert(lane) {
            self.announcements.fetch_add(1, Release);
            model::wake(&self.announcements);
        }
    }

    fn watch(&self, lane: u32, signal: &Signal) {
        self.hot.remove(lane);
        assert!(signal.watch(Task(NonZeroU32::new(lane).unwrap())));
    }

    fn sleep_until_hot(&self, lane: u32) {
        while let seen = self.announcements.load(Acquire)
            && self.hot.next(lane) != Some(lane)
        {
            model::wait(&self.announcements, seen);
        }
    }
}

/// A lane follows a doorbell that is rung twice. It pays for a fence on all threads only to turn
/// the doorbell's own fence on, and turns that off again if it `gets_busy`.
fn follow_doorbell(gets_busy: bool, turns_fence_on: bool) {
    let (lanes, doorbell) = Lanes::with_signal(0);
    let producer = spawn(|| (1..=2).for_each(|id| doorbell.store(id, Order::Release)));
    let (mut served, mut fenced) = (0, false);
    while served < 2 {
        lanes.watch(1, doorbell);
        if fenced {
            fence(SeqCst);
        } else {
            doorbell.set_fenced(turns_fence_on);
            lanes.fence_all_threads();
            fenced = true;
        }
        match doorbell.load(Order::Acquire) {
            rung if rung == served => lanes.sleep_until_hot(1),
            rung => {
                served = rung;
                if gets_busy {
                    doorbell.set_fenced(false);
                    fenced = false;
                }
            }
        }
    }
    producer.join();
}

#[test]
fn a_fenced_doorbell_needs_only_a_plain_fence() {
    check(2, || follow_doorbell(false, true));
    check(2, || follow_doorbell(true, true));
}

#[test]
fn an_unfenced_doorbell_needs_more_than_a_plain_fence() {
    assert_deadlocks(|| check(2, || follow_doorbell(false, false)));
}

/// Two lanes rest at barriers on one signal, which then knows only that it has several watchers.
/// Its first write satisfies neither, but may use up the watch that one of them has half made.
fn share_a_dependency(joins_first: bool) {
    let (lanes, dependency) = Lanes::with_signal(2);
    lanes.blocked.insert(2);
    lanes.watch(2, dependency);
    let writer = spawn(|| dependency.complete(None));
    if joins_first {
        lanes.blocked.insert(1);
    }
    lanes.watch(1, dependency);
    lanes.fence_all_threads();
    lanes.blocked.insert(1);
    writer.join();
    dependency.complete(None);
    [1, 2].into_iter().for_each(|lane| lanes.sleep_until_hot(lane));
}

#[test]
fn a_shared_dependency_heats_every_blocked_lane() {
    check(3, || share_a_dependency(true));
}

#[test]
fn a_lane_must_count_as_blocked_before_it_watches() {
    assert_deadlocks(|| check(2, || share_a_dependency(false)));
}
