//! Why a program shows no runtime, judged by what its file holds, and what would help.

use aqlite_os_linux::probe::ANCHOR_MAGIC;
use memchr::memmem;
use memmap2::Mmap;
use std::fs::File;
use std::path::Path;

/// How the file name of the HSA runtime begins, whether it is AMD's or the drop-in.
pub const ROCR: &str = "libhsa-runtime64";
/// It, and the libraries that load it.
const ROCM: [&str; 4] = [ROCR, "libamdhip64", "libomptarget", "libOpenCL"];

pub const OTHER_VERSION: &str = concat!(
    "runs on another version of aqlite than this command, which is ",
    env!("CARGO_PKG_VERSION"),
    "; build both from the same source"
);

const NO_PROBE: &str = "it has aqlite, but no runtime with the feature `probe`. If it uses \
    aqlite-os-linux or the C library, build that with `probe`. If it uses aqlite-core alone, it has no \
    runtime to watch, but can report on its own queues with `aqlite_core::dump::write_queues`";

/// How a file uses aqlite.
pub enum Use {
    /// It has a runtime that the command could watch.
    Probe,
    /// It has some of aqlite's code, and no such runtime.
    NoProbe,
    /// It loads an HSA runtime, or is one.
    Rocm,
    /// A script, a stripped program, or one that has nothing to do with aqlite.
    Unknown,
}

impl Use {
    pub fn of(path: &Path) -> Self {
        // SAFETY: the bytes are only searched. At worst a file that is cut short ends this command.
        let file = File::open(path).and_then(|file| unsafe { Mmap::map(&file) });
        let has = |text: &[u8]| file.as_ref().is_ok_and(|file| memmem::find(file, text).is_some());
        if has(&ANCHOR_MAGIC.to_ne_bytes()) {
            Self::Probe
        } else if has(b"aqlite_core") {
            Self::NoProbe
        } else if ROCM.iter().any(|library| has(library.as_bytes())) {
            Self::Rocm
        } else {
            Self::Unknown
        }
    }

    /// For a program that has ended. `complaint` says why it did not get the drop-in library.
    pub fn of_a_program(self, complaint: Option<&str>) -> String {
        const NEEDS: &str = "a program must use ROCm, or start a runtime that has the feature `probe`, \
            which aqlite-core alone does not";
        match (self, complaint) {
            (Self::NoProbe, _) => NO_PROBE.into(),
            (Self::Rocm, Some(complaint)) => format!("it uses ROCm, but {complaint}"),
            (Self::Probe | Self::Rocm, _) => "it ended before it started a runtime; check its \
                arguments and its own messages, and that it keeps AQLITE_PROBE in its environment"
                .into(),
            (Self::Unknown, None) => NEEDS.into(),
            (Self::Unknown, Some(complaint)) => format!("{NEEDS}. If it uses ROCm: {complaint}"),
        }
    }

    /// For a process that is running.
    pub fn of_a_process(self) -> &'static str {
        match self {
            Self::Probe => "it has yet to start its runtime, so it is held up before that",
            Self::NoProbe => NO_PROBE,
            Self::Rocm => "it uses another HSA runtime; start it with `aqlite run -- PROGRAM`",
            Self::Unknown => {
                "if it is a shell or a launcher, give the id of the program that it started"
            }
        }
    }
}
