//! A link between two processes.
//!
//! A futex wakes a sleeper sooner than a socket does, but cannot tell that the peer has died. So a
//! sleep begins on a futex, and moves to the socket if it lasts. The sleeper says so, fences and
//! reads the peer's count again; the notifier counts, fences and reads where the sleeper is.

use super::{Client, Executor, Offer, Server, SharedMemory, Socket, Transport};
use crate::sys::{clock, shared_pages};
use aqlite_core::{Deadline, Error, Result, Wait};
use core::sync::atomic::{AtomicU32, Ordering::*};

/// How long a sleep stays on the futex, and so how late a death may be noticed.
const FUTEX_NS: u64 = 10_000_000;

/// The position of a side's two words, which its control block leaves to the transport. They share a
/// cache line with the side's sleep word, which the peer reads at the same times.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Server = 160 / 4,
    Client = 288 / 4,
}

/// Counts the side's notifications. Its peer sleeps on this word.
const NOTIFICATIONS: usize = 0;
/// Not 0 while the side sleeps on the socket.
const IS_ON_SOCKET: usize = 1;

/// One client's link: its region, and the transport that carries notifications and the hang-up.
#[derive(Debug)]
pub struct Connection {
    memory: SharedMemory,
    socket: Socket,
    own: usize,
    peer: usize,
    /// The peer's count as the last wait ended. Relaxed: only the thread that waits uses it.
    seen: AtomicU32,
}

impl Connection {
    /// Connects to the [`Listener`](super::Listener) at `path`, and waits for it to accept.
    ///
    /// # Errors
    /// [`Error::NoServer`] if nothing listens there, [`Error::PermissionDenied`] if the socket is
    /// another user's, and [`Error::Timeout`] if the server does not accept. [`Error::NotALink`] if
    /// no region comes, and [`Error::LinkSize`] if it is too small or the server could shrink it.
    pub fn connect(path: impl AsRef<[u8]>, wait: impl Into<Wait>) -> Result<Self> {
        let mut socket = Socket::connect(path)?;
        let memory = socket.receive_region(wait.into().deadline(clock::now()))?;
        Self::new(SharedMemory::map_sealed(&memory)?, socket, Side::Client)
    }

    pub(super) fn new(memory: SharedMemory, socket: Socket, side: Side) -> Result<Self> {
        memory.get(Side::Client as usize + IS_ON_SOCKET).ok_or(Error::LinkSize)?;
        let peer = match side {
            Side::Server => Side::Client,
            Side::Client => Side::Server,
        };
        Ok(Self { memory, socket, own: side as usize, peer: peer as usize, seen: 0.into() })
    }

    /// The client's side, for the process that connected.
    ///
    /// # Errors
    /// Those of [`Client::attach`].
    pub fn client(&self, wait: impl Into<Wait>) -> Result<Client<'_>> {
        Client::attach(&self.memory, self, wait)
    }

    /// The server's side, for the process that accepted.
    ///
    /// # Errors
    /// Those of [`Server::new`].
    pub fn server<E: Executor>(&self, offer: &Offer<'_>, executor: E) -> Result<Server<'_, E>> {
        Server::new(&self.memory, self, offer, executor)
    }

    /// Serves the client on this thread, until it hangs up or dies.
    ///
    /// # Errors
    /// Those of [`Server::new`]. The client's going is no error.
    pub fn serve(self, offer: &Offer<'_>, executor: impl Executor) -> Result<()> {
        let mut server = self.server(offer, executor)?;
        while server.serve(Wait::FOREVER).is_ok() {}
        Ok(())
    }
}

/// SeqCst throughout: each side stores one word and then loads the other's.
impl Transport for Connection {
    fn now(&self) -> u64 {
        clock::now()
    }

    fn notify(&self) {
        let count = &self.memory[self.own + NOTIFICATIONS];
        count.fetch_add(1, SeqCst);
        match self.memory[self.peer + IS_ON_SOCKET].load(SeqCst) {
            0 => shared_pages::wake(count),
            _ => self.socket.notify(),
        }
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        let (count, seen) = (&self.memory[self.peer + NOTIFICATIONS], self.seen.load(Relaxed));
        let is_notified = || {
            let count = count.load(SeqCst);
            self.seen.store(count, Relaxed);
            count != seen
        };
        let futex_end = deadline.min(Deadline(clock::now() + FUTEX_NS));
        shared_pages::wait(count, seen, futex_end);
        if is_notified() {
            return Ok(());
        }
        let is_on_socket = &self.memory[self.own + IS_ON_SOCKET];
        is_on_socket.store(1, SeqCst);
        let outcome = if is_notified() { Ok(()) } else { self.socket.wait(deadline) };
        is_on_socket.store(0, SeqCst);
        is_notified();
        outcome
    }
}
