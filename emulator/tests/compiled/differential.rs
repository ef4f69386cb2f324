//! Random programs give the same results on the emulator, at each optimisation, as on the host.

use crate::support::{TestMachine, seeds};
use crate::{compile_for_gpu, programs, run_on_host};
use aqlite_core::abi::Grid;
use aqlite_emulator::Level;

// As in `prelude.h`.
const GRID: Grid = Grid::new_1d(160, 80);
const INPUTS: usize = 256;
const OUTPUTS: usize = 28 * 3 + 2 * 160;

/// Random bits, among them runs of zeros and ones: small numbers, denormals and infinities.
fn inputs(seed: u64) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut word = || match (rng.u64(..), rng.u32(..64), rng.u32(..8)) {
        (bits, shift, 0) => bits >> shift,
        (bits, shift, 1) => !(bits >> shift),
        (bits, shift, 2) => bits << shift,
        (_, shift, 3) => u64::MAX >> 1 >> shift << shift,
        (bits, ..) => bits,
    };
    (0..INPUTS).map(|_| word()).collect()
}

#[test]
fn random_programs_match_the_host() {
    let mut failures = Vec::new();
    for seed in seeds(12) {
        let (source, input) = (programs::generate(seed), inputs(seed));
        let mut expected = vec![0u64; OUTPUTS];
        run_on_host(&format!("host-{seed}.c"), &source, &input, &mut expected);
        for optimisation in [seed % 2, 2 + seed / 2 % 2] {
            let (name, flag) = (format!("{seed}-O{optimisation}.c"), format!("-O{optimisation}"));
            let object = compile_for_gpu(&name, &source, &[&flag, "-fno-strict-aliasing"]);
            for level in [Level::PORTABLE, Level::detect()] {
                let mut machine = TestMachine::default();
                let buffers = [machine.add_constant(&input[..]), machine.add(&[0u64; OUTPUTS])];
                let mut packet = machine.load(&object, "kernel", GRID);
                packet.kernarg_address = machine.add_constant(&buffers);
                machine.packet_address = machine.add_constant(&packet);
                let outcome = machine.run(&packet, level).map_err(|fault| fault.to_string());
                let results = machine.read::<u64>(buffers[1]);
                let wrong: Vec<_> =
                    (0..OUTPUTS).filter(|&it| results[it] != expected[it]).collect();
                if outcome.is_err() || !wrong.is_empty() {
                    failures.push(format!(
                        "{name}, {level:?}: {outcome:?}, {} wrong from {:?}",
                        wrong.len(),
                        wrong.first()
                    ));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
