//! How a process wakes its peer, which sleeps on a futex at first and on the socket later.
//!
//! A futex wakes a sleeper sooner than a socket does, but cannot tell that the peer has died. A
//! sleeper that moves says so, fences and reads the peer's count again. A notifier counts, fences and
//! reads where the sleeper is.

use super::atomic::{AtomicU32, Ordering::*, fence};

/// One side's words in the region: how often it has notified, and whether it sleeps on the socket.
pub type Words = [AtomicU32; 2];

/// Counts a notification. Returns the word to wake, or `None` if it must go over the socket.
pub fn notify<'a>([count, _]: &'a Words, [_, is_peer_on_socket]: &Words) -> Option<&'a AtomicU32> {
    // Release: pairs with the last load in `wait`.
    count.fetch_add(1, Release);
    // Pairs with both fences in `wait`.
    fence(SeqCst);
    (is_peer_on_socket.load(Relaxed) == 0).then_some(count)
}

/// Sleeps unless the peer's count has moved from `seen`. Returns what `on_socket` did, if it ran.
pub fn wait<T>(
    [_, is_on_socket]: &Words,
    [count, _]: &Words,
    seen: &AtomicU32,
    on_futex: impl FnOnce(&AtomicU32, u32),
    on_socket: impl FnOnce() -> T,
) -> Option<T> {
    let expected = seen.load(Relaxed);
    on_futex(count, expected);
    let mut outcome = None;
    if count.load(Relaxed) == expected {
        is_on_socket.store(1, Relaxed);
        // The notifier sees this move, or the next load sees its count.
        fence(SeqCst);
        outcome = (count.load(Relaxed) == expected).then(on_socket);
        is_on_socket.store(0, Relaxed);
        // The same, for the next sleep on the futex.
        fence(SeqCst);
    }
    // Acquire: the caller then finds whatever the peer published before these notifications.
    seen.store(count.load(Acquire), Relaxed);
    outcome
}
