//! The manual: its links lead somewhere, and its tutorials show the programs that they name.

mod links;
mod tutorials;
