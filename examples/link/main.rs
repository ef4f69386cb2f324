//! The CRC-32 of a file, computed by a second process over a link.
//!
//! ```text
//! cargo run --release --example link -- FILE
//! ```

mod checksum;
mod kernel;

use aqlite_os_linux::link::{Connection, Listener, Offer};
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{self, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, error::Error};

/// Set for the second process: the path at which it is to listen.
const SOCKET: &str = "LINK_EXAMPLE_SOCKET";
const REGION_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

fn serve(socket: &OsStr) -> Result<(), Box<dyn Error>> {
    let listener = Listener::bind(socket.as_encoded_bytes())?;
    println!("listening");
    Ok(listener.accept(REGION_BYTES, PATIENCE)?.serve(&Offer::new("checksums"), kernel::KERNELS)?)
}

fn run(file: &OsStr) -> Result<(), Box<dyn Error>> {
    let socket = env::temp_dir().join(format!("aqlite-link-{}", process::id()));
    let mut server =
        Command::new(env::current_exe()?).env(SOCKET, &socket).stdout(Stdio::piped()).spawn()?;
    server.stdout.take().and_then(|output| BufReader::new(output).lines().next());

    let connection = Connection::connect(socket.as_os_str().as_encoded_bytes(), PATIENCE)?;
    let outcome = checksum::print_crc(connection.client(PATIENCE)?, file);
    // The hang-up ends the server.
    drop(connection);
    server.wait()?;
    outcome
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let outcome = match (env::var_os(SOCKET), &arguments[..]) {
        (Some(socket), []) => serve(&socket),
        (_, [file]) => run(file),
        _ => Err("usage: link FILE".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("link: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
