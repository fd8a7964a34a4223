//! Flow control, which stands in for a lossless fabric's pause frames.
//!
//! A sender could fill the receiver's socket buffer before the receiver's thread gets to run. So it
//! keeps at most a window in flight to each QP. Now and then a datagram carries a token, the count
//! of all that has been sent, and the receiver echoes that as it empties its socket, whether or not
//! a receive is posted. Nothing is ever sent again. A QP that doesn't answer is not waited for.

use rustc_hash::FxHashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// The window until the receiver has named one.
const FIRST_WINDOW: u32 = 32 << 10;
const LEAST_WINDOW: u32 = 8 << 10;
/// How long an echo may take before its QP counts as gone.
pub const PATIENCE: Duration = Duration::from_millis(500);
/// With more peers than this, a sender forgets them all and starts again.
const MOST_PEERS: usize = 4096;

/// How much of a socket buffer a datagram takes. qede gives each frame 2 KiB at least.
fn cost(length: usize) -> u32 {
    u32::try_from((length + 512).next_power_of_two().max(2048) + 256).unwrap_or(u32::MAX)
}

/// What a sender knows of one QP.
struct Peer {
    sent: u32,
    in_flight: u32,
    window: u32,
    /// The last token.
    asked: u32,
    /// Since when an echo has been due.
    waiting_since: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Send it, with this token if there is one.
    Go(Option<u32>),
    /// Wait for an echo. A probe with this token gets one, should the last have been lost.
    Wait(u32),
}

#[derive(Default)]
pub struct Peers(FxHashMap<SocketAddr, Peer>);

impl Peers {
    /// Counts a datagram as sent, unless it must wait.
    pub fn admit(&mut self, to: SocketAddr, length: usize, now: impl Fn() -> Instant) -> Verdict {
        if self.0.len() > MOST_PEERS {
            self.0.clear();
        }
        if self.0.try_reserve(1).is_err() {
            return Verdict::Go(None);
        }
        let new =
            Peer { sent: 0, in_flight: 0, window: FIRST_WINDOW, asked: 0, waiting_since: None };
        let (peer, cost) = (self.0.entry(to).or_insert(new), cost(length));
        let in_flight = peer.in_flight.saturating_add(cost);
        if in_flight > peer.window && peer.in_flight != 0 {
            let now = now();
            if now - *peer.waiting_since.get_or_insert(now) < PATIENCE {
                return Verdict::Wait(peer.sent);
            }
        }
        (peer.sent, peer.in_flight) = (peer.sent.wrapping_add(cost), in_flight);
        if peer.sent.wrapping_sub(peer.asked) < peer.window / 2 {
            return Verdict::Go(None);
        }
        peer.asked = peer.sent;
        peer.waiting_since.get_or_insert_with(now);
        Verdict::Go(Some(peer.sent))
    }

    pub fn echoed(&mut self, from: SocketAddr, token: u32, window: u32) {
        let Some(peer) = self.0.get_mut(&from) else { return };
        let since = peer.sent.wrapping_sub(token);
        if since < peer.in_flight {
            (peer.in_flight, peer.window) = (since, window.max(LEAST_WINDOW));
            peer.waiting_since = None;
        }
    }
}

/// A receiver's estimate of how many senders share its socket buffer.
#[derive(Default)]
pub struct Senders {
    /// A bit for each sender's hash, in this round of echoes and in the one before.
    seen: [u64; 2],
    echoes: u8,
}

impl Senders {
    /// The window for one that asks. They get half of the buffer, as the kernel frees it late.
    pub fn window(&mut self, from: SocketAddr, buffer: u32) -> u32 {
        use std::hash::BuildHasher;
        self.echoes = self.echoes.wrapping_add(1);
        if self.echoes == 0 {
            self.seen = [0, self.seen[0]];
        }
        self.seen[0] |= 1 << (rustc_hash::FxBuildHasher.hash_one(from) % 64);
        buffer / 2 / (self.seen[0] | self.seen[1]).count_ones()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

    /// Sends until told to wait, or 1000 times. Returns the count and the last token.
    fn burst(peers: &mut Peers, now: Instant) -> (u32, u32) {
        let (mut count, mut last) = (0, 0);
        while count < 1000 {
            let Verdict::Go(token) = peers.admit(PEER, 100, || now) else { break };
            (count, last) = (count + 1, token.unwrap_or(last));
        }
        (count, last)
    }

    #[test]
    fn a_window_is_in_flight_and_only_a_new_echo_opens_it() {
        let (mut peers, now) = (Peers::default(), Instant::now());
        let (count, token) = burst(&mut peers, now);
        assert_eq!(count, FIRST_WINDOW / cost(100));
        for stale in [0, u32::MAX, (count + 1) * cost(100)] {
            peers.echoed(PEER, stale, u32::MAX);
            assert_eq!(burst(&mut peers, now).0, 0);
        }
        peers.echoed(PEER, token, 50 * cost(100));
        assert_eq!(burst(&mut peers, now).0, 50 - count + token / cost(100));
    }

    #[test]
    fn a_silent_peer_is_waited_for_once_and_paced_again_when_it_answers() {
        let (mut peers, now) = (Peers::default(), Instant::now());
        burst(&mut peers, now);
        assert_eq!(burst(&mut peers, now + PATIENCE / 2).0, 0);
        let (count, token) = burst(&mut peers, now + PATIENCE);
        assert_eq!(count, 1000);
        peers.echoed(PEER, token, FIRST_WINDOW);
        assert!((1..=14).contains(&burst(&mut peers, now + PATIENCE).0));
    }

    #[test]
    fn senders_share_the_buffer_while_they_send() {
        let mut senders = Senders::default();
        let windows = (1..=4).map(|port| senders.window(SocketAddr::new(PEER.ip(), port), 2400));
        assert!(windows.last() <= Some(400));
        assert_eq!((0..512).map(|_| senders.window(PEER, 2400)).last(), Some(1200));
    }
}
