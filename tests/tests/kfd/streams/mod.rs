//! Stream commands on a GPU. The model runs no instructions, so test code plays the kernels.

mod kernels;
mod recordings;
mod transfers;
mod values;

use aqlite_os_linux::Error;
use aqlite_os_linux::abi::KernelObject;
use aqlite_os_linux::executable::Executable;
use aqlite_os_linux::kfd::Gpu;
use aqlite_os_linux::stream::{Launch, Parameter, Stream};
use aqlite_os_linux::system::{System, SystemConfig};
use aqlite_tests::c::{Link, compile};
use aqlite_tests::code_object::Sample;
use aqlite_tests::driver_model::{CHIPS, Machine, Model};
use std::fs::{self, File};
use std::time::Duration;

/// Long enough for something that must not happen to have had its chance.
const MOMENT: Duration = Duration::from_millis(20);

fn on_every_chip(options: &str, case: impl Fn(&Model)) {
    CHIPS.into_iter().for_each(|chip| Machine::new(chip).options(options).run(&case));
}

/// A code object whose kernel takes a number and these hidden arguments.
fn code_object(chip: &str, prints: bool) -> Vec<u8> {
    let arguments = [
        ("by_value", 0, 8),
        ("hidden_block_count_x", 8, 4),
        ("hidden_dynamic_lds_size", 12, 4),
        ("hidden_multigrid_sync_arg", 16, 8),
        ("hidden_default_queue", 24, 8),
        ("hidden_printf_buffer", 32, 8),
    ];
    let kernels = vec![Sample::kernel(&arguments[..5 + usize::from(prints)])];
    let mut targets = CHIPS.into_iter().zip([0x52f, 0x53f, 0x54c, 0x36, 0x41, 0x4e]);
    let (_, flags) = targets.find(|(name, _)| *name == chip).unwrap();
    Sample { kernels, flags, ..Sample::default() }.build()
}

/// Runs `case` on every chip, with that kernel.
fn with_kernel(options: &str, prints: bool, case: impl Fn(&Model, &Gpu, KernelObject)) {
    on_every_chip(options, |model| {
        let system = System::new(&SystemConfig::new()).unwrap();
        let (agent, mut executable) = (system.agents().nth(1).unwrap(), Executable::new(&system));
        let gpu = agent.gpu().unwrap();
        executable.load(agent, &code_object(&gpu.info().node.chip.to_string(), prints)).unwrap();
        case(model, gpu, executable.kernel(agent, "scale.kd").unwrap().object());
    });
}

fn counting(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

fn temporary_file(contents: &[u8]) -> File {
    let path = std::env::temp_dir().join(format!("aqlite-gpu-stream-{}", std::process::id()));
    fs::write(&path, contents).unwrap();
    let file = File::options().read(true).write(true).open(&path).unwrap();
    fs::remove_file(path).unwrap();
    file
}

fn word_at(model: &Model, address: u64) -> u64 {
    u64::from_le_bytes(model.read(0, address, 8).unwrap().try_into().unwrap())
}

/// Plays each dispatch with `kernel`, which gets the address of its arguments.
fn play(model: &Model, mut kernel: impl FnMut(&Model, u64) + Send + 'static) {
    let model = *model;
    model.set_kernel(move |_, packet| {
        kernel(&model, u64::from_le_bytes(packet[40..48].try_into().unwrap()));
        Duration::ZERO
    });
}

fn launch<'a>(
    stream: &Stream,
    kernel: KernelObject,
    how: impl Into<Launch<'a>>,
    number: u64,
) -> Result<(), Error> {
    // SAFETY: the kernel is played by the test.
    stream.wait(unsafe { stream.launch_raw(kernel, how, &[Parameter::new(&number)], None) }?)
}

#[test]
fn c_streams_drive_gpus() {
    let program = compile("tests/c/gpu_streams.c", Link::Shared);
    let object = program.with_extension("hsaco");
    fs::write(&object, code_object("gfx90a", false)).unwrap();
    let machine = Machine::new("gfx90a,gfx1100").options("small-bar");
    let mut command = machine.command(&program);
    command.env_remove("LD_LIBRARY_PATH").env_remove("ROCR_VISIBLE_DEVICES");
    let (output, _) = machine.output(command.env("CODE_OBJECT", object));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
