//! Native kernels, and the kernel objects that name them.
//!
//! A kernel object is a tag, a generation and an index, never an address. A dispatch pins its
//! kernel while it runs, so a made-up object is refused and a withdrawn one can be waited out.

use super::Workgroup;
use crate::Runtime;
use crate::platform::Linux;
use crate::state::State;
use aqlite_core::abi::KernelObject;
use aqlite_core::host::{Key, Life, Table};
use aqlite_core::{Error, Parker, Result, Wait};
use core::ffi::c_void;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

/// A native kernel. It is called once for each workgroup, from any of the agent's threads, with
/// the context that it was registered with.
pub type KernelFn = unsafe extern "C" fn(workgroup: &mut Workgroup<'_>, context: *mut c_void);

const TAG_SHIFT: u32 = 62;

/// A table whose slots dispatches pin.
pub(crate) struct Registry {
    pub table: Table<'static>,
    tag: u64,
    unpinned: Parker,
}

impl Registry {
    pub const KERNELS: u64 = 1;
    pub const SCOPES: u64 = 2;

    pub fn new(lives: &'static [Life], platform: &'static Linux, tag: u64) -> Self {
        // Kernel objects of an earlier runtime, or of a fork's parent, must not name ours.
        static NEXT_START: AtomicU32 = AtomicU32::new(0);
        let start = NEXT_START.fetch_add(0x9E37_79B9, Relaxed);
        Self {
            table: Table::new(lives, platform, u32::MAX, 0).starting_after(start),
            tag,
            unpinned: Parker::new(),
        }
    }

    /// Opens a slot, and returns the kernel object that now names it.
    #[inline]
    pub fn open(&self, index: u32) -> KernelObject {
        KernelObject(self.tag << TAG_SHIFT | self.table.open(index).0)
    }

    /// Whether `object` is of this registry, live or not.
    #[inline]
    pub fn issued(&self, object: KernelObject) -> bool {
        Self::tag_of(object) == self.tag
    }

    #[inline]
    pub fn tag_of(object: KernelObject) -> u64 {
        object.0 >> TAG_SHIFT
    }

    #[inline]
    pub fn pin(&self, object: KernelObject) -> bool {
        self.issued(object) && self.table.pin(Key(object.0))
    }

    /// Drops a pin taken by `pin`. It is never the last, for the owner's outlasts it.
    #[inline]
    pub fn unpin(&self, state: &State, object: KernelObject) {
        let _ = self.table.unpin(Key(object.0).index());
        self.unpinned.unpark(state.hub);
    }

    /// Waits until only the owner pins a slot that is closed.
    #[inline]
    pub fn wait_until_unused(&self, state: &State, index: u32) {
        // It cannot time out.
        let _ = self
            .unpinned
            .park_until(state.hub, Wait::FOREVER, None, || self.table.pins(index) <= 1);
    }

    /// Frees a slot that is closed and unused.
    #[inline]
    pub fn free(&self, index: u32) {
        if self.table.unpin(index) {
            self.table.recycle(index);
        }
    }
}

/// Zeroed memory is an unused one. The table's `open` and `pin` order the accesses.
#[repr(C)]
pub(crate) struct Registration {
    function: AtomicPtr<()>,
    context: AtomicPtr<c_void>,
    /// The start of the name, padded with zeros, for `aqlite dump`.
    #[cfg(feature = "probe")]
    pub name: [core::sync::atomic::AtomicU8; 112],
}

pub(crate) struct Kernels {
    pub registry: Registry,
    pub registrations: &'static [Registration],
}

impl Kernels {
    pub fn new(
        lives: &'static [Life],
        registrations: &'static [Registration],
        platform: &'static Linux,
    ) -> Self {
        Self { registry: Registry::new(lives, platform, Registry::KERNELS), registrations }
    }

    /// Pins a registered kernel, and returns its function and context.
    #[inline]
    pub(super) fn pin(&self, object: KernelObject) -> Option<(KernelFn, *mut c_void)> {
        let registration = self
            .registrations
            .get(Key(object.0).index() as usize)
            .filter(|_| self.registry.pin(object))?;
        // SAFETY: an open slot holds what `register_kernel` stored.
        let function = unsafe {
            core::mem::transmute::<*mut (), KernelFn>(registration.function.load(Relaxed))
        };
        Some((function, registration.context.load(Relaxed)))
    }
}

impl State {
    #[cfg_attr(not(feature = "probe"), allow(unused_variables))]
    pub fn register_kernel(
        &self,
        name: &[u8],
        function: KernelFn,
        context: *mut c_void,
    ) -> Result<KernelObject> {
        let kernels = &self.cpu.kernels;
        let index = kernels.registry.table.reserve(false).ok_or(Error::TooManyKernels)?.index;
        let registration =
            kernels.registrations.get(index as usize).ok_or(Error::TooManyKernels)?;
        registration.function.store(function as *mut (), Relaxed);
        registration.context.store(context, Relaxed);
        let kernel = kernels.registry.open(index);
        #[cfg(feature = "probe")]
        {
            let padded = name.iter().chain(core::iter::repeat(&0));
            registration
                .name
                .iter()
                .zip(padded)
                .for_each(|(place, &byte)| place.store(byte, Relaxed));
            self.announce_kernel(kernel, function as usize as u64, name);
        }
        Ok(kernel)
    }
}

impl Runtime {
    /// Makes a native function known to the CPU agent, for packets that you submit yourself.
    pub fn register_kernel(
        &self,
        function: KernelFn,
        context: *mut c_void,
    ) -> Result<KernelObject> {
        self.register_named_kernel(b"", function, context)
    }

    /// As [`Runtime::register_kernel`], with the name that traces, profiles and dumps show in
    /// place of the function's symbol.
    pub fn register_named_kernel(
        &self,
        name: &[u8],
        function: KernelFn,
        context: *mut c_void,
    ) -> Result<KernelObject> {
        self.state.register_kernel(name, function, context)
    }

    /// Withdraws a kernel, and waits for its running dispatches, so not from one of them. A later
    /// dispatch of it faults its queue.
    pub fn unregister_kernel(&self, kernel: KernelObject) -> Result<()> {
        let (registry, index) = (&self.state.cpu.kernels.registry, Key(kernel.0).index());
        #[cfg(feature = "stream")]
        if self.state.streams.owns_kernel(&self.state, kernel) {
            return Err(Error::InvalidKernel);
        }
        if !registry.pin(kernel) {
            return Err(Error::InvalidKernel);
        }
        let closed_here = registry.table.close(index);
        registry.unpin(&self.state, kernel);
        if !closed_here {
            return Err(Error::InvalidKernel);
        }
        registry.wait_until_unused(&self.state, index);
        registry.free(index);
        Ok(())
    }

    /// How many threads the CPU agent has, which are its compute units.
    pub fn workers(&self) -> u32 {
        self.state.cpu.worker_count()
    }
}
