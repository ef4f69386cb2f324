//! What a stream needs to launch a kernel of which it knows only the address.
//!
//! An executable's tables move as they grow, so each image on a GPU keeps its own kernels and
//! formats in a fixed place, which the GPU's table of memory points at.

use super::directory::Directory;
use super::kernel::Formats;
use super::{Executable, Image, Kernel, Record, memory_of};
use aqlite_core::Result;
use aqlite_core::abi::KernelObject;
use aqlite_core::code_object::CodeObject;

pub(super) struct Launchable {
    /// Named by the bytes of their addresses.
    kernels: Directory<Record>,
    formats: Formats,
}

impl Executable<'_> {
    /// Lists the kernels of `image`, whose symbols start at index `first`.
    pub(super) fn make_launchable(
        &self,
        image: &mut Image<'_>,
        object: &CodeObject<'_>,
        first: usize,
    ) -> Result<()> {
        let Some(gpu) = image.agent().gpu() else {
            return Ok(());
        };
        let memory = memory_of(self.system);
        let mut own = Launchable { kernels: Directory::new(memory), formats: Formats::new(memory) };
        own.formats.add_all(self.images.len() as u32, object)?;
        for (_, _, record) in (first..).map_while(|index| self.symbols.get(index)) {
            if record.kernel.is_some()
                && own.kernels.position(0, &record.address.to_ne_bytes()).is_none()
            {
                own.kernels.insert(0, &record.address.to_ne_bytes(), *record)?;
            }
        }
        image.launchable.push(own)?;
        gpu.attach_note(image.base(), image.launchable.as_ptr().expose_provenance());
        Ok(())
    }
}

impl Kernel<'_> {
    /// The kernel at `object`, given the note on the memory that holds it.
    ///
    /// # Safety
    /// `note` is 0 or was attached above, and its image outlives the result.
    pub(crate) unsafe fn from_note(note: usize, object: KernelObject) -> Option<Self> {
        // SAFETY: the caller's promise.
        let own = unsafe { core::ptr::with_exposed_provenance::<Launchable>(note).as_ref() }?;
        let (_, _, record) = own.kernels.get(own.kernels.position(0, &object.0.to_ne_bytes())?)?;
        Self::new(record, &own.formats).ok()
    }
}
