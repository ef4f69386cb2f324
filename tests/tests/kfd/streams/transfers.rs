//! Copies, fills, files, migration and external objects.

use super::{counting, on_every_chip, temporary_file};
use crate::{PATIENCE, eventually, start};
use aqlite_os_linux::kfd::{Location, MemoryKind, SharedRange};
use aqlite_os_linux::stream::{Direction, Options, Pitched, Stream, Transfer, Word};
use aqlite_os_linux::{Condition, Order};
use aqlite_tests::driver_model::Machine;
use std::os::fd::AsRawFd;

fn copy(stream: &Stream, to: u64, from: u64, len: usize) {
    let transfer = Transfer::linear(to, from, len as u64).unwrap();
    // SAFETY: the callers keep both sides until the stream has finished.
    unsafe { stream.transfer(&transfer, Direction::Peer) }.unwrap();
}

#[test]
fn data_goes_through_buffers_vram_peers_pageable_memory_and_files() {
    let machines = [
        ("gfx90a,gfx90a", "xgmi"),
        ("gfx1100,gfx906", "small-bar,no-atomics"),
        ("gfx1030,gfx942", "no-sdma"),
        ("gfx1201,gfx942", "no-peers"),
    ];
    for ((chips, options), worker) in
        machines.into_iter().flat_map(|machine| [(machine, false), (machine, true)])
    {
        Machine::new(chips).options(options).run(|model| {
            const LEN: usize = 600_000;
            let (runtime, gpu) = start();
            let mut settings = Options::new();
            settings.worker = worker;
            let (stream, data) = (gpu.stream_with(&settings).unwrap(), counting(LEN));
            let near = gpu.allocate(MemoryKind::Vram, LEN).unwrap();
            let far = runtime.gpus().nth(1).unwrap().allocate(MemoryKind::Vram, LEN).unwrap();
            let [first, second] = [(); 2].map(|()| stream.buffer::<u8>(LEN).unwrap());
            let (mut pageable, file) = (vec![0u8; LEN], temporary_file(&[]));

            stream.write(&first, &data).unwrap();
            stream.copy(&second, &first).unwrap();
            copy(&stream, near.address(), second.address(), LEN);
            copy(&stream, far.address(), near.address(), LEN);
            // SAFETY: the memory outlives the stream's work, and is looked at only after it.
            unsafe {
                stream.transfer_file(file.as_raw_fd(), 0, far.address(), LEN as u64, true).unwrap();
                stream.write_value(Word::U64(near.address()), 1).unwrap();
                stream
                    .transfer_file(file.as_raw_fd(), 0, near.address(), LEN as u64, false)
                    .unwrap();
                stream
                    .map_raw(pageable.as_mut_ptr() as u64, near.address(), LEN as u64, false)
                    .unwrap();
            }
            stream.finish().unwrap();
            assert!(pageable == data);
            let mut back = vec![0; LEN];
            stream.read(&second, &mut back).unwrap();
            assert!(back == data);
            assert_eq!(model.count("sdma_packets") == 0, options == "no-sdma");
        });
    }
}

#[test]
fn fills_and_pitched_copies_reach_hidden_vram() {
    on_every_chip("small-bar", |model| {
        let (_runtime, gpu) = start();
        let (stream, vram) = (gpu.stream().unwrap(), gpu.allocate(MemoryKind::Vram, 96).unwrap());
        let source = stream.buffer::<u8>(64).unwrap();
        stream.write(&source, &counting(64)).unwrap();
        let side =
            |address, row_pitch, slice_pitch| Pitched { address, len: 64, row_pitch, slice_pitch };
        let transfers = [
            Transfer::fill(vram.address(), 96, &[7]),
            Transfer::fill(vram.address() + 65, 9, &[1, 2, 3]),
            Transfer::rectangle(
                side(vram.address(), 4, 16),
                side(source.address(), 10, 30),
                [2, 2, 2],
            ),
        ];
        for transfer in transfers {
            // SAFETY: both buffers outlive the stream's work.
            unsafe { stream.transfer(&transfer.unwrap(), Direction::HostToDevice) }.unwrap();
        }
        stream.finish().unwrap();
        let bytes = model.read(0, vram.address(), 96).unwrap();
        assert_eq!(bytes[..7], [0, 1, 7, 7, 10, 11, 7]);
        assert_eq!(bytes[16..23], [30, 31, 7, 7, 40, 41, 7]);
        assert_eq!(bytes[64..75], [7, 1, 2, 3, 1, 2, 3, 1, 2, 3, 7]);
    });
}

#[test]
fn a_blocked_streams_copy_holds_up_no_other_stream() {
    Machine::new("gfx942").run(|model| {
        let (runtime, gpu) = start();
        // More than can have a copy ring of their own.
        let streams = [(); 6].map(|()| gpu.stream().unwrap());
        let gates = [(); 7].map(|()| runtime.signal(1).unwrap());
        let buffers = [(); 7].map(|()| streams[0].buffer::<u32>(4).unwrap());
        // Each waits for the one that is enqueued after it.
        for (index, stream) in streams.iter().enumerate() {
            stream.wait_signal(&gates[index + 1], -1, Condition::Equal, 0).unwrap();
            copy(stream, buffers[index].address(), buffers[index + 1].address(), 16);
            stream.write_signal(&gates[index], 0).unwrap();
        }
        buffers[6].map().unwrap().fill(9);
        gates[6].store(0, Order::Release);
        streams[0].finish_within(PATIENCE).unwrap();
        assert_eq!(*buffers[0].map().unwrap(), [9; 4]);
        let before = model.held().queues;
        drop(streams);
        eventually(|| before - model.held().queues == 6 + 3);
    });
}

#[test]
fn ordinary_memory_is_prefetched_and_takes_external_objects() {
    on_every_chip("", |model| {
        let (_runtime, gpu) = start();
        let (stream, memory, file) =
            (gpu.stream().unwrap(), vec![1u8; 1 << 20], temporary_file(&[8; 4096]));
        let page = (memory.as_ptr() as u64).next_multiple_of(4096);
        stream.wait(stream.migrate_raw(page, 8192, false).unwrap()).unwrap();
        let state = SharedRange::new(gpu.info(), &memory[4096..8192]).unwrap().state().unwrap();
        assert_eq!(state.prefetched, Location::Gpu(gpu.info().driver_id));
        // SAFETY: the page is within `memory`, which is not read again.
        unsafe {
            stream.wait(stream.acquire(file.as_raw_fd(), 0, page, 4096).unwrap()).unwrap();
            assert_eq!(model.read(0, page, 1).unwrap(), [8]);
            stream.wait(stream.release(page, 4096).unwrap()).unwrap();
        }
        assert_eq!(model.read(0, page, 1).unwrap(), [0]);
    });
}

#[test]
fn unobserved_copies_may_outnumber_the_streams_signals() {
    Machine::new("gfx1100").run(|_| {
        let (_runtime, gpu) = start();
        let stream = gpu.stream().unwrap();
        let cells = stream.buffer::<u32>(301).unwrap();
        cells.map().unwrap()[0] = 6;
        for cell in (cells.address()..).step_by(4).take(300) {
            copy(&stream, cell + 4, cell, 4);
        }
        stream.finish().unwrap();
        assert_eq!(*cells.map().unwrap(), [6; 301]);
    });
}

#[test]
fn a_stream_of_the_cpu_agent_copies_and_fills_vram_that_the_host_cannot_map() {
    Machine::new("gfx1100").options("small-bar").run(|_| {
        const LEN: usize = 300_000;
        let (runtime, gpu) = start();
        let (stream, data) = (runtime.stream().unwrap(), counting(LEN));
        let (vram, file) = (gpu.allocate(MemoryKind::Vram, LEN).unwrap(), temporary_file(&[]));
        let (mut back, address) = (vec![0u8; LEN], vram.address());
        // SAFETY: the memory outlives the stream's work, and is looked at only after it.
        unsafe {
            stream.write_raw(address, &data).unwrap();
            let fill = Transfer::fill(address, 12, &[1, 2, 3]).unwrap();
            stream.transfer(&fill, Direction::DeviceToDevice).unwrap();
            stream.write_value(Word::U32(address + 12), 0x0909_0909).unwrap();
            stream.wait_value(Word::U32(address + 12), 0xFF, Condition::Equal, 9).unwrap();
            stream.transfer_file(file.as_raw_fd(), 0, address, LEN as u64, true).unwrap();
        }
        copy(&stream, back.as_mut_ptr() as u64, address, LEN);
        stream.finish().unwrap();
        let expected = [&[1, 2, 3].repeat(4), &[9; 4][..], &data[16..]].concat();
        assert!(back == expected);
        assert!(std::fs::read(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap() == expected);
    });
}
