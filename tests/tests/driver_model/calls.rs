use crate::driver::*;
use aqlite_tests::driver_model::{Held, Machine};
use libc::{EACCES, EBADF, EBUSY, EEXIST, EINVAL, ENODEV, ENOENT, ENOMEM, ENOSPC, ENOTTY};
use std::fs::{self, File};

fn tolerant() -> Machine {
    Machine::new("gfx1100").tolerant()
}

#[test]
fn machines_show_their_topology_or_their_trouble() {
    let nodes = "/sys/class/kfd/kfd/topology/nodes";
    Machine::new("gfx942,unknown").run(|_| {
        assert_eq!(fs::read_dir(nodes).unwrap().count(), 3);
        let properties = fs::read_to_string(format!("{nodes}/1/properties")).unwrap();
        assert!(properties.contains("gfx_target_version 90402\n"));
    });
    for (option, errno) in [("no-driver", ENOENT), ("no-permission", EACCES)] {
        tolerant().options(option).run(|_| {
            let error = File::open("/dev/kfd").unwrap_err();
            assert_eq!(error.raw_os_error(), Some(errno));
        });
    }
    tolerant().options("version=1.11").run(|_| {
        assert_eq!(Driver::open().call(1, [0]), Ok([pair(1, 11)]));
        assert_eq!(Driver::open().call(RUNTIME_ENABLE, [0, 1]), Err(ENOTTY));
    });
}

#[test]
fn save_area_sizes_are_the_drivers() {
    for (chip, area, stack) in [
        ("gfx90a", 0x3C9_1000, 0x9000),
        ("gfx942", 0x162_1000, 0x3000),
        ("gfx1030", 0x1A9_7000, 0x7000),
        ("gfx1201", 0x1D4_7000, 0x7000),
    ] {
        Machine::new(chip).options("published-sizes").run(|_| {
            let text = fs::read_to_string("/sys/class/kfd/kfd/topology/nodes/1/properties");
            let expected = format!("cwsr_size {area}\nctl_stack_size {stack}\n");
            assert!(text.unwrap().contains(&expected));
        });
    }
}

#[test]
fn calls_out_of_order_are_refused() {
    tolerant().run(|_| {
        let driver = Driver::open();
        assert_eq!(driver.buffer(4096, GTT), Err(ENODEV));
        driver.acquire(&driver.render).unwrap();
        driver.acquire(&driver.render.try_clone().unwrap()).unwrap();
        assert_eq!(driver.acquire(&Driver::open().render), Err(EBUSY));

        let (queue, _) = driver.queue(2);
        let ring = queue.ring.handle;
        assert_eq!(driver.call(RUNTIME_ENABLE, [0, 1]), Err(EEXIST));
        assert_eq!(driver.on_gpu(UNMAP, ring), Err(EBUSY));
        driver.call(DESTROY_QUEUE, [0]).unwrap();
        assert_eq!(driver.call(FREE, [ring]), Err(EBUSY));
        driver.on_gpu(UNMAP, ring).unwrap();
        assert_eq!(driver.on_gpu(UNMAP, ring), Err(EINVAL));
        driver.call(FREE, [ring]).unwrap();
        assert_eq!(driver.call(FREE, [ring]), Err(EINVAL));
    });
}

#[test]
fn each_wrong_queue_argument_is_refused() {
    tolerant().run(|_| {
        let driver = Driver::acquired();
        let good = driver.plan_queue(2).arguments;
        let two_pages = driver.buffer(8192, GTT).unwrap().gpu;
        let vram = driver.buffer(4096, 0xC000_0001).unwrap().gpu;
        for (word, value) in [
            (0, two_pages),
            (1, two_pages),
            (1, vram),
            (2, 4096),
            (4, pair(3072, GPU)),
            (4, pair(4096, 1)),
            (5, pair(2, 101)),
            (6, 16),
            (7, two_pages),
            (9, two_pages),
            (10, pair(0x2BE_9000, 0xA000)),
            (10, pair(0x2BE_A000, 0x9000)),
        ] {
            let mut wrong = good;
            wrong[word] = value;
            assert_eq!(driver.call(CREATE_QUEUE, wrong), Err(EINVAL), "{word}");
        }
        let doorbells = driver.call(CREATE_QUEUE, good).unwrap()[3] & !0x1FFF;
        assert_eq!(map(Some(&driver.kfd), doorbells, 4096), Err(EINVAL));
    });
}

#[test]
fn events_are_limited_and_aged() {
    Machine::new("gfx1100").run(|_| {
        let driver = Driver::acquired();
        let create = || driver.call(CREATE_EVENT, [0, 0, 1, 0]);
        assert_eq!((0..4095).map(|_| create().unwrap()[3] as u32).max(), Some(4095));
        assert_eq!(create(), Err(ENOSPC));

        let poll = |age| {
            let mut entry = [age, 0, 0, 0, 0, 1u64];
            let result = driver.call(WAIT_EVENTS, [entry.as_mut_ptr() as u64, 1, 0]);
            (result.unwrap()[2] >> 32 == 0, entry[0])
        };
        assert_eq!(poll(1), (false, 1));
        driver.call(SET_EVENT, [1]).unwrap();
        assert_eq!(poll(0), (true, 0));
        assert_eq!(poll(0), (false, 0));
        assert_eq!(poll(1), (true, 2));
        assert_eq!(poll(2), (false, 2));
    });
}

#[test]
fn svm_attributes_split_and_merge() {
    Machine::new("gfx1100").run(|model| {
        let driver = Driver::acquired();
        let start = map(None, 0, 8192).unwrap();
        let svm =
            |bytes, get, attribute| driver.call(0x20, [start, bytes, pair(get, 1), attribute]);
        svm(8192, 0, pair(0, 0)).unwrap();
        svm(4096, 0, pair(2, GPU)).unwrap();
        assert_eq!(svm(4096, 1, pair(2, GPU)).unwrap()[3], pair(2, GPU));
        assert_eq!(svm(8192, 1, pair(2, GPU)).unwrap()[3], pair(4, GPU));
        assert!(model.write(0, start, &[1; 4096]) && !model.write(0, start, &[1; 4097]));
    });
}

#[test]
fn a_sweep_fails_each_call_and_leaks_show() {
    Machine::new("gfx1100").sweep(|model| {
        let before = model.held();
        let driver = Driver::acquired();
        model.fail_swept_call(ENOMEM);
        let result = driver.buffer(4096, GTT);
        assert_eq!(result.err(), (model.count("failed") == 1).then_some(ENOMEM));
        let allocated = model.log().all("alloc").len() as u64;
        let expected = Held {
            descriptors: 2,
            buffers: allocated,
            device_bytes: 4096 * model.count("MAP_MEMORY_TO_GPU"),
            ..before
        };
        assert_eq!(model.held(), expected);
    });
}

#[test]
fn a_child_cannot_use_its_parents_descriptor() {
    Machine::new("gfx1100").run(|_| {
        let driver = Driver::acquired();
        let mut status = -1;
        // SAFETY: the child only calls the model and exits.
        unsafe {
            if libc::fork() == 0 {
                let fresh = Driver::acquired().buffer(4096, GTT).is_ok();
                libc::_exit(!(fresh && driver.call(1, [0]) == Err(EBADF)) as i32);
            }
            libc::wait(&mut status);
        }
        assert_eq!(status, 0);
    });
}

#[test]
#[should_panic(expected = "complained")]
fn a_refusal_fails_a_strict_case() {
    Machine::new("gfx1100").run(|_| assert!(Driver::open().buffer(0, GTT).is_err()));
}
