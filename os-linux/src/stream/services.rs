//! The services around a launch: a grid-wide sync, printing and child kernels.
//!
//! A launch that uses a service is a command of three steps: one on the host that sets the
//! service up, the dispatch, and one on the host that winds it up. Its block starts with the
//! [`Services`], whose address is also in the word before the kernel's arguments.

use super::agent::Needs;
use super::enqueue::Draft;
use super::file::write_all;
use super::slot::{Slot, StreamPin};
use super::{Enqueue, Event, Launch, Stream};
use crate::Workgroup;
use crate::signal::SignalPin;
use aqlite_core::abi::{KernelDispatch, KernelObject};
use aqlite_core::stream::{ReleaseFn, Step};
use aqlite_core::sync::without_unwinding;
use aqlite_core::{Dispatch, Error, Order, Parker, Result, Wait};
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use heapless::Vec;

/// How soon a workgroup that waits for the others first looks whether the queue has faulted.
const FAULT_POLL_NS: u64 = 1_000_000;

/// What a launch's options give its kernel on the CPU agent.
#[repr(C, align(16))]
pub struct Services {
    /// A prologue's argument, which must be aligned as the block is.
    prologue_word: u32,
    slot: &'static Slot,
    kernel: KernelObject,
    /// How many workgroups meet in a sync; 0 unless the launch is cooperative and native.
    groups: u64,
    arrivals: AtomicU64,
    parker: Parker,
    has_workers: AtomicBool,
    prints: bool,
    /// The device queue, and the signal that reaches 0 once the kernel has completed.
    children: Option<(StreamPin, SignalPin)>,
    arguments: (usize, usize),
    release: Option<ReleaseFn>,
}

impl Services {
    /// The services of a running native kernel.
    ///
    /// # Safety
    /// A stream launched it as cooperative, printing or with a device queue, and its argument
    /// address has not been replaced on the way.
    pub unsafe fn of<'a>(workgroup: &'a Workgroup<'_>) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*workgroup.arguments::<*const Self>().sub(1).read() }
    }

    /// Returns once every workgroup has called it, with their earlier writes visible. Fails if the
    /// launch is not cooperative, or if the queue faults; the kernel should then return.
    pub fn sync_grid(&self) -> Result<()> {
        if self.groups == 0 {
            return Err(Error::Unsupported);
        }
        let (hub, queue) = (self.slot.state.hub, &self.slot.tenancy().queue);
        // Release, and acquire below: each arrival's writes reach everyone who leaves.
        let target = (self.arrivals.fetch_add(1, Release) / self.groups + 1) * self.groups;
        let met = || self.arrivals.load(Acquire) >= target;
        if met() {
            self.parker.unpark(hub);
        }
        let ready = || met() || queue.fault().is_some();
        self.parker.park_until(hub, Wait::FOREVER, Some(FAULT_POLL_NS), ready)?;
        queue.fault().filter(|_| !met()).map_or(Ok(()), Err)
    }

    /// Adds `text` to the kernel's output, whole. What does not fit the stream's print buffer is
    /// refused with [`Error::OutOfMemory`].
    pub fn print(&self, text: &[u8]) -> Result<()> {
        let buffer = self.slot.tenancy().print_buffer;
        if !self.prints {
            return Err(Error::Unsupported);
        }
        let grown = |used: u32| {
            let end = (used as usize).checked_add(text.len())?;
            (end <= buffer.len() - 8).then_some(end as u32)
        };
        // SAFETY: the buffer is this command's, and the range that is claimed is this call's.
        unsafe {
            // Relaxed: the dispatch's completion publishes the text.
            let used = AtomicU32::from_ptr(buffer.cast()).fetch_update(Relaxed, Relaxed, grown);
            let place = buffer.cast::<u8>().add(8 + used.map_err(|_| Error::OutOfMemory)? as usize);
            place.copy_from_nonoverlapping(text.as_ptr(), text.len());
        }
        Ok(())
    }

    /// The launch's device queue. Enqueue on it with [`Enqueue::try_now`]: a kernel that waits
    /// for room holds a worker that the children need.
    pub fn device_queue(&self) -> Option<Stream> {
        let (queue, _) = self.children.as_ref()?;
        Some(Stream::new(StreamPin::new(queue.get())))
    }

    /// The device queue, and the signal that children wait on if they share the parent's buffers.
    pub(super) fn children(&self) -> Option<(&'static Slot, &'static aqlite_core::Signal)> {
        self.children.as_ref().map(|(queue, gate)| (queue.get(), gate.get()))
    }

    /// # Safety
    /// This is the first step of a command whose block starts with a `Services`.
    unsafe fn begin(block: *mut u8, so_far: Result<()>) -> Result<()> {
        // SAFETY: the caller's promise.
        let this: &Self = unsafe { &*block.cast() };
        if so_far.is_ok() && this.groups > 0 {
            // Two cooperative grids could each take some of the workers, and wait for ever.
            if this.slot.state.streams.cooperating.swap(true, Relaxed) {
                return Err(Error::WouldBlock);
            }
            this.has_workers.store(true, Relaxed);
        }
        if this.prints {
            let buffer = this.slot.tenancy().print_buffer;
            // SAFETY: the buffer is aligned, and no earlier command uses it any more.
            unsafe { buffer.cast::<[u32; 2]>().write([0, (buffer.len() - 8) as u32]) };
        }
        so_far?;
        this.children().map_or(Ok(()), |(queue, _)| this.slot.await_children_on(Some(queue)))
    }

    /// # Safety
    /// As for `begin`, and this is the last step.
    unsafe fn end(block: *mut u8, so_far: Result<()>) -> Result<()> {
        // SAFETY: the caller's promise.
        let this: &Self = unsafe { &*block.cast() };
        let (tenancy, mut outcome) = (this.slot.tenancy(), so_far);
        if this.has_workers.load(Relaxed) {
            this.slot.state.streams.cooperating.store(false, Relaxed);
        }
        if this.prints {
            let mut written: Result<()> = Ok(());
            let mut output =
                |text: &[u8]| written = written.and(write_all(tenancy.print_to(), text));
            // SAFETY: the kernel has ended, and the next has yet to begin.
            let printed =
                tenancy.agent.print(this.kernel, unsafe { &*tenancy.print_buffer }, &mut output);
            outcome = outcome.and(printed).and(written);
        }
        if let Some((queue, gate)) = this.children() {
            match so_far {
                Ok(()) => gate.store(0, Order::Release),
                Err(cause) => gate.fail(cause),
            }
            if let Some(stream) = this.device_queue().filter(|_| so_far.is_ok()) {
                let arguments = ptr::slice_from_raw_parts(
                    block.wrapping_add(this.arguments.0),
                    this.arguments.1,
                );
                // SAFETY: these are the parent's arguments and device queue.
                outcome = outcome.and(unsafe { tenancy.agent.run_children(arguments, &stream) });
            }
            // A child enqueues its own children before it ends. Children may borrow this block, so
            // nothing but their end may end the loop.
            let newest = || queue.core.last().map(|event| event.sequence);
            while this.slot.awaited().is_some() {
                let (before, finished) = (newest(), queue.core.finish(Wait::FOREVER));
                if finished != Err(Error::WouldDeadlock) && newest() == before {
                    outcome = outcome.and(finished).and(this.slot.await_children_on(None));
                }
            }
        }
        outcome
    }

    /// # Safety
    /// The block starts with a `Services`, and this is its one release.
    unsafe fn release(block: *mut u8, _len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let this = block.cast::<Self>().read();
            if let Some(release) = this.release {
                release(block.add(this.arguments.0), this.arguments.1);
            }
            without_unwinding(|| drop(this));
        }
    }
}

impl Slot {
    /// The device queue of the parent that is under way on this stream. There is at most one.
    fn awaited(&self) -> Option<&'static Slot> {
        self.state.streams.slot(self.awaited.load(Relaxed))
    }

    /// Notes a parent's start or, with `None`, its end. A start that would close a circle of
    /// streams is refused: each one's children would queue behind the next one's parent.
    fn await_children_on(&self, queue: Option<&'static Slot>) -> Result<()> {
        // The lock orders the links, and keeps them free of circles.
        let _shared = self.state.streams.shared.lock(self.state.platform);
        if core::iter::successors(queue, |slot| slot.awaited()).any(|slot| ptr::eq(slot, self)) {
            return Err(Error::WouldDeadlock);
        }
        self.awaited.store(queue.map_or(u32::MAX, |queue| queue.index), Relaxed);
        Ok(())
    }
}

impl Enqueue<'_> {
    /// How many workgroups of a cooperative launch meet on the CPU agent.
    fn cooperating_groups(&self, packet: &KernelDispatch) -> Result<u64> {
        let tenancy = self.slot.tenancy();
        if !tenancy.cooperative {
            return Err(Error::Unsupported);
        }
        if !tenancy.native {
            return Ok(0);
        }
        let mut mask = [0u32; crate::sys::cpus::MAX_CPUS as usize / 32];
        tenancy.queue.cu_mask(&mut mask)?;
        let workers: u32 = mask.iter().map(|word| word.count_ones()).sum();
        let groups = Dispatch::new(packet, 0, &tenancy.rules)?.group_count();
        (groups <= workers.into()).then_some(groups).ok_or(Error::GridTooLarge)
    }

    /// # Safety
    /// As for `submit`.
    #[inline(never)]
    pub(super) unsafe fn dispatch_with_services(
        &self,
        mut packet: KernelDispatch,
        launch: &Launch<'_>,
        needs: &Needs,
        draft: Draft<'_>,
    ) -> Result<Event> {
        let (slot, state) = (self.slot, self.slot.state);
        let groups = if launch.cooperative { self.cooperating_groups(&packet)? } else { 0 };
        let children = match launch.device_queue.map(|queue| queue.pin.get()) {
            Some(queue) if ptr::eq(queue, slot) || !ptr::eq(queue.state, state) => {
                return Err(Error::InvalidQueue);
            }
            Some(queue) if !slot.tenancy().can_parent(queue.tenancy()) => {
                return Err(Error::Unsupported);
            }
            Some(queue) => Some((queue, state.signals.create_internal(1)?)),
            None => None,
        };
        let alignment = draft.alignment.max(align_of::<Services>());
        let offset = (size_of::<Services>() + size_of::<usize>()).next_multiple_of(alignment);
        let write = |block: *mut u8| {
            let services = Services {
                prologue_word: needs.prologue.map_or(0, |(_, word)| word),
                slot,
                kernel: packet.kernel_object,
                groups,
                arrivals: AtomicU64::new(0),
                parker: Parker::new(),
                has_workers: AtomicBool::new(false),
                prints: launch.prints || needs.prints,
                children: (children.as_ref())
                    .map(|(queue, gate)| (StreamPin::new(queue), gate.clone())),
                arguments: (offset, draft.size),
                release: draft.release,
            };
            // SAFETY: the block has room for both before `offset`, and is aligned for them.
            unsafe {
                block.cast::<Services>().write(services);
                block.add(offset).cast::<*mut u8>().sub(1).write(block);
                (draft.write)(block.add(offset));
            }
        };
        packet.kernarg_address = offset as u64;
        let prologue = needs.prologue.map(|(packet, _)| Step::Dispatch(packet));
        let mut steps: Vec<Step<'static>, 4> = Vec::new();
        let all = [Some(Step::Host(Services::begin)), prologue, Some(Step::Dispatch(packet))];
        for step in all.into_iter().flatten().chain([Step::Host(Services::end)]) {
            let _ = steps.push(step);
        }
        // SAFETY: the caller's promise, and the block is what the steps expect.
        unsafe {
            self.submit(&Draft {
                steps: &steps,
                size: offset.saturating_add(draft.size),
                alignment,
                write: &write,
                release: Some(Services::release),
                ..draft
            })
        }
    }
}
