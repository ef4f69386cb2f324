//! What safe code can try with a `System` that has GPUs.

use super::{PATIENCE, eventually};
use aqlite_os_linux::system::{Agent, PoolInfo, PoolKind, System, SystemConfig, Transfer};
use aqlite_os_linux::{Condition, Error, QueueOptions};
use aqlite_tests::driver_model::Machine;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, mpsc};

fn start() -> System {
    System::new(&SystemConfig::new()).unwrap()
}

fn gpu(system: &System) -> &Agent {
    system.agents().find(|agent| agent.is_device()).unwrap()
}

#[test]
fn agents_and_pools_of_another_system_and_forged_pools_are_refused() {
    Machine::new("gfx1100").options("small-bar").run(|_| {
        let (system, other, options) = (start(), start(), QueueOptions::new());
        let foreign = gpu(&other);
        assert_eq!(
            system.allocate(foreign.pool(0).unwrap(), 8, false),
            Err(Error::InvalidArgument)
        );
        assert_eq!(system.create_queue(foreign, &options).err(), Some(Error::InvalidArgument));

        let (mut forged, info) =
            (gpu(&system).pool(0).unwrap(), PoolInfo::new(PoolKind::Fine, usize::MAX, true));
        forged.info = &info;
        let doorbell = system.runtime().signal(0).unwrap();
        let refusal = Error::InvalidAllocation;
        assert_eq!(system.create_soft_queue(forged, &options, &doorbell), Err(refusal));
        assert_eq!(system.allocate(forged, usize::MAX, false), Err(refusal));
    });
}

#[test]
fn a_listener_may_drop_its_system() {
    static SYSTEM: Mutex<Option<System>> = Mutex::new(None);
    Machine::new("gfx1100").run(|model| {
        let (system, (sender, names)) = (start(), mpsc::channel());
        drop(system.create_queue(gpu(&system), &QueueOptions::new()).unwrap());
        let sender = &*Box::leak(Box::new(sender));
        let listener = move |agent: &Agent, _: aqlite_os_linux::system::Event<'_>| {
            drop(SYSTEM.lock().unwrap().take());
            sender.send(agent.info().name.to_string()).unwrap();
            true
        };
        system.listen(listener).unwrap();
        *SYSTEM.lock().unwrap() = Some(system);
        model.memory_fault(0, 0);
        assert_eq!(names.recv_timeout(PATIENCE).unwrap(), "gfx1100");
        eventually(|| model.held().events == 0);
    });
}

#[test]
fn a_system_ends_after_a_panic_in_a_signal_group() {
    Machine::new("").run(|_| {
        let system = start();
        let signal = system.runtime().signal(0).unwrap();
        let group = system.create_group(&[signal.handle()]).unwrap();
        let visit = || system.with_group(group, |_| panic!("on purpose"));
        assert!(catch_unwind(AssertUnwindSafe(visit)).is_err());
        drop(system);
    });
}

#[test]
fn a_handler_may_fill_and_copy_vram_and_wait() {
    for (options, is_timed) in [("", true), ("no-atomics", false)] {
        Machine::new("gfx1100").options(options).run(|model| {
            let (system, (sender, outcomes)) = (&*Box::leak(Box::new(start())), mpsc::channel());
            system.time_transfers(is_timed);
            let pool = gpu(system).pool(0).unwrap();
            let [from, to] = [(); 2].map(|()| system.allocate(pool, 4, false).unwrap());
            let handler = move |_| {
                let both = [
                    Transfer::fill(from as u64, 4, &[7, 0, 0, 0]).unwrap(),
                    Transfer::copy(to, from, 4),
                ];
                // SAFETY: the buffers are never freed, and nothing else uses them.
                sender.send(both.map(|it| unsafe { system.transfer(&it) })).unwrap();
                false
            };
            let signal = system.runtime().signal(0).unwrap();
            system.runtime().add_handler(&signal, Condition::Equal, 0, handler).unwrap();
            assert_eq!(outcomes.recv_timeout(PATIENCE), Ok([Ok(()); 2]));
            assert_eq!(model.read(0, to as u64, 4).unwrap(), 7u32.to_le_bytes());
        });
    }
}
