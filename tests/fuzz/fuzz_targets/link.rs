#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    aqlite_fuzz::link::run(input);
});
