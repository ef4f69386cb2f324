//! Work that runs on the runtime's own threads, or in poll mode on the caller's.
//!
//! A service is started by the first call that needs it, so a program links only those it uses.

use crate::runtime::context::{self, Role};
use crate::runtime::event_loop::{EventLoop, Idle};
use crate::runtime::os::{self, PLATFORM};
use crate::runtime::part::{Part, Shared, Uncounted};
use crate::runtime::storage::{Array, Size, Storage};
use crate::sync::{Mutex, without_unwinding};
use crate::{Error, Result, log};
use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicBool, Ordering::*};

/// What a thread of the runtime does. It is implemented for a [`Part`].
pub trait Run {
    /// The thread's name, at most 15 bytes.
    const NAME: &'static CStr;

    /// The thread's life.
    fn run(&self);
}

/// A thread of the runtime that has not been joined.
pub struct Thread(os::ThreadHandle);

impl Thread {
    /// Starts a thread that runs `part`, and keeps the part's group until it ends.
    pub fn start<T: Send + Sync>(part: &Part<T>, stack_bytes: usize) -> Result<Self>
    where
        Part<T>: Run,
    {
        unsafe extern "C" fn main<T>(part: *mut c_void)
        where
            Part<T>: Run,
        {
            // SAFETY: `start` gave this thread a reference of its own.
            let part = unsafe { Shared::<T>::from_raw(part) };
            context::enter(Role::Thread, 0, None, move || part.run());
        }

        log!(Debug, "starting thread {}", log::Text(Part::<T>::NAME.to_bytes()));
        let part = part.share().into_raw();
        // SAFETY: `main` takes the reference over. If no thread starts, it is taken back here.
        unsafe {
            let thread = os::get().spawn(Part::<T>::NAME, stack_bytes, main::<T>, part);
            thread.map(Self).inspect_err(|_| drop(Shared::<T>::from_raw(part)))
        }
    }

    /// Waits for the thread to end. A thread that joins itself is detached instead.
    pub fn join(self) {
        // SAFETY: the handle came from `spawn`, and this consumes it.
        unsafe { os::get().join(self.0) }
    }
}

/// The runtime's services, in the order in which they are polled and stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceKind {
    /// Command streams.
    Streams,
    /// The CPU agent's workers.
    Cpu,
    /// PC sampling sessions.
    Sampling,
    /// Asynchronous copies and fills.
    Copies,
    /// Other processes' requests for shared memory.
    Ipc,
    /// Signals that other processes write.
    IpcSignals,
    /// Links' completions, and their queues' barriers.
    Links,
    /// GPU interrupts and faults.
    Gpus,
    /// Intercept queues' retries and device doorbells.
    Queues,
    /// The runtime's own signal handlers.
    Completions,
    /// The program's signal handlers.
    Handlers,
}

impl ServiceKind {
    /// Every kind, at the index of its number.
    pub const ALL: [Self; KINDS] = {
        use ServiceKind::*;
        [
            Streams,
            Cpu,
            Sampling,
            Copies,
            Ipc,
            IpcSignals,
            Links,
            Gpus,
            Queues,
            Completions,
            Handlers,
        ]
    };
}

const KINDS: usize = ServiceKind::Handlers as usize + 1;

/// Background work of one kind. It is implemented for a [`Part`].
pub trait Service: Sync {
    /// In poll mode, does a bounded amount of work without sleeping. Returns whether there was any.
    fn poll(&self) -> bool;

    /// After a poll that found nothing, if the program has a wake hook: gets ready to be woken.
    fn idle(&self) -> Idle {
        Idle::Polled
    }

    /// Called once, at shut-down. It wakes the service's threads, which are joined next.
    fn stop(&self);

    /// Schedules the service's task `index`, because a signal that the task watches was written. It
    /// is called wherever signals are written, so it must not sleep or lock.
    fn wake_task(&self, _index: u32) {}

    /// Removes the handler `id`, if it has not run. Only a program that adds one links the code.
    fn remove_handler(&self, _id: crate::HandlerId) {}

    /// The queue in slot `index`, of which the service is a dependant, is about to be freed.
    fn queue_released(&self, _index: u32) {}
}

/// The services that have started, and their threads.
pub struct Services {
    /// Whether there are no threads, so that work runs in [`Services::poll`].
    pub poll_mode: bool,
    /// The stack of each thread.
    pub stack_bytes: usize,
    pub event_loop: EventLoop,
    stopping: AtomicBool,
    /// Set before a service's threads start, so that it is stopped even if only some of them do.
    registered: [spin::Once<Uncounted<dyn Service>>; KINDS],
    /// Set once all of a service's threads have started.
    is_started: [AtomicBool; KINDS],
    threads: Mutex<Array<Option<(ServiceKind, Thread)>>>,
}

impl Services {
    /// The room for a runtime whose CPU agent may have this many threads.
    pub fn size(workers: u32) -> Size {
        Part::<Self>::SIZE + Size::array::<Option<(ServiceKind, Thread)>>(workers as usize + KINDS)
    }

    pub fn new(
        storage: &mut Storage,
        workers: u32,
        config: &crate::runtime::Config,
    ) -> Result<Self> {
        Ok(Self {
            poll_mode: config.poll_mode,
            stack_bytes: config.stack_bytes,
            event_loop: EventLoop::default(),
            stopping: AtomicBool::new(false),
            registered: [const { spin::Once::new() }; KINDS],
            is_started: [const { AtomicBool::new(false) }; KINDS],
            threads: Mutex::new(storage.filled(workers as usize + KINDS, |_| None)?),
        })
    }

    /// Whether threads should end, and nothing new begin.
    #[inline]
    pub fn is_stopping(&self) -> bool {
        // Relaxed: sleepers see it through their wake-up's fences, and it guards no data.
        self.stopping.load(Relaxed)
    }

    /// Fails with [`Error::ShutDown`] once the runtime is stopping.
    #[inline]
    pub fn check_running(&self) -> Result<()> {
        if self.is_stopping() { Err(Error::ShutDown) } else { Ok(()) }
    }

    /// The service of this kind, if it has been started.
    #[inline]
    pub fn get(&self, kind: ServiceKind) -> Option<&dyn Service> {
        self.registered[kind as usize].get().map(|service| &**service as _)
    }

    fn started(&self) -> impl Iterator<Item = &dyn Service> {
        self.registered.iter().filter_map(|slot| Some(&**slot.get()? as _))
    }

    /// Gives each service a turn, and returns whether any did something. Scopes rely on their
    /// waits, which come here, not to unwind.
    pub fn poll(&self) -> bool {
        let poll_each = || self.started().fold(false, |worked, service| service.poll() | worked);
        let runtime = core::ptr::from_ref(self).addr();
        without_unwinding(|| context::enter(Role::Poll, runtime, None, poll_each))
    }

    /// [`Services::poll`] for the program, whose wake hook learns when the next one is due.
    pub fn poll_for_program(&self) -> bool {
        self.event_loop.poll(
            || self.poll(),
            || self.started().map(Service::idle).fold(Idle::Asleep, Idle::max),
        )
    }

    /// Refuses new work. Threads and waits go on until [`Services::stop`].
    pub fn begin_stopping(&self) {
        self.stopping.store(true, Relaxed);
    }

    /// Stops each service, and waits for its threads to end.
    pub fn stop(&self) {
        self.begin_stopping();
        // A start that is under way ends first, and no later one passes its check.
        drop(self.threads.lock(PLATFORM));
        for kind in ServiceKind::ALL {
            self.get(kind).inspect(|service| service.stop());
            let is_its = |(of, _): &mut (ServiceKind, Thread)| *of == kind;
            let next = || self.threads.lock(PLATFORM).iter_mut().find_map(|it| it.take_if(is_its));
            core::iter::from_fn(next).for_each(|(_, thread)| thread.join());
        }
    }
}

impl Part<Services> {
    /// Starts a service that has no thread, or that starts and joins its own.
    #[inline]
    pub fn start<T>(&self, kind: ServiceKind, service: &Part<T>) -> Result<()>
    where
        Part<T>: Service + 'static,
    {
        self.start_once(kind, service, 0, &|| Err(Error::NoThread))
    }

    /// Starts a service and, unless in poll mode, those of its `count` threads that are not running
    /// yet. After a failure it can be tried again.
    #[inline]
    pub fn start_threads<T: Send + Sync>(
        &self,
        kind: ServiceKind,
        service: &Part<T>,
        count: u32,
    ) -> Result<()>
    where
        Part<T>: Service + Run + 'static,
    {
        self.start_once(kind, service, count, &|| Thread::start(service, self.stack_bytes))
    }

    /// Starts one more thread for a service that has been started. It is joined with the others.
    pub fn add_thread<T: Send + Sync>(&self, kind: ServiceKind, service: &Part<T>) -> Result<()>
    where
        Part<T>: Run,
    {
        let mut threads = self.threads.lock(PLATFORM);
        // Under the lock, so that `stop` joins the thread.
        self.check_running()?;
        let place = threads.iter_mut().find(|place| place.is_none() && !self.poll_mode);
        let place = place.ok_or(Error::NoThread)?;
        *place = Some((kind, Thread::start(service, self.stack_bytes)?));
        Ok(())
    }

    #[inline]
    fn start_once<T>(
        &self,
        kind: ServiceKind,
        service: &Part<T>,
        count: u32,
        spawn: &dyn Fn() -> Result<Thread>,
    ) -> Result<()>
    where
        Part<T>: Service + 'static,
    {
        self.check_running()?;
        // Acquire: pairs with the store in `register`, so the caller's work finds the service.
        if self.is_started[kind as usize].load(Acquire) {
            Ok(())
        } else if self.is_grouped_with(service) {
            // SAFETY: the service shares this list's group, and the drop of a part calls no service.
            self.register(kind, unsafe { Uncounted::new(service) }, count, spawn)
        } else {
            Err(Error::InvalidArgument)
        }
    }

    #[cold]
    fn register(
        &self,
        kind: ServiceKind,
        service: Uncounted<dyn Service>,
        count: u32,
        spawn: &dyn Fn() -> Result<Thread>,
    ) -> Result<()> {
        let mut threads = self.threads.lock(PLATFORM);
        // Under the lock, so that `stop` joins whatever is started here.
        self.check_running()?;
        self.registered[kind as usize].call_once(|| service);
        let running = threads.iter().flatten().filter(|(of, _)| *of == kind).count();
        for _ in running..if self.poll_mode { 0 } else { count as usize } {
            let place = threads.iter_mut().find(|place| place.is_none()).ok_or(Error::NoThread)?;
            *place = Some((kind, spawn()?));
        }
        self.is_started[kind as usize].store(true, Release);
        self.event_loop.wake();
        Ok(())
    }
}
