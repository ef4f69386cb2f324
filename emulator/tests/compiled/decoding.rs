//! Whatever llvm-mc takes for an instruction must decode, and our text for it must assemble to the
//! same words. So each field is checked by the meaning that LLVM gives it.

use crate::support::encodings::FORMATS;
use crate::{scratch_file, support};
use aqlite_emulator::Instruction;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::process::{Command, Stdio};

/// Parts of the text of instructions that always fault, or only graphics, matrices or wave64 use.
#[rustfmt::skip]
const OUT_OF_SCOPE: [&str; 22] = [
    "_format_", "_lds_", " gds", "_gs_reg_", "ds_bvh", "ds_condxchg", "s_atc_probe", "s_code_end",
    "s_endpgm_", "s_sendmsghalt", "s_setkill", "s_subvector", "s_wait_event", "v_cube", "v_mullit",
    "qsad_", "v_wmma", "lds_direct", "src_pops", "src_vccz", "src_execz", "v_illegal",
];

/// For each line of `input`, the text and the words of its first instruction.
fn llvm_mc(disassemble: bool, input: &[String]) -> Vec<Option<(String, Vec<u32>)>> {
    // `s_incperflevel 4660` ends each line's output.
    let end = if disassemble { "[0x34 0x12 0xb8 0xbf]" } else { "s_incperflevel 4660" };
    let file = scratch_file(&format!("{}.s", std::thread::current().name().unwrap()));
    std::fs::write(&file, input.iter().map(|line| format!("{line}\n{end}\n")).collect::<String>())
        .unwrap();
    let mut command = Command::new("llvm-mc-19");
    command.args(["-triple=amdgcn", "-mcpu=gfx1100", "-show-encoding"]).arg(file);
    let output = command.args(disassemble.then_some("-disassemble")).stderr(Stdio::null()).output();
    let (mut results, mut first) = (Vec::new(), None);
    for line in String::from_utf8(output.unwrap().stdout).unwrap().lines() {
        let Some((text, bytes)) = line.split_once("; encoding: [") else { continue };
        let byte = |text: &str| u8::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        let bytes: Vec<u8> = bytes.trim_end_matches(']').split(',').filter_map(byte).collect();
        let words: Vec<u32> =
            bytes.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)).collect();
        match words == [0xbfb8_1234] {
            true => results.push(first.take()),
            false => _ = first.get_or_insert((text.trim().to_owned(), words)),
        }
    }
    assert_eq!(results.len(), input.len());
    results
}

/// The words of instructions that `;` separates.
pub fn assemble(code: &str) -> Vec<u32> {
    let lines: Vec<String> = code.split(';').map(str::to_owned).collect();
    llvm_mc(false, &lines)
        .into_iter()
        .zip(lines)
        .flat_map(|(it, line)| it.expect(&line).1)
        .collect()
}

/// The name without the suffix that picks a format.
fn mnemonic(text: &str) -> String {
    let name = text.split(' ').next().unwrap();
    name.replace("_dpp", "").replace("_e32", "").replace("_e64", "")
}

#[test]
fn every_opcode_and_operand_form_agrees_with_llvm_mc() {
    let rng = &mut fastrand::Rng::with_seed(support::seeds(1).start);
    let mut candidates = BTreeSet::new();
    for format in &FORMATS {
        for opcode in 0..format.opcodes() {
            let known = |words: &[u32; 3]| Instruction::decode(words).is_some();
            let mut some: Vec<_> = (0..60).map(|_| format.random(opcode, rng)).collect();
            if some.iter().any(known) {
                some.extend((0..200).map(|_| format.random(opcode, rng)).filter(known));
            }
            candidates.extend(some);
        }
    }
    let as_bytes = |words: &[u32; 3]| {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
        bytes.fold(String::from("["), |line, byte| format!("{line}{byte:#x} ")) + "]"
    };
    let read = llvm_mc(true, &candidates.iter().map(as_bytes).collect::<Vec<_>>());
    let read = candidates
        .iter()
        .zip(read)
        .filter_map(|(words, it)| it.filter(|it| words.starts_with(&it.1)));
    // LLVM reads an integer's `neg` bit as an older generation's `sext`, and lets a constant be a result.
    let writes_constant = |text: &str| {
        text.starts_with("v_") && text.split(' ').nth(1).is_some_and(|it| it.starts_with("src_"))
    };
    let read = read.filter(|it| !it.0.contains("sext(") && !writes_constant(&it.0));
    let read: Vec<(String, Vec<u32>)> = read.collect::<BTreeSet<_>>().into_iter().collect();

    // The disassembler lets through operands that the assembler knows to be illegal.
    let texts: Vec<String> = read.iter().map(|it| it.0.clone()).collect();
    let legal = read.into_iter().zip(llvm_mc(false, &texts));
    let legal: Vec<_> =
        legal.filter(|(it, again)| again.as_ref().is_some_and(|again| again.1 == it.1)).collect();

    let ours = legal.iter().map(|((_, words), _)| {
        let whole = Instruction::decode(words).filter(|it| it.words() == words.len());
        whole.map_or(String::new(), |it| it.to_string())
    });
    let ours: Vec<String> = ours.collect();
    let (mut agreed, mut failures) = (BTreeMap::<String, u32>::new(), BTreeMap::new());
    for ((((text, words), _), ours), assembled) in
        legal.iter().zip(&ours).zip(llvm_mc(false, &ours))
    {
        if assembled.is_some_and(|it| it.1 == *words) {
            *agreed.entry(mnemonic(text)).or_default() += 1;
        } else if !ours.is_empty() || !OUT_OF_SCOPE.iter().any(|part| text.contains(part)) {
            failures.insert(mnemonic(text), format!("{words:08x?} `{text}` became `{ours}`"));
        }
    }
    let report = failures.values().fold(String::new(), |mut report, line| {
        writeln!(report, "{line}").unwrap();
        report
    });
    assert!(failures.is_empty(), "{report}");

    let decoded = candidates.iter().filter_map(|words| Instruction::decode(words));
    let names: BTreeSet<String> = decoded.map(|it| mnemonic(&it.to_string())).collect();
    let unconfirmed: Vec<_> = names.iter().filter(|name| !agreed.contains_key(*name)).collect();
    assert!(unconfirmed.is_empty(), "LLVM never agreed on {unconfirmed:?}");
    println!("{} encodings of {} instructions agree", agreed.values().sum::<u32>(), agreed.len());
    assert!(agreed.len() > 980);
}
