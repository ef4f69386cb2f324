//! The links that a process is either side of. A link's region describes itself.

use super::process::{Process, is_stopped};
use super::snapshot::Snapshot;
use super::{counted, name_of};
use aqlite_core::abi::{KernelDispatch, Packet, PacketKind};
use aqlite_os_linux::probe::LinkState;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use zerocopy::IntoBytes;

type Reader<'a> = Box<dyn Fn(usize, &mut [u8]) -> bool + 'a>;

pub struct Link<'a>(LinkState<Reader<'a>>);

impl<'a> Link<'a> {
    /// The open link whose region starts at `address`.
    pub fn at(process: &'a Process, address: u64) -> Option<Self> {
        let read = move |offset: usize, buffer: &mut [u8]| {
            process.read_into(address.wrapping_add(offset as u64), buffer)
        };
        LinkState::new(Box::new(read) as Reader<'a>).map(Self)
    }

    pub fn kernel_name(&self, dispatch: &KernelDispatch) -> Option<String> {
        self.0.kernel_name(dispatch.kernel_object).map(|name| name_of(name.as_bytes()))
    }

    /// The requests that have not completed, oldest first, with their numbers.
    pub fn pending(&self) -> Vec<(u32, Packet)> {
        let mut pending: Vec<(u32, Packet)> = self.0.pending().collect();
        // The numbers wrap around, but lie close together.
        let any = pending.first().map_or(0, |request| request.0);
        pending.sort_by_key(|request| request.0.wrapping_sub(any) as i32);
        pending
    }

    fn write(&self, out: &mut String, most: usize) -> fmt::Result {
        match self.0.sessions() {
            [0, _] => return writeln!(out, "no client is attached"),
            [client, server] if client != server => {
                return writeln!(out, "the client waits for the server to begin its session");
            }
            _ => {}
        }
        let pending = self.pending();
        let server = if self.0.is_server_asleep() { ", and the server is asleep" } else { "" };
        writeln!(out, "{} pending{server}", counted(pending.len(), "request"))?;
        for (place, (number, packet)) in pending.iter().enumerate().take(most) {
            let what = match packet.kind() {
                PacketKind::KernelDispatch(dispatch) => {
                    let unknown = || format!("kernel {:?}", dispatch.kernel_object);
                    format!("dispatch {}", self.kernel_name(dispatch).unwrap_or_else(unknown))
                }
                PacketKind::AgentDispatch(call) => format!("agent dispatch {}", call.function),
                _ => "malformed".into(),
            };
            writeln!(out, "  request {number}: {what}")?;
            if place == 0 {
                writeln!(out, "      waiting for the server to complete it")?;
            }
        }
        match pending.len().saturating_sub(most) {
            0 => Ok(()),
            more => writeln!(out, "  and {more} more"),
        }
    }
}

pub fn write(
    out: &mut String,
    process: &Process,
    snapshots: &[Snapshot<'_>],
    most: usize,
) -> fmt::Result {
    // The queues that use each region.
    let mut regions: BTreeMap<u64, Vec<String>> =
        process.shared_memory().map(|range| (range.start, Vec::new())).collect();
    for snapshot in snapshots {
        for (number, queue) in snapshot.all_queues().filter(|(_, queue)| queue.link != 0) {
            regions.entry(queue.link).or_default().push(snapshot.queue_name(number));
        }
    }
    for (address, queues) in regions {
        let users =
            if queues.is_empty() { String::new() } else { format!(", for {}", queues.join(", ")) };
        match Link::at(process, address) {
            Some(link) => {
                write!(out, "link \"{}\" at {address:#x}{users}: ", name_of(link.0.name()))?;
                link.write(out, most)?;
                for peer in process.sharers(address) {
                    let state = if is_stopped(peer) { ", which is stopped" } else { "" };
                    writeln!(out, "  shared with process {peer}{state}")?;
                }
            }
            None if queues.is_empty() => {}
            None => {
                writeln!(out, "link at {address:#x}{users}: closed by its server, or not readable")?
            }
        }
    }
    Ok(())
}
