//! A tutorial's code is that of its program, and the program prints what the page says.
//!
//! The firmware and the HIP program need more tools, so `.ci/run bare-metal hip` runs those two.

use aqlite_tests::c::{Link, command, compile, repository, succeed};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{self, Child, Command, Stdio};
use std::{env, fs};

/// The blocks of a tutorial that are in this language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join("docs/tutorials").join(page)).unwrap();
    let events: Vec<Event> = Parser::new(&text).collect();
    let block = |pair: &[Event]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(tag))), Event::Text(code)] => {
            (**tag == *language).then(|| code.to_string())
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

#[test]
fn each_block_of_code_is_in_its_program() {
    let tutorials: [(&str, &str, &[&str]); 4] = [
        ("firmware.md", "rust", &["bare-metal/examples/tutorial.rs", "bare-metal/src/platform.rs"]),
        ("link.md", "rust", &["tutorials/server.rs", "tutorials/client.rs"]),
        ("c-runtime.md", "c", &["tutorials/streams.c"]),
        ("rocm.md", "cpp", &["hip/matmul.hip"]),
    ];
    let unindented = |code: &str| code.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    for (page, language, files) in tutorials {
        let read = |file| fs::read_to_string(repository().join("examples").join(file)).unwrap();
        let program = unindented(&files.iter().map(read).collect::<String>());
        let shown = blocks(page, language);
        assert!(!shown.is_empty(), "{page} shows no code");
        for block in shown {
            assert!(
                program.contains(&unindented(&block)),
                "{page} differs from {files:?}:\n{block}"
            );
        }
    }
}

#[test]
fn the_c_runtime_prints_what_its_page_says() {
    let program = compile("examples/tutorials/streams.c", Link::Static);
    assert_eq!(succeed(&mut command(&program)).0, blocks("c-runtime.md", "text")[0]);
}

/// Ends the server even if the test fails.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn the_client_prints_what_its_page_says() {
    let build = ["build", "--quiet", "--example", "server", "--example", "client"];
    succeed(Command::new(env!("CARGO")).args(build).current_dir(repository()));
    let examples = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../debug/examples");
    let socket = env::temp_dir().join(format!("aqlite-tutorial-{}", process::id()));

    // The second server finds the socket that the first has left behind.
    for _ in 0..2 {
        let mut start = Command::new(examples.join("server"));
        let mut server = Server(start.arg(&socket).stdout(Stdio::piped()).spawn().unwrap());
        let greeting = BufReader::new(server.0.stdout.take().unwrap()).lines().next();
        assert_eq!(greeting.unwrap().unwrap(), "listening");
        let mut client = Command::new(examples.join("client"));
        client.arg(&socket).arg("hello, link");
        assert_eq!(succeed(&mut client).0, blocks("link.md", "text")[0]);
    }
    fs::remove_file(socket).unwrap();
}
