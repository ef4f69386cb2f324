//! A callback's panic never unwinds past work that is under way.

use crate::support::*;
use aqlite_core::Doorbell;
use aqlite_tests::process::each_aborts;

struct Broken;

impl Doorbell for Broken {
    fn ring(&self, _: u64) {
        panic!("on purpose");
    }

    fn nudge(&self) {
        self.ring(0);
    }
}

fn with_broken_doorbell(test: fn(&Runtime, Queue)) {
    static BROKEN: &dyn Doorbell = &Broken;
    let runtime = runtime(|_| ());
    let queue = runtime.queue().unwrap();
    queue.core().doorbell().redirect(Some(&BROKEN));
    test(&runtime, queue);
}

#[test]
fn a_panic_in_a_doorbell_aborts() {
    each_aborts(&[
        || with_broken_doorbell(|_, queue| _ = queue.run(Grid::SINGLE, |_| ())),
        || with_broken_doorbell(|_, queue| queue.core().doorbell().nudge()),
        // Unwinding would free the items under their copy.
        || {
            with_broken_doorbell(|runtime, queue| {
                let stream = runtime.stream_on(queue, &stream::Options::new()).unwrap();
                _ = stream.read(&stream.buffer::<u8>(8).unwrap(), &mut [0; 8]);
            })
        },
    ]);
}

#[test]
fn a_panic_in_a_callback_of_the_runtime_aborts() {
    // In poll mode they run on the caller's thread, which could catch the panic.
    fn polled(start: fn(&Runtime)) {
        let runtime = runtime(|config| config.poll_mode = true);
        start(&runtime);
        while runtime.poll() {}
    }
    each_aborts(&[
        || polled(|it| _ = it.queue().unwrap().run(Grid::SINGLE, |_| panic!("on purpose"))),
        || {
            polled(|it| {
                let signal = it.signal(0).unwrap();
                _ = it.add_handler(&signal, Condition::Equal, 0, |_| panic!("on purpose"));
            })
        },
        || {
            polled(|it| {
                let queue = intercepted(it, 4);
                queue.observe(|_, _| panic!("on purpose")).unwrap();
                mark(it, &queue);
            })
        },
        || polled(|it| _ = it.stream().unwrap().host_function((), |()| panic!("on purpose"))),
    ]);
}
