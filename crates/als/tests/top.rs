//! Top-N against sorting every score.

mod random;

use fastrand::Rng;
use recoflow_als::{Catalog, Isa, Shards, dot};

#[test]
fn lists_equal_brute_force_with_ties_and_exclusions() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let count = if seed % 20 == 17 { 20_000 } else { random.usize(1..900) };
        let (rank, n) = (random.usize(1..70), [1, 7, 100, 300, 2000][seed as usize % 5]);
        // Whole numbers make every score exact, and small ones many of them equal. Lengths vary, so that pruning bites.
        let most = [2, 60][seed as usize % 2];
        let mut whole = |row: usize| (random.i32(-most..=most) * [0, 1, 1, 1, 8][row % 5]) as f32;
        let (users, items) = (random::factors(110, rank, &mut whole), random::factors(count, rank, &mut whole));
        let seen = random::ratings(&mut random, 110, count);
        let mut candidates: Vec<u32> = (0..count as u32).filter(|item| item % 11 != 10).collect();
        random.shuffle(&mut candidates);
        let rows: Vec<u32> = (0..110).rev().collect();

        for isa in Isa::available() {
            let lists =
                Catalog::new(isa, &items, candidates.clone()).top(&users, &rows, |user| seen.row(user).columns, n);
            for (&user, list) in rows.iter().zip(lists.iter()) {
                let unseen =
                    candidates.iter().filter(|item| seen.row(user as usize).columns.binary_search(item).is_err());
                let mut expected: Vec<_> = unseen
                    .map(|&item| (item, dot(users.row(user as usize), items.row(item as usize)) as f32))
                    .collect();
                expected.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap());
                expected.truncate(n);
                assert_eq!(list.iter().collect::<Vec<_>>(), expected, "seed {seed}, {}", isa.name());
            }
        }
    }
}

#[test]
fn counts_beyond_32_bits_survive_the_offsets() {
    let sizes = [(1 << 31) + 5, (1 << 32) + 5];
    let shards = Shards::from_sizes(sizes);
    assert_eq!(shards.sizes().collect::<Vec<_>>(), sizes);
    assert_eq!(shards.rows_of(1, 2), sizes[0]..sizes[0] + sizes[1]);
}
