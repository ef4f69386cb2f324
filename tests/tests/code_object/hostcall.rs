use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use aqlite_core::Error::{self, *};
use aqlite_core::abi::SignalHandle;
use aqlite_core::code_object::hostcall::{Buffer, Chunk, Lane, Printer, Service};
use aqlite_tests::code_object::{Wave, printf_message};

const ADDRESS: u64 = 0x7000_0000;

fn with_buffer(packets: usize, test: impl FnOnce(Buffer<'_>, Wave<'_>)) {
    let memory: Vec<_> = (0..Buffer::words(packets)).map(|_| AtomicU64::new(!0)).collect();
    let buffer = Buffer::new(&memory).unwrap();
    buffer.reset(ADDRESS, SignalHandle(0x40));
    test(buffer, Wave { memory: &memory, address: ADDRESS });
}

fn double(service: Service, lane: &mut Lane) {
    (lane[0], lane[1]) = (lane[7] * 2, service.0.into());
}

#[test]
fn every_packet_can_be_in_flight_and_only_active_lanes_are_served() {
    with_buffer(5, |buffer, wave| {
        assert_eq!(wave.doorbell(), 0x40);
        let links: Vec<_> =
            (0..5).map(|n| wave.send(Service(9), &[(0, [n; 8]), (63, [n + 10; 8])])).collect();
        assert_eq!(wave.receive(links[0], &[]), None);
        assert_eq!(buffer.serve(&mut double), Ok(5));
        for (n, link) in (0..).zip(links) {
            let answers = vec![[2 * n, 9], [!0, !0], [2 * n + 20, 9]];
            assert_eq!(wave.receive(link, &[0, 1, 63]), Some(answers));
        }
        assert_eq!(buffer.serve(&mut double), Ok(0));
    });
}

#[test]
fn concurrent_waves_each_get_their_own_answers() {
    const CALLS: u64 = 200;
    with_buffer(3, |buffer, wave| {
        let deadline = Instant::now() + Duration::from_secs(120);
        std::thread::scope(|scope| {
            for first in [0, 1000, 2000] {
                scope.spawn(move || {
                    for value in first..first + CALLS {
                        let link = wave.send(Service::CALL, &[(5, [value; 8])]);
                        assert_eq!(wave.await_answers(link, &[5]), [[2 * value, 1]]);
                    }
                });
            }
            let mut served = 0;
            while served < 3 * CALLS as usize {
                served += buffer.serve(&mut double).unwrap();
                assert!(Instant::now() < deadline);
                std::thread::sleep(Duration::from_micros(10));
            }
        });
    });
}

#[test]
fn a_damaged_ready_stack_is_reported() {
    with_buffer(3, |buffer, wave| {
        for outside_or_idle in [3, 1] {
            wave.memory[4].store(outside_or_idle, Relaxed);
            assert_eq!(buffer.serve(&mut double), Err(MalformedHostcall));
        }
        let link = wave.send(Service::CALL, &[(0, [1; 8])]);
        wave.memory[8 + 3 * (link as usize & 3)].store(link, Relaxed);
        assert_eq!(buffer.serve(&mut double), Err(MalformedHostcall));
        assert_eq!(wave.receive(link, &[0]), Some(vec![[2, 1]]));
        assert_eq!(Buffer::new(&wave.memory[..Buffer::words(2) - 1]).err(), Some(InvalidSize));
    });
}

/// One work-item's `printf`, sent as the device library sends it.
struct Call {
    words: Vec<u64>,
    descriptor: u64,
}

impl Call {
    fn new(format: &str, arguments: &[u64]) -> Self {
        Self { words: printf_message(format, arguments), descriptor: 1 }
    }

    fn send(
        &mut self,
        len: usize,
        printer: &mut Printer<'_>,
        text: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let piece: Vec<u64> = self.words.drain(..len.min(self.words.len())).collect();
        let mut lane = [0; 8];
        lane[0] = self.descriptor & !0xe0
            | (piece.len() as u64) << 5
            | u64::from(self.words.is_empty()) << 1;
        lane[1..][..piece.len()].copy_from_slice(&piece);
        let result = printer.accept(&mut lane, &mut |_, piece| text.extend(piece));
        self.descriptor = lane[0];
        result
    }

    fn finish(mut self, printer: &mut Printer<'_>, text: &mut Vec<u8>) -> (Result<(), Error>, i64) {
        while self.words.len() > 7 {
            self.send(7, printer, text).unwrap();
        }
        (self.send(7, printer, text), self.descriptor as i64)
    }
}

#[test]
fn interleaved_messages_are_reassembled_and_their_storage_reused() {
    let (mut chunks, mut scratch) = ([Chunk::EMPTY; 9], [0; 18]);
    let printer = &mut Printer::new(&mut chunks, &mut scratch);
    let format = "lane %d ".to_owned() + &"-".repeat(100) + "%d\n";
    for len in 1..=7 {
        let mut calls = [0, 1, 2].map(|lane| Call::new(&format, &[lane, 7]));
        let mut text = Vec::new();
        while !calls[0].words.is_empty() {
            calls.iter_mut().for_each(|call| call.send(len, printer, &mut text).unwrap());
        }
        let lines = [0, 1, 2].map(|lane| format!("lane {lane} {}7\n", "-".repeat(100)));
        assert_eq!(String::from_utf8(text).unwrap(), lines.concat());
        assert_eq!(calls.map(|call| call.descriptor), [109; 3]);
    }
}

#[test]
fn a_message_without_room_is_dropped_alone() {
    let (mut chunks, mut scratch) = ([Chunk::EMPTY; 3], [0; 14]);
    let (printer, text) = (&mut Printer::new(&mut chunks, &mut scratch), &mut Vec::new());
    let of_words = |count: usize| Call::new(&"x".repeat(8 * count - 9), &[]);
    assert_eq!(of_words(15).finish(printer, text), (Err(OutOfMemory), -1));

    let mut kept = Call::new("kept", &[]);
    kept.send(1, printer, text).unwrap();
    assert_eq!(of_words(14).finish(printer, text), (Err(OutOfMemory), -1));
    assert_eq!(kept.finish(printer, text), (Ok(()), 4));
    assert_eq!(text, b"kept");
    assert_eq!(of_words(14).finish(printer, text), (Ok(()), 103));
}

#[test]
fn a_piece_of_no_message_is_reported() {
    let (mut chunks, mut scratch) = ([Chunk::EMPTY; 3], [0; 14]);
    let (printer, text) = (&mut Printer::new(&mut chunks, &mut scratch), &mut Vec::new());
    assert_eq!(Call::new("done", &[]).finish(printer, text), (Ok(()), 4));
    for finished_or_unknown in [1, 2, 1 << 40] {
        let call = Call { descriptor: finished_or_unknown << 8, ..Call::new("late", &[]) };
        assert_eq!(call.finish(printer, text), (Err(MalformedHostcall), -1));
    }
}
