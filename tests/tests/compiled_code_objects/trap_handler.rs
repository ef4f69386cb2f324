//! The trap handler, entered as Linux's first-level handler enters it.

use crate::wave::{CODE, DOORBELL, REALTIME, Wave};
use aqlite_core::abi::Sample;
use zerocopy::FromBytes;

const TARGETS: [(&str, u32); 8] = [
    ("gfx9-generic", 9),
    ("gfx908", 9),
    ("gfx90a", 9),
    ("gfx942", 9),
    ("gfx10-1-generic", 10),
    ("gfx10-3-generic", 10),
    ("gfx11-generic", 11),
    ("gfx12-generic", 12),
];
/// Each target that records samples, and whether they are stochastic.
const SAMPLERS: [(&str, bool); 5] = [
    ("gfx90a", false),
    ("gfx942", false),
    ("gfx942", true),
    ("gfx12-generic", false),
    ("gfx12-generic", true),
];

/// Stepping over the instruction here carries into the upper half.
const PC: u64 = 0x7f12_ffff_fffc;
const EXEC: u64 = 0x8765_4321_8000_00f0;
const DATA: u64 = 0x1_0000;
/// Its last slot lies past a multiple of 4 GiB.
const BLOCK: u64 = 0x5_ffff_f000;
const CAPACITY: u64 = 40;
const SIGNAL: u64 = 0x2_0000;
const MAILBOX: u64 = 0x3_0000;
const EVENT: u32 = 77;
const KERNELS_REGISTERS: [(&str, u64); 5] =
    [("exec", EXEC), ("vcc", 5 << 40), ("m0", 0x1234), ("v0", 0xaaaa), ("v1", 0xbbbb)];

struct Trap {
    target: &'static str,
    wave: Wave,
}

impl Trap {
    /// A wave with SCC set, caught while it replays, or with gfx12's relaxed scheduling.
    fn new(target: &'static str) -> Self {
        let mut wave = Wave::default();
        wave.generation = TARGETS.iter().find(|it| it.0 == target).unwrap().1;
        let hardware = "STATUS TRAPSTS MODE IB_STS STATE_PRIV EXCP_FLAG_PRIV EXCP_FLAG_USER \
            TRAP_CTRL SCHED_MODE ttmp6 ttmp11 ttmp13";
        hardware.split_whitespace().for_each(|name| wave.set(name, 0));
        KERNELS_REGISTERS.into_iter().for_each(|(name, value)| wave.set(name, value));
        wave.set("ttmp[0:1]", PC);
        wave.set("ttmp12", 1 << wave.status().1);
        wave.set("ttmp[14:15]", DATA);
        for (start, bytes) in [(DATA, 16), (BLOCK, 64 + 128 * CAPACITY), (SIGNAL, 64), (MAILBOX, 8)]
        {
            wave.memory.extend((start..start + bytes).step_by(4).map(|address| (address, 0)));
        }
        let mut this = Self { target, wave };
        match target {
            "gfx9-generic" | "gfx908" | "gfx90a" => this.raise("ttmp11", 0x2b << 26),
            "gfx942" => this.raise("ttmp13", 0x2b << 26),
            "gfx10-1-generic" => this.raise("ttmp11", 0xeb << 24),
            "gfx12-generic" => {
                this.raise("ttmp1", 2 << 26);
                // A wake-up and a barrier's completion, since the driver read the register.
                this.raise("STATE_PRIV", 0b110);
            }
            _ => {}
        }
        this
    }

    fn raise(&mut self, register: &str, bits: u64) {
        self.wave.set(register, self.wave.get(register) | bits);
    }

    fn by_generation<T>(&self, earlier: T, gfx12: T) -> T {
        if self.wave.generation < 12 { earlier } else { gfx12 }
    }

    fn flags(&self) -> &'static str {
        self.by_generation("TRAPSTS", "EXCP_FLAG_PRIV")
    }

    fn s_trap(mut self, id: u64) -> Self {
        self.raise("ttmp1", id << self.by_generation(16, 28));
        self
    }

    fn run(&mut self) -> u64 {
        let text = crate::read(&format!("trap_handler.{}", self.target));
        self.wave.run(str::from_utf8(&text).unwrap())
    }

    fn is_halted(&self) -> bool {
        self.wave.get(self.wave.status().0) >> self.by_generation(13, 14) & 1 != 0
    }

    /// The wave must go on at `pc` as if nothing had happened.
    fn resumes_at(&mut self, pc: u64) {
        let target = self.target;
        assert_eq!((self.run(), self.is_halted(), self.wave.scc), (pc, false, true), "{target}");
        let restored: &[(&str, u64)] = match target {
            "gfx10-1-generic" => &[("IB_STS", 1 << 25 | 0x6b << 15)],
            "gfx12-generic" => &[("SCHED_MODE", 2), ("STATE_PRIV", 1 << 9 | 0b110)],
            _ if self.wave.generation == 9 => &[("IB_STS", 0x2b << 15)],
            _ => &[("IB_STS", 0)],
        };
        for &(name, value) in KERNELS_REGISTERS.iter().chain(restored) {
            assert_eq!(self.wave.get(name), value, "{name} on {target}");
        }
    }

    /// The wave must halt inside the handler, and report the driver's exception with this number.
    fn reports(&mut self, exception: u32) {
        assert!((CODE..CODE + 1024).contains(&self.run()) && self.is_halted(), "{}", self.target);
        assert_eq!(self.wave.interrupts, [1 << (9 + exception) | DOORBELL], "{}", self.target);
    }

    /// A sample's trap in wave 9 of workgroup (3, 4, 5) of packet 0x1234567, with `tickets` taken.
    fn sample(target: &'static str, is_stochastic: bool, tickets: u64) -> Self {
        let mut this = Self::new(target);
        let (flag, snapshot) = match (is_stochastic, this.wave.generation) {
            (true, 9) => (26, "SQ_PERF_SNAPSHOT"),
            (true, _) => (10, "PERF_SNAPSHOT"),
            (false, 9) => (22, ""),
            (false, _) => (7, ""),
        };
        if target != "gfx90a" {
            this.raise(this.flags(), 1 << flag);
        }
        if !is_stochastic && this.wave.generation == 9 {
            this.raise("ttmp1", 1 << 24 | 4 << 16);
        }
        for (name, value) in
            [("PC_LO", 0x40), ("PC_HI", 0x7f), ("DATA", 21), ("DATA1", 22), ("DATA2", 23)]
        {
            this.wave.set(&format!("{snapshot}_{name}"), value);
        }
        let identity: &[(&str, u64)] = match target {
            "gfx90a" => &[("ttmp[8:9]", 4 << 32 | 3), ("ttmp10", 5), ("ttmp6", 0x123_4567)],
            "gfx942" => &[("ttmp[8:9]", 4 << 32 | 3), ("ttmp10", 5), ("ttmp11", 0x123_4567 << 6)],
            _ => &[("ttmp9", 3), ("ttmp7", 5 << 16 | 4), ("ttmp8", 9 << 25 | 0x123_4567)],
        };
        // Engine 2, array 1, WGP 5, SIMD 3, wave 17; VMID 9, workgroup 21, ME 1, pipe 2, queue 6.
        let place =
            [("HW_ID1", 0xe009_1711), ("HW_ID2", 0x0915_7126), ("HW_ID", 99), ("XCC_ID", 6)];
        identity.iter().chain(&place).for_each(|&(name, value)| this.wave.set(name, value));
        this.raise("ttmp11", 9);
        for (address, value) in [
            (DATA + 8 * u64::from(is_stochastic), BLOCK),
            (BLOCK, tickets),
            (BLOCK + 8, CAPACITY),
            // The second half's watermark is its next sample.
            (BLOCK + 16, 5 << 32),
            (BLOCK + 32, 7 << 32 | 7),
            (BLOCK + 40, SIGNAL),
            (SIGNAL + 8, 1),
            (SIGNAL + 16, MAILBOX),
            (SIGNAL + 24, EVENT.into()),
        ] {
            this.wave.store(address, 2, value);
        }
        this
    }

    fn slot(&self, index: u64) -> Sample {
        let words = self.wave.memory.range(BLOCK + 64 + 64 * index..).take(16);
        let bytes: Vec<u8> = words.flat_map(|(_, word)| word.to_le_bytes()).collect();
        Sample::read_from_bytes(&bytes).unwrap()
    }
}

#[test]
fn a_debug_trap_is_stepped_over() {
    for (target, _) in TARGETS {
        let mut trap = Trap::new(target).s_trap(3);
        // An arithmetic exception that the kernel has not enabled.
        trap.raise(trap.by_generation("TRAPSTS", "EXCP_FLAG_USER"), 1 << 2);
        trap.resumes_at(PC + 4);
        assert_eq!(trap.wave.interrupts, []);
    }
}

#[test]
fn each_fatal_cause_is_reported_under_the_drivers_number() {
    for (target, _) in TARGETS {
        Trap::new(target).s_trap(2).reports(1);
        Trap::new(target).s_trap(7).reports(2);
        let mut trap = Trap::new(target);
        trap.raise(trap.by_generation("TRAPSTS", "EXCP_FLAG_USER"), 1 << 2);
        trap.raise(trap.by_generation("MODE", "TRAP_CTRL"), trap.by_generation(1 << 14, 1 << 2));
        trap.reports(3);
        for (earlier, gfx12, exception) in
            [(1 << 11, 1 << 6, 4), (1 << 28 | 1 << 8, 1 << 12 | 1 << 4, 5), (1 << 8, 1 << 4, 6)]
        {
            let mut trap = Trap::new(target);
            trap.raise(trap.flags(), trap.by_generation(earlier, gfx12));
            trap.reports(exception);
        }
    }
}

#[test]
fn a_sample_describes_the_wave_and_leaves_it_as_it_was() {
    for (target, is_stochastic) in SAMPLERS {
        let mut trap = Trap::sample(target, is_stochastic, 2);
        trap.resumes_at(PC);
        let expected = Sample {
            pc: if is_stochastic { 0x7f_0000_0040 } else { PC },
            exec_mask: EXEC,
            workgroup: [3, 4, 5],
            wave: if target == "gfx942" { 6 << 8 | 9 } else { 9 },
            hardware_id: trap.by_generation(99, 0x9aab_d4d1),
            snapshot: if is_stochastic { [21, 22, trap.by_generation(0, 23)] } else { [0; 3] },
            timestamp: REALTIME,
            correlation: Sample::correlation_of(DOORBELL, 0x123_4567, 1 << 25),
        };
        assert_eq!(trap.slot(2), expected, "{target}");
        let wave = &trap.wave;
        assert_eq!((wave.load(BLOCK, 2), wave.load(BLOCK + 16, 1)), (3, 1));
        assert_eq!((wave.get(trap.flags()), wave.snapshot_released), (0, is_stochastic));
        assert_eq!(wave.interrupts, []);
    }
}

#[test]
fn the_sample_at_the_watermark_wakes_the_reader() {
    for (target, is_stochastic) in SAMPLERS {
        let mut trap = Trap::sample(target, is_stochastic, 1 << 63 | (CAPACITY - 1));
        trap.resumes_at(PC);
        assert_eq!(trap.slot(2 * CAPACITY - 1).timestamp, REALTIME);
        let words = [BLOCK + 32, SIGNAL + 8, MAILBOX].map(|address| trap.wave.load(address, 1));
        assert_eq!((words, trap.wave.interrupts), ([8, 0, EVENT.into()], vec![EVENT]));
    }
}

#[test]
fn a_sample_with_no_room_or_no_session_is_only_acknowledged() {
    for (target, is_stochastic) in SAMPLERS {
        for (tickets, block) in [(CAPACITY, BLOCK), (1 << 32, BLOCK), (0, 0)] {
            let mut trap = Trap::sample(target, is_stochastic, tickets);
            trap.wave.store(DATA + 8 * u64::from(is_stochastic), 2, block);
            let mut expected = trap.wave.clone();
            expected.store(BLOCK, 2, tickets + u64::from(block != 0));
            trap.resumes_at(PC);
            assert!(trap.wave.memory == expected.memory);
            assert_eq!(trap.wave.get(trap.flags()), 0);
            assert_eq!(trap.wave.snapshot_released, is_stochastic);
        }
    }
}

#[test]
fn a_sample_hides_no_other_cause() {
    for (target, is_stochastic) in SAMPLERS {
        let mut trap = Trap::sample(target, is_stochastic, 0);
        trap.raise(trap.flags(), trap.by_generation(1 << 11, 1 << 6));
        trap.reports(4);
        if is_stochastic {
            Trap::sample(target, true, 0).s_trap(2).resumes_at(PC);
        }
    }
}
