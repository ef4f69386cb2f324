//! PC sampling and the queue dump.

mod buffer;
mod cpu;
mod dump;
