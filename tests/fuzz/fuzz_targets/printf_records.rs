#![no_main]

use aqlite_fuzz::code_object::exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = exercise::printf_records(bytes);
});
