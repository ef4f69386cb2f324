//! Command streams: enqueue kernels, copies and host functions, and get events back.
//!
//! ```
//! use aqlite_os_linux::{Grid, Runtime};
//!
//! let runtime = Runtime::new()?;
//! let (upload, compute) = (runtime.stream()?, runtime.stream()?);
//! let (input, output) = (upload.buffer::<u32>(1024)?, upload.buffer::<u32>(1024)?);
//!
//! let written = upload.write(&input, &[3; 1024])?;
//! compute.after(&[written.into()]).launch(
//!     Grid::new_1d(1024, 256),
//!     (input.read(), output.chunks(256)),
//!     |group, (input, output)| {
//!         for (square, value) in output.iter_mut().zip(&input[group.items()]) {
//!             *square = value * value;
//!         }
//!     },
//! )?;
//! assert_eq!(output.map()?[1023], 9);
//! # Ok::<(), aqlite_os_linux::Error>(())
//! ```
//!
//! A [`Stream`] has the commands of [`Enqueue`]. The safe ones work on [`Buffer`]s, which stay
//! alive while a command uses them and order conflicting commands by themselves, across streams
//! too. The unsafe ones take addresses, for runtimes that keep their own books.

mod argument;
mod buffer;
mod closure;
mod commands;
mod enqueue;
mod event;
mod file;
#[cfg(feature = "kfd")]
mod gpu;
mod handle;
mod launch;
mod options;
#[cfg(feature = "probe")]
mod probe;
mod recording;
mod server;
mod services;
mod slot;
mod table;
mod transfer;
mod value;

pub(crate) use table::Streams;

pub use crate::runtime::cpu::Counters;
pub use crate::stream::{Access, Pitched, Status, Transfer};
pub use argument::{Argument, Atomic, Chunks, Read};
pub use buffer::{Buffer, Mapped, Plain};
pub use closure::Group;
pub use enqueue::{After, Enqueue, MAX_WAIT_LIST};
pub use event::{Event, EventView, UserEvent};
pub use handle::Stream;
pub use launch::{Launch, Parameter};
pub use options::{Activity, Direction, Options};
pub use recording::{Node, Recording};
pub use services::Services;
pub use value::Word;
