use super::{empty, run, start};
use aqlite_os_linux::kfd::Diagnosis;
use aqlite_os_linux::{Grid, Runtime};
use aqlite_tests::driver_model::Machine;

fn names(runtime: &Runtime) -> Vec<String> {
    runtime.gpus().map(|gpu| gpu.info().node.chip.to_string()).collect()
}

fn diagnoses(runtime: &Runtime) -> Vec<String> {
    runtime.gpu_diagnoses().map(|diagnosis| diagnosis.to_string()).collect()
}

#[test]
fn every_gpu_of_a_mixed_machine_is_found_and_runs_packets() {
    let chips = "gfx906,gfx90a,gfx942,gfx1030,gfx1100,gfx1201";
    Machine::new(chips).run(|model| {
        let runtime = Runtime::new().unwrap();
        assert_eq!(model.count("open"), 0, "nobody has asked for a GPU yet");
        assert_eq!((names(&runtime).join(","), diagnoses(&runtime)), (chips.into(), vec![]));
        for gpu in runtime.gpus() {
            run(&runtime, &gpu.queue().unwrap(), empty()).unwrap();
            assert!(gpu.info().timestamp_hz >= 25_000_000);
        }
        let log = model.log();
        let gpus =
            |kind| log.all(kind).iter().map(|record| record.number("gpu")).collect::<Vec<_>>();
        assert_eq!(gpus("create_queue"), [0, 1, 2, 3, 4, 5]);
        assert_eq!(gpus("trap_handler"), [0, 1, 2, 3, 4, 5]);
        assert_eq!(model.count("SET_MEMORY_POLICY"), 6);
    });
}

#[test]
fn without_a_usable_gpu_the_cpu_agent_works_and_the_cause_and_cure_are_given() {
    let cases = [
        ("gfx1100", "no-driver", "no /dev/kfd", "modprobe amdgpu"),
        ("gfx1100", "no-permission", "no permission", "usermod -aG render"),
        ("gfx1100", "version=1.13", "is 1.13", "Linux 6.5"),
        ("unknown", "", "not supported", "gfx9 to gfx12"),
        ("", "", "lists no GPU", "dmesg"),
        ("gfx1100", "hidden-gpu", "node 1", "--device /dev/kfd"),
    ];
    for (gpus, options, cause, cure) in cases {
        Machine::new(gpus).options(options).run(|model| {
            let runtime = Runtime::new().unwrap();
            assert_eq!(runtime.gpus().count(), 0);
            let [text] = &diagnoses(&runtime)[..] else { panic!("{:?}", diagnoses(&runtime)) };
            assert!(text.contains(cause) && text.contains(cure), "{text}");
            runtime.queue().unwrap().run(Grid::SINGLE, |_| ()).unwrap();
            assert!(model.held().descriptors <= 1 && model.held().buffers == 0);
        });
    }
}

#[test]
fn with_no_driver_the_search_is_one_call() {
    Machine::new("").options("no-driver").run(|model| {
        let runtime = Runtime::new().unwrap();
        let before = model.count("calls");
        assert_eq!(runtime.gpus().count() + runtime.gpus().count(), 0);
        assert_eq!(model.count("calls") - before, 1);
    });
}

#[test]
fn an_unusable_gpu_does_not_hide_the_others() {
    for (gpus, options) in [("unknown,gfx1100", ""), ("gfx90a,gfx1100", "hidden-gpu")] {
        Machine::new(gpus).options(options).run(|_| {
            let (runtime, gpu) = start();
            assert_eq!((names(&runtime), diagnoses(&runtime).len()), (vec!["gfx1100".into()], 1));
            run(&runtime, &gpu.queue().unwrap(), empty()).unwrap();
        });
    }
}

#[test]
fn visible_devices_chooses_and_orders() {
    let cases = [
        ("2,0", "gfx1201,gfx90a"),
        ("1,1,0", "gfx1100"),
        ("0,7,1", "gfx90a"),
        ("2,1,0", "gfx1201,gfx1100,gfx90a"),
        ("", ""),
    ];
    for (list, expected) in cases {
        Machine::new("gfx90a,gfx1100,gfx1201").env("ROCR_VISIBLE_DEVICES", list).run(|model| {
            let runtime = Runtime::new().unwrap();
            let found = names(&runtime);
            assert_eq!(found.join(","), expected);
            let hidden =
                (found.len() < 3).then_some(Diagnosis::Hidden { count: 3 - found.len() as u32 });
            assert_eq!(runtime.gpu_diagnoses().next(), hidden);
            assert_eq!(model.count("ACQUIRE_VM"), found.len() as u64);
            assert_eq!(model.held().descriptors, 1 + found.len() as u64);
        });
    }
}

#[test]
fn xnack_follows_the_driver_or_the_environment() {
    for (options, wish, expected) in
        [("", "", false), ("xnack", "", true), ("", "1", true), ("xnack", "0", false)]
    {
        Machine::new("gfx90a").options(options).env("HSA_XNACK", wish).run(|_| {
            assert_eq!(start().1.info().xnack, expected);
        });
    }
}

#[test]
fn runtimes_can_follow_and_overlap_each_other() {
    Machine::new("gfx1100").run(|model| {
        let round = || {
            let both = [start(), start()];
            for (runtime, gpu) in &both {
                run(runtime, &gpu.queue().unwrap(), empty()).unwrap();
            }
        };
        round();
        let kept = model.held();
        round();
        assert_eq!(model.held(), kept);
        assert_eq!((kept.queues, kept.events, model.count("ACQUIRE_VM")), (0, 0, 1));
    });
}

#[test]
fn a_gpu_whose_memory_policy_is_refused_is_left_out_until_it_is_taken() {
    Machine::new("gfx1100").run(|model| {
        model.fail(Some("SET_MEMORY_POLICY"), 1, libc::EINVAL);
        let runtime = Runtime::new().unwrap();
        assert_eq!(runtime.gpus().count(), 0);
        assert!(diagnoses(&runtime)[0].contains("0x4b04"));
        let (runtime, gpu) = start();
        run(&runtime, &gpu.queue().unwrap(), empty()).unwrap();
        assert_eq!(model.count("SET_MEMORY_POLICY"), 2);
    });
}

#[test]
fn a_gpu_that_another_runtime_owns_is_diagnosed() {
    Machine::new("gfx1100").run(|model| {
        model.fail(Some("ACQUIRE_VM"), 1, libc::EBUSY);
        let runtime = Runtime::new().unwrap();
        assert_eq!(runtime.gpu_diagnoses().collect::<Vec<_>>(), [Diagnosis::Claimed]);
    });
}

#[test]
fn a_forked_child_opens_the_driver_afresh_and_the_parent_goes_on() {
    Machine::new("gfx1100").run(|_| {
        let (runtime, gpu) = start();
        let queue = gpu.queue().unwrap();
        // SAFETY: the child uses a runtime of its own, and leaves without running destructors.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let (runtime, gpu) = start();
                libc::_exit(run(&runtime, &gpu.queue().unwrap(), empty()).is_err().into());
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
        run(&runtime, &queue, empty()).unwrap();
    });
}
