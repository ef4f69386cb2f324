//! Finds the callers in a copy of a kernel's stack.
//!
//! The program only copies its stack, so nothing that is found there can harm it. A frame is undone
//! by its file's `.eh_frame` where that covers it, and otherwise by its frame pointer.

use crate::names::Names;
use addr2line::gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindSection,
};
use aqlite_os_linux::probe::Record;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const WORD: u64 = size_of::<usize>() as u64;
/// DWARF's numbers for the stack pointer and the frame pointer.
const SP_AND_FP: [u16; 2] = cfg_select! {
    target_arch = "x86_64" => { [7, 6] }
    target_arch = "x86" => { [4, 5] }
    target_arch = "aarch64" => { [31, 29] }
    _ => { [2, 8] }
};
/// AArch64 may sign a return address in the bits above these.
const ADDRESS_MASK: u64 = if cfg!(target_arch = "aarch64") { (1 << 48) - 1 } else { u64::MAX };

/// A frame that seems to end further than this beyond the top was found by a false frame pointer.
const LARGEST_GLUE_FRAME: u64 = 16 << 10;

/// Where a sample was, and then the calls that led there.
#[derive(PartialEq, Eq, Hash)]
pub struct Stack {
    /// At least one.
    pub addresses: Vec<u64>,
    /// Whether the outer calls could not be found.
    pub is_cut: bool,
}

/// How to undo a frame. Saved registers are at offsets from the caller's stack pointer.
#[derive(Clone, Copy)]
struct Rule {
    /// The caller's stack pointer is `offset` from the frame pointer, or else from the stack pointer.
    is_from_fp: bool,
    offset: i64,
    /// `None` for a register that still has the caller's value.
    saved_fp: Option<i64>,
    saved_return: Option<i64>,
}

impl Rule {
    const FRAME_POINTER: Self = Self {
        is_from_fp: true,
        offset: if cfg!(target_arch = "riscv64") { 0 } else { 2 * WORD as i64 },
        saved_fp: Some(-2 * WORD as i64),
        saved_return: Some(-(WORD as i64)),
    };
}

/// A file's `.eh_frame`.
struct Table {
    section: Vec<u8>,
    bases: BaseAddresses,
    /// The offset of each function's entry, by the function's address.
    entries: BTreeMap<u64, usize>,
}

impl Table {
    fn read(path: &Path) -> Option<Self> {
        let cache = object::ReadCache::new(std::fs::File::open(path).ok()?);
        let file = object::File::parse(&cache).ok()?;
        let section = file.section_by_name(".eh_frame")?;
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let (section, mut entries) = (section.data().ok()?.to_vec(), BTreeMap::new());
        let frames = EhFrame::new(&section, NativeEndian);
        let mut all = frames.entries(&bases);
        while let Ok(Some(entry)) = all.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                entries.insert(entry.initial_address(), entry.offset());
            }
        }
        Some(Self { section, bases, entries })
    }

    fn rule(&self, address: u64) -> Option<Rule> {
        let frames = EhFrame::new(&self.section, NativeEndian);
        let offset = EhFrameOffset(*self.entries.range(..=address).next_back()?.1);
        let entry = frames.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&frames, &self.bases, &mut context, address).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let saved = |register: Register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        SP_AND_FP.contains(&register.0).then(|| Rule {
            is_from_fp: register.0 == SP_AND_FP[1],
            offset,
            saved_fp: saved(Register(SP_AND_FP[1])),
            saved_return: saved(entry.cie().return_address_register()),
        })
    }
}

#[derive(Default)]
pub struct Unwinder {
    /// The stack of each worker's next sample, by runtime and worker.
    copies: FxHashMap<(u16, u64), Vec<u8>>,
    tables: FxHashMap<PathBuf, Option<Table>>,
    /// By runtime and address.
    rules: FxHashMap<(u16, u64), Rule>,
    /// Whether the last record's text goes on in the next.
    is_in_piece: bool,
}

impl Unwinder {
    /// Takes a `Kind::Stack`. A piece that follows a dropped one is left out.
    pub fn add_piece(&mut self, record: &Record) {
        let [worker, offset, ..] = record.words;
        let copy = self.copies.entry((record.runtime, worker)).or_default();
        if !std::mem::replace(&mut self.is_in_piece, record.detail & Record::MORE != 0) {
            copy.truncate(offset as usize);
        }
        if copy.len() as u64 >= offset {
            copy.extend(record.text());
        }
    }

    /// The stack of a `Kind::Sample`.
    pub fn unwind(&mut self, sample: &Record, names: &Names) -> Stack {
        let [pc, _, bottom, mut fp, link, top, worker] = sample.words;
        let copy = self.copies.remove(&(sample.runtime, worker)).unwrap_or_default();
        let word = |address: u64| {
            let bytes = copy.get(usize::try_from(address.checked_sub(bottom)?).ok()?..)?;
            Some(usize::from_ne_bytes(*bytes.first_chunk()?) as u64)
        };
        let (mut addresses, mut sp) = (vec![pc], bottom);
        if top == 0 {
            return Stack { addresses, is_cut: false };
        }
        loop {
            let is_innermost = addresses.len() == 1;
            let rule = self.rule(sample.runtime, addresses[addresses.len() - 1], names);
            let outer_sp = if rule.is_from_fp { fp } else { sp }.wrapping_add_signed(rule.offset);
            // The frame that holds the top is the runtime's, which called the kernel.
            if sp <= top && top < outer_sp && outer_sp - top < LARGEST_GLUE_FRAME {
                addresses.truncate(addresses.len().max(2) - 1);
                return Stack { addresses, is_cut: false };
            }
            let saved = |offset: i64| word(outer_sp.wrapping_add_signed(offset));
            let caller = rule.saved_return.map_or(is_innermost.then_some(link), saved);
            // A return address is after its call, and so may be in another line or function.
            let call = caller.and_then(|address| (address & ADDRESS_MASK).checked_sub(1));
            let has_moved = outer_sp > sp || (is_innermost && outer_sp == sp);
            match call.filter(|&call| has_moved && names.module(sample.runtime, call).is_some()) {
                Some(call) => addresses.push(call),
                None => return Stack { addresses, is_cut: true },
            }
            // An epilogue leaves the slot of a register that it has restored below the copy.
            (sp, fp) = (outer_sp, rule.saved_fp.and_then(saved).unwrap_or(fp));
        }
    }

    fn rule(&mut self, runtime: u16, address: u64, names: &Names) -> Rule {
        *self.rules.entry((runtime, address)).or_insert_with(|| {
            let from_table = names.module(runtime, address).and_then(|(path, bias)| {
                let table = self.tables.entry(path.into()).or_insert_with(|| Table::read(path));
                table.as_ref()?.rule(address - bias)
            });
            from_table.unwrap_or(Rule::FRAME_POINTER)
        })
    }
}
