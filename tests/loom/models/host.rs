use crate::machine::*;
use aqlite_loom::atomic::{AtomicU32, AtomicU64, Ordering::*, spin_loop};
use aqlite_loom::host::*;
use aqlite_loom::{Deadline, Error};

fn table() -> &'static Table<'static> {
    share(Table::new(share([Life::default()]), machine(), 1, 0))
}

/// Drops a pin; the last holder wipes the contents. Returns whether this one did.
fn leave(table: &Table, contents: &Data) -> bool {
    table.unpin(0) && {
        contents.set(0);
        table.recycle(0);
        true
    }
}

#[test]
fn the_last_pin_alone_frees_a_slot() {
    check(3, || {
        let (table, contents) = (table(), data());
        table.reserve(true).unwrap();
        let users = [Table::pin_open, Table::pin_held].map(|pin| {
            spawn(move || {
                pin(table, 0) && {
                    assert_eq!(contents.get(), 7);
                    leave(table, contents)
                }
            })
        });
        contents.set(7);
        table.open(0);
        assert!(table.close(0));
        let freed_here = leave(table, contents);
        let freed = users.map(|user| u32::from(user.join()));
        assert_eq!(u32::from(freed_here) + freed[0] + freed[1], 1);
    });
}

#[test]
fn a_stale_key_never_pins_the_slots_next_life() {
    check(3, || {
        let (table, contents) = (table(), data());
        table.reserve(true).unwrap();
        contents.set(1);
        let key = table.open(0);
        let user = spawn(move || {
            if table.pin(key) {
                assert_eq!(contents.get(), 1);
                leave(table, contents);
            }
        });
        table.close(0);
        leave(table, contents);
        if table.reserve(true).is_some() {
            contents.set(2);
            assert_ne!(table.open(0), key);
        }
        user.join();
    });
}

/// This is how a scope ends.
#[test]
fn an_owner_that_sees_only_its_own_pin_has_the_slot_to_itself() {
    check(3, || {
        let (table, borrowed) = (table(), data());
        table.reserve(true).unwrap();
        let key = table.open(0);
        let worker = spawn(move || {
            if table.pin(key) {
                borrowed.add(1);
                assert!(!table.unpin(0));
            }
        });
        table.close(0);
        while table.pins(0) > 1 {
            spin_loop();
        }
        borrowed.set(0);
        worker.join();
    });
}

#[test]
fn a_lookup_without_a_pin_sees_the_contents() {
    let is_held = |table: &Table<'static>, index| table.pins(index) > 0;
    for lookup in [Table::is_open, Table::close, Table::has_been_open, is_held] {
        check(3, move || {
            let (table, contents) = (table(), data());
            table.reserve(true).unwrap();
            let owner = spawn(|| {
                contents.set(7);
                table.open(0);
            });
            assert!(!lookup(table, 0) || contents.get() == 7);
            owner.join();
        });
    }
}

#[test]
fn a_set_member_carries_what_came_before_it() {
    let finders: [fn(BitSet) -> bool; 2] = [|set| set.remove(3), |set| set.next(0) == Some(3)];
    for find in finders {
        check(3, move || {
            let (set, value) = (BitSet(share([AtomicU64::new(0)])), data());
            let thread = spawn(move || {
                value.set(1);
                set.insert(3)
            });
            assert!(!find(set) || value.get() == 1);
            assert!(thread.join());
        });
    }
}

/// Each part adds to its own result, and the wrap-up sums them.
#[derive(Default)]
struct Job {
    parts: [Data; 2],
    total: Data,
}

fn wrap_up(job: &&Job, failure: Option<Error>) {
    assert_eq!(failure, Some(Error::KernelTrap));
    job.total.add(job.parts.iter().map(Data::get).sum());
}

fn work(claim: Option<Claim<&Job>>) {
    let Some(claim) = claim else { return };
    claim.parts().for_each(|part| claim.job().parts[part as usize].add(1));
    let failure = claim.parts().contains(&1).then_some(Error::KernelTrap);
    claim.finish(failure, wrap_up);
}

/// Two jobs pass through one slot, so a late claim can land on the second.
fn share_two_jobs(finish: Finish) {
    let board = share(Board::<&Job, 1>::default());
    let jobs = [(); 2].map(|()| share(Job::default()));
    let helper = spawn(|| (0..2).for_each(|_| work(board.claim(0, 2))));
    let mut posted = 0;
    for (job, keep) in jobs.into_iter().zip([1, 0]) {
        job.parts.iter().for_each(|part| part.set(10));
        work(unsafe { board.post(&mut posted, job, 2, keep, finish) });
        while posted != 0 {
            work(board.claim(0, 1));
            unsafe { board.reap(&mut posted, wrap_up) };
            if posted != 0 {
                spin_loop();
            }
        }
        assert_eq!(job.total.get(), 22);
    }
    helper.join();
}

#[test]
fn the_last_worker_wraps_each_job_up_once() {
    check(3, || share_two_jobs(Finish::ByLastWorker));
}

#[test]
fn the_poster_wraps_each_job_up_once() {
    check(3, || share_two_jobs(Finish::ByPoster));
}

struct Pool {
    crew: Crew<'static>,
    /// Jobs that nobody has taken.
    jobs: AtomicU32,
    over: AtomicU32,
}

impl Pool {
    fn new<const N: usize>() -> &'static Self {
        let machine = share(Machine { naps_end: true, ..Machine::default() });
        let crew = Crew::new(share([(); N].map(|()| Seat::default())), machine);
        share(Self { crew, jobs: AtomicU32::new(0), over: AtomicU32::new(0) })
    }

    /// Searches and sleeps until it has a job, or the pool is over.
    fn take_job(&self, worker: u32) -> bool {
        let is_over = || self.over.load(Relaxed) != 0;
        loop {
            if self.jobs.fetch_update(Relaxed, Relaxed, |jobs| jobs.checked_sub(1)).is_ok() {
                break true;
            } else if is_over() {
                break false;
            }
            self.crew.sleep(worker, Deadline(2), || self.jobs.load(Relaxed) != 0, is_over);
        }
    }
}

#[test]
fn announced_work_finds_a_worker() {
    check(4, || {
        let pool = Pool::new::<1>();
        let worker = spawn(|| pool.take_job(0));
        pool.jobs.fetch_add(1, Relaxed);
        pool.crew.announce();
        assert!(worker.join());
    });
}

/// The first worker has made work and announces it to nobody, then stays in a long kernel.
#[test]
fn work_behind_a_long_kernel_finds_the_other_worker() {
    check(4, || {
        let pool = Pool::new::<2>();
        let other = spawn(|| pool.take_job(1));
        pool.jobs.fetch_add(1, Relaxed);
        pool.crew.begin(0, 0, true);
        assert!(other.join());
    });
}

#[test]
fn two_jobs_find_two_workers_from_one_announcement() {
    check(2, || {
        let pool = Pool::new::<2>();
        let workers = [0, 1].map(|worker| {
            spawn(move || {
                assert!(pool.take_job(worker));
                pool.crew.begin(worker, 0, true);
            })
        });
        pool.jobs.fetch_add(2, Relaxed);
        pool.crew.announce();
        workers.into_iter().for_each(|worker| worker.join());
    });
}

/// The second worker finds work on its way to sleep, and leaves it to the lookout.
#[test]
fn a_lookout_that_steps_down_sees_the_work_that_was_left_to_it() {
    check(3, || {
        let pool = Pool::new::<2>();
        let finish = |worker| {
            pool.take_job(worker);
            pool.over.store(1, Relaxed);
            pool.crew.call_all();
        };
        let lookout = spawn(move || {
            pool.crew.sleep(0, Deadline(2), || true, || pool.over.load(Relaxed) != 0);
            finish(0);
        });
        let make_work = || pool.jobs.fetch_add(1, Relaxed) == 0;
        pool.crew.sleep(1, Deadline(2), make_work, || pool.over.load(Relaxed) != 0);
        finish(1);
        lookout.join();
    });
}

#[test]
fn the_end_wakes_every_worker() {
    check(2, || {
        let pool = Pool::new::<2>();
        let workers = [0, 1].map(|worker| spawn(move || pool.take_job(worker)));
        pool.over.store(1, Relaxed);
        pool.crew.call_all();
        assert_eq!(workers.map(|worker| worker.join()), [false; 2]);
    });
}

#[test]
fn a_called_worker_sees_what_its_caller_did() {
    check(3, || {
        let (pool, value) = (Pool::new::<1>(), data());
        let worker = spawn(|| {
            let slept = pool.crew.sleep(0, Deadline(2), || true, || false);
            assert!(slept == Slept::Lookout || value.get() == 1);
        });
        spin_loop();
        value.set(1);
        pool.crew.call(1, &|_| true);
        worker.join();
    });
}

#[test]
fn two_workers_that_begin_at_once_do_not_each_rely_on_the_other() {
    check(2, || {
        let (pool, asleep) = (Pool::new::<3>(), share(AtomicU32::new(0)));
        let no_work = || asleep.swap(1, Release) != 0;
        let sleeper = spawn(move || pool.crew.sleep(2, Deadline(2), no_work, || false));
        while asleep.load(Acquire) == 0 {
            spin_loop();
        }
        let other = spawn(|| pool.crew.begin(1, 0, false));
        pool.crew.begin(0, 0, false);
        other.join();
        assert_eq!(sleeper.join(), Slept::Called);
    });
}

#[test]
fn closing_and_unpinning_at_once_frees_a_slot_once() {
    check(3, || {
        let (table, contents) = (table(), data());
        table.reserve(true).unwrap();
        table.open(0);
        assert!(table.pin_open(0));
        let user = spawn(|| contents.get() == 0 && leave(table, contents));
        contents.get();
        let last = table.close_and_unpin(0).unwrap();
        if last {
            contents.set(0);
        }
        assert_ne!(user.join(), last);
    });
}

#[test]
fn work_is_over_or_refused_once_its_shift_has_ended() {
    check(3, || {
        let (shift, target) = (share(Shift::default()), data());
        let worker = spawn(|| shift.join().map(|_at_work| target.set(7)));
        shift.end(machine());
        let seen = target.get();
        assert_eq!(worker.join(), if seen == 7 { Ok(()) } else { Err(Error::ShutDown) });
    });
}
