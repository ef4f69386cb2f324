//! The self-test's checks of GPUs.

use super::{
    ELEMENTS, Finding, Outcome, PATIENCE, Report, barrier, complete, latency, operands, sum,
    timestamps,
};
use crate::amdgpu::{BuiltinKernel, Capabilities, ExerciseArguments, VectorAddArguments};
use crate::runtime::abi::{KernelDispatch, KernelObject, Packet};
use crate::runtime::kfd::{self, Gpu, GpuBuffer, MemoryKind, Pitched, Transfer};
use crate::runtime::{Condition, Error, Grid, Runtime};
use core::fmt;
use zerocopy::IntoBytes;

const BYTES: usize = ELEMENTS * size_of::<u32>();
/// Enough that a copy within the GPU takes the built-in kernel.
const LARGE: u64 = 1 << 20;
const NOT_EXECUTED: Finding = Finding::Omitted(
    "not executed: the dispatch completed and did nothing. On real hardware this is a fault",
);

#[derive(Clone, Copy)]
enum CopyPath {
    Direct,
    Rectangle,
    Staged,
    Kernel,
    Fill,
}

const COPY_PATHS: [(&str, CopyPath); 5] = [
    ("copy", CopyPath::Direct),
    ("box copy", CopyPath::Rectangle),
    ("staged copy", CopyPath::Staged),
    ("copy kernel", CopyPath::Kernel),
    ("fill", CopyPath::Fill),
];

pub(super) fn test_all(runtime: &Runtime, report: &mut Report<'_>) -> fmt::Result {
    for (number, gpu) in runtime.gpus().enumerate() {
        describe(number, &gpu, report.out)?;
        let failures = report.failures;
        report.check("barrier", &|| barrier(runtime, &gpu.queue()?))?;
        for (name, path) in COPY_PATHS {
            report.check(name, &|| copy(runtime, &gpu, path))?;
        }
        // Loading code waits for a barrier and a copy without a limit.
        if report.failures == failures {
            report.check("vector add", &|| vector_add(runtime, &gpu))?;
            report.check("timestamps", &|| {
                let work = Work::addition(&gpu)?;
                timestamps(runtime, &gpu.queue()?, work.packet)
            })?;
            report.check("latency", &|| latency(runtime, &gpu.queue()?))?;
            report.check("memory", &|| memory(runtime, &gpu))?;
            report.check("trap", &|| trap(runtime, &gpu))?;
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

/// From the host into VRAM and back, by way of `path`. Each transfer depends on the one before.
fn copy(runtime: &Runtime, gpu: &Gpu, path: CopyPath) -> Outcome {
    const FILLED: u32 = 0x1234_5678;
    let pattern = |index: usize| operands(index).0;
    let vram = gpu.allocate(MemoryKind::Vram, 2 * LARGE as usize)?;
    let (buffers, pageable) =
        ([array(gpu, &pattern)?, vram, array(gpu, &|_| 0)?], runtime.buffer::<u8>(BYTES)?);
    let ([input, near, output], bytes) = (buffers.each_ref().map(GpuBuffer::address), BYTES as u64);
    let (far, unpinned) = (near + LARGE, pageable.as_ptr().expose_provenance() as u64);
    let rows =
        |address: u64, row_pitch: u64| Pitched { address, len: LARGE, row_pitch, slice_pitch: 0 };
    let rectangle = |to: Pitched, from: Pitched| Transfer::rectangle(to, from, [64, bytes / 64, 1]);
    let (linear, nothing) = (Transfer::linear, Transfer::NOTHING);
    let [first, second] = match path {
        CopyPath::Direct => [linear(far, near, bytes)?, nothing],
        CopyPath::Rectangle => [
            rectangle(rows(far + bytes, 96), rows(near, 0))?,
            rectangle(rows(far, 0), rows(far + bytes, 96))?,
        ],
        CopyPath::Staged => [linear(unpinned, near, bytes)?, linear(far, unpinned, bytes)?],
        CopyPath::Kernel => [linear(far, near, LARGE)?, nothing],
        CopyPath::Fill => [Transfer::fill(far, bytes, FILLED.as_bytes())?, nothing],
    };
    let transfers = [linear(near, input, bytes)?, first, second, linear(output, far, bytes)?];
    let signals = [0, 1, 1, 1, 1].into_iter().map(|value| runtime.signal(value));
    let signals: heapless::Vec<_, 5> = signals.collect::<Result<_, _>>()?;
    let started = transfers.iter().zip(signals.windows(2)).try_for_each(|(transfer, pair)| {
        // SAFETY: the buffers and signals are kept until the transfers end, or else for good.
        unsafe { gpu.transfer(transfer, &[pair[0].handle()], &pair[1]) }
    });
    if let Err(cause) = started.and_then(|()| signals[4].wait(Condition::Equal, 0, PATIENCE)) {
        core::mem::forget((buffers, pageable, signals));
        return Err(cause);
    }
    let expected =
        |index: usize| if matches!(path, CopyPath::Fill) { FILLED } else { pattern(index) };
    let is_right = holds(&buffers[2], &expected);
    Ok(if is_right { Finding::Passed } else { Finding::Wrong("the bytes differ") })
}

/// A dispatch of a built-in kernel, and the memory that it uses.
struct Work {
    packet: Packet,
    results: GpuBuffer,
    _kept: heapless::Vec<GpuBuffer, 4>,
}

impl Work {
    /// The kernel's `arguments` name `results` and `inputs`.
    fn new<const INPUTS: usize>(
        gpu: &Gpu,
        (kernel, grid): (BuiltinKernel, Grid),
        arguments: &[u8],
        (results, inputs): (GpuBuffer, [GpuBuffer; INPUTS]),
    ) -> Result<Self, Error> {
        let code = gpu.load_code(kernel.image())?;
        let mut kernarg = gpu.allocate(MemoryKind::Kernarg, arguments.len())?;
        kernarg.write(0, arguments)?;
        let mut dispatch = KernelDispatch::new(KernelObject(code.address()), grid);
        [dispatch.group_segment_size, dispatch.private_segment_size] = kernel.segment_sizes();
        dispatch.kernarg_address = kernarg.address();
        let _kept = [code, kernarg].into_iter().chain(inputs).collect();
        Ok(Self { packet: dispatch.into(), results, _kept })
    }

    fn addition(gpu: &Gpu) -> Result<Self, Error> {
        let a = array(gpu, &|index| operands(index).0)?;
        let (b, sum) = (array(gpu, &|index| operands(index).1)?, array(gpu, &untouched)?);
        let arguments = VectorAddArguments { sum: sum.address(), a: a.address(), b: b.address() };
        let grid = Grid::new_1d(ELEMENTS as u32, VectorAddArguments::WORKGROUP);
        let kernel = gpu.info().node.chip.vector_add();
        Self::new(gpu, (kernel, grid), arguments.as_bytes(), (sum, [a, b]))
    }
}

/// Runs the kernel that exercises memory, or that `traps`, on a queue of its own. Returns its results.
fn exercise(runtime: &Runtime, gpu: &Gpu, traps: bool) -> Result<GpuBuffer, Error> {
    let (kernel, queue) = (gpu.info().node.chip.exercise(), gpu.queue()?);
    let (results, words) = (array(gpu, &|_| 0)?, array(gpu, &|index| operands(index).0)?);
    let (unaligned, traps) = (words.address() + 1, traps.into());
    let arguments = ExerciseArguments { results: results.address(), unaligned, traps };
    let grid = Grid::new_1d(ExerciseArguments::WORKGROUP.into(), ExerciseArguments::WORKGROUP);
    let work = Work::new(gpu, (kernel, grid), arguments.as_bytes(), (results, [words]))?;
    // The report tells of a fault.
    queue.core().set_fault_handled(true);
    complete(&queue, work.packet, &runtime.signal(1)?).map(|()| work.results)
}

/// Unaligned loads, group memory and private memory.
fn memory(runtime: &Runtime, gpu: &Gpu) -> Outcome {
    const ITEMS: usize = ExerciseArguments::WORKGROUP as usize;
    let results = exercise(runtime, gpu, false)?;
    let (words, _) = results.as_slice().unwrap_or_default().as_chunks::<4>();
    let is_right = |part: usize, expected: &dyn Fn(usize) -> u32| {
        (0..ITEMS).all(|item| words.get(part * ITEMS + item) == Some(&expected(item).to_le_bytes()))
    };
    Ok(if holds(&results, &|_| 0) {
        NOT_EXECUTED
    } else if !is_right(0, &|item| operands(item).0 >> 8 | operands(item + 1).0 << 24) {
        Finding::Wrong("unaligned loads read the wrong bytes")
    } else if !is_right(1, &|item| (ITEMS - item) as u32) {
        Finding::Wrong("group memory does not hold what was written")
    } else if !is_right(2, &|item| item as u32 + 1) {
        Finding::Wrong("private memory does not hold what was written")
    } else {
        Finding::Passed
    })
}

/// A kernel's trap must fault its queue.
fn trap(runtime: &Runtime, gpu: &Gpu) -> Outcome {
    if !gpu.info().node.capabilities.contains(Capabilities::REPORTS_EXCEPTIONS) {
        return Ok(Finding::Omitted("not run: this firmware cannot report a trap"));
    }
    match exercise(runtime, gpu, true) {
        Ok(_) => Ok(NOT_EXECUTED),
        Err(Error::KernelTrap) => Ok(Finding::Passed),
        Err(cause) => Err(cause),
    }
}

/// What the result holds before the kernel runs.
fn untouched(index: usize) -> u32 {
    !sum(index)
}

fn vector_add(runtime: &Runtime, gpu: &Gpu) -> Outcome {
    let work = Work::addition(gpu)?;
    complete(&gpu.queue()?, work.packet, &runtime.signal(1)?)?;
    Ok(if holds(&work.results, &sum) {
        Finding::Passed
    } else if holds(&work.results, &untouched) {
        NOT_EXECUTED
    } else {
        Finding::Wrong("the sums are wrong")
    })
}
