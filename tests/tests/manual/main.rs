//! The manual: its links lead somewhere, its tutorials show the programs that they name, and the
//! runtime has the layers that it describes.

mod layers;
mod links;
mod tutorials;

use std::fs;
use std::path::{Path, PathBuf};

/// The files with this extension, at any depth.
fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| match path.is_dir() {
        true => files_in(&path, extension),
        false => vec![path],
    });
    files.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}
