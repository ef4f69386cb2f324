//! The log on standard error, and `AQLITE_LOG`.

use aqlite_core::log::{self, Level, Text};
use core::ffi::CStr;
use core::fmt::{self, Write};

/// A line is cut here. One `write` of this size is atomic on a pipe, so lines never mix.
const LINE_BYTES: usize = 1024;

/// Makes standard error the default output, and takes the level from `AQLITE_LOG`, if that is set.
pub fn start() {
    log::set_default_output(print);
    // SAFETY: the name is a C string, and so is a result that is not null.
    let Some(setting) =
        (unsafe { libc::getenv(c"AQLITE_LOG".as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) })
    else {
        return;
    };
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

fn print(level: Level, message: fmt::Arguments<'_>) {
    let mut line = Line(heapless::Vec::new());
    // Neither can fail, since the line is cut to fit.
    _ = (write!(line, "aqlite: {}: {message}", level.name()), line.0.push(b'\n'));
    let mut rest: &[u8] = &line.0;
    while !rest.is_empty() {
        // SAFETY: `rest` is readable, and `errno` is this thread's.
        let (written, errno) = unsafe {
            (libc::write(2, rest.as_ptr().cast(), rest.len()), *libc::__errno_location())
        };
        match usize::try_from(written) {
            Ok(written @ 1..) => rest = rest.get(written..).unwrap_or_default(),
            Err(_) if errno == libc::EINTR => {}
            // There is nowhere left to report it.
            _ => break,
        }
    }
}
