//! The runtime's table of allocations, as the GPU back end sees it.

use super::allocation;
use super::device::Device;
use super::driver::GpuSet;
use super::gpus::Gpus;
use crate::atomic::AtomicU64;
use crate::runtime::memory::{Buffer, Source};
use crate::{Error, Result};

/// What is known about an address.
#[derive(Clone, Copy)]
pub(super) struct Whereabouts<'a> {
    /// Where the host finds the same byte, if it can.
    pub host: Option<usize>,
    /// The GPU whose VRAM it is in.
    pub vram: Option<&'a Device>,
    /// The GPUs that can reach it at this address.
    pub mapped: GpuSet,
    /// What an image that is loaded there has attached, or 0.
    #[cfg_attr(not(feature = "stream"), allow(dead_code))]
    pub note: usize,
    handle: u64,
}

impl Gpus {
    /// Frees the allocation that starts at `address`.
    ///
    /// # Safety
    /// `allocate` returned the address, whose memory nothing uses any more.
    pub unsafe fn release(&self, address: u64) {
        // SAFETY: this function's contract makes the memory unused, and the address a true one.
        _ = unsafe { self.allocations().free(address as usize, false, &drop) };
    }

    /// Where `address` is. If no buffer holds it, it is taken for the program's own memory.
    pub fn locate(&self, address: u64) -> Whereabouts<'_> {
        let address = address as usize;
        let describe = |buffer: &mut Buffer| Whereabouts {
            host: buffer.host.map(|host| host + (address - buffer.address)),
            vram: match buffer.class.source {
                Source::Vram(position) => {
                    self.devices.get(usize::from(position)).map(|device| &***device)
                }
                Source::Host | Source::Driver => None,
            },
            mapped: GpuSet(buffer.gpus),
            note: buffer.note,
            handle: buffer.handle,
        };
        self.allocations().with_buffer(address, describe).unwrap_or(Whereabouts {
            host: Some(address),
            vram: None,
            mapped: GpuSet::default(),
            note: 0,
            handle: 0,
        })
    }

    /// Lets `device` reach the buffer that holds `address`, and so any allocation that shares it.
    pub fn map_on(&self, address: u64, device: &Device) -> Result<()> {
        let (place, space) = (self.locate(address), device.info.space);
        if place.mapped.contains(space) {
            return Ok(());
        }
        // Mapped memory has no handle, and only the program gives access to it.
        if place.handle == 0
            || !place.vram.is_some_and(|owner| device.info.peers.contains(owner.info.space))
        {
            return Err(Error::Unsupported);
        }
        allocation::map(place.handle, &AtomicU64::new(0), space.into())?;
        let note = |buffer: &mut Buffer| buffer.gpus |= GpuSet::from(space).0;
        self.allocations().with_buffer(address as usize, note).ok_or(Error::InvalidAllocation)
    }
}
