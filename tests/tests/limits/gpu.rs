use crate::{all_of, runtime};
use aqlite_os_linux::abi::{KernelDispatch, KernelObject};
use aqlite_os_linux::kfd::MemoryKind;
use aqlite_os_linux::{Config, Error, Grid, Runtime};
use aqlite_tests::driver_model::Machine;

/// Not the default of 1 Mi: the driver model takes quadratic time to file that many.
#[test]
fn four_kibi_of_pinned_ranges() {
    Machine::new("gfx1100").run(|model| {
        let (mut config, mut memory) = (Config::new(), [7u8; 4098]);
        config.gpu_buffers = 4096;
        let runtime = Runtime::with_config(&config).unwrap();
        let (gpu, mut bytes) = (runtime.gpus().next().unwrap(), memory.chunks_mut(1));
        let (mut pins, cause) = all_of(|| gpu.pin(bytes.next().unwrap()));
        assert_eq!((pins.len(), cause), (4096, Error::TooManyAllocations));
        pins.pop();
        pins.push(gpu.pin(bytes.next().unwrap()).unwrap());
        assert_eq!(model.read(0, pins[0].address(), 1).unwrap(), [7]);
    });
}

#[test]
fn a_gibibyte_of_scratch() {
    Machine::new("gfx942").run(|model| {
        let runtime = runtime();
        let gpu = runtime.gpus().next().unwrap();
        let code = gpu.load_code(gpu.info().node.chip.vector_add().image()).unwrap();
        let arguments = gpu.allocate(MemoryKind::Kernarg, 24).unwrap();
        let (queue, before) = (gpu.queue().unwrap(), model.count("vram_bytes"));
        let mut packet =
            KernelDispatch::new(KernelObject(code.address()), Grid::new_1d(1 << 20, 64));
        packet.kernarg_address = arguments.address();
        let (mut private_bytes, mut most) = (512, 0);
        let (_, cause) = all_of(|| {
            let done = runtime.signal(1)?;
            private_bytes *= 2;
            let packet = packet.private_memory(private_bytes).completion(done.handle());
            unsafe { queue.submit(&[packet.into()]) }.and_then(|_| done.wait_for_completion())?;
            most = most.max(model.count("vram_bytes") - before);
            Ok(())
        });
        assert!(cause == Error::ScratchTooLarge && most > 1 << 29 && most <= 1 << 30, "{most}");
    });
}
