//! Rounds that go wrong on purpose, to show that each of the soak's checks can fail.

use crate::loads::Player;
use crate::padder::Padder;
use aqlite_os_linux::abi::{KernelDispatch, Packet};
use aqlite_os_linux::*;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, ptr, thread};

pub fn named(name: &str) -> fn(&mut Player) {
    match name {
        "loss" => |player| tamper(player, 0, 0),
        "repeat" => |player| tamper(player, 2, 0),
        "padding" => |player| tamper(player, 0, 20),
        "hang" => |player| _ = player.stage.runtime.signal(1).unwrap().wait_for_completion(),
        "shut-down" => |player| {
            let kernel = player.stage.runtime.register_kernel(never_return, ptr::null_mut());
            let packet = KernelDispatch::new(kernel.unwrap(), Grid::SINGLE).ordered();
            _ = unsafe { player.stage.queues[0].submit(&[packet.into()]) };
        },
        "memory" => |_| mem::forget(std::hint::black_box(vec![1u8; 1 << 20])),
        "signal" => |player| mem::forget(player.stage.runtime.signal(0)),
        "descriptor" => |_| mem::forget(std::fs::File::open("/dev/null")),
        "thread" => |_| _ = thread::spawn(rest),
        "mapping" => |_| {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            unsafe { libc::mmap(ptr::null_mut(), 1 << 16, libc::PROT_NONE, flags, -1, 0) };
        },
        _ => panic!("no sabotage is called {name}"),
    }
}

fn rest() {
    loop {
        thread::park();
    }
}

unsafe extern "C" fn never_return(_: &mut Workgroup<'_>, _: *mut c_void) {
    rest();
}

/// Runs packets, the first behind `padding` others, and writes the eighth of all `copies` times.
fn tamper(player: &mut Player, copies: usize, padding: u64) {
    let (stage, seen) = (player.stage, AtomicU64::new(0));
    let padder = Padder::new(&stage.runtime);
    let queue = stage.runtime.queue().and_then(|it| stage.runtime.intercept(it)).unwrap();
    let write = move |packets: &[Packet], writer: &mut Writer| {
        for &packet in packets {
            let copies = if seen.fetch_add(1, Relaxed) == 7 { copies } else { 1 };
            (0..copies).for_each(|_| writer.write(&[packet]).unwrap());
        }
    };
    unsafe { queue.attach(write) }.unwrap();
    padder.attach(&queue, stage.count, (padding, u64::MAX)).unwrap();
    player.run_all(&queue, 1000);
}
