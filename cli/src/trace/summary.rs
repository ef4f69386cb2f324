//! The table of the kernels that took the most time.

use super::timeline::{Category, Ending, Span};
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
    pub fn add(&mut self, span: &Span, nanoseconds: u64, ending: &Ending) {
        self.packets += u64::from(span.packet_id.is_some());
        if span.category == Category::Kernel {
            let (calls, total) = self.kernels.entry(span.name.clone()).or_default();
            (*calls, *total) = (*calls + 1, *total + nanoseconds);
        }
        if matches!(ending, Ending::Unfinished) && self.unfinished.len() < ROWS {
            let id = span.packet_id.map(|id| format!("#{id} of ")).unwrap_or_default();
            self.unfinished.push(format!("{} ({id}{})", span.name, span.row));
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
