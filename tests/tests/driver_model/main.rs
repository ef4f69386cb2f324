//! The driver model's own tests: each of its checks can fail. They call the driver directly.

mod calls;
mod driver;
mod engines;
