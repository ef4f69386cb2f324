//! Seeded random programs over several streams, on the reordering agent, against a serial model.

use aqlite_os_linux::stream::{After, Buffer, Event, Options, Recording, Stream};
use aqlite_os_linux::{Config, Grid, Runtime};
use fastrand::Rng;
use std::ops::Range;

const STREAMS: usize = 3;
const BUFFERS: usize = 4;
const LEN: usize = 48;
const CHUNK: usize = 4;

/// A buffer, and some of its items.
type Part = (usize, Range<usize>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kernel,
    Copy,
    Fill,
    Write,
    Host,
}

struct Operation {
    kind: Kind,
    stream: usize,
    to: Part,
    from: Part,
    salt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Direct,
    Worker,
    Replay,
    /// Through the unsafe commands, so that nothing but wait lists orders one stream with another.
    WaitLists,
}

fn mix(to: &mut [u32], from: &[u32], salt: u32) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = to.wrapping_mul(31).wrapping_add(from ^ salt);
    }
}

fn overlap(a: &Part, b: &Part) -> bool {
    a.0 == b.0 && a.1.start < b.1.end && b.1.start < a.1.end
}

fn program(seed: u64) -> Vec<Operation> {
    let (mut random, mut stream) = (Rng::with_seed(seed), 0);
    let mut operation = || {
        let len = 1 + random.usize(..LEN / 2);
        let [to, from] = [(); 2].map(|()| {
            let start = random.usize(..LEN - len + 1);
            (random.usize(..BUFFERS), start..start + len)
        });
        if random.usize(..5) == 0 {
            stream = random.usize(..STREAMS);
        }
        let kinds = [Kind::Copy, Kind::Copy, Kind::Fill, Kind::Write, Kind::Host];
        let kind = *kinds.get(random.usize(..16)).unwrap_or(&Kind::Kernel);
        let salt = random.usize(..1 << 30) as u32;
        (!overlap(&to, &from)).then_some(Operation { kind, stream, to, from, salt })
    };
    std::iter::repeat_with(&mut operation).flatten().take(120).collect()
}

fn serial(program: &[Operation]) -> Vec<Vec<u32>> {
    let mut memory = vec![vec![0; LEN]; BUFFERS];
    for Operation { kind, to, from, salt, .. } in program.iter().chain(program) {
        let from = memory[from.0][from.1.clone()].to_vec();
        let to = &mut memory[to.0][to.1.clone()];
        match kind {
            Kind::Kernel | Kind::Host => mix(to, &from, *salt),
            Kind::Copy => to.copy_from_slice(&from),
            Kind::Fill | Kind::Write => to.fill(*salt),
        }
    }
    memory
}

struct Machine {
    streams: Vec<Stream>,
    buffers: Vec<Buffer<u32>>,
}

impl Machine {
    fn sides(&self, operation: &Operation) -> ([Buffer<u32>; 2], Grid) {
        let sides = [&operation.to, &operation.from]
            .map(|(buffer, items)| self.buffers[*buffer].slice(items.clone()).unwrap());
        (sides, Grid::new_1d(operation.to.1.len() as u32, CHUNK as u16))
    }

    fn enqueue(&self, operation: &Operation) {
        let (([to, from], grid), salt) = (self.sides(operation), operation.salt);
        let stream = &self.streams[operation.stream];
        match operation.kind {
            Kind::Kernel => {
                stream.launch(grid, (to.chunks(CHUNK), from.read()), move |group, (to, from)| {
                    mix(to, &from[group.items()], salt)
                })
            }
            Kind::Copy => stream.copy(&to, &from),
            Kind::Fill => stream.fill(&to, &[salt]),
            Kind::Write => stream.write(&to, &vec![salt; to.len()]),
            Kind::Host => stream.host_function((to.whole(), from.read()), move |(to, from)| {
                mix(to, from, salt);
                Ok(())
            }),
        }
        .unwrap();
    }

    /// Records with the wrong salts, and patches the right ones in.
    fn record(&self, run: &[Operation]) -> Recording {
        let mut recording = self.streams[0].recording(64 << 10).unwrap();
        for operation in run {
            let ([to, from], grid) = self.sides(operation);
            match operation.kind {
                Kind::Kernel | Kind::Host => recording
                    .launch(grid, (to.chunks(CHUNK), from.read()), 0, |group, (to, from), salt| {
                        mix(to, &from[group.items()], *salt)
                    })
                    .and_then(|node| recording.patch(&node, operation.salt)),
                Kind::Copy => recording.copy(&to, &from),
                Kind::Fill | Kind::Write => recording.fill(&to, &[operation.salt]),
            }
            .unwrap();
        }
        recording
    }

    fn enqueue_raw(&self, operation: &Operation, after: &[After<'_>]) -> Event {
        let ([to, from], grid) = self.sides(operation);
        let (to, from, len) = (to.address() as usize, from.address() as usize, to.len());
        let (kind, salt) = (operation.kind, operation.salt);
        let stream = self.streams[operation.stream].after(after);
        let stream = if salt % 2 == 0 { stream.observed() } else { stream };
        let event = stream.launch(grid, (), move |group, ()| {
            // SAFETY: the wait lists order conflicting commands, and the buffers outlive them.
            let (to, from) = unsafe {
                let to = std::slice::from_raw_parts_mut(
                    (to as *mut u32).add(group.items().start),
                    group.items().len(),
                );
                (to, &std::slice::from_raw_parts(from as *const u32, len)[group.items()])
            };
            match kind {
                Kind::Kernel | Kind::Host => mix(to, from, salt),
                Kind::Copy => to.copy_from_slice(from),
                Kind::Fill | Kind::Write => to.fill(salt),
            }
        });
        event.unwrap()
    }
}

/// Runs the program twice over, and returns whether the memory is the serial model's.
fn agrees(seed: u64, mode: Mode, mut options: Options<'_>, poll_mode: bool) -> bool {
    let (mut config, program) = (Config::new(), program(seed));
    (config.reorder_seed, config.poll_mode, config.workers) = (Some(seed), poll_mode, 3);
    if seed % 2 == 1 {
        (config.stream_commands, config.stream_signals, options.kernarg_bytes) = (16, 8, 4096);
    }
    options.worker = mode == Mode::Worker;
    let runtime = Runtime::with_config(&config).unwrap();
    let streams: Vec<Stream> =
        (0..STREAMS).map(|_| runtime.stream_with(&options).unwrap()).collect();
    let buffers = (0..BUFFERS).map(|_| streams[0].buffer(LEN).unwrap()).collect();
    let machine = Machine { streams, buffers };
    let twice = program.iter().chain(&program);
    match mode {
        Mode::Direct | Mode::Worker => twice.for_each(|operation| machine.enqueue(operation)),
        Mode::Replay => {
            let runs = program.chunk_by(|a, b| a.stream == b.stream);
            let recordings: Vec<_> = runs.map(|run| (run[0].stream, machine.record(run))).collect();
            for (stream, recording) in recordings.iter().chain(&recordings) {
                machine.streams[*stream].replay(recording).unwrap();
            }
        }
        Mode::WaitLists => {
            let mut earlier: Vec<(&Operation, Event)> = Vec::new();
            for new in twice {
                let conflicts = |old: &Operation| {
                    overlap(&old.to, &new.to)
                        || overlap(&old.to, &new.from)
                        || overlap(&old.from, &new.to)
                };
                let newest = |stream| {
                    earlier.iter().rfind(|(old, _)| old.stream == stream && conflicts(old))
                };
                let after: Vec<After> =
                    (0..STREAMS).filter_map(newest).map(|&(_, event)| event.into()).collect();
                earlier.push((new, machine.enqueue_raw(new, &after)));
            }
        }
    }
    machine.streams.iter().for_each(|stream| stream.finish().unwrap());
    machine.buffers.iter().map(|buffer| buffer.map().unwrap().to_vec()).eq(serial(&program))
}

#[test]
fn random_programs_give_the_serial_result() {
    for mode in [Mode::Direct, Mode::Worker, Mode::Replay, Mode::WaitLists] {
        for seed in 0..40 {
            assert!(agrees(seed, mode, Options::new(), seed >= 4), "{mode:?}, seed {seed}");
        }
    }
}

#[test]
fn without_hazard_tracking_they_do_not() {
    // SAFETY: in poll mode one workgroup runs at a time, so the order is wrong but nothing races.
    let options = unsafe { Options::new().without_hazard_tracking() };
    for mode in [Mode::Direct, Mode::Worker] {
        let wrong = (8..24).filter(|&seed| !agrees(seed, mode, options, true)).count();
        assert!(wrong >= 8, "{mode:?}: only {wrong} of 16 programs went wrong");
    }
}
