//! Round trips with no protocol.

use crate::processes::{beside, each};
use crate::{SLEEPING_TRIPS, TRIPS};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::*};

/// A word each way, on a cache line of its own, with both sides spinning.
pub fn cache_line() -> f64 {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANON);
    // SAFETY: the kernel chooses an unused address. The page is zeroed, and is never unmapped.
    let words: &[AtomicU64; 512] = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 4096, access, flags, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        &*page.cast()
    };
    let (ping, pong) = (&words[0], &words[256]);
    let server = || {
        for turn in 1..=2 * TRIPS {
            while ping.load(Acquire) != turn {}
            pong.store(turn, Release);
        }
    };
    beside(server, || {
        each(TRIPS, |number| {
            ping.store(number + 1, Release);
            while pong.load(Acquire) != number + 1 {}
        })
    })
}

/// 64 bytes one way and 8 back, with both sides blocked in `read`.
pub fn socket() -> f64 {
    let (mut ours, mut theirs) = UnixStream::pair().unwrap();
    let server = || {
        let mut request: [u8; 64] = [0; _];
        for _ in 0..2 * SLEEPING_TRIPS {
            theirs.read_exact(&mut request).unwrap();
            theirs.write_all(&[request[0].wrapping_add(1); 8]).unwrap();
        }
    };
    beside(server, || {
        each(SLEEPING_TRIPS, |number| {
            let mut answer: [u8; 8] = [0; _];
            ours.write_all(&[number as u8; 64]).unwrap();
            ours.read_exact(&mut answer).unwrap();
            assert_eq!(answer[0], (number + 1) as u8);
        })
    })
}
