//! Branches, traps, messages and hardware registers.

use crate::fault::Cause;
use crate::isa::named::{M0, TTMP, VCC};
use crate::isa::{bit, field};
use crate::op::{Context, Flow, Op};
use crate::wave::{Mode, Wave};
use core::sync::atomic::{Ordering, fence};

/// The address of the next instruction, which is every scalar op's third source.
pub(super) fn next_pc(op: &Op) -> u64 {
    op.constant(2)
}

pub(super) fn jump(wave: &mut Wave, target: u64) -> Flow {
    wave.pc = target;
    Flow::Jump
}

pub(super) fn branch(wave: &mut Wave, op: &Op, words: i16, taken: bool) -> Flow {
    if taken {
        jump(wave, next_pc(op).wrapping_add_signed(4 * i64::from(words)))
    } else {
        Flow::Next
    }
}

pub(super) fn pause(wave: &mut Wave, op: &Op, flow: Flow) -> Flow {
    wave.pc = next_pc(op);
    flow
}

/// The last op of every block.
pub(crate) fn jump_to_next(wave: &mut Wave, op: &Op, _: &mut Context) -> Flow {
    jump(wave, next_pc(op))
}

/// Stands for words that could not be decoded or, if `immediate` is 0, fetched.
pub(crate) fn illegal(wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
    context.fail(wave, if op.immediate == 0 { Cause::NoCode } else { Cause::IllegalInstruction })
}

/// A kernel's fences are made of these two waits. They pair with the host's fences, and with the
/// same waits in waves on other threads.
pub(super) fn wait_for_loads() {
    fence(Ordering::Acquire);
}

pub(super) fn wait_for_stores() {
    fence(Ordering::SeqCst);
}

pub(super) fn halt(wave: &Wave, context: &mut Context, control: u16) -> Flow {
    if control & 1 == 0 { Flow::Next } else { context.fail(wave, Cause::Halt) }
}

/// The bit of `STATUS` that is set inside the trap handler.
const PRIVILEGED: u32 = 1 << 5;

/// With a trap handler, this does what the driver's first-level handler does before calling it.
pub(super) fn trap(wave: &mut Wave, op: &Op, context: &mut Context, id: u8) -> Flow {
    const DEBUG_TRAP: u8 = 3;
    let Some(handler) = context.launch.trap_handler else {
        return match id {
            DEBUG_TRAP => jump(wave, next_pc(op)),
            _ => context.fail(wave, Cause::Trap(id)),
        };
    };
    wave.set_pair(TTMP, op.pc | u64::from(id) << 48);
    wave.set_scalar(TTMP + 12, status(wave));
    wave.set_pair(TTMP + 14, handler.data);
    wave.status |= PRIVILEGED;
    jump(wave, handler.code)
}

pub(super) fn return_from_trap(wave: &mut Wave, target: u64) -> Flow {
    wave.status &= !PRIVILEGED;
    jump(wave, target & ((1 << 48) - 1))
}

pub(super) fn send(wave: &Wave, context: &Context, message: u16) -> Option<()> {
    const INTERRUPT: u16 = 1;
    const DEALLOCATE_VECTORS: u16 = 3;
    if message == INTERRUPT {
        context.machine().interrupt(wave.scalar(M0), wave.status & PRIVILEGED != 0);
    }
    matches!(message, INTERRUPT | DEALLOCATE_VECTORS).then_some(())
}

pub(super) fn ask(context: &Context, message: u16) -> Option<u64> {
    const DOORBELL: u16 = 128;
    const REAL_TIME: u16 = 131;
    match message {
        DOORBELL => Some(context.launch.doorbell_id.into()),
        REAL_TIME => Some(context.machine().now()),
        _ => None,
    }
}

const MODE: u16 = 1;
const STATUS: u16 = 2;
const TRAP_STATUS: u16 = 3;
const HARDWARE_ID_1: u16 = 23;
const HARDWARE_ID_2: u16 = 24;
const SHADER_CYCLES: u16 = 29;

/// Two fields of `MODE`, as `s_setreg` would name them.
pub(super) const ROUNDING: u16 = MODE | 3 << 11;
pub(super) const DENORMALS: u16 = MODE | 4 << 6 | 3 << 11;

/// The register, first bit and mask of bits that `s_getreg` or `s_setreg` names.
fn place(operand: u16) -> (u16, u32, u32) {
    let first = field(operand.into(), 6, 5);
    (operand & 63, first, (u32::MAX >> (31 - (operand >> 11))) << first)
}

fn status(wave: &Wave) -> u32 {
    let (exec_is_zero, vcc_is_zero) = (wave.exec() == 0, wave.scalar(VCC) == 0);
    let flags = u32::from(wave.scc()) | u32::from(exec_is_zero) << 9 | u32::from(vcc_is_zero) << 10;
    wave.status & !0x601 | flags
}

pub(super) fn get_register(wave: &Wave, context: &Context, operand: u16) -> Option<u32> {
    let (register, first, mask) = place(operand);
    let value = match register {
        MODE => wave.mode.0,
        STATUS => status(wave),
        TRAP_STATUS => wave.trap_status,
        // The wave's slot. Every wave claims to be on the first compute unit.
        HARDWARE_ID_1 => wave.index,
        HARDWARE_ID_2 => 0,
        SHADER_CYCLES => field(context.machine().now() as u32, 0, 20),
        _ => return None,
    };
    Some((value & mask) >> first)
}

pub(super) fn set_register(wave: &mut Wave, op: &Op, operand: u16, value: u32) -> Option<Flow> {
    let (register, first, mask) = place(operand);
    let updated = |old: u32| old & !mask | value << first & mask;
    match register {
        MODE => wave.mode = Mode(updated(wave.mode.0)),
        STATUS => {
            wave.status = updated(status(wave));
            wave.set_scc(bit(wave.status, 0));
        }
        TRAP_STATUS => wave.trap_status = updated(wave.trap_status),
        _ => return None,
    }
    Some(jump(wave, next_pc(op)))
}
