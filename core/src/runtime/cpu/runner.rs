//! The scheduler's executor: it keeps a job's kernel, calls it, and completes the job's signal.

use super::kernel::{Registration, Tag};
use super::scheduler::{Executor, Progress, Traits};
use super::store::{ScopeSlot, call_closure};
use super::{Cpu, KernelFn, Running, Workgroup};
use crate::abi::{KernelObject, Packet, PacketKind};
use crate::host::{Item, Key, Ref};
use crate::log::Text;
use crate::runtime::context::{self, Role};
use crate::runtime::os;
use crate::runtime::part::Part;
use crate::runtime::queue::Entry;
use crate::runtime::services::ServiceKind;
use crate::runtime::signal::SignalSlab;
use crate::{Bounds, Error, Queue, Result, Signal, SignalAccess};
use core::cell::Cell;
use core::ffi::c_void;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

/// The [`Registration`] or [`ScopeSlot`] that a job's kernel object names, and to which the job holds
/// a counted reference.
#[derive(Clone, Copy)]
pub(crate) struct Retained(NonNull<()>);

// SAFETY: it stands for a shared reference to one of the two, and both are `Sync`.
unsafe impl Send for Retained {}
// SAFETY: sharing it gives the same as a copy.
unsafe impl Sync for Retained {}

pub(crate) type Job = super::scheduler::Job<Retained>;

impl Job {
    #[inline]
    pub fn scope(&self) -> Option<&ScopeSlot> {
        // SAFETY: the tag says what was retained, and the job's reference keeps it.
        Tag::Scope.is_on(self.kernel).then(|| unsafe { self.retained.0.cast().as_ref() })
    }

    #[inline]
    pub fn registration(&self) -> Option<&Registration> {
        // SAFETY: the tag says what was retained, and the job's reference keeps it.
        (!Tag::Scope.is_on(self.kernel)).then(|| unsafe { self.retained.0.cast().as_ref() })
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
    pub spare: Option<Cell<(KernelObject, u32)>>,
}

impl Runner<'_> {
    /// One of the references that this worker has kept.
    #[inline]
    fn last_spare(&self) -> Option<ManuallyDrop<Ref<'_, Registration>>> {
        let (kernel, 1..) = self.spare.as_ref()?.get() else { return None };
        // SAFETY: `complete` counted a reference that `retain` had given up.
        let found = unsafe { self.cpu.kernels.slab().ref_from_index(Key(kernel.0).index()) };
        Some(ManuallyDrop::new(found))
    }

    /// Takes one of them, if it is to `kernel` and that is registered.
    #[inline]
    fn take_spare(&self, kernel: KernelObject) -> Option<Ref<'_, Registration>> {
        let spare = self.spare.as_ref().filter(|it| it.get().0 == kernel)?;
        let found = self.last_spare().filter(|found| Ref::is_listed(found))?;
        spare.set((kernel, spare.get().1 - 1));
        Some(ManuallyDrop::into_inner(found))
    }

    /// Lets go of the kept references, unless they are to `kernel`.
    #[inline]
    fn rest_unless(&self, kernel: KernelObject) {
        if self.spare.as_ref().is_some_and(|it| it.get().1 > 0 && it.get().0 != kernel) {
            self.release_spares();
        }
    }

    #[inline(never)]
    fn release_spares(&self) {
        let Some(spare) = &self.spare else { return };
        let (kernel, count) = spare.replace((KernelObject(0), 0));
        // SAFETY: `complete` counted this many references that `retain` had given up.
        (0..count).for_each(|_| unsafe { self.cpu.kernels.release(self.cpu.hub(), kernel) });
    }

    /// Calls the job's kernel for one workgroup.
    #[inline(always)]
    fn call(
        &self,
        running: &Running<'_>,
        (function, context): (KernelFn, *mut c_void),
        bounds: Bounds,
    ) -> Result<Progress> {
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
        unsafe { function(&mut workgroup, context) };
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
        let kernel: (KernelFn, *mut c_void) = match running.job.registration() {
            Some(registration) => (registration.function, registration.context),
            None => (call_closure, ptr::null_mut()),
        };
        // A hook gets the first workgroup's bounds in each call.
        if running.job.is_hooked || dispatch.group_count() == 1 {
            return dispatch
                .workgroups()
                .next()
                .map_or(Ok(Progress::Done), |it| self.call(running, kernel, it));
        }
        for (position, bounds) in (workgroups.start..).zip(dispatch.workgroups_in(workgroups)) {
            running.position.store(position as usize, Relaxed);
            self.call(running, kernel, bounds)?;
        }
        Ok(Progress::Done)
    }
}

impl Executor for Runner<'_> {
    type Kernel = Retained;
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

    #[inline(always)]
    fn retain(&self, kernel: KernelObject) -> Result<Retained> {
        fn keep<T: Item>(reference: Ref<'_, T>) -> Retained {
            Retained(NonNull::from(&**ManuallyDrop::new(reference)).cast())
        }
        if Tag::Scope.is_on(kernel) {
            let scope = self.cpu.scopes.registry.slab().get(Key(kernel.0));
            return scope.map(keep).ok_or(Error::Cancelled);
        }
        let found = self.take_spare(kernel).or_else(|| self.cpu.find_kernel(kernel));
        found.map(keep).ok_or(Error::InvalidKernel)
    }

    fn hook_parts(&self, job: &Job) -> u32 {
        let hook = job.registration().and_then(Registration::hook);
        hook.map_or(1, |hook| hook.parts(job.dispatch.packet()))
    }

    #[inline]
    fn run(&self, job: &Job, slot: Option<u32>, workgroups: Range<u64>) -> Result<Progress> {
        let place = self.cpu.scheduler.queue(job.index).ok_or(Error::InvalidQueue)?;
        self.rest_unless(job.kernel);
        let running = &Running::new(self, job, place, slot);
        #[cfg(feature = "stream")]
        let meter = self.cpu.meter(job.index).and_then(super::meter::Meter::start);
        #[cfg(feature = "sampling")]
        let _sampled = self.cpu.sampler.show(self.number, running);
        let address = ptr::from_ref(running).expose_provenance();
        let outcome = context::enter(Role::Kernel, address, Some(running), || {
            self.call_each(running, workgroups.clone())
        });
        #[cfg(feature = "stream")]
        meter.inspect(|(meter, started)| meter.count(workgroups, *started));
        outcome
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
            // SAFETY: `retain` took the reference, and a job completes once.
            unsafe { cpu.scopes.registry.release(cpu.hub(), job.kernel) };
        }
        match failure {
            Some(cause) => job.queue().discard(&(*packet).into(), cause, self.signals()),
            None if packet.completion_signal.is_none() => {}
            // On a CPU the release of the signal is the packet's release fence, whatever its scope.
            None => {
                let times = job.dispatch.started().map(|start| start..os::now());
                self.signals().complete(packet.completion_signal, times);
            }
        }
        self.rest_unless(job.kernel);
        match &self.spare {
            _ if is_scoped => {}
            Some(spare) => spare.set((job.kernel, spare.get().1 + 1)),
            // SAFETY: `retain` took the reference, and a job completes once.
            None => unsafe { cpu.kernels.release(cpu.hub(), job.kernel) },
        }
    }

    /// Nobody waits for the references to the runtime's own kernels, which all streams share.
    #[inline]
    fn rest(&self) {
        if !self.last_spare().is_some_and(|kernel| kernel.is_permanent) {
            self.release_spares();
        }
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
    fn report_fault(&self, queue: &Queue<'_>, id: u64, packet: &Packet, cause: Error) {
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
    fn began(&self, queue: &Queue<'_>, id: u64, packet: &Packet) {
        self.cpu.probe.trace_begin(queue, id, packet);
    }

    #[cfg(feature = "probe")]
    #[inline]
    fn ended(&self, queue: &Queue<'_>, id: u64, failure: Option<Error>) {
        self.cpu.probe.trace_end(queue, id, failure);
    }
}
