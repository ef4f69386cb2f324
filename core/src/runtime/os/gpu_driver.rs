//! What the GPU back end needs from an OS: the amdkfd driver's files, and control of addresses.
//!
//! Buffers, queues and events are all ioctls, so they need no methods of their own.

use super::errno::{ENOENT, EOPNOTSUPP, Errno};
use core::ffi::{CStr, c_int, c_void};
use core::fmt;
use core::ptr::NonNull;

/// One of the driver's device files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceNode {
    /// `/dev/kfd`, which serves every GPU.
    Kfd,
    /// `/dev/dri/renderDN`, through which one GPU's buffers are mapped.
    Render(u32),
}

/// What the host finds at a range of addresses.
#[derive(Clone, Copy, Debug)]
pub enum Backing {
    /// Nothing: the addresses are only reserved.
    Nothing,
    /// Private pages of zeros.
    Zeros,
    /// Private pages of zeros for the driver to pin: large ones where the OS has them. A forked
    /// child does not inherit them.
    Pinnable,
    /// What a device file or a dma-buf has at an offset. A forked child does not inherit it, since
    /// it could then write to this process's rings.
    Device {
        /// The file's descriptor.
        file: c_int,
        /// The offset that the driver gave.
        offset: u64,
        /// Whether the host may write it too.
        is_writable: bool,
    },
}

/// Finds the descriptor and the word that answer a request.
pub type Find<'a> = &'a dyn Fn(&[u8]) -> Option<(c_int, u64)>;

/// The OS's way to the amdkfd driver. The defaults are those of a machine without it, where every
/// call fails.
///
/// # Safety
/// Descriptors lead to a driver with amdkfd's interface. A reserved range is used for nothing else
/// until it is unmapped, and a successful `map` gives its range what it names.
pub unsafe trait GpuDriver: Sync {
    /// Opens a device file for reading and writing, and returns its descriptor.
    ///
    /// # Errors
    /// `ENOENT` if the machine has no driver, `EACCES` if the user may not open it, or what else
    /// the OS says.
    fn open(&self, _node: DeviceNode) -> Result<c_int, Errno> {
        Err(ENOENT)
    }

    /// Closes a descriptor, and returns whether it was open.
    ///
    /// # Safety
    /// The descriptor is the caller's, and is not used again.
    unsafe fn close(&self, _file: c_int) -> bool {
        false
    }

    /// Another descriptor for the same file.
    ///
    /// # Errors
    /// The OS's error number; by default `EOPNOTSUPP`.
    fn duplicate(&self, _file: c_int) -> Result<c_int, Errno> {
        Err(EOPNOTSUPP)
    }

    /// A file of `len` zeros in the host's memory, which `map` can map.
    ///
    /// # Errors
    /// The OS's error number; by default `EOPNOTSUPP`.
    fn create_file(&self, _len: usize) -> Result<c_int, Errno> {
        Err(EOPNOTSUPP)
    }

    /// A number that no other process can guess.
    ///
    /// # Errors
    /// The OS's error number; by default `EOPNOTSUPP`.
    fn random(&self) -> Result<u64, Errno> {
        Err(EOPNOTSUPP)
    }

    /// A socket that other processes on the machine can `ask` by this name.
    ///
    /// # Errors
    /// `EADDRINUSE` if the name is taken; by default `EOPNOTSUPP`.
    fn listen(&self, _name: u64) -> Result<c_int, Errno> {
        Err(EOPNOTSUPP)
    }

    /// Takes one request, and sends back the descriptor, which it closes, and the word that `find`
    /// gives for it. Returns false if there is no request, or after `stop_answering`.
    fn answer(&self, _socket: c_int, _may_wait: bool, _find: Find<'_>) -> bool {
        false
    }

    /// Ends the waits of `answer`.
    fn stop_answering(&self, _socket: c_int) {}

    /// Sends a request of up to 64 bytes to the socket with this name, and returns its answer.
    ///
    /// # Errors
    /// Why no answer came; by default [`Unsupported`](crate::Error::Unsupported).
    fn ask(&self, _name: u64, _request: &[u8]) -> crate::Result<(c_int, u64)> {
        Err(crate::Error::Unsupported)
    }

    /// Makes one ioctl, and does not repeat it if it is interrupted.
    ///
    /// # Errors
    /// The driver's error number.
    ///
    /// # Safety
    /// `data` is what the request expects, and so is every address in it.
    unsafe fn ioctl(&self, _file: c_int, _request: u32, _data: *mut c_void) -> Result<(), Errno> {
        Err(ENOENT)
    }

    /// Reads a file of the driver's topology, such as `nodes/1/properties`, and returns its length.
    ///
    /// # Errors
    /// `ENOENT` if there is no such file, and `EPERM` for a GPU that is withheld from the process.
    fn read_topology(&self, _path: fmt::Arguments<'_>, _buffer: &mut [u8]) -> Result<usize, Errno> {
        Err(ENOENT)
    }

    /// Sets `len` bytes of addresses aside, with nothing behind them, and returns the first. `len`
    /// is whole pages, and `align` is a power of two of at least a page. They start at `hint`
    /// if that is aligned and free.
    ///
    /// # Errors
    /// `ENOMEM` if there are no such addresses.
    fn reserve(&self, _len: usize, _align: usize, _hint: usize) -> Result<usize, Errno> {
        Err(ENOENT)
    }

    /// Replaces what is behind a range of whole pages.
    ///
    /// # Errors
    /// The OS's or the driver's error number.
    ///
    /// # Safety
    /// The range came from `reserve` or the OS's `memory`, and nothing needs what it held.
    unsafe fn map(&self, _address: usize, _len: usize, _backing: Backing) -> Result<(), Errno> {
        Err(ENOENT)
    }

    /// Leaves whole pages of the OS's `memory` or of a reserved range out of forked children. A fork makes
    /// the parent's pages copy-on-write, for which the driver stops every queue if they are pinned.
    ///
    /// # Errors
    /// The OS's error number.
    fn keep_from_children(&self, _address: usize, _len: usize) -> Result<(), Errno> {
        Err(ENOENT)
    }

    /// Frees the memory behind whole pages that are mapped as [`Backing::Zeros`], wherever the driver
    /// has moved it. The pages keep their attributes, and read as zeros again.
    ///
    /// # Errors
    /// The OS's error number; by default `EOPNOTSUPP`.
    ///
    /// # Safety
    /// Nothing needs what the pages hold.
    unsafe fn discard(&self, _address: usize, _len: usize) -> Result<(), Errno> {
        Err(EOPNOTSUPP)
    }

    /// Gives a reserved range back. The OS reports a failure itself.
    ///
    /// # Safety
    /// `reserve` returned the range, which neither the host nor a GPU uses any more.
    unsafe fn unmap(&self, _address: usize, _len: usize) {}

    /// `len` aligned bytes that last as long as the process, so that a copy of this library which is
    /// loaded later gets the same ones for the same name. They start as zeros. `None` if the OS
    /// unloads no library, or the machine has no driver.
    fn lasting_memory(&self, _name: fmt::Arguments<'_>, _len: usize) -> Option<NonNull<u8>> {
        None
    }

    /// Reads libdrm's list of product names, `amdgpu.ids`, and returns its length or 0.
    fn read_product_names(&self, _buffer: &mut [u8]) -> usize {
        0
    }

    /// How far the driver's system clock is ahead of the runtime's, in nanoseconds.
    fn time_suspended(&self) -> u64 {
        0
    }

    /// The value of an environment variable. It is used at once, since the program may change it.
    fn variable<'a>(&'a self, _name: &'a CStr) -> Option<&'a [u8]> {
        None
    }
}

/// A machine without the driver.
pub(super) struct NoDriver;

// SAFETY: no call succeeds.
unsafe impl GpuDriver for NoDriver {}
