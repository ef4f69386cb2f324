//! A signal that an interrupt handler and the code it interrupts both write.

use aqlite_core::abi::Condition;
use aqlite_core::{Order, Result, Signal, Wait};
use bare_metal::{board, platform::HUB};

const INTERVAL_NS: u64 = 50_000;
const INTERRUPTS: i64 = 200;
/// Carries into the upper half at most additions, so that a torn one shows.
const STEP: i64 = 0xFFFF_FFFB;

static SUM: Signal = Signal::new(&HUB, 0);
/// The interrupts that are still to come.
static REMAINING: Signal = Signal::new(&HUB, 0);

pub fn on_alarm() {
    if REMAINING.load(Order::Relaxed) > 0 {
        SUM.fetch_add(STEP, Order::Relaxed);
        REMAINING.fetch_sub(1, Order::Release);
        board::set_alarm(board::nanoseconds() + INTERVAL_NS);
    }
}

/// Adds to the signal beside the handler. Returns how often the handler did.
pub fn add_beside_a_handler() -> Result<i64> {
    let mut additions: i64 = 0;
    REMAINING.store(INTERRUPTS, Order::Relaxed);
    board::set_alarm(0);
    while REMAINING.wait(Condition::Equal, 0, Wait::NONE).is_err() {
        SUM.fetch_add(STEP, Order::Relaxed);
        additions += 1;
    }
    SUM.wait(Condition::Equal, (additions + INTERRUPTS) * STEP, Wait::NONE).map(|_| INTERRUPTS)
}
