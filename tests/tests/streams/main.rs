//! Command streams: the core stepped by hand, and the Linux side in both modes.

mod encoder;
mod transfers;
