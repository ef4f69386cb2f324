//! What is kept of one code object's kernels and printf formats.
//!
//! It stays in one place while its image lives, so that the table of allocations can point at it:
//! streams and fault messages know a kernel only by its address.

mod directory;
mod kernel;

pub(crate) use directory::Directory;
pub use directory::MAX_SYMBOLS;
pub use kernel::{Kernel, KernelName};

use crate::code_object::printf::{Dialect, Format};
use crate::code_object::{CodeObject, KernargLayout, KernelDescriptor, KernelKind, KernelMetadata};
use crate::runtime::memory::{GrowableArray, Memory};
use crate::{Error, Result};
use core::ops::Range;

pub(crate) struct KernelRecord {
    pub address: u64,
    pub descriptor: KernelDescriptor,
    pub kind: KernelKind,
    /// Its place in the catalogue's names.
    name: Range<usize>,
    /// Without one the kernel can still be dispatched by a caller that knows its arguments.
    pub layout: Result<KernargLayout>,
}

pub(crate) struct Catalogue {
    pub kernels: GrowableArray<KernelRecord>,
    /// Positions in `kernels`, named by the bytes of their addresses.
    by_address: Directory<u32>,
    names: GrowableArray<u8>,
    /// Places in `formats`, named by the bytes of their ids.
    places: Directory<Range<usize>>,
    formats: GrowableArray<u8>,
    prints: bool,
}

impl Catalogue {
    /// With room for this many kernels, and names of this many bytes in all.
    pub fn new(memory: &'static dyn Memory, kernels: usize, name_bytes: usize) -> Result<Self> {
        let mut this = Self {
            kernels: GrowableArray::new(memory),
            by_address: Directory::new(memory),
            names: GrowableArray::new(memory),
            places: Directory::new(memory),
            formats: GrowableArray::new(memory),
            prints: false,
        };
        this.kernels.reserve(kernels).and_then(|()| this.names.reserve(name_bytes))?;
        this.by_address.reserve(kernels, kernels.saturating_mul(size_of::<u64>()))?;
        Ok(this)
    }

    /// # Safety
    /// `note` is 0 or was attached to a buffer by an image, which outlives the result.
    pub unsafe fn from_note<'a>(note: usize) -> Option<&'a Self> {
        // SAFETY: an image's note is the address of its catalogue, which no longer changes.
        unsafe { core::ptr::with_exposed_provenance::<Self>(note).as_ref() }
    }

    /// Adds a kernel, and returns its position.
    pub fn add(&mut self, address: u64, name: &[u8], descriptor: KernelDescriptor) -> Result<u32> {
        let start = self.names.len();
        self.names.extend(name)?;
        let (position, layout) = (self.kernels.len() as u32, Err(Error::MalformedMetadata));
        self.kernels.push(KernelRecord {
            address,
            descriptor,
            kind: KernelKind::Normal,
            name: start..self.names.len(),
            layout,
        })?;
        match self.by_address.insert(0, &address.to_ne_bytes(), position) {
            // A kernel may have several names.
            Ok(()) | Err(Error::DuplicateSymbol) => Ok(position),
            Err(cause) => Err(cause),
        }
    }

    pub fn describe(&mut self, position: u32, metadata: &KernelMetadata<'_>) {
        if let Some(kernel) = self.kernels.get_mut(position as usize) {
            (kernel.kind, kernel.layout) = (metadata.kind, KernargLayout::new(metadata));
            self.prints |= kernel.layout.as_ref().is_ok_and(KernargLayout::takes_printf_buffer);
        }
    }

    pub fn name_of(&self, address: u64) -> Option<&[u8]> {
        self.names.get(self.kernels.get(self.position_of(address)? as usize)?.name.clone())
    }

    pub fn position_of(&self, address: u64) -> Option<u32> {
        Some(*self.by_address.get(self.by_address.position(0, &address.to_ne_bytes())?)?.2)
    }

    /// Keeps the object's formats, if any kernel that has been described needs them.
    pub fn add_formats(&mut self, object: &CodeObject<'_>) -> Result<()> {
        if !self.prints {
            return Ok(());
        }
        object.for_each_printf_format(&mut |format| {
            let place = self.formats.len()..self.formats.len() + format.entry().len();
            match self.places.insert(0, &format.id().to_le_bytes(), place) {
                // HIP lists a format once for each call that uses it.
                Err(Error::DuplicateSymbol) => Ok(()),
                inserted => inserted.and_then(|()| self.formats.extend(format.entry())),
            }
        })
    }

    /// The kind of records that the code object writes. OpenCL numbers its formats from 1.
    pub fn dialect(&self) -> Dialect {
        self.format(1).map_or(Dialect::Hip, |format| format.dialect())
    }

    pub fn format(&self, id: u64) -> Option<Format<'_>> {
        let (_, _, place) = self.places.get(self.places.position(0, &id.to_le_bytes())?)?;
        Format::parse(self.formats.get(place.clone())?).ok()
    }
}
