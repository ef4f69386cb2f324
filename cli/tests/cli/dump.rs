use crate::*;
use std::os::unix::process::CommandExt;

fn dump(process: &Waiting) -> Command {
    aqlite(&["dump", &process.0.id().to_string()])
}

fn dump_until(process: &Waiting, wanted: &str) -> String {
    let started = std::time::Instant::now();
    loop {
        let (_, report, err) = outcome(&mut dump(process));
        if report.contains(wanted) {
            return report;
        }
        assert!(started.elapsed().as_secs() < 60, "{report}{err}");
    }
}

#[test]
fn a_stopped_deadlocked_process_shows_its_cycle_and_its_running_kernel() {
    let stripped = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stripped-subject");
    succeed(Command::new("strip").arg(&*STATIC).arg("-o").arg(&stripped));
    for program in [&stripped, &*SHARED] {
        let mut process = Waiting::start(command(program).arg("deadlock"));
        let signals = process.line();
        process.signal(libc::SIGSTOP);
        let mut report = succeed(dump(&process).env_remove("AQLITE_LIB")).0;
        for (handle, name) in signals.split(' ').zip(["A", "B", "C"]) {
            report = report.replace(handle, name);
        }
        for expected in [
            ": 4 queues
queue 0: size 256, read 0, write 2, 2 pending, blocked
  #0 barrier-and on B, barrier bit
      waiting for signal B = 1, completed by #0 of queue 1
  #1 dispatch never, grid 1x1x1, workgroup 1x1x1, barrier bit, completes A
queue 1: size 256, read 0, write 1, 1 pending, blocked
",
            "  #0 running: dispatch stuck, grid 1x1x1, workgroup 1x1x1, barrier bit, completes C\n",
            "waiting for signal C = 1, completed by #0 of queue ",
            "\ndependency cycle: queue 0 -> queue 1 -> queue 0\n",
        ] {
            assert!(report.contains(expected), "{report}");
        }
    }
}

#[test]
fn a_cycle_through_an_overflow_is_named() {
    let mut process = Waiting::start(command(&STATIC).arg("overflow"));
    process.line();
    // The runtime's service thread may be the one that is rewriting.
    let report = dump_until(&process, "\ndependency cycle: ");
    for expected in [
        " 0 pending, 47 held, blocked\n  held #0 barrier-and, barrier bit\n      waiting for room in ",
        "\n  and 39 more held\n",
        " = 1, completed by held #46 of intercept queue ",
    ] {
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn a_process_whose_main_thread_has_ended_is_still_read() {
    let mut process = Waiting::start(command(&SHARED).arg("headless"));
    process.line();
    dump_until(&process, "queue 0: size 256, read 0, write 0, empty\n");
}

#[test]
fn the_pipeline_shows_its_intercept_queue() {
    let mut pipeline = command(&PIPELINE);
    // SAFETY: a system call and nothing else.
    unsafe {
        pipeline.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY)))
    };
    let process = Waiting::start(pipeline.arg("/dev/stdin"));
    dump_until(&process, "\nintercept queue 0: size 1024, read 0, write 0, empty\n");
}

#[test]
fn a_process_without_aqlite_is_named_as_such() {
    let mut process = Waiting::start(command(&SHARED).arg("aloof"));
    process.line();
    let (status, _, err) = outcome(&mut dump(&process));
    assert!(
        status == 1 && err.contains("never started aqlite: it has yet to start its runtime"),
        "{err}"
    );
    let (status, _, err) = outcome(&mut aqlite(&["dump", "99999999"]));
    assert_eq!((status, err.as_str()), (1, "aqlite: there is no running process 99999999\n"));
}

#[test]
fn a_refusal_names_the_cause_and_the_cure() {
    const CAP_SYS_PTRACE: libc::c_ulong = 19;
    let mut process = Waiting::start(command(&STATIC).arg("private"));
    process.line();
    let mut dump = dump(&process);
    // SAFETY: a system call and nothing else. It fails for a user who lacks the capability anyway.
    unsafe { dump.pre_exec(|| Ok(_ = libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_PTRACE))) };
    let (status, _, err) = outcome(&mut dump);
    assert!(status == 1 && err.starts_with("aqlite: not permitted to read process"), "{err}");
    assert!(
        ["--cap-add SYS_PTRACE", "sudo aqlite dump", "ptrace_scope"]
            .iter()
            .any(|cure| err.contains(cure)),
        "{err}"
    );
}

#[test]
fn twenty_nine_runtimes_are_found_and_long_names_are_cut() {
    use aqlite_os_linux::abi::{Barrier, KernelDispatch};
    use aqlite_os_linux::{Grid, Runtime, Workgroup};
    extern "C" fn nothing(_: &mut Workgroup<'_>, _: *mut std::ffi::c_void) {}
    let mut config = aqlite_os_linux::Config::new();
    config.poll_mode = true;
    let runtimes: Vec<Runtime> = (0..30).map(|_| Runtime::with_config(&config).unwrap()).collect();
    let last = &runtimes[28];
    let (queue, gate) = (last.queue().unwrap(), last.signal(1).unwrap());
    queue.set_name([b'q'; 65]);
    let kernel = last.register_named_kernel(&[b'x'; 113], nothing, std::ptr::null_mut()).unwrap();
    let dispatch = KernelDispatch::new(kernel, Grid::SINGLE);
    // SAFETY: the gate outlives the queue's work, and the permission changes no memory.
    unsafe {
        queue.submit(&[Barrier::and([gate.handle()]).into(), dispatch.into()]).unwrap();
        libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
    }
    let report = succeed(&mut aqlite(&["dump", &std::process::id().to_string()])).0;
    assert_eq!(report.matches(", runtime ").count(), 29, "{report}");
    assert_eq!(report.matches("\npoll mode: no thread waits").count(), 29, "{report}");
    assert!(report.contains(&format!("dispatch {},", "x".repeat(112))), "{report}");
    assert!(report.contains(&format!("queue 0 \"{}\": ", "q".repeat(64))), "{report}");
}
