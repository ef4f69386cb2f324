//! A stream's state is under a lock. These are the parts that are not: signals on loan, threads
//! that use its queue unlocked, and the watch that a waiter sleeps on.

use crate::machine::*;
use aqlite_loom::abi::{Grid, KernelDispatch, KernelObject, Packet, PacketKind};
use aqlite_loom::stream::{Capacity, Command, Dependency, Device, Event, Options, Step, Stream};
use aqlite_loom::*;
use std::mem::MaybeUninit;

/// Of which four may be on loan.
const SIGNALS: usize = 8;
const CAPACITY: Capacity = Capacity::new(16, SIGNALS as u32, 1);
const KERNEL: [Step; 1] = [Step::Dispatch(KernelDispatch::new(KernelObject(1), Grid::SINGLE))];

/// A stream, for whose agent the model stands in.
#[derive(Clone, Copy)]
struct Rig {
    stream: &'static Stream<'static>,
    queue: &'static Queue<'static>,
    signals: &'static [Signal; SIGNALS + 1],
}

fn memory<const N: usize>() -> &'static mut [MaybeUninit<u8>] {
    aqlite_loom_atomics::model::share([MaybeUninit::uninit(); N])
}

fn rig_with(hub: &'static Hub, device: &'static dyn Device<'static>) -> (Rig, Consumer<'static>) {
    let (signals, (queue, consumer)) =
        (share([(); _].map(|()| Signal::new(hub, 0))), queue::<16>(hub));
    let tables = memory::<{ CAPACITY.bytes() }>();
    let stream = share(Stream::new(tables, CAPACITY, &mut signals.iter()).unwrap());
    stream.attach(queue, device, memory::<256>(), Options::new(Rules::new(0))).unwrap();
    (Rig { stream, queue, signals }, consumer)
}

fn rig(hub: &'static Hub) -> (Rig, Consumer<'static>) {
    rig_with(hub, &())
}

impl Rig {
    fn put(self, command: Command<'_, 'static>) -> Event<'static> {
        unsafe { self.stream.try_enqueue(&command) }.unwrap()
    }

    fn launch(self) -> Event<'static> {
        self.put(Command::new(&KERNEL).observed(true))
    }

    fn launch_after(self, dependency: Dependency<'static>) -> Event<'static> {
        self.put(Command::new(&KERNEL).observed(true).after(&[dependency]))
    }

    fn completion(self, packet: Packet) -> &'static Signal {
        self.signals.find(packet.completion_signal()).unwrap()
    }

    /// Takes one launch all the way, and gives its signal.
    fn run_one(self, agent: &mut Consumer<'static>) -> &'static Signal {
        let event = self.launch();
        let signal = self.completion(agent.pop().unwrap());
        signal.complete(None);
        event.wait(Wait::NONE).unwrap();
        signal
    }

    /// Completes what is in the ring, and gives the number of signals that its barriers named.
    fn run_all(self, agent: &mut Consumer<'static>) -> usize {
        let named = |packet: Packet| {
            self.signals.find(packet.completion_signal()).inspect(|it| it.complete(None));
            let PacketKind::BarrierAnd(barrier) = packet.kind() else { return 0 };
            barrier.dependencies.iter().filter(|it| !it.is_none()).count()
        };
        std::iter::from_fn(|| agent.pop()).map(named).sum()
    }
}

/// A host with a thread that serves the stream.
struct Served;

impl Device<'_> for Served {
    fn wake_server(&self) -> bool {
        true
    }
}

#[test]
fn a_lent_signal_is_reused_only_after_the_borrowers_last_use() {
    check(3, || {
        // A doorbell that fenced would hide a missing acquire.
        let (hub, last_use) = (share(Hub::new(machine()).asymmetric()), data());
        let ((lender, mut agent), (borrower, mut other_agent)) = (rig(hub), rig(hub));
        borrower.launch_after(Dependency::Event(lender.launch()));
        let lent = lender.completion(agent.pop().unwrap());
        lent.complete(None);
        assert_eq!(borrower.run_all(&mut other_agent), 1);
        // The search for a free signal comes round to the lent one.
        (1..SIGNALS).for_each(|_| _ = lender.run_one(&mut agent));
        let thread = spawn(move || {
            assert_eq!((lent.load(Order::Relaxed), last_use.get()), (0, 0));
            assert_eq!(borrower.stream.query(), Ok(true));
        });
        lender.launch();
        if std::ptr::eq(lender.completion(agent.pop().unwrap()), lent) {
            last_use.set(1);
        }
        thread.join();
    });
}

#[test]
fn a_loan_that_ends_as_another_begins_keeps_the_count_right() {
    check(2, || {
        let hub = hub();
        let [(lender, _), (early, mut early_agent), (late, mut late_agent)] = [hub; 3].map(rig);
        let lent = Dependency::Event(lender.launch());
        early.launch_after(lent);
        assert_eq!(early.run_all(&mut early_agent), 1);
        late.put(Command::new(&KERNEL).observed(true).after(&[lent; 2]));
        let thread = spawn(move || assert_eq!(early.stream.query(), Ok(true)));
        late.launch_after(lent);
        thread.join();
        // Three are out, so one more is lent and the next command is held on the host.
        late.launch_after(lent);
        late.launch_after(lent);
        assert_eq!(late.run_all(&mut late_agent), 4);
    });
}

#[test]
fn two_threads_that_ask_for_one_event_leave_one_loan() {
    check(2, || {
        let hub = hub();
        let [(lender, _), (borrower, mut agent)] = [hub; 2].map(rig);
        let after = [Dependency::Event(lender.launch())];
        let command = Command::new(&KERNEL).observed(true).after(&after);
        unsafe { borrower.stream.accept(&command) }.unwrap();
        let thread = spawn(move || borrower.stream.submit(Wait::NONE));
        borrower.stream.submit(Wait::NONE);
        thread.join();
        // Three more can be lent, and no fourth.
        borrower.put(Command::new(&KERNEL).after(&[after[0]; 3]));
        borrower.launch_after(after[0]);
        assert_eq!(borrower.run_all(&mut agent), 4);
    });
}

#[test]
fn detaching_waits_for_a_thread_that_is_stopping_the_device() {
    struct Stopped(&'static Data);
    impl Device<'_> for Stopped {
        fn stop(&self, _: &Queue<'_>, _: Error) -> bool {
            self.0.get() == 0
        }
    }
    check(2, || {
        let device = data();
        let (rig, _agent) = rig_with(hub(), share(Stopped(device)));
        let event = rig.launch();
        rig.queue.raise(Error::KernelTrap);
        let thread = spawn(move || event.wait(Wait::NONE));
        rig.stream.detach().unwrap();
        device.set(1);
        assert_eq!(thread.join(), Err(Error::KernelTrap));
    });
}

#[test]
fn a_waiter_is_woken_by_a_completion_and_sees_the_kernels_writes() {
    check_both_hubs(2, |hub| {
        let ((rig, mut agent), result) = (rig(hub), data());
        let event = rig.launch();
        let signal = rig.completion(agent.pop().unwrap());
        let thread = spawn(move || (result.set(7), signal.complete(None)).1);
        assert_eq!((event.wait(Wait::FOREVER), result.get()), (Ok(()), 7));
        thread.join();
    });
}

#[test]
fn a_waiter_is_woken_by_a_fault() {
    check_both_hubs(2, |hub| {
        let (rig, _agent) = rig(hub);
        let event = rig.launch();
        let thread = spawn(move || rig.queue.raise(Error::MemoryFault));
        assert_eq!(event.wait(Wait::FOREVER), Err(Error::MemoryFault));
        thread.join();
    });
}

#[test]
fn a_waiter_is_woken_by_the_server_and_sees_the_host_steps_writes() {
    unsafe fn step(block: *mut u8, _: Result<()>) -> Result<()> {
        unsafe { block.cast::<&Data>().read() }.set(7);
        Ok(())
    }
    check_both_hubs(2, |hub| {
        let ((rig, _agent), result) = (rig_with(hub, &Served), data());
        let event = rig.put(Command::new(&[Step::Host(step)]).arguments(&result));
        let thread = spawn(move || assert!(rig.stream.serve().is_none()));
        assert_eq!((event.wait(Wait::FOREVER), result.get()), (Ok(()), 7));
        thread.join();
    });
}

#[test]
fn a_server_is_woken_by_a_user_event_and_by_a_value() {
    fn model(hub: &'static Hub, by_value: bool) {
        let ((rig, mut agent), gate, input) = (rig(hub), signal(hub, 1), data());
        rig.stream.detach().unwrap();
        let mut options = Options::new(Rules::new(0));
        options.barrier_value = false;
        rig.stream.attach(rig.queue, &Served, memory::<256>(), options).unwrap();
        match by_value {
            true => rig.put(Command::new(&[Step::Until(gate.until(abi::Condition::Equal, 0), -1)])),
            false => rig.launch_after(Dependency::User(gate)),
        };
        let thread = spawn(move || (input.set(7), gate.store(0, Order::Release)).1);
        while let Some(watch) = rig.stream.serve() {
            watch.wait(Wait::FOREVER, &mut 0).unwrap();
        }
        assert_eq!((agent.pop().is_some(), input.get()), (true, 7));
        thread.join();
    }
    check_both_hubs(2, |hub| model(hub, false));
    check_both_hubs(2, |hub| model(hub, true));
}
