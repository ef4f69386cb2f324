//! Any number of signals on a few of the driver's events.
//!
//! A device writes a signal and wakes nobody; it only fires the signal's *line*, one of 64. One
//! thread, the listener, sleeps on the lines that are wanted and does the waking. A line is wanted
//! from when a signal on it gains a watcher until it fires and finds none. So waits that end
//! while they spin cost the listener nothing, and a run of waits that sleep need not rouse it.
//!
//! The listener must learn of a firing that came while it was not listening to the line, which is
//! what the driver's event ages do.

use crate::Signal;
use crate::atomic::{AtomicU64, Ordering::*};

/// Which signals may have watchers, and which lines the listener must sleep on.
#[derive(Debug)]
pub struct Interrupts<'a> {
    /// One bit a signal, so that a bit's position in its word is the signal's line.
    watched: &'a [AtomicU64],
    /// Both sides change this with `AcqRel`, and one comes first. If the watcher does, the
    /// listener sees its mark. If the listener does, the watcher sees what the device wrote.
    wanted: AtomicU64,
}

impl<'a> Interrupts<'a> {
    /// How many lines there are. Signal `n` is on line `n % LINES`.
    pub const LINES: usize = 64;

    /// For up to 64 signals for each of the zeroed `words`.
    pub const fn new(words: &'a [AtomicU64]) -> Self {
        Self { watched: words, wanted: AtomicU64::new(0) }
    }

    /// Records that signal `index` has just gained a watcher, which will test the value again.
    /// Returns whether the listener must be roused to add a line.
    #[must_use]
    pub fn watch(&self, index: usize) -> bool {
        let line = 1 << (index % Self::LINES);
        self.watched.get(index / Self::LINES).is_some_and(|word| {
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

    /// For the listener: wakes the watchers on the `fired` lines. `signal` finds a signal by
    /// its index, which is below `signals`.
    pub fn answer<'s>(
        &self,
        fired: u64,
        signals: usize,
        signal: impl Fn(usize) -> Option<&'s Signal>,
    ) {
        self.wanted.fetch_and(!fired, AcqRel);
        let mut busy: u64 = 0;
        let words = self.watched.iter().take(signals.div_ceil(Self::LINES));
        for (row, word) in words.enumerate() {
            if word.load(Relaxed) & fired == 0 {
                continue;
            }
            // Acquire: pairs with `watch`.
            let mut marks = word.fetch_and(!fired, Acquire) & fired;
            while marks != 0 {
                let line = marks.trailing_zeros();
                marks &= marks - 1;
                if let Some(signal) =
                    signal(row * Self::LINES + line as usize).filter(|signal| signal.is_watched())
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
