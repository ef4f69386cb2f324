//! PC sampling on a GPU. The driver makes waves trap, and the trap handler writes the samples
//! into host memory. Only AMD's out-of-tree driver has the request, so no header here checks it.

use super::allocation::{Allocation, flags};
use super::device::TRAP_DATA_OFFSET;
use super::driver::{self, errno};
use super::gpu::Gpu;
use super::uapi::Request;
use crate::abi::{Sample, SampleBlock};
use crate::sampling::{SampleBuffer, SampleSlot};
use crate::{Error, Result};
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Keeps the trap handler's offsets within 32 bits.
const MAX_CAPACITY: u32 = 1 << 24;

#[derive(Clone, Copy)]
#[repr(u32)]
enum Operation {
    Query,
    Create,
    Destroy,
    Start,
    Stop,
}

/// `kfd_ioctl_pc_sample_args`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct PcSample {
    settings: u64,
    count: u32,
    operation: u32,
    gpu_id: u32,
    trace_id: u32,
    flags: u32,
    revision: u32,
}

impl Request for PcSample {
    const NUMBER: u32 = 0xC020_4B85;
}

/// Makes a query list every setting, even while one is in use.
const QUERY_ALL: u32 = 1;
const POWER_OF_TWO: u64 = 1;

/// `kfd_pc_sample_info`. Its methods count from 1.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Setting {
    interval: u64,
    pub minimum: u64,
    pub maximum: u64,
    flags: u64,
    method: u32,
    pub unit: u32,
}

const _: () = assert!(size_of::<PcSample>() == 32 && size_of::<Setting>() == 40);

impl Setting {
    /// `method` is HSA's number, which counts from 0.
    pub fn new(method: u32, unit: u32, interval: u64) -> Self {
        Self { interval, method: method + 1, unit, ..Self::default() }
    }

    /// As in [`Setting::new`].
    pub fn method(&self) -> u32 {
        self.method.wrapping_sub(1)
    }

    pub fn wants_power_of_two(&self) -> bool {
        self.flags & POWER_OF_TWO != 0
    }

    /// Those that the driver offers for `gpu`, if samples can be had from it at all.
    pub fn offered(gpu: &Gpu) -> impl Iterator<Item = Self> + use<> {
        let (info, mut settings) = (gpu.info(), [Self::default(); 8]);
        let able = info.node.chip.records_samples()
            && (info.host_link.atomics || info.host_link.xgmi)
            && !gpu.gpus.config.poll_mode;
        let answer = able.then(|| ask(gpu, Operation::Query, 0, &mut settings).ok()).flatten();
        settings.into_iter().take(answer.map_or(0, |answer| answer.count as usize))
    }
}

fn ask(
    gpu: &Gpu,
    operation: Operation,
    trace_id: u32,
    settings: &mut [Setting],
) -> Result<PcSample> {
    let request = PcSample {
        settings: match settings {
            [] => 0,
            _ => settings.as_mut_ptr().expose_provenance() as u64,
        },
        count: settings.len() as u32,
        operation: operation as u32,
        gpu_id: gpu.info().driver_id,
        trace_id,
        flags: if matches!(operation, Operation::Query) { QUERY_ALL } else { 0 },
        revision: 0,
    };
    // SAFETY: the driver reads or writes at most `count` settings, during the call.
    match unsafe { driver::call(request) } {
        Ok(answer) => Ok(answer),
        Err(refusal) => match i32::from(refusal.errno) {
            errno::EALREADY => Ok(request),
            errno::EEXIST | errno::EBUSY => Err(Error::AlreadyClaimed),
            errno::EINVAL | errno::EOPNOTSUPP => Err(Error::InvalidArgument),
            _ => Err(refusal.into()),
        },
    }
}

/// A session with the driver, and the buffer that the trap handler has been pointed at.
pub(crate) struct GpuSource {
    /// Where the trap handler finds the buffer.
    pointer: &'static AtomicU64,
    memory: Allocation,
    capacity: u32,
    trace_id: u32,
    /// Whether the driver's session is ours to destroy.
    owned: bool,
    gpu: Gpu,
}

impl GpuSource {
    /// `setting` has an offered method. With `driver_id`, the driver's session exists already.
    pub fn new(gpu: &Gpu, setting: Setting, capacity: u32, driver_id: Option<u32>) -> Result<Self> {
        if capacity > MAX_CAPACITY {
            return Err(Error::OutOfMemory);
        }
        gpu.gpus.prepare(&gpu.device)?;
        let place = gpu.device.code_page()? + TRAP_DATA_OFFSET + 8 * u64::from(setting.method());
        // SAFETY: the page stays for as long as the process, and this word is only used as such.
        let pointer: &AtomicU64 = unsafe { &*core::ptr::with_exposed_provenance(place as usize) };
        let bytes = size_of::<SampleBlock>() + 2 * capacity as usize * size_of::<SampleSlot>();
        let memory = Allocation::new(gpu.info().space, bytes, flags::HOST | flags::UNCACHED)?;
        // SeqCst, here and in `drop`: the GPU is the other side, and the driver's calls follow.
        pointer
            .compare_exchange(0, memory.address(), SeqCst, SeqCst)
            .map_err(|_| Error::AlreadyClaimed)?;
        let trace_id = driver_id.unwrap_or(0);
        let mut source =
            Self { pointer, memory, capacity, trace_id, owned: false, gpu: gpu.clone() };
        if driver_id.is_none() {
            source.trace_id = ask(gpu, Operation::Create, 0, &mut [setting])?.trace_id;
            source.owned = true;
        }
        Ok(source)
    }

    /// # Safety
    /// The result does not outlive the source.
    pub unsafe fn buffer(&self) -> SampleBuffer<'static> {
        let block: *const SampleBlock = self.memory.as_ptr();
        // SAFETY: the memory was zeroed, and has the block and then the slots.
        unsafe {
            SampleBuffer::new(
                &*block,
                core::slice::from_raw_parts(block.add(1).cast(), 2 * self.capacity as usize),
            )
        }
    }

    /// The driver stops by preempting the GPU's queues, so no wave is left in the trap handler.
    pub fn set_running(&self, on: bool) -> Result<()> {
        let operation = if on { Operation::Start } else { Operation::Stop };
        ask(&self.gpu, operation, self.trace_id, &mut []).map(drop)
    }

    pub fn on_host_clock(&self, sample: Sample) -> Sample {
        let time = self.gpu.host_time(sample.timestamp..sample.timestamp);
        Sample { timestamp: time.map_or(0, |time| time.end), ..sample }
    }
}

impl Drop for GpuSource {
    fn drop(&mut self) {
        if self.owned {
            // The driver ends the session with the process in any case.
            let _ = ask(&self.gpu, Operation::Destroy, self.trace_id, &mut []);
        }
        self.pointer.store(0, SeqCst);
    }
}
