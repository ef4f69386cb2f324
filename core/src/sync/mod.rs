//! Waiting and locking on top of a [`Platform`](crate::Platform).

mod backoff;
#[allow(unsafe_code)]
pub(crate) mod combining;
#[allow(unsafe_code)]
mod mutex;
mod spinner;
mod unwind;

#[cfg(feature = "stream")]
pub(crate) use backoff::{SpinGuard, spin_lock};
pub use backoff::{SpinLock, poll_until, with_spin_lock};
pub use mutex::{Mutex, MutexGuard};
pub use spinner::Spinner;
pub use unwind::without_unwinding;
