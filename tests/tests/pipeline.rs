//! The README's first command, run as a user would.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const BATCH: usize = 4 << 20;

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let build = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--example", "pipeline"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .status();
    assert!(build.unwrap().success());
    Path::new(SCRATCH).join("../debug/examples/pipeline")
});

fn run(file: &Path) -> Output {
    Command::new(&*PROGRAM).arg(file).output().unwrap()
}

fn report(output: Output) -> Vec<String> {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

fn report_on(name: &str, contents: &[u8]) -> Vec<String> {
    let path = Path::new(SCRATCH).join(name);
    fs::write(&path, contents).unwrap();
    let lines = report(run(&path));
    fs::remove_file(path).unwrap();
    lines
}

/// zlib's CRC from its definition, sharing nothing with the example's crate.
fn crc32(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xEDB8_8320);
    let table: Vec<u32> = (0..256).map(|byte| (0..8).fold(byte, step)).collect();
    !bytes.iter().fold(!0, |crc, &byte| table[usize::from(crc as u8 ^ byte)] ^ (crc >> 8))
}

#[test]
fn small_files_give_the_well_known_values() {
    assert_eq!(report_on("empty", b"")[0], "crc32 00000000");
    assert_eq!(report_on("one byte", b"a")[0], "crc32 e8b7be43");
    assert_eq!(report_on("digits", b"123456789")[0], "crc32 cbf43926");
}

#[test]
fn chunks_and_batches_join_up_in_order() {
    let bytes: Vec<u8> =
        (0..2 * BATCH as u32 + 1).map(|i| (i.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    for len in [(256 << 10) + 1, BATCH - 1, BATCH, bytes.len()] {
        assert_eq!(
            report_on("mixed", &bytes[..len])[0],
            format!("crc32 {:08x}", crc32(&bytes[..len])),
            "{len} bytes"
        );
    }
}

#[test]
fn the_report_counts_what_the_interceptor_saw() {
    let lines = report_on("counted", &vec![7; BATCH + 1]);
    assert!(
        lines[1].starts_with("throughput ") && lines[1].contains("(4194305 bytes"),
        "{lines:?}"
    );
    // Two batches, of 16 chunks and of 1, each with a combining kernel and two barriers.
    assert!(
        lines[2].starts_with("packets per second ") && lines[2].contains("(23 packets, 19 of"),
        "{lines:?}"
    );
    let latency: f64 = lines[3]
        .strip_prefix("dispatch latency ")
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(latency > 0.0 && latency.is_finite(), "{lines:?}");
}

#[test]
fn five_gibibytes_need_little_memory() {
    let path = Path::new(SCRATCH).join("sparse");
    let mut file = File::create(&path).unwrap();
    file.seek(SeekFrom::Start(5 << 30)).unwrap();
    file.write_all(b"end").unwrap();
    // The limit counts the address space that the runtime reserves, too.
    let capped = Command::new("sh")
        .args(["-c", r#"ulimit -v 2097152 && exec "$@""#, "sh"])
        .args([&PROGRAM, &path])
        .env("MALLOC_ARENA_MAX", "1")
        .output();
    fs::remove_file(path).unwrap();
    assert_eq!(report(capped.unwrap())[0], "crc32 ac881fd4");
}

#[test]
fn an_unreadable_file_gets_one_line_that_names_it() {
    for path in ["no such file.bin", SCRATCH] {
        let output = run(path.as_ref());
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stdout.is_empty());
        assert!(message.lines().count() == 1 && message.contains(path), "{message}");
    }
}
