use aqlite_os_linux::system::GRANULE;
use aqlite_os_linux::{Arena, Memory, StaticArena};
use std::ptr::NonNull;

#[test]
fn runs_are_zeroed_distinct_and_merge_again_in_any_order() {
    const PAGES: usize = 300;
    let mut random = fastrand::Rng::with_seed(1);
    for misalignment in [0, 1, GRANULE - 1] {
        let len = Arena::bytes_for(PAGES * GRANULE);
        let mut buffer = vec![0xAAu8; len + misalignment];
        let arena = unsafe { Arena::new(NonNull::from(&mut buffer[misalignment..]).cast(), len) };
        let mut held: Vec<&mut [u8]> = Vec::new();
        let give_back = |run: &mut [u8]| {
            assert!(run.chunks(GRANULE).all(|page| page[0] == run[0] && page[9] == run[0]));
            unsafe { arena.unmap(NonNull::from(&mut *run).cast(), run.len()) };
        };
        let mut refusals = 0;
        for step in 0..5000 {
            let len = random.usize(1..12) * GRANULE;
            if random.u8(..5) < 2 && !held.is_empty() {
                give_back(held.swap_remove(random.usize(..held.len())));
            } else if let Some(base) = arena.map(len) {
                let run = unsafe { std::slice::from_raw_parts_mut(base.as_ptr(), len) };
                assert!(base.addr().get().is_multiple_of(GRANULE));
                assert!(*run == [0; 12 * GRANULE][..len]);
                run.fill(step as u8 | 1);
                held.push(run);
            } else {
                refusals += 1;
            }
        }
        assert!(refusals > 100);
        random.shuffle(&mut held);
        held.into_iter().for_each(give_back);
        assert_eq!(arena.map((PAGES + 1) * GRANULE), None);
        assert!(arena.map(PAGES * GRANULE).is_some());
    }
}

#[test]
fn a_full_arena_finds_the_one_hole_that_fits() {
    static ARENA: StaticArena<{ 9 * (GRANULE + 1) }> = StaticArena::new();
    let runs = [3, 1, 2, 1, 2].map(|pages| (ARENA.map(pages * GRANULE).unwrap(), pages * GRANULE));
    assert_eq!((ARENA.map(1), ARENA.map(usize::MAX)), (None, None));
    [runs[0], runs[2]].into_iter().for_each(|(base, len)| unsafe { ARENA.unmap(base, len) });
    assert_eq!(ARENA.map(4 * GRANULE), None);
    assert_eq!(ARENA.map(3 * GRANULE), Some(runs[0].0));
    assert_eq!(ARENA.map(2 * GRANULE), Some(runs[2].0));
}

#[test]
fn a_buffer_smaller_than_a_page_gives_nothing() {
    let mut buffer = [0u8; 100];
    assert_eq!(unsafe { Arena::new(NonNull::from(&mut buffer).cast(), 100) }.map(1), None);
}
