//! Floating point as the GPU does it: halves, directed rounding, and the instructions that have no
//! counterpart on the host.

use crate::value::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    Up,
    Down,
    TowardZero,
}

/// The bits of an IEEE half.
#[derive(Clone, Copy)]
pub(crate) struct Half(pub u16);

/// The bits of a bfloat16.
#[derive(Clone, Copy)]
pub(crate) struct Brain(pub u16);

pub(crate) trait Float: Value {
    const FRACTION_BITS: u32;
    const EXPONENT_BITS: u32;
    const BIAS: i32 = (1 << (Self::EXPONENT_BITS - 1)) - 1;
    const SIGN: u64 = 1 << (Self::EXPONENT_BITS + Self::FRACTION_BITS);
    const SMALLEST_NORMAL: u64 = 1 << Self::FRACTION_BITS;
    const INFINITY: u64 = Self::SIGN - Self::SMALLEST_NORMAL;
    const QUIET: u64 = Self::SMALLEST_NORMAL / 2;
    /// What an invalid operation gives.
    const INVALID: u64 = Self::SIGN | Self::INFINITY | Self::QUIET;

    /// Exact, as a double holds every value of the others.
    fn value(self) -> f64;

    fn nearest(value: f64) -> Self {
        let sign = if value.is_sign_negative() { Self::SIGN } else { 0 };
        if value.is_finite() {
            return Exact::of(value).round(Rounding::Nearest);
        }
        let payload = value.to_bits() >> (52 - Self::FRACTION_BITS) & (Self::SMALLEST_NORMAL - 1);
        Self::unpack(sign | Self::INFINITY | payload | if value.is_nan() { Self::QUIET } else { 0 })
    }

    #[inline(always)]
    fn magnitude(self) -> u64 {
        self.pack() & !Self::SIGN
    }

    #[inline(always)]
    fn sign(self) -> u64 {
        self.pack() & Self::SIGN
    }

    /// The exponent's field, with its bias.
    #[inline(always)]
    fn exponent(self) -> i32 {
        (self.magnitude() >> Self::FRACTION_BITS) as i32
    }

    #[inline(always)]
    fn is_a_nan(self) -> bool {
        self.magnitude() > Self::INFINITY
    }

    #[inline(always)]
    fn quieted(self) -> Self {
        if self.is_a_nan() { Self::unpack(self.pack() | Self::QUIET) } else { self }
    }

    /// Makes a denormal zero.
    #[inline(always)]
    fn flushed(self) -> Self {
        if self.exponent() == 0 { Self::unpack(self.sign()) } else { self }
    }

    /// Applies a function of doubles, and rounds once.
    fn map(self, function: fn(f64) -> f64) -> Self {
        Self::nearest(function(self.value()))
    }
}

impl Float for Half {
    const FRACTION_BITS: u32 = 10;
    const EXPONENT_BITS: u32 = 5;

    fn value(self) -> f64 {
        let magnitude = match self.exponent() {
            0 => self.magnitude() as f64 / f64::from(1 << 24),
            31 => f64::from_bits(self.magnitude() << 42 | 0x7ff << 52),
            _ => f64::from_bits((self.magnitude() << 42) + ((1023 - 15) << 52)),
        };
        f64::from_bits(magnitude.to_bits() | self.sign() << 48)
    }
}

impl Float for Brain {
    const FRACTION_BITS: u32 = 7;
    const EXPONENT_BITS: u32 = 8;

    fn value(self) -> f64 {
        f32::from_bits(u32::from(self.0) << 16).into()
    }
}

impl Float for f32 {
    const FRACTION_BITS: u32 = 23;
    const EXPONENT_BITS: u32 = 8;

    fn value(self) -> f64 {
        self.into()
    }

    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    const FRACTION_BITS: u32 = 52;
    const EXPONENT_BITS: u32 = 11;

    fn value(self) -> f64 {
        self
    }

    fn nearest(value: f64) -> Self {
        value
    }
}

/// `significand` × 2^`exponent`.
#[derive(Clone, Copy)]
struct Exact {
    negative: bool,
    significand: u128,
    exponent: i32,
}

impl Exact {
    /// For a finite `value`.
    fn of(value: f64) -> Self {
        let hidden = u64::from(value.exponent() != 0) << 52;
        Self {
            negative: value.is_sign_negative(),
            significand: (value.to_bits() & ((1 << 52) - 1) | hidden).into(),
            exponent: value.exponent().max(1) - 1075,
        }
    }

    fn times(self, other: Self) -> Self {
        Self {
            negative: self.negative != other.negative,
            significand: self.significand * other.significand,
            exponent: self.exponent + other.exponent,
        }
    }

    /// The significand with this exponent. Bits that are lost set the lowest bit.
    fn aligned(self, exponent: i32) -> u128 {
        let distance = self.exponent.abs_diff(exponent);
        if self.exponent >= exponent {
            return self.significand.unbounded_shl(distance);
        }
        let kept = self.significand.unbounded_shr(distance);
        kept | u128::from(kept.unbounded_shl(distance) != self.significand)
    }

    /// The exponent of the bit above the highest.
    fn top(self) -> i32 {
        match self.significand.checked_ilog2() {
            Some(highest) => self.exponent + highest as i32 + 1,
            None => i32::MIN / 2,
        }
    }

    /// Exact enough to round: neither has over 106 bits, so bits are lost only far below the top.
    fn plus(self, other: Self, rounding: Rounding) -> Self {
        let exponent = self.top().max(other.top()) - 126;
        let signed = |it: Self| it.aligned(exponent) as i128 * if it.negative { -1 } else { 1 };
        let sum = signed(self) + signed(other);
        let negative = match sum {
            0 if self.negative != other.negative => rounding == Rounding::Down,
            0 => self.negative,
            _ => sum < 0,
        };
        Self { negative, significand: sum.unsigned_abs(), exponent }
    }

    fn round<F: Float>(self, rounding: Rounding) -> F {
        let lowest = 1 - F::BIAS - F::FRACTION_BITS as i32;
        let last_place = (self.top() - 1 - F::FRACTION_BITS as i32).max(lowest);
        let with_two_more = self.aligned(last_place - 2) as u64;
        let (kept, rest) = (with_two_more >> 2, with_two_more & 3);
        let is_outward = rounding == if self.negative { Rounding::Down } else { Rounding::Up };
        let (increment, largest) = match rounding {
            Rounding::Nearest => (rest + (kept & 1) > 2, F::INFINITY),
            _ => (is_outward && rest != 0, F::INFINITY - u64::from(!is_outward)),
        };
        // The hidden bit adds one to the exponent's field, as does a carry out of the fraction.
        let field = u64::from(last_place.abs_diff(lowest)).min(F::INFINITY >> F::FRACTION_BITS);
        let bits = (field << F::FRACTION_BITS) + kept + u64::from(increment);
        F::unpack(bits.min(largest) | if self.negative { F::SIGN } else { 0 })
    }
}

/// (`a` × `b` + `c`) × 2^`scale`, rounded once.
pub(crate) fn fused<F: Float>(a: f64, b: f64, c: f64, scale: i32, rounding: Rounding) -> F {
    if !(a.is_finite() && b.is_finite() && c.is_finite()) {
        return F::nearest(libm::fma(a, b, c));
    }
    let mut sum = Exact::of(a).times(Exact::of(b)).plus(Exact::of(c), rounding);
    sum.exponent += scale.clamp(-4096, 4096);
    sum.round(rounding)
}

/// `a` × `b` × 2^`scale`, rounded once.
pub(crate) fn product<F: Float>(a: f64, b: f64, scale: i32, rounding: Rounding) -> F {
    fused(a, b, f64::from_bits(a.sign() ^ b.sign()), scale, rounding)
}

/// The smaller or the larger. A quiet NaN loses, a signalling one wins, and -0 is below +0.
#[inline(always)]
fn extreme<F: Float>(a: F, b: F, larger: bool) -> F {
    let signals = |it: F| it.is_a_nan() && it.pack() & F::QUIET == 0;
    let rank = |it: F| it.magnitude() as i64 ^ -i64::from(it.sign() != 0);
    if signals(a) || (b.is_a_nan() && !signals(b)) {
        a.quieted()
    } else if a.is_a_nan() || b.is_a_nan() || (rank(a) > rank(b)) != larger {
        b.quieted()
    } else {
        a
    }
}

#[inline(always)]
pub(crate) fn min<F: Float>(a: F, b: F) -> F {
    extreme(a, b, false)
}

#[inline(always)]
pub(crate) fn max<F: Float>(a: F, b: F) -> F {
    extreme(a, b, true)
}

pub(crate) fn median<F: Float>(a: F, b: F, c: F) -> F {
    match a.is_a_nan() || b.is_a_nan() || c.is_a_nan() {
        true => min(min(a, b), c),
        false => max(min(a, b), min(max(a, b), c)),
    }
}

/// Limits to the range from 0 to 1.
pub(crate) fn clamp<F: Float>(value: F, clamps_nan: bool) -> F {
    if value.is_a_nan() && !clamps_nan {
        return value;
    }
    F::nearest(if value.value() > 0.0 { value.value().min(1.0) } else { 0.0 })
}

/// The bit of `v_cmp_class` that stands for this kind of value.
pub(crate) fn class<F: Float>(value: F) -> u32 {
    let size = match value.magnitude() {
        _ if value.is_a_nan() => return 1 << u32::from(value.pack() & F::QUIET != 0),
        0 => 0,
        magnitude if magnitude < F::SMALLEST_NORMAL => 1,
        magnitude => 2 + u32::from(magnitude == F::INFINITY),
    };
    if value.sign() != 0 { 0x20 >> size } else { 0x40 << size }
}

/// What is left above the floor. It never rounds up to 1.
pub(crate) fn fract<F: Float>(value: F) -> F {
    let rest = value.map(|value| value - libm::floor(value));
    if rest.value() == 1.0 { F::unpack(rest.pack() - 1) } else { rest }
}

/// The significand, from 0.5 up to 1, and the exponent.
pub(crate) fn frexp<F: Float>(value: F) -> (F, i32) {
    let (significand, exponent) = libm::frexp(value.value());
    (F::nearest(significand), if significand.is_finite() { exponent } else { 0 })
}

/// The sine of an angle in whole turns.
pub(crate) fn sine(turns: f64) -> f64 {
    // Folding into a quarter turn keeps the zeros exact.
    let turn = turns - libm::rint(turns);
    let quarter = if turn.abs() > 0.25 { 0.5f64.copysign(turn) - turn } else { turn };
    if turns == 0.0 { turns } else { libm::sin(core::f64::consts::TAU * quarter) }
}

pub(crate) fn cosine(turns: f64) -> f64 {
    sine(0.25 - (turns - libm::rint(turns)).abs())
}

/// The power of two by which the steps of a division scale.
const fn division_scale<F: Float>() -> i32 {
    if F::FRACTION_BITS == 23 { 64 } else { 128 }
}

/// Scales `value`, which is one of the other two, so that no step of their division meets a
/// denormal. The flag says that the quotient is scaled too.
pub(crate) fn div_scale<F: Float>(value: F, denominator: F, numerator: F) -> (F, bool) {
    let is_ordinary = |it: F| (it.exponent() - F::BIAS).abs() < F::BIAS / 4;
    if is_ordinary(denominator) && is_ordinary(numerator) {
        return (value, false);
    }
    let (d, n, up) = (denominator.value(), numerator.value(), division_scale::<F>());
    let is_tiny = |quotient: f64| F::nearest(quotient).exponent() == 0;
    let only_if_it_is = |which: F, scale: i32| if value.pack() == which.pack() { scale } else { 0 };
    let (scale, flag) = if d == 0.0 || n == 0.0 {
        return (F::unpack(F::INVALID), false);
    } else if numerator.exponent() - denominator.exponent() >= (F::BIAS + 1) / 4 * 3 {
        (only_if_it_is(denominator, up), true)
    } else if denominator.exponent() == 0 {
        (up, false)
    } else {
        match (is_tiny(1.0 / d), is_tiny(n / d)) {
            (true, true) => (only_if_it_is(denominator, -up), true),
            (true, false) => (-up, false),
            (false, true) => (only_if_it_is(numerator, up), true),
            _ if numerator.exponent() <= F::FRACTION_BITS as i32 + 1 => (up, false),
            _ => return (value, false),
        }
    };
    (F::nearest(libm::scalbn(value.value(), scale)), flag)
}

/// A division's last multiply-add. If the quotient `c` was `scaled`, its size tells which way.
pub(crate) fn div_fmas<F: Float>(a: F, b: F, c: F, scaled: bool, rounding: Rounding) -> F {
    if !scaled && rounding == Rounding::Nearest {
        return match F::FRACTION_BITS {
            23 => {
                F::nearest(libm::fmaf(a.value() as f32, b.value() as f32, c.value() as f32).into())
            }
            _ => F::nearest(libm::fma(a.value(), b.value(), c.value())),
        };
    }
    let direction = if c.exponent() > F::BIAS { 1 } else { -1 };
    let scale = if scaled { direction * division_scale::<F>() } else { 0 };
    fused(a.value(), b.value(), c.value(), scale, rounding)
}

/// Gives a division's special cases their results, and every quotient its sign.
pub(crate) fn div_fixup<F: Float>(quotient: F, denominator: F, numerator: F) -> F {
    if let Some(nan) = [numerator, denominator].into_iter().find(|it| it.is_a_nan()) {
        return nan.quieted();
    }
    let (d, n) = (denominator.magnitude(), numerator.magnitude());
    let magnitude = if d == n && (d == 0 || d == F::INFINITY) {
        return F::unpack(F::INVALID);
    } else if d == 0 || n == F::INFINITY {
        F::INFINITY
    } else if d == F::INFINITY
        || n == 0
        || denominator.exponent() - numerator.exponent() > F::BIAS + F::FRACTION_BITS as i32 + 1
    {
        0
    } else {
        // Steps that overflowed have left a NaN.
        quotient.magnitude().min(F::INFINITY)
    };
    F::unpack(magnitude | (denominator.sign() ^ numerator.sign()))
}

/// The `segment`th 53 bits of 2/π that matter when `angle` is reduced.
pub(crate) fn trig_preop(angle: f64, segment: u32) -> f64 {
    /// The first 1,201 bits.
    #[rustfmt::skip]
    const TWO_OVER_PI: [u64; 19] = [
        0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
        0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484,
        0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f,
        0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d, 0x7527bac7ebe5f17b,
        0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b0000,
    ];
    let skipped = 53 * (segment & 31) + (angle.exponent() - 1077).max(0) as u32;
    let word = |index: u32| u128::from(TWO_OVER_PI.get(index as usize).copied().unwrap_or(0));
    let window = (word(skipped / 64) << 64 | word(skipped / 64 + 1)) << (skipped % 64);
    let scale = if angle.exponent() >= 1968 { 128 } else { 0 } - 53 - skipped as i32;
    product((window >> 75) as u64 as f64, 1.0, scale, Rounding::TowardZero)
}
