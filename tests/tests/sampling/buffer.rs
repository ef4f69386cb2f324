use aqlite_core::abi::Sample;
use aqlite_core::sampling::{Recorded, SampleReader, SampleStorage};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Every word depends on `pc`, so a torn sample shows.
fn sample(pc: u64) -> Sample {
    zerocopy::transmute!([pc; 8])
}

#[test]
fn a_half_is_due_midway_and_loses_what_does_not_fit() {
    let storage = SampleStorage::<4>::new();
    let outcomes: Vec<_> = (0..6).map(|pc| storage.buffer().record(&sample(pc))).collect();
    use Recorded::*;
    assert_eq!(outcomes, [Kept, Due, Kept, Kept, Lost, Lost]);

    let mut reader = SampleReader::new(storage.buffer());
    assert_eq!(reader.pop(), None);
    assert_eq!(reader.collect(), Ok(4));
    assert_eq!((reader.take_lost(), reader.take_lost()), (2, 0));
    assert!(std::iter::from_fn(|| reader.pop()).eq((0..4).map(sample)));
    assert_eq!(reader.collect(), Ok(0));
}

#[test]
fn samples_left_behind_stay_and_hold_off_the_swap() {
    let storage = SampleStorage::<2>::new();
    let mut reader = SampleReader::new(storage.buffer());
    (0..2).for_each(|pc| _ = storage.buffer().record(&sample(pc)));
    assert_eq!((reader.collect(), reader.pop()), (Ok(2), Some(sample(0))));
    (2..5).for_each(|pc| _ = storage.buffer().record(&sample(pc)));

    let counts = reader.counts();
    assert_eq!((counts.attempted, counts.delivered, counts.lost, counts.buffered), (5, 1, 1, 3));
    assert_eq!((reader.collect(), reader.pop()), (Ok(1), Some(sample(1))));
    assert_eq!((reader.collect(), reader.pop()), (Ok(2), Some(sample(2))));
    assert_eq!(reader.take_lost(), 1);
}

#[test]
fn the_account_is_exact_under_contention() {
    const PRODUCERS: u64 = 4;
    const EACH: u64 = 50_000;
    let storage = SampleStorage::<16>::new();
    let (buffer, refused) = (storage.buffer(), AtomicU64::new(0));
    let mut reader = SampleReader::new(buffer);
    let mut seen = vec![false; (PRODUCERS * EACH) as usize];
    let (mut delivered, mut lost) = (0, 0);
    std::thread::scope(|threads| {
        for producer in 0..PRODUCERS {
            let refused = &refused;
            threads.spawn(move || {
                for pc in producer * EACH..(producer + 1) * EACH {
                    if buffer.record(&sample(pc)) == Recorded::Lost {
                        refused.fetch_add(1, Relaxed);
                    }
                }
            });
        }
        while delivered + lost < PRODUCERS * EACH {
            if reader.collect().unwrap_or(0) == 0 {
                std::thread::yield_now();
            }
            for taken in std::iter::from_fn(|| reader.pop()).take(5) {
                assert_eq!(taken, sample(taken.pc));
                assert!(!std::mem::replace(&mut seen[taken.pc as usize], true));
                delivered += 1;
            }
            lost += reader.take_lost();
            let counts = reader.counts();
            assert_eq!(counts.attempted, delivered + counts.lost + counts.buffered);
        }
    });
    let counts = reader.counts();
    assert_eq!((counts.attempted, counts.buffered), (PRODUCERS * EACH, 0));
    assert_eq!((counts.lost, lost), (refused.load(Relaxed), counts.lost));
}
