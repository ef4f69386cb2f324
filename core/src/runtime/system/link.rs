//! A link's server as an agent. The runtime does its queues, barriers and signals, and sends it one
//! dispatch at a time.

use super::{Agent, AgentInfo, DeviceType, Name, Progress, Simulator, System, Turn};
use crate::abi::KernelObject;
use crate::link::{Client, RemoteKernel, Request, Window};
use crate::runtime::memory::{Memory, PAGE};
use crate::runtime::os::PLATFORM;
use crate::runtime::part::{Group, Part, Shared};
use crate::runtime::storage::{Array, Size, Storage};
use crate::sync::Mutex;
use crate::{Error, Result, Wait};
use core::ptr::{self, NonNull};

/// How long a worker waits for the server before it sees to other queues.
const TURN: Wait = Wait::nanoseconds(2_000_000);

/// The `'static` borrows are of `_owner`, which is dropped last.
struct Remote<O> {
    session: Mutex<Session>,
    /// A private copy, so that the server cannot change how much of a kernarg block is read.
    kernels: Array<Option<RemoteKernel>>,
    window: Window<'static>,
    /// The window's first whole page, and whether each is taken. The server can write the pages, so
    /// nothing about them is kept inside.
    first_page: u64,
    pages: Mutex<Array<bool>>,
    _owner: Shared<O>,
}

struct Session {
    client: Client<'static>,
    /// The queue id and packet id of the dispatch that is with the server, unless it has been stopped.
    sent: Option<(u64, u64)>,
}

impl System {
    /// Adds the server of a link as an agent. `attach` makes the client, which may borrow its region
    /// and its transport from `owner`. The memory must be coherent.
    ///
    /// The agent's pools are the link's window, and [`System::find_kernel`] gives its kernels.
    /// Arguments are copied, so they may be anywhere. Once the server has gone, each dispatch faults
    /// its queue with [`Error::PeerLost`].
    pub fn add_link<O: Send + Sync + 'static>(
        &self,
        owner: O,
        attach: impl FnOnce(&O) -> Result<Client<'_>>,
    ) -> Result<&Agent> {
        let memory = self.runtime().config().memory;
        let storage = &mut Storage::new(memory, Group::SIZE + Part::<O>::SIZE)?;
        let owner = Group::new(storage)?.add(storage, owner)?;
        // SAFETY: the owner does not move, and outlives the client here and in `Remote`. `attach`
        // works for any lifetime, so it has kept the borrow nowhere else.
        let client = attach(unsafe { &*ptr::from_ref::<O>(&owner) })?;

        let (window, count) = (client.window(), client.kernel_count() as usize);
        let first_page = window.address().next_multiple_of(PAGE as u64);
        let pages = window.size().saturating_sub((first_page - window.address()) as usize) / PAGE;
        let size = Size::array::<Option<RemoteKernel>>(count) + Size::array::<bool>(pages);
        let storage = &mut Storage::new(memory, size)?;
        let kernels =
            storage.filled(count, |at| client.kernel_of(KernelObject(at as u64 + 1)).ok())?;
        let name = Name::truncated(client.name());
        let info = AgentInfo {
            name,
            product: name,
            vendor: Name::truncated(b"aqlite"),
            isa: Name::truncated(b"aqlite-link"),
            device_type: DeviceType::Dsp,
            compute_units: 1,
            wavefront_size: 1,
            max_workgroup_size: client.rules().max_workgroup_size as u32,
            ..AgentInfo::default()
        };
        let taken = Mutex::new(storage.filled(pages, |_| false)?);
        let session = Mutex::new(Session { client, sent: None });
        let remote = Remote { session, kernels, window, first_page, pages: taken, _owner: owner };
        self.add_simulator_with_memory(&info, remote, pages * PAGE)
    }
}

impl<O: Send + Sync + 'static> Simulator for Remote<O> {
    fn run(&self, turn: &Turn<'_>) -> Result<Progress> {
        let (packet, id) = (turn.packet(), (turn.queue_id(), turn.packet_id()));
        let Session { client, sent } = &mut *self.session.lock(PLATFORM);
        if sent.is_some_and(|other| other != id) {
            return Ok(Progress::Again);
        }
        // A request that is pending for no dispatch was a stopped one's, and is waited out first.
        if client.pending() == 0 {
            let index = usize::try_from(packet.kernel_object.0.wrapping_sub(1)).ok();
            let kernel = index.and_then(|index| *self.kernels.get(index)?);
            let len = kernel.ok_or(Error::InvalidKernel)?.argument_bytes as usize;
            let arguments: &[u8] = match packet.kernarg_address as usize {
                _ if len == 0 => &[],
                0 => return Err(Error::InvalidPacket),
                // SAFETY: a submitter gives as many bytes of arguments as the kernel takes.
                address => unsafe {
                    &*ptr::slice_from_raw_parts(ptr::with_exposed_provenance(address), len)
                },
            };
            client.try_submit(&[Request::from_packet(packet, arguments)])?;
            *sent = Some(id);
        }
        match client.wait(TURN) {
            Ok(completion) if sent.take().is_some() => completion.result.map(|_| Progress::Done),
            Ok(_) | Err(Error::Timeout) => Ok(Progress::Again),
            Err(cause) => Err(cause),
        }
    }

    fn end(&self, queue_id: u64, packet_id: u64) {
        self.session.lock(PLATFORM).sent.take_if(|sent| *sent == (queue_id, packet_id));
    }

    fn find_kernel(&self, name: &[u8]) -> Option<(KernelObject, u32)> {
        let kernel = self.kernels.iter().flatten().find(|kernel| kernel.name() == name)?;
        Some((kernel.object, kernel.argument_bytes))
    }
}

// SAFETY: each page of the window has one taker at a time, and is zeroed for it.
unsafe impl<O: Send + Sync> Memory for Remote<O> {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        let (count, mut run): (usize, usize) = (len.div_ceil(PAGE).max(1), 0);
        let mut pages = self.pages.lock(PLATFORM);
        let last = pages.iter().position(|&is_taken| {
            run = if is_taken { 0 } else { run + 1 };
            run == count
        })?;
        let first = last + 1 - count;
        let base = self.window.pointer(self.first_page + (first * PAGE) as u64, len).ok()?;
        pages[first..=last].fill(true);
        // SAFETY: the bytes are in the window, and have just become this caller's.
        unsafe { base.write_bytes(0, len) };
        Some(base)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        let first = (base.addr().get() - self.first_page as usize) / PAGE;
        self.pages.lock(PLATFORM)[first..][..len.div_ceil(PAGE).max(1)].fill(false);
    }
}
