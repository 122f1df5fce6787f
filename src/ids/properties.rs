//! Two nodes on one mark, with a fake clock and a disk that fails.

use std::{collections::HashSet, sync::Arc, time::Duration};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{buffer::BlockBuffer, demand::Demand, numbering::*};
use crate::config::{Allocator, HighWaterMark};

fn allocator(mut fields: Value) -> Arc<Allocator> {
    fields["name"] = "a".into();
    Arc::new(Allocator::read(&fields).unwrap())
}

fn unix(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_second()
}

/// One number, from a block of its own.
fn draw(mark: &mut HighWaterMark, settings: &Allocator, time: &str) -> u64 {
    reserve(mark, settings, 1, unix(time)).unwrap().first
}

#[derive(Clone, Debug)]
enum Step {
    Draw(usize, u8),
    /// Whether the commit lands, and whether the node learns that it did.
    Refill(usize, u64, bool, bool),
    LeaseBlock(u64),
    Edit(Value),
    Advance(usize, u64),
    Crash(usize),
    Stop(usize),
    BackUp,
    Restore,
    Clock(i64),
}

fn steps(settings: impl Strategy<Value = Value> + 'static) -> impl Strategy<Value = Vec<Step>> {
    let node = || 0..2usize;
    let step = prop_oneof![
        8 => (node(), 1..30u8).prop_map(|(node, count)| Step::Draw(node, count)),
        8 => (node(), 1..40u64, 0..8u8).prop_map(|(node, size, luck)| Step::Refill(node, size, luck > 0, luck > 1)),
        1 => (1..20u64).prop_map(Step::LeaseBlock),
        2 => settings.prop_map(Step::Edit),
        1 => (node(), 0..300u64).prop_map(|(node, next)| Step::Advance(node, next)),
        1 => node().prop_map(Step::Crash),
        2 => node().prop_map(Step::Stop),
        1 => Just(Step::BackUp),
        1 => Just(Step::Restore),
        2 => (-20_000..60_000i64).prop_map(Step::Clock),
    ];
    prop::collection::vec(step, 1..200)
}

fn settings(may_start_over: bool) -> impl Strategy<Value = Value> {
    (any::<bool>(), 0..20u64, 0..60u64, 100..600u64, 1..25u64, 0..4u8, 0..24u8).prop_map(
        move |(hilo, min, skip, max, block_size, ending, hour)| {
            json!({
                "strategy": if hilo { "hilo" } else { "linear" },
                "min": min, "start": min + skip, "max": max, "block_size": block_size,
                "cycle": may_start_over && ending == 0,
                "reset": (may_start_over && ending == 1).then(|| json!({"at": format!("{hour}:30")})),
            })
        },
    )
}

/// Every number issued, with its generation and whether its allocator ever starts over.
fn run(steps: Vec<Step>) -> Vec<(u64, u64, bool)> {
    let mut settings = allocator(json!({"block_size": 5}));
    let mut buffers = [(); 2].map(|()| BlockBuffer::new(settings.clone()));
    let mut disk = HighWaterMark::default();
    let mut backup = HighWaterMark::default();
    let mut now = 1_800_000_000;
    let mut issued = Vec::new();
    for step in steps {
        match step {
            Step::Draw(node, count) => {
                for _ in 0..count {
                    let Some(generation) =
                        buffers[node].current(|| now).map(|block| block.position.generation)
                    else {
                        break;
                    };
                    let value = buffers[node].take(|| now).unwrap();
                    assert!((settings.min..=settings.max).contains(&value));
                    issued.push((generation, value, settings.starts_over()));
                }
            }
            Step::Refill(node, size, lands, is_received) => {
                let mut mark = disk;
                give_back(&mut mark, &buffers[node].take_unused());
                let block = reserve(&mut mark, &settings, size, now);
                disk = if lands { mark } else { disk };
                if is_received && let Ok(block) = block {
                    buffers[node].receive(block, &settings);
                }
            }
            Step::LeaseBlock(_) if settings.starts_over() => {}
            Step::LeaseBlock(size) => {
                let block = lease_block(&mut disk, &settings, size, now).into_iter();
                issued.extend(
                    block
                        .flat_map(|block| block.first..block.end)
                        .map(|value| (disk.generation, value, false)),
                );
            }
            Step::Edit(fields) => {
                settings = allocator(fields);
                for buffer in buffers.iter_mut() {
                    buffer.edit(settings.clone());
                }
            }
            Step::Advance(node, next) => {
                buffers[node].retire();
                give_back(&mut disk, &buffers[node].take_unused());
                advance(&mut disk, &settings, next, now);
            }
            Step::Crash(node) => buffers[node] = BlockBuffer::new(settings.clone()),
            Step::Stop(node) => {
                buffers[node].retire();
                give_back(&mut disk, &buffers[node].take_unused());
            }
            Step::BackUp => backup = disk,
            Step::Restore => {
                disk = disk.later(backup);
                buffers = [(); 2].map(|()| BlockBuffer::new(settings.clone()));
            }
            Step::Clock(seconds) => now += seconds,
        }
    }
    issued
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_number_is_ever_issued_twice(steps in steps(settings(false))) {
        let mut seen = HashSet::new();
        for (_, value, _) in run(steps) {
            prop_assert!(seen.insert(value), "{value} was repeated");
        }
    }

    #[test]
    fn a_number_comes_again_only_in_a_later_cycle_or_day(steps in steps(settings(true))) {
let mut in_generation = HashSet::new();
let mut ever = HashSet::new();
        for (generation, value, starts_over) in run(steps) {
            prop_assert!(in_generation.insert((generation, value)), "{value} was repeated in generation {generation}");
            prop_assert!(ever.insert(value) || starts_over, "{value} was repeated by a plain allocator");
        }
    }
}

#[test]
fn hilo_blocks_end_at_multiples_however_they_grow() {
    let settings = allocator(json!({"strategy": "hilo", "start": 13, "block_size": 10}));
    let mut mark = HighWaterMark::default();
    let mut next =
        |size| reserve(&mut mark, &settings, size, 0).map(|block| block.first..block.end).unwrap();
    assert_eq!([next(10), next(10), next(35)], [13..20, 20..30, 30..60]);
    let leased = lease_block(&mut mark, &settings, 4, 0).unwrap();
    assert_eq!((leased.first, leased.end, normalized(mark, &settings, 0).next), (60, 64, 70));
}

#[test]
fn nothing_overflows_at_the_greatest_number() {
    for strategy in ["linear", "hilo"] {
        let greatest = i64::MAX as u64;
        let fields = json!({"strategy": strategy, "min": 0, "start": greatest - 1, "max": greatest, "block_size": 1_000_000});
        let settings = allocator(fields);
        let mut mark = HighWaterMark::default();
        assert_eq!(reserve(&mut mark, &settings, 1_000_000, 0).unwrap().left(), 2);
        assert_eq!(reserve(&mut mark, &settings, 1, 0).unwrap_err(), ReserveError::Exhausted);
        assert_eq!(
            reserve(&mut mark, &Allocator { cycle: true, ..Allocator::clone(&settings) }, 1, 0)
                .unwrap()
                .first,
            0
        );
    }
}

#[test]
fn an_hour_that_daylight_saving_repeats_or_skips_resets_once() {
    let settings = allocator(json!({"reset": {"at": "01:30", "zone": "europe/london"}}));
    let mut mark = HighWaterMark::default();
    // 01:30 comes at 00:30 UTC, and again at 01:30 UTC.
    let autumn = ["00:29", "00:29", "00:30", "01:10", "01:30", "23:59"];
    assert_eq!(
        autumn.map(|time| draw(&mut mark, &settings, &format!("2026-10-25T{time}Z"))),
        [1, 2, 1, 2, 3, 4]
    );
    // 01:30 never comes.
    let spring = ["00:00", "00:59", "01:30", "02:30"];
    assert_eq!(
        spring.map(|time| draw(&mut mark, &settings, &format!("2027-03-28T{time}Z"))),
        [1, 2, 1, 2]
    );
}

#[test]
fn a_clock_set_back_or_an_edit_never_resets_a_day_twice() {
    let settings = allocator(json!({"start": 7, "reset": {}}));
    let mut mark = HighWaterMark::default();
    let times = ["01T23:59", "02T00:00", "01T23:58", "02T00:01"];
    assert_eq!(
        times.map(|time| draw(&mut mark, &settings, &format!("2027-01-{time}Z"))),
        [7, 1, 2, 3]
    );
    let moved = allocator(json!({"start": 7, "reset": {"at": "09:00"}}));
    let times = ["02T08:00", "02T09:00", "03T00:00", "03T09:00"];
    assert_eq!(
        times.map(|time| draw(&mut mark, &moved, &format!("2027-01-{time}Z"))),
        [4, 5, 6, 1]
    );
}

#[test]
fn taking_the_reset_away_and_back_does_not_end_the_day() {
    let mut mark = HighWaterMark::default();
    let [midnight, none, noon] =
        [json!({"reset": {}}), json!({}), json!({"reset": {"at": "12:00"}})].map(allocator);
    let draws = [(&midnight, "01:00"), (&none, "02:00"), (&noon, "03:00"), (&noon, "13:00")];
    assert_eq!(
        draws.map(|(settings, time)| draw(&mut mark, settings, &format!("2027-01-01T{time}Z"))),
        [1, 2, 3, 4]
    );
}

#[test]
fn a_node_drops_a_block_before_the_others_come_round_to_it_or_once_they_advance_past_it() {
    let settings = allocator(json!({"max": 100, "cycle": true, "start": 91, "block_size": 5}));
    let mut idle = BlockBuffer::new(settings.clone());
    let mut mark = HighWaterMark::default();
    idle.receive(reserve(&mut mark, &settings, 5, 0).unwrap(), &settings);
    let blocks_kept = (0..20).take_while(|_| {
        reserve(&mut mark, &settings, 5, 0).unwrap();
        idle.follow(&mark);
        idle.size().0 == 1
    });
    assert_eq!(blocks_kept.count(), 8);

    idle.receive(reserve(&mut mark, &settings, 5, 0).unwrap(), &settings);
    advance(&mut mark, &settings, 70, 0);
    idle.follow(&mark);
    assert_eq!(idle.take(|| 0), None);
}

#[test]
fn a_block_in_buffer_ends_with_its_day() {
    let settings = allocator(json!({"reset": {}, "cycle": true, "max": 5}));
    let mut buffer = BlockBuffer::new(settings.clone());
    let mut mark = HighWaterMark::default();
    let noon = unix("2027-01-01T12:00Z");
    buffer.receive(reserve(&mut mark, &settings, 5, noon).unwrap(), &settings);
    assert_eq!(reserve(&mut mark, &settings, 5, noon).unwrap_err(), ReserveError::Exhausted);
    assert_eq!([buffer.take(|| noon + 43_199), buffer.take(|| noon + 43_200)], [Some(1), None]);
}

#[test]
fn blocks_grow_under_load_up_to_a_two_hundredth_and_shrink_when_quiet() {
    let long = allocator(json!({}));
    let short = allocator(json!({"width": 6}));
    let mut demand = Demand::default();
    for second in 1..=60 {
        demand.drawn += 5000;
        assert_eq!(
            demand.per_second(Duration::from_secs(second)).round(),
            if second == 1 { 4758.0 } else { 5000.0 }
        );
    }
    let mut size = |settings, second| demand.block_size(settings, 0, Duration::from_secs(second));
    assert_eq!(
        [size(&long, 60) / 1000, size(&short, 60), size(&long, 70) / 1000, size(&long, 200)],
        [49, 4999, 18, 1000]
    );
}
