//! Feeds arbitrary bytes to each parser and asserts what must hold whatever they are. The mutation
//! tests and the fuzz targets share these.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aqlite_core::abi::{Grid, SignalHandle};
use aqlite_core::code_object::hostcall::{Buffer, Chunk, Printer};
use aqlite_core::code_object::printf::{self, Format};
use aqlite_core::code_object::{CodeObject, HiddenArguments, KernargLayout, Target};
use aqlite_core::{Error, Result};
use zerocopy::FromBytes;

/// Larger images and argument segments are valid, and not worth a test's memory.
const LARGEST: u64 = 1 << 20;
/// How much of a printf buffer's text is compared.
const PRINTED_BYTES: usize = 4096;
/// The bytes used and the capacity, 32 bits each.
const PRINTF_HEADER: usize = 8;

/// An object that parses must load, and all that it reports must lie inside it.
pub fn code_object(bytes: &[u8]) -> Result<()> {
    let object = CodeObject::parse(bytes)?;
    let target = object.target();
    assert_eq!(Target::parse(target.to_string().as_bytes()), Ok(target));
    for symbol in object.symbols() {
        assert!(symbol.offset + symbol.size <= object.image_size());
        assert!(symbol.offset.is_multiple_of(symbol.align));
    }
    if object.image_size() <= LARGEST {
        let mut image = vec![0; object.image_size() as usize];
        assert_eq!(object.load(&mut image, object.image_align(), &mut |_| Some(8)), Ok(()));
    }
    object.for_each_printf_format(&mut |format| {
        assert_eq!(Format::parse(format.entry()), Ok(format));
        Ok(())
    })?;
    object.for_each_kernel(&mut |kernel| {
        let layout = KernargLayout::new(&kernel)?;
        if u64::from(layout.size()) <= LARGEST {
            let mut kernarg = vec![0xaa; layout.size() as usize];
            layout.write_hidden(
                &mut kernarg,
                Grid::new_1d(128, 64),
                &HiddenArguments::default(),
            )?;
            assert!(kernarg[..layout.explicit_size() as usize].iter().all(|&byte| byte == 0xaa));
        }
        Ok(())
    })
}

/// Takes `bytes` as a format entry, a 0xff byte, and a printf buffer as a device has left it: a
/// header, and records that use that format.
pub fn printf_records(bytes: &[u8]) -> Result<usize> {
    let mut parts = bytes.splitn(2, |&byte| byte == 0xff);
    let format = Format::parse(parts.next().unwrap_or_default())?;
    let buffer = parts.next().unwrap_or_default();
    let decode = |buffer: &[u8]| {
        let mut printed: Vec<u8> = Vec::new();
        let count = printf::decode(buffer, format.dialect(), &|_| Some(format), &mut |_, text| {
            assert!(!text.is_empty());
            printed.extend(text.iter().take(PRINTED_BYTES - printed.len()));
        });
        (count, printed)
    };
    let outcome = decode(buffer);
    let used = u32::read_from_prefix(buffer).map_or(0, |(used, _)| used as usize);
    match buffer.get(..PRINTF_HEADER.saturating_add(used)) {
        Some(written) => assert_eq!(outcome, decode(written), "it read past the records"),
        None => assert_eq!(outcome, (Err(Error::MalformedPrintf), Vec::new())),
    }
    outcome.0.inspect(|&count| assert!(count <= used / 4))
}

/// Takes `bytes` as the ready stack, the headers and the first payload of a two-packet buffer.
pub fn hostcalls(bytes: &[u8]) -> Result<usize> {
    let memory: Vec<AtomicU64> = (0..Buffer::words(2)).map(|_| AtomicU64::new(0)).collect();
    let buffer = Buffer::new(&memory)?;
    buffer.reset(0, SignalHandle::NONE);
    for (place, &word) in [&memory[4]].into_iter().chain(&memory[8..]).zip(bytes.as_chunks().0) {
        place.store(u64::from_le_bytes(word), Relaxed);
    }
    let (mut chunks, mut scratch) = ([Chunk::EMPTY; 5], [0; 20]);
    let mut printer = Printer::new(&mut chunks, &mut scratch);
    let waves = buffer.serve(&mut |_, lane| {
        let is_last_piece = lane[0] & 2 != 0;
        let printed = printer.accept(lane, &mut |_, _| assert!(is_last_piece));
        assert!(!is_last_piece || printed.is_err() == (lane[0] == u64::MAX));
    })?;
    assert!(waves <= 2);
    Ok(waves)
}
