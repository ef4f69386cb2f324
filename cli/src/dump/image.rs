//! What a loaded AMDGPU code object says about its kernels, where the host can see its image.

use super::process::Process;
use aqlite_core::abi::KernelObject;
use aqlite_core::code_object::KernelDescriptor;

const PAGE: u64 = 4096;
/// How far before a descriptor the image's start is looked for.
const MOST_PAGES: u64 = 1 << 16;
const MOST_SYMBOLS: u64 = 1 << 22;

const PT_DYNAMIC: u32 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;

/// The address of the kernel's first instruction.
pub fn entry(process: &Process, kernel: KernelObject) -> Option<u64> {
    Some(kernel.0.wrapping_add_signed(process.read::<KernelDescriptor>(kernel.0)?.entry_offset))
}

/// The kernel's symbol, from the image's dynamic symbol table.
pub fn kernel_name(process: &Process, kernel: KernelObject) -> Option<Vec<u8>> {
    let pages = (0..MOST_PAGES).map_while(|back| (kernel.0 / PAGE).checked_sub(back));
    let mut starts =
        pages.map_while(|page| Some((page * PAGE, process.read::<[u64; 8]>(page * PAGE)?)));
    let (base, header) =
        starts.find(|(_, header)| header[0].to_le_bytes().starts_with(b"\x7fELF"))?;
    let at = |offset: u64| base.wrapping_add(offset);

    let segments: Vec<[u64; 7]> = process.read_array(at(header[4]), header[7] & 0xffff)?;
    let dynamic = segments.iter().find(|segment| segment[0] as u32 == PT_DYNAMIC)?;
    let tags: Vec<[u64; 2]> = process.read_array(at(dynamic[2]), (dynamic[5] / 16).min(64))?;
    let tag = |wanted: u64| Some(tags.iter().find(|tag| tag[0] == wanted)?[1]);
    // The linker puts the names after the symbols.
    let (symbols, names) = (tag(DT_SYMTAB)?, tag(DT_STRTAB)?);
    let count = (names.checked_sub(symbols)? / 24).min(MOST_SYMBOLS);
    let symbols: Vec<[u64; 3]> = process.read_array(at(symbols), count)?;
    let name = at(names)
        .wrapping_add(symbols.iter().find(|symbol| at(symbol[1]) == kernel.0)?[0] & 0xffff_ffff);
    let bytes = (0..PAGE)
        .map_while(|index| process.read::<u8>(name.wrapping_add(index)).filter(|&byte| byte != 0));
    Some(bytes.collect::<Vec<u8>>().strip_suffix(b".kd")?.to_vec())
}
