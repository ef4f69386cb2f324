use crate::machine::*;
use aqlite_loom::atomic::{AtomicU64, Ordering::Relaxed, spin_loop};
use aqlite_loom::host::*;

/// Holds 7 while it is published. Its release adds 1.
struct Contents(&'static Data);

impl Item for Contents {
    const IS_KEPT: bool = true;

    fn release(slot: Unique<'_, Self>) {
        slot.0.add(1);
    }
}

type OneSlot = &'static Slab<'static, Contents>;

fn one_slot() -> OneSlot {
    let (states, values) = (share([SlotState::default()]), share([SlotValue::default()]));
    share(unsafe { Slab::new(states, values, machine()) })
}

fn fill(slab: OneSlot, contents: &'static Data) -> Option<Unique<'static, Contents>> {
    let slot = slab.reserve()?;
    contents.set(7);
    Some(slot.fill(|| Contents(contents)))
}

#[test]
fn the_last_reference_alone_releases_a_slot() {
    let removals: [fn(OneSlot, Key) -> bool; 2] =
        [|slab, key| slab.remove(key).is_some(), |slab, _| slab.remove_at(0)];
    for remove in removals {
        check(3, move || {
            let (slab, contents) = (one_slot(), data());
            let users = [Slab::get_listed, Slab::get_live]
                .map(|get| spawn(move || _ = get(slab, 0).inspect(|it| assert_eq!(it.0.get(), 7))));
            assert!(remove(slab, fill(slab, contents).unwrap().into_key()));
            users.into_iter().for_each(|user| user.join());
            assert_eq!(contents.get(), 8);
        });
    }
}

#[test]
fn a_stale_key_never_finds_the_slots_next_value() {
    check(3, || {
        let (slab, contents) = (one_slot(), data());
        let key = fill(slab, contents).unwrap().into_key();
        let user = spawn(move || _ = slab.get(key).inspect(|it| assert_eq!(it.0.get(), 7)));
        slab.remove(key);
        if let Some(next) = fill(slab, contents) {
            contents.set(2);
            assert_ne!(next.into_key(), key);
        }
        user.join();
    });
}

/// This is how a scope ends, or starts over.
#[test]
fn an_owner_with_the_only_reference_has_the_value_to_itself() {
    let tests: [fn(&Ref<Contents>) -> bool; 2] =
        [|it| Ref::count(it) == 1, |it| Ref::relist(it).is_some()];
    for is_alone in tests {
        check(3, move || {
            let (slab, borrowed) = (one_slot(), data());
            let owner = fill(slab, borrowed).unwrap().publish();
            let key = Ref::key(&owner);
            let worker = spawn(move || _ = slab.get(key).inspect(|it| it.0.add(1)));
            Ref::withdraw(&owner);
            while !is_alone(&owner) {
                spin_loop();
            }
            borrowed.set(0);
            worker.join();
        });
    }
}

#[test]
fn a_lookup_without_a_reference_sees_the_value() {
    let lookups: [fn(OneSlot) -> Option<&'static Contents>; 3] = [
        |slab| slab.kept(0),
        |slab| slab.kept_if_live(0),
        |slab| slab.kept_finder()(slab.addresses().start),
    ];
    for lookup in lookups {
        check(3, move || {
            let (slab, contents) = (one_slot(), data());
            let owner = spawn(move || _ = fill(slab, contents).unwrap().into_key());
            assert!(lookup(slab).is_none_or(|it| it.0.get() == 7));
            owner.join();
        });
    }
}

#[test]
fn a_kept_value_is_seen_while_its_slot_is_reserved_again() {
    check(3, || {
        let (slab, before) = (one_slot(), data());
        let owner = spawn(move || {
            before.set(1);
            drop(fill(slab, data()));
            slab.reserve().is_some()
        });
        assert!(slab.kept(0).is_none() || before.get() == 1);
        assert!(owner.join());
    });
}

#[test]
fn a_key_that_comes_by_no_ordered_way_still_shows_its_value() {
    check(3, || {
        let (slab, contents, key) = (one_slot(), data(), share(AtomicU64::new(0)));
        let owner = spawn(move || key.store(fill(slab, contents).unwrap().into_key().0, Relaxed));
        assert!(slab.remove(Key(key.load(Relaxed))).is_none_or(|it| it.0.get() == 7));
        owner.join();
    });
}

#[test]
fn a_value_that_is_listed_again_shows_its_new_contents() {
    check(3, || {
        let (slab, contents) = (one_slot(), data());
        let owner = fill(slab, contents).unwrap().publish();
        Ref::withdraw(&owner);
        let user = spawn(move || slab.get_listed(0).is_none_or(|it| it.0.get() == 3));
        contents.set(3);
        assert!(Ref::relist(&owner).is_some() && user.join());
    });
}
