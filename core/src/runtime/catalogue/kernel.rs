//! Turning a loaded kernel into a dispatch packet, and reading what it printed.

use super::{Catalogue, KernelRecord};
use crate::abi::{Grid, KernelDispatch, KernelObject};
use crate::code_object::printf::{self, Output};
use crate::code_object::{HiddenArguments, KernargLayout, KernelDescriptor, KernelKind};
use crate::log::Text;
use crate::runtime::memory::Allocations;
use crate::{Error, Result};
use core::fmt;

/// A kernel of an [`Executable`](crate::runtime::executable::Executable), ready to be dispatched.
#[derive(Clone, Copy)]
pub struct Kernel<'e> {
    record: &'e KernelRecord,
    layout: &'e KernargLayout,
    catalogue: &'e Catalogue,
}

/// The start of a loaded kernel's name, for messages. It is shown with control characters escaped.
#[derive(Clone, Debug)]
pub struct KernelName(heapless::Vec<u8, 255>);

impl KernelName {
    /// The name of the kernel at `object`, if an executable has loaded one there.
    pub(crate) fn of(allocations: &Allocations, object: KernelObject) -> Option<Self> {
        allocations.with_buffer(object.0.try_into().ok()?, |buffer| {
            // SAFETY: only an image attaches a note, and its buffer leaves the table, under the lock
            // that is held here, before its catalogue is dropped.
            let catalogue = unsafe { Catalogue::from_note(buffer.note) }?;
            Some(Self(catalogue.name_of(object.0)?.iter().copied().take(255).collect()))
        })?
    }
}

impl fmt::Display for KernelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", Text(&self.0), if self.0.is_full() { "..." } else { "" })
    }
}

impl<'e> Kernel<'e> {
    pub(crate) fn new(catalogue: &'e Catalogue, position: u32) -> Result<Self> {
        let record = catalogue.kernel(position).ok_or(Error::UnknownSymbol)?;
        Ok(Self { record, layout: record.layout.as_ref().map_err(|&error| error)?, catalogue })
    }

    /// The kernel at `object`, given the note on the memory that holds it.
    ///
    /// # Safety
    /// `note` is 0 or was attached by an image, which outlives the result.
    #[cfg(all(feature = "kfd", feature = "stream"))]
    pub(crate) unsafe fn from_note(note: usize, object: KernelObject) -> Option<Self> {
        // SAFETY: the note is 0 or an image's, and the image outlives the kernel.
        let catalogue = unsafe { Catalogue::from_note(note) }?;
        Self::new(catalogue, catalogue.position_of(object.0)?).ok()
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
        KernelObject(self.record.address)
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
        Ok(KernelDispatch::new(self.object(), grid)
            .arguments(arguments)
            .group_memory(group)
            .private_memory(self.private_bytes()))
    }

    /// Formats what kernels of this one's code object wrote into a printf buffer, and returns the
    /// number of calls.
    ///
    /// # Errors
    /// Those of [`printf::decode`].
    pub fn decode_printf(&self, buffer: &[u8], output: Output<'_>) -> Result<usize> {
        let find = |id: u64| self.catalogue.format(id);
        printf::decode(buffer, self.catalogue.dialect(), &find, output)
    }
}
