//! A loaded kernel's services, with the test playing the kernel.

use aqlite_core::abi::SignalHandle;
use aqlite_core::code_object::hostcall::{Buffer, Service};
use aqlite_os_linux::executable::{Executable, Kernel, ServiceOptions, Services};
use aqlite_os_linux::system::{Agent, DeviceType, Name, System, SystemConfig};
use aqlite_os_linux::{Error, Order};
use aqlite_tests::code_object::{Sample, Wave, printf_message};
use std::ptr::with_exposed_provenance_mut;
use std::sync::Mutex;

/// All that has been printed. Each test has a process of its own.
static TEXT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

fn with_services(test: impl FnOnce(&System, &Agent, &Kernel, &mut Services)) {
    let system = System::new(&SystemConfig::new()).unwrap();
    let isa = Name::new("amdgcn-amd-amdhsa--gfx90a").unwrap();
    let agent = system.add_simulated_agent(isa, DeviceType::Gpu, isa, |_| Ok(())).unwrap();
    let (mut executable, mut options) = (Executable::new(&system), ServiceOptions::default());
    let formats = vec!["1:1:4:%d,", "2:1:4:%65535d", "3:1:4:%.65535d", "4:1:4:%.65536d"];
    executable.load(agent, &Sample { formats, ..Sample::default() }.build()).unwrap();
    options.output = &|_, text| TEXT.lock().unwrap().extend(text);
    let mut services = unsafe { Services::new(&system, agent, &options) }.unwrap();
    test(&system, agent, &executable.kernel(agent, "scale.kd").unwrap(), &mut services);
}

fn printed() -> String {
    String::from_utf8(std::mem::take(&mut TEXT.lock().unwrap())).unwrap()
}

/// Adds a record to the printf buffer as the device library does, unless it does not fit.
fn printf(services: &Services, format: u32, argument: u32) -> bool {
    let address = services.hidden_arguments().printf_buffer as usize;
    let words: *mut [u32; 2] = with_exposed_provenance_mut(address);
    let [used, room] = unsafe { *words };
    // The size counts the header, and the bytes used do not.
    let fits = 8 + used + 8 <= room;
    if fits {
        unsafe {
            (*words, *words.add(1 + used as usize / 8)) = ([used + 8, room], [format, argument])
        };
    }
    fits
}

#[test]
fn a_mebibyte_of_printf_records() {
    with_services(|_, _, kernel, services| {
        for _ in 0..2 {
            let count = (0..).take_while(|&number| printf(services, 1, number)).count();
            assert_eq!((count, services.flush(kernel)), ((1 << 20) / 8, Ok(count)));
            assert!(printed() == (0..count).map(|number| format!("{number},")).collect::<String>());
        }
    });
}

#[test]
fn a_width_and_a_precision_of_65_535() {
    with_services(|_, _, kernel, services| {
        assert!([2, 4, 3].into_iter().all(|format| printf(services, format, 7)));
        assert_eq!(services.flush(kernel), Err(Error::MalformedPrintf));
        assert!(printed() == format!("{0:65535}{0:065535}", 7));
    });
}

#[test]
fn every_wave_in_a_hostcall_at_once() {
    with_services(|system, agent, kernel, services| {
        let waves = (agent.info().compute_units * agent.info().gpu.waves_per_unit) as usize;
        let address = services.hidden_arguments().hostcall_buffer;
        let start = with_exposed_provenance_mut(address as usize);
        let wave = Wave {
            memory: unsafe { std::slice::from_raw_parts(start, Buffer::words(waves)) },
            address,
        };
        let message = [vec![2 << 5 | 3], printf_message("x", &[]), vec![0; 5]].concat();
        let lanes: Vec<_> = (0..64).map(|lane| (lane, message[..].try_into().unwrap())).collect();
        let links: Vec<u64> = (0..waves).map(|_| wave.send(Service::PRINTF, &lanes)).collect();
        let doorbell =
            unsafe { system.runtime().signal_from_handle(SignalHandle(wave.doorbell())) };
        doorbell.unwrap().fetch_add(1, Order::Release);
        assert!(links.iter().all(|&link| wave.await_answers(link, &[63])[0][0] == 1));
        assert_eq!((services.flush(kernel), printed()), (Ok(0), "x".repeat(64 * waves)));
    });
}
