//! The log on standard error, `AQLITE_LOG`, and kernels' text.

use super::{Descriptor, host};
use aqlite_core::log::{self, Level, Text};
use aqlite_core::runtime::os::Console;
use core::fmt::{self, Write};

/// A line is cut here. One `write` of this size is atomic on a pipe, so lines never mix.
const LINE_BYTES: usize = 1024;

/// Takes the level from `AQLITE_LOG`, if that is set.
pub fn read_level() {
    let Some(setting) = host::variable(c"AQLITE_LOG") else { return };
    let setting = setting.to_bytes().trim_ascii();
    let is = |name: &str| setting.eq_ignore_ascii_case(name.as_bytes());
    match Level::ALL.into_iter().find(|level| is(level.name())) {
        level if level.is_some() || is("off") => log::set_level(level),
        _ if setting.is_empty() => {}
        _ => log::write(
            Level::Warn,
            format_args!("AQLITE_LOG={} is not off, error, warn, info or debug", Text(setting)),
        ),
    }
}

/// Keeps what fits of a line, with room for its ending.
struct Line(heapless::Vec<u8, LINE_BYTES>);

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let kept = text.floor_char_boundary((LINE_BYTES - 1).saturating_sub(self.0.len()));
        let kept = text.as_bytes().get(..kept).unwrap_or_default();
        self.0.extend_from_slice(kept).or(Err(fmt::Error))
    }
}

pub fn write_line(level: Level, message: fmt::Arguments<'_>) {
    let mut line = Line(heapless::Vec::new());
    // Neither can fail, since the line is cut to fit.
    _ = (write!(line, "aqlite: {}: {message}", level.name()), line.0.push(b'\n'));
    // There is nowhere left to report a failure.
    _ = Descriptor::borrowed(libc::STDERR_FILENO).write_all(None, &line.0);
}

/// Prints a kernel's text, or flushes if there is none. It goes through the C library's buffers,
/// so that it keeps its order with the host's own `printf`, and `ferror` shows a failure.
pub fn print(console: Console, text: &[u8]) {
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
        static mut stderr: *mut libc::FILE;
    }
    // SAFETY: the C library's streams are valid and take their own locks.
    unsafe {
        let file = if console == Console::Output { stdout } else { stderr };
        if text.is_empty() {
            libc::fflush(file);
        } else {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), file);
        }
    }
}
