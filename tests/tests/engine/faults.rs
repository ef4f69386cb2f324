use crate::support::*;

#[test]
fn a_wait_for_a_packet_whose_queue_faults_ends_with_the_cause_and_the_callback_runs_once() {
    threaded(|runtime| {
        let (queue, (sender, errors)) = (sized(runtime, 4), std::sync::mpsc::channel());
        queue.on_error(|_| panic!("this one is replaced")).unwrap();
        queue.on_error(move |cause| sender.send(cause).unwrap()).unwrap();
        let gate = hold(runtime, &queue);
        submit(
            &queue,
            KernelDispatch::new(kernel(runtime, |group| group.trap()), Grid::new_1d(9, 1)),
        );
        let behind = [(); 2].map(|()| mark(runtime, &queue));
        thread::scope(|threads| {
            let waiters = [
                threads.spawn(|| behind[0].wait_for_completion()),
                threads.spawn(|| {
                    wait_any([behind[1].until(Condition::Equal, 0)], Wait::FOREVER).map(drop)
                }),
                threads.spawn(|| queue.core().reserve(4, Wait::FOREVER).map(drop)),
            ];
            thread::sleep(MOMENT);
            open(&gate);
            assert_eq!(waiters.map(|it| it.join().unwrap()), [Err(Error::KernelTrap); 3]);
        });
        assert_eq!(errors.iter().collect::<Vec<_>>(), [Error::KernelTrap]);
        assert_eq!((queue.close(), queue.fault()), (3, Some(Error::KernelTrap)));
    });
}

#[test]
fn a_malformed_packet_faults_its_queue_alone_after_those_before_it_have_run() {
    threaded(|runtime| {
        let (log, bystander) = (Log::new(runtime), runtime.queue().unwrap());
        let shaped = |grid| KernelDispatch::new(log.dispatch(0).kernel_object, grid).into();
        let mut empty_slot = Packet::from(log.dispatch(0));
        empty_slot.set_header(Header::INVALID);
        let cases: [(Packet, Error); _] = [
            (empty_slot, Error::InvalidPacket),
            (AgentDispatch::new(1, [0; 4]).into(), Error::InvalidPacket),
            (VendorPacket::new(1, [0; 13]).into(), Error::InvalidPacket),
            (shaped(Grid::new_1d(0, 1)), Error::InvalidGrid),
            (shaped(Grid::new_3d([u32::MAX, 641, 6_700_417], [1; 3])), Error::InvalidGrid),
            (shaped(Grid::new_1d(1, 0)), Error::InvalidWorkgroup),
            (shaped(Grid::new_1d(1, 257)), Error::InvalidWorkgroup),
            (log.dispatch(0).group_memory((64 << 10) + 1).into(), Error::GroupMemoryTooLarge),
            (KernelDispatch::new(KernelObject(0x1000), Grid::SINGLE).into(), Error::InvalidKernel),
            (log.dispatch(0).completion(SignalHandle(0x1000)).into(), Error::InvalidSignal),
            (Barrier::and([SignalHandle(0x1000)]).into(), Error::InvalidSignal),
        ];
        let mut options = QueueOptions::new();
        options.max_workgroup_size = 256;
        for (n, (packet, cause)) in (1..).zip(cases) {
            let (queue, done) = (runtime.queue_with(&options).unwrap(), runtime.signal(1).unwrap());
            let after = log.dispatch(0).completion(done.handle());
            unsafe { queue.submit(&[log.dispatch(n).into(), packet, after.into()]) }.unwrap();
            assert_eq!((completion(&done), queue.fault()), (Err(cause), Some(cause)), "{packet:?}");
            assert_eq!((log.seen(), queue.close()), ((1..=n).collect(), 2));
            drain(runtime, &bystander);
        }
    });
}

#[test]
fn a_barrier_on_failed_work_faults_its_queue_unless_told_to_stay_blocked() {
    threaded(|runtime| {
        let mut options = QueueOptions::new();
        for inherit in [true, false] {
            options.inherit_failures = inherit;
            let queue = runtime.queue_with(&options).unwrap();
            let (dependency, behind) = (hold(runtime, &queue), mark(runtime, &queue));
            thread::sleep(MOMENT);
            dependency.fail(Error::KernelTrap);
            if !inherit {
                thread::sleep(MOMENT);
                open(&dependency);
            }
            assert_eq!(completion(&behind).err(), inherit.then_some(Error::DependencyFailed));
        }
    });
}

#[test]
fn destroying_a_signal_that_a_barrier_waits_for_faults_the_queue() {
    threaded(|runtime| {
        let queue = runtime.queue().unwrap();
        let (gate, behind) = (hold(runtime, &queue), mark(runtime, &queue));
        thread::sleep(MOMENT);
        drop(gate);
        assert_eq!(completion(&behind), Err(Error::InvalidSignal));
    });
}

#[test]
fn a_fault_raised_from_outside_reaches_a_queue_that_rests_at_a_barrier() {
    threaded(|runtime| {
        let queue = runtime.queue().unwrap();
        let (_gate, behind) = (hold(runtime, &queue), mark(runtime, &queue));
        thread::sleep(MOMENT);
        queue.core().raise(Error::DeviceLost);
        assert_eq!(behind.wait(Condition::Equal, 0, PATIENCE), Err(Error::DeviceLost));
    });
}

#[test]
fn closing_waits_for_running_workgroups_skips_the_rest_and_is_no_fault() {
    threaded(|runtime| {
        let (queue, (inside, count)) = (runtime.queue().unwrap(), counter());
        queue.on_error(|cause| panic!("{cause}")).unwrap();
        let slow = kernel(runtime, move |_| {
            count.fetch_add(1, SeqCst);
            thread::sleep(MOMENT);
            count.fetch_sub(1, SeqCst);
        });
        // Nearly as many workgroups as a 64-bit count holds.
        let (done, endless) =
            (runtime.signal(1).unwrap(), Grid::new_3d([u32::MAX, 641, 6_700_416], [1; 3]));
        submit(&queue, KernelDispatch::new(slow, endless).completion(done.handle()));
        let behind = mark(runtime, &queue);
        eventually(|| inside.load(SeqCst) > 0);
        queue.inactivate();
        assert_eq!((inside.load(SeqCst), queue.close()), (0, 2));
        assert_eq!([done.failure(), behind.failure()], [Some(Error::Closed); 2]);
        assert_eq!(queue.run(Grid::SINGLE, |_| ()), Err(Error::Closed));
    });
}

#[test]
fn an_error_callback_destroys_its_own_queue() {
    threaded(|runtime| {
        let (queue, (sender, counts)) = (runtime.queue().unwrap(), std::sync::mpsc::channel());
        let (last, gate) = (queue.clone(), hold(runtime, &queue));
        queue.on_error(move |_| sender.send(last.close()).unwrap()).unwrap();
        submit(&queue, VendorPacket::new(9, [0; 13]));
        drop(queue);
        open(&gate);
        assert_eq!(counts.iter().collect::<Vec<_>>(), [1]);
    });
}

#[test]
fn stale_and_made_up_queue_addresses_are_refused() {
    threaded(|runtime| unsafe {
        let raw = runtime.queue().unwrap().into_raw();
        drain(runtime, &runtime.queue_from_raw(raw).unwrap());
        assert_eq!(runtime.destroy_queue(raw), Ok(0));
        let _next = runtime.queue().unwrap();
        for bad in
            [raw, std::ptr::null(), raw.wrapping_byte_add(64), raw.wrapping_byte_add(1 << 20)]
        {
            assert_eq!(runtime.queue_from_raw(bad).err(), Some(Error::InvalidQueue));
            assert_eq!(runtime.destroy_queue(bad), Err(Error::InvalidQueue));
        }
    });
}

#[test]
fn another_runtimes_kernel_object_names_nothing() {
    unsafe extern "C" fn nothing(_: &mut aqlite_os_linux::Workgroup<'_>, _: *mut std::ffi::c_void) {
    }
    let [earlier, later] = [(); 2].map(|()| aqlite_os_linux::Runtime::new().unwrap());
    let [stale, own] =
        [&earlier, &later].map(|it| it.register_kernel(nothing, std::ptr::null_mut()).unwrap());
    assert_eq!(later.unregister_kernel(stale), Err(Error::InvalidKernel));
    assert_eq!(later.unregister_kernel(own), Ok(()));
}

#[test]
fn no_fault_reads_as_a_queue_that_goes_on() {
    threaded(|runtime| {
        for cause in [Error::WouldBlock, Error::Timeout, Error::WouldDeadlock, Error::Cancelled] {
            let queue = runtime.queue().unwrap();
            assert_eq!(queue.run(Grid::SINGLE, |group| group.fail(cause)), Err(Error::KernelTrap));
            assert_eq!(queue.core().reserve(1, Wait::FOREVER).err(), Some(Error::KernelTrap));
        }
    });
}
