//! How a limit should be divided. Every node works this out from the same page, so they agree.

use super::pages::Share;

/// Where nodes take turns, each keeps a share for this long.
const TURN_MS: u64 = 500;

/// Each node's target, beside `shares`. The targets add up to no more than `available`.
///
/// Present demand is met first, by max-min fairness. What is left goes to headroom, so that a node
/// in steady use makes no round trip.
pub fn targets(available: u64, shares: &[Share], now_ms: u64) -> Vec<u64> {
    let mut targets = vec![0; shares.len()];
    let (left, short) = fill(available, &mut targets, |node| shares[node].demand);
    if !short.is_empty() {
        divide_shortage(available, left, short, shares, &mut targets, now_ms);
        return targets;
    }
    let desired = |node: usize| shares[node].desired;
    let with_spare = |node: usize| desired(node) + desired(node).max(1 + available / 20);
    let (mut left, mut short) = fill(left, &mut targets, desired);
    if short.is_empty() {
        (left, short) = fill(left, &mut targets, with_spare);
    }
    split(left, &short, &mut targets);
    targets
}

/// Raises targets to what is wanted, as long as that takes no more than an equal part of what is
/// left. Gives what is left then, and the nodes that want more.
fn fill(mut left: u64, targets: &mut [u64], wanted: impl Fn(usize) -> u64) -> (u64, Vec<usize>) {
    let mut short: Vec<_> =
        (0..targets.len()).filter(|node| wanted(*node) > targets[*node]).collect();
    short.sort_by_key(|node| wanted(*node) - targets[*node]);
    let mut filled = 0;
    for &node in &short {
        let more = wanted(node) - targets[node];
        if more > left / (short.len() - filled) as u64 {
            break;
        }
        targets[node] += more;
        left -= more;
        filled += 1;
    }
    short.drain(..filled);
    short.sort_unstable();
    (left, short)
}

/// Adds equal parts of `units` to these nodes' targets.
fn split(units: u64, nodes: &[usize], targets: &mut [u64]) {
    let count = nodes.len() as u64;
    for (node, place) in nodes.iter().zip(0..) {
        targets[*node] += units / count + u64::from(place < units % count);
    }
}

/// Where an equal part would not fit one call, the nodes take turns.
fn divide_shortage(
    available: u64,
    mut left: u64,
    mut short: Vec<usize>,
    shares: &[Share],
    targets: &mut [u64],
    now_ms: u64,
) {
    let least = short.iter().map(|node| shares[*node].least).max().unwrap_or(1).max(1);
    if left < least {
        short = (0..shares.len()).filter(|node| shares[*node].demand > 0).collect();
        targets.fill(0);
        left = available;
    }
    let places = (left / least).max(1) as usize;
    if places < short.len() {
        // Those whose turn is running come first, and then those that have waited longest.
        short.sort_by_key(|node| match &shares[*node] {
            share if !share.is_usable() => (1, share.since_ms),
            share if now_ms < share.since_ms + TURN_MS => (0, share.since_ms),
            share => (2, u64::MAX - share.since_ms),
        });
        short.truncate(places);
    }
    split(left, &short, targets);
}

impl Share {
    pub fn is_usable(&self) -> bool {
        self.granted >= self.least.max(1)
    }
}
