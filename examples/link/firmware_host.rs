//! The host of `examples/bare-metal/run link FILE`, which gives it QEMU's RAM and serial port.

mod checksum;

use aqlite_os_linux::link::{Client, SharedMemory, Socket};
use std::{env, error::Error, ffi::CString, ffi::OsString, process, time::Duration};

fn run(arguments: Vec<OsString>) -> Result<(), Box<dyn Error>> {
    let [ram, uart, file] = &arguments[..] else { Err("usage: firmware-host RAM UART FILE")? };
    // Where the firmware's board has its region.
    let region = SharedMemory::open(&CString::new(ram.as_encoded_bytes())?, 1 << 20, 256 << 10)?;
    // A byte to the serial port interrupts the firmware, and a byte from it wakes the host.
    let uart = Socket::connect(uart.as_encoded_bytes())?;
    checksum::print_crc(Client::attach(&region, &uart, Duration::from_secs(60))?, file)
}

fn main() {
    if let Err(error) = run(env::args_os().skip(1).collect()) {
        eprintln!("firmware-host: {error}");
        process::exit(1);
    }
}
