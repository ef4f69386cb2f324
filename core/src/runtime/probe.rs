//! The formats that the runtime shares with the `aqlite` command. They are no stable interface:
//! both sides must be of one version.

pub use super::signal::Waiter;
pub use super::trace::{
    ANCHOR_MAGIC, Anchor, CHANNEL_VARIABLE, Channel, Directory, FORMAT, Greeting, Kind, Mode,
    Record, Row, StreamRow, closure_name, ticks,
};
#[cfg(feature = "link")]
pub use crate::link::inspect::LinkState;
#[cfg(feature = "stream")]
pub use crate::stream::inspect::StateLayout;

use super::cpu::{Cpu, Position, Registration, Running, Sink, Subject, Tag, WorkerSamples};
use super::os::Stack;
use super::trace::Recorder;
use crate::Signal;
use crate::abi::{KernelDispatch, KernelObject, Sample};
use crate::host::CacheLine;
use core::mem::offset_of;

/// Sizes of, and offsets in, what a [`Directory`] leads to.
pub struct Layouts;

#[allow(missing_docs, reason = "each is named for its type and field")]
impl Layouts {
    pub const SIGNAL: usize = size_of::<Signal>();
    pub const SIGNAL_FAILURE: usize = Signal::FAILURE_OFFSET;
    pub const SIGNAL_WATCHERS: usize = Signal::WATCHERS_OFFSET;
    /// The bits of that word that stand for a sleeper whom no write has answered.
    pub const SLEEPERS: u32 = Signal::SLEEPERS;
    pub const KERNEL: usize = size_of::<Registration>();
    pub const KERNEL_NAME: usize = offset_of!(Registration, name);
    pub const WORKER: usize = size_of::<CacheLine<WorkerSamples>>();
    pub const WORKER_RUNNING: usize = offset_of!(WorkerSamples, target.running);
    pub const WORKER_SIMULATED_PC: usize =
        offset_of!(WorkerSamples, simulated) + offset_of!(Position, pc);
    pub const RUNNING_PACKET: usize = offset_of!(Running, packet);
    pub const RUNNING_PACKET_ID: usize = offset_of!(Running, packet_id);
    pub const RUNNING_CORRELATION: usize = offset_of!(Running, correlation);
}

/// A registered kernel's place in [`Directory::kernels`].
pub fn registered_kernel(kernel: KernelObject) -> Option<u64> {
    (Tag::Kernel.is_on(kernel) || Tag::Builtin.is_on(kernel)).then_some(u64::from(kernel.0 as u32))
}

/// Shows the command a runtime that has just been made, and starts sampling if that is wanted.
pub(super) fn start(cpu: &Cpu, kernel_capacity: u32) {
    let (signals, workers) = (cpu.signals.memory(), &cpu.sampler.workers);
    cpu.probe.listing.publish(
        cpu.signals.services.poll_mode,
        [signals.start, signals.len() / size_of::<Signal>()],
        [cpu.kernels.slab().addresses().start, kernel_capacity as usize],
        [workers.as_ptr().addr(), workers.len()],
    );
    if let Some(recorder @ Recorder { mode: Mode::Profile(interval), .. }) = &cpu.probe.recorder {
        // SAFETY: the claim makes this the owner for good, and the recorder outlasts the workers.
        let start = |()| unsafe { cpu.sampler.start((*interval).into(), Subject::Both, recorder) };
        if cpu.sampler.claim().and_then(start).is_err() {
            recorder.count_unsampled();
        }
    }
}

impl Sink for Recorder {
    fn take(&self, sample: &Sample, dispatch: &KernelDispatch, stack: Option<Stack<'_>>) {
        self.send_sample(sample, dispatch, stack);
    }
}

impl super::Queue {
    /// Gives the queue the name that `aqlite trace` and `aqlite dump` show, in place of any earlier
    /// one. The name is copied. A trace keeps 4,096 bytes of it, and a dump 64.
    pub fn set_name(&self, name: impl AsRef<[u8]>) {
        self.entry.table.probe.name_queue(self.entry.index, self.core(), name.as_ref());
    }
}

#[cfg(feature = "stream")]
impl super::stream::Stream {
    /// Names the stream and its queue: see [`Queue::set_name`](super::Queue::set_name).
    pub fn set_name(&self, name: impl AsRef<[u8]>) {
        self.queue().set_name(name);
    }
}
