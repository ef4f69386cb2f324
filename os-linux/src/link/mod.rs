//! Links on Linux: an agent in another process, or in firmware behind a mappable file.
//!
//! Between processes, a [`Listener`] gives each [`Connection`] a region of its own. For firmware,
//! open its RAM as a [`SharedMemory`], and supply a [`Transport`] or use a [`Socket`].
//!
//! ```
//! use aqlite_os_linux::link::{Call, Connection, Kernel, Listener, Offer, Request};
//! use aqlite_os_linux::{Error, Result, Wait, abi::Grid};
//!
//! fn square(call: &Call<'_>) -> Result<()> {
//!     let [number, address]: [u64; 2] = call.arguments()?;
//!     call.window.write(address, &number.wrapping_mul(number).to_le_bytes())
//! }
//! static KERNELS: &[Kernel] = &[Kernel { name: "square", argument_bytes: 16, run: square }];
//!
//! let path = format!("/tmp/squares-{}", std::process::id());
//! let listener = Listener::bind(&path)?;
//! let server = std::thread::spawn(move || {
//!     listener.accept(1 << 20, Wait::FOREVER)?.serve(&Offer::new("squares"), KERNELS)
//! });
//!
//! let connection = Connection::connect(&path, Wait::FOREVER)?;
//! let mut client = connection.client(Wait::FOREVER)?;
//! let (kernel, window, mut answer) = (client.kernel("square")?, client.window(), [0; 8]);
//! client.run(Request::launch(kernel.object, Grid::SINGLE, &[999, window.address()]), Wait::FOREVER)?;
//! window.read(window.address(), &mut answer)?;
//! assert_eq!(u64::from_le_bytes(answer), 998_001);
//! # drop(client);
//! # drop(connection);
//! # server.join().unwrap()?;
//! # Ok::<(), Error>(())
//! ```

mod connection;
mod listener;
mod memory;
mod notifications;
mod socket;

pub use aqlite_core::link::*;
pub use connection::Connection;
pub use listener::Listener;
pub use memory::SharedMemory;
pub use socket::Socket;

use crate::sys::Errno;
use aqlite_core::{Error, atomic, log};

/// Logs a failure of the system call `name`, and gives its cause.
fn failed(name: &str) -> impl Fn(Errno) -> Error {
    move |errno| {
        log!(Info, "link: {name} failed with errno {errno}");
        match errno {
            libc::ENOENT | libc::ECONNREFUSED if name == "connect" => Error::NoServer,
            libc::EACCES | libc::EPERM => Error::PermissionDenied,
            libc::EADDRINUSE => Error::AlreadyClaimed,
            libc::EPIPE | libc::ECONNRESET => Error::PeerLost,
            libc::EAGAIN => Error::WouldBlock,
            libc::ENOMEM => Error::OutOfMemory,
            _ => Error::File,
        }
    }
}
