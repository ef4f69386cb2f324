//! [`Runtime`](super::Runtime)'s methods, by the part that does the work. They are here so that no
//! part needs to know the whole runtime.

#[cfg(feature = "cpu-agent")]
pub mod cpu;
#[cfg(feature = "kfd")]
mod gpu;
mod queue;
#[cfg(feature = "sampling")]
mod sampling;
mod signal;
#[cfg(feature = "stream")]
mod stream;
