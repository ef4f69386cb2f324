//! Waiting and locking on top of a [`Platform`](crate::Platform).

#[allow(unsafe_code)]
mod gate;
#[allow(unsafe_code)]
mod mutex;
mod spinner;
mod unwind;

pub(crate) use gate::Gate;
pub use mutex::{Mutex, MutexGuard};
pub use spinner::Spinner;
pub use unwind::without_unwinding;
