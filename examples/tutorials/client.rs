//! Runs the server's kernel on some text. `docs/tutorials/link.md` explains this program.

use aqlite_os_linux::Grid;
use aqlite_os_linux::link::{Connection, Request};
use std::{env, error::Error, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [path, text] = &arguments[..] else { Err("usage: client SOCKET TEXT")? };

    let connection = Connection::connect(path, TIMEOUT)?;
    let mut client = connection.client(TIMEOUT)?;
    let (kernel, window) = (client.kernel("upper_case")?.object, client.window());

    let (address, mut bytes) = (window.address(), text.clone().into_bytes());
    window.write(address, &bytes)?;
    client.run(Request::launch(kernel, Grid::SINGLE, &[address, bytes.len() as u64]), TIMEOUT)?;
    window.read(address, &mut bytes)?;
    println!("{}", String::from_utf8(bytes)?);

    let outside = [address + window.size() as u64, 1];
    if let Err(cause) = client.run(Request::launch(kernel, Grid::SINGLE, &outside), TIMEOUT) {
        println!("a request outside the window failed with {cause:?}");
    }
    Ok(())
}
