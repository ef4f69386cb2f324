//! Describes the machine.
