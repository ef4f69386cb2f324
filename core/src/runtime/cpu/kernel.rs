//! Native kernels, and the kernel objects that name them.
//!
//! A kernel object is a tag, a generation and an index, never an address. A dispatch holds a
//! reference to its kernel, so a made-up object is refused and a withdrawn one can be waited out.

use super::{Cpu, Running, Workgroup};
use crate::abi::{KernelDispatch, KernelObject};
use crate::host::{self, Item, Key, Ref};
use crate::runtime::context;
use crate::runtime::part::SharedAs;
use crate::runtime::slab::Slab;
use crate::runtime::storage::Storage;
use crate::{Error, Hub, Parker, Result, Wait};
use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// A native kernel. It is called once for each workgroup, from any of the agent's threads, with
/// the context that it was registered with.
pub type KernelFn = unsafe extern "C" fn(workgroup: &mut Workgroup<'_>, context: *mut c_void);

/// How much of a kernel's name is kept, for the log and for `aqlite dump`.
const NAME_BYTES: usize = if cfg!(feature = "probe") { 112 } else { 24 };

/// What the top two bits of a kernel object say that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    /// A [`Registration`].
    Kernel = 1,
    /// A scope, whose closures are its packets' arguments.
    Scope = 2,
    /// A [`Registration`] that runs none of the program's code and never waits. It is run even
    /// while every worker is inside another kernel.
    Builtin = 3,
}

impl Tag {
    const SHIFT: u32 = 62;

    #[inline]
    pub fn is_on(self, kernel: KernelObject) -> bool {
        kernel.0 >> Self::SHIFT == self as u64
    }

    #[inline]
    pub fn on(self, key: Key) -> KernelObject {
        KernelObject((self as u64) << Self::SHIFT | key.0)
    }
}

/// A slab whose items running dispatches refer to.
pub(crate) struct Registry<T: 'static> {
    slab: Slab<T>,
    released: Parker,
}

impl<T: Item> Registry<T> {
    pub fn new(storage: &mut Storage, capacity: u32) -> Result<Self> {
        // Kernel objects of an earlier runtime, or of a fork's parent, must not name this one's.
        static NEXT_START: AtomicU32 = AtomicU32::new(0);
        let start = NEXT_START.fetch_add(0x9E37_79B9, Relaxed);
        let slab = Slab::new(storage, capacity as usize)?.with(|slab| slab.starting_after(start));
        Ok(Self { slab, released: Parker::new() })
    }

    #[inline(always)]
    pub fn slab(&self) -> &host::Slab<'_, T> {
        &self.slab
    }

    /// Drops a dispatch's reference.
    ///
    /// # Safety
    /// The dispatch gave the reference up with [`Ref::into_index`], and ends here.
    #[inline]
    pub unsafe fn release(&self, hub: &Hub, kernel: KernelObject) {
        // SAFETY: the kernel object holds the index of that reference.
        drop(unsafe { self.slab().ref_from_index(Key(kernel.0).index()) });
        self.released.unpark(hub);
    }

    /// Waits until `item`, which has been withdrawn, is the only reference, or until `gives_up`.
    /// Returns whether it is.
    #[inline]
    pub fn wait_until_unused(
        &self,
        hub: &Hub,
        item: &Ref<'_, T>,
        gives_up: impl Fn() -> bool,
    ) -> bool {
        let is_unused = || Ref::count(item) == 1;
        // It has no deadline, and nothing else ends a parker's wait.
        let _ = self.released.park_until(hub, Wait::FOREVER, None, || is_unused() || gives_up());
        is_unused()
    }
}

/// What a simulator's hook does besides running dispatches.
pub(crate) trait Hook: Sync {
    /// How many calls may overlap for a dispatch.
    fn parts(&self, packet: &KernelDispatch) -> u32;

    /// Comes after a dispatch's last call.
    fn end(&self, queue_id: u64, packet_id: u64);
}

/// A registered kernel.
#[repr(C)]
pub(crate) struct Registration {
    pub function: KernelFn,
    pub context: *mut c_void,
    /// Whether it is the runtime's own, so that the program cannot unregister it.
    pub is_permanent: bool,
    /// For a simulator: what it does besides running dispatches.
    pub hook: Option<SharedAs<dyn Hook>>,
    /// The start of the name, padded with zeros.
    pub name: [u8; NAME_BYTES],
    /// Whether a call has begun to unregister it.
    is_going: AtomicBool,
}

// SAFETY: whoever registers a kernel allows calls of it, with its context, from any thread.
unsafe impl Send for Registration {}
// SAFETY: sharing it gives nothing but such calls.
unsafe impl Sync for Registration {}

impl Item for Registration {}

impl Registration {
    pub fn new(name: &[u8], function: KernelFn, context: *mut c_void) -> Self {
        let name = core::array::from_fn(|place| name.get(place).copied().unwrap_or(0));
        let is_going = AtomicBool::new(false);
        Self { function, context, is_permanent: false, hook: None, name, is_going }
    }

    pub fn hook(&self) -> Option<&dyn Hook> {
        self.hook.as_deref()
    }

    pub fn name(&self) -> &[u8] {
        self.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Cpu {
    /// Registers a kernel. Tools get all of `name`.
    #[cfg_attr(not(feature = "probe"), allow(unused_variables))]
    pub fn register(&self, tag: Tag, name: &[u8], kernel: Registration) -> Result<KernelObject> {
        let address = kernel.function as usize as u64;
        let object = tag.on(self.kernels.slab().insert(kernel).ok_or(Error::TooManyKernels)?);
        #[cfg(feature = "probe")]
        self.probe.announce_kernel(object, address, name);
        Ok(object)
    }

    /// Registers a kernel of the runtime's own, which takes no context and lasts for good.
    pub fn register_own(&self, tag: Tag, name: &str, function: KernelFn) -> Result<KernelObject> {
        let mut kernel = Registration::new(name.as_bytes(), function, core::ptr::null_mut());
        kernel.is_permanent = true;
        self.register(tag, name.as_bytes(), kernel)
    }

    #[inline]
    pub fn find_kernel(&self, kernel: KernelObject) -> Option<Ref<'_, Registration>> {
        let is_registered = Tag::Kernel.is_on(kernel) || Tag::Builtin.is_on(kernel);
        is_registered.then(|| self.kernels.slab().get(Key(kernel.0)))?
    }

    pub fn unregister(&self, object: KernelObject) -> Result<()> {
        // Of kernels that unregister one another, the last to get here finds that it is going.
        let one_at_a_time = self.unregistering.lock(self.hub().platform());
        let kernel = self.find_kernel(object).filter(|kernel| !kernel.is_permanent);
        let kernel = kernel.ok_or(Error::InvalidKernel)?;
        let is_awaited =
            |own: &Registration| core::ptr::eq(own, &*kernel) || own.is_going.load(Relaxed);
        if Running::any(|running| running.job.registration().is_some_and(is_awaited)) {
            return Err(Error::WouldDeadlock);
        }
        // Two callers would each wait for the other's reference.
        if kernel.is_going.swap(true, Relaxed) {
            return Err(Error::InvalidKernel);
        }
        drop(one_at_a_time);
        // A dispatch may be waiting for the calling callback, so that first waits with the kernel
        // still registered. The two references are the slab's and this call's.
        let (patience, released) = (context::patience(), &self.kernels.released);
        let at_most = |count: u32| {
            released.park_until(self.hub(), patience, None, || Ref::count(&kernel) <= count)
        };
        if patience != Wait::FOREVER && at_most(2).is_err() {
            kernel.is_going.store(false, Relaxed);
            return Err(Error::WouldDeadlock);
        }
        self.kernels.slab().remove(Key(object.0)).ok_or(Error::InvalidKernel)?;
        at_most(1).or(Err(Error::WouldDeadlock))
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        // SAFETY: the runtime's last reference has gone, so nothing uses the kernels.
        unsafe { self.kernels.slab().leftovers() }.for_each(|kernel| kernel.hook = None);
    }
}
