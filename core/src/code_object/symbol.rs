//! The kernels and variables that a code object exports.

use elf::abi::{
    SHF_ALLOC, SHF_WRITE, SHN_LORESERVE, SHT_DYNSYM, SHT_STRTAB, SHT_SYMTAB, STB_LOCAL, STT_OBJECT,
};
use elf::endian::LittleEndian;
use elf::file::Class;
use elf::section::SectionHeader;
use elf::string_table::StringTable;
use elf::symbol::{Symbol as ElfSymbol, SymbolTable};
use zerocopy::FromBytes;

use super::{CodeObject, KernelDescriptor, bytes_at};
use crate::{Error, Result};

/// The size of an ELF symbol, and of a relocation with an addend.
const ENTRY_SIZE: u64 = 24;

/// A kernel or a variable that a code object defines and exports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol<'a> {
    /// The name. A kernel's ends in `.kd`.
    pub name: &'a [u8],
    /// The number that [`CodeObject::symbol`] takes.
    pub index: u32,
    /// The distance from the start of the loaded image.
    pub offset: u64,
    /// The size in bytes.
    pub size: u64,
    /// The largest alignment that the symbol is sure to have.
    pub align: u64,
    /// Whether it lies in a read-only section.
    pub is_constant: bool,
    /// The descriptor, if this is a kernel.
    pub kernel: Option<KernelDescriptor>,
}

/// How much a code object exports, for sizing tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Census {
    /// Kernels and variables.
    pub symbols: usize,
    /// Kernels alone.
    pub kernels: usize,
    /// The lengths of all their names.
    pub name_bytes: usize,
}

/// An ELF symbol table with its names.
#[derive(Clone, Copy, Debug)]
pub(super) struct Symbols<'a> {
    entries: &'a [u8],
    names: StringTable<'a>,
}

impl<'a> Symbols<'a> {
    pub(super) fn empty() -> Self {
        Self::new(&[], &[])
    }

    fn new(entries: &'a [u8], names: &'a [u8]) -> Self {
        Self { entries, names: StringTable::new(names) }
    }

    pub(super) fn get(&self, index: u32) -> Result<ElfSymbol> {
        SymbolTable::new(LittleEndian, Class::ELF64, self.entries)
            .get(index as usize)
            .map_err(|_| Error::MalformedSymbol)
    }

    pub(super) fn name(&self, symbol: &ElfSymbol) -> Result<&'a [u8]> {
        self.names.get_raw(symbol.st_name as usize).map_err(|_| Error::MalformedSymbol)
    }
}

impl<'a> CodeObject<'a> {
    /// The exported kernels and variables, in the file's order. Functions are not among them.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'a>> + '_ {
        (0..self.symbol_count()).filter_map(|index| self.symbol(index))
    }

    /// The symbol with this [`Symbol::index`].
    pub fn symbol(&self, index: u32) -> Option<Symbol<'a>> {
        self.exported(index).ok()?
    }

    fn symbol_count(&self) -> u32 {
        u32::try_from(self.symbols.entries.len() / ENTRY_SIZE as usize).unwrap_or(u32::MAX)
    }

    /// The full symbol table, or the dynamic one of a stripped object.
    pub(super) fn listed_symbols(&self) -> Result<Symbols<'a>> {
        let find = |kind: u32| self.sections.iter().find(|it| it.sh_type == kind);
        let table = find(SHT_SYMTAB).or_else(|| find(SHT_DYNSYM));
        self.symbol_table(&table.ok_or(Error::MalformedSymbol)?)
    }

    pub(super) fn symbol_table(&self, table: &SectionHeader) -> Result<Symbols<'a>> {
        let names = self.section(table.sh_link).ok_or(Error::MalformedSymbol)?;
        if !matches!(table.sh_type, SHT_SYMTAB | SHT_DYNSYM)
            || names.sh_type != SHT_STRTAB
            || !holds_whole_entries(table)
        {
            return Err(Error::MalformedSymbol);
        }
        Ok(Symbols::new(self.section_bytes(table)?, self.section_bytes(&names)?))
    }

    pub(super) fn check_symbols(&self) -> Result<Census> {
        let mut census = Census::default();
        for index in 0..self.symbol_count() {
            if let Some(symbol) = self.exported(index)? {
                census.symbols += 1;
                census.kernels += usize::from(symbol.kernel.is_some());
                census.name_bytes = census.name_bytes.saturating_add(symbol.name.len());
            }
        }
        Ok(census)
    }

    /// The entry at `index`, or `None` if it is no exported object in memory.
    fn exported(&self, index: u32) -> Result<Option<Symbol<'a>>> {
        let entry = self.symbols.get(index)?;
        if entry.st_symtype() != STT_OBJECT
            || entry.st_bind() == STB_LOCAL
            || entry.is_undefined()
            || entry.st_shndx >= SHN_LORESERVE
        {
            return Ok(None);
        }
        let section = self.section(entry.st_shndx.into()).ok_or(Error::MalformedSymbol)?;
        if section.sh_flags & u64::from(SHF_ALLOC) == 0 {
            return Ok(None);
        }
        let name = self.symbols.name(&entry)?;
        let offset =
            self.image_offset(entry.st_value, entry.st_size).ok_or(Error::MalformedSymbol)?;
        let kernel = name.ends_with(b".kd").then(|| {
            self.descriptor(&section, entry.st_value).ok_or(Error::MalformedKernelDescriptor)
        });
        let align_bits = offset | self.image_align() | section.sh_addralign.max(1);
        Ok(Some(Symbol {
            name,
            index,
            offset,
            size: entry.st_size,
            align: 1 << align_bits.trailing_zeros(),
            is_constant: section.sh_flags & u64::from(SHF_WRITE) == 0,
            kernel: kernel.transpose()?,
        }))
    }

    fn descriptor(&self, section: &SectionHeader, address: u64) -> Option<KernelDescriptor> {
        let size = size_of::<KernelDescriptor>() as u64;
        self.image_offset(address, size)?;
        let start = address.checked_sub(section.sh_addr)?;
        let bytes = bytes_at(self.section_bytes(section).ok()?, start, size)?;
        let descriptor = KernelDescriptor::read_from_bytes(bytes).ok()?;
        let entry = self.image_offset(address.checked_add_signed(descriptor.entry_offset)?, 4)?;
        (address.is_multiple_of(KernelDescriptor::ALIGN)
            && entry.is_multiple_of(KernelDescriptor::ENTRY_ALIGN))
        .then_some(descriptor)
    }
}

pub(super) fn holds_whole_entries(table: &SectionHeader) -> bool {
    table.sh_entsize == ENTRY_SIZE && table.sh_size.is_multiple_of(ENTRY_SIZE)
}
