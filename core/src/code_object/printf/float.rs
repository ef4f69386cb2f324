//! The floating-point conversions.

use core::fmt::Write;

use super::conversion::{Conversion, Field, Sink};
use super::decimal::Decimal;

const FRACTION_BITS: u32 = 52;
const FRACTION_NIBBLES: usize = 13;

/// Room for 309 integer digits, a point and the 1,074 that can follow it.
type Digits = heapless::Vec<u8, 1400>;
type Exponent = heapless::Vec<u8, 8>;

/// The value of a half, a float or a double.
pub(super) fn widen(bits: u64, size: usize) -> Option<f64> {
    match size {
        2 => Some(widen_half(bits as u16)),
        4 => Some(f32::from_bits(bits as u32).into()),
        8 => Some(f64::from_bits(bits)),
        _ => None,
    }
}

fn widen_half(bits: u16) -> f64 {
    let (exponent, fraction) = (bits >> 10 & 0x1f, bits & 0x3ff);
    let smallest = 1.0 / f64::from(1 << 24);
    let magnitude = match (exponent, fraction) {
        (0, _) => f64::from(fraction) * smallest,
        (0x1f, 0) => f64::INFINITY,
        (0x1f, _) => f64::NAN,
        _ => f64::from(fraction | 0x400) * f64::from(1 << (exponent - 1)) * smallest,
    };
    magnitude.copysign(if bits >> 15 == 0 { 1.0 } else { -1.0 })
}

pub(super) fn print(conversion: &Conversion, value: f64, sink: Sink<'_>) -> Option<()> {
    let upper = conversion.letter.is_ascii_uppercase();
    let mut number = Number::default();
    let mut field = Field {
        sign: conversion.sign(value.is_sign_negative()),
        takes_zeros: value.is_finite(),
        ..Field::default()
    };
    let precision = conversion.precision.unwrap_or(6);
    match conversion.letter.to_ascii_lowercase() {
        _ if value.is_nan() => number.digits.write_str("nan").ok()?,
        _ if value.is_infinite() => number.digits.write_str("inf").ok()?,
        b'f' => number.fixed(value.abs(), precision)?,
        b'e' => _ = number.scientific(value.abs(), precision)?,
        b'g' => number.general(value.abs(), precision.max(1), conversion.alternate)?,
        _ => {
            field.radix = if upper { b"0X" } else { b"0x" };
            number.hexadecimal(value.abs(), conversion.precision)?;
        }
    }
    if upper {
        number.digits.make_ascii_uppercase();
        number.exponent.make_ascii_uppercase();
    }
    if conversion.alternate && value.is_finite() && !number.digits.contains(&b'.') {
        field.point = b".";
    }
    field.text = &number.digits;
    field.trailing_zeros = number.trailing_zeros;
    field.exponent = &number.exponent;
    conversion.pad(&field, sink);
    Some(())
}

/// The text of a value that is not negative.
#[derive(Default)]
struct Number {
    digits: Digits,
    trailing_zeros: usize,
    exponent: Exponent,
}

impl Number {
    fn fixed(&mut self, value: f64, precision: usize) -> Option<()> {
        let mut decimal = decimal(value);
        decimal.round(-(precision as isize));
        self.write_digits(&decimal, 0, precision)
    }

    /// Returns the exponent.
    fn scientific(&mut self, value: f64, precision: usize) -> Option<isize> {
        let mut decimal = decimal(value);
        decimal.round(decimal.magnitude() - precision as isize);
        let exponent = decimal.magnitude();
        self.write_digits(&decimal, exponent, precision)?;
        write!(self.exponent, "e{exponent:+03}").ok()?;
        Some(exponent)
    }

    /// Puts the point behind the digit for the power of ten `unit`, and `precision` digits after it.
    fn write_digits(&mut self, decimal: &Decimal, unit: isize, precision: usize) -> Option<()> {
        let written = precision.min((unit - decimal.scale).max(0) as usize);
        for power in (unit - written as isize..decimal.magnitude().max(unit) + 1).rev() {
            self.digits.push(b'0' + decimal.digit(power)).ok()?;
            if power == unit && precision > 0 {
                self.digits.push(b'.').ok()?;
            }
        }
        self.trailing_zeros = precision - written;
        Some(())
    }

    fn general(&mut self, value: f64, significant: usize, keep_zeros: bool) -> Option<()> {
        let exponent = self.scientific(value, significant - 1)?;
        if let (-4.., Some(precision)) = (exponent, (significant - 1).checked_add_signed(-exponent))
        {
            self.digits.clear();
            self.exponent.clear();
            self.fixed(value, precision)?;
        }
        if !keep_zeros {
            self.trim_fraction();
        }
        Some(())
    }

    fn hexadecimal(&mut self, value: f64, precision: Option<usize>) -> Option<()> {
        let (significand, exponent) = parts(value);
        let exponent = if significand == 0 { 0 } else { exponent + FRACTION_BITS as isize };
        let nibbles = precision.unwrap_or(FRACTION_NIBBLES).min(FRACTION_NIBBLES);
        let kept = round_to_even(significand, 4 * (FRACTION_NIBBLES - nibbles) as u32);
        write!(self.digits, "{kept:0width$x}", width = nibbles + 1).ok()?;
        if nibbles > 0 {
            self.digits.insert(1, b'.').ok()?;
        }
        match precision {
            Some(precision) => self.trailing_zeros = precision - nibbles,
            None => self.trim_fraction(),
        }
        write!(self.exponent, "p{exponent:+}").ok()
    }

    /// Drops the zeros that end the fraction, and a point that is left with nothing after it.
    fn trim_fraction(&mut self) {
        self.trailing_zeros = 0;
        if self.digits.contains(&b'.') {
            while self.digits.last() == Some(&b'0') {
                self.digits.pop();
            }
            if self.digits.last() == Some(&b'.') {
                self.digits.pop();
            }
        }
    }
}

/// An integer, and the power of two that makes it `value`.
fn parts(value: f64) -> (u64, isize) {
    let biased = (value.to_bits() >> FRACTION_BITS) as isize;
    let fraction = value.to_bits() & ((1 << FRACTION_BITS) - 1);
    (
        u64::from(biased != 0) << FRACTION_BITS | fraction,
        biased.max(1) - 1023 - FRACTION_BITS as isize,
    )
}

fn decimal(value: f64) -> Decimal {
    let (significand, exponent) = parts(value);
    Decimal::new(significand, exponent)
}

/// Drops the low `bits` of `value`, rounding a tie to the even neighbour.
fn round_to_even(value: u64, bits: u32) -> u64 {
    if bits == 0 {
        return value;
    }
    (value + (1 << (bits - 1)) - 1 + (value >> bits & 1)) >> bits
}
