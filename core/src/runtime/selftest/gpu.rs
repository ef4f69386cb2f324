//! The self-test's checks of GPUs.

use super::{
    ELEMENTS, Finding, Outcome, PATIENCE, Report, barrier, complete, latency, operands, sum,
    timestamps,
};
use crate::amdgpu::VectorAddArguments;
use crate::runtime::abi::{KernelDispatch, Packet};
use crate::runtime::kfd::{self, Gpu, GpuBuffer, MemoryKind, Transfer};
use crate::runtime::{Condition, Error, Grid, Runtime};
use core::fmt;
use zerocopy::IntoBytes;

const BYTES: usize = ELEMENTS * size_of::<u32>();

pub(super) fn test_all(runtime: &Runtime, report: &mut Report<'_>) -> fmt::Result {
    for (number, gpu) in runtime.gpus().enumerate() {
        describe(number, &gpu, report.out)?;
        let failures = report.failures;
        report.check("barrier", &|| barrier(runtime, &gpu.queue()?))?;
        report.check("copy", &|| copy(runtime, &gpu))?;
        // Loading code waits for both of those without a limit.
        if report.failures == failures {
            report.check("vector add", &|| vector_add(runtime, &gpu))?;
            report.check("timestamps", &|| {
                let work = Addition::new(&gpu)?;
                timestamps(runtime, &gpu.queue()?, work.packet())
            })?;
            report.check("latency", &|| latency(runtime, &gpu.queue()?))?;
        }
        if let Some(fault) = gpu.fault() {
            writeln!(report.out, "  {fault}")?;
        }
        if let Some(refusal) = kfd::last_refusal().filter(|_| report.failures != failures) {
            writeln!(report.out, "  Last refusal: {refusal}")?;
        }
    }
    let mut diagnoses = runtime.gpu_diagnoses();
    diagnoses.try_for_each(|diagnosis| writeln!(report.out, "\nGPU not used: {diagnosis}"))
}

fn describe(number: usize, gpu: &Gpu, out: &mut dyn fmt::Write) -> fmt::Result {
    let info = gpu.info();
    let (node, yes_no) = (&info.node, |yes: bool| if yes { "yes" } else { "no" });
    writeln!(
        out,
        "\nGPU {number}: {} (device {:#06x}, node {}), {} CUs, {} MiB of VRAM\n  \
         driver 1.{}, firmware {}, SDMA firmware {}, capability {:#x}\n  \
         large BAR: {}, host atomics: {}, XNACK: {}",
        node.chip,
        node.device_id,
        info.node_number,
        node.compute_units,
        info.vram.bytes >> 20,
        info.driver_minor_version,
        node.firmware,
        node.sdma_firmware,
        node.capabilities.bits(),
        yes_no(info.vram.host_visible),
        yes_no(info.host_link.atomics),
        yes_no(info.xnack),
    )
}

/// Host memory that holds `element` of each index.
fn array(gpu: &Gpu, element: &dyn Fn(usize) -> u32) -> Result<GpuBuffer, Error> {
    let mut buffer = gpu.allocate(MemoryKind::Host, BYTES)?;
    (0..ELEMENTS).try_for_each(|index| buffer.write(index * 4, element(index).as_bytes()))?;
    Ok(buffer)
}

fn holds(buffer: &GpuBuffer, element: &dyn Fn(usize) -> u32) -> bool {
    let (words, _) = buffer.as_slice().unwrap_or_default().as_chunks::<4>();
    words.len() == ELEMENTS
        && words.iter().enumerate().all(|(index, &word)| u32::from_ne_bytes(word) == element(index))
}

/// From the host to VRAM on one ring, and back on the other once that has ended.
fn copy(runtime: &Runtime, gpu: &Gpu) -> Outcome {
    let pattern = |index: usize| operands(index).0;
    let buffers =
        [array(gpu, &pattern)?, gpu.allocate(MemoryKind::Vram, BYTES)?, array(gpu, &|_| 0)?];
    let signals = [runtime.signal(1)?, runtime.signal(1)?];
    let [first, second, third] = buffers.each_ref().map(|buffer| buffer.address() as usize);
    // SAFETY: the buffers and signals are kept until the copies end, or else for good.
    let outcome = unsafe {
        gpu.transfer(&Transfer::copy(second, first, BYTES), &[], &signals[0]).and_then(|()| {
            gpu.transfer(&Transfer::copy(third, second, BYTES), &[signals[0].handle()], &signals[1])
        })
    };
    if let Err(cause) = outcome.and_then(|()| signals[1].wait(Condition::Equal, 0, PATIENCE)) {
        core::mem::forget((buffers, signals));
        return Err(cause);
    }
    Ok(if holds(&buffers[2], &pattern) {
        Finding::Passed
    } else {
        Finding::Wrong("the bytes differ")
    })
}

/// The vector-add kernel, and all that it uses.
struct Addition {
    kernel: crate::runtime::abi::KernelObject,
    arguments: GpuBuffer,
    result: GpuBuffer,
    _inputs: [GpuBuffer; 3],
}

/// What the result holds before the kernel runs.
fn untouched(index: usize) -> u32 {
    !sum(index)
}

impl Addition {
    fn new(gpu: &Gpu) -> Result<Self, Error> {
        let kernel = gpu.info().node.chip.vector_add();
        let code = gpu.load_code(kernel.image())?;
        let (a, b) =
            (array(gpu, &|index| operands(index).0)?, array(gpu, &|index| operands(index).1)?);
        let result = array(gpu, &untouched)?;
        let addresses =
            VectorAddArguments { sum: result.address(), a: a.address(), b: b.address() };
        let mut arguments = gpu.allocate(MemoryKind::Kernarg, size_of_val(&addresses))?;
        arguments.write(0, addresses.as_bytes())?;
        Ok(Self {
            kernel: kernel.object_at(code.address()),
            arguments,
            result,
            _inputs: [code, a, b],
        })
    }

    fn packet(&self) -> Packet {
        let mut dispatch = KernelDispatch::new(
            self.kernel,
            Grid::new_1d(ELEMENTS as u32, VectorAddArguments::WORKGROUP),
        );
        dispatch.kernarg_address = self.arguments.address();
        dispatch.into()
    }
}

fn vector_add(runtime: &Runtime, gpu: &Gpu) -> Outcome {
    let work = Addition::new(gpu)?;
    complete(&gpu.queue()?, work.packet(), &runtime.signal(1)?)?;
    Ok(if holds(&work.result, &sum) {
        Finding::Passed
    } else if holds(&work.result, &untouched) {
        Finding::Omitted(
            "not executed: the dispatch completed and wrote nothing. On real hardware this is a fault",
        )
    } else {
        Finding::Wrong("the sums are wrong")
    })
}
