//! Starts a program so that it gets aqlite's drop-in library in place of ROCr.

use anyhow::{Context, Error, Result, anyhow, ensure};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fmt, io};

const LIBRARY: &str = "libhsa-runtime64.so.1";

/// A program and its arguments.
#[derive(clap::Args)]
pub struct Program {
    /// Give the program an emulated GPU, which runs its kernels and checks their memory accesses
    #[arg(long, value_name = "PROCESSOR", value_parser = ["gfx1100", "gfx1101", "gfx1102", "gfx1103"])]
    emulate: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

/// The program could not be started. `status` is the one that a shell would give.
#[derive(Debug)]
pub struct CannotRun {
    name: OsString,
    pub status: u8,
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {:?}", self.name)
    }
}

/// Where the drop-in library is, or would be once installed.
pub enum Library {
    Found(PathBuf),
    NotInstalled { folder: PathBuf, prefix: PathBuf },
}

impl Library {
    /// `AQLITE_LIB` names the library or its folder. Without it, look beside this command. The
    /// build with the emulator is in a folder within that one.
    pub fn find(with_emulator: bool) -> Result<Self> {
        let build = |folder: &Path| folder.join(if with_emulator { "emulator" } else { "" });
        let exe = env::current_exe().context("cannot tell where this command is")?;
        let prefix = exe.ancestors().nth(2).unwrap_or(Path::new("/"));
        let Some(named) = env::var_os("AQLITE_LIB").filter(|it| !it.is_empty()) else {
            let folder: PathBuf = build(&prefix.join("lib/aqlite")).components().collect();
            return Ok(match folder.join(LIBRARY).is_file() {
                true => Self::Found(folder.join(LIBRARY)),
                false => Self::NotInstalled { folder, prefix: prefix.into() },
            });
        };
        let mut path = path::absolute(named)?;
        if path.is_dir() {
            path = build(&path).join(LIBRARY);
        } else if let (true, Some(folder), Some(file)) =
            (with_emulator, path.parent(), path.file_name())
        {
            path = build(folder).join(file);
        }
        ensure!(
            path.is_file(),
            "AQLITE_LIB is set, but there is no {path:?}; {}",
            how_to_build(prefix)
        );
        Ok(Self::Found(path))
    }

    /// What to tell the user if the library turns out to be needed.
    pub fn complaint(&self) -> Option<String> {
        let Self::NotInstalled { folder, prefix } = self else {
            return None;
        };
        Some(format!(
            "the drop-in library is not in {folder:?}, and AQLITE_LIB is not set; {}",
            how_to_build(prefix)
        ))
    }
}

fn how_to_build(prefix: &Path) -> String {
    format!("build it in aqlite's source folder with: make -C ffi install PREFIX={prefix:?}")
}

impl Program {
    pub fn name(&self) -> &OsStr {
        &self.words[0]
    }

    /// The command line, for a title.
    pub fn line(&self) -> String {
        crate::names::printable(self.words.join(OsStr::new(" ")).as_bytes())
    }

    pub fn library(&self) -> Result<Library> {
        Library::find(self.emulate.is_some())
    }

    pub fn command(&self, library: &Library) -> Result<Command> {
        let mut command = Command::new(self.name());
        command.args(&self.words[1..]);
        command.envs(self.emulate.iter().map(|processor| ("AQLITE_EMULATE", processor)));
        if let Library::Found(path) = library {
            let bytes = path.as_os_str().as_bytes();
            ensure!(
                !bytes.contains(&b':'),
                "the dynamic linker cannot use {path:?}, which has a colon in it"
            );
            // Preloading wins over a path that was linked into the program. The list cannot hold a
            // space, so such a library is named alone, and found through the search path.
            let preloaded = path.file_name().filter(|_| bytes.contains(&b' '));
            add_to_list(&mut command, "LD_PRELOAD", preloaded.unwrap_or(path.as_os_str()), false);
            add_to_list(
                &mut command,
                "LD_LIBRARY_PATH",
                path.parent().unwrap_or(path).as_os_str(),
                true,
            );
        }
        Ok(command)
    }

    pub fn cannot_run(&self, error: io::Error) -> Error {
        let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
        Error::new(error).context(CannotRun { name: self.name().into(), status })
    }

    /// Becomes the program, whose exit status and signals are then its own. Returns only on failure.
    pub fn replace_this_process(&self) -> Error {
        let command = self.library().and_then(|library| match library.complaint() {
            Some(complaint) => Err(anyhow!(complaint)),
            None => self.command(&library),
        });
        command.map_or_else(|error| error, |mut command| self.cannot_run(command.exec()))
    }
}

/// Adds to a list in the environment. What the user preloads stays first, as sanitizers require.
fn add_to_list(command: &mut Command, variable: &str, entry: &OsStr, first: bool) {
    let old = env::var_os(variable).filter(|it| !it.is_empty());
    let mut entries: Vec<&OsStr> = old.as_deref().into_iter().collect();
    entries.insert(if first { 0 } else { entries.len() }, entry);
    command.env(variable, entries.join(OsStr::new(":")));
}
