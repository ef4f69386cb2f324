//! Waiting and locking on top of a [`Platform`](crate::Platform).

mod block;
#[allow(unsafe_code)]
mod gate;
#[allow(unsafe_code)]
mod mutex;
mod parker;
mod unwind;

pub(crate) use block::{POLL_NS, Spot};
pub use block::{Spinner, Wait};
pub(crate) use gate::Gate;
pub use mutex::{Mutex, MutexGuard};
pub use parker::Parker;
pub use unwind::without_unwinding;
