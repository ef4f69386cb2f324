//! AMDGPU code objects v4, v5 and v6: checking, loading, metadata, printf and hostcalls.
//!
//! Everything here works on borrowed bytes, makes no system call and never sleeps. Loading takes
//! three steps, and the caller supplies the memory:
//!
//! ```
//! use aqlite_core::code_object::{CodeObject, Target};
//! use aqlite_core::{Error, Result};
//!
//! /// Loads `file` into `memory`, which the GPU sees at `base`, and returns a kernel object.
//! fn load(file: &[u8], memory: &mut [u8], base: u64) -> Result<u64> {
//!     let object = CodeObject::parse(file)?;
//!     object.target().runs_on(Target::parse(b"gfx90a:sramecc+:xnack-")?)?;
//!     object.load(memory, base, &mut |_external| None)?;
//!     let kernel = object.symbols().find(|symbol| symbol.name == b"vector_add.kd");
//!     Ok(base + kernel.ok_or(Error::UnknownSymbol)?.offset)
//! }
//!
//! assert_eq!(load(b"#!/bin/sh", &mut [], 0), Err(Error::NotACodeObject));
//! ```

mod bundle;
mod descriptor;
pub mod hostcall;
mod kernarg;
mod load;
mod message_pack;
mod metadata;
mod object;
pub mod printf;
mod symbol;
mod target;

pub use bundle::unbundle;
pub use descriptor::KernelDescriptor;
pub use kernarg::{HiddenArguments, KernargLayout};
pub use metadata::{Argument, KernelKind, KernelMetadata};
pub use object::CodeObject;
pub use symbol::{Census, Symbol};
pub use target::Target;

/// The `len` bytes at `start`, if `bytes` has them.
fn bytes_at(bytes: &[u8], start: u64, len: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(start).ok()?..)?.get(..usize::try_from(len).ok()?)
}

/// Overwrites the bytes at `start` with `value`, if `bytes` has them.
fn write_at(bytes: &mut [u8], start: u64, value: &[u8]) -> Option<()> {
    bytes.get_mut(usize::try_from(start).ok()?..)?.get_mut(..value.len())?.copy_from_slice(value);
    Some(())
}
