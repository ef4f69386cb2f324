//! The MessagePack notes that describe kernels and their arguments.
//!
//! An object linked from several files has one note for each. Unknown keys are passed over.

use elf::abi::PT_NOTE;
use elf::endian::LittleEndian;
use elf::file::Class;
use elf::note::{Note, NoteIterator};

use super::CodeObject;
use super::kernarg::Places;
use super::message_pack::Cursor;
use crate::{Error, Result};

const NT_AMDGPU_METADATA: u64 = 32;
const NOTE_ALIGN: usize = 4;
/// A kernel's keys whose values are numbers. A `match` on long keys compiles to kilobytes.
static NUMBER_KEYS: [&[u8]; 12] = [
    b".kernarg_segment_size",
    b".kernarg_segment_align",
    b".group_segment_fixed_size",
    b".private_segment_fixed_size",
    b".max_flat_workgroup_size",
    b".uniform_work_group_size",
    b".wavefront_size",
    b".sgpr_count",
    b".vgpr_count",
    b".max_num_workgroups_x",
    b".max_num_workgroups_y",
    b".max_num_workgroups_z",
];

/// When a kernel is meant to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelKind {
    /// Whenever the program likes.
    #[default]
    Normal,
    /// Once after loading, with one work-item, before any other kernel.
    Init,
    /// Once before unloading, with one work-item.
    Fini,
}

/// What the compiler recorded about a kernel. A number that it left out is 0.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct KernelMetadata<'a> {
    /// The name in the source.
    pub name: &'a [u8],
    /// The name of the descriptor's [`Symbol`](super::Symbol).
    pub symbol: &'a [u8],
    /// When the kernel is meant to run.
    pub kind: KernelKind,
    /// Bytes of arguments, hidden ones included.
    pub kernarg_size: u32,
    /// The largest alignment of any argument: a power of two, or 0.
    pub kernarg_align: u32,
    /// Bytes of group memory (LDS) for each workgroup, before any dynamic amount.
    pub group_segment_size: u32,
    /// Bytes of private memory for each work-item.
    pub private_segment_size: u32,
    /// The most work-items that a workgroup may have.
    pub max_workgroup_size: u32,
    /// The workgroup size that every dispatch must use, or zeros.
    pub required_workgroup_size: [u32; 3],
    /// The most workgroups that a dispatch may have along each axis.
    pub max_workgroups: [u32; 3],
    /// Whether the grid must be a multiple of the workgroup size.
    pub uniform_workgroups: bool,
    /// Work-items in a wave.
    pub wavefront_size: u32,
    /// Scalar registers in use.
    pub sgpr_count: u32,
    /// Vector registers in use.
    pub vgpr_count: u32,
    /// Whether the private segment must also hold a call stack.
    pub uses_dynamic_stack: bool,
    pub(super) list: ArgumentList<'a>,
}

/// A kernel's `.args`, checked.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ArgumentList<'a> {
    encoded: &'a [u8],
    pub places: Places,
}

/// One kernel argument, explicit or hidden.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Argument<'a> {
    /// The name in the source, if the compiler kept it.
    pub name: &'a [u8],
    /// The `.value_kind`, such as `by_value`, `global_buffer` or `hidden_grid_dims`.
    pub kind: &'a [u8],
    /// The distance from the start of the argument segment.
    pub offset: u32,
    /// The size in bytes.
    pub size: u32,
}

impl<'a> CodeObject<'a> {
    /// Passes the metadata of each kernel to `visit`, and stops at the first error.
    ///
    /// # Errors
    /// [`Error::MalformedMetadata`], or what `visit` returned.
    pub fn for_each_kernel(
        &self,
        visit: &mut dyn FnMut(KernelMetadata<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut latest = ArgumentList::default();
        self.for_each_element(b"amdhsa.kernels", &mut |cursor| {
            visit(KernelMetadata::read(cursor, &mut latest)?)
        })
    }

    /// The metadata of the kernel whose descriptor is called `symbol`. It reads all metadata.
    ///
    /// # Errors
    /// [`Error::UnknownSymbol`] if there is no such kernel, and [`Error::MalformedMetadata`].
    pub fn kernel_metadata(&self, symbol: &[u8]) -> Result<KernelMetadata<'a>> {
        let mut found = Err(Error::UnknownSymbol);
        self.for_each_kernel(&mut |kernel| {
            if kernel.symbol == symbol {
                found = Ok(kernel);
            }
            Ok(())
        })?;
        found
    }

    /// Has `read` consume each element of the array under `key`, in every note.
    pub(super) fn for_each_element(
        &self,
        key: &[u8],
        read: &mut dyn FnMut(&mut Cursor<'a>) -> Result<()>,
    ) -> Result<()> {
        for segment in self.segments.iter().filter(|it| it.p_type == PT_NOTE) {
            let notes = self.segment_bytes(&segment)?;
            for note in NoteIterator::new(LittleEndian, Class::ELF64, NOTE_ALIGN, notes) {
                let Note::Unknown(note) = note else { continue };
                if note.n_type != NT_AMDGPU_METADATA || note.name != b"AMDGPU\0" {
                    continue;
                }
                let cursor = &mut Cursor(note.desc);
                for _ in 0..cursor.map()? {
                    if cursor.text()? == key {
                        (0..cursor.array()?).try_for_each(|_| read(cursor))?;
                    } else {
                        cursor.skip()?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl<'a> KernelMetadata<'a> {
    /// The arguments in order, hidden ones last.
    pub fn arguments(&self) -> impl Iterator<Item = Argument<'a>> + use<'a> {
        let mut cursor = Cursor(self.list.encoded);
        (0..cursor.array().unwrap_or(0)).map_while(move |_| Argument::read(&mut cursor).ok())
    }

    fn read(cursor: &mut Cursor<'a>, latest: &mut ArgumentList<'a>) -> Result<Self> {
        let mut kernel = Self::default();
        let mut numbers = [0; _];
        for _ in 0..cursor.map()? {
            let key = cursor.text()?;
            let position = NUMBER_KEYS.iter().position(|it| it.len() == key.len() && *it == key);
            if let Some(number) = position.and_then(|position| numbers.get_mut(position)) {
                *number = cursor.number()?;
            } else if key == b".name" {
                kernel.name = cursor.text()?;
            } else if key == b".symbol" {
                kernel.symbol = cursor.text()?;
            } else if key == b".kind" {
                kernel.kind = KernelKind::read(cursor)?;
            } else if key == b".uses_dynamic_stack" {
                kernel.uses_dynamic_stack = cursor.bool()?;
            } else if key == b".reqd_workgroup_size" {
                kernel.required_workgroup_size = read_triple(cursor)?;
            } else if key == b".args" {
                latest.read(cursor)?;
                kernel.list = *latest;
            } else {
                cursor.skip()?;
            }
        }
        let uniform: u32;
        [
            kernel.kernarg_size,
            kernel.kernarg_align,
            kernel.group_segment_size,
            kernel.private_segment_size,
            kernel.max_workgroup_size,
            uniform,
            kernel.wavefront_size,
            kernel.sgpr_count,
            kernel.vgpr_count,
            kernel.max_workgroups[0],
            kernel.max_workgroups[1],
            kernel.max_workgroups[2],
        ] = numbers;
        kernel.uniform_workgroups = uniform != 0;
        if kernel.symbol.is_empty() || kernel.kernarg_align.count_ones() > 1 {
            return Err(Error::MalformedMetadata);
        }
        Ok(kernel)
    }
}

impl<'a> ArgumentList<'a> {
    /// Becomes the list at `cursor`. The instances of a template follow each other with the same
    /// list, which is then only compared.
    fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        let start = cursor.0;
        if let Some(rest) = start.strip_prefix(self.encoded).filter(|_| !self.encoded.is_empty()) {
            cursor.0 = rest;
            return Ok(());
        }
        self.places = Places::default();
        for _ in 0..cursor.array()? {
            self.places.note(&Argument::read(cursor)?);
        }
        self.encoded = start.get(..start.len() - cursor.0.len()).unwrap_or_default();
        Ok(())
    }
}

impl KernelKind {
    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        Ok(match cursor.text()? {
            b"init" => Self::Init,
            b"fini" => Self::Fini,
            _ => Self::Normal,
        })
    }
}

impl<'a> Argument<'a> {
    fn read(cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut name: &[u8] = &[];
        let (mut kind, mut offset, mut size) = (None, None, None);
        for _ in 0..cursor.quick_map()? {
            match cursor.quick_text()? {
                b".name" => name = cursor.text()?,
                b".value_kind" => kind = Some(cursor.quick_text()?),
                b".offset" => offset = Some(cursor.quick_number()?),
                b".size" => size = Some(cursor.quick_number()?),
                _ => cursor.skip()?,
            }
        }
        let (Some(kind), Some(offset), Some(size)) = (kind, offset, size) else {
            return Err(Error::MalformedMetadata);
        };
        Ok(Self { name, kind, offset, size })
    }
}

fn read_triple(cursor: &mut Cursor<'_>) -> Result<[u32; 3]> {
    if cursor.array()? != 3 {
        return Err(Error::MalformedMetadata);
    }
    Ok([cursor.number()?, cursor.number()?, cursor.number()?])
}
