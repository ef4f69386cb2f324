//! Random code neither crashes nor hangs the host. Every
//! buffer ends at a page that cannot be touched, so an access outside would crash the test.

use crate::support::encodings::FORMATS;
use crate::support::{TestMachine, seeds};
use aqlite_core::abi::Grid;
use aqlite_emulator::{Instruction, Level};
use fastrand::Rng;

/// Registers are few, so that instructions meet each other's results.
const REGISTERS: u32 = 16;

fn program(rng: &mut Rng, buffers: [u64; 2]) -> Vec<u32> {
    // Pairs of registers start as addresses near the ends of the buffers and the apertures.
    let mut code = Vec::new();
    for register in (0..REGISTERS).step_by(2) {
        let base = rng.choice([buffers[0], buffers[0], buffers[1], 0, 1 << 48, 2 << 48]).unwrap();
        let address =
            base.wrapping_add_signed(rng.choice([0, 0, 0, 16, 120, 3968, 4064, -4]).unwrap());
        let (low, high) = (address as u32, (address >> 32) as u32);
        // s_mov_b32 twice, v_mad_u32_u24 of the lane by a stride, and v_mov_b32.
        code.extend([0xbe80_00ff | register << 16, low, 0xbe80_00ff | (register + 1) << 16, high]);
        let stride = rng.choice([0, 1, 4, 4, 8]).unwrap();
        let target = (register + 2) % REGISTERS;
        code.extend([0xd60b_0000 | target, 0x100 | (128 + stride) << 9 | register << 18]);
        code.extend([0x7e00_02ff | (target + 1) << 17, high]);
    }
    for _ in 0..40 {
        let format = &FORMATS[rng.usize(..FORMATS.len())];
        let mut candidates = std::iter::repeat_with(|| {
            let [first, second, third] = format.random(rng.u64(..format.opcodes()), rng);
            [first, second & rng.choice([u32::MAX, 0x0f7c_0f0f, 0x0f0e_0f0f]).unwrap(), third]
        });
        let legal =
            candidates.by_ref().take(50).find_map(|it| Some((it, Instruction::decode(&it)?)));
        if let Some((words, instruction)) = legal {
            assert!(!instruction.to_string().is_empty());
            code.extend(&words[..instruction.words()]);
        }
    }
    code.extend((0..3).map(|_| rng.u32(..)));
    code
}

#[test]
fn random_code_stays_inside_its_memory() {
    let mut faults = 0;
    for seed in seeds(1000) {
        let (rng, mut machine) = (&mut Rng::with_seed(seed), TestMachine::default());
        let constant: Vec<u8> = (0..4096).map(|_| rng.u8(..)).collect();
        let buffers = [machine.add(&constant[..]), machine.add_constant(&constant[..])];
        let mut code = program(rng, buffers);
        let grid = Grid::new_1d(rng.u32(1..100), rng.u16(1..70));
        // An instruction that faults is replaced with s_nop, so that those after it run too.
        for round in 0..20 {
            let packet = machine.load_words(&code, grid);
            let level = if round % 2 == 0 { Level::detect() } else { Level::PORTABLE };
            let Err(fault) = machine.execute(&packet, |it| machine.advance(it, level, 10_000))
            else {
                break;
            };
            let (first, length) = (
                fault.offset as usize / 4,
                Instruction::decode(&fault.words).map_or(1, |it| it.words()),
            );
            let Some(words) = code.get_mut(first..first + length) else { break };
            words.fill(0xbf80_0000);
            faults += 1;
        }
        assert_eq!(machine.read::<u8>(buffers[1]), constant, "seed {seed}");
    }
    assert!(faults > 0);
}
