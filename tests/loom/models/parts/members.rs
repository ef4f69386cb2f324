use super::set::QueueSet;
use crate::atomic::{AtomicU32, Ordering::Relaxed};
use crate::machine::*;
use crate::runtime::storage::Storage;

fn set_of(members: &[u32]) -> &'static QueueSet {
    let set = share(QueueSet::new(&mut Storage, 8).unwrap());
    members.iter().for_each(|&member| _ = set.insert(member));
    set
}

#[test]
fn a_search_that_finds_a_queue_sees_its_work() {
    check(3, || {
        let (set, work) = (set_of(&[]), data());
        let producer = spawn(move || (work.set(1), set.insert(3)));
        assert!(set.is_empty() || work.get() == 1);
        producer.join();
    });
}

#[test]
fn work_for_an_active_queue_is_seen_by_whoever_parks_it() {
    check(3, || {
        let (set, work) = (set_of(&[3]), share(AtomicU32::new(0)));
        let producer = spawn(move || (work.store(1, Relaxed), set.insert(3)).1);
        let _ = set.remove(3);
        let is_seen = work.load(Relaxed) == 1;
        assert!(producer.join() || is_seen);
    });
}

#[test]
fn emptying_a_word_hides_no_new_member() {
    check(3, || {
        let set = set_of(&[3]);
        let producer = spawn(move || set.insert(4));
        let _ = set.remove(3);
        producer.join();
        assert_eq!(set.iter_from(0).collect::<Vec<_>>(), [4]);
    });
}
