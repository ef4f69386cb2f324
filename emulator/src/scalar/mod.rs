//! The scalar unit: arithmetic, branches and control.

mod control;
mod table;

pub(crate) use control::{illegal, jump_to_next};
pub(crate) use table::opcode;

use crate::fault::Cause;
use crate::isa::Type;
use crate::op::{Context, Flow, Op};
use crate::value::Value;
use crate::wave::Wave;

// What each format adds to its opcodes, so that one table holds them all.
pub(crate) const SOP2: u16 = 0x000;
pub(crate) const SOP1: u16 = 0x100;
pub(crate) const SOPC: u16 = 0x200;
pub(crate) const SOPK: u16 = 0x300;
pub(crate) const SOPP: u16 = 0x400;

pub(crate) const SENDMSG_RTN: [u16; 2] = [0x14c, 0x14d];
pub(crate) const SETREG: u16 = 0x312;
pub(crate) const SETREG_IMM32: u16 = 0x313;

/// Whether the instruction never goes straight on to the next. Those that may change `MODE` jump,
/// since blocks are lowered for one mode.
pub(crate) fn ends_block(number: u16) -> bool {
    matches!(number, 0x148..=0x14a | 0x312..=0x314 | 0x403 | 0x410..=0x412 | 0x420 | 0x430 | 0x43d)
}

/// Whether the instruction is about timing alone, and can be left out.
pub(crate) fn does_nothing(number: u16) -> bool {
    match number {
        0x301 | 0x31a | 0x31b | 0x400 | 0x404..=0x408 | 0x427..=0x42a | 0x434 | 0x435 => true,
        0x438..=0x43c => true,
        // Waiting for loads is an acquire fence, which x86-64 gives without asking.
        0x319 | 0x409 => cfg!(target_arch = "x86_64"),
        _ => false,
    }
}

/// What a scalar opcode returns.
trait Outcome {
    /// The type of its `SDST`.
    const TYPE: Type = Type::None;
    fn apply(self, wave: &mut Wave, op: &Op, context: &mut Context) -> Flow;
}

/// A `bool` is the new SCC, and any other value goes to `SDST`.
impl<T: Value> Outcome for T {
    const TYPE: Type = if matches!(T::TYPE, Type::Mask) { Type::None } else { T::TYPE };

    #[inline(always)]
    fn apply(self, wave: &mut Wave, op: &Op, _: &mut Context) -> Flow {
        match T::TYPE {
            Type::None => {}
            Type::Mask => wave.set_scc(self.pack() != 0),
            ty if ty.bits() == 64 => wave.set_pair(op.result as u8, self.pack()),
            _ => wave.set_scalar(op.result as u8, self.pack() as u32),
        }
        Flow::Next
    }
}

impl Outcome for Flow {
    #[inline(always)]
    fn apply(self, _: &mut Wave, _: &Op, _: &mut Context) -> Flow {
        self
    }
}

impl<T: Value, Then: Outcome> Outcome for (T, Then) {
    const TYPE: Type = T::TYPE;

    #[inline(always)]
    fn apply(self, wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
        self.0.apply(wave, op, context);
        self.1.apply(wave, op, context)
    }
}

/// `None` means that the operands ask for something that does not exist.
impl<T: Outcome> Outcome for Option<T> {
    const TYPE: Type = T::TYPE;

    fn apply(self, wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
        match self {
            Some(outcome) => outcome.apply(wave, op, context),
            None => context.fail(wave, Cause::IllegalInstruction),
        }
    }
}

/// A value that also sets SCC, to whether it is nonzero.
struct Tested<T>(T);

impl<T: Value> Outcome for Tested<T> {
    const TYPE: Type = T::TYPE;

    #[inline(always)]
    fn apply(self, wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
        (self.0, self.0.pack() != 0).apply(wave, op, context)
    }
}
