use aqlite_os_linux::{Runtime, selftest};
use aqlite_tests::driver_model::{CHIPS, Machine, Model};
use std::time::Duration;

fn report() -> (bool, String) {
    let mut text = String::new();
    (selftest::run(&Runtime::new().unwrap(), &mut text).unwrap(), text)
}

/// Plays the vector-add kernel, adding `error` to each sum.
fn play_kernel(model: Model, error: u32) {
    model.set_kernel(move |gpu, packet| {
        let number = |bytes: &[u8]| {
            bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
        };
        // The kernel for memory and traps has private memory, and is not played.
        if number(&packet[24..28]) != 0 {
            return Duration::ZERO;
        }
        let arguments = model.read(gpu, number(&packet[40..48]), 24).unwrap();
        let [sum, a, b] = [0, 8, 16].map(|at| number(&arguments[at..at + 8]));
        let [a, b] = [a, b]
            .map(|address| model.read(gpu, address, 4 * number(&packet[12..16]) as usize).unwrap());
        let add = |(a, b)| ((number(a) + number(b)) as u32).wrapping_add(error).to_le_bytes();
        let sums: Vec<u8> = a.chunks(4).zip(b.chunks(4)).flat_map(add).collect();
        assert!(model.write(gpu, sum, &sums));
        Duration::ZERO
    });
}

#[test]
fn on_the_model_all_passes_but_the_kernels_which_are_not_executed() {
    Machine::new(&CHIPS.join(",")).run(|_| {
        let (passed, text) = report();
        assert!(passed && CHIPS.iter().all(|chip| text.contains(chip)), "{text}");
        assert_eq!(text.matches("not executed").count(), 3 * CHIPS.len(), "{text}");
        assert_eq!(text.matches(" ok").count(), 5 + 8 * CHIPS.len(), "{text}");
    });
}

#[test]
fn the_kernels_result_is_checked() {
    for (error, verdict) in [(0, "vector add  ok"), (1, "FAILED: the sums are wrong")] {
        Machine::new("gfx1100").run(|model| {
            play_kernel(*model, error);
            let (passed, text) = report();
            assert!(passed == (error == 0) && text.contains(verdict), "{text}");
        });
    }
}

#[test]
fn the_report_names_what_the_driver_refused_or_why_there_is_no_gpu() {
    Machine::new("gfx1100").run(|model| {
        model.fail(Some("CREATE_QUEUE"), 1, libc::EINVAL);
        let (passed, text) = report();
        assert!(!passed && text.contains("ioctl 0x4b02 with errno 22"), "{text}");
    });
    Machine::new("").options("no-driver").run(|_| {
        let (passed, text) = report();
        assert!(passed && text.contains("CPU agent") && text.contains("no /dev/kfd"), "{text}");
    });
}
