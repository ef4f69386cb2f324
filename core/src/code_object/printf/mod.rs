//! Device `printf` through a buffer that the host reads after the dispatch has completed.
//!
//! OpenCL always prints this way, and HIP does with `-mprintf-kind=buffered`. The buffer starts
//! with two 32-bit words, the records' bytes and its whole size, and goes on with one record a call.
//! HIP's default, printing through hostcalls, is in [`hostcall`](super::hostcall).

mod arguments;
mod conversion;
mod decimal;
mod float;

use self::arguments::Arguments;
use self::conversion::print;
use super::CodeObject;
use crate::{Error, Result};

const HEADER_SIZE: usize = 8;
/// In the first word of a HIP record: the format is a hash and not inline text.
const HASHED_FORMAT: u32 = 1 << 1;

/// Where the device wants its text to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error, which failed device assertions use.
    Stderr,
}

impl Stream {
    fn from_control_word(word: u8) -> Self {
        if word & 1 == 0 { Self::Stdout } else { Self::Stderr }
    }
}

/// Receives formatted text, in several pieces for each call of `printf`.
pub type Output<'o> = &'o mut dyn FnMut(Stream, &[u8]);

/// The kind of records that a code object writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// A format's number, then arguments of the sizes that the format lists.
    OpenCl,
    /// A length, a format or its hash, then arguments in 8-byte words.
    Hip,
}

/// One entry of a code object's `amdhsa.printf` metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format<'a> {
    entry: &'a [u8],
    id: u64,
    /// OpenCL's argument sizes, each followed by a colon.
    sizes: Option<&'a [u8]>,
    text: &'a [u8],
}

impl<'a> Format<'a> {
    /// Reads `ID:COUNT:SIZE:...:TEXT` (OpenCL) or `0:0:HASH,TEXT` (HIP).
    ///
    /// # Errors
    /// [`Error::MalformedMetadata`] for any other text.
    pub fn parse(entry: &'a [u8]) -> Result<Self> {
        Self::from_entry(entry).ok_or(Error::MalformedMetadata)
    }

    fn from_entry(entry: &'a [u8]) -> Option<Self> {
        if let Some(mut text) = entry.strip_prefix(b"0:0:") {
            let id = take_field(&mut text, b',', 16)?;
            return Some(Self { entry, id, sizes: None, text });
        }
        let mut text = entry;
        let id = take_field(&mut text, b':', 10)?;
        let count = take_field(&mut text, b':', 10)?;
        let sizes = text;
        // The count includes surplus arguments, which have no size and are not stored. The text
        // cannot pass for a size, because its colons are escaped.
        for _ in 0..count {
            if take_field(&mut text, b':', 10).is_none() {
                break;
            }
        }
        let sizes = sizes.get(..sizes.len() - text.len());
        Some(Self { entry, id, sizes, text })
    }

    /// The bytes that were parsed.
    pub const fn entry(&self) -> &'a [u8] {
        self.entry
    }

    /// The number or hash by which records name this format.
    pub const fn id(&self) -> u64 {
        self.id
    }

    /// The kind of records that use this format.
    pub const fn dialect(&self) -> Dialect {
        if self.sizes.is_some() { Dialect::OpenCl } else { Dialect::Hip }
    }
}

impl<'a> CodeObject<'a> {
    /// Passes each printf format to `visit`, and stops at the first error.
    ///
    /// # Errors
    /// [`Error::MalformedMetadata`], or what `visit` returned.
    pub fn for_each_printf_format(
        &self,
        visit: &mut dyn FnMut(Format<'a>) -> Result<()>,
    ) -> Result<()> {
        self.for_each_element(b"amdhsa.printf", &mut |cursor| visit(Format::parse(cursor.text()?)?))
    }
}

/// Makes `buffer` an empty printf buffer. It must have 8 bytes to 4 GiB.
///
/// A device whose record does not fit drops it, and its `printf` returns -1.
///
/// # Errors
/// [`Error::InvalidArgument`] for a buffer of another size.
pub fn reset(buffer: &mut [u8]) -> Result<()> {
    let size = u32::try_from(buffer.len()).map_err(|_| Error::InvalidArgument)?;
    let header = buffer.first_chunk_mut::<HEADER_SIZE>().ok_or(Error::InvalidArgument)?;
    *header = (u64::from(size) << 32).to_le_bytes();
    Ok(())
}

/// Formats the records in `buffer`, in order, and returns their number.
///
/// `formats` finds a format by its [`Format::id`].
///
/// # Errors
/// [`Error::MalformedPrintf`]. A record whose arguments do not fit its format is printed as far
/// as it goes, and so are those after it; one of unknown length ends the decoding.
pub fn decode<'f>(
    buffer: &[u8],
    dialect: Dialect,
    formats: &dyn Fn(u64) -> Option<Format<'f>>,
    output: Output<'_>,
) -> Result<usize> {
    let (header, records) = buffer.split_first_chunk().ok_or(Error::MalformedPrintf)?;
    let used = u64::from_le_bytes(*header) as u32;
    let mut records = records.get(..used as usize).ok_or(Error::MalformedPrintf)?;
    let formats = |id: u64| formats(id).filter(|format| format.dialect() == dialect);
    let mut count = Ok(0);
    while !records.is_empty() {
        let printed = match dialect {
            Dialect::OpenCl => print_opencl_record(&mut records, &formats, output),
            Dialect::Hip => print_hip_record(&mut records, &formats, output),
        };
        count = printed.ok_or(Error::MalformedPrintf)?.and(count).map(|count| count + 1);
    }
    count
}

/// Consumes and prints one record. `None` if its end cannot be found.
fn print_opencl_record<'f>(
    records: &mut &[u8],
    formats: &dyn Fn(u64) -> Option<Format<'f>>,
    output: Output<'_>,
) -> Option<Result<usize>> {
    let format = formats(u32::from_le_bytes(take(records)?).into())?;
    let arguments = Arguments::take_sized(records, format.sizes?)?;
    Some(print(format.text, arguments, &mut |text| output(Stream::Stdout, text)))
}

/// Consumes and prints one record. `None` if its end cannot be found.
fn print_hip_record<'f>(
    records: &mut &[u8],
    formats: &dyn Fn(u64) -> Option<Format<'f>>,
    output: Output<'_>,
) -> Option<Result<usize>> {
    let control = u32::from_le_bytes(take(records)?);
    let size = (control as usize >> 2).checked_sub(size_of_val(&control))?;
    let mut arguments = Arguments::words(records.split_off(..size)?);
    let text = if control & HASHED_FORMAT == 0 {
        arguments.string()
    } else {
        arguments.word().and_then(formats).map(|format| format.text)
    };
    let stream = Stream::from_control_word(control as u8);
    Some(
        text.ok_or(Error::MalformedPrintf)
            .and_then(|text| print(text, arguments, &mut |text| output(stream, text))),
    )
}

/// Prints a hostcall message (a control word, the format, the arguments) and returns its length.
pub(super) fn print_message(message: &[u8], output: Output<'_>) -> Result<usize> {
    let mut arguments = Arguments::words(message);
    let control = arguments.word().filter(|&control| control <= 1);
    let stream = Stream::from_control_word(control.ok_or(Error::MalformedPrintf)? as u8);
    let text = arguments.string().ok_or(Error::MalformedPrintf)?;
    print(text, arguments, &mut |text| output(stream, text))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Consumes a number and the `end` byte after it, or nothing.
fn take_field(text: &mut &[u8], end: u8, radix: u32) -> Option<u64> {
    let len = text.iter().position(|&byte| byte == end)?;
    let value = u64::from_str_radix(str::from_utf8(&text[..len]).ok()?, radix).ok()?;
    *text = &text[len + 1..];
    Some(value)
}
