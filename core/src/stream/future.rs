//! A stream's waits as futures. Each holds nothing of the stream's, so it may be dropped at any time.

use super::wait::Goal;
use super::{Event, Stream, Watch};
use crate::{Error, Result, Wait, Watches};
use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;

impl<'a> Stream<'a> {
    async fn reach_async(&'a self, goal: Goal) {
        let mut watches = pin!(Watches::<{ Watch::MAX_SIGNALS }>::new());
        poll_fn(|context| {
            // What this pass itself does must not wake the task.
            watches.as_mut().cancel();
            let pending = self.approach(self.lock(), goal, false, &mut false);
            let Some(watch) = pending.map(|(_, _, watch)| watch) else { return Poll::Ready(()) };
            let will_wake = watches.as_mut().watch(watch.signals(), context.waker());
            // Pairs with the writer's fence: either it sees the watch, or this sees its write.
            self.platform.fence_all_threads();
            if !will_wake || watch.polled || watch.has_changed() {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }

    /// [`Stream::finish`] as a future.
    ///
    /// # Errors
    /// The first unreported failure of a command, or the queue's fault, as for [`Stream::finish`].
    pub async fn finish_async(&'a self) -> Result<()> {
        let last = self.lock().newest();
        self.reach_async(Goal::Finished(last)).await;
        self.report_to(last)
    }

    /// Repeats `attempt` while it ends with [`Error::WouldBlock`], each time that a command has ended.
    ///
    /// # Errors
    /// Any other error of `attempt`, or [`Error::WouldBlock`] if the stream is empty.
    pub async fn when_room<T>(&'a self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let oldest = self.lock().reclaimed;
            match attempt() {
                // An empty stream is not what refuses it.
                Err(Error::WouldBlock) if oldest < self.lock().accepted => {}
                outcome => return outcome,
            }
            self.reach_async(Goal::Finished(oldest)).await;
        }
    }
}

impl Event<'_> {
    /// [`Event::wait`] as a future.
    ///
    /// # Errors
    /// The cause of the command's failure, or [`Error::StaleHandle`] if the stream never gave this
    /// event.
    pub async fn completion(self) -> Result<()> {
        self.is_on_host()?;
        self.stream.reach_async(Goal::Completed(self.sequence)).await;
        self.wait(Wait::NONE)
    }
}
