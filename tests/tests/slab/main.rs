//! The slab and the inline closure that the runtime's tables stand on.

use aqlite_core::host::*;
use aqlite_core::{Platform, inline};
use std::sync::Arc;

struct OneThread;

// SAFETY: each test uses it from one thread.
unsafe impl Platform for OneThread {
    fn now(&self) -> u64 {
        0
    }

    fn thread_id(&self) -> usize {
        1
    }
}

struct Token(#[allow(dead_code)] Arc<()>, u32);
impl Item for Token {}

struct Kept(u32);
impl Item for Kept {
    const IS_KEPT: bool = true;
}

fn slab<T: Item>(slots: usize) -> Slab<'static, T> {
    let states = Vec::from_iter((0..slots).map(|_| SlotState::default())).leak();
    let values = Vec::from_iter((0..slots).map(|_| SlotValue::default())).leak();
    // SAFETY: both arrays are new.
    unsafe { Slab::new(states, values, &OneThread) }
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

#[test]
fn a_value_is_dropped_with_its_last_reference_and_its_key_goes_stale() {
    let (slab, token) = (leak(slab(1)), Arc::new(()));
    let key = slab.insert(Token(token.clone(), 7)).unwrap();
    let held = slab.get(key).unwrap();
    assert_eq!((slab.remove(key).map(|it| it.1), Ref::count(&held)), (Some(7), 1));
    assert!(slab.get(key).is_none() && slab.remove(key).is_none() && slab.reserve().is_none());
    assert_eq!((slab.iter().count(), Arc::strong_count(&token)), (1, 2));
    drop(held);
    assert_eq!(Arc::strong_count(&token), 1);
    let next = slab.insert(Token(token, 8)).unwrap();
    assert_eq!((slab.get(key).is_none(), slab.get(next).unwrap().1), (true, 8));
}

#[test]
fn the_slab_removes_only_what_it_owns() {
    let slab = leak(slab(1));
    let held = slab.reserve().unwrap().fill(|| Kept(1)).publish();
    let key = Ref::key(&held);
    assert!(slab.remove(key).is_none() && !slab.remove_at(0) && Ref::relist(&held).is_none());
    assert!(Ref::withdraw(&held) && !Ref::withdraw(&held));
    let next = Ref::relist(&held).unwrap();
    assert!(slab.get(key).is_none() && slab.get(next).is_some());
}

#[test]
fn a_kept_value_serves_the_slots_next_user() {
    let slab = leak(slab(1));
    assert!(slab.reserve().unwrap().try_fill(|| Err::<Kept, _>(())).is_err());
    assert!(slab.kept(0).is_none());
    slab.insert(Kept(1)).unwrap();
    let address = slab.addresses().start;
    assert!(slab.kept_finder()(address).is_some() && slab.kept_finder()(address + 1).is_none());
    assert!(slab.remove_at(0) && slab.kept_if_live(0).is_none());
    assert_eq!(slab.reserve().unwrap().fill(|| Kept(2)).0, 1);
}

#[test]
fn the_limit_and_the_quarantine_hold() {
    let slab = leak(slab::<Kept>(3).with_limit(1).with_quarantine(1));
    let limited = slab.reserve_limited().unwrap();
    assert!(slab.reserve_limited().is_none());
    drop(limited);
    let order = [(); 3].map(|()| slab.reserve_limited().unwrap().index());
    assert_eq!(order, [1, 0, 1]);
}

#[test]
fn generations_wrap_without_passing_zero() {
    let slab = leak(slab(1).starting_after((1 << 30) - 2));
    let generations = [(); 2].map(|()| {
        let key = slab.insert(Kept(0)).unwrap();
        slab.remove(key).unwrap();
        key.0 >> 32
    });
    assert_eq!(generations, [(1 << 30) - 1, 1]);
}

#[test]
fn an_inline_closure_survives_a_move_and_is_dropped_once() {
    let token = Arc::new(());
    let (held, mut sum) = (token.clone(), 0);
    let add: Inline<dyn FnMut(usize) -> usize> = inline!(move |step| {
        sum += step * Arc::strong_count(&held);
        sum
    });
    let mut moved = Box::new(add);
    assert_eq!([(**moved)(1), (**moved)(2)], [2, 6]);
    drop(moved);
    for is_called in [false, true] {
        let held = token.clone();
        let once: Inline<dyn CallOnce<u32>> = inline!(move |_: u32| drop(held));
        if is_called {
            once.call(0)
        } else {
            drop(once)
        }
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
