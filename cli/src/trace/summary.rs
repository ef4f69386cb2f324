//! The table of the kernels that took the most time.

use super::timeline::{Ending, Span};
use aqlite_core::abi::PacketKind;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

const ROWS: usize = 10;

#[derive(Default)]
pub struct Summary {
    pub packets: u64,
    /// Each kernel's dispatches, and their nanoseconds together.
    kernels: FxHashMap<Rc<str>, (u64, u64)>,
    unfinished: Vec<String>,
}

impl Summary {
    pub fn add(&mut self, span: &Span, ending: &Ending) {
        self.packets += 1;
        if let PacketKind::KernelDispatch(_) = span.packet.kind() {
            let (calls, total) = self.kernels.entry(span.name.clone()).or_default();
            (*calls, *total) = (*calls + 1, *total + (span.extent.end - span.extent.start));
        }
        if matches!(ending, Ending::Unfinished) && self.unfinished.len() < ROWS {
            self.unfinished.push(format!("{} (#{} of queue {})", span.name, span.id, span.queue));
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kernels: Vec<_> = self.kernels.iter().collect();
        kernels.sort_by_key(|&(name, &(_, total))| (Reverse(total), name));
        let all: u64 = self.kernels.values().map(|(_, total)| total).sum();
        if !kernels.is_empty() {
            writeln!(f, " share      total       mean      calls  kernel")?;
        }
        for &(name, &(calls, total)) in kernels.iter().take(ROWS) {
            let share = 100.0 * total as f64 / all as f64;
            let [total, mean] = [total, total / calls].map(Duration::from_nanos);
            writeln!(f, "{share:5.1}% {total:>10.1?} {mean:>10.1?} {calls:>10}  {name}")?;
        }
        self.unfinished
            .iter()
            .try_for_each(|packet| writeln!(f, "aqlite: unfinished at the end: {packet}"))
    }
}
