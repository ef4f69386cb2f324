//! One code object in one agent's memory.

use super::array::Array;
use super::region::{Region, local_pool};
use crate::system::{Agent, System, Transfer};
use aqlite_core::code_object::{CodeObject, Target};
use aqlite_core::{Error, Result};
use core::ptr::with_exposed_provenance_mut;

/// A loaded and relocated code object.
pub struct Image<'s> {
    agent: &'s Agent,
    region: Region<'s>,
    link_address: u64,
    /// For a device, the bytes as they were uploaded. Otherwise empty.
    host_copy: Array<u8>,
    /// On a GPU, one. It is dropped after the region, whose note points at it.
    #[cfg(all(feature = "kfd", feature = "stream"))]
    pub(super) launchable: Array<super::launchable::Launchable>,
}

impl Agent {
    /// Checks that this agent can run `object`. Only an agent with an AMDGPU instruction set can.
    pub fn accepts(&self, object: &CodeObject<'_>) -> Result<()> {
        let device =
            Target::parse(self.info().isa.as_bytes()).map_err(|_| Error::WrongProcessor)?;
        object.target().runs_on(device)
    }
}

impl<'s> Image<'s> {
    /// Returns once `agent` can run the code. It may wait for the device.
    pub(super) fn load(
        system: &'s System,
        agent: &'s Agent,
        object: &CodeObject<'_>,
        external: &mut dyn FnMut(&[u8]) -> Option<u64>,
    ) -> Result<Self> {
        agent.accepts(object)?;
        let [Ok(size), Ok(align)] =
            [object.image_size(), object.image_align()].map(usize::try_from)
        else {
            return Err(Error::OutOfMemory);
        };
        let region = Region::new(system, local_pool(system, agent)?, size, align, true)?;
        let base = region.address;
        let mut host_copy = Array::new(super::memory_of(system));
        if let Some(device) = agent.device() {
            host_copy = Array::zeroed(super::memory_of(system), size)?;
            object.load(&mut host_copy, base as u64, external)?;
            // SAFETY: both ranges have `size` bytes, and nothing else knows of them yet.
            unsafe {
                system.transfer(&Transfer::copy(base, host_copy.as_ptr().expose_provenance(), size))
            }?;
            // The address may have held other code before.
            device.invalidate_code_caches()?;
        } else {
            // SAFETY: an agent without a device has host memory, and nothing else knows of it yet.
            let memory =
                unsafe { core::slice::from_raw_parts_mut(with_exposed_provenance_mut(base), size) };
            object.load(memory, base as u64, external)?;
        }
        Ok(Self {
            agent,
            region,
            link_address: object.link_address(),
            host_copy,
            #[cfg(all(feature = "kfd", feature = "stream"))]
            launchable: Array::new(super::memory_of(system)),
        })
    }

    /// The agent whose memory it is in.
    pub fn agent(&self) -> &'s Agent {
        self.agent
    }

    /// The address of its first byte.
    pub fn base(&self) -> u64 {
        self.region.address as u64
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.region.size as u64
    }

    /// What to add to an address in the file to get the loaded one.
    pub fn load_delta(&self) -> i64 {
        self.base().wrapping_sub(self.link_address) as i64
    }

    /// Where the host can read the byte at `address`, if that is in this image. For a device it
    /// is a copy made at loading, which later writes to variables do not reach.
    pub fn host_address(&self, address: u64) -> Option<*const u8> {
        let offset = address.checked_sub(self.base()).filter(|&offset| offset < self.size())?;
        let copied = self.host_copy.get(offset as usize).map(core::ptr::from_ref);
        Some(copied.unwrap_or(with_exposed_provenance_mut(address as usize)))
    }
}
