//! Kernel launches, and the services around them: a grid-wide sync, printing and child kernels.
//!
//! A launch that uses a service is a command of three steps: one on the host that sets the
//! service up, the dispatch, and one on the host that winds it up. Its block starts with the
//! [`Services`], whose address is also in the word before the kernel's arguments.

use super::agent::Needs;
use super::enqueue::Draft;
use super::file::write_all;
use super::table::{Slot, StreamPin};
use super::{Access, Enqueue, Event, Stream};
use crate::Workgroup;
use crate::signal::SignalPin;
use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
use aqlite_core::stream::{ReleaseFn, Step};
use aqlite_core::sync::Parker;
use aqlite_core::{Dispatch, Error, Order, Result, Wait};
use core::ffi::c_void;
use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use heapless::Vec;

/// How soon a workgroup that waits for the others first looks whether the queue has faulted.
const FAULT_POLL_NS: u64 = 1_000_000;

/// How a kernel is launched. A [`Grid`] converts into one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) grid: Grid,
    pub(crate) group_bytes: u32,
    pub(crate) cooperative: bool,
    prints: bool,
    pub(crate) device_queue: Option<&'a Stream>,
    #[cfg(feature = "kfd")]
    pub(crate) hidden: Option<&'a crate::executable::HiddenArguments>,
}

impl<'a> Launch<'a> {
    /// Over `grid`, with nothing more.
    pub const fn new(grid: Grid) -> Self {
        Self {
            grid,
            group_bytes: 0,
            cooperative: false,
            prints: false,
            device_queue: None,
            #[cfg(feature = "kfd")]
            hidden: None,
        }
    }

    /// Gives each workgroup this much dynamic group memory.
    pub const fn group_memory(mut self, bytes: u32) -> Self {
        self.group_bytes = bytes;
        self
    }

    /// Runs all workgroups at once, so that they can [wait for each other](Services::sync_grid).
    /// On the CPU agent a grid with more of them than the stream has workers is refused.
    pub const fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }

    /// Lets the kernel [print](Services::print). The text comes out before its event completes.
    pub const fn printing(mut self) -> Self {
        self.prints = true;
        self
    }

    /// Lets the kernel enqueue children on `queue`, another stream of the same agent. Its event
    /// completes once that stream has drained, and fails if that stream faults.
    pub const fn device_queue(mut self, queue: &'a Stream) -> Self {
        self.device_queue = Some(queue);
        self
    }

    /// Gives a GPU kernel the hidden arguments that the stream does not supply itself, such as a
    /// global offset or a hostcall buffer.
    #[cfg(feature = "kfd")]
    pub const fn hidden(mut self, values: &'a crate::executable::HiddenArguments) -> Self {
        self.hidden = Some(values);
        self
    }

    #[inline]
    pub(super) fn has_services(&self) -> bool {
        self.cooperative | self.prints | self.device_queue.is_some()
    }

    #[inline]
    pub(super) fn packet(&self, kernel: KernelObject) -> KernelDispatch {
        KernelDispatch::new(kernel, self.grid).group_memory(self.group_bytes)
    }
}

impl From<Grid> for Launch<'_> {
    #[inline]
    fn from(grid: Grid) -> Self {
        Self::new(grid)
    }
}

/// One argument of a kernel. Arguments are packed in order, each at its alignment. The layout is C's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Parameter<'a> {
    value: *const c_void,
    size: usize,
    alignment: usize,
    borrow: PhantomData<&'a ()>,
}

impl<'a> Parameter<'a> {
    /// A bitwise copy of `value`.
    pub const fn new<T: ?Sized>(value: &'a T) -> Self {
        Self {
            value: ptr::from_ref(value).cast(),
            size: size_of_val(value),
            alignment: align_of_val(value),
            borrow: PhantomData,
        }
    }

    /// Replaces the alignment, a power of two.
    #[must_use]
    pub const fn aligned(mut self, alignment: usize) -> Self {
        self.alignment = alignment;
        self
    }

    /// The size and alignment of `all`, packed.
    pub(super) fn layout(all: &[Self]) -> Result<(usize, usize)> {
        all.iter().try_fold((0, 1), |(size, alignment): (usize, usize), one| {
            if !one.alignment.is_power_of_two() || (one.value.is_null() && one.size > 0) {
                return Err(Error::InvalidArgument);
            }
            let end = size
                .checked_next_multiple_of(one.alignment)
                .and_then(|at| at.checked_add(one.size));
            Ok((end.ok_or(Error::ArgumentsTooLarge)?, alignment.max(one.alignment)))
        })
    }

    /// # Safety
    /// `block` has the layout of `all`.
    pub(super) unsafe fn pack(all: &[Self], block: *mut u8) {
        let mut offset: usize = 0;
        for one in all {
            offset = offset.next_multiple_of(one.alignment.max(1));
            // SAFETY: the caller's promise, and the value is borrowed.
            unsafe { block.add(offset).copy_from_nonoverlapping(one.value.cast(), one.size) };
            offset += one.size;
        }
    }
}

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
        so_far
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
            let mut output = |text: &[u8]| written = written.and(write_all(tenancy.print_to, text));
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
            loop {
                let (before, finished) = (newest(), queue.core.finish(Wait::FOREVER));
                if finished != Err(Error::WouldDeadlock) && newest() == before {
                    break outcome = outcome.and(finished);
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
        }
    }
}

impl Enqueue<'_> {
    /// Launches `kernel` with `draft`'s block for its arguments. The draft's steps are ignored.
    ///
    /// # Safety
    /// As for `submit`.
    #[inline]
    pub(super) unsafe fn dispatch(
        &self,
        packet: KernelDispatch,
        launch: &Launch<'_>,
        needs: &Needs,
        draft: Draft<'_>,
    ) -> Result<Event> {
        // SAFETY: the caller's promise.
        unsafe {
            if launch.has_services() || needs.prints {
                return self.dispatch_with_services(packet, launch, needs, draft);
            }
            self.submit(&Draft { steps: &[Step::Dispatch(packet)], ..draft })
        }
    }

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
    unsafe fn dispatch_with_services(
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

    /// Launches a kernel of the stream's agent: a [registered](crate::Runtime::register_kernel)
    /// function, or a kernel of a code object. With `accesses` it may overlap its neighbours.
    ///
    /// # Safety
    /// The kernel is sound to run with these arguments until its event has ended, and touches no
    /// memory beyond `accesses` that another command of the stream may.
    pub unsafe fn launch_raw<'l>(
        &self,
        kernel: KernelObject,
        launch: impl Into<Launch<'l>>,
        parameters: &[Parameter<'_>],
        accesses: Option<&[Access]>,
    ) -> Result<Event> {
        let launch = launch.into();
        // SAFETY: the caller's promise.
        self.draft_raw(kernel, &launch, parameters, accesses, &mut |packet, needs, draft| unsafe {
            self.dispatch(packet, &launch, needs, draft)
        })
    }

    /// Packs the arguments of a kernel of the stream's agent, and passes the result on.
    pub(super) fn draft_raw<R>(
        &self,
        kernel: KernelObject,
        launch: &Launch<'_>,
        parameters: &[Parameter<'_>],
        accesses: Option<&[Access]>,
        then: &mut dyn FnMut(KernelDispatch, &Needs, Draft<'_>) -> Result<R>,
    ) -> Result<R> {
        let tenancy = self.slot.tenancy();
        let needs = tenancy.agent.needs(kernel, launch)?;
        let (explicit, alignment) = Parameter::layout(parameters)?;
        let size = explicit.max(needs.kernarg_bytes as usize);
        let packet = (launch.packet(kernel))
            .group_memory(launch.group_bytes.saturating_add(needs.group_bytes))
            .private_memory(needs.private_bytes);
        let prints = launch.prints || needs.prints;
        let print_buffer = if prints { tenancy.print_buffer.expose_provenance() } else { 0 };
        // SAFETY: the block has `size` bytes, aligned for every parameter.
        let write = |block: *mut u8| unsafe {
            let has_hidden = needs.kernarg_bytes > 0;
            block.write_bytes(0, if has_hidden { size } else { 0 });
            Parameter::pack(parameters, block);
            if has_hidden {
                let block = core::slice::from_raw_parts_mut(block, size);
                tenancy.agent.write_hidden(&packet, launch, block, print_buffer as u64);
            }
        };
        let draft = Draft {
            size,
            alignment: alignment.max(needs.kernarg_alignment as usize),
            write: &write,
            accesses,
            ..Draft::new(&[])
        };
        then(packet, &needs, draft)
    }
}
