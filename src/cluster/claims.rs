//! Decides which subscriptions this replica claims, and which it hands over. It has no clock and
//! does no I/O.
//!
//! A subscription is claimed only if no live replica that can run it owns it. Only its owner hands
//! a subscription over.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use tokio::time::Instant;

use super::{spread, view::View};

/// Any replica claims a subscription that the one it was meant for has not claimed by then.
const CLAIM_ANYWAY_AFTER: Duration = Duration::from_millis(750);
const MOVE_AGAIN_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Claim { name: String },
    HandOver { name: String, to: String },
}

pub struct Planner {
    own_id: String,
    unowned_since: HashMap<String, Instant>,
    move_tried: HashMap<String, Instant>,
}

impl Planner {
    pub fn new(own_id: &str) -> Self {
        Self {
            own_id: own_id.to_owned(),
            unowned_since: HashMap::new(),
            move_tried: HashMap::new(),
        }
    }

    /// `running` names the subscriptions that this replica runs, and so could hand over. `is_busy`
    /// says that earlier steps are still under way.
    pub fn plan(
        &mut self,
        view: &View,
        running: Vec<String>,
        is_busy: bool,
        now: Instant,
    ) -> Vec<Step> {
        let (mut loads, unowned) = count_loads(view);
        self.unowned_since
            .retain(|name, _| unowned.binary_search(&name.as_str()).is_ok());
        if !unowned.is_empty() {
            return self.claims(spread::assign(&mut loads, &unowned), now);
        }
        // Moves wait for calm, so that a rolling restart does not shuffle all at every step.
        let is_settled = |id: &&str| {
            view.members()
                .get_live(id)
                .is_some_and(|peer| peer.is_settled(now))
        };
        if is_busy || !loads.keys().all(is_settled) {
            return Vec::new();
        }
        self.handovers(spread::level(loads), running, now)
    }

    fn claims(&mut self, assigned: Vec<(&str, &str)>, now: Instant) -> Vec<Step> {
        let mut steps = Vec::new();
        for (name, to) in assigned {
            let since = *self.unowned_since.entry(name.to_owned()).or_insert(now);
            if to == self.own_id || now - since > CLAIM_ANYWAY_AFTER {
                steps.push(Step::Claim { name: name.into() });
            }
        }
        steps
    }

    fn handovers(
        &mut self,
        moves: Vec<(&str, &str)>,
        mut running: Vec<String>,
        now: Instant,
    ) -> Vec<Step> {
        self.move_tried.retain(|_, at| now - *at < MOVE_AGAIN_AFTER);
        running.retain(|name| !self.move_tried.contains_key(name));
        let own_moves = moves.into_iter().filter(|&(from, _)| from == self.own_id);
        let mut steps = Vec::new();
        for (name, (_, to)) in running.into_iter().zip(own_moves) {
            self.move_tried.insert(name.clone(), now);
            steps.push(Step::HandOver {
                name,
                to: to.into(),
            });
        }
        steps
    }
}

/// The least loaded replica besides this one, of those that may be given more.
pub fn successor(view: &View, own_id: &str) -> Option<String> {
    let others = count_loads(view)
        .0
        .into_iter()
        .filter(|&(id, _)| id != own_id);
    let (id, _) = others.min_by_key(|&(_, load)| load)?;
    Some(id.to_owned())
}

/// How many subscriptions each replica owns, of the replicas that may be given more; and the
/// subscriptions that need an owner, sorted.
fn count_loads(view: &View) -> (BTreeMap<&str, usize>, Vec<&str>) {
    let needed = view.level_in_use();
    let able = (view.members().live())
        .filter(|(_, peer)| peer.is_listed() && !peer.entry().leaving && peer.level() >= needed);
    let mut loads: BTreeMap<_, _> = able.map(|(id, _)| (id, 0)).collect();
    let mut unowned = Vec::new();
    let readable = view
        .subscriptions()
        .iter()
        .filter(|(_, listing)| listing.policy.is_ok());
    for (name, listing) in readable {
        if let Some(load) = loads.get_mut(listing.entry.owner.as_str()) {
            *load += 1;
        } else if view
            .owner(listing)
            .is_none_or(|owner| owner.is_too_old_for(listing))
        {
            unowned.push(name.as_str());
        }
    }
    (loads, unowned)
}
