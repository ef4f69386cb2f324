//! Kernel launches: their options, and the packing of their arguments.

use super::buffer::Use;
use super::enqueue::Command;
use super::kernel::KernelInfo;
use super::slot::Slot;
use super::{Access, Enqueue, Event, Stream};
use crate::abi::{Grid, KernelDispatch, KernelObject};
use crate::stream::Step;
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
    #[cfg(feature = "kfd")]
    pub(super) hidden: Option<&'a crate::code_object::HiddenArguments>,
}

impl<'a> Launch<'a> {
    /// Over `grid`, with nothing more. Sizes along the axes that it does not use are ignored.
    #[inline]
    pub const fn new(mut grid: Grid) -> Self {
        let mut axis = grid.dimensions as usize;
        while axis < 3 {
            (grid.size[axis], grid.workgroup[axis]) = (1, 1);
            axis += 1;
        }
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
            // SAFETY: the block has room at this offset, and the value is borrowed.
            unsafe { block.add(offset).copy_from_nonoverlapping(one.value.cast(), one.size) };
            offset += one.size;
        }
    }
}

/// A kernel of a stream's agent that has been looked up, and the layout of its argument block.
pub(super) struct RawLaunch<'l> {
    /// A GPU's stream and the launch, from which come the hidden arguments.
    #[cfg(feature = "kfd")]
    hidden: Option<(&'l super::gpu::GpuStream, &'l Launch<'l>)>,
    parameters: &'l [Parameter<'l>],
    accesses: Option<&'l [Access]>,
    pub kernel: KernelInfo,
    steps: [Step<'static>; 1],
    /// The bytes of the packed parameters.
    pub explicit_bytes: usize,
    alignment: usize,
    /// 0 if the kernel does not print.
    #[cfg(feature = "kfd")]
    print_buffer: u64,
}

impl<'l> RawLaunch<'l> {
    pub fn new(
        slot: &'l Slot,
        object: KernelObject,
        launch: &'l Launch<'l>,
        parameters: &'l [Parameter<'l>],
        accesses: Option<&'l [Access]>,
    ) -> Result<Self> {
        let kernel = slot.open().kernel_info(object, launch)?;
        let (explicit_bytes, alignment) = Parameter::layout(parameters)?;
        if !slot.open().is_native {
            slot.open().queue.entry.innermost().backend.check_launch(object, explicit_bytes)?;
        }
        let group_bytes = launch.group_bytes.saturating_add(kernel.group_bytes);
        let packet =
            launch.packet(object).group_memory(group_bytes).private_memory(kernel.private_bytes);
        let (steps, alignment) =
            ([Step::Dispatch(packet)], alignment.max(kernel.kernarg_alignment as usize));
        #[cfg(feature = "kfd")]
        let print_buffer =
            if kernel.prints { slot.print_buffer()?.expose_provenance() as u64 } else { 0 };
        Ok(Self {
            #[cfg(feature = "kfd")]
            hidden: slot.open().gpu.as_ref().map(|gpu| (gpu, launch)),
            parameters,
            accesses,
            kernel,
            steps,
            explicit_bytes,
            alignment,
            #[cfg(feature = "kfd")]
            print_buffer,
        })
    }

    /// Passes `submit` the command, whose block gets the parameters and any hidden arguments.
    #[inline]
    pub fn with_command<R>(&self, submit: impl FnOnce(Command<'_>) -> R) -> R {
        let size = self.explicit_bytes.max(self.kernel.kernarg_bytes as usize);
        let has_hidden = self.kernel.kernarg_bytes > 0;
        // SAFETY: the block has `size` bytes, aligned for every parameter.
        let write = |block: *mut u8| unsafe {
            block.write_bytes(0, if has_hidden { size } else { 0 });
            Parameter::pack(self.parameters, block);
            #[cfg(feature = "kfd")]
            if has_hidden && let Some((gpu, launch)) = self.hidden {
                let block = core::slice::from_raw_parts_mut(block, size);
                gpu.write_hidden(&self.kernel, launch, block, self.print_buffer);
            }
        };
        let command = Command::new(&self.steps).arguments_with(size, self.alignment, &write);
        submit(self.accesses.map_or(command, |all| command.accesses(all)))
    }
}

impl Enqueue<'_> {
    /// Enqueues `command`, which is one dispatch of `kernel`, as `launch` says.
    ///
    /// # Safety
    /// As for `submit`.
    #[inline]
    pub(super) unsafe fn submit_launch(
        &self,
        command: Command<'_>,
        launch: &Launch<'_>,
        kernel: &KernelInfo,
        uses: &[Use<'_>],
    ) -> Result<Event> {
        // SAFETY: both require what `submit` does.
        unsafe {
            match launch.has_services() || kernel.prints {
                true => self.launch_with_services(&command, launch, kernel, uses),
                false => self.submit(command, uses),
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
        let launch: Launch<'_> = launch.into();
        let raw = RawLaunch::new(self.slot, kernel, &launch, parameters, accesses)?;
        // SAFETY: the caller vouches for the kernel, its arguments and its accesses.
        raw.with_command(|command| unsafe {
            self.submit_launch(command, &launch, &raw.kernel, &[])
        })
    }
}
