//! Four kernels on the emulated GPU, beside the same source compiled for the host with `clang -O2`
//! and run by the CPU agent. Both use the same threads.

use aqlite_benches::{Report, median, nanoseconds_each};
use aqlite_emulator::{Execution, Interpreter, Launch, Level, Machine, Region};
use aqlite_os_linux::abi::KernelDispatch;
use aqlite_os_linux::executable::{Executable, HiddenArguments};
use aqlite_os_linux::system::{PoolKind, System, SystemConfig};
use aqlite_os_linux::{Condition, Grid, KernelFn, Queue, QueueOptions, Result, Wait};
use aqlite_tests::c::{repository, succeed};
use std::path::PathBuf;
use std::process::Command;

const ELEMENTS: u32 = 1 << 22;
const SIDE: u32 = 512;
const ROUNDS: usize = 9;

/// Each kernel's name, grid and last argument.
const KERNELS: [(&str, Grid, u32); 4] = [
    ("saxpy", Grid::new_1d(ELEMENTS, 256), ELEMENTS),
    ("matrix_multiply", Grid::new_2d([SIDE; 2], [16; 2]), SIDE),
    ("reduction", Grid::new_1d(ELEMENTS, 256), ELEMENTS),
    ("mandelbrot", Grid::new_2d([SIDE; 2], [16; 2]), SIDE),
];

fn compile(name: &str, flags: &str) -> PathBuf {
    let output = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let script = format!(
        "source .ci/tools.sh && need_packages clang-19 lld-19 && \
         clang-19 -O2 -w {flags} benches/benches/emulator/kernels.c -o \"$0\""
    );
    succeed(Command::new("bash").args(["-c", &script]).arg(&output).current_dir(repository()));
    output
}

/// All of this process's memory.
struct Unchecked;

// SAFETY: it runs only kernels that have passed the agent's checks.
unsafe impl Machine for Unchecked {
    fn region(&self, _address: u64) -> Option<Region> {
        let everything = std::ptr::with_exposed_provenance_mut(1);
        Some(Region::new(1, std::ptr::slice_from_raw_parts_mut(everything, usize::MAX - 1)))
    }

    fn now(&self) -> u64 {
        0
    }
}

/// How many wave-instructions a dispatch runs.
fn instructions(packet: &KernelDispatch) -> Result<u64> {
    let (launch, mut place) = (Launch::new(packet, &Unchecked)?, Box::new_uninit());
    let mut storage: Vec<u8> = vec![0; Execution::storage_bytes(&launch) + Execution::ALIGN];
    let start = storage.as_ptr().align_offset(Execution::ALIGN);
    // SAFETY: the storage is freed without being read.
    let execution = unsafe { Execution::new(&launch, &mut storage[start..], &mut []) }.unwrap();
    let interpreter = Interpreter::new(&mut place, Level::detect());
    execution.run(interpreter, &Unchecked, None, u64::MAX).unwrap();
    Ok(interpreter.instructions())
}

/// Runs a dispatch, and returns how many nanoseconds it took.
fn time(system: &System, queue: &Queue, packet: KernelDispatch) -> f64 {
    let done = system.runtime().signal(1).unwrap();
    nanoseconds_each(1, || {
        // SAFETY: the kernel, its arguments and its arrays outlast the wait.
        unsafe { queue.submit(&[packet.completion(done.handle()).into()]) }.unwrap();
        done.wait(Condition::Equal, 0, Wait::FOREVER).unwrap();
    })
}

/// Zeroed memory that both agents can use, until the system is dropped.
#[allow(clippy::mut_from_ref, reason = "each call gives new memory")]
fn allocate<T>(system: &System, count: usize) -> Result<&mut [T]> {
    let address = system.allocate(
        system.host_pool(PoolKind::Fine).unwrap(),
        count * size_of::<T>(),
        false,
    )?;
    // SAFETY: the memory is new, and zero is valid for the numbers that are kept in it.
    Ok(unsafe {
        std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address), count)
    })
}

fn main() -> Result<()> {
    let report = Report::from_arguments();
    let code = compile("kernels.co", "-target amdgcn-amd-amdhsa -mcpu=gfx1100 -nogpulib");
    // SAFETY: the library has no constructors.
    let library =
        unsafe { libloading::Library::new(compile("kernels.so", "-shared -fPIC")) }.unwrap();
    let system = System::new(&SystemConfig::new())?;
    let gpu = aqlite_emulator::add(&system, "gfx1100")?;
    let mut executable = Executable::new(&system);
    executable.load(gpu, &std::fs::read(code).unwrap())?;
    let (gpu_queue, cpu_queue) =
        (system.create_queue(gpu, &QueueOptions::new())?, system.runtime().queue()?);

    // Small whole numbers, so that sums are exact whether or not they are fused.
    let [a, b, emulated_out, native_out] =
        [(); 4].map(|()| allocate::<f32>(&system, ELEMENTS as usize).unwrap());
    for (index, (a, b)) in a.iter_mut().zip(&mut *b).enumerate() {
        (*a, *b) = ((index % 17) as f32, (index % 13) as f32);
    }
    let mut ratios: Vec<(&str, f64)> = Vec::new();
    for (name, grid, size) in KERNELS.into_iter().filter(|kernel| report.wants(kernel.0)) {
        let arguments = |out: &mut [f32]| -> Result<&mut [u8]> {
            let addresses = [out.as_mut_ptr().cast_const(), a.as_ptr(), b.as_ptr()]
                .map(|it| it.expose_provenance() as u64);
            let bytes = addresses.into_iter().chain([size.into()]).flat_map(u64::to_le_bytes);
            let memory = allocate::<u8>(&system, 4096)?;
            memory.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte);
            Ok(memory)
        };
        let kernel = executable.kernel(gpu, format!("{name}.kd"))?;
        let emulated =
            kernel.dispatch(grid, arguments(emulated_out)?, &HiddenArguments::default())?;
        // SAFETY: `kernels.c` defines a native kernel of this name.
        let function: KernelFn = *unsafe { library.get(name.as_bytes()) }.unwrap();
        let native = system.runtime().register_kernel(function, std::ptr::null_mut())?;
        let native = KernelDispatch::new(native, grid).arguments(arguments(native_out)?.as_ptr());

        let (mut on_gpu, mut on_cpu) =
            (|| time(&system, &gpu_queue, emulated), || time(&system, &cpu_queue, native));
        let times =
            report.measure(name, ROUNDS, &mut [("emulated", &mut on_gpu), ("native", &mut on_cpu)]);
        // Fused multiply-adds move a few of the Mandelbrot set's edge points.
        let different = emulated_out.iter().zip(&*native_out).filter(|(a, b)| a != b).count();
        assert!(different <= if name == "mandelbrot" { (SIDE * SIDE / 50) as usize } else { 0 });
        let rate = instructions(&emulated)? as f64 * 1e3 / median(times[0].clone());
        println!(
            "{name}: {rate:.0} million wave-instructions a second, on {} cores",
            system.runtime().workers()
        );
        ratios.push((
            name,
            median(times[1].iter().zip(&times[0]).map(|(native, ours)| native / ours)),
        ));
    }
    ratios.iter().for_each(|(name, ratio)| println!("ratio emulated_{name} {ratio:.3}"));
    let product: f64 = ratios.iter().map(|row| row.1).product();
    println!("ratio emulated_vs_native {:.3}", product.powf(1.0 / ratios.len() as f64));
    Ok(())
}
