//! The ELF container: its header, its segments and the memory they need.

use elf::abi::{EM_AMDGPU, ET_DYN, ET_REL, PT_LOAD, SHT_NOBITS, SHT_NULL};
use elf::endian::LittleEndian;
use elf::section::{SectionHeader, SectionHeaderTable};
use elf::segment::{ProgramHeader, SegmentTable};
use elf::{ElfBytes, ParseError};

use super::symbol::{Census, Symbols};
use super::{Target, bytes_at};
use crate::{Error, Result};

/// The ELF magic, 64 bits, little-endian, ELF version 1, and `ELFOSABI_AMDGPU_HSA`.
const IDENTITY: &[u8; 8] = b"\x7fELF\x02\x01\x01\x40";
/// `EI_ABIVERSION` is this much below the code object version.
const ABI_VERSION_BIAS: u8 = 2;
/// Instructions and descriptors need this alignment, whatever the segments say.
const MINIMUM_ALIGN: u64 = 256;

/// A checked view of a linked AMDGPU code object.
///
/// [`CodeObject::parse`] checks the header, segments, symbols and relocations, so that loading can
/// fail only for a reason outside the file. Metadata is checked as it is read.
#[derive(Clone, Copy, Debug)]
pub struct CodeObject<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) sections: SectionHeaderTable<'a, LittleEndian>,
    pub(super) segments: SegmentTable<'a, LittleEndian>,
    pub(super) symbols: Symbols<'a>,
    census: Census,
    target: Target,
    version: u8,
    image_start: u64,
    image_size: u64,
    image_align: u64,
}

impl<'a> CodeObject<'a> {
    /// Checks `bytes`, which may have any alignment and may go on past the object's end.
    ///
    /// # Errors
    /// [`Error::NotACodeObject`], [`Error::UnsupportedCodeObjectVersion`],
    /// [`Error::UnlinkedCodeObject`], [`Error::UnknownTarget`], [`Error::TruncatedCodeObject`], or
    /// the `Malformed` error that names the damaged part.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if bytes.iter().zip(IDENTITY).any(|(byte, expected)| byte != expected) {
            return Err(Error::NotACodeObject);
        }
        let file = ElfBytes::<LittleEndian>::minimal_parse(bytes).map_err(header_error)?;
        let header = &file.ehdr;
        if header.e_machine != EM_AMDGPU {
            return Err(Error::NotACodeObject);
        }
        let version = header.abiversion.saturating_add(ABI_VERSION_BIAS);
        if !(4..=6).contains(&version) {
            return Err(Error::UnsupportedCodeObjectVersion);
        }
        match header.e_type {
            ET_DYN => {}
            ET_REL => return Err(Error::UnlinkedCodeObject),
            _ => return Err(Error::MalformedCodeObject),
        }
        let mut object = Self {
            bytes,
            target: Target::from_elf_flags(header.e_flags, version)?,
            sections: file.section_headers().ok_or(Error::MalformedCodeObject)?,
            segments: file.segments().ok_or(Error::MalformedCodeObject)?,
            symbols: Symbols::empty(),
            census: Census::default(),
            version,
            image_start: 0,
            image_size: 0,
            image_align: MINIMUM_ALIGN,
        };
        object.measure_image()?;
        for section in object.sections {
            object.section_bytes(&section)?;
        }
        object.symbols = object.listed_symbols()?;
        object.census = object.check_symbols()?;
        object.check_relocations()?;
        Ok(object)
    }

    /// The bytes that were parsed.
    pub const fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The code object version: 4, 5 or 6.
    pub const fn version(&self) -> u8 {
        self.version
    }

    /// The processor and features that the code was built for.
    pub const fn target(&self) -> Target {
        self.target
    }

    /// How many [symbols](Self::symbols) it has.
    pub const fn census(&self) -> Census {
        self.census
    }

    /// The bytes of memory that the loaded object takes.
    pub const fn image_size(&self) -> u64 {
        self.image_size
    }

    /// The alignment that the loaded object's address needs: a power of two.
    pub const fn image_align(&self) -> u64 {
        self.image_align
    }

    /// The address that the file gives the image's first byte; 0 unless it was linked otherwise.
    pub const fn link_address(&self) -> u64 {
        self.image_start
    }

    pub(super) fn loadable_segments(&self) -> impl Iterator<Item = ProgramHeader> + 'a {
        self.segments.iter().filter(|it| it.p_type == PT_LOAD)
    }

    pub(super) fn segment_bytes(&self, segment: &ProgramHeader) -> Result<&'a [u8]> {
        bytes_at(self.bytes, segment.p_offset, segment.p_filesz).ok_or(Error::TruncatedCodeObject)
    }

    pub(super) fn section(&self, index: u32) -> Option<SectionHeader> {
        self.sections.get(index as usize).ok()
    }

    pub(super) fn section_bytes(&self, section: &SectionHeader) -> Result<&'a [u8]> {
        if matches!(section.sh_type, SHT_NULL | SHT_NOBITS) {
            return Ok(&[]);
        }
        bytes_at(self.bytes, section.sh_offset, section.sh_size).ok_or(Error::TruncatedCodeObject)
    }

    /// The place in the image of `len` bytes that the file puts at `address`, if all are inside.
    pub(super) fn image_offset(&self, address: u64, len: u64) -> Option<u64> {
        let offset = address.checked_sub(self.image_start)?;
        (offset.checked_add(len)? <= self.image_size).then_some(offset)
    }

    /// Finds the span of the segments, which must rise without overlapping.
    fn measure_image(&mut self) -> Result<()> {
        let mut start = None;
        let mut end = 0;
        for segment in self.loadable_segments() {
            self.segment_bytes(&segment)?;
            let align = segment.p_align.max(1);
            if segment.p_vaddr < end
                || segment.p_filesz > segment.p_memsz
                || !align.is_power_of_two()
            {
                return Err(Error::MalformedSegment);
            }
            end = segment.p_vaddr.checked_add(segment.p_memsz).ok_or(Error::MalformedSegment)?;
            start.get_or_insert(segment.p_vaddr);
            self.image_align = self.image_align.max(align);
        }
        self.image_start = start.ok_or(Error::MalformedSegment)? & !(self.image_align - 1);
        self.image_size = end - self.image_start;
        if self.image_size == 0 {
            return Err(Error::MalformedSegment);
        }
        Ok(())
    }
}

fn header_error(error: ParseError) -> Error {
    match error {
        ParseError::SliceReadError(_) => Error::TruncatedCodeObject,
        _ => Error::MalformedCodeObject,
    }
}
