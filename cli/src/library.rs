//! Finds the drop-in library: where the user says, inside this command, or beside it.

use anyhow::{Context, Result, ensure};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

const LIBRARY: &str = "libhsa-runtime64.so.1";
/// The library with the emulator, or nothing: see `build.rs`.
static BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library.so"));

pub enum Library {
    Found(PathBuf),
    /// What to tell the user, if the program turns out to need it.
    Missing(String),
}

impl Library {
    /// Of installed libraries, the one with the emulator is in a folder within the other's.
    pub fn find(with_emulator: bool) -> Result<Self> {
        let build = |folder: &Path| match with_emulator {
            true => folder.join("emulator"),
            false => folder.to_owned(),
        };
        if let Some(named) = env::var_os("AQLITE_LIB").filter(|it| !it.is_empty()) {
            let named = path::absolute(named)?;
            let path = match (named.is_dir(), named.parent(), named.file_name()) {
                (false, Some(folder), Some(file)) => build(folder).join(file),
                _ => build(&named).join(LIBRARY),
            };
            ensure!(
                path.is_file(),
                "AQLITE_LIB is set, but there is no {path:?}; unset it, or name the folder \
                 `lib/aqlite` of a whole `make install`"
            );
            return Ok(Self::Found(path));
        }
        if !BUILT_IN.is_empty() {
            return Ok(
                unpack(BUILT_IN).map_or_else(|it| Self::Missing(format!("{it:#}")), Self::Found)
            );
        }
        let exe =
            env::current_exe().context("cannot tell where this command is; set AQLITE_LIB")?;
        let prefix = exe.ancestors().nth(2).unwrap_or(Path::new("/"));
        let folder = build(&prefix.join("lib/aqlite"));
        Ok(match folder.join(LIBRARY).is_file() {
            true => Self::Found(folder.join(LIBRARY)),
            false => Self::Missing(format!(
                "this build of the command carries no drop-in library, and {folder:?} has none; in \
                 aqlite's source folder, run: make install PREFIX={prefix:?}"
            )),
        })
    }

    /// What to tell the user if the library turns out to be needed.
    pub fn complaint(&self) -> Option<&str> {
        match self {
            Self::Found(_) => None,
            Self::Missing(complaint) => Some(complaint),
        }
    }
}

/// Puts the library in the user's cache, where it outlasts this process, as a program's children
/// need it to. The folder is named for the contents, so versions do not meet.
fn unpack(library: &[u8]) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    hasher.write(library);
    let folder = path::absolute(cache.join(format!("aqlite/drop-in-{:016x}", hasher.finish())))?;
    // Some clients open the library by its name without the version.
    let (path, alias) = (folder.join(LIBRARY), folder.join(LIBRARY).with_extension(""));
    let write = || -> io::Result<()> {
        if fs::read(&path).is_ok_and(|contents| contents == library) && alias.exists() {
            return Ok(());
        }
        fs::create_dir_all(&folder)?;
        // Another command may be doing the same, so the file appears whole or not at all.
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(library)?;
        file.persist(&path)?;
        symlink(LIBRARY, &alias).or_else(|error| if alias.exists() { Ok(()) } else { Err(error) })
    };
    write().map(|()| path.clone()).with_context(|| {
        format!("XDG_CACHE_HOME must name a writable folder: cannot put the drop-in library in {folder:?}")
    })
}
