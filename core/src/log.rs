//! Messages about faults and about what the runtime is doing.
//!
//! Without the `log` feature there are no messages, and no code for them. With it, a message above
//! the level of `set_level` costs one load. A runtime sends messages to its OS, which on Linux means
//! standard error; firmware that uses only the engine gets them with `set_hook`.

use core::fmt::{self, Write};
#[cfg(feature = "log")]
pub use output::*;

/// How much a message matters. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum Level {
    /// Work has failed, and nothing else tells the program. Shown by default.
    Error = 1,
    /// Something was ignored, or is done in a slower way.
    Warn,
    /// The runtime's life, and calls that were refused.
    Info,
    /// Queues, threads and memory as they come and go.
    Debug,
}

impl Level {
    /// Every level, from the most important to the least.
    pub const ALL: [Self; 4] = [Self::Error, Self::Warn, Self::Info, Self::Debug];

    /// The level's name in lower case, as `AQLITE_LOG` spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warn => "warn",
            Self::Info => "info",
            Self::Debug => "debug",
        }
    }
}

/// Logs one line: `log!(Warn, "{count} samples were lost")`.
#[cfg(feature = "log")]
#[macro_export]
macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        if $crate::log::is_enabled($crate::log::Level::$level) {
            $crate::log::write($crate::log::Level::$level, format_args!($($message)+));
        }
    };
}

/// Logs nothing, since the `log` feature is off.
#[cfg(not(feature = "log"))]
#[macro_export]
macro_rules! log {
    ($level:ident, $($message:tt)+) => {
        if false {
            _ = ($crate::log::Level::$level, format_args!($($message)+));
        }
    };
}

/// Shows a name that came from the program. Control characters and bytes that are not UTF-8 are
/// escaped, so the name can neither end the line nor drive a terminal.
#[derive(Clone, Copy, Debug)]
pub struct Text<'a>(pub &'a [u8]);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character.is_control() {
                    true => write!(f, "\\x{:02x}", u32::from(character))?,
                    false => f.write_char(character)?,
                }
            }
            chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))?;
        }
        Ok(())
    }
}

#[cfg(feature = "log")]
#[allow(unsafe_code)]
mod output {
    use super::Level;
    use crate::sync::without_unwinding;
    use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering::*};
    use core::{fmt, ptr};

    /// Takes one message, which has no line ending. It is called on whichever thread met the
    /// event, perhaps under one of aqlite's locks, so it calls nothing of aqlite's. A panic in it
    /// aborts.
    pub type Hook = fn(Level, fmt::Arguments<'_>);

    /// Relaxed throughout: it guards no data.
    static LEVEL: AtomicU8 = AtomicU8::new(Level::Error as u8);
    static PROGRAM_HOOK: AtomicHook = AtomicHook::new();
    static DEFAULT_HOOK: AtomicHook = AtomicHook::new();

    struct AtomicHook(AtomicPtr<()>);

    impl AtomicHook {
        const fn new() -> Self {
            Self(AtomicPtr::new(ptr::null_mut()))
        }

        fn set(&self, hook: Option<Hook>) {
            // Release: pairs with `get`, so the hook finds whatever was prepared for it.
            self.0.store(hook.map_or(ptr::null_mut(), |hook| hook as *mut ()), Release);
        }

        fn get(&self) -> Option<Hook> {
            // SAFETY: `set` stores only null, which is `None`, or a `Hook`.
            unsafe { core::mem::transmute::<*mut (), Option<Hook>>(self.0.load(Acquire)) }
        }
    }

    /// Shows messages up to `level`, or none at all. It starts as [`Level::Error`].
    pub fn set_level(level: Option<Level>) {
        LEVEL.store(level.map_or(0, |level| level as u8), Relaxed);
    }

    /// Whether messages of this level are shown.
    #[inline]
    pub fn is_enabled(level: Level) -> bool {
        level as u8 <= LEVEL.load(Relaxed)
    }

    /// Sends messages to `hook` instead of the default output, or with `None` back to that output.
    pub fn set_hook(hook: Option<Hook>) {
        PROGRAM_HOOK.set(hook);
    }

    /// Sets where messages go while the program has no hook. A runtime calls this as it starts.
    pub fn set_default_output(output: Hook) {
        DEFAULT_HOOK.set(Some(output));
    }

    /// Sends a message, whatever the level that is set. [`log!`](crate::log!) tests the level first.
    #[cold]
    pub fn write(level: Level, message: fmt::Arguments<'_>) {
        if let Some(hook) = PROGRAM_HOOK.get().or_else(|| DEFAULT_HOOK.get()) {
            without_unwinding(|| hook(level, message));
        }
    }
}
