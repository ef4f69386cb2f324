//! Firmware that computes CRCs for a host, over a link.
#![no_std]
#![no_main]

#[path = "../../../link/kernel.rs"]
mod kernel;

use aqlite_core::Wait;
use aqlite_core::link::{Heartbeat, Offer, Server};
use bare_metal::{board, host};

static HEARTBEAT: spin::Once<Heartbeat<'static>> = spin::Once::new();

bare_metal::image! { first_core, second_core: || unreachable!(), on_alarm }

fn first_core() -> ! {
    let mut offer = Offer::new("rv32 checksums");
    // QEMU shares a busy machine. Real hardware can promise a few milliseconds.
    offer.heartbeat_timeout_ms = 10_000;
    let mut server = Server::new(host::region(), host::listen(), &offer, kernel::KERNELS).unwrap();
    HEARTBEAT.call_once(|| server.heartbeat());
    board::set_alarm(0);
    loop {
        _ = server.serve(Wait::FOREVER);
    }
}

fn on_alarm(_pc: usize) {
    HEARTBEAT.wait().beat();
    board::set_alarm(board::nanoseconds() + 2_000_000_000);
}
