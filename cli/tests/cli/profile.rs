use crate::*;

/// Each frame's name and samples, from the picture's tooltips.
pub fn frames(svg: &str) -> Vec<(String, f64)> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let picture = roxmltree::Document::parse_with_options(svg, options).unwrap();
    let titles = picture.descendants().filter(|node| node.has_tag_name("title"));
    let frame = |title: &str| {
        let (name, numbers) = title.rsplit_once(" (")?;
        Some((
            name.replace('\u{37E}', ";"),
            numbers.split(' ').next()?.replace(',', "").parse().ok()?,
        ))
    };
    titles.map(|title| frame(title.text().unwrap()).unwrap()).collect()
}

fn samples(frames: &[(String, f64)], name: &str) -> f64 {
    frames.iter().filter(|frame| frame.0 == name).map(|frame| frame.1).sum()
}

#[test]
fn time_is_shown_by_kernel_function_and_line() {
    let source = include_str!("subject.c");
    let line = 1 + source.lines().position(|line| line.contains("The hot line")).unwrap();
    for program in [&*STATIC, &*SHARED] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = aqlite(&["profile", "--rate", "9973"]);
        let table = succeed(command.arg(program).arg("busy").current_dir(&folder)).1;
        let frames = frames(&std::fs::read_to_string(folder.path().join("profile.svg")).unwrap());
        let [all, major, minor, hot] =
            ["all", AWKWARD, "minor", "hot_loop"].map(|name| samples(&frames, name));
        assert!(
            major + minor == all && hot > 0.95 * all && (2.0..4.5).contains(&(major / minor)),
            "{frames:?}"
        );
        assert!(
            table.lines().nth(1).unwrap().ends_with(&format!("subject.c:{line}  hot_loop")),
            "{table}"
        );
    }
}

/// The names of the frames above `kernel`'s that have most of its samples, from the bottom.
fn hottest_stack(svg: &str, kernel: &str) -> Vec<String> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let picture = roxmltree::Document::parse_with_options(svg, options).unwrap();
    let rectangles = picture.descendants().filter(|node| node.has_tag_name("title")).map(|title| {
        let rectangle = title.next_sibling_element().unwrap();
        let number = |name: &str| {
            let mut all = rectangle.attributes().filter(|it| it.name() == name);
            all.next_back().unwrap().value().parse::<u64>().unwrap()
        };
        (number("y"), number("x")..number("x") + number("w"))
    });
    let mut all: Vec<_> = rectangles.zip(frames(svg)).collect();
    all.sort_by_key(|((y, _), _)| std::cmp::Reverse(*y));
    let ((bottom, width), (_, samples)) = all.iter().find(|(_, it)| it.0 == kernel).unwrap();
    let above = all.iter().filter(|((y, x), _)| y < bottom && width.contains(&x.start));
    above.filter(|(_, it)| it.1 > samples / 2.0).map(|(_, it)| it.0.clone()).collect()
}

#[test]
fn a_kernels_call_stack_is_found_by_unwind_tables_or_by_frame_pointers() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    for (flags, has_stacks) in [
        ("-fomit-frame-pointer", true),
        ("-fno-omit-frame-pointer -fno-asynchronous-unwind-tables", true),
        ("-fomit-frame-pointer -fno-asynchronous-unwind-tables", false),
    ] {
        let mut cc = Command::new("cc");
        cc.arg("-O1").args(flags.split(' ')).arg(repository().join("cli/tests/cli/scenes.c"));
        cc.arg("-o").arg(&program).arg("-I").arg(prefix().join("include"));
        succeed(cc.arg(aqlite_tests::c::shared_library()));
        let (status, err, svg) = watch("profile", &program, &["stacks"]);
        let [plain, deep, switched] =
            ["plain", "deep", "switched"].map(|it| hottest_stack(&svg, it));
        assert_eq!(status, 0, "{flags}: {err}");
        for stack in [&plain, &deep, &switched] {
            assert_eq!(stack.last().unwrap(), "leaf", "{flags}: {stack:?}");
        }
        if has_stacks {
            assert_eq!(plain, ["shallow", "middle", "leaf"], "{flags}");
            assert_eq!(deep, ["[unknown callers]", "large_frame", "middle", "leaf"], "{flags}");
            assert!(switched.ends_with(&["middle".into(), "leaf".into()]), "{flags}: {switched:?}");
        }
    }
}

#[test]
fn the_pipelines_time_is_in_its_crc_kernel() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(400 << 20).unwrap();
    let (status, table, svg) = watch("profile", &PIPELINE, &[file.path().to_str().unwrap()]);
    let frames = frames(&svg);
    assert!(status == 0 && samples(&frames, "crc32") > 0.5 * samples(&frames, "all"), "{frames:?}");
    assert!(
        table.contains(".rs:")
            && frames
                .iter()
                .any(|frame| frame.0.contains("calculate") || frame.0.contains("crc32fast")),
        "{table}"
    );
}

#[test]
fn a_program_too_short_to_sample_is_told_so() {
    let (status, err, svg) = watch("profile", &STATIC, &["nothing"]);
    assert!(status == 0 && err.contains("no sample fell inside a kernel"), "{err}");
    assert!(frames(&svg).iter().any(|frame| frame.0 == "(no samples)"));
}
