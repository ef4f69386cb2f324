//! The two ways in which a GPU says that a queue cannot go on.

use crate::Error;

/// What the firmware wants when it stores a code in a queue's inactive signal and stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stall {
    /// More scratch memory, for waves of this many lanes.
    Scratch {
        /// 32 or 64.
        lanes: u32,
    },
    /// To give back scratch memory that it was lent for one dispatch.
    ScratchUsed,
    /// Nothing: the queue has failed.
    Fault(Error),
}

/// The cause that belongs to the first of `causes`' bits that is set in `mask`.
fn first_cause(mask: u64, causes: &[(u8, Error)]) -> Error {
    let found = causes.iter().find(|(bit, _)| mask >> bit & 1 != 0);
    found.map_or(Error::DeviceLost, |&(_, cause)| cause)
}

impl Stall {
    /// Decodes an inactive signal's value. `None` while the queue runs.
    pub fn decode(code: u64) -> Option<Self> {
        const SCRATCH_64: u64 = 1;
        const SCRATCH_USED: u64 = 1 << 9;
        const SCRATCH_32: u64 = 1 << 10;
        const CAUSES: [(u8, Error); 10] = [
            (1, Error::InvalidGrid),
            (2, Error::GroupMemoryTooLarge),
            (3, Error::InvalidKernel),
            (5, Error::InvalidPacket),
            (6, Error::InvalidWorkgroup),
            (7, Error::TooManyRegisters),
            (8, Error::InvalidPacket),
            (29, Error::ApertureViolation),
            (30, Error::IllegalInstruction),
            (31, Error::KernelTrap),
        ];
        Some(match code {
            0 => return None,
            SCRATCH_USED => Self::ScratchUsed,
            _ if code & SCRATCH_32 != 0 => Self::Scratch { lanes: 32 },
            _ if code & SCRATCH_64 != 0 => Self::Scratch { lanes: 64 },
            _ => Self::Fault(first_cause(code, &CAUSES)),
        })
    }
}

/// Decodes the word in which the driver sets bit `n - 1` for exception code `n`. `None` if no
/// bit is set.
pub fn exception_cause(mask: u64) -> Option<Error> {
    // The specific causes come first: a wave that faults may also report a trap.
    const CAUSES: [(u8, Error); 14] = [
        (4, Error::IllegalInstruction),
        (5, Error::MemoryFault),
        (6, Error::ApertureViolation),
        (1, Error::KernelTrap),
        (2, Error::KernelTrap),
        (3, Error::KernelTrap),
        (16, Error::InvalidGrid),
        (17, Error::GroupMemoryTooLarge),
        (18, Error::InvalidKernel),
        (19, Error::InvalidPacket),
        (20, Error::InvalidPacket),
        (21, Error::InvalidWorkgroup),
        (22, Error::TooManyRegisters),
        (23, Error::InvalidPacket),
    ];
    (mask != 0).then(|| first_cause(mask << 1, &CAUSES))
}
