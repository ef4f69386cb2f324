//! A wave's registers.
//!
//! Both register files are longer than the hardware's. The extra registers hold the values that
//! pass between the [ops](crate::op) of one instruction.

use crate::float::Rounding;
use crate::isa::named::{EXEC, SCC};
use crate::isa::{Type, bit, field};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Work-items in a wave.
pub const LANES: usize = 32;

/// One 32-bit value for each lane.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
pub(crate) struct Vector(pub [u32; LANES]);

impl Vector {
    #[inline(always)]
    pub const fn splat(value: u32) -> Self {
        Self([value; LANES])
    }

    /// Written so that the compiler vectorises it.
    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> u32) -> Self {
        let mut vector = Self::splat(0);
        for lane in 0..LANES {
            vector.0[lane] = value(lane);
        }
        vector
    }
}

pub(crate) static LANE_NUMBERS: Vector = {
    let (mut numbers, mut lane) = (Vector::splat(0), 0);
    while lane < LANES {
        numbers.0[lane] = lane as u32;
        lane += 1;
    }
    numbers
};

/// The lanes whose bits are set, lowest first.
#[inline(always)]
pub(crate) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        Some(lane % LANES)
    })
}

/// The extra registers. Each name has room for a pair.
pub(crate) mod extra {
    /// Scalar: never written.
    pub const ZERO: u8 = 192;
    /// Scalar: never read.
    pub const SINK: u8 = 194;
    /// Scalar: `EXEC`, while an instruction runs on fewer lanes.
    pub const SAVED_EXEC: u8 = 196;

    /// Vector: three scalar sources, spread over the lanes.
    pub const SPLATS: u16 = 256;
    /// Vector: three sources, after their modifiers.
    pub const INPUTS: u16 = 262;
    /// Vector: a loaded half before it is inserted, or a result that nobody wants.
    pub const RESULT: u16 = 268;
    /// Vector: a source that DPP has moved, or an address.
    pub const MOVED: u16 = 270;
    /// Vector: the first of two results, until the second has read its sources.
    pub const FIRST: u16 = 272;
}

const VECTORS: usize = 274;

#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Wave {
    pub scalars: [u32; 256],
    /// Where it goes on. While a block runs, this is the block's start.
    pub pc: u64,
    /// The count of arrivals at which the grid's barrier lets it pass, or 0 if it is not there.
    pub barrier_target: u64,
    pub mode: Mode,
    pub status: u32,
    pub trap_status: u32,
    /// Its place in the workgroup.
    pub index: u32,
    padding: [u32; 8],
    vectors: [Vector; VECTORS],
}

impl Wave {
    #[inline(always)]
    pub fn vector(&self, register: u16) -> &Vector {
        &self.vectors[usize::from(register).min(VECTORS - 1)]
    }

    #[inline(always)]
    pub fn vector_mut(&mut self, register: u16) -> &mut Vector {
        &mut self.vectors[usize::from(register).min(VECTORS - 1)]
    }

    #[inline(always)]
    pub fn scalar(&self, register: u8) -> u32 {
        self.scalars[usize::from(register)]
    }

    #[inline(always)]
    pub fn set_scalar(&mut self, register: u8, value: u32) {
        self.scalars[usize::from(register)] = value;
    }

    #[inline(always)]
    pub fn pair(&self, register: u8) -> u64 {
        join(self.scalar(register), self.scalar(register.wrapping_add(1)))
    }

    #[inline(always)]
    pub fn set_pair(&mut self, register: u8, value: u64) {
        self.set_scalar(register, value as u32);
        self.set_scalar(register.wrapping_add(1), (value >> 32) as u32);
    }

    #[inline(always)]
    pub fn exec(&self) -> u32 {
        self.scalar(EXEC)
    }

    #[inline(always)]
    pub fn scc(&self) -> bool {
        self.scalar(SCC) != 0
    }

    #[inline(always)]
    pub fn set_scc(&mut self, value: bool) {
        self.set_scalar(SCC, value.into());
    }
}

#[inline(always)]
pub(crate) const fn join(low: u32, high: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

/// The `MODE` register.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub(crate) struct Mode(pub u32);

impl Mode {
    /// Floats have one field, and halves and doubles share the next.
    fn field_of(self, ty: Type, first: u32) -> u32 {
        field(self.0, if ty == Type::Float32 { first } else { first + 2 }, 2)
    }

    pub fn rounding(self, ty: Type) -> Rounding {
        use Rounding::*;
        [Nearest, Up, Down, TowardZero][self.field_of(ty, 0) as usize & 3]
    }

    pub fn flushes_inputs(self, ty: Type) -> bool {
        ty.is_float() && !bit(self.field_of(ty, 4), 0)
    }

    pub fn flushes_results(self, ty: Type) -> bool {
        ty.is_float() && !bit(self.field_of(ty, 4), 1)
    }

    /// Whether clamping turns a NaN into zero.
    pub fn clamps_nan(self) -> bool {
        bit(self.0, 8)
    }

    pub fn is_ieee(self) -> bool {
        bit(self.0, 9)
    }

    /// Whether a half that overflows becomes the largest finite one.
    pub fn limits_halves(self) -> bool {
        bit(self.0, 23)
    }
}
