use super::table::{DispatchTable, Entry, Lease};
use crate::abi::KernelObject;
use crate::atomic::spin_loop;
use crate::machine::*;
use crate::runtime::storage::Storage;

type Table = &'static DispatchTable<u32>;

fn one_slot() -> Table {
    share(DispatchTable::new(&mut Storage, 1, 1).unwrap())
}

/// A dispatch of one unit, whose record is 7.
fn launch(table: Table) -> Option<Lease<'static, u32>> {
    let mut lease = table.lease(0)?;
    lease.publish(7, 0, KernelObject(1), 1);
    Some(lease)
}

/// Runs the unit if it can be claimed. Returns the lease if that completes a detached dispatch.
fn run(entry: Entry<'static, u32>, runs: &Data) -> Option<Lease<'static, u32>> {
    let mut claim = entry.begin_claim();
    assert_eq!(*claim.take(0, &entry.share(0), 1)?.1, 7);
    runs.add(1);
    claim.report(0)
}

fn wait_for(lease: &Lease<'static, u32>) {
    while !lease.is_complete() {
        spin_loop();
    }
}

#[test]
fn a_worker_sees_the_record_and_the_launcher_sees_the_result() {
    check(3, || {
        let (table, runs) = (one_slot(), data());
        // A slot's first dispatch also resets its shares, which would order the record.
        let first = launch(table).unwrap();
        run(first.entry(), data());
        first.release();
        let worker = spawn(move || table.of_queue(0, 0).for_each(|entry| _ = run(entry, runs)));
        let lease = launch(table).unwrap();
        spin_loop();
        run(lease.entry(), runs);
        wait_for(&lease);
        assert_eq!(runs.get(), 1);
        worker.join();
    });
}

#[test]
fn a_slot_passes_from_one_launcher_to_the_next() {
    check(3, || {
        let table = one_slot();
        let use_slot = move || launch(table).map(Lease::release).is_some();
        let other = spawn(use_slot);
        assert!(use_slot() | other.join());
    });
}

#[test]
fn whoever_completes_a_detached_dispatch_sees_the_launchers_work() {
    check(3, || {
        let (lease, own) = (launch(one_slot()).unwrap(), data());
        let (entry, runs) = (lease.entry(), data());
        let worker =
            spawn(move || run(entry, runs).inspect(|_| assert_eq!(own.get(), 1)).is_some());
        own.set(1);
        assert_ne!(lease.detach().is_some(), worker.join());
    });
}

#[test]
fn a_late_claim_takes_nothing_of_the_next_round() {
    check(3, || {
        let (mut lease, runs) = (launch(one_slot()).unwrap(), data());
        let first_round = lease.entry();
        let late = spawn(move || _ = run(first_round, runs));
        run(first_round, runs);
        wait_for(&lease);
        lease.restart();
        run(lease.entry(), runs);
        late.join();
        assert_eq!(runs.get(), 2);
    });
}
