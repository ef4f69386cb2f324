//! A program for the tests, with a named stream that calls Rust on the host.

use aqlite_os_linux::{Result, Runtime};

fn note(_outcome: Result<()>) {}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let stream = runtime.stream()?;
    stream.set_name("déjà \"vu\"");
    let event = stream.host_function((), |()| Ok(()))?;
    stream.event(event)?.on_complete(note)?;
    stream.finish()
}
