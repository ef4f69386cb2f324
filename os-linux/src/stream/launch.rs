//! Kernel launches: their options, and the packing of their arguments.

use super::agent::Needs;
use super::enqueue::Draft;
use super::{Access, Enqueue, Event, Stream};
use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
use aqlite_core::stream::Step;
use aqlite_core::{Error, Result};
use core::ffi::c_void;
use core::marker::PhantomData;
use core::ptr;

/// How a kernel is launched. A [`Grid`] converts into one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(crate) grid: Grid,
    pub(crate) group_bytes: u32,
    pub(crate) cooperative: bool,
    pub(super) prints: bool,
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

    /// Runs all workgroups at once, so that they can [wait for each other](super::Services::sync_grid).
    /// On the CPU agent a grid with more of them than the stream has workers is refused.
    pub const fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }

    /// Lets the kernel [print](super::Services::print). The text comes out before its event completes.
    pub const fn printing(mut self) -> Self {
        self.prints = true;
        self
    }

    /// Lets the kernel enqueue children on `queue`, another stream of the same agent. Its event
    /// completes once that stream has drained, and fails if that stream faults. If a parent under
    /// way there is itself waiting for this stream, the kernel does not run, and its event fails
    /// with [`Error::WouldDeadlock`].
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
