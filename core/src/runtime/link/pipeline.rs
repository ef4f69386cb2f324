//! A link's queues, and their dispatches that are with the server. It is all under one lock.
//!
//! The server runs requests in order, so a dispatch is sent without waiting for those before it,
//! whatever its barrier bit says. It is chained to them, so that it is skipped if one fails. Only
//! neighbours can be chained: a queue whose requests another queue's have followed waits for them.

use super::Attachment;
use crate::abi::{KernelDispatch, Packet, PacketKind, PacketType};
use crate::atomic::{AtomicU32, Ordering::*};
use crate::host::BitSet;
use crate::link::{Client, Completion, MAX_ARGUMENT_BYTES, Request};
use crate::log::Text;
use crate::runtime::os;
use crate::runtime::part::Uncounted;
use crate::runtime::queue::Entry;
use crate::runtime::services::ServiceKind;
use crate::runtime::storage::{Array, Size, Storage};
use crate::{Agent, Dispatch, Error, Launch, Processor, Result, SignalAccess, Signals, Step};
use core::ops::Range;
use core::ptr;

/// The most dispatches that are with a server, however many slots it has.
const MAX_IN_FLIGHT: u32 = 1024;

pub(super) struct Pipeline {
    client: Client<'static>,
    /// By their slots in the runtime's table.
    queues: Array<Option<LinkQueue>>,
    /// The queues that may get further once there is room, as a [`BitSet`].
    waiting: Array<AtomicU32>,
    /// By the count of requests before each. `None` is a request whose queue has given it up.
    in_flight: Array<Option<InFlight>>,
    /// The slot of the queue that sent the last request.
    last_sender: u32,
    clock: ServerClock,
    is_lost: bool,
}

struct LinkQueue {
    /// It stays until the queue is released, which removes this value.
    entry: Uncounted<Entry>,
    /// Runs the barriers, and discards packets after a fault.
    processor: Processor<'static>,
    in_flight: u32,
    /// Whether a barrier is watching its signals, so that more packets change nothing.
    is_blocked: bool,
}

/// `aqlite dump` reads the first three fields.
#[derive(Clone, Copy)]
#[repr(C)]
struct InFlight {
    packet: Packet,
    id: u64,
    /// The slot of its queue.
    index: u32,
    /// When it was sent, if it is timed.
    sent: Option<u64>,
}

/// Puts the server's times on the runtime's clock. The offset moves only as far as it must for a
/// dispatch to start after it was sent and after the last, and to end before it was collected.
#[derive(Default)]
struct ServerClock {
    offset: u64,
    last_end: u64,
}

impl ServerClock {
    fn host_times(&mut self, times: Range<u64>, sent: u64, now: u64) -> Range<u64> {
        let earliest = sent.max(self.last_end).min(now);
        let duration = times.end.saturating_sub(times.start).min(now - earliest);
        let start = times.start.wrapping_add(self.offset).clamp(earliest, now - duration);
        (self.offset, self.last_end) = (start.wrapping_sub(times.start), start + duration);
        start..self.last_end
    }
}

/// What the processor needs to know of a queue. It is given no dispatch.
struct Barriers<'a> {
    entry: &'a Entry,
    in_flight: u32,
}

impl Agent for Barriers<'_> {
    fn launch(&mut self, _dispatch: &Dispatch) -> Result<Launch> {
        Err(Error::InvalidPacket)
    }

    fn is_running(&mut self) -> bool {
        self.in_flight > 0
    }

    fn timestamp(&mut self) -> Option<u64> {
        self.entry.queue().is_profiling().then(os::now)
    }

    #[cfg(feature = "probe")]
    fn began(&mut self, id: u64, packet: &Packet) {
        self.entry.table.probe.trace_begin(self.entry.queue(), id, packet);
    }

    #[cfg(feature = "probe")]
    fn ended(&mut self, id: u64, failure: Option<Error>) {
        self.entry.table.probe.trace_end(self.entry.queue(), id, failure);
    }
}

impl Pipeline {
    pub fn size(client: &Client<'_>, queues: u32) -> Size {
        Size::array::<Option<LinkQueue>>(queues as usize)
            + Size::array::<AtomicU32>(BitSet::words_for(queues))
            + Size::array::<Option<InFlight>>(client.slots().min(MAX_IN_FLIGHT) as usize)
    }

    /// `client` has no request pending.
    pub fn new(storage: &mut Storage, client: Client<'static>, queues: u32) -> Result<Self> {
        Ok(Self {
            queues: storage.filled(queues as usize, |_| None)?,
            waiting: storage.zeroed(BitSet::words_for(queues))?,
            in_flight: storage.filled(client.slots().min(MAX_IN_FLIGHT) as usize, |_| None)?,
            client,
            last_sender: 0,
            clock: ServerClock::default(),
            is_lost: false,
        })
    }

    pub fn add_queue(&mut self, entry: Uncounted<Entry>, processor: Processor<'static>) {
        // From now on a producer that waits for room knows that it will be woken.
        entry.queue().wake_producers();
        let place = &mut self.queues[entry.index as usize];
        *place = Some(LinkQueue { entry, processor, in_flight: 0, is_blocked: false });
    }

    /// Tells the command that the new queue of `entry` is on this link.
    #[cfg(feature = "probe")]
    pub fn announce(&self, entry: &Entry, kernels: &[Option<crate::link::RemoteKernel>]) {
        const STRIDE: usize = size_of::<Option<InFlight>>();
        const { assert!(STRIDE == size_of::<InFlight>(), "the packet must come first") };
        let table = [self.in_flight.as_ptr().expose_provenance(), self.in_flight.len(), STRIDE];
        entry.table.probe.announce_link(entry.index, entry.queue(), &self.client, table, kernels);
    }

    pub fn remove_queue(&mut self, index: u32) {
        self.queues[index as usize] = None;
    }

    fn queue(&self, index: u32) -> Option<&LinkQueue> {
        self.queues.get(index as usize)?.as_ref()
    }

    /// Whether none of the queue's dispatches is with the server.
    pub fn is_drained(&self, index: u32) -> bool {
        self.queue(index).is_none_or(|queue| queue.in_flight == 0)
    }

    pub fn has_no_queue(&self) -> bool {
        self.queues.iter().all(Option::is_none)
    }

    pub fn is_blocked(&self, index: u32) -> bool {
        self.queue(index).is_some_and(|queue| queue.is_blocked)
    }

    /// The number of the request whose completion comes next, if one is to come.
    pub fn awaited(&self) -> Option<u32> {
        (self.client.pending() > 0 && !self.is_lost).then(|| self.client.collected.wrapping_add(1))
    }

    /// Takes a queue's packets for as long as it can. Returns whether there were any.
    pub fn forward(&mut self, link: &Attachment, index: u32) -> bool {
        let Some(mut queue) = self.queues.get_mut(index as usize).and_then(Option::take) else {
            return false;
        };
        let first = queue.processor.consumer().next_id();
        let (mut step, mut is_polled) = (Step::Completed, false);
        let was_blocked = core::mem::take(&mut queue.is_blocked);
        while let Some(packet) = queue.processor.consumer().peek() {
            let is_watching = step == Step::Blocked;
            step = self.step(link, &mut queue, &packet);
            let entry = &*queue.entry;
            match step {
                Step::Faulted(cause) => {
                    fault(link, entry, queue.processor.consumer().next_id(), &packet, cause)
                }
                Step::Blocked if !is_watching => {
                    let signals = &entry.table.signals;
                    let awaited = queue.processor.blocked_on().filter_map(|it| signals.find(it));
                    is_polled = !entry.watch(ServiceKind::Links, awaited);
                    // Pairs with a writer's fence: it sees the watch, or the next step its value.
                    signals.hub().platform().fence_all_threads();
                }
                _ if !step.advanced() => break,
                _ => {}
            }
        }
        queue.is_blocked = step == Step::Blocked;
        if queue.is_blocked || was_blocked {
            link.links.set_polled(index, queue.is_blocked && is_polled);
        }
        queue.entry.queue().wake_producers();
        self.queues[index as usize].insert(queue).processor.consumer().next_id() != first
    }

    /// Sends, runs or discards `packet`, which is the queue's next.
    fn step(&mut self, link: &Attachment, queue: &mut LinkQueue, packet: &Packet) -> Step {
        let (entry, in_flight) = (&*queue.entry, queue.in_flight);
        let (signals, barriers) = (&**entry.table.signals, &mut Barriers { entry, in_flight });
        let is_dispatch = matches!(
            packet.header().packet_type(),
            Some(PacketType::KernelDispatch | PacketType::AgentDispatch)
        );
        match entry.queue().has_faulted() {
            // A packet's failure says that all before it have ended.
            true if in_flight > 0 => Step::Busy,
            true => queue.processor.serve(entry.queue(), signals, barriers),
            false if is_dispatch => match self.send(link, queue, packet) {
                Ok(()) => Step::Launched,
                Err(Error::WouldBlock) => Step::Busy,
                Err(cause) => Step::Faulted(cause),
            },
            false => queue.processor.poll(signals, barriers),
        }
    }

    /// Fails with [`Error::WouldBlock`] if the dispatch must wait for a completion.
    fn send(&mut self, link: &Attachment, queue: &mut LinkQueue, packet: &Packet) -> Result<()> {
        let (entry, is_chained) = (&*queue.entry, queue.in_flight > 0);
        let (header, signal) = (packet.header(), packet.completion_signal());
        header.acquire().and(header.release()).ok_or(Error::InvalidPacket)?;
        if !signal.is_none() && !entry.table.signals.exists(signal) {
            return Err(Error::InvalidSignal);
        } else if self.is_lost {
            return Err(Error::PeerLost);
        } else if is_chained && self.last_sender != entry.index {
            return Err(Error::WouldBlock);
        } else if self.client.pending() as usize == self.in_flight.len() {
            BitSet(&self.waiting).insert(entry.index);
            return Err(Error::WouldBlock);
        }
        let mut buffer: [u8; MAX_ARGUMENT_BYTES] = [0; _];
        let mut request = match packet.kind() {
            PacketKind::AgentDispatch(call) => Request::call(call.function, call.arguments),
            PacketKind::KernelDispatch(dispatch) => {
                let is_early = is_chained && header.barrier();
                Request::from_packet(dispatch, arguments(link, dispatch, is_early, &mut buffer)?)
            }
            _ => return Err(Error::InvalidPacket),
        };
        let is_timed = entry.queue().is_profiling();
        #[cfg(feature = "probe")]
        let is_timed = is_timed || entry.table.probe.tracer().is_some();
        request = if is_timed { request.timed() } else { request };
        request = if is_chained { request.chained() } else { request };

        let (id, sent) = (queue.processor.consumer().next_id(), is_timed.then(os::now));
        let place = self.place(self.client.pending());
        self.client.try_submit(&[request])?;
        #[cfg(feature = "probe")]
        if let Some((tracer, sent)) = entry.table.probe.tracer().zip(sent) {
            tracer.begin(entry.queue().id(), id, packet, sent, true);
        }
        self.in_flight[place] = Some(InFlight { packet: *packet, id, index: entry.index, sent });
        (queue.in_flight, self.last_sender) = (queue.in_flight + 1, entry.index);
        queue.processor.take();
        Ok(())
    }

    /// Where the pending request is that has `older` pending before it.
    fn place(&self, older: u32) -> usize {
        self.client.collected.wrapping_add(older) as usize & (self.in_flight.len() - 1)
    }

    /// Ends the dispatches that have completed, and returns whether there were any.
    pub fn collect(&mut self, link: &Attachment) -> bool {
        let pending = self.client.pending();
        while let place = self.place(0)
            && !self.is_lost
            && let Some(Completion { result, times }) = self.client.poll()
        {
            match self.in_flight[place].take() {
                Some(dispatch) => self.end(link, &dispatch, result, times),
                // Release: pairs with the pool's reuse of quarantined pages.
                None => _ = link.pool.abandoned.fetch_sub(1, Release),
            }
        }
        let has_collected = self.client.pending() != pending;
        self.resume_waiting(link);
        has_collected
    }

    /// Has the server skip those of the queue's dispatches that it has not begun.
    pub fn cancel(&mut self, index: u32) {
        for older in 0..self.client.pending() {
            if self.in_flight[self.place(older)].is_some_and(|it| it.index == index) {
                self.client.cancel(older);
            }
        }
    }

    /// Fails every dispatch that is with the server, and every later one.
    pub fn lose_server(&mut self, link: &Attachment) {
        self.is_lost = true;
        self.give_up(link, Error::PeerLost, |_| true);
        self.resume_waiting(link);
    }

    /// Fails the dispatches of the queues that are `meant`, although the server may yet run them.
    pub fn give_up(&mut self, link: &Attachment, cause: Error, is_meant: impl Fn(u32) -> bool) {
        for older in 0..self.client.pending() {
            let place = self.place(older);
            if let Some(dispatch) = self.in_flight[place].take_if(|it| is_meant(it.index)) {
                // Relaxed: the failure of its signal, or the close, comes before any free.
                link.pool.abandoned.fetch_add(u32::from(!self.is_lost), Relaxed);
                self.end(link, &dispatch, Err(cause), 0..0);
            }
        }
    }

    /// Gives the waiting queues their turns, starting after the one that sent last.
    fn resume_waiting(&mut self, link: &Attachment) {
        let mut from = self.last_sender + 1;
        while let waiting = BitSet(&self.waiting)
            && (self.is_lost || (self.client.pending() as usize) < self.in_flight.len())
            && let Some(index) = waiting.next(from).or_else(|| waiting.next(0))
        {
            waiting.remove(index);
            self.forward(link, index);
            from = index + 1;
        }
    }

    fn end(
        &mut self,
        link: &Attachment,
        dispatch: &InFlight,
        result: Result<u64>,
        times: Range<u64>,
    ) {
        let InFlight { packet, id, index, sent } = *dispatch;
        let Some(queue) = &mut self.queues[index as usize] else { return };
        let (entry, signals) = (&*queue.entry, &**queue.entry.table.signals);
        queue.in_flight -= 1;
        if queue.in_flight == 0 {
            BitSet(&self.waiting).insert(index);
        }
        let failure = result.err().and_then(|cause| {
            fault(link, entry, id, &packet, cause);
            entry.queue().fault()
        });
        let times = sent.map(|sent| self.clock.host_times(times, sent, os::now()));
        #[cfg(feature = "probe")]
        if let Some((tracer, times)) = entry.table.probe.tracer().zip(times.clone()) {
            tracer.end_timed(entry.queue().id(), id, failure, times);
        }
        if let Some(cause) = failure {
            return entry.queue().discard(&packet, cause, signals);
        }
        if let (PacketKind::AgentDispatch(call), Ok(result)) = (packet.kind(), result)
            && call.return_address != 0
        {
            let place: *mut u64 = ptr::with_exposed_provenance_mut(call.return_address as usize);
            // SAFETY: a submitter keeps eight bytes at the return address until the packet has ended.
            unsafe { place.write_unaligned(result) };
        }
        let times = times.filter(|_| entry.queue().is_profiling());
        signals.complete(packet.completion_signal(), times);
    }
}

/// Copies a dispatch's arguments into `buffer`. If the dispatch `is_early`, the kernels before it may
/// still write arguments that are in the window, so those must wait.
fn arguments<'a>(
    link: &Attachment,
    dispatch: &KernelDispatch,
    is_early: bool,
    buffer: &'a mut [u8; MAX_ARGUMENT_BYTES],
) -> Result<&'a [u8]> {
    let kernel = link.kernel(dispatch.kernel_object).ok_or(Error::InvalidKernel)?;
    let (bytes, address) =
        (&mut buffer[..kernel.argument_bytes as usize], dispatch.kernarg_address);
    if bytes.is_empty() {
        return Ok(bytes);
    } else if link.pool.window().read(address, bytes).is_ok() {
        return if is_early { Err(Error::WouldBlock) } else { Ok(bytes) };
    } else if address == 0 {
        return Err(Error::InvalidPacket);
    }
    let source: *const u8 = ptr::with_exposed_provenance(address as usize);
    // SAFETY: a submitter gives as many bytes of arguments as the kernel takes.
    unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
    Ok(bytes)
}

/// Faults the queue, and logs its first fault with the kernel's name.
#[cold]
fn fault(link: &Attachment, entry: &Entry, id: u64, packet: &Packet, cause: Error) {
    let name = match packet.kind() {
        PacketKind::KernelDispatch(dispatch) => link.kernel(dispatch.kernel_object),
        _ => None,
    };
    let name = name.map(|kernel| Text(kernel.name()));
    entry.queue().report_fault(cause, Some(id), name.as_ref().map(|name| name as _));
    entry.queue().raise(cause);
}
