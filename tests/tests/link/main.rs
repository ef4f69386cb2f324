//! The link: its protocol stepped by hand, hostile peers, caches, and real processes.

mod agent;
mod cache;
mod distrust;
mod ipc_memory;
mod processes;
mod protocol;

use aqlite_core::abi::{AgentDispatch, Grid};
use aqlite_core::link::*;
use aqlite_core::{Deadline, Error, Result, Wait};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);

/// `reverse` takes an address and a length. An agent dispatch gives the sum of its arguments.
struct Kernels;

impl Executor for Kernels {
    fn describe(&self, index: usize) -> Option<(&[u8], u32)> {
        [(&b"reverse"[..], 16), (b"trap", 100)].get(index).copied()
    }

    fn launch(&mut self, index: usize, call: &Call) -> Result<()> {
        assert!(index < 2);
        if index == 1 {
            return Err(Error::OutOfMemory);
        }
        let [address, len]: [u64; 2] = call.arguments()?;
        let bytes = &mut [0; 255][..len as u8 as usize];
        call.window.read(address, bytes)?;
        bytes.reverse();
        call.window.write(address, bytes)
    }

    fn call(&mut self, packet: &AgentDispatch, _: &Window) -> Result<u64> {
        Ok(packet.arguments.iter().fold(packet.function.into(), |sum, &n| n.wrapping_add(sum)))
    }
}

fn offer() -> Offer<'static> {
    let mut offer = Offer::new("test agent");
    offer.slots = 4;
    offer
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

fn words(count: usize, mut value: impl FnMut() -> u32) -> &'static [AtomicU32] {
    Vec::leak((0..count).map(|_| AtomicU32::new(value())).collect())
}

/// A transport on one thread. A sleep gives the server a turn, and else takes up to a millisecond.
#[derive(Default)]
struct Stepper {
    clock: AtomicU64,
    notifications: AtomicU32,
    server: Mutex<Option<Server<'static, Kernels>>>,
}

impl Stepper {
    fn start(
        &self,
        region: &'static [AtomicU32],
        transport: &'static dyn Transport,
        offer: &Offer,
    ) {
        let mut server = Server::new(region, transport, offer, Kernels).unwrap();
        server.set_spin(Duration::ZERO);
        // The last server ends as a crash would, without a word.
        std::mem::forget(self.server.lock().unwrap().replace(server));
    }

    fn poll(&self) -> bool {
        self.server.try_lock().is_ok_and(|mut server| server.as_mut().is_some_and(Server::poll))
    }
}

impl Transport for Stepper {
    fn now(&self) -> u64 {
        self.clock.fetch_add(10_000, Relaxed)
    }

    fn notify(&self) {
        self.notifications.fetch_add(1, Relaxed);
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        if !self.poll() {
            self.clock.fetch_add(deadline.0.saturating_sub(self.now()).min(1_000_000), Relaxed);
        }
        Ok(())
    }
}

/// A region of 4 KiB with a server.
fn served(offer: &Offer) -> (&'static [AtomicU32], &'static Stepper) {
    let (region, stepper) = (words(1024, || 0), leak(Stepper::default()));
    stepper.start(region, stepper, offer);
    (region, stepper)
}

/// Has the server reverse random bytes at a random place, and checks them and their neighbours.
fn reverse(client: &mut Client, random: &mut fastrand::Rng, wait: Wait) -> Result<bool> {
    let (window, mut found) = (client.window(), [0; 300]);
    let mut bytes: [u8; 300] = std::array::from_fn(|_| random.u8(..));
    let (base, start, len) =
        (window.address() + random.u64(..8), random.usize(..40), random.usize(..256));
    window.write(base, &bytes)?;
    let arguments = [base + start as u64, len as u64];
    client
        .run(Request::launch(client.kernel("reverse")?.object, Grid::SINGLE, &arguments), wait)?;
    window.read(base, &mut found)?;
    bytes[start..start + len].reverse();
    Ok(found == bytes)
}
