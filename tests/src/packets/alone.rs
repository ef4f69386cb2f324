//! What becomes of one packet, on a ring of its own.

use aqlite_core::abi::{AgentDispatch, Packet, SignalHandle};
use aqlite_core::{
    Agent, Dispatch, Error, Launch, NoDoorbell, Processor, Producer, Result, RingStorage, Rules,
    Signal, SignalAccess, Step,
};
use std::cell::Cell;
use std::ops::Range;

pub const RULES: Rules = Rules::new(u32::MAX / 2);

/// Nearly every handle names a signal, whose value and failure follow from its bits.
pub struct AnySignals<'a> {
    ended: Cell<usize>,
    /// The one that is completed in earnest.
    real: Option<&'a Signal>,
}

impl<'a> AnySignals<'a> {
    pub fn around(real: Option<&'a Signal>) -> Self {
        Self { ended: Cell::new(0), real }
    }

    /// How many signals have completed or failed since the last call.
    pub fn take_ended(&self) -> usize {
        self.ended.take()
    }
}

impl SignalAccess for AnySignals<'_> {
    fn exists(&self, handle: SignalHandle) -> bool {
        handle.0 as u8 != 0xFF
    }

    fn value(&self, handle: SignalHandle) -> Option<i64> {
        self.exists(handle).then_some(handle.0 as i64 & 2)
    }

    fn has_failed(&self, handle: SignalHandle) -> bool {
        handle.0 & 1 != 0
    }

    fn complete(&self, handle: SignalHandle, _: Option<Range<u64>>) {
        assert!(self.exists(handle));
        if let Some(real) = self.real.filter(|real| real.handle() == handle) {
            real.complete(None);
        }
        self.ended.set(self.ended.get() + 1);
    }

    fn fail(&self, handle: SignalHandle, _: Error) {
        self.ended.set(self.ended.get() + usize::from(!handle.is_none()));
    }
}

pub struct BoundsChecker;

impl Agent for BoundsChecker {
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
        let (count, grid) = (dispatch.group_count(), dispatch.packet().grid());
        for first in [0, count / 2, count - 1] {
            for group in dispatch.workgroups_in(first..first.saturating_add(3)) {
                for axis in 0..3 {
                    let end = group.start[axis] + group.size[axis];
                    let is_last = group.id[axis] + 1 == dispatch.groups()[axis];
                    assert!(group.size[axis] > 0 && (end == grid.size[axis].max(1)) == is_last);
                }
            }
        }
        Ok(Launch::Finished)
    }

    fn call(&mut self, _: &AgentDispatch) -> Result<()> {
        Ok(())
    }
}

/// Prints and processes `packet`, and returns the first step that it takes.
pub fn verdict(packet: Packet) -> Step {
    assert!(!format!("{packet:?}").is_empty());
    let storage = RingStorage::<1>::new();
    let consumer = storage.claim().unwrap();
    let ring = consumer.ring();
    // SAFETY: neither the agent nor the signals follow an address.
    unsafe { Producer::new(ring, NoDoorbell).try_submit(&[packet]) }.unwrap();
    let (mut processor, signals) = (Processor::new(consumer, RULES), AnySignals::around(None));
    let steps = [(); 2].map(|()| processor.poll(&signals, &mut BoundsChecker));
    match steps {
        [Step::Blocked, Step::Blocked] => {
            assert_eq!((ring.read_index(), signals.ended.get()), (0, 0))
        }
        [Step::Completed, Step::Idle] | [Step::Faulted(_), Step::Discarded] => {
            let named = usize::from(!packet.completion_signal().is_none());
            assert_eq!((ring.read_index(), signals.ended.get()), (1, named));
        }
        _ => panic!("{packet:?} took the steps {steps:?}"),
    }
    steps[0]
}
