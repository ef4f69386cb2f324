//! Builds the drop-in library for the command to carry, since `cargo install` installs nothing but
//! programs. Only a release build does this, so checks and tests do not wait for it.

use serde_json::Value;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let library = out.join("library.so");
    if env::var("PROFILE")? != "release" || env::var_os("CARGO_FEATURE_BUILT_IN_LIBRARY").is_none()
    {
        return Ok(fs::write(library, [])?);
    }
    if let Err(error) = build(&out).and_then(|built| Ok(fs::copy(built, library)?)) {
        eprintln!(
            "cannot build the drop-in library: {error}\nIt needs GNU make, cc and binutils. With \
             --no-default-features the command is built without it."
        );
        std::process::exit(1);
    }
    Ok(())
}

/// Returns the path of the build that has the emulator, which serves every program.
fn build(out: &Path) -> Result<PathBuf> {
    let source = match Path::new("Cargo.toml.orig").exists() {
        true => fetch_package(out)?,
        false => {
            for folder in ["core", "emulator", "ffi", "os-linux"] {
                println!("cargo::rerun-if-changed=../{folder}");
            }
            "../ffi".into()
        }
    };
    let (target, host) = (env::var("TARGET")?, env::var("HOST")?);
    let mut make = Command::new("make");
    make.arg("-C").arg(source).args(["emulator", "LAYOUT="]);
    make.arg(format!("TARGET={}", if target == host { "" } else { &target }));
    make.env("BUILD", out.join("c")).env("CARGO_TARGET_DIR", out);
    // Under `cargo clippy` the variable would have the library's crates linted a second time.
    run(make.env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
    Ok(out.join("c/emulator/libhsa-runtime64.so.1"))
}

/// Has Cargo fetch the package `aqlite-ffi` of this version, and returns its folder. It cannot be a
/// dependency, because it is no Rust library.
fn fetch_package(out: &Path) -> Result<PathBuf> {
    let (manifest, version) = (out.join("Cargo.toml"), env::var("CARGO_PKG_VERSION")?);
    let text = format!(
        "workspace = {{}}\npackage = {{ name = 'fetch', edition = '2024' }}\nlib.path = 'none.rs'\n\
         dependencies.aqlite-ffi = '={version}'\n"
    );
    fs::write(&manifest, text)?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["metadata", "--format-version=1", "--manifest-path"]).arg(manifest);
    let metadata: Value = serde_json::from_slice(&run(&mut cargo)?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"] == "aqlite-ffi");
    let folder = package.and_then(|it| Path::new(it["manifest_path"].as_str()?).parent());
    Ok(folder.ok_or("Cargo does not list aqlite-ffi")?.into())
}

fn run(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().to_owned();
    let output =
        command.stderr(Stdio::inherit()).output().map_err(|it| format!("{name:?}: {it}"))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(format!("{name:?}: {}", output.status).into()),
    }
}
