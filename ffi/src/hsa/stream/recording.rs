//! Recordings, and their replay.

use super::commands::{copy_of, fill_of, linear};
use super::kernel::{aqlite_kernel_launch_t, with_launch};
use super::{aqlite_event_t, aqlite_order_t, aqlite_stream_t, enqueue};
use crate::hsa::handles::Kind;
use crate::prelude::*;
use aqlite_core::runtime::stream::{Node, Recording};
use aqlite_core::runtime::system::{FreeCallback, PoolKind};
use core::mem::transmute;
use core::ptr::with_exposed_provenance_mut;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

c_handles!(aqlite_recording_t);

/// Where a recorded kernel's arguments are.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_node_t {
    /// Means nothing to the caller.
    pub opaque: [u64; 3],
}

const _: () = assert!(size_of::<aqlite_node_t>() == size_of::<Node<[u8]>>());

/// Counts recordings. Each lives in an allocation of the host's, whose address the next may get.
/// So its handle is that address with the count in the low bits, which alignment leaves free.
static RECORDINGS: AtomicUsize = AtomicUsize::new(0);
const SERIALS: usize = 4096;

impl aqlite_recording_t {
    /// The user data of its allocation.
    fn mark(self) -> usize {
        (&raw const RECORDINGS).addr() ^ (self.handle ^ self.handle >> 32) as usize
    }

    fn get(self, system: &System) -> Result<*mut Recording, Failure> {
        let (address, mark) =
            (Kind::Recording.decode(self.handle) as usize / SERIALS * SERIALS, self.mark());
        let found = system.allocation(address, 1);
        let is_recording =
            found.is_some_and(|found| found.block.address == address && found.user_data == mark);
        ensure(is_recording, c"recording: made up or stale")?;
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
        // SAFETY: no call uses a recording any more, and only `release` is ever stored.
        unsafe { system.call_watches(transmute::<*mut (), FreeCallback>(release)) };
    }
}

/// Creates an empty recording for streams of `stream`'s agent, with `size` bytes of room. A command
/// takes 64 and its arguments. Of the calls on one recording, only replays may overlap in time.
#[export(locks)]
fn aqlite_recording_create(
    stream: aqlite_stream_t,
    size: usize,
    recording: Out<aqlite_recording_t>,
) -> hsa_status_t {
    let made = stream.get(system)?.recording(size)?;
    recording.check()?;
    let pool = non_null(system.host_pool(PoolKind::Fine))?;
    let address = system.allocate(pool, size_of::<Recording>(), false)?;
    // SAFETY: the allocation is new and large enough.
    unsafe {
        system.watch(address, release, 0).inspect_err(|_| _ = system.free(address))?;
        with_exposed_provenance_mut::<Recording>(address).write(made);
    }
    // Hidden from the optimiser, which would otherwise name `release` where the static is read.
    RELEASE.store(core::hint::black_box(release as *mut ()), Relaxed);
    let serial = RECORDINGS.fetch_add(1, Relaxed) % SERIALS;
    let named = aqlite_recording_t { handle: Kind::Recording.encode((address + serial) as u64) };
    system.set_user_data(address, named.mark())?;
    recording.set(named)
}

/// Destroys a recording, first waiting for its replays as `aqlite_stream_destroy` would.
#[export(waits)]
unsafe fn aqlite_recording_destroy(recording: aqlite_recording_t) -> hsa_status_t {
    // SAFETY: the caller gives the recording up.
    Ok(unsafe { system.free(recording.get(system)?.addr()) }?)
}

/// Records a launch that has no flag, device queue or printf. `node` may be null.
#[export(locks)]
unsafe fn aqlite_recording_launch(
    recording: aqlite_recording_t,
    launch: In<aqlite_kernel_launch_t>,
    node: Out<aqlite_node_t>,
) -> hsa_status_t {
    let recording = recording.get(system)?;
    // SAFETY: the program vouches for its kernel, arguments and accesses. A node is three words.
    let recorded = with_launch(system, launch, |kernel, options, parameters, accesses| unsafe {
        let recorded = (*recording).launch_raw(kernel, options, parameters, accesses);
        recorded.map(|node| transmute::<Node<[u8]>, aqlite_node_t>(node))
    })?;
    node.set_if_wanted(recorded?);
    Ok(())
}

/// Records a copy. On a GPU each replay hands it to a copy engine or the host.
#[export(locks)]
unsafe fn aqlite_recording_copy(
    recording: aqlite_recording_t,
    dst: *mut c_void,
    src: *const c_void,
    size: usize,
) -> hsa_status_t {
    let (copy, _) = copy_of(system, [&linear(dst), &linear(src)], [size, 1, 1])?;
    // SAFETY: the program keeps the memory valid for every replay.
    Ok(unsafe { (*recording.get(system)?).transfer(&copy) }?)
}

/// Records a fill, in the same way.
#[export(locks)]
unsafe fn aqlite_recording_fill(
    recording: aqlite_recording_t,
    dst: *mut c_void,
    size: usize,
    pattern: In<c_void>,
    pattern_size: usize,
) -> hsa_status_t {
    let fill = fill_of(system, dst, size, pattern.bytes(pattern_size)?)?;
    // SAFETY: the program keeps the memory valid for every replay.
    Ok(unsafe { (*recording.get(system)?).transfer(&fill) }?)
}

/// Replaces `size` bytes at `offset` in a recorded kernel's packed arguments, first waiting for
/// replays under way. The accesses that it declared must still hold.
#[export(waits)]
unsafe fn aqlite_recording_patch(
    recording: aqlite_recording_t,
    node: aqlite_node_t,
    offset: usize,
    value: In<c_void>,
    size: usize,
) -> hsa_status_t {
    // SAFETY: the node is one that `aqlite_recording_launch` gave, and the arguments the caller's.
    unsafe {
        let node = transmute::<aqlite_node_t, Node<[u8]>>(node);
        Ok((*recording.get(system)?).patch_raw(&node, offset, value.bytes(size)?)?)
    }
}

/// Replays a recording as ready-made packets, behind one doorbell if they fit the ring.
#[export(waits, command)]
unsafe fn aqlite_stream_replay(recording: aqlite_recording_t) -> hsa_status_t {
    // SAFETY: the caller changes the recording only between replays.
    let recording = unsafe { &*recording.get(system)? };
    enqueue(&mut |on| on.replay(recording))
}
