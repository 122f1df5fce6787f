//! A seeded mutation fuzzer for the parsers' tests. It is not coverage-guided: it only keeps the
//! inputs that the parser accepts and mutates them further.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

const MAX_INPUT: usize = 16 << 10;
const MAX_KEPT: usize = 500;
const NUMBERS: &str = "0 -1 1 0.5 0.0001 1e-320 1e308 NaN 65536 2147483648 4294967296 \
                       9007199254740993 9223372036854775807 18446744073709551616";

/// Runs `check` on `count` mutants of `seeds`, or for `OUTWEIR_FUZZ_SECONDS`. `check` returns
/// whether the parser accepted the input. `words` are the grammar's tokens, separated by spaces.
pub fn fuzz(count: u64, seeds: &[impl AsRef<[u8]>], words: &str, check: impl Fn(&[u8]) -> bool) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse().expect("a whole number"));
    let length = setting("OUTWEIR_FUZZ_SECONDS").map(Duration::from_secs);
    let mut dice = StdRng::seed_from_u64(setting("OUTWEIR_FUZZ_SEED").unwrap_or(1));
    let words = Vec::from_iter(words.split(' ').chain([" ", "\n", "\0", "é", "İ", "\u{feff}"]));
    let mut kept = Vec::from_iter(seeds.iter().map(|seed| seed.as_ref().to_vec()));
    let start = Instant::now();
    let mut tried = 0;
    let mut accepted = 0;
    while length.map_or(tried < count, |length| start.elapsed() < length) {
        let mut input = kept.choose(&mut dice).unwrap().clone();
        for _ in 0..dice.random_range(1..=3) {
            mutate(&mut input, &kept, &words, &mut dice);
        }
        input.truncate(MAX_INPUT);
        tried += 1;
        let Ok(is_accepted) = catch_unwind(AssertUnwindSafe(|| check(&input))) else {
            panic!("input {tried} was b\"{}\"", input.escape_ascii());
        };
        if is_accepted {
            accepted += 1;
            // The corpus is reset to the seeds periodically, or inputs would become unrealistic.
            if kept.len() == MAX_KEPT {
                kept.truncate(seeds.len());
            }
            kept.push(input);
        }
    }
    println!("{tried} inputs, {accepted} accepted");
    assert!(accepted > tried / 50, "too few inputs got past the first check");
}

fn mutate(input: &mut Vec<u8>, others: &[Vec<u8>], words: &[&str], dice: &mut StdRng) {
    let piece = |bytes: &[u8], dice: &mut StdRng| {
        let start = dice.random_range(0..=bytes.len());
        start..bytes.len().min(start + (1 << dice.random_range(0..7)))
    };
    let at = piece(input, dice);
    let before = at.start..at.start;
    let word = words.choose(dice).unwrap().as_bytes().to_vec();
    // Finds the next whole run of such bytes, so that a value changes but its syntax does not.
    let run = |is_part: fn(&u8) -> bool| {
        let start = at.start + input[at.start..].iter().take_while(|byte| !is_part(byte)).count();
        start..start + input[start..].iter().take_while(|byte| is_part(byte)).count()
    };
    let (place, bytes) = match dice.random_range(0..10) {
        0 => (at, Vec::new()),
        1 => (at.start..input.len().min(at.start + 1), vec![dice.random()]),
        2 => (before, input[at].repeat(1 << dice.random_range(0..8))),
        3 => {
            let other = others.choose(dice).unwrap();
            (before, other[piece(other, dice)].to_vec())
        }
        4 | 5 => {
            let number = *Vec::from_iter(NUMBERS.split(' ')).choose(dice).unwrap();
            (run(u8::is_ascii_digit), number.into())
        }
        6 => (run(u8::is_ascii_digit), dice.random_range(0..10).to_string().into()),
        7 => (run(u8::is_ascii_alphanumeric), word),
        _ => (before, word),
    };
    input.splice(place, bytes);
}
