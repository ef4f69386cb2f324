//! Whether a C call may wait, and from where it may be called. Every `#[export]` states both, and
//! the headers repeat the statement at each declaration.

use syn::Ident;

/// The first option of an `#[export]`.
#[derive(Clone, Copy)]
pub enum Waiting {
    /// `anywhere`: the call never waits, and an interrupt handler may make it.
    Never,
    /// `locks`: the call waits only for the library's own locks, the OS and the GPU's driver.
    ForLocks,
    /// `waits`: the call may wait for the program's work or callbacks, or for another process.
    ForWork,
    /// `timed`: as `waits`, but with a timeout of 0 it is `anywhere`.
    UntilTimeout,
}

impl Waiting {
    pub fn from_word(word: &Ident) -> Option<Self> {
        match word.to_string().as_str() {
            "anywhere" => Some(Self::Never),
            "locks" => Some(Self::ForLocks),
            "waits" => Some(Self::ForWork),
            "timed" => Some(Self::UntilTimeout),
            _ => None,
        }
    }
}

/// What a declaration says of its call.
#[derive(Clone, Copy)]
pub struct Context {
    pub waiting: Waiting,
    /// `nested`: only the kernel or interceptor that was given the first argument may make the call.
    pub is_nested: bool,
}

// Only the header generator writes text.
#[allow(dead_code)]
impl Context {
    /// The terms of [`Context::sentence`], for the opening of `hsa.h`.
    pub const LEGEND: &str = "\
/* The last line of each call's comment says whether the call may wait, and from where it may be made.
 *
 *   Locks      The library's own short locks, system calls, and the GPU's driver. Never your work.
 *   Work       Packets, copies, stream commands, your callbacks, or another process.
 *   Callbacks  Kernels, handlers, interceptors and every other function that you give to the library,
 *              unless its own comment forbids calls. The platform's hooks are not callbacks.
 *   Anywhere   Also interrupt handlers and POSIX signal handlers, but not non-maskable interrupts.
 *
 * A call that runs your functions also does whatever they do. For example, a store to the doorbell
 * of an intercept queue runs its interceptors. */
";

    pub fn sentence(self) -> String {
        let (waits, callers) = match self.waiting {
            Waiting::Never => ("Never waits.", "anywhere"),
            Waiting::ForLocks => ("Waits only for locks.", "from threads and callbacks"),
            Waiting::ForWork => ("May wait for work.", "from threads and callbacks"),
            Waiting::UntilTimeout => (
                "May wait for work.",
                "from threads and callbacks, and anywhere with a timeout of 0",
            ),
        };
        let nested = "only from the function that was given its first argument";
        format!("{waits} Call it {}.", if self.is_nested { nested } else { callers })
    }
}
