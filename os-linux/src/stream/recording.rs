//! Commands captured once, and replayed as ready-made packets behind one doorbell.

use super::argument::Uses;
use super::buffer::{Block, HostUse, Use};
use super::closure::{Closure, moving};
use super::commands::copy_of;
use super::enqueue::Draft;
use super::{
    Access, Argument, Buffer, Enqueue, Event, Group, Launch, Parameter, Plain, Stream, Transfer,
};
use aqlite_core::abi::KernelObject;
use aqlite_core::stream::{self as core_stream, Command, ReleaseFn, Step};
use aqlite_core::{Error, Result, Wait};
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, offset_of};
use core::ptr;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use heapless::Vec;
use zerocopy::IntoBytes;

/// The most distinct buffers in a recording.
const MAX_BUFFERS: usize = 64;

/// Follows a block that must be released with the recording.
#[derive(Clone, Copy)]
struct Link {
    block: *mut u8,
    release: ReleaseFn,
    earlier: *const Link,
}

/// A sequence of kernels, copies and fills, for any stream of the agent that it was made for.
///
/// It keeps its closures and buffers. Patching or dropping it waits for replays under way.
pub struct Recording {
    core: core_stream::Recording<'static>,
    /// Where `core` lies. Replays read it and patches map it, which keeps the two apart.
    memory: Buffer<u8>,
    /// Each with whether it is written.
    buffers: Vec<(Block, bool), MAX_BUFFERS>,
    newest_link: *const Link,
    id: u64,
    stream: Stream,
}

// SAFETY: whatever is recorded is `Send`.
unsafe impl Send for Recording {}
// SAFETY: whatever is recorded is `Sync`, and a shared reference can only replay.
unsafe impl Sync for Recording {}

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
    pub fn recording(&self, bytes: usize) -> Result<Recording> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let memory = self.buffer::<u8>(bytes)?;
        // SAFETY: the buffer is the recording's alone, and lives as long.
        let room =
            unsafe { core::slice::from_raw_parts_mut(memory.items().as_ptr().cast(), bytes) };
        Ok(Recording {
            core: core_stream::Recording::new(room, self.slot.tenancy().rules),
            memory,
            buffers: Vec::new(),
            newest_link: ptr::null(),
            id: NEXT_ID.fetch_add(1, Relaxed),
            stream: self.clone(),
        })
    }
}

impl Recording {
    /// Adds a command of one step, and returns its block.
    ///
    /// # Safety
    /// The command is sound at every replay, given that its uses are ordered and kept.
    unsafe fn push(&mut self, step: Step<'static>, draft: Draft<'_>) -> Result<*mut u8> {
        for used in draft.uses {
            match self.buffers.iter_mut().find(|(block, _)| block.is(used.block)) {
                Some((_, written)) => *written |= used.access.writes,
                None => (self.buffers.push((used.block.clone(), used.access.writes)))
                    .map_err(|_| Error::RecordingFull)?,
            }
        }
        let link_at = draft.size.checked_next_multiple_of(align_of::<Link>());
        let (steps, link_at) = ([step], link_at.ok_or(Error::RecordingFull)?);
        let size = draft.release.map_or(draft.size, |_| link_at.saturating_add(size_of::<Link>()));
        let command = Command::new(&steps).arguments_with(size, draft.alignment, draft.write);
        let command = draft.accesses.map_or(command, |all| command.accesses(all));
        // SAFETY: the caller's promise. The block was made long enough for a link.
        unsafe {
            let block = self.core.push(&command, self.stream.slot)?;
            if let Some(release) = draft.release {
                let link = block.add(link_at).cast::<Link>();
                link.write(Link { block, release, earlier: self.newest_link });
                self.newest_link = link;
            }
            Ok(block)
        }
    }

    fn node<P: ?Sized>(&self, place: *mut u8, len: usize) -> Node<P> {
        Node {
            recording: self.id,
            address: place.expose_provenance() as u64,
            len: len as u64,
            parameter: PhantomData,
        }
    }

    /// Records a closure as [`Enqueue::launch`] would run it, with a `parameter` that can be
    /// patched. A cooperative or printing launch, or one with a device queue, is refused.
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
        let launch = plain(launch.into())?;
        let (packet, mut uses) = (self.stream.closure_packet::<F>(&launch)?, Uses::default());
        arguments.declare(&mut uses)?;
        let closure = Closure::new(false, arguments.share(), parameter, kernel);
        // SAFETY: the block owns the closure and its buffers, whose uses are declared.
        let block =
            moving(closure, |draft| unsafe { self.push(Step::Dispatch(packet), uses.of(draft)) })?;
        Ok(self.node(block.wrapping_add(offset_of!(Closure<A, P, F>, parameter)), size_of::<P>()))
    }

    /// Records a kernel as [`Enqueue::launch_raw`] would run it.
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
        let (launch, enqueue) = (plain(launch.into())?, Enqueue::new(self.stream.slot));
        let block = enqueue.draft_raw(
            kernel,
            &launch,
            parameters,
            accesses,
            &mut |packet, needs, draft| {
                if needs.prints {
                    return Err(Error::Unsupported);
                }
                // SAFETY: the caller's promise.
                unsafe { self.push(Step::Dispatch(packet), draft) }
            },
        )?;
        Ok(self.node(block, Parameter::layout(parameters)?.0))
    }

    /// # Safety
    /// As for [`Recording::transfer`], given that `uses` are its own.
    unsafe fn transfer_using(&mut self, transfer: Transfer, uses: &[Use<'_>]) -> Result<()> {
        // SAFETY: the caller's promise.
        moving(transfer, |draft| unsafe { self.push(Step::Transfer, Draft { uses, ..draft }) })
            .map(drop)
    }

    /// Records a copy or a fill. On a GPU each replay hands it to a copy engine or the host.
    ///
    /// # Safety
    /// As for [`Enqueue::transfer`], at every replay.
    pub unsafe fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.transfer_using(*transfer, &[]) }
    }

    /// Records [`Enqueue::copy`].
    pub fn copy<T: Plain>(&mut self, to: &Buffer<T>, from: &Buffer<T>) -> Result<()> {
        // SAFETY: both sides are inside their buffers.
        unsafe { self.transfer_using(copy_of(to, from)?, &[to.used(true), from.used(false)]) }
    }

    /// Records [`Enqueue::fill`].
    pub fn fill<T: Plain>(&mut self, buffer: &Buffer<T>, pattern: &[T]) -> Result<()> {
        let fill = Transfer::fill(buffer.address(), buffer.bytes(), pattern.as_bytes())?;
        // SAFETY: the destination is the buffer.
        unsafe { self.transfer_using(fill, &[buffer.used(true)]) }
    }

    /// # Safety
    /// `len` bytes at `value` may replace those at `offset` in the node.
    unsafe fn overwrite<P: ?Sized>(
        &mut self,
        node: &Node<P>,
        offset: usize,
        value: *const u8,
        len: usize,
    ) -> Result<()> {
        if node.recording != self.id {
            return Err(Error::StaleHandle);
        }
        if offset.saturating_add(len) as u64 > node.len {
            return Err(Error::OutOfBounds);
        }
        let _idle = HostUse::begin(self.memory.used(true).block, Wait::FOREVER)?;
        let place: *mut u8 = ptr::with_exposed_provenance_mut(node.address as usize + offset);
        // SAFETY: the caller's promise, and no replay is under way.
        unsafe { place.copy_from_nonoverlapping(value, len) };
        Ok(())
    }

    /// Replaces a closure's parameter for later replays.
    pub fn patch<P: Copy>(&mut self, node: &Node<P>, parameter: P) -> Result<()> {
        // SAFETY: the node is a `P`.
        unsafe { self.overwrite(node, 0, ptr::from_ref(&parameter).cast(), size_of::<P>()) }
    }

    /// Replaces some of a raw kernel's packed arguments for later replays.
    ///
    /// # Safety
    /// As for [`Recording::launch_raw`]. The accesses that were declared still hold.
    pub unsafe fn patch_raw(
        &mut self,
        node: &Node<[u8]>,
        offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.overwrite(node, offset, bytes.as_ptr(), bytes.len()) }
    }
}

fn plain(launch: Launch<'_>) -> Result<Launch<'_>> {
    (!launch.has_services()).then_some(launch).ok_or(Error::Unsupported)
}

impl Drop for Recording {
    fn drop(&mut self) {
        // Inside a replay's own stream this cannot wait, and leaks what the replay needs.
        let idle = HostUse::begin(self.memory.used(true).block, Wait::FOREVER);
        if idle.is_err() {
            let _kept = ManuallyDrop::new(self.memory.clone());
            return;
        }
        // SAFETY: each link was written by `push`, and no replay can use the blocks any more.
        unsafe {
            while let Some(&link) = self.newest_link.as_ref() {
                (link.release)(link.block, 0);
                self.newest_link = link.earlier;
            }
        }
    }
}

impl Enqueue<'_> {
    /// Replays a recording, after all earlier commands and before all later ones.
    pub fn replay(&self, recording: &Recording) -> Result<Event> {
        let (own, made_for) = (self.slot.tenancy(), recording.stream.slot.tenancy());
        let device = own.agent.device_id();
        let is_same = ptr::addr_eq(own.agent, made_for.agent)
            || (device != 0 && device == made_for.agent.device_id());
        if own.native != made_for.native || !(own.native || is_same) {
            return Err(Error::InvalidQueue);
        }
        let mut uses: Vec<Use<'_>, { MAX_BUFFERS + 1 }> = Vec::new();
        let _ = uses.push(recording.memory.used(false));
        for (block, writes) in &recording.buffers {
            let access = if *writes { Access::write(0, 0) } else { Access::read(0, 0) };
            let _ = uses.push(Use { block, access });
        }
        // SAFETY: what was recorded is sound given its uses, and the recording waits for the replay.
        unsafe {
            self.submit(&Draft {
                uses: &uses,
                keeps_buffers: true,
                ..Draft::new(&[Step::Replay(recording.core.packets())])
            })
        }
    }
}
