//! The effect of each command on the CPU agent.

use crate::{Count, MOMENT, in_both_modes};
use aqlite_os_linux::abi::{Barrier, VendorPacket};
use aqlite_os_linux::stream::{Buffer, Counters, Word};
use aqlite_os_linux::{Condition, Error, Grid, Order};
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

pub fn memory_file(contents: &[u8]) -> File {
    // SAFETY: the descriptor is new.
    let mut file =
        unsafe { File::from_raw_fd(libc::memfd_create(c"test".as_ptr(), libc::MFD_CLOEXEC)) };
    file.write_all(contents).unwrap();
    file
}

/// How many pages of a range are in memory, or `None` if it is not mapped.
fn resident(address: u64, pages: usize) -> Option<usize> {
    let mut flags = vec![0u8; pages];
    // SAFETY: there is a flag for each page.
    let status = unsafe { libc::mincore(address as *mut _, pages * 4096, flags.as_mut_ptr()) };
    (status == 0).then(|| flags.iter().filter(|&&flag| flag & 1 != 0).count())
}

#[test]
fn a_write_larger_than_the_staging_ring_is_free_to_reuse_at_once() {
    in_both_modes(|bench| {
        let stream = bench.stream_with(|options| options.kernarg_bytes = 16 << 10);
        let [a, b] = [(); 2].map(|()| stream.buffer::<u32>(300_000).unwrap());
        let mut items: Vec<u32> = (0..300_000).collect();
        assert_eq!(stream.try_now().write(&a, &items), Err(Error::ArgumentsTooLarge));
        stream.write(&a, &items).unwrap();
        items.fill(0);
        stream.copy(&b, &a).unwrap();
        stream.read(&b, &mut items).unwrap();
        assert!(items.into_iter().eq(0..300_000));
    });
}

#[test]
fn a_box_is_copied_and_a_pattern_filled() {
    in_both_modes(|bench| {
        let stream = bench.stream();
        let (cube, small) = (stream.buffer::<u16>(27).unwrap(), stream.buffer::<u16>(10).unwrap());
        stream.write(&cube, &(0..27).collect::<Vec<u16>>()).unwrap();
        stream.fill(&small, &[77, 88]).unwrap();
        stream
            .copy_box((&small, [0, 5]), (&cube.slice(13..27).unwrap(), [3, 9]), [2, 2, 2])
            .unwrap();
        assert_eq!(*small.map().unwrap(), [13, 14, 16, 17, 77, 22, 23, 25, 26, 88]);
    });
}

#[test]
fn bad_commands_are_refused_with_their_cause_and_the_stream_goes_on() {
    in_both_modes(|bench| {
        let stream = bench.stream_with(|options| options.kernarg_bytes = 4096);
        let buffer = stream.buffer::<u8>(16).unwrap();
        let [low, middle] = [0..8, 4..12].map(|range| buffer.slice(range).unwrap());
        let large = [0u8; 3000];
        let foreign: Buffer<u8> =
            aqlite_os_linux::Runtime::new().unwrap().stream().unwrap().buffer(8).unwrap();
        let refusals = [
            (stream.copy(&low, &buffer), Error::OutOfBounds),
            (stream.write(&low, &[0; 9]), Error::OutOfBounds),
            (stream.copy(&low, &middle), Error::Overlap),
            (stream.fill(&low, &[1, 2, 3]), Error::InvalidArgument),
            (stream.fill(&foreign, &[1]), Error::InvalidArgument),
            (stream.launch(Grid::SINGLE, (low.whole(), middle.read()), |_, _| ()), Error::Overlap),
            (stream.launch(Grid::new_1d(0, 1), (), |_, ()| ()), Error::InvalidGrid),
            (
                stream.launch(Grid::SINGLE, (), move |_, ()| _ = std::hint::black_box(large)),
                Error::ArgumentsTooLarge,
            ),
            (stream.read_file(&low, -1, 0), Error::File),
        ];
        for (outcome, cause) in refusals {
            assert_eq!(outcome, Err(cause));
        }
        assert_eq!(stream.last(), None);
        assert_eq!(stream.wait(stream.fill(&low, &[1]).unwrap()), Ok(()));
    });
}

#[test]
fn a_buffer_is_neither_touched_nor_freed_while_a_command_uses_it() {
    in_both_modes(|bench| {
        let (stream, gate, (sender, seen)) =
            (bench.stream(), Count::default(), std::sync::mpsc::channel());
        let buffer = stream.buffer::<u8>(1).unwrap();
        let mut mapped = buffer.map().unwrap();
        mapped[0] = 5;
        assert_eq!(
            (stream.fill(&buffer, &[1]), buffer.map().err()),
            (Err(Error::BufferMapped), Some(Error::BufferMapped))
        );
        drop(mapped);
        gate.block(&stream);
        stream
            .launch(Grid::SINGLE, buffer.read(), move |_, bytes| sender.send(bytes[0]).unwrap())
            .unwrap();
        assert_eq!(buffer.map_within(MOMENT).err(), Some(Error::Timeout));
        drop(buffer);
        gate.add();
        assert_eq!(seen.recv(), Ok(5));
    });
}

#[test]
fn more_streams_than_a_buffer_remembers_still_keep_their_order() {
    in_both_modes(|bench| {
        let streams: Vec<_> = (0..20).map(|_| bench.stream()).collect();
        let (value, seen) = (streams[0].buffer::<u32>(1).unwrap(), Count::default());
        for stream in &streams[1..] {
            let seen = seen.clone();
            stream
                .launch(Grid::SINGLE, value.read(), move |_, value| {
                    std::thread::sleep(MOMENT / 10);
                    (value[0] == 0).then(|| seen.add());
                })
                .unwrap();
        }
        streams[0].wait(streams[0].fill(&value, &[1]).unwrap()).unwrap();
        assert_eq!(seen.get(), 19);
    });
}

#[test]
fn threads_that_name_shared_buffers_in_opposite_orders_take_turns() {
    const ROUNDS: u32 = 300;
    in_both_modes(|bench| {
        let [a, b] = [(); 2].map(|()| bench.stream().buffer::<u32>(2).unwrap());
        std::thread::scope(|scope| {
            for (stream, first, second) in [(bench.stream(), &a, &b), (bench.stream(), &b, &a)] {
                // Reading one half of a buffer must not hide the write to its other half.
                let halves = [0..1, 1..2].map(|half| first.slice(half).unwrap());
                scope.spawn(move || {
                    for _ in 0..ROUNDS {
                        let uses = (halves[1].read(), halves[0].whole(), second.whole());
                        let launched =
                            stream.launch(Grid::SINGLE, uses, |_, (_, first, second)| {
                                let seen = [first[0], second[0]];
                                std::thread::yield_now();
                                [first[0], second[0]] = seen.map(|count| count + 1);
                            });
                        launched.unwrap();
                    }
                });
            }
        });
        assert_eq!([a.map().unwrap()[0], b.map().unwrap()[0]], [2 * ROUNDS; 2]);
    });
}

#[test]
fn migration_makes_pages_resident_and_a_free_comes_in_stream_order() {
    static UNMAPPED: AtomicU64 = AtomicU64::new(0);
    struct Watched;
    // SAFETY: the memory is fresh pages, and is never reused.
    unsafe impl aqlite_os_linux::Memory for Watched {
        fn map(&self, len: usize) -> Option<std::ptr::NonNull<u8>> {
            aqlite_os_linux::Config::new().memory.map(len)
        }

        unsafe fn unmap(&self, base: std::ptr::NonNull<u8>, _: usize) {
            UNMAPPED.store(base.addr().get() as u64, SeqCst);
        }
    }
    crate::in_both_modes_with(
        |config| config.memory = &Watched,
        |bench| {
            let (stream, gate) = (bench.stream(), Count::default());
            let buffer = stream.buffer::<u8>(16 * 4096).unwrap();
            let address = buffer.address();
            // SAFETY: the pages are zero and unused. A huge page may have brought them in.
            unsafe { libc::madvise(address as *mut _, 16 * 4096, libc::MADV_DONTNEED) };
            assert_eq!(resident(address, 16), Some(0));
            stream.migrate(&buffer, false).and_then(|_| stream.finish()).unwrap();
            assert_eq!(resident(address, 16), Some(16));
            assert_eq!(
                stream.wait(stream.migrate_raw(4096, 1, false).unwrap()),
                Err(Error::OutOfBounds)
            );

            gate.block(&stream);
            let freed = stream.free(buffer).unwrap();
            std::thread::sleep(MOMENT);
            assert_ne!(UNMAPPED.load(SeqCst), address - 4096);
            gate.add();
            stream.wait(freed).unwrap();
            assert_eq!(UNMAPPED.load(SeqCst), address - 4096);
        },
    );
}

#[test]
fn a_raw_mapping_copies_only_what_it_must() {
    in_both_modes(|bench| {
        let stream = bench.stream();
        let [device, host] = [(); 2].map(|()| stream.buffer::<u8>(4).unwrap());
        let (at, shadow) = (device.address(), host.address());
        let both =
            || stream.finish().map(|()| [&device, &host].map(|buffer| buffer.map().unwrap()[3]));
        stream.fill(&device, &[7]).unwrap();
        // SAFETY: the buffers outlive each `finish`.
        unsafe {
            stream.map_raw(shadow, at, 4, true).unwrap();
            assert_eq!(both(), Ok([7, 0]));
            stream.map_raw(shadow, at, 4, false).unwrap();
            assert_eq!(both(), Ok([7, 7]));
            host.map().unwrap()[3] = 9;
            stream.unmap_raw(shadow, at, 4, false).unwrap();
            assert_eq!(both(), Ok([7, 9]));
            stream.unmap_raw(shadow, at, 4, true).unwrap();
            assert_eq!(both(), Ok([9, 9]));
        }
    });
}

#[test]
fn streams_wait_for_and_write_words_and_signals() {
    in_both_modes(|bench| {
        let (waiter, writer, ran) = (bench.stream(), bench.stream(), Count::default());
        let (narrow, wide, signal) =
            (AtomicU32::new(0xF0), AtomicU64::new(0), bench.runtime.signal(0).unwrap());
        let (narrow_word, wide_word) =
            (Word::U32(narrow.as_ptr() as u64), Word::U64(wide.as_ptr() as u64));
        let held_at = |count: usize| {
            ran.reach(count);
            assert_eq!((waiter.finish_within(MOMENT), ran.get()), (Err(Error::Timeout), count));
        };
        // SAFETY: the words outlive the streams' work.
        unsafe {
            assert_eq!(writer.write_value(Word::U64(4), 0), Err(Error::InvalidArgument));
            waiter.wait_value(narrow_word, 0xF, Condition::AtLeast, 3).unwrap();
            ran.launch(&waiter).unwrap();
            waiter.wait_signal(&signal, 0xFF, Condition::Equal, 5).unwrap();
            ran.launch(&waiter).unwrap();
            waiter.write_value(wide_word, u64::MAX).unwrap();
            held_at(0);
            narrow.store(3, SeqCst);
            held_at(1);
            writer.write_signal(&signal, 0x105).unwrap();
            writer.wait_value(wide_word, u64::MAX, Condition::AtLeast, 1).unwrap();
            writer.write_value(narrow_word, 8).unwrap();
        }
        writer.finish().unwrap();
        assert_eq!((ran.get(), narrow.load(SeqCst), signal.load(Order::Acquire)), (2, 8, 0x105));
    });
}

#[test]
fn an_external_object_is_mapped_from_acquire_to_release() {
    in_both_modes(|bench| {
        let (stream, file) = (bench.stream(), memory_file(&[3; 8192]));
        let buffer = stream.buffer::<u8>(4096).unwrap();
        // SAFETY: the page is the buffer's, and nobody else has the file.
        unsafe {
            let short = stream.acquire(file.as_raw_fd(), 8192, buffer.address(), 4096).unwrap();
            assert_eq!(stream.wait(short), Err(Error::EndOfFile));
            stream.acquire(file.as_raw_fd(), 4096, buffer.address(), 4096).unwrap();
            stream.launch(Grid::SINGLE, buffer.whole(), |_, bytes| bytes[0] *= 5).unwrap();
            stream.release(buffer.address(), 4096).unwrap();
        }
        stream.finish().unwrap();
        let mut bytes = [0; 3];
        file.read_exact_at(&mut bytes, 4095).unwrap();
        assert_eq!((bytes, buffer.map().unwrap()[0]), ([3, 15, 3], 0));
    });
}

#[test]
fn files_are_read_and_written_even_if_closed_at_once() {
    in_both_modes(|bench| {
        let (stream, gate, output) = (bench.stream(), Count::default(), memory_file(b"ab"));
        let buffer = stream.buffer::<u8>(4).unwrap();
        gate.block(&stream);
        stream.read_file(&buffer, memory_file(b"0123456").as_raw_fd(), 2).unwrap();
        stream.write_file(&buffer, output.as_raw_fd(), 1).unwrap();
        let directory = stream.read_file(&buffer, File::open("/").unwrap().as_raw_fd(), 0).unwrap();
        gate.add();
        assert_eq!(stream.wait(directory), Err(Error::File));
        let mut bytes = [0; 5];
        output.read_exact_at(&mut bytes, 0).unwrap();
        assert_eq!(&bytes, b"a2345");
    });
}

#[test]
fn counters_cover_the_streams_own_work_between_begin_and_end() {
    in_both_modes(|bench| {
        let (stream, other) = (bench.stream(), bench.stream());
        let result = stream.buffer::<Counters>(1).unwrap();
        let thread_time = || {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: the time is writable.
            unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
            time.tv_sec * 1_000_000_000 + time.tv_nsec
        };
        stream.launch(Grid::new_1d(5, 1), (), |_, ()| ()).unwrap();
        stream.begin_counters().unwrap();
        stream
            .launch(Grid::new_2d([10, 10], [2, 5]), (), |_, ()| std::thread::sleep(MOMENT))
            .unwrap();
        other.launch(Grid::new_1d(7, 1), (), |_, ()| ()).unwrap();
        stream
            .launch(Grid::SINGLE, (), move |_, ()| {
                let start = thread_time();
                while thread_time() < start + 2_000_000 {}
            })
            .unwrap();
        stream.end_counters(&result).unwrap();
        let counted = result.map().unwrap()[0];
        assert_eq!((counted.dispatches, counted.workgroups), (2, 11));
        assert!((2_000_000..150_000_000).contains(&counted.cpu_nanoseconds), "{counted:?}");
    });
}

#[test]
fn a_callers_own_packet_passes_through() {
    in_both_modes(|bench| {
        let (stream, signal) = (bench.stream(), bench.runtime.signal(1).unwrap());
        // SAFETY: the signal outlives the barrier, and the CPU agent runs no vendor packet.
        unsafe {
            stream.packet(Barrier::and([signal.handle()]).into()).unwrap();
            assert_eq!(stream.finish_within(MOMENT), Err(Error::Timeout));
            signal.store(0, Order::Release);
            assert_eq!(stream.finish(), Ok(()));
            stream.packet(VendorPacket::new(1, [0; 13]).into()).unwrap();
        }
        assert_eq!(stream.finish(), Err(Error::InvalidPacket));
    });
}
