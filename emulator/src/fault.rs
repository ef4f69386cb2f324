//! Why a kernel stopped, and where.

use crate::Instruction;
use aqlite_core::Error;
use core::fmt;

/// One of the three kinds of memory that a kernel has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// The machine's memory.
    Global,
    /// A workgroup's memory.
    Group,
    /// A work-item's memory.
    Private,
}

/// What a kernel did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It went outside its memory, or wrote to memory that may only be read.
    Outside {
        /// The kind of memory.
        space: Space,
        /// The first byte's address in that memory.
        address: u64,
        /// The size of the access.
        bytes: u8,
        /// Whether it was a store or an atomic operation.
        writes: bool,
    },
    /// An atomic operation's address is no multiple of its size.
    Misaligned {
        /// That address.
        address: u64,
    },
    /// The instruction is reserved, or is one that the emulator does not have.
    IllegalInstruction,
    /// There is no memory at the program counter.
    NoCode,
    /// It ran `s_trap` with this id. A failed `assert` and `abort` use 2.
    Trap(u8),
    /// It halted a wave.
    Halt,
}

impl Cause {
    /// The error with which the queue faults.
    pub fn error(self) -> Error {
        match self {
            Self::Outside { .. } | Self::NoCode => Error::MemoryFault,
            Self::Misaligned { .. } => Error::ApertureViolation,
            Self::IllegalInstruction => Error::IllegalInstruction,
            Self::Trap(_) | Self::Halt => Error::KernelTrap,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Outside { space, address, bytes, writes } => {
                let place = match (space, writes) {
                    (Space::Global, false) => "every allocation",
                    (Space::Global, true) => "every writable allocation",
                    (Space::Group, _) => "its group memory",
                    (Space::Private, _) => "its private memory",
                };
                let verb = if writes { "writes" } else { "reads" };
                write!(f, "{verb} {bytes} bytes at {address:#x}, outside {place}")
            }
            Self::Misaligned { address } => write!(f, "has a misaligned atomic at {address:#x}"),
            Self::IllegalInstruction => f.write_str("meets an unknown instruction"),
            Self::NoCode => f.write_str("jumps outside every allocation"),
            Self::Trap(id) => write!(f, "traps with id {id}"),
            Self::Halt => f.write_str("halts"),
        }
    }
}

/// A kernel's fault. It displays as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub cause: Cause,
    /// The instruction's address.
    pub pc: u64,
    /// Its distance in bytes from the kernel's first instruction.
    pub offset: i64,
    /// The words there, or zeros past the end of memory.
    pub words: [u32; Instruction::MAX_WORDS],
    /// The workgroup's id.
    pub workgroup: [u32; 3],
    /// The work-item's id in its workgroup. If a whole wave is to blame, its first active one.
    pub work_item: [u32; 3],
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cause, offset, words, workgroup, work_item, .. } = self;
        let (sign, distance) = (if *offset < 0 { "-" } else { "" }, offset.unsigned_abs());
        write!(f, "work-item {work_item:?} of workgroup {workgroup:?} {cause}, ")?;
        write!(f, "at offset {sign}{distance:#x}")?;
        match Instruction::decode(words) {
            _ if *cause == Cause::NoCode => Ok(()),
            Some(instruction) => write!(f, ": {instruction}"),
            None => write!(f, ": {:08x} {:08x}", words[0], words[1]),
        }
    }
}

impl core::error::Error for Fault {}
