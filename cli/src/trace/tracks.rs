//! Gives spans that overlap separate tracks, since a viewer may drop those that overlap on one.

use crate::names::Names;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

/// A group of tracks. Rows are shown in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Row {
    Queue(u32, Side),
    /// The copies and fills that go through no queue.
    Copies,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// The queue's packets.
    Agent,
    /// The host functions and callbacks of the stream over the queue.
    Host,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(queue, _) => write!(f, "queue {queue}"),
            Self::Copies => f.write_str("copies"),
        }
    }
}

struct Track {
    number: u32,
    /// The end of its last span.
    end: u64,
}

#[derive(Default)]
pub struct Tracks {
    /// By runtime and row.
    rows: BTreeMap<(u16, Row), Vec<Track>>,
    count: u32,
}

impl Tracks {
    /// Returns the number of the row's first track on which every span so far ends before `times`.
    pub fn place(&mut self, runtime: u16, row: Row, times: Range<u64>) -> u32 {
        let tracks = self.rows.entry((runtime, row)).or_default();
        if let Some(track) = tracks.iter_mut().find(|track| track.end <= times.start) {
            track.end = times.end;
            return track.number;
        }
        tracks.push(Track { number: self.count, end: times.end });
        self.count += 1;
        self.count - 1
    }

    /// Each track's runtime, number and name, in the order in which they are shown.
    pub fn named(&self, names: &Names) -> impl Iterator<Item = (u16, u32, String)> {
        self.rows.iter().flat_map(move |(&(runtime, row), tracks)| {
            let name = match row {
                Row::Queue(queue, Side::Agent) => names.queue(runtime, queue),
                Row::Queue(queue, Side::Host) => format!("{}, host", names.queue(runtime, queue)),
                Row::Copies => row.to_string(),
            };
            tracks.iter().enumerate().map(move |(index, track)| match index {
                0 => (runtime, track.number, name.clone()),
                _ => (runtime, track.number, format!("{name}, overlap {index}")),
            })
        })
    }
}
