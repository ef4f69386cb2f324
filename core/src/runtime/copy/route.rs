//! Who makes a transfer: the host, one GPU, or two of them through a staging buffer.
//!
//! The host makes whatever touches no VRAM. VRAM is left to its GPU even where the host can map it,
//! since the host's reads over the bus are very slow.

use crate::runtime::memory::{Allocations, PAGE, Source};
use crate::transfer::{Pitched, Transfer};
use crate::{Result, Signal};
use core::ops::Range;

/// Where one side of a transfer is.
#[derive(Clone, Copy)]
enum Location {
    /// In host memory: where the host has it, and where GPUs do if they reach all of it.
    Host(u64, Option<u64>),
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
pub(crate) trait CopyEngines: Sync + 'static {
    /// Lets `gpu` reach the VRAM that holds `address`, and returns whether it can.
    fn make_reachable(&self, address: u64, gpu: u8) -> bool;

    /// Starts what the transfers of `gpu` need, or says why it takes none.
    fn prepare(&self, gpu: u8) -> Result<()>;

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

impl Route {
    /// The engines that take part.
    pub fn engines(self) -> impl Iterator<Item = Engine> {
        let legs = match self {
            Self::Host => [None; 2],
            Self::Direct(engine) => [None, Some(engine)],
            Self::Staged(legs) => legs,
        };
        legs.into_iter().flatten()
    }
}

fn locate_side(allocations: &Allocations, side: Pitched) -> Location {
    let address = side.address as usize;
    let whole = allocations.find(address, side.len as usize);
    let is_whole = whole.is_some();
    let Some(found) = whole.or_else(|| allocations.find(address, 1)) else {
        return Location::Host(side.address, None);
    };
    // A locked range has one address for the host and one for GPUs, and either may be named.
    let host = found.host.unwrap_or(found.range.start);
    let offset = address - if found.range.contains(&address) { found.range.start } else { host };
    let [on_host, on_gpus] = [host, found.range.start].map(|base| (base + offset) as u64);
    match found.record.class.source {
        Source::Vram(gpu) => Location::Vram(gpu),
        Source::Driver => Location::Host(on_host, is_whole.then_some(on_gpus)),
        Source::Host => Location::Host(on_host, None),
    }
}

/// Whether `side` starts in an allocation and runs past its last page, or starts in mapped VRAM to
/// which no GPU has been given access.
pub(super) fn is_unfit(allocations: &Allocations, side: Pitched) -> bool {
    let (address, len) = (side.address as usize, side.len as usize);
    let Some(found) = allocations.find(address, 1).filter(|found| !found.is_pin && len != 0) else {
        return false;
    };
    #[cfg(feature = "kfd")]
    if found.record.is_virtual
        && found.record.class.is_vram()
        && allocations.with_buffer(address, |buffer| buffer.gpus) == Some(0)
    {
        return true;
    }
    let room = found.range.start + found.range.len().next_multiple_of(PAGE) - address;
    len > room && allocations.find(address, len).is_none()
}

/// Where the destination and the source are. A fill's pattern counts as host memory.
fn locate(allocations: &Allocations, transfer: &Transfer) -> [Location; 2] {
    let source = match transfer.pattern() {
        Some(_) => Location::Host(0, None),
        None => locate_side(allocations, transfer.source()),
    };
    [locate_side(allocations, transfer.destination()), source]
}

pub(super) fn is_on_host(allocations: &Allocations, transfer: &Transfer) -> bool {
    let named = (transfer.destination().address, transfer.source().address);
    matches!(locate(allocations, transfer), [Location::Host(to, _), Location::Host(from, _)] if (to, from) == named)
}

/// Chooses the route, and returns the transfer at the addresses that its makers use.
pub(super) fn choose(
    allocations: &Allocations,
    engines: Option<&dyn CopyEngines>,
    transfer: &Transfer,
) -> (Route, Transfer) {
    use {Direction::*, Location::*};
    let Some(engines) = engines.filter(|_| transfer.bytes() != 0) else {
        return (Route::Host, *transfer);
    };
    let (to, from) = (transfer.destination().address, transfer.source().address);
    let direct = |gpu: u8, direction: Direction| Route::Direct(Engine { gpu, direction });
    let upload = |gpu: u8| Some(Engine { gpu, direction: HostToDevice });
    let download = |gpu: u8| Some(Engine { gpu, direction: DeviceToHost });
    let (route, to, from) = match locate(allocations, transfer) {
        [Host(to, _), Host(from, _)] => (Route::Host, to, from),
        [Vram(gpu), _] if transfer.word_pattern().is_some() => (direct(gpu, Local), to, from),
        [Vram(gpu), Host(_, Some(from))] => (direct(gpu, HostToDevice), to, from),
        [Vram(gpu), Host(from, None)] => (Route::Staged([None, upload(gpu)]), to, from),
        [Host(_, Some(to)), Vram(gpu)] => (direct(gpu, DeviceToHost), to, from),
        [Host(to, None), Vram(gpu)] => (Route::Staged([download(gpu), None]), to, from),
        [Vram(target), Vram(source)] => {
            // Writes to a peer are faster than reads from it.
            let route = if target == source {
                direct(source, Local)
            } else if engines.make_reachable(to, source) {
                direct(source, Peer(target))
            } else if engines.make_reachable(from, target) {
                direct(target, Peer(source))
            } else {
                Route::Staged([download(source), upload(target)])
            };
            (route, to, from)
        }
    };
    (route, transfer.relocated(to, from))
}
