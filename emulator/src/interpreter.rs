//! Runs one wave, a block of instructions at a time.
//!
//! A block starts wherever a wave arrives, and runs on through conditional branches. It is lowered
//! once for each dispatch, so code that changes between dispatches is seen.
#![allow(unsafe_code)]

use crate::isa::Instruction;
use crate::lower::{Lowering, MAX_OPS};
use crate::memory::Regions;
use crate::op::{Context, Flow, Op};
use crate::simd::Level;
use crate::wave::{Mode, Wave};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

const OPS: usize = 16 * 1024;
const BLOCKS: usize = 4096;
const BLOCK_INSTRUCTIONS: u8 = 128;

/// Where a thread shows what it is running, for a sampler or a debugger. The stores are relaxed.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    /// The address of the instruction.
    pub pc: &'a AtomicU64,
    /// The lanes that were active after the last branch.
    pub exec: &'a AtomicU32,
    /// The workgroup's id.
    pub workgroup: &'a [AtomicU32; 3],
}

#[derive(Clone, Copy)]
struct Block {
    pc: u64,
    /// It counts only while this is the interpreter's.
    generation: u64,
    mode: Mode,
    first_op: u32,
}

/// What one thread needs to run waves: about a megabyte of lowered code.
pub struct Interpreter {
    level: Level,
    /// The [`Execution`](crate::Execution) whose code it holds.
    execution: u64,
    generation: u64,
    instructions: u64,
    /// By address. A block takes the place of any other there.
    blocks: [Block; BLOCKS],
    /// When it is full, all blocks are forgotten.
    ops: heapless::Vec<Op, OPS>,
}

impl Interpreter {
    /// Makes one in place, since it is too large for a stack.
    pub fn new(place: &mut MaybeUninit<Self>, level: Level) -> &mut Self {
        let this = place.as_mut_ptr();
        // SAFETY: each field is written before the whole is referred to. Zero is valid for a block.
        unsafe {
            (&raw mut (*this).level).write(level);
            (&raw mut (*this).execution).write(0);
            (&raw mut (*this).generation).write(1);
            (&raw mut (*this).instructions).write(0);
            (&raw mut (*this).blocks).write_bytes(0, 1);
            (&raw mut (*this).ops).write(const { heapless::Vec::new() });
            place.assume_init_mut()
        }
    }

    /// How many instructions it has run, each for one whole wave.
    pub fn instructions(&self) -> u64 {
        self.instructions
    }

    pub(crate) fn enter(&mut self, execution: u64) {
        if core::mem::replace(&mut self.execution, execution) != execution {
            self.forget_blocks();
        }
    }

    fn forget_blocks(&mut self) {
        self.generation += 1;
        self.ops.clear();
    }

    /// Runs `wave` until it stops, or for about `budget` instructions, which gives [`Flow::Jump`].
    /// After a fault its `pc` is the instruction's.
    pub(crate) fn run(
        &mut self,
        wave: &mut Wave,
        context: &mut Context,
        position: Position,
        budget: u64,
    ) -> Flow {
        let end = self.instructions + budget;
        loop {
            let slot = (wave.pc / 4) as usize % BLOCKS;
            let block = &self.blocks[slot];
            if (block.pc, block.mode, block.generation) != (wave.pc, wave.mode, self.generation) {
                self.blocks[slot] = self.lower(wave.pc, wave.mode, context.regions);
            }
            position.exec.store(wave.exec(), Relaxed);
            for op in self.ops.get(self.blocks[slot].first_op as usize..).unwrap_or_default() {
                position.pc.store(op.pc, Relaxed);
                // SAFETY: lowering chose the handler for our level, which the host has.
                let flow = unsafe { (op.handler)(wave, op, context) };
                if flow == Flow::Next {
                    continue;
                }
                self.instructions += u64::from(op.count);
                if flow == Flow::Fault {
                    wave.pc = op.pc;
                }
                if flow != Flow::Jump || self.instructions >= end {
                    return flow;
                }
                break;
            }
        }
    }

    /// Lowers the block at `pc`. Its last op never gives [`Flow::Next`].
    #[cold]
    fn lower(&mut self, pc: u64, mode: Mode, regions: &mut Regions) -> Block {
        let has_room = |ops: &[Op]| ops.len() + MAX_OPS < OPS;
        if !has_room(&self.ops) {
            self.forget_blocks();
        }
        let block =
            Block { pc, generation: self.generation, mode, first_op: self.ops.len() as u32 };
        let mut lowering = Lowering { ops: &mut self.ops, level: self.level, mode, pc, count: 0 };
        let mut next = pc;
        while lowering.count < BLOCK_INSTRUCTIONS && has_room(lowering.ops) {
            (lowering.pc, lowering.count) = (next, lowering.count + 1);
            let mut words = [0; Instruction::MAX_WORDS];
            let fetched =
                if next.is_multiple_of(4) { regions.read_words(next, &mut words) } else { 0 };
            let Some(instruction) = words.get(..fetched).and_then(Instruction::decode) else {
                lowering.illegal(fetched > 0);
                break;
            };
            next = next.wrapping_add(4 * instruction.words() as u64);
            if !lowering.instruction(&instruction) {
                break;
            }
        }
        lowering.jump(next);
        block
    }
}
