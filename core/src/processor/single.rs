//! Taking a dispatch of one workgroup without the general step.

use super::{Checked, Dispatch, Processor, SignalAccess};
use crate::Queue;
use crate::abi::Packet;

impl Processor<'_> {
    /// Whether the ring has no packet ready.
    ///
    /// For aqlite's own crates, and outside the compatibility promise.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.consumer.peek_in_place().is_none()
    }

    /// For an agent that is running nothing of `queue` and needs no fences. If the next packet is
    /// a well-formed, untimed dispatch of one workgroup, offers it to `launch`, and takes it if
    /// that leaves it [running](super::Launch::Running). Otherwise nothing has changed, and the
    /// packet is left to [`Processor::serve`].
    ///
    /// For aqlite's own crates, and outside the compatibility promise.
    #[doc(hidden)]
    #[inline(always)]
    pub fn serve_single<R>(
        &mut self,
        queue: &Queue<'_>,
        signals: &impl SignalAccess,
        launch: impl FnOnce(&Packet, &Dispatch) -> Option<R>,
    ) -> Option<R> {
        let packet = self.consumer.peek_in_place()?;
        let packet: &Packet = core::borrow::Borrow::borrow(&packet);
        if self.begun || self.fault.is_some() || queue.has_faulted() {
            return None;
        }
        let completion = packet.completion_signal();
        if !completion.is_none() {
            // The signal's cache line then arrives while the packet is checked and run.
            crate::atomic::prefetch_for_write(completion.0 as usize);
            if !signals.exists(completion) || queue.is_profiling() {
                return None;
            }
        }
        Checked::new(packet, &self.rules).filter(Checked::is_one_workgroup)?;
        let (kernel, id) = (zerocopy::transmute_ref!(packet), self.consumer.next_id());
        let running = launch(packet, &Checked::ONE_WORKGROUP.dispatch(kernel, id, None))?;
        self.consumer.advance();
        queue.wake_producers();
        Some(running)
    }
}
