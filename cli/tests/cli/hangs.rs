//! What `dump` says of streams, threads, doorbells and links.

use crate::*;

/// A scene that hangs, and the two words that it prints.
struct Hang {
    process: Waiting,
    words: Vec<String>,
    _folder: tempfile::TempDir,
}

impl Hang {
    fn start(scene: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut process = Waiting::start(command(&SCENES).arg(scene).current_dir(&folder));
        let words = process.line().split(' ').map(str::to_owned).collect();
        Self { process, words, _folder: folder }
    }

    /// Takes reports of `pid` until one has every text. In those, A and B stand for the two words,
    /// MAIN for the main thread, and N for any other handle or id.
    fn expect_of(&self, pid: &str, texts: &[&str]) -> String {
        let started = std::time::Instant::now();
        loop {
            let (_, report, err) = outcome(&mut aqlite(&["dump", pid]));
            let pieces = report.split_inclusive([' ', ',', ':', '\n']).scan("", |before, piece| {
                let word = piece.trim_end_matches([' ', ',', ':', '\n']);
                let is_number =
                    word.starts_with("0x") || std::mem::replace(before, word) == "thread";
                let name = match self.words.iter().position(|it| it == word) {
                    Some(place) => ["A", "B"][place],
                    None if word == self.process.0.id().to_string() => "MAIN",
                    None if is_number => "N",
                    None => word,
                };
                Some(format!("{name}{}", &piece[word.len()..]))
            });
            let report: String = pieces.collect();
            if texts.iter().all(|text| report.contains(text)) {
                return report;
            }
            assert!(started.elapsed().as_secs() < 60, "{report}{err}");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    fn expect(&self, texts: &[&str]) -> String {
        self.expect_of(&self.process.0.id().to_string(), texts)
    }
}

#[test]
fn a_finish_that_waits_for_a_user_event_is_explained() {
    let report = Hang::start("user-event").expect(&[
        r#"
stream 0 "up\nload" on queue 0 "up\nload": 3 commands held
  command 2: dispatch scale
      waiting for user event A, which the program has not set
  command 3: wait for a signal
      waiting for signal B = 1, which no pending packet completes
  command 5: marker or packet
      waiting for signal B = 1, which no pending packet completes
stream 1 "draw" on queue 1 "draw": 1 command held
  command 2: host function
      waiting for command 2 of stream 0 "up\nload"
thread MAIN "#,
        ": waiting for stream 1 \"draw\"\n",
    ]);
    assert!(!report.contains("cycle") && report.matches("thread ").count() == 1, "{report}");
}

#[test]
fn a_cycle_through_a_stream_two_threads_a_kernel_and_a_queue_is_named() {
    Hang::start("cycle").expect(&[
        "      waiting for signal B = 1, completed by command 2 of stream 0 \"host\"\n",
        "  command 1: host function\n      running on the host\n  command 2: write of signal B\n",
        "thread N \"aqlite-stream\", called by stream 0 \"host\": waiting for signal A = 1, completed by #0 of queue 2\n",
        "thread N \"aqlite-worker\", in #0 of queue 2: waiting for signal N = 1, completed by #0 of queue 1\n",
        "dependency cycle: stream 0 \"host\" -> thread N \"aqlite-stream\" -> #0 of queue 2 -> \
         thread N \"aqlite-worker\" -> queue 1 -> stream 0 \"host\"\n",
    ]);
}

#[test]
fn a_packet_whose_doorbell_was_not_rung_is_named_and_so_is_its_active_waiter() {
    Hang::start("unrung").expect(&[
        "barrier bit, completes A\n      the doorbell has not been rung for it\nthread MAIN ",
        ": waiting for signal A = 1, completed by #",
    ]);
}

#[test]
fn an_unrung_intercept_queue_and_a_wait_for_either_of_two_signals_are_shown() {
    Hang::start("unrung-intercept").expect(&[
        "      the doorbell has not been rung for it, or an interceptor has not returned\n",
        ": waiting for signal A = 1, which no pending packet completes\n      or signal B = 1, ",
    ]);
}

#[test]
fn both_sides_of_a_link_show_the_request_that_its_server_is_inside() {
    let hang = Hang::start("stuck-link");
    let request = ": 1 request pending\n  request 1: dispatch endless\n";
    hang.expect(&[
        &format!("link \"far <away>\" at N, for queue 0{request}"),
        "  #0 running: dispatch endless, ",
        ": waiting for signal A = 1, completed by #0 of queue 0\n",
    ]);
    hang.expect_of(&hang.words[1], &[&format!("link \"far <away>\" at N{request}")]);

    // SAFETY: the server lives for as long as its parent, which has not been reaped.
    assert_eq!(unsafe { libc::kill(hang.words[1].parse().unwrap(), libc::SIGSTOP) }, 0);
    hang.expect(&["\n  shared with process B, which is stopped\n"]);
    let texts = ["process B: no runtime\n", "\n  shared with process MAIN\nprocess B is stopped"];
    hang.expect_of(&hang.words[1], &texts);
}
