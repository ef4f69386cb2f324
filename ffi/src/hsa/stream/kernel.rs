//! Launches, and what a launched native kernel may call.

use super::{aqlite_event_t, aqlite_order_t, aqlite_stream_t, enqueue};
use crate::hsa::native::aqlite_workgroup_t;
use crate::prelude::*;
use aqlite_core::abi::{Grid, KernelObject};
use aqlite_core::runtime::Workgroup;
use aqlite_core::runtime::stream::{Access, Launch, Parameter, Services};
use core::mem::MaybeUninit;

c_enums! {
    /// Bits of a launch's flags.
    enum aqlite_kernel_flag_t {
        /// All workgroups run at once, and may call `aqlite_kernel_sync_grid`. A grid that is too
        /// large for that is refused with `HSA_STATUS_ERROR_OUT_OF_RESOURCES`.
        AQLITE_KERNEL_COOPERATIVE = 1,
        /// A native kernel may call `aqlite_kernel_print`.
        AQLITE_KERNEL_PRINTS = 2,
    }
}

/// One argument of a kernel. Arguments are copied and packed in order, each at its alignment.
#[repr(C)]
pub struct aqlite_parameter_t {
    /// Its bytes.
    pub value: *const c_void,
    /// How many.
    pub size: usize,
    /// A power of two.
    pub alignment: usize,
}

/// Memory that a kernel reads or writes.
#[repr(C)]
pub struct aqlite_access_t {
    /// The first byte's address.
    pub address: u64,
    /// How many bytes.
    pub size: u64,
    /// Whether it may change them.
    pub writes: bool,
}

c_growing! {
    /// A kernel launch. Fields that are not needed are zero.
    struct aqlite_kernel_launch_t {
        /// `aqlite_kernel_flag_t` bits.
        flags: u32,
        /// A registered native kernel, or a loaded one. On a GPU the stream adds its segment sizes,
        /// hidden arguments and printf buffer.
        kernel_object: u64,
        /// 1, 2 or 3. Sizes along the other axes are ignored.
        dimensions: u16,
        /// Work-items in a workgroup.
        workgroup_size: [u16; 3],
        /// Work-items in the grid.
        grid_size: [u32; 3],
        /// Dynamic group memory for each workgroup.
        group_bytes: u32,
        /// The length of `parameters`.
        parameter_count: u32,
        /// The length of `accesses`.
        access_count: u32,
        /// The arguments.
        parameters: *const aqlite_parameter_t,
        /// All the memory that it touches, so that it may overlap its neighbours. Null means any.
        accesses: *const aqlite_access_t,
        /// Another stream of the same agent, on which the kernel may enqueue children with
        /// `AQLITE_ORDER_TRY`. The launch completes once that stream has drained. It fails without
        /// running if a parent under way there is itself waiting for this stream. A command there that
        /// waits for this launch's event, while the launch waits for it, fails too.
        device_queue: aqlite_stream_t,
    }
}

const _: () = assert!(
    size_of::<aqlite_parameter_t>() == size_of::<Parameter>()
        && size_of::<aqlite_access_t>() == size_of::<Access>()
);

/// Checks a launch, and passes `submit` its kernel, its options, its parameters and, if they are
/// declared, its accesses.
#[inline]
#[names_arguments]
pub(super) fn with_launch<R>(
    system: &System,
    launch: In<aqlite_kernel_launch_t>,
    submit: impl FnOnce(KernelObject, Launch<'_>, &[Parameter<'_>], Option<&[Access]>) -> R,
) -> Result<R, Failure> {
    let mut spare = MaybeUninit::uninit();
    let given = launch.current(&mut spare)?;
    ensure(given.flags < 2 * AQLITE_KERNEL_PRINTS, c"launch: an unknown flag is set")?;
    let queue = (given.device_queue.handle != 0).then(|| given.device_queue.get(system));
    let queue = blame(queue.transpose(), c"launch.device_queue")?;
    let (parameters, accesses) =
        (In::from(given.parameters.cast()), In::from(given.accesses.cast()));
    let parameters = blame(parameters.slice(given.parameter_count as usize), c"launch.parameters")?;
    let declared = blame(accesses.slice(given.access_count as usize), c"launch.accesses")?;

    let grid = Grid {
        dimensions: given.dimensions,
        ..Grid::new_3d(given.grid_size, given.workgroup_size)
    };
    let mut options = Launch::new(grid).group_memory(given.group_bytes);
    if given.flags & AQLITE_KERNEL_COOPERATIVE != 0 {
        options = options.cooperative();
    }
    if given.flags & AQLITE_KERNEL_PRINTS != 0 {
        options = options.printing();
    }
    let options = queue.as_ref().map_or(options, |queue| options.device_queue(queue));
    let accesses = (!accesses.is_null()).then_some(declared);
    Ok(submit(KernelObject(given.kernel_object), options, parameters, accesses))
}

/// Launches a kernel. Arguments above half the kernarg ring are refused with
/// `HSA_STATUS_ERROR_INVALID_ALLOCATION`, and a bad shape with the status that a queue would fault with.
#[export(waits, unguarded)]
unsafe fn aqlite_stream_launch(
    stream: aqlite_stream_t,
    launch: In<aqlite_kernel_launch_t>,
    order: In<aqlite_order_t>,
    event: Out<aqlite_event_t>,
) -> hsa_status_t {
    let system = &*crate::boundary::instance::Guard::new()?;
    with_launch(system, launch, |kernel, options, parameters, accesses| {
        // SAFETY: the program vouches for its kernel, arguments and accesses.
        enqueue(system, stream, order, event, &mut |on| unsafe {
            on.launch_raw(kernel, options, parameters, accesses)
        })
    })?
}

/// Gives an agent's default device queue, which the runtime destroys. One that has faulted is
/// replaced.
#[export(waits)]
fn aqlite_stream_default_device_queue(
    agent: hsa_agent_t,
    stream: Out<aqlite_stream_t>,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    #[cfg(feature = "kfd")]
    if let Some(gpu) = agent.gpu() {
        return stream.set(aqlite_stream_t::new(gpu.device_queue()?.id()));
    }
    require(
        agent.is_cpu_agent(),
        HSA_STATUS_ERROR_INVALID_AGENT.because(c"agent: has no device queue"),
    )?;
    stream.set(aqlite_stream_t::new(system.runtime().device_queue()?.id()))
}

/// # Safety
/// As for [`Services::of`].
unsafe fn services<'a>(workgroup: *const aqlite_workgroup_t) -> Result<&'a Services, Failure> {
    // SAFETY: the launch has services, and the two types differ only in their spelling.
    unsafe { Ok(Services::of(non_null(workgroup.cast::<Workgroup<'a>>().as_ref())?)) }
}

/// Only for a kernel launched with `AQLITE_KERNEL_COOPERATIVE`: returns once every workgroup has
/// called it. If it fails, the queue has faulted and the kernel should return.
#[export(waits, nested)]
unsafe fn aqlite_kernel_sync_grid(workgroup: *const aqlite_workgroup_t) -> hsa_status_t {
    // SAFETY: the header allows this call only to a kernel that was launched with its flag.
    Ok(unsafe { services(workgroup) }?.sync_grid()?)
}

/// Only for a kernel launched with `AQLITE_KERNEL_PRINTS`: adds `text` to its output, which comes
/// out before its event completes. Text that does not fit the print buffer is refused whole.
#[export(locks, nested)]
unsafe fn aqlite_kernel_print(
    workgroup: *const aqlite_workgroup_t,
    text: In<c_char>,
) -> hsa_status_t {
    // SAFETY: the header allows this call only to a kernel that was launched with its flag.
    Ok(unsafe { services(workgroup) }?.print(text.text()?)?)
}
