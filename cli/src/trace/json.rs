//! Chrome's trace-event format, written as it comes, one event a line.

use super::timeline::{Category, Ending, Extent, Span};
use super::tracks::Row;
use aqlite_core::abi::PacketKind;
use rustc_hash::FxHashMap;
use serde_json::{Value, json, to_writer};
use std::fmt::{self, Display};
use std::io::{self, Write};

/// Tracks are threads to a viewer, which takes a thread with a process's id for that process's own.
/// No process has an id this high.
const FIRST_THREAD: u32 = 1 << 23;

pub struct Json<W> {
    out: W,
    title: String,
    /// When the first runtime started.
    origin: Option<u64>,
    arrows: u64,
    /// When each signal's completion was last marked, by process and signal.
    marked: FxHashMap<(u64, u64), u64>,
    separator: &'static str,
}

fn microseconds(nanoseconds: u64) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", nanoseconds / 1000, nanoseconds % 1000))
}

impl<W: Write> Json<W> {
    pub fn begin(mut out: W, title: String) -> io::Result<Self> {
        out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self {
            out,
            title,
            origin: None,
            arrows: 0,
            marked: FxHashMap::default(),
            separator: "\n",
        })
    }

    pub fn end(mut self, dropped: u64) -> io::Result<()> {
        writeln!(self.out, "\n],\"otherData\":{}}}", json!({ "dropped_records": dropped }))
    }

    fn next_line(&mut self) -> io::Result<()> {
        self.out.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())
    }

    fn metadata(
        &mut self,
        name: &str,
        process: u64,
        thread: u32,
        arguments: Value,
    ) -> io::Result<()> {
        self.next_line()?;
        let event =
            json!({ "ph": "M", "name": name, "pid": process, "tid": thread, "args": arguments });
        Ok(to_writer(&mut self.out, &event)?)
    }

    pub fn process(&mut self, process: u64, started: u64) -> io::Result<()> {
        self.origin.get_or_insert(started);
        self.metadata("process_name", process, 0, json!({ "name": self.title }))
    }

    pub fn track(&mut self, process: u64, track: u32, name: &str, place: usize) -> io::Result<()> {
        let thread = FIRST_THREAD + track;
        self.metadata("thread_name", process, thread, json!({ "name": name }))?;
        self.metadata("thread_sort_index", process, thread, json!({ "sort_index": place }))
    }

    /// Opens an event's object.
    fn event(&mut self, phase: char, extent: &Extent, time: u64) -> io::Result<()> {
        self.next_line()?;
        let (process, thread) = (extent.process, FIRST_THREAD + extent.track);
        let time = microseconds(time.saturating_sub(self.origin.unwrap_or(0)));
        write!(self.out, r#"{{"ph":"{phase}","pid":{process},"tid":{thread},"ts":{time}"#)
    }

    pub fn span(&mut self, span: &Span, extent: &Extent, ending: &Ending) -> io::Result<()> {
        let packet = &span.packet;
        self.event('X', extent, extent.start)?;
        let out = &mut self.out;
        let category = match span.category {
            Category::Kernel => "kernel",
            Category::Barrier => "barrier",
            Category::Copy => "copy",
            Category::Host => "host",
            Category::Other => "other",
        };
        write!(
            out,
            r#","dur":{},"cat":"{category}","name":"#,
            microseconds(extent.end - extent.start)
        )?;
        to_writer(&mut *out, &*span.name)?;
        out.write_all(br#","args":{"#)?;
        match (span.row, span.bytes) {
            (Row::Queue(queue, _), None) => write!(out, r#""queue":{queue}"#),
            (Row::Queue(queue, _), Some(bytes)) => {
                write!(out, r#""queue":{queue},"bytes":{bytes}"#)
            }
            (Row::Copies, bytes) => write!(out, r#""bytes":{}"#, bytes.unwrap_or(0)),
        }?;
        if let Some(id) = span.packet_id {
            write!(out, r#","packet":{id}"#)?;
        }
        if let (PacketKind::KernelDispatch(dispatch), None) = (packet.kind(), span.bytes) {
            let ([x, y, z], [width, height, depth]) = (dispatch.grid_size, dispatch.workgroup_size);
            write!(out, r#","grid":"{x}x{y}x{z}","workgroup":"{width}x{height}x{depth}""#)?;
        }
        if !packet.completion_signal().is_none() {
            write!(out, r#","completes":"{:?}""#, packet.completion_signal())?;
        }
        let waits = span.waits.iter().filter(|&&signal| signal != 0);
        let waits: Vec<String> = waits.map(|signal| format!("{signal:#x}")).collect();
        if !waits.is_empty() {
            write!(out, r#","waits_for":{}"#, json!(waits))?;
        }
        match ending {
            Ending::Completed => {}
            Ending::Failed(cause) => write!(out, r#","failed":{}"#, json!(cause.to_string()))?,
            Ending::Unfinished => out.write_all(br#","unfinished":true"#)?,
        }
        out.write_all(b"}}")
    }

    /// Draws an arrow for `signal`, between marks in the last nanosecond of the two spans.
    ///
    /// Perfetto points an arrow away from whichever of its slices began first, and without the marks
    /// that is usually the barrier.
    pub fn arrow(&mut self, signal: u64, from: &Extent, to: &Extent) -> io::Result<()> {
        self.arrows += 1;
        let is_marked = self.marked.insert((from.process, signal), from.end) == Some(from.end);
        let ends = [('s', from, (!is_marked).then_some("completes")), ('f', to, Some("sees"))];
        for (phase, extent, mark) in ends {
            if let Some(verb) = mark {
                self.event('i', extent, extent.end - 1)?;
                write!(self.out, r#","s":"t","cat":"dependency","name":"{verb} {signal:#x}"}}"#)?;
            }
            self.event(phase, extent, extent.end - 1)?;
            let id = self.arrows;
            write!(self.out, r#","bp":"e","cat":"dependency","name":"dependency","id":{id}}}"#)?;
        }
        Ok(())
    }
}
