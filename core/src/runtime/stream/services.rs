//! The services around a launch: a grid-wide sync, printing and child kernels.
//!
//! A launch that uses a service has a host step before its dispatch, and one after it for printing
//! and for children. No step waits: each is called again when the event that it needs has ended.
//! The argument block starts with the [`Services`], whose address is also in the word before the
//! kernel's arguments.

use super::options::STANDARD_OUTPUT;
use super::slot::{Slot, StreamRef};
use super::{Enqueue, Event, Launch, Stream};
use crate::abi::{Grid, KernelDispatch, KernelObject};
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*};
use crate::host::Ref;
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::Uncounted;
use crate::runtime::signal::SignalRef;
use crate::runtime::{Workgroup, context};
use crate::stream::{Command, ReleaseFn, Step};
use crate::sync::Mutex;
use crate::{Dispatch, Error, Order, Parker, Result, Wait};
use core::ops::Range;
use core::ptr;
use heapless::Vec;

/// How soon a workgroup that waits for the others first looks whether the queue has faulted.
const FAULT_POLL_NS: u64 = 1_000_000;
/// A print buffer starts with two 32-bit words: the bytes used, and the capacity.
pub(super) const PRINT_HEADER_BYTES: usize = 8;

/// What a launch's options give its kernel on the CPU agent.
#[repr(C, align(16))]
pub struct Services {
    /// A prologue's argument, which must be aligned as the block is.
    prologue_word: u32,
    slot: Uncounted<Slot>,
    /// Whoever launched it keeps it loaded.
    kernel: KernelObject,
    /// How many workgroups meet in a sync; 0 unless the launch is cooperative and native.
    groups: u64,
    arrivals: AtomicU64,
    parker: Parker,
    print_buffer: Option<*mut [u8]>,
    pub(super) children: Option<Children>,
    /// The kernel's part of the argument block, and its release function.
    arguments: Range<usize>,
    release: Option<ReleaseFn>,
}

/// What a parent kernel has for its children.
pub(super) struct Children {
    pub queue: StreamRef,
    /// Reaches 0 once the parent's kernel has completed. Children that share its buffers wait for it.
    pub gate: SignalRef,
    /// How many children the host has launched for the kernel, or why it could not go on.
    launched: Mutex<Result<usize>>,
}

impl Services {
    /// The services of a running native kernel.
    ///
    /// # Safety
    /// A stream launched it as cooperative, printing or with a device queue, and its argument
    /// address has not been replaced on the way.
    pub unsafe fn of<'a>(workgroup: &'a Workgroup<'_>) -> &'a Self {
        // SAFETY: such a launch has the services' address before its arguments.
        unsafe { &*workgroup.arguments::<*const Self>().sub(1).read() }
    }

    /// Returns once every workgroup has called it, with their earlier writes visible.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the launch is not cooperative, or the queue's fault. The kernel
    /// should then return.
    pub fn sync_grid(&self) -> Result<()> {
        if self.groups == 0 {
            return Err(Error::Unsupported);
        }
        let (hub, queue) = (self.slot.streams.signals.hub(), &self.slot.open().queue);
        // Release, and acquire below: each arrival's writes reach everyone who leaves.
        let target = (self.arrivals.fetch_add(1, Release) / self.groups + 1) * self.groups;
        let met = || self.arrivals.load(Acquire) >= target;
        if met() {
            self.parker.unpark(hub);
        }
        let ready = || met() || queue.fault().is_some();
        // A workgroup that ran on top of this one could not pass the next sync.
        context::without_help(|| {
            self.parker.park_until(hub, Wait::FOREVER, Some(FAULT_POLL_NS), ready)
        })?;
        queue.fault().filter(|_| !met()).map_or(Ok(()), Err)
    }

    /// Adds all of `text` to the kernel's output.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`] if the text does not fit the stream's print buffer, and
    /// [`Error::Unsupported`] if the launch is not a printing one.
    pub fn print(&self, text: &[u8]) -> Result<()> {
        let buffer = self.print_buffer.ok_or(Error::Unsupported)?;
        let grown = |used: u32| {
            let end = (used as usize).checked_add(text.len())?;
            (end <= buffer.len() - PRINT_HEADER_BYTES).then_some(end as u32)
        };
        // SAFETY: the buffer is this command's, and the range that is claimed is this call's.
        unsafe {
            // Relaxed: the dispatch's completion publishes the text.
            let used = (*buffer.cast::<AtomicU32>()).fetch_update(Relaxed, Relaxed, grown);
            let start = PRINT_HEADER_BYTES + used.map_err(|_| Error::OutOfMemory)? as usize;
            buffer.cast::<u8>().add(start).copy_from_nonoverlapping(text.as_ptr(), text.len());
        }
        Ok(())
    }

    /// The launch's device queue. Enqueue on it with [`Enqueue::try_now`], since it may be full of
    /// commands that wait for this kernel.
    pub fn device_queue(&self) -> Option<Stream> {
        self.children.as_ref().map(|children| Stream::new(children.queue.clone()))
    }

    /// The step before the dispatch.
    fn begin(&self, so_far: Result<()>) -> Result<()> {
        if let Some(buffer) = self.print_buffer {
            let capacity = (buffer.len() - PRINT_HEADER_BYTES) as u32;
            // SAFETY: the buffer is aligned, and no earlier command uses it any more.
            unsafe { buffer.cast::<[u32; 2]>().write([0, capacity]) };
        }
        so_far?;
        let (slot, streams) = (&*self.slot, &self.slot.streams);
        let mut common = streams.common.lock(PLATFORM);
        if self.groups > 0 {
            // Two cooperative grids could each take some of the workers, and wait for ever.
            let other =
                common.cooperative.and_then(|(index, sequence)| streams.event(index, sequence));
            if let Some(other) = other.filter(|other| !other.is_retired()) {
                return Err(slot.core().defer_until(other));
            }
            common.cooperative = Some((slot.index, slot.core().current_step() + 1));
        }
        if let Some(Children { queue, .. }) = &self.children {
            // In a circle of device queues, each parent's children would be behind the next parent.
            // The lock orders the links, and so keeps them free of circles.
            let next = |slot: &&Slot| streams.slot(slot.device_queue.load(Relaxed));
            if core::iter::successors(Some(&**queue), next).any(|other| ptr::eq(other, slot)) {
                return Err(Error::WouldDeadlock);
            }
            slot.device_queue.store(queue.index, Relaxed);
        }
        Ok(())
    }

    /// A step after the dispatch: writes out what the kernel printed, even if it then failed.
    fn write_output(&self, so_far: Result<()>) -> Result<()> {
        let descriptor = self.slot.open().output.as_ref().map_or(STANDARD_OUTPUT, |file| file.0);
        let mut written: Result<()> = Ok(());
        let mut output = |text: &[u8]| {
            let bytes = ptr::from_ref(text).cast_mut();
            // SAFETY: the text is only read.
            match unsafe { os::files().transfer(descriptor, None, bytes, true) } {
                Err(Error::Unsupported) => os::get().print(os::Console::Output, text),
                outcome => written = written.and(outcome),
            }
        };
        // SAFETY: the kernel has ended, and the next that prints has yet to begin.
        let buffer = unsafe { &*self.print_buffer.ok_or(Error::Unsupported)? };
        so_far.and(self.decode(buffer, &mut output)).and(written)
    }

    /// Turns the print buffer into text.
    fn decode(&self, buffer: &[u8], output: &mut dyn FnMut(&[u8])) -> Result<()> {
        #[cfg(feature = "kfd")]
        if let Some(gpu) = &self.slot.open().gpu {
            let Some(kernel) = gpu.kernel(self.kernel)? else { return Ok(()) };
            return kernel.decode_printf(buffer, &mut |_, text| output(text)).map(drop);
        }
        let used = u32::from_ne_bytes(*buffer.first_chunk().ok_or(Error::MalformedPrintf)?);
        let text = buffer.get(PRINT_HEADER_BYTES..).and_then(|text| text.get(..used as usize));
        text.map(output).ok_or(Error::MalformedPrintf)
    }

    /// The last step of a parent. Children may borrow its argument block, so only their end ends it.
    fn await_children(&self, so_far: Result<()>) -> Result<()> {
        let (slot, Some(children)) = (&*self.slot, &self.children) else { return so_far };
        match so_far {
            Ok(()) => children.gate.store(0, Order::Release),
            Err(cause) => children.gate.fail(cause),
        }
        if slot.device_queue.load(Relaxed) == u32::MAX {
            return so_far;
        }
        let queue = &*children.queue;
        let newest = || queue.core().last().map_or(0, |event| event.sequence);
        // A child enqueues its own children before it ends, so this goes on until none has.
        loop {
            let last = queue.core().event(newest());
            if !last.is_retired() {
                return Err(slot.core().defer_until(last));
            }
            let fault = queue.open().queue.fault().map_or(Ok(()), Err);
            let launched = so_far.and(fault).and(*children.launched.lock(PLATFORM));
            // A native parent has enqueued its children itself.
            #[cfg(feature = "kfd")]
            let launched = match launched {
                Ok(count) if slot.open().gpu.is_some() => {
                    let end = ptr::from_ref(self).addr() + self.arguments.end;
                    // SAFETY: the parent's arguments end there, and its device queue has drained.
                    unsafe { super::gpu::launch_children(end, count, &queue.open().enqueue) }
                }
                launched => launched,
            };
            *children.launched.lock(PLATFORM) = launched;
            if newest() == last.sequence {
                slot.device_queue.store(u32::MAX, Relaxed);
                // Releases the children's closures.
                queue.core().advance();
                return launched.map(drop);
            }
        }
    }

    /// # Safety
    /// The block starts with a `Services`, and this is its one release.
    unsafe fn release(block: *mut u8, _len: usize) {
        // SAFETY: `launch_with_services` wrote the services, and the kernel's arguments in that range.
        let Self { slot, children, .. } = unsafe {
            let this = block.cast::<Self>().read();
            this.release
                .inspect(|release| release(block.add(this.arguments.start), this.arguments.len()));
            this
        };
        if let Some(Children { queue, .. }) = children {
            let ended = slot.streams.slot(queue.index);
            drop(queue);
            ended.inspect(|queue| _ = queue.parents.fetch_sub(1, Relaxed));
        }
    }
}

/// A host step that calls a method of the [`Services`] at the start of its argument block.
macro_rules! step {
    ($method:ident) => {
        // SAFETY: only `launch_with_services` makes these steps, for a block that starts so.
        Step::Host(|block, so_far| unsafe { &*block.cast::<Services>() }.$method(so_far))
    };
}

impl Enqueue<'_> {
    /// How many workgroups of a cooperative launch meet on the CPU agent.
    fn cooperating_groups(&self, packet: &KernelDispatch) -> Result<u64> {
        let open = self.slot.open();
        if !open.is_cooperative {
            return Err(Error::Unsupported);
        }
        if !open.is_native {
            return (open.gpu_id() != 0).then_some(0).ok_or(Error::Unsupported);
        }
        let mut mask = [0u32; os::MAX_CORES as usize / 32];
        open.queue.cu_mask(&mut mask)?;
        let workers: u32 = mask.iter().map(|word| word.count_ones()).sum();
        let groups = Dispatch::new(packet, 0, &open.rules)?.group_count();
        (groups <= workers.into()).then_some(groups).ok_or(Error::GridTooLarge)
    }

    /// Enqueues `command`, which is one dispatch, with the steps that `launch` asks for around it.
    ///
    /// # Safety
    /// As for `submit`.
    #[inline(never)]
    pub(super) unsafe fn launch_with_services(
        &self,
        command: &Command<'_, '_>,
        launch: &Launch<'_>,
    ) -> Result<Event> {
        let (slot, streams) = (&*self.slot, &self.slot.streams);
        let &[Step::Dispatch(mut packet)] = command.steps else { return Err(Error::InvalidPacket) };
        let groups = if launch.cooperative { self.cooperating_groups(&packet)? } else { 0 };
        let print_buffer = launch.prints.then(|| slot.print_buffer()).transpose()?;
        let children = match launch.device_queue.map(Stream::reference) {
            Some(queue) if queue.index == slot.index || !queue.streams.is_grouped_with(streams) => {
                return Err(Error::InvalidQueue);
            }
            Some(queue) if !slot.open().shares_agent_with(queue.open()) => {
                return Err(Error::Unsupported);
            }
            Some(queue) => {
                queue.start_server()?;
                Some((queue, streams.signals.create_internal(1)?))
            }
            None => None,
        };
        let (kernel, alignment) =
            (packet.kernel_object, command.alignment.max(align_of::<Services>()));
        let offset = (size_of::<Services>() + size_of::<usize>()).next_multiple_of(alignment);
        let write = |block: *mut u8| {
            let services = Services {
                prologue_word: launch.prologue.map_or(0, |(_, word)| word),
                // SAFETY: a slot outlasts its commands.
                slot: unsafe { Uncounted::new(slot) },
                kernel,
                groups,
                arrivals: AtomicU64::new(0),
                parker: Parker::new(),
                print_buffer,
                children: children.as_ref().map(|(queue, gate)| {
                    queue.parents.fetch_add(1, Relaxed);
                    Children {
                        queue: Ref::clone(queue),
                        gate: gate.clone(),
                        launched: Mutex::new(Ok(0)),
                    }
                }),
                arguments: offset..offset + command.size,
                release: command.release,
            };
            // SAFETY: the block has room for both before `offset`, and for the arguments after it.
            unsafe {
                block.cast::<Services>().write(services);
                block.add(offset).cast::<*mut u8>().sub(1).write(block);
                command.write_arguments(block.add(offset));
            }
        };
        packet.kernarg_address = offset as u64;
        let prologue = launch.prologue.map(|(object, _)| KernelDispatch::new(object, Grid::SINGLE));
        let steps = [
            Some(step!(begin)),
            prologue.map(Step::Dispatch),
            Some(Step::Dispatch(packet)),
            print_buffer.map(|_| step!(write_output)),
            children.as_ref().map(|_| step!(await_children)),
        ];
        let steps: Vec<Step<'_>, 5> = steps.into_iter().flatten().collect();
        let size = offset.saturating_add(command.size);
        let whole = Command::new(&steps).arguments_with(size, alignment, &write);
        // SAFETY: the dispatch finds the arguments of `command`, and the steps their services.
        unsafe { self.submit(whole.release(Services::release)) }
    }
}
