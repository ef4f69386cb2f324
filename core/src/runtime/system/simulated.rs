//! The agents that run on the host's cores: the CPU agent, and simulated agents in front of it.

use super::{Agent, AgentInfo, DeviceType, GpuShape, Link, Name, PoolInfo, PoolKind, System};
use crate::abi::{AmdQueue, KernelDispatch, KernelObject, QueueFeatures};
use crate::runtime::agent::AgentOps;
use crate::runtime::cpu::{Hook, Progress, Registration, Running, Tag};
use crate::runtime::memory::{AllocationFlags, Allocations, Buffer, Memory, Record};
use crate::runtime::part::{Part, Shared, SharedAs};
use crate::runtime::queue::Queues;
use crate::runtime::topology::{Kind, host};
use crate::runtime::{Queue, QueueOptions, Workgroup};
use crate::sync::without_unwinding;
use crate::{Error, InterceptQueue, Result};
use core::ffi::c_void;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr;

/// Runs a simulated agent's dispatches, whatever kernels they name. The system does the rest:
/// queues, barriers, signals and memory.
///
/// It is called on the CPU agent's threads. Calls overlap as dispatches may: between queues, and
/// within one where a packet lacks the barrier bit. A panic aborts the process.
pub trait Simulator: Send + Sync + 'static {
    /// Runs a part of a dispatch for a bounded time. The dispatch is complete after a round in which
    /// every part was [`Progress::Done`].
    ///
    /// # Errors
    /// An error faults the queue, with that cause.
    fn run(&self, turn: &Turn<'_>) -> Result<Progress>;

    /// How many calls of `run` make a round. They may overlap. It is capped to the number of workers.
    fn parts(&self, _packet: &KernelDispatch) -> u32 {
        1
    }

    /// Comes once for each dispatch that `parts` was asked about, after its last `run`, however it ends.
    fn end(&self, _queue_id: u64, _packet_id: u64) {}

    /// This memory is about to be freed, and must be out of use on return.
    fn unmap(&self, _range: Range<usize>) {}
}

impl<F: Fn(&KernelDispatch) -> Result<()> + Send + Sync + 'static> Simulator for F {
    fn run(&self, turn: &Turn<'_>) -> Result<Progress> {
        self(turn.packet()).map(|()| Progress::Done)
    }
}

/// One call of [`Simulator::run`].
pub struct Turn<'a> {
    running: &'a Running<'a>,
    system: &'a System,
}

impl Turn<'_> {
    /// The dispatch.
    pub fn packet(&self) -> &KernelDispatch {
        self.running.packet
    }

    /// The packet's id in its queue.
    pub fn packet_id(&self) -> u64 {
        self.running.packet_id
    }

    /// The queue's id.
    pub fn queue_id(&self) -> u64 {
        self.running.job.queue().id()
    }

    /// The address of the queue's `amd_queue_t`.
    pub fn queue(&self) -> *const AmdQueue {
        self.running.job.queue().abi()
    }

    /// The compute unit that the call is on. Two calls share one only if either has waited on a signal.
    pub fn worker(&self) -> u32 {
        self.running.unit()
    }

    /// The system.
    pub fn system(&self) -> &System {
        self.system
    }

    /// The simulated agent.
    pub fn agent(&self) -> Option<&Agent> {
        let hook = self.running.job.kernel;
        self.system.agents().find(|it| matches!(it.kind, Kind::Simulated(its, _) if its == hook))
    }

    /// Where the simulator shows its program counter to PC sampling and to `aqlite dump`.
    #[cfg(feature = "sampling")]
    pub fn position(&self) -> Option<&crate::runtime::cpu::Position> {
        self.running.simulated_position()
    }
}

type AsMemory<S> = fn(&S) -> &dyn Memory;

/// A simulator, with a view of its system.
struct Hosted<S> {
    simulator: S,
    /// Shows the simulator as the source of its agent's pools, if it is that.
    as_memory: Option<AsMemory<S>>,
    system: ManuallyDrop<System>,
    /// The kernel that the CPU agent calls for each of the agent's dispatches.
    hook: spin::Once<KernelObject>,
    max_workgroup_size: u32,
}

impl<S: Simulator> Hook for Part<Hosted<S>> {
    fn parts(&self, packet: &KernelDispatch) -> u32 {
        without_unwinding(|| self.simulator.parts(packet))
    }

    fn end(&self, queue_id: u64, packet_id: u64) {
        without_unwinding(|| self.simulator.end(queue_id, packet_id));
    }
}

impl<S: Simulator> AgentOps for Part<Hosted<S>> {
    fn create_queue(&self, table: &Part<Queues>, options: &QueueOptions) -> Result<Queue> {
        let (dispatch_hook, max_workgroup_size) =
            (self.hook.get().copied(), self.max_workgroup_size.into());
        let options = QueueOptions { dispatch_hook, max_workgroup_size, ..*options };
        self.system.runtime.parts.cpu.create_queue(table, &options)
    }

    fn unmap(&self, range: Range<usize>) {
        without_unwinding(|| self.simulator.unmap(range));
    }

    fn allocate(
        &self,
        table: &Allocations,
        record: Record,
        size: usize,
        _flags: AllocationFlags,
    ) -> Result<usize> {
        let release = |buffer: &Buffer, _: &dyn Memory| {
            let hosted = ptr::with_exposed_provenance_mut(buffer.handle as usize);
            // SAFETY: the handle is the counted reference that was made for this buffer.
            let hosted = unsafe { Shared::<Hosted<S>>::from_raw(hosted) };
            if let Some(as_memory) = hosted.as_memory {
                // SAFETY: this memory gave the buffer, and `release` requires that it is unused.
                unsafe { buffer.unmap(as_memory(&hosted.simulator)) };
            }
            true
        };
        let memory = self.as_memory.ok_or(Error::OutOfMemory)?(&self.simulator);
        table.allocate(size, record, None, &|len| {
            let buffer = Buffer::on_host(memory, record.class, len)?;
            let handle = self.share().into_raw().expose_provenance() as u64;
            Ok(Buffer { handle, release, ..buffer })
        })
    }
}

unsafe extern "C" fn run_part<S: Simulator>(workgroup: &mut Workgroup<'_>, hosted: *mut c_void) {
    // SAFETY: the registration holds this context, and the dispatch holds the registration.
    let Hosted { simulator, system, .. } = unsafe { &**hosted.cast::<Part<Hosted<S>>>() };
    let outcome = Running::with_current(|running| {
        let turn = Turn { running, system };
        let outcome = simulator.run(&turn);
        #[cfg(feature = "sampling")]
        turn.position().inspect(|it| it.pc.store(0, core::sync::atomic::Ordering::Relaxed));
        outcome
    });
    match outcome {
        Some(Ok(Progress::Again)) => workgroup.again(),
        Some(Err(cause)) => workgroup.fail(cause),
        _ => {}
    }
}

const NATIVE_ISA: &str = core::cfg_select! {
    target_arch = "x86_64" => { "aqlite-native-x86_64" }
    target_arch = "aarch64" => { "aqlite-native-aarch64" }
    target_arch = "riscv64" => { "aqlite-native-riscv64" }
    target_arch = "x86" => { "aqlite-native-x86" }
    target_arch = "arm" => { "aqlite-native-arm" }
    target_arch = "riscv32" => { "aqlite-native-riscv32" }
    _ => { "aqlite-native" }
};

impl System {
    /// `info`, with the limits of the runtime's own queues.
    pub(super) fn with_queues(&self, info: AgentInfo) -> AgentInfo {
        let config = self.runtime.config();
        AgentInfo {
            features: QueueFeatures::KERNEL_DISPATCH.bits(),
            max_queues: config.queues,
            min_queue_size: InterceptQueue::MIN_SIZE,
            max_queue_size: config.max_queue_size,
            timestamp_hz: 1_000_000_000,
            ..info
        }
    }

    fn group_pool(&self) -> PoolInfo {
        PoolInfo::new(PoolKind::Group, self.runtime.config().group_bytes as usize, false)
    }

    pub(super) fn add_cpu_agent(&self, host: &AgentInfo) {
        let info = AgentInfo {
            name: Name::truncated(b"aqlite-cpu"),
            isa: Name::truncated(NATIVE_ISA.as_bytes()),
            compute_units: self.runtime.workers(),
            wavefront_size: 1,
            max_workgroup_size: u32::MAX,
            ..*host
        };
        let [fine, kernarg, coarse] = host::pools();
        // SAFETY: an agent is used only through a borrow of its system, and its drop ignores the link.
        let kind = Kind::Cpu(unsafe { self.runtime.parts.cpu.link() });
        let pools = [fine, kernarg, coarse, self.group_pool()];
        _ = self.topology().add(&self.with_queues(info), &pools, kind);
    }

    /// Adds an agent with a usual description, whose dispatches `execute` runs whole. See [`Simulator`].
    ///
    /// # Errors
    /// As for [`System::add_simulator`].
    pub fn add_simulated_agent<F>(
        &self,
        name: Name,
        device_type: DeviceType,
        isa: Name,
        execute: F,
    ) -> Result<&Agent>
    where
        F: Fn(&KernelDispatch) -> Result<()> + Send + Sync + 'static,
    {
        let is_amd = isa.as_bytes().starts_with(b"amdgcn");
        let info = AgentInfo {
            name,
            product: name,
            vendor: Name::truncated(if is_amd { b"AMD" } else { b"aqlite" }),
            isa,
            device_type,
            compute_units: self.runtime.workers(),
            wavefront_size: isa.default_wavefront_size(),
            max_workgroup_size: 1024,
            cache_line_size: 64,
            host_link: Link { atomics: true, coherent: true, ..Link::default() },
            // Clients divide by these.
            gpu: GpuShape {
                dies: 1,
                shader_engines: 1,
                arrays_per_engine: 1,
                simds_per_unit: 4,
                waves_per_unit: 32,
                ..GpuShape::default()
            },
            ..AgentInfo::default()
        };
        self.add_simulator(&info, execute)
    }

    /// Adds an agent that is as `info` says, apart from its node, its features and the limits of its
    /// queues. The simulator is dropped with the runtime.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it has no instruction set; [`Error::TooManyAgents`];
    /// [`Error::TooManyKernels`], since it counts as one.
    pub fn add_simulator<S: Simulator>(&self, info: &AgentInfo, simulator: S) -> Result<&Agent> {
        self.host_simulator(info, simulator, None)
    }

    /// The same for an agent whose pools are `bytes` of the simulator's own memory, which GPUs
    /// cannot reach. The simulator lives until the last allocation from it has been freed.
    ///
    /// # Errors
    /// As for [`System::add_simulator`].
    pub fn add_simulator_with_memory<S: Simulator + Memory>(
        &self,
        info: &AgentInfo,
        simulator: S,
        bytes: usize,
    ) -> Result<&Agent> {
        self.host_simulator(info, simulator, Some((|simulator| simulator, bytes)))
    }

    fn host_simulator<S: Simulator>(
        &self,
        info: &AgentInfo,
        simulator: S,
        memory: Option<(AsMemory<S>, usize)>,
    ) -> Result<&Agent> {
        if info.isa == Name::default() {
            return Err(Error::InvalidArgument);
        }
        let info = self.with_queues(AgentInfo { node: self.agents().count() as u32, ..*info });
        // SAFETY: a system that has found its agents only points into its runtime's memory, which
        // outlasts the calls of the simulator. The copy is never dropped.
        let system = ManuallyDrop::new(unsafe { ptr::read(self) });
        let hosted = Hosted {
            simulator,
            as_memory: memory.map(|(view, _)| view),
            system,
            hook: spin::Once::new(),
            max_workgroup_size: info.max_workgroup_size,
        };
        let hosted = &*Shared::new(self.runtime.config().memory, hosted)?;
        let context = ptr::from_ref(hosted).cast_mut().cast();
        let mut kernel = Registration::new(b"", run_part::<S>, context);
        kernel.hook = Some(SharedAs::new(hosted, |hosted| hosted));
        let cpu = &self.runtime.parts.cpu;
        let hook = cpu.register(Tag::Kernel, b"", kernel)?;
        hosted.hook.call_once(|| hook);
        let [fine, _, coarse] = host::pools().map(|pool| match memory {
            Some((_, size)) => PoolInfo { size, is_owners: true, ..pool },
            None => pool,
        });
        let kind = Kind::Simulated(hook, SharedAs::new(hosted, |hosted| hosted));
        let added = self.topology().add(&info, &[coarse, fine, self.group_pool()], kind);
        added.inspect_err(|_| _ = cpu.unregister(hook))
    }
}
