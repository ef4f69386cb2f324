//! `aqlite trace`. While the program runs its records are only spooled to disk, which takes as
//! little as possible from it. They become JSON afterwards, in one pass and bounded memory.

mod json;
mod summary;
mod timeline;

use crate::output::Output;
use crate::program::Program;
use crate::watch::watch;
use anyhow::{Context, Result};
use aqlite_os_linux::probe::{Kind, Mode, Record};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use timeline::Timeline;
use zerocopy::IntoBytes;

const BUFFER_BYTES: usize = 1 << 18;

/// How many bytes of a record with this first byte are worth keeping.
fn spooled_bytes(kind: u8) -> usize {
    if kind == Kind::End as u8 {
        32
    } else {
        size_of::<Record>()
    }
}

pub fn run(program: &Program, path: PathBuf) -> Result<ExitCode> {
    let mut output = Output::open(path)?;
    let mut spool = BufWriter::with_capacity(BUFFER_BYTES, output.scratch()?);
    let mut spooled: io::Result<()> = Ok(());
    let outcome = watch(program, Mode::Trace, |record| {
        if spooled.is_ok() {
            spooled = spool.write_all(&record.as_bytes()[..spooled_bytes(record.kind)]);
        }
    })?;
    spooled
        .and_then(|()| spool.rewind())
        .context("cannot keep the records in a temporary file")?;

    let mut records = BufReader::with_capacity(BUFFER_BYTES, spool.get_ref());
    let summary = output.fill(|out| {
        let mut timeline = Timeline::new(json::Json::begin(out, program.line())?);
        while let Some(&kind) = records.fill_buf()?.first() {
            let mut record = Record::default();
            records.read_exact(&mut record.as_mut_bytes()[..spooled_bytes(kind)])?;
            timeline.add(&record)?;
        }
        Ok(timeline.finish(outcome.ended_at, outcome.dropped)?)
    })?;
    eprint!("{summary}");
    eprintln!(
        "aqlite: wrote {:?}: {} packets, {} records dropped",
        output.path, summary.packets, outcome.dropped
    );
    Ok(outcome.exit_code())
}
