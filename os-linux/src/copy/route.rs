//! Who makes a transfer: the host, one GPU, or two of them through a staging buffer.
//!
//! The host makes whatever touches no VRAM. VRAM is left to its GPU even where the host can map it,
//! since the host's reads over the bus are very slow.

use aqlite_core::transfer::{Pitched, Transfer};
use aqlite_core::{Result, Signal};
use core::ops::Range;

/// Where a byte is.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    /// In host memory, where the host has it at this address.
    Host(u64),
    /// In the VRAM of the GPU with this index.
    Vram(u8),
}

/// Where a GPU's transfer goes, which decides the engine that it uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    HostToDevice,
    DeviceToHost,
    /// A copy or a fill within the GPU's own memory.
    Local,
    /// To or from the GPU with this index.
    Peer(u8),
}

/// A GPU, by its index, and the direction in which it copies.
#[derive(Clone, Copy)]
pub(crate) struct Engine {
    pub gpu: u8,
    pub direction: Direction,
}

/// What a runtime's GPUs offer to copies. No method waits for a GPU.
pub(crate) trait CopyEngines: Sync {
    fn locate(&self, address: u64) -> Location;

    /// Lets `gpu` reach `len` bytes at `address`, and returns whether it can.
    fn make_reachable(&self, address: u64, len: u64, gpu: u8) -> bool;

    /// Gives `engine` what is left of `transfer` from `position`, which it moves on. Once all has
    /// been given, `done` will lose 1 and, if `timed`, get the GPU's timestamps.
    ///
    /// # Errors
    /// `WouldBlock` if the engine has no room for the rest. After any error `done` is untouched.
    ///
    /// # Safety
    /// The GPU reaches both sides, and they and `done` stay valid until it completes or fails.
    unsafe fn submit(
        &self,
        engine: Engine,
        transfer: &Transfer,
        position: &mut u64,
        done: &Signal,
        timed: bool,
    ) -> Result<()>;

    /// Whether `gpu` changes signals atomically, so that others may change them too.
    fn has_atomics(&self, gpu: u8) -> bool;

    /// Converts timestamps of `gpu` to the runtime's clock.
    fn host_time(&self, gpu: u8, ticks: Range<u64>) -> Result<Range<u64>>;

    /// Allocates host memory that every GPU reaches at the same address.
    fn allocate_staging(&self, len: usize) -> Result<u64>;

    /// # Safety
    /// [`Self::allocate_staging`] gave `address`, and nothing uses the memory any more.
    unsafe fn free_staging(&self, address: u64);
}

/// Who makes a transfer.
#[derive(Clone, Copy)]
pub(super) enum Route {
    Host,
    /// One GPU, which reaches both sides.
    Direct(Engine),
    /// Who fills a staging buffer, and who empties it. `None` is the host.
    Staged([Option<Engine>; 2]),
}

/// Where the destination and the source are. A fill's pattern counts as host memory.
fn locate(engines: &dyn CopyEngines, transfer: &Transfer) -> [Location; 2] {
    let source = match transfer.pattern() {
        Some(_) => Location::Host(0),
        None => engines.locate(transfer.source().address),
    };
    [engines.locate(transfer.destination().address), source]
}

pub(super) fn is_on_host(engines: &dyn CopyEngines, transfer: &Transfer) -> bool {
    let named = (transfer.destination().address, transfer.source().address);
    matches!(locate(engines, transfer), [Location::Host(to), Location::Host(from)] if (to, from) == named)
}

/// Chooses the route, and returns the transfer at the addresses that its makers use.
pub(super) fn choose(engines: Option<&dyn CopyEngines>, transfer: &Transfer) -> (Route, Transfer) {
    use {Direction::*, Location::*};
    let Some(engines) = engines.filter(|_| transfer.bytes() != 0) else {
        return (Route::Host, *transfer);
    };
    let (to, from) = (transfer.destination().address, transfer.source().address);
    let reaches = |side: Pitched, gpu: u8| engines.make_reachable(side.address, side.len, gpu);
    let direct = |gpu, direction| (Route::Direct(Engine { gpu, direction }), *transfer);
    let upload = |gpu: u8| Some(Engine { gpu, direction: HostToDevice });
    let download = |gpu: u8| Some(Engine { gpu, direction: DeviceToHost });
    let is_copy = transfer.pattern().is_none();
    match locate(engines, transfer) {
        [Host(to), Host(from)] => (Route::Host, transfer.relocated(to, from)),
        [Vram(gpu), _] if transfer.word_pattern().is_some() => direct(gpu, Local),
        [Vram(gpu), Host(_)] if is_copy && reaches(transfer.source(), gpu) => {
            direct(gpu, HostToDevice)
        }
        [Vram(gpu), Host(from)] => {
            (Route::Staged([None, upload(gpu)]), transfer.relocated(to, from))
        }
        [Host(_), Vram(gpu)] if reaches(transfer.destination(), gpu) => direct(gpu, DeviceToHost),
        [Host(to), Vram(gpu)] => {
            (Route::Staged([download(gpu), None]), transfer.relocated(to, from))
        }
        [Vram(target), Vram(source)] if target == source => direct(source, Local),
        // Writes to a peer are faster than reads from it.
        [Vram(target), Vram(source)] if reaches(transfer.destination(), source) => {
            direct(source, Peer(target))
        }
        [Vram(target), Vram(source)] if reaches(transfer.source(), target) => {
            direct(target, Peer(source))
        }
        [Vram(target), Vram(source)] => {
            (Route::Staged([download(source), upload(target)]), *transfer)
        }
    }
}
