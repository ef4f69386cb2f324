//! One side of one measurement of iceoryx2, for `cargo bench --bench link`.
//!
//! It polls, loans its samples, and uses the single-threaded `ipc` service, which is iceoryx2's
//! fastest way between processes. The side that measures prints the nanoseconds for each message.

use iceoryx2::prelude::*;
use std::time::Instant;

type Outcome = Result<(), Box<dyn std::error::Error>>;
/// 64 bytes, as an AQL packet has.
type Packet = [u64; 8];

/// The samples that may be under way: as many as the link has slots.
const DEPTH: usize = 1024;

/// Does `count` steps to warm up, and prints the time for each of `count` more.
fn measure(count: u64, mut step: impl FnMut(u64) -> Outcome) -> Outcome {
    (0..count).try_for_each(&mut step)?;
    let started = Instant::now();
    (count..2 * count).try_for_each(&mut step)?;
    println!("{}", started.elapsed().as_nanos() as f64 / count as f64);
    Ok(())
}

fn poll<T, E>(mut receive: impl FnMut() -> Result<Option<T>, E>) -> Result<T, E> {
    loop {
        if let Some(message) = receive()? {
            return Ok(message);
        }
    }
}

fn round_trips(node: &Node<ipc::Service>, name: &ServiceName, role: &str, count: u64) -> Outcome {
    let service = node.service_builder(name).request_response::<Packet, u64>();
    let service = service.max_clients(1).max_servers(1).max_response_buffer_size(1);
    let service = service.open_or_create()?;
    if role == "server" {
        let server = service.server_builder().create()?;
        println!("ready");
        for _ in 0..2 * count {
            let request = poll(|| server.receive())?;
            request.loan_uninit()?.write_payload(request[0] + 1).send()?;
        }
        return await_end();
    }
    let client = service.client_builder().create()?;
    measure(count, |number| {
        let pending = client.loan_uninit()?.write_payload([number; 8]).send()?;
        assert_eq!(*poll(|| pending.receive())?, number + 1);
        Ok(())
    })
}

fn stream(node: &Node<ipc::Service>, name: &ServiceName, role: &str, count: u64) -> Outcome {
    let service = node.service_builder(name).publish_subscribe::<Packet>();
    let service = service.max_publishers(1).max_subscribers(1).history_size(0);
    let service = service.subscriber_max_buffer_size(DEPTH).enable_safe_overflow(false);
    let service = service.payload_alignment(Alignment::new(64).ok_or("alignment")?);
    let service = service.open_or_create()?;
    if role == "subscriber" {
        let subscriber = service.subscriber_builder().create()?;
        println!("ready");
        return measure(count, |number| {
            assert_eq!(poll(|| subscriber.receive())?[0], number);
            Ok(())
        });
    }
    // Its own way to wait for room sleeps, so a full buffer is retried here.
    let publisher = service.publisher_builder();
    let publisher = publisher.backpressure_strategy(BackpressureStrategy::DiscardData).create()?;
    for number in 0..2 * count {
        while publisher.loan_uninit()?.write_payload([number; 8]).send()? == 0 {}
    }
    await_end()
}

/// Keeps a sender's memory until the benchmark has its figure and closes the input.
fn await_end() -> Outcome {
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [role, name, count] = &arguments[..] else { Err("usage: iceoryx2-peer ROLE NAME COUNT")? };
    set_log_level(LogLevel::Error);
    let node = NodeBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled).create()?;
    let (name, count) = (ServiceName::new(name)?, count.parse()?);
    match role.as_str() {
        "server" | "client" => round_trips(&node, &name, role, count),
        "subscriber" | "publisher" => stream(&node, &name, role, count),
        _ => Err("the roles are server, client, subscriber and publisher")?,
    }
}
