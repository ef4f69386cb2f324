//! Turning a loaded kernel into a dispatch packet, and reading what it printed.

use super::Executable;
use super::array::Array;
use super::directory::Directory;
use crate::Memory;
use crate::system::Agent;
use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
use aqlite_core::code_object::printf::{self, Dialect, Format, Output};
use aqlite_core::code_object::{
    CodeObject, HiddenArguments, KernargLayout, KernelDescriptor, KernelKind, KernelMetadata,
};
use aqlite_core::{Error, Result};
use core::ops::Range;

/// What an executable keeps of a kernel.
#[derive(Clone, Copy)]
pub(super) struct KernelRecord {
    pub descriptor: KernelDescriptor,
    /// The position of its code object in the executable.
    pub image: u32,
    kind: KernelKind,
    /// Without one the kernel can still be dispatched by a caller that knows its arguments.
    layout: Result<KernargLayout>,
}

impl KernelRecord {
    pub fn new(descriptor: KernelDescriptor, image: u32) -> Self {
        Self { descriptor, image, kind: KernelKind::Normal, layout: Err(Error::MalformedMetadata) }
    }

    pub fn takes_printf_buffer(&self) -> bool {
        self.layout.is_ok_and(|layout| layout.takes_printf_buffer())
    }

    pub fn describe(&mut self, metadata: &KernelMetadata<'_>) {
        (self.kind, self.layout) = (metadata.kind, KernargLayout::new(metadata));
    }
}

/// The printf formats of an executable, by code object and id.
pub(super) struct Formats {
    places: Directory<Range<usize>>,
    entries: Array<u8>,
}

impl Formats {
    pub const fn new(source: &'static dyn Memory) -> Self {
        Self { places: Directory::new(source), entries: Array::new(source) }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn truncate(&mut self, len: usize) {
        if let Some((_, _, place)) = self.places.get(len) {
            self.entries.truncate(place.start);
        }
        self.places.truncate(len);
    }

    pub fn add_all(&mut self, image: u32, object: &CodeObject<'_>) -> Result<()> {
        object.for_each_printf_format(&mut |format| {
            let place = self.entries.len()..self.entries.len() + format.entry().len();
            match self.places.insert(image, &format.id().to_le_bytes(), place) {
                // HIP lists a format once for each call that uses it.
                Err(Error::DuplicateSymbol) => Ok(()),
                inserted => inserted.and_then(|()| self.entries.extend(format.entry())),
            }
        })
    }

    /// The kind of records that a code object writes. OpenCL numbers its formats from 1.
    fn dialect(&self, image: u32) -> Dialect {
        self.find(image, 1).map_or(Dialect::Hip, |format| format.dialect())
    }

    fn find(&self, image: u32, id: u64) -> Option<Format<'_>> {
        let (_, _, place) = self.places.get(self.places.position(image, &id.to_le_bytes())?)?;
        Format::parse(self.entries.get(place.clone())?).ok()
    }
}

/// A kernel of an [`Executable`], ready to be dispatched.
#[derive(Clone, Copy)]
pub struct Kernel<'e> {
    object: KernelObject,
    record: &'e KernelRecord,
    layout: &'e KernargLayout,
    formats: &'e Formats,
}

impl Executable<'_> {
    /// The kernel whose descriptor is called `name`, such as `vector_add.kd`.
    ///
    /// # Errors
    /// [`Error::UnknownSymbol`], or [`Error::MalformedMetadata`] if its code object does not
    /// describe its arguments or gets them wrong.
    pub fn kernel(&self, agent: &Agent, name: impl AsRef<[u8]>) -> Result<Kernel<'_>> {
        self.kernel_at(self.symbol(Some(agent), name).ok_or(Error::UnknownSymbol)?.index)
    }

    /// The same by [`Symbol::index`](super::Symbol::index).
    pub fn kernel_at(&self, index: usize) -> Result<Kernel<'_>> {
        let (_, _, symbol) = self.symbols.get(index).ok_or(Error::UnknownSymbol)?;
        Kernel::new(symbol, &self.formats)
    }
}

impl<'e> Kernel<'e> {
    pub(super) fn new(symbol: &'e super::Record, formats: &'e Formats) -> Result<Self> {
        let record = symbol.kernel.as_ref().ok_or(Error::UnknownSymbol)?;
        Ok(Self {
            object: KernelObject(symbol.address),
            record,
            layout: record.layout.as_ref().map_err(|&error| error)?,
            formats,
        })
    }

    /// The private memory that a dispatch of it gets.
    pub(crate) fn private_bytes(&self) -> u32 {
        let descriptor = self.descriptor();
        let stack = if descriptor.uses_dynamic_stack() { Self::DYNAMIC_STACK_SIZE } else { 0 };
        descriptor.private_segment_size.max(stack)
    }

    /// The least private memory that [`Kernel::dispatch`] gives a kernel with a dynamic stack.
    pub const DYNAMIC_STACK_SIZE: u32 = 16 << 10;

    /// What a dispatch packet names it by.
    pub fn object(&self) -> KernelObject {
        self.object
    }

    /// Its descriptor.
    pub fn descriptor(&self) -> &'e KernelDescriptor {
        &self.record.descriptor
    }

    /// The size and alignment of its arguments.
    pub fn layout(&self) -> &'e KernargLayout {
        self.layout
    }

    /// Whether it is a constructor or destructor, which the program must dispatch itself.
    pub fn kind(&self) -> KernelKind {
        self.record.kind
    }

    /// Writes the hidden arguments behind the explicit ones in `kernarg`, and returns a packet
    /// with the kernel, the grid, the arguments' address and both segment sizes.
    ///
    /// # Errors
    /// Those of [`KernargLayout::write_hidden`]; [`Error::InvalidArgument`] also if `kernarg` is
    /// misaligned.
    pub fn dispatch(
        &self,
        grid: Grid,
        kernarg: &mut [u8],
        hidden: &HiddenArguments,
    ) -> Result<KernelDispatch> {
        let descriptor = self.descriptor();
        let group = descriptor.group_segment_size.checked_add(hidden.dynamic_group_size);
        let group = group.ok_or(Error::GroupMemoryTooLarge)?;
        if !kernarg.is_empty()
            && !kernarg.as_ptr().addr().is_multiple_of(self.layout.align() as usize)
        {
            return Err(Error::InvalidArgument);
        }
        self.layout.write_hidden(kernarg, grid, hidden)?;
        let arguments = if kernarg.is_empty() { core::ptr::null() } else { kernarg.as_ptr() };
        Ok(KernelDispatch::new(self.object, grid)
            .arguments(arguments)
            .group_memory(group)
            .private_memory(self.private_bytes()))
    }

    /// Formats what kernels of this one's code object wrote into a printf buffer, and returns the
    /// number of calls. See [`printf::decode`].
    pub fn decode_printf(&self, buffer: &[u8], output: Output<'_>) -> Result<usize> {
        let find = |id: u64| self.formats.find(self.record.image, id);
        printf::decode(buffer, self.formats.dialect(self.record.image), &find, output)
    }
}
