//! Launches, what a launched native kernel may call, and recordings.

use super::commands::{copy_of, fill_of, linear};
use super::{aqlite_event_t, aqlite_order_t, aqlite_stream_t, enqueue};
use crate::linux::native::aqlite_workgroup_t;
use crate::prelude::*;
use aqlite_core::abi::{Grid, KernelObject};
use aqlite_os_linux::Workgroup;
use aqlite_os_linux::stream::{Access, Launch, Node, Parameter, Recording, Services};
use aqlite_os_linux::system::{FreeCallback, PoolKind, System};
use core::mem::{MaybeUninit, transmute};
use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

c_handles!(aqlite_recording_t);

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

/// A kernel launch. Fields that are not needed are zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_kernel_launch_t {
    /// `sizeof(aqlite_kernel_launch_t)`, so that later versions can add fields.
    pub size: u32,
    /// `aqlite_kernel_flag_t` bits.
    pub flags: u32,
    /// A registered native kernel, or a loaded one. On a GPU the stream adds its segment sizes,
    /// hidden arguments and printf buffer.
    pub kernel_object: u64,
    /// 1, 2 or 3. Sizes along the other axes are ignored.
    pub dimensions: u16,
    /// Work-items in a workgroup.
    pub workgroup_size: [u16; 3],
    /// Work-items in the grid.
    pub grid_size: [u32; 3],
    /// Dynamic group memory for each workgroup.
    pub group_bytes: u32,
    /// The length of `parameters`.
    pub parameter_count: u32,
    /// The length of `accesses`.
    pub access_count: u32,
    /// The arguments.
    pub parameters: *const aqlite_parameter_t,
    /// All the memory that it touches, so that it may overlap its neighbours. Null means any.
    pub accesses: *const aqlite_access_t,
    /// Another stream of the same agent, on which the kernel may enqueue children with
    /// `AQLITE_ORDER_TRY`. The launch completes once that stream has drained. It fails without
    /// running if a parent under way there is itself waiting for this stream.
    pub device_queue: aqlite_stream_t,
}

// SAFETY: it starts with its size, and zero is valid for each field.
unsafe impl Growing for aqlite_kernel_launch_t {}

/// Where a recorded kernel's arguments are.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_node_t {
    /// Means nothing to the caller.
    pub opaque: [u64; 3],
}

const _: () = assert!(
    size_of::<aqlite_parameter_t>() == size_of::<Parameter>()
        && size_of::<aqlite_access_t>() == size_of::<Access>()
        && size_of::<aqlite_node_t>() == size_of::<Node<[u8]>>()
);

type Launcher<'c> = &'c mut dyn FnMut(
    KernelObject,
    Launch<'_>,
    &[Parameter<'_>],
    Option<&[Access]>,
) -> hsa_status_t;

fn convert(given: In<aqlite_kernel_launch_t>, then: Launcher<'_>) -> hsa_status_t {
    system()?;
    let mut spare = MaybeUninit::uninit();
    let given = given.current(&mut spare)?;
    valid(given.flags < 2 * AQLITE_KERNEL_PRINTS)?;
    let mut grid = Grid::new_3d(given.grid_size, given.workgroup_size);
    grid.dimensions = given.dimensions;
    for axis in usize::from(given.dimensions)..3 {
        (grid.size[axis], grid.workgroup[axis]) = (1, 1);
    }
    let device_queue =
        (given.device_queue.handle != 0).then(|| given.device_queue.get()).transpose()?;
    let mut launch = Launch::new(grid).group_memory(given.group_bytes);
    if given.flags & AQLITE_KERNEL_COOPERATIVE != 0 {
        launch = launch.cooperative();
    }
    if given.flags & AQLITE_KERNEL_PRINTS != 0 {
        launch = launch.printing();
    }
    if let Some(queue) = &device_queue {
        launch = launch.device_queue(queue);
    }
    let (parameters, accesses) =
        (In::from(given.parameters.cast()), In::from(given.accesses.cast()));
    let parameters = parameters.slice(given.parameter_count as usize)?;
    let accesses =
        Some(accesses.slice(given.access_count as usize)?).filter(|_| !given.accesses.is_null());
    then(KernelObject(given.kernel_object), launch, parameters, accesses)
}

/// Launches a kernel. Arguments above half the kernarg ring are refused with
/// `HSA_STATUS_ERROR_INVALID_ALLOCATION`, and a bad shape with the status that a queue would fault with.
#[export]
unsafe fn aqlite_stream_launch(
    stream: aqlite_stream_t,
    launch: In<aqlite_kernel_launch_t>,
    order: In<aqlite_order_t>,
    event: Out<aqlite_event_t>,
) -> hsa_status_t {
    let mut rest = Some((order, event));
    convert(launch, &mut |kernel, launch, parameters, accesses| {
        let (order, event) = non_null(rest.take())?;
        // SAFETY: the caller's kernel and arguments.
        enqueue(stream, order, event, &mut |on| unsafe {
            on.launch_raw(kernel, launch, parameters, accesses)
        })
    })
}

/// Gives an agent's default device queue, which the runtime destroys. One that has faulted is
/// replaced.
#[export]
fn aqlite_stream_default_device_queue(
    agent: hsa_agent_t,
    stream: Out<aqlite_stream_t>,
) -> hsa_status_t {
    let agent = agent.get()?;
    #[cfg(feature = "kfd")]
    if let Some(gpu) = agent.gpu() {
        let handle = gpu.device_queue()?.id();
        return stream.set(aqlite_stream_t { handle });
    }
    require(agent.is_cpu_agent(), HSA_STATUS_ERROR_INVALID_AGENT)?;
    let handle = system()?.runtime().device_queue()?.id();
    stream.set(aqlite_stream_t { handle })
}

/// # Safety
/// As for [`Services::of`].
unsafe fn services<'a>(workgroup: *const aqlite_workgroup_t) -> Result<&'a Services, Failure> {
    // SAFETY: the caller's promise; the two types differ only in their spelling.
    unsafe { Ok(Services::of(non_null(workgroup.cast::<Workgroup<'a>>().as_ref())?)) }
}

/// Only for a kernel launched with `AQLITE_KERNEL_COOPERATIVE`: returns once every workgroup has
/// called it. If it fails, the queue has faulted and the kernel should return.
#[export]
unsafe fn aqlite_kernel_sync_grid(workgroup: *const aqlite_workgroup_t) -> hsa_status_t {
    system()?;
    // SAFETY: the caller's promise.
    Ok(unsafe { services(workgroup) }?.sync_grid()?)
}

/// Only for a kernel launched with `AQLITE_KERNEL_PRINTS`: adds `text` to its output, which comes
/// out before its event completes. Text that does not fit the print buffer is refused whole.
#[export]
unsafe fn aqlite_kernel_print(
    workgroup: *const aqlite_workgroup_t,
    text: In<c_char>,
) -> hsa_status_t {
    system()?;
    // SAFETY: the caller's promise.
    Ok(unsafe { services(workgroup) }?.print(text.text()?)?)
}

/// Counts recordings. Each lives in an allocation of the host's, whose address the next may get.
/// So its handle is that address with the count in the low bits, which alignment leaves free.
static RECORDINGS: AtomicUsize = AtomicUsize::new(0);
const SERIALS: usize = 4096;

impl aqlite_recording_t {
    /// The user data of its allocation.
    fn mark(self) -> usize {
        (&raw const RECORDINGS).addr() ^ self.handle as usize
    }

    fn get(self) -> Result<*mut Recording, Failure> {
        let (address, mark) = (self.handle as usize / SERIALS * SERIALS, self.mark());
        let found = system()?.allocation(address, 1);
        valid(
            found.is_some_and(|found| found.block.address == address && found.user_data == mark),
        )?;
        Ok(with_exposed_provenance_mut(address))
    }
}

/// [`release`], once there has been a recording. A program that makes none then links no stream.
static RELEASE: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// Never inlined, so that it has one address.
#[inline(never)]
unsafe extern "C" fn release(address: *mut c_void, _data: *mut c_void) {
    // SAFETY: the allocation holds a recording, which is not used again.
    unsafe { address.cast::<Recording>().drop_in_place() };
}

/// Drops the recordings that are left, each of which would keep the runtime's tables mapped.
///
/// # Safety
/// `system` has stopped, and refuses new calls.
pub unsafe fn drop_recordings(system: &System) {
    let release = RELEASE.load(Relaxed);
    if !release.is_null() {
        // SAFETY: the caller's promise, and only `release` is ever stored.
        unsafe { system.call_watches(transmute::<*mut (), FreeCallback>(release)) };
    }
}

/// Creates an empty recording for streams of `stream`'s agent, with `size` bytes of room. A command
/// takes 64 and its arguments. Of the calls on one recording, only replays may overlap in time.
#[export]
fn aqlite_recording_create(
    stream: aqlite_stream_t,
    size: usize,
    recording: Out<aqlite_recording_t>,
) -> hsa_status_t {
    let (system, made) = (system()?, stream.get()?.recording(size)?);
    recording.check()?;
    let address = system.allocate(
        non_null(system.host_pool(PoolKind::Fine))?,
        size_of::<Recording>(),
        false,
    )?;
    // SAFETY: the allocation is new and large enough.
    unsafe {
        system.watch(address, release, 0).inspect_err(|_| _ = system.free(address))?;
        with_exposed_provenance_mut::<Recording>(address).write(made);
    }
    // Hidden from the optimiser, which would otherwise name `release` where the static is read.
    RELEASE.store(core::hint::black_box(release as *mut ()), Relaxed);
    let serial = RECORDINGS.fetch_add(1, Relaxed) % SERIALS;
    let named = aqlite_recording_t { handle: (address + serial) as u64 };
    system.set_user_data(address, named.mark())?;
    recording.set(named)
}

/// Destroys a recording, first waiting for its replays.
#[export]
unsafe fn aqlite_recording_destroy(recording: aqlite_recording_t) -> hsa_status_t {
    // SAFETY: the caller gives the recording up.
    Ok(unsafe { system()?.free(recording.get()?.addr()) }?)
}

/// Records a launch that has no flag, device queue or printf. `node` may be null.
#[export]
unsafe fn aqlite_recording_launch(
    recording: aqlite_recording_t,
    launch: In<aqlite_kernel_launch_t>,
    node: Out<aqlite_node_t>,
) -> hsa_status_t {
    let recording = recording.get()?;
    // SAFETY: the caller's kernel and arguments. A node is three words.
    convert(launch, &mut |kernel, launch, parameters, accesses| unsafe {
        let recorded = (*recording).launch_raw(kernel, launch, parameters, accesses)?;
        node.set_if_wanted(core::mem::transmute::<Node<[u8]>, aqlite_node_t>(recorded));
        Ok(())
    })
}

/// Records a copy. On a GPU each replay hands it to a copy engine or the host.
#[export]
unsafe fn aqlite_recording_copy(
    recording: aqlite_recording_t,
    dst: *mut c_void,
    src: *const c_void,
    size: usize,
) -> hsa_status_t {
    let (copy, _) = copy_of([&linear(dst), &linear(src)], [size, 1, 1])?;
    // SAFETY: the caller's memory.
    Ok(unsafe { (*recording.get()?).transfer(&copy) }?)
}

/// Records a fill, in the same way.
#[export]
unsafe fn aqlite_recording_fill(
    recording: aqlite_recording_t,
    dst: *mut c_void,
    size: usize,
    pattern: In<c_void>,
    pattern_size: usize,
) -> hsa_status_t {
    system()?;
    let fill = fill_of(dst, size, pattern.bytes(pattern_size)?)?;
    // SAFETY: the caller's memory.
    Ok(unsafe { (*recording.get()?).transfer(&fill) }?)
}

/// Replaces `size` bytes at `offset` in a recorded kernel's packed arguments, first waiting for
/// replays under way. The accesses that it declared must still hold.
#[export]
unsafe fn aqlite_recording_patch(
    recording: aqlite_recording_t,
    node: aqlite_node_t,
    offset: usize,
    value: In<c_void>,
    size: usize,
) -> hsa_status_t {
    // SAFETY: the node is one that `aqlite_recording_launch` gave, and the arguments the caller's.
    unsafe {
        let node = core::mem::transmute::<aqlite_node_t, Node<[u8]>>(node);
        Ok((*recording.get()?).patch_raw(&node, offset, value.bytes(size)?)?)
    }
}

/// Replays a recording as ready-made packets, behind one doorbell if they fit the ring.
#[export]
unsafe fn aqlite_stream_replay(
    stream: aqlite_stream_t,
    recording: aqlite_recording_t,
    order: In<aqlite_order_t>,
    event: Out<aqlite_event_t>,
) -> hsa_status_t {
    // SAFETY: the caller changes the recording only between replays.
    let recording = unsafe { &*recording.get()? };
    enqueue(stream, order, event, &mut |on| on.replay(recording))
}
