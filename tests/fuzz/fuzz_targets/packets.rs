#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    aqlite_fuzz::packets::exercise(bytes);
});
