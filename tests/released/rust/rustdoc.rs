//! The examples of the API documentation.

/// From core/src/code_object/mod.rs.
#[test]
fn core_code_object() {
    use aqlite_core::code_object::{CodeObject, Target};
    use aqlite_core::{Error, Result};

    /// Loads `file` into `memory`, which the GPU sees at `base`, and returns a kernel object.
    fn load(file: &[u8], memory: &mut [u8], base: u64) -> Result<u64> {
        let object = CodeObject::parse(file)?;
        object.target().runs_on(Target::parse(b"gfx90a:sramecc+:xnack-")?)?;
        object.load(memory, base, &mut |_external| None)?;
        let kernel = object.symbols().find(|symbol| symbol.name == b"vector_add.kd");
        Ok(base + kernel.ok_or(Error::UnknownSymbol)?.offset)
    }

    assert_eq!(load(b"#!/bin/sh", &mut [], 0), Err(Error::NotACodeObject));
}

/// From core/src/lib.rs.
#[test]
fn core_lib() -> Result<(), aqlite_core::Error> {
    use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
    use aqlite_core::*;

    struct OneCore;
    // SAFETY: there is one thread.
    unsafe impl Platform for OneCore {
        fn now(&self) -> u64 {
            0
        }
        fn thread_id(&self) -> usize {
            1
        }
    }

    struct ItemCounter(usize);
    impl Agent for ItemCounter {
        fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
            self.0 += dispatch.workgroups().map(|group| group.x().len()).sum::<usize>();
            Ok(Launch::Finished)
        }
    }

    static HUB: Hub = Hub::new(&OneCore);
    static SIGNALS: [Signal; 3] = [const { Signal::new(&HUB, 0) }; 3];
    static STORAGE: RingStorage<8> = RingStorage::new();

    let [doorbell, status, done] = &SIGNALS;
    let (queue, consumer) = Queue::new(&STORAGE, QueueSetup::new(doorbell, status))?;
    done.store(1, Order::Relaxed);
    let packet = KernelDispatch::new(KernelObject(1), Grid::new_1d(100, 64));
    // SAFETY: this agent follows no address in the packet.
    unsafe { queue.try_submit(&[packet.completion(done.handle()).into()]) }?;

    let mut processor = Processor::new(consumer, Rules::new(0));
    let mut agent = ItemCounter(0);
    while processor.serve(&queue, &SIGNALS, &mut agent).advanced() {}
    assert_eq!((agent.0, done.load(Order::Acquire)), (100, 0));
    Ok::<(), Error>(())
}

/// From core/src/sampling.rs.
#[test]
fn core_sampling() {
    use aqlite_core::abi::Sample;
    use aqlite_core::sampling::{SampleReader, SampleStorage};

    static SAMPLES: SampleStorage<2> = SampleStorage::new();
    for pc in [0x10, 0x20, 0x30] {
        // In a timer interrupt, on any core:
        SAMPLES.buffer().record(&Sample { pc, ..Sample::default() });
    }
    let mut reader = SampleReader::new(SAMPLES.buffer());
    assert_eq!(reader.collect(), Ok(2));
    assert_eq!(reader.pop().map(|sample| sample.pc), Some(0x10));
    assert_eq!(reader.take_lost(), 1);
}

/// From core/src/stream/mod.rs.
#[test]
fn core_stream() -> Result<(), aqlite_core::Error> {
    use aqlite_core::abi::{Grid, KernelDispatch, KernelObject};
    use aqlite_core::stream::{Capacity, Command, Options, Status, Step, Stream};
    use aqlite_core::*;
    use core::mem::MaybeUninit;

    struct OneCore;
    unsafe impl Platform for OneCore {
        fn now(&self) -> u64 {
            0
        }
        fn thread_id(&self) -> usize {
            1
        }
    }
    struct Adder(u32);
    impl Agent for Adder {
        fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
            // SAFETY: every dispatch below has a `u32` for its arguments.
            self.0 += unsafe { *(dispatch.packet().kernarg_address as *const u32) };
            Ok(Launch::Finished)
        }
    }

    const CAPACITY: Capacity = Capacity::new(16, 8, 4);
    static HUB: Hub = Hub::new(&OneCore);
    static SIGNALS: [Signal; 11] = [const { Signal::new(&HUB, 0) }; 11];
    static RING: RingStorage<32> = RingStorage::new();
    let mut tables = [MaybeUninit::uninit(); CAPACITY.bytes()];
    let mut kernargs = [MaybeUninit::uninit(); 1024];

    let [doorbell, status, for_stream @ ..] = &SIGNALS;
    let (queue, consumer) = Queue::new(&RING, QueueSetup::new(doorbell, status))?;
    let stream = Stream::new(&mut tables, CAPACITY, &mut for_stream.iter())?;
    stream.attach(&queue, &(), &mut kernargs, Options::new(Rules::new(0)))?;

    let add = [Step::Dispatch(KernelDispatch::new(KernelObject(1), Grid::SINGLE))];
    // SAFETY: the arguments are what the agent expects.
    let event = unsafe {
        stream.try_enqueue(&Command::new(&add).arguments(&40u32))?;
        stream.try_enqueue(&Command::new(&add).arguments(&2u32).observed(true))?
    };
    let (mut processor, mut agent) = (Processor::new(consumer, Rules::new(0)), Adder(0));
    while processor.serve(&queue, &SIGNALS, &mut agent).advanced() {}
    assert_eq!((agent.0, event.status()?), (42, Status::Complete));
    Ok::<(), Error>(())
}

/// From os-linux/src/executable/mod.rs.
fn linux_executable() {
    use aqlite_os_linux::executable::{Executable, HiddenArguments};
    use aqlite_os_linux::system::{Agent, System};
    use aqlite_os_linux::{Grid, Result};

    /// `kernarg` is memory from a kernarg pool that starts with the kernel's explicit arguments.
    fn prepare(system: &System, gpu: &Agent, file: &[u8], kernarg: &mut [u8]) -> Result<()> {
        let mut executable = Executable::new(system);
        executable.load(gpu, file)?;
        let kernel = executable.kernel(gpu, "vector_add.kd")?;
        let packet =
            kernel.dispatch(Grid::new_1d(1024, 64), kernarg, &HiddenArguments::default())?;
        // Submit `packet`, and keep `executable` until it has completed.
        Ok(())
    }
}

/// From os-linux/src/handler.rs.
#[test]
fn linux_handler() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::{Condition, Order, Runtime};

    let runtime = Runtime::new()?;
    let (trigger, seen) = (runtime.signal(0)?, runtime.signal(1)?);
    let report = seen.clone();
    runtime.add_handler(&trigger, Condition::AtLeast, 3, move |_value| {
        report.store(0, Order::Release);
        false
    })?;
    trigger.store(5, Order::Release);
    seen.wait_for_completion()?;
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/kfd/mod.rs.
#[test]
fn linux_kfd() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::abi::Barrier;
    use aqlite_os_linux::kfd::MemoryKind;

    let runtime = aqlite_os_linux::Runtime::new()?;
    for why_not in runtime.gpu_diagnoses() {
        eprintln!("{why_not}");
    }
    for gpu in runtime.gpus() {
        let mut buffer = gpu.allocate(MemoryKind::Vram, 4096)?;
        buffer.write(0, b"hello")?;

        let (queue, done) = (gpu.queue()?, runtime.signal(1)?);
        // SAFETY: a barrier follows no address but its signal's, which outlives it.
        unsafe { queue.submit(&[Barrier::and([]).completion(done.handle()).into()]) }?;
        done.wait_for_completion()?;
    }
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/lib.rs.
#[test]
fn linux_lib() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::Runtime;

    let runtime = Runtime::new()?;
    let queue = runtime.queue()?;
    let mut squares = [0usize; 10_000];
    queue.for_each_chunk(&mut squares, 256, |offset, chunk| {
        for (i, square) in (offset..).zip(chunk) {
            *square = i * i;
        }
    })?;
    assert_eq!(squares[9_999], 99_980_001);
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/queue/intercept.rs.
#[test]
fn linux_queue_intercept() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::{Grid, Runtime};
    use std::sync::atomic::{AtomicU64, Ordering};

    static SEEN: AtomicU64 = AtomicU64::new(0);
    let runtime = Runtime::new()?;
    let queue = runtime.intercept(runtime.queue()?)?;
    queue.observe(|_packet, _index| _ = SEEN.fetch_add(1, Ordering::Relaxed))?;
    queue.run(Grid::SINGLE, |_| ())?;
    assert_eq!(SEEN.load(Ordering::Relaxed), 1);
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/queue/soft.rs.
#[test]
fn linux_queue_soft() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::abi::{AgentDispatch, PacketKind};
    use aqlite_os_linux::{QueueOptions, Runtime, Wait};

    let runtime = Runtime::new()?;
    let (queue, mut consumer) = runtime.soft_queue(&QueueOptions::new(), &runtime.signal(-1)?)?;
    // SAFETY: the consumer below follows no address.
    unsafe { queue.submit(&[AgentDispatch::new(7, [1, 2, 3, 4]).into()]) }?;
    let packet = consumer.pop(Wait::FOREVER)?;
    assert!(matches!(packet.kind(), PacketKind::AgentDispatch(call) if call.function == 7));
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/sampling/mod.rs.
#[test]
fn linux_sampling() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::sampling::SamplingOptions;
    use aqlite_os_linux::{Grid, Runtime};

    let runtime = Runtime::new()?;
    let sampler = runtime.sampler(&SamplingOptions::every_microseconds(1000), |samples| {
        for sample in samples {
            println!("{:#x} in workgroup {:?}", sample.pc, sample.workgroup);
        }
    })?;
    sampler.start()?;
    runtime.queue()?.run(Grid::new_1d(64, 1), |_| { /* work */ })?;
    sampler.stop()?;
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/scope/lending.rs.
#[test]
fn linux_scope_lending() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::Runtime;
    use std::time::Duration;

    let runtime = Runtime::new()?;
    let mut values = [1u32; 1000];
    runtime.queue()?.scope(|scope| {
        let mut lent = scope.lend(&mut values);
        scope.for_each_chunk(&mut lent, 100, |_, chunk| chunk.iter_mut().for_each(|x| *x += 2))?;
        scope.for_each_chunk(&mut lent, 250, |_, chunk| chunk.iter_mut().for_each(|x| *x *= 5))?;
        scope.wait(Duration::from_secs(10))
    })?;
    assert_eq!(values, [15; 1000]);
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/scope/task.rs.
#[test]
fn linux_scope_task() -> Result<(), aqlite_core::Error> {
    let runtime = aqlite_os_linux::Runtime::new()?;
    let buffer = runtime.buffer::<usize>(1000)?;
    let task = runtime.queue()?.spawn(buffer, 100, |offset, chunk| chunk.fill(offset))?;
    assert_eq!(task.join()?[999], 900);
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/stream/mod.rs.
#[test]
fn linux_stream() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::{Grid, Runtime};

    let runtime = Runtime::new()?;
    let (upload, compute) = (runtime.stream()?, runtime.stream()?);
    let (input, output) = (upload.buffer::<u32>(1024)?, upload.buffer::<u32>(1024)?);

    let written = upload.write(&input, &[3; 1024])?;
    compute.after(&[written.into()]).launch(
        Grid::new_1d(1024, 256),
        (input.read(), output.chunks(256)),
        |group, (input, output)| {
            for (square, value) in output.iter_mut().zip(&input[group.items()]) {
                *square = value * value;
            }
        },
    )?;
    assert_eq!(output.map()?[1023], 9);
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From os-linux/src/system/mod.rs.
#[test]
fn linux_system() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::system::{PoolKind, System, SystemConfig};

    let system = System::new(&SystemConfig::new())?;
    let pool = system.host_pool(PoolKind::Fine).unwrap();
    let address = system.allocate(pool, 100, false)?;
    assert_eq!(system.allocation(address + 99, 1).unwrap().block.address, address);
    Ok::<(), aqlite_os_linux::Error>(())
}
