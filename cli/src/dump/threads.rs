//! The threads that are inside one of aqlite's waits.

use super::snapshot::Snapshot;
use aqlite_core::abi::SignalHandle;
use aqlite_os_linux::probe::Waiter;
use std::fmt::{self, Write};

/// What a thread waits for. Queues and streams are numbered by their slots.
pub enum Awaited {
    Stream(usize),
    Room(usize),
    /// The signal's coming down to 0.
    Completion(SignalHandle),
    /// Some condition on any of these signals. With none, the wait is the runtime's own.
    Signals(Vec<SignalHandle>),
}

pub struct Thread {
    /// Its id and its name, as `ps` shows them.
    pub name: String,
    /// The id by which streams know it.
    pub id: u64,
    /// The queue and the packet of the kernel that it is inside.
    pub kernel: Option<(usize, u64)>,
    pub awaited: Awaited,
}

/// Gives each waiting thread to the runtime whose signal it waits for, or else to the first.
pub fn add_to(snapshots: &mut [Snapshot<'_>]) {
    let Some(&Snapshot { process, .. }) = snapshots.first() else { return };
    // Each copy of aqlite in the process has one table.
    let mut tables: Vec<[u64; 2]> = snapshots.iter().map(|it| it.directory.waiters).collect();
    tables.sort_unstable();
    tables.dedup();
    let mut waiters: Vec<Waiter> =
        tables.into_iter().flat_map(|it| process.read_table(it)).collect();
    waiters.sort_by_key(|waiter| waiter.number);
    let names = process.threads();
    for waiter in waiters {
        let Some((id, name)) = names.get(&waiter.number) else { continue };
        let owner = snapshots.iter().position(|it| it.has_signal(SignalHandle(waiter.signals[0])));
        let snapshot = &mut snapshots[owner.unwrap_or(0)];
        let (kernel, awaited) = (snapshot.dispatch_of(waiter.kernel), awaited(snapshot, &waiter));
        let name = format!("thread {id} \"{name}\"");
        snapshot.threads.push(Thread { name, id: waiter.thread, kernel, awaited });
    }
}

fn awaited(snapshot: &Snapshot<'_>, waiter: &Waiter) -> Awaited {
    let all = waiter.signals.map(SignalHandle);
    let signals: Vec<SignalHandle> = all.into_iter().take_while(|it| !it.is_none()).collect();
    let full = snapshot.all_queues().find(|(_, queue)| queue.doorbell == all[0]);
    // A stream's waiter watches that stream's progress last.
    let stream =
        snapshot.all_streams().find(|(_, stream)| Some(&stream.progress) == signals.last());
    match (waiter.kind, full, stream) {
        (Waiter::COMPLETION, ..) => Awaited::Completion(all[0]),
        (Waiter::ROOM, Some((queue, _)), _) => Awaited::Room(queue),
        (.., Some((stream, _))) => Awaited::Stream(stream),
        _ => Awaited::Signals(signals),
    }
}

pub fn write(out: &mut String, snapshot: &Snapshot<'_>) -> fmt::Result {
    for thread in &snapshot.threads {
        out.push_str(&thread.name);
        if let Some((queue, id)) = thread.kernel {
            write!(out, ", in #{id} of {}", snapshot.queue_name(queue))?;
        }
        for (stream, _) in snapshot.all_streams().filter(|(_, stream)| stream.caller == thread.id) {
            write!(out, ", called by {}", snapshot.stream_name(stream))?;
        }
        let signal =
            |&signal: &SignalHandle| format!("signal {}", snapshot.describe_signal(signal));
        let awaited = match &thread.awaited {
            Awaited::Stream(stream) => snapshot.stream_name(*stream),
            Awaited::Room(queue) => format!("room in {}", snapshot.queue_name(*queue)),
            Awaited::Completion(one) => signal(one),
            Awaited::Signals(all) if all.is_empty() => {
                "a kernel, a callback or a thread to end".into()
            }
            Awaited::Signals(all) => {
                all.iter().map(signal).collect::<Vec<String>>().join("\n      or ")
            }
        };
        writeln!(out, ": waiting for {awaited}")?;
    }
    Ok(())
}
