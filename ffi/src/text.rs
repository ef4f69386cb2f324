//! Formatting with no heap.

use core::fmt::{self, Write};
use heapless::{Vec, VecView};

struct Truncating<'a>(&'a mut VecView<u8>);

impl Write for Truncating<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let kept = text.floor_char_boundary(self.0.capacity() - self.0.len() - 1);
        _ = self.0.extend_from_slice(text.as_bytes().get(..kept).unwrap_or_default());
        if kept == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Formats a message as a C string of at most `N` bytes.
pub fn c_string<const N: usize>(message: fmt::Arguments<'_>) -> Vec<u8, N> {
    let mut text: Vec<u8, N> = Vec::new();
    // An error means that the text was cut, which leaves room for the terminator.
    _ = (Truncating(&mut text).write_fmt(message), text.push(0));
    text
}
