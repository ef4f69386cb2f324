//! Programs that use a GPU, on the driver model.

use crate::*;
use aqlite_tests::code_object::Sample;
use aqlite_tests::driver_model::Machine;

/// The program's output, the command's, and the file that it wrote.
fn watch_gpu(action: &str, options: &str) -> (String, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("code"), Sample::default().build()).unwrap();
    let machine = Machine::new("gfx90a").options(&format!("kernel-ns=20000000{options}"));
    let mut command = machine.command(env!("CARGO_BIN_EXE_aqlite"));
    command
        .env("AQLITE_LIB", aqlite_tests::c::shared_library())
        .env_remove("ROCR_VISIBLE_DEVICES")
        .current_dir(&folder);
    command.args([action, "-o", "result"]).arg(&*SHARED).args(["gpu", "code", "scale.kd"]);
    let (out, err) = succeed(&mut command);
    assert!(!err.contains("driver model:"), "{err}");
    (out, err, std::fs::read_to_string(folder.path().join("result")).unwrap())
}

#[test]
fn a_gpus_packets_are_timed_and_its_signals_behave_as_before() {
    let (out, err, trace) = watch_gpu("trace", "");
    let spans = trace::events(&trace, "X");
    let mut names = trace::names(&spans);
    names.sort();
    assert_eq!(names, ["barrier-and", "scale", "scale", "scale"], "{err}");
    assert!(!trace.contains("unfinished") && !trace.contains("failed"), "{trace}");
    assert_eq!(trace::events(&trace, "f").len(), 1, "{trace}");
    let kernels = spans.iter().filter(|span| span["name"] == "scale");
    let lengths: Vec<f64> = kernels.map(|span| span["dur"].as_f64().unwrap()).collect();
    assert!(lengths.iter().all(|&length| length > 19_000.0), "{trace}");
    let (link, own_timing) = out.split_once(' ').unwrap();
    assert!(link == "0" && own_timing.parse::<u64>().unwrap() > 19_000_000, "{out}");
}

#[test]
fn the_copy_engines_work_is_traced_with_and_without_a_stream() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = Machine::new("gfx90a").command(env!("CARGO_BIN_EXE_aqlite"));
    command.env("AQLITE_LIB", aqlite_tests::c::shared_library()).env_remove("ROCR_VISIBLE_DEVICES");
    succeed(command.args(["trace", "-o"]).arg(file.path()).arg(&*SCENES).arg("gpu-copies"));
    let spans = trace::spans_by_track(&std::fs::read_to_string(file).unwrap());
    let is_streams =
        |span: &String| span.starts_with("gpu (queue") && span.ends_with(": copy 8388608");
    assert!(
        spans.contains(&"copies: copy 4096".into()) && spans.iter().any(is_streams),
        "{spans:?}"
    );
}

#[test]
fn a_gpu_is_profiled_if_its_driver_can() {
    let (_, err, svg) = watch_gpu("profile", ",pc-sampling");
    let frames = profile::frames(&svg);
    assert!(frames.iter().any(|(name, samples)| name == "scale" && *samples > 5.0), "{frames:?}");
    assert!(err.contains("  scale+0x") && !err.contains("could not be sampled"), "{err}");
    assert!(watch_gpu("profile", "").1.contains("could not be sampled"));
}

#[test]
fn selftest_executes_its_kernels_and_trap_handler_on_the_interpreter() {
    let interpreter =
        build_example("aqlite-emulator", "model_interpreter").join("libmodel_interpreter.so");
    let preload =
        std::env::join_paths([aqlite_tests::driver_model::library(), &interpreter]).unwrap();
    let mut command = Machine::new("gfx1100").command(env!("CARGO_BIN_EXE_aqlite"));
    command.env("LD_PRELOAD", preload).env_remove("ROCR_VISIBLE_DEVICES");
    let report = succeed(command.arg("selftest")).0;
    let gpu = &report[report.find("gfx1100").expect(&report)..];
    for check in ["vector add", "memory", "trap"] {
        assert!(gpu.lines().any(|line| line.contains(check) && line.contains(" ok")), "{report}");
    }
    assert!(!report.contains("not executed") && report.contains("All checks passed"), "{report}");
}
