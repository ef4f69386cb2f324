//! The KFD back end on the driver model. Each case has a process of its own, and fails if the
//! model refuses a call or sees what hardware would not survive.

mod c_api;
mod calls;
mod copies;
mod dependencies;
mod discovery;
mod executables;
mod failures;
mod faults;
mod memory;
mod queues;
mod sampling;
mod scratch;
mod selftest;
mod shared_queues;
mod streams;
mod system;

use aqlite_os_linux::abi::{Barrier, KernelDispatch, KernelObject, Packet};
use aqlite_os_linux::kfd::{Gpu, GpuBuffer, MemoryKind};
use aqlite_os_linux::{Condition, Config, Grid, Queue, Result, Runtime, Signal};
use aqlite_tests::observe::{PATIENCE, eventually};
use std::time::{Duration, Instant};

fn start() -> (Runtime, Gpu) {
    start_with(&Config::new())
}

fn start_with(config: &Config) -> (Runtime, Gpu) {
    let runtime = Runtime::with_config(config).unwrap();
    let gpu = runtime.gpus().next();
    let gpu = gpu.unwrap_or_else(|| panic!("{:?}", runtime.gpu_diagnoses().collect::<Vec<_>>()));
    (runtime, gpu)
}

fn submit(queue: &Queue, packet: impl Into<Packet>, done: &Signal) -> Result<u64> {
    let mut packet = packet.into();
    packet.set_completion_signal(done.handle());
    // SAFETY: the tests keep what their packets name, and the model checks each address.
    unsafe { queue.submit(&[packet]) }
}

/// Waits for completion. A wake-up that is lost fails the test, although the value is right by
/// the time that the wait runs out.
fn finish(done: &Signal) -> Result<()> {
    let started = Instant::now();
    let outcome = done.wait(Condition::Equal, 0, PATIENCE).map(drop);
    assert!(started.elapsed() < PATIENCE, "nothing woke the waiter");
    outcome
}

fn run(runtime: &Runtime, queue: &Queue, packet: impl Into<Packet>) -> Result<()> {
    let done = runtime.signal(1)?;
    submit(queue, packet, &done)?;
    finish(&done)
}

fn empty() -> Barrier {
    Barrier::and([])
}

/// A kernel that the model accepts.
struct Kernel {
    code: GpuBuffer,
    arguments: GpuBuffer,
}

impl Kernel {
    fn load(gpu: &Gpu) -> Result<Self> {
        let code = gpu.load_code(gpu.info().node.chip.vector_add().image())?;
        Ok(Self { code, arguments: gpu.allocate(MemoryKind::Kernarg, 24)? })
    }

    fn dispatch(&self) -> KernelDispatch {
        let mut dispatch =
            KernelDispatch::new(KernelObject(self.code.address()), Grid::new_1d(1 << 20, 64));
        dispatch.kernarg_address = self.arguments.address();
        dispatch
    }
}
