//! A client's session: how it begins, how its completions are awaited, and how its end is noticed.

use super::endpoint::Endpoint;
use super::layout::{self, CLIENT_OFFSET, Descriptor, SERVER_OFFSET, control, request};
use super::region::Region;
use super::window::Window;
use crate::atomic::{Ordering::Acquire, fence};
use crate::{Deadline, Error, Result, Wait};
use zerocopy::transmute;

/// How often a client that is attaching looks again, since a server that starts may reach nobody.
const ATTACH_POLL_NS: u64 = 5_000_000;

/// A clone lets one thread wait while others submit. Only one of the two may ever wait.
#[derive(Clone)]
pub(crate) struct Session<'a> {
    pub(super) endpoint: Endpoint<'a>,
    pub(super) descriptor: Descriptor,
    epoch: u32,
    number: u32,
    /// The last heartbeat that was seen, and when it was first seen.
    heartbeat: (u32, u64),
}

impl<'a> Session<'a> {
    /// Asks for a session, and waits until the server is in it.
    pub(super) fn begin(region: Region<'a>, wait: Wait) -> Result<Self> {
        let transport = region.transport;
        let (deadline, mut asking) = (wait.deadline(transport.now()), None::<Self>);
        loop {
            // A server that has started again knows nothing of the session that was asked for.
            asking.take_if(|session| session.endpoint.peer_word(control::EPOCH) != session.epoch);
            if asking.is_none() {
                asking = Self::ask(region)?;
            }
            if let Some(session) = asking.take_if(|session| session.is_current()) {
                return Ok(session);
            }
            let now = transport.now();
            if now >= deadline.0 {
                return Err(Error::Timeout);
            }
            asking.as_mut().map(Self::check_heartbeat).transpose()?;
            transport.wait(deadline.min(Deadline(now.saturating_add(ATTACH_POLL_NS))))?;
        }
    }

    /// Reads the descriptor and asks for a session, unless no server is open.
    fn ask(region: Region<'a>) -> Result<Option<Self>> {
        if size_of_val(region.words) < layout::FIXED_BYTES {
            return Err(Error::LinkSize);
        }
        let endpoint = Endpoint::new(region, CLIENT_OFFSET, SERVER_OFFSET);
        let epoch = endpoint.peer_word(control::EPOCH);
        match region.acquire(layout::MAGIC_OFFSET) {
            0 => return Ok(None),
            layout::MAGIC => {}
            _ => return Err(Error::NotALink),
        }
        let mut words: [u32; 30] = [0; _];
        region.read(layout::DESCRIPTOR_OFFSET, &mut words);
        // Pairs with the fence of a server that starts: if it changed the copy, the epoch has moved.
        fence(Acquire);
        if endpoint.peer_word(control::EPOCH) != epoch {
            return Ok(None);
        }
        let descriptor: Descriptor = transmute!(words);
        if descriptor.version != layout::VERSION {
            return Err(Error::LinkVersion);
        }
        descriptor.check(size_of_val(region.words))?;

        let last = region.acquire(CLIENT_OFFSET + control::LAST_SESSION);
        let number = layout::fresh_number(last, endpoint.peer_word(control::SESSION));
        let heartbeat = (endpoint.peer_word(control::HEARTBEAT), region.transport.now());
        let mut session = Self { endpoint, descriptor, epoch, number, heartbeat };
        // The last client may have died, so its session is ended before its slots are cleared.
        region.release(CLIENT_OFFSET + control::SESSION, 0);
        region.release(CLIENT_OFFSET + control::LAST_SESSION, number);
        region.release(CLIENT_OFFSET + control::EPOCH, epoch);
        region.release(CLIENT_OFFSET + control::SLEEP, 0);
        for count in 0..descriptor.slot_count {
            let offset = descriptor.request_at(count) + request::SEQUENCE;
            // The server may have laid the region out anew since this side last cached the line.
            if region.acquire(offset) != 0 {
                region.release(offset, 0);
            }
        }
        let address: [u32; 2] = transmute!(Window::new(region, &descriptor).address());
        region.write(CLIENT_OFFSET + control::WINDOW_ADDRESS, &address);
        region.release(CLIENT_OFFSET + control::SESSION, number);
        session.endpoint.interrupt_peer();
        Ok(Some(session))
    }

    /// Tells the server that the session is over, unless a later client has taken its place.
    pub(super) fn end(&self) {
        let region = self.endpoint.region;
        if region.acquire(CLIENT_OFFSET + control::SESSION) == self.number {
            region.release(CLIENT_OFFSET + control::SESSION, 0);
        }
    }

    /// Whether the server is in this session.
    #[inline]
    pub(super) fn is_current(&self) -> bool {
        self.endpoint.peer_word(control::SESSION) == self.number
            && self.endpoint.peer_word(control::EPOCH) == self.epoch
    }

    /// Waits for the completion of the pending request with this number. Fails with
    /// [`Error::Timeout`] or [`Error::PeerLost`].
    pub fn wait_for(&mut self, sequence: u32, wait: Wait) -> Result<()> {
        let region = self.endpoint.region;
        let slot = self.descriptor.completion_at(sequence.wrapping_sub(1));
        let has_come = || region.acquire(slot + layout::COMPLETION_SEQUENCE) == sequence;
        let now = || region.transport.now();
        let deadline = if wait == Wait::FOREVER { Deadline::NEVER } else { wait.deadline(now()) };
        loop {
            let alive = self.check_server().and_then(|next_check| {
                self.endpoint.block(deadline.min(next_check), wait.active, |_| has_come())
            });
            // A server may complete a request and then go.
            if has_come() {
                return Ok(());
            } else if alive.is_err() {
                return Err(Error::PeerLost);
            } else if deadline != Deadline::NEVER && now() >= deadline.0 {
                return Err(Error::Timeout);
            }
        }
    }

    /// Whether the server has gone. It does not wait.
    #[cfg(all(feature = "runtime", feature = "cpu-agent"))]
    pub fn has_ended(&mut self) -> bool {
        // The first call of the transport may only take a notification.
        let transport = self.endpoint.region.transport;
        self.check_server().is_err() || (0..2).any(|_| transport.wait(Deadline::NOW).is_err())
    }

    /// Fails if the server has closed, started again or stopped. Returns when to look again.
    fn check_server(&mut self) -> Result<Deadline> {
        let is_open = self.endpoint.region.acquire(layout::MAGIC_OFFSET) == layout::MAGIC;
        if is_open && self.is_current() { self.check_heartbeat() } else { Err(Error::PeerLost) }
    }

    fn check_heartbeat(&mut self) -> Result<Deadline> {
        let timeout = u64::from(self.descriptor.heartbeat_timeout_ms) * 1_000_000;
        if timeout == 0 {
            return Ok(Deadline::NEVER);
        }
        // The clock is read on both sides of the beat, so a delay here never counts against the server.
        let transport = self.endpoint.region.transport;
        let (now, beat) = (transport.now(), self.endpoint.peer_word(control::HEARTBEAT));
        if beat != self.heartbeat.0 {
            self.heartbeat = (beat, transport.now());
        } else if now.saturating_sub(self.heartbeat.1) >= timeout {
            return Err(Error::PeerLost);
        }
        Ok(Deadline(now.saturating_add(timeout / 4)))
    }
}
