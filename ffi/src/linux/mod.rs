//! The calls that only Linux has, and what a start reads from the environment.

pub mod amd_logging;
mod files;
#[cfg(all(feature = "link", feature = "cpu-agent"))]
pub mod link;
mod poll_descriptor;
#[cfg(feature = "tool-loader")]
pub mod tool_loader;
#[cfg(feature = "kfd")]
pub mod variables;
