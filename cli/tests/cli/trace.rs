use crate::*;
use serde_json::Value;
use std::collections::BTreeSet;
use std::io::Write;

pub fn events(trace: &str, phase: &str) -> Vec<Value> {
    let mut trace: Value = serde_json::from_str(trace).unwrap();
    let Value::Array(events) = trace["traceEvents"].take() else { panic!("no events") };
    events.into_iter().filter(|event| event["ph"] == phase).collect()
}

pub fn names(spans: &[Value]) -> Vec<&str> {
    spans.iter().map(|span| span["name"].as_str().unwrap()).collect()
}

/// In nanoseconds.
fn times(event: &Value) -> std::ops::Range<u64> {
    let [start, length] =
        ["ts", "dur"].map(|key| (event[key].as_f64().unwrap_or(0.0) * 1e3).round() as u64);
    start..start + length
}

#[test]
fn two_queues_get_two_tracks_and_an_arrow() {
    for program in [&*STATIC, &*SHARED] {
        let (status, table, trace) = watch("trace", program, &["chain"]);
        assert_eq!(status, 7);
        let spans = events(&trace, "X");
        assert_eq!(names(&spans), [AWKWARD, "barrier-and", "unnamed"]);
        assert!(spans[0]["tid"] != spans[1]["tid"] && spans[1]["tid"] == spans[2]["tid"]);
        assert!(
            times(&spans[0]).end <= times(&spans[1]).end
                && times(&spans[1]).end <= times(&spans[2]).start
        );
        assert_eq!(spans[1]["args"]["waits_for"][0], spans[0]["args"]["completes"]);
        for (phase, span) in [("s", &spans[0]), ("f", &spans[1])] {
            let [end] = &events(&trace, phase)[..] else { panic!("{trace}") };
            assert!(end["tid"] == span["tid"] && times(span).contains(&times(end).start));
            // Perfetto attaches an end to the last slice that began on its track, and points the
            // arrow from the earlier of the two. Events of one moment keep the file's order.
            let marks = events(&trace, "i");
            let mark = marks.iter().find(|it| it["tid"] == end["tid"] && it["ts"] == end["ts"]);
            assert!(trace.contains(&format!("{}}},\n{{\"ph\":\"{phase}\"", mark.unwrap()["name"])));
        }
        assert!(trace.contains(r#""name":"queue 1""#));
        assert!(
            table.contains(&format!("1  {AWKWARD}\n"))
                && table.contains("3 packets, 0 records dropped"),
            "{table}"
        );
    }
}

#[test]
fn no_arrow_comes_from_a_signal_that_a_barrier_did_not_see() {
    let (_, _, trace) = watch("trace", &STATIC, &["rearmed"]);
    let spans = events(&trace, "X");
    let fresh =
        &spans.iter().find(|it| it["name"] == "barrier-or").unwrap()["args"]["waits_for"][1];
    let marks = events(&trace, "i");
    let seen: Vec<_> = names(&marks).into_iter().filter(|name| name.starts_with("sees")).collect();
    assert_eq!(seen, [format!("sees {}", fresh.as_str().unwrap())]);
}

#[test]
fn every_packet_of_the_pipeline_has_one_span() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(20 << 20).unwrap();
    let (status, _, trace) = watch("trace", &PIPELINE, &[file.path().to_str().unwrap()]);
    let spans = events(&trace, "X");
    let count = |name: &str| names(&spans).iter().filter(|it| **it == name).count();
    assert_eq!(
        (status, ["crc32", "combine", "barrier-and"].map(count), spans.len()),
        (0, [80, 5, 10], 95)
    );
    assert_apart(&spans);
}

/// No two spans of one track overlap.
fn assert_apart(spans: &[Value]) {
    let mut all: Vec<_> = spans.iter().map(|it| (it["tid"].as_u64(), times(it))).collect();
    all.sort_by_key(|(track, times)| (*track, times.start));
    for [(track, earlier), (next_track, later)] in all.array_windows() {
        assert!(track != next_track || earlier.end <= later.start, "{earlier:?} {later:?}");
    }
}

/// Each span as `TRACK: NAME`, with the bytes that it moves.
pub fn spans_by_track(trace: &str) -> Vec<String> {
    let tracks = events(trace, "M");
    let describe = |span: &Value| {
        let track =
            tracks.iter().find(|it| it["name"] == "thread_name" && it["tid"] == span["tid"]);
        let bytes = span["args"].get("bytes").map(|it| format!(" {it}")).unwrap_or_default();
        let [track, name] = [&track.unwrap()["args"], span].map(|it| it["name"].as_str().unwrap());
        format!("{track}: {name}{bytes}")
    };
    events(trace, "X").iter().map(describe).collect()
}

#[test]
fn dispatches_that_overlap_are_on_separate_tracks() {
    let (status, _, trace) = watch("trace", &SCENES, &["overlap"]);
    let (spans, tracks) = (events(&trace, "X"), spans_by_track(&trace));
    assert_eq!((status, spans.len()), (0, 200));
    assert_apart(&spans);
    for track in ["queue 0: relay", "queue 0, overlap 1: relay"] {
        assert!(tracks.iter().any(|it| it == track), "{tracks:?}");
    }
}

#[test]
fn copies_and_host_functions_are_on_tracks_with_the_programs_names() {
    let (status, err, trace) = watch("trace", &SCENES, &["named"]);
    let mut spans = spans_by_track(&trace);
    spans.retain(|span| !span.starts_with(AWKWARD) || !span.ends_with("barrier-and"));
    spans.sort();
    let expected = [
        "copies: copy 100".into(),
        "copies: copy 200".into(),
        "plain (queue 0): barrier-and".into(),
        format!("{AWKWARD} (queue 1): copy 400"),
        format!("{AWKWARD} (queue 1): fill 300"),
        format!("{AWKWARD} (queue 1), host: callback"),
        format!("{AWKWARD} (queue 1), host: host function"),
    ];
    assert_eq!((status, BTreeSet::from_iter(spans)), (0, expected.into()), "{err}");
    // From the asynchronous copy to the barrier.
    assert_eq!(events(&trace, "f").len(), 1, "{trace}");
}

#[test]
fn rusts_host_functions_and_callbacks_have_their_paths() {
    let (status, err, trace) = watch("trace", &own_example("named-stream"), &[]);
    let expected = ["main::{{closure}}", "note"];
    let expected = expected.map(|it| format!("déjà \"vu\" (queue 0), host: named_stream::{it}"));
    assert_eq!((status, spans_by_track(&trace)), (0, expected.into()), "{err}");
}

#[test]
fn a_links_dispatches_have_its_name_and_its_kernels() {
    let (status, err, trace) = watch("trace", &SCENES, &["link"]);
    let expected = vec!["queue 0 on link far <away>: quick".to_owned()];
    assert_eq!((status, spans_by_track(&trace)), (0, expected), "{err}");
}

#[test]
fn a_streams_kernels_have_their_names() {
    let (status, _, trace) = watch("trace", &STATIC, &["streams"]);
    let mut spans = events(&trace, "X");
    spans.retain(|span| span["cat"] == "kernel");
    assert_eq!((status, names(&spans)), (0, ["plain", "printing"].repeat(2)));

    let (histogram, file) = (example("histogram"), tempfile::NamedTempFile::new().unwrap());
    file.as_file().set_len(5 << 20).unwrap();
    for mode in ["direct", "worker", "replay"] {
        let arguments = [file.path().to_str().unwrap(), "--mode", mode];
        let (status, _, trace) = watch("trace", &histogram, &arguments);
        let mut spans = events(&trace, "X");
        spans.retain(|span| span["cat"] == "kernel" || span["cat"] == "copy");
        let (own, built_in): (Vec<&str>, Vec<&str>) =
            names(&spans).into_iter().partition(|name| name.starts_with("histogram::"));
        assert_eq!((status, own.len()), (0, 2), "{mode}: {own:?}");
        assert!(built_in.contains(&"copy"), "{mode}: {built_in:?}");
        assert!(
            built_in.iter().all(|name| ["copy", "fill"].contains(name)),
            "{mode}: {built_in:?}"
        );
    }
}

#[test]
fn a_crash_leaves_a_trace_that_names_the_kernel() {
    let (status, err, trace) = watch("trace", &STATIC, &["crash"]);
    let spans = events(&trace, "X");
    assert_eq!((status, names(&spans)), (128 + libc::SIGABRT, vec!["unnamed", "doomed"]));
    assert!(spans[0]["args"]["unfinished"].is_null() && spans[1]["args"]["unfinished"] == true);
    assert!(err.contains("unfinished at the end: doomed") && err.contains("SIGABRT"), "{err}");
}

#[test]
fn ending_a_hung_program_still_gives_its_trace() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = aqlite(&["trace", "-o", file.path().to_str().unwrap()]);
    let mut tracer = Waiting::start(command.arg(&*STATIC).arg("deadlock").stderr(Stdio::null()));
    tracer.line();
    tracer.signal(libc::SIGINT);
    let _open = tracer.0.stdin.take();
    assert_eq!(tracer.0.wait().unwrap().code(), Some(128 + libc::SIGINT));
    assert!(names(&events(&std::fs::read_to_string(file).unwrap(), "X")).contains(&"stuck"));
}

#[test]
fn many_laps_of_the_channel_drop_nothing() {
    let (status, err, trace) = watch("trace", &STATIC, &["flood", "300000"]);
    assert_eq!((status, trace.matches(r#""ph":"X""#).count()), (0, 300_000));
    assert!(
        err.contains("300000 packets, 0 records dropped") && !trace.contains("unfinished"),
        "{err}"
    );
}

#[test]
fn a_tracer_that_stops_holds_nothing_up_for_good_and_counts_what_it_missed() {
    let (file, log) =
        (tempfile::NamedTempFile::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut command = aqlite(&["trace", "-o", file.path().to_str().unwrap()]);
    let mut tracer = Waiting::start(
        command.arg(&*STATIC).args(["unheard", "140000"]).stderr(log.reopen().unwrap()),
    );
    assert_eq!(tracer.line(), "ready");
    tracer.signal(libc::SIGSTOP);
    tracer.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    assert_eq!(tracer.line(), "done");
    tracer.signal(libc::SIGCONT);
    assert!(tracer.0.wait().unwrap().success());

    let [trace, err] = [file, log].map(|file| std::fs::read_to_string(file).unwrap());
    let dropped = serde_json::from_str::<Value>(&trace).unwrap()["otherData"]["dropped_records"]
        .as_u64()
        .unwrap();
    let kept = 2 * trace.matches(r#""ph":"X""#).count() - trace.matches("unfinished").count();
    assert!(dropped > 0 && err.contains(&format!("{dropped} records dropped")), "{err}");
    assert_eq!(kept as u64 + dropped, 2 * 140_000);
}

#[test]
fn under_nohup_the_program_still_ignores_a_hang_up() {
    let mut nohup = command(Path::new("nohup"));
    nohup.args([env!("CARGO_BIN_EXE_aqlite"), "trace", "-o", "/dev/null", "sh", "-c"]);
    assert_eq!(outcome(nohup.arg(format!("kill -HUP $$; {:?} chain", *STATIC))).0, 7);
}

#[test]
fn a_scripts_programs_share_one_trace() {
    let script = format!("{0:?} chain; {0:?} chain; exit 0", *STATIC);
    let spans = events(&watch("trace", Path::new("sh"), &["-c", &script]).2, "X");
    assert!(spans.len() == 6 && spans[0]["pid"] != spans[3]["pid"]);
}
