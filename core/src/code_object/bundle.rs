//! Clang's offload bundles, which hold a code object for each of several targets.
//!
//! The format is that of "Bundled Binary File Layout" in Clang's ClangOffloadBundler.

use super::{Target, bytes_at};
use crate::{Error, Result};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";

/// The code object that `file` has for `device`: `file` itself, unless it is an offload bundle.
///
/// Of a bundle's entries that run on the device, one for its own processor comes before a generic
/// one, and then one that names more features.
///
/// # Errors
/// [`Error::CompressedBundle`], [`Error::TruncatedCodeObject`], or the error of [`Target::runs_on`]
/// if no entry suits.
pub fn unbundle(file: &[u8], device: Target) -> Result<&[u8]> {
    let Some(mut table) = file.strip_prefix(MAGIC) else {
        // The compression is zstd, whose decoders need a heap.
        return if file.starts_with(COMPRESSED_MAGIC) {
            Err(Error::CompressedBundle)
        } else {
            Ok(file)
        };
    };
    let (mut best, mut refusal) = (None, Error::WrongProcessor);
    for _ in 0..take_number(&mut table)? {
        let (offset, size) = (take_number(&mut table)?, take_number(&mut table)?);
        let id_len = usize::try_from(take_number(&mut table)?).unwrap_or(usize::MAX);
        let id = table.split_off(..id_len).ok_or(Error::TruncatedCodeObject)?;
        // An id reads like `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`. The host's has no processor.
        let processor = id.windows(4).position(|text| text == b"-gfx");
        let Some(Ok(target)) = processor.and_then(|at| id.get(at + 1..)).map(Target::parse) else {
            continue;
        };
        match target.runs_on(device) {
            Ok(()) if best.is_none_or(|(rank, _, _)| target.specificity() > rank) => {
                best = Some((target.specificity(), offset, size));
            }
            Err(Error::WrongTargetFeature) => refusal = Error::WrongTargetFeature,
            _ => {}
        }
    }
    let (_, offset, size) = best.ok_or(refusal)?;
    bytes_at(file, offset, size).ok_or(Error::TruncatedCodeObject)
}

fn take_number(table: &mut &[u8]) -> Result<u64> {
    let (number, rest) = table.split_first_chunk().ok_or(Error::TruncatedCodeObject)?;
    *table = rest;
    Ok(u64::from_le_bytes(*number))
}
