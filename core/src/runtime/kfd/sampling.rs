//! PC sampling on a GPU. The driver makes waves trap, and the trap handler writes the samples
//! into host memory. Only AMD's out-of-tree driver has the request, so no header here checks it.

use super::allocation::{Allocation, Flags};
use super::device::{Device, TRAP_DATA_OFFSET};
use super::driver::{PROCESS, WithArray, errno, with_array};
use super::gpu::Gpu;
use super::uapi::Request;
use crate::abi::SampleBlock;
use crate::atomic::{AtomicU64, Ordering::SeqCst};
use crate::runtime::sampling::{Configuration, Method, Sampler, Samples, SamplingOptions, Unit};
use crate::runtime::sampling::{Session, Sessions, Source};
use crate::runtime::storage::{Size, Storage};
use crate::sampling::{SampleBuffer, SampleSlot};
use crate::{Error, Result};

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

with_array! { PcSample: [Setting] at settings, count += 1; }

/// Makes a query list every setting, even while one is in use.
const QUERY_ALL: u32 = 1;
const POWER_OF_TWO: u64 = 1;

/// `kfd_pc_sample_info`. Its methods count from 1.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Setting {
    interval: u64,
    minimum: u64,
    maximum: u64,
    flags: u64,
    method: u32,
    unit: u32,
}

const _: () = assert!(size_of::<PcSample>() == 32 && size_of::<Setting>() == 40);

impl Gpu {
    /// The ways in which the GPU can be sampled. There is none unless the driver has AMD's
    /// PC-sampling request, the chip is one whose [trap handler records
    /// samples](crate::amdgpu::Chip::records_samples), and it has atomics to host memory.
    /// Nor is there in poll mode.
    pub fn sampling_configurations(&self) -> impl Iterator<Item = Configuration> + use<> {
        let (info, mut settings) = (self.info(), [Setting::default(); 8]);
        let is_able = info.node.chip.records_samples()
            && (info.host_link.atomics || info.host_link.xgmi)
            && !self.gpus().config.poll_mode;
        let answer = is_able.then(|| ask(&self.device, Operation::Query, 0, &mut settings).ok());
        let count = answer.flatten().map_or(0, |answer| answer.count as usize);
        settings.into_iter().take(count).filter_map(|setting| {
            Some(Configuration {
                method: Method::from_number(setting.method.wrapping_sub(1))?,
                unit: Unit::from_number(setting.unit)?,
                min_interval: setting.minimum,
                max_interval: setting.maximum,
                power_of_two: setting.flags & POWER_OF_TWO != 0,
            })
        })
    }

    /// As [`Runtime::sampler`](crate::runtime::Runtime::sampler), for this GPU, with a capacity of up to
    /// 2^24. This has run against a model of the driver, and not yet on hardware.
    ///
    /// # Errors
    /// Those of `Runtime::sampler`, and [`Error::AlreadyClaimed`] if the GPU is being sampled
    /// already.
    pub fn sampler(
        &self,
        options: &SamplingOptions,
        callback: impl FnMut(&mut Samples<'_>) + Send + 'static,
    ) -> Result<Sampler> {
        options.check(self.sampling_configurations())?;
        let sessions = self.service.sibling::<Sessions>().ok_or(Error::Unsupported)?;
        let source = |_: &mut Storage| GpuSource::new(self, options);
        Session::create(sessions, options, (Size::default(), source), callback)
    }
}

fn ask(
    device: &Device,
    operation: Operation,
    trace_id: u32,
    settings: &mut [Setting],
) -> Result<PcSample> {
    let flags = if matches!(operation, Operation::Query) { QUERY_ALL } else { 0 };
    let (operation, gpu_id) = (operation as u32, device.info.driver_id);
    let mut request = PcSample { operation, gpu_id, trace_id, flags, ..Default::default() };
    let answer = request.call_with(PROCESS.kfd(), settings);
    answer.map(|()| request).or_else(|refusal| match refusal.errno.into() {
        errno::EALREADY => Ok(request),
        errno::EEXIST | errno::EBUSY => Err(Error::AlreadyClaimed),
        errno::EINVAL | errno::EOPNOTSUPP => Err(Error::InvalidArgument),
        _ => Err(refusal.into()),
    })
}

/// A session with the driver, and the buffer that the trap handler has been pointed at.
struct GpuSource {
    memory: Allocation,
    gpu: Gpu,
    capacity: u32,
    trace_id: u32,
    method: Method,
    /// Whether the driver's session is ours to destroy.
    is_owned: bool,
}

/// Where the trap handler finds the buffer for `method`.
fn buffer_pointer(device: &Device, method: Method) -> Result<&AtomicU64> {
    let place = device.code_page()? + TRAP_DATA_OFFSET + 8 * method as u64;
    // SAFETY: the page stays for as long as the process, and this word is only used as such.
    Ok(unsafe { &*core::ptr::with_exposed_provenance(place as usize) })
}

impl GpuSource {
    /// `options` have been checked. With a `driver_id`, the driver's session exists already.
    fn new(gpu: &Gpu, options: &SamplingOptions) -> Result<Self> {
        let &SamplingOptions { method, unit, interval, capacity, driver_id, .. } = options;
        if capacity > MAX_CAPACITY {
            return Err(Error::OutOfMemory);
        }
        gpu.device.prepare()?;
        let bytes = size_of::<SampleBlock>() + 2 * capacity as usize * size_of::<SampleSlot>();
        let memory = Allocation::new(gpu.info().space, bytes, Flags::HOST | Flags::UNCACHED)?;
        // SeqCst, here and in `drop`: the GPU is the other side, and the driver's calls follow.
        buffer_pointer(&gpu.device, method)?
            .compare_exchange(0, memory.address(), SeqCst, SeqCst)
            .map_err(|_| Error::AlreadyClaimed)?;
        let trace_id = driver_id.unwrap_or(0);
        let mut source =
            Self { memory, gpu: gpu.clone(), capacity, trace_id, method, is_owned: false };
        if driver_id.is_none() {
            let (method, unit) = (method as u32 + 1, unit as u32);
            let setting = Setting { interval, method, unit, ..Setting::default() };
            source.trace_id = ask(&gpu.device, Operation::Create, 0, &mut [setting])?.trace_id;
            source.is_owned = true;
        }
        Ok(source)
    }
}

impl Source for GpuSource {
    fn buffer(&self) -> SampleBuffer<'_> {
        let (block, slots) = (self.memory.as_ptr::<SampleBlock>(), 2 * self.capacity as usize);
        // SAFETY: the memory was zeroed, and has the block and then the slots.
        unsafe {
            SampleBuffer::new(&*block, core::slice::from_raw_parts(block.add(1).cast(), slots))
        }
    }

    /// The driver stops by preempting the GPU's queues, so no wave is left in the trap handler.
    fn set_running(&self, _session: &Session, on: bool) -> Result<()> {
        let operation = if on { Operation::Start } else { Operation::Stop };
        ask(&self.gpu.device, operation, self.trace_id, &mut []).map(drop)
    }

    fn host_time(&self, ticks: u64) -> u64 {
        self.gpu.host_time(ticks..ticks).map_or(0, |time| time.end)
    }
}

impl Drop for GpuSource {
    fn drop(&mut self) {
        if self.is_owned {
            // The driver ends the session with the process in any case.
            _ = ask(&self.gpu.device, Operation::Destroy, self.trace_id, &mut []);
        }
        _ = buffer_pointer(&self.gpu.device, self.method).map(|pointer| pointer.store(0, SeqCst));
    }
}
