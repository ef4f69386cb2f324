//! `aqlite dump`: the core's report on a copy of another process's queues, and then its streams,
//! threads and links. The process is neither stopped nor asked for anything.

mod cycles;
mod image;
mod links;
mod process;
mod snapshot;
mod streams;
mod threads;

use crate::names::printable;
use anyhow::Result;
use aqlite_core::dump::{Node, write_report};
use process::Process;
use snapshot::Snapshot;
use std::fmt::Write;

/// Shows up to `most` packets of each queue, commands of each stream and requests of each link.
pub fn report(pid: u32, most: u64) -> Result<String> {
    let (process, mut out) = (Process::open(pid)?, String::new());
    let shown = usize::try_from(most.max(1)).unwrap_or(usize::MAX);
    let runtimes = process.runtimes();
    let mut snapshots: Vec<Snapshot<'_>> =
        runtimes.iter().flatten().map(|&directory| Snapshot::take(&process, directory)).collect();
    threads::add_to(&mut snapshots);
    for (number, snapshot) in snapshots.iter().enumerate() {
        let which = if snapshots.len() > 1 { format!(", runtime {number}") } else { String::new() };
        writeln!(out, "process {pid}{which}: {}", counted(snapshot.all_queues().count(), "queue"))?;
        write_report(&mut out, snapshot, &mut vec![Node::new(); snapshot.queues.len()], most)?;
        snapshot.waves.iter().try_for_each(|wave| writeln!(out, "{wave}"))?;
        streams::write(&mut out, snapshot, shown)?;
        threads::write(&mut out, snapshot)?;
        if snapshot.directory.poll_mode != 0 && snapshot.threads.is_empty() {
            writeln!(
                out,
                "poll mode: no thread waits, so work goes on only when the program polls"
            )?;
        }
        cycles::write(&mut out, snapshot)?;
    }
    links::write(&mut out, &process, &snapshots, shown)?;
    // Either side of a link can do without a runtime.
    if out.is_empty() {
        runtimes?;
    } else if snapshots.is_empty() {
        out.insert_str(0, &format!("process {pid}: no runtime\n"));
    }
    if process::is_stopped(pid) {
        writeln!(out, "process {pid} is stopped, by a signal or a debugger")?;
    }
    Ok(out)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The text before the zeros that pad it, fit to stand between quotation marks.
fn name_of(padded: &[u8]) -> String {
    printable(padded.split(|&byte| byte == 0).next().unwrap_or_default()).replace('"', "\\\"")
}
