//! The side that owns the region and runs the dispatches, in order and each to its end.

use super::endpoint::Endpoint;
use super::layout::{self, Descriptor, KernelEntry, Outcome, control, request};
use super::layout::{CLIENT_OFFSET, MAX_ARGUMENT_BYTES, SERVER_OFFSET};
use super::region::Region;
use super::{Transport, Window};
use crate::abi::{AgentDispatch, Packet, PacketKind};
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::{Deadline, Dispatch, Error, Result, Rules, Wait};
use core::time::Duration;
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute, transmute_mut, transmute_ref};

/// What a server says of itself. Start from [`Offer::new`] and change fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Offer<'a> {
    /// The agent's name.
    pub name: &'a [u8],
    /// Requests that may be pending: a power of two, up to 65,536. Default: 64.
    pub slots: u32,
    /// The most work-items in a workgroup. Default: 1,024.
    pub max_workgroup_size: u32,
    /// The most group memory that a dispatch may ask for. The executor supplies it. Default: 0.
    pub max_group_bytes: u32,
    /// The milliseconds without a [`Heartbeat`] after which a client takes the server for dead.
    /// Default: 0, for a transport that notices a hang-up itself.
    pub heartbeat_timeout_ms: u32,
}

impl<'a> Offer<'a> {
    /// The defaults, for an agent of this name.
    pub const fn new(name: &'a str) -> Self {
        Self {
            name: name.as_bytes(),
            slots: 64,
            max_workgroup_size: 1024,
            max_group_bytes: 0,
            heartbeat_timeout_ms: 0,
        }
    }
}

/// One run of a kernel, over its whole grid.
#[non_exhaustive]
pub struct Call<'a> {
    /// The dispatch, whose shape has been checked.
    pub dispatch: &'a Dispatch,
    /// A private copy of the arguments, aligned to 8 bytes. The client chooses their length.
    pub argument_bytes: &'a [u8],
    /// Where the addresses in the arguments lead.
    pub window: &'a Window<'a>,
}

impl Call<'_> {
    /// The arguments as a `T`.
    ///
    /// # Errors
    /// [`Error::InvalidPacket`] if the client sent too few bytes.
    pub fn arguments<T: FromBytes>(&self) -> Result<T> {
        T::read_from_prefix(self.argument_bytes)
            .map(|(value, _)| value)
            .or(Err(Error::InvalidPacket))
    }
}

/// Runs what a [`Server`] receives. An error fails that one request, and reaches the client as
/// itself if the format has a number for it, or else as [`Error::KernelTrap`].
pub trait Executor {
    /// The name and the argument size of the kernel at `index`, or `None` past the last.
    fn describe(&self, index: usize) -> Option<(&[u8], u32)>;

    /// Runs the kernel at `index`, which [`Executor::describe`] has described.
    ///
    /// # Errors
    /// Why the kernel failed.
    fn launch(&mut self, index: usize, call: &Call<'_>) -> Result<()>;

    /// Runs an agent dispatch, and gives its result.
    ///
    /// # Errors
    /// Why the function failed. By default there is none, and the packet is invalid.
    fn call(&mut self, _packet: &AgentDispatch, _window: &Window<'_>) -> Result<u64> {
        Err(Error::InvalidPacket)
    }
}

/// A kernel by name. A slice of these is an [`Executor`].
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    /// At most [`MAX_NAME_BYTES`](super::MAX_NAME_BYTES) long.
    pub name: &'static str,
    /// At most [`MAX_ARGUMENT_BYTES`].
    pub argument_bytes: u32,
    /// Runs the whole grid.
    pub run: fn(&Call<'_>) -> Result<()>,
}

impl Executor for &[Kernel] {
    fn describe(&self, index: usize) -> Option<(&[u8], u32)> {
        self.get(index).map(|kernel| (kernel.name.as_bytes(), kernel.argument_bytes))
    }

    fn launch(&mut self, index: usize, call: &Call<'_>) -> Result<()> {
        (self.get(index).ok_or(Error::InvalidKernel)?.run)(call)
    }
}

/// Shows the client that the server lives. Beat from a timer interrupt, several times in each
/// [timeout](Offer::heartbeat_timeout_ms), so that a slow kernel is not taken for a dead server.
#[derive(Clone, Copy)]
pub struct Heartbeat<'a>(Region<'a>);

impl Heartbeat<'_> {
    /// Takes no lock and never waits. One caller at a time.
    pub fn beat(&self) {
        let offset = SERVER_OFFSET + control::HEARTBEAT;
        // Not `acquire`, whose invalidation could drop a write that an interrupt has cut short.
        let count = self.0.span(offset, 1).first().map_or(0, |word| word.load(Relaxed));
        self.0.release(offset, count.wrapping_add(1));
    }
}

/// Offers an agent in one region, to one client at a time. A client that attaches takes the place
/// of the one before, whose pending requests are dropped.
pub struct Server<'a, E> {
    endpoint: Endpoint<'a>,
    descriptor: Descriptor,
    window: Window<'a>,
    epoch: u32,
    /// The client's session, or 0 for none.
    session: u32,
    /// The requests that have completed in this session.
    served: u32,
    /// The status of the last of those, or 0.
    status: u32,
    executor: E,
}

impl<'a, E: Executor> Server<'a, E> {
    /// Lays `region` out, whatever it holds, and opens it to clients. Its tables take 384 bytes, 64
    /// a kernel, and a slot takes 96 and the largest arguments. The rest, up to 4 GiB, is the window.
    ///
    /// # Errors
    /// [`Error::LinkSize`] if the region is too small or the slots are no power of two.
    /// [`Error::InvalidArgument`] for a name that is too long, and [`Error::ArgumentsTooLarge`].
    pub fn new(
        region: &'a [AtomicU32],
        transport: &'a dyn Transport,
        offer: &Offer<'_>,
        executor: E,
    ) -> Result<Self> {
        let region = Region { words: region, transport };
        let mut descriptor = Descriptor::new_zeroed();
        let epoch = publish(region, offer, &|index| executor.describe(index), &mut descriptor)?;
        let endpoint = Endpoint::new(region, SERVER_OFFSET, CLIENT_OFFSET);
        let window = Window::new(region, &descriptor);
        Ok(Self { endpoint, descriptor, window, epoch, session: 0, served: 0, status: 0, executor })
    }

    /// Sets how long the server may stay awake with nothing to do. Default: 20 µs.
    pub fn set_spin(&mut self, spin: Duration) {
        self.endpoint.set_spin(spin);
    }

    /// A handle for the timer interrupt.
    pub fn heartbeat(&self) -> Heartbeat<'a> {
        Heartbeat(self.endpoint.region)
    }

    /// Runs one request, or begins or ends a session. Returns whether it did. It never sleeps.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn poll(&mut self) -> bool {
        let session = wanted_session(&self.endpoint, self.epoch);
        if session != self.session {
            self.begin_session(session);
            return true;
        }
        let (region, sequence) = (self.endpoint.region, self.served.wrapping_add(1));
        let slot = self.descriptor.request_at(self.served);
        if session == 0 || region.acquire(slot + request::SEQUENCE) != sequence {
            return false;
        }
        let mut packet = Packet::new_zeroed();
        let words: &mut [u32; 16] = transmute_mut!(&mut packet);
        region.read(slot, words);
        let flags = core::mem::take(&mut words[request::FLAGS_WORD]);
        words[request::SEQUENCE / 4] = 0;

        let time = || if flags & request::TIMED == 0 { 0 } else { region.transport.now() };
        let start = time();
        let (result, status) = match self.run(&packet, slot, flags) {
            Ok(result) => (result, 0),
            Err(cause) => (0, layout::status_of(cause)),
        };
        let outcome: [u32; 7] = transmute!(Outcome { result, start, end: time(), status });
        let slot = self.descriptor.completion_at(self.served);
        region.write(slot, &outcome);
        region.release(slot + layout::COMPLETION_SEQUENCE, sequence);
        (self.served, self.status) = (sequence, status);
        self.endpoint.wake_peer();
        true
    }

    /// As [`Server::poll`], but with nothing to do it waits. Call it in a loop.
    ///
    /// # Errors
    /// [`Error::Timeout`], or [`Error::PeerLost`] from the transport. The server stays usable.
    pub fn serve(&mut self, wait: impl Into<Wait>) -> Result<()> {
        let (wait, transport): (Wait, _) = (wait.into(), self.endpoint.region.transport);
        let mut deadline = Deadline::NEVER;
        while !self.poll() {
            if wait != Wait::FOREVER {
                let now = transport.now();
                if now >= deadline.0 {
                    return Err(Error::Timeout);
                }
                deadline = deadline.min(wait.deadline(now));
            }
            let (epoch, session, sequence) =
                (self.epoch, self.session, self.served.wrapping_add(1));
            let next = self.descriptor.request_at(self.served) + request::SEQUENCE;
            self.endpoint.block(deadline, wait.active, |endpoint| {
                (session != 0 && endpoint.region.acquire(next) == sequence)
                    || wanted_session(endpoint, epoch) != session
            })?;
        }
        Ok(())
    }

    #[cold]
    fn begin_session(&mut self, session: u32) {
        let (region, mut address) = (self.endpoint.region, [0; 2]);
        for count in 0..self.descriptor.slot_count {
            region.release(self.descriptor.completion_at(count) + layout::COMPLETION_SEQUENCE, 0);
        }
        region.read(CLIENT_OFFSET + control::WINDOW_ADDRESS, &mut address);
        (self.session, self.served, self.status) = (session, 0, 0);
        self.window.address = transmute!(address);
        region.release(SERVER_OFFSET + control::SESSION, session);
        self.endpoint.interrupt_peer();
    }

    fn run(&mut self, packet: &Packet, slot: usize, flags: u32) -> Result<u64> {
        if flags & request::CANCELLED != 0 || (flags & request::CHAINED != 0 && self.status != 0) {
            return Err(Error::Cancelled);
        }
        let (descriptor, window) = (&self.descriptor, &self.window);
        let len = (flags & request::LENGTH_MASK) as usize;
        let kernel = match packet.kind() {
            PacketKind::AgentDispatch(call) => return self.executor.call(call, window),
            PacketKind::KernelDispatch(kernel) if len <= descriptor.argument_capacity() => kernel,
            _ => return Err(Error::InvalidPacket),
        };
        let mut rules = Rules::new(descriptor.max_group_bytes);
        rules.max_workgroup_size = descriptor.max_workgroup_size.into();
        let dispatch = &Dispatch::new(kernel, self.served.into(), &rules)?;
        let index = kernel.kernel_object.0.wrapping_sub(1);
        if index >= descriptor.kernel_count.into() {
            return Err(Error::InvalidKernel);
        }
        let mut copy: [u64; MAX_ARGUMENT_BYTES / 8] = [0; _];
        let words: &mut [u32; MAX_ARGUMENT_BYTES / 4] = transmute_mut!(&mut copy);
        let words = words.get_mut(..len.div_ceil(4)).unwrap_or_default();
        self.endpoint.region.read(slot + request::ARGUMENTS, words);
        let argument_bytes = copy.as_bytes().get(..len).unwrap_or_default();
        self.executor.launch(index as usize, &Call { dispatch, argument_bytes, window }).map(|()| 0)
    }
}

/// Closes the region, which ends the client's waits.
impl<E> Drop for Server<'_, E> {
    fn drop(&mut self) {
        self.endpoint.region.release(layout::MAGIC_OFFSET, 0);
        self.endpoint.interrupt_peer();
    }
}

/// The session that the client asks for. One that an earlier start of the server was asked for is none.
#[inline]
fn wanted_session(endpoint: &Endpoint<'_>, epoch: u32) -> u32 {
    let is_current = endpoint.peer_word(control::EPOCH) == epoch;
    if is_current { endpoint.peer_word(control::SESSION) } else { 0 }
}

/// Fills in `descriptor`, writes the server's tables, and returns the new epoch.
fn publish<'e>(
    region: Region<'_>,
    offer: &Offer<'_>,
    describe: &dyn Fn(usize) -> Option<(&'e [u8], u32)>,
    descriptor: &mut Descriptor,
) -> Result<u32> {
    let mut entry = KernelEntry::new_zeroed();
    let mut largest: u32 = 0;
    while let Some((name, argument_bytes)) = describe(descriptor.kernel_count as usize) {
        layout::encode_name(name, &mut entry.name)?;
        (descriptor.kernel_count, largest) =
            (descriptor.kernel_count + 1, largest.max(argument_bytes));
    }
    if largest as usize > MAX_ARGUMENT_BYTES {
        return Err(Error::ArgumentsTooLarge);
    }
    layout::encode_name(offer.name, &mut descriptor.name)?;
    let available = size_of_val(region.words);
    descriptor.version = layout::VERSION;
    descriptor.region_bytes = u32::try_from(available).unwrap_or(!3);
    descriptor.slot_count = offer.slots;
    descriptor.request_bytes = request::ARGUMENTS as u32 + largest.next_multiple_of(64);
    descriptor.max_workgroup_size = offer.max_workgroup_size;
    descriptor.max_group_bytes = offer.max_group_bytes;
    descriptor.heartbeat_timeout_ms = offer.heartbeat_timeout_ms;
    descriptor.place_areas();
    descriptor.check(available)?;

    let [last, remembered] =
        [SERVER_OFFSET, CLIENT_OFFSET].map(|side| region.acquire(side + control::EPOCH));
    let epoch = layout::fresh_number(last, remembered);
    region.release(layout::MAGIC_OFFSET, 0);
    region.release(SERVER_OFFSET + control::EPOCH, epoch);
    region.write(SERVER_OFFSET + control::SESSION, &[0; 2]);
    // A client that reads any of the new tables then finds the new epoch.
    crate::atomic::fence(crate::atomic::Ordering::Release);
    for index in 0..descriptor.kernel_count {
        let (name, argument_bytes) = describe(index as usize).unwrap_or_default();
        layout::encode_name(name, &mut entry.name)?;
        entry.argument_bytes = argument_bytes;
        let words: &[u32; 16] = transmute_ref!(&entry);
        region.write(descriptor.kernel_at(index), words);
    }
    let words: &[u32; 30] = transmute_ref!(&*descriptor);
    region.write(layout::DESCRIPTOR_OFFSET, words);
    region.release(layout::MAGIC_OFFSET, layout::MAGIC);
    region.transport.notify();
    Ok(epoch)
}
