//! Any number of signals on a few of the driver's events.
//!
//! A device writes a signal and wakes nobody; it only fires the signal's *line*, one of 64. The
//! interrupt thread sleeps on the lines that are wanted and does the waking. A line is wanted
//! from when a signal on it gains a watcher until it fires and finds none. So waits that end
//! while they spin cost the interrupt thread nothing, and a run of waits that sleep need not rouse it.
//!
//! The interrupt thread must learn of a firing that came while it was not listening to the line, which is
//! what the driver's event ages do.

use crate::Signal;
use crate::atomic::{AtomicU64, Ordering::*};
use core::ops::Deref;

/// How many lines there are. Signal `n` is on line `n % INTERRUPT_LINES`.
pub const INTERRUPT_LINES: usize = 64;

/// Which signals may have watchers, and which lines the interrupt thread must sleep on.
#[derive(Debug)]
pub struct Interrupts<W> {
    /// One bit a signal, so that a bit's position in its word is the signal's line.
    watched: W,
    /// Both sides change this with `AcqRel`, and one comes first. If the watcher does, the interrupt
    /// thread sees its mark. If that thread does, the watcher sees what the device wrote.
    wanted: AtomicU64,
}

impl<W: Deref<Target = [AtomicU64]>> Interrupts<W> {
    /// For up to 64 signals for each of the zeroed `words`.
    pub const fn new(words: W) -> Self {
        Self { watched: words, wanted: AtomicU64::new(0) }
    }

    /// Records that signal `index` has just gained a watcher, which will test the value again.
    /// Returns whether the interrupt thread must be roused to add a line.
    #[must_use]
    pub fn watch(&self, index: usize) -> bool {
        let line = 1 << (index % INTERRUPT_LINES);
        self.watched.get(index / INTERRUPT_LINES).is_some_and(|word| {
            // Release: whoever clears the mark sees the watcher.
            word.fetch_or(line, Release);
            self.wanted.fetch_or(line, AcqRel) & line == 0
        })
    }

    /// The lines to sleep on, one bit each.
    pub fn wanted(&self) -> u64 {
        // Relaxed: being roused orders this after the watcher's change.
        self.wanted.load(Relaxed)
    }

    /// For the interrupt thread: wakes the watchers on the `fired` lines. `signal` finds a signal by
    /// its index, which is below `signals`.
    pub fn answer<'s>(
        &self,
        fired: u64,
        signals: usize,
        signal: impl Fn(usize) -> Option<&'s Signal>,
    ) {
        self.wanted.fetch_and(!fired, AcqRel);
        let mut busy: u64 = 0;
        let words = self.watched.iter().take(signals.div_ceil(INTERRUPT_LINES));
        for (row, word) in words.enumerate() {
            if word.load(Relaxed) & fired == 0 {
                continue;
            }
            // Acquire: pairs with `watch`.
            let mut marks = word.fetch_and(!fired, Acquire) & fired;
            while marks != 0 {
                let line = marks.trailing_zeros();
                marks &= marks - 1;
                if let Some(signal) = signal(row * INTERRUPT_LINES + line as usize)
                    .filter(|signal| signal.is_watched())
                {
                    // A handler stays without saying so again.
                    word.fetch_or(1 << line, Relaxed);
                    busy |= 1 << line;
                    signal.notify();
                }
            }
        }
        self.wanted.fetch_or(busy, AcqRel);
    }
}
