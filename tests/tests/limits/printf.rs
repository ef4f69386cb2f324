//! The hostcall printer, in storage of the sizes that `Services` gives it.

use aqlite_core::code_object::hostcall::{Chunk, Printer};
use aqlite_os_linux::executable::ServiceOptions;
use aqlite_os_linux::{Error, Result};
use aqlite_tests::code_object::printf_message;

const BEGIN: u64 = 1;
const END: u64 = 2;

fn with_printer(test: impl FnOnce(&mut Printer)) {
    let options = ServiceOptions::default();
    let mut chunks = vec![Chunk::EMPTY; options.pending_bytes / size_of::<Chunk>()];
    test(&mut Printer::new(&mut chunks, &mut vec![0; options.message_bytes / 8]));
}

/// Sends a piece, and returns the answer: a message's descriptor, or at its end its length.
fn send(printer: &mut Printer, descriptor: u64, words: &[u64]) -> Result<u64> {
    let mut lane = [descriptor & !0xE0 | (words.len() as u64) << 5, 0, 0, 0, 0, 0, 0, 0];
    lane[1..=words.len()].copy_from_slice(words);
    printer.accept(&mut lane, &mut |_, _| ()).map(|()| lane[0])
}

fn print(printer: &mut Printer, len: usize) -> Result<u64> {
    let words = printf_message(&"x".repeat(len), &[]);
    let descriptor = words.chunks(7).try_fold(BEGIN, |last, piece| send(printer, last, piece))?;
    send(printer, descriptor | END, &[])
}

#[test]
fn a_message_of_a_mebibyte() {
    // A word names the stream, and a zero ends the format.
    const LONGEST: usize = (1 << 20) - 9;
    with_printer(|printer| {
        assert_eq!(print(printer, LONGEST + 1), Err(Error::OutOfMemory));
        assert_eq!(print(printer, LONGEST), Ok(LONGEST as u64));
    });
}

#[test]
fn sixty_four_mebibytes_of_unfinished_messages() {
    with_printer(|printer| {
        let words = printf_message("kept", &[]);
        let open: Vec<u64> = (0..1 << 20).map(|_| send(printer, BEGIN, &words).unwrap()).collect();
        assert_eq!(print(printer, 1), Err(Error::OutOfMemory));
        assert!(open.iter().all(|descriptor| send(printer, descriptor | END, &[]) == Ok(4)));
        assert_eq!(print(printer, 1), Ok(1));
    });
}
