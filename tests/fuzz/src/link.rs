//! A client and a server go about their work, while the input overwrites their region.
//!
//! Any word may change between two calls or inside one, so each side meets a peer that writes
//! anything at any moment. Neither may panic, outstay a deadline or leave the region, and afterwards
//! the link must start again.

use aqlite_core::abi::{AgentDispatch, Grid, KernelObject};
use aqlite_core::link::{Call, Client, Executor, Offer, Request, Server, Transport, Window};
use aqlite_core::{Deadline, Result, Wait};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const WORDS: usize = 512;
const TICK_NS: u64 = 100_000;
const WAIT: Wait = Wait::nanoseconds(20 * TICK_NS);

struct Kernels;

impl Executor for Kernels {
    fn describe(&self, index: usize) -> Option<(&[u8], u32)> {
        (index == 0).then_some((b"copy", 24))
    }

    fn launch(&mut self, index: usize, call: &Call<'_>) -> Result<()> {
        assert_eq!(index, 0);
        let [from, to, len]: [u64; 3] = call.arguments()?;
        let bytes = &mut [0; 255][..len as u8 as usize];
        call.window.read(from, bytes).and_then(|()| call.window.write(to, bytes))
    }

    fn call(&mut self, packet: &AgentDispatch, _: &Window<'_>) -> Result<u64> {
        Ok(!packet.arguments[0])
    }
}

/// The memory and the clock. The region has an allocation to itself, for AddressSanitizer.
struct Machine {
    region: Box<[AtomicU32]>,
    clock: AtomicU64,
    /// A write that is to come: the reads before it, its word and its value.
    delayed: Mutex<Option<(u8, usize, u32)>>,
}

impl Transport for Machine {
    fn now(&self) -> u64 {
        self.clock.fetch_add(TICK_NS, Relaxed)
    }

    fn clean(&self, words: &[AtomicU32]) {
        let (all, these) = (self.region.as_ptr_range(), words.as_ptr_range());
        assert!(words.is_empty() || (all.start <= these.start && these.end <= all.end));
    }

    fn invalidate(&self, words: &[AtomicU32]) {
        self.clean(words);
        let mut delayed = self.delayed.lock().unwrap();
        match &mut *delayed {
            Some((0, word, value)) => self.region[*word].store(*value, Relaxed),
            Some((reads, ..)) => return *reads -= 1,
            None => {}
        }
        *delayed = None;
    }
}

/// The client's transport, whose sleep is the server's turn.
struct Host<'a> {
    machine: &'a Machine,
    server: Mutex<Option<Server<'a, Kernels>>>,
}

impl Host<'_> {
    fn start_server(&self, heartbeat_timeout_ms: u32) {
        let mut offer = Offer::new("fuzzed");
        (offer.slots, offer.heartbeat_timeout_ms) = (4, heartbeat_timeout_ms);
        let mut server = Server::new(&self.machine.region, self.machine, &offer, Kernels).unwrap();
        server.set_spin(Duration::ZERO);
        // The last server ends as a crash would, without a word.
        std::mem::forget(self.server.lock().unwrap().replace(server));
    }

    fn attach(&self) -> Result<Client<'_>> {
        let mut client = Client::attach(&self.machine.region, self, WAIT)?;
        client.set_spin(Duration::ZERO);
        Ok(client)
    }
}

impl Transport for Host<'_> {
    fn now(&self) -> u64 {
        self.machine.now()
    }

    fn wait(&self, _: Deadline) -> Result<()> {
        self.server.lock().unwrap().as_mut().map(Server::poll);
        Ok(())
    }

    fn clean(&self, words: &[AtomicU32]) {
        self.machine.clean(words);
    }

    fn invalidate(&self, words: &[AtomicU32]) {
        self.machine.invalidate(words);
    }
}

/// Runs the steps in `input`, eight bytes each. Returns how many requests succeeded meanwhile.
pub fn run(input: &[u8]) -> usize {
    let region = (0..WORDS).map(|_| AtomicU32::new(0)).collect();
    let machine = &Machine { region, clock: 0.into(), delayed: None.into() };
    let host = Host { machine, server: None.into() };
    host.start_server(0);
    let (mut client, mut succeeded) = (host.attach().ok(), 0);
    for &[step, a, b, c, value @ ..] in input.as_chunks::<8>().0 {
        let (word, value) =
            (usize::from(u16::from_le_bytes([a, b])) % WORDS, u32::from_le_bytes(value));
        let began = machine.now();
        match (step % 12, &mut client) {
            (0, _) => machine.region[word].store(value, Relaxed),
            (1, _) => _ = machine.region[word].fetch_xor(1 << (value % 32), Relaxed),
            (2, _) => *machine.delayed.lock().unwrap() = Some((c, word, value)),
            (3, _) => _ = host.server.lock().unwrap().as_mut().map(|server| server.serve(WAIT)),
            (4, _) if a < 32 => host.start_server((b % 2).into()),
            (4, _) | (_, None) => client = host.attach().ok(),
            (5 | 6, Some(client)) => {
                let at = |offset: u8| client.window().address().wrapping_add(u64::from(offset) * 5);
                let (arguments, grid) = ([at(a), at(b), c.into()], Grid::new_1d(value, 1));
                let launch = Request::launch(KernelObject(1), grid, &arguments).timed();
                _ = client.try_submit(&[launch, Request::call(0, [0; 4]).chained()]);
            }
            (7, Some(client)) => {
                let window = client.window();
                _ = window.write(window.address().wrapping_add(word as u64), &[c; 9]);
                _ = (client.name(), client.rules(), client.kernel("copy"));
            }
            (8, Some(client)) if a < 64 => client.cancel(c as u32 % 5),
            (8, Some(client)) => _ = client.wait_for(c as u32 % 5, WAIT),
            (_, Some(client)) => {
                succeeded += usize::from(client.wait(WAIT).is_ok_and(|it| it.result.is_ok()))
            }
        }
        assert!(machine.now() - began < 40 * TICK_NS, "a call outstayed its deadline");
    }
    drop(client);
    machine.delayed.lock().unwrap().take();
    host.start_server(0);
    assert_eq!(host.attach().unwrap().run(Request::call(0, [5; 4]), WAIT), Ok(!5));
    succeeded
}
