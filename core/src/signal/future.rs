//! Waits as futures, for any executor. They allocate nothing, and may be dropped at any time.

use super::{Signal, Watches};
use crate::Result;
use crate::abi::Condition;
use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;

/// Waits until `test` gives a result, which it may come to do only by a write to one of `signals`.
/// All the signals share a hub.
///
/// The write wakes the task, and may come from an interrupt handler. Nothing tells of a write to a
/// [polled](Signal::mark_polled) signal, so a task that waits for one only yields between tests.
pub async fn when<T, const N: usize>(signals: [&Signal; N], test: impl FnMut() -> Option<T>) -> T {
    when_armed(signals, || true, test).await
}

/// [`when`], where the writes come only if `arm` has asked for them and returned true.
pub(crate) async fn when_armed<T, const N: usize>(
    signals: [&Signal; N],
    arm: impl Fn() -> bool,
    mut test: impl FnMut() -> Option<T>,
) -> T {
    let mut watches = pin!(Watches::<N>::new());
    poll_fn(move |context| {
        if let Some(result) = test() {
            return Poll::Ready(result);
        }
        let will_wake = watches.as_mut().watch(signals, context.waker()) && arm();
        // Pairs with the writer's fence: either it sees the watch, or the test sees its write.
        signals.first().inspect(|signal| signal.hub.platform.fence_all_threads());
        let result = test();
        if result.is_none() && !will_wake {
            context.waker().wake_by_ref();
        }
        result.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

impl Signal {
    /// [`Signal::wait`] as a future, with no deadline. See [`when`] for how it is woken.
    ///
    /// # Errors
    /// The cause, if the work that it waits for has [failed](Signal::abandon).
    pub async fn wait_async(&self, condition: Condition, operand: i64) -> Result<i64> {
        let until = self.until(condition, operand);
        when([self], || until.test()).await
    }

    /// [`Signal::wait_for_completion`] as a future.
    ///
    /// # Errors
    /// The cause, if the work that it waits for has [failed](Signal::abandon).
    pub async fn completion(&self) -> Result<()> {
        self.wait_async(Condition::Equal, 0).await.map(drop)
    }
}
