//! Spreads subscriptions evenly. Replicas that see the same registry come to the same plan.

use std::collections::BTreeMap;

/// Who is to get each subscription that has no owner, given each replica's number of them.
pub fn assign<'a>(
    loads: &mut BTreeMap<&'a str, usize>,
    unowned: &[&'a str],
) -> Vec<(&'a str, &'a str)> {
    let assign = |&name: &&'a str| {
        let (&replica, load) = loads.iter_mut().min_by_key(|(_, load)| **load)?;
        *load += 1;
        Some((name, replica))
    };
    unowned.iter().filter_map(assign).collect()
}

/// The moves, as (from, to), after which no two replicas differ by more than one.
pub fn level(mut loads: BTreeMap<&str, usize>) -> Vec<(&str, &str)> {
    let mut moves = Vec::new();
    while let Some((&from, &most)) = loads.iter().max_by_key(|(_, load)| **load)
        && let Some((&to, &least)) = loads.iter().min_by_key(|(_, load)| **load)
        && most > least + 1
    {
        loads.extend([(from, most - 1), (to, least + 1)]);
        moves.push((from, to));
    }
    moves
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_loaded_replica_gets_the_next() {
        let mut loads = BTreeMap::from([("a", 2), ("b", 0), ("c", 1)]);
        let plan = assign(&mut loads, &["x", "y", "z"]);
        assert_eq!(plan, [("x", "b"), ("y", "b"), ("z", "c")]);
        assert_eq!(level(loads), []);
    }

    #[test]
    fn a_new_replica_is_filled_from_all_others() {
        let moves = level(BTreeMap::from([("a", 5), ("b", 4), ("c", 0)]));
        assert_eq!(moves, [("a", "c"), ("b", "c"), ("a", "c")]);
    }

    const REPLICAS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    fn random_loads(random: &mut fastrand::Rng) -> BTreeMap<&'static str, usize> {
        let replicas = &REPLICAS[..random.usize(1..=REPLICAS.len())];
        replicas
            .iter()
            .map(|&id| (id, random.usize(..40)))
            .collect()
    }

    #[test]
    fn nothing_is_assigned_or_moved_without_replicas() {
        assert_eq!(assign(&mut BTreeMap::new(), &["x"]), []);
        assert_eq!(level(BTreeMap::new()), []);
    }

    #[test]
    fn each_subscription_is_assigned_once_and_no_receiver_gets_ahead() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let before = random_loads(&mut random);
            let names: Vec<_> = (0..random.usize(..60)).map(|n| n.to_string()).collect();
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            let mut after = before.clone();
            let plan = assign(&mut after, &names);

            assert!(plan.iter().map(|(name, _)| name).eq(&names), "seed {seed}");
            let least = *after.values().min().unwrap();
            for (id, load) in after {
                let received = plan.iter().filter(|(_, to)| *to == id).count();
                assert_eq!(load, before[id] + received, "seed {seed}");
                assert!(received == 0 || load <= least + 1, "seed {seed}");
            }
        }
    }

    #[test]
    fn levelling_evens_the_loads_with_the_fewest_moves() {
        for seed in 0..500 {
            let before = random_loads(&mut fastrand::Rng::with_seed(seed));
            let (moves, mut after) = (level(before.clone()), before.clone());
            for (from, to) in &moves {
                *after.get_mut(from).unwrap() -= 1;
                *after.get_mut(to).unwrap() += 1;
            }

            let total: usize = before.values().sum();
            let (low, high) = (total / before.len(), total.div_ceil(before.len()));
            assert!(
                after.values().all(|load| (low..=high).contains(load)),
                "seed {seed}"
            );
            let lacking: usize = before.values().map(|&load| low.saturating_sub(load)).sum();
            let excess: usize = before.values().map(|load| load.saturating_sub(high)).sum();
            assert_eq!(moves.len(), lacking.max(excess), "seed {seed}");
        }
    }
}
