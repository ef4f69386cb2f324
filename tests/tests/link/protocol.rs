use crate::*;
use aqlite_core::abi::{KernelDispatch, KernelObject};
use zerocopy::IntoBytes;

fn add(n: u64) -> Request<'static> {
    Request::call(1, [n, 0, 0, 0])
}

/// The bytes are those of docs/link.md, which other implementations rely on.
#[test]
fn the_format_is_version_1() {
    let (region, stepper) = served(&offer());
    let at = |offset: usize, count| {
        region[offset / 4..][..count].iter().map(|w| w.load(Relaxed)).collect::<Vec<_>>()
    };
    assert_eq!(at(0, 1).as_bytes(), b"AQLK");
    assert_eq!(at(4, 15), [1, 4096, 2, 384, 4, 192, 512, 1280, 1408, 1024, 0, 0, 0, 0, 0]);
    assert_eq!(at(64, 3).as_bytes(), b"test agent\0\0");
    assert_eq!(at(448, 3).as_bytes(), b"\x64\0\0\0trap\0\0\0\0");

    let mut client = Client::attach(region, stepper, PATIENCE).unwrap();
    let window = region[1408 / 4].as_ptr() as u64;
    assert_eq!(
        (at(128, 4), at(256, 6)),
        (vec![1, 1, 0, 0], vec![1, 1, 0, 1, window as u32, (window >> 32) as u32])
    );
    let launch = Request::launch(KernelObject(2), Grid::new_1d(100, 64), &[7u8; 5]).timed();
    client.try_submit(&[Request::call(3, [4, 5, 6, 1 << 32]), launch]).unwrap();
    assert_eq!(at(512, 16), [0x3_1404, 0, 0, 0, 4, 0, 5, 0, 6, 0, 0, 1, 0, 0, 0, 1]);
    assert_eq!(
        at(704, 18),
        [0x1_1402, 0x1_0040, 1, 100, 1, 1, 0, 0, 2, 0, 0, 0, 0, 0, 0x1_0005, 2, 0x0707_0707, 7]
    );
    stepper.clock.store(5, Relaxed);
    while stepper.poll() {}
    assert_eq!(at(1280, 16), [18, 1, 0, 0, 0, 0, 0, 1, 0, 0, 5, 0, 10_005, 0, 1, 2]);
    assert_eq!(client.poll().unwrap().result, Ok((1 << 32) + 18));
    assert_eq!(client.poll().unwrap().times, 5..10_005);
}

#[test]
fn a_batch_goes_whole_or_not_at_all_and_a_busy_link_notifies_nobody() {
    let (region, stepper) = served(&offer());
    let mut client = Client::attach(region, stepper, PATIENCE).unwrap();
    assert_eq!(client.name(), b"test agent");
    let before = stepper.notifications.load(Relaxed);
    assert_eq!(client.try_submit(&[add(0); 5]), Err(Error::InvalidSize));
    for n in (0..300).step_by(3) {
        client.try_submit(&[add(n), add(n + 1), add(n + 2)]).unwrap();
        assert_eq!(client.try_submit(&[add(0); 2]), Err(Error::WouldBlock));
        assert_eq!(client.poll(), None);
        while stepper.poll() {}
        let results: Vec<_> = std::iter::from_fn(|| client.poll()).map(|it| it.result).collect();
        assert_eq!(results, [Ok(n + 1), Ok(n + 2), Ok(n + 3)]);
    }
    assert_eq!(stepper.notifications.load(Relaxed), before);
    assert_eq!(client.wait(PATIENCE), Err(Error::InvalidArgument));
}

#[test]
fn a_fault_arrives_with_its_cause_and_ends_only_its_request() {
    let (region, stepper) = served(&offer());
    let mut client = Client::attach(region, stepper, PATIENCE).unwrap();
    let window = client.window();
    let (first, end) = (window.address(), window.address() + window.size() as u64);
    let kernel = |number, grid| KernelDispatch::new(KernelObject(number), grid);
    let one = |number| kernel(number, Grid::SINGLE);
    let cases: [(KernelDispatch, &[u64], Result<u64>); _] = [
        (one(0), &[], Err(Error::InvalidKernel)),
        (one(3), &[], Err(Error::InvalidKernel)),
        (one(2), &[], Err(Error::KernelTrap)),
        (one(1), &[first], Err(Error::InvalidPacket)),
        (one(1), &[first - 1, 2], Err(Error::MemoryFault)),
        (one(1), &[end - 1, 2], Err(Error::MemoryFault)),
        (one(1), &[0; 17], Err(Error::ArgumentsTooLarge)),
        (one(1).group_memory(1), &[], Err(Error::GroupMemoryTooLarge)),
        (kernel(1, Grid::new_1d(0, 1)), &[], Err(Error::InvalidGrid)),
        (kernel(1, Grid::new_1d(1, 1025)), &[], Err(Error::InvalidWorkgroup)),
        (one(1), &[end - 2, 2], Ok(0)),
    ];
    for (packet, arguments, expected) in cases {
        assert_eq!(
            client.run(Request::from_packet(&packet, arguments.as_bytes()), PATIENCE),
            expected
        );
    }
    assert_eq!(client.kernel("revers").err(), Some(Error::UnknownSymbol));
}

#[test]
fn a_chain_is_skipped_from_its_first_failure_and_so_is_a_cancelled_request() {
    let (region, stepper) = served(&offer());
    let mut client = Client::attach(region, stepper, PATIENCE).unwrap();
    let trap = Request::launch(KernelObject(2), Grid::SINGLE, &()).chained();
    client.try_submit(&[trap, add(1).chained(), add(2).chained(), add(3)]).unwrap();
    assert_eq!(region[(512 + 56) / 4].load(Relaxed), 1 << 17);
    assert_eq!(client.wait_for(5, PATIENCE), Err(Error::InvalidArgument));
    client.wait_for(4, PATIENCE).unwrap();
    assert_eq!(region[(1280 + 32 + 24) / 4].load(Relaxed), 8);
    let results: Vec<_> = std::iter::from_fn(|| client.poll()).map(|it| it.result).collect();
    assert_eq!(
        results,
        [Err(Error::KernelTrap), Err(Error::Cancelled), Err(Error::Cancelled), Ok(4)]
    );
    assert_eq!(client.run(add(4).chained(), PATIENCE), Ok(5));

    client.try_submit(&[add(5), add(6), add(7)]).unwrap();
    stepper.poll();
    [0, 1, 3].into_iter().for_each(|older| client.cancel(older));
    assert_eq!(region[(512 + 2 * 192 + 56) / 4].load(Relaxed), 1 << 18);
    let results = [(); 3].map(|()| client.wait(PATIENCE).unwrap().result);
    assert_eq!(results, [Ok(6), Err(Error::Cancelled), Ok(8)]);
}

#[test]
fn a_wrong_magic_version_or_size_is_refused_by_name() {
    let cases = [
        (0, 7, Error::NotALink),
        (0, 0, Error::Timeout),
        (1, 2, Error::LinkVersion),
        (2, 4100, Error::LinkSize),
        (3, u32::MAX, Error::LinkSize),
        (5, 3, Error::LinkSize),
        (7, 384, Error::LinkSize),
    ];
    for (word, value, cause) in cases {
        let (region, stepper) = served(&offer());
        region[word].store(value, Relaxed);
        assert_eq!(Client::attach(region, stepper, Duration::from_secs(1)).err(), Some(cause));
    }
    let (region, stepper) = served(&offer());
    assert_eq!(Client::attach(&region[..1000], stepper, PATIENCE).err(), Some(Error::LinkSize));
    assert_eq!(
        Server::new(&region[..351], stepper, &offer(), Kernels).err(),
        Some(Error::LinkSize)
    );
    let name = "n".repeat(MAX_NAME_BYTES + 1);
    assert_eq!(
        Server::new(region, stepper, &Offer::new(&name), Kernels).err(),
        Some(Error::InvalidArgument)
    );
    // Those refusals have left the running server alone.
    assert_eq!(Client::attach(region, stepper, PATIENCE).unwrap().run(add(1), PATIENCE), Ok(2));
}

#[test]
fn a_new_client_takes_over_from_one_that_died() {
    let (region, stepper) = served(&offer());
    let mut first = Client::attach(region, stepper, PATIENCE).unwrap();
    first.try_submit(&[add(10), add(20), add(30)]).unwrap();
    stepper.poll();
    let mut second = Client::attach(region, stepper, PATIENCE).unwrap();
    assert!(!stepper.poll());
    assert_eq!(second.run(add(1), PATIENCE), Ok(2));
    assert_eq!(first.wait(PATIENCE), Err(Error::PeerLost));
    drop(first);
    assert_eq!(second.run(add(2), PATIENCE), Ok(3));
}

#[test]
fn a_server_that_reboots_or_closes_is_noticed_and_runs_nothing_twice() {
    let (region, stepper) = served(&offer());
    for wipe in [false, true, false] {
        let mut client = Client::attach(region, stepper, PATIENCE).unwrap();
        assert_eq!(client.run(add(1), PATIENCE), Ok(2));
        client.try_submit(&[add(2)]).unwrap();
        region.iter().filter(|_| wipe).for_each(|word| word.store(0, Relaxed));
        stepper.start(region, stepper, &offer());
        assert!(!stepper.poll());
        assert_eq!(client.wait(PATIENCE), Err(Error::PeerLost));
        assert_eq!(client.run(add(1), PATIENCE), Err(Error::PeerLost));
    }
    let mut client = Client::attach(region, stepper, PATIENCE).unwrap();
    client.try_submit(&[add(1), add(2)]).unwrap();
    stepper.poll();
    stepper.server.lock().unwrap().take();
    assert_eq!(client.wait(PATIENCE).unwrap().result, Ok(2));
    assert_eq!(client.wait(PATIENCE), Err(Error::PeerLost));
}

#[test]
fn a_slow_server_is_not_taken_for_dead_and_a_silent_one_is() {
    let mut offer = offer();
    offer.heartbeat_timeout_ms = 50;
    let (region, stepper) = served(&offer);
    let mut client = Client::attach(region, stepper, PATIENCE).unwrap();
    let busy = stepper.server.lock().unwrap();
    client.try_submit(&[add(1)]).unwrap();
    for _ in 0..100 {
        busy.as_ref().unwrap().heartbeat().beat();
        assert_eq!(client.wait(Duration::from_millis(30)), Err(Error::Timeout));
    }
    let stopped = stepper.now();
    assert_eq!(client.wait(Wait::FOREVER), Err(Error::PeerLost));
    assert!(stepper.now() - stopped < 50_000_000);
}
