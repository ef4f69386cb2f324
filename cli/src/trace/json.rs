//! Chrome's trace-event format, written as it comes, one event a line.

use super::timeline::{Ending, Extent, Span};
use aqlite_core::abi::PacketKind;
use serde_json::{Value, json, to_writer};
use std::fmt::{self, Display};
use std::io::{self, Write};

/// Rows are threads to a viewer, which takes a thread with a process's id for that process's own.
/// No process has an id this high.
const FIRST_THREAD: u32 = 1 << 23;

pub struct Json<W> {
    out: W,
    title: String,
    /// When the first runtime started.
    origin: Option<u64>,
    arrows: u64,
    separator: &'static str,
}

fn microseconds(nanoseconds: u64) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", nanoseconds / 1000, nanoseconds % 1000))
}

impl<W: Write> Json<W> {
    pub fn begin(mut out: W, title: String) -> io::Result<Self> {
        out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
        Ok(Self { out, title, origin: None, arrows: 0, separator: "\n" })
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

    /// Names the row that is number `place`, from 0, of a queue's track.
    pub fn row(&mut self, process: u64, row: u32, queue: u32, place: usize) -> io::Result<()> {
        let name = match place {
            0 => format!("queue {queue}"),
            _ => format!("queue {queue}, overlap {place}"),
        };
        let order = (u64::from(queue) * 128 + place as u64) as i32;
        self.metadata("thread_name", process, FIRST_THREAD + row, json!({ "name": name }))?;
        self.metadata(
            "thread_sort_index",
            process,
            FIRST_THREAD + row,
            json!({ "sort_index": order }),
        )
    }

    /// Opens an event's object.
    fn event(&mut self, phase: char, extent: &Extent, time: u64) -> io::Result<()> {
        self.next_line()?;
        let (process, thread) = (extent.process, FIRST_THREAD + extent.row);
        let time = microseconds(time.saturating_sub(self.origin.unwrap_or(0)));
        write!(self.out, r#"{{"ph":"{phase}","pid":{process},"tid":{thread},"ts":{time}"#)
    }

    pub fn span(&mut self, span: &Span, ending: &Ending) -> io::Result<()> {
        let Span { extent, packet, queue, id, .. } = span;
        self.event('X', extent, extent.start)?;
        let out = &mut self.out;
        let category = match packet.kind() {
            PacketKind::KernelDispatch(_) => "kernel",
            PacketKind::BarrierAnd(_) | PacketKind::BarrierOr(_) | PacketKind::BarrierValue(_) => {
                "barrier"
            }
            _ => "other",
        };
        write!(
            out,
            r#","dur":{},"cat":"{category}","name":"#,
            microseconds(extent.end - extent.start)
        )?;
        to_writer(&mut *out, &*span.name)?;
        write!(out, r#","args":{{"queue":{queue},"packet":{id}"#)?;
        if let PacketKind::KernelDispatch(dispatch) = packet.kind() {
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

    /// An arrow's ends attach to the spans that enclose them, so each is just inside its span's end.
    pub fn arrow(&mut self, from: &Extent, to: &Extent) -> io::Result<()> {
        self.arrows += 1;
        for (phase, extent) in [('s', from), ('f', to)] {
            self.event(phase, extent, extent.end.saturating_sub(2).max(extent.start))?;
            write!(
                self.out,
                r#","bp":"e","cat":"dependency","name":"dependency","id":{}}}"#,
                self.arrows
            )?;
        }
        Ok(())
    }
}
