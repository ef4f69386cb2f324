use crate::{gpu_pool, start};
use aqlite_core::amdgpu::product_name;
use aqlite_core::runtime::{Memory, StaticArena};
use aqlite_os_linux::kfd::Diagnosis;
use aqlite_os_linux::system::{AgentInfo, DeviceType, GRANULE, Name, Progress, Simulator, Turn};
use aqlite_os_linux::{Config, Error, Runtime, log};
use aqlite_tests::driver_model::Machine;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

#[test]
fn a_card_has_its_own_product_name() {
    let list = b"# device_id,\trevision_id,\tproduct_name\n1.0.0\n744C,\tC8,\tXTX\r\n744C,\tCC,\tXT, 20 GB";
    assert_eq!(product_name(list, 0x744C, 0xC8), Some(&b"XTX"[..]));
    assert_eq!(product_name(list, 0x744C, 0xCC), Some(&b"XT, 20 GB"[..]));
    assert_eq!(product_name(list, 0x744C, 0), None);
    Machine::new("gfx942,gfx1201").run(|_| {
        let system = start();
        let names = [0, 1].map(|gpu| gpu_pool(&system, gpu).owner.info().product.to_string());
        assert_eq!(names, ["AMD Instinct MI300X", "AMD gfx1201 GPU (7550:00)"]);
    });
}

#[test]
fn a_gpu_passes_for_the_sister_chip_that_the_environment_names() {
    static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    for (general, second, expected, warning) in [
        ("10.3.1", "", ["gfx1031", "gfx1031"], None),
        ("", "10.3.2", ["gfx1030", "gfx1032"], None),
        ("10.3.1", "10.3.0", ["gfx1031", "gfx1030"], None),
        ("", "11.0.0", ["gfx1030"; 2], Some("HSA_OVERRIDE_GFX_VERSION_2=11.0.0")),
        ("10.3.1", "10.3", ["gfx1031", "gfx1030"], Some("HSA_OVERRIDE_GFX_VERSION_2=10.3 ")),
    ] {
        let machine = Machine::new("gfx1030,gfx1030").env("HSA_OVERRIDE_GFX_VERSION", general);
        machine.env("HSA_OVERRIDE_GFX_VERSION_2", second).env("AQLITE_LOG", "warn").run(|_| {
            log::set_hook(Some(|_, text| WARNINGS.lock().unwrap().push(text.to_string())));
            let system = start();
            for (gpu, name) in expected.into_iter().enumerate() {
                let info = gpu_pool(&system, gpu).owner.info();
                assert_eq!(info.name.to_string(), name);
                assert_eq!(info.isa.to_string(), format!("amdgcn-amd-amdhsa--{name}"));
            }
            let warnings = WARNINGS.lock().unwrap();
            assert_eq!(warnings.len(), warning.iter().len());
            assert!(warning.is_none_or(|start| warnings[0].starts_with(start)), "{warnings:?}");
        });
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_gpu_that_cannot_translate_the_process_s_addresses_is_diagnosed() {
    Machine::new("gfx1100").options("address-bits=36").run(|_| {
        let runtime = Runtime::new().unwrap();
        assert_eq!(runtime.gpus().count(), 0);
        assert!(runtime.gpu_diagnoses().eq([Diagnosis::AddressSpace { limit: (1 << 36) - 1 }]));
    });
}

#[test]
fn any_runtime_has_agents_and_the_limit_leaves_out_no_gpu() {
    Machine::new("gfx90a,gfx942,gfx1100").run(|_| {
        let mut config = Config::new();
        config.agents = 3;
        let runtime = Runtime::with_config(&config).unwrap();
        let (system, name) = (runtime.system(), Name::new("toy").unwrap());
        assert_eq!(system.agents().filter_map(|agent| agent.gpu()).count(), 3);
        let added = system.add_simulated_agent(name, DeviceType::Gpu, name, |_| Ok(()));
        assert_eq!(added.err(), Some(Error::TooManyAgents));
    });
}

struct Board(Arc<StaticArena<{ 4 * GRANULE }>>);

impl Simulator for Board {
    fn run(&self, _: &Turn<'_>) -> Result<Progress, Error> {
        Ok(Progress::Done)
    }
}

unsafe impl Memory for Board {
    fn map(&self, len: usize) -> Option<NonNull<u8>> {
        self.0.map(len)
    }

    unsafe fn unmap(&self, base: NonNull<u8>, len: usize) {
        unsafe { self.0.unmap(base, len) }
    }
}

#[test]
fn a_simulator_s_memory_backs_its_pools_and_outlasts_their_allocations() {
    Machine::new("gfx1100").run(|_| {
        let (runtime, arena) = (Runtime::new().unwrap(), Arc::new(StaticArena::new()));
        let (system, mut info) = (runtime.system(), AgentInfo::default());
        info.isa = Name::new("board").unwrap();
        let agent = system.add_simulator_with_memory(&info, Board(arena.clone()), 3 * GRANULE);
        let pool = agent.unwrap().pool(0).unwrap();
        assert_eq!(pool.info.size, 3 * GRANULE);
        let address = system.allocate(pool, 3 * GRANULE, false).unwrap();
        assert!(address - Arc::as_ptr(&arena).addr() < size_of_val(&*arena));
        assert_eq!(system.allocate(pool, 2 * GRANULE, false), Err(Error::OutOfMemory));
        assert!(system.allow_access(address, gpu_pool(system, 0).owner).is_err());
        assert!(system.create_memory(pool, GRANULE, 0).is_err());
        unsafe { system.free(address) }.unwrap();
        system.allocate(pool, 3 * GRANULE, false).unwrap();
        drop(runtime);
        assert_eq!(Arc::strong_count(&arena), 1);
        assert!(arena.map(3 * GRANULE).is_some());
    });
}
