//! What differs from one kind of agent to another. The defaults suit any agent that shares the
//! host's memory and clock.

use super::Launch;
use super::table::Builtins;
use crate::state::State;
use crate::sys::memory::{Memory, PAGE};
use aqlite_core::abi::{KernelDispatch, KernelObject};
use aqlite_core::stream::{Device, Options, Route, Transfer};
use aqlite_core::{Error, Result, Signal};
use core::ffi::c_int;
use core::ptr::with_exposed_provenance_mut;

/// What a kernel needs besides what its caller gives it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    /// The least size of its argument block, hidden arguments included.
    pub kernarg_bytes: u32,
    pub kernarg_alignment: u32,
    pub group_bytes: u32,
    pub private_bytes: u32,
    /// Whether it writes to the print buffer even if the launch does not ask for one.
    pub prints: bool,
    /// A dispatch that must come before it, and the one word that is its argument.
    pub prologue: Option<(KernelDispatch, u32)>,
}

/// An agent as its streams see it. [`Device`] says which of these run under a stream's lock.
pub(crate) trait Agent: Sync {
    /// Memory that the agent and the host both use at one address: for arguments and buffers.
    fn memory(&'static self, state: &'static State) -> &'static dyn Memory {
        state.config.memory
    }

    /// The same number for the streams of one GPU, and 0 for any other.
    fn device_id(&self) -> u32 {
        0
    }

    /// Narrows the rules, and says whether there are barrier-value packets.
    fn configure(&self, _options: &mut Options) {}

    /// As [`Device::route`].
    fn route(&self, _transfer: &Transfer, _builtins: &Builtins) -> Route {
        Route::Host
    }

    /// As [`Device::start_transfer`].
    fn start_transfer(&self, _transfer: &Transfer, _ready: &Signal, _done: &Signal) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// As [`Device::transfer_on_host`]. Either side may be pageable, or invisible to the host.
    ///
    /// # Safety
    /// The same.
    unsafe fn transfer_on_host(&self, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ().transfer_on_host(transfer) }
    }

    /// As [`Device::host_time`].
    fn host_time(&self, timestamp: u64) -> u64 {
        timestamp
    }

    /// Whether the host can use this range at this address.
    fn is_on_host(&self, _address: u64, _len: u64) -> bool {
        true
    }

    /// Moves a range to the agent, or to the host. By default it makes the pages resident.
    fn migrate(&self, address: u64, len: u64, _to_host: bool) -> Result<()> {
        let start = address as usize & !(PAGE - 1);
        let len = (len as usize).saturating_add(address as usize - start);
        // SAFETY: this advice changes no contents.
        let advise =
            |advice| unsafe { libc::madvise(with_exposed_provenance_mut(start), len, advice) };
        let advice = [libc::MADV_POPULATE_WRITE, libc::MADV_POPULATE_READ, libc::MADV_WILLNEED];
        let taken = advice.into_iter().any(|advice| advise(advice) == 0);
        taken.then_some(()).ok_or(Error::OutOfBounds)
    }

    /// Maps an external object over a page-aligned range or, with `None`, puts zeros back.
    ///
    /// # Safety
    /// The range is the caller's, and nothing uses it meanwhile.
    unsafe fn map_external(
        &self,
        address: u64,
        len: u64,
        file: Option<(c_int, u64)>,
    ) -> Result<()> {
        let (flags, (descriptor, offset)) = match file {
            Some(file) => (libc::MAP_SHARED, file),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, (-1, 0)),
        };
        // SAFETY: the caller's promise.
        let mapped = unsafe {
            libc::mmap(
                with_exposed_provenance_mut(address as usize),
                len as usize,
                libc::PROT_READ | libc::PROT_WRITE,
                flags | libc::MAP_FIXED,
                descriptor,
                libc::off_t::try_from(offset).map_err(|_| Error::File)?,
            )
        };
        (mapped != libc::MAP_FAILED).then_some(()).ok_or(Error::File)
    }

    /// Looks a kernel up for a launch. This is the place to refuse a cooperative grid.
    fn needs(&self, _kernel: KernelObject, launch: &Launch<'_>) -> Result<Needs> {
        (!launch.cooperative).then(Needs::default).ok_or(Error::Unsupported)
    }

    /// Completes an argument block whose explicit arguments are in place, under the stream's lock.
    /// `print_buffer` is 0 if the kernel does not print.
    fn write_hidden(
        &self,
        _packet: &KernelDispatch,
        _launch: &Launch<'_>,
        _block: &mut [u8],
        _print_buffer: u64,
    ) {
    }

    /// Once a parent with these arguments has ended, launches the children that it has left to
    /// the host.
    ///
    /// # Safety
    /// The parent was launched with `queue` as its device queue.
    unsafe fn run_children(&self, _arguments: *const [u8], _queue: &super::Stream) -> Result<()> {
        Ok(())
    }

    /// Turns a print buffer into text. It starts with two words, the bytes used and the capacity.
    fn print(
        &self,
        _kernel: KernelObject,
        buffer: &[u8],
        output: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let (used, rest) = buffer.split_first_chunk().ok_or(Error::MalformedPrintf)?;
        let text = rest.get(4..).and_then(|text| text.get(..u32::from_ne_bytes(*used) as usize));
        text.map(output).ok_or(Error::MalformedPrintf)
    }
}

/// An agent of which nothing is known but its queue. The host makes its transfers.
pub(crate) struct Unknown;

impl Agent for Unknown {}

/// The CPU agent.
pub(crate) struct Native;

impl Agent for Native {
    fn route(&self, _transfer: &Transfer, builtins: &Builtins) -> Route {
        Route::Kernel(builtins.transfer)
    }

    fn needs(&self, _kernel: KernelObject, _launch: &Launch<'_>) -> Result<Needs> {
        Ok(Needs::default())
    }
}
