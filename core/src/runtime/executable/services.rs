//! The host's side of device `printf`, host function calls and device `malloc`.

use super::region::{Region, local_pool};
use super::{HiddenArguments, Kernel, Stream, memory_of};
use crate::code_object::hostcall::{Buffer, Chunk, Lane, Printer, Service};
use crate::code_object::printf;
use crate::runtime::memory::GrowableArray;
use crate::runtime::os::{self, Console};
use crate::runtime::system::{Agent, System};
use crate::runtime::{Condition, HandlerId, Order, Signal};
use crate::sync::Mutex;
use crate::{Error, Result};
use core::ptr::{self, with_exposed_provenance_mut};
use core::slice;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The device library's heap asks for slabs of this size, and finds their headers by rounding down.
const SLAB_SIZE: usize = 2 << 20;
/// Marks the allocations that kernels may free.
const DEVICE_OWNED: usize = usize::from_le_bytes(*b"hostcall".first_chunk().unwrap());

type Output = dyn Fn(Stream, &[u8]) + Sync;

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
    output: &'static Output,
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
        let printf = Region::coherent(system, options.printf_bytes.saturating_add(8))?;
        let hostcalls = options.hostcalls.then(|| Hostcalls::start(system, agent, options));
        let (hostcalls, output) = (hostcalls.transpose()?, options.output);
        let mut services = Self { printf, hostcalls, output };
        printf::reset(services.printf_buffer())?;
        Ok(services)
    }

    /// Hidden arguments that name both buffers.
    pub fn hidden_arguments(&self) -> HiddenArguments {
        HiddenArguments {
            printf_buffer: self.printf.address as u64,
            hostcall_buffer: self.server().map_or(0, |server| server.region.address as u64),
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
        let code = self.server().map_or(0, |server| server.error.swap(0, Relaxed));
        Error::from_code(code).map_or(Ok(count), Err)
    }

    fn server(&self) -> Option<&Server<'s>> {
        self.hostcalls.as_ref()?.server.first()
    }

    fn printf_buffer(&mut self) -> &mut [u8] {
        let Region { address, size, .. } = self.printf;
        // SAFETY: the region is ours and in host memory, and no dispatch is using it.
        unsafe { slice::from_raw_parts_mut(with_exposed_provenance_mut(address), size) }
    }
}

/// A handler of the doorbell, and the server that it calls.
struct Hostcalls<'s> {
    handler: HandlerId,
    /// One, in a fixed place.
    server: GrowableArray<Server<'s>>,
}

struct Server<'s> {
    agent: &'s Agent,
    doorbell: Signal,
    /// These two borrow the three mappings at the end, with the lifetime erased.
    buffer: Buffer<'s>,
    printer: Mutex<Printer<'s>>,
    /// The [`Error::code`] of the first error since the last flush.
    error: AtomicU8,
    output: &'static Output,
    region: Region<'s>,
    _storage: (GrowableArray<Chunk>, GrowableArray<u64>),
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
        // SAFETY: the mappings stay in place while their owners move, and the server keeps them for
        // longer than these two. The region is host memory of `words` aligned words.
        let (buffer, printer) = unsafe {
            let shared = slice::from_raw_parts(with_exposed_provenance_mut(region.address), words);
            let (chunks, scratch) = (ptr::from_mut(&mut *chunks), ptr::from_mut(&mut *scratch));
            (Buffer::new(shared)?, Mutex::new(Printer::new(&mut *chunks, &mut *scratch)))
        };
        let (runtime, output, _storage) = (system.runtime(), options.output, (chunks, scratch));
        let (doorbell, error) = (runtime.signal(0)?, AtomicU8::new(0));
        buffer.reset(region.address as u64, doorbell.handle());
        let mut server = GrowableArray::new(memory);
        server.push(Server {
            agent,
            doorbell,
            buffer,
            printer,
            error,
            output,
            region,
            _storage,
        })?;
        let (address, doorbell) = (server.as_ptr().expose_provenance(), &server[0].doorbell);
        let handler = runtime.add_handler(doorbell, Condition::NotEqual, 0, move |value| {
            // SAFETY: `drop` removes the handler before the server goes.
            let server = unsafe { &*ptr::with_exposed_provenance::<Server<'_>>(address) };
            value.map(|_| server.serve()).is_ok()
        })?;
        Ok(Self { handler, server })
    }
}

impl Drop for Hostcalls<'_> {
    fn drop(&mut self) {
        // It has gone already if the runtime failed its signal.
        _ = self.server[0].region.system.runtime().remove_handler(self.handler);
    }
}

impl Server<'_> {
    fn serve(&self) {
        // Acquire: pairs with a wave's ring, which follows its push. A later ring calls again.
        self.doorbell.swap(0, Order::Acquire);
        // Relaxed: the wave's answer and then its completion come between this and a flush.
        let note =
            |error: Error| _ = self.error.compare_exchange(0, error.code(), Relaxed, Relaxed);
        let mut answer = |service, lane: &mut Lane| self.answer(service, lane).unwrap_or_else(note);
        self.buffer.serve(&mut answer).map(drop).unwrap_or_else(note);
    }

    fn answer(&self, service: Service, lane: &mut Lane) -> Result<()> {
        match service {
            Service::PRINTF => {
                let mut has_printed = false;
                let accepted = self.printer.lock(os::PLATFORM).accept(lane, &mut |stream, text| {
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
        let (system, align) = (self.region.system, if size == SLAB_SIZE { SLAB_SIZE } else { 1 });
        let region = Region::new(system, local_pool(system, self.agent)?, size, align, false)?;
        system.set_user_data(region.address, DEVICE_OWNED)?;
        // The kernel owns it now. What it never frees goes with the system.
        Ok(core::mem::ManuallyDrop::new(region).address)
    }

    fn free(&self, address: usize) -> Result<()> {
        let system = self.region.system;
        let allocation = system.allocation(address, 1).filter(|it| it.user_data == DEVICE_OWNED);
        // SAFETY: a kernel allocated this, and says that it has finished with it.
        unsafe { system.free(allocation.ok_or(Error::MalformedHostcall)?.block.address) }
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
