use crate::machine::*;
use aqlite_loom::Error;
use aqlite_loom::atomic::{AtomicU64, spin_loop};
use aqlite_loom::host::*;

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
