//! An interpreter for the few instructions of the trap handler, on their assembly text.
//!
//! It panics where hardware would misbehave: on an unmapped address, a result used before it is
//! awaited, or a missing wait state. Of a vector register it has lane 0 alone.

use std::collections::BTreeMap;

/// Where the handler is. Each instruction counts as four bytes.
pub const CODE: u64 = 0x7e00_ffff_ff80;
pub const DOORBELL: u32 = 0x2a5;
pub const REALTIME: u64 = 0x1111_2222_3333_4444;

#[derive(Clone, Default)]
pub struct Wave {
    pub generation: u32,
    /// By their names in the text; hardware registers without `HW_REG_`.
    pub registers: BTreeMap<String, u32>,
    /// The mapped words.
    pub memory: BTreeMap<u64, u32>,
    pub scc: bool,
    pub interrupts: Vec<u32>,
    pub snapshot_released: bool,
    /// Results on their way, with the counter that awaits each.
    pending: Vec<(&'static str, String, u64)>,
    cycle: u64,
    written_at: BTreeMap<String, u64>,
}

/// The 32-bit registers that an operand names, low half first.
fn halves(operand: &str) -> Vec<String> {
    match operand.split_once('[') {
        Some((file, range)) => {
            range.trim_end_matches(']').split(':').map(|index| format!("{file}{index}")).collect()
        }
        None if ["exec", "vcc"].contains(&operand) => {
            vec![format!("{operand}_lo"), format!("{operand}_hi")]
        }
        None => vec![operand.into()],
    }
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

/// The name, first bit and mask of `hwreg(NAME/FIRST/COUNT)`.
fn field(operand: &str) -> (&str, u64, u64) {
    let mut parts = operand["hwreg(".len()..].trim_end_matches(')').split('/');
    let name = parts.next().unwrap().trim_start_matches("HW_REG_");
    let [first, count] = [0, 32].map(|whole| parts.next().and_then(number).unwrap_or(whole));
    (name, first, (1 << count) - 1)
}

impl Wave {
    pub fn get(&self, operand: &str) -> u64 {
        let read = |value: u64, name: &String| {
            let is_due = |(_, due, _): &(_, String, _)| halves(due).contains(name);
            assert!(!self.pending.iter().any(is_due), "{name} has not been awaited");
            value << 32 | u64::from(*self.registers.get(name).expect(name))
        };
        number(operand).unwrap_or_else(|| halves(operand).iter().rev().fold(0, read))
    }

    pub fn set(&mut self, operand: &str, value: u64) {
        for (index, name) in halves(operand).into_iter().enumerate() {
            self.written_at.insert(name.clone(), self.cycle);
            self.registers.insert(name, (value >> (32 * index)) as u32);
        }
    }

    pub fn load(&self, address: u64, words: usize) -> u64 {
        let word = |index: usize| u64::from(self.memory[&(address + 4 * index as u64)]);
        (0..words).map(|index| word(index) << (32 * index)).sum()
    }

    pub fn store(&mut self, address: u64, words: usize, value: u64) {
        for index in 0..words as u64 {
            *self.memory.get_mut(&(address + 4 * index)).unwrap() = (value >> (32 * index)) as u32;
        }
    }

    /// The register that holds SCC, and its bit.
    pub fn status(&self) -> (&'static str, u64) {
        if self.generation < 12 { ("STATUS", 0) } else { ("STATE_PRIV", 9) }
    }

    /// Runs a handler until it returns, and gives the address that it returns to.
    pub fn run(&mut self, text: &str) -> u64 {
        let (mut labels, mut program) = (BTreeMap::new(), Vec::new());
        for line in text.lines().map(|line| line.split(';').next().unwrap().trim()) {
            if let Some(label) = line.strip_suffix(':') {
                labels.insert(label, program.len());
            } else if !line.is_empty() && !line.starts_with('.') {
                program.push(line);
            }
        }
        self.written_at.clear();
        let mut next = 0;
        for _ in 0..1000 {
            let line = match program[next].split_once("hwreg(") {
                Some((before, rest)) => {
                    let (inside, after) = rest.split_once(')').unwrap();
                    format!("{before}hwreg({}){after}", inside.replace(", ", "/"))
                }
                None => program[next].into(),
            };
            let words = line.split([' ', ',']).filter(|word| !word.is_empty());
            let distance = |(to, from): (&str, &str)| (4 * (labels[to] - labels[from])).to_string();
            let words: Vec<String> =
                words.map(|word| word.split_once('-').map_or(word.into(), distance)).collect();
            let words: Vec<&str> = words.iter().map(String::as_str).collect();
            (next, self.cycle) = (next + 1, self.cycle + 1);
            match (words[0], self.scc) {
                ("s_branch", _) | ("s_cbranch_scc0", false) | ("s_cbranch_scc1", true) => {
                    next = labels[words[1]];
                }
                ("s_cbranch_scc0" | "s_cbranch_scc1", _) => {}
                ("s_getpc_b64", _) => self.set(words[1], CODE + 4 * next as u64),
                ("s_rfe_b64", _) => return self.get(words[1]),
                (name, _) => self.execute(name, &words[1..]),
            }
        }
        panic!("the handler does not return");
    }

    fn require_wait_states(&self, register: &str, count: u64) {
        let is_early = self.written_at.get(register).is_some_and(|at| self.cycle - at <= count);
        assert!(self.generation > 9 || !is_early, "{register} is used too soon after a write");
    }

    fn execute(&mut self, name: &str, operands: &[&str]) {
        let source = |index: usize| self.get(operands[index]);
        let logic = |value: u64| (value, value != 0);
        let sum = |value: u64| (value, value >> 32 != 0);
        let (value, scc) = match name {
            "s_mov_b32" | "s_mov_b64" | "v_readlane_b32" | "v_writelane_b32" => {
                (source(1), self.scc)
            }
            "v_mov_b32_e32" => {
                assert_eq!(self.get("exec"), 1, "other lanes would change");
                (source(1), self.scc)
            }
            "s_cmov_b32" => (source(self.scc.into()), self.scc),
            "s_cselect_b32" => (source(if self.scc { 1 } else { 2 }), self.scc),
            "s_bitset1_b32" => (source(0) | 1 << source(1), self.scc),
            "s_mul_i32" => (source(1) * source(2), self.scc),
            "s_and_b32" | "s_and_b64" => logic(source(1) & source(2)),
            "s_or_b32" => logic(source(1) | source(2)),
            "s_lshl_b32" => logic(source(1) << source(2) & 0xffff_ffff),
            "s_lshr_b32" => logic(source(1) >> source(2)),
            "s_bfe_u32" => logic(source(1) >> (source(2) & 31) & ((1 << (source(2) >> 16)) - 1)),
            "s_add_u32" | "s_add_co_u32" => sum(source(1) + source(2)),
            "s_addc_u32" | "s_add_co_ci_u32" => sum(source(1) + source(2) + u64::from(self.scc)),
            "s_lshl4_add_u32" => sum((source(1) << 4) + source(2)),
            "s_getreg_b32" => {
                let (register, first, mask) = field(operands[1]);
                self.require_wait_states(register, 2);
                assert!(!(self.snapshot_released && register.contains("SNAPSHOT")));
                self.snapshot_released |= register.ends_with("SNAPSHOT_PC_HI");
                (self.get(register) >> first & mask, self.scc)
            }
            _ => return self.execute_without_result(name, operands),
        };
        self.set(operands[0], value);
        self.scc = scc;
    }

    fn execute_without_result(&mut self, name: &str, operands: &[&str]) {
        let source = |index: usize| self.get(operands[index]);
        match name {
            "s_cmp_eq_u32" | "s_cmp_eq_u64" => self.scc = source(0) == source(1),
            "s_cmp_lg_u32" => self.scc = source(0) != source(1),
            "s_cmp_ge_u32" => self.scc = source(0) >= source(1),
            "s_bitcmp1_b32" => self.scc = source(0) >> source(1) & 1 != 0,
            "s_nop" => self.cycle += source(0),
            "s_setreg_b32" | "s_setreg_imm32_b32" => {
                let (register, first, mask) = field(operands[0]);
                let register = if register == "26" { "SCHED_MODE" } else { register };
                self.require_wait_states(register, 2);
                let value = self.get(register) & !(mask << first) | (source(1) & mask) << first;
                self.set(register, value);
                let (status, bit) = self.status();
                if register == status && (mask << first) >> bit & 1 != 0 {
                    self.scc = value >> bit & 1 != 0;
                }
            }
            "s_sendmsg" if operands == ["sendmsg(MSG_INTERRUPT)"] => {
                self.require_wait_states("m0", 1);
                self.interrupts.push(self.get("m0") as u32);
            }
            // AMD's handlers take the answer to replace both halves.
            "s_sendmsg" if operands == ["sendmsg(MSG_GET_DOORBELL)"] => {
                self.set("exec", 0xbad << 32 | 0x400 | u64::from(DOORBELL));
            }
            "s_sendmsg_rtn_b32" if operands[1] == "sendmsg(MSG_RTN_GET_DOORBELL)" => {
                self.pending.push(("scalar", operands[0].into(), 0x400 | u64::from(DOORBELL)));
            }
            "s_memrealtime" | "s_sendmsg_rtn_b64" => {
                self.pending.push(("scalar", operands[0].into(), REALTIME));
            }
            "s_waitcnt" | "s_wait_kmcnt" | "s_wait_loadcnt" => {
                let awaited = if name == "s_wait_loadcnt" { "vector" } else { "scalar" };
                let due: Vec<_> = self.pending.extract_if(.., |it| it.0 == awaited).collect();
                due.into_iter().for_each(|(_, register, value)| self.set(&register, value));
            }
            "s_dcache_wb" | "s_wait_storecnt" => {}
            _ => self.access_memory(name, operands),
        }
    }

    fn access_memory(&mut self, name: &str, operands: &[&str]) {
        let source = |index: usize| self.get(operands[index]);
        let offset = operands.iter().find_map(|it| number(it.strip_prefix("offset:")?));
        let (to, words, offset) = (operands[0], halves(operands[0]).len(), offset.unwrap_or(0));
        let (counter, address, addend) = match name {
            "s_store_dword" => return self.store(source(1) + source(2), 1, source(0)),
            "global_store_b32" => return self.store(source(2) + source(0) + offset, 1, source(1)),
            "s_load_dword" | "s_load_dwordx2" | "s_load_b32" | "s_load_b64" => {
                ("scalar", source(1) + source(2), 0)
            }
            "s_atomic_add" | "s_atomic_add_x2" => ("scalar", source(1) + source(2), source(0)),
            "global_atomic_add_u32" | "global_atomic_add_u64" => {
                ("vector", source(3) + source(1) + offset, source(2))
            }
            _ => panic!("{name} is not interpreted"),
        };
        let old = self.load(address, words);
        self.store(address, words, old + addend);
        self.pending.push((counter, to.into(), old));
    }
}
