//! The protocol over memory that is not coherent: each side works in a write-back cache of its own.

use crate::*;

const WORDS: usize = 1024;
/// Where each area of the test server's region starts.
const AREAS: [(usize, &str); 7] = [
    (0, "descriptor"),
    (128, "server control"),
    (256, "client control"),
    (384, "kernels"),
    (512, "requests"),
    (1280, "completions"),
    (1408, "window"),
];

/// A side, a hook and an area.
type Omission = (&'static str, &'static str, &'static str);

struct Cache {
    side: &'static str,
    lines: &'static [AtomicU32],
    /// What each word held when its line was last filled or written back.
    unchanged: Mutex<Vec<u32>>,
    memory: &'static [AtomicU32],
    line_words: usize,
    omitted: Option<Omission>,
    evictions: Mutex<fastrand::Rng>,
    stepper: &'static Stepper,
}

impl Cache {
    fn copy(&self, line: usize, from: &[AtomicU32], to: &[AtomicU32]) {
        let mut unchanged = self.unchanged.lock().unwrap();
        for index in line * self.line_words..(line + 1) * self.line_words {
            unchanged[index] = from[index].load(Relaxed);
            to[index].store(unchanged[index], Relaxed);
        }
    }

    fn maintain(&self, hook: &str, words: &[AtomicU32], from: &[AtomicU32], to: &[AtomicU32]) {
        let first = words.as_ptr().addr().wrapping_sub(self.lines.as_ptr().addr()) / 4;
        let area = AREAS.iter().rfind(|area| area.0 / 4 <= first).unwrap().1;
        if words.is_empty() || self.omitted == Some((self.side, hook, area)) {
            return;
        }
        // A real cache also evicts when it likes. That could stand in for an omitted hook.
        if self.omitted.is_none() {
            let line = self.evictions.lock().unwrap().usize(..WORDS / self.line_words);
            let mut indices = line * self.line_words..(line + 1) * self.line_words;
            if indices.any(|at| self.lines[at].load(Relaxed) != self.unchanged.lock().unwrap()[at])
            {
                self.copy(line, self.lines, self.memory);
            }
            self.copy(line, self.memory, self.lines);
        }
        (first / self.line_words..(first + words.len()).div_ceil(self.line_words))
            .for_each(|line| self.copy(line, from, to));
    }
}

impl Transport for Cache {
    fn now(&self) -> u64 {
        self.stepper.now()
    }

    fn wait(&self, deadline: Deadline) -> Result<()> {
        self.stepper.wait(deadline)
    }

    fn clean(&self, words: &[AtomicU32]) {
        self.maintain("clean", words, self.lines, self.memory);
    }

    fn invalidate(&self, words: &[AtomicU32]) {
        self.maintain("invalidate", words, self.memory, self.lines);
    }
}

/// Whether two sessions give right answers. The caches start with garbage, and differ in address.
fn works(line_bytes: usize, omitted: Option<Omission>, seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let (memory, stepper) = (words(WORDS, || random.u32(..)), leak(Stepper::default()));
    let [server, client] = ["server", "client"].map(|side| {
        let lines = words(WORDS, || random.u32(..));
        let unchanged = Mutex::new(lines.iter().map(|word| word.load(Relaxed)).collect());
        let (line_words, evictions) = (line_bytes / 4, Mutex::new(random.fork()));
        leak(Cache { side, lines, unchanged, memory, line_words, omitted, evictions, stepper })
    });
    stepper.start(server.lines, server, &offer());
    let wait = Wait::from(Duration::from_millis(20));
    (0..2).all(|_| {
        Client::attach(client.lines, client, wait).is_ok_and(|mut client| {
            (0..10).all(|_| reverse(&mut client, &mut random, wait) == Ok(true))
        })
    })
}

#[test]
fn the_hooks_are_enough() {
    for seed in 0..16 {
        assert!(works(16 << (seed % 4), None, seed), "seed {seed}");
    }
}

#[test]
fn each_hook_is_needed_in_each_area() {
    let by_server = ["descriptor", "server control", "kernels", "completions", "window"];
    let by_client = ["client control", "requests", "window"];
    assert!(works(32, Some(("nobody", "clean", "window")), 0));
    for (writer, reader, areas) in
        [("server", "client", &by_server[..]), ("client", "server", &by_client)]
    {
        for area in areas {
            for omitted in [(writer, "clean", *area), (reader, "invalidate", area)] {
                assert!(!works(32, Some(omitted), 0), "{omitted:?} made no difference");
            }
        }
    }
}
