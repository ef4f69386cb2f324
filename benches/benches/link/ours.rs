//! The link's side of each row.

use crate::processes::{beside, each, pin_away_from_server};
use crate::{PACKETS, SLEEPING_TRIPS, TRIPS};
use aqlite_os_linux::abi::{AgentDispatch, Condition, Grid};
use aqlite_os_linux::link::{Call, Client, Connection, Executor, Listener, Offer, Request, Window};
use aqlite_os_linux::{Order, QueueOptions, Result, Runtime, Wait};
use std::time::Duration;

/// How long each side spins before it sleeps: the default, or not at all.
const AWAKE: Option<Duration> = None;
const ASLEEP: Option<Duration> = Some(Duration::ZERO);

/// An agent dispatch answers with its number plus one. The kernel writes that to an address.
struct Successor;

impl Executor for Successor {
    fn describe(&self, index: usize) -> Option<(&[u8], u32)> {
        (index == 0).then_some((b"successor", 16))
    }

    fn launch(&mut self, _index: usize, call: &Call<'_>) -> Result<()> {
        let [number, address]: [u64; 2] = call.arguments()?;
        call.window.write(address, &(number + 1).to_le_bytes())
    }

    fn call(&mut self, packet: &AgentDispatch, _window: &Window<'_>) -> Result<u64> {
        Ok(packet.arguments[0] + 1)
    }
}

/// Gives `measure` a connection to a server in a second process.
fn connected(slots: u32, spin: Option<Duration>, measure: impl FnOnce(Connection) -> f64) -> f64 {
    let path = std::env::temp_dir().join(format!("aqlite-bench-{}", std::process::id()));
    let path = path.as_os_str().as_encoded_bytes();
    let (listener, mut offer) = (Listener::bind(path).unwrap(), Offer::new("successor"));
    offer.slots = slots;
    let server = || {
        let connection = listener.accept(1 << 20, Wait::FOREVER).unwrap();
        let mut server = connection.server(&offer, Successor).unwrap();
        spin.inspect(|&spin| server.set_spin(spin));
        while server.serve(Wait::FOREVER).is_ok() {}
    };
    beside(server, || measure(Connection::connect(path, Wait::FOREVER).unwrap()))
}

fn attached(slots: u32, spin: Option<Duration>, measure: impl FnOnce(&mut Client) -> f64) -> f64 {
    connected(slots, spin, |connection| {
        let mut client = connection.client(Wait::FOREVER).unwrap();
        spin.inspect(|&spin| client.set_spin(spin));
        measure(&mut client)
    })
}

fn call(client: &mut Client, number: u64) {
    assert_eq!(client.run(Request::call(0, [number; 4]), Wait::FOREVER), Ok(number + 1));
}

pub fn round_trip() -> f64 {
    attached(64, AWAKE, |client| each(TRIPS, |number| call(client, number)))
}

pub fn sleeping_round_trip() -> f64 {
    attached(64, ASLEEP, |client| each(SLEEPING_TRIPS, |number| call(client, number)))
}

/// The arguments and the answer each take a cache line more than an agent dispatch does.
pub fn kernel_round_trip() -> f64 {
    attached(64, AWAKE, |client| {
        let (kernel, window) = (client.kernel("successor").unwrap().object, client.window());
        each(TRIPS, |number| {
            let (arguments, mut answer) = ([number, window.address()], [0; 8]);
            client.run(Request::launch(kernel, Grid::SINGLE, &arguments), Wait::FOREVER).unwrap();
            window.read(window.address(), &mut answer).unwrap();
            assert_eq!(u64::from_le_bytes(answer), number + 1);
        })
    })
}

/// Submits `BATCH` packets at a time. Unlike iceoryx2's, each also has a completion, which is checked.
pub fn stream<const BATCH: usize>() -> f64 {
    const SLOTS: u32 = 1024;
    attached(SLOTS, AWAKE, |client| {
        let mut answered: u64 = 0;
        let mut collect = |client: &mut Client, count: u32| {
            client.wait_for(count, Wait::FOREVER).unwrap();
            for _ in 0..count {
                answered += 1;
                assert_eq!(client.poll().unwrap().result, Ok(answered));
            }
        };
        let batches = PACKETS / BATCH as u64;
        let nanoseconds = each(batches, |batch| {
            if client.pending() == SLOTS {
                collect(client, SLOTS / 4);
            }
            let request = |index: usize| Request::call(0, [batch * BATCH as u64 + index as u64; 4]);
            client.try_submit(&std::array::from_fn::<_, BATCH, _>(request)).unwrap();
            // The time includes the last answer.
            if (batch + 1) % batches == 0 {
                collect(client, client.pending());
            }
        });
        nanoseconds / BATCH as f64
    })
}

/// The link as a runtime's agent: `count` dispatches go through a queue, and one signal ends them.
fn through_a_queue(count: usize) -> f64 {
    connected(1024, AWAKE, |connection| {
        pin_away_from_server();
        let runtime = Runtime::new().unwrap();
        let agent = runtime.system().add_link(connection, |it| it.client(Wait::FOREVER)).unwrap();
        let queue = runtime.system().create_queue(agent, &QueueOptions::new()).unwrap();
        let (done, mut answers) = (runtime.signal(0).unwrap(), vec![0u64; count]);
        let nanoseconds = each(TRIPS / count as u64, |number| {
            done.store(count as i64, Order::Relaxed);
            for answer in &mut answers {
                let call = AgentDispatch::new(0, [number; 4]).returning(answer).ordered();
                // SAFETY: the answer and the signal outlast the wait below.
                unsafe { queue.submit(&[call.completion(done.handle()).into()]) }.unwrap();
            }
            done.wait(Condition::Equal, 0, Wait::FOREVER).unwrap();
            assert!(answers.iter().all(|&answer| answer == number + 1));
        });
        nanoseconds / count as f64
    })
}

pub fn queue_round_trip() -> f64 {
    through_a_queue(1)
}

pub fn queue_stream() -> f64 {
    through_a_queue(1000)
}
