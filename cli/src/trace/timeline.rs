//! Pairs the records of each packet, copy and host call into a span, and joins spans with arrows.

use super::json::Json;
use super::summary::Summary;
use super::tracks::{Row, Side, Tracks};
use crate::names::Names;
use aqlite_core::Error;
use aqlite_core::abi::{Packet, PacketKind, SignalHandle};
use aqlite_os_linux::probe::{Kind, Record};
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::rc::Rc;
use zerocopy::FromZeros;

/// Each span that is drawn to the end of the trace needs a track, and a GPU's queue may have a whole
/// ring of unfinished packets. So after this many of a queue, the rest get no length.
const MOST_UNFINISHED: usize = 256;

/// Where and when a span is drawn.
#[derive(Clone, Copy)]
pub struct Extent {
    pub process: u64,
    /// The number of its track in the whole trace.
    pub track: u32,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Category {
    Kernel,
    Barrier,
    Copy,
    Host,
    Other,
}

/// One packet, copy or host call.
pub struct Span {
    pub name: Rc<str>,
    pub category: Category,
    pub row: Row,
    start: u64,
    pub packet_id: Option<u64>,
    /// Its completion signal and, if it is a packet, its header and a dispatch's grid.
    pub packet: Packet,
    pub waits: [u64; 5],
    /// The size of a copy or a fill.
    pub bytes: Option<u64>,
    /// Whether its start is only when a GPU or a link was given it.
    is_queued: bool,
}

impl Span {
    fn new(name: Rc<str>, category: Category, row: Row, start: u64) -> Self {
        let (packet_id, packet, bytes) = (None, Packet::new_zeroed(), None);
        Self {
            name,
            category,
            row,
            start,
            packet_id,
            packet,
            waits: [0; 5],
            bytes,
            is_queued: false,
        }
    }

    /// Shows the span as the copy or fill of a [`Kind::Transfer`] or a [`Kind::Copy`].
    fn stand_for(&mut self, transfer: &Record) {
        self.name = if transfer.detail == 0 { "copy" } else { "fill" }.into();
        (self.category, self.bytes) = (Category::Copy, Some(transfer.words[1]));
    }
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
    tracks: Tracks,
    /// Packets and host calls that have begun, by runtime, queue and id.
    open: FxHashMap<(u16, u32, u64), Span>,
    /// The copy engines' transfers whose barriers are to come, by the signals that those wait for.
    transfers: FxHashMap<(u16, u64), Record>,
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
            tracks: Tracks::default(),
            open: FxHashMap::default(),
            transfers: FxHashMap::default(),
            completers: FxHashMap::default(),
            promised: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let ([first, second, third, fourth, ..], runtime) = (record.words, record.runtime);
        let key = (runtime, record.queue, first);
        match record.kind() {
            Some(Kind::Started) => {
                self.processes.insert(runtime, first);
                self.json.process(first, second)?;
            }
            Some(Kind::Begin) => {
                let span = self.begin_packet(record);
                self.open.insert(key, span);
            }
            Some(Kind::Waits) => {
                if let Some(span) = self.open.get_mut(&key) {
                    span.waits.copy_from_slice(&record.words[1..6]);
                    self.transfers.remove(&(runtime, second)).inspect(|it| span.stand_for(it));
                }
            }
            Some(Kind::Transfer) if first != 0 => {
                self.transfers.insert((runtime, first), *record);
            }
            Some(Kind::Transfer) => {
                if let Some(span) = self.open.get_mut(&(runtime, record.queue, third)) {
                    span.stand_for(record);
                }
            }
            Some(Kind::Copy) => {
                let mut span = Span::new("".into(), Category::Copy, Row::Copies, third);
                span.stand_for(record);
                span.packet.set_completion_signal(SignalHandle(first));
                self.end(runtime, &span, fourth, Ending::Completed)?;
            }
            Some(Kind::HostCall) => {
                let name = host_call_name(self.names.kernel(runtime, third));
                let row = Row::Queue(record.queue, Side::Host);
                self.open.insert(key, Span::new(name, Category::Host, row, second));
            }
            Some(Kind::End) => {
                if let Some(mut span) = self.open.remove(&key) {
                    if span.is_queued && third != 0 {
                        span.start = third;
                    }
                    let ending =
                        Error::from_code(record.detail).map_or(Ending::Completed, Ending::Failed);
                    self.end(runtime, &span, second, ending)?;
                }
            }
            _ => self.names.learn(record),
        }
        Ok(())
    }

    fn begin_packet(&mut self, record: &Record) -> Span {
        let [id, start, completion, head, kernel, shape_low, shape_high] = record.words;
        let packet: Packet =
            zerocopy::transmute!([head, shape_low, shape_high, 0, 0, 0, 0, completion]);
        let (name, category) = match packet.kind() {
            PacketKind::KernelDispatch(_) => {
                (self.names.kernel_on(record.runtime, record.queue, kernel), Category::Kernel)
            }
            PacketKind::BarrierAnd(_) => ("barrier-and".into(), Category::Barrier),
            PacketKind::BarrierOr(_) => ("barrier-or".into(), Category::Barrier),
            PacketKind::BarrierValue(_) => ("barrier-value".into(), Category::Barrier),
            PacketKind::AgentDispatch(_) => ("agent dispatch".into(), Category::Other),
            PacketKind::Vendor(_) | PacketKind::Marker(_) => {
                ("vendor packet".into(), Category::Other)
            }
            _ => ("malformed packet".into(), Category::Other),
        };
        let is_queued = record.detail != 0;
        if is_queued && completion != 0 {
            self.promised.entry((record.runtime, completion)).or_default();
        }
        let span = Span::new(name, category, Row::Queue(record.queue, Side::Agent), start);
        Span { packet_id: Some(id), packet, is_queued, ..span }
    }

    /// The signals that let a barrier complete. Of a barrier-or's, that is the last completed.
    fn signals_seen(&self, runtime: u16, span: &Span, end: u64, ending: &Ending) -> Vec<u64> {
        let seen = |signal: &u64| *signal != 0 && matches!(ending, Ending::Completed);
        let signals = span.waits.into_iter().filter(seen);
        if !matches!(span.packet.kind(), PacketKind::BarrierOr(_)) {
            return signals.collect();
        }
        let completed = |signal: &u64| {
            let source = self.completers.get(&(runtime, *signal));
            source.map(|source| source.end).filter(|&time| time <= end)
        };
        // On a GPU, a completer's record may still be to come.
        let (promised, known): (Vec<u64>, Vec<u64>) =
            signals.partition(|signal| self.promised.contains_key(&(runtime, *signal)));
        promised.into_iter().chain(known.into_iter().max_by_key(completed)).collect()
    }

    fn process(&self, runtime: u16) -> u64 {
        self.processes.get(&runtime).copied().unwrap_or(0)
    }

    fn end(&mut self, runtime: u16, span: &Span, time: u64, ending: Ending) -> io::Result<()> {
        let (start, end) = (span.start, time.max(span.start + 1));
        let track = self.tracks.place(runtime, span.row, start..end);
        let extent = Extent { process: self.process(runtime), track, start, end };
        self.json.span(span, &extent, &ending)?;
        self.summary.add(span, end - start, &ending);
        for signal in self.signals_seen(runtime, span, end, &ending) {
            let source = self.completers.get(&(runtime, signal)).copied();
            let source = source.filter(|source| source.end <= end);
            match (self.promised.get_mut(&(runtime, signal)), source) {
                (Some(barriers), _) => barriers.push((extent, source)),
                (None, Some(source)) => self.json.arrow(signal, &source, &extent)?,
                (None, None) => {}
            }
        }
        let signal = span.packet.completion_signal();
        for (barrier, earlier) in self.promised.remove(&(runtime, signal.0)).unwrap_or_default() {
            if let Some(source) = (end <= barrier.end).then_some(extent).or(earlier) {
                self.json.arrow(signal.0, &source, &barrier)?;
            }
        }
        if !signal.is_none() && matches!(ending, Ending::Completed) {
            self.completers.insert((runtime, signal.0), extent);
        }
        Ok(())
    }

    /// Draws what never ended up to `time`, and names the tracks.
    pub fn finish(mut self, time: u64, dropped: u64) -> io::Result<Summary> {
        let mut unfinished: Vec<_> = self.open.drain().collect();
        unfinished.sort_by_key(|(key, _)| *key);
        let mut counts: FxHashMap<(u16, Row), usize> = FxHashMap::default();
        for ((runtime, ..), span) in unfinished {
            let count = counts.entry((runtime, span.row)).or_default();
            *count += 1;
            let end = if *count <= MOST_UNFINISHED { time } else { span.start };
            self.end(runtime, &span, end, Ending::Unfinished)?;
        }
        for (place, (runtime, track, name)) in self.tracks.named(&self.names).enumerate() {
            self.json.track(self.process(runtime), track, &name, place)?;
        }
        self.json.end(dropped).map(|()| self.summary)
    }
}

/// C's functions, and the runtime's own, are called through closures whose names would say nothing.
fn host_call_name(closure: Rc<str>) -> Rc<str> {
    match closure.split("::").next() {
        Some("aqlite" | "aqlite_core") if closure.contains("::event::") => "callback".into(),
        Some("aqlite" | "aqlite_core") => "host function".into(),
        _ => closure,
    }
}
