//! What a replica keeps when entries go from the registry.

use super::scene::Scene;
use crate::{proto::store::ServiceEntry, store::Update};

fn names(scene: &Scene) -> [Vec<&str>; 2] {
    let lists = [scene.view.subscriptions(), scene.view.unconfirmed()];
    lists.map(|listings| listings.keys().map(String::as_str).collect())
}

#[test]
fn a_purged_subscription_stays_until_it_is_known_to_be_deleted() {
    let mut scene = Scene::with_others("a", &[]);
    for name in ["deleted", "gone", "kept"] {
        scene.set_owner(name, "a");
        scene.apply(Update::SubscriptionPurged { name: name.into() });
    }
    scene.write_listing("deleted", None);
    assert_eq!(names(&scene), [["gone", "kept"], ["gone", "kept"]]);
    scene.view.confirm("gone", false);
    scene.view.confirm("kept", true);
    assert_eq!(names(&scene), [vec!["kept"], vec![]]);
}

#[test]
fn a_subscription_that_is_written_again_meanwhile_is_not_dropped() {
    let mut scene = Scene::with_others("a", &[]);
    scene.set_owner("x", "a");
    scene.view.start_over();
    assert_eq!(names(&scene), [vec![], vec!["x"]]);
    scene.set_owner("x", "a");
    scene.view.confirm("x", false);
    assert_eq!(names(&scene), [vec!["x"], vec![]]);
}

#[test]
fn the_replica_floor_stays_below_live_replicas_and_hides_what_comes_back() {
    let mut scene = Scene::with_others("a", &[]);
    (0..32).for_each(|n| scene.remove_entry(&n.to_string(), false));
    assert_eq!(scene.view.next_replica_floor(), None);
    scene.renew("a");
    assert_eq!(scene.view.next_replica_floor(), Some(34));

    scene.apply(Update::Service(ServiceEntry {
        replica_floor: 34,
        ..ServiceEntry::default()
    }));
    assert_eq!(scene.view.next_replica_floor(), None);
    let (id, entry) = ("back".into(), super::scene::entry("back"));
    scene.apply(Update::Replica {
        id,
        revision: 33,
        entry,
    });
    assert_eq!(scene.live(), ["a"]);
}
