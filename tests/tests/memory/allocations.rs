use crate::{alone, gpu_pool, start};
use aqlite_os_linux::kfd::MemoryKind;
use aqlite_os_linux::system::{
    Agent, AllocationFlags, DeviceType, GRANULE, Name, PoolKind, System, SystemConfig,
};
use aqlite_os_linux::{Error, StaticArena};
use aqlite_tests::driver_model::Machine;
use aqlite_tests::observe::{resident_kib, status};

fn bytes<'a>(address: usize, len: usize) -> &'a mut [u8] {
    unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) }
}

fn mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

fn churn(system: &System) {
    let (mut random, mut held) = (fastrand::Rng::with_seed(2), Vec::<(usize, usize)>::new());
    for step in 0..3000 {
        if held.len() > 40 || (random.bool() && !held.is_empty()) {
            let (address, size) = held.swap_remove(random.usize(..held.len()));
            let written = bytes(address, size);
            assert!(written.iter().step_by(GRANULE).all(|&byte| byte == written[size - 1]));
            assert_eq!(unsafe { system.free(address + 1) }, Err(Error::InvalidAllocation));
            assert_eq!(unsafe { system.free(address) }, Ok(()));
            assert!(system.allocation(address, 1).is_none());
            continue;
        }
        let kind = random.choice([PoolKind::Fine, PoolKind::Kernarg, PoolKind::Coarse]).unwrap();
        let size = random.usize(1..300_000) >> random.u32(..12) | 1;
        let address = system.allocate(system.host_pool(kind).unwrap(), size, false).unwrap();
        assert!(address.is_multiple_of(GRANULE) && *bytes(address, size) == *vec![0; size]);
        bytes(address, size).fill(step as u8 | 1);
        let found = system.allocation(address + size - 1, 1).unwrap();
        assert_eq!((found.block.address, found.block.size), (address, size));
        assert_eq!(system.pool_of(&found).unwrap().info.kind, kind);
        held.push((address, size));
    }
}

#[test]
fn host_allocations_are_zeroed_and_distinct_wherever_they_come_from() {
    Machine::new("gfx1100").options("terse").run(|_| churn(&start()));
    churn(&start());

    static STORAGE: StaticArena<{ 32 << 20 }> = StaticArena::new();
    let mut config = SystemConfig::new();
    (config.memory, config.signals, config.handlers) = (&STORAGE, 100, 100);
    (config.queues, config.kernels, config.scopes, config.streams) = (4, 4, 1, 0);
    (config.workers, config.copies) = (1, 4);
    (config.spare_workers, config.signal_groups) = (0, 4);
    (0..3).for_each(|_| churn(&System::new(&config).unwrap()));
}

#[test]
fn small_host_allocations_share_mappings_and_all_come_back() {
    alone(|| {
        let before = (mappings(), status("VmSize:"), resident_kib());
        let system = start();
        let pool = system.host_pool(PoolKind::Fine).unwrap();
        let mut all: Vec<_> =
            (0..10_000).map(|_| system.allocate(pool, 64, false).unwrap()).collect();
        all.iter().for_each(|&address| bytes(address, 64).fill(1));
        fastrand::Rng::with_seed(3).shuffle(&mut all);
        all.drain(5000..).for_each(|address| unsafe { system.free(address) }.unwrap());
        assert!(mappings() < before.0 + 50);
        all.drain(1..).for_each(|address| unsafe { system.free(address) }.unwrap());
        assert!(resident_kib() < before.2 + 8 * 1024);
        drop(system);
        assert!(status("VmSize:") < before.1 + 1024);
    });
}

#[test]
fn small_vram_allocations_share_buffers() {
    Machine::new("gfx1100").options("terse").run(|model| {
        let system = start();
        let (pool, before) = (gpu_pool(&system, 0), model.held().buffers);
        let mut all: Vec<_> =
            (0..5120).map(|_| system.allocate(pool, 256, false).unwrap()).collect();
        assert_eq!(model.held().buffers, before + 10);
        all.sort();
        assert!(all.windows(2).all(|pair| pair[0] + 256 <= pair[1]));
        assert!(all.iter().all(|&address| model.write(0, address as u64 + 255, &[1])));
        all.into_iter().for_each(|address| unsafe { system.free(address) }.unwrap());
        let ioctls = model.count("ioctls");
        for _ in 0..10 {
            unsafe { system.free(system.allocate(pool, 256, false).unwrap()) }.unwrap();
        }
        assert_eq!((model.count("ioctls"), model.held().buffers), (ioctls, before + 1));
    });
}

#[test]
fn the_last_of_the_vram_is_neither_held_by_an_empty_block_nor_lost_to_a_full_one() {
    Machine::new("gfx1100").options("terse").tolerant().run(|model| {
        let system = start();
        let pool = gpu_pool(&system, 0);
        let available = pool.owner.available_memory().unwrap() as usize;
        unsafe { system.free(system.allocate(pool, 1, false).unwrap()) }.unwrap();
        unsafe { system.free(system.allocate(pool, available, false).unwrap()) }.unwrap();
        model.fail(Some("ALLOC_MEMORY_OF_GPU"), 1, libc::ENOMEM);
        assert!(model.write(0, system.allocate(pool, 1, false).unwrap() as u64, &[1]));
    });
}

#[test]
fn the_system_sees_a_gpu_buffer_and_leaves_it_to_its_handle() {
    Machine::new("gfx90a,gfx1100").run(|model| {
        let system = start();
        let gpu = system.runtime().gpus().nth(1).unwrap();
        let buffer = gpu.allocate(MemoryKind::Vram, 100).unwrap();
        let found = system.allocation(buffer.address() as usize + 99, 1).unwrap();
        assert_eq!((found.owner, found.pool), (gpu_pool(&system, 1).owner.index(), 0));
        assert_eq!(unsafe { system.free(found.block.address) }, Err(Error::InvalidAllocation));
        drop(system);
        assert!(model.write(1, buffer.address(), &[1]));
    });
}

#[test]
fn host_allocations_may_pass_half_of_the_memory() {
    Machine::new("gfx1100").run(|model| {
        let system = start();
        let pool = system.host_pool(PoolKind::Fine).unwrap();
        let size = (pool.info.size / 8 * 5).min(usize::MAX / 4);
        let last = system.allocate(pool, size, false).unwrap() + size - 1;
        assert!(model.write(0, last as u64, &[5]) && bytes(last, 1) == [5]);
        model.fail(Some("ALLOC_MEMORY_OF_GPU"), 1, libc::ENOMEM);
        assert!(model.write(0, system.allocate(pool, 1 << 20, false).unwrap() as u64, &[5]));
    });
}

#[test]
fn pools_and_flags_choose_how_gpus_cache_an_allocation() {
    const CONTIGUOUS: u64 = 1 << 23;
    const EXTENDED: u64 = 1 << 24;
    const UNCACHED: u64 = 1 << 25;
    const COHERENT: u64 = 1 << 26;
    Machine::new("gfx942,gfx1201").run(|model| {
        let system = start();
        let pool = |agent: &'_ Agent, kind| agent.pools().position(|pool| pool.info.kind == kind);
        let (host, gpu) = (system.agent(0).unwrap(), gpu_pool(&system, 0).owner);
        for (owner, kind, flags, expected) in [
            (gpu, PoolKind::Coarse, AllocationFlags::empty(), 0),
            (gpu, PoolKind::Coarse, AllocationFlags::COHERENT, COHERENT),
            (gpu, PoolKind::Coarse, AllocationFlags::CONTIGUOUS, CONTIGUOUS),
            (gpu, PoolKind::Fine, AllocationFlags::UNCACHED, COHERENT | UNCACHED),
            (gpu, PoolKind::ExtendedFine, AllocationFlags::empty(), COHERENT | EXTENDED),
            (host, PoolKind::ExtendedFine, AllocationFlags::empty(), COHERENT | EXTENDED),
        ] {
            let pool = owner.pool(pool(owner, kind).unwrap() as u8).unwrap();
            let address = system.allocate_with(pool, 100, flags).unwrap();
            let log = model.log();
            let made = *log.all("alloc").last().unwrap();
            let caching = made.number("flags") & (CONTIGUOUS | EXTENDED | UNCACHED | COHERENT);
            assert_eq!((made.number("address"), caching), (address as u64, expected));
            assert_eq!(system.allocation(address, 1).unwrap().pool, pool.index);
        }
        assert_eq!(pool(gpu_pool(&system, 1).owner, PoolKind::ExtendedFine), None);
    });
}

#[test]
fn with_a_simulated_agent_no_allocation_follows_another_at_once() {
    let (system, name) = (start(), Name::new("toy").unwrap());
    system.add_simulated_agent(name, DeviceType::Gpu, name, |_| Ok(())).unwrap();
    let pool = system.host_pool(PoolKind::Fine).unwrap();
    let allocate = || [(); 3].map(|()| system.allocate(pool, GRANULE, false).unwrap());
    let first = allocate();
    assert!(first.iter().all(|address| system.allocation(address + GRANULE, 1).is_none()));
    first.iter().for_each(|&address| unsafe { system.free(address) }.unwrap());
    assert_eq!(allocate(), first);
}

#[test]
fn with_a_simulated_agent_large_allocations_are_aligned_as_on_a_gpu() {
    let (system, name) = (start(), Name::new("toy").unwrap());
    let agent = system.add_simulated_agent(name, DeviceType::Gpu, name, |_| Ok(())).unwrap();
    for size in [2 << 20, (3 << 20) + 1] {
        let address = system.allocate(agent.pool(0).unwrap(), size, false).unwrap();
        assert!(address.is_multiple_of(2 << 20));
        unsafe { (address as *mut u8).write_bytes(1, size) };
    }
}
