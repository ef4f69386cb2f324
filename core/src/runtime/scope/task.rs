//! Work that goes on after the call that submitted it.

use super::Buffer;
use super::lending::{Items, without_waiting};
use super::session::{Kind, Session};
use crate::runtime::Queue;
use crate::{Result, Wait};

/// A running dispatch that owns its buffer and its closure.
///
/// Dropping it cancels the workgroups that have not started, and waits for the others. Inside its
/// own closure, or another kernel that is being stopped, it leaves them the buffer instead.
/// Forgetting it leaks the buffer, which the work then goes on to use.
#[must_use = "dropping a task cancels it"]
pub struct Task<T> {
    /// The suspended session, until the task ends.
    session: Option<u32>,
    buffer: Buffer<T>,
    queue: Queue,
}

impl<T> Task<T> {
    /// Waits for the work.
    ///
    /// # Errors
    /// [`Error::Timeout`](crate::Error::Timeout), after which the work goes on, or the queue's
    /// fault.
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<()> {
        let (wait, Some(session)) = (wait.into(), resume(&self.queue, &mut self.session)) else {
            return Ok(());
        };
        let outcome = session.wait(wait);
        self.session = Some(session.suspend());
        outcome
    }

    /// Waits for the work, and gives the buffer back.
    ///
    /// # Errors
    /// The queue's fault. The buffer is then freed.
    pub fn join(mut self) -> Result<Buffer<T>> {
        self.wait(Wait::FOREVER).map(|()| self.cancel())
    }

    /// Stops the work as dropping does, and gives the buffer back as far as it got. Where dropping
    /// would not have waited, the buffer that comes back is empty.
    pub fn cancel(mut self) -> Buffer<T> {
        self.end();
        core::mem::replace(&mut self.buffer, Buffer::empty())
    }

    fn end(&mut self) {
        if let Some(session) = resume(&self.queue, &mut self.session) {
            self.buffer.memory = session.end_task(self.buffer.memory.take());
        }
    }
}

fn resume<'q>(queue: &'q Queue, suspended: &mut Option<u32>) -> Option<Session<'q>> {
    // SAFETY: a task holds the queue of its session, which it has just taken out.
    suspended.take().and_then(|index| unsafe { Session::resume(queue, index) })
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.end();
    }
}

impl Queue {
    /// As [`Queue::for_each_chunk`], without waiting for the work. It waits for room in the ring.
    ///
    /// ```
    /// let runtime = aqlite_os_linux::Runtime::new()?;
    /// let buffer = runtime.buffer::<usize>(1000)?;
    /// let task = runtime.queue()?.spawn(buffer, 100, |offset, chunk| chunk.fill(offset))?;
    /// assert_eq!(task.join()?[999], 900);
    /// # Ok::<(), aqlite_os_linux::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Queue::for_each_chunk`]. A task counts as a scope until it ends.
    pub fn spawn<T: Send + 'static>(
        &self,
        mut buffer: Buffer<T>,
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Send + Sync + 'static,
    ) -> Result<Task<T>> {
        self.start_task(&mut buffer, chunk_len, function, Wait::FOREVER)
    }

    /// As [`Queue::spawn`], without waiting for room. It takes the buffer, and leaves an empty one,
    /// only if it succeeds.
    ///
    /// # Errors
    /// [`Error::WouldBlock`](crate::Error::WouldBlock) if the ring is full, or as for
    /// [`Queue::spawn`].
    pub fn try_spawn<T: Send + 'static>(
        &self,
        buffer: &mut Buffer<T>,
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Send + Sync + 'static,
    ) -> Result<Task<T>> {
        without_waiting(|wait| self.start_task(buffer, chunk_len, function, wait))
    }

    fn start_task<T: Send + 'static>(
        &self,
        buffer: &mut Buffer<T>,
        chunk_len: usize,
        function: impl Fn(usize, &mut [T]) + Send + Sync + 'static,
        wait: Wait,
    ) -> Result<Task<T>> {
        let session = Session::open(self, Kind::Task)?;
        // SAFETY: the task takes the buffer, and lets nobody at it until the session has ended. The
        // closure borrows nothing else.
        unsafe {
            let (launch, kernel) = Items(buffer.items()).by_chunks(chunk_len, function)?;
            session.launch(launch, kernel, true, wait)?;
        }
        let buffer = core::mem::replace(buffer, Buffer::empty());
        Ok(Task { session: Some(session.suspend()), buffer, queue: self.clone() })
    }
}
