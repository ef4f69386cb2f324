//! Generates the C headers and `docs/symbols.md` from the source of `ffi`.
//!
//! With no argument it rewrites those files. With `--abi-probe` it prints a program that reports
//! every constant and layout of whichever headers it is compiled against.

mod api;
mod c;
mod header;
mod probe;
#[path = "../../spelling.rs"]
mod spelling;
mod symbols;

use api::Api;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn ffi_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Each generated file, as a path from the `ffi` folder, with its text.
fn generate(api: &Api) -> io::Result<[(&'static str, String); 4]> {
    let freestanding = Api::read(&ffi_folder().join("src/freestanding"))?;
    Ok([
        ("include/aqlite/freestanding.h", header::freestanding(&freestanding)),
        ("include/aqlite/hsa.h", header::hsa(api)),
        ("include/aqlite/aqlite.h", header::aqlite(api)),
        ("../docs/symbols.md", symbols::page(api)),
    ])
}

fn main() -> io::Result<()> {
    let api = Api::read(&ffi_folder().join("src"))?;
    if env::args().any(|argument| argument == "--abi-probe") {
        print!("{}", probe::program(&api));
        return Ok(());
    }
    generate(&api)?.iter().try_for_each(|(path, text)| fs::write(ffi_folder().join(path), text))
}

#[test]
fn generated_files_are_current() {
    for (path, text) in generate(&Api::read(&ffi_folder().join("src")).unwrap()).unwrap() {
        let committed = fs::read_to_string(ffi_folder().join(path)).unwrap();
        assert!(committed == text, "{path} is stale: run `make -C ffi headers`");
    }
}
