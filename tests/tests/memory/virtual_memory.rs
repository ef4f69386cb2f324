use crate::{gpu_pool, start};
use aqlite_os_linux::system::{Agent, IpcHandle, Permission, PoolKind, System, Transfer};
use aqlite_os_linux::{Config, Error, Result};
use aqlite_tests::driver_model::Machine;

const PAGE: usize = 4096;

fn allow(system: &System, address: usize, size: usize, agent: &Agent) -> Result<()> {
    unsafe { system.set_access(address, size, agent, Permission::ReadWrite) }
}

#[test]
fn with_no_gpu_parts_of_memory_are_mapped_and_pass_through_a_descriptor() {
    let system = start();
    let pool = system.host_pool(PoolKind::Fine).unwrap();
    let memory = system.create_memory(pool, 3 * PAGE, 5).unwrap();
    let address = system.reserve(4 * PAGE, 1 << 20, 0).unwrap();
    assert!(address.is_multiple_of(1 << 20));
    let file = system.export_memory(memory).unwrap();
    let imported = system.import_memory(file).unwrap();
    assert_eq!(unsafe { libc::close(file) }, 0);
    system.map(address, 3 * PAGE, memory, 0).unwrap();
    system.map(address + 3 * PAGE, PAGE, imported, PAGE).unwrap();
    assert_eq!(system.allocation(address, 1).unwrap().agents, 0);
    allow(&system, address, 4 * PAGE, pool.owner).unwrap();
    unsafe {
        *((address + PAGE) as *mut u8) = 3;
        assert_eq!(((address + 3 * PAGE) as *const u8).read_volatile(), 3);
        assert_eq!(system.free(address), Err(Error::InvalidAllocation));
        assert_eq!(system.unreserve(address, 4 * PAGE), Err(Error::BufferMapped));
        system.unmap(address, 4 * PAGE).and(system.unreserve(address, 4 * PAGE)).unwrap();
    }
    assert_eq!(system.memory_properties(memory).unwrap().1, 5);
    assert_eq!(system.reserve(PAGE, 0, address), Ok(address));
}

#[test]
fn ranges_that_are_not_whole_free_or_reserved_are_refused() {
    let system = start();
    let pool = system.host_pool(PoolKind::Fine).unwrap();
    let memory = system.create_memory(pool, 2 * PAGE, 0).unwrap();
    let address = system.reserve(4 * PAGE, 0, 0).unwrap();
    system.map(address + PAGE, 2 * PAGE, memory, 0).unwrap();
    for (page, size, offset) in [
        (0, 2 * PAGE, 0),
        (2, PAGE, 0),
        (3, 2 * PAGE, 0),
        (0, 100, 0),
        (0, 0, 0),
        (0, PAGE, 2 * PAGE),
    ] {
        let mapped = system.map(address + page * PAGE, size, memory, offset);
        assert_eq!(mapped, Err(Error::InvalidArgument), "{page} {size} {offset}");
    }
    assert_eq!(allow(&system, address + PAGE, PAGE, pool.owner), Err(Error::InvalidArgument));
    assert_eq!(unsafe { system.unmap(address + PAGE, 3 * PAGE) }, Err(Error::InvalidAllocation));
    assert_eq!(system.create_memory(pool, 1, 0), Err(Error::InvalidArgument));
    assert_eq!(system.reserve(PAGE, 3, 0), Err(Error::InvalidArgument));
    assert_eq!(system.reserve(usize::MAX - (PAGE - 1), 0, 0), Err(Error::OutOfMemory));
    assert_eq!(system.permission(address + PAGE, pool.owner), Ok(Permission::None));
}

#[test]
fn a_gpu_keeps_to_its_permission_and_a_copy_crosses_mappings() {
    Machine::new("gfx1100,gfx1100").options("small-bar").run(|model| {
        let system = start();
        let (pool, peer) = (gpu_pool(&system, 0), gpu_pool(&system, 1).owner);
        let address = system.reserve(2 * PAGE, 0, 0).unwrap();
        for page in [address, address + PAGE] {
            system.map(page, PAGE, system.create_memory(pool, PAGE, 0).unwrap(), 0).unwrap();
        }
        for stranger in [peer, system.agent(0).unwrap()] {
            assert_eq!(allow(&system, address, PAGE, stranger), Err(Error::Unsupported));
        }
        allow(&system, address, 2 * PAGE, pool.owner).unwrap();
        let data = [8u8; 5000];
        let copy = |to: usize| unsafe {
            system.transfer(&Transfer::copy(to, data.as_ptr() as usize, 5000))
        };
        assert_eq!(
            (copy(address + 1), copy(address + PAGE)),
            (Ok(()), Err(Error::InvalidArgument))
        );
        unsafe { system.set_access(address, PAGE, pool.owner, Permission::Read) }.unwrap();
        assert_eq!(model.read(0, address as u64 + 1, 5000).unwrap(), data);
        assert_eq!([0, PAGE].map(|at| model.write(0, (address + at) as u64, &[1])), [false, true]);
        drop(system);
        assert_eq!((model.count("objects"), model.read(0, address as u64, 1)), (0, None));
    });
    Machine::new("gfx1100").options("version=1.14").run(|_| {
        let system = start();
        assert_eq!(system.create_memory(gpu_pool(&system, 0), PAGE, 0), Err(Error::Unsupported));
    });
}

#[test]
fn nothing_is_left_whichever_driver_call_fails() {
    Machine::new("gfx90a,gfx90a").options("xgmi").sweep(|model| {
        let system = start();
        let pool = gpu_pool(&system, 0);
        model.fail_swept_call(libc::ENOMEM);
        let _ = system.reserve(PAGE, 0, 0).and_then(|address| {
            system.map(address, PAGE, system.create_memory(pool, PAGE, 0)?, 0)?;
            system.agents().try_for_each(|agent| allow(&system, address, PAGE, agent))
        });
        model.fail(None, 0, 0);
        drop(system);
        assert_eq!((model.count("objects"), model.held().buffers), (0, 0));
    });
}

#[test]
fn a_polled_runtime_answers_for_as_long_as_it_has_the_allocation() {
    Machine::new("gfx1100").run(|model| {
        let mut config = Config::new();
        config.poll_mode = true;
        let (owner, guest) = (System::new(&config).unwrap(), start());
        let address = owner.allocate(gpu_pool(&owner, 0), 100, false).unwrap();
        let handle = unsafe { owner.share_with_processes(address) }.unwrap();
        assert!(model.write(0, address as u64, &[4]));
        let attach = |handle| {
            std::thread::scope(|scope| {
                let (guest, handle) = (&guest, handle);
                let asking = scope.spawn(move || guest.attach(&handle, &|_, _| false));
                aqlite_tests::observe::eventually(|| {
                    (owner.runtime().poll(), asking.is_finished()).1
                });
                asking.join().unwrap()
            })
        };
        assert_eq!(model.read(0, attach(handle).unwrap() as u64, 1).unwrap(), [4]);
        let mut guessed = handle.to_words();
        guessed[2] ^= 2;
        assert_eq!(attach(IpcHandle::from_words(guessed)), Err(Error::StaleHandle));
        drop(owner);
        assert_eq!(guest.attach(&handle, &|_, _| false), Err(Error::StaleHandle));
    });
}
