//! The side that sends dispatches and collects their completions.

use super::endpoint::Endpoint;
use super::layout::{self, Descriptor, KernelEntry, Name, Outcome, control, request};
use super::layout::{CLIENT_OFFSET, MAX_ARGUMENT_BYTES, SERVER_OFFSET};
use super::region::Region;
use super::{Transport, Window};
use crate::abi::{AgentDispatch, Grid, KernelDispatch, KernelObject, Packet};
use crate::atomic::{AtomicU32, Ordering::Acquire, fence};
use crate::{Deadline, Error, Result, Rules, Wait};
use core::ops::Range;
use core::time::Duration;
use zerocopy::{Immutable, IntoBytes, transmute};

/// How often a client that is attaching looks again, since a server that starts may reach nobody.
const ATTACH_POLL_NS: u64 = 5_000_000;

/// A kernel that the server offers.
#[derive(Clone, Copy, Debug)]
pub struct RemoteKernel {
    /// What a dispatch packet calls it.
    pub object: KernelObject,
    /// The size of its arguments.
    pub argument_bytes: u32,
    name: Name,
}

impl RemoteKernel {
    /// The name, as the server wrote it. [`Text`](crate::log::Text) shows it safely.
    pub fn name(&self) -> &[u8] {
        layout::decode_name(&self.name)
    }
}

/// A kernel or agent dispatch for the server. No signal or kernarg address crosses the link.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    packet: Packet,
    arguments: &'a [u8],
    flags: u32,
}

impl<'a> Request<'a> {
    /// Runs `kernel` over `grid`. The arguments are copied as the request is submitted.
    #[inline]
    pub fn launch<T>(kernel: KernelObject, grid: Grid, arguments: &'a T) -> Self
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        Self::from_packet(&KernelDispatch::new(kernel, grid), arguments.as_bytes())
    }

    /// As [`Request::launch`], with the shape and the segment sizes of `packet`.
    #[inline]
    pub fn from_packet(packet: &KernelDispatch, arguments: &'a [u8]) -> Self {
        Self {
            packet: KernelDispatch { kernarg_address: 0, ..*packet }.into(),
            arguments,
            flags: 0,
        }
    }

    /// Calls one of the server's functions.
    #[inline]
    pub fn call(function: u16, arguments: [u64; 4]) -> Self {
        Self { packet: AgentDispatch::new(function, arguments).into(), arguments: &[], flags: 0 }
    }

    /// Asks for [`Completion::times`].
    #[must_use]
    pub fn timed(self) -> Self {
        Self { flags: request::TIMED, ..self }
    }
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// An agent dispatch's result, 0 for a kernel, or why the request failed.
    pub result: Result<u64>,
    /// For a timed request, when it started and ended, in nanoseconds on the server's clock.
    pub times: Range<u64>,
}

/// One session with a server. Requests run and complete in order, and a failure ends only its own.
///
/// Once a call has ended with [`Error::PeerLost`], so does every later one. Attach again.
pub struct Client<'a> {
    endpoint: Endpoint<'a>,
    descriptor: Descriptor,
    epoch: u32,
    session: u32,
    /// Counts of this session's requests.
    submitted: u32,
    collected: u32,
    /// The last heartbeat that was seen, and when it was first seen.
    heartbeat: (u32, u64),
    is_lost: bool,
}

impl<'a> Client<'a> {
    /// Begins a session with the server of `region`. It waits for one to start if the region is
    /// zeroed, and for a kernel of the last session to end.
    ///
    /// # Errors
    /// [`Error::NotALink`], [`Error::LinkVersion`], [`Error::LinkSize`], [`Error::Timeout`] or
    /// [`Error::PeerLost`].
    pub fn attach(
        region: &'a [AtomicU32],
        transport: &'a dyn Transport,
        wait: impl Into<Wait>,
    ) -> Result<Self> {
        let region = Region { words: region, transport };
        let deadline = wait.into().deadline(transport.now());
        let mut asking: Option<Self> = None;
        loop {
            // A server that has started again knows nothing of the session that was asked for.
            asking.take_if(|client| client.endpoint.peer_word(control::EPOCH) != client.epoch);
            if asking.is_none() {
                asking = Self::ask(region)?;
            }
            if let Some(client) = asking.take_if(|client| client.is_in_session()) {
                return Ok(client);
            }
            let now = transport.now();
            if now >= deadline.0 {
                return Err(Error::Timeout);
            }
            asking.as_mut().map(|client| client.check_heartbeat()).transpose()?;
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
        let session = layout::fresh_number(last, endpoint.peer_word(control::SESSION));
        let heartbeat = (endpoint.peer_word(control::HEARTBEAT), region.transport.now());
        let (submitted, collected, is_lost) = (0, 0, false);
        let mut client =
            Self { endpoint, descriptor, epoch, session, submitted, collected, heartbeat, is_lost };
        // The last client may have died, so its session is ended before its slots are cleared.
        region.release(CLIENT_OFFSET + control::SESSION, 0);
        region.release(CLIENT_OFFSET + control::LAST_SESSION, session);
        region.release(CLIENT_OFFSET + control::EPOCH, epoch);
        region.release(CLIENT_OFFSET + control::SLEEP, 0);
        for count in 0..descriptor.slot_count {
            let offset = descriptor.request_at(count) + request::SEQUENCE;
            // The server may have laid the region out anew since this side last cached the line.
            if region.acquire(offset) != 0 {
                region.release(offset, 0);
            }
        }
        let address: [u32; 2] = transmute!(client.window().address());
        region.write(CLIENT_OFFSET + control::WINDOW_ADDRESS, &address);
        region.release(CLIENT_OFFSET + control::SESSION, session);
        client.endpoint.interrupt_peer();
        Ok(Some(client))
    }

    /// The agent's name, as the server wrote it.
    pub fn name(&self) -> &[u8] {
        layout::decode_name(&self.descriptor.name)
    }

    /// The dispatches that the server accepts.
    pub fn rules(&self) -> Rules {
        let mut rules = Rules::new(self.descriptor.max_group_bytes);
        rules.max_workgroup_size = self.descriptor.max_workgroup_size.into();
        rules
    }

    /// The memory for kernels' data, which the client divides as it likes.
    pub fn window(&self) -> Window<'a> {
        Window::new(self.endpoint.region, &self.descriptor)
    }

    /// How many kernels the server offers. Their kernel objects count from 1.
    pub fn kernel_count(&self) -> u32 {
        self.descriptor.kernel_count
    }

    /// Every kernel that the server offers.
    pub fn kernels(&self) -> impl Iterator<Item = RemoteKernel> {
        (1..=self.descriptor.kernel_count)
            .filter_map(|n| self.kernel_of(KernelObject(n.into())).ok())
    }

    /// The kernel of this name, or [`Error::UnknownSymbol`].
    pub fn kernel(&self, name: impl AsRef<[u8]>) -> Result<RemoteKernel> {
        self.kernels().find(|kernel| kernel.name() == name.as_ref()).ok_or(Error::UnknownSymbol)
    }

    /// The kernel that a packet names, or [`Error::InvalidKernel`].
    pub fn kernel_of(&self, object: KernelObject) -> Result<RemoteKernel> {
        let (index, mut words): (u64, [u32; 16]) = (object.0.wrapping_sub(1), [0; _]);
        if index >= self.descriptor.kernel_count.into() {
            return Err(Error::InvalidKernel);
        }
        self.endpoint.region.read(self.descriptor.kernel_at(index as u32), &mut words);
        let KernelEntry { argument_bytes, name } = transmute!(words);
        let fits = argument_bytes as usize <= self.descriptor.argument_capacity();
        fits.then_some(RemoteKernel { object, argument_bytes, name }).ok_or(Error::InvalidKernel)
    }

    /// Sets how long a wait may stay awake. A lost server is noticed that much later. Default: 20 µs.
    pub fn set_spin(&mut self, spin: Duration) {
        self.endpoint.set_spin(spin);
    }

    /// The requests whose completions have not been collected.
    #[inline]
    pub fn pending(&self) -> u32 {
        self.submitted.wrapping_sub(self.collected)
    }

    /// Sends all of `requests` behind one notification, or none.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] until enough completions have been collected, [`Error::InvalidSize`] if
    /// the slots can never hold the batch, [`Error::ArgumentsTooLarge`] or [`Error::PeerLost`].
    #[inline]
    pub fn try_submit(&mut self, requests: &[Request<'_>]) -> Result<()> {
        let (region, slots) = (self.endpoint.region, self.descriptor.slot_count);
        // The slots may be a later client's by now.
        if !self.is_in_session() {
            return Err(self.lose());
        } else if requests.iter().any(|it| it.arguments.len() > self.descriptor.argument_capacity())
        {
            return Err(Error::ArgumentsTooLarge);
        } else if requests.len() > slots as usize {
            return Err(Error::InvalidSize);
        } else if requests.len() > (slots - self.pending()) as usize {
            return Err(Error::WouldBlock);
        }
        for Request { packet, arguments, flags } in requests {
            let slot = self.descriptor.request_at(self.submitted);
            if !arguments.is_empty() {
                let mut words: [u32; MAX_ARGUMENT_BYTES / 4] = [0; _];
                words.as_mut_bytes()[..arguments.len()].copy_from_slice(arguments);
                region.write(slot + request::ARGUMENTS, &words[..arguments.len().div_ceil(4)]);
            }
            let mut words: [u32; 16] = transmute!(*packet);
            words[request::FLAGS_WORD] = flags | arguments.len() as u32;
            region.write(slot, &words[..request::SEQUENCE / 4]);
            self.submitted = self.submitted.wrapping_add(1);
            region.release(slot + request::SEQUENCE, self.submitted);
        }
        self.endpoint.wake_peer();
        Ok(())
    }

    /// Collects the oldest pending request's completion, if it has come. It makes no system call.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        let (region, slot) = (self.endpoint.region, self.descriptor.completion_at(self.collected));
        let sequence = self.collected.wrapping_add(1);
        if self.pending() == 0 || region.acquire(slot + layout::COMPLETION_SEQUENCE) != sequence {
            return None;
        }
        let mut words: [u32; 7] = [0; _];
        region.read(slot, &mut words);
        let Outcome { result, start, end, status } = transmute!(words);
        // Another session's completion may have the same number.
        self.is_in_session().then(|| {
            self.collected = sequence;
            Completion {
                result: layout::cause_of(status).map_or(Ok(result), Err),
                times: start..end,
            }
        })
    }

    /// Waits for the oldest pending request's completion.
    ///
    /// # Errors
    /// [`Error::Timeout`], [`Error::PeerLost`], or [`Error::InvalidArgument`] with none pending.
    #[inline]
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        self.poll().map_or_else(|| self.wait_slowly(wait.into()), Ok)
    }

    fn wait_slowly(&mut self, wait: Wait) -> Result<Completion> {
        if self.pending() == 0 {
            return Err(Error::InvalidArgument);
        }
        let transport = self.endpoint.region.transport;
        let next = self.descriptor.completion_at(self.collected) + layout::COMPLETION_SEQUENCE;
        let sequence = self.collected.wrapping_add(1);
        let deadline =
            if wait == Wait::FOREVER { Deadline::NEVER } else { wait.deadline(transport.now()) };
        loop {
            let alive = self.check_server().and_then(|next_check| {
                let has_come = |endpoint: &Endpoint<'_>| endpoint.region.acquire(next) == sequence;
                self.endpoint.block(deadline.min(next_check), wait.active, has_come)
            });
            // A server may complete a request and then go.
            if let Some(completion) = self.poll() {
                return Ok(completion);
            } else if alive.is_err() {
                return Err(self.lose());
            } else if deadline != Deadline::NEVER && transport.now() >= deadline.0 {
                return Err(Error::Timeout);
            }
        }
    }

    /// Submits `request` and waits for it. Earlier requests' completions must have been collected.
    /// After a timeout the request stays pending.
    pub fn run(&mut self, request: Request<'_>, wait: impl Into<Wait>) -> Result<u64> {
        if self.pending() != 0 && !self.is_lost {
            return Err(Error::WouldBlock);
        }
        self.try_submit(&[request])?;
        self.wait(wait)?.result
    }

    #[inline]
    fn is_in_session(&self) -> bool {
        self.endpoint.peer_word(control::SESSION) == self.session
            && self.endpoint.peer_word(control::EPOCH) == self.epoch
            && !self.is_lost
    }

    #[cold]
    fn lose(&mut self) -> Error {
        self.is_lost = true;
        Error::PeerLost
    }

    /// Fails if the server has closed, started again or stopped. Returns when to look again.
    fn check_server(&mut self) -> Result<Deadline> {
        let is_open = self.endpoint.region.acquire(layout::MAGIC_OFFSET) == layout::MAGIC;
        if is_open && self.is_in_session() { self.check_heartbeat() } else { Err(Error::PeerLost) }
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

/// Ends the session. A kernel that has started still runs to its end.
impl Drop for Client<'_> {
    fn drop(&mut self) {
        let region = self.endpoint.region;
        if region.acquire(CLIENT_OFFSET + control::SESSION) == self.session {
            region.release(CLIENT_OFFSET + control::SESSION, 0);
        }
    }
}
