#![no_main]

use aqlite_fuzz::code_object::{Sample, Value, exercise};

// The input is a kernel's metadata, inside an object that is otherwise sound at any length.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let sample = Sample { kernels: vec![Value::Raw(bytes.into())], ..Sample::default() };
    _ = exercise::code_object(&sample.build());
});
