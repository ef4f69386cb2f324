//! Helpers shared by the integration tests.

pub mod c;
pub mod code_object;
pub mod driver_model;
