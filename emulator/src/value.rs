//! The Rust types in which opcodes are written, and their bits in registers.

use crate::float::{Brain, Half};
use crate::isa::Type;

pub(crate) trait Value: Copy {
    const TYPE: Type;
    /// Ignores the bits above its width.
    fn unpack(bits: u64) -> Self;
    /// Leaves the bits above its width zero.
    fn pack(self) -> u64;
}

macro_rules! values {
    ($($rust:ty: $ty:ident, |$bits:tt| $unpack:expr, |$value:tt| $pack:expr;)*) => {$(
        impl Value for $rust {
            const TYPE: Type = Type::$ty;

            #[inline(always)]
            fn unpack($bits: u64) -> Self {
                $unpack
            }

            #[inline(always)]
            #[allow(clippy::let_unit_value, reason = "one of the types is `()`")]
            fn pack(self) -> u64 {
                let $value = self;
                $pack
            }
        }
    )*};
}

values! {
    (): None, |_| (), |_| 0;
    bool: Mask, |bits| bits != 0, |value| value.into();
    u16: Int16, |bits| bits as u16, |value| value.into();
    i16: Int16, |bits| bits as i16, |value| (value as u16).into();
    u32: Int32, |bits| bits as u32, |value| value.into();
    i32: Int32, |bits| bits as i32, |value| (value as u32).into();
    u64: Uint64, |bits| bits, |value| value;
    i64: Int64, |bits| bits as i64, |value| value as u64;
    Half: Float16, |bits| Half(bits as u16), |value| value.0.into();
    Brain: Int16, |bits| Brain(bits as u16), |value| value.0.into();
    f32: Float32, |bits| f32::from_bits(bits as u32), |value| value.to_bits().into();
    f64: Float64, |bits| f64::from_bits(bits), |value| value.to_bits();
    [Half; 2]: Float16Pair, |bits| unpack_pair(bits), |value| pack_pair(value).into();
    [Brain; 2]: Brain16Pair, |bits| unpack_pair(bits), |value| pack_pair(value).into();
}

pub(crate) fn unpack_pair<T: Value>(bits: u64) -> [T; 2] {
    [T::unpack(bits), T::unpack(bits >> 16)]
}

pub(crate) fn pack_pair<T: Value>([low, high]: [T; 2]) -> u32 {
    (low.pack() | high.pack() << 16) as u32
}

/// An opcode's sources.
pub(crate) trait Arguments {
    const TYPES: [Type; 3];
    /// `bits` gives the source with this position and type.
    fn gather(bits: impl Fn(usize, Type) -> u64) -> Self;
}

macro_rules! arguments {
    ($([$($ty:ident $position:literal),*] $($padding:ident)*;)*) => {$(
        impl<$($ty: Value),*> Arguments for ($($ty,)*) {
            const TYPES: [Type; 3] = [$($ty::TYPE,)* $(Type::$padding),*];

            #[inline(always)]
            #[allow(unused_variables, clippy::unused_unit, reason = "there may be no source")]
            fn gather(bits: impl Fn(usize, Type) -> u64) -> Self {
                ($($ty::unpack(bits($position, $ty::TYPE)),)*)
            }
        }
    )*};
}

arguments! {
    [] None None None;
    [A 0] None None;
    [A 0, B 1] None;
    [A 0, B 1, C 2];
}
