//! What the driver keeps for a whole process, and so what every runtime in it shares.
//!
//! The driver ties a GPU's address space to the first render descriptor that it is shown, and
//! never takes back the event page. These are therefore opened once and kept. A forked child
//! starts afresh: the driver does not serve it through its parent's descriptors.

pub(super) use crate::runtime::os::{Backing, DeviceNode, errno, gpu_driver as os};

use super::diagnosis::{Diagnosis, Refusal};
use super::uapi::{self, AcquireVm, GetVersion, Request, SetMemoryPolicy};
use crate::amdgpu::PAGE_BYTES;
use crate::atomic::AtomicU64;
use crate::{Error, log};
use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU8, AtomicU32};
use errno::Errno;

/// The most GPUs, or partitions of GPUs, that a process can use.
pub const MAX_GPUS: usize = 64;

/// The oldest interface with event ages, which came with Linux 6.5.
pub(super) const OLDEST_MINOR_VERSION: u32 = 14;

/// Fields are written with [`Process::lock`] held, and read by runtimes that have taken it
/// since, so relaxed accesses do.
pub(super) struct Process {
    /// The id of the process that holds the lock, or 0.
    holder: AtomicU32,
    /// The id of the process that the other fields describe, or 0.
    owner: AtomicU32,
    kfd: AtomicI32,
    pub minor_version: AtomicU32,
    pub reports_exceptions: AtomicBool,
    pub event_page: AtomicU64,
    pub event_page_handle: AtomicU64,
    /// The [`GpuSet`] that the event page is mapped on.
    pub event_page_gpus: AtomicU64,
    last_refusal: AtomicU32,
    spaces: [AddressSpace; MAX_GPUS],
}

/// The process's address space on one GPU.
pub(super) struct AddressSpace {
    /// The driver's name for the GPU, or 0 in an unused entry.
    gpu_id: AtomicU32,
    render_node: AtomicI32,
    has_memory_policy: AtomicBool,
    /// The address of the doorbell pages, or 0.
    pub doorbells: AtomicU64,
    /// The address of the page of built-in code, or 0.
    pub code_page: AtomicU64,
    /// The code of the [`Error`] after which the driver runs no more of this process's work.
    pub fault: AtomicU8,
}

/// The process's one [`Process`], which a library that is unloaded and loaded again finds again.
pub(super) static PROCESS: Lasting = Lasting(AtomicPtr::new(core::ptr::null_mut()));

pub(super) struct Lasting(AtomicPtr<Process>);

impl core::ops::Deref for Lasting {
    type Target = Process;

    fn deref(&self) -> &Process {
        // Relaxed: the pages are zeros, or were written under the lock that is in them.
        let found = Some(self.0.load(Relaxed)).filter(|found| !found.is_null());
        // SAFETY: memory of this name lasts as long as the process. It is zeros, or a `Process` that
        // this same code has written.
        unsafe { &*found.unwrap_or_else(|| self.find()) }
    }
}

impl Lasting {
    #[cold]
    fn find(&self) -> *mut Process {
        // SAFETY: every field is an atomic, for which zero is valid.
        static OWN: Process = unsafe { core::mem::zeroed() };
        let name = format_args!("aqlite-{}-{}", env!("CARGO_PKG_VERSION"), size_of::<Process>());
        let lasting = os().lasting_memory(name, size_of::<Process>());
        let found = lasting.map_or(core::ptr::from_ref(&OWN).cast_mut(), |it| it.as_ptr().cast());
        let first = self.0.compare_exchange(core::ptr::null_mut(), found, Relaxed, Relaxed);
        first.err().unwrap_or(found)
    }
}

/// Proof that the process's state is locked.
pub(super) struct ProcessLock(());

impl Drop for ProcessLock {
    fn drop(&mut self) {
        // Release: pairs with the next holder's Acquire.
        PROCESS.holder.store(0, Release);
    }
}

pub(super) fn process_id() -> u32 {
    crate::runtime::os::get().process_id()
}

/// A descriptor that is closed when dropped.
pub(crate) struct File(c_int);

impl File {
    pub fn open(node: DeviceNode) -> Result<Self, Errno> {
        os().open(node).map(Self)
    }

    /// A file of `len` zeros in the host's memory.
    pub fn create(len: usize) -> Result<Self, Errno> {
        os().create_file(len).map(Self)
    }

    pub fn duplicate(file: c_int) -> Result<Self, Errno> {
        os().duplicate(file).map(Self)
    }

    /// # Safety
    /// Nothing else closes the descriptor.
    pub unsafe fn adopt(file: c_int) -> Self {
        Self(file)
    }

    pub fn number(&self) -> c_int {
        self.0
    }

    pub fn keep(self) -> c_int {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: this is the descriptor's only owner.
        unsafe { os().close(self.0) };
    }
}

/// Makes an ioctl, again for as long as a signal interrupts it.
///
/// # Safety
/// `argument` must be what the request expects, and so must every address in it.
pub(super) unsafe fn ioctl(file: c_int, number: u32, argument: *mut c_void) -> Result<(), Refusal> {
    // SAFETY: this function's contract makes the argument fit the request.
    while let Err(errno) = unsafe { os().ioctl(file, number, argument) } {
        if errno != errno::EINTR && errno != errno::EAGAIN {
            let refusal = Refusal { request: number as u16, errno: errno as u16 };
            let packed = u32::from(refusal.request) << 16 | u32::from(refusal.errno);
            PROCESS.last_refusal.store(packed, Relaxed);
            return Err(refusal);
        }
    }
    Ok(())
}

/// Makes a request of a device file, and returns the argument as the driver left it.
///
/// # Safety
/// Every address in `request` must be valid for what the driver does with it, for as long as
/// it does so.
pub(super) unsafe fn call<R: Request>(file: c_int, mut request: R) -> Result<R, Refusal> {
    // SAFETY: the number belongs to the type, and the contract covers the addresses in it.
    unsafe { ioctl(file, R::NUMBER, (&raw mut request).cast()) }.map(|()| request)
}

/// Gives something back to the driver. That can need memory for page tables or time to preempt,
/// and no caller can act on a failure, so it gets a second try and is then logged. Returns whether
/// it worked.
pub(super) fn release(attempt: &mut dyn FnMut() -> Result<(), Refusal>) -> bool {
    let result = attempt().or_else(|_| attempt());
    result.inspect_err(|refusal| log!(Error, "{refusal} twice, and keeps what it holds")).is_ok()
}

/// A request that has the driver write nothing but the request, and is therefore safe to make.
pub(super) trait Plain: Request + Copy {
    /// Makes the request of a device file, and returns it as the driver left it.
    fn call_on(self, file: c_int) -> Result<Self, Refusal> {
        // SAFETY: the driver touches only the request itself.
        unsafe { call(file, self) }
    }

    /// Makes the request of `/dev/kfd`.
    fn call(self) -> Result<Self, Refusal> {
        self.call_on(PROCESS.kfd())
    }

    /// Makes the request through [`release`].
    fn release(self) -> bool {
        release(&mut || self.call().map(drop))
    }
}

macro_rules! plain {
    ($($request:ident)*) => { $(impl Plain for uapi::$request {})* };
}

plain!(AcquireVm AllocMemory AllocQueueGws AvailableMemory CreateEvent DestroyEvent DestroyQueue
    DmabufInfo ExportDmabuf FreeMemory GemClose GetClockCounters GetVersion PrimeFromDescriptor
    PrimeToDescriptor RuntimeEnable SetEvent SetMemoryPolicy SetXnackMode);

/// A request whose one address is that of an array, which the driver uses only during the call.
///
/// # Safety
/// Any bytes are an `Item`, and `point_at` limits the driver to the items that it is told of.
pub(super) unsafe trait WithArray: Request + Sized {
    type Item;

    fn point_at(&mut self, address: u64, items: u32);

    /// Makes the request of a device file. The driver may change it even if it refuses.
    fn call_with(&mut self, file: c_int, items: &mut [Self::Item]) -> Result<(), Refusal> {
        let address = if items.is_empty() { 0 } else { items.as_mut_ptr().expose_provenance() };
        self.point_at(address as u64, items.len() as u32);
        // SAFETY: the number belongs to the type, and the array is borrowed uniquely.
        unsafe { ioctl(file, Self::NUMBER, core::ptr::from_mut(self).cast()) }
    }
}

/// Each line has a request, its items, its two fields, and what one item adds to the count.
macro_rules! with_array {
    ($($request:ty: [$item:ty] at $address:ident, $count:ident += $unit:literal;)*) => {$(
        // SAFETY: the items are integers, and the driver keeps to the count.
        unsafe impl $crate::runtime::kfd::driver::WithArray for $request {
            type Item = $item;

            fn point_at(&mut self, address: u64, items: u32) {
                (self.$address, self.$count) = (address, items * $unit);
            }
        }
    )*};
}
#[cfg(feature = "sampling")]
pub(super) use with_array;

with_array! {
    uapi::DrmInfo: [u32] at return_pointer, return_size += 4;
    uapi::GetApertures: [uapi::Apertures] at kfd_process_device_apertures_ptr, num_of_nodes += 1;
    uapi::MapMemory: [u32] at device_ids_array_ptr, n_devices += 1;
    uapi::UnmapMemory: [u32] at device_ids_array_ptr, n_devices += 1;
    uapi::SetCuMask: [u32] at cu_mask_ptr, num_cu_mask += 32;
    uapi::WaitEvents: [uapi::EventData] at events_ptr, num_events += 1;
}

/// The last call that the driver refused in this process, which explains an [`Error::Driver`].
pub fn last_refusal() -> Option<Refusal> {
    let packed = PROCESS.last_refusal.load(Relaxed);
    (packed != 0).then_some(Refusal { request: (packed >> 16) as u16, errno: packed as u16 })
}

impl Process {
    /// Takes the lock, which is held only while a GPU is set up. A lock that names another
    /// process was held across a fork, by a thread that this process does not have.
    pub fn lock(&self) -> ProcessLock {
        let me = process_id();
        // Acquire: pairs with the last holder's Release.
        while self.holder.swap(me, Acquire) == me {
            crate::runtime::os::sleep(100_000);
        }
        ProcessLock(())
    }

    pub fn kfd(&self) -> c_int {
        self.kfd.load(Relaxed)
    }

    /// Opens the driver, unless this process has already.
    pub fn open(&self, _: &ProcessLock) -> Result<(), Diagnosis> {
        if self.owner.load(Relaxed) == process_id() {
            return Ok(());
        }
        let kfd = File::open(DeviceNode::Kfd).map_err(Diagnosis::of_kfd)?;
        let page_bytes = crate::runtime::os::get().page_size();
        if page_bytes != PAGE_BYTES {
            return Err(Diagnosis::PageSize { bytes: page_bytes });
        }
        let version = GetVersion::default().call_on(kfd.0)?;
        let (major, minor) = (version.major_version, version.minor_version);
        if major != 1 || minor < OLDEST_MINOR_VERSION {
            return Err(Diagnosis::OldDriver { major, minor });
        }
        // A parent's descriptors stay open: the child may have reused their numbers.
        self.reports_exceptions.store(false, Relaxed);
        self.event_page.store(0, Relaxed);
        for space in &self.spaces {
            space.gpu_id.store(0, Relaxed);
        }
        self.minor_version.store(minor, Relaxed);
        self.kfd.store(kfd.keep(), Relaxed);
        self.owner.store(process_id(), Relaxed);
        Ok(())
    }

    /// The GPU's address space, if this process has acquired it.
    pub fn find(&self, gpu_id: u32) -> Option<SpaceId> {
        let found = self.spaces.iter().position(|space| space.gpu_id() == gpu_id);
        found.map(|index| SpaceId(index as u8))
    }

    /// The GPU's address space, ready for queues. It is acquired through `render_node` if this is
    /// its first use.
    pub fn acquire(
        &self,
        _: &ProcessLock,
        gpu_id: u32,
        render_node: File,
    ) -> Result<SpaceId, Diagnosis> {
        let id = self.find(gpu_id).map_or_else(|| self.acquire_anew(gpu_id, render_node), Ok)?;
        id.get().set_memory_policy()?;
        Ok(id)
    }

    fn acquire_anew(&self, gpu_id: u32, render_node: File) -> Result<SpaceId, Diagnosis> {
        let id = self.find(0).ok_or(Diagnosis::TooManyGpus)?;
        let request = AcquireVm { drm_fd: render_node.0 as u32, gpu_id };
        request.call().map_err(|refusal| match refusal.errno.into() {
            errno::EBUSY => Diagnosis::Claimed,
            _ => refusal.into(),
        })?;
        let space = id.get();
        space.render_node.store(render_node.keep(), Relaxed);
        space.has_memory_policy.store(false, Relaxed);
        space.doorbells.store(0, Relaxed);
        space.code_page.store(0, Relaxed);
        space.fault.store(0, Relaxed);
        space.gpu_id.store(gpu_id, Relaxed);
        Ok(id)
    }
}

impl AddressSpace {
    pub fn gpu_id(&self) -> u32 {
        self.gpu_id.load(Relaxed)
    }

    pub fn render_node(&self) -> c_int {
        self.render_node.load(Relaxed)
    }

    /// From gfx10 on, this is the only call in which current kernels allow unaligned access and
    /// place the group and private apertures. The policies are ROCr's, and only gfx7 and gfx8 read
    /// them or the alternate aperture.
    fn set_memory_policy(&self) -> Result<(), Refusal> {
        if !self.has_memory_policy.load(Relaxed) {
            let request = SetMemoryPolicy {
                gpu_id: self.gpu_id(),
                default_policy: uapi::KFD_IOC_CACHE_POLICY_NONCOHERENT,
                alternate_policy: uapi::KFD_IOC_CACHE_POLICY_COHERENT,
                ..Default::default()
            };
            request.call()?;
            self.has_memory_policy.store(true, Relaxed);
        }
        Ok(())
    }

    /// Fails once the driver has stopped running this process's work on the GPU.
    pub fn health(&self) -> Result<(), Error> {
        Error::from_code(self.fault.load(Relaxed)).map_or(Ok(()), Err)
    }
}

/// Names an [`AddressSpace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SpaceId(u8);

impl SpaceId {
    pub fn index(self) -> usize {
        usize::from(self.0) % MAX_GPUS
    }

    pub fn get(self) -> &'static AddressSpace {
        &PROCESS.spaces[self.index()]
    }
}

/// A set of GPUs, one bit for each [`SpaceId`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct GpuSet(pub u64);

impl From<SpaceId> for GpuSet {
    fn from(id: SpaceId) -> Self {
        Self(1 << id.0)
    }
}

impl GpuSet {
    /// The driver's names for them.
    pub fn ids(self) -> heapless::Vec<u32, MAX_GPUS> {
        self.iter().map(|space| space.get().gpu_id()).collect()
    }

    pub fn contains(self, id: SpaceId) -> bool {
        self.0 >> id.0 & 1 != 0
    }

    pub fn with(self, other: impl Into<Self>) -> Self {
        Self(self.0 | other.into().0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = SpaceId> {
        (0..MAX_GPUS as u8).map(SpaceId).filter(move |&id| self.contains(id))
    }
}
