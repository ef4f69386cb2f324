//! Tests the protocol against the device's memory ordering.
//!
//! Each packet has a tag and a payload that the host writes with plain stores just before it is
//! published. The kernel answers with a digest of both, which the host reads with a plain load
//! once a signal has completed. Slots, payloads and signals are reused all the time, so a stale
//! read in either direction, or a packet lost, repeated or out of order, gives a wrong answer.

use crate::resident::{PATIENCE, RING_SIZE, Resident, completion};
use anyhow::{Result, ensure};
use aqlite_core::abi::{Grid, KernelDispatch};
use aqlite_core::{Order, Signal};
use protocol::{ECHO, Payload, digest, scramble};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

/// Bursts in flight, each with one signal. Together they can overfill the ring.
const BURSTS: usize = 64;
const LONGEST_BURST: u64 = 4 * RING_SIZE as u64 / BURSTS as u64;
const PAYLOADS: usize = BURSTS * LONGEST_BURST as usize;

fn words(id: u64) -> [u64; 7] {
    std::array::from_fn(|word| scramble(id << 3 | word as u64))
}

pub fn run(gpu: Resident<'_>, count: u64) -> Result<()> {
    let started = Instant::now();
    let answers = gpu.arena.slice(PAYLOADS, |_| 0u64).as_mut_ptr();
    let blank = |_| Payload { words: [0; 7], answer: answers };
    let payloads = gpu.arena.slice(PAYLOADS, blank).as_mut_ptr();
    let signals: [&Signal; BURSTS] = std::array::from_fn(|_| gpu.signal(0));
    let check = |(mut ids, signal): (Range<u64>, &Signal)| -> Result<()> {
        completion(signal)?;
        ids.try_for_each(|id| {
            // SAFETY: the packet has completed.
            let answer = unsafe { *answers.add(id as usize % PAYLOADS) };
            ensure!(
                answer == digest(&words(id), id, !id),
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
            // SAFETY: the payload's last user has been checked, and it stays until this one is.
            unsafe {
                *payloads.add(place) = Payload { words: words(id), answer: answers.add(place) };
                let mut packet = KernelDispatch::new(ECHO, grid).arguments(payloads.add(place));
                packet.reserved2 = !id;
                if id + 1 == ids.end {
                    packet = packet.ordered().completion(signal.handle());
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
