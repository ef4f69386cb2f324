use std::ffi::{CStr, CString};

use aqlite_core::Error::{self, *};
use aqlite_core::code_object::printf::{self, Dialect, Format, Stream};
use aqlite_tests::code_object::printf_message;
use fastrand::Rng;
use zerocopy::IntoBytes;

/// Returns the text, with that for standard error in upper case.
fn decode(dialect: Dialect, entries: &[&str], records: &[u8]) -> (String, Result<usize, Error>) {
    let formats: Vec<_> = entries.iter().map(|it| Format::parse(it.as_bytes()).unwrap()).collect();
    let buffer = [&(records.len() as u64).to_le_bytes(), records, b"stale bytes"].concat();
    let mut text = String::new();
    let find = |id| formats.iter().copied().find(|format| format.id() == id);
    let result = printf::decode(&buffer, dialect, &find, &mut |stream, piece| {
        let piece = String::from_utf8_lossy(piece);
        text += &if stream == Stream::Stderr { piece.to_uppercase() } else { piece.into() };
    });
    (text, result)
}

pub fn hip_record(flags: u32, words: &[u64]) -> Vec<u8> {
    let control = (4 + 8 * words.len() as u32) << 2 | flags;
    [control.as_bytes(), words.as_bytes()].concat()
}

fn inline_record(format: &str, arguments: &[u64]) -> Vec<u8> {
    hip_record(0, &printf_message(format, arguments)[1..])
}

fn ours(format: &str, arguments: &[u64]) -> String {
    let (text, result) = decode(Dialect::Hip, &[], &inline_record(format, arguments));
    assert_eq!(result, Ok(1), "{format}");
    text
}

macro_rules! libc_printf {
    ($format:expr, $value:expr) => {{
        let (format, mut text) = (CString::new($format.as_str()).unwrap(), [0u8; 4096]);
        // SAFETY: the format has one conversion, which takes the value's type.
        unsafe { libc::snprintf(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), $value) };
        CStr::from_bytes_until_nul(&text).unwrap().to_str().unwrap().to_owned()
    }};
}

fn random_specification(random: &mut Rng) -> String {
    let flags: String = "-+ #0".chars().filter(|_| random.usize(..4) == 0).collect();
    let width = random.choice(["", "", "1", "9", "30", "200"]).unwrap();
    let precision =
        random.choice(["", "", ".", ".0", ".1", ".3", ".12", ".17", ".40", ".1200"]).unwrap();
    format!("%{flags}{width}{precision}")
}

#[test]
fn integers_print_as_the_c_library_prints_them() {
    let mut random = Rng::with_seed(1);
    for _ in 0..20_000 {
        let length = random.choice(["hh", "h", "", "l", "ll", "z", "j", "t"]).unwrap();
        let letter = random.choice(["d", "i", "u", "o", "x", "X"]).unwrap();
        let specification = random_specification(&mut random);
        let format = format!("{specification}{length}{letter}");
        // The device's `long` and `size_t` have 64 bits, whatever the host's have.
        let on_host =
            specification + if matches!(length, "l" | "z" | "t") { "ll" } else { length } + letter;
        let any = random.u64(..) >> random.usize(..64);
        let value = random.choice([0, 1 << 63, 1 << 31, 0x80, any, any, !any]).unwrap();
        assert_eq!(ours(&format, &[value]), libc_printf!(on_host, value), "{format} {value}");
    }
}

#[test]
fn floats_print_as_the_c_library_prints_them() {
    let mut random = Rng::with_seed(2);
    let edges = [
        0.0,
        -0.0,
        0.5,
        2.5,
        1.5,
        0.0001,
        0.00009999999,
        999_999.25,
        1e5,
        5e-324,
        f64::MIN_POSITIVE.next_down(),
        f64::from_bits((1 << 53) - 1),
        9.5,
        0.05,
        f64::MAX,
        f64::INFINITY,
        -f64::NAN,
    ];
    for _ in 0..10_000 {
        let format = random_specification(&mut random)
            + random.choice(["f", "F", "e", "E", "g", "G", "a", "A"]).unwrap();
        let choices = [
            random.choice(edges).unwrap(),
            f64::from_bits(random.u64(..)),
            random.usize(..100_000) as f64 / 64.0,
        ];
        let value = random.choice(choices).unwrap();
        assert_eq!(
            ours(&format, &[value.to_bits()]),
            libc_printf!(format, value),
            "{format} {value:e}"
        );
    }
}

#[test]
fn strings_pointers_and_stars() {
    let eight = u64::from_le_bytes(*b"8 letter");
    assert_eq!(ours("[%s|%-5.2s|%3c]", &[eight, 0, eight, 0, 65]), "[8 letter|8    |  A]");
    assert_eq!(ours("%p %8p%n %%", &[0xbeef, 0, 1]), "0xbeef    (nil) %");
    assert_eq!(
        ours("%*.*d|%*d|%.*d", &[5, 3, 7, -3i32 as u32 as u64, 8, u64::MAX, 9]),
        "  007|8  |9"
    );
    assert_eq!(ours("\\n é", &[]), "\\n é");
}

#[test]
fn opencl_records_have_sized_arguments_vectors_and_escapes() {
    let entries = ["1:3:4:8:4:%d %s %.1f\\72\\n", "2:2:16:8:%v3hlx|%v4hg", "3:2:4:%u\\q"];
    let halves: [u16; 4] = [0x3e00, 0x8001, 0x7bff, 0xfc00];
    let records = [
        [1, -5].as_bytes(),
        b"hello\0\0\0",
        2.25f32.as_bytes(),
        [2, 10, 11, 12, 99].as_bytes(),
        halves.as_bytes(),
        [3, 42].as_bytes(),
    ];
    let text = "-5 hello 2.2:\na,b,c|1.5,-5.96046e-08,65504,-inf42\\q";
    assert_eq!(decode(Dialect::OpenCl, &entries, &records.concat()), (text.into(), Ok(3)));
}

#[test]
fn hip_records_name_a_hash_and_a_stream() {
    let records = [hip_record(2, &[0xabc, 1]), hip_record(3, &[0xabc, 2])].concat();
    assert_eq!(
        decode(Dialect::Hip, &["0:0:abc,a,b:%d;"], &records),
        ("a,b:1;A,B:2;".into(), Ok(2))
    );
}

#[test]
fn a_bad_record_is_reported_and_those_after_it_are_printed() {
    for (bad, printed) in [
        (inline_record("a%d", &[]), "a"),
        (inline_record("a%y", &[1]), "a"),
        (inline_record("a%", &[]), "a"),
        (inline_record("a%s", &[u64::MAX]), "a"),
        (inline_record("a%65536d", &[1]), "a"),
        (hip_record(2, &[0xdead]), ""),
    ] {
        let records = [bad, inline_record("!", &[])].concat();
        assert_eq!(
            decode(Dialect::Hip, &[], &records),
            (format!("{printed}!"), Err(MalformedPrintf))
        );
    }
}

#[test]
fn a_record_of_unknown_length_ends_the_decoding() {
    for (dialect, records) in [
        (Dialect::OpenCl, &[9, 1, 1][..]),
        (Dialect::OpenCl, &[1]),
        (Dialect::Hip, &[0, 0]),
        (Dialect::Hip, &[400, 0]),
    ] {
        assert_eq!(
            decode(dialect, &["1:1:4:%d"], records.as_bytes()),
            (String::new(), Err(MalformedPrintf))
        );
    }
}

#[test]
fn the_header_holds_the_use_and_a_size_that_counts_the_header() {
    let mut buffer = [0xff; 108];
    let count = |buffer: &[u8]| printf::decode(buffer, Dialect::Hip, &|_| None, &mut |_, _| {});
    assert_eq!(count(&buffer), Err(MalformedPrintf));
    printf::reset(&mut buffer).unwrap();
    assert_eq!(buffer[..8], [0, 0, 0, 0, 108, 0, 0, 0]);
    assert_eq!(count(&buffer), Ok(0));
    assert_eq!(printf::reset(&mut buffer[..7]), Err(InvalidArgument));
}
