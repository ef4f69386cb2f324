use crate::{gpu_pool, start};
use aqlite_os_linux::Error;
use aqlite_os_linux::system::{PoolKind, System, SystemConfig, Transfer};
use aqlite_tests::driver_model::Machine;

#[test]
fn every_lock_of_an_address_stays_valid_until_the_last_unlock() {
    Machine::new("gfx90a").options("no-svm").run(|model| {
        let (system, memory) = (start(), vec![7u8; 1 << 20]);
        let (pool, host) = (system.host_pool(PoolKind::Coarse).unwrap(), memory.as_ptr() as usize);
        let before = model.held().buffers;
        for sizes in [[9000, 9000, 9000], [1 << 20, 9000, 1], [1, 9000, 1 << 20], [9000, 1, 50_000]]
        {
            let ends =
                sizes.map(|size| unsafe { system.lock(host, size, pool) }.unwrap() + size - 1);
            for _ in sizes {
                for end in ends {
                    assert_eq!(model.read(0, end as u64, 1).unwrap(), [7], "{sizes:?}");
                    assert_eq!(system.allocation(end, 1).unwrap().host_address, Some(host));
                }
                unsafe { system.unlock(host) }.unwrap();
            }
            assert_eq!(unsafe { system.unlock(host) }, Err(Error::InvalidArgument));
            assert_eq!(model.held().buffers, before);
        }
    });
}

#[test]
fn threads_lock_and_unlock_one_array_without_disturbing_each_other() {
    Machine::new("gfx90a,gfx90a").options("no-svm,terse").run(|model| {
        let (system, memory) = (start(), vec![7u8; 1 << 16]);
        let (pool, host) = (system.host_pool(PoolKind::Coarse).unwrap(), memory.as_ptr() as usize);
        let before = model.held().buffers;
        let send = |gpu: u32| {
            for size in (1..1 << 16).step_by(301) {
                let address = unsafe { system.lock(host, size, pool) }.unwrap();
                assert!(model.read(gpu, address as u64, size).unwrap() == memory[..size]);
                unsafe { system.unlock(host) }.unwrap();
            }
        };
        std::thread::scope(|scope| _ = [0, 1].map(|gpu| scope.spawn(move || send(gpu))));
        assert_eq!(model.held().buffers, before);
    });
}

#[test]
fn a_refused_lock_leaves_the_earlier_ones_as_they_were() {
    Machine::new("gfx90a").options("no-svm").run(|model| {
        let mut config = SystemConfig::new();
        config.allocations = 1;
        let (system, memory) = (System::new(&config).unwrap(), vec![7u8; 1 << 16]);
        let (pool, host) = (system.host_pool(PoolKind::Coarse).unwrap(), memory.as_ptr() as usize);
        let address = unsafe { system.lock(host, 100, pool) }.unwrap();
        let before = model.held().buffers;
        assert_eq!(unsafe { system.lock(host, 1 << 16, pool) }, Err(Error::TooManyAllocations));
        assert_eq!(model.held().buffers, before);
        assert_eq!(system.allocation(host, 1).unwrap().block.address, address);
        unsafe { system.unlock(host) }.unwrap();
        assert!(system.allocation(host, 1).is_none());
        assert!(unsafe { system.lock(host, 1 << 16, pool) }.is_ok());
    });
}

#[test]
fn among_overlapping_locks_a_range_finds_one_that_holds_it() {
    let (system, memory) = (start(), vec![0u8; 40_000]);
    let (pool, host) = (system.host_pool(PoolKind::Fine).unwrap(), memory.as_ptr() as usize);
    for offset in 0..20_000 {
        assert_eq!(unsafe { system.lock(host + offset, 20_000, pool) }, Ok(host + offset));
    }
    for start in (host..host + 20_000).rev() {
        assert_eq!(system.allocation(start, 20_000).unwrap().block.address, start);
        unsafe { system.unlock(start) }.unwrap();
        assert!(system.allocation(start, 20_000).is_none());
    }
}

#[test]
fn with_shared_virtual_memory_a_lock_keeps_its_address_and_may_be_read_only() {
    static CONSTANT: [u8; 20_000] = [9; _];
    Machine::new("gfx90a,gfx1100").run(|model| {
        let (system, mut memory) = (start(), vec![9u8; 20_000]);
        let pool = system.host_pool(PoolKind::Coarse).unwrap();
        for host in [CONSTANT.as_ptr() as usize, memory.as_ptr() as usize] {
            let before = model.count("ioctls");
            assert_eq!(unsafe { system.lock(host, 20_000, pool) }, Ok(host));
            assert_eq!(
                [0, 1].map(|gpu| model.read(gpu, host as u64 + 19_999, 1).unwrap()),
                [[9]; 2]
            );
            assert!(system.allocation(host, 20_000).unwrap().locked);
            unsafe { system.unlock(host) }.unwrap();
            assert_eq!(model.count("ioctls"), before + 1);
        }
        let (host, gpu) = (memory.as_ptr() as u64, system.runtime().gpus().next().unwrap());
        assert_eq!(gpu.pin(&mut memory).unwrap().address(), host);
    });
    Machine::new("gfx90a").options("no-svm").tolerant().run(|_| {
        let system = start();
        let pool = system.host_pool(PoolKind::Coarse).unwrap();
        assert_eq!(unsafe { system.lock(CONSTANT.as_ptr() as usize, 1, pool) }, Err(Error::Driver));
    });
}

#[test]
fn a_copy_within_a_lock_goes_straight_from_the_host_s_pages() {
    Machine::new("gfx90a").options("small-bar").run(|model| {
        let (system, memory) = (start(), vec![7u8; 1 << 16]);
        let (pool, host) = (system.host_pool(PoolKind::Coarse).unwrap(), memory.as_ptr() as usize);
        let vram = system.allocate(gpu_pool(&system, 0), memory.len(), false).unwrap();
        unsafe { system.lock(host, 8192, pool) }.unwrap();
        for (len, is_direct) in [(8192, true), (memory.len(), false)] {
            unsafe { system.transfer(&Transfer::copy(vram, host, len)) }.unwrap();
            assert!(model.read(0, vram as u64, len).unwrap() == memory[..len]);
            let source = model.log().all("copy").last().unwrap().number("from");
            assert_eq!(source == host as u64, is_direct);
        }
    });
}
