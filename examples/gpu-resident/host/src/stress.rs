//! Tests the protocol against the device's memory ordering.
//!
//! Each packet has a tag and a payload that the host writes with plain stores just before it is
//! published. The kernel answers with a digest of both, which the host reads with a plain load
//! once a signal has completed. Slots, payloads and signals are reused all the time, so a stale
//! read in either direction, or a lost packet, gives a wrong answer.
//!
//! Each digest also takes in a word that the packet then overwrites, so a packet that runs twice
//! gives a wrong answer too. Packets with the barrier bit all share one such word, which checks
//! their order. The others may overlap, and each uses the last answer in its own place.

use crate::resident::{PATIENCE, RING_SIZE, Resident, completion};
use anyhow::{Result, ensure};
use aqlite_core::abi::{Grid, KernelDispatch};
use aqlite_core::{Order, Signal};
use protocol::{ECHO, Payload, digest, scramble};
use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

/// Bursts in flight, each with one signal. Together they can overfill the ring.
const BURSTS: usize = 64;
const LONGEST_BURST: u64 = 4 * RING_SIZE as u64 / BURSTS as u64;
const PAYLOADS: usize = BURSTS * LONGEST_BURST as usize;

fn words(id: u64) -> [u64; 6] {
    std::array::from_fn(|word| scramble(id << 3 | word as u64))
}

pub fn run(gpu: Resident<'_>, count: u64) -> Result<()> {
    let started = Instant::now();
    let answers = gpu.arena.slice(PAYLOADS, |_| 0u64).as_mut_ptr();
    let chain: *mut u64 = gpu.arena.one(|| 0);
    let blank = |_| Payload { words: [0; 6], running: chain, answer: answers };
    let payloads = gpu.arena.slice(PAYLOADS, blank).as_mut_ptr();
    let signals: [&Signal; BURSTS] = std::array::from_fn(|_| gpu.signal(0));
    // What `answers` and `chain` will hold once the packets sent so far have run.
    let expected: Vec<Cell<u64>> = vec![Cell::new(0); PAYLOADS];
    let expected_chain: Cell<u64> = Cell::new(0);
    let check = |(mut ids, signal): (Range<u64>, &Signal)| -> Result<()> {
        completion(signal)?;
        ids.try_for_each(|id| {
            let place = id as usize % PAYLOADS;
            // SAFETY: the packet has completed.
            let answer = unsafe { *answers.add(place) };
            ensure!(
                answer == expected[place].get(),
                "packet {id} gave a wrong answer: {answer:#x}"
            );
            Ok(())
        })
    };

    let mut flying: VecDeque<(Range<u64>, &Signal)> = VecDeque::new();
    let (mut next, mut burst): (u64, u64) = (0, 0);
    while next < count {
        // Spells of long bursts that fill the ring alternate with spells of short ones, sent one
        // at a time, in which the GPU polls the very slot that the host is writing.
        let racing = burst % 4096 >= 256;
        let (longest, depth) = if racing { (8, 1) } else { (LONGEST_BURST, BURSTS) };
        while flying.len() >= depth {
            flying.pop_front().map(check).transpose()?;
        }
        let ids = next..count.min(next + 1 + scramble(burst) % longest);
        let signal = signals[burst as usize % BURSTS];
        signal.store(1, Order::Relaxed);
        for id in ids.clone() {
            // Some answers come from the last of several workgroups, on another multiprocessor.
            let grid = match scramble(id) % 256 {
                size @ 0..16 => Grid::new_1d(2 + size as u32 * 41, 3),
                _ => Grid::SINGLE,
            };
            let place = id as usize % PAYLOADS;
            let (answer, is_last) = (answers.wrapping_add(place), id + 1 == ids.end);
            let is_ordered = is_last || scramble(!id).is_multiple_of(4);
            let (running, model) =
                if is_ordered { (chain, &expected_chain) } else { (answer, &expected[place]) };
            model.set(digest(model.get(), &words(id), id, !id));
            expected[place].set(model.get());
            // SAFETY: the payload's last user has been checked, and it stays until this one is.
            unsafe {
                *payloads.add(place) = Payload { words: words(id), running, answer };
                let mut packet = KernelDispatch::new(ECHO, grid).arguments(payloads.add(place));
                packet.reserved2 = !id;
                if is_ordered {
                    packet = packet.ordered();
                }
                if is_last {
                    packet = packet.completion(signal.handle());
                }
                gpu.queue.submit(&[packet.into()], PATIENCE)?;
            }
        }
        (next, burst) = (ids.end, burst + 1);
        flying.push_back((ids, signal));
    }
    flying.into_iter().try_for_each(check)?;
    let seconds = started.elapsed().as_secs_f64();
    println!("{count} packets with checked payloads, {burst} signals, in {seconds:.1} s: ok");
    let queue = gpu.queue;
    gpu.stop(queue)
}
