//! ROCm's device math library, on the emulator, is as close to the host's as it claims.

use crate::support::{TestMachine, seeds};
use crate::{compile_for_gpu, run_on_host};
use aqlite_core::abi::Grid;
use aqlite_emulator::Level;

const COUNT: usize = 8192;
const ROWS: usize = 3 * 42;
const LIBRARIES: [&str; 7] = [
    "ocml",
    "oclc_correctly_rounded_sqrt_on",
    "oclc_daz_opt_off",
    "oclc_finite_only_off",
    "oclc_isa_version_1100",
    "oclc_unsafe_math_off",
    "oclc_wavefrontsize64_off",
];

#[test]
fn math_division_and_rounding_match_the_host() {
    let folder = std::env::var("AQLITE_DEVICE_LIBS").expect("the folder that holds ocml.bc");
    let paths = LIBRARIES.map(|name| format!("{folder}/{name}.bc"));
    let link = paths.iter().flat_map(|path| ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", path]);
    let source = format!("#define COUNT {COUNT}\n{}", include_str!("math_library.c"));
    let object = compile_for_gpu("math.c", &source, &link.chain(["-O2"]).collect::<Vec<_>>());

    let mut rng = fastrand::Rng::with_seed(seeds(1).start);
    let mut words: Vec<u64> = (0..COUNT + 2).map(|_| rng.u64(..)).collect();
    let mut machine = TestMachine::default();
    let buffers = [machine.add_constant(&words[..]), machine.add(&vec![0u64; ROWS * COUNT][..])];
    let mut packet = machine.load(&object, "kernel", Grid::new_1d(COUNT as u32, 64));
    packet.kernarg_address = machine.add_constant(&buffers);
    machine.run(&packet, Level::detect()).unwrap();

    words.extend(machine.read::<u64>(buffers[1]));
    let mut rows_and_wrong = [0u32; 2];
    run_on_host("math-host.c", &source, &words, &mut rows_and_wrong);
    assert_eq!(rows_and_wrong, [ROWS as u32, 0]);
}
