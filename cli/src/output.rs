//! A result file: opened before the program runs, and left as it was if there is no result.

use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

pub struct Output {
    pub path: PathBuf,
    file: File,
    /// Whether the file is ours, and has nothing in it yet.
    provisional: bool,
}

impl Output {
    pub fn open(path: PathBuf) -> Result<Self> {
        let provisional = !path.exists();
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.with_context(|| format!("cannot write {path:?}, the file for -o"))?;
        Ok(Self { path, file, provisional })
    }

    /// A file with no name, on the result's disk where possible: `/tmp` is often memory.
    pub fn scratch(&self) -> Result<File> {
        let is_regular = self.file.metadata()?.is_file();
        let folder =
            std::path::absolute(&self.path)?.parent().filter(|_| is_regular).map(Path::to_owned);
        let beside = folder.and_then(|folder| tempfile::tempfile_in(folder).ok());
        beside
            .map_or_else(tempfile::tempfile, Ok)
            .context("cannot make a temporary file beside the result or in TMPDIR")
    }

    /// Replaces the contents with what `write` writes.
    pub fn fill<R>(&mut self, write: impl FnOnce(&mut BufWriter<&File>) -> Result<R>) -> Result<R> {
        let fill = || {
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            let mut out = BufWriter::with_capacity(1 << 18, &self.file);
            let result = write(&mut out)?;
            anyhow::Ok(out.flush().map(|()| result)?)
        };
        let result = fill().with_context(|| format!("cannot write {:?}", self.path))?;
        self.provisional = false;
        Ok(result)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.provisional {
            // At worst an empty file is left.
            let _ = fs::remove_file(&self.path);
        }
    }
}
