//! A copy between any two places, by whatever means there are.

use super::allocation::{Allocation, flags};
use super::gpu::Gpu;
use super::gpus::Device;
use super::memory_table::Whereabouts;
use super::transfer::{Route, Step, Transfer};
use crate::state::Kept;
use crate::sys::memory::Mapping;
use aqlite_core::{Error, Order, Result};
use core::ptr::{self, with_exposed_provenance_mut};
use core::sync::atomic::{Ordering::SeqCst, fence};

/// Each half of the buffer through which the program's own memory reaches VRAM.
const STAGE_BYTES: usize = 1 << 20;
/// How much at a time passes through the host between GPUs that cannot reach each other.
const BOUNCE_BYTES: usize = 4 << 20;

impl Gpu {
    /// The ring on which this GPU best moves data between two places.
    pub(super) fn route(&self, to: &Whereabouts, from: &Whereabouts) -> Route {
        let owner = |place: &Whereabouts| place.vram.map(|device| device.info.space);
        if [to, from]
            .into_iter()
            .filter_map(owner)
            .any(|space| self.info().xgmi_peers.contains(space))
        {
            Route::Xgmi
        } else if owner(to) == Some(self.info().space) {
            Route::Inward
        } else {
            Route::Outward
        }
    }

    /// The GPU whose VRAM `place` is in, if it has copy engines.
    fn engine_at(&self, place: &Whereabouts) -> Option<Gpu> {
        let sibling = |device: &'static Device| Gpu { device: Kept::new(device), ..self.clone() };
        place.vram.map(sibling).filter(Gpu::has_copy_engines)
    }

    /// Copies `len` bytes, and waits. Each side is in a buffer of any of the runtime's GPUs, or is
    /// the program's own memory, which need not be pinned.
    ///
    /// # Safety
    /// Both sides are valid and apart, and nothing else writes either or reads `to` meanwhile.
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let (target, source) = (self.gpus.locate(to), self.gpus.locate(from));
        let engines = [&target, &source].map(|place| self.engine_at(place));
        let reaches_both = |gpu: &&Gpu| {
            [to, from].iter().all(|&side| self.gpus.share(side, gpu.device.get()).is_ok())
        };
        // SAFETY: the caller's promise, and each arm has found both sides within its reach.
        unsafe {
            if let Some(gpu) = engines.iter().flatten().find(reaches_both) {
                return gpu.transfer_now(
                    gpu.route(&target, &source),
                    Step::Copy { to, from, bytes: len as u64 },
                );
            }
            match (engines, target.host, source.host) {
                ([Some(_), Some(_)], _, _) => {
                    let memory = Mapping::new(self.state.config.memory, len.min(BOUNCE_BYTES))?;
                    let bounce = memory.base().as_ptr().expose_provenance() as u64;
                    (0..len).step_by(BOUNCE_BYTES).try_for_each(|offset| {
                        let piece = (len - offset).min(BOUNCE_BYTES);
                        self.copy(bounce, from + offset as u64, piece)?;
                        self.copy(to + offset as u64, bounce, piece)
                    })
                }
                ([Some(gpu), None], _, Some(host)) => {
                    gpu.staged(Route::Inward, to, with_exposed_provenance_mut(host), len)
                }
                ([None, Some(gpu)], Some(host), _) => {
                    gpu.staged(Route::Outward, from, with_exposed_provenance_mut(host), len)
                }
                (_, Some(to), Some(from)) => {
                    let [to, from] = [to, from].map(with_exposed_provenance_mut::<u8>);
                    to.copy_from_nonoverlapping(from, len);
                    if target.vram.is_some() {
                        // A read pushes the writes before it out over the bus.
                        fence(SeqCst);
                        to.read_volatile();
                    }
                    Ok(())
                }
                _ => Err(Error::Unsupported),
            }
        }
    }

    /// Repeats `pattern`, of up to 128 bytes, over `len` bytes, and waits.
    ///
    /// # Safety
    /// As for the target of [`Gpu::copy`].
    pub unsafe fn fill(&self, to: u64, len: usize, pattern: &[u8]) -> Result<()> {
        let mut sample = [0; 4096];
        let whole = sample.len()
            - sample
                .len()
                .checked_rem(pattern.len())
                .filter(|_| pattern.len() <= 128)
                .ok_or(Error::InvalidArgument)?;
        // SAFETY: the caller's promise; each copy but the first is from what has been filled.
        unsafe {
            if let Some((gpu, step)) =
                self.engine_at(&self.gpus.locate(to)).zip(Step::fill(to, len as u64, pattern))
            {
                return gpu.transfer_now(Route::Inward, step);
            }
            sample.iter_mut().zip(pattern.iter().cycle()).for_each(|(place, byte)| *place = *byte);
            let mut filled = whole.min(len);
            self.copy(to, sample.as_ptr().expose_provenance() as u64, filled)?;
            while filled < len {
                let more = filled.min(len - filled);
                self.copy(to + filled as u64, to, more)?;
                filled += more;
            }
        }
        Ok(())
    }

    /// Copies through two halves of a buffer, so that the host fills or empties one while the
    /// engine works on the other.
    ///
    /// # Safety
    /// `host` is valid for `len` bytes in the direction of `route`, and so is `address`.
    unsafe fn staged(&self, route: Route, address: u64, host: *mut u8, len: usize) -> Result<()> {
        let state = self.state.get();
        let home = &self.device.staging[usize::from(route == Route::Outward)];
        let mut place_of_spare = home.lock(state.platform);
        let spare = place_of_spare.take();
        // Threads take turns. In poll mode the waits below may run another such copy on this one.
        let turn = (!state.config.poll_mode).then_some(place_of_spare);
        let fresh =
            || Allocation::new(self.info().space, 2 * STAGE_BYTES, flags::HOST | flags::COHERENT);
        let staging = spare.map_or_else(fresh, Ok)?;
        let done = state.signals.create_internal(0)?;
        let (done, pieces) = (done.get(), len.div_ceil(STAGE_BYTES));
        // The piece's offset, its length, and its half of the buffer.
        let place = |piece: usize| {
            let offset = piece * STAGE_BYTES;
            (
                offset,
                (len - offset).min(STAGE_BYTES),
                staging.as_ptr::<u8>().wrapping_add(piece % 2 * STAGE_BYTES),
            )
        };
        for piece in 0..=pieces {
            let next = (piece < pieces).then(|| place(piece));
            if let (Some((offset, bytes, half)), Route::Inward) = (next, route) {
                // SAFETY: the engine has finished with this half; the caller vouches for the rest.
                unsafe { ptr::copy_nonoverlapping(host.add(offset), half, bytes) };
            }
            done.wait_for_completion()?;
            if let Some((offset, bytes, half)) = next {
                let (near, far, bytes) =
                    (half.addr() as u64, address + offset as u64, bytes as u64);
                let (to, from) = if route == Route::Inward { (far, near) } else { (near, far) };
                done.store(1, Order::Relaxed);
                self.submit_transfer(
                    &Transfer::new(route, done),
                    &mut core::iter::once(Step::Copy { to, from, bytes }),
                )?;
            }
            if let (Some((offset, bytes, half)), Route::Outward) =
                (piece.checked_sub(1).map(place), route)
            {
                // SAFETY: as above.
                unsafe { ptr::copy_nonoverlapping(half, host.add(offset), bytes) };
            }
        }
        *turn.unwrap_or_else(|| home.lock(state.platform)) = Some(staging);
        Ok(())
    }
}
