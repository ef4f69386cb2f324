//! Code objects in a GPU's memory, and hostcalls that arrive by interrupt.

use crate::{empty, run};
use aqlite_core::abi::{Packet, SignalHandle};
use aqlite_core::code_object::CodeObject;
use aqlite_core::code_object::hostcall::{Buffer, Service};
use aqlite_os_linux::executable::{Executable, ServiceOptions, Services};
use aqlite_os_linux::system::{Agent, PoolKind, System, SystemConfig};
use aqlite_os_linux::{Error, Grid, QueueOptions};
use aqlite_tests::code_object::{Sample, Wave};
use aqlite_tests::driver_model::{Held, Machine, Model};
use std::ptr::with_exposed_provenance_mut;
use std::slice;

fn with_gpu(case: impl FnOnce(&System, &Agent)) {
    let system = System::new(&SystemConfig::new()).unwrap();
    case(&system, system.agents().find(|agent| agent.is_device()).unwrap());
}

fn word(model: &Model, address: u64) -> u64 {
    u64::from_le_bytes(model.read(0, address, 8).unwrap().try_into().unwrap())
}

#[test]
fn a_load_relocates_into_vram_invalidates_the_caches_and_can_be_dispatched() {
    for (gpu, flags, options) in [
        ("gfx90a", 0x53f, ""),
        ("gfx942", 0x54c, "small-bar"),
        ("gfx1100", 0x41, ""),
        ("gfx1201", 0x4e, "no-sdma"),
        ("gfx1100", 0x41, "small-bar,no-sdma"),
    ] {
        Machine::new(gpu).options(options).run(|model| {
            with_gpu(|system, gpu| {
                let queue = system.create_queue(gpu, &QueueOptions::new()).unwrap();
                let (invalidations, vram) =
                    (model.count("cache_invalidations"), model.count("vram_bytes"));
                let mut executable = Executable::new(system);
                let image =
                    executable.load(gpu, &Sample { flags, ..Sample::default() }.build()).unwrap();
                let base = image.base();
                assert!(model.count("cache_invalidations") > invalidations);
                let is_in_vram = model.count("vram_bytes") >= vram + Sample::IMAGE_SIZE;
                assert!(is_in_vram);
                assert_eq!(word(model, word(model, base + Sample::POINTERS)), 7);
                let copy = image.host_address(base + Sample::COUNTER).unwrap();
                // SAFETY: the host's copy lives as long as the image.
                assert_eq!(unsafe { *copy }, 7);

                let pool = system.host_pool(PoolKind::Kernarg).unwrap();
                let address = system.allocate(pool, 272, false).unwrap();
                // SAFETY: it is host memory that nothing else uses.
                let kernarg =
                    unsafe { slice::from_raw_parts_mut(with_exposed_provenance_mut(address), 272) };
                let kernel = executable.kernel(gpu, "scale.kd").unwrap();
                let packet = kernel.dispatch(Grid::new_1d(200, 64), kernarg, &Default::default());
                run(system.runtime(), &queue, packet.unwrap()).unwrap();
                let arguments = model.log().all("dispatch").last().unwrap().arguments();
                assert_eq!([16, 28, 34].map(|offset| arguments[offset]), [3, 64, 8]);
                drop(executable);
                assert_eq!(model.read(0, base, 1), None);
            });
        });
    }
}

#[test]
fn all_is_uploaded_but_the_pages_that_hold_only_notes() {
    let mut sample = Sample { flags: 0x41, ..Sample::default() };
    sample.kernels = vec![sample.kernels[0].clone(); 15];
    // These notes are as long as a page and would fit the image, but are in no segment.
    let unloaded = sample.build();
    assert!(CodeObject::parse(&unloaded).unwrap().note_pages().is_empty());

    sample.kernels = vec![sample.kernels[0].clone(); 200];
    let mut file = sample.build();
    let place = |segment: usize, field: usize| 64 + 56 * segment + 8 * field;
    let [data, notes] =
        [1, 2].map(|it| usize::from_le_bytes(file[place(it, 1)..][..8].try_into().unwrap()));
    let (rest, start) = (file.len() - data, Sample::COUNTER as usize);
    for (at, value) in
        [(place(1, 4), rest), (place(1, 5), rest), (place(2, 2), start + notes - data)]
    {
        file[at..][..8].copy_from_slice(&value.to_le_bytes());
    }
    let skipped = CodeObject::parse(&file).unwrap().note_pages();
    assert!(skipped.end - skipped.start >= 8192);
    for options in ["", "small-bar"] {
        Machine::new("gfx1100").options(options).run(|model| {
            with_gpu(|system, gpu| {
                let mut executable = Executable::new(system);
                let base = executable.load(gpu, &file).unwrap().base();
                let mut expected = vec![0; start + rest];
                CodeObject::parse(&file).unwrap().load(&mut expected, base, &mut |_| None).unwrap();
                expected[skipped.start as usize..skipped.end as usize].fill(0);
                assert!(model.read(0, base, expected.len()).unwrap() == expected);
                assert_eq!(executable.kernel(gpu, "scale.kd").unwrap().layout().align(), 32);
            });
        });
    }
}

#[test]
fn the_live_xnack_setting_decides_what_loads() {
    for (options, on, off) in [
        ("", Some(Error::WrongTargetFeature), None),
        ("xnack", None, Some(Error::WrongTargetFeature)),
    ] {
        Machine::new("gfx90a").options(options).run(|_| {
            with_gpu(|system, gpu| {
                let refusal = |flags| {
                    Executable::new(system)
                        .load(gpu, &Sample { flags, ..Sample::default() }.build())
                        .err()
                };
                assert_eq!(
                    [0x73f, 0x63f, 0x41].map(refusal),
                    [on, off, Some(Error::WrongProcessor)]
                );
            });
        });
    }
}

#[test]
fn any_failure_of_a_load_unwinds() {
    Machine::new("gfx90a").options("small-bar").sweep(|model| {
        with_gpu(|system, gpu| {
            let file = Sample::default().build();
            Executable::new(system).load(gpu, &file).unwrap();
            let (before, mut executable) = (model.held(), Executable::new(system));
            model.fail_swept_call(libc::ENOMEM);
            let failed = executable.load(gpu, &file).is_err();
            model.fail(None, 0, 0);
            if failed {
                assert_eq!((executable.images().len(), executable.symbols().count()), (0, 0));
                executable.load(gpu, &file).unwrap();
            }
            let counter = executable.symbol(Some(gpu), "counter").unwrap().address;
            assert_eq!(word(model, counter), 7);
            drop(executable);
            // Signals take their events from a pool that grows as it is needed.
            let events = before.events;
            assert_eq!(Held { events, ..model.held() }, before);
        });
    });
}

#[test]
fn a_gpu_s_interrupt_gets_a_hostcall_answered() {
    Machine::new("gfx1100").run(|model| {
        with_gpu(|system, gpu| {
            // SAFETY: it is dropped before the system, and this test is the kernel.
            let services = unsafe { Services::new(system, gpu, &ServiceOptions::default()) };
            let address = services.as_ref().unwrap().hidden_arguments().hostcall_buffer;
            let waves = gpu.info().compute_units * gpu.info().gpu.waves_per_unit;
            let words = Buffer::words(waves as usize);
            assert!(model.write(0, address + 8 * words as u64 - 8, &[0; 8]));
            // SAFETY: the buffer is host memory with a packet for each wave.
            let memory = unsafe {
                slice::from_raw_parts(with_exposed_provenance_mut(address as usize), words)
            };
            let wave = Wave { memory, address };
            let queue = system.create_queue(gpu, &QueueOptions::new()).unwrap();
            for _ in 0..3 {
                let link = wave.send(Service::DEVICE_MEMORY, &[(0, [0, 4096, 0, 0, 0, 0, 0, 0])]);
                // A completion changes the doorbell and interrupts, as a wave's ring does.
                let mut ring = Packet::from(empty());
                ring.set_completion_signal(SignalHandle(wave.doorbell()));
                // SAFETY: the services keep the doorbell until the answer has come.
                unsafe { queue.submit(&[ring]) }.unwrap();
                let allocated = wave.await_answers(link, &[0])[0][0];
                assert!(model.write(0, allocated, &[1; 4096]));
            }
        });
    });
    Machine::new("gfx1100").options("no-atomics").run(|_| {
        with_gpu(|system, gpu| {
            let mut options = ServiceOptions::default();
            // SAFETY: no kernel gets them.
            let start = |options: &_| unsafe { Services::new(system, gpu, options) }.err();
            assert_eq!(start(&options), Some(Error::Unsupported));
            options.hostcalls = false;
            assert_eq!(start(&options), None);
        });
    });
}
