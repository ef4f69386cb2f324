//! The commands of a stream that failed, and whether the program has been told.
//!
//! Only failures are listed, so a command that succeeded does so for ever. The list outlives the
//! commands' entries. When it is full, it forgets those of its older half that nothing has asked
//! about since it was last full.

use super::deque::Deque;
use crate::Error;
use core::mem::{MaybeUninit, replace, take};

pub(super) struct Failure {
    sequence: u64,
    cause: Error,
    is_reported: bool,
    is_in_use: bool,
}

pub(super) struct Failures<'a> {
    /// By sequence.
    list: Deque<'a, Failure>,
    /// How many in the list are not reported.
    unreported: usize,
    /// The first failure that was forgotten before it was reported.
    forgotten: Option<Error>,
}

impl<'a> Failures<'a> {
    pub fn new(slots: &'a mut [MaybeUninit<Failure>]) -> Self {
        Self { list: Deque::new(slots), unreported: 0, forgotten: None }
    }

    /// Adds a failure that is later than all in the list.
    pub fn push(&mut self, sequence: u64, cause: Error, is_reported: bool) {
        while self.list.is_full() {
            self.forget_old();
        }
        self.list.push_back(Failure { sequence, cause, is_reported, is_in_use: false });
        self.unreported += usize::from(!is_reported);
    }

    fn forget_old(&mut self) {
        let len = self.list.len();
        for index in 0..len {
            let Some(mut failure) = self.list.pop_front() else { return };
            if take(&mut failure.is_in_use) || index >= len / 2 {
                self.list.push_back(failure);
            } else if !failure.is_reported {
                self.forgotten.get_or_insert(failure.cause);
                self.unreported -= 1;
            }
        }
    }

    /// Why a completed command failed, if it did. With `report`, the caller tells the program.
    #[inline]
    pub fn cause(&mut self, sequence: u64, report: bool) -> Option<Error> {
        let index = self.list.partition_point(|failure| failure.sequence < sequence);
        let failure = self.list.get(index).filter(|failure| failure.sequence == sequence)?;
        failure.is_in_use = true;
        self.unreported -= usize::from(report && !replace(&mut failure.is_reported, true));
        Some(failure.cause)
    }

    /// Why a completed command failed, unless the program has been told. The caller tells it.
    pub fn report(&mut self, sequence: u64) -> Option<Error> {
        let unreported = self.unreported;
        self.cause(sequence, true).filter(|_| self.unreported < unreported)
    }

    /// The first unreported failure up to `last`. The others with its cause, such as the commands
    /// that were skipped for it, count as reported too.
    #[inline]
    pub fn report_first(&mut self, last: u64) -> Option<Error> {
        let mut first: Option<Error> = self.forgotten.take();
        for index in 0..if self.unreported > 0 { self.list.len() } else { 0 } {
            if let Some(failure) = self.list.get(index)
                && !failure.is_reported
                && failure.sequence <= last
                && *first.get_or_insert(failure.cause) == failure.cause
            {
                failure.is_reported = true;
                self.unreported -= 1;
            }
        }
        first
    }
}
