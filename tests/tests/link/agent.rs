//! A link's server as an agent of the runtime.

use crate::*;
use aqlite_os_linux::abi::{Condition, KernelDispatch};
use aqlite_os_linux::link::{Connection, Listener};
use aqlite_os_linux::stream::{Options, Parameter};
use aqlite_os_linux::system::{Agent, GRANULE, System};
use aqlite_os_linux::{Config, QueueOptions, Runtime};
use std::sync::atomic::AtomicBool;
use std::thread;

/// Runs `test` with threads and in poll mode. The server serves while the flag is clear, and hangs up
/// once the test has raised the second flag.
fn with_agent(name: &str, test: fn(&System, &Agent, &[AtomicBool; 2])) {
    for poll_mode in [false, true] {
        let path = crate::processes::path(name);
        let (listener, flags) =
            (Listener::bind(&path).unwrap(), leak([false; 2].map(AtomicBool::new)));
        thread::spawn(move || {
            let connection = listener.accept(5 * GRANULE, PATIENCE).unwrap();
            drop(listener);
            let mut server = connection.server(&offer(), Kernels).unwrap();
            while !flags[1].load(Relaxed) {
                if flags[0].load(Relaxed) {
                    thread::sleep(Duration::from_millis(1));
                } else if server.serve(Duration::from_millis(1)) == Err(Error::PeerLost) {
                    break;
                }
            }
        });
        let mut config = Config::new();
        (config.workers, config.poll_mode) = (2, poll_mode);
        let runtime = Runtime::with_config(&config).unwrap();
        let connection = Connection::connect(&path, PATIENCE).unwrap();
        let agent = runtime.system().add_link(connection, |it| it.client(PATIENCE)).unwrap();
        test(runtime.system(), agent, flags);
    }
}

#[test]
fn it_has_a_pool_and_kernels_for_streams_over_intercept_queues() {
    with_agent("streams", |system, agent, _| {
        assert!(system.agents().any(|it| it.info().name.as_bytes() == b"test agent"));
        let (runtime, pool) = (system.runtime(), agent.pools().next().unwrap());
        let (reverse, argument_bytes) = system.find_kernel(agent, "reverse").unwrap();
        assert_eq!((argument_bytes, system.find_kernel(agent, "none")), (16, None));
        let addresses = [(); 4].map(|()| system.allocate(pool, 3, false).unwrap());
        assert_eq!(system.allocate(pool, 1, false), Err(Error::OutOfMemory));
        thread::scope(|scope| {
            for address in addresses {
                scope.spawn(move || {
                    let queue = system.create_queue(agent, &QueueOptions::new()).unwrap();
                    let queue = runtime.intercept(queue).unwrap();
                    let stream = runtime.stream_on(queue, &Options::new()).unwrap();
                    let (text, arguments) = (address as *mut [u8; 3], [address as u64, 3]);
                    // SAFETY: the text is in the allocation, and these are the kernel's arguments.
                    unsafe {
                        text.write(*b"abc");
                        for _ in 0..51 {
                            stream
                                .launch_raw(
                                    reverse,
                                    Grid::SINGLE,
                                    &[Parameter::new(&arguments)],
                                    None,
                                )
                                .unwrap();
                        }
                        stream.finish().unwrap();
                        assert_eq!(&text.read(), b"cba");
                        system.free(address).unwrap();
                    }
                });
            }
        });
        assert!(system.allocate(pool, 4 * GRANULE, false).is_ok());
    });
}

#[test]
fn faults_arrive_with_their_cause_and_a_stopped_dispatch_harms_no_other() {
    with_agent("faults", |system, agent, [paused, gone]| {
        let (kernel, _) = system.find_kernel(agent, "reverse").unwrap();
        let inside = system.allocate(agent.pools().next().unwrap(), 1, false).unwrap() as u64;
        let run = |address: u64, wait: Duration| {
            let (done, arguments) = (system.runtime().signal(1).unwrap(), [address, 1]);
            let queue = system.create_queue(agent, &QueueOptions::new()).unwrap();
            let packet = KernelDispatch::new(kernel, Grid::SINGLE).arguments(&arguments);
            // SAFETY: the arguments and the signal outlive the queue.
            unsafe { queue.submit(&[packet.completion(done.handle()).into()]) }.unwrap();
            done.wait(Condition::Equal, 0, wait).map(drop)
        };
        assert_eq!(run(8, PATIENCE), Err(Error::MemoryFault));
        paused.store(true, Relaxed);
        while run(8, Duration::from_millis(30)) != Err(Error::Timeout) {}
        paused.store(false, Relaxed);
        assert_eq!(run(inside, PATIENCE), Ok(()));
        gone.store(true, Relaxed);
        let mut outcomes = std::iter::repeat_with(|| run(inside, PATIENCE));
        assert_eq!(outcomes.find(Result::is_err), Some(Err(Error::PeerLost)));
    });
}
