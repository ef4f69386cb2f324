//! Ways in which HIP's streams have failed their users.

use crate::{Count, MOMENT, in_both_modes};
use aqlite_os_linux::stream::Parameter;
use aqlite_os_linux::{Grid, Workgroup};
use std::ffi::c_void;

#[test]
fn a_thread_in_finish_holds_up_no_other() {
    in_both_modes(|bench| {
        let (stream, gate, ran) = (bench.stream(), Count::default(), Count::default());
        gate.block(&stream);
        std::thread::scope(|scope| {
            let finisher = scope.spawn(|| stream.finish());
            std::thread::sleep(MOMENT);
            ran.launch(&stream).unwrap();
            assert_eq!((stream.query(), finisher.is_finished()), (Ok(false), false));
            gate.add();
        });
        stream.finish().unwrap();
        assert_eq!(ran.get(), 1);
    });
}

#[test]
fn a_callback_may_release_its_own_stream() {
    in_both_modes(|bench| {
        for _ in 0..20 {
            let (stream, gate) = (bench.stream(), bench.runtime.user_event().unwrap());
            let (ran, id) = (Count::default(), stream.id());
            let first = ran.launch(&stream.after(&[(&gate).into()])).unwrap();
            ran.launch(&stream).unwrap();
            let released = ran.clone();
            let event = bench.runtime.event(first).unwrap();
            event.on_complete(move |_| (drop(stream), released.add()).1).unwrap();
            gate.complete();
            ran.reach(3);
            assert!(bench.runtime.stream_from_raw(id).is_err());
        }
    });
}

#[test]
fn a_kernel_starts_after_a_slow_host_function_has_returned() {
    in_both_modes(|bench| {
        let (stream, returned, seen) = (bench.stream(), Count::default(), Count::default());
        let (host, kernel, result) = (returned.clone(), returned, seen.clone());
        let slow = move |()| {
            std::thread::sleep(MOMENT);
            host.add();
            Ok(())
        };
        stream.host_function((), slow).unwrap();
        let unrelated = stream.buffer::<u8>(1).unwrap();
        let look = move || (0..kernel.get()).for_each(|_| result.add());
        stream.launch(Grid::SINGLE, unrelated.read(), move |_, _| look()).unwrap();
        stream.finish().unwrap();
        assert_eq!(seen.get(), 1);
    });
}

#[test]
fn arguments_of_mixed_shapes_wrap_the_ring_behind_a_slow_kernel() {
    /// The arguments are three words (a length, an alignment, a byte) and that many of the byte.
    unsafe extern "C" fn check(workgroup: &mut Workgroup<'_>, intact: *mut c_void) {
        // SAFETY: see above.
        unsafe {
            let [len, alignment, byte] = *workgroup.arguments::<[usize; 3]>();
            let bytes = workgroup
                .arguments::<u8>()
                .add(size_of::<[usize; 3]>().next_multiple_of(alignment));
            let same = std::slice::from_raw_parts(bytes, len).iter().all(|&b| b == byte as u8);
            if same && bytes.addr().is_multiple_of(alignment) {
                (*intact.cast::<Count>()).add();
            }
        }
    }
    in_both_modes(|bench| {
        let stream = bench.stream_with(|options| options.kernarg_bytes = 4096);
        let intact = Count::default();
        let kernel = bench.runtime.register_kernel(check, (&raw const intact).cast_mut().cast());
        for index in 0..600usize {
            if index % 100 == 0 {
                stream.launch(Grid::SINGLE, (), |_, ()| std::thread::sleep(MOMENT / 4)).unwrap();
            }
            let head = [index * 37 % 1200, 1 << (index % 9), index];
            let bytes = vec![index as u8; head[0]];
            let parameters = [Parameter::new(&head), Parameter::new(&bytes[..]).aligned(head[1])];
            // SAFETY: these are the kernel's arguments.
            unsafe { stream.launch_raw(kernel.unwrap(), Grid::SINGLE, &parameters, Some(&[])) }
                .unwrap();
        }
        stream.finish().unwrap();
        assert_eq!(intact.get(), 600);
    });
}
