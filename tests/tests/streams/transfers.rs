//! Copies and fills against a byte-by-byte model, and the memory that they are refused.

use aqlite_core::Error;
use aqlite_core::stream::{Pitched, Transfer};
use aqlite_os_linux::Condition;
use aqlite_os_linux::stream::{Direction, Options, Word};
use aqlite_os_linux::system::{Permission, System, SystemConfig};
use aqlite_tests::driver_model::Machine;
use fastrand::Rng;
use std::collections::HashSet;
use std::os::fd::AsRawFd;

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

#[test]
fn mapped_vram_is_refused_until_a_gpu_has_access() {
    const PAGE: usize = 4096;
    Machine::new("gfx1100").run(|model| {
        let system = System::new(&SystemConfig::new()).unwrap();
        let gpu = system.agents().find(|agent| agent.is_device()).unwrap();
        let memory = system.create_memory(gpu.pool(0).unwrap(), PAGE, 0).unwrap();
        let start = system.reserve(PAGE, 0, 0).unwrap();
        system.map(start, PAGE, memory, 0).unwrap();
        let on_gpu = system.create_stream(gpu, &Options::new()).unwrap();
        let streams = [on_gpu, system.runtime().stream().unwrap()];
        let (address, file) = (start as u64, crate::commands::memory_file(&[5; 8]));
        let try_all = |expected: Result<(), Error>| {
            for stream in &streams {
                let (mut read, mut recording) = ([0u8; 8], stream.recording(PAGE).unwrap());
                let fill = Transfer::fill(address, 8, &[1]).unwrap();
                // SAFETY: the page and `read` outlast the `finish` below.
                let outcomes = unsafe {
                    assert_eq!(recording.transfer(&fill), expected);
                    [
                        stream.transfer(&fill, Direction::DeviceToDevice),
                        stream.write_raw(address, &[2; 8]),
                        stream.write_value(Word::U64(address), 3),
                        stream.wait_value(Word::U64(address), !0, Condition::Equal, 3),
                        stream.transfer_file(file.as_raw_fd(), 0, address, 8, false),
                        stream.map_raw(read.as_mut_ptr() as u64, address, 8, false),
                    ]
                };
                assert_eq!(outcomes.map(|outcome| outcome.map(drop)), [expected; 6]);
                stream.finish().unwrap();
                assert_eq!(read, [if expected.is_ok() { 5 } else { 0 }; 8]);
            }
        };
        try_all(Err(Error::InvalidArgument));
        // SAFETY: nothing is using the page.
        unsafe { system.set_access(start, PAGE, gpu, Permission::ReadWrite) }.unwrap();
        try_all(Ok(()));
        assert_eq!(model.read(0, address, 8).unwrap(), [5; 8]);
    });
}
