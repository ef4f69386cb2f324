//! The work. Every side calls the same function for each part of each step.

use crossbeam_utils::CachePadded;
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// About a microsecond of [`churn`].
const MICROSECOND: u64 = 500;
const TILE: usize = 2048;
const TILES_FOR_EACH_CORE: usize = 16;
/// Cells before and after the stencil's field, which keep its tiles on whole cache lines.
const MARGIN: usize = 16;

/// A chain of multiplications that cannot be shortened or vectorised.
pub fn churn(value: u64, rounds: u64) -> u64 {
    (0..rounds)
        .fold(value, |it, _| (it ^ it >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A microsecond for each core, starting from what its neighbour made in the step before.
    ForkJoin,
    /// A three-point stencil whose data fits the cores' own caches.
    Stencil,
    /// Two microseconds that depend on nothing.
    Tasks,
    /// A grid whose first eighth takes 32 times as long as the rest.
    Uneven,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([f32; MARGIN]);

pub struct Job {
    pub kind: Kind,
    pub steps: usize,
    pub parts: usize,
    words: [Vec<CachePadded<AtomicU64>>; 2],
    fields: [Box<[UnsafeCell<Line>]>; 2],
}

// SAFETY: the parts of a step write tiles of their own in one field, and only read the other.
unsafe impl Sync for Job {}

impl Job {
    pub fn new(kind: Kind, cores: usize) -> Self {
        let (steps, parts) = match kind {
            Kind::ForkJoin => (10_000, cores),
            Kind::Stencil => (2_000, cores * TILES_FOR_EACH_CORE),
            Kind::Tasks => (30_000, 1),
            Kind::Uneven => (20, cores * 256),
        };
        let words = if kind == Kind::Tasks { steps } else { parts };
        let lines = if kind == Kind::Stencil { parts * TILE / MARGIN + 2 } else { 0 };
        let line = |line: usize| Line(std::array::from_fn(|it| ((line * MARGIN + it) % 97) as f32));
        Self {
            kind,
            steps,
            parts,
            words: [(); 2]
                .map(|()| (0..words as u64).map(|it| AtomicU64::new(it).into()).collect()),
            fields: [(); 2].map(|()| (0..lines).map(|it| line(it).into()).collect()),
        }
    }

    /// # Safety
    /// Unless the job is of tasks, every part of the step before has returned.
    #[inline(never)]
    pub unsafe extern "C" fn run(&self, step: usize, part: usize) {
        let (from, to) = (step % 2, 1 - step % 2);
        let chain = |rounds: u64| {
            let neighbour = self.words[from][(part + 1) % self.parts].load(Relaxed);
            self.words[to][part].store(churn(neighbour, rounds), Relaxed);
        };
        match self.kind {
            Kind::ForkJoin => chain(MICROSECOND),
            Kind::Uneven => chain(MICROSECOND * if part < self.parts / 8 { 32 } else { 1 }),
            Kind::Tasks => self.words[0][step].store(churn(step as u64, 2 * MICROSECOND), Relaxed),
            Kind::Stencil => {
                let [from, to] =
                    [from, to].map(|it| self.fields[it].as_ptr().cast::<f32>().cast_mut());
                // SAFETY: the tile and its margins are inside the fields, and this part's alone to write.
                let (from, to) = unsafe {
                    let start = MARGIN + part * TILE;
                    let from = std::slice::from_raw_parts(from.add(start - 1), TILE + 2);
                    (from, std::slice::from_raw_parts_mut(to.add(start), TILE))
                };
                for (place, cell) in to.iter_mut().enumerate() {
                    *cell = (from[place] + from[place + 1] + from[place + 2]) * 0.333;
                }
            }
        }
    }

    /// What the job has made.
    pub fn digest(self) -> u64 {
        let words = self.words.iter().flatten().map(|word| word.load(Relaxed));
        let cells = self.fields.into_iter().flatten().flat_map(|line| line.into_inner().0);
        words.chain(cells.map(|cell| cell.to_bits().into())).fold(0, |sum, it| churn(sum ^ it, 1))
    }
}
