//! Rust closures as kernels. All share one kernel object, and carry their code in their block.

use super::argument::Uses;
use super::enqueue::command_owning;
use super::{Argument, Enqueue, Event, Launch, Services, Transfer};
use crate::abi::KernelDispatch;
use crate::runtime::Workgroup;
use crate::stream::{Command, Dependency, Step};
use crate::{Error, Result};
use core::ffi::c_void;
use core::fmt::{self, Write};
use core::mem::needs_drop;
use core::ops::Deref;

/// The longest text of one [`Group::print`].
const MAX_PRINT: usize = 1024;

type Entry = unsafe fn(&mut Workgroup<'_>);

/// # Safety
/// The arguments start with an [`Entry`] that is sound to call with them.
pub(super) unsafe extern "C" fn run_closure(workgroup: &mut Workgroup<'_>, _context: *mut c_void) {
    // SAFETY: only streams dispatch this kernel, with a `Closure` or a `Child`.
    unsafe { workgroup.arguments::<Entry>().read()(workgroup) }
}

/// # Safety
/// The arguments are a [`Transfer`] that is sound to run.
pub(super) unsafe extern "C" fn run_transfer(workgroup: &mut Workgroup<'_>, _context: *mut c_void) {
    // SAFETY: only streams dispatch this kernel, with a workgroup for each part.
    unsafe { (*workgroup.arguments::<Transfer>()).run(workgroup.id[0]) }
}

/// One workgroup of a closure whose arguments are an `A`. It dereferences to its [`Workgroup`].
pub struct Group<'a, 'w, A> {
    workgroup: &'a mut Workgroup<'w>,
    arguments: &'a A,
    /// Those of the kernel that the host launched, of which a child has only the device queue.
    services: Option<&'a Services>,
    is_child: bool,
}

impl<'w, A> Deref for Group<'_, 'w, A> {
    type Target = Workgroup<'w>;

    #[inline]
    fn deref(&self) -> &Workgroup<'w> {
        self.workgroup
    }
}

impl<A: Argument> Group<'_, '_, A> {
    /// As [`Workgroup::group_memory`].
    pub fn group_memory(&mut self) -> &mut [u8] {
        self.workgroup.group_memory()
    }

    /// As [`Workgroup::trap`].
    pub fn trap(&mut self) {
        self.workgroup.trap();
    }

    fn own_services(&self) -> Result<&Services> {
        self.services.filter(|_| !self.is_child).ok_or(Error::Unsupported)
    }

    /// As [`Services::sync_grid`], for a [cooperative](Launch::cooperative) launch.
    ///
    /// # Errors
    /// As for [`Services::sync_grid`].
    pub fn sync_grid(&self) -> Result<()> {
        self.own_services()?.sync_grid()
    }

    /// Prints up to 1 KiB in one piece, for a [printing](Launch::printing) launch.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] if the text is too long, or as for [`Services::print`].
    pub fn print(&self, text: fmt::Arguments<'_>) -> Result<()> {
        let mut line = heapless::String::<MAX_PRINT>::new();
        line.write_fmt(text).map_err(|_| Error::InvalidSize)?;
        self.own_services()?.print(line.as_bytes())
    }

    /// Enqueues a child on the launch's [device queue](Launch::device_queue). The child gets this
    /// kernel's arguments, and starts once this kernel and the children before it have completed.
    ///
    /// # Errors
    /// [`Error::WouldBlock`] if the device queue is full. [`Error::Unsupported`] if the parent has
    /// no device queue, or the child is cooperative, prints or has a device queue. Otherwise as for
    /// [`Enqueue::launch`].
    pub fn launch<'l, F>(&self, launch: impl Into<Launch<'l>>, kernel: F) -> Result<()>
    where
        F: Fn(&mut Group<'_, '_, A>, A::View<'_>) + Send + Sync + 'static,
    {
        let launch: Launch<'_> = launch.into();
        let services =
            self.services.filter(|_| !launch.has_services()).ok_or(Error::Unsupported)?;
        let children = services.children.as_ref().ok_or(Error::Unsupported)?;
        let (queue, gate) =
            (children.queue.open().enqueue.try_now(), [Dependency::User(&children.gate)]);
        let child =
            Child { entry: Child::<A, F>::run, arguments: self.arguments, services, kernel };
        let steps = [Step::Dispatch(queue.closure_packet::<F>(&launch)?)];
        // SAFETY: the parent's command, and with it its block and buffers, lasts until its children
        // have ended. The gate and their undeclared accesses let them run only one at a time.
        command_owning(&steps, child, |command| unsafe { queue.submit(command.after(&gate)) })
            .map(drop)
    }
}

/// # Safety
/// The command that declared `arguments` is running, and this is its one call for this workgroup.
#[inline]
unsafe fn call<A: Argument>(
    mut group: Group<'_, '_, A>,
    kernel: impl FnOnce(&mut Group<'_, '_, A>, A::View<'_>),
) {
    let ([x, y, z], [across, down, _]) = (group.id.map(u64::from), group.groups().map(u64::from));
    // SAFETY: each workgroup has a number of its own.
    let view = unsafe { group.arguments.view(x + across * (y + down * z)) };
    kernel(&mut group, view);
}

/// The block of a closure that the host launches, with a `P` that a recording may patch.
#[repr(C)]
pub(super) struct Closure<A, P, F> {
    entry: Entry,
    arguments: A,
    pub parameter: P,
    kernel: F,
}

impl<A: Argument, P, F: Fn(&mut Group<'_, '_, A>, A::View<'_>, &P)> Closure<A, P, F> {
    #[inline]
    pub fn new(has_services: bool, arguments: A, parameter: P, kernel: F) -> Self {
        Self {
            entry: if has_services { Self::run::<true> } else { Self::run::<false> },
            arguments,
            parameter,
            kernel,
        }
    }

    /// A block for any closure of this type that has no data and no services.
    fn shared_block(&self) -> *const Entry {
        const { &(Self::run::<false> as Entry) }
    }

    /// # Safety
    /// The workgroup's arguments are a `Self`, of a launch with or without services as stated.
    unsafe fn run<const SERVICES: bool>(workgroup: &mut Workgroup<'_>) {
        // SAFETY: `new` chose this entry for the block, which outlives the call.
        unsafe {
            let this: &Self = &*workgroup.arguments();
            let services = SERVICES.then(|| &*core::ptr::from_ref(Services::of(workgroup)));
            let group = Group { workgroup, arguments: &this.arguments, services, is_child: false };
            call(group, |group, view| (this.kernel)(group, view, &this.parameter));
        }
    }
}

#[repr(C)]
struct Child<A, F> {
    entry: Entry,
    arguments: *const A,
    services: *const Services,
    kernel: F,
}

impl<A: Argument, F: Fn(&mut Group<'_, '_, A>, A::View<'_>)> Child<A, F> {
    /// # Safety
    /// The workgroup's arguments are a `Self` whose parent's command has not ended.
    unsafe fn run(workgroup: &mut Workgroup<'_>) {
        // SAFETY: the parent's block, which the child points into, lasts until its children end.
        unsafe {
            let this: &Self = &*workgroup.arguments();
            let group = Group {
                workgroup,
                arguments: &*this.arguments,
                services: Some(&*this.services),
                is_child: true,
            };
            call(group, &this.kernel);
        }
    }
}

impl Enqueue<'_> {
    /// The packet for a closure, if the stream's agent can run one.
    #[inline]
    #[cfg_attr(not(feature = "probe"), allow(unused_mut, clippy::extra_unused_type_parameters))]
    pub(super) fn closure_packet<F>(&self, launch: &Launch<'_>) -> Result<KernelDispatch> {
        let open = self.slot.open();
        let mut packet = launch.packet(open.builtins.closure);
        // Lets traces, profiles and dumps tell one closure from another.
        #[cfg(feature = "probe")]
        crate::runtime::trace::name_closure(&mut packet, core::any::type_name::<F>());
        open.is_native.then_some(packet).ok_or(Error::Unsupported)
    }

    /// Launches a closure on the CPU agent. It is called once for each workgroup, with that
    /// workgroup's view of `arguments`. A panic in it aborts the process.
    ///
    /// It may overlap neighbours with whose buffers it has no conflict. If it has no buffer, or the
    /// launch has [system scope](Enqueue::system_scope), it runs strictly in order.
    ///
    /// # Errors
    /// [`Error::Unsupported`] on any other agent, and [`Error::Overlap`] if two arguments conflict.
    /// [`Error::InvalidGrid`], [`Error::InvalidWorkgroup`], [`Error::GroupMemoryTooLarge`] or
    /// [`Error::GridTooLarge`] for a bad shape, and [`Error::ArgumentsTooLarge`] if the closure
    /// captures too much. Also [those of any command](Enqueue#errors).
    #[inline]
    pub fn launch<'l, A, F>(
        &self,
        launch: impl Into<Launch<'l>>,
        arguments: A,
        kernel: F,
    ) -> Result<Event>
    where
        A: Argument,
        F: Fn(&mut Group<'_, '_, A>, A::View<'_>) + Send + Sync + 'static,
    {
        let launch: Launch<'_> = launch.into();
        let packet = self.closure_packet::<F>(&launch)?;
        let mut uses = Uses::default();
        arguments.declare(&mut uses)?;
        let closure =
            Closure::new(launch.has_services(), arguments.clone(), (), move |group, view, ()| {
                kernel(group, view)
            });
        if size_of::<(A, F)>() == 0
            && align_of::<F>() == 1
            && !needs_drop::<F>()
            && !launch.has_services()
            && self.signals().next().is_none()
        {
            // The block would hold only the entry, so a constant one spares the agent a cache miss.
            let steps =
                [Step::Dispatch(packet.arguments(closure.shared_block().wrapping_byte_sub(1)))];
            // SAFETY: with no signal to keep, the block stays empty. That is at address 1, so the
            // kernel finds the constant one.
            return unsafe { self.submit(Command::new(&steps)) };
        }
        let on = self.using(&uses.all);
        // SAFETY: the block owns the closure and its buffers, whose uses are declared.
        command_owning(&[Step::Dispatch(packet)], closure, |command| unsafe {
            on.submit_launch(uses.declare_for(command), &launch)
        })
    }
}
