//! The stored arguments of one `printf` call.

use core::ffi::CStr;

use super::take_field;

const WORD: usize = 8;

/// The arguments that are still to be printed.
pub(super) struct Arguments<'a> {
    bytes: &'a [u8],
    /// OpenCL's list of sizes. Without one, each argument takes whole words.
    sizes: Option<&'a [u8]>,
}

impl<'a> Arguments<'a> {
    pub(super) fn words(bytes: &'a [u8]) -> Self {
        Self { bytes, sizes: None }
    }

    /// Consumes from `records` as many bytes as `sizes` adds up to.
    pub(super) fn take_sized<'r: 'a>(records: &mut &'r [u8], sizes: &'a [u8]) -> Option<Self> {
        let mut rest = sizes;
        let mut total: u64 = 0;
        while let Some(size) = take_field(&mut rest, b':', 10) {
            total = total.checked_add(size)?;
        }
        Some(Self { bytes: records.split_off(..usize::try_from(total).ok()?)?, sizes: Some(sizes) })
    }

    /// Whether these come from OpenCL, whose formats have escapes and vectors.
    pub(super) fn is_opencl(&self) -> bool {
        self.sizes.is_some()
    }

    /// The bytes of the next number or vector.
    pub(super) fn value(&mut self) -> Option<&'a [u8]> {
        let size = match &mut self.sizes {
            Some(sizes) => take_field(sizes, b':', 10)? as usize,
            None => WORD,
        };
        self.bytes.split_off(..size)
    }

    pub(super) fn word(&mut self) -> Option<u64> {
        little_endian(self.value()?)
    }

    pub(super) fn string(&mut self) -> Option<&'a [u8]> {
        if self.is_opencl() {
            return self.value()?.split(|&byte| byte == 0).next();
        }
        let text = CStr::from_bytes_until_nul(self.bytes).ok()?.to_bytes();
        self.bytes.split_off(..(text.len() + 1).next_multiple_of(WORD))?;
        Some(text)
    }
}

/// An unsigned number of one to eight bytes.
pub(super) fn little_endian(bytes: &[u8]) -> Option<u64> {
    let mut word = [0; WORD];
    word.get_mut(..bytes.len())?.copy_from_slice(bytes);
    (!bytes.is_empty()).then_some(u64::from_le_bytes(word))
}
