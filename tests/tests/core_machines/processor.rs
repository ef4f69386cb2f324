use crate::bench::*;
use Step::*;

/// Notes what it is asked to do.
#[derive(Default)]
struct Recorder {
    notes: Vec<String>,
    /// Leaves dispatches running until the test clears this.
    running: Option<bool>,
    refusal: Option<Error>,
    clock: Option<u64>,
    /// Its running dispatch traps just as it is asked about.
    traps: Option<&'static Queue<'static>>,
}

impl Agent for Recorder {
    fn launch(&mut self, dispatch: &Dispatch) -> Result<Launch> {
        self.refusal.take().map_or(Ok(()), Err)?;
        self.notes.push(format!("launch {}", dispatch.id()));
        self.running = self.running.map(|_| true);
        Ok(self.running.map_or(Launch::Finished, |_| Launch::Running))
    }

    fn is_running(&mut self) -> bool {
        self.traps.inspect(|queue| queue.raise(Error::KernelTrap));
        self.running == Some(true)
    }

    fn call(&mut self, packet: &AgentDispatch) -> Result<()> {
        self.notes.push(format!("call {}", packet.function));
        Ok(())
    }

    fn timestamp(&mut self) -> Option<u64> {
        self.clock
    }

    fn acquire(&mut self, scope: FenceScope) {
        self.notes.push(format!("acquire {scope:?}"));
    }

    fn release(&mut self, scope: FenceScope) {
        self.notes.push(format!("release {scope:?}"));
    }
}

struct Rig {
    queue: &'static Queue<'static>,
    processor: Processor<'static>,
    agent: Recorder,
    signals: &'static [Signal; 5],
}

impl Rig {
    /// A rig and three signals at 1.
    fn new() -> (Self, &'static [Signal; 3]) {
        let (signals, _) = signals();
        let (queue, consumer) = queue::<8>(&signals[3], &signals[4]);
        let mut rules = Rules::new(1024);
        rules.max_workgroup_size = 64;
        let (processor, agent) = (Processor::new(consumer, rules), Recorder::default());
        (Self { queue, processor, agent, signals }, signals.first_chunk().unwrap())
    }

    fn submit(&self, packet: impl Into<Packet>) {
        unsafe { self.queue.try_submit(&[packet.into()]) }.unwrap();
    }

    /// Steps until nothing moves.
    fn run(&mut self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        while steps.last().is_none_or(|step| step.advanced()) {
            steps.push(self.processor.serve(self.queue, self.signals, &mut self.agent));
        }
        steps
    }
}

fn kernel() -> KernelDispatch {
    shaped(Grid::SINGLE)
}

fn shaped(grid: Grid) -> KernelDispatch {
    KernelDispatch::new(KernelObject(1), grid)
}

fn set(signal: &Signal, value: i64) {
    signal.store(value, Order::Relaxed);
}

#[test]
fn fences_surround_the_work_and_completion_subtracts_one() {
    let (mut rig, [done, ..]) = Rig::new();
    set(done, 5);
    rig.submit(kernel().fences(FenceScope::Agent, FenceScope::System).completion(done.handle()));
    rig.submit(
        AgentDispatch::new(9, [0; 4])
            .fences(FenceScope::None, FenceScope::None)
            .completion(done.handle()),
    );
    assert_eq!(rig.run(), [Completed, Completed, Idle]);
    assert_eq!(rig.agent.notes, ["acquire Agent", "launch 0", "release System", "call 9"]);
    assert_eq!(
        (done.load(Order::Relaxed), done.timestamps(), rig.queue.ring().read_index()),
        (3, None, 2)
    );
}

#[test]
fn only_the_barrier_bit_waits_for_running_dispatches() {
    let (mut rig, _) = Rig::new();
    rig.agent.running = Some(false);
    rig.submit(kernel().ordered());
    rig.submit(kernel());
    rig.submit(Barrier::and([]));
    rig.submit(kernel().ordered());
    assert_eq!(rig.run(), [Launched, Launched, Completed, Busy]);
    rig.agent.running = Some(false);
    assert_eq!(rig.run(), [Launched, Idle]);
}

#[test]
fn a_full_agent_leaves_the_packet_in_the_ring() {
    let (mut rig, _) = Rig::new();
    rig.agent.refusal = Some(Error::WouldBlock);
    rig.submit(kernel());
    assert_eq!([rig.run(), rig.run()], [vec![Busy], vec![Completed, Idle]]);
}

#[test]
fn a_barrier_and_remembers_each_dependency_that_it_has_seen_at_zero() {
    let (mut rig, [a, b, _]) = Rig::new();
    let barrier = Barrier::and([a.handle(), SignalHandle::NONE, b.handle()]);
    rig.submit(barrier);
    rig.submit(barrier);
    set(a, 0);
    assert_eq!((rig.run(), rig.agent.notes.len()), (vec![Blocked], 0));
    assert_eq!(rig.processor.blocked_on().collect::<Vec<_>>(), [b.handle()]);
    set(a, -1);
    set(b, 0);
    assert_eq!(rig.run(), [Completed, Blocked]);
    assert_eq!(rig.processor.blocked_on().collect::<Vec<_>>(), [a.handle()]);
}

#[test]
fn a_barrier_or_needs_one_dependency_and_fails_only_with_the_last() {
    let (mut rig, [a, b, _]) = Rig::new();
    let barrier = Barrier::or([SignalHandle::NONE, a.handle(), b.handle()]);
    rig.submit(barrier);
    a.fail(Error::KernelTrap);
    assert_eq!(rig.run(), [Blocked]);
    set(b, 0);
    assert_eq!(rig.run(), [Completed, Idle]);
    set(b, 1);
    b.fail(Error::Closed);
    rig.submit(barrier);
    assert_eq!(rig.run(), [Faulted(Error::DependencyFailed), Discarded, Idle]);
}

#[test]
fn a_barrier_value_masks_then_compares() {
    use Condition::*;
    let (mut rig, [signal, ..]) = Rig::new();
    for (condition, blocks, passes) in
        [(Equal, 0x14, 0x15), (NotEqual, 0x15, 0x14), (Less, 0x05, 0x14), (AtLeast, 0x14, -1)]
    {
        rig.submit(BarrierValue::new(signal.handle(), condition, 5).masked(0xF));
        set(signal, blocks);
        assert_eq!(rig.run(), [Blocked]);
        set(signal, passes);
        assert_eq!(rig.run(), [Completed, Idle]);
    }
    rig.submit(BarrierValue::new(SignalHandle::NONE, Equal, 5));
    assert_eq!(rig.run(), [Completed, Idle]);
}

#[test]
fn a_barriers_timestamps_span_its_wait() {
    let (mut rig, [gate, done, _]) = Rig::new();
    rig.submit(Barrier::and([gate.handle()]).completion(done.handle()));
    for (now, value) in [(10, 1), (20, 1), (30, 0)] {
        rig.agent.clock = Some(now);
        set(gate, value);
        rig.run();
    }
    assert_eq!(done.timestamps(), Some(10..30));
}

#[test]
fn each_malformed_packet_faults_with_its_own_status() {
    extern "C" fn never(_: &Marker, _: *const HsaQueue, _: u64) {
        unreachable!();
    }
    let headed = |header: u16| KernelDispatch { header: Header(header), ..kernel() }.into();
    let (made_up, none) = (SignalHandle(0x80), SignalHandle::NONE);
    let cases: [(Packet, Error); _] = [
        (headed(1), Error::InvalidPacket),
        (headed(6), Error::InvalidPacket),
        (headed(2 | 3 << 9), Error::InvalidPacket),
        (headed(2 | 3 << 11), Error::InvalidPacket),
        (VendorPacket::new(1, [0; 13]).into(), Error::InvalidPacket),
        (Marker::new(never, [0; 6]).into(), Error::InvalidPacket),
        (
            BarrierValue { condition: 4, ..BarrierValue::new(none, Condition::Equal, 0) }.into(),
            Error::InvalidPacket,
        ),
        (KernelDispatch { setup: 0, ..kernel() }.into(), Error::InvalidGrid),
        (KernelDispatch { grid_size: [1, 2, 1], ..kernel() }.into(), Error::InvalidGrid),
        (shaped(Grid::new_2d([1, 0], [1, 1])).into(), Error::InvalidGrid),
        (shaped(Grid::new_3d([u32::MAX; 3], [1; 3])).into(), Error::InvalidGrid),
        (shaped(Grid::new_3d([1; 3], [1, 1, 0])).into(), Error::InvalidWorkgroup),
        (shaped(Grid::new_2d([9, 9], [13, 5])).into(), Error::InvalidWorkgroup),
        (kernel().group_memory(1025).into(), Error::GroupMemoryTooLarge),
        (kernel().completion(made_up).into(), Error::InvalidSignal),
        (Barrier::and([made_up]).into(), Error::InvalidSignal),
        (Barrier::or([made_up]).into(), Error::InvalidSignal),
        (BarrierValue::new(made_up, Condition::Equal, 0).into(), Error::InvalidSignal),
    ];
    for (packet, cause) in cases {
        let (mut rig, [after, ..]) = Rig::new();
        rig.submit(shaped(Grid::new_2d([9, 9], [8, 8])).group_memory(1024));
        rig.submit(packet);
        rig.submit(kernel().completion(after.handle()));
        assert_eq!(
            rig.run(),
            [Completed, Faulted(cause), Discarded, Discarded, Idle],
            "{packet:?}"
        );
        assert_eq!((rig.queue.fault(), rig.queue.not_run()), (Some(cause), 2));
        assert_eq!((after.failure(), after.load(Order::Relaxed)), (Some(cause), 1));
    }
}

#[test]
fn after_a_fault_an_ordered_packet_fails_only_once_earlier_work_has_ended() {
    let (mut rig, _) = Rig::new();
    rig.agent.running = Some(true);
    rig.agent.refusal = Some(Error::InvalidKernel);
    rig.submit(kernel());
    rig.submit(kernel().ordered());
    assert_eq!(rig.run(), [Faulted(Error::InvalidKernel), Discarded, Busy]);
    rig.agent.running = Some(false);
    assert_eq!(rig.run(), [Discarded, Idle]);
}

#[test]
fn a_barrier_does_not_complete_behind_a_dispatch_that_has_just_trapped() {
    let (mut rig, [done, ..]) = Rig::new();
    rig.agent.traps = Some(rig.queue);
    rig.submit(Barrier::and([]).ordered().completion(done.handle()));
    assert_eq!((rig.run(), done.failure()), (vec![Discarded, Idle], Some(Error::KernelTrap)));
}

#[test]
fn workgroups_tile_the_grid_from_any_position() {
    let dispatch = |grid| Dispatch::new(&shaped(grid), 0, &Rules::new(0)).unwrap();
    let small = dispatch(Grid::new_3d([5, 3, 4], [2, 2, 3]));
    let all: Vec<Bounds> = small.workgroups().collect();
    assert_eq!((small.groups(), all.len()), ([3, 2, 2], 12));
    assert_eq!(all[4], Bounds { id: [1, 1, 0], start: [2, 2, 0], size: [2, 1, 3] });
    assert_eq!(all.iter().map(|it| it.size.iter().product::<u32>()).sum::<u32>(), 5 * 3 * 4);
    assert!(
        (0..=12).all(|first| {
            small.workgroups_in(first..99).eq(all[first as usize..].iter().copied())
        })
    );

    let widest = dispatch(Grid::new_1d(u32::MAX, 1024));
    let last = widest.workgroups_in(widest.group_count() - 1..u64::MAX).next().unwrap();
    assert_eq!(last.x(), 0xFFFF_FC00..0xFFFF_FFFF);
}
