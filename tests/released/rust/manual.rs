//! The Rust programs of the README and the manual.

/// From README.md.
mod readme {
    use aqlite_os_linux::{Result, Runtime};

    #[test]
    fn main() -> Result<()> {
        let runtime = Runtime::new()?;
        let queue = runtime.queue()?;
        let mut values = vec![3.0f32; 100_000];
        queue.for_each_chunk(&mut values, 1024, |_offset, chunk| {
            chunk.iter_mut().for_each(|value| *value *= *value);
        })?;
        Ok(())
    }
}

/// From docs/rings.md.
fn rings() {
    use aqlite_core::abi::Barrier;
    use aqlite_core::{MmioDoorbell, Producer, Result, Ring};
    use core::ptr::NonNull;

    /// # Safety
    /// The pointers are those of a live AQL queue of 256 packets.
    unsafe fn poke(
        base: *mut u8,
        write: *mut u64,
        read: *mut u64,
        bell: NonNull<u64>,
    ) -> Result<u64> {
        unsafe {
            let producer =
                Producer::new(Ring::attach(base, 256, write, read)?, MmioDoorbell::new(bell));
            producer.try_submit(&[Barrier::and([]).into()])
        }
    }
}

/// From docs/rust.md.
mod first_program {
    use aqlite_os_linux::{Result, Runtime};

    #[test]
    fn main() -> Result<()> {
        let runtime = Runtime::new()?;
        let queue = runtime.queue()?;
        let mut values = vec![3.0f32; 100_000];
        queue.for_each_chunk(&mut values, 1024, |_offset, chunk| {
            chunk.iter_mut().for_each(|value| *value *= *value);
        })?;
        assert_eq!(values[99_999], 9.0);
        Ok(())
    }
}

/// From docs/rust.md.
#[test]
fn scope() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::{Grid, Launch, Runtime};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::time::Duration;

    let runtime = Runtime::new()?;
    let (pixels, doubled) = (AtomicUsize::new(0), AtomicUsize::new(0));
    runtime.queue()?.scope(|scope| {
        scope.launch(Grid::new_2d([100, 30], [16, 16]), |group| {
            pixels.fetch_add(group.x().len() * group.y().len(), Relaxed);
        })?;
        scope.launch(Launch::new(Grid::SINGLE).ordered(), |_| {
            doubled.store(2 * pixels.load(Relaxed), Relaxed);
        })?;
        scope.wait(Duration::from_secs(10))
    })?;
    assert_eq!(doubled.into_inner(), 6000);
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From docs/rust.md.
#[test]
fn interceptor() -> Result<(), aqlite_core::Error> {
    use aqlite_os_linux::abi::{Barrier, Packet};
    use aqlite_os_linux::{Grid, Runtime};

    let runtime = Runtime::new()?;
    let queue = runtime.intercept(runtime.queue()?)?;
    // Serialises the queue, by putting a barrier before every packet.
    // SAFETY: each packet is passed on once, unchanged and in order.
    let serialiser = unsafe {
        queue.attach(|packets, writer| {
            let _ = writer.write(&[Packet::from(Barrier::and([]).ordered())]);
            let _ = writer.write(packets);
        })
    }?;
    queue.run(Grid::SINGLE, |_| ())?;
    queue.detach(serialiser)?;
    Ok::<(), aqlite_os_linux::Error>(())
}

/// From docs/rust.md.
#[test]
fn reordering() {
    use aqlite_os_linux::{Config, Grid, Runtime};
    use std::sync::Mutex;

    let order = |seed: u64| {
        let mut config = Config::new();
        (config.poll_mode, config.reorder_seed) = (true, Some(seed));
        let runtime = Runtime::with_config(&config).unwrap();
        let order = Mutex::new(Vec::new());
        let grid = Grid::new_1d(16, 1);
        runtime
            .queue()
            .unwrap()
            .run(grid, |group| order.lock().unwrap().push(group.id[0]))
            .unwrap();
        order.into_inner().unwrap()
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

/// From docs/sampling.md.
mod sampling {
    use aqlite_os_linux::{Result, Runtime, sampling::SamplingOptions};

    #[test]
    fn main() -> Result<()> {
        let runtime = Runtime::new()?;
        let sampler = runtime.sampler(&SamplingOptions::every_microseconds(1000), |samples| {
            for sample in samples {
                println!("{:#x} in workgroup {:?}", sample.pc, sample.workgroup);
            }
        })?;
        sampler.start()?;
        // Run kernels.
        sampler.stop()?;
        Ok(())
    }
}

/// From docs/streams.md.
mod streams {
    use aqlite_os_linux::{Grid, Result, Runtime};

    #[test]
    fn main() -> Result<()> {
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
        Ok(())
    }
}

/// From os-linux/README.md.
#[test]
fn crate_readme() -> aqlite_os_linux::Result<()> {
    let runtime = aqlite_os_linux::Runtime::new()?;
    let mut values = vec![3.0f32; 100_000];
    runtime.queue()?.for_each_chunk(&mut values, 1024, |_offset, chunk| {
        chunk.iter_mut().for_each(|value| *value *= *value);
    })?;
    Ok(())
}

/// Fragments, each in a function that supplies what its text assumes.
mod fragments {
    use aqlite_core::self_check::{Flaw, SelfCheck};
    use aqlite_core::{Error, Hub, InterceptQueue, Platform, Queue, Result, Signal};
    use aqlite_os_linux::{Runtime, kfd::MemoryKind};
    use std::time::Duration;

    struct OneCore;
    // SAFETY: these fragments are compiled, and never run.
    unsafe impl Platform for OneCore {
        fn now(&self) -> u64 {
            0
        }
        fn thread_id(&self) -> usize {
            1
        }
    }
    static HUB: Hub = Hub::new(&OneCore);
    static SIGNALS: [Signal; 1] = [Signal::new(&HUB, 0)];

    /// From docs/cli.md.
    fn dump(
        mut console: String,
        intercept: InterceptQueue<'static>,
        wrapped: Queue<'static>,
        other: Queue<'static>,
    ) -> std::fmt::Result {
        aqlite_core::dump::write_queues(
            &mut console,
            [intercept.proxy(), &wrapped, &other],
            &[&intercept],
            &SIGNALS,
        )?;
        Ok(())
    }

    /// From docs/kfd.md.
    fn gpu_memory(runtime: Runtime, input: Vec<u8>) -> Result<()> {
        let gpu = runtime.gpus().next().ok_or(Error::Unsupported)?;
        let mut buffer = gpu.allocate(MemoryKind::Vram, 1 << 20)?;
        buffer.write(0, &input)?;
        Ok(())
    }

    /// From docs/porting.md.
    fn self_check(patience: Duration) -> Result<(), Flaw> {
        static CHECK: SelfCheck = SelfCheck::new(&HUB);
        CHECK.follow(patience); // on one core
        CHECK.lead(1_000_000, patience)?; // on another
        Ok(())
    }
}
