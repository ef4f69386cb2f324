use crate::*;
use aqlite_os_linux::Error;
use aqlite_os_linux::sampling::{Method, Sample, Sampler, SamplingOptions, Unit};
use aqlite_tests::driver_model::Machine;
use std::sync::{Arc, Mutex};

const HOST_TRAP: SamplingOptions = SamplingOptions::every_microseconds(100);
const STOCHASTIC: SamplingOptions = SamplingOptions::new(Method::Stochastic, Unit::Cycles, 1 << 17);

type Collected = Arc<Mutex<(Vec<Sample>, u64)>>;

/// A session that delivers only when its buffer is half full, or it is told to.
fn collecting(
    gpu: &Gpu,
    mut options: SamplingOptions,
    capacity: u32,
) -> Result<(Sampler, Collected)> {
    (options.latency, options.capacity) = (Duration::MAX, capacity);
    let all = Collected::default();
    let sink = all.clone();
    let sampler = gpu.sampler(&options, move |samples| {
        let mut sink = sink.lock().unwrap();
        sink.1 += samples.lost();
        sink.0.extend(samples);
    });
    Ok((sampler?, all))
}

#[test]
fn a_gpu_lists_only_what_chip_and_driver_can_do() {
    for (chip, options, expected) in [
        ("gfx942", "pc-sampling", &[Method::HostTrap, Method::Stochastic][..]),
        ("gfx90a", "pc-sampling", &[Method::HostTrap]),
        ("gfx1201", "pc-sampling", &[Method::HostTrap]),
        ("gfx1100", "pc-sampling", &[]),
        ("gfx1201", "pc-sampling,no-atomics", &[]),
        ("gfx942", "", &[]),
    ] {
        Machine::new(chip).options(options).run(|_| {
            let (_runtime, gpu) = start();
            let methods: Vec<Method> =
                gpu.sampling_configurations().map(|offer| offer.method).collect();
            assert_eq!(methods, expected);
            for options in [HOST_TRAP, STOCHASTIC] {
                let refusal =
                    (!expected.contains(&options.method)).then_some(Error::InvalidArgument);
                assert_eq!(collecting(&gpu, options, 2).err(), refusal);
            }
            let odd = SamplingOptions::new(Method::Stochastic, Unit::Cycles, 1000);
            assert_eq!(collecting(&gpu, odd, 2).err(), Some(Error::InvalidArgument));
        });
    }
}

#[test]
fn both_methods_sample_a_running_kernel() {
    for options in [HOST_TRAP, STOCHASTIC] {
        Machine::new("gfx942").options("pc-sampling,kernel-ns=20000000").run(|_| {
            let (runtime, gpu) = start();
            let (queue, kernel) = (gpu.queue().unwrap(), Kernel::load(&gpu).unwrap());
            let (sampler, collected) = collecting(&gpu, options, 1 << 14).unwrap();
            run(&runtime, &queue, empty()).unwrap();
            let started = Runtime::now();
            sampler.start().unwrap();
            run(&runtime, &queue, kernel.dispatch()).unwrap();
            drop(sampler);

            let (samples, lost) = &*collected.lock().unwrap();
            assert!(!samples.is_empty() && *lost == 0);
            // The queue knows its doorbell by address, which gives the index within one page.
            let doorbell = (queue.info().unwrap().doorbell_id % 4096 / 8) as u32;
            for (sample, number) in samples.iter().zip(0..) {
                assert_eq!(
                    (sample.workgroup[0], sample.correlation & !(512 << 32)),
                    (number, Sample::correlation_of(doorbell, 1, 1024))
                );
                assert!(sample.pc - kernel.code.address() < 4096);
                assert!((started..Runtime::now() + 1_000_000).contains(&sample.timestamp));
            }
        });
    }
}

#[test]
fn the_watermark_wakes_the_reader_and_every_sample_is_accounted_for() {
    Machine::new("gfx90a").options("pc-sampling").run(|model| {
        let (_runtime, gpu) = start();
        let (sampler, collected) = collecting(&gpu, HOST_TRAP, 16).unwrap();
        assert_eq!(collecting(&gpu, HOST_TRAP, 16).err(), Some(Error::AlreadyClaimed));
        assert!(!model.sample(0, 1));
        sampler.start().unwrap();
        for round in 1..=3 {
            assert!(model.sample(0, 8));
            eventually(|| collected.lock().unwrap().0.len() == 8 * round);
        }
        // The callback cannot keep up while this lock is held.
        let held = collected.lock().unwrap();
        model.sample(0, 1000);
        drop(held);
        sampler.stop().unwrap();
        assert!(!model.sample(0, 1));
        let (counts, (samples, lost)) = (sampler.counts(), &*collected.lock().unwrap());
        assert_eq!(
            (counts.attempted, samples.len() as u64 + lost, counts.lost),
            (1024, 1024, *lost)
        );
        assert!(*lost >= 1000 - 32);
    });
}

#[test]
fn a_session_from_a_driver_id_stays_the_callers() {
    /// Makes the request on the runtime's own descriptor, and returns the trace id.
    fn ask(gpu: &Gpu, operation: u32, trace_id: u32) -> Option<u32> {
        let mut setting = [100, 0, 0, 0, 1u64];
        let address = setting.as_mut_ptr() as u64;
        let mut request = [
            address as u32,
            (address >> 32) as u32,
            1,
            operation,
            gpu.info().driver_id,
            trace_id,
            0,
            0,
        ];
        // SAFETY: this runs on the model, and the request has the driver's layout.
        unsafe {
            let kfd = libc::open(c"/dev/kfd".as_ptr(), libc::O_RDWR);
            (libc::ioctl(kfd, 0xC020_4B85, request.as_mut_ptr()) == 0).then_some(request[5])
        }
    }
    Machine::new("gfx90a").options("pc-sampling").run(|model| {
        let (_runtime, gpu) = start();
        let mut options = HOST_TRAP;
        options.driver_id = ask(&gpu, 1, 0);
        assert_eq!(collecting(&gpu, HOST_TRAP, 16).err(), Some(Error::AlreadyClaimed));
        let (sampler, collected) = collecting(&gpu, options, 16).unwrap();
        sampler.start().unwrap();
        assert!(model.sample(0, 3));
        drop(sampler);
        assert_eq!(collected.lock().unwrap().0.len(), 3);
        assert!(ask(&gpu, 2, options.driver_id.unwrap()).is_some());
    });
}

#[test]
fn a_failed_create_leaves_no_session() {
    let machine = Machine::new("gfx90a").options("pc-sampling");
    for nth in 1..=6 {
        machine.run(|model| {
            let (_runtime, gpu) = start();
            drop(collecting(&gpu, HOST_TRAP, 16).unwrap());
            let buffers = model.count("buffers");
            model.fail(None, nth, libc::ENOMEM);
            let failed =
                collecting(&gpu, HOST_TRAP, 16).inspect(|_| model.fail(None, 0, 0)).is_err();
            assert_eq!((failed, model.count("buffers")), (model.count("failed") == 1, buffers));
            collecting(&gpu, HOST_TRAP, 16).unwrap();
        });
    }
}
