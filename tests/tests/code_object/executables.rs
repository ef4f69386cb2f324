//! Executables and their services on simulated agents, whose hooks play the kernels.

use std::ptr::with_exposed_provenance_mut;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use aqlite_core::Error::*;
use aqlite_core::abi::{KernelObject, SignalHandle};
use aqlite_core::code_object::hostcall::{Buffer, Lane, Service};
use aqlite_os_linux::executable::{Executable, HiddenArguments, ServiceOptions, Services};
use aqlite_os_linux::system::{Agent, DeviceType, Name, System, SystemConfig};
use aqlite_os_linux::{Grid, Order};
use aqlite_tests::code_object::{Sample, SampleSymbol, Value, Wave, printf_message};

fn with_agent(test: impl FnOnce(&System, &Agent)) {
    let system = System::new(&SystemConfig::new()).unwrap();
    let isa = Name::new("amdgcn-amd-amdhsa--gfx90a").unwrap();
    let agent = system.add_simulated_agent(isa, DeviceType::Gpu, isa, |_| Ok(()));
    test(&system, agent.unwrap());
}

fn with_variables(names: impl Iterator<Item = String>) -> Sample {
    let variable = |name| SampleSymbol { name, ..Sample::default().symbols[2].clone() };
    Sample { symbols: names.map(variable).collect(), relocations: Vec::new(), ..Sample::default() }
}

#[test]
fn many_symbols_are_found_and_a_failed_load_changes_nothing() {
    with_agent(|system, agent| {
        let names = |range: std::ops::Range<u32>| range.map(|number| format!("variable{number}"));
        let mut executable = Executable::new(system);
        let base =
            executable.load(agent, &with_variables(names(0..30_000)).build()).unwrap().base();
        let clash = with_variables(names(30_000..40_000).chain(names(7..8)));
        assert_eq!(executable.load(agent, &clash.build()).err(), Some(DuplicateSymbol));
        assert_eq!((executable.images().len(), executable.symbols().count()), (1, 30_000));
        for (index, name) in names(0..40_000).enumerate() {
            let found = executable.symbol(Some(agent), name).map(|it| (it.index, it.address));
            assert_eq!(found, (index < 30_000).then_some((index, base + Sample::COUNTER)));
        }
        executable.load(agent, &with_variables(names(30_000..40_000)).build()).unwrap();
        assert!(system.allocation(base as usize, 1).is_some());
        drop(executable);
        assert!(system.allocation(base as usize, 1).is_none());
    });
}

#[test]
fn a_bundle_loads_as_the_agent_s_code_object_whose_kernels_are_then_known_by_address() {
    with_agent(|system, agent| {
        let (mut executable, code) = (Executable::new(system), Sample::default().build());
        let foreign = crate::bundle(&[("gfx1100", &code)]);
        assert_eq!(executable.load(agent, &foreign).err(), Some(WrongProcessor));
        executable
            .load(agent, &crate::bundle(&[("gfx1100", b"other"), ("gfx90a", &code)]))
            .unwrap();
        let kernel = executable.symbols().find(|symbol| symbol.descriptor.is_some()).unwrap();
        let name =
            |address| system.kernel_name(KernelObject(address)).map(|name| format!("{name}.kd"));
        let address = kernel.address;
        assert_eq!(name(address).unwrap().as_bytes(), kernel.name);
        assert_eq!(name(address + 64), None);
        drop(executable);
        assert_eq!(name(address), None);
    });
}

#[test]
fn one_code_object_uses_another_s_variable_and_keeps_its_alignment() {
    with_agent(|system, agent| {
        let mut executable = Executable::new(system);
        let provider = with_variables(["outside".to_owned()].into_iter());
        let outside = executable.load(agent, &provider.build()).unwrap().base() + Sample::COUNTER;
        let mut file = Sample::default().with_external("outside").build();
        let first_segment_align = 64 + 48;
        file[first_segment_align..][..4].copy_from_slice(&(1u32 << 24).to_le_bytes());
        let image = executable.load(agent, &file).unwrap();
        assert!(image.base().is_multiple_of(1 << 24));
        let pointer = image.host_address(image.base() + Sample::POINTERS + 16).unwrap();
        // SAFETY: the image has eight aligned bytes there.
        assert_eq!(unsafe { pointer.cast::<u64>().read() }, outside + 4);
    });
}

#[test]
fn a_dispatch_needs_a_kernel_with_sound_metadata_and_aligned_arguments() {
    #[repr(align(32))]
    struct Kernarg([u8; 320]);
    with_agent(|system, agent| {
        let mut executable = Executable::new(system);
        let mut file = Sample::default().build();
        let dynamic_stack_bit = Sample::DESCRIPTOR as usize + 57;
        file[dynamic_stack_bit] = 0x08;
        let base = executable.load(agent, &file).unwrap().base();
        assert_eq!(executable.kernel(agent, "table").err(), Some(UnknownSymbol));
        let kernel = executable.kernel(agent, "scale.kd").unwrap();
        let (grid, hidden) = (Grid::new_1d(100, 32), &HiddenArguments::default());
        let kernarg = &mut Kernarg([0; 320]).0;
        assert_eq!(kernel.dispatch(grid, &mut kernarg[16..], hidden).err(), Some(InvalidArgument));
        let packet = kernel.dispatch(grid, kernarg, hidden).unwrap();
        assert_eq!(packet.kernel_object.0, base + Sample::DESCRIPTOR);
        assert_eq!((packet.group_segment_size, packet.private_segment_size), (512, 16 << 10));
        assert_eq!([16, 28, 34].map(|offset| kernarg[offset]), [3, 32, 4]);

        for kernels in [vec![], vec![Sample::kernel(&[("by_value", 272, 8)])]] {
            let mut executable = Executable::new(system);
            executable.load(agent, &Sample { kernels, ..Sample::default() }.build()).unwrap();
            assert!(executable.symbol(Some(agent), "scale.kd").is_some());
            assert_eq!(executable.kernel(agent, "scale.kd").err(), Some(MalformedMetadata));
        }
    });
}

/// Makes one hostcall from lane 3, as a wave would, and waits for the answer.
fn hostcall(
    system: &System,
    agent: &Agent,
    services: &Services<'_>,
    service: Service,
    lane: Lane,
) -> [u64; 2] {
    let address = services.hidden_arguments().hostcall_buffer;
    let words = Buffer::words(agent.info().compute_units as usize * 32);
    // SAFETY: the buffer is host memory with a packet for each of the agent's waves.
    let memory: &[AtomicU64] =
        unsafe { std::slice::from_raw_parts(with_exposed_provenance_mut(address as usize), words) };
    let wave = Wave { memory, address };
    let link = wave.send(service, &[(3, lane)]);
    // SAFETY: the services keep their doorbell alive.
    let doorbell = unsafe { system.runtime().signal_from_handle(SignalHandle(wave.doorbell())) };
    doorbell.unwrap().fetch_add(1, Order::Release);
    wave.await_answers(link, &[3])[0]
}

#[test]
fn hostcalls_print_call_and_allocate() {
    static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    unsafe extern "C" fn sum(results: *mut [u64; 2], arguments: *const [u64; 7]) {
        // SAFETY: the service passes arrays of these lengths.
        unsafe { *results = [(*arguments).iter().sum(), 9] };
    }
    with_agent(|system, agent| {
        let mut executable = Executable::new(system);
        executable.load(agent, &Sample::default().build()).unwrap();
        let kernel = executable.kernel(agent, "scale.kd").unwrap();
        let mut options = ServiceOptions::default();
        options.output = &|_, text| TEXT.lock().unwrap().extend(text);
        // SAFETY: it is dropped before the system, and this test is the kernel.
        let mut services = unsafe { Services::new(system, agent, &options) }.unwrap();
        let call = |services: &Services<'_>, service, words: &[u64]| {
            let lane = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
            hostcall(system, agent, services, service, lane)
        };

        let message = [vec![3 << 5 | 3], printf_message("n=%d\n", &[42])].concat();
        assert_eq!(call(&services, Service::PRINTF, &message)[0], 5);
        assert_eq!(*TEXT.lock().unwrap(), b"n=42\n");
        let function = (sum as *const ()).expose_provenance() as u64;
        assert_eq!(call(&services, Service::CALL, &[function, 1, 2, 3, 4, 5, 6, 7]), [28, 9]);

        let [slab, _] = call(&services, Service::DEVICE_MEMORY, &[0, 2 << 20]);
        assert!(
            slab.is_multiple_of(2 << 20) && system.allocation(slab as usize, 2 << 20).is_some()
        );
        call(&services, Service::DEVICE_MEMORY, &[slab]);
        assert!(system.allocation(slab as usize, 1).is_none());
        assert_eq!(call(&services, Service::DEVICE_MEMORY, &[0, u64::MAX])[0], 0);
        assert_eq!(services.flush(&kernel), Ok(0));

        call(&services, Service::DEVICE_MEMORY, &[kernel.object().0]);
        assert_eq!(services.flush(&kernel), Err(MalformedHostcall));
        assert!(system.allocation(kernel.object().0 as usize, 64).is_some());
        call(&services, Service(4), &[]);
        assert_eq!(services.flush(&kernel), Err(Unsupported));
        assert_eq!(services.flush(&kernel), Ok(0));
    });
}

#[test]
fn each_code_object_has_its_own_printf_formats() {
    with_agent(|system, agent| {
        let mut executable = Executable::new(system);
        executable.load(agent, &Sample::default().build()).unwrap();
        let mut second = Sample {
            formats: vec!["1:1:4:second %x", "1:1:4:second %x"],
            relocations: Vec::new(),
            ..Sample::default()
        };
        second.symbols.truncate(1);
        second.symbols[0].name = "second.kd".into();
        if let Value::Map(pairs) = &mut second.kernels[0] {
            *pairs.last_mut().unwrap() = (".symbol", "second.kd".into());
        }
        executable.load(agent, &second.build()).unwrap();
        for (name, expected) in [("scale.kd", "value: 26\n"), ("second.kd", "second 1a")] {
            let (buffer, mut text) =
                ([8, 8, 1, 26].map(u32::to_le_bytes).concat(), Vec::<u8>::new());
            let kernel = executable.kernel(agent, name).unwrap();
            assert_eq!(kernel.decode_printf(&buffer, &mut |_, piece| text.extend(piece)), Ok(1));
            assert_eq!(text, expected.as_bytes());
        }
    });
}
