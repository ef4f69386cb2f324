//! The runtime's side of the `aqlite` command, and the formats that the two share. It is no stable
//! interface: both sides must be of one version.
//!
//! For `trace` and `profile` the command makes a [`Channel`] in a shared file, and names the file
//! in [`CHANNEL_VARIABLE`]. Each runtime that starts then sends it [`Record`]s, which outlive a
//! crash. All naming and formatting is left to the command. For `dump` each runtime keeps a
//! [`Directory`], which the command reads from outside.

mod channel;
mod directory;
mod hooks;
mod record;
mod recorder;

pub use channel::{CHANNEL_VARIABLE, Channel, Greeting, Mode, ticks};
pub use directory::{ANCHOR_MAGIC, Anchor, Directory, Layouts, Row};
pub(crate) use directory::{Listing, ListingPlots};
pub(crate) use record::name_closure;
pub use record::{Kind, Record, closure_name, registered_kernel};
pub(crate) use recorder::Recorder;

/// Changes whenever a format here does.
pub const FORMAT: u32 = 3;
