use crate::{all_of, runtime};
use aqlite_os_linux::abi::{KernelDispatch, KernelObject};
use aqlite_os_linux::kfd::{MemoryKind, SharedRange, SvmChange};
use aqlite_os_linux::sampling::SamplingOptions;
use aqlite_os_linux::{Error, Grid};
use aqlite_tests::driver_model::Machine;

#[test]
fn a_mebi_of_pinned_ranges() {
    Machine::new("gfx1100").options("terse,no-svm").run(|model| {
        // The script's limits take the place of the machine's shorter one.
        unsafe { libc::alarm(0) };
        let (runtime, mut memory) = (runtime(), vec![7u8; (1 << 20) + 2]);
        let (gpu, mut bytes) = (runtime.gpus().next().unwrap(), memory.chunks_mut(1));
        let before = model.held().buffers;
        let (mut pins, cause) = all_of(|| gpu.pin(bytes.next().unwrap()));
        assert_eq!((pins.len(), cause), (1 << 20, Error::TooManyAllocations));
        assert_eq!(gpu.allocate(MemoryKind::Vram, 1).err(), Some(Error::TooManyAllocations));
        pins.pop();
        pins.push(gpu.pin(bytes.next().unwrap()).unwrap());
        assert_eq!(model.read(0, pins[0].address(), 1).unwrap(), [7]);
        drop(pins);
        assert_eq!(model.held().buffers, before);
    });
}

#[test]
fn a_mebi_of_host_buffers() {
    Machine::new("gfx1100").options("terse").run(|_| {
        let runtime = runtime();
        let gpu = runtime.gpus().next().unwrap();
        let (mut buffers, cause) = all_of(|| gpu.allocate(MemoryKind::Host, 1));
        assert_eq!((buffers.len(), cause), (1 << 20, Error::TooManyAllocations));
        buffers.pop();
        assert_eq!(buffers[0].as_slice(), Some(&[0][..]));
        gpu.allocate(MemoryKind::Host, 1).unwrap();
    });
}

#[test]
fn seventy_two_changes_to_shared_memory() {
    Machine::new("gfx90a").run(|_| {
        let (runtime, memory) = (runtime(), vec![0u8; 1 << 20]);
        let range = SharedRange::new(runtime.gpus().next().unwrap().info(), &memory[..]).unwrap();
        let changes = [SvmChange::Granularity(4); 73];
        assert_eq!(range.change(&changes), Err(Error::InvalidArgument));
        assert_eq!(range.change(&changes[..72]), Ok(()));
    });
}

#[test]
fn four_gibibytes_of_scratch() {
    Machine::new("gfx90a").run(|model| {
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
            Ok::<(), Error>(())
        });
        assert!(cause == Error::ScratchTooLarge && most > 1 << 31 && most <= 1 << 32, "{most}");
    });
}

#[test]
fn sixteen_mebi_of_samples() {
    Machine::new("gfx942").options("pc-sampling").run(|_| {
        let (runtime, mut options) = (runtime(), SamplingOptions::every_microseconds(100));
        let gpu = runtime.gpus().next().unwrap();
        options.capacity = (1 << 24) + 2;
        assert_eq!(gpu.sampler(&options, |_| ()).err(), Some(Error::OutOfMemory));
        options.capacity = 1 << 24;
        let sampler = gpu.sampler(&options, |_| ()).unwrap();
        assert_eq!(sampler.start().and_then(|()| sampler.flush()), Ok(()));
    });
}
