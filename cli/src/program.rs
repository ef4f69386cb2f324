//! Starts a program so that it gets aqlite's drop-in library in place of ROCr.

use crate::library::Library;
use anyhow::{Error, Result, anyhow, ensure};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, io};

/// A program and its arguments.
#[derive(clap::Args)]
pub struct Program {
    /// Give the program an emulated GPU, which runs its kernels and checks their memory accesses
    #[arg(long, value_name = "PROCESSOR", value_parser = ["gfx1100", "gfx1101", "gfx1102", "gfx1103"])]
    emulate: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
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

impl Program {
    pub fn name(&self) -> &OsStr {
        &self.words[0]
    }

    /// The file that the name stands for.
    pub fn file(&self) -> PathBuf {
        let has_folder = self.name().as_bytes().contains(&b'/');
        let folders = env::var_os("PATH").filter(|_| !has_folder).unwrap_or_default();
        let mut files = env::split_paths(&folders).map(|folder| folder.join(self.name()));
        files.find(|file| file.is_file()).unwrap_or_else(|| self.name().into())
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
                "the dynamic linker cannot use {path:?}, which has a colon in it; copy the library to a path without one, and name that in AQLITE_LIB"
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
        let name = self.name().to_string_lossy();
        let error = match error.kind() {
            io::ErrorKind::NotFound if !name.contains('/') && Path::new(self.name()).is_file() => {
                anyhow!(
                    "it is not in PATH; for the file in this folder, write {:?}",
                    format!("./{name}")
                )
            }
            io::ErrorKind::NotFound if self.file().is_file() => {
                anyhow!("the interpreter or the dynamic linker that it names does not exist")
            }
            io::ErrorKind::PermissionDenied if self.file().is_file() => {
                anyhow!("{error}; if it is a program, allow that with `chmod +x`")
            }
            _ => Error::new(error),
        };
        error.context(CannotRun { name: self.name().into(), status })
    }

    /// Becomes the program, whose exit status and signals are then its own. Returns only on failure.
    pub fn replace_this_process(&self) -> Error {
        let command = self.library().and_then(|library| match library.complaint() {
            Some(complaint) => Err(anyhow!("{complaint}")),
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
