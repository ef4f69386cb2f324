//! The CPU agent's scheduler, with kernels that only count. The clock stands still, and a sleep
//! never ends by itself, so a packet that nobody is woken for is a deadlock. Only where a second
//! thread may have to take over from a long kernel do timers expire.

use crate::machine::*;
use aqlite_loom::abi::{Barrier, Grid, KernelDispatch, KernelObject, Packet};
use aqlite_loom::runtime::scheduler::{Executor, Job, Progress, Role, Scheduler, Settings, Worker};
use aqlite_loom::runtime::storage::Storage;
use aqlite_loom::sync::Mutex;
use aqlite_loom::{Error, Hub, Queue, Result, Rules, Signal, SignalAccess, Wake, Watches};
use aqlite_loom_atomics::model;
use std::ops::Range;
use std::pin::Pin;
use std::ptr::NonNull;
use std::time::Duration;

/// A kernel with this object waits for the signal `gate`, as one with a spare worker does.
const WAITING: KernelObject = KernelObject(1);
/// This one opens the gate.
const OPENING: KernelObject = KernelObject(2);

/// A scheduler with one queue.
struct Agent {
    scheduler: Scheduler<()>,
    hub: &'static Hub,
    queue: &'static Queue<'static>,
    watches: Mutex<Watches<'static, 2>>,
    /// `done` and `gate`.
    signals: [Signal; 2],
    /// How often each workgroup has run.
    runs: [Data; 2],
}

impl Wake for Agent {
    fn wake(&self) {
        self.scheduler.activate(0);
    }
}

impl Executor for &'static Agent {
    type Kernel = ();
    type Signals = [Signal; 2];

    fn signals(&self) -> &[Signal; 2] {
        &self.signals
    }

    fn accepts(&self, _: KernelObject) -> bool {
        true
    }

    fn retain(&self, _: KernelObject) -> Result<()> {
        Ok(())
    }

    fn run(&self, job: &Job<()>, _: Option<u32>, workgroups: Range<u64>) -> Result<Progress> {
        match job.kernel {
            WAITING => {
                self.scheduler.begin_wait();
                self.signals[1].wait_for_completion()?;
                self.scheduler.end_wait();
            }
            OPENING => self.signals[1].complete(None),
            _ => workgroups.for_each(|workgroup| self.runs[workgroup as usize].add(1)),
        }
        Ok(Progress::Done)
    }

    fn complete(&self, job: &Job<()>, failure: Option<Error>) {
        let job = job.dispatch.packet();
        match failure {
            None => self.signals.complete(job.completion_signal, None),
            Some(cause) => self.signals.fail(job.completion_signal, cause),
        }
    }

    fn watch(&self, _: NonNull<()>, signals: &mut dyn Iterator<Item = &Signal>) -> bool {
        let signals = signals.map(|signal| unsafe { &*std::ptr::from_ref(signal) });
        let mut watches = self.watches.lock(self.hub.platform());
        unsafe { Pin::new_unchecked(&mut *watches) }.watch(signals, &Wake::waker(*self))
    }
}

impl Agent {
    fn new(workers: u32, spare_workers: u32) -> &'static Self {
        Self::without_queue(workers, spare_workers).add_queue()
    }

    fn without_queue(workers: u32, spare_workers: u32) -> &'static Self {
        model::assume_membarrier();
        let machine =
            share(Machine { naps_end: workers + spare_workers > 1, ..Machine::default() });
        let hub = share(Hub::new(machine).with_spin(Duration::ZERO).asymmetric());
        let settings = Settings { queues: 1, workers, spare_workers, spin: 0, reorder_seed: None };
        share(Self {
            scheduler: Scheduler::new(&mut Storage, settings, machine).unwrap(),
            hub,
            queue: queue::<4>(hub).0,
            watches: Mutex::new(Watches::new()),
            signals: [1, 1].map(|value| Signal::new(hub, value)),
            runs: Default::default(),
        })
    }

    fn add_queue(&'static self) -> &'static Self {
        let (place, rules) = ((0, NonNull::dangling()), Rules::new(0));
        unsafe { self.scheduler.add(&self, place, self.queue, rules, None) }.unwrap();
        self
    }

    fn submit(&self, packets: &[Packet]) {
        unsafe { self.queue.try_submit(packets) }.unwrap();
    }

    fn dispatch(&self, workgroups: u32) -> KernelDispatch {
        KernelDispatch::new(KernelObject(0), Grid::new_1d(workgroups, 1)).ordered()
    }

    fn last(&self, packet: KernelDispatch) -> Packet {
        packet.completion(self.signals[0].handle()).into()
    }

    /// Calls `program` beside these workers, and then stops them.
    fn with_workers<const N: usize>(&'static self, roles: [Role; N], program: impl FnOnce()) {
        let start = |number: usize| {
            spawn(move || {
                Worker::new(&self.scheduler, self, roles[number], number as u32).run_until_stopped()
            })
        };
        let workers: [_; N] = std::array::from_fn(start);
        program();
        self.scheduler.stop();
        workers.into_iter().for_each(|worker| worker.join());
    }

    fn runs_when_done(&self) -> [u64; 2] {
        self.signals[0].wait_for_completion().unwrap();
        self.runs.each_ref().map(Data::get)
    }
}

#[test]
fn a_doorbell_finds_a_worker_that_is_parking_its_queue() {
    check(2, || {
        let agent = Agent::new(1, 0);
        agent.submit(&[agent.dispatch(1).into()]);
        agent.with_workers([Role::Regular], || {
            agent.submit(&[agent.last(agent.dispatch(1))]);
            assert_eq!(agent.runs_when_done(), [2, 0]);
        });
    });
}

/// Loom lets no thread read a stale value again once it has spun, so here the worker only parks.
#[test]
fn a_queue_that_gets_a_packet_as_it_is_parked_stays_active() {
    check(3, || {
        let agent = Agent::new(1, 0);
        let mut worker = Worker::new(&agent.scheduler, agent, Role::Guest, 0);
        agent.submit(&[agent.dispatch(1).into()]);
        assert!(worker.search());
        let producer = spawn(move || agent.submit(&[agent.dispatch(1).into()]));
        worker.park_all();
        producer.join();
        assert!(agent.scheduler.has_active_queue());
    });
}

#[test]
fn a_dependency_finds_a_queue_that_is_parking_at_its_barrier() {
    check(2, || {
        let agent = Agent::new(1, 0);
        agent.submit(&[
            Barrier::and([agent.signals[1].handle()]).into(),
            agent.last(agent.dispatch(1)),
        ]);
        agent.with_workers([Role::Regular], || {
            agent.runs[0].set(5);
            agent.signals[1].complete(None);
            assert_eq!(agent.runs_when_done(), [6, 0]);
        });
    });
}

/// Two dispatches pass through the table, so a late claim can land on the second.
#[test]
fn two_threads_run_each_workgroup_of_ordered_dispatches_once() {
    [1, 2].into_iter().for_each(two_ordered_dispatches);
}

fn two_ordered_dispatches(workgroups: u32) {
    check(1, move || {
        let agent = Agent::new(2, 0);
        agent.submit(&[agent.dispatch(workgroups).into(), agent.last(agent.dispatch(workgroups))]);
        let search = move |unit: u32| {
            let mut worker = Worker::new(&agent.scheduler, agent, Role::Guest, unit);
            while worker.search() {}
        };
        let other = spawn(move || search(1));
        search(0);
        other.join();
        search(0);
        assert_eq!(agent.runs_when_done(), [2, 2 * u64::from(workgroups - 1)]);
    });
}

/// Three threads: with `LOOM_MAX_PREEMPTIONS=1` this takes about a minute.
#[test]
fn a_dispatch_behind_a_long_kernel_finds_another_worker() {
    for (workers, second) in [(2, Role::Regular), (1, Role::Spare)] {
        check(0, move || {
            let agent = Agent::new(workers, 2 - workers);
            let [waiting, opening] =
                [WAITING, OPENING].map(|it| KernelDispatch::new(it, Grid::SINGLE));
            agent.with_workers([Role::Regular, second], || {
                agent.submit(&[agent.last(waiting), opening.into()]);
                assert_eq!(agent.runs_when_done(), [0, 0]);
            });
        });
    }
}

#[test]
fn closing_waits_for_the_workgroups_that_have_been_claimed() {
    check(2, || {
        let agent = Agent::new(2, 0);
        agent.submit(&[agent.last(agent.dispatch(2))]);
        let worker = move |unit: u32| Worker::new(&agent.scheduler, agent, Role::Guest, unit);
        let other = spawn(move || worker(1).search());
        agent.queue.raise(Error::Closed);
        while !worker(0).drain(0, Error::Closed) {
            aqlite_loom::atomic::spin_loop();
        }
        agent.scheduler.remove(0);
        let has_run = agent.runs.each_ref().map(Data::get) == [1, 1];
        assert_eq!(
            agent.signals[0].wait_for_completion(),
            if has_run { Ok(()) } else { Err(Error::Closed) }
        );
        other.join();
    });
}

#[test]
fn a_cu_mask_is_written_before_it_applies() {
    check(3, || {
        let (agent, mut mask) = (Agent::new(2, 0), [0]);
        let setter = spawn(move || agent.scheduler.set_cu_mask(0, &[0b10]));
        agent.scheduler.cu_mask(0, &mut mask);
        assert!(matches!((mask, setter.join()), ([0b10 | 0b11], Ok(()))));
    });
}

/// A worker may still have the number of the place's last queue.
#[test]
fn a_late_worker_finds_a_new_queue_whole() {
    check(2, || {
        let agent = Agent::without_queue(1, 0);
        let late = spawn(move || Worker::new(&agent.scheduler, agent, Role::Guest, 0).help(0));
        agent.add_queue();
        assert!(!late.join());
    });
}
