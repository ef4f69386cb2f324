//! Ops: what instructions are [lowered](crate::lower) to, and the interpreter runs.
//!
//! An op is a handler with its operands resolved. Most instructions are one op. Each modifier adds
//! an op of its own, so no handler tests for modifiers.

use crate::fault::Cause;
use crate::isa::{Access, Segment, Type};
use crate::memory::Regions;
use crate::simd::Handlers;
use crate::wave::{Vector, Wave, extra};
use crate::{Launch, Machine};
use core::sync::atomic::AtomicU64;

/// What the interpreter does after an op.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Next,
    /// Goes on at the wave's `pc`. The next two do so later.
    Jump,
    Barrier,
    Sleep,
    End,
    /// The [`Context`] says why.
    Fault,
}

/// # Safety
/// The host has the instructions of the [`Level`](crate::simd::Level) that chose it.
pub(crate) type Handler = unsafe fn(&mut Wave, &Op, &mut Context<'_, '_>) -> Flow;

/// An ALU opcode's name, types and behaviour.
#[derive(Clone, Copy)]
pub(crate) struct Opcode {
    pub name: &'static str,
    pub sources: [Type; 3],
    pub result: Type,
    /// Whether it also gives a bit for each lane.
    pub writes_mask: bool,
    pub handlers: Handlers,
}

/// An op's source: a vector register, or a scalar register's bits together with a constant's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Source {
    register: u16,
    constant: u64,
}

impl Source {
    const SCALAR: u16 = 0x8000;
    pub const NONE: Self = Self::constant(0);

    pub const fn vector(register: u16) -> Self {
        Self { register, constant: 0 }
    }

    pub const fn scalar(register: u8) -> Self {
        Self { register: Self::SCALAR | register as u16, constant: 0 }
    }

    pub const fn constant(constant: u64) -> Self {
        Self { constant, ..Self::scalar(extra::ZERO) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub handler: Handler,
    /// The instruction's address.
    pub pc: u64,
    constants: [u64; 3],
    registers: [u16; 3],
    pub result: u16,
    /// Whatever else the handler needs, such as an offset.
    pub immediate: u32,
    /// A second register: scalar for a mask, vector for an atomic's second operand.
    pub second: u8,
    /// How many of the block's instructions have run once this op has.
    pub count: u8,
    /// For memory.
    pub segment: Segment,
    pub access: Access,
    pub bytes: u8,
    /// Whether the address is a pair of vector registers.
    pub wide_address: bool,
}

impl Op {
    pub fn new(handler: Handler, result: u16, sources: [Source; 3]) -> Self {
        Self {
            handler,
            pc: 0,
            constants: sources.map(|source| source.constant),
            registers: sources.map(|source| source.register),
            result,
            immediate: 0,
            second: extra::SINK,
            count: 0,
            segment: Segment::Global,
            access: Access::Nop,
            bytes: 0,
            wide_address: false,
        }
    }

    /// The vector register that a source is, if it is one.
    #[inline(always)]
    pub fn vector(&self, source: usize) -> Option<u16> {
        let register = self.registers[source];
        (register < Source::SCALAR).then_some(register)
    }

    #[inline(always)]
    pub fn constant(&self, source: usize) -> u64 {
        self.constants[source]
    }

    /// The register of a scalar source.
    #[inline(always)]
    pub fn scalar_register(&self, source: usize) -> u8 {
        self.registers[source] as u8
    }

    /// The value of a scalar source.
    #[inline(always)]
    pub fn scalar(&self, wave: &Wave, source: usize, ty: Type) -> u64 {
        let register = self.scalar_register(source);
        let value =
            if ty.bits() == 64 { wave.pair(register) } else { wave.scalar(register).into() };
        value | self.constants[source]
    }

    /// A register that holds a source. A scalar is first spread over an extra one.
    #[inline(always)]
    pub fn stage(&self, wave: &mut Wave, source: usize, ty: Type) -> u16 {
        if let Some(register) = self.vector(source) {
            return register;
        }
        let (value, splat) = (self.scalar(wave, source, ty), extra::SPLATS + 2 * source as u16);
        *wave.vector_mut(splat) = Vector::splat(value as u32);
        if ty.bits() == 64 {
            *wave.vector_mut(splat + 1) = Vector::splat((value >> 32) as u32);
        }
        splat
    }
}

/// All that a wave can reach beyond its registers.
pub(crate) struct Context<'a, 'machine> {
    pub regions: &'a mut Regions<'machine>,
    pub launch: &'a Launch,
    /// Waves that have reached the grid's barrier, over all of its rounds.
    pub arrivals: &'a AtomicU64,
    pub group: &'a mut [u8],
    /// Of the whole workgroup.
    pub scratch: &'a mut [Vector],
    /// The cause, and the lane.
    pub fault: (Cause, usize),
}

impl Context<'_, '_> {
    pub fn machine(&self) -> &dyn Machine {
        self.regions.machine()
    }

    /// As in hardware, one vector for each 32-bit word of a work-item's memory.
    #[inline(always)]
    pub fn private(&mut self, wave: &Wave) -> &mut [Vector] {
        let (index, words) = (wave.index as usize, self.launch.private_words());
        self.scratch.get_mut(index * words..(index + 1) * words).unwrap_or_default()
    }

    /// Blames a fault on the first active lane.
    #[cold]
    pub fn fail(&mut self, wave: &Wave, cause: Cause) -> Flow {
        self.fail_in_lane(wave.exec().trailing_zeros() as usize % crate::LANES, cause)
    }

    #[cold]
    pub fn fail_in_lane(&mut self, lane: usize, cause: Cause) -> Flow {
        self.fault = (cause, lane);
        Flow::Fault
    }
}
