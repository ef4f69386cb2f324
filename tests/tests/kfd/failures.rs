//! Each call that the back end makes fails in turn.

use super::{Kernel, empty, run, start};
use aqlite_os_linux::abi::QueueType;
use aqlite_os_linux::kfd::{MemoryKind, SharedRange, SvmAccess, SvmChange};
use aqlite_os_linux::{Error, Grid, Priority, QueueOptions, Result, Runtime};
use aqlite_tests::driver_model::{Held, Machine, Model};

/// What a process keeps once it has used its GPUs, for there is no giving it back: `/dev/kfd`,
/// the event page, and each GPU's render node, doorbells and page of built-in code.
fn kept(model: &Model, before: Held, gpus: u64) {
    let pages = 32768 + gpus * (8192 + 4096);
    let expected = Held { descriptors: 1 + gpus, buffers: 2 * gpus, device_bytes: pages, ..before };
    assert_eq!(Held { svm_bytes: 0, ..model.held() }, expected);
}

fn start_and_queues() -> Result<()> {
    let runtime = Runtime::new()?;
    let gpus: Vec<_> = runtime.gpus().collect();
    if runtime.gpu_diagnoses().next().is_some() {
        runtime.queue()?.run(Grid::SINGLE, |_| ()).unwrap();
    }
    for gpu in &gpus {
        run(&runtime, &gpu.queue()?, empty())?;
    }
    if gpus.len() == 2 { Ok(()) } else { Err(Error::Unsupported) }
}

#[test]
fn any_failure_of_start_up_unwinds_and_the_next_runtime_works() {
    Machine::new("gfx90a,gfx1100").sweep(|model| {
        let before = model.held();
        model.fail_swept_call(libc::ENOMEM);
        let outcome = start_and_queues();
        assert!(outcome.is_ok() || model.count("failed") == 1);
        model.fail(None, 0, 0);
        start_and_queues().unwrap();
        kept(model, before, 2);
    });
}

#[test]
fn any_failure_of_memory_and_transfers_unwinds() {
    Machine::new("gfx90a,gfx90a").sweep(|model| {
        let before = model.held();
        start_and_queues().unwrap();
        let mut memory = vec![7; 1 << 20];
        let (runtime, gpu) = start();
        model.fail_swept_call(libc::ENOMEM);
        let mut work = || {
            let peer = runtime.gpus().nth(1).unwrap();
            let (mut near, mut far) = (
                gpu.allocate(MemoryKind::Vram, 2 << 20)?,
                peer.allocate(MemoryKind::Vram, 2 << 20)?,
            );
            near.write(0, &memory)?;
            far.copy_from(0, &near)?;
            gpu.allocate(MemoryKind::Kernarg, 64)?;
            gpu.pin(&mut memory)?;
            memory.fill(0);
            far.read(0, &mut memory)?;
            assert!(memory.iter().all(|&byte| byte == 7));
            SharedRange::new(gpu.info(), &memory[..])?
                .change(&[SvmChange::Access(gpu.info().driver_id, SvmAccess::Migrating)])?;
            // Enough for the slab to be pinned further.
            (0..600).map(|_| runtime.signal(0)).collect::<Result<Vec<_>>>().map(drop)
        };
        assert!(work().is_ok() || model.count("failed") == 1);
        model.fail(None, 0, 0);
        drop((gpu, runtime));
        kept(model, before, 2);
    });
}

#[test]
fn any_failure_of_queues_scratch_and_shut_down_unwinds() {
    Machine::new("gfx1100").sweep(|model| {
        let before = model.held();
        let (runtime, gpu) = start();
        drop(gpu.queue().unwrap());
        model.fail_swept_call(libc::ENOMEM);
        let work = || {
            let mut options = QueueOptions::new();
            options.queue_type = QueueType::Cooperative;
            let (kernel, queue) = (Kernel::load(&gpu)?, gpu.queue_with(&options)?);
            queue.set_priority(Priority::Low)?;
            queue.set_cu_mask(&[3])?;
            run(&runtime, &queue, kernel.dispatch().private_memory(16))?;
            run(&runtime, &queue, kernel.dispatch().private_memory(160))
        };
        assert!(work().is_ok() || model.count("failed") == 1);
        drop((gpu, runtime));
        kept(model, before, 1);
    });
}

#[test]
fn waits_end_although_the_drivers_own_wait_or_wake_up_fails() {
    for (call, errno) in
        [("WAIT_EVENTS", libc::ENOMEM), ("WAIT_EVENTS", libc::EINTR), ("SET_EVENT", libc::ENOMEM)]
    {
        Machine::new("gfx1100").options("kernel-ns=5000000").run(|model| {
            let (runtime, gpu) = start();
            let (kernel, queue) = (Kernel::load(&gpu).unwrap(), gpu.queue().unwrap());
            model.fail(Some(call), 1, errno);
            (0..4).for_each(|_| run(&runtime, &queue, kernel.dispatch()).unwrap());
            assert_eq!(model.count("failed"), 1);
        });
    }
}
