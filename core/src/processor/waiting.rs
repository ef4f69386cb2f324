//! The processor on a core or thread of its own, which sleeps when there is nothing to do.

use super::{Agent, Processor, Step};
use crate::{Queue, Signal, Signals, Wait, wait_until};

impl Processor<'_> {
    /// As [`Processor::serve`], but an idle or blocked queue first waits for its doorbell or its
    /// barrier. Call it in a loop: it may return without having advanced.
    ///
    /// It also returns once `stop`, which may turn true only by a write to one of `watched`. That
    /// lets the same loop poll an intercept queue. All the signals share one hub.
    pub fn serve_or_wait<S: Signals + ?Sized>(
        &mut self,
        queue: &Queue<'_>,
        signals: &S,
        agent: &mut impl Agent,
        wait: Wait,
        watched: &[&Signal],
        stop: impl Fn() -> bool,
    ) -> Step {
        let first = self.serve_once(queue, signals, agent);
        if !matches!(first, Step::Idle | Step::Blocked) {
            return first;
        }
        // Any other step, even from idle to blocked, changes what must be watched.
        let (mut step, idle) = (first, matches!(first, Step::Idle));
        let blockers = self.blockers();
        let signal_at = |place: usize| match blockers.get(place) {
            Some(&handle) => signals.find(handle),
            None => watched.get(place - blockers.len()).copied(),
        };
        // The doorbell stands in every gap, and once more at the end.
        let all = (0..blockers.len() + watched.len() + 1)
            .map(|place| signal_at(place).unwrap_or(queue.doorbell()));
        // After a timeout `step` still says why the queue waits.
        let _ = wait_until(all, wait, || {
            step = self.serve_once(queue, signals, agent);
            let same =
                if idle { matches!(step, Step::Idle) } else { matches!(step, Step::Blocked) };
            !same || stop()
        });
        step
    }

    /// Keeps firmware to one copy of the processor's code.
    #[inline(never)]
    fn serve_once<S: Signals + ?Sized>(
        &mut self,
        queue: &Queue<'_>,
        signals: &S,
        agent: &mut impl Agent,
    ) -> Step {
        self.serve(queue, signals, agent)
    }
}
