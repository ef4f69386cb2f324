//! A GPU queue as the agent of a stream.

mod launch;

use super::buffer::MemoryKind;
use super::gpu::Gpu;
use super::gpus::Gpus;
use super::queue::GpuQueue;
use super::svm::{Location, SharedRange, SvmAccess, SvmChange};
use crate::abi::KernelObject;
use crate::runtime::memory::Memory;
use crate::runtime::queue::Entry;
use crate::runtime::stream::{self, Agent, Enqueue, KernelInfo, Launch, Stream};
use crate::stream::{Options, Route, Transfer};
use crate::{Error, Result, Signal};
use core::ffi::c_int;
use core::ptr::{self, NonNull};

impl super::GpuService {
    /// The agent for a stream over `entry`, if a GPU consumes that queue.
    pub(crate) fn stream_agent(&self, entry: &Entry) -> Option<&'static dyn Agent> {
        let gpus = self.get()?;
        let shared = |_| gpus.virtual_queues.map.get(entry)?.agent();
        let queue = gpus.gpu_queues.get(entry).or_else(shared).ok()?;
        // SAFETY: a stream keeps its queue's entry for as long as it uses its agent.
        Some(unsafe { &*ptr::from_ref(queue) })
    }
}

impl Gpu {
    /// Creates a stream with the default options.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with(&stream::Options::new())
    }

    /// Creates a stream. Its [buffers](stream::Enqueue::buffer) are host memory; for VRAM, give the
    /// raw commands the address of a [`GpuBuffer`](super::GpuBuffer).
    pub fn stream_with(&self, options: &stream::Options<'_>) -> Result<Stream> {
        let mut wanted = self.state.streams.queue_options(options);
        wanted.size = wanted.size.clamp(*Self::RING_SIZES.start(), *Self::RING_SIZES.end());
        let is_plain = !options.cooperative
            && options.priority == crate::runtime::Priority::Normal
            && options.cu_mask.is_empty();
        let queue =
            if is_plain { self.plain_stream_queue(&wanted) } else { self.own_queue(&wanted) }?;
        let agent =
            self.state.gpus.stream_agent(queue.entry.innermost()).ok_or(Error::InvalidQueue)?;
        self.state.streams.open(queue, agent, options)
    }

    /// The GPU's default [device queue](Launch::device_queue). One that has faulted is replaced.
    pub fn device_queue(&self) -> Result<Stream> {
        self.state
            .streams
            .default_device_queue(1 + usize::from(self.device.index), &|| self.stream())
    }
}

// SAFETY: the driver's host memory is zeroed, page-aligned and the caller's alone.
unsafe impl Memory for Gpus {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        let address = self.allocate(self.devices.first()?, MemoryKind::Kernarg, len, false).ok()?;
        NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
    }

    unsafe fn unmap(&self, base: NonNull<u8>, _len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.release(base.addr().get() as u64) };
    }
}

impl GpuQueue {
    fn is_buffer(&self, address: u64) -> bool {
        self.gpus.locate(address).mapped.0 != 0
    }

    /// Lets the GPU use ordinary memory, and makes one more change to it.
    fn grant(&self, address: u64, len: u64, prefetch: Option<Location>) -> Result<()> {
        let memory =
            ptr::slice_from_raw_parts(ptr::with_exposed_provenance(address as usize), len as usize);
        let access = SvmChange::Access(self.device.info.driver_id, SvmAccess::Migrating);
        let range = SharedRange::new(&self.device.info, memory)?;
        match prefetch {
            Some(to) => range.change(&[access, SvmChange::Prefetch(to)]),
            None => range.change(&[access]),
        }
    }
}

impl Agent for GpuQueue {
    fn memory(&'static self, _host: &'static dyn Memory) -> &'static dyn Memory {
        &**self.gpus
    }

    fn device_id(&self) -> u32 {
        self.device.info.driver_id
    }

    fn configure(&self, options: &mut Options) {
        let node = &self.device.info.node;
        (options.rules.max_workgroup_size, options.rules.max_group_bytes) =
            (1024, node.group_memory_bytes);
        options.barrier_value = node.chip.has_barrier_value();
    }

    fn route(&self, transfer: &Transfer) -> Route {
        if self.suits_own_ring(transfer) { Route::CopyEngine } else { Route::Host }
    }

    fn start_transfer(&self, transfer: &Transfer, ready: &Signal, done: &Signal) -> Result<()> {
        self.start_on_own_ring(transfer, ready, done)
    }

    fn host_time(&self, timestamp: u64) -> u64 {
        self.device.host_time(timestamp..timestamp).map_or(0, |time| time.end)
    }

    /// A buffer stays where it was allocated.
    fn migrate(&self, address: u64, len: u64, to_host: bool) -> Result<()> {
        let to = if to_host { Location::Host } else { Location::Gpu(self.device.info.driver_id) };
        if len == 0 || self.is_buffer(address) {
            Ok(())
        } else {
            self.grant(address, len, Some(to))
        }
    }

    /// The GPU follows ordinary memory as shared virtual memory. A buffer cannot be replaced.
    unsafe fn map_external(
        &self,
        address: u64,
        len: u64,
        file: Option<(c_int, u64)>,
    ) -> Result<()> {
        if self.is_buffer(address) {
            return Err(Error::Unsupported);
        }
        // SAFETY: the caller's promise.
        unsafe { stream::HostAgent.map_external(address, len, file) }?;
        self.grant(address, len, None)
    }

    fn kernel_info(&self, kernel: KernelObject, launch: &Launch<'_>) -> Result<KernelInfo> {
        self.look_up_kernel(kernel, launch)
    }

    fn write_hidden(
        &self,
        kernel: &KernelInfo,
        launch: &Launch<'_>,
        block: &mut [u8],
        print_buffer: u64,
    ) {
        self.complete_arguments(kernel, launch, block, print_buffer);
    }

    fn print(
        &self,
        kernel: &KernelInfo,
        buffer: &[u8],
        output: &mut dyn FnMut(&[u8]),
    ) -> Result<()> {
        let decoded =
            kernel.loaded.map(|kernel| kernel.decode_printf(buffer, &mut |_, text| output(text)));
        decoded.transpose().map(drop)
    }

    unsafe fn launch_children(
        &self,
        arguments: *const [u8],
        launched: usize,
        queue: &Enqueue<'_>,
    ) -> Result<usize> {
        // SAFETY: the parent and its children so far have ended.
        unsafe { launch::launch_children(arguments, launched, queue) }
    }
}
