//! Offers one kernel to other processes. `docs/tutorials/link.md` explains this program.

use aqlite_os_linux::link::{Call, Kernel, Listener, Offer};
use aqlite_os_linux::{Result, Wait};
use std::{env, error::Error, thread};

static KERNELS: &[Kernel] = &[Kernel { name: "upper_case", argument_bytes: 16, run: upper_case }];

/// Changes `len` bytes at the client's `address` to upper case.
fn upper_case(call: &Call<'_>) -> Result<()> {
    let [address, len]: [u64; 2] = call.arguments()?;
    let mut buffer = [0u8; 256];
    for done in (0..len).step_by(buffer.len()) {
        let piece = &mut buffer[..(len - done).min(256) as usize];
        call.window.read(address.wrapping_add(done), piece)?;
        piece.make_ascii_uppercase();
        call.window.write(address.wrapping_add(done), piece)?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: server SOCKET")?;
    let listener = Listener::bind(&path)?;
    println!("listening");
    loop {
        let connection = listener.accept(1 << 20, Wait::FOREVER)?;
        thread::spawn(move || {
            if let Err(cause) = connection.serve(&Offer::new("text"), KERNELS) {
                eprintln!("a client was lost: {cause}");
            }
        });
    }
}
