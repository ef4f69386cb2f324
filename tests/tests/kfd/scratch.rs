use super::{Kernel, eventually, finish, run, start, start_with, submit};
use aqlite_os_linux::abi::KernelDispatch;
use aqlite_os_linux::kfd::MemoryKind;
use aqlite_os_linux::{Config, Error, Grid};
use aqlite_tests::driver_model::{CHIPS, Machine};
use std::time::Duration;

fn with_grid(kernel: &Kernel, grid: Grid, private_bytes: u32) -> KernelDispatch {
    let mut dispatch = KernelDispatch::new(kernel.dispatch().kernel_object, grid);
    dispatch.kernarg_address = kernel.dispatch().kernarg_address;
    dispatch.private_memory(private_bytes)
}

#[test]
fn small_scratch_is_kept_until_its_queue_goes_and_large_scratch_is_taken_back() {
    for chip in CHIPS {
        Machine::new(chip).run(|model| {
            let (runtime, gpu) = start();
            let kernel = Kernel::load(&gpu).unwrap();
            let (before, queue) = (model.count("vram_bytes"), gpu.queue().unwrap());
            let idle = model.count("vram_bytes");
            for (private_bytes, requests) in
                [(0, 0), (100, 1), (40, 1), (16 << 10, 2), (16 << 10, 3)]
            {
                run(&runtime, &queue, kernel.dispatch().private_memory(private_bytes)).unwrap();
                assert_eq!(model.count("scratch_requests"), requests);
            }
            eventually(|| model.count("vram_bytes") == idle);
            run(&runtime, &queue, kernel.dispatch().private_memory(100)).unwrap();
            assert!(model.count("vram_bytes") > idle);
            drop(queue);
            assert_eq!(model.count("vram_bytes"), before);
        });
    }
}

#[test]
fn every_chip_runs_the_largest_private_segments_that_rocr_does() {
    for chip in CHIPS {
        Machine::new(chip).run(|_| {
            let (runtime, gpu) = start();
            let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
            for grid in [Grid::SINGLE, Grid::new_1d(1 << 24, 1024)] {
                run(&runtime, &queue, with_grid(&kernel, grid, 128_016)).unwrap();
            }
            let too_large = with_grid(&kernel, Grid::SINGLE, 1 << 22);
            assert_eq!(run(&runtime, &queue, too_large), Err(Error::ScratchTooLarge));
        });
    }
}

#[test]
fn a_dispatch_past_the_budget_faults_its_queue_alone() {
    Machine::new("gfx90a").run(|model| {
        let mut config = Config::new();
        config.gpu_scratch_bytes = 16 << 20;
        let (runtime, gpu) = start_with(&config);
        let (kernel, queue, other) =
            (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap(), gpu.queue().unwrap());
        let before = model.count("vram_bytes");
        // A full GPU of these waves would take over 200 MiB.
        run(&runtime, &queue, kernel.dispatch().private_memory(1024)).unwrap();
        assert!(model.count("vram_bytes") - before <= 16 << 20);
        let wide = with_grid(&kernel, Grid::new_1d(1024, 1024), 4096);
        assert_eq!(run(&runtime, &queue, wide), Err(Error::ScratchTooLarge));
        assert_eq!(queue.fault(), Some(Error::ScratchTooLarge));
        run(&runtime, &other, kernel.dispatch().private_memory(1024)).unwrap();
    });
}

#[test]
fn queues_take_turns_when_vram_holds_the_scratch_of_only_one() {
    // The model logs each allocation that it has no room for as refused.
    Machine::new("gfx90a").tolerant().run(|model| {
        let (runtime, gpu) = start();
        let (kernel, queues) =
            (Kernel::load(&gpu).unwrap(), [(); 3].map(|()| gpu.queue().unwrap()));
        let spare = 200 << 20;
        let _rest =
            gpu.allocate(MemoryKind::Vram, gpu.available_vram().unwrap() as usize - spare).unwrap();
        model.set_kernel(|_, _| Duration::from_millis(30));
        let done = runtime.signal(3).unwrap();
        // One workgroup on each shader engine takes 128 MiB.
        let dispatch = with_grid(&kernel, Grid::new_1d(1024, 1024), 16 << 10);
        queues.iter().for_each(|queue| _ = submit(queue, dispatch, &done).unwrap());
        assert_eq!((finish(&done), model.count("violations")), (Ok(()), 0));
    });
}

#[test]
fn without_reclaim_large_scratch_is_kept() {
    Machine::new("gfx1100").env("HSA_NO_SCRATCH_RECLAIM", "1").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
        (0..2).for_each(|_| {
            run(&runtime, &queue, kernel.dispatch().private_memory(16 << 10)).unwrap()
        });
        assert_eq!(model.count("scratch_requests"), 1);
    });
}
