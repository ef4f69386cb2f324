//! Taking lanes with nothing to do out of the hot set.
//!
//! A lane leaves the set, watches the signals that could move it, and after one fence for the
//! whole batch is tried once more. Whatever happens later finds the watch and heats it again.

use super::lane::{Course, FENCED_TURNS, Lane, Launching, NOBODY};
use crate::services::ServiceKind;
use crate::state::State;
use aqlite_core::{Platform, Signals, Step};
use core::sync::atomic::{Ordering::*, fence};

/// A lane that has left the hot set, and how it stood then.
#[derive(Clone, Copy)]
struct Cooled {
    index: u32,
    lane: &'static Lane,
    step: Step,
    progress: u32,
    /// Whether all that can move it is a doorbell whose writers fence.
    fenced: bool,
}

/// Cools the lanes that `leader` leads or nobody does, and gives up the lead of those that must
/// stay hot. Blocked lanes stay unless `blocked_too`.
/// Returns whether one of them has work after all.
pub(super) fn cool(state: &'static State, leader: u32, blocked_too: bool) -> bool {
    let cpu = &state.cpu;
    let hot = cpu.hot_lanes();
    let mut lanes = hot.iter().filter_map(|index| Some((index, cpu.lanes.get(index as usize)?)));
    let mut has_work = false;
    loop {
        let mut batch: [Option<Cooled>; 32] = [None; 32];
        let mine = lanes.by_ref().filter(|(_, lane)| {
            let (Ok(was) | Err(was)) =
                lane.settings.leader.compare_exchange(leader, NOBODY, Relaxed, Relaxed);
            was == leader || was == NOBODY
        });
        let cooled =
            mine.filter_map(|(index, lane)| watch(state, index, lane, blocked_too, &mut has_work));
        if batch.iter_mut().zip(cooled).map(|(place, lane)| *place = Some(lane)).count() == 0 {
            return has_work;
        }
        if batch.iter().flatten().all(|cooled| cooled.fenced) {
            // Pairs with the writers' fence.
            fence(SeqCst);
        } else {
            state.platform.fence_all_threads();
        }
        for cooled in batch.iter().flatten().filter(|cooled| !is_unchanged(state, cooled)) {
            // The caller goes back to searching, so it need wake nobody.
            cpu.hot.insert(cooled.index);
            has_work = true;
        }
    }
}

fn watch(
    state: &'static State,
    index: u32,
    lane: &'static Lane,
    blocked_too: bool,
    has_work: &mut bool,
) -> Option<Cooled> {
    let cpu = &state.cpu;
    let mut helm = lane.try_helm()?;
    let Some(course) = helm.as_mut() else {
        cpu.hot.remove(index);
        return None;
    };
    let turn = lane.turn(state, course, Launching::Never);
    if course.posted != 0 || (turn.step == Step::Blocked && !blocked_too) {
        return None;
    }
    if turn.advanced || turn.step == Step::Busy {
        *has_work = true;
        return None;
    }
    cpu.hot.remove(index);
    if !watch_signals(state, course, turn.step) {
        // Only looking will tell: the lookout does, while the lane is hot.
        cpu.hot.insert(index);
        return None;
    }
    let fenced = turn.step == Step::Idle && course.fenced_turns > 0;
    if fenced {
        course.fenced_turns = FENCED_TURNS;
    } else if turn.step == Step::Idle {
        course.queue.doorbell().set_fenced(true);
    }
    Some(Cooled { fenced, index, lane, step: turn.step, progress: lane.progress() })
}

/// Returns whether a write to any of the signals is sure to heat the lane.
fn watch_signals(state: &State, course: &Course, step: Step) -> bool {
    if step == Step::Idle {
        return course.entry.watch(ServiceKind::Cpu, [course.queue.doorbell()]);
    }
    let blockers = course.processor.blocked_on().map(|handle| state.signals.find(handle));
    blockers.clone().all(|signal| signal.is_some())
        && course.entry.watch(ServiceKind::Cpu, blockers.flatten().chain([course.queue.status()]))
}

fn is_unchanged(state: &State, cooled: &Cooled) -> bool {
    let Cooled { lane, step, progress, .. } = *cooled;
    lane.try_helm().is_some_and(|mut helm| {
        helm.as_mut().is_none_or(|course| {
            if step == Step::Idle && lane.progress() == progress {
                // The fence on all threads has been made, and nobody has turned the doorbell's off.
                course.fenced_turns = FENCED_TURNS;
            }
            lane.turn(state, course, Launching::Never).step == step && lane.progress() == progress
        })
    })
}
