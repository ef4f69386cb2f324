//! What differs from one kind of agent to another. The defaults suit any agent that shares the
//! host's memory and clock.

use super::{Enqueue, Launch};
use crate::abi::KernelObject;
use crate::runtime::memory::Memory;
use crate::runtime::os;
use crate::stream::{Options, Route, Transfer};
use crate::{Error, Result, Signal};

/// What an agent knows of a kernel. It is looked up once for each launch.
#[derive(Clone, Copy, Default)]
pub(super) struct KernelInfo {
    /// The least size of its argument block, hidden arguments included.
    pub kernarg_bytes: u32,
    pub kernarg_alignment: u32,
    pub group_bytes: u32,
    pub private_bytes: u32,
    /// Whether it writes to the print buffer even if the launch does not ask for one.
    pub prints: bool,
    /// A kernel that must run once before it, and the one word that is its argument.
    pub prologue: Option<(KernelObject, u32)>,
    /// The kernel in its executable, which whoever launches it keeps loaded.
    #[cfg(feature = "kfd")]
    pub loaded: Option<crate::runtime::catalogue::Kernel<'static>>,
}

/// An agent as its streams see it. [`Device`](crate::stream::Device) says which of these run under a stream's lock.
pub(super) trait Agent: Sync {
    /// Memory that the agent and the host both use at one address: for arguments and buffers.
    /// `host` is the runtime's own.
    fn memory(&'static self, host: &'static dyn Memory) -> &'static dyn Memory {
        host
    }

    /// The same number for the streams of one GPU, and 0 for any other.
    fn device_id(&self) -> u32 {
        0
    }

    /// Narrows the rules, and says whether there are barrier-value packets.
    fn configure(&self, _options: &mut Options) {}

    /// As `Device::route`.
    fn route(&self, _transfer: &Transfer) -> Route {
        Route::Host
    }

    /// As `Device::start_transfer`.
    fn start_transfer(&self, _transfer: &Transfer, _ready: &Signal, _done: &Signal) -> Result<()> {
        Err(Error::Unsupported)
    }

    /// As `Device::host_time`.
    fn host_time(&self, timestamp: u64) -> u64 {
        timestamp
    }

    /// Moves a range to the agent, or to the host. By default it makes the pages resident.
    fn migrate(&self, address: u64, len: u64, _to_host: bool) -> Result<()> {
        os::files().populate(address as usize, len as usize)
    }

    /// Maps an external object over a page-aligned range or, with `None`, puts zeros back.
    ///
    /// # Safety
    /// The range is the caller's, and nothing uses it meanwhile.
    unsafe fn map_external(&self, address: u64, len: u64, file: Option<(i32, u64)>) -> Result<()> {
        // SAFETY: the pages are the caller's to replace.
        unsafe { os::files().map_over(address as usize, len as usize, file) }
    }

    /// Looks a kernel up for a launch. This is the place to refuse a cooperative grid.
    fn kernel_info(&self, _kernel: KernelObject, _launch: &Launch<'_>) -> Result<KernelInfo> {
        Ok(KernelInfo::default())
    }

    /// Completes an argument block whose explicit arguments are in place, under the stream's lock.
    /// `print_buffer` is 0 if the kernel does not print.
    fn write_hidden(
        &self,
        _kernel: &KernelInfo,
        _launch: &Launch<'_>,
        _block: &mut [u8],
        _print_buffer: u64,
    ) {
    }

    /// Launches, without waiting, children that a parent with these arguments has left to the host.
    /// Takes how many have been launched before, and returns how many now have.
    ///
    /// # Safety
    /// The parent has ended, and `queue` is its device queue, on which its children so far have.
    unsafe fn launch_children(
        &self,
        _arguments: *const [u8],
        launched: usize,
        _queue: &Enqueue<'_>,
    ) -> Result<usize> {
        Ok(launched)
    }

    /// Turns a print buffer into text. It starts with two words, the bytes used and the capacity.
    fn print(
        &self,
        _kernel: &KernelInfo,
        buffer: &[u8],
        output: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let (used, rest) = buffer.split_first_chunk().ok_or(Error::MalformedPrintf)?;
        let text = rest.get(4..).and_then(|text| text.get(..u32::from_ne_bytes(*used) as usize));
        text.map(output).ok_or(Error::MalformedPrintf)
    }
}

/// Any agent but a GPU.
pub(super) struct HostAgent;

impl Agent for HostAgent {}
