//! A link between two processes.

use super::notifications::{self, Words};
use super::{Client, Executor, Offer, Server, SharedMemory, Socket, Transport};
use crate::sys::{clock, futex::Futex};
use aqlite_core::{Deadline, Error, Result, Wait};
use core::sync::atomic::AtomicU32;

/// How long a sleep stays on the futex, and so how late a death may be noticed.
const FUTEX_NS: u64 = 10_000_000;

/// The position of a side's two words, which its control block leaves to the transport. They share a
/// cache line with the side's sleep word, which the peer reads at the same times.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Server = 160 / 4,
    Client = 288 / 4,
}

/// One client's link: its region, and the transport that carries notifications and the hang-up.
#[derive(Debug)]
pub struct Connection {
    memory: SharedMemory,
    socket: Socket,
    own: Side,
    peer: Side,
    /// The peer's count as the last wait ended. Only the thread that waits uses it.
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
        memory.get(Side::Client as usize + 1).ok_or(Error::LinkSize)?;
        let peer = match side {
            Side::Server => Side::Client,
            Side::Client => Side::Server,
        };
        Ok(Self { memory, socket, own: side, peer, seen: 0.into() })
    }

    fn words(&self, side: Side) -> &Words {
        &self.memory.as_chunks().0[side as usize / 2]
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

impl Transport for Connection {
    fn now(&self) -> u64 {
        clock::now()
    }

    fn notify(&self) {
        match notifications::notify(self.words(self.own), self.words(self.peer)) {
            Some(word) => Futex::Shared.wake(word),
            None => self.socket.notify(),
        }
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        let futex_end = deadline.min(Deadline(clock::now() + FUTEX_NS));
        let on_futex =
            |word: &AtomicU32, expected: u32| Futex::Shared.wait(word, expected, futex_end);
        let (own, peer) = (self.words(self.own), self.words(self.peer));
        notifications::wait(own, peer, &self.seen, on_futex, || self.socket.wait(deadline))
            .unwrap_or(Ok(()))
    }
}
