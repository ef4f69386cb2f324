use crate::*;
use serde_json::Value;
use std::fs;

#[test]
fn info_lists_agents_and_says_why_there_is_no_gpu() {
    let mut command = aqlite_tests::driver_model::Machine::new("gfx90a")
        .options("no-permission")
        .command(env!("CARGO_BIN_EXE_aqlite"));
    let text = succeed(command.arg("info")).0;
    let facts: Value = serde_json::from_str(&succeed(command.arg("--json")).0).unwrap();
    let (cpu, problem) = (&facts["agents"][1], facts["gpu_problems"][0].as_str().unwrap());
    assert_eq!(
        (cpu["type"].as_str(), cpu["sampling"][0]["unit"].as_str()),
        (Some("cpu"), Some("microseconds"))
    );
    assert!(facts["agents"][0]["pools"][0]["bytes"].as_u64() > Some(0));
    assert_eq!(facts["limits"]["queues"], 1024);
    assert!(problem.contains("/dev/kfd") && text.contains(problem), "{text}");
    assert!(text.contains(cpu["name"].as_str().unwrap()) && text.contains("  pool "), "{text}");
}

#[test]
fn selftest_passes_on_the_cpu_agent_with_no_library() {
    let report = succeed(aqlite(&["selftest"]).env_remove("AQLITE_LIB")).0;
    assert!(report.contains("CPU agent") && report.contains("vector add"), "{report}");
}

#[test]
fn run_finds_the_library_beside_itself_or_says_how_to_build_it() {
    let root =
        tempfile::Builder::new().prefix("a root").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [bin, lib] = ["bin", "lib/aqlite"].map(|folder| root.path().join(folder));
    for folder in [&bin, &lib] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::hard_link(env!("CARGO_BIN_EXE_aqlite"), bin.join("aqlite")).unwrap();
    // Linked as if for ROCr: nothing in it says where aqlite is.
    let program = root.path().join("program");
    let mut cc = Command::new("cc");
    cc.arg(repository().join("cli/tests/cli/subject.c"))
        .arg("-o")
        .arg(&program)
        .arg("-I")
        .arg(prefix().join("include"));
    succeed(cc.arg(aqlite_tests::c::shared_library()));

    let mut run = command(&bin.join("aqlite"));
    run.env_remove("AQLITE_LIB").args(["run", "--"]).arg(&program).arg("chain");
    let (status, _, err) = outcome(&mut run);
    let advice = format!("make install PREFIX={:?}\n", root.path().canonicalize().unwrap());
    assert!(status == 1 && err.ends_with(&advice) && err.lines().count() == 1, "{err}");

    fs::copy(aqlite_tests::c::shared_library(), lib.join("libhsa-runtime64.so.1")).unwrap();
    assert_eq!(outcome(&mut run), (7, String::new(), String::new()));
    assert_eq!(outcome(run.env("AQLITE_LIB", prefix().join("lib/aqlite"))).0, 7);
    let (status, _, err) = outcome(run.env("AQLITE_LIB", "missing.so"));
    assert!(status == 1 && err.contains("missing.so"), "{err}");
}

#[test]
fn what_cannot_work_gets_one_line_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old"), "kept").unwrap();
    for action in ["trace", "profile"] {
        for (output, program, status, words) in [
            ("new", "./missing", 127, "cannot run \"./missing\": No such file"),
            ("old", "./old", 126, "cannot run \"./old\": Permission denied"),
            ("new", "old", 127, "not in PATH; for the file in this folder, write \"./old\""),
            ("no/folder", "echo", 1, "cannot write \"no/folder\", the file for -o: No such file"),
            (".", "echo", 1, "cannot write \".\", the file for -o: Is a directory"),
            ("new", "true", 1, "\"true\" never started aqlite"),
        ] {
            let (code, out, err) =
                outcome(aqlite(&[action, "-o", output, "--", program]).current_dir(&folder));
            assert_eq!((code, out.as_str(), err.lines().count()), (status, "", 1), "{err}");
            assert!(err.contains(words), "{err}");
        }
    }
    assert_eq!(outcome(&mut aqlite(&["run", "--", "./missing"])).0, 127);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(folder.path().join("old")).unwrap(), "kept");
}

#[test]
fn a_program_that_shows_no_runtime_gets_the_advice_that_fits_it() {
    let folder = tempfile::tempdir().unwrap();
    let advice = |program: &Path, argument: &str| {
        let mut trace = aqlite(&["trace", "-o", "result"]);
        trace.arg(program).arg(argument).env_remove("AQLITE_LIB").current_dir(&folder);
        let (status, _, err) = outcome(trace.stdin(Stdio::null()));
        assert!(status == 1 && err.contains("never started aqlite"), "{err}");
        err
    };
    let err = advice(&own_example("core-only"), "");
    assert!(err.contains("aqlite-core alone") && !err.contains("drop-in"), "{err}");
    let err = advice(&STATIC, "aloof");
    assert!(err.contains("ended before it started a runtime") && !err.contains("drop-in"), "{err}");
    let err = advice(&SHARED, "aloof");
    assert!(err.contains("it uses ROCm, but") && err.contains("make install PREFIX="), "{err}");
}

#[test]
fn bash_completes_an_action_and_its_options() {
    let script = succeed(&mut aqlite(&["completions", "bash"])).0;
    for (words, expected) in [("prof", "profile\n"), ("profile --ra", "--rate\n")] {
        let complete = format!(
            r#"{script}
            COMP_WORDS=(aqlite {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _aqlite aqlite "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(succeed(Command::new("bash").args(["-c", &complete])).0, expected);
    }
}

#[test]
fn a_runtime_of_another_version_is_named_as_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let trace = |script: &str| {
        let mut command = aqlite(&["trace", "-o", "result", "--", "sh", "-c", script]);
        outcome(command.arg(&*STATIC).current_dir(&folder))
    };
    // To the program, each of these makes the channel another version's.
    let resize = r#"truncate -s +4096 "$AQLITE_PROBE""#;
    let reformat = r#"printf x | dd of="$AQLITE_PROBE" bs=1 seek=8 conv=notrunc status=none"#;
    for change in [resize, reformat] {
        let (status, _, err) = trace(&format!(r#"{change}; "$0" chain"#));
        assert!(status == 1 && err.contains("runs on another version of aqlite"), "{err}");
    }
    let (status, _, err) = trace(&format!(r#""$0" chain; {resize}; "$0" chain"#));
    assert!(status == 7 && err.contains("left out 1 of"), "{err}");

    let (other, text) = (folder.path().join("other"), "no channel, though the variable names it");
    fs::write(&other, text).unwrap();
    assert_eq!(outcome(command(&STATIC).arg("chain").env("AQLITE_PROBE", &other)).0, 7);
    assert_eq!(fs::read_to_string(other).unwrap(), text);
}

#[test]
fn emulate_picks_the_library_with_the_emulator_and_names_the_processor() {
    let folder = tempfile::tempdir().unwrap();
    let mut run =
        aqlite(&["run", "--emulate", "gfx1101", "--", "printenv", "AQLITE_EMULATE", "LD_PRELOAD"]);
    let (status, _, err) = outcome(run.env("AQLITE_LIB", folder.path()));
    assert!(status == 1 && err.contains("/emulator/libhsa-runtime64.so.1"), "{err}");

    let library = folder.path().join("emulator/libhsa-runtime64.so.1");
    fs::create_dir(library.parent().unwrap()).unwrap();
    fs::copy(aqlite_tests::c::shared_library(), &library).unwrap();
    assert_eq!(succeed(&mut run).0, format!("gfx1101\n{}\n", library.display()));
    let (status, _, err) = outcome(&mut aqlite(&["run", "--emulate", "gfx90a", "--", "true"]));
    assert!(status == 2 && err.contains("gfx1100"), "{err}");
}
