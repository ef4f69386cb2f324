//! A link's server as an agent of the runtime.

use crate::*;
use aqlite_os_linux::abi::{Barrier, Condition, KernelDispatch, KernelObject, Packet};
use aqlite_os_linux::link::{Connection, Listener};
use aqlite_os_linux::stream::{Options, Parameter};
use aqlite_os_linux::system::{Agent, GRANULE, System};
use aqlite_os_linux::{Config, Order, Queue, QueueOptions, Runtime, Signal};
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::thread;

/// The test's hold on its server's thread.
#[derive(Default)]
struct Control {
    is_paused: AtomicBool,
    is_gone: AtomicBool,
    has_closed: AtomicBool,
    turn: Mutex<()>,
}

impl Control {
    fn pause(&self) {
        self.is_paused.store(true, Relaxed);
        drop(self.turn.lock());
    }

    fn resume(&self) {
        self.is_paused.store(false, Relaxed);
    }
}

fn add_link<'a>(system: &'a System, name: &str) -> (&'a Agent, &'static Control) {
    let path = crate::processes::path(name);
    let (listener, control) = (Listener::bind(&path).unwrap(), leak(Control::default()));
    thread::spawn(move || {
        let connection = listener.accept(5 * GRANULE, PATIENCE).unwrap();
        drop(listener);
        let mut server = connection.server(&offer(), Kernels).unwrap();
        while !control.is_gone.load(Relaxed) {
            let turn = control.turn.lock();
            if control.is_paused.load(Relaxed) {
                drop(turn);
                thread::sleep(Duration::from_millis(1));
            } else if server.serve(Duration::from_millis(1)) == Err(Error::PeerLost) {
                control.is_gone.store(true, Relaxed);
            }
        }
        drop(server);
        control.has_closed.store(true, Release);
    });
    let connection = Connection::connect(&path, PATIENCE).unwrap();
    (system.add_link(connection, |it| it.client(PATIENCE)).unwrap(), control)
}

/// Runs `test` with threads and in poll mode.
fn with_agent(name: &str, test: fn(&System, &Agent, &Control)) {
    for poll_mode in [false, true] {
        let mut config = Config::new();
        (config.workers, config.poll_mode) = (2, poll_mode);
        let runtime = Runtime::with_config(&config).unwrap();
        let (agent, control) = add_link(runtime.system(), name);
        test(runtime.system(), agent, control);
        // The runtime's end hangs up.
        drop(runtime);
        aqlite_tests::observe::eventually(|| control.is_gone.load(Relaxed));
    }
}

fn queue(system: &System, agent: &Agent) -> Queue {
    let queue = system.create_queue(agent, &QueueOptions::with_size(16)).unwrap();
    queue.on_error(drop).unwrap();
    queue
}

fn submit(queue: &Queue, packet: impl Into<Packet>) {
    // SAFETY: the tests' arguments are leaked, and their signals and results outlive the packets.
    unsafe { queue.submit(&[packet.into()]) }.unwrap();
}

fn completion(signal: &Signal) -> Result<()> {
    signal.wait(Condition::Equal, 0, PATIENCE).map(drop)
}

/// `abc`, in the agent's pool.
fn text(system: &System, agent: &Agent) -> usize {
    let address = system.allocate(agent.pools().next().unwrap(), 3, false).unwrap();
    // SAFETY: the allocation has three bytes.
    unsafe { (address as *mut [u8; 3]).write(*b"abc") };
    address
}

fn read(text: usize) -> [u8; 3] {
    // SAFETY: the allocation has three bytes, and its dispatches have ended.
    unsafe { (text as *const [u8; 3]).read() }
}

fn reversal(system: &System, agent: &Agent, text: usize) -> KernelDispatch {
    let (kernel, _) = system.find_kernel(agent, "reverse").unwrap();
    KernelDispatch::new(kernel, Grid::SINGLE).arguments(leak([text as u64, 3]))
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
fn launches_are_checked_and_a_recording_replays_on_its_own_link_and_no_other() {
    with_agent("recordings", |system, agent, _| {
        let stream = |agent| system.runtime().stream_on(queue(system, agent), &Options::new());
        let (own, text) = (stream(agent).unwrap(), text(system, agent));
        let (reverse, _) = system.find_kernel(agent, "reverse").unwrap();
        let launch = |kernel, parameters| {
            // SAFETY: the launches are refused.
            unsafe { own.launch_raw(kernel, Grid::SINGLE, parameters, None) }.err()
        };
        let too_few = [Parameter::new(&0u64)];
        assert_eq!(
            [launch(reverse, &[]), launch(reverse, &too_few)],
            [Some(Error::InvalidArgument); 2]
        );
        assert_eq!(launch(KernelObject(3), &[]), Some(Error::InvalidKernel));
        let mut recording = own.recording(1024).unwrap();
        // `abc` becomes `cba` and then `bca`.
        for arguments in [[text as u64, 3], [text as u64, 2]] {
            let parameters = [Parameter::new(&arguments)];
            // SAFETY: these are the kernel's arguments.
            unsafe { recording.launch_raw(reverse, Grid::SINGLE, &parameters, None) }.unwrap();
        }
        (0..100).for_each(|_| _ = own.replay(&recording).unwrap());
        own.finish().unwrap();
        assert_eq!(&read(text), b"bca");
        let other = stream(add_link(system, "other").0).unwrap();
        assert_eq!(other.replay(&recording).err(), Some(Error::InvalidQueue));
    });
}

#[test]
fn ordered_dispatches_fill_the_slots_and_none_runs_after_a_fault() {
    with_agent("chains", |system, agent, server| {
        let (failing, healthy) = (queue(system, agent), queue(system, agent));
        let texts = [(); 3].map(|()| text(system, agent));
        let signals = [(); 6].map(|()| system.runtime().signal(1).unwrap());
        server.pause();
        for (text, done) in [texts[0], 8, texts[1], texts[1], texts[1]].into_iter().zip(&signals) {
            submit(&failing, reversal(system, agent, text).ordered().completion(done.handle()));
        }
        submit(&healthy, reversal(system, agent, texts[2]).completion(signals[5].handle()));
        assert_eq!(failing.core().ring().read_index(), 4);
        server.resume();
        let fault = Err(Error::MemoryFault);
        assert_eq!(
            signals.each_ref().map(completion),
            [Ok(()), fault, fault, fault, fault, Ok(())]
        );
        assert_eq!(texts.map(read), [*b"cba", *b"abc", *b"cba"]);
        assert_eq!((failing.close(), healthy.fault()), (4, None));
    });
}

#[test]
fn many_queues_share_the_slots_and_each_agent_dispatch_gets_its_result() {
    with_agent("calls", |system, agent, _| {
        thread::scope(|scope| {
            for function in 0..4 {
                scope.spawn(move || {
                    let (queue, mut results) = (queue(system, agent), [0u64; 200]);
                    let done = system.runtime().signal(200).unwrap();
                    for (result, n) in results.iter_mut().zip(0..) {
                        let call = AgentDispatch::new(function, [n, 0, 0, 0]).returning(result);
                        submit(&queue, call.completion(done.handle()));
                    }
                    completion(&done).unwrap();
                    assert!(results.into_iter().eq((function.into()..).take(200)));
                });
            }
        });
    });
}

#[test]
fn barriers_join_it_to_other_agents_and_dispatches_have_times() {
    with_agent("barriers", |system, agent, _| {
        let (runtime, text) = (system.runtime(), text(system, agent));
        let (remote, local) = (queue(system, agent), runtime.queue().unwrap());
        let [gate, first, second, last] = [(); 4].map(|()| runtime.signal(1).unwrap());
        remote.set_profiling(true);
        submit(&remote, Barrier::and([gate.handle()]));
        submit(&remote, reversal(system, agent, text).completion(first.handle()));
        submit(&remote, AgentDispatch::new(0, [0; 4]).completion(second.handle()));
        submit(&local, Barrier::and([second.handle()]).completion(last.handle()));
        assert_eq!(last.wait(Condition::Equal, 0, Duration::from_millis(5)), Err(Error::Timeout));
        let before = Runtime::now();
        gate.store(0, Order::Release);
        completion(&last).unwrap();
        let [first, second] = [first, second].map(|done| remote.timestamps(&done).unwrap());
        assert!(
            [before, first.start, first.end, second.start, second.end, Runtime::now()].is_sorted()
        );
        assert!(first.start < first.end && &read(text) == b"cba");

        let [failed, behind] = [(); 2].map(|()| runtime.signal(1).unwrap());
        submit(&remote, Barrier::and([failed.handle()]).completion(behind.handle()));
        let failing = queue(system, agent);
        submit(&failing, reversal(system, agent, 8).completion(failed.handle()));
        assert_eq!(completion(&behind), Err(Error::DependencyFailed));
    });
}

#[test]
fn a_queue_closes_though_the_server_is_stuck_and_its_memory_is_not_reused_meanwhile() {
    with_agent("stuck", |system, agent, server| {
        let (stuck, text) = (queue(system, agent), text(system, agent));
        let [lost, done] = [(); 2].map(|()| system.runtime().signal(1).unwrap());
        let allocate_all = || system.allocate(agent.pools().next().unwrap(), 4 * GRANULE, false);
        server.pause();
        submit(&stuck, reversal(system, agent, text).completion(lost.handle()));
        assert_eq!((stuck.close(), completion(&lost)), (1, Err(Error::Closed)));
        // SAFETY: the queue has closed.
        unsafe { system.free(text) }.unwrap();
        assert_eq!(allocate_all(), Err(Error::OutOfMemory));
        server.resume();
        let next = queue(system, agent);
        submit(&next, AgentDispatch::new(0, [0; 4]).completion(done.handle()));
        // The window is still mapped, and the server has skipped the closed queue's dispatch.
        assert_eq!((completion(&done), read(text), allocate_all()), (Ok(()), *b"abc", Ok(text)));
    });
}

#[test]
fn a_server_that_goes_fails_all_that_is_sent_or_waiting_and_another_can_be_added() {
    with_agent("gone", |system, agent, server| {
        let call = |agent: &Agent, count: i64| {
            let (queue, done) = (queue(system, agent), system.runtime().signal(count).unwrap());
            let packet: Packet = AgentDispatch::new(0, [0; 4]).completion(done.handle()).into();
            // SAFETY: the signal is returned with the queue.
            unsafe { queue.submit(&vec![packet; count as usize]) }.unwrap();
            (queue, done)
        };
        server.pause();
        let (sent, waiting) = (call(agent, 6), call(agent, 1));
        server.is_gone.store(true, Relaxed);
        assert_eq!([&sent.1, &waiting.1].map(completion), [Err(Error::PeerLost); 2]);
        assert_eq!(completion(&call(agent, 1).1), Err(Error::PeerLost));
        assert_eq!(completion(&call(add_link(system, "again").0, 6).1), Ok(()));
    });
}

#[test]
fn a_server_that_comes_back_gets_its_agent_again_however_often() {
    with_agent("back", |system, agent, server| {
        let mut last: &Control = server;
        for restart in 0..70 {
            last.is_gone.store(true, Relaxed);
            aqlite_tests::observe::eventually(|| last.has_closed.load(Acquire));
            let (again, server) = add_link(system, "back");
            assert_eq!(again.index(), agent.index());
            last = server;
            // Some servers go without ever having had a queue.
            if restart % 3 != 0 {
                let (queue, done) = (queue(system, agent), system.runtime().signal(1).unwrap());
                submit(&queue, AgentDispatch::new(0, [0; 4]).completion(done.handle()));
                completion(&done).unwrap();
            }
        }
        assert_ne!(add_link(system, "beside").0.index(), agent.index());
    });
}
