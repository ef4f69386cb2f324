//! Generates the C headers and `docs/symbols.md` from the source of `ffi`.
//!
//! With no argument it rewrites those files. With `--abi-probe` it prints a program that reports
//! every constant and layout of whichever headers it is compiled against. With
//! `--listing HEADER` it prints one that lists the types and constants of `aqlite.h` or
//! `freestanding.h`.

mod api;
mod c;
#[path = "../../context.rs"]
mod context;
mod features;
mod header;
mod layout;
mod listing;
#[path = "../../pair.rs"]
mod pair;
mod probe;
// Only the macro needs the API table's entries.
#[allow(dead_code)]
#[path = "../../spelling.rs"]
mod spelling;
mod symbols;

use api::Api;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn ffi_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(modules: &[&str]) -> io::Result<Api> {
    let mut api = Api::default();
    modules.iter().try_for_each(|module| api.add_module(&ffi_folder().join("src").join(module)))?;
    Ok(api)
}

fn freestanding() -> io::Result<Api> {
    read(&["types/mod.rs", "freestanding/mod.rs"])
}

/// All but the freestanding library's own calls. Every library has the HSA calls that that one has.
fn hosted() -> io::Result<Api> {
    let (mut api, engine) = (read(&["lib.rs"])?, freestanding()?);
    for function in &mut api.functions {
        function.needs.take_if(|_| engine.functions.iter().any(|same| same.name == function.name));
    }
    Ok(api)
}

/// Each generated file, as a path from the `ffi` folder, with its text.
fn generate(api: &Api) -> io::Result<[(&'static str, String); 5]> {
    Ok([
        ("include/aqlite/freestanding.h", header::freestanding(&freestanding()?)),
        ("include/aqlite/hsa.h", header::hsa(api)),
        ("include/aqlite/aqlite.h", header::aqlite(api)),
        ("include/aqlite/logging.h", header::logging(api)),
        ("../docs/symbols.md", symbols::page(api)),
    ])
}

fn main() -> io::Result<()> {
    let api = hosted()?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.join(" ").as_str() {
        "" => {
            for (path, text) in generate(&api)? {
                fs::write(ffi_folder().join(path), text)?;
            }
        }
        "--abi-probe" => print!("{}", probe::program(&api)),
        "--listing aqlite.h" => print!("{}", listing::program(&api)),
        "--listing freestanding.h" => print!("{}", listing::program(&freestanding()?)),
        other => return Err(io::Error::other(format!("unknown arguments: {other}"))),
    }
    Ok(())
}

#[test]
fn generated_files_are_current() {
    for (path, text) in generate(&hosted().unwrap()).unwrap() {
        let committed = fs::read_to_string(ffi_folder().join(path)).unwrap();
        assert!(committed == text, "{path} is stale: run `make -C ffi headers`");
    }
}

#[test]
fn a_call_must_say_whether_it_waits() {
    let sentence = |text: &str| Ok(syn::parse_str::<spelling::Options>(text)?.context.sentence());
    let outcomes: [syn::Result<String>; 3] = ["", "unguarded", "waits, unguarded"].map(sentence);
    let [empty, unstated, stated] = outcomes;
    assert!(empty.is_err() && unstated.is_err());
    assert_eq!(stated.unwrap(), "May wait for work. Call it from threads and callbacks.");
}
