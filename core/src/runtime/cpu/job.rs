//! A dispatch from its launch to its completion signal, and the calls of its kernel in between.

use super::kernel::{Registration, Tag};
use super::scheduler::{Executor, Progress, Traits};
use super::store::{ScopeSlot, call_closure};
use super::{Cpu, KernelFn, Running, Workgroup};
use crate::abi::{KernelObject, Packet, PacketKind};
use crate::host::{Key, Ref};
use crate::log::Text;
use crate::runtime::context::{self, Role};
use crate::runtime::os;
use crate::runtime::part::Part;
use crate::runtime::queue::Entry;
use crate::runtime::services::ServiceKind;
use crate::runtime::signal::SignalSlab;
use crate::{Bounds, Dispatch, Error, Queue, Result, Signal, SignalAccess};
use core::cell::Cell;
use core::ffi::c_void;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

/// It holds a counted reference to its kernel, and its queue is not freed before it completes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Job {
    function: KernelFn,
    context: *mut c_void,
    /// The packet's kernel, or the queue's hook.
    pub kernel: KernelObject,
    /// The [`Registration`] or [`ScopeSlot`] that `kernel` names.
    owner: NonNull<()>,
    queue: NonNull<Queue<'static>>,
    pub index: u32,
    pub is_hooked: bool,
    /// Whether it is part of another dispatch, and so has no packet in the ring.
    pub is_child: bool,
    pub dispatch: Dispatch,
}

// SAFETY: a kernel may be called from any thread, and the pointers stand for shared references.
unsafe impl Send for Job {}
// SAFETY: a shared job gives the same as a copy.
unsafe impl Sync for Job {}

impl Job {
    #[inline]
    pub fn queue(&self) -> &Queue<'static> {
        // SAFETY: a queue is not freed while it has a job.
        unsafe { self.queue.as_ref() }
    }

    #[inline]
    pub fn scope(&self) -> Option<&ScopeSlot> {
        // SAFETY: the tag says what the owner is, and the job's reference keeps it.
        Tag::Scope.is_on(self.kernel).then(|| unsafe { self.owner.cast().as_ref() })
    }

    pub fn registration(&self) -> Option<&Registration> {
        // SAFETY: the tag says what the owner is, and the job's reference keeps it.
        (!Tag::Scope.is_on(self.kernel)).then(|| unsafe { self.owner.cast().as_ref() })
    }
}

/// Which kernels a thread may run.
#[derive(Clone, Copy)]
pub(super) enum Accepts {
    All,
    Builtins,
    Only(KernelObject),
}

/// What one thread runs kernels with.
pub(super) struct Runner<'a> {
    pub cpu: &'a Part<Cpu>,
    /// The number of the thread's group memory and sample state.
    pub number: u32,
    pub accepts: Accepts,
    /// What is left of the thread's group memory beyond that of the kernels around this runner.
    pub group_memory: *mut [u8],
    /// How many kernels around this runner are running other work while they wait.
    pub depth: u32,
    /// The compute unit whose core the thread is bound to. Only the runtime's threads are ever bound.
    pub bound_to: Option<Cell<Option<u32>>>,
    /// A regular worker keeps the references of its last kernel's jobs, and their number, for the next
    /// jobs. Workers that run one kernel would otherwise contend for its count.
    pub retained: Option<Cell<(KernelObject, u32)>>,
}

impl Runner<'_> {
    /// One of the references that this worker has kept, if it is to `kernel` and that is registered.
    #[inline]
    fn retained(&self, kernel: KernelObject) -> Option<Ref<'_, Registration>> {
        let retained = self.retained.as_ref()?;
        let count = retained.get().1.checked_sub(1).filter(|_| retained.get().0 == kernel)?;
        // SAFETY: `complete` counted a reference that `prepare` had given up.
        let found = ManuallyDrop::new(unsafe {
            self.cpu.kernels.slab().ref_from_index(Key(kernel.0).index())
        });
        Ref::is_listed(&found).then(|| {
            retained.set((kernel, count));
            ManuallyDrop::into_inner(found)
        })
    }

    /// Lets go of the kept references, unless they are to `kernel`.
    #[inline]
    fn rest_unless(&self, kernel: KernelObject) {
        if self.retained.as_ref().is_some_and(|it| it.get().1 > 0 && it.get().0 != kernel) {
            self.rest();
        }
    }

    /// Calls the job's kernel for one workgroup.
    #[inline(always)]
    fn call(&self, running: &Running<'_>, bounds: Bounds) -> Result<Progress> {
        let (job, packet) = (running.job, running.packet);
        running.reason_to_stop().map_or(Ok(()), Err)?;
        let mut workgroup = Workgroup {
            bounds,
            groups: job.dispatch.groups(),
            arguments: ptr::with_exposed_provenance(packet.kernarg_address as usize),
            group_memory: self.group_memory.cast(),
            packet,
            packet_id: running.packet_id,
            group_bytes: packet.group_segment_size,
            trapped: 0,
        };
        // SAFETY: whoever submitted the packet promised that this is sound, and the job's reference
        // keeps the kernel.
        unsafe { (job.function)(&mut workgroup, job.context) };
        match workgroup.trapped {
            0 => Ok(Progress::Done),
            Workgroup::AGAIN if job.is_hooked => Ok(Progress::Again),
            _ => Err(self.trap(running, workgroup.cause())),
        }
    }

    #[cold]
    fn trap(&self, running: &Running<'_>, cause: Error) -> Error {
        let queue = running.job.queue();
        self.report_fault(queue, running.packet_id, &(*running.packet).into(), cause);
        running.place.set_trait(Traits::HALTED, true);
        queue.raise(cause);
        queue.fault().unwrap_or(cause)
    }

    #[inline(always)]
    fn call_each(&self, running: &Running<'_>, workgroups: Range<u64>) -> Result<Progress> {
        let dispatch = &running.job.dispatch;
        // A hook gets the first workgroup's bounds in each call.
        if running.job.is_hooked || dispatch.group_count() == 1 {
            return dispatch
                .workgroups()
                .next()
                .map_or(Ok(Progress::Done), |it| self.call(running, it));
        }
        for (position, bounds) in (workgroups.start..).zip(dispatch.workgroups_in(workgroups)) {
            running.position.store(position as usize, Relaxed);
            self.call(running, bounds)?;
        }
        Ok(Progress::Done)
    }
}

impl Executor for Runner<'_> {
    type Job = Job;
    type Signals = SignalSlab;

    #[inline]
    fn signals(&self) -> &SignalSlab {
        &self.cpu.signals
    }

    #[inline]
    fn accepts(&self, kernel: KernelObject) -> bool {
        match self.accepts {
            Accepts::All => true,
            Accepts::Builtins => Tag::Builtin.is_on(kernel),
            Accepts::Only(own) => own == kernel,
        }
    }

    #[inline]
    fn prepare(
        &self,
        index: u32,
        queue: &Queue<'static>,
        dispatch: &Dispatch,
        hook: Option<KernelObject>,
    ) -> Result<(Job, u64)> {
        let kernel = hook.unwrap_or(dispatch.packet().kernel_object);
        let mut workgroups = dispatch.group_count();
        let (function, context, owner): (KernelFn, *mut c_void, NonNull<()>);
        if Tag::Scope.is_on(kernel) {
            let scope =
                self.cpu.scopes.registry.slab().get(Key(kernel.0)).ok_or(Error::Cancelled)?;
            (function, context, owner) =
                (call_closure, ptr::null_mut(), NonNull::from(&*scope).cast());
            Ref::into_index(scope);
        } else {
            let found = self
                .retained(kernel)
                .or_else(|| self.cpu.find_kernel(kernel))
                .ok_or(Error::InvalidKernel)?;
            (function, context, owner) =
                (found.function, found.context, NonNull::from(&*found).cast());
            if hook.is_some() {
                let parts = found.hook().map(|hook| hook.parts(dispatch.packet()));
                workgroups = parts.unwrap_or(1).clamp(1, self.cpu.worker_count()).into();
            }
            Ref::into_index(found);
        }
        let (queue, is_hooked, dispatch) = (queue.into(), hook.is_some(), *dispatch);
        let is_child = false;
        let job =
            Job { function, context, kernel, owner, queue, index, is_hooked, is_child, dispatch };
        Ok((job, workgroups))
    }

    #[inline]
    fn run(&self, job: &Job, slot: Option<u32>, workgroups: Range<u64>) -> Result<Progress> {
        let place = self.cpu.scheduler.queue(job.index).ok_or(Error::InvalidQueue)?;
        self.rest_unless(job.kernel);
        let running = &Running::new(self, job, place, slot);
        let call_each = || {
            let address = ptr::from_ref(running).expose_provenance();
            context::enter(Role::Kernel, address, Some(running), || {
                self.call_each(running, workgroups.clone())
            })
        };
        #[cfg(feature = "sampling")]
        let call_each = || self.cpu.sampler.around(self.number, running, call_each);
        #[cfg(feature = "stream")]
        if let Some(meter) = self.cpu.meter(job.index) {
            return meter.measure(workgroups.clone(), call_each);
        }
        call_each()
    }

    #[inline]
    fn complete(&self, job: &Job, failure: Option<Error>) {
        let (cpu, packet) = (self.cpu, job.dispatch.packet());
        if job.is_hooked
            && let Some(hook) = job.registration().and_then(Registration::hook)
        {
            hook.end(job.queue().id(), job.dispatch.id());
        }
        if !job.is_child {
            self.ended(job.queue(), job.dispatch.id(), failure);
        }
        // A scope's owner waits for the reference as soon as it has seen the signal. Nobody is in a
        // hurry for a registered kernel's, so there the signal goes first.
        let is_scoped = Tag::Scope.is_on(job.kernel);
        if is_scoped {
            // SAFETY: `prepare` took the reference, and a job completes once.
            unsafe { cpu.scopes.registry.release(cpu.hub(), job.kernel) };
        }
        match failure {
            Some(cause) => job.queue().discard(&(*packet).into(), cause, self.signals()),
            // On a CPU the release of the signal is the packet's release fence, whatever its scope.
            None => {
                let times = job.dispatch.started().map(|start| start..os::now());
                self.signals().complete(packet.completion_signal, times);
            }
        }
        self.rest_unless(job.kernel);
        match &self.retained {
            _ if is_scoped => {}
            Some(retained) => retained.set((job.kernel, retained.get().1 + 1)),
            // SAFETY: `prepare` took the reference, and a job completes once.
            None => unsafe { cpu.kernels.release(cpu.hub(), job.kernel) },
        }
    }

    #[inline(never)]
    fn rest(&self) {
        let Some(retained) = &self.retained else { return };
        let (kernel, count) = retained.replace((KernelObject(0), 0));
        // SAFETY: `complete` counted this many references that `prepare` had given up.
        (0..count).for_each(|_| unsafe { self.cpu.kernels.release(self.cpu.hub(), kernel) });
    }

    fn watch(&self, entry: NonNull<()>, signals: &mut dyn Iterator<Item = &Signal>) -> bool {
        // SAFETY: `create_queue` added the queue with its entry, which lasts until it is removed.
        unsafe { entry.cast::<Entry>().as_ref() }.watch(ServiceKind::Cpu, signals)
    }

    fn bind(&self, unit: Option<u32>) {
        if self.bound_to.as_ref().is_some_and(|bound_to| bound_to.replace(unit) != unit) {
            unit.map_or(self.cpu.cores, |unit| self.cpu.cores.only(unit)).bind_this_thread();
        }
    }

    #[cold]
    fn report_fault(&self, queue: &Queue<'static>, id: u64, packet: &Packet, cause: Error) {
        let PacketKind::KernelDispatch(dispatch) = packet.kind() else {
            return queue.report_fault(cause, Some(id), None);
        };
        let (object, kernel) =
            (dispatch.kernel_object, self.cpu.find_kernel(dispatch.kernel_object));
        let name = kernel.as_ref().map(|kernel| kernel.name()).filter(|name| !name.is_empty());
        #[cfg(feature = "probe")]
        let name = name.or_else(|| {
            let (address, len) = crate::runtime::trace::closure_name(dispatch)
                .filter(|_| Tag::Scope.is_on(object))?;
            // SAFETY: a scope's dispatch got these from a `&'static str`.
            Some(unsafe {
                core::slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), len)
            })
        });
        #[cfg(feature = "code-object")]
        if let Some(name) = crate::runtime::catalogue::KernelName::of(&self.cpu.allocations, object)
        {
            return queue.report_fault(cause, Some(id), Some(&name));
        }
        match name {
            Some(name) => queue.report_fault(cause, Some(id), Some(&Text(name))),
            None => queue.report_fault(cause, Some(id), Some(&format_args!("{:#x}", object.0))),
        }
    }

    #[cfg(feature = "probe")]
    #[inline]
    fn began(&self, queue: &Queue<'static>, id: u64, packet: &Packet) {
        self.cpu.probe.trace_begin(queue, id, packet);
    }

    #[cfg(feature = "probe")]
    #[inline]
    fn ended(&self, queue: &Queue<'static>, id: u64, failure: Option<Error>) {
        self.cpu.probe.trace_end(queue, id, failure);
    }
}
