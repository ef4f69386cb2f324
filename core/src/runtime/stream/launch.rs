//! Kernel launches: their options, and the packing of their arguments.

use super::slot::Slot;
use super::{Access, Enqueue, Event, Stream};
use crate::abi::{Grid, KernelDispatch, KernelObject};
use crate::stream::{Command, Step};
use crate::{Error, Result};
use core::ffi::c_void;
use core::marker::PhantomData;
use core::ptr;

/// How a kernel is launched. A [`Grid`] converts into one.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Launch<'a> {
    pub(super) grid: Grid,
    pub(super) group_bytes: u32,
    pub(super) cooperative: bool,
    pub(super) prints: bool,
    pub(super) device_queue: Option<&'a Stream>,
    /// A kernel that must run once before a cooperative one, and the word that is its argument.
    pub(super) prologue: Option<(KernelObject, u32)>,
    #[cfg(feature = "kfd")]
    pub(super) hidden: Option<&'a crate::code_object::HiddenArguments>,
}

impl<'a> Launch<'a> {
    /// Over `grid`, with nothing more. Sizes along the axes that it does not use are ignored.
    #[inline]
    pub const fn new(grid: Grid) -> Self {
        // Whole arrays are replaced, since a store to one element would stall the load that copies them.
        let ([x, y, z], [across, down, deep]) = (grid.size, grid.workgroup);
        let (y, down) = if grid.dimensions < 2 { (1, 1) } else { (y, down) };
        let (z, deep) = if grid.dimensions < 3 { (1, 1) } else { (z, deep) };
        let grid = Grid { size: [x, y, z], workgroup: [across, down, deep], ..grid };
        Self {
            grid,
            group_bytes: 0,
            cooperative: false,
            prints: false,
            device_queue: None,
            prologue: None,
            #[cfg(feature = "kfd")]
            hidden: None,
        }
    }

    /// Gives each workgroup this many bytes of dynamic group memory. Default: 0.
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
    /// with [`Error::WouldDeadlock`]. So does a command on `queue` that waits for the kernel's event
    /// while the kernel waits for it.
    pub const fn device_queue(mut self, queue: &'a Stream) -> Self {
        self.device_queue = Some(queue);
        self
    }

    /// Gives a GPU kernel the hidden arguments that the stream does not supply itself, such as a
    /// global offset or a hostcall buffer.
    #[cfg(feature = "kfd")]
    pub const fn hidden(mut self, values: &'a crate::code_object::HiddenArguments) -> Self {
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
    fn layout(all: &[Self]) -> Result<(usize, usize)> {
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
    unsafe fn pack(all: &[Self], block: *mut u8) {
        let mut offset: usize = 0;
        for one in all {
            offset = offset.next_multiple_of(one.alignment.max(1));
            // SAFETY: the block has room at this offset, and the value is borrowed.
            unsafe { block.add(offset).copy_from_nonoverlapping(one.value.cast(), one.size) };
            offset += one.size;
        }
    }
}

impl Slot {
    /// Passes `submit` the command for a kernel of the stream's agent, the launch with whatever the
    /// kernel itself adds to it, and the bytes of the packed parameters.
    #[inline]
    pub(super) fn raw_command<'s, R>(
        &self,
        kernel: KernelObject,
        launch: &Launch<'_>,
        parameters: &[Parameter<'_>],
        accesses: Option<&[Access]>,
        mut submit: impl FnMut(Command<'_, 's>, &Launch<'_>, usize) -> Result<R>,
    ) -> Result<R> {
        let (open, (size, alignment)) = (self.open(), Parameter::layout(parameters)?);
        if !open.is_native {
            open.queue.entry.innermost().backend.check_launch(kernel, size)?;
        }
        // SAFETY: the block has at least the size and the alignment that the command asks for.
        let pack = |block: *mut u8| unsafe { Parameter::pack(parameters, block) };
        let steps = [Step::Dispatch(launch.packet(kernel))];
        let command = Command::new(&steps).arguments_with(size, alignment, &pack);
        let command = accesses.map_or(command, |all| command.accesses(all));
        #[cfg(feature = "kfd")]
        if let Some(gpu) = &open.gpu {
            let submit =
                &mut |command: Command<'_, 's>, launch: &Launch<'_>| submit(command, launch, size);
            return gpu.complete_command(self, kernel, launch, command, submit);
        }
        submit(command, launch, size)
    }
}

impl Enqueue<'_> {
    /// Enqueues `command`, which is one dispatch, as `launch` says.
    ///
    /// # Safety
    /// As for `submit`.
    #[inline(always)]
    pub(super) unsafe fn submit_launch<'s>(
        &'s self,
        command: Command<'_, 's>,
        launch: &Launch<'_>,
    ) -> Result<Event> {
        // SAFETY: both require what `submit` does.
        unsafe {
            match launch.has_services() {
                true => self.launch_with_services(&command, launch),
                false => self.submit(command),
            }
        }
    }

    /// Launches a kernel of the stream's agent: a [registered](crate::runtime::Runtime::register_kernel)
    /// function, or a kernel of a code object. With `accesses` it may overlap its neighbours.
    ///
    /// # Errors
    /// [`Error::InvalidKernel`] if a GPU does not know the kernel, and [`Error::InvalidArgument`]
    /// if a parameter's alignment is not a power of two. A bad shape or argument block is refused
    /// as by [`Enqueue::launch`]. Also [those of any command](Enqueue#errors).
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
        self.slot.raw_command(kernel, &launch.into(), parameters, accesses, |command, launch, _| {
            // SAFETY: the caller vouches for the kernel, its arguments and its accesses.
            unsafe { self.submit_launch(command, launch) }
        })
    }
}
