//! The server's one kernel, for a process and for firmware alike.

use aqlite_core::Result;
use aqlite_core::link::{Call, Kernel};

pub static KERNELS: &[Kernel] = &[Kernel { name: "crc32", argument_bytes: 24, run: crc32 }];

/// Carries the CRC at `total` on through `len` bytes at `data`.
fn crc32(call: &Call<'_>) -> Result<()> {
    let [total, data, len]: [u64; 3] = call.arguments()?;
    let (mut crc, mut buffer): ([u8; 4], [u8; 2048]) = ([0; _], [0; _]);
    call.window.read(total, &mut crc)?;
    let mut hasher = crc32fast::Hasher::new_with_initial(u32::from_le_bytes(crc));
    for done in (0..len).step_by(buffer.len()) {
        let piece = &mut buffer[..(len - done).min(2048) as usize];
        call.window.read(data.wrapping_add(done), piece)?;
        hasher.update(piece);
    }
    call.window.write(total, &hasher.finalize().to_le_bytes())
}
