//! Commands captured once, and replayed as ready-made packets behind one doorbell.

use super::argument::Uses;
use super::buffer::{Block, Distinct, HostUse, Use};
use super::closure::Closure;
use super::enqueue::command_owning;
use super::transfer::box_copy;
use super::{
    Access, Argument, Buffer, Enqueue, Event, Group, Launch, Parameter, Plain, Stream, Transfer,
};
use crate::abi::KernelObject;
use crate::atomic::{AtomicU64, Ordering::Relaxed};
use crate::stream::{self as core_stream, Command, ReleaseFn, Step};
use crate::{Error, Result, Wait};
use core::marker::PhantomData;
use core::mem::{offset_of, take};
use core::ptr;
use heapless::Vec;
use zerocopy::IntoBytes;

/// The most distinct buffers in a recording: 64, and its own memory.
pub(super) const MAX_BUFFERS: usize = 65;

/// Follows an argument block that holds a closure.
struct Link {
    block: *mut u8,
    release: ReleaseFn,
    earlier: Closures,
}

/// The closures in a recording's memory, newest first. Dropping this drops them.
#[derive(Default)]
pub(super) struct Closures(Option<ptr::NonNull<Link>>);

// SAFETY: only closures that are `Send` are recorded.
unsafe impl Send for Closures {}
// SAFETY: a shared reference has no method.
unsafe impl Sync for Closures {}

impl Drop for Closures {
    fn drop(&mut self) {
        while let Some(link) = self.0.take() {
            // SAFETY: `push` wrote the link, and no replay can use its block any more.
            unsafe {
                let Link { block, release, mut earlier } = link.read();
                release(block, 0);
                self.0 = earlier.0.take();
            }
        }
    }
}

/// A sequence of kernels, copies and fills, for any stream of the agent that it was made for.
///
/// It keeps its closures and buffers. Patching waits for replays under way. So does dropping it,
/// for as long as dropping a [`Stream`] would; after that the replays keep what they need.
pub struct Recording {
    /// Its lifetime is erased: it borrows `memory`.
    core: core_stream::Recording<'static>,
    /// Where `core` lies. Replays read it and patches map it, which keeps the two apart.
    memory: Buffer<u8>,
    /// What a replay uses, `memory` included, each with whether it is written.
    buffers: Vec<(Block, bool), MAX_BUFFERS>,
    closures: Closures,
    id: u64,
    stream: Stream,
}

/// A recorded kernel whose parameter, a `P`, can be patched. For a raw kernel that is `[u8]`.
#[derive(Debug)]
#[repr(C)]
pub struct Node<P: ?Sized> {
    recording: u64,
    address: u64,
    len: u64,
    parameter: PhantomData<fn(&P) -> &P>,
}

impl Stream {
    /// An empty recording with `bytes` of room. A command takes 64 and its arguments.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`].
    pub fn recording(&self, bytes: usize) -> Result<Recording> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let memory = self.buffer::<u8>(bytes)?;
        // SAFETY: the buffer is the recording's alone, and lives as long.
        let room = unsafe { core::slice::from_raw_parts_mut(memory.items.as_ptr().cast(), bytes) };
        Ok(Recording {
            core: core_stream::Recording::new(room, self.slot.open().rules),
            buffers: Vec::from_array([(memory.block.clone(), false)]),
            memory,
            closures: Closures::default(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            stream: self.clone(),
        })
    }
}

impl Recording {
    fn uses(&self) -> impl Iterator<Item = Use<'_>> {
        self.buffers.iter().map(|(block, writes)| Use { block, writes: *writes })
    }

    fn buffers_with(&self, uses: &[Use<'_>]) -> Option<Vec<(Block, bool), MAX_BUFFERS>> {
        let mut all = Distinct::default();
        all.add(self.uses().chain(uses.iter().copied()))?;
        Some(all.0.iter().map(|used| (used.block.clone(), used.writes)).collect())
    }

    /// Adds a command of one step, and returns its block.
    ///
    /// # Safety
    /// The command is sound at every replay, given that its uses are ordered and kept.
    unsafe fn push(&mut self, command: Command<'_, '_>, uses: &[Use<'_>]) -> Result<*mut u8> {
        let buffers = self.buffers_with(uses).ok_or(Error::RecordingFull)?;
        let link_at = command.size.checked_next_multiple_of(align_of::<Link>());
        let (link_at, mut linked) = (link_at.ok_or(Error::RecordingFull)?, command);
        if linked.release.take().is_some() {
            linked.size = link_at.saturating_add(size_of::<Link>());
        }
        // SAFETY: a transfer's block starts with one. A block with a release function has a writer,
        // which leaves the room for the link alone.
        let block = unsafe {
            let block = self.core.push(&linked, &*self.stream.slot)?;
            if let Some(release) = command.release {
                let link = block.add(link_at).cast::<Link>();
                link.write(Link { block, release, earlier: take(&mut self.closures) });
                self.closures.0 = ptr::NonNull::new(link);
            }
            block
        };
        self.buffers = buffers;
        Ok(block)
    }

    fn node<P: ?Sized>(&self, place: *mut u8, len: usize) -> Node<P> {
        let (address, len) = (place.expose_provenance() as u64, len as u64);
        Node { recording: self.id, address, len, parameter: PhantomData }
    }

    /// Records a closure as [`Enqueue::launch`] would run it, with a `parameter` that can be
    /// patched.
    ///
    /// # Errors
    /// [`Error::RecordingFull`]. [`Error::Unsupported`] for a cooperative or printing launch, or
    /// one with a device queue. A bad agent, shape or argument is refused as by
    /// [`Enqueue::launch`].
    pub fn launch<'l, A, P, F>(
        &mut self,
        launch: impl Into<Launch<'l>>,
        arguments: A,
        parameter: P,
        kernel: F,
    ) -> Result<Node<P>>
    where
        A: Argument,
        P: Copy + Send + Sync + 'static,
        F: Fn(&mut Group<'_, '_, A>, A::View<'_>, &P) + Send + Sync + 'static,
    {
        let launch: Launch<'_> = launch.into();
        check_plain(&launch)?;
        let (packet, mut uses) = (self.stream.closure_packet::<F>(&launch)?, Uses::default());
        arguments.declare(&mut uses)?;
        let closure = Closure::new(false, arguments.clone(), parameter, kernel);
        // SAFETY: the block owns the closure and its buffers, whose uses are declared.
        let block = command_owning(&[Step::Dispatch(packet)], closure, |command| unsafe {
            self.push(uses.declare_for(command), &uses.all)
        })?;
        Ok(self.node(block.wrapping_add(offset_of!(Closure<A, P, F>, parameter)), size_of::<P>()))
    }

    /// Records a kernel as [`Enqueue::launch_raw`] would run it.
    ///
    /// # Errors
    /// As for [`Recording::launch`]. A GPU kernel that uses `printf` counts as printing.
    ///
    /// # Safety
    /// As for that, at every replay and after every patch.
    pub unsafe fn launch_raw<'l>(
        &mut self,
        kernel: KernelObject,
        launch: impl Into<Launch<'l>>,
        parameters: &[Parameter<'_>],
        accesses: Option<&[Access]>,
    ) -> Result<Node<[u8]>> {
        let (stream, launch) = (self.stream.clone(), launch.into());
        check_plain(&launch)?;
        stream.slot.raw_command(kernel, &launch, parameters, accesses, |command, launch, size| {
            check_plain(launch)?;
            // SAFETY: the caller vouches for the kernel at every replay.
            unsafe { self.push(command, &[]) }.map(|block| self.node(block, size))
        })
    }

    /// Records a copy or a fill. On a GPU each replay hands it to a copy engine or the host.
    ///
    /// # Errors
    /// [`Error::RecordingFull`]. A bad range is refused as by [`Enqueue::transfer`].
    ///
    /// # Safety
    /// As for [`Enqueue::transfer`], at every replay.
    pub unsafe fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        self.stream.check(transfer)?;
        // SAFETY: the caller keeps both sides.
        unsafe { self.push(Command::transfer(transfer), &[]) }.map(drop)
    }

    /// Records [`Enqueue::copy`].
    ///
    /// # Errors
    /// [`Error::RecordingFull`]. Bad ranges are refused as by [`Enqueue::copy`].
    pub fn copy<T: Plain>(&mut self, to: &Buffer<T>, from: &Buffer<T>) -> Result<()> {
        let copy = box_copy((to, [0; 2]), (from, [0; 2]), [from.len(), 1, 1])?;
        // SAFETY: both sides are inside their buffers.
        unsafe { self.push(Command::transfer(&copy), &[to.used(true), from.used(false)]) }.map(drop)
    }

    /// Records [`Enqueue::fill`].
    ///
    /// # Errors
    /// [`Error::RecordingFull`]. A bad pattern is refused as by [`Enqueue::fill`].
    pub fn fill<T: Plain>(&mut self, buffer: &Buffer<T>, pattern: &[T]) -> Result<()> {
        let fill = Transfer::fill(buffer.address(), buffer.bytes(), pattern.as_bytes())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.push(Command::transfer(&fill), &[buffer.used(true)]) }.map(drop)
    }

    /// The address of `len` bytes at `offset` in a node, and a guard under which no replay runs.
    fn place_in<P: ?Sized>(
        &self,
        node: &Node<P>,
        offset: usize,
        len: usize,
    ) -> Result<(*mut u8, HostUse<'_>)> {
        if node.recording != self.id {
            return Err(Error::StaleHandle);
        }
        if offset.saturating_add(len) as u64 > node.len {
            return Err(Error::OutOfBounds);
        }
        let place = ptr::with_exposed_provenance_mut(node.address as usize + offset);
        Ok((place, HostUse::begin(&self.memory.block, Wait::FOREVER)?))
    }

    /// Replaces a closure's parameter for later replays.
    ///
    /// # Errors
    /// [`Error::StaleHandle`] if the node is another recording's, and [`Error::WouldDeadlock`] if a
    /// replay is waiting for the caller.
    pub fn patch<P: Copy>(&mut self, node: &Node<P>, parameter: P) -> Result<()> {
        let (place, _idle) = self.place_in(node, 0, size_of::<P>())?;
        // SAFETY: the node is a `P`, and no replay is under way.
        unsafe { place.cast::<P>().write(parameter) };
        Ok(())
    }

    /// Replaces some of a raw kernel's packed arguments for later replays.
    ///
    /// # Errors
    /// As for [`Recording::patch`], and [`Error::OutOfBounds`] if the bytes pass the end of the
    /// arguments.
    ///
    /// # Safety
    /// As for [`Recording::launch_raw`]. The accesses that were declared still hold.
    pub unsafe fn patch_raw(
        &mut self,
        node: &Node<[u8]>,
        offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let (place, _idle) = self.place_in(node, offset, bytes.len())?;
        // SAFETY: the range is inside the node, and no replay is under way.
        unsafe { place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

fn check_plain(launch: &Launch<'_>) -> Result<()> {
    if launch.has_services() { Err(Error::Unsupported) } else { Ok(()) }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let (block, streams) = (&self.memory.block, &self.stream.slot.streams);
        if !streams.wait_for_drop(&|| block.last_uses(false).all(|it| it.wait_unless_stalled())) {
            block.lock().closures = take(&mut self.closures);
        }
        // The closures lie in the memory, so they go first.
        drop(take(&mut self.closures));
    }
}

impl Enqueue<'_> {
    /// Replays a recording, after all earlier commands and before all later ones.
    ///
    /// # Errors
    /// [`Error::InvalidQueue`] if the recording was made for another agent. Also [those of any
    /// command](Enqueue#errors).
    pub fn replay(&self, recording: &Recording) -> Result<Event> {
        let (own, made_for) = (self.slot.open(), recording.stream.slot.open());
        // Each link numbers its kernels for itself, and is the back end of its own queues.
        let [ours, theirs] =
            [own, made_for].map(|it| core::ptr::from_ref(&*it.queue.entry.innermost().backend));
        if (own.is_native, own.gpu_id()) != (made_for.is_native, made_for.gpu_id())
            || (own.gpu_id() == 0 && !core::ptr::addr_eq(ours, theirs))
        {
            return Err(Error::InvalidQueue);
        }
        let uses: Vec<Use<'_>, MAX_BUFFERS> = recording.uses().collect();
        // SAFETY: what was recorded is sound given its uses, which keep the recording's memory too.
        unsafe { self.using(&uses).submit(Command::new(&[Step::Replay(recording.core.packets())])) }
    }
}
