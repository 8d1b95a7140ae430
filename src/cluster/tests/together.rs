//! Several replicas that plan on one registry, while replicas come and crash at random.

use std::collections::BTreeMap;

use super::scene::Scene;
use crate::cluster::claims::Step;

const ROUND_MILLIS: u64 = 500;

#[derive(Default)]
struct Cluster {
    replicas: Vec<Scene>,
    /// The registry: each subscription's owner.
    owners: BTreeMap<String, String>,
}

impl Cluster {
    fn start_replica(&mut self, id: &str) {
        let mut scene = Scene::starting(id);
        for (name, owner) in &self.owners {
            scene.set_owner(name, owner);
        }
        self.replicas.push(scene);
    }

    fn write(&mut self, name: &str, owner: &str) {
        self.owners.insert(name.into(), owner.into());
        self.replicas
            .iter_mut()
            .for_each(|scene| scene.set_owner(name, owner));
    }

    /// All replicas renew and plan at once. Of two writes to one entry, the first wins. Returns how
    /// many steps were planned.
    fn round(&mut self, seed: u64) -> usize {
        let ids: Vec<_> = self.replicas.iter().map(|scene| scene.id.clone()).collect();
        let (mut writes, mut steps) = (BTreeMap::new(), 0);
        for scene in &mut self.replicas {
            ids.iter().for_each(|id| scene.renew(id));
            scene.read_after(ROUND_MILLIS);
            for step in scene.plan() {
                let (name, to) = match step {
                    Step::Claim { name } => {
                        assert!(
                            !ids.contains(&self.owners[&name]),
                            "seed {seed}: {name} is owned"
                        );
                        (name, scene.id.clone())
                    }
                    Step::HandOver { name, to } => (name, to),
                };
                writes.entry(name).or_insert(to);
                steps += 1;
            }
        }
        writes
            .iter()
            .for_each(|(name, owner)| self.write(name, owner));
        steps
    }

    fn loads(&self) -> Vec<usize> {
        let load = |scene: &Scene| self.owners.values().filter(|id| **id == scene.id).count();
        self.replicas.iter().map(load).collect()
    }
}

#[test]
fn no_live_owner_is_robbed_and_the_load_ends_even_and_still() {
    for seed in 0..100 {
        let (mut random, mut cluster) = (fastrand::Rng::with_seed(seed), Cluster::default());
        cluster.start_replica("first");
        for n in 0..60 {
            let replicas = cluster.replicas.len();
            match random.u8(..10) {
                0 if replicas < 5 => cluster.start_replica(&format!("{:x}", random.u64(..))),
                1 if replicas > 1 => drop(cluster.replicas.remove(random.usize(..replicas))),
                2..=5 => cluster.write(&format!("subscription-{n}"), ""),
                _ => {}
            }
            cluster.round(seed);
        }
        // Long enough for a takeover, and for a subscription that has just moved to move again.
        for _ in 0..40_000 / ROUND_MILLIS {
            cluster.round(seed);
        }

        assert_eq!(cluster.round(seed), 0, "seed {seed}");
        let loads = cluster.loads();
        assert_eq!(
            loads.iter().sum::<usize>(),
            cluster.owners.len(),
            "seed {seed}"
        );
        let gap = loads.iter().max().unwrap() - loads.iter().min().unwrap();
        assert!(gap <= 1, "seed {seed}: {loads:?}");
    }
}
