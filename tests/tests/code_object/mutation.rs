//! Seeded damage to good inputs. The assertions on each outcome are in `exercise`.

use std::collections::BTreeSet;

use aqlite_core::Error::{self, *};
use aqlite_tests::code_object::{Sample, exercise, printf_message};
use fastrand::Rng;
use zerocopy::IntoBytes;

use crate::printf::hip_record;

/// Runs damaged copies of `good`, and checks that some pass and that each of `errors` occurs.
fn mutate<T>(good: &[u8], run: fn(&[u8]) -> Result<T, Error>, errors: &[Error]) {
    assert_eq!(run(good).err(), None);
    let mut random = Rng::with_seed(good.len() as u64);
    let mut seen = BTreeSet::new();
    for _ in 0..20_000 {
        let mut bytes = good.to_vec();
        for _ in 0..=random.usize(..3) {
            let place = random.usize(..bytes.len());
            let any = random.u64(..);
            let value = random
                .choice([0, !0, 1 << 63, any, any % 64, u64::from(good[place] ^ 1 << (any % 8))])
                .unwrap();
            let len = random.choice([1, 1, 2, 4, 8]).unwrap().min(bytes.len() - place);
            bytes[place..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
        }
        seen.insert(run(&bytes).err().map(Error::code));
    }
    assert!(seen.contains(&None));
    for error in errors {
        assert!(seen.contains(&Some(error.code())), "never {error:?}");
    }
}

#[test]
fn damaged_code_objects() {
    let errors = [
        NotACodeObject,
        TruncatedCodeObject,
        UnsupportedCodeObjectVersion,
        UnknownTarget,
        MalformedCodeObject,
        MalformedSegment,
        MalformedSymbol,
        MalformedKernelDescriptor,
        MalformedRelocation,
        UnsupportedRelocation,
        MalformedMetadata,
    ];
    mutate(&Sample::default().with_external("outside").build(), exercise::code_object, &errors);
}

#[test]
fn damaged_printf_records() {
    let opencl = [[0x31; 40], [0x7e; 40]].concat();
    let inline = hip_record(0, &printf_message("%*.*e %s %p", &[9, 2, 1 << 62, 65, 1])[1..]);
    let hip = [inline, hip_record(2, &[5, 1, 66])].concat();
    for (format, records) in
        [("1:4:4:16:8:8:%-+9.3d %v4hlg %s %#a\\n", opencl), ("0:0:5,%lld %c", hip)]
    {
        let header = [records.len() as u32, records.len() as u32 + 16];
        let good = [format.as_bytes(), &[0xff], header.as_bytes(), &records, &[0x31; 16]].concat();
        mutate(&good, exercise::printf_records, &[MalformedMetadata, MalformedPrintf]);
    }
}

#[test]
fn damaged_hostcalls() {
    let format = u64::from_le_bytes(*b"%d %s %f");
    let stack_and_headers: [u64; 7] = [2, 0, 0b111, 1 << 32 | 2, 0, 0, 0];
    #[rustfmt::skip]
    let lanes: [u64; 24] = [
        7 << 5 | 1, 0, format, 0, 1, 65, 1 << 62, 0,
        1 << 8 | 7 << 5, 0, 0, 0, 0, 0, 0, 0,
        1 << 8 | 2, 0, 0, 0, 0, 0, 0, 0,
    ];
    mutate(
        &[stack_and_headers.as_bytes(), lanes.as_bytes()].concat(),
        exercise::hostcalls,
        &[MalformedHostcall],
    );
}
