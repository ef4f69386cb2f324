//! Hidden kernel arguments, printf and hostcalls.

use super::registry::tables;
use crate::hsa::handles::Kind;
use crate::prelude::*;
use aqlite_core::abi::KernelDispatch;
use aqlite_core::runtime::executable::registry::{Entry, Numbered};
use aqlite_core::runtime::executable::{HiddenArguments, Kernel, ServiceOptions, Services};

c_handles!(aqlite_services_t);

c_growing! {
    /// What a launch has besides its packet. Fields that are not needed are zero.
    struct aqlite_launch_t {
        /// Bytes of group memory beyond the kernel's fixed amount.
        dynamic_group_size: u32,
        /// The printf and hostcall buffers, or 0 for none.
        services: aqlite_services_t,
        /// The queue that the packet goes to, for kernels that ask for it.
        queue: *const hsa_queue_t,
        /// What OpenCL adds to each global id.
        global_offset: [u64; 3],
        /// The heap of the device library's `malloc`.
        heap: *mut c_void,
        /// The state of a cooperative launch.
        multigrid_sync: *mut c_void,
        /// OpenCL's default device queue.
        default_queue: *mut c_void,
        /// The parent's record for device-side enqueue.
        completion_action: *mut c_void,
    }
}

impl aqlite_services_t {
    fn get<T>(self, table: &mut Numbered<T>) -> Result<&mut T, Failure> {
        table.get(Kind::Services.key(self.handle)?).ok_or(Kind::Services.failure())
    }
}

fn kernel<'a>(
    executables: &'a mut Numbered<Entry<'_>>,
    symbol: hsa_executable_symbol_t,
) -> Result<Kernel<'a>, Failure> {
    let (key, index) = Kind::Symbol.member(symbol.handle)?;
    let executable = &executables.get(key).ok_or(Kind::Symbol.failure())?.executable;
    let is_kernel = executable.symbol_at(index).is_some_and(|symbol| symbol.descriptor.is_some());
    require(is_kernel, Kind::Symbol.failure())?;
    Ok(executable.kernel_at(index)?)
}

/// Completes a packet whose grid and `kernarg_address` are set: it writes the kernel object and
/// both segment sizes, and the hidden arguments behind the explicit ones. A grid that the kernel
/// was not compiled for is refused. `launch` may be null.
#[export(locks)]
fn aqlite_kernel_prepare(
    symbol: hsa_executable_symbol_t,
    launch: In<aqlite_launch_t>,
    packet: Out<hsa_kernel_dispatch_packet_t>,
) -> hsa_status_t {
    let tables = &mut *tables(system)?;
    let kernel = kernel(&mut tables.executables, symbol)?;
    let mut hidden = HiddenArguments::default();
    if !launch.is_null() {
        let launch = launch.read()?;
        if launch.services.handle != 0 {
            hidden = launch.services.get(&mut tables.services)?.hidden_arguments();
        }
        hidden.queue = launch.queue.addr() as u64;
        hidden.global_offset = launch.global_offset;
        hidden.heap = launch.heap.addr() as u64;
        hidden.multigrid_sync = launch.multigrid_sync.addr() as u64;
        hidden.default_queue = launch.default_queue.addr() as u64;
        hidden.completion_action = launch.completion_action.addr() as u64;
        hidden.dynamic_group_size = launch.dynamic_group_size;
    }
    // SAFETY: both types have AQL's layout, and the caller has not published the packet.
    let packet = unsafe { packet.pointer()?.cast::<KernelDispatch>().as_mut() };
    let kernarg: &mut [u8] = match kernel.layout().size() {
        0 => &mut [],
        _ if packet.kernarg_address == 0 => return Err(invalid(c"packet: has no kernarg_address")),
        // SAFETY: the caller has allocated the kernel's whole argument segment.
        size => unsafe {
            core::slice::from_raw_parts_mut(packet.kernarg_address as *mut u8, size as usize)
        },
    };
    let prepared = kernel.dispatch(packet.grid(), kernarg, &hidden)?;
    packet.kernel_object = prepared.kernel_object;
    packet.group_segment_size = prepared.group_segment_size;
    packet.private_segment_size = prepared.private_segment_size;
    Ok(())
}

/// Sets up a printf buffer of `printf_size` bytes for an agent's kernels and, if asked, serves
/// their hostcalls: printf, device memory and calls of host functions. Text goes to `stdout` and
/// `stderr`.
#[export(locks)]
fn aqlite_services_create(
    agent: hsa_agent_t,
    printf_size: usize,
    hostcalls: bool,
    services: Out<aqlite_services_t>,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    services.check()?;
    let mut options = ServiceOptions::default();
    (options.printf_bytes, options.hostcalls) = (printf_size, hostcalls);
    // SAFETY: shut-down drops the tables before the system, and C trusts its own kernels.
    let created = unsafe { Services::new(system, agent, &options) }?;
    let key = tables(system)?.services.insert(created)?;
    services.set(aqlite_services_t { handle: Kind::Services.of_member(key, 0) })
}

/// Prints and empties the printf buffer. Call it when the dispatches that used it have completed;
/// they must be of the same code object as `symbol`. It also reports a hostcall that has failed.
#[export(waits)]
fn aqlite_services_flush(
    services: aqlite_services_t,
    symbol: hsa_executable_symbol_t,
) -> hsa_status_t {
    let tables = &mut *tables(system)?;
    let services = services.get(&mut tables.services)?;
    services.flush(&kernel(&mut tables.executables, symbol)?)?;
    Ok(())
}

/// Frees both buffers, which no dispatch may still use.
#[export(waits)]
fn aqlite_services_destroy(services: aqlite_services_t) -> hsa_status_t {
    let removed = tables(system)?.services.remove(Kind::Services.key(services.handle)?);
    require(removed.is_some(), Kind::Services.failure())
}
