//! Waits inside a sampling callback, and a kernel's calls on a session.

use crate::*;
use aqlite_os_linux::sampling::{Sampler, SamplingOptions};

fn start(runtime: &Runtime, mut callback: impl FnMut() + Send + 'static) -> Sampler {
    let sampler = runtime.sampler(&SamplingOptions::every_microseconds(200), move |samples| {
        samples.for_each(drop);
        callback();
    });
    sampler.inspect(|it| it.start().unwrap()).unwrap()
}

fn spin(_: &mut Workgroup) {
    let started = Instant::now();
    while started.elapsed() < MOMENT {}
}

#[test]
fn a_callback_dispatches_and_waits() {
    in_each_mode(|runtime| {
        let ([queue, own], (runs, count)) = ([(); 2].map(|()| runtime.queue().unwrap()), counter());
        let sampler = start(runtime, move || {
            own.run(Grid::new_1d(2, 1), |_| _ = count.fetch_add(1, SeqCst)).unwrap()
        });
        queue.run(Grid::SINGLE, spin).unwrap();
        sampler.stop().unwrap();
        assert!(runs.load(SeqCst) >= 2);
    });
}

#[test]
fn a_kernel_flushes_stops_and_drops_a_session() {
    in_each_mode(|runtime| {
        let (queue, (calls, count)) = (runtime.queue().unwrap(), counter());
        let sampler = Mutex::new(Some(start(runtime, move || _ = count.fetch_add(1, SeqCst))));
        let meddle = |group: &mut Workgroup| {
            spin(group);
            let sampler = sampler.lock().unwrap().take().unwrap();
            assert_eq!(
                (sampler.flush(), calls.load(SeqCst) > 0, sampler.stop()),
                (Ok(()), true, Ok(()))
            );
        };
        assert_eq!(queue.run(Grid::SINGLE, meddle), Ok(()));
    });
}

#[test]
fn dropping_a_session_ends_a_wait_in_its_callback() {
    in_each_mode(|runtime| {
        let (gate, (sender, outcomes)) = (runtime.signal(1).unwrap(), std::sync::mpsc::channel());
        let mut options = SamplingOptions::every_microseconds(200);
        options.latency = PATIENCE;
        let sampler = runtime.sampler(&options, move |samples| {
            samples.for_each(drop);
            sender.send(gate.wait_for_completion()).unwrap();
        });
        let sampler = sampler.inspect(|it| it.start().unwrap());
        runtime.queue().unwrap().run(Grid::SINGLE, spin).unwrap();
        drop(sampler);
        assert_eq!(outcomes.try_recv(), Ok(Err(Error::Cancelled)));
    });
}
