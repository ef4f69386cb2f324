//! Unmodified clients on the driver model. Each runs on ROCr, which vouches for the model, and then
//! on aqlite. The programs are in `tests/clients`.

use aqlite_tests::c;
use aqlite_tests::driver_model::{self, CHIPS, Log, Machine, Record};
use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Runtime {
    /// 6.3.3.
    Rocr,
    /// 7.2.4, which runs only through [`Runtime::run_current`].
    CurrentRocr,
    Aqlite,
}

fn client(name: &str) -> String {
    format!("{}/{name}", env::var("AQLITE_CLIENTS").unwrap())
}

/// A file of the OpenCL packages.
fn opencl(path: &str) -> String {
    format!("{}/usr/{path}", env::var("AQLITE_OPENCL").unwrap())
}

/// The code object for the first of these GPUs.
fn code_for(gpus: &str) -> String {
    client(&format!("{}.co", gpus.split(',').next().unwrap()))
}

impl Runtime {
    fn library(self) -> PathBuf {
        match self {
            Self::Rocr => {
                PathBuf::from(env::var("AQLITE_HIP").unwrap()).join("lib/libhsa-runtime64.so.1")
            }
            Self::CurrentRocr => {
                PathBuf::from(env::var("AQLITE_CURRENT").unwrap()).join("libhsa-runtime64.so.1")
            }
            Self::Aqlite => c::shared_library(),
        }
    }

    /// Runs a program that must succeed. The runtime is preloaded, since HIP's own search path
    /// leads to ROCr.
    fn run(self, machine: &Machine, program: &[&str]) -> (String, Log) {
        let library = self.library();
        let model = driver_model::library().display();
        // `hsa.c` checks the runtime alone, with huge grids whose kernels have no data.
        let runs_kernels = !program.contains(&&*client("hsa"));
        let interpreter = if runs_kernels { client("interpreter.so") } else { String::new() };
        let stand_ins = client("stand_ins.so");
        let preload = format!("{model} {stand_ins} {interpreter} {}", library.display());
        let search = format!("{}:{}", client(""), library.parent().unwrap().display());
        let mut command = machine.command("timeout");
        command.env_remove("LD_PRELOAD").args(["60", "env"]);
        command.arg(format!("LD_PRELOAD={preload}"));
        command.arg(format!("LD_LIBRARY_PATH={search}"));
        command.env("OMP_TARGET_OFFLOAD", "mandatory");
        command.env_remove("ROCR_VISIBLE_DEVICES");
        let (output, log) = machine.clone().tolerant().output(command.args(program));
        let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        assert!(
            output.status.success(),
            "{program:?} on {self:?} and {machine:?}: {}\n{out}{err}",
            output.status
        );
        // ROCr may use an event that it has just destroyed, and asks SVM about a faulting address.
        let excused = |record: &&Record| {
            let call = record.fields["call"].as_str();
            self != Self::Aqlite && matches!(call, "SET_EVENT" | "WAIT_EVENTS" | "SVM")
        };
        assert!(
            log.all("violation").is_empty() && log.all("refused").iter().all(excused),
            "{program:?} on {self:?} and {machine:?}:\n{err}"
        );
        (out.into(), log)
    }

    /// Runs a program beside today's ROCm, which needs a newer libc and so a loader of its own.
    fn run_current(self, machine: &Machine, program: &[&str]) -> String {
        let libraries = env::var("AQLITE_CURRENT").unwrap();
        let (own, opencl) = (self.library(), opencl("lib/x86_64-linux-gnu"));
        let search = format!("{}:{libraries}:{opencl}", own.parent().unwrap().display());
        let loader = [&format!("{libraries}/ld-linux-x86-64.so.2"), "--library-path", &search];
        // ROCr's images need more of the graphics driver than the model has.
        self.run(&machine.clone().env("HSA_DISABLE_IMAGE", "1"), &[&loader, program].concat()).0
    }

    /// Runs a scenario of `hsa.c` on a machine with these GPUs.
    fn scenario(self, name: &str, gpus: &str, options: &str) -> Log {
        let code = code_for(gpus);
        let machine = Machine::new(gpus).options(options);
        let (printed, log) = self.run(&machine, &[&client("hsa"), name, &code]);
        assert!(printed.ends_with("correct\n"), "{printed}");
        log
    }

    fn on_every_chip(self, name: &str) {
        for chip in CHIPS {
            self.scenario(name, chip, "");
        }
    }

    fn openmp(self, compiler: &str, chip: &str) {
        for options in ["", "small-bar", "no-sdma", "no-svm", "no-atomics,version=1.14"] {
            let machine = Machine::new(chip).options(options);
            let machine = machine.env("OPENMP_COMPILER", compiler);
            let (printed, log) = self.run(&machine, &[&client(&format!("openmp-{compiler}"))]);
            assert_eq!(printed, "correct\n");
            assert!(!log.all("dispatch").is_empty());
        }
    }
}

/// Declares each test twice, as `NAME::on_rocr` and `NAME::on_aqlite`.
macro_rules! on_both {
    ($(fn $name:ident($runtime:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($runtime: Runtime) $body

            #[test]
            fn on_rocr() {
                test(Runtime::Rocr);
            }

            #[test]
            fn on_aqlite() {
                test(Runtime::Aqlite);
            }
        }
    )*};
}

on_both! {
    fn rocminfo_lists_the_agents(runtime) {
        let (printed, _) = runtime.run(&Machine::new(&CHIPS.join(",")), &["rocminfo"]);
        for chip in CHIPS {
            assert!(printed.contains(&format!("amdgcn-amd-amdhsa--{chip}")), "{printed}");
        }
        assert!(printed.contains("*** Done ***"));
    }

    fn openmp_by_clang(runtime) {
        runtime.openmp("clang", "gfx1100");
    }

    fn openmp_by_gcc(runtime) {
        runtime.openmp("gcc", "gfx906");
    }

    fn hip_copies_launches_and_synchronises(runtime) {
        for (gpus, count) in [("gfx1100", 1), ("gfx1201", 1), ("gfx942,gfx942", 2)] {
            let (printed, log) = runtime.run(&Machine::new(gpus), &[&client("hip"), &code_for(gpus)]);
            assert_eq!(printed, format!("correct, with {count} devices\n"));
            assert!(log.all("copy").len() >= 4);
        }
    }

    fn cooperative_queues(runtime) {
        runtime.on_every_chip("cooperative");
    }

    fn scratch_grows(runtime) {
        runtime.on_every_chip("large_scratch");
    }

    fn timestamps_convert(runtime) {
        runtime.on_every_chip("timestamps");
    }

    fn copies_pass_through_every_gpu(runtime) {
        runtime.on_every_chip("copies");
        for options in ["", "xgmi", "no-atomics"] {
            runtime.scenario("copies", "gfx90a,gfx90a,gfx90a", options);
        }
    }

    fn user_memory(runtime) {
        runtime.on_every_chip("pinning");
        runtime.on_every_chip("svm");
    }

    fn queue_errors_reach_the_callback(runtime) {
        runtime.on_every_chip("queue_errors");
    }

    fn faults_and_resets_reach_the_handler(runtime) {
        runtime.scenario("memory_fault", "gfx1100,gfx1100", "");
        runtime.scenario("reset", "gfx1100,gfx1100", "");
    }

    fn samples_arrive(runtime) {
        for chip in ["gfx90a", "gfx942"] {
            runtime.scenario("sampling", chip, "pc-sampling");
        }
    }
}

#[test]
fn hip_of_both_releases_uses_every_kind_of_memory_on_aqlite() {
    for chip in ["gfx942", "gfx1100", "gfx1201"] {
        let (machine, code) = (Machine::new(chip), code_for(chip));
        let older = Runtime::Aqlite.run(&machine, &[&client("hip"), &code, "pitched"]).0;
        let current =
            Runtime::Aqlite.run_current(&machine, &[&client("hip-current"), &code, "pitched"]);
        assert_eq!([older, current], ["correct, with 1 devices\n"; 2], "{chip}");
    }
}

#[test]
fn opencl_lists_the_gpus_and_copies_a_buffer_on_aqlite() {
    let driver = opencl("lib/x86_64-linux-gnu/libamdocl64.so");
    let machine = |gpus: &str| Machine::new(gpus).env("OCL_ICD_VENDORS", &driver);
    let chips = ["gfx942", "gfx1100", "gfx1201"];
    let printed = Runtime::Aqlite.run_current(&machine(&chips.join(",")), &[&opencl("bin/clinfo")]);
    let names = printed.lines().filter_map(|line| line.strip_prefix("  Device Name"));
    let names: Vec<_> = names.map(|name| name.trim().split(':').next().unwrap()).collect();
    assert!(names == chips && !printed.contains(": error "), "{printed}");
    // The copy is a kernel of OpenCL's own, which only the interpreter can run.
    let printed = Runtime::Aqlite.run_current(&machine("gfx1100"), &[&client("opencl")]);
    assert_eq!(printed, "correct, on gfx1100\n");
}

#[test]
fn rocprofiler_register_hands_the_table_to_a_tool() {
    let program = [&client("hsa"), "little_of_everything", &code_for("gfx1100")];
    let machine =
        Machine::new("gfx1100").env("ROCPROFILER_REGISTER_LIBRARY", &client("profiler_sdk.so"));
    let machine = machine.env("ROCP_TOOL_LIBRARIES", &client("profiler_sdk.so"));
    let printed = Runtime::Aqlite.run_current(&machine, &program);
    assert!(
        printed.starts_with("profiling hsa 11800\n") && printed.contains("a queue is created\n"),
        "{printed}"
    );
    let printed =
        Runtime::Aqlite.run_current(&machine.env("HSA_TOOLS_DISABLE_REGISTER", "1"), &program);
    assert!(!printed.contains("profiling"), "{printed}");
}

/// All that a runtime told the driver and the firmware about the scenario's own queue.
fn queue_settings(runtime: Runtime, chip: &str) -> BTreeMap<String, u64> {
    let log = runtime.scenario("queues", chip, "");
    let is_ours = |record: &&Record| record.number("ring_bytes") == 2048 * 64;
    let creation = log.all("create_queue").into_iter().find(is_ours).unwrap();
    let mut settings = BTreeMap::new();
    for kind in ["create_queue", "update_queue", "cu_mask", "scratch"] {
        let same_queue = |record: &&Record| record.fields["queue"] == creation.fields["queue"];
        let record = log.all(kind).into_iter().find(same_queue).unwrap();
        for name in record.fields.keys() {
            settings.insert(format!("{kind}.{name}"), record.number(name));
        }
        settings.remove(&format!("{kind}.queue"));
    }
    settings.remove("create_queue.ring");
    // The driver takes a mask of any length, and a save area that is SVM (ROCr) or GTT (aqlite).
    settings.remove("cu_mask.bits");
    settings.remove("create_queue.save_flags");
    // System memory is the driver's own (aqlite) or pinned user memory (ROCr, mostly).
    const GTT_OR_USERPTR: u64 = 0x2 | 0x4;
    for name in ["create_queue.ring_flags", "create_queue.pointer_flags"] {
        let flags = settings.get_mut(name).unwrap();
        assert_ne!(*flags & GTT_OR_USERPTR, 0);
        *flags |= GTT_OR_USERPTR;
    }
    settings
}

#[test]
fn both_runtimes_describe_a_queue_alike() {
    for chip in CHIPS {
        let theirs = queue_settings(Runtime::Rocr, chip);
        let ours = queue_settings(Runtime::Aqlite, chip);
        for (name, value) in ours {
            assert_eq!(value, theirs[&name], "{name} on {chip}");
        }
    }
}

#[test]
fn both_runtimes_load_a_code_object_alike() {
    for (file, chip, kind) in [
        ("gfx942.co", "gfx942", "kernel"),
        ("openmp-clang", "gfx1100", "variable"),
        ("openmp-gcc", "gfx906", "pointer"),
    ] {
        let [theirs, ours] = [Runtime::Rocr, Runtime::Aqlite].map(|runtime| {
            let (printed, _) =
                runtime.run(&Machine::new(chip), &[&client("loader"), &client(file)]);
            printed.lines().map(String::from).collect::<BTreeSet<_>>()
        });
        assert!(ours.iter().any(|line| line.starts_with(kind)), "{file}");
        let differences: Vec<_> = ours.symmetric_difference(&theirs).take(20).collect();
        assert!(differences.is_empty(), "{file}: {differences:#?}");
    }
}

/// How the questions of `queries.c` start that aqlite answers otherwise. `docs/from-rocr.md` says why.
const DIFFERENT_ANSWERS: &[&str] = &[
    // The versions and the extensions.
    "system 0x1 ",
    "agent 0x16 ",
    "system 0x7 ",
    "agent 0x14 ",
    "system 0x208 ",
    // The product's name and the HDP registers.
    "agent 0xa009 ",
    "agent 0xa00e ",
    // ROCr's call convention is the same for every chip, and each of its queues is multi-producer.
    "isa 3 ",
    "isa 4 ",
    "a queue",
    // ROCr counts the host's memory twice.
    "pool 16 of host",
    "region 0x4 of host",
    // What does not apply to a kind of memory.
    "pool 17 of gpu's pool 0",
    "region 0x8 ",
    "region 0xa001 of gpu's pool 0",
    "region 0xa002 of gpu's pool 0",
    "region 0xa003 of gpu's pool 0",
    "region 0xa002 of host",
    "region 0xa003 of host",
    "link from host to gpu's pool 2",
    "hsa_amd_memory_async_copy(memory, gpu, memory, host, 1, 1, &no_signal",
    // Extended-scope pools are not regions.
    "regions of host with flags 8",
    "regions of gpu with flags 8",
    // Which engines are free, a mask that 7.2 does not give back, and queries newer than it.
    "hsa_amd_memory_copy_engine_status(gpu, gpu,",
    "system 0x209 ",
    "hsa_amd_queue_cu_get_mask(queue, 64,",
    "hsa_amd_queue_get_info(queue, 2,",
];

#[test]
fn both_runtimes_answer_alike() {
    for (chip, options) in
        CHIPS.into_iter().zip(["", "xgmi", "apu,xnack", "no-atomics", "no-peers", ""])
    {
        let machine = Machine::new(&format!("{chip},{chip}")).options(options);
        let [theirs, ours] = [Runtime::CurrentRocr, Runtime::Aqlite]
            .map(|runtime| runtime.run_current(&machine, &[&client("queries")]));
        let ours: BTreeMap<_, _> = ours.lines().filter_map(|line| line.split_once(" = ")).collect();
        let differs = |&(question, answer): &(&str, &str)| {
            let is_known = DIFFERENT_ANSWERS.iter().any(|start| question.starts_with(start));
            !is_known && ours.get(question) != Some(&answer)
        };
        let differences = theirs.lines().filter_map(|line| line.split_once(" = ")).filter(differs);
        let differences: Vec<_> = differences.map(|it| (it, ours.get(it.0))).collect();
        assert!(ours.len() > 300 && differences.is_empty(), "{chip}: {differences:#?}");
    }
}

/// The driver keeps a process's address space and event page until it ends, and aqlite what goes
/// with them. Nothing else may outlast `hsa_shut_down`, whichever call has failed.
#[test]
fn aqlite_unwinds_from_every_failing_call() {
    let program = [&client("hsa"), "little_of_everything", &code_for("gfx1100")];
    let left_after = |nth: u32| {
        let machine = Machine::new("gfx1100").env("DRIVER_MODEL_FAIL", &nth.to_string());
        let (_, log) = Runtime::Aqlite.run(&machine, &program);
        let kinds = ["descriptors", "buffers", "queues", "events", "device_bytes"];
        let left = log.all("exit").first().map(|exit| kinds.map(|kind| exit.number(kind)));
        (left.unwrap_or_default(), format!("{:?}", log.all("failed")))
    };
    let (usual, no_failure) = left_after(0);
    assert_eq!(usual[2..4], [0, 0]);
    for nth in 1.. {
        let (left, failure) = left_after(nth);
        let is_clean = left.iter().zip(&usual).all(|(left, usual)| left <= usual);
        assert!(is_clean, "{left:?}, not {usual:?}, after call {nth}: {failure}");
        if failure == no_failure {
            assert!(nth > 50);
            break;
        }
    }
}
