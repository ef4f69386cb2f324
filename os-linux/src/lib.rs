//! The Linux host for aqlite.
#![no_std]
