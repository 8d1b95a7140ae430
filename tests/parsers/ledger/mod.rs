//! Ledger records. The loader may refuse them, but what it accepts must be safe to use.

#[cfg(test)]
mod found;
mod owner;
mod records;

use std::{collections::BTreeMap, time::Duration};

use ackgate::{
    ledger::{Ledger, LoadError, Loaded, Loader, Reply, Request, State, Writer},
    model::{Backoff, Policy, Time},
};

use crate::input::Input;

const NOW: Time = Time(1_000_000_000_000_000);
const MAX_IDS: usize = 6;
/// Far more requests than any ledger here needs, so that a hang is a failure.
const MAX_STEPS: usize = 100_000;

pub fn check(input: &mut Input) -> bool {
    let mut policy = policy();
    policy.ordered = input.one_in(2);
    policy.live = !input.one_in(8);
    is_refused_or_usable(&records::stream(input), policy).is_ok()
}

fn policy() -> Policy {
    Policy {
        timeout: Duration::from_secs(2),
        backoff: Backoff::List(vec![Duration::from_millis(1)]),
        dedupe_max_ids: MAX_IDS as u32,
        ..Policy::new("S")
    }
}

fn is_refused_or_usable(stream: &Stream, policy: Policy) -> Result<(), LoadError> {
    a_snapshot_holds_all(stream.clone(), stream.load()?);
    owner::runs_it_to_the_end(stream.clone(), stream.load()?, policy);
    Ok(())
}

/// A ledger's stream, by sequence.
#[derive(Clone, Default)]
pub struct Stream(pub BTreeMap<u64, Vec<u8>>);

impl Stream {
    fn load(&self) -> Result<Loaded, LoadError> {
        let mut loader = Loader::new(MAX_IDS);
        for (&sequence, record) in &self.0 {
            loader.feed(sequence, record)?;
        }
        loader.finish(self.0.keys().next_back().copied().unwrap_or(0))
    }

    fn serve(&mut self, request: Request) -> Option<Reply> {
        match request {
            Request::Append { after, record } => {
                assert_eq!(after, self.0.keys().next_back().copied().unwrap_or(0));
                self.0.insert(after + 1, record.into());
                Some(Reply::Stored)
            }
            Request::Purge(steps) => {
                self.0.retain(|sequence, _| Some(sequence) >= steps.last());
                None
            }
            Request::ReadBack { .. } => panic!("no append was in doubt"),
        }
    }
}

fn writer(compact_after: usize) -> Writer {
    Writer {
        epoch: 9,
        run: 0x5eed_5eed_5eed_5eed,
        record_bytes: 200,
        compact_after,
    }
}

/// Writes empty changes until the history is compacted, and loads what is left.
fn a_snapshot_holds_all(mut stream: Stream, loaded: Loaded) {
    let (before, last) = (describe(&loaded.state), loaded.last_sequence);
    let mut ledger = Ledger::new(loaded, writer(1));
    for _ in 0..MAX_STEPS {
        let Some(request) = ledger.poll(NOW) else {
            ledger.prove_fence();
            continue;
        };
        let Some(reply) = stream.serve(request) else {
            assert!(stream.0.keys().all(|&sequence| sequence > last));
            let reloaded = stream.load().expect("a snapshot loads");
            return assert_eq!(describe(&reloaded.state), before);
        };
        ledger.handle(NOW, reply).expect("there is no rival");
    }
    panic!("the history is never compacted");
}

/// As text, in which a rate that is not a number equals itself.
fn describe(state: &State) -> String {
    let open: Vec<_> = state.open.range(..).collect();
    let done: Vec<_> = (state.done.from(0))
        .map(|(_, second, id)| (second, id, state.done.second_of(id)))
        .collect();
    let mut versions: Vec<_> = state.versions.entries().iter().collect();
    versions.sort();
    let (settings, summary, repairs) = (
        &state.settings,
        ackgate::ledger::summary(state),
        &state.repairs,
    );
    // Zero's sign is not stored.
    format!("{settings:?} {summary:?} {open:?} {done:?} {versions:?} {repairs:?}")
        .replace("rate: -0.0,", "rate: 0.0,")
}
