use super::{Kernel, run, start, start_with};
use aqlite_os_linux::{Config, Error};
use aqlite_tests::driver_model::{CHIPS, Machine};

#[test]
fn scratch_grows_on_demand_and_goes_with_its_queue() {
    for chip in CHIPS {
        Machine::new(chip).run(|model| {
            let (runtime, gpu) = start();
            let kernel = Kernel::load(&gpu).unwrap();
            let (before, queue) = (model.count("vram_bytes"), gpu.queue().unwrap());
            for (private_bytes, requests) in [(0, 0), (100, 1), (40, 1), (16 << 10, 2), (100, 2)] {
                run(&runtime, &queue, kernel.dispatch().private_memory(private_bytes)).unwrap();
                assert_eq!(model.count("scratch_requests"), requests);
            }
            assert!(
                model.count("vram_bytes") - before <= runtime.config().gpu_scratch_bytes + 4096
            );
            drop(queue);
            assert_eq!(model.count("vram_bytes"), before);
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
        assert_eq!(
            run(&runtime, &queue, kernel.dispatch().private_memory(4096)),
            Err(Error::ScratchTooLarge)
        );
        assert_eq!(queue.fault(), Some(Error::ScratchTooLarge));
        run(&runtime, &other, kernel.dispatch().private_memory(1024)).unwrap();
    });
}

#[test]
fn scratch_makes_do_with_less_when_vram_is_short() {
    Machine::new("gfx1100").run(|model| {
        let (runtime, gpu) = start();
        let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
        let before = model.count("vram_bytes");
        model.fail(Some("ALLOC_MEMORY_OF_GPU"), 1, libc::ENOMEM);
        run(&runtime, &queue, kernel.dispatch().private_memory(1024)).unwrap();
        assert_eq!(model.count("vram_bytes") - before, 1024 * 32 * 96 * 32 / 2);
    });
}
