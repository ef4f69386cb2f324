//! Waits for another stream's commands. The waiting stream takes a reference to the signal of the
//! other's fence, and names it in a barrier packet.

use super::fence::Fenced;
use super::pool::{PoolSignal, RESERVED};
use super::progress::Guard;
use super::state::Work;
use super::{Dependency, Event, Stream, Watch};
use crate::Result;
use crate::atomic::Ordering::Relaxed;

/// What a stream tells another about one of its events.
pub(super) enum Answer<'a> {
    Ended(Result<()>),
    /// The fence's signal, retained until [`Stream::release_foreign`].
    Fence(&'a PoolSignal<'a>),
    /// Ask again after the watch.
    Later,
}

/// What the asking stream can use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ask {
    /// A fence, or the command's failure as soon as it is known.
    Outcome,
    /// A fence, whether or not the command fails.
    Fence,
    /// Only the news that the command has ended.
    End,
}

impl<'a> Event<'a> {
    /// For another stream, which waits for this event and does not hold its own lock. `watch`
    /// starts empty.
    pub(super) fn answer(self, ask: Ask, watch: &mut Watch<'a>) -> Answer<'a> {
        let Self { stream, sequence } = self;
        let mut state = stream.lock();
        if let Err(cause) = state.check_issued(sequence) {
            return Answer::Ended(Err(cause));
        }
        let mut caught_up = false;
        loop {
            let outcome = if ask == Ask::Outcome { state.outcome(sequence) } else { Ok(()) };
            let is_pending = outcome.is_ok() && sequence >= state.completed;
            let Some(to) = state.binding.filter(|_| is_pending) else {
                return Answer::Ended(outcome);
            };
            match state.fence_for(to, sequence, watch) {
                Fenced::Marker(packets) => {
                    state = stream.publish(state, packets);
                    continue;
                }
                Fenced::By(pooled) => {
                    let released = stream.foreign_releases.load(Relaxed);
                    let references = state.foreign_references.wrapping_sub(released) as usize;
                    watch.lacks_room = references + RESERVED >= state.pool.slots.len();
                    if ask != Ask::End && !watch.lacks_room && to.queue.fault().is_none() {
                        pooled.add_users(1);
                        state.foreign_references = state.foreign_references.wrapping_add(1);
                        return Answer::Fence(pooled);
                    }
                    watch.add_pending(pooled.signal);
                }
                Fenced::Later => {}
            }
            if caught_up {
                state.watch_progress(watch);
                watch.may_stall = state.external_waits > 0;
                return Answer::Later;
            }
            (*watch, caught_up) = (Watch::default(), true);
            state = stream.catch_up(state, watch);
        }
    }
}

impl<'a> Stream<'a> {
    /// Releases the signal of an [`Answer::Fence`].
    pub(super) fn release_foreign(&self, pooled: &PoolSignal<'a>) {
        pooled.release();
        self.foreign_releases.fetch_add(1, Relaxed);
    }

    /// Asks about the event that the next entry waits for. Returns a watch if the entry must stay
    /// on the host.
    pub(super) fn resolve(
        &'a self,
        mut state: Guard<'a>,
        event: Event<'a>,
    ) -> (Guard<'a>, Option<Watch<'a>>) {
        let next = state.encoded;
        let inherits_failure = matches!(state.entry(next).work, Work::Wait(Dependency::Event(_)));
        drop(state);
        let mut watch = Watch::default();
        let ask = if inherits_failure { Ask::Outcome } else { Ask::Fence };
        let answer = event.answer(ask, &mut watch);
        let mut state = self.lock();
        // Another thread may have asked too.
        let is_open = state.encoded == next && matches!(state.entry(next).work, Work::Wait(_));
        match answer {
            Answer::Ended(outcome) if is_open => _ = state.pass(outcome),
            Answer::Fence(pooled) if is_open => {
                state.entry(next).work = Work::ForeignFence(event, pooled);
                state.external_waits += 1;
            }
            Answer::Fence(pooled) => event.stream.release_foreign(pooled),
            Answer::Later if is_open => {
                // Only references of this stream's own are sure to be released by its progress.
                watch.lacks_room &= state.external_waits > 0;
                return (state, Some(watch));
            }
            _ => {}
        }
        (state, None)
    }
}
