//! Copies and fills against a byte-by-byte model.

use aqlite_core::Error;
use aqlite_core::stream::{Pitched, Transfer};
use fastrand::Rng;
use std::collections::HashSet;

fn run(transfer: &Transfer) {
    // SAFETY: each test passes its own live memory.
    (0..transfer.parts()).for_each(|part| unsafe { transfer.run(part) });
}

#[test]
fn a_pitched_copy_is_refused_exactly_when_it_overlaps_or_overruns() {
    let (mut random, mut verdicts) = (Rng::with_seed(1), [0; 3]);
    for _ in 0..5000 {
        let mut memory: Vec<u8> = (0..200).collect();
        let base = memory.as_mut_ptr().expose_provenance() as u64;
        let size = [4, 3, 3].map(|limit| 1 + random.usize(..limit));
        let [(to, written), (from, read)] = [(); 2].map(|()| {
            let (start, row) = (random.usize(..120), size[0] + random.usize(..9));
            let slice = row * size[1] + random.usize(..9);
            let rows =
                (0..size[2]).flat_map(|z| (0..size[1]).map(move |y| start + z * slice + y * row));
            let bytes: Vec<usize> = rows.flat_map(|row| row..row + size[0]).collect();
            let side = Pitched {
                address: base + start as u64,
                len: 200 - start as u64,
                row_pitch: row as u64,
                slice_pitch: slice as u64,
            };
            (side, bytes)
        });
        let copy = Transfer::rectangle(to, from, size.map(|n| n as u64));
        if written.iter().chain(&read).any(|&byte| byte >= 200) {
            assert_eq!(copy.err(), Some(Error::OutOfBounds));
            verdicts[0] += 1;
        } else if written.iter().chain(&read).collect::<HashSet<_>>().len() < 2 * read.len() {
            assert_eq!(copy.err(), Some(Error::Overlap));
            verdicts[1] += 1;
        } else {
            let mut expected: Vec<u8> = (0..200).collect();
            written.iter().zip(&read).for_each(|(&to, &from)| expected[to] = from as u8);
            run(&copy.unwrap());
            assert_eq!(memory, expected);
            verdicts[2] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 20), "{verdicts:?}");
}

#[test]
fn a_fill_repeats_any_pattern_across_its_parts() {
    for (pattern_len, count) in [(1, 700_001), (3, 300_001), (4, 1), (8, 1), (128, 5000)] {
        let pattern: Vec<u8> = (1..=pattern_len).collect();
        let mut memory = vec![0u8; pattern.len() * count + 1];
        let address = memory.as_mut_ptr().expose_provenance() as u64;
        run(&Transfer::fill(address, memory.len() as u64 - 1, &pattern).unwrap());
        assert!(memory.pop() == Some(0) && memory == pattern.repeat(count));
    }
    for (len, pattern) in [(10, &[0u8; 4][..]), (4, &[]), (129, &[0; 129])] {
        assert_eq!(Transfer::fill(64, len, pattern).err(), Some(Error::InvalidArgument));
    }
    assert_eq!(Transfer::linear(u64::MAX - 3, 64, 8).err(), Some(Error::OutOfBounds));
}
