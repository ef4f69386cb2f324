//! The link's server, in a library built with the feature `link`.

use crate::prelude::*;
use aqlite_core::abi::AgentDispatch;
use aqlite_core::atomic::AtomicU32;
use aqlite_core::link::{Call, Executor, Heartbeat, Offer, Server, Transport, Window};
use aqlite_core::{Deadline, Error, Wait};
use core::ptr::from_ref;

c_growing! {
    /// One side's region, and what it needs from its machine. Only `now` is required: without the other
    /// functions the memory is coherent, and waits spin.
    struct aqlite_link_transport_t {
        /// The bytes at `region`.
        region_bytes: u32,
        /// The shared memory, aligned to 128 bytes.
        region: *mut c_void,
        /// Nanoseconds on a clock that never goes back.
        now: Option<extern "C" fn() -> u64>,
        /// Interrupts the peer, which has said that it may be asleep.
        notify: Option<unsafe extern "C" fn(data: *mut c_void)>,
        /// Sleeps until `deadline` or the peer's notification. It may return early, and must return at
        /// once for a notification that came since the last call. False says that the peer has gone.
        wait: Option<unsafe extern "C" fn(deadline: u64, data: *mut c_void) -> bool>,
        /// Writes the cache lines that hold these bytes back to memory, and waits until that is done.
        clean: Option<unsafe extern "C" fn(start: *const c_void, size: usize)>,
        /// Drops the cache lines that hold these bytes.
        invalidate: Option<unsafe extern "C" fn(start: *const c_void, size: usize)>,
        /// For `notify` and `wait`.
        data: *mut c_void,
    }
}

// SAFETY: the functions serve any thread, the region is used through atomics, and `data` never is.
unsafe impl Sync for aqlite_link_transport_t {}
// SAFETY: nothing in it belongs to one thread.
unsafe impl Send for aqlite_link_transport_t {}

impl aqlite_link_transport_t {
    /// # Safety
    /// The region is null, or stays mapped for as long as the result is used.
    pub unsafe fn words<'a>(&self) -> Result<&'a [AtomicU32], Failure> {
        let is_placed = !self.region.is_null() && self.region.addr().is_multiple_of(128);
        let is_whole = is_placed && self.now.is_some();
        ensure(is_whole, c"transport: needs now, and a region aligned to 128")?;
        // SAFETY: the region is aligned and has this size, and any bytes are valid atomics.
        Ok(unsafe {
            core::slice::from_raw_parts(self.region.cast(), self.region_bytes as usize / 4)
        })
    }
}

impl Transport for aqlite_link_transport_t {
    fn now(&self) -> u64 {
        self.now.map_or(0, |now| now())
    }

    fn notify(&self) {
        // SAFETY: the caller gave this function for this data.
        self.notify.inspect(|notify| unsafe { notify(self.data) });
    }

    fn wait(&self, deadline: Deadline) -> Result<(), Error> {
        // SAFETY: the caller gave this function for this data.
        let is_there = self.wait.is_none_or(|wait| unsafe { wait(deadline.0, self.data) });
        if is_there { Ok(()) } else { Err(Error::PeerLost) }
    }

    fn clean(&self, words: &[AtomicU32]) {
        // SAFETY: the bytes are in the caller's region.
        self.clean.inspect(|clean| unsafe { clean(words.as_ptr().cast(), size_of_val(words)) });
    }

    fn invalidate(&self, words: &[AtomicU32]) {
        // SAFETY: the bytes are in the caller's region.
        self.invalidate.inspect(|hook| unsafe { hook(words.as_ptr().cast(), size_of_val(words)) });
    }
}

/// A kernel that a server offers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_link_kernel_t {
    /// At most 60 bytes.
    pub name: In<c_char>,
    /// At most 256. A dispatch that brings fewer is an invalid packet.
    pub argument_bytes: usize,
    /// Runs a whole dispatch, whose shape has been checked. `arguments` is a private copy. The
    /// addresses in it are the client's: pass them, with `window`, to `aqlite_link_read` and
    /// `aqlite_link_write`. Anything but success fails the dispatch.
    pub run: Option<
        unsafe extern "C" fn(
            packet: *const hsa_kernel_dispatch_packet_t,
            arguments: *const c_void,
            window: *const c_void,
            data: *mut c_void,
        ) -> CStatus,
    >,
}

c_growing! {
    /// What a server offers. A number that is 0 takes its default.
    struct aqlite_link_offer_t {
        /// Requests that may be pending, a power of two. Default: 64.
        slots: u32,
        /// Default: 1,024.
        max_workgroup_size: u32,
        /// The most group memory that a dispatch may ask for. The kernels supply it.
        max_group_bytes: u32,
        /// The milliseconds without `aqlite_link_server_beat` after which a client takes the server for
        /// dead. Default: never.
        heartbeat_timeout_ms: u32,
        /// The length of `kernels`.
        kernel_count: u32,
        /// They must stay as they are while the server is used.
        kernels: In<aqlite_link_kernel_t>,
        /// The agent's name, at most 60 bytes.
        name: In<c_char>,
        /// Runs an agent dispatch, and may set its result. May be null.
        call: Option<
            unsafe extern "C" fn(
                packet: *const hsa_agent_dispatch_packet_t,
                result: *mut u64,
                window: *const c_void,
                data: *mut c_void,
            ) -> CStatus,
        >,
        /// For `call` and the kernels.
        data: *mut c_void,
    }
}

impl aqlite_link_offer_t {
    pub fn checked(&self) -> Result<Offer<'_>, Failure> {
        let lacking = invalid(c"offer: needs a name, and its kernels");
        let mut offer = Offer::new("");
        offer.name = self.name.text().or(Err(lacking))?;
        let is_whole = |it: &aqlite_link_kernel_t| !it.name.is_null() && it.run.is_some();
        let are_whole = self.kernels().ok_or(lacking)?.iter().all(is_whole);
        ensure(are_whole, c"offer: a kernel needs a name and a function")?;
        set_unless_zero(&mut offer.slots, self.slots);
        set_unless_zero(&mut offer.max_workgroup_size, self.max_workgroup_size);
        offer.max_group_bytes = self.max_group_bytes;
        offer.heartbeat_timeout_ms = self.heartbeat_timeout_ms;
        Ok(offer)
    }

    fn kernels(&self) -> Option<&[aqlite_link_kernel_t]> {
        self.kernels.slice(self.kernel_count as usize).ok()
    }
}

fn as_cause(code: Code) -> Error {
    code.fault_among(&[Error::MemoryFault, Error::InvalidPacket])
}

impl Executor for aqlite_link_offer_t {
    fn describe(&self, index: usize) -> Option<(&[u8], u32)> {
        let kernel = self.kernels()?.get(index)?;
        Some((kernel.name.text().ok()?, kernel.argument_bytes.try_into().unwrap_or(u32::MAX)))
    }

    fn launch(&mut self, index: usize, call: &Call<'_>) -> Result<(), Error> {
        let kernel = self.kernels().and_then(|kernels| kernels.get(index));
        let kernel = kernel.filter(|kernel| kernel.argument_bytes <= call.argument_bytes.len());
        let run = kernel.and_then(|kernel| kernel.run).ok_or(Error::InvalidPacket)?;
        let (packet, arguments) = (from_ref(call.dispatch.packet()), call.argument_bytes.as_ptr());
        // SAFETY: the caller's function takes these arguments.
        unsafe { run(packet.cast(), arguments.cast(), from_ref(call.window).cast(), self.data) }
            .map_err(as_cause)
    }

    fn call(&mut self, packet: &AgentDispatch, window: &Window<'_>) -> Result<u64, Error> {
        let (call, mut result): (_, u64) = (self.call.ok_or(Error::InvalidPacket)?, 0);
        // SAFETY: the caller's function takes these arguments.
        unsafe { call(from_ref(packet).cast(), &mut result, from_ref(window).cast(), self.data) }
            .map_err(as_cause)?;
        Ok(result)
    }
}

c_storage! {
    #[room(words = 64)]
    type aqlite_link_server_t = Serving;
}

/// Its fields borrow `transport`, and the region. An interrupt reads `heartbeat` while `server` is
/// borrowed, so no reference is made to the whole.
pub struct Serving {
    transport: aqlite_link_transport_t,
    heartbeat: Heartbeat<'static>,
    server: Server<'static, aqlite_link_offer_t>,
}

/// Lays the transport's region out, whatever it holds, and opens it to clients. It keeps copies of
/// both structures, and needs no `hsa_init` or `aqlite_platform_init`. `server` must not move.
#[export(locks, unguarded)]
unsafe fn aqlite_link_server_init(
    server: Out<aqlite_link_server_t>,
    transport: In<aqlite_link_transport_t>,
    offer: In<aqlite_link_offer_t>,
) -> hsa_status_t {
    let (serving, offer) = (server.pointer()?.as_ptr(), offer.read()?);
    // SAFETY: the storage, the region and the kernels are the server's for as long as it is used,
    // which is what the fields' erased lifetimes stand for.
    unsafe {
        (&raw mut (*serving).transport).write(transport.read()?);
        let transport = &(*serving).transport;
        let made = Server::new(transport.words()?, transport, &offer.checked()?, offer)?;
        (&raw mut (*serving).heartbeat).write(made.heartbeat());
        (&raw mut (*serving).server).write(made);
    }
    Ok(())
}

/// Runs one request, or takes a new client. With nothing to do it sleeps for up to `timeout`
/// nanoseconds, and ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`. Call it in a loop, on one core at a
/// time.
#[export(waits, unguarded)]
unsafe fn aqlite_link_server_step(server: Out<aqlite_link_server_t>, timeout: u64) -> hsa_status_t {
    let wait = if timeout == u64::MAX { Wait::FOREVER } else { Wait::nanoseconds(timeout) };
    // SAFETY: the call takes only an initialised server, and has this field alone.
    Ok(unsafe { &mut (*server.pointer()?.as_ptr()).server }.serve(wait)?)
}

/// Shows the client that the server lives. Call it from a timer interrupt, several times in each
/// `heartbeat_timeout_ms`.
#[export(anywhere, unguarded)]
unsafe fn aqlite_link_server_beat(server: Out<aqlite_link_server_t>) -> hsa_status_t {
    // SAFETY: the call takes only an initialised server, whose heartbeat never changes.
    unsafe { &(*server.pointer()?.as_ptr()).heartbeat }.beat();
    Ok(())
}

/// For a kernel: copies `size` bytes out of the window, from the client's `address`. A range
/// outside the window is `HSA_STATUS_ERROR_MEMORY_FAULT`.
#[export(anywhere, nested, unguarded)]
unsafe fn aqlite_link_read(
    window: *const c_void,
    address: u64,
    to: *mut c_void,
    size: usize,
) -> hsa_status_t {
    valid(!window.is_null() && !to.is_null() && size <= isize::MAX as usize)?;
    // SAFETY: it is the window of the kernel that is running, and `to` has room for `size` bytes.
    unsafe {
        Ok((*window.cast::<Window<'_>>())
            .read(address, core::slice::from_raw_parts_mut(to.cast(), size))?)
    }
}

/// The same, into the window.
#[export(anywhere, nested, unguarded)]
unsafe fn aqlite_link_write(
    window: *const c_void,
    address: u64,
    from: *const c_void,
    size: usize,
) -> hsa_status_t {
    valid(!window.is_null() && !from.is_null() && size <= isize::MAX as usize)?;
    // SAFETY: it is the window of the kernel that is running, and `from` has `size` bytes.
    unsafe {
        Ok((*window.cast::<Window<'_>>())
            .write(address, core::slice::from_raw_parts(from.cast(), size))?)
    }
}
