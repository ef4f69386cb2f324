//! Pairs each packet's records into a span on its queue's track.

use super::json::Json;
use super::summary::Summary;
use crate::names::Names;
use aqlite_core::Error;
use aqlite_core::abi::{Packet, PacketKind};
use aqlite_os_linux::probe::{Kind, Record};
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::rc::Rc;

/// Spans that end together nest, and Perfetto drops those that are more than 512 deep. So only
/// this many unfinished packets of a queue are drawn to the end of the trace.
const MOST_NESTED: usize = 256;

/// Where and when a packet is drawn.
#[derive(Clone, Copy)]
pub struct Extent {
    pub process: u64,
    /// The number of its queue's track in the whole trace.
    pub track: u32,
    pub start: u64,
    pub end: u64,
}

/// One packet.
pub struct Span {
    pub extent: Extent,
    pub name: Rc<str>,
    pub queue: u32,
    pub id: u64,
    /// Its header, its completion signal and, for a dispatch, its grid.
    pub packet: Packet,
    pub waits: [u64; 5],
    /// Whether its start is only when a GPU was given it.
    is_queued: bool,
}

pub enum Ending {
    Completed,
    Failed(Error),
    Unfinished,
}

/// A barrier, and the packet that had last completed its dependency when it was reported.
type Waiter = (Extent, Option<Extent>);

pub struct Timeline<W> {
    json: Json<W>,
    names: Names,
    summary: Summary,
    processes: FxHashMap<u16, u64>,
    tracks: FxHashMap<(u16, u32), u32>,
    /// Packets that have begun, by runtime, queue and id.
    open: FxHashMap<(u16, u32, u64), Span>,
    /// The last packet that completed each signal.
    completers: FxHashMap<(u16, u64), Extent>,
    /// A GPU's packets are reported in any order. So for each signal that an unreported one is to
    /// complete: the barriers that may have waited for it.
    promised: FxHashMap<(u16, u64), Vec<Waiter>>,
}

impl<W: Write> Timeline<W> {
    pub fn new(json: Json<W>) -> Self {
        Self {
            json,
            names: Names::default(),
            summary: Summary::default(),
            processes: FxHashMap::default(),
            tracks: FxHashMap::default(),
            open: FxHashMap::default(),
            completers: FxHashMap::default(),
            promised: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let [first, second, ..] = record.words;
        let key = (record.runtime, record.queue, first);
        match record.kind() {
            Some(Kind::Started) => {
                self.processes.insert(record.runtime, first);
                self.json.process(first, second)?;
            }
            Some(Kind::Begin) => {
                let span = self.begin(record)?;
                self.open.insert(key, span);
            }
            Some(Kind::Waits) => {
                if let Some(span) = self.open.get_mut(&key) {
                    span.waits.copy_from_slice(&record.words[1..6]);
                }
            }
            Some(Kind::End) => {
                if let Some(mut span) = self.open.remove(&key) {
                    if span.is_queued {
                        span.extent.start = record.words[2];
                    }
                    let ending =
                        Error::from_code(record.detail).map_or(Ending::Completed, Ending::Failed);
                    self.end(record.runtime, span, second, ending)?;
                }
            }
            _ => self.names.learn(record),
        }
        Ok(())
    }

    fn begin(&mut self, record: &Record) -> io::Result<Span> {
        let [id, start, completion, head, kernel, shape_low, shape_high] = record.words;
        let packet: Packet =
            zerocopy::transmute!([head, shape_low, shape_high, 0, 0, 0, 0, completion]);
        let name = match packet.kind() {
            PacketKind::KernelDispatch(_) => self.names.kernel(record.runtime, kernel),
            PacketKind::BarrierAnd(_) => "barrier-and".into(),
            PacketKind::BarrierOr(_) => "barrier-or".into(),
            PacketKind::BarrierValue(_) => "barrier-value".into(),
            PacketKind::AgentDispatch(_) => "agent dispatch".into(),
            PacketKind::Vendor(_) | PacketKind::Marker(_) => "vendor packet".into(),
            _ => "malformed packet".into(),
        };
        let process = self.processes.get(&record.runtime).copied().unwrap_or(0);
        let (queue, is_queued) = (record.queue, record.detail != 0);
        let track = self.track(record.runtime, process, queue)?;
        if is_queued && completion != 0 {
            self.promised.entry((record.runtime, completion)).or_default();
        }
        let extent = Extent { process, track, start, end: start };
        Ok(Span { extent, name, queue, id, packet, waits: [0; 5], is_queued })
    }

    /// The number of a queue's track, which is named when it is first used.
    fn track(&mut self, runtime: u16, process: u64, queue: u32) -> io::Result<u32> {
        let next = self.tracks.len() as u32;
        let track = *self.tracks.entry((runtime, queue)).or_insert(next);
        if track == next {
            self.json.track(process, track, queue)?;
        }
        Ok(track)
    }

    /// The signals that let a barrier complete. Of a barrier-or's, that is the last completed.
    fn signals_seen(&self, runtime: u16, span: &Span, ending: &Ending) -> Vec<u64> {
        let seen = |signal: &u64| *signal != 0 && matches!(ending, Ending::Completed);
        let signals = span.waits.into_iter().filter(seen);
        if !matches!(span.packet.kind(), PacketKind::BarrierOr(_)) {
            return signals.collect();
        }
        let completed = |signal: &u64| {
            let source = self.completers.get(&(runtime, *signal));
            source.map(|source| source.end).filter(|&end| end <= span.extent.end)
        };
        // On a GPU, a completer's record may still be to come.
        let (promised, known): (Vec<u64>, Vec<u64>) =
            signals.partition(|signal| self.promised.contains_key(&(runtime, *signal)));
        promised.into_iter().chain(known.into_iter().max_by_key(completed)).collect()
    }

    fn end(&mut self, runtime: u16, mut span: Span, time: u64, ending: Ending) -> io::Result<()> {
        span.extent.end = time.max(span.extent.start + 1);
        self.json.span(&span, &ending)?;
        self.summary.add(&span, &ending);
        for signal in self.signals_seen(runtime, &span, &ending) {
            let source = self.completers.get(&(runtime, signal)).copied();
            let source = source.filter(|source| source.end <= span.extent.end);
            match (self.promised.get_mut(&(runtime, signal)), source) {
                (Some(barriers), _) => barriers.push((span.extent, source)),
                (None, Some(source)) => self.json.arrow(signal, &source, &span.extent)?,
                (None, None) => {}
            }
        }
        let signal = span.packet.completion_signal();
        for (barrier, earlier) in self.promised.remove(&(runtime, signal.0)).unwrap_or_default() {
            let source = Some(span.extent).filter(|source| source.end <= barrier.end);
            if let Some(source) = source.or(earlier) {
                self.json.arrow(signal.0, &source, &barrier)?;
            }
        }
        if !signal.is_none() && matches!(ending, Ending::Completed) {
            self.completers.insert((runtime, signal.0), span.extent);
        }
        Ok(())
    }

    /// Packets that never ended are drawn up to `time`.
    pub fn finish(mut self, time: u64, dropped: u64) -> io::Result<Summary> {
        let mut unfinished: Vec<_> = self.open.drain().collect();
        unfinished.sort_by_key(|(key, _)| *key);
        let mut depths: Vec<usize> = vec![0; self.tracks.len()];
        for ((runtime, ..), span) in unfinished {
            let depth = &mut depths[span.extent.track as usize];
            *depth += 1;
            let end = if *depth <= MOST_NESTED { time } else { span.extent.start };
            self.end(runtime, span, end, Ending::Unfinished)?;
        }
        self.json.end(dropped).map(|()| self.summary)
    }
}
