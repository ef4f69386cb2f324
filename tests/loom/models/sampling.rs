use crate::machine::*;
use aqlite_loom::abi::Sample;
use aqlite_loom::sampling::{Recorded, SampleReader, SampleStorage};

fn sample(pc: u64) -> Sample {
    Sample { pc, correlation: !pc, ..Sample::default() }
}

fn take(reader: &mut SampleReader, taken: &mut Vec<u64>) {
    let _ = reader.collect();
    while let Some(next) = reader.pop() {
        assert_eq!(next, sample(next.pc));
        taken.push(next.pc);
    }
    let counts = reader.counts();
    assert_eq!(counts.attempted, counts.delivered + counts.lost + counts.buffered);
}

/// Runs one producer for each list, beside a reader that swaps `swaps` times.
fn each_kept_sample_arrives_once(producers: &'static [&'static [u64]], swaps: usize) {
    check(2, move || {
        let buffer = share(SampleStorage::<1>::new()).buffer();
        let kept_of = move |pcs: &[u64]| {
            let kept = pcs.iter().filter(|&&pc| buffer.record(&sample(pc)) != Recorded::Lost);
            kept.copied().collect::<Vec<u64>>()
        };
        let threads: Vec<_> = producers.iter().map(|pcs| spawn(move || kept_of(pcs))).collect();
        let (mut reader, mut taken) = (SampleReader::new(buffer), Vec::new());
        (0..swaps).for_each(|_| take(&mut reader, &mut taken));
        let kept: Vec<u64> = threads.into_iter().flat_map(|thread| thread.join()).collect();
        (0..2).for_each(|_| take(&mut reader, &mut taken));
        taken.sort();
        assert_eq!(taken, kept);
        assert_eq!(reader.take_lost() as usize, producers.concat().len() - kept.len());
    });
}

#[test]
fn two_producers_race_a_swap() {
    each_kept_sample_arrives_once(&[&[1], &[2]], 1);
}

#[test]
fn a_half_is_reused_only_after_it_has_been_read() {
    each_kept_sample_arrives_once(&[&[1, 2]], 2);
}

/// The reader's last use of a half comes before a producer's first.
#[test]
fn a_producer_that_gets_the_other_half_follows_the_reader() {
    check(2, || {
        let (buffer, last_use) = (share(SampleStorage::<1>::new()).buffer(), data());
        assert_ne!(buffer.record(&sample(1)), Recorded::Lost);
        let producer =
            spawn(move || buffer.record(&sample(2)) == Recorded::Lost || last_use.get() == 1);
        last_use.set(1);
        assert_eq!(SampleReader::new(buffer).collect(), Ok(1));
        assert!(producer.join());
    });
}
