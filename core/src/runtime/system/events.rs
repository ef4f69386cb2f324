//! Listening for faults of a whole agent, or for the system's own queues.

use super::{Agent, Event, System};
use crate::Result;

impl System {
    /// Calls `listener` for every event from now on; for a fault, on the handler thread. It returns
    /// whether it has dealt with the event. A fault that no listener deals with is logged.
    ///
    /// # Errors
    /// [`TooManyHandlers`](crate::Error::TooManyHandlers) past [`MAX_LISTENERS`](super::MAX_LISTENERS).
    pub fn listen(
        &self,
        listener: impl Fn(&Agent, Event<'_>) -> bool + Copy + Send + Sync + 'static,
    ) -> Result<()> {
        // Only the GPUs that have been found are watched.
        #[cfg(feature = "kfd")]
        self.discovered();
        self.topology().listen(crate::inline!(listener))
    }

    /// Calls every listener, oldest first.
    pub fn report(&self, agent: &Agent, event: Event<'_>) {
        self.topology().report(agent, event);
    }

    /// Tells the listeners of [`Event::ShutDown`].
    pub fn announce_shut_down(&self) {
        self.topology().agents().first().inspect(|host| self.report(host, Event::ShutDown));
    }
}
