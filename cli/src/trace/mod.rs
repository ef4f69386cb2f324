//! `aqlite trace`. While the program runs its records are only spooled to disk, which takes as
//! little as possible from it. They become JSON afterwards, in one pass and bounded memory.

mod clock;
mod json;
mod spool;
mod summary;
mod timeline;
mod tracks;

use crate::output::Output;
use crate::program::Program;
use crate::watch::watch;
use anyhow::{Context, Result};
use aqlite_os_linux::probe::Mode;
use clock::{Moment, Scale};
use std::path::PathBuf;
use std::process::ExitCode;
use timeline::Timeline;

pub fn run(program: &Program, path: PathBuf) -> Result<ExitCode> {
    let mut output = Output::open(path)?;
    let mut spool = spool::Spool::new(output.scratch()?);
    let started = Moment::now();
    let mode = Mode::Trace { ticks: started.is_some() };
    let outcome = watch(program, mode, |record| spool.push(record))?;
    let mut scale = started.and_then(|first| Some(Scale::between(first, Moment::read()?)));
    let records = spool
        .replay()
        .context("cannot keep the records beside the result; choose another disk with -o")?;
    let summary = output.fill(|out| {
        let mut timeline = Timeline::new(json::Json::begin(out, program.line())?);
        for record in records {
            let mut record = record?;
            if let Some(scale) = &mut scale {
                scale.convert(&mut record);
            }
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
