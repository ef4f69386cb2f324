//! The safe way to run Rust on the CPU agent.
//!
//! A scope is a kernel that is registered for a while: its packets name the scope, and their
//! arguments are closures in the scope's storage. A running dispatch holds a reference to it.
//! Ending a scope withdraws it and waits for those references, and that alone is what makes lending sound; no
//! signal is trusted for it. A packet that is reached after its scope has ended is skipped.

mod buffer;
mod lending;
mod session;
mod task;

pub use buffer::Buffer;
pub use lending::{Lent, Scope};
pub use session::Launch;
pub use task::Task;
