//! What a stream needs to know about the agent behind its queue, and about its host.

use super::{Stream, Transfer};
use crate::abi::KernelObject;
use crate::{Error, Queue, Result, Rules, Signal};

/// Who makes a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// This kernel, with the [`Transfer`] as its arguments and a workgroup for each part.
    Kernel(KernelObject),
    /// [`Device::start_transfer`].
    CopyEngine,
    /// [`Device::transfer_on_host`].
    Host,
}

/// The agent and host of a stream. `()` is the plainest: it shares the host's memory and clock,
/// leaves transfers to the host, and has no thread to spare. A panic in a method aborts the process.
pub trait Device<'a>: Sync {
    /// Chooses the engine for a transfer. Called under the stream's lock.
    fn route(&self, _transfer: &Transfer) -> Route {
        Route::Host
    }

    /// Has the copy engine wait for `ready` to be 0, make the transfer, and subtract 1 from `done`.
    /// Called under the stream's lock.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] has the host make the transfer. Any other error fails the command.
    fn start_transfer(&self, _transfer: &Transfer, _ready: &Signal, _done: &Signal) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// Makes a transfer before it returns.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] to be called again later. Any other error fails the command.
    ///
    /// # Safety
    /// The memory on both sides is valid, and nothing else uses what is written.
    unsafe fn transfer_on_host(&self, transfer: &Transfer) -> Result<()> {
        // SAFETY: both sides are valid, and `()` shares the host's memory.
        (0..transfer.parts()).for_each(|part| unsafe { transfer.run(part) });
        Ok(())
    }

    /// Converts a signal's timestamp to the platform's clock. Called under the stream's lock.
    fn host_time(&self, timestamp: u64) -> u64 {
        timestamp
    }

    /// After a fault: stops the queue without waiting, and returns whether no engine runs, or will
    /// run, anything of this stream. It is called again until then. The default suits an agent that
    /// runs one packet at a time and is the only one to fault its queue.
    fn stop(&self, queue: &Queue<'_>, cause: Error) -> bool {
        queue.raise(cause);
        true
    }

    /// Asks for a thread to call [`Stream::serve`](super::Stream::serve) until that has nothing to
    /// wait for. Returns false if there is none: threads that wait on the stream then serve it.
    /// Called under the stream's lock.
    fn wake_server(&self) -> bool {
        false
    }

    /// Calls `function` once. It runs a host step, a callback or a release function.
    fn call(&self, function: &mut dyn FnMut()) {
        function();
    }

    /// Whether this thread is inside a kernel or an interceptor of the stream's queue. This and the
    /// next let a wait return [`Error::WouldDeadlock`], and are called under the stream's lock.
    fn is_calling(&self) -> bool {
        false
    }

    /// Whether this thread is inside any kernel or callback, so that other work may wait for it.
    fn is_in_callback(&self) -> bool {
        false
    }

    /// Whether a kernel, host step or callback of the stream is waiting for a signal that the
    /// program may never write. Called under the stream's lock.
    fn awaits_program(&self) -> bool {
        false
    }

    /// Whether this thread is running the program's code on behalf of a drop. That code may wait in
    /// turn for what the dropping thread would do next.
    fn is_in_drop(&self) -> bool {
        false
    }

    /// The first of the host's streams that passes `test`. It lets callbacks that wait for each
    /// other's streams be found.
    fn find_stream(&'a self, _test: &dyn Fn(&'a Stream<'a>) -> bool) -> Option<&'a Stream<'a>> {
        None
    }
}

impl Device<'_> for () {}

/// How a stream works. Start from [`Options::new`] and change fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What the agent accepts: any other dispatch is refused at once.
    pub rules: Rules,
    /// Worker mode: only [`Stream::serve`](super::Stream::serve) encodes commands. Default: off.
    pub worker: bool,
    /// Whether a thread normally answers [`Device::wake_server`]. When none does, a call that
    /// enqueues then stays until its command has left the host. Default: off.
    pub has_server: bool,
    /// Gives every command a signal and timestamps. Default: off.
    pub profiling: bool,
    /// Waits never sleep. Default: off.
    pub spin_only: bool,
    /// Whether the agent runs barrier-value packets; otherwise the host waits. Default: on.
    pub barrier_value: bool,
    /// Off, declared accesses are taken never to conflict. For showing that a test can tell,
    /// and outside the compatibility promise.
    #[doc(hidden)]
    pub track_hazards: bool,
}

impl Options {
    /// The defaults.
    pub const fn new(rules: Rules) -> Self {
        Self {
            rules,
            worker: false,
            has_server: false,
            profiling: false,
            spin_only: false,
            barrier_value: true,
            track_hazards: true,
        }
    }
}
