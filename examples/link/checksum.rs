//! The client's work: a file of any size, through a window of any size.

use aqlite_os_linux::link::{Client, Request};
use aqlite_os_linux::{Grid, Wait};
use std::{error::Error, ffi::OsStr, fs::File, io::Read};

/// Fills one half of the window while the server reads the other, and prints the CRC.
pub fn print_crc(mut client: Client<'_>, path: &OsStr) -> Result<(), Box<dyn Error>> {
    let naming_the_file = |error: std::io::Error| format!("{path:?}: {error}");
    let mut file = File::open(path).map_err(naming_the_file)?;
    let (kernel, window) = (client.kernel("crc32")?.object, client.window());
    // The total has a cache line to itself.
    let (total, half) = (window.address(), (window.size() as u64 - 128) / 256 * 128);
    let (mut crc, mut bytes): ([u8; 4], Vec<u8>) = ([0; _], Vec::new());
    window.write(total, &crc)?;
    for data in [total + 128, total + 128 + half].into_iter().cycle() {
        bytes.clear();
        let len = (&mut file).take(half).read_to_end(&mut bytes).map_err(naming_the_file)?;
        while client.pending() > u32::from(len > 0) {
            client.wait(Wait::FOREVER)?.result?;
        }
        if len == 0 {
            break;
        }
        window.write(data, &bytes)?;
        client.try_submit(&[Request::launch(kernel, Grid::SINGLE, &[total, data, len as u64])])?;
    }
    window.read(total, &mut crc)?;
    println!("crc32 {:08x}", u32::from_le_bytes(crc));
    Ok(())
}
