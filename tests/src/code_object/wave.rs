//! The device's half of the hostcall protocol, written from the ROCm device libraries' rules.

use std::time::{Duration, Instant};

use aqlite_core::atomic::AtomicU64;
use aqlite_core::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use aqlite_core::code_object::hostcall::{Lane, Service};

const PENDING: u64 = 1 << 32;

/// A wave that knows only the address of its hostcall buffer.
#[derive(Clone, Copy)]
pub struct Wave<'a> {
    /// The buffer's memory.
    pub memory: &'a [AtomicU64],
    /// Its address on the device.
    pub address: u64,
}

impl Wave<'_> {
    /// The handle of the signal to ring after [`Wave::send`].
    pub fn doorbell(&self) -> u64 {
        self.memory[2].load(Relaxed)
    }

    /// Takes a free packet, fills in the numbered lanes and makes it ready. Returns its link.
    pub fn send(&self, service: Service, lanes: &[(usize, Lane)]) -> u64 {
        let next = |link: u64| (link != 0).then(|| self.header(link)[0].load(Relaxed));
        let link = self.memory[3].fetch_update(AcqRel, Acquire, next).expect("a free packet");
        let mut active = 0;
        for (lane, words) in lanes {
            active |= 1 << lane;
            for (place, &word) in self.lane(link, *lane).iter().zip(words) {
                place.store(word, Relaxed);
            }
        }
        self.header(link)[1].store(active, Relaxed);
        self.header(link)[2].store(PENDING | u64::from(service.0), Relaxed);
        self.push(4, link);
        link
    }

    /// The answers of the numbered lanes, once the host has given them. It frees the packet.
    pub fn receive(&self, link: u64, lanes: &[usize]) -> Option<Vec<[u64; 2]>> {
        if self.header(link)[2].load(Acquire) & PENDING != 0 {
            return None;
        }
        let answer = |&lane: &usize| [0, 1].map(|word| self.lane(link, lane)[word].load(Relaxed));
        let answers = lanes.iter().map(answer).collect();
        self.push(3, link + self.memory[5].load(Relaxed) + 1);
        Some(answers)
    }

    /// Waits for the answers, and panics if they take two minutes.
    pub fn await_answers(&self, link: u64, lanes: &[usize]) -> Vec<[u64; 2]> {
        let start = Instant::now();
        loop {
            if let Some(answers) = self.receive(link, lanes) {
                return answers;
            }
            assert!(start.elapsed() < Duration::from_secs(120), "the host never answered");
            std::thread::sleep(Duration::from_micros(10));
        }
    }

    fn push(&self, stack: usize, link: u64) {
        let chain = |top: u64| {
            self.header(link)[0].store(top, Relaxed);
            Some(link)
        };
        self.memory[stack].fetch_update(Release, Relaxed, chain).expect("a push always succeeds");
    }

    fn header(&self, link: u64) -> &[AtomicU64] {
        &self.element(0, 3, link)[..3]
    }

    fn lane(&self, link: u64, lane: usize) -> &[AtomicU64] {
        &self.element(1, 64 * 8, link)[lane * 8..][..8]
    }

    fn element(&self, array: usize, words: u64, link: u64) -> &[AtomicU64] {
        let start = (self.memory[array].load(Relaxed) - self.address) / 8;
        &self.memory[(start + (link & self.memory[5].load(Relaxed)) * words) as usize..]
    }
}

/// The words of a hostcall `printf` of `format`, for standard output.
pub fn printf_message(format: &str, arguments: &[u64]) -> Vec<u64> {
    let mut text = format.as_bytes().to_vec();
    text.resize((text.len() + 1).next_multiple_of(8), 0);
    let text = text.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    [0].into_iter().chain(text).chain(arguments.iter().copied()).collect()
}
