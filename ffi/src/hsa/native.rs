//! Native kernels and simulated agents.

use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::abi::{KernelDispatch, KernelObject};
use aqlite_core::runtime::system::{DeviceType, Event, Name};
use aqlite_core::runtime::{KernelFn, Workgroup};

/// One call of a native kernel. Later versions may add fields, so pass on the pointer, not a copy.
#[repr(C)]
pub struct aqlite_workgroup_t {
    /// The workgroup's id along each axis.
    pub id: [u32; 3],
    /// The grid position of its first work-item.
    pub start: [u32; 3],
    /// Its work-items along each axis: fewer than a full workgroup's at the grid's far edges.
    pub size: [u32; 3],
    /// The grid's workgroups along each axis.
    pub groups: [u32; 3],
    /// The packet's kernarg address.
    pub arguments: *mut c_void,
    /// This workgroup's own memory, page-aligned and not cleared.
    pub group_memory: *mut c_void,
    /// The dispatch.
    pub packet: *const hsa_kernel_dispatch_packet_t,
    /// Its id in the agent's queue.
    pub packet_id: u64,
    /// The bytes of group memory.
    pub group_bytes: u32,
    /// Set it to 1 to fault the queue with `HSA_STATUS_ERROR_EXCEPTION`.
    pub trap: u32,
}

const _: () = assert!(size_of::<aqlite_workgroup_t>() == size_of::<Workgroup>());

/// A kernel of the CPU agent. It is called once for each workgroup, on any of the agent's threads.
/// It may submit packets and wait for them. A wait ends early if its own queue stops.
pub type aqlite_kernel_t =
    Option<unsafe extern "C" fn(workgroup: *mut aqlite_workgroup_t, data: *mut c_void)>;

/// Gives the agent that runs native kernels.
#[export(locks)]
fn aqlite_cpu_agent(agent: Out<hsa_agent_t>) -> hsa_status_t {
    agent.set(system.cpu_agent().ok_or(HSA_STATUS_ERROR_INVALID_AGENT)?.into())
}

/// Makes a function known to the CPU agent, and gives the kernel object for its dispatches. Tools
/// show `name`, which may be null.
#[export(locks)]
fn aqlite_kernel_register(
    name: In<c_char>,
    kernel: aqlite_kernel_t,
    data: *mut c_void,
    kernel_object: Out<u64>,
) -> hsa_status_t {
    let runtime = system.runtime();
    kernel_object.check()?;
    // SAFETY: the two types differ only in how they spell the workgroup.
    let kernel =
        unsafe { core::mem::transmute::<unsafe extern "C" fn(_, _), KernelFn>(non_null(kernel)?) };
    let name = name.text().unwrap_or_default();
    kernel_object.set(runtime.register_named_kernel(name, kernel, data)?.0)
}

/// Withdraws a kernel, first waiting for its running dispatches. A later one faults its queue. From
/// inside that kernel, or one that another thread is withdrawing, it is refused and has no effect; so
/// it is from any kernel or callback, if the dispatches have not ended within a second.
#[export(waits)]
fn aqlite_kernel_unregister(kernel_object: u64) -> hsa_status_t {
    Ok(system.runtime().unregister_kernel(KernelObject(kernel_object))?)
}

/// Runs one whole dispatch of a simulated agent. Anything but success faults the queue, with that
/// status if a queue can have it and otherwise with `HSA_STATUS_ERROR_EXCEPTION`.
pub type aqlite_execute_t = fn(packet: &hsa_kernel_dispatch_packet_t) -> CStatus;

/// What a queue can fault with.
const FAULTS: [Error; 11] = [
    Error::InvalidPacket,
    Error::InvalidGrid,
    Error::InvalidWorkgroup,
    Error::GroupMemoryTooLarge,
    Error::InvalidKernel,
    Error::TooManyRegisters,
    Error::IllegalInstruction,
    Error::MemoryFault,
    Error::ApertureViolation,
    Error::OutOfMemory,
    Error::DeviceLost,
];

/// Adds an agent whose dispatches `execute` runs; the runtime does its queues, barriers, signals
/// and memory. Calls come on the CPU agent's threads, and overlap between queues or where a packet
/// lacks the barrier bit. The two names have at most 63 bytes each.
#[export(locks)]
fn aqlite_agent_create(
    name: In<c_char>,
    device_type: hsa_device_type_t,
    isa: In<c_char>,
    execute: Callback<aqlite_execute_t>,
    agent: Out<hsa_agent_t>,
) -> hsa_status_t {
    let execute = execute.get_by_reference()?;
    agent.check()?;
    let types = [DeviceType::Cpu, DeviceType::Gpu, DeviceType::Dsp, DeviceType::Aie];
    let device_type = *known(types.get(device_type as usize))?;
    let execute = move |packet: &KernelDispatch| {
        // SAFETY: both types have AQL's layout.
        let packet = unsafe { &*core::ptr::from_ref(packet).cast() };
        execute(packet).map_err(|code| code.fault_among(&FAULTS))
    };
    let (name, isa) = (Name::new(name.text()?)?, Name::new(isa.text()?)?);
    agent.set(system.add_simulated_agent(name, device_type, isa, execute)?.into())
}

/// For a simulator: tells the system event handlers of a memory fault, before it returns.
/// `reasons` holds `hsa_amd_memory_fault_reason_t` bits.
#[export(locks)]
fn aqlite_agent_report_memory_fault(
    agent: hsa_agent_t,
    address: u64,
    reasons: u32,
) -> hsa_status_t {
    system.report(agent.get(system)?, Event::MemoryFault { address, reasons });
    Ok(())
}
