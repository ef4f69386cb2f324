//! The agents that run on the host's cores: the CPU agent, and simulated agents in front of it.

use super::topology::Backend;
use super::{Agent, AgentInfo, DeviceType, Name, PoolInfo, PoolKind, System, host};
use crate::Workgroup;
use aqlite_core::abi::{KernelDispatch, QueueFeatures};
use aqlite_core::host::Inline;
use aqlite_core::{Error, InterceptQueue, Result};
use core::ffi::c_void;

/// A simulated agent's closure.
pub(super) struct Executor(Inline<dyn Fn(&KernelDispatch) -> Result<()> + Send + Sync>);

const NATIVE_ISA: &str = core::cfg_select! {
    target_arch = "x86_64" => { "aqlite-native-x86_64" }
    target_arch = "aarch64" => { "aqlite-native-aarch64" }
    target_arch = "riscv64" => { "aqlite-native-riscv64" }
    _ => { "aqlite-native" }
};

impl System {
    /// `info`, with the queues that the CPU agent's workers offer.
    fn with_queues(&self, info: AgentInfo) -> AgentInfo {
        let config = self.runtime.config();
        AgentInfo {
            features: QueueFeatures::KERNEL_DISPATCH.bits(),
            compute_units: self.runtime.workers(),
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
            wavefront_size: 1,
            max_workgroup_size: u32::MAX,
            ..*host
        };
        let [fine, kernarg, coarse] = host::pools();
        _ = self.add_agent(
            &self.with_queues(info),
            &[fine, kernarg, coarse, self.group_pool()],
            Backend::Cpu,
        );
    }

    /// Adds an agent whose dispatches `execute` runs, whatever kernel they name. An error from it
    /// faults the queue. The system does the rest: queues, barriers, signals and memory.
    ///
    /// It is called on the CPU agent's threads. Calls overlap as dispatches may: between queues,
    /// and within one where a packet lacks the barrier bit.
    pub fn add_simulated_agent<F>(
        &self,
        name: Name,
        device_type: DeviceType,
        isa: Name,
        execute: F,
    ) -> Result<&Agent>
    where
        F: Fn(&KernelDispatch) -> Result<()> + Copy + Send + Sync + 'static,
    {
        unsafe extern "C" fn hook(workgroup: &mut Workgroup<'_>, executor: *mut c_void) {
            // SAFETY: the context is an executor, which lasts as long as the system.
            let execute = unsafe { &(*executor.cast::<Executor>()).0 };
            if let Err(cause) = execute(workgroup.packet()) {
                workgroup.fail(cause);
            }
        }

        if isa == Name::default() {
            return Err(Error::InvalidArgument);
        }
        let mut info = self.with_queues(AgentInfo {
            name,
            product: name,
            vendor: Name::truncated(if isa.as_bytes().starts_with(b"amdgcn") {
                b"AMD"
            } else {
                b"aqlite"
            }),
            isa,
            device_type,
            node: self.agents().count() as u32,
            wavefront_size: isa.default_wavefront_size(),
            max_workgroup_size: 1024,
            cache_line_size: 64,
            ..AgentInfo::default()
        });
        (info.host_link.atomics, info.host_link.coherent) = (true, true);
        // Clients divide by these.
        let gpu = &mut info.gpu;
        (
            gpu.dies,
            gpu.shader_engines,
            gpu.arrays_per_engine,
            gpu.simds_per_unit,
            gpu.waves_per_unit,
        ) = (1, 1, 1, 4, 32);

        let executor =
            self.lists.executors.push(self.platform(), |_| Executor(aqlite_core::inline!(execute)));
        let executor = core::ptr::from_ref(executor.ok_or(Error::TooManyAgents)?);
        let hook = self.runtime.register_kernel(hook, executor.cast_mut().cast())?;
        let [fine, _, coarse] = host::pools();
        self.add_agent(&info, &[coarse, fine, self.group_pool()], Backend::Simulated(hook))
            .inspect_err(|_| _ = self.runtime.unregister_kernel(hook))
    }
}
