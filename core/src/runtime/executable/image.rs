//! One code object in one agent's memory.

use super::region::{Region, local_pool};
use crate::code_object::{CodeObject, Target, unbundle};
use crate::runtime::catalogue::Catalogue;
use crate::runtime::memory::GrowableArray;
use crate::runtime::system::{Agent, System, Transfer};
use crate::runtime::topology::dispatch;
use crate::{Error, Result};
use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::{Ordering::SeqCst, fence};

/// A loaded and relocated code object.
pub struct Image<'s> {
    agent: &'s Agent,
    region: Region<'s>,
    link_address: u64,
    /// The bytes as they were uploaded, if the host cannot reach the region. Otherwise empty.
    host_copy: GrowableArray<u8>,
    /// One, in a fixed place. It is dropped after the region, whose note points at it.
    pub(super) catalogue: GrowableArray<Catalogue>,
}

impl Agent {
    /// Its instruction set, if that is an AMDGPU target.
    ///
    /// # Errors
    /// [`Error::WrongProcessor`], since no code object is for such an agent.
    pub fn target(&self) -> Result<Target> {
        Target::parse(self.info().isa.as_bytes()).map_err(|_| Error::WrongProcessor)
    }

    /// Checks that this agent can run `object`.
    ///
    /// # Errors
    /// [`Error::WrongProcessor`], or [`Error::WrongTargetFeature`] if only XNACK or SRAM ECC differs.
    pub fn accepts(&self, object: &CodeObject<'_>) -> Result<()> {
        object.target().runs_on(self.target()?)
    }

    /// Parses a code object, or the one that a Clang offload bundle holds for this agent.
    ///
    /// # Errors
    /// Those of [`CodeObject::parse`] and, for a bundle, of [`unbundle`].
    pub fn parse<'a>(&self, file: &'a [u8]) -> Result<CodeObject<'a>> {
        match CodeObject::parse(file) {
            Err(Error::NotACodeObject) if let Ok(target) = self.target() => {
                CodeObject::parse(unbundle(file, target)?)
            }
            parsed => parsed,
        }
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
        let fit = |bytes: u64| usize::try_from(bytes).or(Err(Error::OutOfMemory));
        let (size, align) = (fit(object.image_size())?, fit(object.image_align())?);
        let pool = local_pool(system, agent)?;
        let region = Region::new(system, pool, size, align, true)?;
        let (base, memory) = (region.address, super::memory_of(system));
        let (mut host_copy, notes) = (GrowableArray::new(memory), object.note_pages());
        if pool.info.host_accessible {
            let start = with_exposed_provenance_mut::<u8>(base);
            // SAFETY: the host has the region mapped, and nothing else knows of it yet.
            unsafe {
                let image = core::slice::from_raw_parts_mut(start, size);
                object.load_except(notes, image, base as u64, external)?;
                // A read pushes the writes before it out over the bus.
                fence(SeqCst);
                start.read_volatile();
            }
        } else {
            host_copy = GrowableArray::zeroed(memory, size)?;
            object.load_except(notes.clone(), &mut host_copy, base as u64, external)?;
            let source = host_copy.as_ptr().expose_provenance();
            for (start, end) in [(0, notes.start as usize), (notes.end as usize, size)] {
                let upload = Transfer::copy(base + start, source + start, end - start);
                // SAFETY: both ranges have `size` bytes, and nothing else knows of them yet.
                (start < end).then(|| unsafe { system.transfer(&upload) }).transpose()?;
            }
        }
        // The address may have held other code before.
        dispatch!(agent, invalidate_code_caches())?;
        let (link_address, catalogue) = (object.link_address(), GrowableArray::new(memory));
        Ok(Self { agent, region, link_address, host_copy, catalogue })
    }

    pub(super) fn keep(&mut self, catalogue: Catalogue) -> Result<()> {
        self.catalogue.push(catalogue)?;
        let note = self.catalogue.as_ptr().expose_provenance();
        let (table, address) = (self.region.system.allocations(), self.region.address);
        table.with_buffer(address, |buffer| buffer.note = note).ok_or(Error::InvalidAllocation)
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

    /// Where the host can read the byte at `address`, if that is in this image. If the host
    /// cannot reach the memory it is a copy, which later writes to variables do not change.
    pub fn host_address(&self, address: u64) -> Option<*const u8> {
        let offset = address.checked_sub(self.base()).filter(|&offset| offset < self.size())?;
        let copied = self.host_copy.get(offset as usize).map(core::ptr::from_ref);
        Some(copied.unwrap_or(with_exposed_provenance_mut(address as usize)))
    }
}
