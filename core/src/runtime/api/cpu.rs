//! The CPU agent's calls on a [`Runtime`].

#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::abi::KernelObject;
use crate::runtime::cpu::{Cpu, KernelFn, Registration, Tag};
use crate::runtime::part::Shared;
use crate::runtime::{Buffer, Queue, QueueOptions, Runtime};
use core::ffi::c_void;
use zerocopy::FromZeros;

impl Runtime {
    /// Creates a queue on the CPU agent, with the default options.
    ///
    /// # Errors
    /// As for [`Runtime::queue_with`].
    pub fn queue(&self) -> Result<Queue> {
        let size = QueueOptions::new().size.min(self.config().max_queue_size);
        self.queue_with(&QueueOptions::with_size(1 << size.max(1).ilog2()))
    }

    /// Creates a queue on the CPU agent. The first one starts the agent's threads.
    ///
    /// # Errors
    /// [`Error::InvalidSize`] unless the size is a power of two from 4 to `Config::max_queue_size`;
    /// [`Error::TooManyQueues`] and [`Error::TooManyRingBytes`] at the configured limits;
    /// [`Error::OutOfMemory`]; [`Error::NoThread`] if the threads cannot start;
    /// [`Error::ShutDown`].
    pub fn queue_with(&self, options: &QueueOptions) -> Result<Queue> {
        self.parts.cpu.create_queue(&self.parts.queues, options)
    }

    /// Makes a native function known to the CPU agent, for packets that you submit yourself.
    ///
    /// # Errors
    /// [`Error::TooManyKernels`] if `Config::kernels` are registered.
    pub fn register_kernel(
        &self,
        function: KernelFn,
        context: *mut c_void,
    ) -> Result<KernelObject> {
        self.register_named_kernel(b"", function, context)
    }

    /// As [`Runtime::register_kernel`], with the name that faults, traces, profiles and dumps show
    /// in place of the function's symbol.
    ///
    /// # Errors
    /// As for [`Runtime::register_kernel`].
    pub fn register_named_kernel(
        &self,
        name: &[u8],
        function: KernelFn,
        context: *mut c_void,
    ) -> Result<KernelObject> {
        self.parts.cpu.register(Tag::Kernel, name, Registration::new(name, function, context))
    }

    /// Withdraws a kernel, and waits for its running dispatches. A later dispatch of it faults its
    /// queue.
    ///
    /// # Errors
    /// [`Error::WouldDeadlock`] from inside that kernel, or inside one that another thread is
    /// waiting to unregister; or from any kernel or callback, if the dispatches have not ended within
    /// a second. The kernel then stays registered.
    pub fn unregister_kernel(&self, kernel: KernelObject) -> Result<()> {
        self.parts.cpu.unregister(kernel)
    }

    /// How many compute units the CPU agent has, and so how many kernels it runs at once.
    pub fn workers(&self) -> u32 {
        self.parts.cpu.worker_count()
    }

    /// In poll mode, lends the calling thread or core to the CPU agent as compute unit `unit`, until
    /// the runtime shuts down. Units that nobody has lent are left to [`Runtime::poll`] and to waits.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] outside poll mode, or unless `unit` is below [`Runtime::workers`];
    /// [`Error::AlreadyClaimed`] if the unit is lent; [`Error::WouldDeadlock`] from a callback.
    pub fn run_worker(&self, unit: u32) -> Result<()> {
        self.lend_worker(unit).run()
    }

    /// The same as a value that keeps no borrow, so that the runtime can be dropped meanwhile.
    pub fn lend_worker(&self, unit: u32) -> LentWorker {
        LentWorker { cpu: self.parts.cpu.share(), unit }
    }

    /// A buffer of `len` zeros.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if the runtime's memory has no room for
    /// it.
    pub fn buffer<T: FromZeros + Copy>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::new(self.config().memory, len)
    }
}

/// A compute unit that is waiting for its thread or core. See [`Runtime::lend_worker`].
#[must_use = "it does nothing until it is run"]
pub struct LentWorker {
    cpu: Shared<Cpu>,
    unit: u32,
}

impl LentWorker {
    /// Does what [`Runtime::run_worker`] does.
    ///
    /// # Errors
    /// As for [`Runtime::run_worker`].
    pub fn run(self) -> Result<()> {
        self.cpu.lend(self.unit)
    }
}
