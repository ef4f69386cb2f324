use crate::{all_of, runtime};
use aqlite_os_linux::stream::{After, Buffer, Enqueue, Event, Launch, Options, Parameter, Stream};
use aqlite_os_linux::{Config, Error, Grid, Order, Result, Runtime, Signal, Workgroup};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn count(on: &Enqueue, ran: &Arc<AtomicUsize>) -> Result<Event> {
    let ran = ran.clone();
    on.launch(Grid::SINGLE, (), move |_, ()| _ = ran.fetch_add(1, SeqCst))
}

/// A stream whose first command waits for the signal.
fn held(runtime: &Runtime) -> (Stream, Signal, Event) {
    let (stream, gate) = (runtime.stream().unwrap(), runtime.signal(1).unwrap());
    let event = stream.after(&[(&gate).into()]).marker().unwrap();
    (stream, gate, event)
}

fn release(stream: &Stream, gate: &Signal) {
    gate.store(0, Order::Release);
    stream.finish().unwrap();
}

#[test]
fn a_kibi_of_streams() {
    // Each stream takes a queue, and by default there are no more of those.
    fill_with_streams(1024, Error::TooManyQueues);
    fill_with_streams(1025, Error::TooManyStreams);
}

fn fill_with_streams(queues: u32, refusal: Error) {
    let mut config = Config::new();
    (config.workers, config.queues) = (2, queues);
    let (runtime, ran) = (Runtime::with_config(&config).unwrap(), Arc::default());
    let (mut streams, cause) = all_of(|| runtime.stream());
    assert_eq!((streams.len(), cause), (1024, refusal));
    streams.pop();
    streams.push(runtime.stream().unwrap());
    streams.iter().for_each(|stream| _ = count(stream, &ran).unwrap());
    assert_eq!((streams.iter().try_for_each(Stream::finish), ran.load(SeqCst)), (Ok(()), 1024));
}

#[test]
fn a_kibi_of_commands() {
    let (runtime, ran) = (runtime(), Arc::default());
    let (stream, gate, _) = held(&runtime);
    let (events, cause) = all_of(|| count(&stream.try_now(), &ran));
    // The marker and its wait list take the other two places.
    assert_eq!((events.len(), cause), (1022, Error::WouldBlock));
    release(&stream, &gate);
    assert_eq!(ran.load(SeqCst), 1022);
}

#[test]
fn more_observed_commands_than_signals() {
    let (runtime, ran) = (runtime(), Arc::default());
    let (stream, gate, _) = held(&runtime);
    let (events, cause) = all_of(|| count(&stream.observed().try_now(), &ran));
    assert!(events.len() >= 120 && cause == Error::WouldBlock, "{}, {cause}", events.len());
    release(&stream, &gate);
    assert_eq!(ran.load(SeqCst), events.len());
}

#[test]
fn a_kibi_of_callbacks() {
    let (runtime, calls) = (runtime(), Arc::new(AtomicUsize::new(0)));
    let (stream, gate, event) = held(&runtime);
    let add = || {
        let calls = calls.clone();
        stream.event(event)?.on_complete(move |_| _ = calls.fetch_add(1, SeqCst))
    };
    (0..1024).try_for_each(|_| add()).unwrap();
    std::thread::scope(|scope| {
        let next = scope.spawn(add);
        std::thread::sleep(std::time::Duration::from_millis(100));
        let waited = !next.is_finished();
        gate.store(0, Order::Release);
        assert_eq!((waited, next.join().unwrap()), (true, Ok(())));
    });
    assert_eq!((stream.finish(), calls.load(SeqCst)), (Ok(()), 1025));
}

#[test]
fn a_mebibyte_of_arguments() {
    let runtime = runtime();
    let (stream, gate, _) = held(&runtime);
    let buffer = stream.buffer::<u8>(513 << 10).unwrap();
    let write =
        |byte: u8, len: usize| stream.try_now().write(&buffer.slice(0..len)?, &vec![byte; len]);
    assert_eq!(write(9, (256 << 10) + 1), Err(Error::ArgumentsTooLarge));
    let (events, cause) = all_of(|| write(7, 63 << 10));
    assert_eq!((events.len(), cause), (16, Error::WouldBlock));
    release(&stream, &gate);
    assert_eq!(buffer.map().unwrap()[(63 << 10) - 1..][..2], [7, 0]);
}

#[test]
fn a_block_of_half_a_mebibyte() {
    extern "C" fn last_byte(group: &mut Workgroup<'_>, seen: *mut std::ffi::c_void) {
        unsafe { *seen.cast() = *group.arguments::<u8>().add((511 << 10) - 1) };
    }
    let (runtime, mut seen) = (runtime(), 0u8);
    let kernel = runtime.register_kernel(last_byte, (&raw mut seen).cast()).unwrap();
    let stream = runtime.stream().unwrap();
    let launch = |len: usize| unsafe {
        stream.launch_raw(kernel, Grid::SINGLE, &[Parameter::new(&vec![7u8; len][..])], None)
    };
    assert_eq!(launch((512 << 10) + 1), Err(Error::ArgumentsTooLarge));
    stream.wait(launch(511 << 10).unwrap()).unwrap();
    assert_eq!(seen, 7);
}

#[test]
fn a_quarter_mebibyte_of_printing() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/printing");
    let (runtime, file, mut options) =
        (runtime(), std::fs::File::create(path).unwrap(), Options::new());
    options.print_to = file.as_raw_fd();
    let stream = runtime.stream_with(&options).unwrap();
    let printed = stream.launch(Launch::new(Grid::SINGLE).printing(), (), |group, ()| {
        let (lines, cause) = all_of(|| group.print(format_args!("{:1024}", "")));
        assert_eq!((lines.len(), cause), (256, Error::OutOfMemory));
    });
    stream.wait(printed.unwrap()).unwrap();
    assert_eq!(file.metadata().unwrap().len(), 256 << 10);
}

#[test]
fn a_wait_list_of_sixty_four() {
    let (runtime, ran) = (runtime(), Arc::default());
    let (stream, gates) =
        (runtime.stream().unwrap(), [(); 65].map(|()| runtime.signal(1).unwrap()));
    let list = gates.each_ref().map(After::from);
    assert_eq!(count(&stream.after(&list), &ran), Err(Error::InvalidSize));
    count(&stream.after(&list[..64]), &ran).unwrap();
    gates[..63].iter().for_each(|gate| gate.store(0, Order::Release));
    assert_eq!(stream.finish_within(std::time::Duration::from_millis(50)), Err(Error::Timeout));
    release(&stream, &gates[63]);
    assert_eq!(ran.load(SeqCst), 1);
}

#[test]
fn sixteen_buffers_in_a_command_and_sixty_four_in_a_recording() {
    let runtime = runtime();
    let stream = runtime.stream().unwrap();
    let buffers = [(); 65].map(|()| stream.buffer::<u8>(1).unwrap());
    let four = |it: &[Buffer<u8>]| (it[0].read(), it[1].read(), it[2].read(), it[3].read());
    let sixteen =
        || (four(&buffers), four(&buffers[4..]), four(&buffers[8..]), four(&buffers[12..]));
    let seventeen = (sixteen(), buffers[16].read());
    assert_eq!(stream.launch(Grid::SINGLE, seventeen, |_, _| ()), Err(Error::InvalidSize));
    stream.launch(Grid::SINGLE, sixteen(), |_, _| ()).unwrap();

    let (mut recording, mut rest) = (stream.recording(1 << 20).unwrap(), buffers.iter());
    let (fills, cause) = all_of(|| recording.fill(rest.next().unwrap(), &[1]));
    assert_eq!((fills.len(), cause), (64, Error::RecordingFull));
    stream.replay(&recording).unwrap();
    assert_eq!(buffers.iter().position(|it| it.map().unwrap()[0] != 1), Some(64));
}
