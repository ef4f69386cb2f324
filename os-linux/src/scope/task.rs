//! Work that goes on after the call that submitted it.

use super::Buffer;
use super::lending::Items;
use super::session::Session;
use crate::Queue;
use crate::state::Outliving;
use aqlite_core::{Result, Wait};

/// A running dispatch that owns its buffer and its closure.
///
/// Dropping it cancels the workgroups that have not started, and waits for the others. Forgetting
/// it leaks the buffer, which the work then goes on to use.
#[must_use = "dropping a task cancels it"]
pub struct Task<T> {
    // Dropped in this order.
    session: Outliving<Session>,
    buffer: Buffer<T>,
    _queue: Queue,
}

// SAFETY: the session's one closure is `Send`, and the rest of it belongs to no thread.
unsafe impl<T: Send> Send for Task<T> {}

impl<T> Task<T> {
    /// Waits for the work. After [`Error::Timeout`](aqlite_core::Error) it goes on.
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<()> {
        self.session.wait(wait.into())
    }

    /// Waits for the work, and gives the buffer back.
    pub fn join(mut self) -> Result<Buffer<T>> {
        self.wait(Wait::FOREVER).map(|()| self.cancel())
    }

    /// Stops the work as dropping does, and gives the buffer back as far as it got.
    pub fn cancel(self) -> Buffer<T> {
        drop(self.session);
        self.buffer
    }
}

impl Queue {
    /// As [`Queue::for_each_chunk`], without waiting.
    ///
    /// ```
    /// let runtime = aqlite_os_linux::Runtime::new()?;
    /// let buffer = runtime.buffer::<usize>(1000)?;
    /// let task = runtime.queue()?.spawn(buffer, 100, |offset, chunk| chunk.fill(offset))?;
    /// assert_eq!(task.join()?[999], 900);
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    pub fn spawn<T: Send + 'static>(
        &self,
        buffer: Buffer<T>,
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Send + Sync + 'static,
    ) -> Result<Task<T>> {
        // SAFETY: the task holds the queue and the buffer, and lets nobody at the buffer until it
        // has dropped the session. The closure borrows nothing else.
        unsafe {
            let mut task = Task {
                session: Outliving::new(Session::open(self)?),
                buffer,
                _queue: self.clone(),
            };
            let (launch, kernel) = Items(task.buffer.items()).by_chunks(chunk_len, function)?;
            task.session.launch_only(launch, kernel)?;
            Ok(task)
        }
    }
}
