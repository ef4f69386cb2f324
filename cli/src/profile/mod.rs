//! `aqlite profile`: a flame graph by kernel and call stack, and the hottest source lines.

mod unwind;

use crate::names::{Names, Place};
use crate::output::Output;
use crate::program::Program;
use crate::watch::watch;
use anyhow::Result;
use aqlite_os_linux::probe::{Kind, Mode};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use unwind::{Stack, Unwinder};

const HOT_LINES: usize = 10;

/// Samples added up in the two ways in which they are shown.
#[derive(Default)]
struct Profile {
    total: u64,
    /// By frames, in the flame graph's notation.
    stacks: BTreeMap<String, u64>,
    /// By source line, if it is known, and function.
    lines: BTreeMap<(Option<String>, String), u64>,
}

impl Profile {
    fn add(&mut self, kernel: &str, place: Place, samples: u64) {
        self.total += samples;
        let frames = [kernel].into_iter().chain(place.functions.iter().map(String::as_str));
        let stack: Vec<String> = frames.map(as_frame).collect();
        *self.stacks.entry(stack.join(";")).or_default() += samples;
        let function = place.functions.last().cloned().unwrap_or_default();
        let line = place.line.map_or((None, function), |(line, function)| (Some(line), function));
        *self.lines.entry(line).or_default() += samples;
    }

    fn print_hot_lines(&self) {
        let mut lines: Vec<_> = self.lines.iter().collect();
        lines.sort_by_key(|&(_, &samples)| Reverse(samples));
        let here = std::env::current_dir()
            .map(|folder| format!("{}/", folder.display()))
            .unwrap_or_default();
        eprintln!(" share  samples  line and function");
        for &((line, function), &samples) in lines.iter().take(HOT_LINES) {
            let line = line
                .as_deref()
                .map_or("(no line)", |line| line.strip_prefix(&here).unwrap_or(line));
            eprintln!(
                "{:5.1}% {samples:>8}  {line}  {function}",
                100.0 * samples as f64 / self.total as f64
            );
        }
        if lines.iter().all(|((line, _), _)| line.is_none()) {
            eprintln!("aqlite: for kernels' source lines, build with -g, or Cargo's debug = true");
        }
    }
}

/// The flame graph's notation gives a meaning to `;`, a leading `# ` or space, and an ending such
/// as `_[k]`. Their look-alikes have none: the Greek question mark, the no-break space, and the
/// same text with an invisible word joiner.
fn as_frame(name: &str) -> String {
    let guard = if name.starts_with(char::is_whitespace) { "\u{2060}" } else { "" };
    let name = name.replace(';', "\u{37E}").replace("# ", "#\u{A0}").replace("_[", "_\u{2060}[");
    format!("{guard}{name}")
}

/// The functions of a kernel's stack from the outermost, and the line of the innermost.
fn native_place(stack: &Stack, mut look_up: impl FnMut(u64) -> Place) -> Place {
    let mut whole = Place::default();
    for place in stack.addresses.iter().rev().map(|&address| look_up(address)) {
        if whole.glue == whole.functions.len() {
            whole.glue += place.glue;
        }
        whole.functions.extend(place.functions);
        whole.line = place.line;
    }
    whole.functions.drain(..whole.glue.min(whole.functions.len() - 1));
    if stack.is_cut && whole.glue == 0 {
        whole.functions.insert(0, "[unknown callers]".into());
    }
    whole
}

/// A GPU's sample says only where it was, so its kernel is the one whose code is there.
fn locate_on_gpu(names: &mut Names, runtime: u16, pc: u64) -> (Rc<str>, Place) {
    let (name, offset) = match names.kernel_before(runtime, pc) {
        Some((key, offset)) => (names.kernel(runtime, key), offset),
        None => ("[GPU]".into(), pc),
    };
    let by_offset = || Place { functions: vec![format!("{name}+{offset:#x}")], ..Place::default() };
    let place = names
        .place_in_code(runtime, pc)
        .filter(|place| place.line.is_some())
        .unwrap_or_else(by_offset);
    (name, place)
}

pub fn run(program: &Program, path: PathBuf, rate: u32) -> Result<ExitCode> {
    let mut output = Output::open(path)?;
    let mut names = Names::default();
    let mut unwinder = Unwinder::default();
    let mut samples: FxHashMap<(u16, u64, Stack), u64> = FxHashMap::default();
    let outcome = watch(program, Mode::Profile(1_000_000 / rate), |record| match record.kind() {
        Some(Kind::Stack) => unwinder.add_piece(record),
        Some(Kind::Sample) => {
            let stack = unwinder.unwind(record, &names);
            *samples.entry((record.runtime, record.words[1], stack)).or_default() += 1
        }
        _ => names.learn(record),
    })?;

    let mut profile = Profile::default();
    let mut places: FxHashMap<(u16, u64), Place> = FxHashMap::default();
    for ((runtime, kernel, stack), count) in samples {
        let look_up =
            |at| places.entry((runtime, at)).or_insert_with(|| names.place(runtime, at)).clone();
        let (kernel, place) = match kernel {
            0 => locate_on_gpu(&mut names, runtime, stack.addresses[0]),
            _ => {
                let place = native_place(&stack, look_up);
                (names.kernel(runtime, kernel), place)
            }
        };
        profile.add(&kernel, place, count);
    }
    let mut lines: Vec<String> =
        profile.stacks.iter().map(|(stack, count)| format!("{stack} {count}")).collect();
    if outcome.unsampled {
        eprintln!(
            "aqlite: an agent could not be sampled. On the CPU agent, turn poll mode off; on a GPU, see \
             whether `aqlite info` lists host-trap sampling, which needs a driver that offers it"
        );
    }
    if lines.is_empty() {
        eprintln!("aqlite: no sample fell inside a kernel; try a longer run, or a higher --rate");
        lines.push("(no samples) 1".into());
    } else {
        profile.print_hot_lines();
    }

    let mut options = Options::default();
    options.title = program.line();
    options.subtitle =
        Some(format!("{} samples at {rate} Hz, by kernel and call stack", profile.total));
    (options.deterministic, options.image_width) = (true, Some(1200));
    options.text_truncate_direction = TextTruncateDirection::Right;
    output.fill(|out| {
        Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
    })?;
    eprintln!(
        "aqlite: wrote {:?}: {} samples, {} dropped",
        output.path, profile.total, outcome.dropped
    );
    Ok(outcome.exit_code())
}

#[test]
fn names_are_not_taken_for_the_flame_graphs_notation() {
    let names = ["k", "k_[k]", " k", "# k", "a;b"];
    let lines = names.map(|name| format!("{} 1", as_frame(name)));
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut Options::default(), lines.iter().map(String::as_str), &mut svg)
        .unwrap();
    let svg = String::from_utf8(svg).unwrap();
    for name in names {
        assert!(svg.contains(&format!("<title>{} (1 sample", as_frame(name))), "{name}");
    }
}
