//! What the benchmarks share: measuring several things in turn, and reporting ratios.
//!
//! A virtual machine's speed drifts, so the sides of a comparison take turns, and a ratio is the
//! median of the ratios within each round.

use std::time::Instant;

/// One side of a comparison: its name, and a function that measures it once, in nanoseconds.
pub type Side<'a> = (&'a str, &'a mut dyn FnMut() -> f64);

/// Runs the rows that the command line selects, and prints their ratios at the end.
pub struct Report {
    filters: Vec<String>,
    ratios: Vec<(String, f64)>,
}

impl Report {
    /// Each argument selects the rows whose name contains it. With none, all rows run.
    pub fn from_arguments() -> Self {
        let filters = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
        Self { filters: filters.collect(), ratios: Vec::new() }
    }

    /// Whether the row is to run.
    pub fn wants(&self, row: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| row.contains(filter))
    }

    /// Measures `sides` in turn, `rounds` times after one to warm up, and prints their medians.
    pub fn measure(&self, row: &str, rounds: usize, sides: &mut [Side<'_>]) -> Vec<Vec<f64>> {
        let mut samples: Vec<Vec<f64>> = vec![Vec::new(); sides.len()];
        for round in 0..=rounds {
            for turn in 0..sides.len() {
                let side = (round + turn) % sides.len();
                let nanoseconds = (sides[side].1)();
                samples[side].extend((round > 0).then_some(nanoseconds));
            }
        }
        let figures = sides
            .iter()
            .zip(&samples)
            .map(|((name, _), samples)| format!("{name} {:.1} ns", median(samples.clone())));
        println!("{row}: {}", figures.collect::<Vec<String>>().join(", "));
        samples
    }

    /// Measures both sides, and records how many times faster `ours` is.
    pub fn compare(&mut self, row: &str, rounds: usize, ours: Side<'_>, peer: Side<'_>) {
        let samples = self.measure(row, rounds, &mut [(ours.0, ours.1), (peer.0, peer.1)]);
        let ratios = samples[1].iter().zip(&samples[0]).map(|(peer, ours)| peer / ours);
        self.ratios.push((row.to_owned(), median(ratios)));
    }

    /// Prints `ratio NAME VALUE` for each comparison. Above 1 means that aqlite is faster.
    pub fn finish(self) {
        for (row, ratio) in self.ratios {
            println!("ratio {row} {ratio:.2}");
        }
    }
}

/// Times `work`, which does `operations` things, and returns the nanoseconds for each.
pub fn nanoseconds_each(operations: u64, work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_nanos() as f64 / operations as f64
}

/// The middle value.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
