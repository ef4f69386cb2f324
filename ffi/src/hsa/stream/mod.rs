//! Command streams: their life, and what all their commands share.

mod commands;
mod event;
mod kernel;
pub mod recording;

use super::handles::Kind;
use crate::prelude::*;
use aqlite_core::runtime::os::PLATFORM;
use aqlite_core::runtime::stream::{
    Activity, After, Enqueue, Event, MAX_WAIT_LIST, Options, Stream,
};
use aqlite_core::runtime::{Priority, Signal, Wait};
use aqlite_core::sync::Mutex;
use heapless::Vec;

c_handles!(aqlite_stream_t);

c_enums! {
    /// Bits of a stream's flags.
    enum aqlite_stream_flag_t {
        /// The stream's thread encodes commands, rather than the caller.
        AQLITE_STREAM_WORKER = 1,
        /// Every command gets timestamps.
        AQLITE_STREAM_PROFILING = 2,
        /// Cooperative launches are allowed.
        AQLITE_STREAM_COOPERATIVE = 4,
        /// Waits spin and yield, but never sleep.
        AQLITE_STREAM_SPIN_ONLY = 8,
        /// Its queue's priority is low.
        AQLITE_STREAM_LOW_PRIORITY = 16,
        /// Its queue's priority is high.
        AQLITE_STREAM_HIGH_PRIORITY = 32,
        /// Declared accesses are taken never to conflict. For showing that a test can tell.
        AQLITE_STREAM_NO_HAZARD_TRACKING = 64,
    }

    /// Bits of a command's flags.
    enum aqlite_order_flag_t {
        /// A full stream answers `HSA_STATUS_ERROR_RESOURCE_BUSY` instead of waiting for room.
        AQLITE_ORDER_TRY = 1,
        /// Earlier commands and their callbacks end first.
        AQLITE_ORDER_DRAIN = 2,
        /// The command follows all earlier ones, and has system-scope fences.
        AQLITE_ORDER_SYSTEM_SCOPE = 4,
    }

    /// What a stream observer is told. Later versions may tell more: ignore what you do not know.
    enum aqlite_stream_activity_t {
        AQLITE_STREAM_CREATED = 0,
        AQLITE_STREAM_DESTROYED = 1,
        AQLITE_STREAM_COPY_HOST_TO_HOST = 2,
        AQLITE_STREAM_COPY_HOST_TO_DEVICE = 3,
        AQLITE_STREAM_COPY_DEVICE_TO_HOST = 4,
        AQLITE_STREAM_COPY_DEVICE_TO_DEVICE = 5,
        AQLITE_STREAM_COPY_PEER = 6,
    }
}

/// Names a command. It holds no resource, and outlives its stream.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct aqlite_event_t {
    /// Means nothing to the caller.
    pub opaque: [u64; 2],
}

c_growing! {
    /// How a stream is made. A field that is 0 takes its default, and a null pointer takes all.
    struct aqlite_stream_options_t {
        /// `aqlite_stream_flag_t` bits.
        flags: u32,
        /// The kernarg ring, which also stages writes. Default: 1 MiB.
        kernarg_bytes: u32,
        /// How much one kernel may print. Default: 256 KiB.
        print_bytes: u32,
        /// The file descriptor that kernels print to. Default: standard output.
        print_to: i32,
        /// The 32-bit words at `cu_mask`.
        cu_mask_words: u32,
        /// The compute units that it may use. Default: all.
        cu_mask: In<u32>,
    }
}

/// What a command waits for, at most 64 things, and how it is enqueued. It may be null.
#[repr(C)]
pub struct aqlite_order_t {
    /// `aqlite_order_flag_t` bits.
    pub flags: u32,
    /// The length of `events`.
    pub event_count: u32,
    /// The length of `user_events`.
    pub user_event_count: u32,
    /// The length of `signals`.
    pub signal_count: u32,
    /// Commands of any stream. If one fails, so does this command.
    pub events: In<aqlite_event_t>,
    /// Signals for `aqlite_user_event_set`. The command is held on the host until they are 0.
    pub user_events: In<hsa_signal_t>,
    /// External signals, which barrier packets await at 0.
    pub signals: In<hsa_signal_t>,
    /// Must be 0.
    pub reserved: [u64; 3],
}

impl aqlite_stream_t {
    fn new(key: u64) -> Self {
        Self { handle: Kind::Stream.encode(key) }
    }

    pub fn get(self, system: &System) -> Result<Stream, Failure> {
        let stream = system.runtime().stream_from_raw(Kind::Stream.decode(self.handle));
        stream.or_status(HSA_STATUS_ERROR_INVALID_QUEUE)
    }
}

impl From<Event> for aqlite_event_t {
    fn from(event: Event) -> Self {
        let [stream, sequence] = event.to_raw();
        Self { opaque: [Kind::Event.encode(stream), sequence] }
    }
}

impl From<aqlite_event_t> for Event {
    fn from(aqlite_event_t { opaque: [stream, sequence] }: aqlite_event_t) -> Self {
        Self::from_raw([Kind::Event.decode(stream), sequence])
    }
}

type Command<'c> = &'c mut dyn FnMut(&Enqueue<'_>) -> aqlite_core::Result<Event>;

/// Enqueues `command`. If the caller wants its event, it gets a signal of its own.
#[inline(never)]
fn enqueue(
    system: &System,
    stream: aqlite_stream_t,
    order: In<aqlite_order_t>,
    event: Out<aqlite_event_t>,
    command: Command<'_>,
) -> hsa_status_t {
    let enqueued = system.runtime().lend_stream(Kind::Stream.decode(stream.handle), |stream| {
        let base = if event.is_null() { stream } else { &stream.observed() };
        match order.get() {
            Ok(order) => enqueue_ordered(system, base, order, command),
            Err(_) => Ok(command(base)?),
        }
    });
    event.set_if_wanted(enqueued.or_status(HSA_STATUS_ERROR_INVALID_QUEUE)??.into());
    Ok(())
}

fn enqueue_ordered(
    system: &System,
    base: &Enqueue<'_>,
    order: &aqlite_order_t,
    command: Command<'_>,
) -> Result<Event, Failure> {
    const TOO_LONG: &core::ffi::CStr = c"order: more than 64 things to wait for";
    let users = order.user_events.slice(order.user_event_count as usize)?;
    let external = order.signals.slice(order.signal_count as usize)?;
    let mut signals: Vec<Signal, MAX_WAIT_LIST> = Vec::new();
    for signal in users.iter().chain(external) {
        ensure(signals.push(signal.get(system)?).is_ok(), TOO_LONG)?;
    }
    let mut list: Vec<After<'_>, MAX_WAIT_LIST> = Vec::new();
    for event in order.events.slice(order.event_count as usize)? {
        ensure(list.push(Event::from(*event).into()).is_ok(), TOO_LONG)?;
    }
    for (index, signal) in signals.iter().enumerate() {
        let after = if index < users.len() { After::User(signal) } else { After::Signal(signal) };
        ensure(list.push(after).is_ok(), TOO_LONG)?;
    }
    let has = |flag: u32| order.flags & flag != 0;
    let unknown = order.reserved.iter().fold(0, |bits, word| bits | word);
    ensure(order.flags < 2 * AQLITE_ORDER_SYSTEM_SCOPE, c"order: an unknown flag is set")?;
    ensure(unknown == 0, c"order: a reserved word is not 0")?;
    let on = &base.after(&list);
    let on = if has(AQLITE_ORDER_TRY) { &on.try_now() } else { on };
    let on = if has(AQLITE_ORDER_DRAIN) { &on.drained() } else { on };
    let on = if has(AQLITE_ORDER_SYSTEM_SCOPE) { &on.system_scope() } else { on };
    Ok(command(on)?)
}

fn create(
    given: In<aqlite_stream_options_t>,
    stream: Out<aqlite_stream_t>,
    open: &dyn Fn(&Options<'_>) -> Result<Stream, Failure>,
) -> hsa_status_t {
    stream.check()?;
    let given = if given.is_null() { aqlite_stream_options_t::ZERO } else { given.read()? };
    let (mut options, has) = (Options::new(), |flag: u32| given.flags & flag != 0);
    ensure(given.flags < 2 * AQLITE_STREAM_NO_HAZARD_TRACKING, c"options: an unknown flag is set")?;
    if has(AQLITE_STREAM_NO_HAZARD_TRACKING) {
        // SAFETY: the flag is the program's word that declared accesses never conflict.
        options = unsafe { options.without_hazard_tracking() };
    }
    options.worker = has(AQLITE_STREAM_WORKER);
    options.profiling = has(AQLITE_STREAM_PROFILING);
    options.cooperative = has(AQLITE_STREAM_COOPERATIVE);
    options.spin_only = has(AQLITE_STREAM_SPIN_ONLY);
    options.priority = match (has(AQLITE_STREAM_LOW_PRIORITY), has(AQLITE_STREAM_HIGH_PRIORITY)) {
        (false, false) => Priority::Normal,
        (true, false) => Priority::Low,
        (false, true) => Priority::High,
        (true, true) => return Err(invalid(c"options: both priorities are set")),
    };
    options.cu_mask = given.cu_mask.slice(given.cu_mask_words as usize)?;
    (options.kernarg_bytes, options.print_bytes) = (given.kernarg_bytes, given.print_bytes);
    set_unless_zero(&mut options.print_to, given.print_to);
    stream.set(aqlite_stream_t::new(open(&options)?.into_raw()))
}

/// Creates a stream: commands in order, on a queue of its own. Any thread may use it.
#[export(locks)]
fn aqlite_stream_create(
    agent: hsa_agent_t,
    options: In<aqlite_stream_options_t>,
    stream: Out<aqlite_stream_t>,
) -> hsa_status_t {
    let agent = agent.get(system)?;
    create(options, stream, &|options| Ok(system.create_stream(agent, options)?))
}

/// Creates a stream over a queue of at least four packets, such as an intercept queue. Destroy the
/// stream before the queue.
#[export(locks)]
fn aqlite_stream_create_on_queue(
    queue: *const hsa_queue_t,
    options: In<aqlite_stream_options_t>,
    stream: Out<aqlite_stream_t>,
) -> hsa_status_t {
    let runtime = system.runtime();
    create(options, stream, &|options| {
        Ok(runtime.stream_on(super::queue::find(system, queue)?, options)?)
    })
}

/// Waits for the commands that were enqueued before the call, and destroys the stream. It returns
/// early, and the commands run when they can: at once from the stream's own kernels and callbacks;
/// after half a second from any other; and once the stream has waited half a second for a user event,
/// a signal or a word of memory. To be sure that the commands have ended, finish the stream first.
#[export(waits)]
fn aqlite_stream_destroy(stream: aqlite_stream_t) -> hsa_status_t {
    let destroyed = system.runtime().destroy_stream(Kind::Stream.decode(stream.handle));
    destroyed.or_status(HSA_STATUS_ERROR_INVALID_QUEUE)
}

/// Waits until every command so far has been handed to the agent, or has run on the host. After
/// `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`.
#[export(waits)]
fn aqlite_stream_flush(stream: aqlite_stream_t, timeout: u64) -> hsa_status_t {
    Ok(stream.get(system)?.flush(limit(timeout))?)
}

fn limit(timeout: u64) -> Wait {
    match timeout {
        0 => Wait::NONE,
        u64::MAX => Wait::FOREVER,
        _ => Wait::nanoseconds(timeout),
    }
}

/// Waits until every command so far has ended and its callbacks have returned. It gives the first
/// of their failures that no event, callback or finish has given; those with the same cause then
/// count as given, and the stream goes on. It gives a fault of the queue every time. After
/// `timeout` nanoseconds it ends with `HSA_STATUS_ERROR_RESOURCE_BUSY`, so 0 makes it a query.
#[export(waits)]
fn aqlite_stream_finish(stream: aqlite_stream_t, timeout: u64) -> hsa_status_t {
    Ok(stream.get(system)?.finish_within(limit(timeout))?)
}

/// Gives the newest command's event, or `HSA_STATUS_ERROR_INVALID_INDEX` if there is none.
#[export(locks)]
fn aqlite_stream_last(stream: aqlite_stream_t, event: Out<aqlite_event_t>) -> hsa_status_t {
    event.set(stream.get(system)?.last().ok_or(HSA_STATUS_ERROR_INVALID_INDEX)?.into())
}

/// Makes every stream created from now on profile, whatever its flags say.
#[export(locks)]
fn aqlite_stream_force_profiling(on: bool) -> hsa_status_t {
    system.runtime().force_stream_profiling(on);
    Ok(())
}

/// Told of a stream's activity, on the thread that causes it. `bytes` and `event` are a copy's.
pub type aqlite_stream_observer_t = fn(
    stream: aqlite_stream_t,
    activity: aqlite_stream_activity_t,
    bytes: u64,
    event: aqlite_event_t,
);

/// Sets the one stream observer, or with null removes it. The one before may still be in a call.
#[export(locks)]
fn aqlite_stream_observe(observer: Callback<aqlite_stream_observer_t>) -> hsa_status_t {
    static OBSERVER: Mutex<Option<Callback<aqlite_stream_observer_t>>> = Mutex::new(None);
    fn tell(stream: u64, activity: Activity) {
        const NONE: aqlite_event_t = aqlite_event_t { opaque: [0; 2] };
        let (activity, bytes, event) = match activity {
            Activity::Created => (AQLITE_STREAM_CREATED, 0, NONE),
            Activity::Destroyed => (AQLITE_STREAM_DESTROYED, 0, NONE),
            Activity::Copy { direction, bytes, event } => {
                (AQLITE_STREAM_COPY_HOST_TO_HOST + direction as u32, bytes, event.into())
            }
            _ => return,
        };
        let observer = *OBSERVER.lock(PLATFORM);
        if let Some(Ok(observer)) = observer.map(|observer| observer.get()) {
            observer(aqlite_stream_t::new(stream), activity, bytes, event);
        }
    }
    *OBSERVER.lock(PLATFORM) = Some(observer);
    system.runtime().observe_streams(observer.get().is_ok().then_some(&tell));
    Ok(())
}
