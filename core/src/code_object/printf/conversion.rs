//! C's conversion specifications, with OpenCL's vectors. The text equals glibc's.

use core::fmt::Write;

use super::arguments::{Arguments, little_endian};
use super::float;
use crate::{Error, Result};

/// The largest width or precision. It bounds the text that a damaged record can produce.
const MAX_FIELD: usize = 65_535;
/// How the compiler writes some characters of an OpenCL format.
const ESCAPES: [(&[u8], u8); 7] = [
    (b"\\a", 0x07),
    (b"\\b", 0x08),
    (b"\\f", 0x0c),
    (b"\\n", b'\n'),
    (b"\\r", b'\r'),
    (b"\\v", 0x0b),
    (b"\\72", b':'),
];

pub(super) type Sink<'s> = &'s mut dyn FnMut(&[u8]);

/// Prints one call and returns the number of bytes printed.
pub(super) fn print(
    mut format: &[u8],
    mut arguments: Arguments<'_>,
    output: Sink<'_>,
) -> Result<usize> {
    let mut printed: usize = 0;
    let sink: Sink<'_> = &mut |text| {
        printed = printed.saturating_add(text.len());
        if !text.is_empty() {
            output(text);
        }
    };
    let escapes: &[(&[u8], u8)] = if arguments.is_opencl() { &ESCAPES } else { &[] };
    while !format.is_empty() {
        if let Some((_, byte)) = escapes.iter().find(|escape| eat(&mut format, escape.0)) {
            sink(&[*byte]);
        } else if eat(&mut format, b"%%") {
            sink(b"%");
        } else if eat(&mut format, b"%") {
            Conversion::parse(&mut format, &mut arguments)
                .and_then(|conversion| conversion.print(&mut arguments, sink))
                .ok_or(Error::MalformedPrintf)?;
        } else {
            let plain = format[1..].iter().take_while(|byte| !b"%\\".contains(byte));
            let (text, rest) = format.split_at(1 + plain.count());
            sink(text);
            format = rest;
        }
    }
    Ok(printed)
}

/// What stands between a `%` and its letter.
#[derive(Default)]
pub(super) struct Conversion {
    left: bool,
    zero_pad: bool,
    pub(super) alternate: bool,
    /// What a positive number starts with.
    positive: &'static [u8],
    width: usize,
    pub(super) precision: Option<usize>,
    lanes: usize,
    integer_bits: u32,
    pub(super) letter: u8,
}

/// A converted value before padding. Its parts are printed in this order.
#[derive(Default)]
pub(super) struct Field<'a> {
    pub(super) sign: &'a [u8],
    pub(super) radix: &'a [u8],
    pub(super) leading_zeros: usize,
    pub(super) text: &'a [u8],
    pub(super) point: &'a [u8],
    pub(super) trailing_zeros: usize,
    pub(super) exponent: &'a [u8],
    /// Whether the `0` flag applies.
    pub(super) takes_zeros: bool,
}

impl Conversion {
    fn parse(format: &mut &[u8], arguments: &mut Arguments<'_>) -> Option<Self> {
        let mut this = Self { lanes: 1, ..Self::default() };
        loop {
            match format.first()? {
                b'-' => this.left = true,
                b'0' => this.zero_pad = true,
                b'#' => this.alternate = true,
                b'+' => this.positive = b"+",
                b' ' if this.positive.is_empty() => this.positive = b" ",
                b' ' | b'\'' => {}
                _ => break,
            }
            *format = &format[1..];
        }
        let width = take_count(format, arguments)?;
        this.left |= width < 0;
        this.width = width.unsigned_abs() as usize;
        if eat(format, b".") {
            this.precision = usize::try_from(take_count(format, arguments)?).ok();
        }
        if arguments.is_opencl() && eat(format, b"v") {
            let lanes = take_count(format, arguments).filter(|it| matches!(it, 2 | 3 | 4 | 8 | 16));
            this.lanes = lanes? as usize;
        }
        let modifier = format.iter().take_while(|byte| b"hljztL".contains(byte));
        this.integer_bits = match format.split_off(..modifier.count())? {
            b"hh" => 8,
            b"h" => 16,
            b"" | b"hl" => 32,
            _ => 64,
        };
        this.letter = *format.split_off_first()?;
        (this.width.max(this.precision.unwrap_or(0)) <= MAX_FIELD).then_some(this)
    }

    fn print(&self, arguments: &mut Arguments<'_>, sink: Sink<'_>) -> Option<()> {
        if self.letter == b's' {
            let text = arguments.string()?;
            let limit = self.precision.and_then(|len| text.get(..len));
            self.pad_text(limit.unwrap_or(text), sink);
            return Some(());
        }
        let value = arguments.value()?;
        // Three lanes take the room of four.
        let lane_size = value.len() / self.lanes.next_power_of_two();
        for lane in 0..self.lanes {
            if lane > 0 {
                sink(b",");
            }
            let bits = little_endian(&value[lane * lane_size..][..lane_size])?;
            match self.letter {
                b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                    self.print_integer(bits, self.integer_bits.min(8 * lane_size as u32), sink)?;
                }
                b'p' if bits == 0 => self.pad_text(b"(nil)", sink),
                b'p' => self.print_integer(bits, 64, sink)?,
                b'c' => self.pad_text(&[bits as u8], sink),
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => {
                    float::print(self, float::widen(bits, lane_size)?, sink)?;
                }
                // It would store through a device pointer.
                b'n' => {}
                _ => return None,
            }
        }
        Some(())
    }

    fn print_integer(&self, bits: u64, width: u32, sink: Sink<'_>) -> Option<()> {
        let unused = 64 - width;
        let mut field = Field { takes_zeros: self.precision.is_none(), ..Field::default() };
        let magnitude = if matches!(self.letter, b'd' | b'i') {
            let value = (bits << unused) as i64 >> unused;
            field.sign = self.sign(value < 0);
            value.unsigned_abs()
        } else {
            bits << unused >> unused
        };
        let mut digits = heapless::Vec::<u8, 22>::new();
        match self.letter {
            _ if magnitude == 0 => Ok(()),
            b'o' => write!(digits, "{magnitude:o}"),
            b'x' | b'p' => write!(digits, "{magnitude:x}"),
            b'X' => write!(digits, "{magnitude:X}"),
            _ => write!(digits, "{magnitude}"),
        }
        .ok()?;
        field.text = &digits;
        field.leading_zeros = self.precision.unwrap_or(1).saturating_sub(digits.len());
        match (self.letter, self.alternate) {
            (b'o', true) => field.leading_zeros = field.leading_zeros.max(1),
            (b'p', _) | (b'x', true) if magnitude != 0 => field.radix = b"0x",
            (b'X', true) if magnitude != 0 => field.radix = b"0X",
            _ => {}
        }
        self.pad(&field, sink);
        Some(())
    }

    pub(super) fn sign(&self, is_negative: bool) -> &'static [u8] {
        if is_negative { b"-" } else { self.positive }
    }

    fn pad_text(&self, text: &[u8], sink: Sink<'_>) {
        self.pad(&Field { text, ..Field::default() }, sink);
    }

    pub(super) fn pad(&self, field: &Field<'_>, sink: Sink<'_>) {
        let parts = [field.sign, field.radix, field.text, field.point, field.exponent];
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let room = self.width.saturating_sub(len + field.leading_zeros + field.trailing_zeros);
        let (before, zeros, after) = match (self.left, self.zero_pad && field.takes_zeros) {
            (true, _) => (0, 0, room),
            (false, true) => (0, room, 0),
            (false, false) => (room, 0, 0),
        };
        repeat(b' ', before, sink);
        sink(field.sign);
        sink(field.radix);
        repeat(b'0', zeros + field.leading_zeros, sink);
        sink(field.text);
        sink(field.point);
        repeat(b'0', field.trailing_zeros, sink);
        sink(field.exponent);
        repeat(b' ', after, sink);
    }
}

fn repeat(byte: u8, mut count: usize, sink: Sink<'_>) {
    let run = [byte; 64];
    while count > 0 {
        let len = count.min(run.len());
        sink(&run[..len]);
        count -= len;
    }
}

/// Consumes `prefix` if `format` starts with it.
fn eat(format: &mut &[u8], prefix: &[u8]) -> bool {
    format.strip_prefix(prefix).map(|rest| *format = rest).is_some()
}

/// Consumes digits, or a `*` and its argument. No digits mean 0.
fn take_count(format: &mut &[u8], arguments: &mut Arguments<'_>) -> Option<i32> {
    if eat(format, b"*") {
        return Some(arguments.word()? as i32);
    }
    let len = format.iter().take_while(|byte| byte.is_ascii_digit()).count();
    format
        .split_off(..len)?
        .iter()
        .try_fold(0, |count: i32, digit| count.checked_mul(10)?.checked_add((digit - b'0').into()))
}
