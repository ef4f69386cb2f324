//! Copying a code object into memory and relocating it.

use core::ops::Range;
use elf::abi::{PT_NOTE, SHF_ALLOC, SHN_ABS, SHT_REL, SHT_RELA, STB_WEAK};
use elf::endian::LittleEndian;
use elf::file::Class;
use elf::relocation::{Rela, RelaIterator};

use super::symbol::{Symbols, holds_whole_entries};
use super::{CodeObject, write_at};
use crate::{Error, Result};

const R_AMDGPU_NONE: u32 = 0;
const R_AMDGPU_ABS32_LO: u32 = 1;
const R_AMDGPU_ABS32_HI: u32 = 2;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_ABS32: u32 = 6;
const R_AMDGPU_RELATIVE64: u32 = 13;
/// Packed relative relocations, which no AMDGPU loader applies.
const SHT_RELR: u32 = 19;

/// Gives the address of a variable that the object uses and does not define.
type Resolver<'r> = &'r mut dyn FnMut(&[u8]) -> Option<u64>;
/// Takes the bytes that a relocation puts at an offset into the image.
type Patcher<'p> = &'p mut dyn FnMut(u64, &[u8]) -> Option<()>;

impl CodeObject<'_> {
    /// Builds in `image` the memory that the device must see at the address `base`.
    ///
    /// `image` may be that memory or a staging copy; its first [`image_size`](Self::image_size)
    /// bytes are overwritten. `external` gives the address of each variable that the object uses
    /// and does not define. After the bytes reach the device, its instruction cache must be
    /// invalidated.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `image` is too short or `base` is misaligned, and
    /// [`Error::UndefinedSymbol`] if `external` does not know a symbol that is not weak.
    pub fn load(&self, image: &mut [u8], base: u64, external: Resolver<'_>) -> Result<()> {
        self.load_except(0..0, image, base, external)
    }

    /// The longest run of the image's 4 KiB pages that holds nothing but notes, as offsets. It may
    /// be empty. Notes are often most of an object, and no kernel reads them.
    pub fn note_pages(&self) -> Range<u64> {
        const PAGE: u64 = 4096;
        let pages = self.segments.iter().filter(|it| it.p_type == PT_NOTE).filter_map(|notes| {
            // Notes that no segment loads have an address that means nothing.
            self.loadable_segments().find(|segment| {
                let start = notes.p_offset.checked_sub(segment.p_offset);
                start == notes.p_vaddr.checked_sub(segment.p_vaddr)
                    && start.is_some_and(|it| it.saturating_add(notes.p_filesz) <= segment.p_filesz)
            })?;
            let offset = self.image_offset(notes.p_vaddr, notes.p_filesz)?;
            Some(offset.checked_next_multiple_of(PAGE)?..(offset + notes.p_filesz) / PAGE * PAGE)
        });
        pages.filter(|run| !run.is_empty()).max_by_key(|run| run.end - run.start).unwrap_or(0..0)
    }

    /// As [`load`](Self::load), but the segments' bytes at the offsets `skipped` are not copied.
    ///
    /// # Errors
    /// Those of [`load`](Self::load).
    pub fn load_except(
        &self,
        skipped: Range<u64>,
        image: &mut [u8],
        base: u64,
        external: Resolver<'_>,
    ) -> Result<()> {
        let image = usize::try_from(self.image_size())
            .ok()
            .and_then(|size| image.get_mut(..size))
            .filter(|_| base.is_multiple_of(self.image_align()))
            .ok_or(Error::InvalidArgument)?;
        // Each byte is written once and none is read, which suits memory behind a bus.
        let mut filled: usize = 0;
        for segment in self.loadable_segments() {
            let (offset, bytes) =
                (segment.p_vaddr - self.link_address(), self.segment_bytes(&segment)?);
            image.get_mut(filled..offset as usize).ok_or(Error::MalformedSegment)?.fill(0);
            let [head, tail] = [skipped.start, skipped.end]
                .map(|place| place.saturating_sub(offset).min(bytes.len() as u64));
            write_at(image, offset, &bytes[..head as usize])
                .and_then(|()| write_at(image, offset + tail, &bytes[tail as usize..]))
                .ok_or(Error::MalformedSegment)?;
            filled = offset as usize + bytes.len();
        }
        image.get_mut(filled..).ok_or(Error::MalformedSegment)?.fill(0);
        self.relocate(base, external, &mut |offset, value| write_at(image, offset, value))
    }

    pub(super) fn check_relocations(&self) -> Result<()> {
        self.relocate(0, &mut |_| Some(0), &mut |_, _| Some(()))
    }

    fn relocate(&self, base: u64, external: Resolver<'_>, patch: Patcher<'_>) -> Result<()> {
        let delta = base.wrapping_sub(self.link_address());
        for section in self.sections {
            // Sections that are not loaded hold what the linker has applied already.
            if section.sh_flags & u64::from(SHF_ALLOC) == 0 {
                continue;
            }
            match section.sh_type {
                SHT_RELA if holds_whole_entries(&section) => {}
                SHT_RELA => return Err(Error::MalformedRelocation),
                SHT_REL | SHT_RELR => return Err(Error::UnsupportedRelocation),
                _ => continue,
            }
            let symbols = match section.sh_link {
                0 => Symbols::empty(),
                link => {
                    self.symbol_table(&self.section(link).ok_or(Error::MalformedRelocation)?)?
                }
            };
            let entries = self.section_bytes(&section)?;
            for entry in RelaIterator::new(LittleEndian, Class::ELF64, entries) {
                let (first_byte, len) = match entry.r_type {
                    R_AMDGPU_NONE => continue,
                    R_AMDGPU_ABS64 | R_AMDGPU_RELATIVE64 => (0, 8),
                    R_AMDGPU_ABS32 | R_AMDGPU_ABS32_LO => (0, 4),
                    R_AMDGPU_ABS32_HI => (4, 4),
                    _ => return Err(Error::UnsupportedRelocation),
                };
                let value = self
                    .referent(&entry, &symbols, delta, external)?
                    .wrapping_add_signed(entry.r_addend);
                self.image_offset(entry.r_offset, len as u64)
                    .and_then(|offset| patch(offset, &value.to_le_bytes()[first_byte..][..len]))
                    .ok_or(Error::MalformedRelocation)?;
            }
        }
        Ok(())
    }

    /// The address that a relocation's addend is added to.
    fn referent(
        &self,
        entry: &Rela,
        symbols: &Symbols<'_>,
        delta: u64,
        external: Resolver<'_>,
    ) -> Result<u64> {
        if entry.r_type == R_AMDGPU_RELATIVE64 {
            return Ok(delta);
        }
        if entry.r_sym == 0 {
            return Ok(0);
        }
        let symbol = symbols.get(entry.r_sym).map_err(|_| Error::MalformedRelocation)?;
        if symbol.is_undefined() {
            let fallback = (symbol.st_bind() == STB_WEAK).then_some(0);
            external(symbols.name(&symbol)?).or(fallback).ok_or(Error::UndefinedSymbol)
        } else if symbol.st_shndx == SHN_ABS {
            Ok(symbol.st_value)
        } else {
            self.image_offset(symbol.st_value, 0).ok_or(Error::MalformedSymbol)?;
            Ok(symbol.st_value.wrapping_add(delta))
        }
    }
}
