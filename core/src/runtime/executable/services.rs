//! The host's side of device `printf`, host function calls and device `malloc`.

use super::region::{Region, local_pool};
use super::{HiddenArguments, Kernel, Stream, memory_of};
use crate::code_object::hostcall::{Buffer, Chunk, Lane, Printer, Service};
use crate::code_object::printf;
use crate::runtime::memory::GrowableArray;
use crate::runtime::os::{self, Console};
use crate::runtime::system::{Agent, System};
use crate::runtime::{Condition, HandlerId, Order, Signal};
use crate::{Error, Result};
use core::ptr::{self, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The device library's heap asks for slabs of this size, and finds their headers by rounding down.
const SLAB_SIZE: usize = 2 << 20;
/// Marks the allocations that kernels may free.
const DEVICE_OWNED: usize = usize::from_le_bytes(*b"hostcall".first_chunk().unwrap());

/// The capacities of [`Services`], and where its text goes.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct ServiceOptions {
    /// Bytes of printf records between two flushes; the device drops the rest. Default: 1 MiB.
    pub printf_bytes: usize,
    /// Whether to serve hostcalls. Their buffer takes 4 KiB for each wave that the agent can hold.
    /// Default: yes.
    pub hostcalls: bool,
    /// Bytes for all unfinished hostcall printfs, touched only as needed. Default: 64 MiB.
    pub pending_bytes: usize,
    /// Bytes of format and arguments in one hostcall printf. Default: 1 MiB.
    pub message_bytes: usize,
    /// Gets the text in pieces, and an empty one at the end of each batch. Default: the C
    /// library's `stdout` and `stderr`. A panic in it aborts the process during a hostcall, and
    /// leaves the buffer as it was during a flush.
    pub output: &'static (dyn Fn(Stream, &[u8]) + Sync),
}

impl Default for ServiceOptions {
    fn default() -> Self {
        Self {
            printf_bytes: 1 << 20,
            hostcalls: true,
            pending_bytes: 64 << 20,
            message_bytes: 1 << 20,
            output: &|stream, text| {
                let is_output = stream == Stream::Stdout;
                os::get().print(if is_output { Console::Output } else { Console::Error }, text)
            },
        }
    }
}

/// A printf buffer and a hostcall buffer for one agent's kernels.
///
/// Hostcalls are answered on the runtime's handler thread, so a handler that blocks stalls the
/// waves that wait. Dropping this frees both buffers; no dispatch may still use them.
pub struct Services<'s> {
    printf: Region<'s>,
    hostcalls: Option<Hostcalls<'s>>,
    output: &'static (dyn Fn(Stream, &[u8]) + Sync),
}

impl<'s> Services<'s> {
    /// Sets up both buffers.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for hostcalls from a GPU that has no atomics to host memory;
    /// [`Error::OutOfMemory`], or a full table of signals or handlers.
    ///
    /// # Safety
    /// The result is dropped, not forgotten, before `system`, and not from its own `output` or a
    /// host function that it calls. The kernels that get the hostcall buffer are trusted:
    /// they can have the host call any address.
    pub unsafe fn new(
        system: &'s System,
        agent: &'s Agent,
        options: &ServiceOptions,
    ) -> Result<Self> {
        let mut services = Self {
            printf: Region::coherent(system, options.printf_bytes.saturating_add(8))?,
            hostcalls: options
                .hostcalls
                .then(|| Hostcalls::start(system, agent, options))
                .transpose()?,
            output: options.output,
        };
        printf::reset(services.printf_buffer())?;
        Ok(services)
    }

    /// Hidden arguments that name both buffers.
    pub fn hidden_arguments(&self) -> HiddenArguments {
        HiddenArguments {
            printf_buffer: self.printf.address as u64,
            hostcall_buffer: self.hostcalls.as_ref().map_or(0, |it| it.buffer.address as u64),
            ..HiddenArguments::default()
        }
    }

    /// Prints and empties the printf buffer, and returns the number of calls that were in it.
    ///
    /// Call it when the dispatches that used the buffer have completed, with a system-scope
    /// release. They must all be of the same code object as `kernel`.
    ///
    /// # Errors
    /// A malformed record, or else the first hostcall since the last flush that was malformed,
    /// unknown ([`Error::Unsupported`]) or dropped for lack of room ([`Error::OutOfMemory`]).
    pub fn flush(&mut self, kernel: &Kernel<'_>) -> Result<usize> {
        let output = self.output;
        let printed =
            kernel.decode_printf(self.printf_buffer(), &mut |stream, text| output(stream, text));
        output(Stream::Stdout, &[]);
        printf::reset(self.printf_buffer())?;
        let count = printed?;
        let code = self.hostcalls.as_ref().map_or(0, |it| it.first_error[0].swap(0, Relaxed));
        Error::from_code(code).map_or(Ok(count), Err)
    }

    fn printf_buffer(&mut self) -> &mut [u8] {
        let Region { address, size, .. } = self.printf;
        // SAFETY: the region is ours and in host memory, and no dispatch is using it.
        unsafe { core::slice::from_raw_parts_mut(with_exposed_provenance_mut(address), size) }
    }
}

/// Owns all that the [`Server`] borrows.
struct Hostcalls<'s> {
    handler: HandlerId,
    buffer: Region<'s>,
    /// One [`Error::code`], in a place that does not move.
    first_error: GrowableArray<AtomicU8>,
    _server: GrowableArray<Server<'s>>,
    _chunks: GrowableArray<Chunk>,
    _scratch: GrowableArray<u64>,
}

/// The state of the doorbell's handler.
struct Server<'s> {
    system: &'s System,
    agent: &'s Agent,
    doorbell: Signal,
    buffer: Buffer<'s>,
    printer: Printer<'s>,
    first_error: &'s AtomicU8,
    output: &'static (dyn Fn(Stream, &[u8]) + Sync),
}

impl<'s> Hostcalls<'s> {
    fn start(system: &'s System, agent: &'s Agent, options: &ServiceOptions) -> Result<Self> {
        let info = agent.info();
        if agent.is_device() && !info.host_link.atomics {
            return Err(Error::Unsupported);
        }
        let waves = info.compute_units as usize * info.gpu.waves_per_unit as usize;
        let words = Buffer::words(waves.max(2));
        let region = Region::coherent(system, words.saturating_mul(8))?;
        let memory = memory_of(system);
        let mut chunks = GrowableArray::sparse(memory, options.pending_bytes / size_of::<Chunk>())?;
        let mut scratch = GrowableArray::sparse(memory, options.message_bytes / 8)?;
        let first_error: GrowableArray<AtomicU8> = GrowableArray::zeroed(memory, 1)?;
        let doorbell = system.runtime().signal(0)?;

        let mut server = GrowableArray::new(memory);
        // SAFETY: these borrow mappings, which stay in place while their owners move, and which
        // outlive the handler. The region is host memory of `words` aligned words.
        server.push(unsafe {
            Server {
                system,
                agent,
                doorbell: doorbell.clone(),
                buffer: Buffer::new(core::slice::from_raw_parts(
                    with_exposed_provenance_mut(region.address),
                    words,
                ))?,
                printer: Printer::new(
                    &mut *ptr::from_mut(&mut *chunks),
                    &mut *ptr::from_mut(&mut *scratch),
                ),
                first_error: &*first_error.as_ptr(),
                output: options.output,
            }
        })?;
        server[0].buffer.reset(region.address as u64, doorbell.handle());
        let address = server.as_mut_ptr().expose_provenance();
        let handler =
            system.runtime().add_handler(&doorbell, Condition::NotEqual, 0, move |value| {
                // SAFETY: only this handler uses the server, and `drop` removes the handler first.
                let server = unsafe { &mut *with_exposed_provenance_mut::<Server<'_>>(address) };
                value.map(|_| server.serve()).is_ok()
            })?;
        Ok(Self {
            handler,
            buffer: region,
            first_error,
            _server: server,
            _chunks: chunks,
            _scratch: scratch,
        })
    }
}

impl Drop for Hostcalls<'_> {
    fn drop(&mut self) {
        // It has gone already if the runtime failed its signal.
        _ = self.buffer.system.runtime().remove_handler(self.handler);
    }
}

impl Server<'_> {
    fn serve(&mut self) {
        // Acquire: pairs with a wave's ring, which follows its push. A later ring calls again.
        self.doorbell.swap(0, Order::Acquire);
        let (buffer, first_error) = (self.buffer, self.first_error);
        // Relaxed: the wave's answer and then its completion come between this and a flush.
        let note =
            |error: Error| _ = first_error.compare_exchange(0, error.code(), Relaxed, Relaxed);
        let served =
            buffer.serve(&mut |service, lane| self.answer(service, lane).unwrap_or_else(note));
        served.map(drop).unwrap_or_else(note);
    }

    fn answer(&mut self, service: Service, lane: &mut Lane) -> Result<()> {
        match service {
            Service::PRINTF => {
                let mut has_printed = false;
                let accepted = self.printer.accept(lane, &mut |stream, text| {
                    has_printed = true;
                    (self.output)(stream, text);
                });
                // Before the wave goes on: after a failed assertion it traps.
                if has_printed {
                    (self.output)(Stream::Stdout, &[]);
                }
                accepted
            }
            Service::CALL => call(lane),
            Service::DEVICE_MEMORY if lane[0] == 0 => {
                lane[0] = self.allocate(lane[1] as usize).unwrap_or(0) as u64;
                Ok(())
            }
            Service::DEVICE_MEMORY => self.free(lane[0] as usize),
            _ => Err(Error::Unsupported),
        }
    }

    fn allocate(&self, size: usize) -> Result<usize> {
        let align = if size == SLAB_SIZE { SLAB_SIZE } else { 1 };
        let region =
            Region::new(self.system, local_pool(self.system, self.agent)?, size, align, false)?;
        self.system.set_user_data(region.address, DEVICE_OWNED)?;
        // The kernel owns it now. What it never frees goes with the system.
        Ok(core::mem::ManuallyDrop::new(region).address)
    }

    fn free(&self, address: usize) -> Result<()> {
        let allocation =
            self.system.allocation(address, 1).filter(|it| it.user_data == DEVICE_OWNED);
        // SAFETY: a kernel allocated this, and says that it has finished with it.
        unsafe { self.system.free(allocation.ok_or(Error::MalformedHostcall)?.block.address) }
    }
}

fn call(lane: &mut Lane) -> Result<()> {
    type Function = unsafe extern "C" fn(results: *mut u64, arguments: *const u64);
    let mut results = [0; 2];
    // SAFETY: the kernel is trusted to name a function of this type.
    unsafe {
        let address = with_exposed_provenance_mut::<()>(lane[0] as usize);
        let function = core::mem::transmute::<*mut (), Option<Function>>(address);
        function.ok_or(Error::MalformedHostcall)?(results.as_mut_ptr(), lane[1..].as_ptr());
    }
    [lane[0], lane[1]] = results;
    Ok(())
}
