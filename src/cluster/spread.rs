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
}
