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
use crate::code_object::{Census, CodeObject, KernargLayout};
use crate::code_object::{KernelDescriptor, KernelKind, KernelMetadata};
use crate::runtime::memory::{GrowableArray, Memory};
use crate::{Error, Result};
use core::ops::Range;

pub(crate) struct KernelRecord {
    pub address: u64,
    pub descriptor: KernelDescriptor,
    pub kind: KernelKind,
    /// Its place in the catalogue's text.
    name: Range<usize>,
    /// Without one the kernel can still be dispatched by a caller that knows its arguments.
    pub layout: Result<KernargLayout>,
}

pub(crate) struct Catalogue {
    /// Named by the bytes of their addresses.
    kernels: Directory<KernelRecord>,
    /// Places in `text`, named by the bytes of their ids.
    formats: Directory<Range<usize>>,
    text: GrowableArray<u8>,
    prints: bool,
}

impl Catalogue {
    /// With room for an object's kernels and their names.
    pub fn new(memory: &'static dyn Memory, census: Census) -> Result<Self> {
        let (mut kernels, mut text) = (Directory::new(memory), GrowableArray::new(memory));
        kernels.reserve(census.kernels, census.kernels.saturating_mul(size_of::<u64>()))?;
        text.reserve(census.name_bytes)?;
        Ok(Self { kernels, formats: Directory::new(memory), text, prints: false })
    }

    /// # Safety
    /// `note` is 0 or was attached to a buffer by an image, which outlives the result.
    pub unsafe fn from_note<'a>(note: usize) -> Option<&'a Self> {
        // SAFETY: an image's note is the address of its catalogue, which no longer changes.
        unsafe { core::ptr::with_exposed_provenance::<Self>(note).as_ref() }
    }

    /// Adds a kernel, and returns its position. One with several names is known by the first.
    pub fn add(&mut self, address: u64, text: &[u8], descriptor: KernelDescriptor) -> Result<u32> {
        let (name, kind) = (self.text.len()..self.text.len() + text.len(), KernelKind::Normal);
        let layout = Err(Error::MalformedMetadata);
        let record = KernelRecord { address, descriptor, kind, name, layout };
        match self.kernels.insert(0, &address.to_ne_bytes(), record) {
            Ok(()) => self.text.extend(text).map(|()| self.kernels.len() as u32 - 1),
            Err(cause) => self.position_of(address).ok_or(cause),
        }
    }

    pub fn describe(&mut self, position: u32, metadata: &KernelMetadata<'_>) {
        if let Some(kernel) = self.kernels.values.get_mut(position as usize) {
            (kernel.kind, kernel.layout) = (metadata.kind, KernargLayout::new(metadata));
            self.prints |= kernel.layout.as_ref().is_ok_and(KernargLayout::takes_printf_buffer);
        }
    }

    pub fn kernel(&self, position: u32) -> Option<&KernelRecord> {
        self.kernels.values.get(position as usize)
    }

    pub fn name_of(&self, address: u64) -> Option<&[u8]> {
        self.text.get(self.kernels.find(0, &address.to_ne_bytes())?.name.clone())
    }

    pub fn position_of(&self, address: u64) -> Option<u32> {
        Some(self.kernels.position(0, &address.to_ne_bytes())? as u32)
    }

    /// Keeps the object's formats, if any kernel that has been described needs them.
    pub fn add_formats(&mut self, object: &CodeObject<'_>) -> Result<()> {
        if !self.prints {
            return Ok(());
        }
        object.for_each_printf_format(&mut |format| {
            let place = self.text.len()..self.text.len() + format.entry().len();
            match self.formats.insert(0, &format.id().to_le_bytes(), place) {
                // HIP lists a format once for each call that uses it.
                Err(Error::DuplicateSymbol) => Ok(()),
                inserted => inserted.and_then(|()| self.text.extend(format.entry())),
            }
        })
    }

    /// The kind of records that the code object writes. OpenCL numbers its formats from 1.
    pub fn dialect(&self) -> Dialect {
        self.format(1).map_or(Dialect::Hip, |format| format.dialect())
    }

    pub fn format(&self, id: u64) -> Option<Format<'_>> {
        Format::parse(self.text.get(self.formats.find(0, &id.to_le_bytes())?.clone())?).ok()
    }
}
